"""Dates and clock times written as text, taken apart by column."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from itertools import pairwise
from typing import get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from colonnade.service.files.cells import Cells, Integers, Mask, integers, mask, matches, tidy
from colonnade.service.files.read_options import DateOrder, ReadError
from colonnade.service.files.sheet import Column

# How each month begins in English, German, French, Spanish, Italian, Portuguese and Dutch.
_STARTS = (
    "jan jän ene gen, feb fév fev, mar mär mrz mrt maa, apr avr abr, may mai mag mei, jun juin giu,"
    "jul juil lug, aug aoû aou ago, sep set, oct okt ott out, nov, dec dez déc dic"
)
MONTHS = {s: month for month, starts in enumerate(_STARTS.split(","), 1) for s in starts.split()}
MONTH = rf"(?P<name>{'|'.join(MONTHS)})[a-zçé]*\.?"
QUARTER = r"(?:quarter|quartal|qtr|trim(?:estre)?|[qtk])\.?"
WEEK = r"(?:week|woche|sem(?:aine|ana)?|wk|[kc]?w)\.?"
YEAR = r"(?:18|19|20)\d\d"
LETTERED = {"month": rf"{MONTH}|m\d\d", "quarter": rf"{QUARTER} ?[1-4]", "week": rf"{WEEK} ?\d+"}
_FULL_YEAR = rf"(?:fy ?)?(?P<y>{YEAR})"
_PERIODS = (
    MONTH,
    r"m(?P<m>\d\d?)",
    rf"{QUARTER} ?0?(?P<q>[1-4])",
    rf"(?P<q>[1-4])(?:\.|st|nd|rd|th|er|e)? ?{QUARTER}",
    rf"{WEEK} ?(?P<w>\d\d?)",
    r"h(?P<half_year>[12])",
)
_WEEKDAY = r"(?:(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|mo|di|mi|do|fr|sa|so)\.?,? )?"
_DAY = r"(?P<d>\d\d?)(?:st|nd|rd|th)?"
_YEAR = r"(?P<y>\d{4}|\d\d)"
_FRACTION = r"(?:[.,](?P<fraction>\d+))?"
_CLOCK = (
    rf"(?P<h>\d\d?)[:.h](?P<min>\d\d)(?:[:.](?P<s>\d\d){_FRACTION})?"
    r" ?(?:(?P<half>[ap])\.? ?m\.?|uhr)?"
)
_HOUR = r",? (?P<h>\d\d?) ?(?P<half>[ap])\.?m\.?"
_UNTIL = r"(?: - \d[^a-z]+)?"  # An interval counts from its start.
_LAST_DAY = r"(?: - |/| to )\d{1,4}[-/.]\d\d?[-/.]\d{1,4}"
_ZONE = (
    r" ?(?P<zone>[a-z]{1,5})??(?:(?P<sign>[-+])(?P<zh>\d\d?):?(?P<zm>\d\d)?)?"
    r"(?: [a-z]{3,5}| ?[(\[][^)\]]*[)\]])??"
)
_TIME = rf"(?:(?:t|,? +|,? at | @ | - |[_:]){_CLOCK}{_ZONE}{_UNTIL}|{_LAST_DAY})?"
_PACKED_DATE = r"(?P<y>(?:19|20)\d\d)(?P<m>0[1-9]|1[0-2])(?P<d>[0-2]\d|3[01])"
_PACKED_CLOCK = rf"(?P<h>[01]\d|2[0-3]):?(?:(?P<min>[0-5]\d):?(?:(?P<s>[0-5]\d){_FRACTION})?)?"
_SHORT_MONTH = rf"{MONTH}(?:-| ?')(?P<y>\d\d)"  # How Excel writes a month.
_FORMS = [
    rf"(?i)^\[?{_WEEKDAY}{form}\]?$"
    for form in (
        rf"(?P<y>\d{{4}})[-/.:年] ?(?P<m>\d\d?)[-/.:月] ?(?P<d>\d\d?)[.日]?{_TIME}",
        # Which of a, b and y is the day, the month and the year is settled for the whole file.
        rf"(?P<a>\d\d?)(?P<mark>[-/.]) ?(?P<b>\d\d?)[-/.] ?{_YEAR}{_TIME}",
        rf"{_DAY}\.?[-/ ]?(?:de )?{MONTH}[-/, ]*(?:de )?{_YEAR}{_TIME}",
        rf"{MONTH}[-/ ]+{_DAY}[-/, ]+{_YEAR}{_TIME}",
        rf"(?P<y>\d{{4}})[-/ ]{MONTH}[-/ ]{_DAY}{_TIME}",
        rf"{MONTH} +{_DAY} {_CLOCK}{_ZONE} (?P<y>\d{{4}})",
        r"(?P<y>\d{4})[-/年](?P<m>\d\d?)月?",
        rf"(?P<m>\d\d?)[-/]{_FULL_YEAR}",
        *(rf"{_FULL_YEAR}[-/._ ]*{period}" for period in _PERIODS),
        *(rf"{period}[-/.,_ ]*(?:de )?{_FULL_YEAR}" for period in _PERIODS),
        _SHORT_MONTH,
        r"q(?P<q>[1-4])[-/ ']+(?:fy)?(?P<y>\d\d)",
        r"(?P<q>[1-4])q(?P<y>\d\d)",
        rf"{_FULL_YEAR}-?w(?P<w>\d\d)-?0?(?P<d>[1-7]){_TIME}",
        rf"{_FULL_YEAR}-d(?P<yearday>\d{{1,3}}){_TIME}",
        rf"(?P<y>\d{{4}})-(?P<m>\d\d)-(?P<d>\d\d){_HOUR}",
        r"(?P<y>\d{4})-(?P<m>\d\d)-(?P<d>\d\d)[t_ -](?P<h>\d\d)-(?P<min>\d\d)(?:-(?P<s>\d\d))?",
        rf"{_PACKED_DATE}(?:[t_ -]?{_PACKED_CLOCK}{_ZONE})?",
    )
]
_UNNAMED = "|".join(re.sub(r"\?P<\w+>", "?:", form.removeprefix("(?i)")) for form in _FORMS)
DATE = re.compile(f"(?i){_UNNAMED}", re.ASCII)
CLOCK = re.compile(rf"(?i)^{_CLOCK.replace('[:.]', ':').replace('[:.h]', ':')}{_ZONE}$", re.ASCII)

# Hours east of UTC. CST, IST and BST each name several zones, so the user must say which.
_ZONES = dict.fromkeys(("", "z", "ut", "utc", "gmt", "wet"), 0)
_ZONES |= {"west": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "jst": 9, "aest": 10, "aedt": 11}
_ZONES |= {"edt": -4, "est": -5, "mdt": -6, "mst": -7, "pdt": -7, "pst": -8}


@dataclass(frozen=True)
class Parts:
    """The named groups of the form that matched `rows`."""

    rows: Integers
    found: Cells

    def text(self, name: str) -> Cells:
        if self.found.type.get_field_index(name) < 0:
            return pa.repeat("", len(self.rows))
        return pc.utf8_lower(self.found.field(name))

    def has(self, name: str) -> Mask:
        return mask(pc.not_equal(self.text(name), ""))

    def number(self, name: str, absent: str = "0") -> Integers:
        return integers(pc.if_else(self.has(name), self.text(name), absent))

    def days(self, order: DateOrder) -> tuple[Integers, Mask]:
        """Days since the epoch, and which of the dates exist."""
        year, month, day = self.number("y"), self.number("m", "1"), self.number("d", "1")
        if self.has("name").any():
            index = pc.index_in(self.text("name"), pa.array(MONTHS.keys())).fill_null(-1)
            month = np.array([*MONTHS.values(), 0])[integers(index)]
        elif self.has("q").any() or self.has("half_year").any():
            month = 3 * self.number("q", "1") + 6 * self.number("half_year", "1") - 8
        elif self.has("a").any():
            a, b = self.number("a"), self.number("b")
            orders = {"day-first": (year, b, a), "month-first": (year, a, b)}
            year, month, day = orders.get(order, (a, b, year))
        year = year + np.select([year < 69, year < 100], [2000, 1900])
        months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
        first, following = (m.astype("datetime64[D]").view(np.int64) for m in (months, months + 1))
        if self.has("w").any():
            # An ISO week starts on Monday, and the first is the one that holds 4 January.
            week = self.number("w")
            return first + 3 - (first + 6) % 7 + 7 * (week - 1) + day - 1, week <= 53
        if self.has("yearday").any():
            day = self.number("yearday")
            following = (months + 12).astype("datetime64[D]").view(np.int64)
        exists = (month >= 1) & (month <= 12) & (day >= 1) & (day <= following - first)
        return first + day - 1, exists

    def clock(self) -> tuple[Integers, Mask]:
        """Microseconds since midnight, and which of the times exist."""
        hour, minute, second = self.number("h"), self.number("min"), self.number("s")
        twelve = self.has("half")
        valid = (minute < 60) & (second <= 60) & (hour <= np.where(twelve, 12, 24))
        hour = np.where(twelve, hour % 12 + 12 * matches(self.text("half"), "p"), hour)
        fraction = pc.utf8_rpad(pc.utf8_slice_codeunits(self.text("fraction"), 0, 6), 6, "0")
        return ((hour * 60 + minute) * 60 + second) * 1_000_000 + integers(fraction), valid

    def offset(self) -> tuple[Integers, Mask]:
        """Microseconds east of UTC, and which of the zones are known."""
        index = integers(pc.index_in(self.text("zone"), pa.array(_ZONES.keys())).fill_null(-1))
        minutes = self.number("zh") * 60 + self.number("zm")
        minutes = np.where(matches(self.text("sign"), "-"), -minutes, minutes)
        named = np.array(list(_ZONES.values()))[index] * 60
        known = (index >= 0) & (abs(minutes) < 1440)
        return np.where(self.has("sign"), minutes, named) * 60_000_000, known


def take_apart(text: Cells, forms: Iterable[str] = _FORMS) -> list[Parts]:
    parts, rows = [], np.arange(len(text))
    for form in forms:
        found = pc.extract_regex(text, form)
        hit = mask(found.is_valid())
        if hit.any():
            parts.append(Parts(rows[hit], found.filter(hit)))
            text, rows = text.filter(~hit), rows[~hit]
        if not len(rows):
            break
    return parts


def lacks_year(text: list[str]) -> bool:
    """Mar-02 and then Mar-03 are days, though they look like Excel's months."""
    first = list(dict.fromkeys(text))[:3]
    are_short = all(re.fullmatch(_SHORT_MONTH, cell, re.IGNORECASE) for cell in first)
    return are_short and len({cell[:3] for cell in first}) < len(first)


