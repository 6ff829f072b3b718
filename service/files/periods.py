"""Times given as a year and its parts, in one column or several, respelt as ordinary dates."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from colonnade.service.files import names
from colonnade.service.files.cells import BLANK, Cells, Integers, integers, matches, tidy, ungrouped
from colonnade.service.files.dates import LETTERED, QUARTER, WEEK, YEAR
from colonnade.service.files.read_options import ReadError, quoted
from colonnade.service.files.samples import Sample

_RANGES = {"year": (1000, 2999), "quarter": (1, 4), "month": (1, 12), "week": (0, 53)}
_RANGES |= {"day": (1, 366), "hour": (0, 24), "minute": (0, 59), "second": (0, 60)}
_LETTERS = rf"(?i)^(?:{QUARTER}|{WEEK}|fy|m) ?(\d)"
# What a year may be divided by, the finest first, and the text that leads each part.
_DIVISIONS = (
    {"month": "-", "day": "-"},
    {"week": "-W", "day": "-"},
    {"day": "-D"},
    {"week": "-W"},
    {"month": "-"},
    {"quarter": "-Q"},
    {},
)
_LEADS = {"month": "-", "week": "-W", "quarter": "-Q"}
_CLOCK = {"hour": " ", "minute": ":", "second": ":"}
_PAIRS = (rf"^(?P<y>{YEAR})[-/. _]?(?P<n>\d\d?)$", rf"^(?P<n>\d\d?)[-/. _]?(?P<y>{YEAR})$")


@dataclass(frozen=True)
class Piece:
    """One column's share in the text of a time."""

    sample: Sample
    lead: str = ""
    tail: str = ""
    pair: str = ""  # The pattern of cells that hold a year and a period, with `lead` between.

    def spell(self, cells: Cells) -> Cells:
        """Null where the cell is blank."""
        text = ungrouped(tidy(cells))
        text = pc.if_else(matches(text, BLANK), None, text)
        if self.pair:
            if matches(self.sample.text, r"^\d{4}\.0\d$").any():  # 2026.10 was saved as 2026.1.
                text = pc.replace_substring_regex(text, r"^\d{4}\.\d$", r"\00")
            order = r"\1{}\2" if self.pair == _PAIRS[0] else r"\2{}\1"
            return pc.replace_substring_regex(text, self.pair, order.format(self.lead))
        if self.sample.kind not in ("date", "clock"):
            text = pc.utf8_lpad(pc.replace_substring_regex(text, _LETTERS, r"\1"), 2, "0")
        return pc.binary_join_element_wise(self.lead, text, self.tail, "")


def find_parts(samples: list[Sample]) -> dict[str, Sample]:
    """The columns that hold the year, the month and so on, by their headings or their cells."""
    parts: dict[str, Sample] = {}
    for sample in samples:
        named = (p for p in names.calendar_parts(sample.name) if p not in parts)
        if part := next((p for p in named if _holds(sample, p)), None):
            parts[part] = sample
    others = [s for s in samples[:8] if s not in parts.values() and not names.is_stream(s.name)]
    is_foreign = "year" not in parts
    for sample in others:
        # Beside a column called Year, the numbers 1 to 4 may as well be four stores.
        part = _shown_by_cells(sample)
        if part and (is_foreign or sample.kind == "text" or names.is_period(sample.name)):
            parts.setdefault(part, sample)
    return parts


def date_of(parts: dict[str, Sample]) -> list[Piece]:
    """Empty without a year."""
    if not (year := parts.get("year")):
        return []
    if "month" in parts and "week" in parts and 4 <= _numbers(parts["week"]).max() <= 6:
        parts = {part: s for part, s in parts.items() if part != "week"}  # It counts in the month.
    if "month" in parts and re.search("fiscal|financial|fy", names.plain(year.name)):
        problem = f"the months of {quoted(year.name)} cannot be dated. Give calendar years"
        raise ReadError(f"{problem}, or go by row order", "time_column", "none")
    leads = next(leads for leads in _DIVISIONS if leads.keys() <= parts.keys())
    first = Piece(year, tail="" if leads else "-01")
    return [first, *(Piece(parts[part], lead) for part, lead in leads.items())]


