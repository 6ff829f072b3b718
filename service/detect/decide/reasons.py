"""The reason that a result gives."""

import math

from colonnade.kernels.jit import inline
from colonnade.service.detect import signals
from colonnade.service.detect.decide import episode
from colonnade.service.detect.expect import noise
from colonnade.service.detect.field import Numbers
from colonnade.service.detect.intake.clock import Moment, points_in
from colonnade.service.detect.reading import Reading
from colonnade.service.types.points import OUT_OF_RANGE, SHIFT, SPIKE, TREND

SPIKE_POINTS = 3.0  # Sudden trouble that lasts longer is a shift.
CREEP_HOURS = 0.5  # Trouble is a trend if it has come on over this long,
CREEP_POINTS = 12.0  # and this many points,
CREEP_ERRORS = 3.0  # and this far, or if it has since grown
CREEP_GROWTHS = 5.0  # this many times.


@inline
def reason_for(numbers: Numbers, now: Moment, reading: Reading, is_away: bool) -> int:
    """Any of several signals may notice one fault, so a level's reason is by how it moved."""
    trip, ahead, signal = numbers.excursion, reading.ahead, reading.verdict.signal
    if signal == signals.KNOWN_RANGE:
        return OUT_OF_RANGE
    if is_away and trip.is_sudden:
        return SPIKE if trip.points <= SPIKE_POINTS else SHIFT
    if is_away:
        is_growing = episode.is_growing(trip.points * now.cadence, trip.stalled)
        return TREND if trip.growths >= CREEP_GROWTHS and is_growing else SHIFT
    if not signals.OF_LEVEL >> signal & 1:
        return signals.REASONS[signal]
    if reading.is_sudden or signal == signals.MISS:
        return SHIFT if trip.points > SPIKE_POINTS and signal == signals.OUTAGE else SPIKE
    is_slow = numbers.averages.drifted >= points_in(now, CREEP_HOURS, CREEP_POINTS, math.inf)
    is_far = abs(ahead.predicted - ahead.course) > CREEP_ERRORS * ahead.error
    is_record = numbers.normal.levels.record * reading.sizes[signal] > 0.0
    if is_slow and is_record and not trip.points and (is_far or signal == signals.CREEP):
        return TREND
    is_lone = abs(reading.miss) > noise.BAND_ERRORS / 2.0 and not is_far
    if signal in (signals.OUTLIER, signals.RANGE) and is_lone:
        return SPIKE
    return OUT_OF_RANGE if signal == signals.RANGE else SHIFT
