"""Every stream, loaded or not, as columns that a whole batch can be looked up in at once."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.presets import PRESETS
from colonnade.service.live.ids import UNKNOWN, Ids, IdTable
from colonnade.service.live.scheduler import Handles
from colonnade.service.live.submission import MAX_ID_BYTES
from colonnade.service.store.catalog import StoredStream
from colonnade.service.store.columns import KEY_MASK
from colonnade.service.store.progress import UNSTARTED
from colonnade.service.store.rows import Index, Table, opaque
from colonnade.service.types import clock
from colonnade.service.types.brief import jit_brief
from colonnade.service.types.problems import Problem, quote
from colonnade.service.types.settings import Settings

__all__ = ["MODELS", "NO_POOL", "UNKNOWN", "Registry"]

NO_POOL = -1
MODELS = tuple(PRESETS)
BRIEF_POINTS = 4096  # So many take about as much room as a snapshot.

# A column each, since a batch makes many passes over its streams, and each wants one or two.
_STATE = {
    "created": np.int64(0),
    "imported": np.int64(0),  # When it was last given another model.
    "covered": np.int64(0),  # The position of its snapshot.
    "saved": np.int64(0),  # When it got that, if that was in this run.
    "seen_offset": np.int64(0),
    "changes": np.int64(0),  # Logged in this run: of settings, resets and marks.
    "pool": np.int32(NO_POOL),
    "slot": np.int32(0),
    "model": np.uint8(0),  # Indexes MODELS.
    "loaded": np.bool_(False),  # Its slot holds its committed state, unless its group is lost.
    "stored": np.bool_(False),  # False until the write that creates it is committed.
    "deleted": np.bool_(False),  # Until its job ends, and the handle is cleared.
    "repeats": np.bool_(False),
    "learns": np.bool_(False),
    "ended": np.bool_(False),  # Its source has said that no more points will come.
    "provisional": np.bool_(False),  # Let into a full pool, and still without a spare slot.
}


class Registry:
    """A stream's handle, from `table`, indexes `settings`, `progress` and `state`.

    An id has a handle while it is a stream's, or a job or the follower needs it. Only the event
    loop changes anything here. The arrays are replaced as they grow.
    """

    def __init__(self, streams: Sequence[StoredStream], progress: Table, last_key: int) -> None:
        self.table = IdTable()
        self._no_settings = Settings.parse({})
        self.settings: list[Settings] = [self._no_settings]
        self.progress: Table = np.full(1, UNSTARTED)
        self.state: dict[str, Table] = {name: np.full(1, blank) for name, blank in _STATE.items()}
        self.damaged: dict[int, Problem] = {}
        self.on_configure: Callable[[Handles, Sequence[Settings]], None] = lambda *_: None
        self._last_key = last_key
        self._spare_keys = np.empty(0, np.int64)  # Of streams that were refused, or never stored.
        handles = self.enter(Ids.of(stream.id for stream in streams))
        self.progress[handles] = progress
        self.adopt(handles, streams)

    def __len__(self) -> int:
        return int(np.count_nonzero(self.state["stored"]))

    def find(self, ids: Sequence[str]) -> Handles:
        """UNKNOWN for those that are no stream's."""
        handles = self.table.find(Ids.of(ids))
        return np.where(self.state["stored"][handles], handles, UNKNOWN)

    def require(self, stream_id: str) -> int:
        if (handle := int(self.find([stream_id])[0])) == UNKNOWN:
            raise Problem(
                404,
                "no_such_stream",
                f"there is no stream {quote(stream_id)}: send it a point, or PUT it",
                "stream",
            )
        return handle

    def unstored(self, handles: Handles) -> Handles:
        return _unstored(self.state["stored"], handles)

    def stored(self) -> Handles:
        return np.flatnonzero(self.state["stored"])

    def key(self, handle: int) -> int:
        return int(self.progress["key"][handle])

    def position(self, handle: int) -> int:
        return int(self.progress["position"][handle])

    def ids_of(self, handles: Index) -> list[str]:
        return self.table.ids(handles).tolist()

    def backlog(self) -> NDArray[np.int64]:
        """For every handle, the points that a replay would take."""
        return np.asarray(self.progress["position"] - self.state["covered"])

    def brief(self) -> NDArray[np.bool_]:
        """For every handle, whether the stream has no snapshot and too few points to earn one."""
        has_none = (self.state["covered"] == 0) & (self.state["imported"] == 0)
        return np.asarray(has_none & (self.progress["position"] < BRIEF_POINTS))

    def idle(self, after: float) -> NDArray[np.bool_]:
        """For every handle, whether the stream has ended or been quiet for `after` seconds."""
        return np.asarray((self.progress["last_arrival"] < clock.ago(after)) | self.state["ended"])

    def active(self, idle_after: float) -> NDArray[np.bool_]:
        """For every handle, whether the stream counts against the pool."""
        return np.asarray(~self.idle(idle_after) & (self.progress["position"] > 0))

    def checkpoint(self) -> Table:
        return opaque(self.progress).take(self.stored()).view(self.progress.dtype)

    def enter(self, ids: Ids) -> Handles:
        """Give each id a handle, but for those whose length no stream's can have."""
        if (known := self.table.recall(ids)) is not None:
            return known
        handles = self.table.find(ids)
        if not handles.all():
            lengths = np.diff(ids.offsets)
            new = np.flatnonzero((handles == UNKNOWN) & (lengths > 0) & (lengths <= MAX_ID_BYTES))
            # First, so that no thread finds a handle that the columns lack.
            if (short := self.table.capacity + len(new) - len(self.settings)) > 0:
                self._grow(max(short, len(self.settings) // 4))
            handles[new] = self.table.add(ids.take(new))
        return handles

    def begin(self, handles: Handles, settings: Sequence[Settings]) -> None:
        """Start new streams, which count only once they are marked as stored."""
        reused = self._spare_keys[: len(handles)]
        stop = self._last_key + 1 + len(handles) - len(reused)
        if stop > KEY_MASK:
            detail = f"this data folder has had {KEY_MASK:,} streams, its limit; start a new one"
            raise Problem(409, "pool_full", detail, "stream")
        self.progress["key"][handles] = np.append(reused, np.arange(self._last_key + 1, stop))
        self._last_key, self._spare_keys = stop - 1, self._spare_keys[len(reused) :]
        self.state["created"][handles] = self.progress["last_arrival"][handles] = clock.now()
        self.configure(handles, settings)

    def entries(self, handles: Handles) -> list[StoredStream]:
        """What the catalog needs of new streams."""
        keys, created = self.progress["key"][handles], self.state["created"][handles]
        settings = map(self.settings.__getitem__, handles.tolist())
        return [*map(StoredStream, keys.tolist(), self.ids_of(handles), created.tolist(), settings)]

    def adopt(self, handles: Handles, streams: Sequence[StoredStream]) -> None:
        """Take on what the catalog holds."""
        for name in ("created", "imported", "covered", "seen_offset"):
            self.state[name][handles] = [getattr(stream, name) for stream in streams]
        self.state["stored"][handles] = True
        last_times, imported = self.progress["last_time"], [s.imported_time for s in streams]
        last_times[handles] = np.maximum(last_times[handles], np.array(imported, np.int64))
        self.configure(handles, [stream.settings for stream in streams])

    def configure(self, handles: Handles, settings: Sequence[Settings]) -> None:
        for handle, own in zip(handles.tolist(), settings, strict=True):
            self.settings[handle] = own
        self.state["repeats"][handles] = [own.repeated_timestamps for own in settings]
        self.state["learns"][handles] = [own.learning for own in settings]
        self.state["model"][handles] = [MODELS.index(own.model) for own in settings]
        self.on_configure(handles, settings)

    def mark_deleted(self, handles: Handles) -> None:
        self.state["stored"][handles], self.state["deleted"][handles] = False, True

    def clear(self, handles: Handles) -> None:
        """A deleted stream's key is never used again, since its points may still be on disk."""
        keys = self.progress["key"][handles]
        if len(spare := keys[(keys > 0) & ~self.state["deleted"][handles]]):
            self._spare_keys = np.append(np.sort(spare), self._spare_keys)
        for handle in handles.tolist():
            self.settings[handle] = self._no_settings
            self.damaged.pop(handle, None)
        self.progress[handles] = UNSTARTED
        for name, blank in _STATE.items():
            self.state[name][handles] = blank

    def _grow(self, extra: int) -> None:
        self.settings += [self._no_settings] * extra
        unstarted = opaque(UNSTARTED.reshape(1)).repeat(extra)
        self.progress = np.concatenate([opaque(self.progress), unstarted]).view(UNSTARTED.dtype)
        for name, blank in _STATE.items():
            self.state[name] = np.append(self.state[name], np.full(extra, blank))


@jit_brief
def _unstored(is_stored: NDArray[np.bool_], handles: Handles) -> Handles:
    found, count = np.empty_like(handles), 0
    for handle in handles:
        found[count] = handle
        count += not is_stored[handle]
    return found[:count]
