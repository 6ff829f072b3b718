"""SQLite connections, set up for durable commits."""

import logging
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import TypeVar

from colonnade.service.store.errors import StoreError
from colonnade.service.store.pages import PAGE_BYTES
from colonnade.service.store.witness import Witness

T = TypeVar("T")

log = logging.getLogger("colonnade")

_FILE_PRAGMAS = f"""
PRAGMA page_size = {PAGE_BYTES};
PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA journal_mode = WAL;
"""
_WRITER_PRAGMAS = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA fullfsync = ON;
PRAGMA wal_autocheckpoint = 0;
PRAGMA secure_delete = OFF;
PRAGMA cache_size = -8192;
PRAGMA journal_size_limit = 67108864;
"""
_CHECKPOINT_FRAMES = 4000
_BUSY_SECONDS = 30
_TRUNCATE_SECONDS = 1  # Commits wait as long as it waits for readers.
_ROWS_AT_ONCE = 256


def insert_rows(
    db: sqlite3.Connection, command: str, rows: Sequence[Sequence[object]], ending: str = ""
) -> None:
    """`command` is all before VALUES. `executemany` would wait for the GIL at every row."""
    first = 0
    while first < len(rows):
        # Powers of two, so that few statements are ever compiled.
        count = min(1 << (len(rows) - first).bit_length() - 1, _ROWS_AT_ONCE)
        places = ",".join([f"({','.join('?' * len(rows[0]))})"] * count)
        db.execute(f"{command} VALUES {places} {ending}", [*chain(*rows[first : first + count])])
        first += count


def create_database(path: Path) -> None:
    """It gets a header at once, so that a file of no bytes is always a sign of damage."""
    try:
        with closing(sqlite3.connect(path)) as connection:
            connection.executescript(_FILE_PRAGMAS)
    except sqlite3.Error as error:
        raise StoreError(f"cannot create {path}: {error}") from None


def _check_structure(db: sqlite3.Connection) -> None:
    if (fault := db.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
        raise sqlite3.DatabaseError(" ".join(fault.split()))


def keep_temporary_files_in(directory: Path) -> None:
    """For every database of the process. A rewrite's copy may not fit in the system's folder."""
    quoted = str(directory.absolute()).replace("'", "''")
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute(f"PRAGMA temp_store_directory = '{quoted}'")


class Database:
    """One writer at a time, and any number of readers that do not wait for it."""

    def __init__(self, witness: Witness, schema: str) -> None:
        self._path = path = witness.database
        self._lock = threading.Lock()
        self._idle_readers: list[sqlite3.Connection] = []
        with ExitStack() as opened:
            try:
                self.witness = opened.enter_context(closing(witness))
                self._writer = opened.enter_context(closing(self._connect()))
                self._writer.executescript(f"{_WRITER_PRAGMAS} PRAGMA schema_version;")
                self.witness.attach()
                if self.witness.is_verified:
                    self.witness.begin()
                else:
                    _check_structure(self._writer)
                self._writer.executescript(f"BEGIN; {schema} COMMIT;")
                self.witness.record()
            except (sqlite3.Error, UnicodeDecodeError) as error:
                raise StoreError(f"cannot open {path}: {error}") from None
            self._opened = opened.pop_all()

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(
            self._path, _BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """A transaction that is on disk when the block ends."""
        with self._lock:
            self._writer.execute("BEGIN IMMEDIATE")
            try:
                yield self._writer
                self._writer.execute("COMMIT")
            finally:
                if self._writer.in_transaction:
                    self._writer.execute("ROLLBACK")
            try:
                if self.witness.record() >= _CHECKPOINT_FRAMES:
                    self._checkpoint("PASSIVE")
            except (OSError, sqlite3.OperationalError) as error:  # The commit stands.
                log.debug("no checkpoint of %s until its next commit: %s", self._path, error)

    def checkpoint(self) -> None:
        """Copy the write-ahead log into the main file, as far as readers allow. Blocks."""
        with self._lock, suppress(OSError, sqlite3.OperationalError):  # As when the disk is full.
            self.witness.record()
            self._checkpoint("PASSIVE")

    def _checkpoint(self, mode: str) -> bool:
        """Returns whether it was completed."""
        self.witness.sync()
        return not self._writer.execute(f"PRAGMA wal_checkpoint({mode})").fetchone()[0]

    def rewrite(self) -> None:
        """Leave no byte of a deleted row in its files. Commits wait meanwhile. Blocks.

        SQLite's `secure_delete` would instead write every dropped batch a second time.
        """
        with self._lock:
            self._writer.execute("VACUUM")
            self.witness.record()
        for _ in range(_BUSY_SECONDS):
            with self._lock:
                self._writer.execute(f"PRAGMA busy_timeout = {_TRUNCATE_SECONDS * 1000}")
                try:
                    self.witness.record()
                    if self._checkpoint("TRUNCATE"):
                        return
                finally:
                    self._writer.execute(f"PRAGMA busy_timeout = {_BUSY_SECONDS * 1000}")
            time.sleep(_TRUNCATE_SECONDS)
        raise sqlite3.OperationalError(f"a reader keeps the write-ahead log of {self._path} in use")

    def fix_view(self, reader: sqlite3.Connection) -> int:
        """Of a connection from `reading`. Returns the checksum that its pages should have."""
        with self._lock:
            reader.execute("PRAGMA schema_version")
            return self.witness.checksum

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """Every query in the block sees the database as the first one did."""
        reader = self._take_reader()
        reader.execute("BEGIN")
        try:
            yield reader
        finally:
            reader.rollback()
            self._idle_readers.append(reader)

    def look_up(self, query: Callable[[sqlite3.Connection], T]) -> T:
        """For a single statement, which needs no transaction around it."""
        reader = self._take_reader()
        try:
            return query(reader)
        finally:
            self._idle_readers.append(reader)

    def _take_reader(self) -> sqlite3.Connection:
        try:
            return self._idle_readers.pop()
        except IndexError:
            reader = self._connect()
            reader.execute("PRAGMA query_only = ON")
            return reader

    def close(self) -> None:
        """SQLite makes a checkpoint as it closes."""
        with self._opened, self._lock:
            for reader in self._idle_readers:
                reader.close()
            self.witness.record()
            self.witness.sync()
