"""Maintenance windows: when they hold, and for which streams."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property, reduce
from operator import or_
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from colonnade.service.query.streams import by_re2
from colonnade.service.store.history import EARLIEST, LATEST
from colonnade.service.store.rows import Index
from colonnade.service.types.clock import SECOND
from colonnade.service.types.labels import Selector
from colonnade.service.types.scopes import Scope, ScopeIndex, members
from colonnade.service.types.settings import duration_seconds

_DAY_SECONDS = 86_400
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_MOMENTS_KEPT, _MASKS_KEPT = 4, 200_000
_LOOK_BACK_SECONDS = 3600  # Points are a little older than the clock, so a moment reaches back.


@dataclass(frozen=True)
class MaintenanceWindow:
    """Stored as JSON, so the names are part of the data format. Times are in microseconds."""

    id: int
    start: int
    end: int  # Of its first occurrence.
    match: str | None = None
    stream: str | None = None
    streams: list[str] | None = None
    every: str | None = None
    time_zone: str = "UTC"
    until: int | None = None
    pause_learning: bool = False
    comment: str | None = None
    added: int = 0

    @cached_property
    def scope(self) -> Scope | None:
        """None for a window with `streams`."""
        return None if self.streams else Scope(Selector.parse(self.match or "{}"), self.stream)

    def occurrence(self, time: int) -> tuple[int, int] | None:
        """The start and end of the first that is not over by then."""
        if self.every is None:
            return (self.start, self.end) if time < self.end else None
        every = duration_seconds(self.every)
        number = max((time - self.end) // (every * SECOND), 0)
        while (start := self._start_of(number, every)) + self.end - self.start <= time:
            number += 1
        end = min(start + self.end - self.start, LATEST if self.until is None else self.until)
        return (start, end) if max(start, time) < end else None

    def holds(self, time: int) -> bool:
        return (found := self.occurrence(time)) is not None and found[0] <= time

    def around(self, time: int) -> tuple[int, int, bool]:
        """A span with that time in it, and whether it holds throughout the span or not at all."""
        every = duration_seconds(self.every) if self.every else _LOOK_BACK_SECONDS
        since = time - min(every, _LOOK_BACK_SECONDS) * SECOND
        while (found := self.occurrence(since)) and found[1] <= time:
            since = found[1]
        start, end = found or (LATEST, LATEST)
        return (start, end, True) if start <= time else (since, start, False)

    def covers(self, times: Index) -> NDArray[np.bool_]:
        """Whether it holds at each of these times, which are in order."""
        inside, place = np.zeros(len(times), np.bool_), 0
        while place < len(times) and (found := self.occurrence(int(times[place]))):
            first, place = times.searchsorted(found)
            inside[first:place] = True
        return inside

    def _start_of(self, number: int, every: int) -> int:
        """Whole days keep the time on the zone's clock when it changes for the summer."""
        if every % _DAY_SECONDS or not number:
            return self.start + number * every * SECOND
        first = (_EPOCH + self.start * _MICROSECOND).astimezone(ZoneInfo(self.time_zone))
        return (first + timedelta(seconds=number * every) - _EPOCH) // _MICROSECOND


class Moment:
    """The windows that hold from `start` until `end`. `stream in moment` says if it is muted."""

    def __init__(self, schedule: "Schedule", time: int) -> None:
        self.start, self.end, self.mask, self._schedule = EARLIEST, LATEST, 0, schedule
        for place, window in enumerate(schedule.windows):
            start, end, holds = window.around(time)
            self.start, self.end = max(self.start, start), min(self.end, end)
            self.mask |= holds << place

    def __contains__(self, stream: str) -> bool:
        return self.mutes([stream])[0]

    def mutes(self, streams: Sequence[str]) -> list[bool]:
        if not self.mask:
            return [False] * len(streams)
        return [bool(mask & self.mask) for mask in self._schedule.masks(streams)]

    def windows_of(self, streams: Sequence[str]) -> list[list[MaintenanceWindow]]:
        masks, windows = self._schedule.masks(streams), self._schedule.windows
        return [[windows[place] for place in members(mask & self.mask)] for mask in masks]


class Schedule:
    """An unchanging set of windows, each with a bit in a mask. Any thread may use it."""

    def __init__(self, windows: Iterable[MaintenanceWindow] = ()) -> None:
        self.windows = tuple(windows)
        self._index = ScopeIndex([window.scope for window in self.windows], by_re2)
        self._named: dict[str, int] = {}
        for place, window in enumerate(self.windows):
            for stream in window.streams or ():
                self._named[stream] = self._named.get(stream, 0) | 1 << place
        self._masks: dict[str, int] = {}
        self._moments: list[Moment] = []

    def at(self, time: int) -> Moment:
        for moment in self._moments:
            if moment.start <= time < moment.end:
                return moment
        moment = Moment(self, time)
        self._moments = [moment, *self._moments[: _MOMENTS_KEPT - 1]]
        return moment

    def masks(self, streams: Sequence[str]) -> list[int]:
        """For each stream, the windows that select it."""
        known = self._masks = self._masks if len(self._masks) < _MASKS_KEPT else {}
        if new := [stream for stream in streams if stream not in known]:
            for stream, mask in zip(new, self._index.masks(new), strict=True):
                known[stream] = mask | self._named.get(stream, 0)
        return [known[stream] for stream in streams]

    def cover(self, masks: Sequence[int], index: Index, times: Index) -> NDArray[np.bool_]:
        """Whether any of the windows `masks[index[i]]` holds at `times[i]`."""

        def select(windows: int) -> NDArray[np.bool_]:
            return np.array([bool(mask & windows) for mask in masks]).take(index)

        if (moment := self.at(int(times.max()))).start <= times.min():  # As live points do.
            return select(moment.mask)
        distinct, places = np.unique(times, return_inverse=True)
        covered = np.zeros(len(times), np.bool_)
        for place in members(reduce(or_, masks)):
            if (inside := self.windows[place].covers(distinct)).any():
                covered |= inside[places] & select(1 << place)
        return covered
