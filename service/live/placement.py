"""Gives streams their slots. A stream's state is always on disk, so unloading one costs nothing."""

import asyncio
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.jit import plain_array
from colonnade.service.detect.model_slots import NoRoom
from colonnade.service.live.registry import MODELS, NO_POOL, Registry
from colonnade.service.live.runner import Runner, Scorable
from colonnade.service.live.scheduler import Handles, Scheduler
from colonnade.service.live.supervisor import Supervisor
from colonnade.service.store.rows import Index
from colonnade.service.types import clock
from colonnade.service.types.brief import jit_brief, pick
from colonnade.service.types.problems import Problem
from colonnade.service.workers.proxy import PoolProxy

T = TypeVar("T")

# In a rollout, new pods report before the old ones end, so for a while a fleet is up to double.
SURGE = 2
PROVISIONAL_SECONDS = 600
_RUNS_A_POOL = 64
_FULL_RUN = 4096  # A GPU takes as long over fewer streams, so a pool with room gets so many.


class Demand(NamedTuple):
    """Of the job that wants slots."""

    streams: int = 1  # All that it holds.
    may_surge: bool = False


@dataclass
class Unplaced:
    refused: dict[int, Problem] = field(default_factory=dict)  # By handle.
    # These have a claim, but must wait for the slots of other streams of the same job.
    deferred: Handles = field(default_factory=lambda: np.empty(0, np.int64))


