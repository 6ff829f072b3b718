"""History on disk: files of points sorted by stream, in blocks that neighbouring streams share.

A file holds its blocks and then the bounds of each stream's run. history.db holds the bounds of
the blocks, so a read touches only those that it needs, however few points a stream has in each.

A read skips a damaged block, and notes what was lost with it. A file that is written anew keeps
such a block's bounds with no bytes, so that the loss stays known.
"""

import errno
import logging
import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.jit import jit
from colonnade.service.store.blobs import is_sound, pack, pack_rows, pack_runs, unpack, unpack_rows
from colonnade.service.store.columns import KEY_MASK, OWNER, POSITION, TIMESTAMP, Words
from colonnade.service.store.files import Files, unique_name
from colonnade.service.store.rows import Index, Rows, Table, offsets_of

log = logging.getLogger("colonnade")

SCHEMA = """
CREATE TABLE IF NOT EXISTS segments (
    id INTEGER PRIMARY KEY,       -- A stream's points are in the order of these.
    file TEXT NOT NULL,
    written INTEGER NOT NULL,
    blocks BLOB NOT NULL          -- Their BOUNDS, and the offsets of the file's parts.
);
"""
# Part of the stored format. Every range includes both of its ends.
BOUNDS = np.dtype(
    [
        (f"{end}_{name}", "<i8")
        for name in ("key", "position", "timestamp")
        for end in ("first", "last")
    ]
)
EARLIEST, LATEST = -(1 << 62), 1 << 62
BLOCK_CELLS = 4096  # Points, and the entries of their fields.
SEGMENT_CELLS = 1 << 18  # Small enough to rewrite in the space that is held in reserve.

_OFFSET = np.dtype("<i8")
_WORTH_NARROWING = 4  # Blocks. Reading a file's runs costs about as much as one.


class Wanted(NamedTuple):
    """The points of stream `keys[i]` inside the bounds `ranges[i]`. The keys rise."""

    keys: NDArray[np.int64]
    ranges: Table

    @classmethod
    def of(cls, keys: Index, **ranges: tuple[Index | int, Index | int]) -> "Wanted":
        """The keywords are `position` and `timestamp`, each with its first and last."""
        table = np.zeros(len(keys), BOUNDS)
        for name in ("position", "timestamp"):
            table[f"first_{name}"], table[f"last_{name}"] = ranges.get(name, (EARLIEST, LATEST))
        order = np.argsort(keys)
        return cls(keys[order].astype(np.int64), table[order])

    def meeting(self, bounds: Table) -> NDArray[np.intp]:
        """Which of these bounds may hold a wanted point."""
        return np.flatnonzero(_meeting(bounds, *self))


class Loss(NamedTuple):
    """Points that cannot be read."""

    cause: str  # Names the file.
    bounds: Table  # Of each stream's, or of whole blocks if the file no longer says whose they are.


