"""`colonnade bench exchange`."""

import json
from enum import StrEnum
from functools import cache, partial
from typing import Annotated, Any, Literal

import typer

from colonnade.comm.errors import ExchangeError, TransportError
from colonnade.service.cli.bench_options import AsJson, NabData
from colonnade.service.cli.errors import note, user_errors


class Case(StrEnum):
    MANY = "many"
    SMALL = "small"
    COMPACT = "compact"
    LONE = "lone"
    WIDE = "wide"


_STREAMS = {Case.MANY: 4096, Case.SMALL: 16_384, Case.COMPACT: 16_384}


@user_errors(ExchangeError, TransportError)
def exchange(
    data: NabData,
    only: Annotated[
        list[Case] | None,
        typer.Option(
            help="Many default, small or compact streams, a lone default one, or a lone wide "
            "one; repeatable.",
            show_default="everything",
        ),
    ] = None,
    shards: Annotated[
        int, typer.Option(min=2, help="Ranks. They share GPUs where there are too few.")
    ] = 2,
    streams: Annotated[
        int | None,
        typer.Option(min=1, help="How many are many.", show_default="4,096, or 16,384 smaller"),
    ] = None,
    steps: Annotated[int, typer.Option(min=1, max=4032, help="For each stream.")] = 4032,
    device: Annotated[
        Literal["cuda", "cpu"], typer.Option(help="CPU shards are slow: ask for few steps.")
    ] = "cuda",
    as_json: AsJson = False,
) -> None:
    """Measure what sharding costs a step, beside a host-launched all-gather after every step."""
    from colonnade.comm.gpu import allow_shared_card
    from colonnade.kernels.presets import PRESETS
    from colonnade.kernels.shape import Shard
    from colonnade.kernels.sharded import deal_ranks
    from colonnade.service.bench.exchange.measure import Load, measure
    from colonnade.service.bench.kernel.inputs import nab_inputs, repeated_batch
    from colonnade.service.workers.ranks import device_name
    from colonnade.service.workers.spec import count_gpus

    if device == "cuda":
        allow_shared_card()
    gpus = count_gpus(device)
    cards, inputs_for, loads = deal_ranks(shards, gpus), cache(partial(nab_inputs, data)), {}
    for case in only or Case:
        shape = PRESETS[case if case in PRESETS else "default"]
        Shard(0, shards).groups(shape)
        inputs = inputs_for(shape)[:, :steps]
        batch = repeated_batch(inputs, (streams or _STREAMS[case]) if case in _STREAMS else 1)
        loads[case.value] = Load(shape, batch, with_baseline=case is Case.LONE)

    results = measure(loads, device, cards, note)
    rows = [
        {
            "case": case,
            "columns": loads[case].shape.columns,
            "streams": len(loads[case].batch.slots),
            "way": way,
            "seconds": seconds,
            "steps_per_second": len(loads[case].batch.inputs) / seconds,
        }
        for case, ways in results.seconds.items()
        for way, seconds in ways.items()
    ]
    report = {
        "device_name": device_name(device),
        "gpus": len(cards) if gpus else 0,
        "shards": shards,
        "transports": results.transports,
        "steps": steps,
        "rows": rows,
    }
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        _print_table(report)


def _print_table(report: dict[str, Any]) -> None:
    from rich.box import SIMPLE_HEAD
    from rich.console import Console
    from rich.table import Column, Table

    from colonnade.service.bench.exchange.measure import UNSHARDED

    gpus, shards = report["gpus"], report["shards"]
    place = f"{gpus} × {report['device_name']}" if gpus else "the CPU"
    title = f"{shards} shards on {place}, over {' and '.join(report['transports'])}"
    shared = "Ranks that share a GPU show the protocol's cost, not a link's, and no speed-up."
    figures = ("columns", "streams", "steps/s", "µs a step", "of unsharded rate")
    table = Table(
        "way",
        *(Column(name, justify="right") for name in figures),
        title=title,
        caption=shared if 0 < gpus < shards else None,
        box=SIMPLE_HEAD,
    )
    whole = {row["case"]: row["seconds"] for row in report["rows"] if row["way"] == UNSHARDED}
    for row in report["rows"]:
        rate = row["steps_per_second"]
        table.add_row(
            row["way"],
            *(f"{row['columns']:,}", f"{row['streams']:,}", f"{rate:,.0f}", f"{1e6 / rate:,.3f}"),
            f"{whole[row['case']] / row['seconds']:.1%}",
        )
    Console(width=120).print(table)  # Fixed, so that a narrow terminal cannot cut a figure short.
