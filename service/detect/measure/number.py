"""The measure stage for a number: what explains it, if anything, and each signal's statistic."""

import math

from colonnade.kernels.jit import inline
from colonnade.service.detect import signals
from colonnade.service.detect.arithmetic import clamp, ewma, nearer_zero, outside, sign, square
from colonnade.service.detect.expect import calendar, jobs, noise, predictor, rhythm
from colonnade.service.detect.expect.expectation import error_at
from colonnade.service.detect.field import Numbers
from colonnade.service.detect.intake.clock import DAY, USUAL_CADENCE, Moment, points_in, speed
from colonnade.service.detect.measure import excursion, former, levels, outage, stillness
from colonnade.service.detect.reading import Expectation, Reading

MOST_MISS = 1e9  # In usual errors.
CONSTANT_POINTS = 300.0  # A field has to hold still for this long before its first move is news.
ON_COURSE = 2.0  # In usual errors. A value this near to its baseline or course is on it.
OFF_COURSE = 3.0  # In wanders. The field was off its course if it had drifted this far.
TOWARDS = 0.05  # In trouble, a jump of this share of the way back is no new trouble.
UNREST_MEMORY = 40.0  # In points.
STEP_BANDS = 1.5  # The calendar has a step where it moves by this many half-widths of the band.
MORNING_HOURS = 0.3  # On the first day, a move that has taken this long may be the daily cycle,
MORNING_POINTS = 6.0  # if it has also taken this many points.
POSSIBLE_RANGES = 0.25  # A value could be healthy within this share of the range outside it,
POSSIBLE_SHARE = 0.5  # or within this share of the baseline.

# How far beyond its range a value, or the quick average, must go: the sum of these.
VALUE_MARGIN = 0.018  # In ranges,
QUICK_MARGIN = 0.081
VALUE_NOISE = 3.7  # in usual errors,
QUICK_NOISE = 0.32
TREND_DAYS = 6.2  # and in days of growth.
RANGE_SETTLING = 170.0  # A range of this age in points gets its own width again as a margin,
FIRST_DAY_MARGIN = 0.28  # one that has not seen a whole day gets this share,
FAST_MARGIN = 1.2  # and one at 20 s, which has more chances to be wrong than at 5 minutes, this.
RANGE_MOVES = 30.0  # A sparse field's range is as good as its moves: so many add its width again.
SPARSE = 0.05  # A field is sparse if it moves at under this share of its points.


@inline
def measure_number(numbers: Numbers, now: Moment, value: float, reading: Reading) -> None:
    ahead, trip = reading.ahead, numbers.excursion
    if trip.points or trip.healing:
        excursion.move_baseline(trip, now, ahead, ahead.source == numbers.rhythm.source)
    is_edge = False
    if not trip.is_trouble:
        reading.job, is_edge = _scheduled(numbers, now, ahead, value)
    if numbers.former.until and not reading.job:
        former.measure(numbers, now, value, reading)
    reading.is_excused = reading.is_excused or reading.job != 0.0
    if reading.is_excused:
        return
    _measure_outage(numbers, now, value, reading)
    if trip.points:
        _follow_excursion(numbers, now, value, reading)
    _explain_jump(numbers, value, reading, is_edge or now.resumed)
    reading.miss = clamp((value - ahead.predicted) / ahead.error, -MOST_MISS, MOST_MISS)
    clipped, normal = levels.winsorise(numbers.normal.levels, value), numbers.normal
    errors = noise.usual_error(normal.noise, value, 1.0), noise.resolution(normal.noise, value)
    if normal.noise.moves <= noise.KNOWN_MOVES:
        errors = ahead.error, errors[1]
    followed = numbers.predictor.mean, numbers.predictor.offset
    reading.sizes[signals.MISS] = _unexplained_miss(numbers, now, value, reading)
    levels.measure(
        numbers.averages, normal.levels, now, ahead, clipped, followed, errors, reading.sizes
    )
    _measure_ranges(numbers, now, value, reading)
    _measure_stillness(numbers, now, value, clipped, reading)
    if abs(reading.missed_job) > jobs.PROMINENT * ahead.error:
        reading.sizes[signals.MISSED_JOB] = -sign(reading.missed_job) * jobs.ABSENCE
    if _may_be_first_morning(numbers, now, ahead):
        for signal in range(signals.OUTLIER, signals.UNSEASONAL):
            reading.sizes[signal] = 0.0
        reading.sizes[signals.RANGE] = reading.sizes[signals.QUICK_RANGE] = 0.0


