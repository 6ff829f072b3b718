"""Turns samples into points: a counter becomes its rate, and merged series become one value."""

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.jit import inline, jit
from colonnade.service.inputs.prometheus.labelled import STALE_MARKER

MERGES = (None, "mean", "sum", "max")
ALONE, _MEAN, _SUM, _MAX = range(len(MERGES))

NEVER = -1
# A merged series counts for this long after its last sample, as it would in a PromQL query.
LOOKBACK_MS = 300_000
# A sum waits while this share of its members has come or gone within so many scrapes,
# unless it has changed by a greater factor than that could explain.
UNSETTLED_SHARE, UNSETTLED_SCRAPES, EXPLICABLE_FACTOR = 0.05, 2.5, 3.0
# It does not wait for a member that has come back from a stale marker within this time. While that
# one is away again, for up to so many times as long, its last value stands in.
FLAPPING_MS, FLAPPING_ABSENCES = 1_800_000, 2
GAP_INTERVALS = 1.5  # After so many of the interval before, a sample may be missing.
EARLY_MS = 60_000  # A timestamp may have been wrong if the next is this much older.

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
        # A lone counter has its first sample, which had no rate, in `moved` and `point`.
        ("counter", "?"),
        ("merge", "u1"),
        ("ended", "?"),
        ("returned", "<i8"),  # When it last came back from a stale marker, or 0,
        ("absence", "<i8"),  # and how long after its sample before.
        ("held", "<f8"),  # Its value before its last stale marker.
    ]
)

# What became of a sample; the names label a metric.
OUTCOMES = ("point", "absorbed", "repeated", "stale", "refused")
POINT, ABSORBED, REPEATED, STALE = range(4)
LATE = len(OUTCOMES)  # Until `late_samples` has settled it.

Series = NDArray[np.void]
Integers = NDArray[np.int64]
Floats = NDArray[np.float64]


@jit
def convert(
    series: Series, owners: Integers, times: Integers, samples: Floats, starts: Integers, now: int
) -> tuple[Integers, Floats, NDArray[np.bool_]]:
    """Advance `series`. Gives each sample's outcome, its point's value, and whether a gap precedes.

    `series` is sorted by stream and has every member of each. The samples, of `series[owners]`,
    are sorted by stream and then by time.
    """
    outcomes, values = np.empty(len(owners), np.int64), samples.copy()
    bits, follow_gaps = samples.view(np.int64), np.zeros(len(owners), np.bool_)
    first = stop = leader = due = NEVER
    for row, owner in enumerate(owners):
        if owner >= stop:
            first, stop, leader = members_of(series, owner)
        one, time = series[owner], times[row]
        if time < one["time"] - EARLY_MS:
            _take_back_early(series, owner, time, samples[row], now)
        known, has_value = np.isfinite(one["value"]), True
        is_plain = one["merge"] == ALONE and not one["counter"]
        if time == one["time"]:
            outcomes[row] = REPEATED
        elif time < one["time"]:
            outcomes[row] = STALE if bits[row] == STALE_MARKER else POINT if is_plain else LATE
        elif bits[row] == STALE_MARKER:
            _move_to(series, owner, time)
            one["held"] = one["held"] if one["ended"] else one["value"]
            one["value"], one["ended"] = np.nan, True
            outcomes[row] = STALE
        else:
            is_leap = one["time"] != NEVER and time - one["time"] > GAP_INTERVALS * one["interval"]
            if one["time"] == NEVER and one["merge"] == ALONE and one["counter"]:
                one["moved"], one["point"] = time, samples[row]
                is_leap = starts[row] > 0  # Earlier samples may follow, and need its start.
            has_value = _advance(series, owner, time, samples[row], starts[row])
            outcomes[row], follow_gaps[row] = ABSORBED, is_leap and not is_plain
            if one["merge"] == ALONE:
                if has_value:
                    values[row], outcomes[row] = one["value"], POINT
            elif time < series[leader]["emitted"] - LOOKBACK_MS:
                outcomes[row] = LATE  # For its stream, as the history of a pod that is gone is.
            # A series leads from its second value on, when its peers have all had their first.
            # Seen from a timestamp that has leapt into the future, they would all be out of date.
            elif known and due == NEVER and not (is_leap and time > now + EARLY_MS):
                due = row if _leads(series, owner, leader, time) else NEVER
        moved = known != np.isfinite(one["value"]) or not has_value
        if moved and series[leader]["emitted"] != NEVER and not _is_flapping(one):
            one["moved"] = time
        # Members that were sampled at the same instant all count in that instant's point.
        last = row + 1 == len(owners) or owners[row + 1] >= stop or times[row + 1] != time
        if due != NEVER and last:
            value = _combine(series, first, stop, owners[due])
            if not _waits(series, first, stop, owners[due], leader, value):
                leader, values[due], outcomes[due] = owners[due], value, POINT
                series[leader]["emitted"], series[leader]["point"] = time, value
            due = NEVER
    return outcomes, values, follow_gaps


@jit
def _take_back_early(series: Series, owner: int, time: int, sample: float, now: int) -> None:
    """Forget the series' latest sample if this one shows that its timestamp was early.

    Otherwise the rate after it would count all the increase since it was really taken.
    """
    one = series[owner]
    previous = one["time"] - one["interval"]
    before = one["sample"] - min(one["value"] * one["interval"] / 1000.0, one["sample"])
    is_future = one["time"] > now + EARLY_MS and (time > previous or abs(time - now) <= EARLY_MS)
    # A counter cannot have been higher before, unless it restarted, and then `before` is zero.
    is_higher = one["counter"] and sample > one["sample"] and before > 1e-9 * one["sample"]
    if one["ended"] or not (is_future or (is_higher and time > previous)):
        return
    one["time"], one["sample"] = (previous, before) if time > previous else (NEVER, np.nan)
    one["emitted"] = min(one["emitted"], time - 1)


@jit
def members_of(series: Series, member: int) -> tuple[int, int, int]:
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
    if one["ended"] and one["interval"] <= LOOKBACK_MS:
        one["returned"], one["absence"] = time, one["interval"]
    one["sample"], one["value"], one["ended"] = sample, sample, False
    if not one["counter"]:
        return True
    one["value"] = rate_of(sample, before, one["interval"], (time - start) * has_restarted, usual)
    return bool(np.isfinite(before))


@inline
def rate_of(sample: float, before: float, span: int, age: int, usual: int) -> float:
    """A counter's, over `span` since the sample before. `age` is 0 if its start is not known."""
    if 0 < age < span:  # It has restarted. Over a mere moment, a single count would be a spike.
        return sample * 1000.0 / max(age, min(usual, span) // 2)
    # A counter that fell has restarted too, and has counted up from zero since.
    return (sample if sample < before else sample - before) * 1000.0 / span


@inline
def _is_flapping(one: np.void) -> bool:
    return bool(one["returned"] > 0 and one["time"] - one["returned"] <= FLAPPING_MS)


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
        value, away = one["value"], now - one["time"] + one["interval"]
        if merge == _SUM and one["ended"] and _is_flapping(one):
            value = one["held"] if away <= FLAPPING_ABSENCES * one["absence"] else np.nan
        if np.isfinite(value) and now - one["time"] <= LOOKBACK_MS:
            count, total, highest = count + 1, total + value, max(highest, value)
    return merged(merge, count, total, highest)


@jit
def merged(merge: int, count: int, total: float, highest: float) -> float:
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
