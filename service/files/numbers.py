"""Numbers as people write them: either decimal mark, thousands marks, signs and units."""

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from colonnade.service.files.cells import (
    BLANK,
    Cells,
    Column,
    Mask,
    encoded,
    floats,
    group,
    is_text,
    mask,
    matches,
    tidy,
)
from colonnade.service.files.read_options import DecimalMark, ReadError, quoted
from colonnade.service.files.units import PLAIN, measure, ratio

TRUE, FALSE = r"(?i:^(?:true|yes|on)$)", r"(?i:^(?:false|no|off)$)"
_CURRENCY = r"(?:(?:R|US|A|C)?\$|[€£¥₹]|USD|EUR|GBP|CHF|JPY)"
_UNIT = r"(?:(?:[kKMGT]|Mil|Bil) )?(?:[A-Za-zμ/]{0,8}m[23](?:/[sh])?|[%‰°A-Za-zμΩ/]{1,10})"
ZERO = rf"^(?:{_CURRENCY} ?-|- ?{_CURRENCY})$"  # As accountants write it.
_PARTS = (
    rf"^(?P<open>\()?(?P<sign>[-+])? ?(?P<currency>{_CURRENCY}?) ?(?P<inner>[-+])?"
    r"(?P<digits>(?:\d(?:[\d.,'’ ]*[\d.,])?|[.,]\d+)(?:[eE][-+]?\d+)?|(?i:inf(?:inity)?)|∞)"
    rf"(?P<trailing>-)? ?(?P<unit>(?:{_CURRENCY}|{_UNIT})?)(?P<close>\))?$"
)
NUMBER = re.compile(_PARTS, re.ASCII)


def _grammar(decimal: str, thousands: str) -> str:
    indian = rf"[1-9]\d?(?:[{thousands}]\d\d)+[{thousands}]\d{{3}}"
    whole = rf"\d*|[1-9]\d{{0,2}}(?:[{thousands}'’ ]\d{{3}})+|{indian}"
    return rf"^(?:(?:{whole})(?:[{decimal}]\d*)?(?:[eE][-+]?\d+)?|(?i:inf(?:inity)?)|∞)$"


_GRAMMARS: dict[DecimalMark, str] = {"point": _grammar(".", ","), "comma": _grammar(",", ".")}
_OTHER: dict[DecimalMark, DecimalMark] = {"point": "comma", "comma": "point"}


def find_decimal(
    columns: Iterable[Column], separator: str, times: list[Cells]
) -> tuple[DecimalMark, list[str]]:
    """The decimal mark and, if no cell proves it, a note. Reads no further than it must."""
    seen: dict[str, _Undecided] = defaultdict(_Undecided)
    for column in columns:
        if not is_text(column.cells):
            continue
        digits = column.cells
        if any(mask(pc.match_substring(digits, mark)).any() for mark in ".,"):
            digits = _digits(digits)
            point, comma = (matches(digits, grammar) for grammar in _GRAMMARS.values())
            if (point != comma).any():
                return ("point" if point.sum() >= comma.sum() else "comma"), []
            seen[column.name].add_marked(column, digits, point & matches(digits, "[.,]"))
        seen[column.name].add_whole(digits)
    if not (doubtful := [each for each in seen.values() if each.example]):
        return "point", []
    first = max(doubtful, key=lambda each: each.shows_thousands)
    mark, example = first.mark, first.example
    # Those who write 31.01.2026 also write 1.074 for a thousand and more.
    is_dotted = any(
        matches(text[:1], r"^\d\d?\.(\d\d?\.)?\d{4}|^\d\d\.\d\d\.").any() for text in times
    )
    if first.shows_thousands or (mark == "comma" and separator == "," and not is_dotted):
        return _OTHER[mark], [f"{example} is read as thousands; --decimal {mark} changes that"]
    is_usual = not is_dotted if mark == "point" else separator == ";" or is_dotted
    if not is_usual or any(each.may_be_thousands for each in doubtful):
        raise ReadError(f"{example} could be a fraction or thousands", "decimal", "point", "comma")
    note = f"{example} is read as a fraction; --decimal {_OTHER[mark]} changes that"
    return mark, [] if mark == "point" and separator in ("", ",") else [note]


class _Undecided:
    """A column in which every mark has three digits after it, as in 1.074."""

    def __init__(self) -> None:
        self.example, self._whole, self._marked = "", set[float](), list[float]()
        self.mark: DecimalMark = "point"

    def add_marked(self, column: Column, digits: Cells, marked: Mask) -> None:
        if marked.any() and not self.example:
            row = int(marked.argmax())
            self.example = column.place(row)
            self.mark = "comma" if "," in digits[row].as_py() else "point"
            self._marked = floats(
                pc.replace_substring_regex(digits.filter(marked)[:1000], r"\D", "")
            ).tolist()

    def add_whole(self, digits: Cells) -> None:
        if len(self._whole) < 100:
            whole = digits.filter(matches(digits, r"^[1-9]\d{0,3}$"))
            self._whole.update(floats(whole.unique()[:100]).tolist())

    @property
    def may_be_thousands(self) -> bool:
        """Whether whole numbers, such as 980, lie far above the fractions that these would be."""
        return max(self._whole - {999, 9999}, default=0) > 10 * np.median(self._marked) / 1000

    @property
    def shows_thousands(self) -> bool:
        """Whatever wrote 1.230 as a fraction would have written 980 as 980.000."""
        is_padded = len(self._marked) > 50 or any(number % 10 == 0 for number in self._marked)
        return is_padded and len(self._whole) > 1 and self.may_be_thousands


