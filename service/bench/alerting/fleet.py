"""Three weeks of a made-up service of 20 pods, as Prometheus would scrape it once a minute.

It has a daily and a weekly cycle, two rolling deploys a day, a nightly job, a holiday, a campaign
and eight faults. Times are in minutes from its start, which is a Monday.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import erf
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

START = 1_772_409_600  # 2 March 2026, in epoch seconds.
HOUR, DAY, PODS = 60, 1440, 20
DAYS, LEARNING_DAYS = 22, 7  # The recipes' queries learn from a week before they notify.
# The defaults of Prometheus's client libraries, less those that would stay empty.
BOUNDS = (0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0)

ERRORS, HALVED, CREEP, DOWN = "20% errors", "traffic halves", "errors creep up", "all pods down"
SLOW_POD, BAD_POD, IDLE_POD = "one pod slow", "one pod bad from its start", "one pod idle"
REGRESSION = "a deploy's 40% regression"
MUST_PAGE = (ERRORS, HALVED, CREEP, DOWN)
_MINUTES = {ERRORS: 20, HALVED: 30, CREEP: 6 * HOUR, DOWN: 20, SLOW_POD: HOUR, IDLE_POD: HOUR}
_MINUTES |= {BAD_POD: 2 * HOUR, REGRESSION: 0}  # The last lasts until the next deploy.

_ROLLOUT_STEP, _OVERLAP = (
    0.75,
    1.0,
)  # Between one pod's start and the next, and its forerunner's end.
_LATENCY_SIGMA, _ERROR_RATIO = 0.6, 0.001
_DEVIATES = np.linspace(-8, 8, 3201)
_NORMAL_CDF = np.array([(1 + erf(each / 2**0.5)) / 2 for each in _DEVIATES])


class Fault(NamedTuple):
    name: str
    start: float
    end: float
    pod: str | None = None


class Series(NamedTuple):
    labels: dict[str, str]
    minutes: Floats
    values: Floats  # NaN where it goes stale.


@dataclass(frozen=True)
class _Pod:
    name: str
    address: str
    start: float
    end: float
    share: float  # This and the next: against the typical pod.
    slowness: float


class Fleet:
    def __init__(self, seed: int, days: int = DAYS) -> None:
        self._random = random = np.random.default_rng(seed)
        self.learned, self.end = LEARNING_DAYS * DAY, days * DAY
        self._rate = random.uniform(500, 3000)  # Requests a second.
        self._latency = random.uniform(0.05, 0.12)  # The median, in seconds.
        mornings = DAY * np.arange(days) + random.uniform(9, 12, days) * HOUR
        afternoons = DAY * np.arange(days) + random.uniform(15, 18, days) * HOUR
        self.deploys = np.sort(np.append(mornings, afternoons))
        self._pods = self._roll_out()
        # Each fault, the holiday and the campaign have a day of their own.
        later = random.permutation(np.arange(LEARNING_DAYS + 1, DAYS - 1)).tolist()
        later.remove(holiday := next(day for day in later if day % 7 < 5))
        self.holiday, self.campaign = (
            holiday * DAY,
            later.pop() * DAY + random.uniform(8, 19) * HOUR,
        )
        days_of = zip(_MINUTES, later, strict=False)
        self.faults = [self._fault(name, day) for name, day in days_of if day < days - 1]
        self._drift = (
            self._wander(0.03, 2 * HOUR),
            self._wander(0.03, HOUR),
            self._wander(0.3, HOUR),
        )

    def series(self) -> Iterator[Series]:
        grid = np.arange(self.end + 1.0)
        shares = np.zeros(len(grid))
        for pod in self._pods:
            own = slice(int(pod.start), int(pod.end) + 1)
            shares[own] += self._share(pod, grid[own])
        per_share = self._demand(grid) / shares
        for pod in self._pods:
            minutes = np.arange(pod.start + self._random.uniform(0.05, 1), pod.end)
            middles = (minutes - 0.5).clip(pod.start)
            seconds = 60 * np.diff(minutes, prepend=pod.start)
            rates = np.interp(middles, grid, per_share) * self._share(pod, middles)
            yield from self._scrapes(pod, minutes, middles, rates * seconds)

    def _roll_out(self) -> list[_Pod]:
        random, pods = self._random, []
        starts = np.append(-HOUR, self.deploys)[:, None] + _ROLLOUT_STEP * np.arange(PODS)
        ends = np.vstack([starts[1:] + _OVERLAP, np.full(PODS, self.end)])
        for release, level in enumerate(random.lognormal(0, 0.03, len(starts))):
            for place in range(PODS):
                share, slowness = random.lognormal(0, 0.05, 2) * (1.25 if place == 0 else 1)
                names = f"api-{release:02}-{place:02}", f"10.0.{release}.{place + 1}:8080"
                life = max(starts[release, place], 0), ends[release, place]
                pods.append(_Pod(*names, *life, share, level * slowness))
        return pods

    def _fault(self, name: str, day: int) -> Fault:
        random, length = self._random, _MINUTES[name]
        if name == REGRESSION:
            return Fault(name, self.deploys[2 * day], self.deploys[2 * day + 1])
        if name == BAD_POD:
            pod = self._pods[PODS * (2 * day + 1 + random.integers(2)) + random.integers(PODS)]
            return Fault(name, pod.start, pod.start + length, pod.name)
        while True:
            start = day * DAY + random.uniform(0, DAY - length)
            if name not in (SLOW_POD, IDLE_POD):
                return Fault(name, start, start + length)
            if alive := [p.name for p in self._pods if p.start < start < p.end - length]:
                return Fault(name, start, start + length, alive[random.integers(len(alive))])

    def _wander(self, sigma: float, minutes: float) -> Floats:
        """A factor around 1 that forgets its past in about so many minutes."""
        weights = np.exp(-np.arange(6 * minutes) / minutes)
        noise = self._random.normal(size=self.end + len(weights))
        return np.exp(sigma * np.convolve(noise, weights / np.linalg.norm(weights), "valid"))

    def _during(self, name: str, minutes: Floats, pod: _Pod | None = None) -> Floats:
        """How far through the fault each time is, or 0 outside it."""
        for fault in self.faults:
            if fault.name == name and fault.pod == (pod and pod.name):
                through = (minutes - fault.start) / (fault.end - fault.start)
                return np.where((through > 0) & (through <= 1), through, 0)
        return np.zeros(len(minutes))

    def _demand(self, minutes: Floats) -> Floats:
        """Requests a second."""
        daily = 1 - 0.6 * np.cos(2 * np.pi * (minutes - 3 * HOUR) / DAY)
        weekend = _plateau(minutes % (7 * DAY), 5 * DAY - HOUR, 7 * DAY - 3 * HOUR, 3 * HOUR)
        holiday = _plateau(minutes, self.holiday, self.holiday + DAY - 3 * HOUR, 3 * HOUR)
        campaign = _plateau(minutes, self.campaign, self.campaign + 3 * HOUR, 15)
        users = daily * (1 - 0.3 * weekend) * (1 - 0.4 * holiday) * (1 + 0.8 * campaign)
        users *= self._drift[0][minutes.astype(int)] * self._random.lognormal(0, 0.01, len(minutes))
        served = np.where(self._during(HALVED, minutes), 0.5, 1)
        return np.asarray(self._rate * (users + 0.3 * _nightly_job(minutes)) * served)

    def _share(self, pod: _Pod, minutes: Floats) -> Floats:
        """A new pod gets its traffic over two minutes, and an old one drains for one."""
        ramps = ((minutes - pod.start) / 2).clip(0.05, 1) * (pod.end - minutes).clip(0.05, 1)
        return np.asarray(pod.share * ramps * (self._during(IDLE_POD, minutes, pod) == 0))

    def _scrapes(self, pod: _Pod, minutes: Floats, at: Floats, means: Floats) -> Iterator[Series]:
        random, places = self._random, at.astype(int)
        is_up = self._during(DOWN, minutes) == 0
        requests = random.poisson(means * is_up * random.lognormal(0, 0.03, len(at)))
        # A pod is also cold when it comes back from an outage, with its counters at zero.
        back = np.flatnonzero(is_up[1:] & ~is_up[:-1]) + 1
        age = at - pod.start
        for first in back:
            age[first:] = at[first:] - at[first]
        cold = np.exp(-age / 2)

        ratio = _ERROR_RATIO * self._drift[2][places] * (1 + 5 * cold)
        ratio += 0.2 * (self._during(ERRORS, at) > 0) + 0.05 * self._during(CREEP, at)
        errors = random.binomial(requests, ratio + 0.15 * (self._during(BAD_POD, at, pod) > 0))

        median = self._latency * pod.slowness * self._drift[1][places] * (1 + 2 * cold)
        median *= random.lognormal(0, 0.04, len(at)) * (1 + 0.3 * _nightly_job(at))
        median *= 1 + 0.1 * _plateau(at, self.campaign, self.campaign + 3 * HOUR, 15)
        median *= np.where(self._during(SLOW_POD, at, pod), 5, 1)
        median *= np.where(self._during(REGRESSION, np.array([pod.start + 1e-6])), 1.4, 1)
        deviates = np.log(np.array(BOUNDS) / median[:, None]) / _LATENCY_SIGMA
        below = np.interp(deviates, _DEVIATES, _NORMAL_CDF)
        buckets = random.multinomial(requests, np.diff(below, prepend=0, append=1)).cumsum(axis=1)
        seconds = requests * median * np.exp(_LATENCY_SIGMA**2 / 2)

        name = "http_request_duration_seconds"
        counters = [
            ({"__name__": "http_requests_total", "code": "200"}, requests - errors),
            ({"__name__": "http_requests_total", "code": "500"}, errors),
            ({"__name__": f"{name}_sum"}, seconds),
            ({"__name__": f"{name}_count"}, requests),
        ]
        for bound, counts in zip([*map(str, BOUNDS), "+Inf"], buckets.T, strict=True):
            counters.append(({"__name__": f"{name}_bucket", "le": bound}, counts))
        is_sent = is_up | np.append(False, is_up[:-1])  # The first failed scrape marks it stale.
        for labels, counts in counters:
            totals = counts.cumsum(dtype=np.float64)
            for first in back:
                totals[first:] -= totals[first - 1]
            yield Series(
                labels | {"instance": pod.address, "job": "api", "pod": pod.name},
                np.append(minutes[is_sent], minutes[-1] + 1),
                np.append(np.where(is_up, totals, np.nan)[is_sent], np.nan),
            )


def _plateau(minutes: Floats, start: float, end: float, ramp: float) -> Floats:
    """It rises to 1 after `start`, and falls to 0 after `end`."""
    return np.interp(minutes, [start, start + ramp, end, end + ramp], [0, 1, 1, 0])


def _nightly_job(minutes: Floats) -> Floats:
    return _plateau(minutes % DAY, 2 * HOUR, 2.5 * HOUR, 1)