@inline
def is_known(numbers: Numbers, now: Moment) -> bool:
    """Whether there is a usual error to judge by."""
    has_moved = numbers.normal.noise.moves > noise.KNOWN_MOVES
    return has_moved or (maturity(numbers.age, now) > CONSTANT_POINTS and numbers.age > 1.0)


@inline
def maturity(points: float, now: Moment) -> float:
    """Points, or the five minutes that they cover if those are more: slow data has seen more."""
    return points * max(now.cadence * (1.0 / USUAL_CADENCE), 1.0)


@inline
def is_sparse(numbers: Numbers) -> bool:
    return numbers.normal.noise.moves < SPARSE * numbers.age


@inline
def _may_be_first_morning(numbers: Numbers, now: Moment, ahead: Expectation) -> bool:
    is_slow = numbers.averages.drifted > points_in(now, MORNING_HOURS, MORNING_POINTS, math.inf)
    return is_slow and now.timed and math.isnan(ahead.by_calendar) and numbers.age < 2.0 * now.day


@inline
def _scheduled(
    numbers: Numbers, now: Moment, ahead: Expectation, value: float
) -> tuple[float, bool]:
    """The size of the brief job that this value is part of, and whether it starts a long one."""
    schedule, predicted = numbers.schedule, ahead.predicted
    if not schedule.running:
        # The rhythm may have learned the job too, and then only the last value shows its start.
        rise, fall = value - min(predicted, numbers.last), max(predicted, numbers.last) - value
        due = jobs.due_job(schedule, now, rise, fall, noise.BAND_ERRORS * ahead.error)
        if due < 0:
            return 0.0, False
        jobs.start_run(schedule, now, due)
        if not schedule.running:
            return 0.0, True
    return jobs.run_size(schedule, now, value - predicted), False


@inline
def _measure_outage(numbers: Numbers, now: Moment, value: float, reading: Reading) -> None:
    own, normal, ahead, trip = numbers.outage, numbers.normal, reading.ahead, numbers.excursion
    if trip.is_trouble:
        own.level = trip.baseline
    elif not own.run:
        own.level = value if now.resumed else numbers.predictor.level
    usual = ahead.low, ahead.high
    if math.isnan(ahead.usual) and now.timed:  # The first night is far under the mean.
        usual = own.level, own.level
    least = outage.COLLAPSE_ERRORS * error_at(normal.noise, now, own.level)[1]
    least = least if normal.idle < outage.MOST_IDLE else math.inf
    if not normal.noise.negative:
        outage.follow(own, now, value, usual, normal.levels.values.high, least)
    reading.sizes[signals.OUTAGE] = own.run


@inline
def _follow_excursion(numbers: Numbers, now: Moment, value: float, reading: Reading) -> None:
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
    reading.is_back = excursion.comes_back(trip, now, value, error, wander, is_possible)
    if not trip.is_trouble:
        leap = abs(value - ahead.predicted)
        is_home = leap > excursion.JUMP * error and abs(value - trip.origin) * excursion.LEAP < leap
        reading.is_back = reading.is_back or is_home
    elif numbers.outage.run:
        reading.is_back = False


@inline
def _explain_jump(numbers: Numbers, value: float, reading: Reading, is_free: bool) -> None:
    """Moves the prediction to a value whose jump has an innocent cause, such as a recovery."""
    trip, ahead, own = numbers.excursion, reading.ahead, numbers.predictor
    slack, target = ON_COURSE * ahead.error, ahead.predicted
    if reading.is_back or trip.healing:
        target = clamp(value, min(trip.baseline, numbers.last), max(trip.baseline, numbers.last))
        if reading.is_back:
            target = clamp(trip.baseline, value - slack, value + slack)
    elif is_free:
        target = value
    elif abs(value - target) > noise.BAND_ERRORS * ahead.error:
        wander = ahead.gain * numbers.normal.levels.wander
        was_off = (
            abs(nearer_zero(numbers.averages.drift, target - ahead.course)) > OFF_COURSE * wander
        )
        if predictor.has_stayed(own, value, target):
            target = own.level
        elif was_off and abs(value - ahead.course) < slack and not trip.is_trouble:
            target = value
    is_recovery = reading.is_back and trip.is_trouble
    if is_recovery or is_free or abs(value - target) + slack < abs(value - ahead.predicted):
        predictor.restart(own, target, ahead.usual)
        levels.rebase(numbers.averages, target, ahead.usual)
        ahead.predicted = target
    if is_recovery:
        levels.restart(numbers.averages, numbers.normal.levels, target, ahead.usual)
        numbers.stillness.centre = target
        numbers.stillness.motion = numbers.normal.motion.mean


