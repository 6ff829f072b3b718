"""Ids as bytes in columns, and the table that turns each into an integer handle.

Ids come from outside, so the hash is SipHash-1-3 under a key that only this process knows, and a
match is always confirmed byte for byte. A sender mostly lists its streams in the same order each
time, so the id that came next last time is tried before any hash.
"""

import secrets
from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from colonnade.kernels.jit import borrowed, inline, jit, plain_array
from colonnade.service.live.siphash import same_bytes, siphash

UNKNOWN = 0  # The handle of no id.

Bytes = NDArray[np.uint8]
Integers = NDArray[np.int64]

_KEY = np.frombuffer(secrets.token_bytes(16), np.uint64)
# A bucket holds the top of an id's hash above its handle. A span holds a start above a length.
_HANDLE_BITS, _LENGTH_BITS = 32, 28
_HANDLE, _LENGTH = (1 << _HANDLE_BITS) - 1, (1 << _LENGTH_BITS) - 1
_EMPTY, _REMOVED = 0, 1 << _HANDLE_BITS
_NONE = np.empty(0, np.int64)


class _Found(NamedTuple):
    era: object  # Of the table.
    handles: Integers
    is_whole: bool  # None of them is UNKNOWN.


class Ids:
    """A column that never changes. Id `i` is `data[offsets[i] : offsets[i + 1]]`."""

    __slots__ = ("_found", "data", "offsets")

    def __init__(self, data: Bytes, offsets: Integers) -> None:
        self.data, self.offsets = data.view(), offsets
        self.data.flags.writeable = False  # As a body's bytes are, or all would compile twice.
        self._found: _Found | None = None

    @classmethod
    def of(cls, ids: Iterable[str]) -> Self:
        encoded = [each.encode(errors="surrogatepass") for each in ids]
        offsets = np.array([0, *accumulate(map(len, encoded))], np.int64)
        return cls(np.frombuffer(b"".join(encoded), np.uint8), offsets)

    @classmethod
    def from_arrow(cls, column: pa.Array) -> Self:
        """From valid `string` or `large_string`, whose bytes are not copied."""
        _, offsets, data = column.buffers()
        width = np.int64 if column.type == pa.large_string() else np.int32
        bounds = np.frombuffer(offsets, width, len(column) + 1, column.offset * width().itemsize)
        return cls(np.frombuffer(data or b"", np.uint8), bounds.astype(np.int64))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, place: int) -> str:
        return self.raw(place).decode(errors="surrogatepass")

    def __iter__(self) -> Iterator[str]:
        return iter(self.tolist())

    def hashes(self) -> Integers:
        return _hash_all(self.data, self.offsets, _KEY)

    def raw(self, place: int) -> bytes:
        return self.data[self.offsets[place] : self.offsets[place + 1]].tobytes()

    def tolist(self) -> list[str]:
        data, bounds = self.data.tobytes(), pairwise(self.offsets.tolist())
        return [data[start:stop].decode(errors="surrogatepass") for start, stop in bounds]

    def arrow(self) -> pa.Array:
        buffers = [None, pa.py_buffer(self.offsets), pa.py_buffer(self.data)]
        return pa.Array.from_buffers(pa.large_string(), len(self), buffers)

    def take(self, places: NDArray[np.integer[Any]]) -> "Ids":
        starts = self.offsets[:-1][places]
        return Ids(*_gather(self.data, starts, self.offsets[1:][places] - starts))

    def distinct(self, most: int) -> tuple["Ids", NDArray[np.int32]]:
        """Each id once, in order of appearance, and which of them each row has.

        Raises OverflowError as soon as there are more than `most`.
        """
        firsts, index = _distinct(self.data, self.offsets, _KEY, min(most, len(self)))
        return self if len(firsts) == len(self) else self.take(firsts), index


class _Arrays(NamedTuple):
    buckets: Integers
    spans: Integers  # By handle, in the arena; 0 for a vacant one.
    arena: Bytes
    successors: NDArray[np.int32]  # By handle: the one found after it. Any reader may change it.

    @classmethod
    def empty(cls, buckets: int, handles: int, size: int) -> Self:
        tables = np.zeros(buckets, np.int64), np.zeros(handles, np.int64), np.zeros(size, np.uint8)
        return cls(*tables, np.zeros(handles, np.int32))


