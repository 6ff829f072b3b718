"""Points with their scores and their named fields."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.jit import jit, plain_array
from colonnade.service.store.columns import (
    KEY_MASK,
    OWNER,
    POSITION,
    Columns,
    Index,
    Table,
    Words,
)
from colonnade.service.types.points import Fields, Points, Scores

__all__ = ["ENTRY", "Index", "Rows", "Table", "offsets_of", "opaque", "spans"]

# Part of the stored format.
ENTRY = np.dtype([("value", "<f8"), ("contribution", "<f8"), ("name", "<i4"), ("kind", "u1")])
_NO_ENTRIES = np.empty(0, ENTRY)


def opaque(table: Table) -> Table:
    """NumPy copies whole records far faster when it cannot see their fields."""
    return table.view(f"V{table.itemsize}")


def offsets_of(counts: NDArray[Any]) -> NDArray[np.int64]:
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.add.accumulate(counts, dtype=np.int64, out=offsets[1:])
    return offsets


def spans(starts: Index, counts: Index) -> NDArray[np.int64]:
    """The ranges `starts[i]` to `starts[i] + counts[i]`, end to end."""
    return _spans(np.array(starts, np.int64), np.array(counts, np.int64))


@jit
def _spans(starts: NDArray[np.int64], counts: NDArray[np.int64]) -> NDArray[np.int64]:
    if len(counts) != len(starts) or (counts < 0).any():
        raise ValueError("each range needs a start, and a count that is not negative")
    index, place = np.empty(counts.sum(), np.int64), 0
    for span in range(len(starts)):
        for step in range(counts[span]):
            index[place + step] = starts[span] + step
        place += counts[span]
    return index


@jit
def tally(numbers: Index, size: int) -> NDArray[np.int64]:
    """How often each number below `size` occurs. `np.bincount` would copy them, with the GIL."""
    counts = np.zeros(size, np.int64)
    for number in numbers:
        if 0 <= number < size:
            counts[number] += 1
    return counts


def places_in(keys: Index, wanted: Index) -> NDArray[np.intp]:
    """Where each of `wanted` is in `keys`, or -1."""
    if not len(keys):
        return np.full(len(wanted), -1)
    order = np.argsort(keys)
    found = order.take(keys[order].searchsorted(wanted), mode="clip")
    return np.where(keys[found] == wanted, found, -1)


@dataclass(frozen=True)
class Rows:
    """A row for each point. The entries of points with named fields follow in that order."""

    records: Columns
    entries: Table = field(default_factory=lambda: _NO_ENTRIES)
    names: tuple[str, ...] = ()

    def __len__(self) -> int:
        return int(self.records.words.shape[1])

    @classmethod
    def unscored(
        cls, timestamps: NDArray[np.int64], values: NDArray[np.float64], fields: Fields | None
    ) -> Self:
        records = Columns.zeros(len(values))
        records["timestamp"], records["value"] = timestamps, values
        return cls.with_fields(records, fields)

    @classmethod
    def with_fields(cls, records: Columns, fields: Fields | None) -> Self:
        if fields is None or not len(fields.values):
            return cls(records)
        records["entries"] = np.diff(fields.offsets)
        records["value"][records["entries"] > 0] = np.nan
        entries = np.zeros(len(fields.values), ENTRY)
        entries["name"], entries["kind"] = fields.keys, fields.kinds
        entries["value"] = fields.values
        return cls(records, entries, fields.names)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        if not parts:
            return cls(Columns.zeros(0))
        if len(parts) == 1:
            return parts[0]
        records = Columns.join([part.records for part in parts])
        codes: dict[str, int] = {}
        entries = [opaque(part.renamed(codes)) for part in parts if len(part.entries)]
        if not entries:
            return cls(records)
        return cls(records, np.concatenate(entries).view(ENTRY), tuple(codes))

    @cached_property
    def entry_offsets(self) -> NDArray[np.int64]:
        return offsets_of(self.records["entries"])

    @property
    def paused(self) -> NDArray[np.bool_]:
        return np.asarray(self.records["paused"])

    def renamed(self, codes: dict[str, int]) -> Table:
        """The entries, with names numbered by `codes`, which gains those that it lacks."""
        entries, (names,) = self.named_in_runs(np.array([0, len(self.entries)]))
        numbers = [codes.setdefault(name, len(codes)) for name in names]
        if numbers != [*range(len(numbers))]:
            entries["name"] = np.array(numbers, np.int32)[entries["name"]]
        return entries

    def named_in_runs(self, edges: NDArray[np.int64]) -> tuple[Table, list[list[str]]]:
        """A copy of the entries in which each run numbers only its own names, and those names."""
        entries, used, ends = _renumbered(plain_array(self.entries), edges, len(self.names))
        names = [self.names[name] for name in used.tolist()]
        return entries, [names[first:stop] for first, stop in pairwise(ends.tolist())]

    def runs(self) -> NDArray[np.int64]:
        """The offsets of the runs of rows that are consecutive points of one stream."""
        return _runs(self.records.dense())

    def take(self, index: Index) -> Self:
        records = self.records.take(index)
        if not len(self.entries):
            return type(self)(records)
        entries = opaque(self.entries).take(self._entries_of(index)).view(ENTRY)
        return type(self)(records, entries, self.names)

    def where(self, mask: NDArray[np.bool_]) -> Self:
        return self if mask.all() else self.take(np.flatnonzero(mask))

    def run(self, start: int, stop: int) -> Self:
        """Consecutive rows, without a copy."""
        records = Columns(self.records.words[:, start:stop])
        if not len(self.entries):
            return type(self)(records)
        entries = self.entries[self.entry_offsets[start] : self.entry_offsets[stop]]
        return type(self)(records, entries, self.names)

    def fields(self) -> Fields | None:
        if not len(self.entries):
            return None
        keys, kinds, values = (self.entries[name].copy() for name in ("name", "kind", "value"))
        return Fields(self.names, self.entry_offsets, keys, kinds, values)

    def points(self, slots: NDArray[np.int32], offsets: Index, index: Index) -> Points:
        """The rows `index`, which rise, for a pool to score."""
        timestamps, values, fields = self.records["timestamp"], self.records["value"], None
        if len(index) < len(self):
            timestamps, values = timestamps.take(index), values.take(index)
        if len(self.entries):
            fields = (self.take(index) if len(index) < len(self) else self).fields()
        return Points(slots, offsets.astype(np.int64, copy=False), timestamps, values, fields)

    def set_scores(self, index: NDArray[np.int64], scores: Scores) -> None:
        self.records.set_scores(index, scores)
        if scores.contributions is not None:
            self.entries["contribution"][self._entries_of(index)] = scores.contributions

    def _entries_of(self, index: Index) -> NDArray[np.int64]:
        return spans(self.entry_offsets[index], self.records["entries"][index])


@jit
def _renumbered(entries: Table, edges: Index, names: int) -> tuple[Table, Index, Index]:
    """Also the old numbers of each run's names, run after run, and the offsets of those."""
    copy, numbers = np.empty_like(entries), np.full(names, -1, np.int32)
    used, ends, count = np.empty(len(entries), np.int32), np.zeros_like(edges), 0
    for run in range(len(edges) - 1):
        for at in range(edges[run], edges[run + 1]):
            name = entries[at]["name"]
            if numbers[name] < 0:
                numbers[name], used[count], count = count - ends[run], name, count + 1
            copy[at] = entries[at]
            copy[at]["name"] = numbers[name]
        for at in range(ends[run], count):
            numbers[used[at]] = -1
        ends[run + 1] = count
    return copy, used[:count], ends


@jit
def _runs(words: Words) -> NDArray[np.int64]:
    owners, positions = words[OWNER], words[POSITION]
    edges, count = np.empty(len(owners) + 1, np.int64), 0
    for row in range(len(owners)):
        edges[count] = row
        count += (
            row == 0
            or (owners[row] ^ owners[row - 1]) & KEY_MASK != 0
            or positions[row] != positions[row - 1] + 1
        )
    edges[count] = len(owners)
    return edges[: count + 1]
