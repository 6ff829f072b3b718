"""Judges a late point by its neighbours in time, since the detector has moved on.

The value is predicted from the healthy points on either side, and the band is the detector's
own, widened by how much the stream moves over such a distance. A point in trouble stands for what
was expected of it. Points are judged in order of time, and each is a neighbour of the next, so
the batching changes no result.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.jit import inline, jit
from colonnade.service.store.columns import Index, Table
from colonnade.service.types.points import (
    ABOVE,
    BELOW,
    HOLDING,
    LASTING,
    NEW_LABEL,
    OUT_OF_RANGE,
    SHIFT,
    SPIKE,
    SUPPRESSED,
    Status,
)

Floats = NDArray[np.float64]

NEIGHBOURS = 32  # On each side.
# Earlier points, which are read only where trouble may begin: for the default hold-off, and for
# labels and the spans that a user has set.
HOLD_NEIGHBOURS, FAR_NEIGHBOURS = 192, 1024
ECHOES = (3600.0, 86_400.0, 7 * 86_400.0)  # Seconds after which a job may run again.

_LEAST_NEIGHBOURS, _ENOUGH = 8, 16
_SIGMAS = 3.7  # From `expected` to the band's edge.
_BAR = 1.6  # A lone point alerts at this many times that distance,
_LONGEST_RUN = 4  # and each of so many outside the band in a row lowers it.
_LEAST_WIDTH = 0.02  # Of the value, for a field whose band is not stored.
_CLOSE_STEPS = 6.0  # A gap of so few is bridged by a straight line.
_STEADY_STEPS, _STEADY_SECONDS = 256.0, 7200.0  # A steady level is held across such a gap.
_STEADY_MEMORY = 0.5  # The most correlation between neighbours in a steady stream.
_COUNTER_MOVES = 12
_RESTART_STEPS = 4.0  # A counter that falls to so few steps has started again from zero.
_HOLD_POINTS, _HOLD_SECONDS = 12, 1800.0  # The default hold-off.
_SAME_TROUBLE = 3  # Trouble that begins within so many later points has had its alert.
_MARK_MARGIN = 1.25
_SETTLED_LABELS = 100  # Points without a new label, before one is remarkable.
_CERTAIN, _MOST_SURPRISE, _NOTABLE = 4.0, 1e6, 0.4

# A stream's settings. A span that is not set is negative.
OPTIONS = np.dtype(
    [
        (name, "f8")
        for name in (
            *("threshold", "sides", "min_change", "min_share", "low", "high"),
            *("hold_points", "hold_seconds", "min_points", "min_seconds"),
        )
    ]
)
# What one field makes of a point.
_FINDING = np.dtype(
    [(name, "f8") for name in ("value", "expected", "lower", "upper", "surprise", "reason")]
)


class Cells(NamedTuple):
    """The watched values of some rows, by row and then by field. A plain number is one field."""

    offsets: NDArray[np.int64]
    fields: NDArray[np.int64]  # Negative for a field of labels.
    values: Floats
    shares: Floats  # The contributions.
    leading: NDArray[np.int64]  # For each row, the field whose `expected` it has.


@jit
def judge(
    rows: Table,
    cells: Cells,
    is_new: NDArray[np.bool_],
    stored: Index,
    offsets: Index,
    options: Table,
) -> NDArray[np.bool_]:
    """Score the new rows in place. Stream `i` has the rows from `offsets[i]`, in order of time.

    `stored` lists the other rows. Returns the streams in which trouble may begin. They must be
    judged again, with their far neighbours and their points at ECHOES.
    """
    begins, findings = np.zeros(len(options), np.bool_), np.zeros(2, _FINDING)
    near, work = np.empty(2 * NEIGHBOURS, np.int64), np.empty((3, 2 * NEIGHBOURS))
    best, found, later = findings[0], findings[1], 0
    for stream, own in enumerate(options):
        first, stop = offsets[stream], offsets[stream + 1]
        for row in range(first, stop):
            if not is_new[row]:
                continue
            while later < len(stored) and stored[later] < row:
                later += 1
            count = earlier = min(row - first, NEIGHBOURS)
            for place in range(earlier):
                near[place] = row - earlier + place
            for other in stored[later : later + NEIGHBOURS]:
                near[count], count = other, count + (other < stop)
            around, following = near[:count], near[earlier:count]
            point, mine = rows[row], range(cells.offsets[row], cells.offsets[row + 1])
            is_trained = _is_trained(rows, around)
            is_held = _is_held(rows, first, row, following, own)
            beside = around[max(earlier - 1, 0) : earlier + 1]
            best["surprise"], total = -1.0, 0.0
            for cell in mine:
                field, value = cells.fields[cell], cells.values[cell]
                _clear(found, value)
                if is_trained and field < 0 and not _has_label(cells, around, field, value):
                    begins[stream] = True
                    _judge_label(found, cells, first, row, field)
                elif is_trained and field >= 0:
                    _judge_number(found, rows, cells, around, row, field, own["threshold"], work)
                    found["surprise"] /= math.sqrt(math.sqrt(len(mine)))
                    if not is_held and _score(found["surprise"]) >= own["threshold"]:
                        begins[stream] = True
                        _recall(found, rows, cells, first, row, field, own["threshold"])
                if field >= 0 and (value < own["low"] or value > own["high"]):
                    found["surprise"] = max(found["surprise"], _CERTAIN)
                    found["reason"] = OUT_OF_RANGE
                    begins[stream] |= not is_held
                cells.shares[cell], total = found["surprise"], total + found["surprise"]
                if found["surprise"] > best["surprise"]:
                    findings[0], cells.leading[row] = found, field
            if len(mine):
                for cell in mine:
                    cells.shares[cell] = cells.shares[cell] / total if total else 1.0 / len(mine)
                is_marked = _is_marked(rows, beside, best, own["threshold"])
                _decide(rows, first, row, best, own, is_held, is_marked)
                point["expected"] = best["expected"]
                point["lower"], point["upper"] = best["lower"], best["upper"]
    return begins


@inline
def _clear(found: np.void, value: float) -> None:
    found["value"], found["surprise"], found["reason"] = value, 0.0, SPIKE
    found["expected"] = found["lower"] = found["upper"] = np.nan


@inline
def _score(surprise: float) -> float:
    odds = surprise if surprise > 1.0 else surprise * surprise
    return odds / (1.0 + odds)


@inline
def _is_troubled(point: np.void, threshold: float) -> bool:
    return bool(point["is_anomaly"] or point["ongoing"] or point["anomaly_score"] >= threshold)


@inline
def _seconds(later: np.void, earlier: np.void) -> float:
    return float((later["timestamp"] - earlier["timestamp"]) / 1e6)


@jit
def _value(cells: Cells, row: int, field: int) -> float:
    low, high = cells.offsets[row], cells.offsets[row + 1]
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if cells.fields[middle] <= field else (low, middle)
    return float(cells.values[low]) if low < high and cells.fields[low] == field else np.nan


@jit
def _is_trained(rows: Table, around: Index) -> bool:
    """Nothing was expected before the stream began, or while it warmed up."""
    for row in around:
        is_late = rows[row]["status"] == Status.OUT_OF_ORDER.value
        if rows[row]["status"] == Status.OK.value or (is_late and rows[row]["anomaly_score"] > 0):
            return True
    return False


@jit
def _has_label(cells: Cells, around: Index, field: int, label: float) -> bool:
    matches = 0
    for other in around:
        matches += _value(cells, other, field) == label
    return matches > 0


@jit
def _judge_label(found: np.void, cells: Cells, first: int, row: int, field: int) -> None:
    first, label = max(first, row - FAR_NEIGHBOURS), found["value"]
    if row - first <= _SETTLED_LABELS:
        return
    for other in range(row - 1, first - 1, -1):
        if _value(cells, other, field) == label:
            return
    for other in range(row - _SETTLED_LABELS, row):
        recent, at = _value(cells, other, field), row - _SETTLED_LABELS - 1
        while at >= first and _value(cells, at, field) != recent:
            at -= 1
        if at < first and not math.isnan(recent):
            return
    found["surprise"], found["reason"] = _CERTAIN, NEW_LABEL


@jit
def _judge_number(
    found: np.void,
    rows: Table,
    cells: Cells,
    around: Index,
    row: int,
    field: int,
    threshold: float,
    work: Floats,
) -> None:
    """A raw counter is judged by its rate since the point before, as the detector judges it."""
    raw, times, values = work[0, : len(around)], work[1], work[2]
    previous = -1
    for place, other in enumerate(around):
        raw[place] = _value(cells, other, field)
        previous = place if other < row and not math.isnan(raw[place]) else previous
    way, base, span = _way_of_counter(raw), 0.0, 1.0
    if way:
        if previous < 0:
            return
        base, span = raw[previous], _seconds(rows[row], rows[around[previous]])
    value = (found["value"] - base) / span

    for with_late in (False, True):  # A stretch of late points must not talk a steady level round.
        count = split = 0
        below = above = np.nan
        nearest, last, last_taught = np.inf, -1, np.nan
        for place, other in enumerate(around):
            point, known, step = rows[other], raw[place], 1.0
            if math.isnan(known):
                continue
            time, is_leading = _seconds(point, rows[row]), cells.leading[other] == field
            is_late, stride = point["status"] == Status.OUT_OF_ORDER.value, 1.0
            if way and not is_late:  # Its band is for the time since the detector's last point.
                stride, last_taught = time - last_taught, time
            if way:
                is_paired = last >= 0 and (around[last] < row) == (other < row)
                step = _seconds(point, rows[around[last]]) if is_paired else np.nan
                known, last = (known - raw[last]) / step, place
            if _is_troubled(point, threshold):
                known = point["expected"] if is_leading and not way else np.nan
            if not math.isfinite(known) or known * way < 0.0 or (is_late and not with_late):
                continue
            times[count], values[count] = time, known
            count, split = count + 1, split + (other < row)
            width = (point["upper"] - point["lower"]) / stride
            if is_leading and not is_late and abs(time) < nearest and width >= 0.0:
                nearest, above = abs(time), (point["upper"] - point["expected"]) / stride
                below = width - above
        if count < _LEAST_NEIGHBOURS:
            expected = error = usual = np.nan
            continue
        expected, error, usual, is_steady = _predict(times[:count], values[:count], split, value)
        if is_steady:
            break

    width = _SIGMAS * error
    if math.isnan(above):  # Only the field that contributed most has its band stored.
        above = below = max(_LEAST_WIDTH * abs(expected), _farthest(values[:count], split))
    above, below = max(width, above), max(width, below)
    if not above + below > 0.0:
        return
    if way:
        is_restart = value < 0.0 <= found["value"] <= _RESTART_STEPS * span * max(expected, above)
        if way > 0 and is_restart:
            base, value = found["value"] - expected * span, expected
        above, below = above * max(usual / span, 1.0), below * max(usual / span, 1.0)
    found["expected"] = base + span * expected
    found["lower"], found["upper"] = (
        base + span * (expected - below),
        base + span * (expected + above),
    )
    edges = abs(value - expected) / max(above if value > expected else below, 1e-300)
    run = _run(rows, cells, around[: previous + 1], field, value > expected) if edges > 1.0 else 1
    found["surprise"] = min(max(edges * math.sqrt(run) / _BAR, 1e-6), _MOST_SURPRISE)
    found["reason"] = SHIFT if run > 1 else SPIKE


@jit
def _way_of_counter(values: Floats) -> float:
    """+1 or −1 for values that move only one way, but for one restart. Otherwise 0."""
    rises, falls, last = 0, 0, np.nan
    for value in values:
        if not math.isnan(value):
            rises, falls, last = rises + (value > last), falls + (value < last), value
    if max(rises, falls) < _COUNTER_MOVES or min(rises, falls) > 1:
        return 0.0
    return 1.0 if rises > falls else -1.0


@jit
def _predict(
    times: Floats, values: Floats, split: int, value: float
) -> tuple[float, float, float, bool]:
    """What to expect at time 0, between `split` earlier values and the later ones.

    Also the likely error, the usual seconds between points, and whether the level is steady.
    """
    usual = max(_median_step(times), 1e-6)
    first, stop = _unbroken(times, split, _CLOSE_STEPS * usual)
    times, values, split = times[first:stop], values[first:stop], split - first
    before, after = values[:split], values[split:]
    since = -times[split - 1] if len(before) else np.inf
    until = times[split] if len(after) else np.inf
    # The far end of a long gap gives a level, but says little of how the stream moves here.
    one = before[:0] if since > until + NEIGHBOURS * usual and len(after) >= _ENOUGH else before
    other = after[:0] if until > since + NEIGHBOURS * usual and len(before) >= _ENOUGH else after
    variance = (_squares(one) + _squares(other)) / (len(one) + len(other) - 2)
    # How much of a value carries over to the next: 0 in white noise, and 1 in a random walk.
    memory = min(max(1.0 - _moves(one, other, 1) / max(2.0 * variance, 1e-300), 0.0), 1.0)
    early = before.mean() + memory * (before[-1] - before.mean()) if len(before) else np.nan
    late = after.mean() + memory * (after[0] - after.mean()) if len(after) else np.nan
    expected = early if not len(after) else late
    if len(before) and len(after):
        expected = early + (late - early) * since / (since + until)

    steps = max(min(since, until) / usual, 1.0)
    lag = int(min(steps + 0.5, max(len(one), len(other)) // 2))
    error = math.sqrt(max(_moves(one, other, lag), _moves(one, other, 1)) * (1 + memory) / 2)
    # Further out than its neighbours reach, even a stream that was flat may have moved.
    beyond, gap = max(steps / lag, 1.0), since + until
    error *= max(1.0 + memory * memory * (beyond - 1.0), math.sqrt(beyond))
    if math.isfinite(gap):
        error = max(error, abs(late - early) * min(since, until) / gap / _SIGMAS)
    if gap <= _CLOSE_STEPS * usual:
        bend = _bend(times, values) * max(math.sqrt(since * until) / usual, 1.0)
        if bend < error:
            expected, error = before[-1] + (after[0] - before[-1]) * since / gap, bend
        if abs(after[0] - before[-1]) > _SIGMAS * error:  # A healthy step, at an unknown moment.
            expected = min(max(value, min(before[-1], after[0])), max(before[-1], after[0]))
    is_steady = (
        memory < _STEADY_MEMORY
        and min(len(before), len(after)) >= _LEAST_NEIGHBOURS
        and gap <= min(_STEADY_STEPS * usual, _STEADY_SECONDS)
        and abs(late - early) <= _SIGMAS * error
    )
    return expected, error, usual, is_steady


@jit
def _unbroken(times: Floats, split: int, longest: float) -> tuple[int, int]:
    """The neighbours up to the first gap on each side, if they are enough. Otherwise all."""
    first, stop = max(split - 1, 0), min(split + 1, len(times))
    while split and first and times[first] - times[first - 1] <= longest:
        first -= 1
    while split < stop < len(times) and times[stop] - times[stop - 1] <= longest:
        stop += 1
    return (first, stop) if stop - first >= _ENOUGH else (0, len(times))


@jit
def _median_step(times: Floats) -> float:
    """By insertion, since the steps are mostly equal."""
    steps = np.empty(len(times) - 1)
    for count in range(len(steps)):
        step, at = times[count + 1] - times[count], count
        while at and steps[at - 1] > step:
            steps[at], at = steps[at - 1], at - 1
        steps[at] = step
    return float(steps[len(steps) // 2])


@jit
def _squares(values: Floats) -> float:
    return float(values.var() * len(values)) if len(values) else 0.0


@jit
def _moves(before: Floats, after: Floats, lag: int) -> float:
    """The mean square of the change over so many points."""
    total, count = 0.0, 0
    for side in (before, after):
        for place in range(lag, len(side)):
            move = side[place] - side[place - lag]
            total, count = total + move * move, count + 1
    return total / count


@jit
def _bend(times: Floats, values: Floats) -> float:
    """The root mean square by which a value misses the line between its two neighbours."""
    total = 0.0
    for at in range(1, len(values) - 1):
        share = (times[at] - times[at - 1]) / max(times[at + 1] - times[at - 1], 1e-6)
        miss = values[at] - values[at - 1] - share * (values[at + 1] - values[at - 1])
        total += miss * miss
    return math.sqrt(total / (len(values) - 2))


@jit
def _farthest(values: Floats, split: int) -> float:
    """The largest healthy move, which stands for a heavy tail."""
    largest = 0.0
    for at in range(1, len(values)):
        largest = max(largest, abs(values[at] - values[at - 1]) * (at != split))
    return largest


@jit
def _run(rows: Table, cells: Cells, earlier: Index, field: int, is_above: bool) -> int:
    """How many points in a row, with this one, lie outside the band on one side."""
    run = 1
    for other in earlier[::-1]:
        point, value = rows[other], _value(cells, other, field)
        is_outside = value > point["upper"] if is_above else value < point["lower"]
        if run == _LONGEST_RUN or not (is_outside and cells.leading[other] == field):
            break
        run += 1
    return run


@jit
def _recall(
    found: np.void, rows: Table, cells: Cells, first: int, row: int, field: int, threshold: float
) -> None:
    """A value that was expected at the same time of the last hour, day or week is healthy."""
    point, step = rows[row], _seconds(rows[row], rows[row - 1]) if row > first else 0.0
    for seconds in ECHOES:
        time = point["timestamp"] - int(seconds * 1e6)
        at = first + np.searchsorted(rows["timestamp"][first:row], time)
        for other in range(max(at - 1, first), min(at + 1, row)):
            then = rows[other]
            is_then = abs(then["timestamp"] - time) / 1e6 < min(step, seconds / 8.0)
            is_sound = cells.leading[other] == field and not _is_troubled(then, threshold)
            if is_then and is_sound and then["lower"] <= found["value"] <= then["upper"]:
                found["expected"], found["surprise"] = then["expected"], 1e-6
                found["lower"], found["upper"] = then["lower"], then["upper"]
                return


@jit
def _is_held(rows: Table, first: int, row: int, following: Index, options: np.void) -> bool:
    """Whether trouble here is part of trouble that has had its alert."""
    step = np.inf
    for other in range(max(first + 1, row - _SAME_TROUBLE), row + 1):
        step = min(step, _seconds(rows[other], rows[other - 1]))
    for other in following[:_SAME_TROUBLE]:
        is_near = _seconds(rows[other], rows[row]) <= _CLOSE_STEPS * step
        if is_near and (rows[other]["is_anomaly"] or rows[other]["ongoing"]):
            return True
    points, seconds, most = options["hold_points"], options["hold_seconds"], FAR_NEIGHBOURS
    if points < 0.0:
        points, seconds, most = _HOLD_POINTS, _HOLD_SECONDS, HOLD_NEIGHBOURS
    for other in range(row - 1, max(first, row - most) - 1, -1):
        point = rows[other]
        if row - other > max(points, 1) and _seconds(rows[row], point) >= seconds:
            break
        if (
            point["is_anomaly"]
            or point["ongoing"]
            or (other == row - 1 and point["flags"] & HOLDING)
        ):
            return True
    return False


@jit
def _is_marked(rows: Table, beside: Index, found: np.void, threshold: float) -> bool:
    """Whether it is like a neighbour that someone's mark of `expected` has silenced."""
    for other in beside:
        point = rows[other]
        share = (found["value"] - found["expected"]) / (point["value"] - point["expected"])
        is_like = math.isnan(share) or 0.0 < share <= _MARK_MARGIN
        if point["flags"] & SUPPRESSED and _is_troubled(point, threshold) and is_like:
            return True
    return False


