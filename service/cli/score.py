"""`colonnade score`."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

import typer

from colonnade.service.cli.errors import fail, note, printable, user_errors
from colonnade.service.cli.score_on_ray import score_on_ray
from colonnade.service.cli.startup import announce_compiling, without_optional_imports
from colonnade.service.files.read_options import (
    DateOrder,
    DecimalMark,
    ReadError,
    ReadOptions,
    TimeUnit,
    counted,
    quoted,
)

if TYPE_CHECKING:
    from colonnade.service.files.ordering import InputFile
    from colonnade.service.files.scoring import ScoredRun
    from colonnade.service.types.settings import Settings

_QUICKLY_READ_BYTES = 4 << 20
_HEADING_BYTES = 4 << 20
_LIST_SETTINGS = ("known_range", "fields", "categories")


class _Wanted(NamedTuple):
    output: Path | None
    report: Path | None
    explain: bool
    tolerance: int | str


def _reading(text: str, metavar: str | None = None) -> Any:
    return typer.Option(
        help=text, metavar=metavar, rich_help_panel="Reading (found from the content unless given)"
    )


def _setting(text: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel="Detection")


@user_errors()
def score(
    files: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="FILE...", help="CSV, Excel, JSON or Parquet; - or none reads stdin."
        ),
    ] = None,
    report: Annotated[
        Path | None, typer.Option(help="Also write a page of charts and alerts.")
    ] = None,
    output: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="Write the rows to a .csv or .parquet, not to stdout."),
    ] = None,
    label_column: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Marks known anomalies, against which to count alerts."),
    ] = None,
    tolerance: Annotated[
        str | None,
        typer.Option(
            metavar="SPAN", help="How late after a label an alert counts: points, or 15m."
        ),
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add the columns reason, expected and top_field.")
    ] = False,
    device: Annotated[
        Literal["auto", "cpu", "cuda"], typer.Option(help="Where to score.")
    ] = "auto",
    ray: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Score Parquet on Ray: auto, local or HOST:PORT."),
    ] = None,
    state: Annotated[
        str | None,
        typer.Option(metavar="FOLDER", help="With --ray, go on from the last run that used it."),
    ] = None,
    sheet: Annotated[str | None, _reading("Of a workbook, by name or number.", "NAME")] = None,
    encoding: Annotated[str | None, _reading("Such as cp1251 or shift_jis.", "NAME")] = None,
    time_column: Annotated[str | None, _reading("By name or number, or none.", "NAME")] = None,
    value_column: Annotated[
        list[str] | None, _reading("Repeat it for several fields.", "NAME")
    ] = None,
    stream_column: Annotated[
        list[str] | None, _reading("Splits the rows into streams; repeat it, or give none.", "NAME")
    ] = None,
    date_order: Annotated[DateOrder | None, _reading("Settles dates like 01/02/2026.")] = None,
    decimal: Annotated[DecimalMark | None, _reading("Settles numbers like 1,234.")] = None,
    time_unit: Annotated[
        TimeUnit | None, _reading("Of numeric times; days are a spreadsheet's.")
    ] = None,
    separator: Annotated[str | None, _reading("A character, tab, space or none.", "CHAR")] = None,
    header_line: Annotated[
        int | None, _reading("The line of column names; 0 if there is none.", "NUMBER")
    ] = None,
    missing: Annotated[
        list[str] | None, _reading("A cell that means no value, such as -999; repeat it.", "TEXT")
    ] = None,
    sensitivity: Annotated[
        str | None, _setting("paging, low, normal, high, or a score such as 0.7.", "LEVEL")
    ] = None,
    direction: Annotated[str | None, _setting("Alert on up, down or both.", "WAY")] = None,
    hold_off: Annotated[
        str | None, _setting("Calm between alerts: points, or like 15m.", "SPAN")
    ] = None,
    min_change: Annotated[
        str | None, _setting("The least change that alerts: a number, or like 5%.", "SIZE")
    ] = None,
    min_duration: Annotated[
        str | None, _setting("How long trouble must last: points, or like 10m.", "SPAN")
    ] = None,
    warm_up: Annotated[
        str | None, _setting("Learning before the first alert: points, or like 7d.", "SPAN")
    ] = None,
    time_zone: Annotated[
        str | None, _setting("Of the daily cycle, and of times that name no zone.", "ZONE")
    ] = None,
    algorithm: Annotated[int | None, _setting("The version of the scoring rules.")] = None,
    seed: Annotated[int | None, _setting("Seeds the encoder and the model.")] = None,
    encoder: Annotated[Path | None, _setting("A file from `colonnade encoder fit`.")] = None,
    assignments: Annotated[
        list[str] | None, _setting("Any setting, such as known_range=0,100.", "NAME=VALUE", "--set")
    ] = None,
) -> None:
    """Score files for anomalies, and write the rows with their scores as CSV on stdout."""
    if not files and (ray or sys.stdin.isatty()):
        fail("name a file to score" + ("" if ray else ", or pipe one in"), 2)
    if state and not ray:
        fail("--state needs --ray; `--ray local` runs on this machine", 2)
    if tolerance and not label_column:
        fail("--tolerance needs --label-column", 2)
    if report and ray:
        fail("--report does not go with --ray", 2)
    flags = {
        "sensitivity": sensitivity,
        "direction": direction,
        "hold_off": hold_off,
        "min_change": min_change,
        "min_duration": min_duration,
        "warm_up": warm_up,
        "time_zone": time_zone,
        "algorithm": algorithm,
        "seed": seed,
    }
    given, settings, fields = _settings(flags, assignments or [], encoder)
    options = ReadOptions(
        time_column=time_column,
        value_columns=tuple(value_column) if value_column else fields,
        stream_columns=tuple(stream_column) if stream_column else None,
        categories=settings.categories,
        label_column=label_column,
        date_order=date_order,
        decimal=decimal,
        time_unit=time_unit,
        separator=separator,
        header_line=header_line,
        missing=tuple(missing or ()),
        time_zone=settings.time_zone,
        sheet=sheet,
        encoding=encoding,
    )
    if ray:
        return score_on_ray(ray, files or [], output, state, options, given, device)
    if remote := [name for name in (*(files or ()), output or "") if "://" in name]:
        fail(f"{remote[0]} is no local file; object storage needs --ray", 2)
    paths = [Path(name) for name in files or ["-"]]
    if report:
        _check_target("--report", report, paths)
        # A forgotten name, as in `--report *.csv`, must not cost the first file.
        if report.is_file() and report.suffix.lower() not in (".html", ".htm"):
            fail(f"--report would overwrite {report}, which is not an HTML file")
    if target := Path(output) if output else None:
        _check_target("--output", target, paths)
        _check_output(target)
    _run(paths, options, settings, device, _Wanted(target, report, explain, tolerance or 0))


def _check_target(flag: str, target: Path, paths: list[Path]) -> None:
    if target.is_dir() or not target.resolve().parent.is_dir():
        fail(f"{flag} must name a file in a folder that exists, not {target}")
    if target.exists() and any(path.exists() and target.samefile(path) for path in paths):
        fail(f"{flag} would overwrite the data in {target}")


def _check_output(output: Path) -> None:
    if output.suffix.lower() not in (".csv", ".parquet"):
        fail(f"--output must end in .csv or .parquet, unlike {output}", 2)
    if not (output.is_file() and output.stat().st_size):
        return
    # A forgotten name, as in `--output *.csv`, must not cost the first file.
    with output.open("rb") as file:
        if output.suffix.lower() == ".parquet":  # Its names are at the end.
            file.seek(max(output.stat().st_size - _HEADING_BYTES, 0))
        if b"anomaly_score" not in file.read(_HEADING_BYTES):
            fail(f"--output would overwrite {output}, which holds no scores; delete it first")


@without_optional_imports()
def _settings(
    flags: dict[str, Any], assignments: list[str], encoder: Path | None
) -> tuple[dict[str, Any], "Settings", tuple[str, ...] | None]:
    """The settings as given and in full, and the columns to read if they name any."""
    from colonnade.service.types.settings import Settings

    given = dict(map(_assignment, assignments)) | {k: v for k, v in flags.items() if v is not None}
    fields = None
    if encoder := encoder or given.get("encoder"):
        from colonnade.service.detect.learned.encoder import LearnedEncoder

        learned = LearnedEncoder.load(str(encoder))
        given["encoder"], fields = learned.to_bytes(), learned.fields
    settings = Settings.parse(given)
    return given, settings, settings.fields or fields


def _assignment(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    name = name.strip().replace("-", "_")
    if not equals:
        fail(f"--set takes NAME=VALUE, not {text!r}", 2)
    if name in _LIST_SETTINGS and not value.startswith("["):
        return name, [item.strip() for item in value.split(",")]
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value


@without_optional_imports()
def _run(
    paths: list[Path], options: ReadOptions, settings: "Settings", device: str, wanted: _Wanted
) -> None:
    from colonnade.kernels.devices import choose_device
    from colonnade.service.atomic import replacing
    from colonnade.service.files.labelled import LabelledStreams
    from colonnade.service.files.output import CsvWriter, ParquetWriter
    from colonnade.service.files.scoring import score_files
    from colonnade.service.web.report import Report

    choice, (output, report, explain, tolerance) = choose_device(device), wanted
    is_terminal = output is None and sys.stdout.isatty()
    # Someone who asks for a report or a count does not want every row scrolling past as well.
    rows_wanted = not (is_terminal and (report or options.label_column))
    with ExitStack() as stack:
        files = [_open(path, options, len(paths) == 1, stack) for path in paths]
        _check_watched(files, settings)
        labelled = LabelledStreams(files, settings, tolerance) if options.label_column else None
        if device == "auto":
            note(f"device {choice.device}: {choice.reason}")
        stack.enter_context(announce_compiling())
        sink = stack.enter_context(replacing(output)) if output else sys.stdout.buffer
        kind = ParquetWriter if output and output.suffix.lower() == ".parquet" else CsvWriter
        writer = kind(sink, files, explain) if rows_wanted else None
        charts = Report(files, settings, labelled) if report else None
        runs = score_files(files, settings, choice.device)
        for run in _with_progress(runs, files, show_bar=not (rows_wanted and is_terminal)):
            if writer:
                writer.write(run)
            if labelled:
                labelled.add(run)
            if charts:
                charts.add(run)
        if writer:
            writer.finish()
    if labelled:
        print(labelled.evaluation, file=sys.stderr)
    if output:
        note(f"wrote {output}")
    if report and charts:
        report.write_text(charts.page(), encoding="utf-8", errors="replace")
        note(f"wrote {report}")
    elif sys.stdout.isatty():
        note("add --report out.html to see the alerts on a chart")


def _open(path: Path, options: ReadOptions, alone: bool, stack: ExitStack) -> "InputFile":
    from colonnade.service.files.ordering import InputFile
    from colonnade.service.files.source import STDIN, Source

    name = "stdin" if path == STDIN else str(path).encode(errors="replace").decode()
    try:
        source = stack.enter_context(Source(path, options))
        with _bar(f"Reading {name}", None, shown=source.size > _QUICKLY_READ_BYTES):
            file = InputFile(name, source, options, alone=alone)
    except ReadError as error:
        fail(f"{name}: {error}")
    for line in file.notes():
        note(f"{name}: {line}")
    return file


def _check_watched(files: list["InputFile"], settings: "Settings") -> None:
    """The detector would pass over a column that the `fields` setting leaves out."""
    from colonnade.service.files.names import respelt

    if settings.fields is None:
        return
    watched = (*settings.fields, *settings.categories)
    for file in files:
        for name in respelt(file.fields, watched):
            if name not in watched:
                fail(
                    f"{file.name}: the `fields` setting leaves out the column {quoted(name)}; "
                    "name it there, or choose columns with --value-column alone"
                )


def _with_progress(
    runs: Iterator["ScoredRun"], files: list["InputFile"], show_bar: bool
) -> Iterator["ScoredRun"]:
    """Ends with a summary. Rows that scroll past on the same terminal would tear a bar."""
    from colonnade.service.types.points import Status

    total = sum(file.rows for file in files)
    alerts, missing, judged = 0, 0, set()
    with _bar("Scoring", total, show_bar) as advance:
        for run in runs:
            yield run
            advance(len(run.values))
            alerts += int(run.is_anomaly.sum())
            missing += int((run.status == Status.MISSING).sum())
            if (run.status == Status.OK).any():
                judged.add(run.stream)
    streams = sum(len(file.streams) for file in files)
    gaps = f" ({missing:,} missing)" if missing else ""
    scored = f"{counted(total, 'row')}{gaps} of {counted(streams, 'stream')}"
    note(f"{counted(alerts, 'alert')} in {scored}")
    if short := streams - len(judged):
        cause = "ended within the warm-up (--warm-up), which raises no alert"
        note(f"{counted(short, 'stream')} {cause}")


@contextmanager
def _bar(title: str, total: int | None, shown: bool) -> Iterator[Callable[[int], None]]:
    if not (shown and sys.stderr.isatty()):
        yield lambda rows: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task(escape(printable(title)), total=total)
        yield lambda rows: progress.advance(task, rows)
