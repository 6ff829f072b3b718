"""Reads the streams' progress at start-up, and checks that the two databases agree."""

import logging
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from colonnade.service.store import batches, catalog, marks
from colonnade.service.store.batches import Logged
from colonnade.service.store.errors import StoreError
from colonnade.service.store.folder import HISTORY, LOG
from colonnade.service.store.progress import UNSTARTED, advance
from colonnade.service.store.rows import Index, Table
from colonnade.service.store.segments import Segments
from colonnade.service.types.problems import quote

log = logging.getLogger("colonnade")


@contextmanager
def reading_from(path: Path) -> Iterator[None]:
    """So that whatever is wrong with a row is said with the name of its file."""
    try:
        yield
    except (sqlite3.DatabaseError, ValueError, TypeError, LookupError) as error:
        if isinstance(error, StoreError) and str(path.parent) in str(error):
            raise
        raise StoreError(f"cannot open {path}: {error}") from None


def accept_loss(
    recent: sqlite3.Connection, followed: int, checkpoint: Table, history: Segments
) -> None:
    """Let the log go on from behind history.db, once its user has deleted its witness."""
    if (dropped := marks.read_dropped(recent)) is not None and followed > max(
        dropped, batches.last_id(recent)
    ):
        log.warning("%s has lost its newest commits; the streams go on without them", LOG)
        recent.execute("DELETE FROM dropped")
    highest = max(checkpoint["key"].max(initial=0), history.bounds["last_key"].max(initial=0))
    catalog.reserve_keys(recent, int(highest))


def check_marks(folder: Path, recent: sqlite3.Connection, compacted: int, followed: int) -> None:
    """The log must hold every batch that history.db lacks, and reach the last that it has seen."""
    if (dropped := marks.read_dropped(recent)) is None:
        return
    if dropped > min(compacted, followed):
        raise _behind(folder, HISTORY, f"it ends before batch {dropped}, which {LOG} has let go")
    if followed > max(dropped, batches.last_id(recent)):
        raise _behind(folder, LOG, f"it ends before batch {followed}, which {HISTORY} has seen")


class Tally:
    """Adds the log's batches to the checkpoint. Each stream's points must follow on."""

    def __init__(
        self, folder: Path, streams: list[catalog.StoredStream], last_key: int, checkpoint: Table
    ) -> None:
        """The streams must be in order of key."""
        if checkpoint["key"].max(initial=0) > last_key:
            raise _behind(folder, LOG, f"it lacks streams that {HISTORY} has")
        self._folder, self._streams = folder, streams
        self._keys = np.array([stream.key for stream in streams], np.int64)
        # The last record takes the points of streams that have since been deleted.
        self._progress = np.full(len(streams) + 1, UNSTARTED)
        self._progress["key"][:-1] = self._keys
        self._progress[self._places(checkpoint["key"])] = checkpoint

    def add(self, batch: Logged) -> None:
        records, offsets = batch.rows.records, batch.rows.runs()
        owners = self._places(records["key"][offsets[:-1]])
        is_gap = self._progress["position"][owners] != records["position"][offsets[:-1]]
        if (is_gap := is_gap & (owners < len(self._keys))).any():
            raise self._lacking(int(owners[is_gap.argmax()]))
        advance(self._progress, owners, offsets, records.words, batch.arrived)

    def finish(self) -> Table:
        progress, streams = self._progress[:-1], self._streams
        covered = np.array([stream.covered for stream in streams], np.int64)
        if (is_short := covered > progress["position"]).any():
            raise self._lacking(int(is_short.argmax()))
        touched = np.array([max(stream.created, stream.imported) for stream in streams], np.int64)
        progress["last_arrival"] = np.maximum(progress["last_arrival"], touched)
        return progress

    def _places(self, keys: Index) -> Index:
        found = self._keys.searchsorted(keys)
        return np.where(self._progress["key"][found] == keys, found, len(self._keys))

    def _lacking(self, place: int) -> StoreError:
        stream = quote(self._streams[place].id)
        return _behind(self._folder, HISTORY, f"it lacks earlier points of {stream}")


def _behind(folder: Path, name: str, sign: str) -> StoreError:
    return StoreError(
        f"{folder / name} has lost commits, or is from another time than the rest of the folder: "
        f"{sign}. No file was deleted. Restore a backup"
    )
