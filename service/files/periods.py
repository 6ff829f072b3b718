"""Times given as a year and its parts, in one column or several, respelt as ordinary dates."""

import re
from collections.abc import Callable
from itertools import pairwise

from colonnade.service.files import names
from colonnade.service.files.dates import LETTERED, MONTH, MONTHS, QUARTER, WEEK, YEAR
from colonnade.service.files.read_options import ReadError, quoted
from colonnade.service.files.samples import Sample, ungrouped

# The columns of the time, each with what turns a cell into its share of the time's text.
Spelling = dict[Sample, Callable[[str], str]]

_RANGES = {"year": (1000, 2999), "quarter": (1, 4), "month": (1, 12), "week": (0, 53)}
_RANGES |= {"day": (1, 366), "hour": (0, 24), "minute": (0, 59), "second": (0, 60)}
_CYCLES = {4: "quarter", 12: "month", 31: "day", 52: "week", 53: "week"}
_LETTERS = re.compile(rf"(?i)^(?:{QUARTER}|{WEEK}|fy|m) ?(?=\d)")
_PAIRS = (rf"(?P<y>{YEAR})[-/. _]?(?P<n>\d\d?)", rf"(?P<n>\d\d?)[-/. _]?(?P<y>{YEAR})")
_SHORT = rf"(?i)(?P<n>\d\d?|{MONTH})[-/. ](?P<y>\d\d)"
_LEADS = {"week": "-W", "month": "-", "quarter": "-Q"}
# What a year may be divided by, the finest first, and the text that leads each part.
_DIVISIONS = [{"month": "-", "day": "-"}, {"week": "-W", "day": "-"}, {"day": "-D"}]
_DIVISIONS += [{part: lead} for part, lead in _LEADS.items()]


def find_parts(samples: list[Sample]) -> dict[str, Sample]:
    """The columns that hold the year, the month and so on, by their headings or their cells."""
    parts: dict[str, Sample] = {}
    for sample in samples:
        named = (p for p in names.calendar_parts(sample.name) if p not in parts)
        if part := next((p for p in named if holds(sample, p)), None):
            parts[part] = sample
    has_year = "year" in parts
    for sample in [s for s in samples[:8] if not (s in parts.values() or names.is_stream(s.name))]:
        # Beside a column called Year, the numbers 1 to 4 may as well be four stores.
        is_doubtful = has_year and sample.kind != "text" and not names.is_period(sample.name)
        if not is_doubtful and (part := _shown_by_cells(sample)):
            parts.setdefault(part, sample)
    if "month" in parts and "week" in parts and 4 <= max(_numbers(parts["week"])) <= 6:
        del parts["week"]  # It counts within the month.
    return parts


def date_of(parts: dict[str, Sample]) -> Spelling:
    year = parts["year"]
    if "month" in parts and re.search("fiscal|financial|fy", names.plain(year.name)):
        problem = f"the months of {quoted(year.name)} cannot be dated. Give calendar years"
        raise ReadError(f"{problem}, or go by row order", "time_column", "none")
    leads = next((leads for leads in _DIVISIONS if leads.keys() <= parts.keys()), {})
    return {year: piece("", "" if leads else "-01")} | {parts[p]: piece(leads[p]) for p in leads}


def clock_of(parts: dict[str, Sample]) -> Spelling:
    if "hour" not in parts or "minute" not in parts:
        return {parts["hour"]: piece(" ", ":00")} if "hour" in parts else {}
    leads = {"hour": " ", "minute": ":", "second": ":"}
    return {parts[part]: piece(lead) for part, lead in leads.items() if part in parts}


def piece(lead: str, tail: str = "") -> Callable[[str], str]:
    return lambda cell: lead + ungrouped(_LETTERS.sub("", cell)).zfill(2) + tail


def pair_in(sample: Sample) -> Spelling:
    """A year and a month, week or quarter in one cell, such as 202601, 01.2026 or 2026-53."""
    pair = re.compile(max([*_PAIRS, *[_SHORT] * names.is_part(sample.name)], key=sample.share))
    if sample.share(pair.pattern) <= 0.8:
        return {}
    # Beside 2026.09, 2026.1 is what a spreadsheet has left of 2026.10.
    width = 7 if sample.share(r"\d{4}\.0\d") else 0

    def split(cell: str) -> tuple[int, int] | None:
        if not (found := pair.fullmatch(ungrouped(cell).ljust(width, "0"))):
            return None
        year, number = int(found["y"]), found["n"]
        year += 2000 if year < 69 else 1900 if year < 100 else 0
        return year, int(number) if number.isdecimal() else MONTHS.get(found["name"].lower(), 0)

    periods = sorted(filter(None, (split(str(cell)) for cell in sample.opening.unique())))
    numbers, turns = [n for _, n in periods] or [0], len({year for year, _ in periods}) > 1
    last = max(numbers)
    part = "month" if last <= 12 and all(numbers) else "week" if last in (52, 53) else ""
    part = "quarter" if last == 4 and turns and not sample.share(r"\d{4}-\d\d") else part
    said = (p for p in _LEADS if names.mentions(sample.name, p) and last <= _RANGES[p][1])
    part = next(said, part)
    # Under a heading that says nothing they must count up, and start again with each year.
    counts_up = turns and last >= 4 and all(b in (0, 1, a + 1) for a, b in pairwise(numbers))
    is_headed = pair.pattern != _SHORT and (sample.kind == "date" or names.is_period(sample.name))
    if not (part and (counts_up or is_headed)):
        return {}
    return {sample: lambda cell: f"{p[0]}{_LEADS[part]}{p[1]}" if (p := split(cell)) else cell}


def holds(sample: Sample, part: str) -> bool:
    (low, high), numbers = _RANGES[part], _numbers(sample)
    if part == "minute" and len(sample.name) < 4:  # Or `min` is a minimum, and `mm` is rain.
        grid = sorted(set(numbers))
        return len(grid) > 1 and grid == list(range(grid[0], 60, grid[1] - grid[0]))
    if part == "month" and sample.kind == "text" and len(sample.name) > 2:
        return True  # Names that are not understood must be reported, not passed over.
    # Not all of them: a row of totals may hold their sum.
    return sum(low <= number <= high for number in numbers) > 0.8 * len(sample.cleaned)


def _numbers(sample: Sample) -> list[int]:
    bare = (_LETTERS.sub("", cell) for cell in sample.cleaned)
    return [int(cell) for cell in bare if cell.isdecimal() and len(cell) <= 4]


def _shown_by_cells(sample: Sample) -> str | None:
    if sample.kind == "text" and len(set(sample.cleaned)) > 3:
        return next((p for p, form in LETTERED.items() if sample.share(f"(?i){form}") > 0.8), None)
    numbers = _numbers(sample)
    if len(numbers) < max(10, len(sample.cleaned)):
        return None
    low, high = min(numbers), max(numbers)
    if low >= 1850 and high <= 2100:
        return "year" if {b - a for a, b in pairwise(numbers)} - {0} in ({1}, {-1}) else None
    return _CYCLES.get(high) if set(numbers) == set(range(1, high + 1)) else None
