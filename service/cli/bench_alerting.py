"""`colonnade bench alerting`, `suspects`, `storm` and `windows`."""

from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

import typer

from colonnade.service.cli.errors import user_errors

if TYPE_CHECKING:
    from colonnade.service.bench.service.figures import Figure


@user_errors()
def alerting(
    recipe: Annotated[Path, typer.Argument(help="A rules file with queries.")] = Path(
        "deploy/config/recipes/service.yaml"
    ),
    seeds: Annotated[int, typer.Option(min=1, help="How many fleets to try.")] = 5,
    first_seed: Annotated[int, typer.Option(min=0, help="That of the first fleet.")] = 0,
    device: Annotated[str, typer.Option(help="cpu or cuda.")] = "cpu",
) -> None:
    """List what a recipe pages on in made-up fleets. Needs Prometheus and Alertmanager."""
    from colonnade.service.alerting.rules import Rules
    from colonnade.service.bench.alerting.fleet import DAY, Fleet
    from colonnade.service.bench.alerting.pages import measure

    rules = Rules.load(recipe)
    for seed in range(first_seed, first_seed + seeds):
        with TemporaryDirectory() as folder:
            findings, routine, weeks = measure(rules, Fleet(seed), Path(folder), device)
        found = sum(bool(one.first) for one in findings)
        print(f"seed {seed}: {found} of {len(findings)} faults found,", end=" ")
        print(f"{len(routine) / weeks:.1f} routine pages a week")
        for one in findings:
            outcome = "missed"
            if page := one.first:
                outcome = f"{page.severity} after {page.minute - one.fault.start:.0f} min"
            print(f"  {one.fault.name:<28} {outcome:<24} pages: {len(one.pages)}", flush=True)
        for page in routine:
            print(f"  routine, on day {page.minute / DAY:.2f}: {page.summary}", flush=True)


@user_errors()
def suspects(
    file: Annotated[Path, typer.Argument(help="PetShop as Parquet; see docs/incidents.md.")],
) -> None:
    """Count the faults whose cause /v1/suspects names."""
    from colonnade.service.bench.alerting import petshop
    from colonnade.service.bench.service.figures import Run

    with TemporaryDirectory() as folder:
        _print(petshop.measure(Run(Path(folder), "cpu"), file))


@user_errors()
def storm(
    streams: Annotated[int, typer.Option(min=1, help="Each gets an incident.")] = 10_000,
    device: Annotated[str, typer.Option(help="cpu or cuda.")] = "cpu",
) -> None:
    """Time scoring with and without a storm of incidents."""
    from colonnade.service.bench.alerting.storm import measure
    from colonnade.service.bench.service.figures import Run

    with TemporaryDirectory() as folder:
        _print(measure(Run(Path(folder), device, streams)))


@user_errors()
def windows(
    streams: Annotated[int, typer.Option(min=1, help="The size of the fleet.")] = 100_000,
) -> None:
    """Time starts, lists and writes with many rules and maintenance windows."""
    from colonnade.service.bench.alerting.windows import measure
    from colonnade.service.bench.service.figures import Run

    with TemporaryDirectory() as folder:
        _print(measure(Run(Path(folder), "cpu", streams)))


def _print(figures: Iterable["Figure"]) -> None:
    for name, value, unit in figures:
        print(f"{name:<70} {value:>8,.0f} {unit}", flush=True)
