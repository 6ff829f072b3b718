"""Follows a value that has left its course, and says when it is back.

The baseline is where the field would have been. Each point near it is evidence of a return, by the
log of the odds between the baseline and the present depth, so deep trouble ends at its first
healthy point and a slight shift takes several.
"""

import math

from colonnade.kernels.jit import inline
from colonnade.service.detect.arithmetic import ewma, nearer_zero, outside, sign, square
from colonnade.service.detect.intake.clock import HOUR, Moment, points_in, watched
from colonnade.service.detect.reading import Expectation
from colonnade.service.detect.records import State

JUMP = 7.0  # In usual errors. A larger miss starts an excursion, even if it is no trouble.
RAMP_POINTS = 4.0  # A jump so few points before trouble was the start of it.
DEPTH_MEMORY = 8.0  # In points.
COURSE_HOURS = 6.0  # The baseline forgets its offset from the course over about this long,
COURSE_POINTS = 12.0  # and this many points.
NEAR = 3.5  # A healthy value is within so many usual errors of the baseline,
NEAR_WANDER = 3.0  # and so many times as far as the field's level wanders.
LEAP = 1.8  # Or it has come this many times as far as it has left to go.
SETTLED_WANDER = 2.0  # A depth of so few is no longer remarkable,
LEAST_DEPTH = 0.35  # nor is one of so few usual errors.
AT_REST = 0.02  # Within so few of its baseline, a field that rests at one value is back at it.
FIRST_EVIDENCE = 4.0  # What a return needs after one point; one more for each further point,
MOST_EVIDENCE = 16.0  # up to this.
HEALING_POINTS = 3.0  # After a return, the rest of the way to the baseline is no jump.
GROWTH = 0.5  # In usual errors. The depth has grown if its slow average has gained this.
LONGEST_HOURS = 12.0  # An excursion that is no trouble is dropped after this long,
LONGEST_POINTS = 24.0  # and this many points.


class Excursion(State):
    points: float  # 0 if there is none.
    baseline: float
    course: float  # At the last point, since the baseline moves with it.
    origin: float  # The level that it left. The rhythm may have learned the jump, and mislead.
    depth: float  # The recent distance from the baseline, signed,
    level: float  # and the recent value.
    unrest: float  # The usual miss since it became trouble.
    evidence: float
    slow_depth: float
    deepest: float
    growths: float  # How often it has grown,
    stalled: float  # and the seconds since it last did.
    healing: float  # Points left.
    is_trouble: bool
    is_sudden: bool
    is_noted: bool  # It is the schedule's latest jump.


@inline
def leave(
    trip: Excursion, ahead: Expectation, value: float, baseline: float, origin: float
) -> None:
    trip.points, trip.baseline, trip.course, trip.origin = 1.0, baseline, ahead.course, origin
    trip.depth = trip.slow_depth = value - baseline
    trip.level, trip.deepest, trip.unrest = value, abs(trip.depth), ahead.error
    trip.evidence = trip.growths = trip.stalled = trip.healing = 0.0
    trip.is_trouble = trip.is_noted = False


@inline
def move_baseline(trip: Excursion, now: Moment, ahead: Expectation) -> None:
    if not math.isnan(ahead.usual):
        trip.baseline += ahead.course - trip.course if ahead.is_continuous else 0.0
        memory = points_in(now, COURSE_HOURS, COURSE_POINTS, math.inf)
        trip.baseline = ewma(trip.baseline, ahead.course, memory)
    trip.course = ahead.course


@inline
def distance(trip: Excursion, ahead: Expectation, value: float) -> float:
    """A return to the course is a return too, as is a move to anything that is usual now."""
    away = outside(value, trip.baseline, trip.course)
    has_stayed = trip.is_sudden and abs(value - trip.level) < abs(trip.depth) / 2.0
    return away if has_stayed else nearer_zero(away, outside(value, ahead.low, ahead.high))


@inline
def comes_back(
    trip: Excursion,
    now: Moment,
    ahead: Expectation,
    value: float,
    noise: tuple[float, float],
    is_possible: bool,
) -> bool:
    """`noise` is the usual error and the wander. `is_possible`: the value could be healthy."""
    side, away, (error, wander) = sign(trip.depth), distance(trip, ahead, value), noise
    has_leapt = side * (trip.level - value) > max(abs(trip.depth) / 2.0, LEAP * abs(away))
    is_near = abs(away) < NEAR * error + NEAR_WANDER * wander or (has_leapt and is_possible)
    middle = max(abs(trip.depth) / 2.0, max(SETTLED_WANDER * wander, LEAST_DEPTH * error))
    odds = 1.3 * middle * (middle - side * away) / square(error)
    trip.evidence = max(trip.evidence + odds, 0.0) if is_near else 0.0
    needed = min(FIRST_EVIDENCE + trip.points - 1.0 if trip.is_sudden else math.inf, MOST_EVIDENCE)
    memory = min(trip.points + 1.0, DEPTH_MEMORY)
    has_crossed = is_near and side * ewma(trip.depth, away, memory) <= AT_REST * error
    is_at_rest = trip.points <= RAMP_POINTS and abs(value - trip.baseline) < AT_REST * error
    if is_at_rest or side * (ahead.predicted - value) > JUMP * ahead.error:
        needed = 0.0
    if has_crossed or trip.evidence > needed:
        return True
    trip.points += 1.0
    if not is_near and side * away <= 0.0:
        trip.depth, trip.level = away, value
    trip.depth, trip.level = ewma(trip.depth, away, memory), ewma(trip.level, value, memory)
    memory = min(trip.points, points_in(now, 1.0, DEPTH_MEMORY / 2.0, math.inf))
    trip.slow_depth = ewma(trip.slow_depth, away, memory)
    trip.stalled += watched(now)
    if abs(trip.slow_depth) > trip.deepest + GROWTH * max(error, trip.unrest):
        trip.deepest, trip.growths, trip.stalled = abs(trip.slow_depth), trip.growths + 1.0, 0.0
    return False


@inline
def is_stale(trip: Excursion, now: Moment) -> bool:
    is_long = trip.points > LONGEST_POINTS and trip.points * now.cadence > LONGEST_HOURS * HOUR
    return is_long and not trip.is_trouble
