"""Streams of named fields: which entries of a batch count, and whose they are.

Python runs for each name, each set of rules and each new field, and not for each stream.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.jit import inline, jit, plain_array
from colonnade.service.detect.keys import PLAIN_KEY, FieldKey
from colonnade.service.detect.model_slots import Lists
from colonnade.service.types.points import PLAIN_FIELD, Fields, Kind, Points, take_runs
from colonnade.service.types.settings import MAX_FIELDS, Settings

KINDS = 4  # A field's *code* is this many times a number for its name, plus its kind.
_IGNORED = KINDS - 1  # In place of a kind.


class Entries(NamedTuple):
    """The values that count in a batch's streams of named fields: by stream, row and name.

    A pattern has an entry of `Points.fields` for each of its bits, and is one value all the same.
    """

    streams: NDArray[np.int64]  # For each stream: its position in the batch,
    slots: NDArray[np.int64]
    had: NDArray[np.int64]  # how many fields it has before these values
    totals: NDArray[np.int64]  # and after,
    row_offsets: NDArray[np.int64]  # and its rows that have a value.
    rows: NDArray[np.int64]  # For each of those: its row of the batch,
    known: NDArray[np.int64]  # how many fields its stream has had by then,
    value_offsets: NDArray[np.int64]  # and its values.
    codes: NDArray[np.int32]  # For each value: its field, by `names`,
    places: NDArray[np.int16]  # that field's place,
    values: NDArray[np.float64]
    sizes: NDArray[np.int32]  # and its number of entries.
    value_of_entry: NDArray[np.int64]  # −1 for an entry that does not count.
    new_codes: NDArray[np.int32]  # Of the fields that are new, by stream and place.
    names: dict[str, int]  # In order.


class FieldKeys:
    """Each stream's fields, in the order in which they first came: their *places*."""

    def __init__(self, streams: int, settings: dict[int, Settings]) -> None:
        self.named: dict[int, list[FieldKey]] = {}  # Without those that have only plain numbers.
        self.has_points = np.zeros(streams, np.bool_)
        self.is_coded = np.zeros(streams, np.bool_)  # It has a learned encoder.
        self._settings, self._hashed = settings, Lists(streams)
        self._rules = np.zeros(streams, np.int64)  # A hash of the settings about fields, or 0.
        self._has_had_rules = False

    def open(self, slots: NDArray[Any], settings: Settings) -> None:
        rules = settings.fields, settings.categories, settings.encoder
        has_rules = settings.fields is not None or settings.categories or settings.encoder
        self._rules[slots], self.has_points[slots] = hash(rules) | 1 if has_rules else 0, False
        self._has_had_rules |= bool(has_rules)
        self.is_coded[slots] = settings.encoder is not None
        for slot in slots[self._hashed.counts[slots] > 0].tolist():
            self.assign(slot, [])

    def assign(self, slot: int, keys: list[FieldKey]) -> None:
        self._hashed[slot] = [hash(name) & -KINDS | kind for name, kind in keys]
        self.named.pop(slot, None)
        if keys:
            self.named[slot] = keys

    def are_named(self, slots: NDArray[Any]) -> NDArray[np.bool_]:
        return np.asarray((self._rules.take(slots) | self._hashed.counts.take(slots)) != 0)

    def by_rules(self, slots: NDArray[Any]) -> Iterator[tuple[Settings, NDArray[np.int64]]]:
        """The positions of those that have settings about fields, with a lot for each kind."""
        ruled = np.flatnonzero(rules := self._rules[slots])
        ruled = ruled[np.argsort(rules[ruled], kind="stable")]
        for lot in np.split(ruled, np.flatnonzero(np.diff(rules[ruled])) + 1) if len(ruled) else ():
            yield self._settings[int(slots[lot[0]])], lot

    def gather(self, points: Points) -> Entries | None:
        """Leaves out what is missing or unwatched, and changes nothing."""
        if points.fields is None and not (self.named or self._has_had_rules):
            return None
        is_named = self.are_named(points.slots)
        if points.fields is not None:
            is_named |= np.diff(points.fields.offsets[points.offsets]) > 0
        if not is_named.any():
            return None
        streams, fields = np.flatnonzero(is_named), points.fields or _no_fields(points)
        slots = points.slots[streams].astype(np.int64)
        names = {name: rank for rank, name in enumerate(sorted({PLAIN_FIELD, *fields.names}))}
        ranks = np.array([names[name] for name in (*fields.names, PLAIN_FIELD)], np.int64)
        kinds, plain_kinds = fields.kinds.copy(), np.zeros(len(slots), np.uint8)
        for settings, lot in self.by_rules(slots):
            own = take_runs(fields.offsets[points.offsets], streams[lot])[1]
            kinds[own] = _ruled(ranks[fields.keys[own]], kinds[own], names, settings)
            plain_kinds[lot] = _ruled(ranks[-1:], plain_kinds[:1] * 0, names, settings)

        had, hashed = self._hashed.counts[slots], self._hashed.joined(slots)
        was_plain = self.has_points[slots] & ~self.are_named(slots)  # Its numbers go on as a field.
        if was_plain.any():
            hashed = np.insert(hashed, np.cumsum(had)[was_plain], hash(PLAIN_FIELD) & -KINDS)
        hashes = np.fromiter(map(hash, names), np.int64, len(names)) & -KINDS
        order, had = np.argsort(hashes), had + was_plain
        given = points.offsets, points.values, fields.offsets, fields.keys, fields.values
        rules, known = (ranks, kinds, plain_kinds), (had, hashed, hashes[order], order)
        found = _gather(streams, tuple(plain_array(each) for each in given), rules, known)
        if (most := found[0].max()) > MAX_FIELDS:
            raise ValueError(
                f"a stream may have {MAX_FIELDS:,} fields, and these points would make {most:,}; "
                "name the ones to watch in the `fields` setting"
            )
        return Entries._make([streams, slots, had, *found, names])

    def admit(self, entries: Entries) -> None:
        """Note the fields that are new."""
        names, ends = list(entries.names), np.cumsum(added := entries.totals - entries.had)
        keys = [(names[code // KINDS], code % KINDS) for code in entries.new_codes.tolist()]
        for index in np.flatnonzero(entries.totals > self._hashed.counts[entries.slots]).tolist():
            slot = int(entries.slots[index])
            known = self.named.get(slot) or [PLAIN_KEY] * int(entries.had[index])
            self.assign(slot, known + keys[ends[index] - added[index] : ends[index]])


def _no_fields(points: Points) -> Fields:
    return Fields.from_matrix((), np.zeros((len(points.values), 0)))


def _ruled(
    ranks: NDArray[np.int64], kinds: NDArray[np.uint8], names: dict[str, int], settings: Settings
) -> NDArray[Any]:
    """The kinds that entries with these names count as."""

    def among(chosen: Sequence[str]) -> NDArray[np.bool_]:
        return np.isin(ranks, [names[name] for name in chosen if name in names])

    is_label = among(settings.categories)
    is_watched = settings.fields is None or is_label | among(settings.fields)
    kinds = np.where(is_label & (kinds == Kind.NUMBER), Kind.CATEGORY, kinds)
    return np.where(is_watched, kinds, _IGNORED)


@jit
def _gather(streams: NDArray[np.int64], given: Any, rules: Any, known: Any) -> tuple[Any, ...]:
    """The arrays of Entries from `totals` on. A row without entries has its plain number as one."""
    offsets, numbers, entry_offsets, keys, entry_values = given
    ranks, kinds, plain_kinds = rules
    had, hashed, hashes, ranks_by_hash = known
    totals, row_offsets = had.copy(), np.zeros(len(streams) + 1, np.int64)
    by_row, most = np.empty((3, len(numbers) + 1), np.int64), len(keys) + len(numbers)
    rows, counts, value_offsets = by_row[0], by_row[1], by_row[2]
    codes, sizes, new_codes = np.empty(most, "i4"), np.empty(most, "i4"), np.empty(most, "i4")
    places, values, value_of_entry = np.empty(most, "i2"), np.empty(most), np.full(len(keys), -1)
    # For each code, the last stream that has it, counting from 1, and its place there.
    owners, place_of = np.zeros(KINDS * len(hashes), "i8"), np.empty(KINDS * len(hashes), "i8")
    listed = np.empty(most, np.int64)  # A row's entries, each as its code above its position.
    row_count = value_count = new_count = first_hash = value_offsets[0] = 0
    for index, stream in enumerate(streams):
        for place in range(had[index]):
            own = hashed[first_hash + place]
            at = _first_not_below(hashes, own & -KINDS)
            if hashes[at] == own & -KINDS:
                code = ranks_by_hash[at] * KINDS + (own & KINDS - 1)
                owners[code], place_of[code] = index + 1, place
        first_hash += had[index]
        for row in range(offsets[stream], offsets[stream + 1]):
            first, stop, count = entry_offsets[row], entry_offsets[row + 1], 0
            for entry in range(first, stop):
                listed[count] = (ranks[keys[entry]] * KINDS + kinds[entry]) << 32 | entry - first
                count += kinds[entry] != _IGNORED and np.isfinite(entry_values[entry])
            if first == stop and plain_kinds[index] != _IGNORED and np.isfinite(numbers[row]):
                listed[0], count = (ranks[-1] * KINDS + plain_kinds[index]) << 32, 1
            _sort(listed, count)
            for at in range(count):
                code, entry = listed[at] >> 32, first + (listed[at] & 0xFFFFFFFF)
                if owners[code] != index + 1:
                    owners[code], place_of[code], new_codes[new_count] = (
                        index + 1,
                        totals[index],
                        code,
                    )
                    totals[index], new_count = totals[index] + 1, new_count + 1
                if not at or code != codes[value_count - 1]:
                    codes[value_count], places[value_count] = code, place_of[code]
                    values[value_count] = entry_values[entry] if first < stop else numbers[row]
                    sizes[value_count], value_count = 0, value_count + 1
                sizes[value_count - 1] += 1
                if first < stop:
                    value_of_entry[entry] = value_count - 1
            rows[row_count], counts[row_count] = row, totals[index]
            row_count += count > 0
            value_offsets[row_count] = value_count
        row_offsets[index + 1] = row_count
    by_value = codes[:value_count], places[:value_count], values[:value_count], sizes[:value_count]
    of_rows = rows[:row_count], counts[:row_count], value_offsets[: row_count + 1]
    return (totals, row_offsets, *of_rows, *by_value, value_of_entry, new_codes[:new_count])


@inline
def _first_not_below(ordered: NDArray[np.int64], wanted: int) -> int:
    """Or the last."""
    low, high = 0, len(ordered) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if ordered[middle] < wanted else (low, middle)
    return low


@inline
def _sort(numbers: NDArray[np.int64], count: int) -> None:
    """The first so many, by Shell's method. Numba's own sort would allocate for each row."""
    gap = count
    while gap > 1:
        gap = gap // 3 + 1 if gap > 12 else 1
        for end in range(gap, count):
            own, at = numbers[end], end
            while at >= gap and numbers[at - gap] > own:
                numbers[at], at = numbers[at - gap], at - gap
            numbers[at] = own
