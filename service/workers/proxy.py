"""An engine whose models live in a group's workers."""

from dataclasses import replace
from operator import itemgetter
from time import perf_counter
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.engine import Activity, Batch, check_slot
from colonnade.kernels.shape import ModelShape, Shard
from colonnade.kernels.state import ModelState
from colonnade.kernels.untrained import check_seed
from colonnade.service.detect.device import batches
from colonnade.service.detect.device.program import DeviceProgram
from colonnade.service.types.points import Points, Scores
from colonnade.service.workers import scoring
from colonnade.service.workers.wire import RESET, Message

if TYPE_CHECKING:
    from colonnade.service.workers.group import Group

# Enough to keep the workers busy while the next model is read and checked.
_LOADS_IN_FLIGHT = 8


class RemoteEngine:
    """Checks every argument here, since an error inside a worker fails its whole group."""

    def __init__(self, group: "Group", pool: int, shape: ModelShape, capacity: int) -> None:
        self.shape, self.capacity = shape, capacity
        self._group, self._pool = group, pool
        self.can_score = group.can_score

    def clear(self, slot: int, seed: int) -> None:
        check_slot(slot, self.capacity)
        check_seed(seed)
        self._group.queue_edit(self._pool, slot, seed)

    def reset(self, slot: int) -> None:
        check_slot(slot, self.capacity)
        self._group.queue_edit(self._pool, slot, RESET)

    def trim(self, models: int) -> None:
        with self._group.connection(self._pool) as hub:
            hub.ask(Message("trim", {"pool": self._pool, "models": models}))

    def run(
        self, batch: Batch, *, active_columns: bool = False, active_cells: bool = False
    ) -> Activity:
        began = perf_counter()
        batch.check(self.shape, self.capacity)
        fields = {
            "pool": self._pool,
            "active_columns": active_columns,
            "active_cells": active_cells,
        }
        with self._group.connection(self._pool) as hub:
            if len(hub.workers) > 1:
                hub.collect()  # Ranks wait for one another with a deadline, so they start together.
            ask = hub.ask if active_columns or active_cells else hub.ask_directly
            arrays = ask(Message("run", fields, vars(batch)))[0].arrays
        self._group.run_seconds += perf_counter() - began
        return Activity(**arrays)

    def score(self, program: DeviceProgram, models: NDArray[np.int32], points: Points) -> Scores:
        """Plain numbers, from encoding to judging. Only if it `can_score`."""
        began, out = perf_counter(), batches.blank_scores(points.values.shape)
        with self._group.connection(self._pool) as hub:
            for first in range(0, len(models), scoring.MOST_STREAMS):
                streams = slice(first, first + scoring.MOST_STREAMS)
                offsets = points.offsets[first : streams.stop + 1]
                rows = slice(offsets[0], offsets[-1])
                columns = offsets - rows.start, points.timestamps[rows], points.values[rows]
                own = Points(points.slots[streams], *columns)
                results = batches.map_scores(out, itemgetter(rows))
                scoring.ask(hub, self._pool, program, models[streams], own, results)
        self._group.run_seconds += perf_counter() - began
        return out

    def export(self, slot: int) -> ModelState:
        check_slot(slot, self.capacity)
        with self._group.connection(self._pool) as hub:
            replies = hub.ask(Message("export", {"pool": self._pool, "slot": int(slot)}))
        return join_shards([ModelState.from_tensors(reply.arrays) for reply in replies])

    def load(self, slot: int, state: ModelState) -> None:
        """Returns before the state has left, so its arrays must not be changed afterwards."""
        check_slot(slot, self.capacity)
        state.check(self.shape)
        fields = {"pool": self._pool, "slot": int(slot)}
        with self._group.connection(self._pool) as hub:
            hub.collect(_LOADS_IN_FLIGHT)
            for worker in hub.workers:
                tensors = self._thinned(state, worker.ranks).tensors()
                hub.post(worker, Message("load", fields, tensors))

    def close(self) -> None:
        """A group's pools are given back together."""
        self._group.close()

    def _thinned(self, state: ModelState, ranks: range) -> ModelState:
        """The model without other ranks' segments, so that each segment travels once."""
        shards = self._group.shards
        if len(ranks) == shards:
            return state
        first, last = (Shard(ranks[end], shards).columns(self.shape) for end in (0, -1))
        part = state.part(range(first.start, last.stop))
        counts = np.zeros_like(state.segment_counts)
        counts[first.start : last.stop] = part.segment_counts
        return replace(
            state,
            segment_counts=counts,
            segment_cells=part.segment_cells,
            segment_stamps=part.segment_stamps,
            sources=part.sources,
            permanences=part.permanences,
        )


def join_shards(shards: list[ModelState]) -> ModelState:
    return shards[0] if len(shards) == 1 else ModelState.join(shards)
