"""Turns a time column of any kind into microseconds since the epoch."""

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from colonnade.service.files.cells import BLANK, Cells, Integers, encoded, integers, matches, tidy
from colonnade.service.files.columns import Roles
from colonnade.service.files.dates import find_date_order, lacks_year, take_apart
from colonnade.service.files.names import is_period, plain
from colonnade.service.files.numbers import NumberReader
from colonnade.service.files.read_options import ReadError, ReadOptions, quoted
from colonnade.service.files.sheet import Block, Column, Sheet
from colonnade.service.files.time_columns import SERIAL_DATES
from colonnade.service.types.points import NO_TIME
from colonnade.service.types.zones import zone_names

_DAY = 86_400_000_000
_EARLIEST, _LATEST = -719_162 * _DAY, 2_932_897 * _DAY  # The years 1 to 9999.
_MICROSECONDS = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}
_SERIAL_EPOCH = 25_569  # A spreadsheet's number for 1 January 1970.
_ROUNDED = r"\d[.,]\d{1,5}E\+\d\d"  # All that Excel keeps of a long number.
_EXAMPLE = "is not a time such as 2026-01-31T12:00:00Z or 1769860800"
_UNTIMED = ("time_column", "none")


class TimeReader:
    """Settles how a sheet's times are written, and then reads them."""

    def __init__(self, sheet: Sheet, roles: Roles, options: ReadOptions) -> None:
        self._spelling, self._notes = roles.spelling, sheet.notes
        self.decimal = options.decimal or "point"
        self.unit, self.order = options.time_unit, options.date_order or "day-first"
        self.zone = options.time_zone  # An IANA name, or an offset such as +05:30.
        sample, columns = roles.time[0], map(self._column, sheet.blocks())
        self.numeric = self._spelling == {sample: str} and sample.kind == "number"
        if lacks_year(sample.text):
            problem = f"column {quoted(sample.name)}: {quoted(sample.text[0])} has no year"
            raise ReadError(f"{problem}. Add it, or go by row order", *_UNTIMED)
        if sample.share(_ROUNDED) == 1:
            self._notes += [f"times such as {quoted(sample.text[0])} were rounded by a spreadsheet"]
        if self.numeric and not self.unit and (first := next(columns, None)):
            self._find_unit(first)
        elif not (self.numeric or options.date_order):
            self.order = find_date_order(columns, self._notes)
        opening = take_apart(pa.array(sample.text[:1], pa.string()))
        zoned = any((parts.has("zone") | parts.has("sign")).any() for parts in opening)
        if self.zone == "UTC" and (not self.numeric or self.unit == "days") and not zoned:
            asides = [s.text[0] for s in roles.unused if s.kind == "text"]
            self._find_zone([*sheet.skipped.values(), *asides])

    def _find_unit(self, column: Column) -> None:
        """Of small numbers. The size of an epoch time tells seconds from ms, µs and ns."""
        try:
            numbers = NumberReader(self.decimal).read(column)
        except ReadError:
            return
        name, known = plain(column.name), numbers[filled := ~np.isnan(numbers)]
        if not len(known) or known.max() >= 6e8 or name.endswith(" s"):
            return
        if name.endswith(" ms"):
            self.unit = "ms"
        elif SERIAL_DATES[0] <= known.min() <= known.max() <= SERIAL_DATES[1]:
            if not (is_period(name) or re.search("dat|day|week|month", name) or (known % 1).any()):
                problem = "could be a spreadsheet date or seconds"
                column.refuse(filled, problem, "time_unit", "days", "s")
            self.unit = "days"
            self._notes += ["times are read as spreadsheet dates; --time-unit changes that"]
        elif is_period(name) and known.min() > 1000:
            column.refuse(filled, "is not a date. Rewrite it, or for seconds", "time_unit", "s")

    def _find_zone(self, asides: list[str]) -> None:
        """A column's heading settles it. A title may be about something else, and gets a note."""
        heading, cure = " ".join(s.name for s in self._spelling), "--time-zone changes that"
        if zone := _zone_in(heading):
            self.zone = zone
            self._notes += [f"times are in {zone}, as their heading says; {cure}"]
        elif text := next((t for t in (heading, *asides) if _zone_in(t) is not None), None):
            self._notes += [f"times are read as UTC despite {quoted(text)}; {cure}"]

    def _column(self, block: Block) -> Column:
        """The parts of a time make one text, which is blank if any of them is."""
        columns, pieces = [sample.column(block) for sample in self._spelling], []
        if list(self._spelling.values()) == [str]:
            return columns[0]
        for column, spell in zip(columns, self._spelling.values(), strict=True):
            words, index = encoded(text := tidy(column.cells))
            spelt = pa.array(map(spell, words), pa.string()).take(index)
            pieces.append(pc.if_else(matches(text, BLANK), None, spelt))
        cells = pc.binary_join_element_wise(*pieces, "").fill_null("")
        return Column(" ".join(c.name for c in columns), cells, block.lines, columns[0].noun)

    def read(self, block: Block) -> Integers:
        column = self._column(block)
        if pa.types.is_temporal(column.cells.type):
            times = self._from_typed(column.cells)
        elif self.numeric:
            try:
                times = self._from_numbers(column)
            except ReadError:  # A client may have put a written date among them.
                times = self._from_text(column)
        else:
            times = self._from_text(column)
        beyond = (times != NO_TIME) & ((times < _EARLIEST) | (times >= _LATEST))
        cure = ("time_unit", "ms", "us", "ns") if self.unit else _UNTIMED
        column.refuse(beyond, "is outside the years 1 to 9999", *cure)
        return times

    def _from_typed(self, cells: Cells) -> Integers:
        zone = getattr(cells.type, "tz", None)
        times = _microseconds(cells.cast(pa.timestamp("us", zone), safe=False))
        return times if zone else self._from_local(times)

    def _from_local(self, times: Integers) -> Integers:
        if self.zone == "UTC":
            return times
        if self.zone[0] in "+-":
            shift = int(f"{self.zone[0]}1") * (int(self.zone[1:3]) * 60 + int(self.zone[4:]))
            return np.where(times == NO_TIME, NO_TIME, times - shift * 60_000_000)
        local = pa.array(times, pa.timestamp("us"), mask=times == NO_TIME)
        try:
            zoned = pc.assume_timezone(local, self.zone, ambiguous="earliest", nonexistent="latest")
        except pa.ArrowInvalid:
            raise no_such_zone(self.zone) from None
        return _microseconds(zoned)

    def _from_numbers(self, column: Column) -> Integers:
        numbers = NumberReader(self.decimal).read(column)
        if self.unit == "days":
            # Spreadsheets keep too few digits of a day to say more than the second.
            scaled = np.rint((numbers.clip(-1e9, 1e9) - _SERIAL_EPOCH) * 86_400) * 1e6
        else:
            size = abs(numbers)
            by_size = np.select([size < 1e11, size < 1e14, size < 1e17], [1e6, 1e3, 1.0], 1e-3)
            factor = _MICROSECONDS[self.unit] if self.unit else by_size
            scaled = np.rint(numbers.clip(-1e30, 1e30) * factor)
        times = np.nan_to_num(scaled).clip(-9e18, 9e18).astype(np.int64)
        times[np.isnan(numbers)] = NO_TIME
        return self._from_local(times) if self.unit == "days" else times

    def _from_text(self, column: Column) -> Integers:
        text = column.cells
        if pa.types.is_string(text.type):
            for zone in ("UTC", None):
                # One cell first: Arrow is slow to refuse a whole column.
                with suppress(pa.ArrowInvalid):
                    text[:1].cast(pa.timestamp("us", zone))
                    return self._from_typed(text.cast(pa.timestamp("us", zone)))
        text = tidy(text)
        times = np.full(len(text), NO_TIME)
        for parts in take_apart(text):
            these = column.take(parts.rows)
            (days, real_day), (clock, real_clock) = parts.days(self.order), parts.clock()
            offset, known_zone = parts.offset()
            reading = f" when read {self.order}" if parts.has("a").any() else ""
            these.refuse_cell(~real_day, f"is not a date{reading}")
            these.refuse_cell(~real_clock, "is not a time of day")
            these.refuse_cell(~known_zone & parts.has("sign"), "has an impossible offset")
            if self.zone == "UTC":
                these.refuse(~known_zone, "names an ambiguous zone", "time_zone", "Area/City")
            written = days * _DAY + clock
            zoned = (parts.has("zone") & known_zone) | parts.has("sign")
            times[parts.rows] = np.where(zoned, written - offset, self._from_local(written))
        rest = (times == NO_TIME) & ~matches(text, BLANK)
        if rest.any():
            # Among dates, only a number as large as a recent epoch time can be one.
            epoch = r"^\d+(?:\.\d+)?$" if self.numeric else r"^\d{9,}(?:\.\d+)?$"
            bad = rest & ~matches(text, epoch)
            if bad.sum() > len(bad) / 2:
                column.refuse(bad, f"{_EXAMPLE}. Rewrite the times, or go by row order", *_UNTIMED)
            column.refuse_cell(bad, _EXAMPLE)
            times[rest] = self._from_numbers(column.take(np.flatnonzero(rest)))
        return times


