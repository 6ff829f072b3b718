"""`colonnade bench table`."""

import json
from dataclasses import asdict
from typing import Annotated, Literal

import typer

from colonnade.service.cli.bench_options import AsJson
from colonnade.service.cli.errors import note, user_errors


@user_errors(ImportError)
def table(
    rows: Annotated[int, typer.Option(min=1, help="In the table.")] = 100_000_000,
    streams: Annotated[int, typer.Option(min=1, help="That share the rows.")] = 25_000,
    library: Annotated[
        Literal["pyarrow", "pandas", "polars"], typer.Option(help="Whose data frame it is.")
    ] = "pyarrow",
    ray: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Also time score_dataset; `local` starts a cluster."),
    ] = None,
    task: Annotated[
        bool, typer.Option("--task", help="Also time what Ray's tasks run, without Ray.")
    ] = False,
    runs: Annotated[int, typer.Option(min=1, help="The median of so many is given.")] = 3,
    device: Annotated[Literal["auto", "cpu", "cuda"], typer.Option(help="Where to run.")] = "auto",
    as_json: AsJson = False,
) -> None:
    """Measure score_table and score_dataset on a generated, shuffled long table."""
    from colonnade.kernels.devices import choose_device
    from colonnade.kernels.threads import core_count
    from colonnade.service.bench import tables
    from colonnade.service.tables.cluster import connected
    from colonnade.service.workers.ranks import device_name

    choice = choose_device(device)
    note(f"Using {choice.device}: {choice.reason}.")
    made = tables.long_table(rows, streams)
    figures = [tables.in_process(made, library, choice.device, runs)]
    if task:
        figures.append(tables.task_alone(made, choice.device, runs))
    if ray:
        with connected(ray) as module:
            figures.append(tables.on_ray(module, made, device, runs))
    setting = {"device_name": device_name(choice.device), "cores": core_count(), "streams": streams}
    if as_json:
        print(json.dumps(setting | {"rows": list(map(asdict, figures))}, indent=2))
        return
    print(f"{rows:,} rows of {streams:,} streams; {setting['device_name']}, {core_count()} cores")
    for figure in figures:
        print(
            f"{figure.case}: {rows / figure.seconds / 1e6:.2f} M rows/s, "
            f"{figure.processor_seconds / rows * 1e6:.2f} µs of processor time a row"
        )
