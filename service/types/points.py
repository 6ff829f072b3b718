"""Points and their scores, by column."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from hashlib import blake2b
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from colonnade.service.types.settings import MAX_NAME_LENGTH

NO_TIME = -(1 << 63)  # The timestamp of a point that has none; NumPy's NaT.
PLAIN_FIELD = "value"  # A plain number is the field of this name.


class Status(IntEnum):
    """Stored by number. The last three are the service's."""

    OK = 0
    WARMING_UP = 1
    MISSING = 2
    DUPLICATE = 3
    OUT_OF_ORDER = 4
    FUTURE = 5


class Kind(IntEnum):
    NUMBER = 0
    CATEGORY = 1  # The value is `text_code` of the label.
    BIT = 2  # The value is the index of one bit that is on; a pattern takes an entry for each.


STATUSES = tuple(status.name.lower() for status in Status)
# Stored by index, so names are only ever added at the end.
REASON_MEANINGS = {
    "": "Nothing remarkable.",
    "sequence": "The values came in an order, or at a time of day, that the model had not seen.",
    "spike": "The value was unusually far from what was expected.",
    "shift": "The level has moved or drifted further than usual, or is wrong for the time of day.",
    "range": "The value left the range that this stream has kept to.",
    "flat": "A stream that always varies has stopped varying.",
    "category": "A category field took a value that is new for it.",
    "rhythm": "A job that keeps a schedule did not run.",
    "trend": "The level has been creeping away from its course, as a leak does.",
    "relation": "Fields that move together have parted, or many are unusual at once.",
    "shape": "The recent values make a shape that this stream has not shown before.",
}
REASONS = tuple(REASON_MEANINGS)
NO_REASON, SEQUENCE, SPIKE, SHIFT, OUT_OF_RANGE, FLAT, NEW_LABEL = range(7)
RHYTHM, TREND, RELATION, SHAPE = range(7, len(REASONS))

# The bits of `Scores.flags`. Rows that version 0.1.0 stored may also have 4 and 16, now unused.
ABOVE, BELOW = 1, 2  # The side of what was expected; both, for trouble that has no side.
LASTING = 8  # The trouble was already under way, and nothing about it is new.
SUPPRESSED = 32  # The change is under `min_change`, or like one that was marked as expected.
ACCEPTED = 64  # Trouble ended at this point because its level became the normal one.
HOLDING = 128  # The point is calm, but trouble that returned now would raise no new alert.


def text_code(text: str) -> int:
    """A stable 48-bit code, which a float64 holds exactly."""
    return int.from_bytes(blake2b(text.encode(errors="surrogatepass"), digest_size=6).digest())


@dataclass(frozen=True)
class Fields:
    """Named fields: row `r` has entries `offsets[r]` to `offsets[r + 1]`, in any order."""

    names: tuple[str, ...]
    offsets: NDArray[np.int64]
    keys: NDArray[np.int32]  # Indexes `names`.
    kinds: NDArray[np.uint8]
    values: NDArray[np.float64]  # NaN or an infinity: the field is missing from this point.

    @classmethod
    def from_matrix(
        cls, names: Sequence[str], matrix: NDArray[np.float64], kinds: Sequence[Kind] | None = None
    ) -> Self:
        """From rows × fields. The entries, and so the contributions, keep the matrix's order."""
        rows, width = matrix.shape
        return cls(
            tuple(names),
            np.arange(rows + 1, dtype=np.int64) * width,
            np.tile(np.arange(width, dtype=np.int32), rows),
            np.tile(np.array(kinds or [Kind.NUMBER] * width, np.uint8), rows),
            np.ascontiguousarray(matrix, np.float64).ravel(),
        )

    @classmethod
    def from_rows(cls, rows: Iterable[Mapping[str, Any] | None]) -> Self:
        """From objects that hold numbers, None, text (a category) or lists of bit indices."""
        keys: dict[str, int] = {}
        entries: list[tuple[int, int, float]] = []
        offsets = [0]
        for row in rows:
            for name, value in (row or {}).items():
                key = keys.setdefault(name, len(keys))
                entries += [(key, *entry) for entry in _entries(name, value)]
            offsets.append(len(entries))
        table = np.array(entries, np.float64).reshape(-1, 3)
        fields = cls(
            tuple(keys),
            np.array(offsets, np.int64),
            table[:, 0].astype(np.int32),
            table[:, 1].astype(np.uint8),
            table[:, 2].copy(),
        )
        fields.check(len(offsets) - 1)
        return fields

    def take(self, rows: NDArray[np.integer[Any]]) -> tuple[Self, NDArray[np.int64]]:
        """These rows in this order, and where each of their entries came from."""
        offsets, origin = take_runs(self.offsets, rows)
        taken = (self.keys[origin], self.kinds[origin], self.values[origin])
        return type(self)(self.names, offsets, *taken), origin

    def check(self, rows: int) -> None:
        entries = len(self.values)
        _check_array("field keys", self.keys, np.int32, entries)
        _check_array("field kinds", self.kinds, np.uint8, entries)
        _check_array("field values", self.values, np.float64, entries)
        _check_offsets("field offsets", self.offsets, rows, entries)
        for name in self.names:
            if not (isinstance(name, str) and 0 < len(name) <= MAX_NAME_LENGTH):
                raise ValueError(
                    f"a field's name must be 1 to {MAX_NAME_LENGTH} characters of text"
                )
        if len(set(self.names)) < len(self.names):
            raise ValueError("a field's name appears twice")
        if entries and not (self.keys.min() >= 0 and self.keys.max() < len(self.names)):
            raise ValueError("a field key has no name")
        if self.kinds.max(initial=0) > max(Kind):
            raise ValueError("a field's kind is unknown")
        bits = self.values[self.kinds == Kind.BIT]
        if not ((bits >= 0) & (bits < 1 << 32) & (bits == np.floor(bits))).all():
            raise ValueError("a bit pattern must list whole numbers from 0 to 4,294,967,295")