def clock_of(parts: dict[str, Sample]) -> list[Piece]:
    if "hour" not in parts or "minute" not in parts:
        return [Piece(parts["hour"], " ", ":00")] if "hour" in parts else []
    return [Piece(parts[part], lead) for part, lead in _CLOCK.items() if part in parts]


def pair_in(sample: Sample) -> Piece | None:
    """A year and a month, week or quarter in one cell, such as 202601, 01.2026 or 2026-53."""
    pair = max(_PAIRS, key=lambda pair: matches(sample.filled, pair).sum())
    if matches(sample.filled, pair).sum() <= 0.8 * len(sample.filled):
        return None
    text = Piece(sample, "-", pair=pair).spell(sample.opening.unique())
    found = pc.extract_regex(text, _PAIRS[0]).drop_null()
    years, numbers = np.unique([integers(part) for part in found.flatten()], axis=1)
    last, turns = numbers.max(initial=0), np.diff(years) > 0
    is_iso = matches(sample.text, r"^\d{4}-\d\d$").any()
    part = "month" if last <= 12 and numbers.all() else "week" if last in (52, 53) else ""
    part = "quarter" if last == 4 and turns.any() and not is_iso else part
    part = next((p for p in names.periods_in(sample.name) if last <= _RANGES[p][1]), part)
    # Under a heading that says nothing they must count up, and start again with each year.
    counting = turns.any() and np.where(turns, numbers[1:] <= 1, np.diff(numbers) == 1).all()
    is_period = counting or sample.kind == "date" or names.is_period(sample.name)
    return Piece(sample, _LEADS[part], pair=pair) if part and is_period else None


def is_calendar(sample: Sample) -> bool:
    """A short heading, or `min`, may as well name a measurement."""
    parts = names.calendar_parts(sample.name) if len(sample.name) > 2 else []
    named = any(_holds(sample, part) for part in parts if part not in ("minute", "second"))
    return named or bool(pair_in(sample))


def _numbers(sample: Sample) -> Integers:
    text = pc.replace_substring_regex(sample.filled, _LETTERS, r"\1")
    return integers(text.filter(matches(text, r"^\d{1,4}$")))


def _holds(sample: Sample, part: str) -> bool:
    if part == "minute" and len(sample.name) < 4:  # Or it is a minimum, or millimetres of rain.
        steps = np.diff(found := np.unique(_numbers(sample)), append=found[:1] + 60)
        return len(set(steps)) == 1 and len(found) > 1
    if part == "month" and sample.kind == "text" and len(sample.name) > 2:
        return True  # Names that are not understood must be reported, not passed over.
    (low, high), numbers = _RANGES[part], _numbers(sample)
    # Not all: a row of totals may have summed them.
    return bool(((numbers >= low) & (numbers <= high)).sum() > 0.8 * len(sample.filled))


def _shown_by_cells(sample: Sample) -> str | None:
    if sample.kind == "text":
        cells = sample.filled.unique()
        lettered = (
            p for p, form in LETTERED.items() if matches(cells, f"(?i)^(?:{form})$").mean() > 0.8
        )
        return next(lettered, None) if len(cells) > 3 else None
    numbers = _numbers(sample)
    if len(numbers) < max(10, len(sample.filled)) or set(np.diff(np.unique(numbers))) != {1}:
        return None
    if numbers.min() >= 1850 and numbers.max() <= 2100:
        return "year" if len(set(np.diff(numbers)) - {0}) == 1 else None
    cycles = {4: "quarter", 12: "month", 31: "day", 52: "week", 53: "week"}
    return cycles.get(numbers.max()) if numbers.min() == 1 else None
