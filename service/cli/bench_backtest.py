"""`colonnade bench backtest`."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from colonnade.service.cli.errors import user_errors


@user_errors()
def backtest(
    streams: Annotated[int, typer.Option(min=1, help="Each has a point a minute.")] = 10_000,
    days: Annotated[float, typer.Option(min=0.1, help="Of history.")] = 14,
    device: Annotated[
        list[str] | None, typer.Option(help="cpu or cuda; repeat it for both.")
    ] = None,
    live: Annotated[bool, typer.Option(help="Also time a live server beside it.")] = False,
) -> None:
    """Time `rules dry-run` on a fleet's history, which takes 33 bytes of disk a point."""
    from colonnade.kernels.devices import choose_device
    from colonnade.service.bench.alerting.backtest import measure
    from colonnade.service.bench.service.figures import Run

    devices = [choose_device(each).device for each in device or ["auto"]]
    with TemporaryDirectory() as folder:
        for name, value, unit in measure(Run(Path(folder), "", streams), days, devices, live):
            digits = int(unit in ("s", "ms"))
            print(f"{name:<50} {value:>14,.{digits}f} {unit}", flush=True)
