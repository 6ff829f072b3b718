"""The innocent causes of a jump: a job, a recovery, a gap, a usual step or the first morning."""

import math

from colonnade.kernels.jit import inline
from colonnade.service.detect.arithmetic import (
    clamp,
    ewma,
    nearer_zero,
    outside,
    sign,
)
from colonnade.service.detect.expect import calendar, jobs, noise, predictor, rhythm
from colonnade.service.detect.field import Numbers
from colonnade.service.detect.intake.clock import Moment, points_in
from colonnade.service.detect.measure import levels
from colonnade.service.detect.reading import Expectation, Reading

ON_COURSE = 2.0  # In usual errors. A value this near to its baseline or course is on it.
OFF_COURSE = 3.0  # In wanders. The field was off its course if it had drifted this far.
TOWARDS = 0.05  # In trouble, a jump of this share of the way back is no new trouble.
UNREST_MEMORY = 40.0  # In points.
STEP_BANDS = 1.5  # The calendar has a step where it moves by this many half-widths of the band.
LARGE_STEP = 1.1  # A jump is that step if this multiple of it is as large.
STEP_SHARE = 0.2  # A sharp one is also this share of the range.
MORNING_HOURS = 0.3  # On the first day, a move that has taken this long may be the daily cycle,
MORNING_POINTS = 6.0  # if it has also taken this many points.
ROUTINE = 0.25  # The rhythm accounts for a value if it leaves only this share of it unexplained.


@inline
def scheduled(
    numbers: Numbers, now: Moment, ahead: Expectation, value: float
) -> tuple[float, bool]:
    """The size of the brief job that this value is part of, and whether it starts a long one."""
    schedule, predicted, band = numbers.schedule, ahead.predicted, noise.BAND_ERRORS * ahead.error
    if not schedule.running:
        # The rhythm may have learned the job too, and then only the last value shows its start.
        rise, fall = value - min(predicted, numbers.last), max(predicted, numbers.last) - value
        due = jobs.due_job(schedule, now, rise, fall, band)
        if due < 0:
            return 0.0, False
        jobs.start_run(schedule, now, due)
        if not schedule.running:
            return 0.0, True
    return jobs.run_size(schedule, now, value - predicted, band), False


@inline
def explain_jump(numbers: Numbers, value: float, reading: Reading, is_free: bool) -> None:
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
        off_course = abs(nearer_zero(numbers.averages.drift, target - ahead.course))
        is_return = off_course > OFF_COURSE * wander and abs(value - ahead.course) < slack
        if predictor.has_stayed(own, value, target):
            target = own.level
        elif not trip.is_trouble and (is_return or _is_usual_step(numbers, value, ahead)):
            target = value
    is_recovery = reading.is_back and trip.is_trouble
    if is_recovery or is_free or abs(value - target) + slack < abs(value - ahead.predicted):
        predictor.restart(own, target, ahead.usual)
        levels.rebase(numbers.averages, target, ahead.usual)
        ahead.predicted = target
        numbers.outage.level = numbers.outage.level if numbers.outage.run else target
    if is_recovery:
        levels.restart(numbers.averages, numbers.normal.levels, target, ahead.usual)
        numbers.stillness.centre = target
        numbers.stillness.motion = numbers.normal.motion.mean


@inline
def unexplained_miss(numbers: Numbers, now: Moment, value: float, reading: Reading) -> float:
    trip, ahead, own, miss = numbers.excursion, reading.ahead, numbers.predictor, reading.miss
    if trip.is_trouble and not reading.is_back:
        away, unrest = value - ahead.predicted, max(trip.unrest, ahead.error)
        if value != numbers.last and not own.jumped:
            size = min(abs(away), noise.MOST_MISS * unrest)
            trip.unrest = ewma(trip.unrest, size, min(trip.points, UNREST_MEMORY))
        return 0.0 if -sign(trip.depth) * away > TOWARDS * abs(trip.depth) else away / unrest
    if abs(miss) < noise.BAND_ERRORS:
        return miss
    is_loose = ahead.is_doubtful or ahead.source == rhythm.SHORT
    if (is_loose and is_routine(ahead, value, ahead.predicted)) or rhythm.has_lost_phase(
        numbers.rhythm
    ):
        return 0.0
    if may_be_first_morning(numbers, now, ahead):
        off_slope = value - own.trended - own.slope
        return nearer_zero(miss, off_slope / (ahead.error + abs(own.slope)))
    return miss


@inline
def is_drift_in_gap(numbers: Numbers, now: Moment, ahead: Expectation, value: float) -> bool:
    """Whether the field could have wandered to this value during the points that were missed."""
    reach = min(ahead.error * now.steps, max(ahead.error, numbers.rhythm.plain_error))
    is_near = abs(value - ahead.predicted) < noise.BAND_ERRORS * reach
    return now.resumed or (now.steps > 1.0 and is_near and reach > ON_COURSE * ahead.error)


@inline
def is_routine(ahead: Expectation, value: float, reference: float) -> bool:
    """Whether the rhythm accounts for a value that is far from some reference."""
    return abs(outside(value, ahead.low, ahead.high)) < ROUTINE * abs(value - reference)


@inline
def may_be_first_morning(numbers: Numbers, now: Moment, ahead: Expectation) -> bool:
    lasted = max(numbers.averages.drifted, numbers.averages.surged)
    is_slow = lasted > points_in(now, MORNING_HOURS, MORNING_POINTS, math.inf)
    return is_slow and now.timed and math.isnan(ahead.by_calendar) and numbers.age < 2.0 * now.day


@inline
def is_stepping(numbers: Numbers, ahead: Expectation, value: float) -> bool:
    """Whether the value is within a large step that the rhythm takes about now."""
    low, high, slack = ahead.low, ahead.high, noise.BAND_ERRORS * ahead.error
    if ahead.source == rhythm.CALENDAR:
        low, high = calendar.steps_around(numbers.rhythm.calendar)
    elif ahead.is_new_day and not ahead.is_doubtful:
        return False
    least = max(STEP_BANDS * slack, STEP_SHARE * levels.width(numbers.normal.levels.quicks))
    return high - low > least and abs(outside(value, low, high)) < slack


@inline
def _is_usual_step(numbers: Numbers, value: float, ahead: Expectation) -> bool:
    """Whether the calendar has a step like this one within half an hour, or allows it."""
    days, predicted = numbers.rhythm.calendar, ahead.predicted
    if math.isnan(ahead.by_calendar):
        return False
    (low, high), slack = calendar.steps_around(days), noise.BAND_ERRORS * ahead.error
    is_inside = low - slack <= min(value, predicted) and max(value, predicted) <= high + slack
    is_short = not outside(value, numbers.last, predicted)
    if is_short and ahead.low < low and ahead.low - slack < value < ahead.high + slack:
        return True  # A weekend that is not yet known moves less than a weekday.
    is_same_way = (days.after - days.before) * (value - predicted) > 0.0
    # On a steep but smooth stretch, a miss just outside the band is noise.
    is_large = min(high - low, LARGE_STEP * abs(value - predicted)) > STEP_BANDS * slack
    return is_inside and is_large and is_same_way
