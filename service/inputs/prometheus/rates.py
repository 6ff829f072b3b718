"""Turns samples into points: a counter becomes its rate, and merged series become one value."""

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.jit import jit
from colonnade.service.inputs.prometheus.labelled import STALE_MARKER

MERGES = (None, "mean", "sum", "max")
_ALONE, _MEAN, _SUM, _MAX = range(len(MERGES))

NEVER = -1
# A merged series counts for this long after its last sample, as it would in a PromQL query.
LOOKBACK_MS = 300_000
# A sum waits while this share of its members has come or gone within so many scrapes,
# unless it has changed by a greater factor than that could explain.
UNSETTLED_SHARE, UNSETTLED_SCRAPES, EXPLICABLE_FACTOR = 0.05, 2.5, 3.0

# All that is remembered of a series. Stored as it is, so the layout is part of the data format.
SERIES = np.dtype(
    [
        ("key", "<i8"),  # A hash of its labels and its route.
        ("stream", "<i8"),  # A hash of its stream's id.
        ("arrived", "<i8"),  # This and the next four are in milliseconds.
        ("time", "<i8"),
        ("interval", "<i8"),  # From the sample before `time`.
        ("emitted", "<i8"),  # When one of its samples last made a point.
        ("moved", "<i8"),  # When it last joined or left a stream that had begun.
        ("sample", "<f8"),
        ("value", "<f8"),  # The sample, or a counter's rate.
        ("point", "<f8"),  # The value that it made at `emitted`.
        ("counter", "?"),
        ("merge", "u1"),
        ("ended", "?"),
    ]
)

# What became of a sample; the names label a metric.
OUTCOMES = ("point", "absorbed", "repeated", "stale", "refused")
POINT, ABSORBED, REPEATED, STALE, LATE = range(len(OUTCOMES))

Series = NDArray[np.void]
Integers = NDArray[np.int64]
Floats = NDArray[np.float64]


@jit
def convert(
    series: Series,
    owners: Integers,
    times: Integers,
    samples: Floats,
    starts: Integers,
    outcomes: Integers,
) -> None:
    """Advance `series`, and replace each sample that makes a point by the point's value.

    `series` is sorted by stream and has every member of each. The samples, of `series[owners]`,
    are sorted by stream and then by time.
    """
    bits = samples.view(np.int64)
    first = stop = leader = due = NEVER
    for row, owner in enumerate(owners):
        if owner >= stop:
            first, stop, leader = _members(series, owner)
        one, time = series[owner], times[row]
        known, has_value = np.isfinite(one["value"]), True
        if time <= one["time"]:
            outcomes[row] = REPEATED if time == one["time"] else LATE
        elif bits[row] == STALE_MARKER:
            _move_to(series, owner, time)
            one["value"], one["ended"] = np.nan, True
            outcomes[row] = STALE
        else:
            has_value = _advance(series, owner, time, samples[row], starts[row])
            outcomes[row] = ABSORBED
            if one["merge"] == _ALONE:
                if has_value:
                    samples[row], outcomes[row] = one["value"], POINT
            # A series leads from its second value on, when its peers have all had their first.
            elif known and due == NEVER and _leads(series, owner, leader, time):
                due = row
        moved = known != np.isfinite(one["value"]) or not has_value
        if moved and series[leader]["emitted"] != NEVER:
            one["moved"] = time
        # Members that were sampled at the same instant all count in that instant's point.
        last = row + 1 == len(owners) or owners[row + 1] >= stop or times[row + 1] != time
        if due != NEVER and last:
            value = _combine(series, first, stop, owners[due])
            if not _waits(series, first, stop, owners[due], leader, value):
                leader, samples[due], outcomes[due] = owners[due], value, POINT
                series[leader]["emitted"], series[leader]["point"] = time, value
            due = NEVER


@jit
def _members(series: Series, member: int) -> tuple[int, int, int]:
    """The range of a stream's series, and the one that made its latest point."""
    stream, first = series[member]["stream"], member
    while first > 0 and series[first - 1]["stream"] == stream:
        first -= 1
    stop = leader = first
    while stop < len(series) and series[stop]["stream"] == stream:
        if series[stop]["emitted"] > series[leader]["emitted"]:
            leader = stop
        stop += 1
    return first, stop, leader


@jit
def _move_to(series: Series, owner: int, time: int) -> None:
    one = series[owner]
    one["interval"] = time - one["time"] + (one["interval"] if one["ended"] else 0)
    one["time"] = time


@jit
def _advance(series: Series, owner: int, time: int, sample: float, start: int) -> bool:
    """False for a counter's first sample, which has no rate. `start` is 0 if it is not known."""
    one = series[owner]
    has_restarted, usual = max(one["time"], 0) < start < time, one["interval"]
    usual = usual if usual <= one["time"] else 0  # A first sample's reaches back to NEVER.
    _move_to(series, owner, time)
    # A failed scrape sends a stale marker too, so a rate reaches over one, as in PromQL.
    before = np.nan if one["ended"] and one["interval"] > LOOKBACK_MS else one["sample"]
    one["sample"], one["value"], one["ended"] = sample, sample, False
    if not one["counter"]:
        return True
    # A counter that fell was restarted, and has counted up from zero since.
    increase = sample if sample < before else sample - before
    span = one["interval"]
    if has_restarted:  # Over a mere moment, a single count would be a spike.
        increase, span = sample, max(time - start, min(usual, span) // 2)
    one["value"] = increase * 1000.0 / span
    return bool(np.isfinite(before))


@jit
def _leads(series: Series, owner: int, leader: int, time: int) -> bool:
    """One member sets the stream's cadence, until it ends or misses two samples."""
    other = series[leader]
    if time <= other["emitted"]:
        return False
    if owner == leader or other["emitted"] == NEVER or not np.isfinite(other["value"]):
        return True
    return bool(time - other["time"] > 2.5 * series[owner]["interval"])


@jit
def _combine(series: Series, first: int, stop: int, leader: int) -> float:
    now, merge = series[leader]["time"], series[leader]["merge"]
    count, total, highest = 0, 0.0, -np.inf
    for member in range(first, stop):
        one = series[member]
        if np.isfinite(one["value"]) and now - one["time"] <= LOOKBACK_MS:
            count, total, highest = count + 1, total + one["value"], max(highest, one["value"])
    if count == 0:
        return np.nan
    return highest if merge == _MAX else total if merge == _SUM else total / count


@jit
def _waits(series: Series, first: int, stop: int, owner: int, leader: int, value: float) -> bool:
    """A sum is wrong while one pod's rate is not yet known, or another's is out of date."""
    now, before = series[owner]["time"], series[leader]["point"]
    if series[owner]["merge"] != _SUM or now - series[leader]["emitted"] >= LOOKBACK_MS:
        return False
    members = unsettled = 0
    for member in range(first, stop):
        one = series[member]
        moved = now - one["moved"] <= UNSETTLED_SCRAPES * series[owner]["interval"]
        unsettled += moved and one["moved"] != NEVER
        members += np.isfinite(one["value"]) and now - one["time"] <= LOOKBACK_MS
    low, high = abs(before) / EXPLICABLE_FACTOR, abs(before) * EXPLICABLE_FACTOR
    return bool(unsettled >= UNSETTLED_SHARE * members and low <= abs(value) <= high)