class IdTable:
    """Gives ids dense handles from 1 up, and uses those of removed ids again.

    One thread at a time may change it, while any others read. Readers take no lock: the arrays
    are replaced together when one is full, and a reader that races with `add` finds UNKNOWN.
    """

    def __init__(self) -> None:
        self.capacity = 1  # Every handle is less than this.
        self.version = 0  # Rises at each change.
        self._arrays = _Arrays.empty(2, 1, 0)
        self._vacant: list[int] = []
        self._arena_used = self._buckets_used = 0
        self._era = object()  # A handle names the same id for as long as this stays.

    def __len__(self) -> int:
        return self.capacity - 1 - len(self._vacant)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self._arrays)

    def find(self, ids: Ids) -> Integers:
        """The handles, which `ids` remembers: asking again costs little, and is never stale."""
        era, found = self._era, ids._found
        known = found.handles if found and found.era is era else _NONE
        handles, kept, is_whole = _find(self._arrays, ids.data, ids.offsets, _KEY, known)
        ids._found = _Found(era, kept, is_whole)
        return handles

    def distinct(self, column: Ids, most: int) -> tuple[Ids, NDArray[np.int32]]:
        """As `Ids.distinct`, but quicker if the table has them all. They remember their handles."""
        era = self._era
        handles, _, is_whole = _find(self._arrays, column.data, column.offsets, _KEY, _NONE)
        # Once ids have been removed, one handle may have been found for two.
        if not (is_whole and self._era is era):
            return column.distinct(most)
        firsts, handles, index = distinct_handles(handles)
        if len(firsts) > most:
            raise OverflowError
        ids = column if len(firsts) == len(column) else column.take(firsts)
        ids._found = _Found(era, handles, True)
        return ids, index

    def recall(self, ids: Ids) -> Integers | None:
        """What `find` last gave, if it knew them all and that still holds. Do not change it."""
        found = ids._found
        return found.handles if found and found.era is self._era and found.is_whole else None

    def get(self, name: str) -> int:
        return int(self.find(Ids.of([name]))[0])

    def name(self, handle: int) -> str:
        """Empty for a vacant handle."""
        _, spans, arena, _ = self._arrays
        start, length = divmod(int(spans[handle]), 1 << _LENGTH_BITS)
        return arena[start : start + length].tobytes().decode(errors="surrogatepass")

    def ids(self, handles: NDArray[np.integer[Any]]) -> Ids:
        _, spans, arena, _ = self._arrays
        return Ids(*_spanned(arena, spans, plain_array(handles, np.int64)))

    def handles(self) -> Integers:
        return np.flatnonzero(self._arrays.spans)

    def add(self, ids: Ids) -> Integers:
        """The ids must be distinct, not empty, and not yet in the table."""
        lengths = np.diff(ids.offsets)
        if len(ids) and not 0 < lengths.min() <= lengths.max() <= _LENGTH:
            raise ValueError(f"an id must be 1 to {_LENGTH:,} bytes")
        self._make_room(len(ids), int(lengths.sum()))
        reused = [self._vacant.pop() for _ in range(min(len(ids), len(self._vacant)))]
        stop = self.capacity + len(ids) - len(reused)
        handles = np.concatenate([np.array(reused, np.int64), np.arange(self.capacity, stop)])
        self._arena_used = _insert(
            self._arrays, self._arena_used, ids.data, ids.offsets, ids.hashes(), handles
        )
        self._buckets_used += len(ids)
        self.capacity, self.version = stop, self.version + 1
        return handles

    def remove(self, handles: NDArray[np.integer[Any]]) -> None:
        """The handles must be distinct. Vacant ones are skipped."""
        buckets, spans, _, _ = self._arrays
        if len(handles := handles[spans[handles] != 0].astype(np.int64)):
            _erase(buckets, self.ids(handles).hashes(), handles)
            spans[handles] = 0
            self._vacant += handles[::-1].tolist()
            self._era, self.version = object(), self.version + 1

    def _make_room(self, count: int, size: int) -> None:
        """Builds the arrays anew, which also gives back what removed ids took."""
        buckets, spans, arena, _ = self._arrays
        if (
            2 * (self._buckets_used + count) <= len(buckets)
            and self.capacity + count <= len(spans)
            and self._arena_used + size <= len(arena)
        ):
            return
        ids = self.ids(handles := self.handles())
        room = 1 << (3 * (len(ids) + count)).bit_length()
        arrays = _Arrays.empty(room, 2 * (self.capacity + count), 2 * (len(ids.data) + size))
        self._arena_used = _insert(arrays, 0, ids.data, ids.offsets, ids.hashes(), handles)
        self._arrays, self._buckets_used = arrays, len(ids)


@inline
def copy_bytes(source: Bytes, start: int, target: Bytes, at: int, length: int) -> int:
    """Returns where the copy ends."""
    for step in range(np.uint64(length)):  # Unsigned, so that the loop is vectorised.
        target[np.uint64(at) + step] = source[np.uint64(start) + step]
    return at + length


@jit
def _hash_all(data: Bytes, offsets: Integers, key: NDArray[np.uint64]) -> Integers:
    data, key, hashes = borrowed(data), borrowed(key), np.empty(len(offsets) - 1, np.int64)
    for row in range(len(hashes)):
        hashes[row] = siphash(data, offsets[row], offsets[row + 1], key)
    return hashes


@jit
def _gather(data: Bytes, starts: Integers, lengths: Integers) -> tuple[Bytes, Integers]:
    offsets = np.zeros(len(starts) + 1, np.int64)
    for row in range(len(starts)):
        offsets[row + 1] = offsets[row] + lengths[row]
    gathered = np.empty(offsets[-1], np.uint8)
    for row in range(len(starts)):
        copy_bytes(data, starts[row], gathered, offsets[row], lengths[row])
    return gathered, offsets


