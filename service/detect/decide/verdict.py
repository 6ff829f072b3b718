"""Moves one field's episode, and completes its verdict."""

import math

from colonnade.kernels.jit import inline
from colonnade.service.detect import signals
from colonnade.service.detect.arithmetic import (
    sign,
)
from colonnade.service.detect.decide import band, episode, surprise
from colonnade.service.detect.decide.reasons import reason_for
from colonnade.service.detect.field import Field, Numbers
from colonnade.service.detect.intake.clock import Moment
from colonnade.service.detect.intake.sample import Sample
from colonnade.service.detect.measure import excursion, levels
from colonnade.service.detect.options import Options, least_change
from colonnade.service.detect.reading import Reading

MILD_RANGES = 1.5  # Trouble is mild within this multiple of the width of the range.
UNTOLD = 1.5  # Trouble may yet pass `min_change` until it is this many times as deep.


@inline
def settle(field: Field, options: Options, sample: Sample, reading: Reading, is_new: bool) -> None:
    """`is_new` says that the verdict's surprise is trouble."""
    numbers, verdict, own, now = field.numbers, reading.verdict, field.episode, sample.now
    trip, is_away = numbers.excursion, surprise.is_away(numbers, reading)
    reading.is_trouble = is_new or verdict.lasting > 0.0
    reading.is_sudden, reading.baseline = trip.is_sudden, trip.baseline
    if not is_away:
        reading.leaves = is_new and _is_of_level(sample, reading)
        reading.is_sudden = reading.is_number and surprise.is_sudden(sample.value, reading)
        reading.baseline = _baseline(numbers, sample.value, reading)
    verdict.reason = reason_for(numbers, now, reading, is_away)
    if reading.is_trouble:
        episode.go_on(own, now, field.seconds)
        verdict.is_accepted = _is_accepted(field, options, now, reading, is_away)
    if verdict.is_accepted:
        reading.is_trouble, verdict.surprise, verdict.lasting = False, 0.0, 0.0
    band.fill_in(numbers, options, sample, reading, is_away or reading.leaves)


@inline
def _is_accepted(
    field: Field, options: Options, now: Moment, reading: Reading, is_away: bool
) -> bool:
    numbers, own, trip = field.numbers, field.episode, field.numbers.excursion
    if not options.learning or reading.sizes[signals.KNOWN_RANGE]:
        return False
    is_untold = abs(trip.depth) < UNTOLD * least_change(options, trip.baseline)
    is_mild = is_away and abs(trip.depth) < MILD_RANGES * levels.width(numbers.normal.levels.values)
    if is_mild and not (now.timed or is_untold or numbers.outage.run):
        return own.points >= episode.UNTIMED_POINTS
    return episode.has_lasted(own, trip.stalled if is_away else math.inf, is_untold)


@inline
def _is_of_level(sample: Sample, reading: Reading) -> bool:
    signal = reading.verdict.signal
    is_idle = signal == signals.STUCK and not sample.value and reading.ahead.low > 0.0
    is_jump = abs(reading.miss) > excursion.JUMP and signal == signals.KNOWN_RANGE
    return reading.is_number and (signals.OF_LEVEL >> signal & 1 == 1 or is_idle or is_jump)


@inline
def _baseline(numbers: Numbers, value: float, reading: Reading) -> float:
    """Where the field would be, if this point begins trouble at its level."""
    trip, ahead, signal = numbers.excursion, reading.ahead, reading.verdict.signal
    if not reading.leaves:
        return ahead.predicted
    is_same_way = (value - trip.baseline) * trip.depth > 0.0 and not reading.is_back
    is_ramp = trip.points <= excursion.RAMP_POINTS or signal == signals.OUTAGE
    if trip.points and is_same_way and is_ramp:
        reading.is_sudden = True
        return trip.baseline
    if reading.is_sudden:
        return ahead.predicted
    if signal == signals.SURGE:
        return numbers.averages.recent + (0.0 if math.isnan(ahead.usual) else ahead.usual)
    if signal == signals.OUTAGE and math.isnan(ahead.usual):
        return numbers.outage.level
    reading.is_creeping = (value - ahead.course) * sign(reading.sizes[signal]) > 0.0
    reading.is_creeping = reading.is_creeping or signal == signals.STUCK
    return ahead.course if reading.is_creeping else numbers.normal.levels.mean
