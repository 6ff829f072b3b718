"""Decides which jobs may start: those that share a stream or a key go in the order of arrival."""

from dataclasses import dataclass, field
from itertools import count

import numpy as np
from numpy.typing import NDArray

from colonnade.service.live.ids import UNKNOWN
from colonnade.service.types.brief import jit_brief

Handles = NDArray[np.int64]


@dataclass(eq=False, kw_only=True)
class Job:
    handles: Handles
    key: str | None = None  # An idempotency key.
    is_long: bool = False  # It takes more than one launch, or waits for a job that does.
    ticket: int = 0
    waiting_for: int = 0
    followers: list["Job"] = field(default_factory=list)


class Scheduler:
    """A job waits only for earlier ones, so none can deadlock or starve."""

    def __init__(self) -> None:
        self.jobs: dict[int, Job] = {}  # The unfinished ones, by ticket, oldest first.
        self._tickets = count(1)
        self._last = np.zeros(1, np.int64)  # By handle: the ticket of its latest job.
        self._spared = np.zeros(1, np.int64)  # Likewise, of a job that does not use its model.
        self._last_by_key: dict[str, Job] = {}
        self._ready: list[Job] = []

    def add(self, job: Job) -> None:
        if (needed := _highest(job.handles) + 1) > len(self._last):
            self._last, self._spared = np.pad([self._last, self._spared], [(0, 0), (0, needed)])
        earlier = set(self.holders(job.handles))
        if job.key is not None:
            earlier.update(filter(None, [self._last_by_key.get(job.key)]))
            self._last_by_key[job.key] = job
        job.ticket, job.waiting_for = next(self._tickets), len(earlier)
        job.is_long |= any(other.is_long for other in earlier)
        self.jobs[job.ticket] = job
        _take_last_place(self._last, job.handles, job.ticket)
        for other in earlier:
            other.followers.append(job)
        if not earlier:
            self._ready.append(job)

    def take_ready(self) -> list[Job]:
        ready, self._ready = self._ready, []
        return ready

    def finish(self, job: Job) -> None:
        del self.jobs[job.ticket]
        if job.key is not None and self._last_by_key[job.key] is job:
            del self._last_by_key[job.key]
        for follower in job.followers:
            follower.waiting_for -= 1
            if not follower.waiting_for:
                self._ready.append(follower)
        job.followers = []

    def holders(self, handles: Handles) -> list[Job]:
        """The jobs that a new one for these streams would wait for."""
        if not self.jobs:
            return []
        found = sorted({*_recent_tickets(self._last, handles, next(iter(self.jobs))).tolist()})
        return [self.jobs[ticket] for ticket in found if ticket in self.jobs]

    def tickets(self, handles: Handles) -> Handles:
        """Of each stream's latest job, finished or not."""
        if handles.max(initial=0) >= len(self._last):
            handles = np.where(handles < len(self._last), handles, UNKNOWN)
        return self._last[handles]

    def spare(self, job: Job, handles: Handles) -> None:
        """The job keeps its place in these streams' line, but does not use their models."""
        self._spared[handles[self._last[handles] == job.ticket]] = job.ticket

    def is_busy(self, handles: Handles) -> NDArray[np.bool_]:
        return np.isin(self.tickets(handles), list(self.jobs))

    def may_use_model(self, handles: Handles) -> NDArray[np.bool_]:
        """Whether a job holds each, and has not spared it."""
        is_spared = self._spared.take(handles, mode="clip") == self.tickets(handles)
        return np.asarray(self.is_busy(handles) & ~is_spared)

    def is_held_long(self, handles: Handles) -> NDArray[np.bool_]:
        return np.isin(self.tickets(handles), [n for n, job in self.jobs.items() if job.is_long])


@jit_brief
def _highest(handles: Handles) -> int:
    return int(handles.max()) if len(handles) else 0


@jit_brief
def _take_last_place(last: Handles, handles: Handles, ticket: int) -> None:
    for handle in handles:
        last[handle] = ticket
    last[UNKNOWN] = 0


@jit_brief
def _recent_tickets(last: Handles, handles: Handles, oldest: int) -> Handles:
    """Those of these streams from `oldest` on. Neighbours that share one give it once."""
    found, count = np.empty_like(handles), 0
    for handle in handles:
        ticket = last[handle] if handle < len(last) else 0
        if ticket >= oldest and not (count and found[count - 1] == ticket):
            found[count], count = ticket, count + 1
    return found[:count]
