"""The service's health, for Prometheus. No label holds a user's text."""

import collections
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from time import perf_counter

import numpy as np
from numpy.typing import NDArray
from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, SummaryMetricFamily
from prometheus_client.registry import Collector

from colonnade.service.types.brief import jit_brief
from colonnade.service.types.points import STATUSES, Status
from colonnade.service.types.problems import Problem

STAGES = ("read", "wait", "admit", "load", "score", "pack", "commit", "reply")
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)


class Stages(Collector):
    """Only the event loop adds to it, so it does without the locks of a `Summary`."""

    def __init__(self) -> None:
        self._counts, self._seconds = dict.fromkeys(STAGES, 0), dict.fromkeys(STAGES, 0.0)

    def passed(self, stage: str, began: float) -> float:
        """Returns the time now, at which the next stage begins."""
        now = perf_counter()
        self._counts[stage] += 1
        self._seconds[stage] += now - began
        return now

    def collect(self) -> Iterator[Metric]:
        name, meaning = "colonnade_write_stage_seconds", "Time in each stage of a write."
        family = SummaryMetricFamily(name, meaning, labels=["stage"])
        for stage in STAGES:
            family.add_metric([stage], self._counts[stage], self._seconds[stage])
        yield family


class LiveMetrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.points_scored = 0
        points = self._counter("points", "Points written, by status.", "status")
        self._points = [points.labels(status) for status in STATUSES]
        self._refusals = self._counter("refused_streams", "Streams left out of a write.", "code")
        self.alerts = self._counter("alerts", "Points that raised an alert.")
        self.snapshots = self._counter("snapshots", "Snapshots written in the background.")
        self.expired = self._counter("expired_streams", "Streams deleted for being idle.")
        self.forgotten = self._counter("forgotten_models", "Models that left with their history.")
        self.upkeep_failures = self._counter("upkeep_failures", "Failed background work.", "task")
        responses = self._counter("responses", "HTTP responses.", "method", "route", "status")
        latency = Histogram(
            "colonnade_request_seconds",
            "Time to answer a request.",
            ["route"],
            buckets=_SECONDS,
            registry=self.registry,
        )
        self._responses, self._latency = cache(responses.labels), cache(latency.labels)
        self.stages = Stages()
        self.registry.register(self.stages)
        self._launch_points = Histogram(
            "colonnade_launch_points",
            "Points in each launch.",
            buckets=[10**power for power in range(7)],
            registry=self.registry,
        )
        self._launch_seconds = self._counter("launch_seconds", "Time spent in launches.")

    def count_response(self, method: str, route: str, status: int, seconds: float) -> None:
        self._responses(method, route, status).inc()
        self._latency(route).observe(seconds)

    def count_launch(self, points: int, seconds: float) -> None:
        self._launch_points.observe(points)
        self._launch_seconds.inc(seconds)

    def count_points(self, statuses: NDArray[np.uint8]) -> None:
        for status, count in enumerate(_tally(statuses, len(STATUSES)).tolist()):
            if count:
                self._points[status].inc(count)
                self.points_scored += count if status < Status.MISSING else 0

    def count_refusals(self, problems: Iterable[Problem]) -> None:
        for code, count in collections.Counter(problem.code for problem in problems).items():
            self._refusals.labels(code).inc(count)

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"colonnade_{name}", meaning, labels, registry=self.registry)


@jit_brief
def _tally(statuses: NDArray[np.uint8], size: int) -> NDArray[np.int64]:
    counts = np.zeros(256, np.int64)
    for status in statuses:
        counts[status] += 1
    return counts[:size]


Level = tuple[str, str, float]  # A name, its meaning and its value.


class Levels(Collector):
    """What is read at each scrape."""

    def __init__(
        self, gauges: Callable[[], Iterable[Level]], counters: Callable[[], Iterable[Level]]
    ) -> None:
        self._gauges, self._counters = gauges, counters

    def collect(self) -> Iterator[Metric]:
        for name, meaning, level in self._gauges():
            yield GaugeMetricFamily(f"colonnade_{name}", meaning, float(level))
        for name, meaning, total in self._counters():
            yield CounterMetricFamily(f"colonnade_{name}", meaning, total)
