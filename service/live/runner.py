"""One preset's pool in one group, as the event loop uses it."""

import asyncio
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.jit import plain_array
from colonnade.kernels.threads import core_count
from colonnade.service.live.launcher import Launcher
from colonnade.service.live.submission import Submission
from colonnade.service.store.rows import Index, Table, offsets_of, spans, tally
from colonnade.service.types.points import Points, Scores
from colonnade.service.types.problems import invalid
from colonnade.service.workers.proxy import PoolProxy

T = TypeVar("T")
Launched = Callable[[int, float], None]  # Told each launch's points and seconds.

_SNAPSHOT_BYTES = 8 << 20


class Scorable(Protocol):
    """What a launch needs of `Rows`."""

    @property
    def entries(self) -> Table: ...

    @property
    def paused(self) -> NDArray[np.bool_]: ...

    def __len__(self) -> int: ...

    def points(self, slots: NDArray[np.int32], offsets: Index, index: Index) -> Points: ...

    def set_scores(self, index: NDArray[np.int64], scores: Scores) -> None: ...


@dataclass(frozen=True)
class Pace:
    """What suits a device. A launch should take some tens of milliseconds."""

    launch_points: int
    launch_steps: int  # Of one stream, whose steps cannot run side by side.
    least_steps: int  # With fewer, a stream's trip into the cache is not repaid.
    wave_points: int  # To read at once for a restore. A GPU needs thousands of streams in a launch.
    snapshot_points: int  # Replaying this many costs about as much as saving and loading a model.

    @staticmethod
    def of(device: str) -> "Pace":
        if device == "cuda":
            return Pace(1 << 20, 1024, 256, 1 << 22, 16_384)
        return Pace(8192 * core_count(), 1024, 128, 1 << 18, 2048)

    def fits(self, submission: Submission) -> bool:
        """In one launch."""
        points, fields = len(submission), submission.fields
        if points + (len(fields.values) if fields else 0) > self.launch_points:
            return False
        longest = points - len(submission.ids) + 1  # At most.
        if longest > self.launch_steps:
            longest = tally(plain_array(submission.index, np.int32), len(submission.ids)).max()
        return longest <= self.launch_steps


class Runner:
    def __init__(
        self,
        index: int,
        launcher: Launcher,
        model: str,
        shards: int,
        pace: Pace,
        launched: Launched,
    ) -> None:
        self.index = index  # In `Supervisor.pools`.
        self.launcher, self.model, self.shards, self.pace = launcher, model, shards, pace
        self.capacity = launcher.pools[model].capacity
        self.is_free = np.ones(self.capacity, np.bool_)  # By slot.
        self._model_bytes, self._launched = launcher.pools[model].model_bytes, launched

    @property
    def room(self) -> int:
        return int(np.count_nonzero(self.is_free))

    @property
    def snapshots_in_a_call(self) -> int:
        """They hold the group for about as long as a launch."""
        return self.models_in(_SNAPSHOT_BYTES)

    def call(self, work: Callable[[PoolProxy], T], is_long: bool = False) -> asyncio.Future[T]:
        return self.launcher.submit(self.model, work, is_long)

    def models_in(self, size: int) -> int:
        """How many take at least so many bytes."""
        return -(-size // self._model_bytes)

    def launches(
        self, slots: NDArray[np.int32], starts: Index, counts: Index, rows: Scorable, learn: bool
    ) -> Iterator[tuple[Callable[[PoolProxy], None], bool]]:
        """The calls that score in place, for each slot, `counts[i]` rows from `starts[i]` on.

        Each comes with whether it is part of a long job, which short ones may overtake.
        """
        width = 1 + len(rows.entries) // max(len(rows), 1)  # Each field may have a model.
        points = max(self.pace.launch_points // width, 1)
        steps = min(self.pace.launch_steps, points)
        if len(rows) <= steps or (counts.sum() <= points and counts.max(initial=0) <= steps):
            yield partial(self._launch, slots, starts, counts, rows, learn), False
            return
        for streams, skipped, taken in _cut(counts, points, self.pace.least_steps, steps):
            part = slots[streams], starts[streams] + skipped, taken, rows, learn
            yield partial(self._launch, *part), True

    def _launch(
        self,
        slots: NDArray[np.int32],
        starts: Index,
        counts: Index,
        rows: Scorable,
        learn: bool,
        pool: PoolProxy,
    ) -> None:
        began, index = time.perf_counter(), spans(starts, counts)
        points = rows.points(slots, offsets_of(counts), index)
        try:
            scores = pool.score(points, learn)
        except ValueError as error:
            if points.fields is None:  # Only fields can be the sender's fault.
                raise
            raise invalid("value", str(error)) from None
        rows.set_scores(index, scores)
        self._launched(len(index), time.perf_counter() - began)


def _cut(
    counts: Index, points: int, least_steps: int, most_steps: int
) -> Iterator[tuple[Index, int, Index]]:
    """For each launch: its streams, the rows of theirs that are done, and how many each takes."""
    done = 0
    while len(streams := np.flatnonzero(counts > done)):
        steps = min(max(points // len(streams), least_steps), most_steps)
        taken = np.minimum(counts[streams] - done, steps)
        ends = offsets_of(taken)
        first = 0
        while first < len(streams):
            stop = int(ends.searchsorted(ends[first] + points, "right")) - 1
            yield streams[first:stop], done, taken[first:stop]
            first = stop
        done += steps