@dataclass(eq=False)
class Segment:
    id: int
    path: Path
    written: int
    blocks: Table
    offsets: NDArray[np.int64]  # Of each block, of the runs, and of the file's end.
    loss: Loss | None = None  # As far as it has been read.
    _unsound: frozenset[int] = frozenset()  # Blocks.

    @property
    def size(self) -> int:
        return int(self.offsets[-1])

    @cached_property
    def bounds(self) -> bytes:
        ends = [(np.min if "first" in n else np.max)(self.blocks[n]) for n in BOUNDS.names or ()]
        return np.array(ends, np.int64).tobytes()

    def runs(self) -> Table:
        """The bounds of each stream's points. If they are damaged, of those in sound blocks."""
        if (stored := self._stored_runs()) is not None:
            return stored
        rows = Rows.join([unpack_rows(blob) for blob in self.read_all() if blob])
        return _bounds(rows, rows.runs()) if len(rows) else np.empty(0, BOUNDS)

    def blobs(self, wanted: Wanted) -> list[bytes]:
        """Those that are sound."""
        blocks = wanted.meeting(self.blocks)
        # Where young and old streams share blocks, the blocks' own bounds are loose.
        is_worth_it = len(blocks) >= _WORTH_NARROWING and len(wanted.keys) > 1
        if is_worth_it and (runs := self._stored_runs()) is not None:
            owners = np.unique(runs["first_key"][wanted.meeting(runs)])
            blocks = np.intersect1d(blocks, Wanted.of(owners).meeting(self.blocks))
        return list(filter(None, self.read_blocks(blocks.tolist())))

    def read_all(self) -> list[bytes]:
        return self.read_blocks(range(len(self.blocks)))

    def check_size(self) -> None:
        """Finds all but changed bytes, and reads nothing of a file that is whole."""
        is_whole = self.path.exists() and self.path.stat().st_size >= self.size
        if not (is_whole and np.diff(self.offsets).all()):
            self.read_all()

    def thinned(self, files: Files, keys: Index, keeps_losses: bool) -> "Segment | None":
        """A copy with only these streams, if it has any. Blocks that lose nothing are copied."""
        runs, stored, parts, bounds = self.runs(), self._stored_runs(), [], []
        stays = np.isin(runs["first_key"], keys)
        leaving = Wanted.of(np.unique(runs["first_key"][~stays])).meeting(self.blocks)
        staying = Wanted.of(np.unique(keys if stored is None else runs["first_key"][stays]))
        kept = staying.meeting(self.blocks).tolist()
        for block, blob in zip(kept, self.read_blocks(kept), strict=True):
            own = self.blocks[block : block + 1]
            if blob and block in leaving:
                rows = unpack_rows(blob)
                if not len(rows := rows.where(np.isin(rows.records["key"], staying.keys))):
                    continue
                blob, own = pack_rows(rows), _bounds(rows, np.array([0, len(rows)]))
            if blob or keeps_losses:
                parts.append(blob)
                bounds.append(own)
        if not parts:
            return None
        parts.append(pack([runs[stays]]) if stored is not None or all(parts) else b"")
        copy = _save(files, self.id, parts, np.concatenate(bounds), self.written)
        copy.check_size()
        return copy

    def _stored_runs(self) -> Table | None:
        (blob,) = self._read([len(self.blocks)])
        return unpack(blob, [BOUNDS])[0] if blob else None

    def read_blocks(self, blocks: Sequence[int]) -> list[bytes]:
        """With no bytes for a damaged one."""
        blobs = self._read(blocks)
        if self._unsound or not all(blobs):
            # A block that failed before is sound again if the file has been put back.
            failed = [block for block, blob in zip(blocks, blobs, strict=True) if not blob]
            if (unsound := self._unsound.difference(blocks).union(failed)) != self._unsound:
                self._unsound, self.loss = unsound, self._describe(sorted(unsound))
        return blobs

    def _describe(self, blocks: list[int]) -> Loss | None:
        if not blocks:
            return None
        cause = f"{self.path.parent.name}/{self.path.name} "
        if not self.path.exists():
            cause += "is missing"
        elif self.path.stat().st_size < self.size:
            cause += "is cut short"
        elif np.diff(self.offsets)[blocks].any():
            cause += "fails its checksum"
        else:
            cause += "replaces a file that was damaged"
        log.error("%s: %d of its %d blocks cannot be read", cause, len(blocks), len(self.blocks))
        if (runs := self._stored_runs()) is None:
            return Loss(cause, self.blocks[blocks])
        return Loss(cause, np.concatenate([_within(runs, self.blocks[each]) for each in blocks]))

    def _read(self, parts: Sequence[int]) -> list[bytes]:
        if not parts:
            return []
        try:
            file, at = os.open(self.path, os.O_RDONLY), self.offsets
        except FileNotFoundError:
            return [b""] * len(parts)
        try:
            return [_read_sound(file, at[part], at[part + 1]) for part in parts]
        finally:
            os.close(file)


class Segments:
    """Those of one moment, oldest first."""

    def __init__(self, segments: Iterable[Segment]) -> None:
        self.all = sorted(segments, key=lambda segment: segment.id)
        self.size = sum(segment.size for segment in self.all)
        self.bounds = np.frombuffer(bytearray().join(each.bounds for each in self.all), BOUNDS)

    def meeting(self, wanted: Wanted) -> list[Segment]:
        return [self.all[place] for place in wanted.meeting(self.bounds).tolist()]

    def blobs(self, wanted: Wanted) -> Iterator[bytes]:
        for segment in self.meeting(wanted):
            yield from segment.blobs(wanted)


