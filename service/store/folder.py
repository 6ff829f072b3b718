"""The data folder: its layout, its format version, and the lock that keeps it to one server."""

import fcntl
import json
import os
import shutil
from contextlib import suppress
from pathlib import Path

from colonnade.service.atomic import sync_directory, write_atomically
from colonnade.service.store import witness
from colonnade.service.store.database import create_database
from colonnade.service.store.errors import StoreError

FORMAT = 3
MARKER = "colonnade.json"
LOG = "log.db"
HISTORY = "history.db"
SNAPSHOTS, SEGMENTS, BATCHES = DIRECTORIES = "snapshots", "segments", "batches"
UNCLAIMED = "unclaimed"
_NEW_MARKER = MARKER + ".new"
_MARKER_TEXT = json.dumps({"format": FORMAT}).encode() + b"\n"


def check_format(path: Path) -> int:
    """The folder's format, or a StoreError if this release cannot open it. Changes nothing."""
    try:
        version = int(json.loads((path / MARKER).read_bytes())["format"])
    except (OSError, ValueError, TypeError, KeyError):
        raise StoreError(
            f"{path} is not a Colonnade data folder: {MARKER} is missing or unreadable"
        ) from None
    if version < FORMAT and (path / f"{LOG}{witness.SUFFIX}").exists():
        raise StoreError(f"{path / MARKER} is damaged: it says format {version}, not {FORMAT}")
    if version > FORMAT:
        raise StoreError(
            f"{path} has format {version}, and this release reads up to {FORMAT}: upgrade "
            "Colonnade. The folder was not changed"
        )
    for name in (LOG, HISTORY):
        if not (path / name).exists():
            raise StoreError(f"{path / name} is missing: restore the folder from a backup")
        if not (path / name).stat().st_size:
            raise StoreError(f"{path / name} is empty: restore the folder from a backup")
    return version


class Folder:
    """Holds the lock until it is closed or the process ends."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.scratch = path / "scratch"
        if path.is_file():
            raise StoreError(f"{path} is a file: --data-dir must name a folder")
        path.mkdir(parents=True, exist_ok=True)
        self._lock = os.open(path, os.O_RDONLY)
        try:
            self._claim()
        except BaseException:
            self.close()
            raise

    def _claim(self) -> None:
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StoreError(
                f"another server is using {self.path}: stop it, or choose another --data-dir"
            ) from None
        if self._is_new():
            sync_directory(self.path.absolute().parent)
            # The marker gets its name last, so a folder that has it is never short of a database.
            marker = self.path / _NEW_MARKER
            write_atomically(marker, _MARKER_TEXT)
            sync_directory(self.path)
            for name in (LOG, HISTORY):
                create_database(self.path / name)
                witness.seal(self.path / name)
            sync_directory(self.path)
            marker.replace(self.path / MARKER)
        self.format = check_format(self.path)
        for name in DIRECTORIES:
            (self.path / name).mkdir(exist_ok=True)
        shutil.rmtree(self.scratch, ignore_errors=True)
        self.scratch.mkdir()
        sync_directory(self.path)

    def raise_format(self) -> None:
        write_atomically(self.path / MARKER, _MARKER_TEXT)
        sync_directory(self.path)
        self.format = FORMAT

    def _is_new(self) -> bool:
        """Whether nothing is here that the server would overwrite or delete."""
        names = set(os.listdir(self.path))
        databases = () if _NEW_MARKER in names else (LOG, HISTORY)
        return names.isdisjoint((MARKER, *DIRECTORIES, self.scratch.name, *databases))

    def size(self) -> int:
        total = 0
        for directory in (self.path, *(self.path / name for name in DIRECTORIES)):
            for entry in os.scandir(directory):
                with suppress(FileNotFoundError):
                    total += entry.stat().st_size if entry.is_file() else 0
        return total

    def close(self) -> None:
        os.close(self._lock)
