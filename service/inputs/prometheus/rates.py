"""Turns samples into points: a counter becomes its rate, and merged series become one value."""

import math

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.jit import inline, jit
from colonnade.service.inputs.prometheus.labelled import STALE_MARKER

MERGES = (None, "mean", "sum", "max")
ALONE, _MEAN, SUM, _MAX = range(len(MERGES))

NEVER = -1
# A merged series counts for this long after its last sample, as it would in a PromQL query.
LOOKBACK_MS = 300_000
# A sum waits while this share of its members has come or gone within so many scrapes,
# unless it has changed by a greater factor than that could explain.
UNSETTLED_SHARE, UNSETTLED_SCRAPES, EXPLICABLE_FACTOR = 0.05, 2.5, 3.0
# It does not wait for a member that has come back from a stale marker within this time. While that
# one is away again, for up to so many times as long, its last value stands in.
FLAPPING_MS, FLAPPING_ABSENCES = 1_800_000, 2
# Many senders have no stale markers. A sum's member is overdue, and then lost, after so many of its
# intervals. It may have died or only be delayed, so it counts until the others are seen to have
# taken over this share of its value.
OVERDUE_INTERVALS, LOST_INTERVALS, TAKEN_SHARE = 1.05, 2.5, 1 / 3
_LAG_DECAY = 0.95  # At each sample.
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
        # Its value before its stale marker. Without one, its sum's point at its last sample,
        # or NaN once it is lost and others have taken over.
        ("held", "<f8"),
        ("lag", "<i4"),  # The most that its recent samples came behind those of its sum's leader.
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
    are sorted by stream and then by time. A member that changes without one has `arrived` set.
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
        if one["merge"] == SUM and time != one["time"]:
            _note_arrival(one, series[leader], time, bits[row] == STALE_MARKER)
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
            value, in_doubt = _without_replaced(series, first, stop, owners[due], value, now)
            if not _waits(series, first, stop, owners[due], leader, value, in_doubt):
                leader, values[due], outcomes[due] = owners[due], value, POINT
                series[leader]["emitted"], series[leader]["point"] = time, value
            due = NEVER
    return outcomes, values, follow_gaps


@inline
def _note_arrival(one: np.void, leader: np.void, time: int, is_marker: bool) -> None:
    if not is_marker:  # Prometheus sends that of a target that is gone two scrapes late.
        lag = leader["time"] - time if leader["time"] - time <= LOOKBACK_MS else 0
        one["lag"] = max(lag, int(_LAG_DECAY * one["lag"]))
        if time > one["time"]:
            one["held"] = leader["point"]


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
        if merge == SUM and one["ended"] and _is_flapping(one):
            value = one["held"] if away <= FLAPPING_ABSENCES * one["absence"] else np.nan
        elif merge == SUM and _is_replaced(one, series[leader]):
            continue
        if np.isfinite(value) and now - one["time"] <= LOOKBACK_MS:
            count, total, highest = count + 1, total + value, max(highest, value)
    return merged(merge, count, total, highest)


@inline
def is_silent(one: np.void, since: int, usual: int, intervals: float) -> bool:
    """For so many intervals, `since` its last sample. Before its second, it has the `usual` one."""
    return bool(since > intervals * (one["interval"] if one["interval"] <= one["time"] else usual))


@inline
def is_taken_over(value: float, total: float, before: float) -> bool:
    """Whether a `total` that has this old value in it counts its load twice, to judge by `before`.

    With nothing to judge by, it does.
    """
    return not (total - before) * value < TAKEN_SHARE * value * value


@inline
def _is_replaced(one: np.void, leader: np.void) -> bool:
    since = leader["time"] - one["time"] - one["lag"]
    return math.isnan(one["held"]) and is_silent(one, since, leader["interval"], LOST_INTERVALS)


@jit
def _without_replaced(
    series: Series, first: int, stop: int, owner: int, total: float, now: int
) -> tuple[float, int]:
    """A sum less the overdue members that others have taken over, and how many are not yet lost."""
    leader, in_doubt = series[owner], 0
    for member in range(first, stop if leader["merge"] == SUM else first):
        one = series[member]
        since, usual = leader["time"] - one["time"], leader["interval"]
        if not np.isfinite(one["value"]) or since > LOOKBACK_MS or _is_replaced(one, leader):
            continue
        is_overdue = is_silent(one, since - one["lag"], usual, OVERDUE_INTERVALS)
        if is_overdue and is_taken_over(one["value"], total, one["held"]):
            total -= one["value"]
            if is_silent(one, since - one["lag"], usual, LOST_INTERVALS):
                one["held"], one["arrived"] = np.nan, now
            else:
                in_doubt += 1
    return total, in_doubt


@jit
def merged(merge: int, count: int, total: float, highest: float) -> float:
    if count == 0:
        return np.nan
    return highest if merge == _MAX else total if merge == SUM else total / count


@jit
def _waits(
    series: Series, first: int, stop: int, owner: int, leader: int, value: float, in_doubt: int
) -> bool:
    """A sum is wrong while one pod's rate is not yet known, or another's is out of date."""
    now, before = series[owner]["time"], series[leader]["point"]
    if series[owner]["merge"] != SUM or now - series[leader]["emitted"] >= LOOKBACK_MS:
        return False
    members, unsettled = 0, in_doubt
    for member in range(first, stop):
        one = series[member]
        moved = now - one["moved"] <= UNSETTLED_SCRAPES * series[owner]["interval"]
        unsettled += moved and one["moved"] != NEVER
        is_current = np.isfinite(one["value"]) and now - one["time"] <= LOOKBACK_MS
        members += is_current and not _is_replaced(one, series[owner])
    low, high = abs(before) / EXPLICABLE_FACTOR, abs(before) * EXPLICABLE_FACTOR
    return bool(unsettled >= UNSETTLED_SHARE * members and low <= abs(value) <= high)