@jit
def _spanned(arena: Bytes, spans: Integers, handles: Integers) -> tuple[Bytes, Integers]:
    if len(handles) and not 0 <= handles.min() <= handles.max() < len(spans):
        raise IndexError("the table has no such handle")
    own = spans[handles]
    return _gather(arena, own >> _LENGTH_BITS, own & _LENGTH)


@jit
def _distinct(
    data: Bytes, offsets: Integers, key: NDArray[np.uint64], most: int
) -> tuple[Integers, NDArray[np.int32]]:
    """The first row of each distinct id, and the index."""
    data, key, size = borrowed(data), borrowed(key), 2
    while size < 2 * most:
        size *= 2
    buckets, index = np.full(size, -1, np.int32), np.empty(len(offsets) - 1, np.int32)
    firsts, hashes, count = np.empty(most, np.int64), np.empty(most, np.int64), 0
    for row in range(len(index)):
        start, stop = offsets[row], offsets[row + 1]
        if row and same_bytes(data, start, stop, data, offsets[row - 1], start):
            index[row] = index[row - 1]  # A stream's points mostly come together.
            continue
        code = siphash(data, start, stop, key)
        at = code & (size - 1)
        while buckets[at] >= 0:
            first = firsts[buckets[at]]
            if hashes[buckets[at]] == code and same_bytes(
                data, start, stop, data, offsets[first], offsets[first + 1]
            ):
                break
            at = (at + 1) & (size - 1)
        if buckets[at] < 0:
            if count == most:
                raise OverflowError
            buckets[at], firsts[count], hashes[count] = count, row, code
            count += 1
        index[row] = buckets[at]
    return firsts[:count], index


@inline
def _holds(span: int, arena: Bytes, data: Bytes, start: int, stop: int) -> bool:
    begin = span >> _LENGTH_BITS
    return span != 0 and same_bytes(data, start, stop, arena, begin, begin + (span & _LENGTH))


@jit
def _find(
    arrays: _Arrays,
    data: Bytes,
    offsets: Integers,
    key: NDArray[np.uint64],
    known: Integers,
) -> tuple[Integers, Integers, bool]:
    """The handles, a copy, and whether none is UNKNOWN. Those in `known` are not sought again."""
    handles = known.copy() if len(known) else np.zeros(len(offsets) - 1, np.int64)
    (buckets, spans, arena, successors), data, key = borrowed((arrays, data, key))
    mask, last, is_in_order = len(buckets) - 1, np.int64(UNKNOWN), True
    for row in range(len(handles)):
        start, stop, found = offsets[row], offsets[row + 1], handles[row]
        expected = np.int64(successors[last])
        if is_in_order:  # Otherwise each row would wait for the last one's cache misses.
            for guess in (last, expected):
                if found == UNKNOWN and _holds(spans[guess], arena, data, start, stop):
                    found = guess
        if found == UNKNOWN:
            code = siphash(data, start, stop, key)
            at = code & mask
            while found == UNKNOWN and buckets[at] != _EMPTY:
                handle, is_alike = buckets[at] & _HANDLE, (buckets[at] ^ code) >> _HANDLE_BITS == 0
                if is_alike and _holds(spans[handle], arena, data, start, stop):
                    found = handle
                at = (at + 1) & mask
        is_in_order = found in (last, expected)
        if not is_in_order:
            successors[last] = found
        handles[row] = last = found
    return handles, handles.copy(), bool(handles.all())


@jit
def distinct_handles(handles: Integers) -> tuple[Integers, Integers, NDArray[np.int32]]:
    """The first row of each distinct handle, those handles, and the index."""
    lowest, highest = (handles.min(), handles.max()) if len(handles) else (0, 0)
    numbers = np.full(highest - lowest + 1, -1, np.int32)
    firsts, index, count = np.empty_like(handles), np.empty(len(handles), np.int32), 0
    for row, handle in enumerate(handles):
        if numbers[handle - lowest] < 0:
            numbers[handle - lowest], firsts[count] = count, row
            count += 1
        index[row] = numbers[handle - lowest]
    return firsts[:count], handles[firsts[:count]], index


@jit
def _insert(
    arrays: _Arrays,
    used: int,
    data: Bytes,
    offsets: Integers,
    hashes: Integers,
    handles: Integers,
) -> int:
    """Returns how much of the arena is then used."""
    buckets, spans, arena, _ = arrays
    mask = len(buckets) - 1
    for row, handle in enumerate(handles):
        length, at = offsets[row + 1] - offsets[row], hashes[row] & mask
        copy_bytes(data, offsets[row], arena, used, length)
        spans[handle] = used << _LENGTH_BITS | length
        used += length
        while buckets[at] != _EMPTY:
            at = (at + 1) & mask
        buckets[at] = hashes[row] & ~_HANDLE | handle
    return used


@jit
def _erase(buckets: Integers, hashes: Integers, handles: Integers) -> None:
    mask = len(buckets) - 1
    for row, handle in enumerate(handles):
        at = hashes[row] & mask
        while buckets[at] & _HANDLE != handle:
            at = (at + 1) & mask
        buckets[at] = _REMOVED  # Not empty, or searches for later ids would stop here.