def cuts(entries: Index, cells: int) -> NDArray[np.int64]:
    """Offsets that part points, which have so many entries each, into pieces of about `cells`."""
    if not entries.any():
        return np.append(np.arange(0, len(entries), cells), len(entries))
    ends = offsets_of(entries + 1)
    return np.unique([*ends.searchsorted(np.arange(0, ends[-1], cells)), len(entries)])


def write(files: Files, number: int, rows: Rows, written: int) -> Segment:
    """From rows that are sorted by stream and position."""
    edges = cuts(rows.records["entries"], BLOCK_CELLS)
    parts = [*pack_runs(rows, edges), pack([_bounds(rows, rows.runs())])]
    return _save(files, number, parts, _bounds(rows, edges), written)


def insert(db: sqlite3.Connection, segments: Iterable[Segment]) -> None:
    """In place of any with the same ids."""
    rows = [(s.id, s.path.name, s.written, pack([s.blocks, s.offsets])) for s in segments]
    db.executemany("REPLACE INTO segments VALUES (?, ?, ?, ?)", rows)


def remove(db: sqlite3.Connection, segment: Segment) -> None:
    db.execute("DELETE FROM segments WHERE id = ?", (segment.id,))


def read_all(db: sqlite3.Connection, directory: Path) -> Segments:
    found = []
    for number, name, written, packed in db.execute("SELECT * FROM segments"):
        blocks, offsets = unpack(packed, [BOUNDS, _OFFSET])
        found.append(Segment(number, directory / name, written, blocks, offsets))
        found[-1].check_size()
    return Segments(found)


def _save(files: Files, number: int, parts: list[bytes], blocks: Table, written: int) -> Segment:
    name, offsets = unique_name(str(number), "segment"), offsets_of(np.array([*map(len, parts)]))
    files.write([name], [b"".join(parts)])
    return Segment(number, files.directory / name, written, blocks, offsets)


def _read_sound(file: int, start: int, stop: int) -> bytes:
    try:
        blob = os.pread(file, stop - start, start)
    except OSError as error:
        if error.errno not in (errno.EIO, errno.EBADMSG):
            raise
        return b""
    return blob if is_sound(blob) else b""


def _within(runs: Table, block: np.void) -> Table:
    """The parts of these runs that lie in the block."""
    own = runs[(runs["first_key"] >= block["first_key"]) & (runs["last_key"] <= block["last_key"])]
    for name in ("position", "timestamp"):
        own[f"first_{name}"] = np.maximum(own[f"first_{name}"], block[f"first_{name}"])
        own[f"last_{name}"] = np.minimum(own[f"last_{name}"], block[f"last_{name}"])
    return np.asarray(own)


def _bounds(rows: Rows, offsets: NDArray[np.int64]) -> Table:
    return _extremes(rows.records.dense(), offsets).view(BOUNDS).ravel()


@jit
def _extremes(words: Words, offsets: NDArray[np.int64]) -> NDArray[np.int64]:
    """A row for each run, laid out as BOUNDS. No run may be empty."""
    found = np.empty((len(offsets) - 1, 6), np.int64)
    for place, (word, mask) in enumerate(((OWNER, KEY_MASK), (POSITION, -1), (TIMESTAMP, -1))):
        for run in range(len(found)):
            low = high = words[word, offsets[run]] & mask
            for row in range(offsets[run] + 1, offsets[run + 1]):
                low, high = min(low, words[word, row] & mask), max(high, words[word, row] & mask)
            found[run, 2 * place], found[run, 2 * place + 1] = low, high
    return found


@jit
def _meeting(bounds: Table, keys: NDArray[np.int64], ranges: Table) -> NDArray[np.bool_]:
    met = np.zeros(len(bounds), np.bool_)
    for place in range(len(bounds)):
        held = bounds[place]
        for stream in range(np.searchsorted(keys, held["first_key"]), len(keys)):
            if met[place] or keys[stream] > held["last_key"]:
                break
            wanted = ranges[stream]
            met[place] = (
                wanted["first_position"] <= held["last_position"]
                and wanted["last_position"] >= held["first_position"]
                and wanted["first_timestamp"] <= held["last_timestamp"]
                and wanted["last_timestamp"] >= held["first_timestamp"]
            )
    return met
