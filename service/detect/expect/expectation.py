"""The expect stage. It changes no state."""

import math

from colonnade.kernels.jit import inline
from colonnade.service.detect.expect import calendar, cycle, noise, predictor, rhythm
from colonnade.service.detect.field import Numbers
from colonnade.service.detect.intake.clock import Moment, is_weekend
from colonnade.service.detect.reading import Expectation


@inline
def expect(numbers: Numbers, now: Moment, ahead: Expectation) -> None:
    own, normal, days = numbers.rhythm, numbers.normal, numbers.rhythm.calendar
    ahead.by_calendar = calendar.usual_now(days, now) if now.timed else math.nan
    ahead.by_short, ahead.by_long = cycle.repeated(own.short, 0), rhythm.long_repeated(own, 0)
    usual, ahead.source = rhythm.choose(own, ahead.by_calendar, ahead.by_short, ahead.by_long)
    is_same = ahead.source == own.source  # Offsets from another rhythm do not carry over.
    ahead.usual = ahead.low = ahead.high = ahead.course = usual
    if ahead.source == rhythm.NONE:
        ahead.low = ahead.high = ahead.course = normal.levels.mean
    elif is_same:
        ahead.course += normal.levels.offset
    if ahead.source == rhythm.CALENDAR:
        ahead.low, ahead.high = days.low, days.high
        if days.is_new_day and is_weekend(now.local):  # It may be as quiet as a night.
            ahead.low = min(ahead.low, normal.levels.quicks.low)
    ahead.predicted = predictor.predict(numbers.predictor, usual if is_same else math.nan)
    ahead.gain, ahead.error = error_at(normal.noise, now, ahead.predicted)


@inline
def error_at(errors: noise.Noise, now: Moment, level: float) -> tuple[float, float]:
    """The gain, and the usual error."""
    gain = noise.level_gain(errors, level) * noise.hour_gain(errors, now.local)
    return gain, noise.usual_error(errors, level, gain)
