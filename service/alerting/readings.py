"""A point as an incident shows it."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from colonnade.service.store.rows import Index, Rows
from colonnade.service.types.points import PLAIN_FIELD

NUMBERS = ("value", "expected", "lower", "upper", "anomaly_score")


@dataclass
class Reading:
    """Stored as JSON, so the names are part of the data format.

    Copies of an incident share it, so it is never changed. A frozen class is slow to make.
    """

    time: int
    value: float | None
    expected: float | None = None
    lower: float | None = None
    upper: float | None = None
    anomaly_score: float | None = None
    field: str | None = None

    @classmethod
    def of(cls, time: int, *numbers: float, field: str | None = None) -> Self:
        value, expected, lower, upper, score = (n if math.isfinite(n) else None for n in numbers)
        return cls(time, value, expected, lower, upper, score, field)

    def of_field(self, rows: Rows, row: int, wanted: str | None) -> "Reading":
        """This row's reading for a field: the one that contributed most, unless one is wanted."""
        first, stop = rows.entry_offsets[row : row + 2].tolist()
        numbers, shares, codes, kinds = zip(*rows.entries[first:stop].tolist(), strict=True)
        names = [rows.names[code] for code in codes]
        known = [0.0 if math.isnan(share) else share for share in shares]
        top = known.index(max(known))
        place = names.index(wanted) if wanted in names else top
        value = numbers[place] if math.isfinite(numbers[place]) and not kinds[place] else None
        band = (self.expected, self.lower, self.upper) if place == top else (None, None, None)
        return Reading(self.time, value, *band, self.anomaly_score, names[place])


def read(rows: Rows, index: Index) -> list[Reading]:
    columns = [rows.records[name][index].tolist() for name in NUMBERS]
    for place, column in enumerate(columns):
        if not math.isfinite(sum(column)):  # In Python, since NumPy would give up the GIL.
            columns[place] = [n if math.isfinite(n) else None for n in column]
    return list(map(Reading, rows.records["timestamp"][index].tolist(), *columns))


def reported(rows: Rows) -> set[str]:
    """The fields that have a value in any of the rows."""
    codes = np.unique(rows.entries["name"][np.isfinite(rows.entries["value"])])
    names = {rows.names[code] for code in codes.tolist()}
    return names | {PLAIN_FIELD} if np.isfinite(rows.records["value"]).any() else names
