"""What a field is expected to do, from its rhythm, trend and jobs. It changes no state."""

import math

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.jit import inline, jit
from colonnade.service.detect.arithmetic import blend_weight, clamp, whole
from colonnade.service.detect.expect import calendar, cycle, jobs, noise, rhythm
from colonnade.service.detect.expect.pace import Line
from colonnade.service.detect.field import Field, Numbers
from colonnade.service.detect.intake.clock import DAY, Moment
from colonnade.service.detect.intake.sample import Intake

RECENT_HOURS = 1.5  # Half of the present offset from the rhythm is gone after this long,
OFFSET_KEPT = 0.25  # and this share of the last day's stays.
LATEST_REACH = 4.0  # In the calendar's errors. A last day further off was an anomaly.
MOSTLY_STILL = 0.3  # A field that moves at under this share of its points is expected to stay.
SLOPE_MARGIN = 0.1  # The band widens by this share of the way that a trend has gone.


@jit
def forecast(
    fields: list[Field],
    intakes: list[Intake],
    line: Line,
    ahead: NDArray[np.int64],
    local: NDArray[np.float64],
    out: NDArray[np.float64],
) -> None:
    """For the points so many cadences `ahead`, which are at these times on the local clock.

    The rows of `out` are the expected values and the band. `line` is the field's present pace.
    """
    numbers, now, counter = fields[0].numbers, intakes[0].clock.now, intakes[0].counter
    errors = numbers.normal.noise
    for index in range(len(ahead)):
        steps = ahead[index]
        if counter.unit:
            units = steps * now.cadence / counter.unit
            travelled, error = units * line.level, errors.error * math.sqrt(units)
            value = counter.last + travelled
        else:
            value, travelled, spread = _level(numbers, now, line, steps, local[index])
            gain = noise.level_gain(errors, value) * noise.hour_gain(errors, local[index])
            error, near = noise.usual_error(errors, value, gain), _nearness(now, steps)
            error = max(error, near * error + (1.0 - near) * spread)
        low, high = noise.band(errors, value, error)
        low, high = low - SLOPE_MARGIN * abs(travelled), high + SLOPE_MARGIN * abs(travelled)
        for place in range(0 if counter.unit else jobs.JOBS):
            job = numbers.schedule.jobs[place]
            may_run, runs = _job_at(job, local[index], now.cadence)
            value += job.size if runs else 0.0
            low += jobs.LIKE * min(job.size, 0.0) if may_run else 0.0
            high += jobs.LIKE * max(job.size, 0.0) if may_run else 0.0
        is_positive = counter.last >= 0.0 and (counter.unit > 0.0 or not errors.negative)
        least = 0.0 if is_positive else -math.inf
        out[0, index], out[1, index], out[2, index] = (
            max(value, least),
            max(low, least),
            max(high, least),
        )


@inline
def _nearness(now: Moment, steps: int) -> float:
    """From 1 for the next point, to 0 where the present says nothing any more."""
    half_life = max(RECENT_HOURS * now.day / 24.0, 2.0)
    return half_life / (half_life + (steps - 1) * (1.0 + steps / (8.0 * half_life)))


@inline
def _level(
    numbers: Numbers, now: Moment, line: Line, steps: int, local: float
) -> tuple[float, float, float]:
    """The value, how much of it is the trend's doing, and the mean error of such a forecast."""
    own, normal, near = numbers.rhythm, numbers.normal, _nearness(now, steps)
    seconds, slope, latest = steps * now.cadence, own.calendar.trend.slope / DAY, numbers.predictor
    if line.slope:
        swing = line.day[int(calendar.bin_of(local)) % calendar.DAY_BINS]
        return line.level + swing + line.slope * seconds, line.slope * seconds, line.error
    short, long = cycle.repeated(own.short, steps - 1), rhythm.long_repeated(own, steps - 1)
    usual = _by_calendar(own.calendar, local) if now.timed else math.nan
    if own.source == rhythm.LONG and not math.isnan(long):
        return long + slope * seconds, slope * seconds, own.long_error
    if not math.isnan(short) and own.short_error < rhythm.CYCLE_LEAD * own.calendar_error:
        return short + slope * seconds, slope * seconds, own.short_error
    is_still = normal.motion.rate < MOSTLY_STILL and numbers.stillness.run > 0.0 and not slope
    if is_still and own.calendar_error >= rhythm.CYCLE_LEAD * own.plain_error:
        return numbers.last, 0.0, 0.0
    if math.isnan(usual):
        mean = normal.levels.mean
        return mean + near * (latest.level - mean), 0.0, own.plain_error
    offset = OFFSET_KEPT * normal.levels.offsets[rhythm.CALENDAR]
    yesterday = _by_latest_day(own.calendar, local)
    if not math.isnan(yesterday):
        days, reach = own.calendar, LATEST_REACH * own.calendar_error
        error = min(days.daily_error, min(days.added_error, days.scaled_error))
        weight = blend_weight(error, days.latest_error)
        offset += weight / (1.0 + weight) * clamp(yesterday - usual - offset, -reach, reach)
    offset += near * (latest.offset - offset)
    return usual + offset, slope * seconds, own.calendar_error


@inline
def _by_calendar(days: calendar.Calendar, local: float) -> float:
    own, neighbour, distance = _bins_around(days, local)
    means = calendar.usual_in(days, own), calendar.usual_in(days, neighbour)
    return calendar.between(means[0], means[1], distance)


@inline
def _by_latest_day(days: calendar.Calendar, local: float) -> float:
    own, neighbour, distance = _bins_around(days, local)
    means = calendar.latest_day(days, own), calendar.latest_day(days, neighbour)
    return calendar.between(means[0], means[1], distance)


@inline
def _bins_around(days: calendar.Calendar, local: float) -> tuple[int, int, float]:
    """The bin that holds a time, the nearer of its neighbours, and the way towards that."""
    position = local / calendar.BIN_SECONDS
    own = int(whole(position + 0.5))
    late = position - own - days.centre
    return own, own + (1 if late > 0.0 else -1), abs(late)


@inline
def _job_at(job: jobs.Job, local: float, cadence: float) -> tuple[bool, bool]:
    """Whether a run may be under way, and whether one is if it is on time."""
    if job.period <= 0.0 or job.missed or not jobs.is_brief(job, cadence):
        return False, False
    due = jobs.following(job.due, job.period, int(whole((local - job.due) / job.period + 0.5)))
    late, leeway = local - due + cadence / 2.0, jobs.slack(job.period, cadence)
    if jobs.is_day_off(job, due):
        return False, False
    return -leeway <= late <= job.duration + leeway, 0.0 <= late < job.duration
