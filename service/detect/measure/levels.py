"""Signals on a field's level: against its range, its mean and its rhythm."""

import math
from typing import Annotated

from colonnade.kernels.jit import inline
from colonnade.service.detect import signals
from colonnade.service.detect.arithmetic import (
    TINY,
    clamp,
    ewma,
    nearer_zero,
    outside,
    square,
    warm_ewma,
)
from colonnade.service.detect.expect.rhythm import CALENDAR, NONE, SOURCES
from colonnade.service.detect.intake.clock import DAY, Moment, points_in
from colonnade.service.detect.reading import Expectation
from colonnade.service.detect.records import State, Vector

QUICK_SPAN = 3.0  # In points, as are the next three.
STEADY_SPAN = 16.0
RECENT_MEMORY = 40.0
MEAN_MEMORY = 250.0  # The mean is over this many points and a day.
SEASON_HOURS = 1.0
SEASON_LEAST = 3.0  # In points, as is the next.
SEASON_MOST = 64.0
CREEP_HOURS = 6.0
OFFSET_DAYS = 1.0  # The memory of the course's offset from what is usual.
MEMORY_POINTS = 300.0  # Variances are over this many points,
MEMORY_DAYS = 3.0  # and this many days.
SETTLED_SPANS = 6.0  # An average is judged once there have been this many spans of points.
MOST_LEARNED = 8.0  # In deviations. A larger average teaches as this.
CREEP_MOST_LEARNED = 3.0  # A leak would soon explain itself, so CREEP learns less,
CREEP_MEMORY_DAYS = 14.0  # and more slowly.
NO_RECORD = 0.6  # It counts for this share unless the range has grown its way in the last day.
MOST_GROWTH = 3.0  # Nor may a slow variance grow by more than this while the field is off course.
LEAST_DEVIATION = 0.15  # In usual errors. A smaller shift does not matter, however certain.
STILL_OUT = 0.5  # An average counts in full while the latest departure is this share of it.
MOST_SIZE = 1e6

STRETCH = 0.3  # One point widens a range by this many times its width at most.
OUTLIER_REACH = 30.0  # In ranges. Averages take a value from further out as if it were here.
LEAST_WEEK = 500.0  # The ranges forget once a week, or once in this many points if that is longer.
UNUSED = 0.125  # A range of which a whole week used less than this share is dropped.
WEEKLY_SHRINK = 0.03  # Any other moves this share of the way to what the week used.
WEEK_MOVES = 30.0  # A week with fewer moves says nothing of the range.

AVERAGED = signals.CREEP + 1  # Averages and variances are indexed by signal; MISS has none.
BySignal = tuple[float, float, float, float, float, float]


class Range(State):
    low: float
    high: float
    week_low: float
    week_high: float


class Levels(State):
    """What is learned."""

    mean: float
    wander: float  # The mean size of `Averages.drift`, over the gain.
    points: float  # Since the mean was last set,
    rhythm_points: float  # and since the rhythm last changed much.
    week: float  # Points since the ranges last forgot,
    moves: float  # and how many of them moved.
    record: float  # Days left in which the quick range's last growth counts; negative for a fall.
    offsets: Annotated[Vector, SOURCES]  # Of the course from what each rhythm says is usual.
    values: Range
    quicks: Range
    variances: Annotated[Vector, AVERAGED]


class Averages(State):
    """The windows."""

    quick: float
    recent: float  # The recent offset from what is usual; from zero if nothing is.
    drift: float  # The last hour's distance from the course,
    drifted: float  # and the points for which it has been on this side.
    surged: float  # The same for its distance from the recent level.
    departures: Annotated[Vector, AVERAGED]


@inline
def width(span: Range) -> float:
    return span.high - span.low


@inline
def start_range(span: Range, low: float, high: float) -> None:
    span.low = span.week_low = low
    span.high = span.week_high = high


@inline
def beyond(span: Range, value: float, margin: float) -> float:
    """Signed: 1 at the margin, then in proportion to the way from the middle."""
    excess, half = outside(value, span.low, span.high), width(span) / 2.0
    if abs(excess) <= margin:
        return excess / margin
    return math.copysign(min((abs(excess) + half) / (margin + half), MOST_SIZE), excess)


