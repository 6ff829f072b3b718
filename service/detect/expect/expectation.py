"""The expect stage. It changes no state."""

import math

from colonnade.kernels.jit import inline
from colonnade.service.detect.arithmetic import LARGEST, clamp
from colonnade.service.detect.expect import calendar, cycle, noise, predictor, rhythm
from colonnade.service.detect.field import Former, Numbers
from colonnade.service.detect.intake.clock import DAY, Moment, is_weekend
from colonnade.service.detect.measure.levels import width
from colonnade.service.detect.measure.outage import is_outage
from colonnade.service.detect.reading import Expectation

SMOOTH = 0.0005  # No usual error is under this share of the range.
SHARP_STEP = 14.0  # A sharp step is this many usual errors,
SHARP_SHARE = 0.3  # and this share of the range.


@inline
def expect(numbers: Numbers, now: Moment, ahead: Expectation) -> None:
    own, normal, days = numbers.rhythm, numbers.normal, numbers.rhythm.calendar
    ahead.by_calendar = calendar.usual_now(days, now) if now.timed else math.nan
    ahead.by_short, ahead.by_long = cycle.repeated(own.short, 0), rhythm.long_repeated(own, 0)
    if now.timed and rhythm.is_daily(own, now):
        ahead.by_long = math.nan
    usual, ahead.source = rhythm.choose(own, ahead.by_calendar, ahead.by_short, ahead.by_long)
    ahead.usual, ahead.course = usual, usual + normal.levels.offsets[ahead.source]
    if ahead.source == rhythm.NONE:
        ahead.course = normal.levels.mean
    ahead.is_continuous = rhythm.NONE not in (ahead.source, own.source)
    ahead.has_day = own.calendar_error < rhythm.CYCLE_LEAD * own.plain_error
    _span(numbers, ahead)
    if now.timed:
        _allow_unseen(numbers, now, ahead)
    is_same = ahead.source == own.source  # The predictor's offset is from the last rhythm.
    ahead.predicted = predictor.predict(numbers.predictor, usual if is_same else math.nan)
    ahead.gain, ahead.error = error_at(normal.noise, now, ahead.predicted)
    ahead.is_smooth = ahead.error < SMOOTH * width(normal.levels.quicks)
    if ahead.is_smooth:
        ahead.error = SMOOTH * width(normal.levels.quicks)
    has_steps = ahead.source == rhythm.CALENDAR and ahead.has_day
    low, high = calendar.steps_around(days) if has_steps else (0.0, 0.0)
    if high - low > max(SHARP_STEP * ahead.error, SHARP_SHARE * width(normal.levels.quicks)):
        # The calendar blurs a step over an hour. A value that has taken it has no further to go.
        level = numbers.predictor.level
        ahead.predicted = clamp(ahead.predicted, min(low, level), max(high, level))


@inline
def _span(numbers: Numbers, ahead: Expectation) -> None:
    """Of what is usual. A routine may come a little early or late."""
    own, usual = numbers.rhythm, ahead.usual
    ahead.low = ahead.high = ahead.course if ahead.source == rhythm.NONE else usual
    if ahead.source == rhythm.CALENDAR:
        ahead.low, ahead.high = own.calendar.low, own.calendar.high
    elif ahead.source == rhythm.SHORT:
        slip = 1 + int(cycle.SLIP * own.short.period)
        before, after = cycle.repeated(own.short, -slip), cycle.repeated(own.short, slip)
        ahead.low, ahead.high = min(min(before, after), usual), max(max(before, after), usual)


@inline
def _allow_unseen(numbers: Numbers, now: Moment, ahead: Expectation) -> None:
    """Widens that span at times that a young or changed calendar knows too little of."""
    days, levels = numbers.rhythm.calendar, numbers.normal.levels
    is_open = not numbers.excursion.is_trouble and days.doubt != calendar.EMPTY
    if is_open and not is_outage(days.doubt, levels.mean):
        ahead.low, ahead.high = min(ahead.low, days.doubt), max(ahead.high, days.doubt)
        ahead.is_doubtful = True
    if days.is_first_workday:
        ahead.high, ahead.is_new_day = LARGEST, True
    if days.is_new_day and is_weekend(now.local):  # It may be as quiet as a night.
        ahead.low, ahead.is_new_day = min(ahead.low, levels.quicks.low), True
    if numbers.former.until and numbers.former.routine:  # A new one may have days off.
        level = former_level(numbers.former, now)
        ahead.low, ahead.high = min(ahead.low, level), max(ahead.high, level)


@inline
def former_level(former: Former, now: Moment) -> float:
    position = now.local / calendar.BIN_SECONDS
    own = int(calendar.bin_of(now.local))
    usual, late = former.week[own % calendar.WEEK_BINS], position - own
    if usual == calendar.EMPTY:
        return former.normal.levels.mean
    neighbour = former.week[(own + (1 if late > 0.0 else -1)) % calendar.WEEK_BINS]
    weeks = int(max(now.local - former.since, 0.0) / (7.0 * DAY))
    return calendar.between(usual, neighbour, abs(late)) + 7.0 * weeks * former.trend.slope


@inline
def error_at(errors: noise.Noise, now: Moment, level: float) -> tuple[float, float]:
    """The gain, and the usual error."""
    gain = noise.level_gain(errors, level) * noise.hour_gain(errors, now.local)
    return gain, noise.usual_error(errors, level, gain)
