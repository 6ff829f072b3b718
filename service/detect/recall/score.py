"""Recall's score: the latest distances, in deviations from those of healthy points."""

import math

from colonnade.kernels.jit import inline
from colonnade.service.detect.recall.codes import OCTAVE
from colonnade.service.detect.recall.memory import LENGTH, LEVELS
from colonnade.service.detect.records import Record, record

SHAPE_SCORE = record(
    "ago",  # Points back to the nearest stretch at the level that stood out most.
    # By level. What has been learned:
    count=LEVELS,
    mean=LEVELS,
    variance=LEVELS,
    unit=LEVELS,
    # What `measure` last saw, for `learn`:
    seen_distance=LEVELS,
    seen_unit=LEVELS,
)

_SETTLING = 64  # The first distances are to a nearly empty ring, and are not learned.
_LEAST_COUNT = _SETTLING + 50
_SPAN = 16384
_LEAST_DEVIATION = LENGTH / 2  # Half a code for each sample.
_MOST_RESCALING = 2 * OCTAVE  # After a greater change of unit, earlier distances mean nothing.


@inline
def measure(state: Record, found: Record) -> float:
    """Halfway between the levels' mean and their largest. It is 0 until there is a past."""
    total = highest = 0.0
    state.ago = 0.0
    for level in range(LEVELS):
        distance, unit = float(found.distance[level]), float(found.unit[level])
        state.seen_distance[level], state.seen_unit[level] = distance, unit
        ratio = _rescaling(state.unit[level], unit)
        if unit > 0 and ratio > 0 and state.count[level] >= _LEAST_COUNT:
            mean, deviation = ratio * state.mean[level], ratio * math.sqrt(state.variance[level])
            deviations = (distance - mean) / (deviation + _LEAST_DEVIATION)
            total += deviations
            if state.ago == 0 or deviations > highest:
                highest, state.ago = deviations, float(found.ago[level])
    return (highest + total / LEVELS) / 2


@inline
def learn(state: Record) -> None:
    """The point last measured was healthy."""
    for level in range(LEVELS):
        if state.seen_unit[level] > 0:
            ratio = _rescaling(state.unit[level], state.seen_unit[level])
            count = state.count[level] + 1 if ratio > 0 else 1.0
            mean, variance = ratio * state.mean[level], ratio * ratio * state.variance[level]
            rate = 1 / min(max(count - _SETTLING, 1.0), _SPAN)
            error = state.seen_distance[level] - mean
            state.count[level], state.unit[level] = count, state.seen_unit[level]
            state.mean[level] = mean + rate * error
            state.variance[level] = (1 - rate) * (variance + rate * error * error)


@inline
def _rescaling(old_unit: float, unit: float) -> float:
    """What distances are multiplied by: about the units' ratio to the power 3/4. Or else 0."""
    change = unit - old_unit
    if change == 0:
        return 1.0
    return (62 - change) / (62 + change) if abs(change) <= _MOST_RESCALING else 0.0
