"""The points that are logged but not yet compacted, kept in memory for reading.

Each point links to the one before it in its stream, so a read visits only the points it wants.
"""

import mmap
import weakref
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.jit import inline, jit
from colonnade.kernels.threads import copy_array
from colonnade.service.store.columns import KEY_MASK, OWNER, RECORD, WIDTH, Columns, Words
from colonnade.service.store.rows import ENTRY, Index, Rows, Table, opaque, spans

Links = NDArray[np.int32]  # One more than a row's number, or 0 for none.
# A hash table of keys, each above the link to its newest row. Keys are never used again, so an
# array by key would grow with every stream that there has ever been.
Heads = NDArray[np.int64]

LARGE_ENTRIES = 1 << 16  # A batch with so many is kept, since copying it would hold up commits.

_LINK_BITS = 31
_LINK = (1 << _LINK_BITS) - 1

# The memory of an earlier tail. Fresh pages would take four times as long to fill.
_spare: dict[str, mmap.mmap] = {}


class TailView(NamedTuple):
    """The tail at one moment. Safe to read on any thread, since the tail only grows."""

    length: int
    words: Words
    links: Links  # By row.
    heads: Heads  # A stream's newest row may lie beyond `length`.
    entry_starts: NDArray[np.int64]  # By row, for those with entries.
    entries: Table
    names: tuple[str, ...]
    large: tuple[tuple[int, Rows], ...]  # Each after its first row. They keep their own entries.

    def order(self, keys: Index) -> NDArray[np.int32]:
        """The rows of these streams, which must be distinct, stream after stream."""
        return _follow(self.links, self.heads, self.length, np.array(keys, np.int64))

    def take(self, index: Index) -> Rows:
        if not self.large:
            return self._take_copied(index)
        parts, places, is_copied = [], [], np.ones(len(index), np.bool_)
        for first, rows in self.large:
            if len(own := np.flatnonzero((index >= first) & (index < first + len(rows)))):
                parts.append(rows.take(index[own] - first))
                places.append(own)
                is_copied[own] = False
        joined = Rows.join([*parts, self._take_copied(index[is_copied])])
        return joined.take(np.argsort(np.concatenate([*places, np.flatnonzero(is_copied)])))

    def _take_copied(self, index: Index) -> Rows:
        records = Columns(self.words).take(index)
        if not len(self.entries):
            return Rows(records)
        own = spans(self.entry_starts[index], records["entries"])
        return Rows(records, opaque(self.entries).take(own).view(ENTRY), self.names)

    def select(self, keys: Index) -> Rows:
        return self.take(self.order(keys))


class Tail:
    """One thread appends, and any may read `view`."""

    def __init__(self, room: int) -> None:
        """Pages that stay untouched cost nothing, so `room`, in points, should be ample."""
        self.batches = self.first_arrival = self._streams = 0
        self._entries, self._codes = np.empty(0, ENTRY), dict[str, int]()
        words, links, entry_starts = _allocate(room)
        heads = np.zeros(1, np.int64)
        self.view = TailView(0, words, links, heads, entry_starts, self._entries, (), ())

    @property
    def size(self) -> int:
        view = self.view
        kept = sum(rows.entries.nbytes for _, rows in view.large)
        return view.length * RECORD.itemsize + view.entries.nbytes + kept

    def append(self, rows: Rows, arrived: int) -> None:
        start, words, links, heads, entry_starts, entries, names, large = self.view
        if (stop := start + len(rows)) > len(links):
            words, links, entry_starts = _allocate(2 * stop)
            old = self.view
            words[:, :start], links[:start] = old.words[:, :start], old.links[:start]
            heads, entry_starts[:start] = heads.copy(), old.entry_starts[:start]
        if 2 * (self._streams + len(rows)) > len(heads):
            most = self._streams + len(rows.runs()) - 1
            if 2 * most > len(heads):
                heads = _rehashed(heads, 2 << most.bit_length())
        copy_array(rows.records.words, words[:, start:stop])
        if len(rows.entries) >= LARGE_ENTRIES:
            large += ((start, rows),)
        elif len(rows.entries):
            entry_starts[start:stop] = len(entries) + rows.entry_offsets[:-1]
            entries, names = self._extend_entries(rows), tuple(self._codes)
        # Two calls, so that a reader who finds a new head also finds its links.
        owners = words[OWNER, start:stop]
        _link(owners, start, links, heads)
        self._streams += _set_heads(owners, start, heads)
        self.view = TailView(stop, words, links, heads, entry_starts, entries, names, large)
        self.batches, self.first_arrival = self.batches + 1, self.first_arrival or arrived

    def _extend_entries(self, rows: Rows) -> Table:
        filled = self.view.entries
        stop = len(filled) + len(rows.entries)
        if stop > len(self._entries):
            self._entries = np.empty(2 * stop, ENTRY)
            opaque(self._entries)[: len(filled)] = opaque(filled)
        opaque(self._entries)[len(filled) : stop] = opaque(rows.renamed(self._codes))
        return self._entries[:stop]


def _allocate(room: int) -> tuple[Words, Links, NDArray[np.int64]]:
    """NumPy would ask for huge pages, each of which can hold up a commit for milliseconds."""
    room = 1 << room.bit_length()
    size, memory = (WIDTH + 2) * 8 * room, _spare.pop("memory", None)
    if memory is None or len(memory) != size:
        memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    flat = np.frombuffer(memory, np.int64)
    weakref.finalize(flat, _spare.__setitem__, "memory", memory)  # Once no view is left.
    table = flat.reshape(WIDTH + 2, room)
    return table[:WIDTH], table[-2].view(np.int32)[:room], table[-1]


@inline
def _bucket(heads: Heads, key: int) -> int:
    """The key's, or an empty one. Neighbouring keys mostly get neighbouring buckets."""
    mask = len(heads) - 1
    at, step = key & mask, key * 0x61C88647 >> 20 | 1
    while heads[at] and heads[at] >> _LINK_BITS != key:
        at = (at + step) & mask
    return at


@jit
def _rehashed(heads: Heads, size: int) -> Heads:
    larger = np.zeros(size, np.int64)
    for head in heads:
        if head:
            larger[_bucket(larger, head >> _LINK_BITS)] = head
    return larger


@jit
def _link(owners: NDArray[np.int64], start: int, links: Links, heads: Heads) -> None:
    """Each stream's points in a batch are together."""
    last = -1
    for place, owner in enumerate(owners):
        key = owner & KEY_MASK
        links[start + place] = start + place if key == last else heads[_bucket(heads, key)] & _LINK
        last = key


@jit
def _set_heads(owners: NDArray[np.int64], start: int, heads: Heads) -> int:
    """Returns how many streams are new."""
    new = 0
    for place, owner in enumerate(owners):
        key = owner & KEY_MASK
        if place + 1 == len(owners) or key != owners[place + 1] & KEY_MASK:
            at = _bucket(heads, key)
            new += heads[at] == 0
            heads[at] = key << _LINK_BITS | start + place + 1
    return new


@jit
def _follow(links: Links, heads: Heads, length: int, keys: NDArray[np.int64]) -> NDArray[np.int32]:
    found = np.empty(length, np.int32)  # Filled from its end; the rest is never touched.
    at = length
    for key in keys[::-1]:
        head = heads[_bucket(heads, key)]
        # Another key may have taken the empty bucket just now.
        link = head & _LINK if head >> _LINK_BITS == key else 0
        while link:
            if link <= length:
                at -= 1
                found[at] = link - 1
            link = links[link - 1]
    return found[at:].copy()
