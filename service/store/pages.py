"""A checksum of all that a SQLite database holds, worked out from its files.

It goes by pages, so it covers every table, and a checkpoint does not change it. The layouts are
those of SQLite's "Database File Format" and "WAL-mode File Format".
"""

import os
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

PAGE_BYTES = 4096  # A commit writes whole pages, so larger ones would make a lone point dear.

_INDEX_HEADER = struct.Struct("=16xI12x8s")  # Of the -shm file: the last valid frame, and the salt.
_FRAME_HEADER = struct.Struct(">II16x")  # The page's number, and after a commit the page count.
_WAL_HEADER_BYTES, _FRAME_BYTES = 32, _FRAME_HEADER.size + PAGE_BYTES
_PAGES_AT_ONCE = 256
_UNWRITTEN = bytes(PAGE_BYTES)


class Place(NamedTuple):
    """In a write-ahead log, which gets a new salt whenever it starts again."""

    frames: int = 0
    salt: bytes = bytes(8)

    @classmethod
    def of_last_commit(cls, index: int) -> "Place":
        """`index` is the -shm file, of a database that SQLite has open."""
        return cls(*_INDEX_HEADER.unpack(os.pread(index, _INDEX_HEADER.size, 0)))


class Pages:
    """Those of the main file, and of the write-ahead log up to `place`."""

    def __init__(self, path: Path) -> None:
        """Closing a file drops the process's locks on it, so SQLite must not have it open."""
        self.place, self._sums = Place(), list[int]()
        with path.open("rb") as file:
            while chunk := memoryview(file.read(_PAGES_AT_ONCE * PAGE_BYTES)):
                for at in range(0, len(chunk), PAGE_BYTES):
                    self._sums.append(_checksum(len(self._sums) + 1, chunk[at : at + PAGE_BYTES]))
        self._count, self.checksum = len(self._sums), sum(self._sums)

    def advance(self, wal: int, to: Place) -> None:
        """`to` must be the end of a commit. If the log has started again, all of it was seen."""
        first = self.place.frames if to.salt == self.place.salt else 0
        for number, count, page in _frames(wal, first, to.frames):
            sums = self._sums
            sums += [0] * (max(number, count) - len(sums))
            new = _checksum(number, page)
            self.checksum += new - sums[number - 1] if number <= self._count else 0
            sums[number - 1] = new
            if count and count != self._count:
                self.checksum += sum(sums[self._count : count]) - sum(sums[count : self._count])
                self._count = count
        self.place = to


def _frames(wal: int, first: int, stop: int) -> Iterator[tuple[int, int, memoryview]]:
    for frame in range(first, stop, _PAGES_AT_ONCE):
        size = min(stop - frame, _PAGES_AT_ONCE) * _FRAME_BYTES
        chunk = memoryview(os.pread(wal, size, _WAL_HEADER_BYTES + frame * _FRAME_BYTES))
        if len(chunk) < size:
            raise OSError("its write-ahead log has been cut short")
        for at in range(0, size, _FRAME_BYTES):
            number, count = _FRAME_HEADER.unpack_from(chunk, at)
            yield number, count, chunk[at + _FRAME_HEADER.size : at + _FRAME_BYTES]


def _checksum(number: int, page: memoryview) -> int:
    """A page that SQLite has never written counts for nothing."""
    if number == 1:  # Without the counters and the version, which SQLite's backup sets anew.
        return zlib.crc32(b"".join([page[:24], page[28:40], page[44:92], page[100:]]))
    return 0 if _UNWRITTEN.startswith(page) else zlib.crc32(page, number)
