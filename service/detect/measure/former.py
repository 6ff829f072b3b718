"""Notices that a field has gone back to what was normal before an accepted change."""

import math

from colonnade.kernels.jit import inline
from colonnade.service.detect.arithmetic import outside
from colonnade.service.detect.expect.expectation import error_at, former_level
from colonnade.service.detect.field import Numbers
from colonnade.service.detect.intake.clock import Moment, is_weekend, points_in
from colonnade.service.detect.reading import Reading

APART = 6.0  # In usual errors. Normals that are nearer than this cannot be told apart.
LEFT = 4.0  # A value has left the present normal by this many.
NEAR = 0.3  # It is at the former one within this share of the way between them.
SAME_SHARE = 0.2  # It must also be within this share of it, apart from its noise.
CONFIRMING_POINTS = 3.0  # So many at it confirm a return. Those before are given the benefit.
ABSENT_HOURS = 1.5  # A new routine has ended once it has been absent for this long,
DUE = 0.5  # while this share of it was expected.


@inline
def measure(numbers: Numbers, now: Moment, value: float, reading: Reading) -> None:
    former, trip, ahead = numbers.former, numbers.excursion, reading.ahead
    level = former_level(former, now)
    present = trip.baseline if trip.is_trouble else ahead.course
    error, old_error = ahead.error, error_at(former.normal.noise, now, level)[1]
    slack = NEAR * abs(level - present) + former.swing
    reach = min(APART * old_error + SAME_SHARE * abs(level) + former.swing, slack)
    is_apart = abs(level - present) > APART * min(error, old_error)
    if former.routine:  # It may start late, and may not run at weekends.
        is_due = (ahead.usual - level) / former.routine > DUE and not is_weekend(now.local)
        is_absent = is_due and is_apart and abs(value - level) < reach
        former.returning = former.returning + 1.0 if is_absent else 0.0
        enough = points_in(now, ABSENT_HOURS, CONFIRMING_POINTS, math.inf)
        reading.is_former = reading.is_excused = former.returning >= enough
        return
    has_left = abs(outside(value, present, present if trip.is_trouble else ahead.predicted))
    is_on_the_way = (
        is_apart
        and max(has_left, abs(outside(value, ahead.low, ahead.high))) > LEFT * error
        and (value - present) * (level - present) > 0.0
        and abs(outside(value, present, level)) < slack
    )
    former.returning = former.returning + 1.0 if is_on_the_way else 0.0
    is_confirmed = trip.is_trouble or former.returning >= CONFIRMING_POINTS
    reading.is_former = is_on_the_way and is_confirmed and abs(value - level) < reach
    reading.is_excused = reading.is_former or (is_on_the_way and not is_confirmed)
