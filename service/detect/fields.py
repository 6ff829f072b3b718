"""Streams of named fields: which entries of a batch count, and whose they are.

Python runs for each name, each set of rules and each new field, and not for each stream.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.jit import jit
from colonnade.service.detect.keys import PLAIN_KEY, FieldKey
from colonnade.service.detect.model_slots import Lists
from colonnade.service.types.points import PLAIN_FIELD, Fields, Kind, Points, take_runs
from colonnade.service.types.settings import MAX_FIELDS, Settings

KINDS = 4  # A field's *code* is this many times a number for its name, plus its kind.


@dataclass(frozen=True)
class Entries:
    """Those that count in a batch's streams of named fields: by stream, by row and by name."""

    streams: NDArray[np.int64]  # For each stream: its position in the batch,
    slots: NDArray[np.int64]
    offsets: NDArray[np.int64]  # its entries,
    known: NDArray[np.int64]  # and how many fields it has before them
    totals: NDArray[np.int64]  # and after.
    names: dict[str, int]  # In order.
    rows: NDArray[np.int64]  # For each entry: its row of the batch,
    codes: NDArray[np.int64]  # its field, by `names`,
    places: NDArray[np.int64]  # that field's place in its stream,
    is_new: NDArray[np.bool_]  # whether it is the first ever of that field,
    values: NDArray[np.float64]
    origins: NDArray[np.int64]  # and its entry of `Points.fields`, or −1 for a plain number.