def find_date_order(columns: Iterable[Column], notes: list[str]) -> DateOrder:
    """The order of dates such as 01/02/2024, and a note if there are any."""
    days: dict[DateOrder, set[int]] = {order: set() for order in get_args(DateOrder)}
    example, mark, clocks = "", "", set[int]()
    for column in (each for each in columns if each.cells.type == pa.string()):
        for parts in take_apart(tidy(column.cells), _FORMS[1:2]):
            if not example:
                example, mark = column.place(parts.rows[0]), parts.text("mark")[0].as_py()
            readings = {order: parts.days(order) for order in days}
            # The best, not the flawless: one impossible date is reported later, by its line.
            most = max(valid.sum() for _, valid in readings.values())
            days = {
                order: days[order] | set(np.unique(found[valid]).tolist())
                for order, (found, valid) in readings.items()
                if valid.sum() == most
            }
            clocks.update(np.unique(parts.clock()[0])[:2].tolist())
        if len(days) == 1:
            break
    if not example:
        return "day-first"
    order = _most_regular(days, within_day=len(clocks) > 1) or _customary(days, mark, example)
    notes.append(f"dates are read {order}; --date-order changes that")
    return order


def _most_regular(days: dict[DateOrder, set[int]], within_day: bool) -> DateOrder | None:
    """Read the wrong way, a steady series leaps by months or years."""

    def unevenness(order: DateOrder) -> float:
        gaps = [later - earlier for earlier, later in pairwise(sorted(days[order]))] or [1]
        return max(gaps) / (1 if within_day else min(gaps))

    best, *others = sorted(days, key=unevenness)
    return best if all(unevenness(other) > 5 * unevenness(best) for other in others) else None


def _customary(days: dict[DateOrder, set[int]], mark: str, example: str) -> DateOrder:
    if mark == "." and "day-first" in days:
        return "day-first"
    orders = [order for order in days if mark == "-" or order != "year-first"]
    if all(days[order] == days[orders[0]] for order in orders):
        return orders[0]
    starts = (date.fromordinal(min(days[o]) + date(1970, 1, 1).toordinal()) for o in orders)
    readings = " or ".join(f"{start:%d %B %Y}" for start in starts)
    problem = f"{example} is ambiguous: the dates could start on {readings}"
    raise ReadError(problem, "date_order", *orders)
