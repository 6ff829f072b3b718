"""A point as an incident shows it, and the latest of every stream."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from colonnade.kernels.jit import jit
from colonnade.service.store.columns import EXPECTED, LOWER, SCORE, TIMESTAMP, UPPER, VALUE, Words
from colonnade.service.store.rows import Index, Rows
from colonnade.service.types.points import NO_TIME, PLAIN_FIELD

_NUMBERS = ("value", "expected", "lower", "upper", "anomaly_score")
_LATEST = np.dtype([("time", "i8"), *((name, "f8") for name in _NUMBERS)])
_UNSEEN = np.array((NO_TIME, *[np.nan] * len(_NUMBERS)), _LATEST)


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
        entries = rows.run(row, row + 1).entries
        names = [rows.names[name] for name in entries["name"].tolist()]
        top = int(np.argmax(np.nan_to_num(entries["contribution"])))
        place = names.index(wanted) if wanted in names else top
        number = float(entries["value"][place])
        value = number if math.isfinite(number) and not entries["kind"][place] else None
        band = (self.expected, self.lower, self.upper) if place == top else (None, None, None)
        return Reading(self.time, value, *band, self.anomaly_score, names[place])


def read(rows: Rows, index: Index) -> list[Reading]:
    columns = [rows.records[name][index].tolist() for name in _NUMBERS]
    for place, column in enumerate(columns):
        if not math.isfinite(sum(column)):  # In Python, since NumPy would give up the GIL.
            columns[place] = [n if math.isfinite(n) else None for n in column]
    return list(map(Reading, rows.records["timestamp"][index].tolist(), *columns))


def reported(rows: Rows) -> set[str]:
    """The fields that have a value in any of the rows."""
    codes = np.unique(rows.entries["name"][np.isfinite(rows.entries["value"])])
    names = {rows.names[code] for code in codes.tolist()}
    return names | {PLAIN_FIELD} if np.isfinite(rows.records["value"]).any() else names


class LatestReadings:
    """By handle, and kept only in memory. One thread writes, and any may read `table`."""

    def __init__(self, last_times: Index) -> None:
        self.table = np.full(len(last_times), _UNSEEN)
        self.table["time"] = last_times

    def make_room(self, handles: int) -> None:
        if (short := handles - len(self.table)) > 0:
            self.table = np.concatenate([self.table, np.full(short, _UNSEEN)])

    def remember(self, handles: Index, words: Words, rows: Index) -> None:
        """Stream `handles[i]` takes row `rows[i]`, unless that is negative."""
        _remember(self.table.view(np.int64).reshape(len(self.table), -1), handles, words, rows)

    def forget(self, handles: Index) -> None:
        self.table[handles] = _UNSEEN

    def newer(self, handle: int, known: Reading) -> Reading:
        """A point with fields has no one value here, so it is never the newer."""
        table = self.table
        own = table.item(handle) if handle < len(table) else _UNSEEN.item()
        return Reading.of(*own) if own[0] > known.time and not math.isnan(own[1]) else known


@jit
def _remember(table: Words, handles: Index, words: Words, rows: Index) -> None:
    for place, row in enumerate(rows):
        if row >= 0:
            for column, word in enumerate((TIMESTAMP, VALUE, EXPECTED, LOWER, UPPER, SCORE)):
                table[handles[place], column] = words[word, row]
