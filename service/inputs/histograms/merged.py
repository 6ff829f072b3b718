"""The series whose buckets make one set of quantile streams, and when those get a point."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field

from colonnade.service.inputs.histograms.buckets import Buckets, Explicit, add_up
from colonnade.service.inputs.histograms.member import CURRENT_INTERVALS, Member

_NEARLY = 0.98  # Of an interval, which leaves room for a scrape's jitter.
_MOST_ROUNDS = 3  # Of one member's deliveries, while another's is overdue.
_LONGEST_LEAD_MS = 300_000  # A delivery of history holds many rounds, so its times count too.
_NEW_MS = 60_000
_AHEAD_MS = 10_000  # Or one pod with a fast clock would make every point alone.

Point = tuple[int, Buckets | None]  # None when every member has ended.


@dataclass
class Merged:
    members: dict[int, Member] = field(default_factory=dict)  # By a hash of the series.
    # The times of the first and the latest point.
    began: int | None = None
    reached: int = -1
    _rounds: dict[int, int] = field(default_factory=dict)

    def points_of_each(self, added: dict[int, list[int]]) -> Iterator[Point]:
        """Where nothing is merged, every new snapshot is a point, however late."""
        for key, times in added.items():
            member = self.members[key]
            for time in times:
                if observed := member.observed(time):
                    yield time, observed[0]
                elif self._has_ended(time):
                    yield time, None

    def points_of_all(self, added: dict[int, list[int]], now: int) -> Iterator[Point]:
        """One for each interval, once every member has sent what it owes up to then."""
        times = [time for own in added.values() for time in own]
        if self.began is not None and (history := [time for time in times if time < self.began]):
            for time, _ in self._steps(min(history) - 1, max(history), is_first=True):
                yield time, self._sum(time, now)
        for key in added:
            self._rounds[key] = self._rounds.get(key, 0) + 1
        is_patient = max(self._rounds.values(), default=0) < _MOST_ROUNDS
        newest = max((time for time in times if time <= now + _AHEAD_MS), default=0)
        for time, interval in self._steps(
            self.reached, now + _AHEAD_MS, is_first=self.began is None
        ):
            is_near = newest - time < max(_LONGEST_LEAD_MS, _MOST_ROUNDS * interval)
            if is_patient and is_near and self._is_owed(time, interval):
                return
            self.began, self.reached = time if self.began is None else self.began, time
            yield time, self._sum(time, now)
        self._rounds.clear()
        if times and max(times) > self.reached and self._has_ended(max(times)):
            yield max(times), None

    def _steps(self, after: int, until: int, is_first: bool) -> Iterator[tuple[int, int]]:
        """Times of snapshots, an interval apart. So one member sets the cadence while it lasts."""
        candidates = sorted(
            (member.times[at], interval)
            for member in self.members.values()
            for at in range(bisect_right(member.times, after), len(member.times))
            if member.times[at] <= until and (interval := member.interval(at))
        )
        for time, interval in candidates:
            if is_first or time - after >= _NEARLY * interval:
                yield time, interval
                after, is_first = time, False

    def _is_owed(self, time: int, usual: int) -> bool:
        """Whether a member that counted in the latest point has a sample overdue."""
        for member in self.members.values():
            if member.times and member.snapshots[-1].buckets:
                newest, interval = member.times[-1], member.interval(len(member.times) - 1) or usual
                is_current = self.reached - newest <= CURRENT_INTERVALS * interval
                if is_current and time - newest >= _NEARLY * interval:
                    return True
        return False

    def _sum(self, time: int, now: int) -> Buckets:
        members = [self.members[key] for key in sorted(self.members)]  # As after a restart.
        observed = [(one, rate) for one in members if (rate := one.observed(time))]
        # Or a new pod, some of whose buckets are still on their way, would blur the rest.
        widest = max((_bounds(rate[0]) for _, rate in observed), key=len)
        rates = [
            rate
            for one, rate in observed
            if now - one.created > _NEW_MS or not _lacks_some(rate[0], widest)
        ]
        return add_up(rates)

    def _has_ended(self, time: int) -> bool:
        return all(
            (at := bisect_right(member.times, time)) == 0 or not member.snapshots[at - 1].buckets
            for member in self.members.values()
        )


def _bounds(buckets: Buckets) -> tuple[float, ...]:
    return buckets.bounds if isinstance(buckets, Explicit) else ()


def _lacks_some(buckets: Buckets, bounds: tuple[float, ...]) -> bool:
    return isinstance(buckets, Explicit) and set(buckets.bounds) < set(bounds)
