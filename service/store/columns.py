"""Points and their scores by column: the one form in which they are scored, logged and read."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.jit import jit
from colonnade.kernels.threads import across_streams
from colonnade.service.types.points import Scores

Table = NDArray[Any]  # A structured array.
Index = NDArray[np.integer[Any]]
Words = NDArray[np.int64]  # A row for each 8 bytes of RECORD, and a column for each point.

# Part of the stored format.
RECORD = np.dtype(
    [
        ("position", "<i8"),  # How many points the stream's log held before this one.
        ("timestamp", "<i8"),
        ("value", "<f8"),
        ("anomaly_score", "<f8"),
        ("raw_score", "<f8"),
        ("expected", "<f8"),
        ("lower", "<f8"),
        ("upper", "<f8"),
        ("key", "<u4"),  # The stream.
        ("entries", "<u4"),  # How many field entries belong to this point.
        ("status", "u1"),
        ("reason", "u1"),
        ("flags", "u1"),
        ("is_anomaly", "?"),
        ("ongoing", "?"),
        ("paused", "?"),  # Its stream did not learn from it.
        ("scorer", "u1"),  # The SCORER of the release that scored it; 0 for version 0.1.0.
        ("padding", "S1"),
    ]
)
SCORER = 1  # Raise it with each release that changes a score. Replay checks only its own.
_LATER = ("lower", "upper", "paused", "scorer", "padding")
# Every layout that was ever stored, by the tag of its blobs. Format 2 had zeros in the last bytes.
RECORD_LAYOUTS = (
    np.dtype([*(column for column in RECORD.descr if column[0] not in _LATER), ("padding", "S3")]),
    RECORD,
)

# For compiled code: the rows of Words, and the parts of the last two.
WIDTH = RECORD.itemsize // 8
POSITION, TIMESTAMP, VALUE, SCORE, RAW_SCORE, EXPECTED, LOWER, UPPER, OWNER, CODES = range(WIDTH)
KEY_MASK, STATUS_MASK, ALERT_BIT, ONGOING_BIT = 0xFFFF_FFFF, 0xFF, 1 << 24, 1 << 32
REASON_SHIFT, FLAGS_SHIFT, PAUSED_BIT, SCORER_SHIFT = 8, 16, 1 << 40, 48

_PART = 1 << 16  # Rows that are worth a thread of their own.
_PLACES = {
    name: (offset // 8, kind, slice(offset % 8 // kind.itemsize, None, 8 // kind.itemsize))
    for name, (kind, offset, *_) in (RECORD.fields or {}).items()
}


class Columns:
    """`columns[name]` is a view of one of RECORD's columns. Any other index copies out records.

    They share one matrix, so that a lone point costs one allocation and not fifteen.
    """

    __slots__ = ("words",)

    def __init__(self, words: Words) -> None:
        self.words = words

    @classmethod
    def zeros(cls, length: int) -> Self:
        return cls(np.zeros((WIDTH, length), np.int64))

    @classmethod
    def from_records(cls, records: Table) -> Self:
        """From any stored layout. A number that it lacks is NaN."""
        columns = cls.zeros(len(records))
        for name in (RECORD.names or ())[:-1]:
            if name in (records.dtype.names or ()):
                columns[name] = records[name]
            elif RECORD[name].kind == "f":
                columns[name] = np.nan
        return columns

    @classmethod
    def join(cls, parts: Sequence["Columns"]) -> Self:
        return cls(np.concatenate([part.words for part in parts], axis=1))

    def __len__(self) -> int:
        return int(self.words.shape[1])

    def __getitem__(self, which: Any) -> Any:
        if isinstance(which, str):
            word, kind, part = _PLACES[which]
            return self.words[word].view(kind)[part]
        return self.words[:, which].T.copy().view(RECORD)[..., 0][()]

    def __setitem__(self, name: str, values: Any) -> None:
        self[name][...] = values

    def dense(self) -> Words:
        """For compiled code, which would be compiled again for a part of a matrix."""
        return np.ascontiguousarray(self.words)

    def take(self, index: Index) -> "Columns":
        if self.words.flags.c_contiguous:
            return Columns(self.words.take(index, axis=1))
        return Columns(np.stack([row.take(index) for row in self.words]))

    def set_scores(self, index: NDArray[np.int64], scores: Scores) -> None:
        """Row `index[i]` takes score `i`. The matrix must be a whole one."""
        numbers = (
            scores.anomaly_score,
            scores.raw_score,
            scores.expected,
            scores.lower,
            scores.upper,
        )
        codes, marks = (
            (scores.status, scores.reason, scores.flags),
            (scores.is_anomaly, scores.ongoing),
        )

        def set_parts(first: int, stop: int) -> None:
            _set_scores(self.words, index, first * _PART, stop * _PART, numbers, codes, marks)

        if (parts := -(-len(index) // _PART)) <= 2:
            return set_parts(0, parts)
        across_streams(set_parts, np.arange(parts + 1), 1)


@jit
def _set_scores(
    words: Words,
    index: NDArray[np.int64],
    first: int,
    stop: int,
    numbers: tuple[NDArray[np.float64], ...],
    codes: tuple[NDArray[np.uint8], ...],
    marks: tuple[NDArray[np.bool_], ...],
) -> None:
    rows = index[first:stop]
    for offset in range(len(numbers)):
        source, target = numbers[offset], words[SCORE + offset].view(np.float64)
        for place, row in enumerate(rows, first):
            target[row] = source[place]
    (status, reason, flags), (is_anomaly, ongoing) = codes, marks
    for place, row in enumerate(rows, first):
        word = np.int64(status[place]) | np.int64(reason[place]) << REASON_SHIFT
        word |= np.int64(flags[place]) << FLAGS_SHIFT
        word |= words[CODES, row] & PAUSED_BIT | SCORER << SCORER_SHIFT
        words[CODES, row] = word | is_anomaly[place] * ALERT_BIT | ongoing[place] * ONGOING_BIT
