"""`colonnade bench late`."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from colonnade.service.cli.errors import user_errors


@user_errors()
def late(
    seeds: Annotated[int, typer.Option(min=0, help="Each gives 150 faults.")] = 4,
    first_seed: Annotated[int, typer.Option(min=0)] = 100,
    streams: Annotated[int, typer.Option(min=0, help="In the fleet that is timed.")] = 1000,
    details: Annotated[bool, typer.Option(help="List what was missed or false.")] = False,
) -> None:
    """Count the faults that are found when points come late, and time a fleet of them."""
    import asyncio

    from colonnade.service.bench.late import cost, faults
    from colonnade.service.bench.late.streams import FAULTS
    from colonnade.service.live.config import Config
    from colonnade.service.live.core import open_core

    async def count(folder: Path) -> None:
        async with open_core(Config(folder, "cpu")) as core:
            own = range(first_seed, first_seed + seeds)
            tallies = await faults.compare(core, own, (10, 60), FAULTS)
        print(f"{'':<18}   late   lost  faults   found  missed   false")
        for name, each in tallies.items():
            counts = each.faults, each.found, each.missed.total(), each.false.total()
            start = f"{name:<18}{each.late / each.points:>7.0%}{each.lost:>7}"
            print(start + "".join(f"{number:>8}" for number in counts))
            for label, counter in (("missed", each.missed), ("false", each.false)) * details:
                print(f"  {label}:", "; ".join(f"{n} {what}" for what, n in counter.most_common()))

    async def time(folder: Path, name: str) -> None:
        async with open_core(Config(folder, "cpu")) as core:
            first, later = await cost.measure(core, name, streams)
        start = f"{first:,.0f} µs for a stream's first {cost.SETTLING} points"
        print(f"{name:<18}{start}, then {later:.1f} µs a point", flush=True)

    with TemporaryDirectory() as folder:
        if seeds:
            asyncio.run(count(Path(folder, "faults")))
        for name in cost.ORDERS if streams else ():
            asyncio.run(time(Path(folder, name), name))
