"""Numbers as people write them: either decimal mark, thousands marks, signs and units."""

import re
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from colonnade.service.files.cells import BLANK, Cells, encoded, floats, mask, matches, tidy
from colonnade.service.files.read_options import DecimalMark, ReadError, quoted
from colonnade.service.files.sheet import Column, Sheet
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


def find_decimal(columns: Iterable[Column], sheet: Sheet, dotted_dates: bool) -> DecimalMark:
    """Reads no further than the first cell that can be read only one way."""
    doubts: dict[str, tuple[int, str, DecimalMark]] = {}
    for column in columns:
        is_text = column.cells.type == pa.string()
        if is_text and any(mask(pc.match_substring(column.cells, m)).any() for m in ".,"):
            digits = pc.struct_field(pc.extract_regex(tidy(column.cells), _PARTS), "digits")
            point, comma = (matches(digits, grammar) for grammar in _GRAMMARS.values())
            if (point != comma).any():
                return "point" if point.sum() >= comma.sum() else "comma"
            if column.name not in doubts and (either := point & matches(digits, "[.,]")).any():
                row = int(either.argmax())
                mark: DecimalMark = "comma" if "," in digits[row].as_py() else "point"
                doubts[column.name] = _signs_of_thousands(digits, either), column.place(row), mark
    if not doubts:
        return "point"
    signs, doubt, mark = max(doubts.values(), key=lambda each: each[0])
    if signs == 2 or (mark == "comma" and sheet.separator == "," and not dotted_dates):
        sheet.notes.append(f"{doubt} is read as thousands; --decimal {mark} changes that")
        return _OTHER[mark]
    # Those who write 31.01.2026 mostly write 1,074 for a fraction, and 1.074 for thousands.
    if signs or (dotted_dates if mark == "point" else sheet.separator != ";" and not dotted_dates):
        raise ReadError(f"{doubt} could be a fraction or thousands", "decimal", "point", "comma")
    if mark == "comma" or sheet.separator not in ("", ","):
        sheet.notes.append(f"{doubt} is read as a fraction; --decimal {_OTHER[mark]} changes that")
    return mark


def _signs_of_thousands(digits: Cells, either: NDArray[np.bool_]) -> int:
    """0 to 2, for a column in which every mark has three digits after it."""
    thousands = floats(pc.replace_substring_regex(digits.filter(either), r"\D", ""))
    whole = set(floats(digits.filter(matches(digits, r"^[1-9]\d{0,3}$")))) - {999, 9999}
    if max(whole, default=0) <= 10 * np.median(thousands) / 1000:
        return 0  # Unlike 980 beside 1.074, they would fit among the fractions.
    # Whatever wrote 1.230 as a fraction would have written 980 as 980.000.
    return 1 + (len(whole) > 1 and (len(thousands) > 50 or bool((thousands % 10 == 0).any())))


def are_plain(cells: Cells) -> bool:
    """Whether Arrow itself can read every cell as a number."""
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        floats(cells[:1])  # Arrow is slow to refuse a whole column.
        return floats(cells) is not None
    return False


class NumberReader:
    """Reads one column, block after block, and holds it to a single unit."""

    def __init__(self, decimal: DecimalMark) -> None:
        self._decimal = decimal
        self._unit: str | None = None
        self._bare = False  # Whether numbers have come without a unit.
        self.note = ""  # Says so once cells have been converted, or given a unit.

    def read(self, column: Column) -> NDArray[np.float64]:
        is_typed = column.cells.type != pa.string()
        if (is_typed or self._decimal == "point") and are_plain(column.cells):
            self._bare = True
            return floats(column.cells)
        text = tidy(column.cells)
        present = ~matches(text, BLANK)
        if present.any() and matches(text[int(present.argmax()) :][:1], f"{TRUE}|{FALSE}").all():
            text = pc.if_else(matches(text, TRUE), "1", pc.if_else(matches(text, FALSE), "0", text))
        text = pc.if_else(matches(text, ZERO), "0", text)
        found = pc.extract_regex(text, _PARTS)
        part = {f.name: pc.struct_field(found, f.name).fill_null("") for f in found.type}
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
