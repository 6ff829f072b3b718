"""`colonnade bench service`."""

import json
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from colonnade.service.cli.errors import note, user_errors

_OLDEST = 2_500_000  # Much later, the generated timestamps would pass the clock and be refused.


@user_errors()
def service(
    case: Annotated[
        list[str] | None,
        typer.Option(
            help="disk, bulk, share, fleet, live, written, remote-write, victoria-metrics, steady, "
            "refusals or churn; may be repeated.",
            show_default="all",
        ),
    ] = None,
    device: Annotated[str, typer.Option(help="auto, cpu or cuda.")] = "auto",
    streams: Annotated[int | None, typer.Option(min=1, help="In place of a case's own.")] = None,
    age: Annotated[
        int | None, typer.Option(min=1, max=_OLDEST, help="Points for each stream, likewise.")
    ] = None,
    folder: Annotated[
        Path, typer.Option(exists=True, file_okay=False, help="A folder on the disk to measure.")
    ] = Path("."),
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON object a line.")] = False,
) -> None:
    """Measure a real server over HTTP: throughput, latency and restore time."""
    from colonnade.kernels.devices import choose_device
    from colonnade.kernels.threads import core_count
    from colonnade.service.bench.service.cases import CASES
    from colonnade.service.bench.service.figures import Run
    from colonnade.service.live.heap import keep_freed_memory

    if unknown := [name for name in case or () if name not in CASES]:
        raise ValueError(f"--case: {unknown[0]!r} is not one of {', '.join(CASES)}")
    choice = choose_device(device)
    keep_freed_memory()  # The client shares the server's cores.
    note(f"device {choice.device} ({choice.reason}), {core_count()} cores")
    for name in case or CASES:
        with tempfile.TemporaryDirectory(prefix="colonnade-bench-", dir=folder) as scratch:
            for figure in CASES[name](Run(Path(scratch), choice.device, streams, age, note)):
                digits = 0 if figure.value >= 1000 or not figure.unit else 2
                line = f"{name:<17}{figure.name:<54}{figure.value:>12,.{digits}f} {figure.unit}"
                print(
                    json.dumps({"case": name, **figure._asdict()}) if as_json else line, flush=True
                )
