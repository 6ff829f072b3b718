"""Incidents that are known to have happened: their file, and which of them a backtest found."""

import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from colonnade.service.backtest.periods import Integers
from colonnade.service.backtest.results import DryRun, Page
from colonnade.service.files import names
from colonnade.service.files.cells import as_text
from colonnade.service.files.columns import Roles
from colonnade.service.files.layouts import open_sheet
from colonnade.service.files.read_options import DateOrder, ReadError, ReadOptions, quoted
from colonnade.service.files.samples import Sample, listed, take_samples
from colonnade.service.files.sheet import Sheet
from colonnade.service.files.source import Source
from colonnade.service.files.time_columns import find_time
from colonnade.service.files.times import TimeReader, no_such_zone
from colonnade.service.types.clock import SECOND
from colonnade.service.types.labels import Selector, fits, labels_of
from colonnade.service.types.points import NO_TIME
from colonnade.service.types.zones import zone_names

USUAL_LENGTH = 3600 * SECOND  # Of an incident that has no end.
MOST_CELLS = 1_000_000

Spans = tuple[Integers, Integers]  # Starts and ends.

_DAY = 86_400 * SECOND
_WHEN = r"( (at|on|date|time|timestamp|utc|gmt|local|s|ms))*"
# Each column's headings, the likeliest first.
_START = f"(incident )?(start(ed|s)?|beg[aiu]n|from|opened){_WHEN}", f"(time|date|timestamp){_WHEN}"
_END = (f"(incident )?(end(ed|s)?|until|to|stop(ped)?|resolved|closed){_WHEN}",)
_MATCH = ("match|selector|streams?|series",)
_NAME = "name|title|summary|description|what", "incident|id"
_OPTIONS = ("date_order", "time_zone")  # Those of the reader's that the command has too.


@dataclass(frozen=True)
class Known:
    name: str
    start: int
    end: int
    match: str  # A selector, or an id in which `*` is any text. Empty for any stream.

    def is_named_in(self, page: Page) -> bool:
        if not self.match or any(fits(stream, self.match) for stream in page.streams):
            return True
        try:
            selector = Selector.parse(self.match)
        except ValueError:
            return False
        return any(selector.matches(labels_of(stream)) for stream in page.streams)


@dataclass(frozen=True)
class Finding:
    """`warned`: only receivers that are no pagers heard of it. `outside`: of the history."""

    incident: Known
    outcome: Literal["found", "warned", "missed", "outside"]
    page: Page | None = None  # The first.
    other: Page | None = None  # If it was missed: one at its time, about other streams.

    @property
    def delay(self) -> float:
        """In seconds. It is negative if the page came before the recorded start."""
        assert self.page
        return (microseconds(self.page.time) - self.incident.start) / SECOND


@dataclass(frozen=True)
class Comparison:
    findings: list[Finding]
    other_pages: int  # To pagers, and about no known incident.


def compare(run: DryRun, pages: list[Page], known: Sequence[Known], tolerance: int) -> Comparison:
    """A page finds an incident if it names it, and is within `tolerance` of its span."""
    times = [microseconds(page.time) for page in pages]
    unexplained, findings = set(map(id, run.to_pagers(pages))), []
    for one in known:
        first, stop = (
            bisect_left(times, t) for t in (one.start - tolerance, one.end + tolerance + 1)
        )
        own = list(filter(one.is_named_in, pages[first:stop]))
        unexplained -= set(map(id, own))
        is_inside = (
            run.start
            and run.end
            and one.end >= microseconds(run.start)
            and one.start <= microseconds(run.end)
        )
        if paged := run.to_pagers(own):
            findings.append(Finding(one, "found", paged[0]))
        elif own:
            findings.append(Finding(one, "warned", own[0]))
        else:
            other = pages[first] if first < stop else None
            findings.append(Finding(one, "missed" if is_inside else "outside", other=other))
    return Comparison(findings, len(unexplained))


def microseconds(time: str) -> int:
    return int(np.datetime64(time.removesuffix("Z"), "us").astype(np.int64))


def read_known(path: Path, options: ReadOptions) -> tuple[list[Known], list[str]]:
    """In order of time; and notes of what was assumed."""
    if options.time_zone != "UTC" and options.time_zone not in zone_names():
        raise no_such_zone(options.time_zone)
    try:
        with Source(path, options) as source:
            sheet = _open(source, replace(options, strict=True))
            return _read(sheet, options), list(dict.fromkeys(source.notes + sheet.notes))
    except ReadError as error:
        cause = error if error.option in _OPTIONS else error.problem
        raise ValueError(f"{path}: {cause}") from None