@inline
def winsorise(levels: Levels, value: float) -> float:
    reach = OUTLIER_REACH * width(levels.values)
    return clamp(value, levels.values.low - reach, levels.values.high + reach) if reach else value


@inline
def rebase(averages: Averages, value: float, usual: float) -> None:
    """After a jump that is no anomaly."""
    averages.recent = value if math.isnan(usual) else value - usual
    averages.departures[signals.SURGE] = 0.0


@inline
def restart(averages: Averages, levels: Levels, value: float, usual: float) -> None:
    """After trouble, which the windows would otherwise go on showing."""
    rebase(averages, value, usual)
    averages.drift = averages.drifted = 0.0
    for signal in range(AVERAGED):
        averages.departures[signal] = 0.0
    averages.quick = clamp(value, levels.quicks.low, levels.quicks.high)


@inline
def spans(now: Moment) -> BySignal:
    """In points, by signal."""
    season = points_in(now, SEASON_HOURS, SEASON_LEAST, SEASON_MOST)
    creep = points_in(now, CREEP_HOURS, STEADY_SPAN, math.inf)
    return 1.0, 1.0, STEADY_SPAN, QUICK_SPAN, season, creep


@inline
def departures(
    averages: Averages,
    levels: Levels,
    now: Moment,
    ahead: Expectation,
    value: float,
    followed: float,
    is_stepping: bool,
) -> BySignal:
    """What each signal averages. `followed` is the predictor's mean."""
    gain, has_rhythm = ahead.gain, not math.isnan(ahead.usual)
    averages.quick = warm_ewma(averages.quick, value, levels.points + 1.0, QUICK_SPAN)
    unusual, away = (
        outside(value, ahead.low, ahead.high),
        value - ahead.usual if has_rhythm else value,
    )
    off_course = _allowing(ahead, value - ahead.course, unusual)
    drift = ewma(averages.drift, off_course, spans(now)[signals.UNSEASONAL])
    averages.drifted = averages.drifted + 1.0 if drift * averages.drift > 0.0 else 0.0
    averages.drift, surge, unseasonal = drift, 0.0, 0.0
    if not is_stepping:  # The rhythm blurs a sharp step, so the distance from it means nothing.
        surge = (away - averages.recent) / gain
        averages.recent = warm_ewma(averages.recent, away, levels.points + 1.0, RECENT_MEMORY)
    if has_rhythm:
        surge = nearer_zero(surge, (value - followed) / gain)  # A usual move that did not come.
        unseasonal = nearer_zero(unusual, unusual - levels.offsets[ahead.source]) / gain
    is_same_way = surge * averages.departures[signals.SURGE] > 0.0
    averages.surged = averages.surged + 1.0 if is_same_way else 0.0
    creep = averages.departures[
        signals.PLATEAU
    ]  # Not from a period, which follows a leak too soon.
    if ahead.source == CALENDAR:
        creep = unusual / gain
    elif ahead.has_day and not math.isnan(ahead.by_calendar):
        creep = _allowing(ahead, value - ahead.by_calendar, unusual) / gain
    return 0.0, value - levels.mean, value - levels.mean, surge, unseasonal, creep


@inline
def _allowing(ahead: Expectation, departure: float, unusual: float) -> float:
    """On a kind of day that has not been seen, only what lies outside its wide span counts."""
    return nearer_zero(departure, unusual) if ahead.is_new_day else departure


