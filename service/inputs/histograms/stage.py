"""Turns histograms into samples of their rates and quantiles, and remembers where each was.

What it remembers is committed after the points. So a retry, or a restart, gives the same points.
"""

import asyncio
import sqlite3
from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

import numpy as np
import orjson

from colonnade.service.inputs.histograms.member import Member
from colonnade.service.inputs.histograms.merged import Merged
from colonnade.service.inputs.histograms.routing import Arrivals, Target, merged_of
from colonnade.service.inputs.prometheus.labelled import STALE, LabelledSamples
from colonnade.service.live.core import Core
from colonnade.service.live.observer import Observer
from colonnade.service.types import clock

T = TypeVar("T")

SCHEMA = """CREATE TABLE IF NOT EXISTS fleet_histograms (
    merged INTEGER NOT NULL,   -- A hash of what its streams' ids share.
    member INTEGER NOT NULL,   -- A hash of a series, or 0 for the row of the whole.
    arrived INTEGER NOT NULL,  -- In milliseconds.
    record BLOB NOT NULL,      -- JSON.
    PRIMARY KEY (merged, member)
)"""
FORGET_AFTER_MS = 86_400_000
TIDYING_SECONDS = 3600
_WHOLE = 0

_Row = tuple[int, int, int, bytes]
_Sample = tuple[bytes, int, float, int]  # A key, a time, a value and a counter's start.


class Histograms(Observer):
    def __init__(self, core: Core) -> None:
        self._journal, self._lock = core.journal, asyncio.Lock()
        self._loaded: dict[int, Merged] = {}  # As on disk, unless the lock is held.

    async def ingest(
        self, arrivals: Arrivals, store: Callable[[LabelledSamples], Awaitable[T]]
    ) -> T:
        async with self._lock:
            targets = [one[0] for one in arrivals.snapshots]
            keys = {one.merged for one in (*targets, *(one[0].target for one in arrivals.buckets))}
            # They go back only once they are saved. After a failure they are read again.
            own = {key: self._loaded.pop(key) for key in keys if key in self._loaded}
            if missing := list(keys - own.keys()):
                own |= await self._journal.read(partial(_load, keys=missing))
            samples, rows = await asyncio.to_thread(advance, own, arrivals, clock.now() // 1000)
            result = await store(samples)
            statement = "REPLACE INTO fleet_histograms VALUES (?, ?, ?, ?)"
            await self._journal.commit(lambda db: db.executemany(statement, rows).rowcount)
            self._loaded |= own
            return result

    def removed(self, connection: sqlite3.Connection, ids: list[str]) -> None:
        keys = [(key,) for key in map(merged_of, ids) if key]
        connection.executemany("DELETE FROM fleet_histograms WHERE merged = ?", keys)

    def forget(self, ids: list[str]) -> None:
        for key in filter(None, map(merged_of, ids)):
            self._loaded.pop(key, None)

    def purge(self, connection: sqlite3.Connection) -> None:
        return  # `removed` has deleted their rows.

    async def keep_tidy(self) -> None:
        def prune(db: sqlite3.Connection) -> None:
            oldest = clock.now() // 1000 - FORGET_AFTER_MS
            db.execute("DELETE FROM fleet_histograms WHERE arrived < ?", (oldest,))

        while True:
            await asyncio.sleep(TIDYING_SECONDS)
            async with self._lock:
                await self._journal.commit(prune)
                self._loaded = {}


def _load(db: sqlite3.Connection, keys: list[int]) -> dict[int, Merged]:
    found = {key: Merged() for key in keys}
    query = (
        "SELECT merged, member, record FROM fleet_histograms "
        "WHERE merged IN (SELECT value FROM json_each(?)) ORDER BY merged, member"
    )
    for key, member, record in db.execute(query, (orjson.dumps(keys).decode(),)):
        if member == _WHOLE:
            found[key].began, found[key].reached = orjson.loads(record)
        else:
            found[key].members[member] = Member.parse(orjson.loads(record))
    return found


def advance(
    state: dict[int, Merged], arrivals: Arrivals, now: int
) -> tuple[LabelledSamples, list[_Row]]:
    """The samples that these make, and the rows that have changed."""
    samples, rows = list[_Sample](), list[_Row]()
    for key, touched in _take_in(state, arrivals, now).items():
        merged, targets = state[key], [target for target, _ in touched.values()]
        added = {member: sorted(times) for member, (_, times) in touched.items() if times}
        for target in targets:
            samples += _counted(target, merged.members[target.member], added.get(target.member, []))
        is_merged = any(target.is_merged for target in targets)
        points = merged.points_of_all(added, now) if is_merged else merged.points_of_each(added)
        quantiles = dict(pair for target in targets for pair in target.quantiles)
        for time, buckets in points if added else ():
            for share, series in quantiles.items():
                samples.append((series, time, buckets.quantile(share) if buckets else STALE, 0))
        for target in targets:
            member = merged.members[target.member]
            if times := added.get(target.member):
                member.trim(merged.reached if is_merged else None, times[-1])
            record = orjson.dumps(member, option=orjson.OPT_NON_STR_KEYS)
            rows.append((key, target.member, now, record))
        if is_merged and added:
            rows.append((key, _WHOLE, now, orjson.dumps([merged.began, merged.reached])))
    keys, moments, values, starts = zip(*samples, strict=True) if samples else [()] * 4
    return LabelledSamples.of(keys, np.arange(len(keys)), moments, values, starts=starts), rows


def _take_in(
    state: dict[int, Merged], arrivals: Arrivals, now: int
) -> dict[int, dict[int, tuple[Target, list[int]]]]:
    """By `merged` and `member`: each target that was sent, and the times of its new snapshots."""
    touched: dict[int, dict[int, tuple[Target, list[int]]]] = defaultdict(dict)

    def member_of(target: Target) -> Member:
        members = state[target.merged].members
        if target.member not in touched[target.merged]:
            touched[target.merged][target.member] = target, []
            members.setdefault(target.member, Member(now, now)).arrived = now
        return members[target.member]

    for target, time, snapshot in arrivals.snapshots:
        member = member_of(target)
        member.native_at = time
        if member.add(time, snapshot):
            touched[target.merged][target.member][1].append(time)
    for (target, bound), time, count in arrivals.buckets:
        member_of(target).add_bucket(time, bound, count)
    for key, own in touched.items():
        for target, times in own.values():
            if (member := state[key].members[target.member]).parts:
                times += member.assemble()
    return touched


def _counted(target: Target, member: Member, times: list[int]) -> list[_Sample]:
    """Samples for its rate, which is then found and merged as any counter's is."""
    kinds = {one.temporality for one in member.snapshots if one.buckets}
    if not times or not kinds or "gauge" in kinds:
        return []
    snapshots, samples = dict(zip(member.times, member.snapshots, strict=True)), []
    for time in times:
        snapshot = snapshots[time]
        if snapshot.buckets is None:
            samples.append(
                (target.rate_key if "delta" in kinds else target.count_key, time, STALE, 0)
            )
        elif snapshot.temporality == "delta":
            rate = snapshot.buckets.total() * 1000 / (time - snapshot.start)
            samples.append((target.rate_key, time, rate, 0))
        else:
            samples.append((target.count_key, time, snapshot.buckets.total(), snapshot.start))
    return samples