@inline
def _unexplained_miss(numbers: Numbers, now: Moment, value: float, reading: Reading) -> float:
    trip, ahead, own, miss = numbers.excursion, reading.ahead, numbers.predictor, reading.miss
    if trip.is_trouble and not reading.is_back:
        away, unrest = value - ahead.predicted, max(trip.unrest, ahead.error)
        if value != numbers.last and not own.jumped:
            size = min(abs(away), noise.MOST_MISS * unrest)
            trip.unrest = ewma(trip.unrest, size, min(trip.points, UNREST_MEMORY))
        return 0.0 if -sign(trip.depth) * away > TOWARDS * abs(trip.depth) else away / unrest
    if abs(miss) < noise.BAND_ERRORS:
        return miss
    if rhythm.has_lost_phase(numbers.rhythm) or _is_usual_step(numbers, value, ahead):
        return 0.0
    if _may_be_first_morning(numbers, now, ahead):
        return nearer_zero(miss, (value - own.trended - own.slope) / ahead.error)
    return miss


@inline
def _is_usual_step(numbers: Numbers, value: float, ahead: Expectation) -> bool:
    """Whether the calendar has a step like this one within half an hour."""
    days, predicted = numbers.rhythm.calendar, ahead.predicted
    if math.isnan(ahead.by_calendar):
        return False
    (low, high), slack = calendar.steps_around(days), noise.BAND_ERRORS * ahead.error
    is_inside = low - slack <= min(value, predicted) and max(value, predicted) <= high + slack
    is_same_way = (days.after - days.before) * (value - predicted) > 0.0
    return is_inside and high - low > STEP_BANDS * slack and is_same_way


@inline
def _measure_ranges(numbers: Numbers, now: Moment, value: float, reading: Reading) -> None:
    own, quick, error = numbers.normal.levels, numbers.averages.quick, reading.ahead.error
    if own.values.low <= value <= own.values.high and own.quicks.low <= quick <= own.quicks.high:
        return
    caution = square(square(RANGE_SETTLING / max(own.points, 1.0)))
    caution += FAST_MARGIN * max(speed(now.day), 0.0)
    caution += FIRST_DAY_MARGIN if own.points * now.cadence < DAY else 0.0
    caution += RANGE_MOVES / (1.0 + numbers.normal.noise.moves) if is_sparse(numbers) else 0.0
    trend = numbers.rhythm.calendar.trend
    least = TREND_DAYS * max(abs(trend.slope), abs(trend.growth))
    least += VALUE_NOISE * noise.resolution(numbers.normal.noise, value)
    margin = (VALUE_MARGIN + caution) * levels.width(own.values) + VALUE_NOISE * error + least
    reading.sizes[signals.RANGE] = levels.beyond(own.values, value, margin)
    margin = (QUICK_MARGIN + caution) * levels.width(own.quicks) + QUICK_NOISE * error + least
    reading.sizes[signals.QUICK_RANGE] = levels.beyond(own.quicks, quick, margin)


@inline
def _measure_stillness(
    numbers: Numbers, now: Moment, value: float, clipped: float, reading: Reading
) -> None:
    still, normal, ahead, events = numbers.stillness, numbers.normal, reading.ahead, -1.0
    # Until the calendar has a median, it would expect yesterday's burst again.
    has_median = numbers.rhythm.calendar.trend.days >= 3.0 or not now.timed
    if noise.is_count(normal.noise) and not value and has_median and not math.isnan(ahead.usual):
        events = max(ahead.low, 0.0)
    has_moved = value != numbers.last
    reading.sizes[signals.STUCK] = stillness.missing_moves(still, normal.motion, has_moved, events)
    reading.sizes[signals.QUIET] = stillness.quietness(still, normal.motion, clipped)
