"""A small file beside a database that says what its last commit left.

SQLite takes a damaged write-ahead log for one that a crash cut short, and drops every commit from
the damage on. Nor do its pages have checksums. The witness shows both kinds of damage.

It is written once a commit is on disk, so it is never ahead. It is synced only now and then, so
after a power failure it may be a little behind, which is not damage.
"""

import logging
import os
import sqlite3
import struct
import zlib
from contextlib import ExitStack, closing
from pathlib import Path

from colonnade.service.atomic import sync_directory
from colonnade.service.store.errors import StoreError
from colonnade.service.store.pages import Pages, Place

log = logging.getLogger("colonnade")

SUFFIX = "-check"
_RECORD = struct.Struct("<QI8s")  # The checksum of the pages, and their place. A CRC-32 follows.


def seal(database: Path, checksum: int | None = None) -> None:
    """Write the witness of a closed database that has no write-ahead log."""
    with _beside(database, SUFFIX).open("wb") as file:
        file.write(_packed(Pages(database).checksum if checksum is None else checksum, Place()))
        file.flush()
        os.fsync(file.fileno())


class Witness:
    """Made before SQLite opens the database for writing, and closed after SQLite has closed it."""

    def __init__(self, database: Path) -> None:
        """Raises StoreError, and changes nothing, if the database is not as it was left."""
        self.database, self._pages = database, Pages(database)
        self._files = ExitStack()
        self._own: int | None = None
        self.has_changed = False  # Since it was synced.
        self.is_verified = False  # Whether there was a witness to compare with.
        if recorded := _read(_beside(database, SUFFIX)):
            self._verify(*recorded)
            self.is_verified = True

    @property
    def checksum(self) -> int:
        return self._pages.checksum

    def _verify(self, checksum: int, place: Place) -> None:
        wal, end = _beside(self.database, "-wal"), self._end_of_log()
        is_same_log = end.salt == place.salt and end.frames > 0
        if is_same_log and end.frames >= place.frames:
            with wal.open("rb") as file:
                self._pages.advance(file.fileno(), place)
        if self.checksum == checksum and not (is_same_log and end.frames < place.frames):
            return
        if self._pages.place.frames < place.frames:
            state = "damaged or cut short" if wal.exists() else "missing"
            fault = f"{wal} is {state}, and has lost commits that were acknowledged"
        else:
            fault = f"{self.database} is damaged, or another program has changed it"
        raise StoreError(
            f"{fault}. Nothing was changed. Restore a backup, or delete "
            f"{self.database.name}{SUFFIX} to go on with what is left"
        )

    def _end_of_log(self) -> Place:
        """As SQLite will find it. A connection that only reads leaves the log as it is."""
        wal = _beside(self.database, "-wal")
        if not (wal.exists() and wal.stat().st_size):
            return Place()
        address = f"{self.database.absolute().as_uri()}?mode=ro"
        try:
            with closing(sqlite3.connect(address, uri=True)) as db:
                db.execute("PRAGMA schema_version")
                with _beside(self.database, "-shm").open("rb") as index:
                    return Place.of_last_commit(index.fileno())
        except sqlite3.Error as error:
            raise StoreError(f"cannot open {self.database}, with its log: {error}") from None

    def attach(self) -> None:
        """Once SQLite has the database open. These stay open, or its locks would go with them."""
        self._wal, self._index = self._open("-wal", os.O_RDONLY), self._open("-shm", os.O_RDONLY)

    def begin(self) -> None:
        """Vouch for the database as it is now, and from now on."""
        os.fsync(self._wal)  # A killed process may have left a commit that is not yet on disk.
        self._own = self._open(SUFFIX, os.O_WRONLY | os.O_CREAT)
        self._pages.advance(self._wal, Place.of_last_commit(self._index))
        self._write(self._pages.place)
        os.ftruncate(self._own, len(_packed(0, Place())))
        self.sync()
        sync_directory(self.database.parent)

    def record(self) -> int:
        """After each commit. Returns the length of the write-ahead log, in frames."""
        if (place := Place.of_last_commit(self._index)) != self._pages.place:
            self._pages.advance(self._wal, place)
            self._write(place)
        return place.frames

    def sync(self) -> None:
        """Needed before a checkpoint, which overwrites the pages that an older record goes by."""
        if self._own is not None:
            self.has_changed = False
            os.fsync(self._own)

    def close(self) -> None:
        with self._files:
            if not _beside(self.database, "-wal").exists():
                self._write(Place())  # So that later damage is not blamed on the log.

    def _write(self, place: Place) -> None:
        if self._own is not None:
            os.pwrite(self._own, _packed(self.checksum, place), 0)
            self.has_changed = True

    def _open(self, suffix: str, flags: int) -> int:
        descriptor = os.open(_beside(self.database, suffix), flags, 0o644)
        self._files.callback(os.close, descriptor)
        return descriptor


def _beside(database: Path, suffix: str) -> Path:
    return database.with_name(database.name + suffix)


def _packed(checksum: int, place: Place) -> bytes:
    record = _RECORD.pack(checksum, *place)
    return record + zlib.crc32(record).to_bytes(4, "little")


def _read(path: Path) -> tuple[int, Place] | None:
    if not path.exists():
        return None
    stored = path.read_bytes()
    checksum, frames, salt = _RECORD.unpack_from(stored.ljust(_RECORD.size))
    if stored != _packed(checksum, place := Place(frames, salt)):
        log.warning("%s is damaged", path)
        return None
    return checksum, place