@jit
def _decide(
    rows: Table,
    first: int,
    row: int,
    found: np.void,
    options: np.void,
    is_held: bool,
    is_marked: bool,
) -> None:
    point, value, expected = rows[row], found["value"], found["expected"]
    flags = ABOVE if value > expected else BELOW if value < expected else ABOVE | BELOW
    if found["reason"] == OUT_OF_RANGE:
        flags = ABOVE if value > options["high"] else BELOW
    least = options["min_change"] + options["min_share"] * abs(expected)
    if is_marked or abs(value - expected) < least:
        flags |= SUPPRESSED
    point["flags"], point["anomaly_score"] = flags, _score(found["surprise"])
    is_over = _is_over(point, options)
    if is_held:
        lasts = row > first and rows[row - 1]["ongoing"] and _is_wanted(point, options)
        point["ongoing"] = is_over or (lasts and (value < found["lower"] or value > found["upper"]))
        point["flags"] |= LASTING if lasts and point["ongoing"] else 0
    elif is_over:
        began, earliest = row, max(first, row - FAR_NEIGHBOURS)
        while began > earliest and _is_over(rows[began - 1], options):
            began -= 1
        is_long = row - began + 1 >= options["min_points"]
        is_long &= _seconds(point, rows[began]) >= options["min_seconds"]
        point["is_anomaly"] = point["ongoing"] = is_long or row - began == FAR_NEIGHBOURS
    if point["anomaly_score"] >= _NOTABLE or point["ongoing"]:
        point["reason"] = int(found["reason"])


@inline
def _is_wanted(point: np.void, options: np.void) -> bool:
    return bool(point["flags"] & int(options["sides"])) and not point["flags"] & SUPPRESSED


@inline
def _is_over(point: np.void, options: np.void) -> bool:
    return _is_wanted(point, options) and bool(point["anomaly_score"] >= options["threshold"])
