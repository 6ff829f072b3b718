"""One series' latest snapshots, and what it observed between them."""

import math
from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field
from typing import Any, Self

from colonnade.service.inputs.histograms.buckets import (
    Buckets,
    Explicit,
    Exponential,
    Snapshot,
    add_up,
)

CURRENT_INTERVALS = 2.5  # A member counts until it has missed two samples.
KEPT_SNAPSHOTS = 3
_PATIENCE_MS, _STUCK_SCRAPES, _MOST_PARTS = 300_000, 3, 1000
_EVERYTHING = repr(math.inf)


@dataclass
class Part:
    """The buckets that have come so far of one scrape of a classic histogram."""

    arrived: int
    counts: dict[str, float | None]  # By the bound's `repr`. None for a stale marker.


@dataclass
class Member:
    """Stored as JSON, so the names are part of the data format. Times are in milliseconds."""

    created: int  # This and the next are by our clock.
    arrived: int
    times: list[int] = field(default_factory=list)  # In order, with a snapshot for each.
    snapshots: list[Snapshot] = field(default_factory=list)
    bounds: list[str] = field(default_factory=list)  # That make a classic histogram whole.
    parts: dict[int, Part] = field(default_factory=dict)
    native_at: int = -_PATIENCE_MS

    @classmethod
    def parse(cls, record: dict[str, Any]) -> Self:
        snapshots = [Snapshot(**one | {"buckets": _buckets(one)}) for one in record["snapshots"]]
        parts = {int(time): Part(**part) for time, part in record["parts"].items()}
        record |= {"snapshots": snapshots, "parts": parts}
        return cls(**record)

    def add(self, time: int, snapshot: Snapshot) -> bool:
        """False if it has one for that time."""
        at = bisect_left(self.times, time)
        if time in self.times[at : at + 1]:
            return False
        self.times.insert(at, time)
        self.snapshots.insert(at, snapshot)
        return True

    def add_bucket(self, time: int, bound: str, count: float | None) -> None:
        """Prometheus sends a classic histogram's buckets in separate requests, in any order."""
        if abs(time - self.native_at) < _PATIENCE_MS:  # It is scraped in both forms.
            return
        if count is not None and bound not in self.bounds:
            self.bounds.append(bound)
        if (part := self.parts.get(time)) is None:
            part = self.parts[time] = Part(self.arrived, {})
            at = bisect_left(self.times, time)
            if time in self.times[at : at + 1]:  # It only seemed whole, or this is a retry.
                part.counts = _counts(self.snapshots[at].buckets)
        part.counts[bound] = count

    def assemble(self) -> list[int]:
        """Makes snapshots of the scrapes that are whole, and returns the times of the new ones."""
        self._give_up_on_missing_buckets()
        added = []
        for time in sorted(self.parts):
            counts = self.parts[time].counts
            has_ended = counts.get(_EVERYTHING, 0) is None
            if not (has_ended or all(bound in counts for bound in (_EVERYTHING, *self.bounds))):
                continue
            del self.parts[time]
            snapshot = Snapshot(None if has_ended else _explicit(counts))
            if not has_ended and None in counts.values():
                self.bounds = [bound for bound in self.bounds if counts[bound] is not None]
            if self.add(time, snapshot):
                added.append(time)
            else:
                self.snapshots[bisect_left(self.times, time)] = snapshot
        return added

    def _give_up_on_missing_buckets(self) -> None:
        """A bucket that the sender no longer has gets no stale marker if Prometheus was down."""
        newest, patience = max(self.times, default=-1), self.arrived - _PATIENCE_MS
        old = {time: part for time, part in self.parts.items() if part.arrived < patience}
        if len(stuck := [part for time, part in old.items() if time > newest]) >= _STUCK_SCRAPES:
            self.bounds = [b for b in self.bounds if any(b in part.counts for part in stuck)]
        hopeless = [time for time in old if time <= newest or len(self.parts) > _MOST_PARTS]
        for time in hopeless:
            del self.parts[time]

    def interval(self, at: int) -> int:
        """The time that the snapshot at this place covers, or 0 if it says nothing by itself."""
        snapshot, time = self.snapshots[at], self.times[at]
        if snapshot.buckets is None:
            return 0
        if snapshot.temporality == "delta":
            return time - snapshot.start
        before = self._before(at)
        return 0 if before is None else time - self.times[before]

    def observed(self, time: int) -> tuple[Buckets, float] | None:
        """What its latest interval up to `time` counted, and a weight that makes that a rate."""
        at = bisect_right(self.times, time) - 1
        if at < 0 or not (interval := self.interval(at)):
            return None
        snapshot = self.snapshots[at]
        if snapshot.buckets is None or time - self.times[at] > CURRENT_INTERVALS * interval:
            return None
        if snapshot.temporality == "cumulative" and (before := self._before(at)) is not None:
            earlier = self.snapshots[before].buckets
            if earlier and not self.times[before] < snapshot.start < self.times[at]:
                increase = add_up([(snapshot.buckets, 1.0), (earlier, -1.0)])
                if not increase.has_fallen():  # Or it restarted, and has counted from zero since.
                    return increase, 1000 / interval
        return snapshot.buckets, 1.0 if snapshot.temporality == "gauge" else 1000 / interval

    def trim(self, needed_from: int | None, last_added: int | None) -> None:
        """The last one added may be far back, in a backfill that the next request continues."""
        end = len(self.times) if needed_from is None else bisect_right(self.times, needed_from)
        first = end - KEPT_SNAPSHOTS
        kept = [at for at, time in enumerate(self.times) if at >= first or time == last_added]
        self.times = [self.times[at] for at in kept]
        self.snapshots = [self.snapshots[at] for at in kept]

    def _before(self, at: int) -> int | None:
        """A failed scrape sends a stale marker too, so an interval reaches over one."""
        before = at - 1
        if before >= 0 and self.snapshots[before].buckets is None:
            before -= 1
            if before >= 0 and self.times[at] - self.times[before] > _PATIENCE_MS:
                return None
        kind = type(self.snapshots[at].buckets)
        return before if before >= 0 and type(self.snapshots[before].buckets) is kind else None


def _explicit(counts: dict[str, float | None]) -> Explicit:
    pairs = sorted((float(bound), count) for bound, count in counts.items() if count is not None)
    return Explicit(tuple(bound for bound, _ in pairs[:-1]), tuple(count for _, count in pairs))


def _counts(buckets: Buckets | None) -> dict[str, float | None]:
    if not isinstance(buckets, Explicit):
        return {_EVERYTHING: None}
    return dict(zip([*map(repr, buckets.bounds), _EVERYTHING], buckets.counts, strict=True))


def _buckets(snapshot: dict[str, Any]) -> Buckets | None:
    if (record := snapshot["buckets"]) is None:
        return None
    if "bounds" in record:
        return Explicit(tuple(record["bounds"]), tuple(record["counts"]))
    sides = {
        name: {int(i): n for i, n in record[name].items()} for name in ("positive", "negative")
    }
    return Exponential(**record | sides)