def _open(source: Source, options: ReadOptions) -> Sheet:
    """Rows of words can pass for headings, but only the true ones say `start`."""
    sheet = open_sheet(source, options, MOST_CELLS)
    if not any(re.fullmatch("|".join(_START), names.plain(name)) for name in sheet.names):
        for line, text in sheet.skipped.items():
            if re.search(rf"\b{_START[0]}\b", names.plain(text)):
                return open_sheet(source, replace(options, header_line=line), MOST_CELLS)
    return sheet


def _read(sheet: Sheet, options: ReadOptions) -> list[Known]:
    samples, first = take_samples(sheet)
    if first is None:
        raise ReadError("it lists no incidents")
    if not (start := _headed(samples, _START)):
        wanted = "a heading `start`, and may have `end`, `match` and `name`"
        raise ReadError(f"it needs {wanted}; {listed(samples)}")
    end = [sample for sample in _headed(samples, _END) if sample.text]
    starts, ends = _in_either_order(partial(_spans, sheet, samples, start, end), options)
    lines = np.concatenate([block.lines for block in sheet.blocks()]).tolist()
    titles, matches = (_texts(sheet, _headed(samples, each)) for each in (_NAME, _MATCH))
    known = list(map(Known, titles, starts.tolist(), ends.tolist(), matches))
    for line, one in zip(lines, known, strict=True):
        place = f"{sheet.noun} {line}"
        if one.start == NO_TIME:
            raise ReadError(f"{place} has no start")
        if one.end < one.start:
            raise ReadError(f"{place} ends before it starts")
        if "{" in one.match and "*" not in one.match:
            try:
                Selector.parse(one.match)
            except ValueError as error:
                raise ReadError(f"{place}: {error}") from None
    sheet.notes.extend(
        f"{sheet.noun} {line} is left out: {quoted(text)}"
        for line, text in sheet.skipped.items()
        if re.search(r"\d:\d\d|\d[-/.]\d+[-/.]\d", text)
    )
    return sorted(known, key=lambda one: one.start)


def _headed(samples: list[Sample], patterns: Sequence[str]) -> list[Sample]:
    found = (s for each in patterns for s in samples if re.fullmatch(each, names.plain(s.name)))
    return list(found)


def _in_either_order(read: Callable[[ReadOptions], Spans], options: ReadOptions) -> Spans:
    """Incidents keep no rhythm that could tell 1 February from 2 January, so both are tried."""
    orders: list[DateOrder] = ["day-first", "month-first"]
    readings, faults = [], []
    for order in [options.date_order] if options.date_order else orders:
        try:
            readings.append(read(replace(options, date_order=order)))
        except ReadError as error:
            faults.append(error)
    if not readings:
        raise faults[0]
    if not np.array_equal(readings[0], readings[-1]):
        raise ReadError("its dates could have the day or the month first", "date_order", *orders)
    return readings[0]


def _spans(
    sheet: Sheet,
    samples: list[Sample],
    start: list[Sample],
    end: list[Sample],
    options: ReadOptions,
) -> Spans:
    """A date alone is its whole day. An end that is only a time of day follows its start."""

    def read(columns: list[Sample]) -> tuple[Integers, bool]:
        date = next((s for s in [*columns, *start] if s.kind != "clock"), None)
        if date is None:
            first = columns[0]
            raise ReadError(f"column {quoted(first.name)}: {quoted(first.text[0])} has no date")
        own = replace(options, time_column=str(date.index + 1))
        clocks = [sample for sample in columns if sample.kind == "clock"][:1]
        spelling = find_time(samples, clocks, own, has_header=True)
        if date not in columns and clocks[0] not in spelling:
            clock = clocks[0]
            raise ReadError(f"column {quoted(clock.name)}: {quoted(clock.text[0])} has no date")
        reader = TimeReader(sheet, Roles(spelling, [], [], set(), []), options)
        times = np.concatenate([reader.read(block) for block in sheet.blocks()])
        has_clock = any(re.search(r":|\dT\d", cell) for part in spelling for cell in part.text)
        return times, date.kind == "date" and not has_clock

    starts, are_days = read(start)
    usual = starts + (_DAY if are_days else USUAL_LENGTH)
    if not end:
        return starts, usual
    ends, are_days = read(end)
    is_next_day = are_days or all(sample.kind == "clock" for sample in end) & (ends < starts)
    return starts, np.where(ends == NO_TIME, usual, ends + _DAY * is_next_day)


def _texts(sheet: Sheet, samples: list[Sample]) -> list[str]:
    if not samples:
        return ["" for block in sheet.blocks() for _ in block.lines]
    cells = (as_text(block.columns[samples[0].index]).to_pylist() for block in sheet.blocks())
    return [(cell or "").strip() for some in cells for cell in some]