class Placement:
    def __init__(
        self, registry: Registry, groups: Supervisor, scheduler: Scheduler, idle_after: float
    ) -> None:
        self.unloads = 0
        self._registry, self._groups, self._scheduler = registry, groups, scheduler
        self._idle_after = idle_after

    def place(self, handles: Handles, demand: Demand) -> Unplaced:
        """Find a slot for each of these streams that has none, or whose group is lost."""
        left = Unplaced()
        for model, unplaced, homes in self._unplaced(handles):
            if not homes:
                if model in self._groups.plan.specs[0].presets:
                    self._groups.check_none_awaited()
                left.refused |= dict.fromkeys(unplaced.tolist(), unserved(model))
            elif len(rest := self._settle(unplaced, homes, demand)):
                self._registry.state["pool"][rest] = NO_POOL
                has_claim = self._has_claim(rest)
                full = self._full(sum(pool.capacity for pool in homes), demand)
                left.refused |= dict.fromkeys(rest[~has_claim].tolist(), full)
                left.deferred = np.concatenate([left.deferred, rest[has_claim]])
        return left

    def reserve(self, handles: Handles) -> None:
        """As `place`, but only for as many of the first as there are free slots."""
        for _, unplaced, homes in self._unplaced(handles):
            self._deal(unplaced, homes)

    def release(self, handles: Handles) -> None:
        state = self._registry.state
        for pool, members in self.split(handles):
            if not pool.launcher.refusal:
                pool.is_free[slots := state["slot"][handles[members]]] = True
                # It fails only if the group does, which loses them too.
                releasing = pool.call(partial(PoolProxy.release, slots=slots))
                releasing.add_done_callback(asyncio.Future.exception)
        state["pool"][handles] = NO_POOL
        self.invalidate(handles)

    def invalidate(self, handles: Handles) -> None:
        """Their slots no longer hold their committed state."""
        self._registry.state["loaded"][handles] = False

    def loaded(self, handles: Index) -> NDArray[np.bool_]:
        state = self._registry.state
        is_serving = self._groups.is_serving[state["pool"][handles]]
        return np.asarray(state["loaded"][handles] & is_serving)

    def split(self, handles: Handles) -> Iterator[tuple[Runner, Index]]:
        """Each pool that holds some of these streams, or did until it was lost, and which."""
        pools, homes = self._groups.pools, self._registry.state["pool"]
        order, edges = _by_pool(pick(homes, plain_array(handles, np.int64)), len(pools))
        for pool, (first, stop) in zip(tuple(pools), pairwise(edges.tolist()), strict=True):
            if first < stop:
                yield pool, order[first:stop]

    async def score(
        self,
        pool: Runner,
        slots: Index,
        starts: Index,
        counts: Index,
        rows: Scorable,
        has_claim: bool = False,
    ) -> None:
        """Score in place, for each slot, `counts[i]` of the rows from `starts[i]` on."""
        for some, firsts, lengths, learn in stretches(starts, counts, rows.paused):
            work = plain_array(slots[some], np.int32), firsts, lengths, rows, learn
            for launch, is_long in pool.launches(*work):
                await self.call(pool, launch, is_long, has_claim)

    async def call(
        self, pool: Runner, work: Callable[[PoolProxy], T], is_long: bool, has_claim: bool
    ) -> T:
        """Unload idle streams until the models fit, and for those with a claim active ones too.

        Raises NoRoom once there are none left.
        """
        while True:
            try:
                return await pool.call(work, is_long)
            except NoRoom as error:
                pool.launcher.check()
                homes = [each for each in self._groups.serving if each.launcher is pool.launcher]
                count = pool.models_in(error.lacking)
                if not (
                    self._unload(homes, count, only_idle=True)
                    or (has_claim and self._unload(homes, count, only_idle=False))
                ):
                    raise

    def _unplaced(self, handles: Handles) -> Iterator[tuple[str, Handles, list[Runner]]]:
        """For each preset: those of these streams that need a slot, and the pools that serve it."""
        state = self._registry.state
        handles = handles[~self._groups.is_serving[state["pool"][handles]]]
        models = state["model"][handles]
        for code in np.unique(models).tolist():
            homes = [pool for pool in self._groups.serving if pool.model == MODELS[code]]
            yield MODELS[code], handles[models == code], homes

    def _settle(self, unplaced: Handles, homes: list[Runner], demand: Demand) -> Handles:
        """Make room for these streams, as far as they may have it. Returns those left over."""
        self._unload(homes, len(unplaced) - _room(homes), only_idle=True)
        if _room(homes) < len(unplaced):
            self._groups.check_none_awaited()
            unplaced = self._evict_for(unplaced, homes, demand)
        else:
            self._registry.state["provisional"][unplaced] = False
        return self._deal(unplaced, homes)

    def _deal(self, unplaced: Handles, homes: list[Runner]) -> Handles:
        """Give the free slots to the first of these streams. Returns the rest.

        The pool with the fewest streams for each shard takes a run of them, and so on. Streams
        that began together are written together and lie together on disk, so runs keep a group's
        launches large, and spare it the others' blocks when it restores.
        """
        state, rooms = self._registry.state, {pool: pool.room for pool in homes}
        taking, rest = np.split(unplaced, [sum(rooms.values())])
        taking = taking[np.argsort(self._registry.progress["key"][taking], kind="stable")]
        while len(taking):
            pool = min(
                (pool for pool in homes if rooms[pool]),
                key=lambda pool: (pool.capacity - rooms[pool] + 1) / pool.shards,
            )
            length = max(pool.capacity // _RUNS_A_POOL, 1) if len(homes) > 1 else len(taking)
            if pool.capacity >= 4 * _FULL_RUN:
                length = max(length, _FULL_RUN)
            run, taking = np.split(taking, [min(length, rooms[pool])])
            slots = np.flatnonzero(pool.is_free)[: len(run)]
            state["pool"][run], state["slot"][run], state["loaded"][run] = pool.index, slots, False
            pool.is_free[slots] = False
            rooms[pool] -= len(run)
        return rest

    def _evict_for(self, unplaced: Handles, homes: list[Runner], demand: Demand) -> Handles:
        """Unload active streams for those with a claim. Returns all, the best claims first.

        A stream that has begun has a claim. New ones have one only in a surge, provisionally, and
        lose it unless others end in time.
        """
        registry, state = self._registry, self._registry.state
        capacity, spare = sum(pool.capacity for pool in homes), _room(homes)
        alike = state["model"] == MODELS.index(homes[0].model)
        active = np.flatnonzero(registry.active(self._idle_after) & alike)
        provisional = active[state["provisional"][active]]
        vacancies = max(capacity - len(active) + len(provisional), 0)
        oldest_first = provisional[np.argsort(state["created"][provisional])]
        state["provisional"][oldest_first[:vacancies]] = False

        is_new, has_claim = registry.progress["position"][unplaced] == 0, self._has_claim(unplaced)
        known, new = unplaced[has_claim], unplaced[is_new]
        surge = max(SURGE * capacity - len(active), 0) if demand.may_surge else 0
        entitled = len(known) + min(len(new), surge)
        self._unload(homes, entitled - spare, only_idle=False)
        if _room(homes) < entitled and demand.streams <= capacity:
            raise all_held()
        state["provisional"][new[max(spare - len(known), 0) :]] = True
        return np.concatenate([known, new, unplaced[~is_new & ~has_claim]])

    def _has_claim(self, handles: Handles) -> NDArray[np.bool_]:
        state = self._registry.state
        is_late = state["created"][handles] < clock.ago(PROVISIONAL_SECONDS)
        has_begun = self._registry.progress["position"][handles] > 0
        return np.asarray(has_begun & ~(state["provisional"][handles] & is_late))

    def _unload(self, homes: list[Runner], count: int, only_idle: bool) -> int:
        """Returns how many it could.

        Of idle streams the quietest go. Of active ones the youngest do, which are the cheapest
        to load again; the quietest would be the very ones whose points come next.
        """
        if count <= 0:
            return 0
        registry = self._registry
        eligible = np.isin(registry.state["pool"], [pool.index for pool in homes])
        if only_idle:
            eligible &= registry.idle(self._idle_after)
        handles = np.flatnonzero(eligible)
        handles = handles[~self._scheduler.may_use_model(handles)]
        ranks = registry.progress["last_arrival" if only_idle else "position"][handles]
        leaving = handles[np.argsort(ranks, kind="stable")[:count]]
        self.unloads += len(leaving)
        self.release(leaving)
        return len(leaving)

    def _full(self, capacity: int, demand: Demand) -> Problem:
        if demand.streams > capacity:
            return pool_full(
                f"this request has {demand.streams:,} streams, new ones among them, and the pool "
                f"has {capacity:,} slots. Send fewer new streams at a time"
            )
        return pool_full(
            f"the pool is full: all {capacity:,} slots hold streams in use. Delete a stream, "
            f"wait until one has been idle for {self._idle_after:g} s (--idle-after)"
        )


@jit_brief
def _by_pool(homes: Index, pools: int) -> tuple[Index, Index]:
    """The places of the streams that have a pool, sorted by it; and where each pool's begin."""
    counts = np.zeros(pools + 1, np.int64)
    for home in homes:
        counts[home + 1] += home != NO_POOL
    edges = np.cumsum(counts)
    order, filled = np.empty(edges[pools], np.int64), edges.copy()
    for place, home in enumerate(homes):
        if home != NO_POOL:
            order[filled[home]] = place
            filled[home] += 1
    return order, edges


def stretches(
    starts: Index, counts: Index, paused: NDArray[np.bool_]
) -> Iterator[tuple[Index | slice, Index, Index, bool]]:
    """Cuts runs where a pause begins or ends. Yields streams, starts, counts and if they learn."""
    if not paused.any():
        yield slice(None), starts, counts, True
        return
    edges = np.append(np.flatnonzero(paused[1:] != paused[:-1]) + 1, len(paused))
    starts, stops, learn = starts.copy(), starts + counts, True
    while len(left := np.flatnonzero(starts < stops)):
        if len(some := left[paused[starts[left]] != learn]):
            ends = np.minimum(edges[edges.searchsorted(starts[some], "right")], stops[some])
            yield some, starts[some], ends - starts[some], learn
            starts[some] = ends
        learn = not learn


def _room(pools: list[Runner]) -> int:
    return sum(pool.room for pool in pools)


def pool_full(cause: str) -> Problem:
    detail = f"{cause}, or give the server more room (--max-streams, --memory, --groups)"
    return Problem(409, "pool_full", detail, "stream")


def no_memory(error: NoRoom) -> Problem:
    return pool_full(
        f"streams in use hold the memory for models, and {error.lacking:,} bytes more are needed. "
        "Delete a stream, wait until one is idle"
    )


def all_held() -> Problem:
    return Problem(503, "busy", "other requests hold the room for models; send this one again")


def unserved(model: str) -> Problem:
    return Problem(
        409,
        "model_not_served",
        f"this server has no pool for the model {model!r}: add it to --models",
        "model",
    )
