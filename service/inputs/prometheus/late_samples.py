"""Makes points of the samples of counters and merged series that come after newer ones.

A rate needs the sample before, and a merged value the other members'. History holds only points,
so a series that may get late samples keeps a few of its own: those before its gaps, and all the
latest while it is out of order. A series that comes in order keeps none, but for a
first sample that has a start time.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.jit import inline, jit
from colonnade.service.inputs.prometheus.labelled import STALE_MARKER
from colonnade.service.inputs.prometheus.rates import (
    ABSORBED,
    ALONE,
    LATE,
    LOOKBACK_MS,
    LOST_INTERVALS,
    NEVER,
    OVERDUE_INTERVALS,
    POINT,
    REPEATED,
    STALE,
    SUM,
    UNSETTLED_SHARE,
    Floats,
    Integers,
    Series,
    is_silent,
    is_taken_over,
    members_of,
    merged,
    rate_of,
)
from colonnade.service.store.rows import offsets_of

KEPT_SAMPLES = 14
KEPT_FIRSTS = 4  # Samples that were the earliest yet, and so wait for their rates.
DISORDER_MS = 600_000  # For so long after a late sample, a series keeps all of its samples.

_NEAR_MS, _NEAR_STEPS = 60_000, 4  # A sample counts as the one before within either.
# A merged stream's leader makes its late points. Others may too, in history of this age, since the
# leader may not have been there.
_HISTORY_MS = 3_600_000
_ALWAYS = 1 << 62

# Stored as it is, so the layout is part of the data format. Times are in milliseconds.
KEPT = np.dtype(
    [
        ("key", "<i8"),  # These three are as in SERIES.
        ("stream", "<i8"),
        ("arrived", "<i8"),
        ("disordered", "<i8"),  # When its last late sample arrived.
        ("led_from", "<i8"),  # The last span of late points that it made, if not as the leader.
        ("led_until", "<i8"),
        ("count", "<i8"),  # Of the samples ever kept. The newest takes the oldest one's place.
        ("firsts", "<i8"),  # Likewise, in the last places.
        ("times", "<i8", (KEPT_SAMPLES + KEPT_FIRSTS,)),
        ("samples", "<f8", (KEPT_SAMPLES + KEPT_FIRSTS,)),
        ("starts", "<i8", (KEPT_SAMPLES + KEPT_FIRSTS,)),
    ]
)


class Arrivals(NamedTuple):
    """Samples as `rates.convert` took them, and what it made of them."""

    owners: Integers
    times: Integers
    samples: Floats
    starts: Integers  # When each one's counter began, or 0 if that is not known.
    follow_gaps: NDArray[np.bool_]
    outcomes: Integers
    values: Floats


class _Known(NamedTuple):
    """The samples of series `i` are those from `offsets[i]`, in order of time."""

    offsets: Integers
    times: Integers
    samples: Floats
    starts: Integers  # 0 unless it is new or kept.
    is_new: NDArray[np.bool_]


def settle(before: Series, after: Series, kept: Series, new: Arrivals, now: int) -> Arrivals:
    """Give each LATE sample its outcome and value, and bring `kept` up to date.

    The three tables have the same series, and `held` may change in `after`. Returns, of the points
    at other times than those of `new`, the rows that made them as `owners`, with their `times`
    and `values`.
    """
    sizes = ("count", KEPT_SAMPLES), ("firsts", KEPT_FIRSTS)
    holders, slots = np.hstack([np.arange(n) < kept[name][:, None] for name, n in sizes]).nonzero()
    begun = np.flatnonzero(before["time"] != NEVER)
    firsts = begun[(before["merge"][begun] == ALONE) & (before["moved"][begun] != NEVER)]
    lasts = np.where(before["ended"], np.nan, before["sample"])
    owners = np.concatenate([holders, begun, firsts, new.owners])
    times = kept["times"][holders, slots], before["time"][begun], before["moved"][firsts], new.times
    samples = kept["samples"][holders, slots], lasts[begun], before["point"][firsts], new.samples
    starts = (
        kept["starts"][holders, slots],
        np.zeros(len(begun) + len(firsts), np.int64),
        new.starts,
    )
    columns = np.concatenate(times), np.concatenate(samples), np.concatenate(starts)
    known, places, is_fresh = _gather(owners, *columns, len(owners) - len(new.owners))
    is_late = new.outcomes == LATE
    new.outcomes[is_late] = np.where(is_fresh[is_late], ABSORBED, REPEATED)
    new.outcomes[is_late & (new.samples.view(np.int64) == STALE_MARKER)] = STALE
    is_late &= new.outcomes == ABSORBED

    kept["disordered"][new.owners[is_late]] = now
    rows = np.flatnonzero(is_late & (places >= 0))
    owed = _make_points(after, kept, known, new, rows, places)
    _keep(before, kept, known, new, places, is_late, now)
    rows = np.flatnonzero(~np.isnan(owed))
    return new._replace(owners=rows, times=known.times[places[rows] + 1], values=owed[rows])


def _gather(
    owners: Integers, times: Integers, samples: Floats, starts: Integers, first_new: int
) -> tuple[_Known, Integers, NDArray[np.bool_]]:
    """Also the place of each sample from `first_new` on, or -1, and whether it is news."""
    order = np.lexsort((times, owners))
    owners, times, samples = owners[order], times[order], samples[order]
    is_first = (np.diff(owners, prepend=-1) != 0) | (np.diff(times, prepend=-1) != 0)
    # A failed scrape does not end its series.
    goes_on = (np.diff(owners, append=-1) == 0) & (np.diff(times, append=0) <= LOOKBACK_MS)
    is_taken = is_first & ~(np.isnan(samples) & goes_on)
    places, is_fresh = np.empty_like(order), np.empty_like(is_first)
    places[order] = np.where(np.isnan(samples), -1, np.cumsum(is_taken) - 1)
    is_fresh[order] = is_first
    offsets = offsets_of(np.bincount(owners[is_taken], minlength=owners[-1] + 1))
    taken = order[is_taken]
    known = _Known(offsets, times[is_taken], samples[is_taken], starts[taken], taken >= first_new)
    return known, places[first_new:], is_fresh[first_new:]


@jit
def _make_points(
    series: Series, kept: Series, known: _Known, new: Arrivals, rows: Integers, places: Integers
) -> Floats:
    """Returns for each sample the rate that it gives to the next, if that had none, or NaN."""
    owed = np.full(len(places), np.nan)
    first = stop = leader = NEVER
    for row in rows:
        owner, at, time = new.owners[row], places[row], new.times[row]
        one, has_before = series[owner], at > known.offsets[owner]
        step = time - known.times[at - 1] if has_before else 0
        if one["merge"] == ALONE:
            is_earlier = time < one["moved"]  # Than the first sample that came.
            if has_before or not is_earlier:
                new.values[row], new.outcomes[row] = _rate(known, owner, at), POINT
            else:
                own, slot = kept[owner], KEPT_SAMPLES + kept[owner]["firsts"] % KEPT_FIRSTS
                own["times"][slot], own["samples"][slot] = time, new.samples[row]
                own["starts"][slot] = new.starts[row]
                own["firsts"] += 1
            if is_earlier and at + 1 < known.offsets[owner + 1] and not known.is_new[at + 1]:
                following = known.times[at + 1]
                if following <= one["moved"] and following - time <= max(_NEAR_MS, 2 * step):
                    owed[row] = _rate_since(known, owner, at + 1)
            continue
        if owner >= stop:
            first, stop, leader = members_of(series, owner)
        age = series[leader]["emitted"] - time
        if age <= 0 or not (has_before or (owner == leader and age <= _HISTORY_MS)):
            continue
        may_lead = age > _HISTORY_MS and step <= LOOKBACK_MS
        if owner != leader and (not may_lead or _has_near(known, leader, time, step)):
            continue
        if _is_led(
            kept[first:stop], owner - first, time, min(step, LOOKBACK_MS) * (owner != leader)
        ):
            continue
        value = _merge_at(series, known, first, stop, time, step, age <= _HISTORY_MS)
        if not math.isnan(value):
            new.values[row], new.outcomes[row] = value, POINT
            if owner != leader:
                own = kept[owner]
                if not 0 < own["led_from"] <= time <= own["led_until"] + LOOKBACK_MS:
                    own["led_from"] = own["led_until"] = time
                own["led_until"] = max(own["led_until"], time)
    return owed


@inline
def _rate_since(known: _Known, owner: int, at: int) -> float:
    time, span = known.times[at], known.times[at] - known.times[at - 1]
    age = time - known.starts[at] if known.starts[at] else 0
    # The span may have holes in it, so it is the usual step only if the next is no shorter.
    is_last = at + 1 == known.offsets[owner + 1]
    usual = span if is_last else min(span, known.times[at + 1] - time)
    return rate_of(known.samples[at], known.samples[at - 1], span, age, usual)


@jit
def _rate(known: _Known, owner: int, at: int) -> float:
    """Since the sample before. If none is known near it, until the sample after."""
    back = _rate_since(known, owner, at) if at > known.offsets[owner] else np.nan
    ahead = _rate_since(known, owner, at + 1) if at + 1 < known.offsets[owner + 1] else np.nan
    if math.isnan(back) or math.isnan(ahead):
        return ahead if math.isnan(back) else back
    since, until = known.times[at] - known.times[at - 1], known.times[at + 1] - known.times[at]
    return back if since <= max(_NEAR_MS, _NEAR_STEPS * until) else ahead


@jit
def _last_until(known: _Known, owner: int, time: int) -> int:
    """The place of its last sample up to this time, which is one too low if it has none."""
    low, high = known.offsets[owner] - 1, known.offsets[owner + 1]
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if known.times[middle] <= time else (low, middle)
    return int(low)


@jit
def _has_near(known: _Known, owner: int, time: int, step: int) -> bool:
    at = _last_until(known, owner, time + step)
    return bool(at >= known.offsets[owner] and known.times[at] >= time - step)


@jit
def _is_led(members: Series, owner: int, time: int, step: int) -> bool:
    """Whether another member has made the late point for this time."""
    for member, other in enumerate(members):
        if member != owner and 0 < other["led_from"] <= time <= other["led_until"] + 0.9 * step:
            return True
    return False


@jit
def _merge_at(
    series: Series, known: _Known, first: int, stop: int, time: int, step: int, is_recent: bool
) -> float:
    """NaN where a sum would wait. `step` is the interval of the member that makes the point."""
    horizon = _ALWAYS if is_recent else NEVER
    values, silences = _values_at(series, known, first, stop, time, step, horizon)
    count, total, highest = 0, 0.0, -np.inf
    for value in values:
        if math.isfinite(value):
            count, total, highest = count + 1, total + value, max(highest, value)
    in_doubt, horizon = 0, max(horizon, time + LOOKBACK_MS)
    for member in range(first, stop if series[first]["merge"] == SUM else first):
        one, own, since = series[member], values[member - first], silences[member - first]
        is_lost = is_silent(one, since, step, LOST_INTERVALS)
        if is_lost and math.isnan(one["held"]):
            count, total = count - 1, total - own
        elif since:
            # The lower of two, since the sum may have been high from a member that had just come.
            before = min(
                _sum_at(series, known, first, stop, time - since, step, horizon),
                _sum_at(series, known, first, stop, time - since - 2 * step, step, horizon),
            )
            if is_taken_over(own, total, before):
                count, total = count - 1, total - own
                if is_lost:
                    one["held"] = np.nan
                else:
                    in_doubt += 1
    if in_doubt >= UNSETTLED_SHARE * count:
        return np.nan
    return merged(series[first]["merge"], count, total, highest)


@jit
def _sum_at(
    series: Series, known: _Known, first: int, stop: int, time: int, step: int, horizon: int
) -> float:
    """Of the members that are not overdue."""
    values, silences = _values_at(series, known, first, stop, time, step, horizon)
    total = 0.0
    for member, value in enumerate(values):
        if math.isfinite(value) and not silences[member]:
            total += value
    return total


@jit
def _values_at(
    series: Series, known: _Known, first: int, stop: int, time: int, step: int, horizon: int
) -> tuple[Floats, Integers]:
    """Each member's value or NaN, and the time since its last sample if it is overdue, or 0.

    A member that kept no sample from then counts with its latest value, if that is from before
    the `horizon`.
    """
    values, silences = np.full(stop - first, np.nan), np.zeros(stop - first, np.int64)
    count = present = 0
    for member in range(first, stop):
        one, at = series[member], _last_until(known, member, time)
        present += math.isfinite(one["value"]) and one["time"] >= time - LOOKBACK_MS
        if at < known.offsets[member] or math.isnan(known.samples[at]):
            continue
        since = time - known.times[at]
        if at + 1 == known.offsets[member + 1]:
            value = one["value"] if since <= LOOKBACK_MS else np.nan
            if math.isfinite(value) and is_silent(one, since, step, OVERDUE_INTERVALS):
                silences[member - first] = since
        else:
            is_nearer = since > max(_NEAR_MS, known.times[at + 1] - time)
            at += is_nearer and not math.isnan(known.samples[at + 1])
            value = _rate(known, member, at) if one["counter"] else known.samples[at]
            value = one["value"] if known.times[at] == one["time"] else value
        values[member - first] = value
        count += math.isfinite(value)
    for member in range(first, stop):
        one, value = series[member], series[member]["value"]
        is_unknown = _last_until(known, member, time) < known.offsets[member]
        was_there = one["moved"] <= time and one["time"] < horizon
        if count < present and is_unknown and was_there and math.isfinite(value):
            count, values[member - first] = count + 1, value
    return values, silences


@jit
def _keep(
    before: Series,
    kept: Series,
    known: _Known,
    new: Arrivals,
    places: Integers,
    is_late: NDArray[np.bool_],
    now: int,
) -> None:
    """The most useful go in last: the ends of a late stretch, and the samples before gaps."""
    first_late, last_late = np.full(len(kept), -1), np.full(len(kept), -1)
    for row, owner in enumerate(new.owners):
        if is_late[row]:
            first_late[owner] = row if first_late[owner] < 0 else first_late[owner]
            last_late[owner] = row
    for owner, one in enumerate(before):
        if last_late[owner] >= 0 and one["time"] != NEVER:
            _put(kept[owner], one["time"], np.nan if one["ended"] else one["sample"], 0, now)
    for row, owner in enumerate(new.owners):
        if kept[owner]["disordered"] > now - DISORDER_MS or (
            new.follow_gaps[row] and new.starts[row]
        ):
            _put(kept[owner], new.times[row], new.samples[row], new.starts[row], now)
    for row, owner in enumerate(new.owners):
        if row == first_late[owner] or row == last_late[owner]:
            _put(kept[owner], new.times[row], new.samples[row], new.starts[row], now)
        if new.follow_gaps[row] and places[row] > known.offsets[owner]:
            at = places[row] - 1
            _put(kept[owner], known.times[at], known.samples[at], known.starts[at], now)


@jit
def _put(own: np.void, time: int, sample: float, start: int, now: int) -> None:
    for slot in range(min(own["count"], KEPT_SAMPLES)):
        if own["times"][slot] == time:
            return
    slot = own["count"] % KEPT_SAMPLES
    own["times"][slot], own["samples"][slot], own["starts"][slot] = time, sample, start
    own["count"], own["arrived"] = own["count"] + 1, now