def _entries(name: str, value: object) -> list[tuple[int, float]]:
    if value is None:
        return [(Kind.NUMBER, np.nan)]
    if isinstance(value, str):
        return [(Kind.CATEGORY, text_code(value))]
    try:
        if isinstance(value, Real | np.bool_):
            return [(Kind.NUMBER, float(value))]
        if isinstance(value, list | tuple | set | np.ndarray):
            return [(Kind.BIT, float(bit)) for bit in value]
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"field {name!r} must be a number, null, text or a list of bit indices")


@dataclass(frozen=True)
class Points:
    """Points for several streams: `slots[i]` takes rows `offsets[i]` to `offsets[i + 1]`."""

    slots: NDArray[np.int32]
    offsets: NDArray[np.int64]
    timestamps: NDArray[np.int64]  # Microseconds since the epoch, or NO_TIME.
    values: NDArray[np.float64]  # Not read in a row that has entries in `fields`.
    fields: Fields | None = None

    def check(self) -> None:
        rows = len(self.values)
        _check_array("slots", self.slots, np.int32, len(self.slots))
        _check_array("timestamps", self.timestamps, np.int64, rows)
        _check_array("values", self.values, np.float64, rows)
        _check_offsets("offsets", self.offsets, len(self.slots), rows)
        if self.fields is not None:
            self.fields.check(rows)

    def take(self, streams: NDArray[np.intp]) -> tuple[Self, NDArray[np.int64], NDArray[np.int64]]:
        """These streams' points, and where their rows and their entries came from."""
        offsets, rows = take_runs(self.offsets, streams)
        fields, entries = self.fields.take(rows) if self.fields else (None, rows[:0])
        taken = (self.timestamps[rows], self.values[rows], fields)
        return type(self)(self.slots[streams], offsets, *taken), rows, entries


@dataclass(frozen=True)
class Scores:
    """A row for each point. One that was not scored has NaN, false and zeros."""

    status: NDArray[np.uint8]
    anomaly_score: NDArray[np.float64]
    raw_score: NDArray[np.float64]
    is_anomaly: NDArray[np.bool_]
    ongoing: NDArray[np.bool_]  # True from an alert for as long as its trouble lasts.
    reason: NDArray[np.uint8]  # Indexes REASONS; 0 where the score is unremarkable.
    expected: NDArray[np.float64]  # Of the field with the largest contribution.
    lower: NDArray[np.float64]  # The band in which that field's healthy values lie, or NaN.
    upper: NDArray[np.float64]
    flags: NDArray[np.uint8]  # What `replay_alerts` needs besides the score.
    contributions: NDArray[np.float64] | None = None  # One for each entry of `Points.fields`.

    @classmethod
    def blank(cls, shape: tuple[int, ...]) -> Self:
        """Untouched memory, so that the threads that fill it share the cost of the first touch."""
        return cls(*(np.empty(shape, kind) for kind in "Bdd??BdddB"))

    def columns(self) -> dict[str, NDArray[Any]]:
        """Those that have an element for each row."""
        return {name: column for name, column in vars(self).items() if name != "contributions"}

    @classmethod
    def missing(cls, points: Points) -> Self:
        """As if none of the points had a value."""
        rows = len(points.values)
        return cls(
            status=np.full(rows, Status.MISSING, np.uint8),
            anomaly_score=np.full(rows, np.nan),
            raw_score=np.full(rows, np.nan),
            is_anomaly=np.zeros(rows, np.bool_),
            ongoing=np.zeros(rows, np.bool_),
            reason=np.zeros(rows, np.uint8),
            expected=np.full(rows, np.nan),
            lower=np.full(rows, np.nan),
            upper=np.full(rows, np.nan),
            flags=np.zeros(rows, np.uint8),
            contributions=np.zeros(len(points.fields.values)) if points.fields else None,
        )

    def put(self, rows: NDArray[Any], entries: NDArray[Any] | slice, part: "Scores") -> None:
        for name, column in vars(part).items():
            if column is not None:
                getattr(self, name)[entries if name == "contributions" else rows] = column


def take_runs(
    offsets: NDArray[np.int64], runs: NDArray[np.integer[Any]]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The offsets of these runs laid end to end, and where each element came from."""
    counts = offsets[runs + 1] - offsets[runs]
    taken = np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)
    return taken, np.repeat(offsets[runs] - taken[:-1], counts) + np.arange(taken[-1])


def _check_array(name: str, array: NDArray[Any], dtype: type[np.generic], length: int) -> None:
    if array.dtype != dtype or array.shape != (length,):
        raise ValueError(
            f"{name} must be {length} of {np.dtype(dtype)}, not {array.shape} of {array.dtype}"
        )


def _check_offsets(name: str, offsets: NDArray[np.int64], runs: int, total: int) -> None:
    _check_array(name, offsets, np.int64, runs + 1)
    if offsets[0] != 0 or offsets[-1] != total or (runs > 1 and (np.diff(offsets) < 0).any()):
        raise ValueError(f"{name} must rise from 0 to {total}")
