"""The measure stage for a number: what explains it, if anything, and each signal's statistic."""

import math

from colonnade.kernels.jit import inline
from colonnade.service.detect import signals
from colonnade.service.detect.arithmetic import (
    clamp,
    ewma,
    outside,
    sign,
)
from colonnade.service.detect.decide import bars
from colonnade.service.detect.expect import calendar, jobs, noise, rhythm
from colonnade.service.detect.expect.expectation import error_at
from colonnade.service.detect.field import Numbers
from colonnade.service.detect.intake.clock import HOUR, Moment, points_in
from colonnade.service.detect.measure import (
    excursion,
    former,
    jumps,
    levels,
    outage,
    ranges,
    stillness,
)
from colonnade.service.detect.reading import Expectation, Reading

SEEN = 0.02  # A value is as good as in the range within this share of its width.
MOST_MISS = 1e9  # In usual errors.
CONSTANT_POINTS = 300.0  # A field has to hold still for this long before its first move is news.
UNDER_RANGE = 0.5  # A slow collapse must also be under this share of the bottom of the range.
LEVEL_HOURS = 0.25  # An outage is measured from the level of about this long before,
LEVEL_POINTS = 12.0  # or this many points if they are sooner.
HIGH = 5.0  # In deviations. A lower plateau is no trouble, so its hour is not looked up.
PERIOD_CREEP = 1.15  # A period swells the deviation of CREEP, which counts this much more.
POSSIBLE_RANGES = 0.25  # A value could be healthy within this share of the range outside it,
POSSIBLE_SHARE = 0.5  # or within this share of the baseline.


@inline
def measure_number(numbers: Numbers, now: Moment, value: float, reading: Reading) -> None:
    ahead, trip, is_edge = reading.ahead, numbers.excursion, False
    if trip.points or trip.healing:
        excursion.move_baseline(trip, now, ahead)
    if not trip.is_trouble:
        reading.job, is_edge = jumps.scheduled(numbers, now, ahead, value)
    if numbers.former.until and not reading.job:
        former.measure(numbers, now, value, reading)
    reading.is_excused = reading.is_excused or reading.job != 0.0
    if reading.is_excused:
        return
    was_outage = abs(numbers.outage.run) > 1.0
    _measure_outage(numbers, now, value, reading)
    if trip.points:
        _follow_excursion(numbers, now, value, reading, was_outage)
    is_free = is_edge or jumps.is_drift_in_gap(numbers, now, ahead, value)
    jumps.explain_jump(numbers, value, reading, is_free)
    reading.miss = clamp((value - ahead.predicted) / ahead.error, -MOST_MISS, MOST_MISS)
    seen = _healthy_range(numbers)
    reading.reach = abs(value - ahead.course) / (levels.width(seen) + ahead.error)
    reading.points_away = 0.0 if reading.is_back else trip.points
    reading.is_seen = abs(outside(value, seen.low, seen.high)) < SEEN * levels.width(seen)
    reading.sizes[signals.MISS] = jumps.unexplained_miss(numbers, now, value, reading)
    clipped = levels.winsorise(numbers.normal.levels, value)
    _measure_levels(numbers, now, value, clipped, reading)
    _measure_stillness(numbers, now, value, clipped, reading)
    bar = bars.height(numbers.normal.bars[signals.MISS], signals.BARS[signals.MISS])
    if abs(reading.missed_job) > jobs.PROMINENT * bar * ahead.error:
        reading.sizes[signals.MISSED_JOB] = -sign(reading.missed_job) * jobs.ABSENCE


@inline
def _healthy_range(numbers: Numbers) -> levels.Range:
    """As it was when the field was last on course, since a fault widens it until it is noticed."""
    return (numbers.checkpoint if numbers.checked_at else numbers.normal).levels.values


@inline
def _measure_levels(
    numbers: Numbers, now: Moment, value: float, clipped: float, reading: Reading
) -> None:
    normal, averages, ahead, sizes = numbers.normal, numbers.averages, reading.ahead, reading.sizes
    is_stepping = jumps.is_stepping(numbers, ahead, value)
    departures = levels.departures(
        averages, normal.levels, now, ahead, clipped, numbers.predictor.mean, is_stepping
    )
    errors = noise.usual_error(normal.noise, value, 1.0), noise.resolution(normal.noise, value)
    if normal.noise.moves <= noise.KNOWN_MOVES:
        errors = ahead.error, errors[1]
    levels.measure(
        averages, normal.levels, numbers.checkpoint.levels, now, departures, errors, sizes
    )
    if ahead.source >= rhythm.SHORT and now.timed:
        sizes[signals.CREEP] *= PERIOD_CREEP
    ranges.measure(numbers, now, value, reading)
    if abs(sizes[signals.PLATEAU]) > HIGH or sizes[signals.RANGE] or sizes[signals.QUICK_RANGE]:
        # These know no hours, and a wild one sets records by chance.
        tamed = 1.0 / noise.wildness(normal.noise, now.local)
        sizes[signals.PLATEAU] *= tamed
        sizes[signals.RANGE] *= tamed
        sizes[signals.QUICK_RANGE] *= tamed
    is_morning = jumps.may_be_first_morning(numbers, now, ahead)
    is_routine = jumps.is_routine(ahead, value, normal.levels.mean)
    if is_morning or is_routine:
        sizes[signals.OUTLIER] = sizes[signals.PLATEAU] = 0.0
        sizes[signals.RANGE] = sizes[signals.QUICK_RANGE] = 0.0
    if is_morning or (is_routine and ahead.is_doubtful):
        sizes[signals.SURGE] = 0.0