def no_such_zone(name: str) -> ReadError:
    problem = f"{quoted(name)} is not a time zone such as Europe/Paris"
    return ReadError(problem, "time_zone", "Area/City")


def _zone_in(heading: str) -> str | None:
    """The zone that a heading names; empty if it speaks of one that cannot be told for sure."""
    lead = r"(?i)(?:UTC|GMT|[(\[](?=[-+−]\d\d:))"
    if found := re.search(lead + r" ?([-+−])([01]?\d)(?::?([0-5]\d))?\b(?![.,]\d)", heading):
        return f"{found[1].replace('−', '-')}{found[2]:0>2}:{found[3] or '00'}"
    if found := re.search(r"\)\((-?\d{1,3})\)$", heading):  # Windows' minutes west of UTC.
        hours, minutes = divmod(abs(int(found[1])), 60)
        return f"{'+' if found[1][0] == '-' else '-'}{hours:02}:{minutes:02}"
    if places := [name for name in re.findall(r"\w+/[-\w/]+", heading) if name in zone_names()]:
        return str(places[0])
    vague = r"(?i:(standard|daylight|summer) time|time ?zone)|(UTC|GMT) ?[-+−]\d"
    vague += r"|\b(([ABCEIJMP]|AE|CE|EE)[SD]T|CET|MES?Z)\b"
    is_utc = re.search(r"(UTC|GMT)(?! ?[-+−]\d)", heading)
    return "" if re.search(vague, heading) and not is_utc else None


def _microseconds(cells: Cells) -> Integers:
    return integers(cells.cast(pa.int64()).fill_null(NO_TIME))
