"""`colonnade bench accuracy`."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from colonnade.service.cli.errors import fail, note, user_errors

if TYPE_CHECKING:
    from colonnade.service.bench.accuracy.labelled import Row
    from colonnade.service.bench.accuracy.ranking import Ranked
    from colonnade.service.bench.accuracy.runner import Runner
    from colonnade.service.bench.accuracy.scenarios import Outcome


class Part(StrEnum):
    NAB = "nab"
    CLOUD = "cloud"
    WSD = "wsd"
    AIOPS = "aiops"
    ASD = "asd"
    SMD = "smd"
    SKAB = "skab"
    UCR = "ucr"
    TSB = "tsb"
    GENERATED = "generated"
    DRILLS = "drills"


DRILLS_A_SEED = 100
OPTIONAL = Part.WSD, Part.AIOPS, Part.SMD, Part.SKAB, Part.UCR, Part.TSB
FORECAST = Part.NAB, Part.WSD, Part.AIOPS


class Rival(StrEnum):
    ABLATIONS = "ablations"
    SIGNALS = "signals"
    MODES = "modes"
    Z_SCORE = "z-score"
    HALF_SPACE_TREES = "half-space-trees"
    STUMPY = "stumpy"


PACKAGES = {Rival.HALF_SPACE_TREES: "river", Rival.STUMPY: "stumpy"}


@user_errors()
def accuracy(
    data: Annotated[
        Path | None,
        typer.Argument(
            envvar="COLONNADE_DATA",
            help="The folder that holds nab/ and the other sets, or TSB-AD's own; docs/accuracy.md "
            "says where to get them.",
        ),
    ] = None,
    only: Annotated[
        list[Part] | None,
        typer.Option(help="What to run; repeatable.", show_default="all there is"),
    ] = None,
    compare: Annotated[
        list[Rival] | None, typer.Option(help="What to show beside the detector; repeatable.")
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, help="Average over this many seeds.")] = 5,
    model: Annotated[str, typer.Option(help="The model's preset.")] = "small",
    device: Annotated[str, typer.Option(help="auto, cpu or cuda.")] = "auto",
    floor: Annotated[
        float | None, typer.Option(help="Exit with 1 if the NAB score is below this.")
    ] = None,
    with_forecasts: Annotated[
        bool,
        typer.Option("--forecasts", help="Also judge band and forecasts on real data."),
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not tables.")] = False,
) -> None:
    """Measure how well anomalies are found and ranked, at the default settings."""
    from colonnade.kernels.devices import choose_device
    from colonnade.service.bench.accuracy import drills, forecasts
    from colonnade.service.bench.accuracy.corpora import READERS, read_asd
    from colonnade.service.bench.accuracy.runner import Runner
    from colonnade.service.bench.accuracy.scenarios import Outcome, Trials
    from colonnade.service.types.settings import Settings

    folders, rivals = _folders(data) if data else {}, list(dict.fromkeys(compare or []))
    only = only or ([Part.TSB] if list(folders) == [Part.TSB] else [])
    absent = [] if only else [part for part in OPTIONAL if part not in folders]
    parts = [part for part in dict.fromkeys(only or Part) if part not in absent]
    _check_request(folders, parts, rivals, floor)
    if absent:
        note(f"Leaving out the sets that {data} lacks: {', '.join(absent)}")
    choice = choose_device(device)
    note(f"Scoring on {choice.device}: {choice.reason}")
    runner = Runner.on(choice.device, Settings.parse({"model": model}))
    trials = Trials(runner, range(seeds))
    rows: list[Row] = []
    ranked: list[Ranked] = []
    outcomes: list[Outcome] = []
    for part in parts:
        if part == Part.GENERATED:
            outcomes += _noted(trials.everything())
            outcomes += _noted(forecasts.generated_streams(trials))
        elif part == Part.DRILLS:
            made = map(drills.make_drill, range(DRILLS_A_SEED * seeds))
            outcomes += _noted(drills.run_drills(runner, made))
        elif part == Part.TSB:
            ranked += _ranked(folders[part], runner, seeds, rivals)
        else:
            rows += _labelled(folders[part], part, runner, seeds, rivals)
            if part == Part.ASD:
                outcomes += _noted(trials.contributions(read_asd(folders[part])))
            if part in FORECAST and with_forecasts:
                corpus = READERS[part](folders[part])
                checks = forecasts.band_cover, forecasts.day_ahead
                outcomes += _noted(check(runner, corpus, part) for check in checks)
    report = {
        "labelled": list(map(asdict, rows)),
        "tsb": list(map(asdict, ranked)),
        "generated": list(map(asdict, outcomes)),
    }
    print(json.dumps(report, indent=2) if as_json else _tables(report))
    if floor is not None and (nab := next(r.score for r in rows if r.data == Part.NAB)) < floor:
        fail(f"the NAB score, {nab:.2f}, is below the floor of {floor:g}")
    if missed := [outcome.scenario for outcome in outcomes if outcome.met is False]:
        fail(f"missed the target for: {'; '.join(missed)}")


def _folders(data: Path) -> dict[Part, Path]:
    from colonnade.service.bench.accuracy.tsb import find_folder

    places = {part: data / part for part in Part} | {Part.TSB: find_folder(data)}
    return {part: place for part, place in places.items() if place and place.is_dir()}


def _noted(outcomes: Iterator["Outcome"]) -> Iterator["Outcome"]:
    for outcome in outcomes:
        note(f"{outcome.scenario}: {outcome.measure}: {_cell(outcome.result)}")
        yield outcome


def _check_request(
    folders: dict[Part, Path], parts: list[Part], rivals: list[Rival], floor: float | None
) -> None:
    for part in parts:
        if part not in (Part.GENERATED, Part.DRILLS) and part not in folders:
            fail(f"give a folder that holds {part}/, or choose other parts with --only")
    if floor is not None and Part.NAB not in parts:
        fail("--floor applies to the NAB score, which --only leaves out")
    for rival in rivals:
        if rival in PACKAGES and not find_spec(PACKAGES[rival]):
            fail(f"{rival} needs {PACKAGES[rival]}, which comes with Colonnade's `bench` extra")


def _labelled(
    folder: Path, part: Part, runner: "Runner", seeds: int, rivals: list[Rival]
) -> list["Row"]:
    from colonnade.service.bench.accuracy.corpora import READERS
    from colonnade.service.bench.accuracy.labelled import Contest, published_scores

    corpus = READERS[part](folder)
    if part == Part.NAB and (archive := folder / "numenta_scores.npz").exists():
        checked = ", ".join(f"{v:.2f} {k}" for k, v in published_scores(corpus, archive).items())
        note(f"The scorer gives Numenta's detector its published scores: {checked}")
    contest = Contest(part.value, corpus, runner, range(seeds))
    rows = []
    for row in _entries(contest, rivals):
        note(f"{part}: {row.detector}: {row.score:.3f}")
        rows.append(row)
    return rows


def _ranked(folder: Path, runner: "Runner", seeds: int, rivals: list[Rival]) -> list["Ranked"]:
    from colonnade.service.bench.accuracy import tsb
    from colonnade.service.bench.accuracy.ranking import Ranking

    ranking, listed = Ranking(tsb.read_tsb(folder), runner, range(seeds)), tsb.find_list(folder)
    which = f"that {listed} lists" if listed else f"in {folder}, for want of {tsb.EVALUATION_LIST}"
    note(f"tsb: taking all {len(ranking.corpus)} files {which}")
    table, rows = tsb.find_published(folder), []
    published = ranking.published(tsb.read_published(table)) if table else []
    if table and not published:
        note(f"tsb: leaving out the figures in {table}, which lacks some of these files")
    for row in _entries(ranking, rivals):
        note(f"tsb: {row.detector}: {row.vus_pr:.3f}")
        rows.append(row)
    return rows + published


def _entries(contest: Any, rivals: list[Rival]) -> Iterator[Any]:
    """A contest has a method for each rival, of the same name."""
    yield from contest.ours()
    for rival in rivals:
        yield from getattr(contest, rival.name.lower())()


def _tables(report: dict[str, list[dict[str, Any]]]) -> str:
    """Markdown, which reads well in a terminal too."""
    tables = []
    for rows in filter(None, report.values()):
        columns = [
            [name.replace("_", " "), *(_cell(row[name]) for row in rows)] for name in rows[0]
        ]
        widths = [max(map(len, column)) for column in columns]
        lines = [list(map(str.ljust, line, widths)) for line in zip(*columns, strict=True)]
        lines.insert(1, ["-" * width for width in widths])
        tables.append("\n".join(f"| {' | '.join(line)} |" for line in lines))
    return "\n\n".join(tables)


def _cell(value: object) -> str:
    if value is None or isinstance(value, bool):
        return {None: "", True: "yes", False: "NO"}[value]
    if isinstance(value, list):
        return " ".join(map(_cell, value))
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return str(value)