class FieldKeys:
    """Each stream's fields, in the order in which they first came: their *places*."""

    def __init__(self, streams: int, settings: dict[int, Settings]) -> None:
        self.named: dict[int, list[FieldKey]] = {}  # Without those that have only plain numbers.
        self.has_points = np.zeros(streams, np.bool_)
        self.is_coded = np.zeros(streams, np.bool_)  # It has a learned encoder.
        self._settings, self._hashed = settings, Lists(streams)
        self._rules = np.zeros(streams, np.int64)  # A hash of the settings about fields, or 0.

    def open(self, slots: NDArray[Any], settings: Settings) -> None:
        rules = settings.fields, settings.categories, settings.encoder
        has_rules = settings.fields is not None or settings.categories or settings.encoder
        self._rules[slots], self.has_points[slots] = hash(rules) | 1 if has_rules else 0, False
        self.is_coded[slots] = settings.encoder is not None
        for slot in slots[self._hashed.counts[slots] > 0].tolist():
            self.assign(slot, [])

    def assign(self, slot: int, keys: list[FieldKey]) -> None:
        self._hashed[slot] = [hash(name) & -KINDS | kind for name, kind in keys]
        self.named.pop(slot, None)
        if keys:
            self.named[slot] = keys

    def are_named(self, slots: NDArray[Any]) -> NDArray[np.bool_]:
        return np.not_equal(self._rules[slots] | self._hashed.counts[slots], 0)

    def by_rules(self, slots: NDArray[Any]) -> Iterator[tuple[Settings, NDArray[np.int64]]]:
        """The positions of those that have settings about fields, with a lot for each kind."""
        ruled = np.flatnonzero(rules := self._rules[slots])
        ruled = ruled[np.argsort(rules[ruled], kind="stable")]
        for lot in np.split(ruled, np.flatnonzero(np.diff(rules[ruled])) + 1) if len(ruled) else ():
            yield self._settings[int(slots[lot[0]])], lot

    def gather(self, points: Points) -> Entries | None:
        """Leaves out what is missing or unwatched, and changes nothing."""
        is_named = self.are_named(points.slots)
        if points.fields is not None:
            is_named |= np.diff(points.fields.offsets[points.offsets]) > 0
        if not is_named.any():
            return None
        streams = np.flatnonzero(is_named)
        slots, fields = points.slots[streams].astype(np.int64), points.fields or _no_fields(points)
        names = {name: rank for rank, name in enumerate(sorted({PLAIN_FIELD, *fields.names}))}
        offsets, rows, codes, values, origins = _all_entries(points, fields, streams, names)
        codes[~np.isfinite(values)] = -1
        for settings, lot in self.by_rules(slots):
            own = take_runs(offsets, lot)[1]
            codes[own] = _ruled(codes[own], names, settings)
        kept = np.flatnonzero(codes >= 0)
        offsets = np.searchsorted(kept, offsets)
        kept = kept[np.argsort(rows[kept] * KINDS * len(names) + codes[kept], kind="stable")]

        known, known_codes = self._known(slots, names)
        totals, codes = known.copy(), codes[kept]
        places, is_new = _place(offsets, codes, known_codes, totals, KINDS * len(names))
        if (most := totals.max()) > MAX_FIELDS:
            raise ValueError(
                f"a stream may have {MAX_FIELDS:,} fields, and these points would make {most:,}; "
                "name the ones to watch in the `fields` setting"
            )
        by_entry = rows[kept], codes, places, is_new, values[kept], origins[kept]
        return Entries(streams, slots, offsets, known, totals, names, *by_entry)

    def admit(self, entries: Entries) -> None:
        """Note the fields that are new."""
        names, firsts = list(entries.names), np.flatnonzero(entries.is_new)
        keys = [(names[code // KINDS], code % KINDS) for code in entries.codes[firsts].tolist()]
        edges = np.searchsorted(firsts, entries.offsets).tolist()
        for index in np.flatnonzero(entries.totals > self._hashed.counts[entries.slots]).tolist():
            slot = int(entries.slots[index])
            known = self.named.get(slot) or [PLAIN_KEY] * int(entries.known[index])
            self.assign(slot, known + keys[edges[index] : edges[index + 1]])

    def _known(
        self, slots: NDArray[np.int64], names: dict[str, int]
    ) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """How many fields each has, and all their codes by `names`; −1 for a name not there."""
        counts, hashed = self._hashed.counts[slots], self._hashed.joined(slots)
        was_plain = self.has_points[slots] & ~self.are_named(slots)  # Its numbers go on as a field.
        hashed = np.insert(hashed, np.cumsum(counts)[was_plain], hash(PLAIN_FIELD) & -KINDS)
        wanted = np.fromiter(map(hash, names), np.int64, len(names)) & -KINDS
        order, kinds = np.argsort(wanted), hashed & KINDS - 1
        ranks = order.take(np.searchsorted(wanted[order], hashed - kinds), mode="clip")
        codes = np.where(wanted[ranks] == hashed - kinds, ranks * KINDS + kinds, -1)
        return counts + was_plain, codes


def _no_fields(points: Points) -> Fields:
    return Fields.from_matrix((), np.zeros((len(points.values), 0)))


def _all_entries(
    points: Points, fields: Fields, streams: NDArray[np.int64], names: dict[str, int]
) -> tuple[NDArray[Any], ...]:
    """Each stream's entries; and each entry's row, code, value and origin.

    A row without entries has its plain number as one.
    """
    row_offsets, rows = take_runs(points.offsets, streams)
    counts = np.diff(fields.offsets)[rows]
    edges = np.append(0, np.cumsum(np.maximum(counts, 1)))
    origins = take_runs(fields.offsets, rows)[1]
    ranks = np.array([names[name] for name in fields.names], np.int64)
    codes = ranks[fields.keys[origins]] * KINDS + fields.kinds[origins]
    values = fields.values[origins]
    if len(plain := np.flatnonzero(counts == 0)):
        before = edges[plain] - np.arange(len(plain))
        codes = np.insert(codes, before, names[PLAIN_FIELD] * KINDS)
        values = np.insert(values, before, points.values[rows[plain]])
        origins = np.insert(origins, before, -1)
    return edges[row_offsets], np.repeat(rows, np.diff(edges)), codes, values, origins


def _ruled(codes: NDArray[np.int64], names: dict[str, int], settings: Settings) -> NDArray[Any]:
    """With −1 for what is not watched, and with numbers that are labels as such."""

    def among(chosen: Sequence[str]) -> NDArray[np.bool_]:
        return np.isin(codes // KINDS, [names[name] for name in chosen if name in names])

    is_label = among(settings.categories)
    is_watched = settings.fields is None or is_label | among(settings.fields)
    labelled = codes + Kind.CATEGORY * (is_label & (codes % KINDS == Kind.NUMBER))
    return np.where(is_watched, labelled, -1)


@jit
def _place(
    offsets: NDArray[np.int64],
    codes: NDArray[np.int64],
    known_codes: NDArray[np.int64],
    totals: NDArray[np.int64],
    all_codes: int,
) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """Each entry's place, and whether it adds a field. `totals` counts each stream's fields."""
    places, is_new = np.empty(len(codes), np.int64), np.empty(len(codes), np.bool_)
    owners, place_of = np.zeros(all_codes + 1, np.int64), np.empty(all_codes + 1, np.int64)
    first = 0
    for stream in range(len(totals)):
        for place in range(totals[stream]):
            code = known_codes[first + place]  # −1 is the spare element at the end.
            owners[code], place_of[code] = stream + 1, place
        first += totals[stream]
        for entry in range(offsets[stream], offsets[stream + 1]):
            code = codes[entry]
            is_new[entry] = owners[code] != stream + 1
            if is_new[entry]:
                owners[code], place_of[code] = stream + 1, totals[stream]
                totals[stream] += 1
            places[entry] = place_of[code]
    return places, is_new