@inline
def is_known(numbers: Numbers, now: Moment) -> bool:
    """Whether there is a usual error to judge by."""
    has_moved = numbers.normal.noise.moves > noise.KNOWN_MOVES
    return has_moved or (maturity(numbers.age, now) > CONSTANT_POINTS and numbers.age > 1.0)


@inline
def maturity(points: float, now: Moment) -> float:
    """Points, or the hours that they cover if those are more: slow data has seen more."""
    return points * max(now.cadence * (1.0 / HOUR), 1.0)


@inline
def _measure_outage(numbers: Numbers, now: Moment, value: float, reading: Reading) -> None:
    own, normal, ahead, trip = numbers.outage, numbers.normal, reading.ahead, numbers.excursion
    if trip.is_trouble or (0.0 < trip.points <= excursion.RAMP_POINTS and not own.run):
        own.level = trip.baseline
    elif now.resumed:
        own.level = value
    elif not own.run:
        own.level = ewma(own.level, numbers.last, points_in(now, LEVEL_HOURS, 2.0, LEVEL_POINTS))
    usual = ahead.low, ahead.high
    if math.isnan(ahead.usual) and now.timed:  # The first night is far under the mean.
        usual = own.level, own.level
    elif ahead.source == rhythm.CALENDAR and (trip.is_sudden or not trip.is_trouble):
        usual = calendar.steps_around(numbers.rhythm.calendar)  # No weekend begins with a jump.
    error = error_at(normal.noise, now, own.level)[1]
    error = error if normal.idle < outage.MOST_IDLE else math.inf
    seen = _healthy_range(numbers)
    # However slowly it has come, a value far outside all that was healthy is an outage.
    is_far = value < UNDER_RANGE * seen.low or value > outage.MULTIPLIED * max(
        seen.high, ahead.high
    )
    if is_far and not math.isnan(ahead.usual) and not own.run and not trip.is_trouble:
        own.level = ahead.course
    if normal.noise.negative:
        own.run = 0.0
    else:
        top = seen.high if own.level == ahead.course else normal.levels.values.high
        outage.follow(own, now, value, usual, top, error, trip.points > 0.0)
    reading.sizes[signals.OUTAGE] = own.run


@inline
def _follow_excursion(
    numbers: Numbers, now: Moment, value: float, reading: Reading, was_outage: bool
) -> None:
    trip, ahead, normal = numbers.excursion, reading.ahead, numbers.normal
    gain, error = error_at(normal.noise, now, trip.baseline)
    wander, seen = gain * normal.levels.wander, normal.levels.values
    if ahead.source >= rhythm.SHORT and trip.points > numbers.rhythm.short.period:
        wander = max(wander, numbers.rhythm.plain_error / excursion.SETTLED_WANDER)  # Of any phase.
    margin = POSSIBLE_RANGES * levels.width(seen) + excursion.NEAR * error
    is_possible = (
        abs(outside(value, seen.low, seen.high)) <= margin
        or abs(value - trip.baseline) < POSSIBLE_SHARE * abs(trip.baseline)
        or (numbers.age < now.day and value * trip.baseline > 0.0)
    )
    is_possible = is_possible and not numbers.outage.run
    is_usual = abs(value - trip.baseline) < min(excursion.NEAR * error, abs(trip.depth) / 2.0)
    is_over = (was_outage and is_usual) or jumps.is_stepping(numbers, ahead, value)
    reading.is_back = is_over or excursion.comes_back(
        trip, now, ahead, value, (error, wander), is_possible
    )
    if not trip.is_trouble:
        leap = abs(value - ahead.predicted)
        is_home = leap > excursion.JUMP * error and abs(value - trip.origin) * excursion.LEAP < leap
        reading.is_back = reading.is_back or is_home
    elif numbers.outage.run:
        reading.is_back = False


@inline
def _measure_stillness(
    numbers: Numbers, now: Moment, value: float, clipped: float, reading: Reading
) -> None:
    still, normal, ahead, events = numbers.stillness, numbers.normal, reading.ahead, -1.0
    # Until the calendar has a median, it would expect yesterday's burst again.
    has_median = numbers.rhythm.calendar.trend.days >= 3.0 or not now.timed
    if noise.is_count(normal.noise) and not value and has_median and not math.isnan(ahead.usual):
        events = max(ahead.low, 0.0)
    elif not value and not normal.noise.negative and _may_be_idle(numbers, now, ahead):
        events = 0.0
    has_moved = value != numbers.last
    reading.sizes[signals.STUCK] = stillness.missing_moves(still, normal.motion, has_moved, events)
    reading.sizes[signals.QUIET] = stillness.quietness(still, normal.motion, clipped)


@inline
def _may_be_idle(numbers: Numbers, now: Moment, ahead: Expectation) -> bool:
    """Whether this may be a night or a day off, in which resting at zero is not being stuck."""
    is_low = ahead.low < SEEN * levels.width(numbers.normal.levels.values)
    is_first_day = now.timed and math.isnan(ahead.by_calendar)
    return is_first_day or (is_low and (ahead.has_day or ahead.is_new_day))
