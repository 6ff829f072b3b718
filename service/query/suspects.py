"""Finds the streams that went wrong in a span of time, by comparing it with their own past."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from colonnade.service.query.ranking import Floats, by_precedence, strength
from colonnade.service.store.history import History, Reach
from colonnade.service.store.rows import Index, Rows
from colonnade.service.types.clock import SECOND
from colonnade.service.types.points import Kind

PAST_POINTS, LEAST_PAST_POINTS = 500, 30
TAIL = 0.005  # The share of the past that lies beyond its healthy range, on each side.
LEAST_WIDTH = 2e-4  # Of the usual value, for a stream that never varies.
POINT_WEIGHTS = np.array([0.2, 0.4, 0.4])  # Of the three worst points, the worst last.

# A change of load is no fault. It shows as many streams that are off before the span begins, or
# that move by about the same modest factor.
MANY_ALREADY_OFF, MANY_ALIKE, LOAD_WEIGHT = 8.0, 16.0, 0.3
ALIKE_WITHIN, GREATEST_LOAD_FACTOR, CLEARLY_OFF = 0.4, 5.0, 0.1

MOST_COMPARED, MOST_COMPARED_POINTS = 2000, 20_000_000
_POINTS_AT_ONCE = 500_000


class Suspect(NamedTuple):
    key: int
    score: float
    started: int
    value: float  # Its worst in the span.
    usual: float
    field: str | None


class Departure(NamedTuple):
    strength: float
    started: int
    value: float


@dataclass(frozen=True)
class Evidence:
    """Of one field of one stream."""

    key: int
    field: str | None
    usual: float
    interval: float  # Seconds between its points.
    from_past: Departure
    from_start: Departure  # Leaves out what was already so at the span's first point.
    at_first_point: float  # The strength there.


def find(history: History, keys: Index, start: int, end: int) -> list[Suspect]:
    """The likeliest cause first. Streams that kept to their past are left out."""
    evidence = [
        found
        for rows in _candidates(history, keys, start, end)
        for key, field, times, values in _fields(rows)
        if (found := compare(key, field, times, values, start))
    ]
    return rank(evidence)


def compare(
    key: int, field: str | None, times: Index, values: Floats, start: int
) -> Evidence | None:
    """The points before `start` are the past."""
    known = np.isfinite(values)
    times, values = times[known], values[known].clip(-1e150, 1e150)
    first = int(times.searchsorted(start))
    if first < LEAST_PAST_POINTS or first == len(times):
        return None
    low, usual, high = np.quantile(values[:first], [TAIL, 0.5, 1 - TAIL]).tolist()
    interval = float(np.median(np.diff(times[:first]))) / SECOND
    times, values = times[first:], values[first:]

    def strengths_from(level: float) -> Floats:
        width = np.maximum(np.where(values > level, high - usual, usual - low), (high - low) / 4)
        deviations: Floats = abs(values - level) / (width + LEAST_WIDTH * abs(usual) + 1e-12)
        return strength(deviations)

    def departure(strengths: Floats) -> Departure:
        worst = np.sort(strengths)[-len(POINT_WEIGHTS) :]
        weights = POINT_WEIGHTS[-len(worst) :]
        began = int(times[np.argmax(strengths >= worst[-1] / 2)])
        value = float(values[np.argmax(abs(values - usual) * (strengths > 0))])
        return Departure(float(worst @ weights / weights.sum()), began, value)

    if not (strengths := strengths_from(usual)).any():
        return None
    later = np.minimum(strengths, strengths_from(values[0])) if strengths[0] else strengths
    return Evidence(
        key, field, usual, interval, departure(strengths), departure(later), strengths[0]
    )


def rank(evidence: list[Evidence]) -> list[Suspect]:
    if not evidence:
        return []
    already_off = sum(one.at_first_point for one in evidence)
    kept = max(1 / (1 + (already_off / MANY_ALREADY_OFF) ** 2), LOAD_WEIGHT)
    departures = [
        max(one.from_start, one.from_past._replace(strength=one.from_past.strength * kept))
        for one in evidence
    ]
    strengths, starts, _ = np.array(departures).T
    intervals = np.array([one.interval for one in evidence])
    scores = by_precedence(strengths * _unlike_load(evidence), starts / SECOND, intervals)
    suspects: dict[int, Suspect] = {}
    for place in np.argsort(-scores, kind="stable").tolist():
        one, (_, started, value) = evidence[place], departures[place]
        found = Suspect(one.key, float(scores[place]), started, value, one.usual, one.field)
        suspects.setdefault(one.key, found)
    return list(suspects.values())


def _unlike_load(evidence: list[Evidence]) -> Floats:
    """A weight for each: less where many moved by the same factor."""
    columns = [(one.from_past.value, one.usual, one.from_past.strength) for one in evidence]
    values, usuals, strengths = np.array(columns).T
    with np.errstate(all="ignore"):
        moves = np.log(values / usuals)
    is_modest = abs(moves) < np.log(GREATEST_LOAD_FACTOR)
    peers = np.sort(moves[np.isfinite(moves) & (strengths > CLEARLY_OFF)])
    near, far = (peers.searchsorted(moves * (1 + side * ALIKE_WITHIN)) for side in (-1, 1))
    alike = np.where(is_modest, abs(far - near), 0)
    return np.asarray(LOAD_WEIGHT + (1 - LOAD_WEIGHT) / (1 + (alike / MANY_ALIKE) ** 4))


def _candidates(history: History, keys: Index, start: int, end: int) -> Iterator[Rows]:
    """The span and its past, of as many streams as can be compared: those that scored highest."""
    highest, counts = np.zeros(len(keys)), np.zeros(len(keys), np.int64)
    keys, lasts = np.sort(keys), np.full(len(keys), start)
    for rows in history.during(keys, start, end):
        records = rows.records
        places = keys.searchsorted(records["key"])
        np.fmax.at(highest, places, records["anomaly_score"])
        np.maximum.at(lasts, places, records["timestamp"])
        np.add.at(counts, places, 1)
    order = np.argsort(-highest, kind="stable")
    order = order[(counts > 0)[order]][:MOST_COMPARED]
    sizes = counts + PAST_POINTS
    order = np.sort(order[np.cumsum(sizes[order]) - sizes[order] < MOST_COMPARED_POINTS])
    parts = np.cumsum(sizes[order]) // _POINTS_AT_ONCE
    for part in np.unique(parts):
        own = order[parts == part]
        interval = np.median((lasts[own] - start) / (counts[own] - 1).clip(1))
        reach = Reach(PAST_POINTS, 0, first_look=max(int(1.1 * PAST_POINTS * interval), SECOND))
        past = history.near(keys[own], np.full(len(own), start), reach)
        past = past.where(past.records["timestamp"] < start)
        rows = Rows.join([past, *history.during(keys[own], start, end)])
        yield rows.take(np.lexsort((rows.records["timestamp"], rows.records["key"])))


def _fields(rows: Rows) -> Iterator[tuple[int, str | None, Index, Floats]]:
    firsts = np.unique(rows.records["key"], return_index=True)[1].tolist()
    for first, stop in pairwise([*firsts, len(rows)]):
        own = rows.run(first, stop)
        key, times = int(own.records["key"][0]), own.records["timestamp"]
        yield key, None, times, own.records["value"]
        if len(own.entries):
            is_number = own.entries["kind"] == Kind.NUMBER
            entries, times = own.entries[is_number], times.repeat(own.records["entries"])[is_number]
            for name in np.unique(entries["name"]).tolist():
                named = entries["name"] == name
                yield key, own.names[name], times[named], entries["value"][named]
