"""Brings a folder of an older format to the present one.

The databases are converted as copies, and raising the format in the marker commits them. Until
then the older release can still open the folder; from then on only renames are left.
"""

import logging
import shutil
import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from colonnade.service.atomic import sync_directory
from colonnade.service.store import format_1, format_2
from colonnade.service.store.database import create_database
from colonnade.service.store.errors import StoreError
from colonnade.service.store.folder import FORMAT, HISTORY, LOG, SEGMENTS, Folder
from colonnade.service.types.problems import Problem

log = logging.getLogger("colonnade")

STAGING = "upgrade"
_SPARE_BYTES = 8 << 20  # For what the steps add, and for the first commits.


class Upgrade(NamedTuple):
    """Copies of the databases, laid out as in format 2. Each is in a transaction."""

    log: sqlite3.Connection
    history: sqlite3.Connection
    folder: Path  # The original, whose files a step may read but not change.
    format: int  # The original's.


# From format 2 to format 3, in order. Each runs once. A new, empty table needs no step.
STEPS: list[Callable[[Upgrade], None]] = [
    lambda upgrade: format_2.tie_incidents_to_streams(upgrade.log, upgrade.history),
    lambda upgrade: format_2.widen_series(upgrade.log),
    lambda upgrade: format_2.widen_progress(upgrade.history),
]


def migrate(folder: Folder) -> bool:
    """Returns whether there was anything to do."""
    staging = folder.path / STAGING
    if folder.format < FORMAT:
        shutil.rmtree(staging, ignore_errors=True)
        _check_room(folder)
        log.info("Converting %s to format %d; this happens once", folder.path, FORMAT)
        try:
            _convert(folder, staging)
        except (sqlite3.Error, OSError, StoreError, Problem) as error:
            shutil.rmtree(staging, ignore_errors=True)
            raise StoreError(
                f"cannot convert {folder.path} to format {FORMAT}: {error}. "
                "The release that wrote it can still open it"
            ) from None
        folder.raise_format()
    if is_staged := staging.exists():
        _install(staging, folder.path)
    return is_staged


def _check_room(folder: Folder) -> None:
    def size(database: str) -> int:
        return sum(path.stat().st_size for path in folder.path.glob(f"{database}*"))

    # A step may rewrite a table, and so hold it twice. Format 1's history is only read.
    copies = 1 if folder.format == 1 else 2
    needed = 2 * size(LOG) + copies * size(HISTORY) + _SPARE_BYTES
    if (free := shutil.disk_usage(folder.path).free) < needed:
        raise StoreError(
            f"converting {folder.path} to format {FORMAT} needs {needed / 1e6:.0f} MB of free "
            f"space, and its disk has {free / 1e6:.0f} MB: make room and start again. "
            "The release that wrote it can still open it"
        )


def _convert(folder: Folder, staging: Path) -> None:
    (staging / SEGMENTS).mkdir(parents=True)
    with (
        _connect(folder.path / HISTORY) as old,
        _copy(folder.path / LOG, staging / LOG) as recent,
        _copy(folder.path / HISTORY, staging / HISTORY) as history,
    ):
        for db in (recent, history):
            db.execute("BEGIN")
        # Not by the marker, which the release of format 2 raised before it converted anything.
        if format_1.has_chunks(old):
            format_1.convert(old, recent, history, staging / SEGMENTS)
        for step in STEPS:
            step(Upgrade(recent, history, folder.path, folder.format))
        for db in (recent, history):
            db.commit()
            db.executescript("PRAGMA incremental_vacuum; PRAGMA journal_mode = WAL")
    sync_directory(staging)
    sync_directory(folder.path)


def _connect(path: Path) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(path, isolation_level=None))


def _copy(source: Path, target: Path) -> closing[sqlite3.Connection]:
    """Table by table, since format 1 had larger pages, and its chunks are not wanted."""
    create_database(target)
    with _connect(target) as db:
        db.execute("PRAGMA journal_mode = DELETE")  # A write-ahead log would double the room.
        try:
            db.execute("ATTACH ? AS old", (str(source),))
            db.execute("BEGIN")
            for kind, name, statement in db.execute(
                "SELECT type, name, sql FROM old.sqlite_master WHERE sql IS NOT NULL "
                "AND tbl_name NOT IN ('chunks', 'sqlite_sequence') ORDER BY type != 'table'"
            ).fetchall():
                db.execute(statement)
                if kind == "table":
                    db.execute(f"INSERT INTO main.{name} SELECT * FROM old.{name}")
            if db.execute("SELECT 1 FROM sqlite_master WHERE name = 'sqlite_sequence'").fetchone():
                db.execute("DELETE FROM main.sqlite_sequence")
                db.execute("INSERT INTO main.sqlite_sequence SELECT * FROM old.sqlite_sequence")
            db.commit()
        except sqlite3.Error as error:
            raise StoreError(f"{source.name} cannot be copied: {error}") from None
    return _connect(target)


def _install(staging: Path, path: Path) -> None:
    """If it is cut short, the next start does what is left."""
    for segment in staging.glob(f"{SEGMENTS}/*"):
        segment.replace(path / SEGMENTS / segment.name)
    sync_directory(path / SEGMENTS)
    for name in (LOG, HISTORY):
        if (staging / name).exists():
            for suffix in ("-wal", "-shm", "-journal"):  # They belong to the old database.
                (path / (name + suffix)).unlink(missing_ok=True)
            sync_directory(path)
            (staging / name).replace(path / name)
    sync_directory(path)
    shutil.rmtree(staging)
    sync_directory(path)
