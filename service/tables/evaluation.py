"""Compares alerts with known events, at the threshold that was used and at others."""

from collections.abc import Iterable
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from colonnade.service.detect.decide.replay import replay_alerts
from colonnade.service.tables.labels import marked_runs
from colonnade.service.types.points import NO_TIME
from colonnade.service.types.settings import Settings, duration_seconds

THRESHOLDS = (0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
_NEVER = np.iinfo(np.int64).max

Places = NDArray[np.int64]  # Microseconds since the epoch, or row numbers if there are no times.


class Event(NamedTuple):
    stream: Any  # None if an alert of any stream finds it.
    start: Any
    end: Any
    delay: float | None  # To its first alert, in seconds, or in points without times.
    is_warming_up: bool  # Throughout, so that it could not be found.

    @property
    def is_found(self) -> bool:
        return self.delay is not None


@dataclass(frozen=True, repr=False)
class Outcome:
    """At one threshold."""

    threshold: float
    events: list[Event]
    false_alerts: list[tuple[Any, Any]]  # The stream and time of each alert outside every event.

    @property
    def found(self) -> int:
        return len(self.delays)

    @property
    def missed(self) -> int:
        return len(self.events) - self.found

    @property
    def false(self) -> int:
        return len(self.false_alerts)

    @property
    def delays(self) -> NDArray[np.float64]:
        return np.array([event.delay for event in self.events if event.is_found], np.float64)

    @property
    def median_delay(self) -> float:
        return float(np.median(self.delays)) if self.found else np.nan

    def __repr__(self) -> str:
        counts = f"{self.found:,} found, {self.missed:,} missed, {self.false:,} false"
        return f"<Outcome at {self.threshold:g}: {counts}>"


@dataclass(frozen=True, repr=False)
class Evaluation(Outcome):
    """The outcome of the alerts that were raised, and in `thresholds` of those that would be."""

    thresholds: dict[float, Outcome]
    has_times: bool
    outside: int  # Events that are left out, because no point lies in their time.

    def summary(self) -> str:
        parts = [f"found {self.found:,} of {len(self.events):,} events", f"missed {self.missed:,}"]
        if early := sum(event.is_warming_up and not event.is_found for event in self.events):
            parts[-1] += f" ({early:,} during warm-up)"
        parts.append(f"{self.false:,} false alert{'s' * (self.false != 1)}")
        return ", ".join(parts) + f"; left out {self.outside:,} beyond the data" * bool(
            self.outside
        )

    def rows(self) -> list[list[str]]:
        """A table of text: its headings, and then a row for each threshold."""
        rows = [["Threshold", "Found", "Missed", "False alerts", "Median delay", "Longest delay"]]
        for threshold, each in self.thresholds.items():
            delays = (each.median_delay, each.delays.max()) if each.found else ()
            counts = (f"{count:,}" for count in (each.found, each.missed, each.false))
            name = f"{threshold:g}" + " (used)" * (threshold == self.threshold)
            rows.append([name, *counts, *(list(map(self._span, delays)) or "--")])
        return rows

    def _span(self, delay: float) -> str:
        if not self.has_times:
            return f"{delay:g} point{'s' * bool(delay != 1)}"
        units = (("d", 86_400), ("h", 3600), ("min", 60))
        unit, size = next((each for each in units if delay >= 2 * each[1]), ("s", 1))
        return f"{delay / size:.3g} {unit}"

    def __repr__(self) -> str:
        rows = self.rows()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = (
            "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])])
            for row in rows
        )
        return "\n".join([self.summary(), *lines])

    def to_frame(self) -> Any:
        """A pandas frame with a row for each threshold."""
        names = ["threshold", "found", "missed", "false", "median_delay"]
        rows = [[getattr(each, name) for name in names] for each in self.thresholds.values()]
        return import_module("pandas").DataFrame(rows, columns=names).set_index("threshold")


@dataclass(frozen=True)
class ScoredStream:
    """In order of time."""

    name: Any
    times: NDArray[np.int64]  # All NO_TIME, or none.
    anomaly_score: NDArray[np.float64]
    is_anomaly: NDArray[np.bool_]
    alert_flags: NDArray[np.uint8]
    is_judged: NDArray[np.bool_]  # Its status is `ok`.

    @property
    def has_times(self) -> bool:
        return bool(len(self.times) and self.times[0] != NO_TIME)

    @property
    def places(self) -> Places:
        return self.times if self.has_times else np.arange(len(self.times))

    def labelled(self, marks: NDArray[np.bool_]) -> Places:
        """Events × (start, end), one for each run of marked points."""
        return self.places[marked_runs(marks)]


@dataclass
class _Known:
    """A stream's events, or those that all share, and what has been seen of them so far."""

    stream: Any
    spans: Places
    first_alerts: Places  # Thresholds × events.
    is_covered: NDArray[np.bool_]
    is_judged: NDArray[np.bool_]


class Tally:
    """Takes streams one at a time, and keeps only their events and false alerts."""

    def __init__(
        self,
        settings: Settings,
        tolerance: int | str = 0,
        thresholds: Iterable[float | str] = THRESHOLDS,
        shared: Places | None = None,
    ) -> None:
        """An alert up to `tolerance` after an event, in points or as a duration, still finds it."""
        others = [settings.changed({"sensitivity": each}) for each in thresholds]
        by_threshold = {each.threshold: each for each in (*others, settings)}
        self._used, self._settings = settings.threshold, dict(sorted(by_threshold.items()))
        self._points, self._microseconds = _read_tolerance(tolerance)
        self._known: list[_Known] = []
        self._shared = [] if shared is None else [self._open(None, shared)]
        self._false: list[list[tuple[Any, int]]] = [[] for _ in self._settings]
        self._has_times: bool | None = None

    def _open(self, stream: Any, spans: Places) -> _Known:
        never, none = np.full((len(self._settings), len(spans)), _NEVER), np.zeros(len(spans), bool)
        self._known.append(_Known(stream, spans, never, none, none.copy()))
        return self._known[-1]

    def check_times(self, has_times: bool) -> None:
        if self._has_times not in (None, has_times):
            raise ValueError("streams with times and without cannot be evaluated together")
        if self._microseconds and not has_times:
            raise ValueError("there are no times, so the tolerance must be a number of points")
        self._has_times = has_times

    def add(self, stream: ScoredStream, spans: Places) -> NDArray[np.bool_]:
        """Gives, for each of its own events, whether the alerts that were raised found it."""
        own, places = self._open(stream.name, spans), stream.places
        if not len(places):
            return own.is_covered
        self.check_times(stream.has_times)
        alerts = [places[self._alerts(stream, each)] for each in self._settings.values()]
        is_false = [np.ones(len(each), np.bool_) for each in alerts]
        for known in (own, *self._shared):
            starts, ends = known.spans.T
            is_covered = (starts <= places[-1]) & (ends >= places[0])
            # An event between two points shows at the next one.
            last = np.maximum(places.searchsorted(ends, "right") - 1, places.searchsorted(starts))
            reach = places[np.minimum(last + self._points, len(places) - 1)]
            ends = np.where(is_covered, np.maximum(reach, ends + self._microseconds), starts - 1)
            known.is_covered |= is_covered
            known.is_judged |= _first_within(places[stream.is_judged], starts, ends) != _NEVER
            for first, raised, false in zip(known.first_alerts, alerts, is_false, strict=True):
                np.minimum(first, _first_within(raised, starts, ends), out=first)
                begun = np.sort(starts).searchsorted(raised, "right")
                false &= begun == np.sort(ends).searchsorted(raised)
        for found, raised, false in zip(self._false, alerts, is_false, strict=True):
            found += [(stream.name, place) for place in raised[false].tolist()]
        return np.asarray(own.first_alerts[list(self._settings).index(self._used)] != _NEVER)

    def _alerts(self, stream: ScoredStream, settings: Settings) -> NDArray[np.bool_]:
        if settings.threshold == self._used:
            return stream.is_anomaly
        return replay_alerts(settings, stream.times, stream.anomaly_score, stream.alert_flags)

    def evaluation(self) -> Evaluation:
        outcomes = {t: self._outcome(level, t) for level, t in enumerate(self._settings)}
        used, outside = outcomes[self._used], sum(int((~k.is_covered).sum()) for k in self._known)
        if outside and not used.events:
            raise ValueError("no event lies within the times that were scored")
        timed = bool(self._has_times)
        return Evaluation(self._used, used.events, used.false_alerts, outcomes, timed, outside)

    def _outcome(self, level: int, threshold: float) -> Outcome:
        unit, events = 1e6 if self._has_times else 1, []
        for known in self._known:
            for event in np.flatnonzero(known.is_covered):
                (start, end), first = known.spans[event].tolist(), known.first_alerts[level, event]
                delay = None if first == _NEVER else float(first - start) / unit
                times = self._shown(start), self._shown(end)
                events.append(Event(known.stream, *times, delay, not known.is_judged[event]))
        false = [(stream, self._shown(place)) for stream, place in self._false[level]]
        return Outcome(threshold, events, false)

    def _shown(self, place: int) -> Any:
        return np.datetime64(place, "us") if self._has_times else place


def _first_within(places: Places, starts: Places, ends: Places) -> Places:
    first = np.append(places, _NEVER)[places.searchsorted(starts)]
    return np.where(first <= ends, first, _NEVER)


def _read_tolerance(tolerance: int | str) -> tuple[int, int]:
    """Points, and microseconds."""
    text = str(tolerance)
    try:
        return (int(text[:10]), 0) if text.isdecimal() else (0, duration_seconds(text) * 1_000_000)
    except ValueError:
        raise ValueError(
            f"tolerance must be a number of points or a duration such as 15m, not {tolerance!r}"
        ) from None