def are_plain(cells: Cells) -> bool:
    """Whether Arrow itself can read every cell as a number."""
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        floats(cells[:1])  # Arrow is slow to refuse a whole column.
        return floats(cells) is not None
    return False


def _digits(cells: Cells) -> Cells:
    return pc.struct_field(pc.extract_regex(tidy(cells), _PARTS), "digits")


class NumberReader:
    """Reads one column, block after block, and holds it to a single unit."""

    def __init__(self, decimal: DecimalMark) -> None:
        self._decimal = decimal
        self._unit: str | None = None
        self._bare = False  # Whether numbers have come without a unit.
        self.note = ""  # Says so once cells have been converted, or given a unit.

    def read(self, column: Column) -> NDArray[np.float64]:
        if (not is_text(column.cells) or self._decimal == "point") and are_plain(column.cells):
            self._bare = True
            return floats(column.cells)
        text = tidy(column.cells)
        present = ~matches(text, BLANK)
        if present.any() and matches(text[int(present.argmax()) :][:1], f"{TRUE}|{FALSE}").all():
            text = pc.if_else(matches(text, TRUE), "1", pc.if_else(matches(text, FALSE), "0", text))
        text = pc.if_else(matches(text, ZERO), "0", text)
        found = pc.extract_regex(text, _PARTS)
        part = {field.name: group(found, field.name) for field in found.type}
        opened, closed = (mask(pc.not_equal(part[name], "")) for name in ("open", "close"))
        malformed = mask(found.is_null()) | (opened != closed)
        column.refuse_cell(present & malformed, "is not a number")
        self._check_marks(column, part["digits"])
        units = pc.binary_join_element_wise(part["currency"], part["unit"], "")
        plain = pc.replace_substring(part["digits"], "∞", "inf")
        plain = pc.replace_substring_regex(
            plain, "[,'’ ]" if self._decimal == "point" else "[.'’ ]", ""
        )
        values = floats(pc.if_else(present, pc.replace_substring(plain, ",", "."), None))
        signs = pc.binary_join_element_wise(part["sign"], part["inner"], part["trailing"], "")
        self._bare |= bool((abs(values[mask(pc.equal(units, ""))]) > 0).any())
        if self._bare and not self._unit:  # 950m beside 1 is a thousandth, not a length.
            units = pc.replace_substring_regex(units, "^([mμun])$", r"\1·")
        if matches(text, r"\d ?[KM]$").any() and matches(text, r"[.,]\d*[1-9]\d* ?B$").any():
            units = pc.replace_substring_regex(units, "^B$", "Bil")  # Bytes come whole.
        units = pc.replace_substring_regex(units, f"^({_CURRENCY})(?:B|bn)$", r"Bil \1")
        units = pc.replace_substring_regex(units, f"^({_CURRENCY})([kKM])$", r"\2 \1")
        # Kelvin, unless the column shows that it stands for thousands.
        if self._unit in (None, "kelvin") and matches(text, r"\d K$")[present].all():
            units = pc.replace_substring(units, "K", "kelvin")
        values = self._in_one_unit(column, values, units)
        return np.where(opened | matches(signs, "-"), -values, values)

    def _check_marks(self, column: Column, digits: Cells) -> None:
        bad = ~matches(digits, _GRAMMARS[self._decimal])
        if bad.any():
            other = _OTHER[self._decimal]
            column.refuse_cell(bad & ~matches(digits, _GRAMMARS[other]), "is not a number")
            problem = f"has a decimal {other}, but the file is read with a decimal {self._decimal}"
            column.refuse(bad, f"{problem}. Correct it, or if all are so", "decimal", other)

    def _in_one_unit(
        self, column: Column, values: NDArray[np.float64], units: Cells
    ) -> NDArray[np.float64]:
        """The first in the column: 950 ms and then 1.2 s would otherwise be a false anomaly."""
        found, index = encoded(units)
        if not self._unit and any(found):
            # Multipliers are spelt out: 1.2K is 1,200, and 1.2K req/s is 1,200 req/s.
            named = (unit.split()[-1] for unit in found if measure(unit)[0] != PLAIN)
            self._unit = next(named, "")
        factors = np.array([ratio(unit, self._unit or "") if unit else 1.0 for unit in found])
        column.refuse_cell(
            np.isnan(factors)[index], f"is not in {quoted(self._unit)} like the rest"
        )
        if self._bare and self._unit:
            self.note = (
                f"column {quoted(column.name)}: bare numbers are read as {quoted(self._unit)}"
            )
        elif (factors != 1).any():
            target = quoted(self._unit) if self._unit else "plain numbers"
            self.note = f"column {quoted(column.name)} is converted to {target}"
        with np.errstate(over="ignore"):
            scaled = values * factors[index]
        # 1.05 × 1000 is not quite 1050 in binary.
        inexact = np.flatnonzero(factors[index] != 1)
        scaled[inexact] = [float(f"{value:.15g}") for value in scaled[inexact]]
        return np.asarray(scaled)