@inline
def measure(
    averages: Averages,
    levels: Levels,
    checked: Levels,
    now: Moment,
    latest: BySignal,
    errors: tuple[float, float],
    sizes: Vector,
) -> None:
    """`errors` are the usual one and the least.

    `checked` is what had been learned when the field was last on course.
    """
    by_signal = spans(now)
    for signal in range(signals.OUTLIER, AVERAGED):
        span, departure, is_slow = by_signal[signal], latest[signal], signal >= signals.UNSEASONAL
        average = averages.departures[signal] = ewma(averages.departures[signal], departure, span)
        points = levels.rhythm_points if is_slow else levels.points
        if points > SETTLED_SPANS * span and departure * average > 0.0:
            least = square(errors[0]) * max(1.0 / (2.0 * span - 1.0), square(LEAST_DEVIATION))
            variance = levels.variances[signal]
            if is_slow and SETTLED_SPANS * span < checked.rhythm_points <= points:
                variance = min(variance, MOST_GROWTH * checked.variances[signal])
            variance = max(max(variance, least), square(errors[1]))
            # An average lags, so it counts only for as long as the value itself is out.
            size = nearer_zero(average, departure * (1.0 / STILL_OUT))
            sizes[signal] = clamp(size / math.sqrt(variance + TINY * TINY), -MOST_SIZE, MOST_SIZE)
    if levels.record * sizes[signals.CREEP] <= 0.0:
        sizes[signals.CREEP] *= NO_RECORD


@inline
def learn(
    levels: Levels, averages: Averages, now: Moment, ahead: Expectation, value: float, error: float
) -> None:
    levels.points += 1.0
    levels.mean = ewma(levels.mean, value, min(levels.points, MEAN_MEMORY + now.day))
    by_signal = spans(now)
    levels.rhythm_points += not ahead.is_new_day
    memory = min(levels.rhythm_points, max(OFFSET_DAYS * now.day, RECENT_MEMORY))
    for source, usual in enumerate((ahead.by_calendar, ahead.by_short, ahead.by_long), NONE + 1):
        if not math.isnan(usual) and not ahead.is_new_day:
            levels.offsets[source] = ewma(levels.offsets[source], value - usual, memory)
    longest = MEMORY_POINTS + MEMORY_DAYS * now.day
    memory = min(levels.rhythm_points, longest)
    levels.wander = ewma(levels.wander, abs(averages.drift) / ahead.gain, memory)
    for signal in range(signals.OUTLIER, AVERAGED):
        most = MOST_LEARNED
        if signal == signals.CREEP:
            most, longest = CREEP_MOST_LEARNED, MEMORY_POINTS + CREEP_MEMORY_DAYS * now.day
        points = levels.points if signal < signals.UNSEASONAL else levels.rhythm_points
        if signal >= signals.UNSEASONAL and ahead.is_new_day:
            continue
        variance, sample = levels.variances[signal], square(averages.departures[signal])
        if points > SETTLED_SPANS * by_signal[signal]:
            sample = min(sample, square(most) * max(variance, square(LEAST_DEVIATION * error)))
        levels.variances[signal] = ewma(variance, sample, min(points, longest))


@inline
def learn_ranges(
    levels: Levels, now: Moment, value: float, quick: float, has_moved: bool, is_warm: bool
) -> None:
    levels.record = outside(levels.record, -now.gap * (1.0 / DAY), now.gap * (1.0 / DAY))
    if not levels.quicks.low <= quick <= levels.quicks.high:
        levels.record = 1.0 if quick > levels.quicks.high else -1.0
    _widen(levels.values, value, is_warm)
    _widen(levels.quicks, quick, is_warm)
    levels.week, levels.moves = levels.week + 1.0, levels.moves + has_moved
    if levels.week >= max(7.0 * now.day, LEAST_WEEK) and levels.moves >= WEEK_MOVES:
        levels.week = levels.moves = 0.0
        _end_week(levels.values, value)
        _end_week(levels.quicks, quick)


@inline
def _widen(span: Range, value: float, is_limited: bool) -> None:
    if is_limited and span.high > span.low:
        reach = STRETCH * width(span)
        value = clamp(value, span.low - reach, span.high + reach)
    span.low, span.high = min(span.low, value), max(span.high, value)
    span.week_low, span.week_high = min(span.week_low, value), max(span.week_high, value)


@inline
def _end_week(span: Range, value: float) -> None:
    rate = 1.0 if span.week_high - span.week_low < UNUSED * width(span) else WEEKLY_SHRINK
    span.low += rate * (span.week_low - span.low)
    span.high += rate * (span.week_high - span.high)
    span.week_low = span.week_high = clamp(value, span.low, span.high)
