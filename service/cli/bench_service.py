"""`colonnade bench service`."""

import json
import shlex
import shutil
import tempfile
from dataclasses import replace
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
            help="rates, baseline, cpu, shards, groups, fields, disk, bulk, share, fleet, "
            "snapshots, live, written, remote-write, victoria-metrics, steady, refusals or churn; "
            "may be repeated.",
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
    baseline: Annotated[
        str, typer.Option(help="Another installation's `colonnade` command, to compare with.")
    ] = "",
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
    if (other := shlex.split(baseline)) and not shutil.which(other[0]):
        raise ValueError(f"--baseline: there is no program {other[0]!r}")
    choice = choose_device(device)
    keep_freed_memory()  # The client shares the server's cores.
    note(f"device {choice.device} ({choice.reason}), {core_count()} cores")
    run, failed = Run(folder, choice.device, streams, age, note, other), []
    for name in case or CASES:
        with tempfile.TemporaryDirectory(prefix="colonnade-bench-", dir=folder) as scratch:
            try:
                for figure in CASES[name](replace(run, folder=Path(scratch))):
                    digits = 0 if figure.value >= 1000 or not figure.unit else 2
                    line = f"{name:<17}{figure.name:<54}{figure.value:>12,.{digits}f} {figure.unit}"
                    document = {"case": name, **figure._asdict()}
                    print(json.dumps(document) if as_json else line, flush=True)
            except (ValueError, OSError) as error:  # The other cases may take long to set up again.
                note(f"{name} failed: {error}")
                failed.append(name)
    if failed:
        raise ValueError(f"these cases failed: {', '.join(failed)}")
