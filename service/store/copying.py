"""A copy of the data folder for a backup, and the search for damage in it."""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np

from colonnade.service.store import batches, catalog, witness
from colonnade.service.store.blobs import is_sound
from colonnade.service.store.errors import StoreError
from colonnade.service.store.folder import BATCHES, HISTORY, LOG, MARKER, SNAPSHOTS
from colonnade.service.store.losses import Losses
from colonnade.service.store.pages import Pages
from colonnade.service.store.segments import Segments
from colonnade.service.store.snapshots import SnapshotFiles


class View(NamedTuple):
    """A database as of one commit."""

    db: sqlite3.Connection
    checksum: int  # That its pages should have.


class Damage(NamedTuple):
    causes: list[str]  # Each names a file.
    snapshots: list[int]  # The keys of the streams whose snapshots are among them.


def finish_copy(source: Path, log: View, history: View, found: Segments, target: Path) -> Damage:
    """`target` already has the files that the views name, `found` among them. Reads them all."""
    shutil.copyfile(source / MARKER, target / MARKER)
    copies = (LOG, log), (HISTORY, history)
    if unsound := [name for name, view in copies if not _copy_database(view, target / name)]:
        return Damage([f"{name} fails its checksum" for name in unsound], [])
    snapshots, stored = dict(_check_snapshots(log.db, target)), catalog.keys(log.db)
    for segment in found.all:
        segment.read_all()
    causes = [*snapshots.values(), *_check_batches(log.db, target)]
    return Damage(causes + Losses(found).causes(np.array(stored, np.int64)), list(snapshots))


def _copy_database(view: View, path: Path) -> bool:
    """Returns whether it is sound. If it is not, the copy will be refused too."""
    with closing(sqlite3.connect(path)) as copy:
        view.db.backup(copy)
    witness.seal(path, view.checksum)
    return Pages(path).checksum == view.checksum


def _check_snapshots(log: sqlite3.Connection, folder: Path) -> Iterator[tuple[int, str]]:
    files = SnapshotFiles(folder / SNAPSHOTS, ())
    for key, name in catalog.snapshots_of(log, catalog.keys(log)).items():
        try:
            files.read(name)
        except StoreError as error:
            yield key, str(error)


def _check_batches(log: sqlite3.Connection, folder: Path) -> Iterator[str]:
    for name in batches.file_names(log):
        if not (path := folder / BATCHES / name).exists():
            yield f"{BATCHES}/{name} is missing"
        elif not is_sound(path.read_bytes()):
            yield f"{BATCHES}/{name} fails its checksum"
