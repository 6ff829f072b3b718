"""What recall's distances mean: a score for ranking, and a surprise that is sure enough to alert.

Both compare each level's distance with those of the stream's healthy past.
"""

import math

from colonnade.kernels.jit import inline
from colonnade.service.detect.recall.codes import OCTAVE
from colonnade.service.detect.recall.memory import LENGTH, LEVELS, SCALES, SPAN
from colonnade.service.detect.records import Record, record

SHAPE_SCORE = record(
    # What `measure` gives besides the score.
    "ago",  # Points back to the nearest stretch, at the level that stands out most.
    "surprise",  # From 1, an odd shape. Stretches that hold earlier trouble are left out.
    "lasting_surprise",  # They are not, so this one says when an odd shape has passed.
    "odd_level",  # The finest level that has found the present trouble odd.
    "echo",  # Points until the longest stretch holds no trouble.
    "outlier_echo",  # The same for an outlier of the stream's noise.
    # The rest is by level. What `measure` last saw, for `learn`:
    seen_distance=LEVELS,
    seen_size=LEVELS,
    seen_unit=LEVELS,
    # What has been learned, in codes of `unit`:
    count=LEVELS,
    unit=LEVELS,
    mean=LEVELS,
    variance=LEVELS,
    size=LEVELS,
    # The highest distance. It takes in a period only after the next one, since otherwise it would
    # climb with the first points of an odd shape.
    highest=LEVELS,
    last_period=LEVELS,
    this_period=LEVELS,
    period_points=LEVELS,
)

_SETTLING = 64  # The first distances are to a nearly empty ring, and are not learned.
_COUNT_TO_SCORE, _COUNT_TO_ALERT = _SETTLING + 50, 600
_MEAN_POINTS, _HIGHEST_POINTS, _PERIOD = 16_384, 50_000, 192
_LEAST_DEVIATION = LENGTH / 4
_MOST_RESCALING = 2 * OCTAVE  # After a greater change of unit, earlier distances mean nothing.
_ECHO = (SPAN + 1) * SCALES[-1]  # A result stands for one sample more than its stretch spans.

# Only a level that sees a waveform can alert. Noise is about 0.6 of its size from its nearest.
_MOST_MISMATCH, _LEAST_SIZE = 1 / 3, 10 * LENGTH
# An odd shape exceeds the mean distance by all of these.
_TIMES_HIGHEST, _DEVIATIONS, _LEAST_EXCESS = 2, 4, 3 * LENGTH
_OUTLIER_DISCOUNT = 2 / 3


@inline
def measure(state: Record, found: Record) -> float:
    """In deviations, halfway between the levels' mean and their largest. 0 without a past."""
    total = largest = state.ago = state.surprise = state.lasting_surprise = 0.0
    if state.echo < _ECHO:
        state.odd_level = LEVELS
    state.echo, state.outlier_echo = max(state.echo - 1, 0.0), max(state.outlier_echo - 1, 0.0)
    for level in range(LEVELS):
        distance, unit = float(found.distance[level]), float(found.unit[level])
        state.seen_distance[level], state.seen_size[level] = distance, found.size[level]
        state.seen_unit[level] = unit
        ratio = _rescaling(state.unit[level], unit)
        if unit > 0 and ratio > 0 and state.count[level] >= _COUNT_TO_SCORE:
            excess = distance - ratio * state.mean[level]
            deviation = ratio * math.sqrt(state.variance[level]) + _LEAST_DEVIATION
            total += excess / deviation
            if state.ago == 0 or excess / deviation > largest:
                largest, state.ago = excess / deviation, float(found.ago[level])
            if _sees_waveform(state, level):
                bar = _TIMES_HIGHEST * ratio * (state.highest[level] - state.mean[level])
                surprise = excess / max(bar, _DEVIATIONS * deviation, _LEAST_EXCESS)
                if level <= state.odd_level:  # A coarser one holds the trouble long after it.
                    state.odd_level = level if surprise >= 1.0 else state.odd_level
                    state.lasting_surprise = max(state.lasting_surprise, surprise)
                if _reaches(state.outlier_echo, level):
                    surprise *= _OUTLIER_DISCOUNT
                if not _reaches(state.echo, level):
                    state.surprise = max(state.surprise, surprise)
            elif level == 0 and excess > _DEVIATIONS * deviation:
                state.outlier_echo = _ECHO  # Coarser levels may take it for an odd shape.
    return (largest + total / LEVELS) / 2


@inline
def note_trouble(state: Record) -> None:
    """The point last measured was trouble. Stretches that hold it neither alert nor teach."""
    state.echo = _ECHO


@inline
def learn(state: Record) -> None:
    """The point last measured was healthy."""
    for level in range(LEVELS):
        if state.seen_unit[level] > 0 and not _reaches(state.echo, level):
            if state.seen_unit[level] != state.unit[level]:
                _change_unit(state, level)
            state.count[level] += 1
            rate = 1 / min(max(state.count[level] - _SETTLING, 1.0), _MEAN_POINTS)
            error = state.seen_distance[level] - state.mean[level]
            state.mean[level] += rate * error
            state.variance[level] = (1 - rate) * (state.variance[level] + rate * error * error)
            state.size[level] += rate * (state.seen_size[level] - state.size[level])
            _learn_highest(state, level)


@inline
def _learn_highest(state: Record, level: int) -> None:
    """It fades fast while the stream is young, as everything was new at first."""
    state.this_period[level] = max(state.this_period[level], state.seen_distance[level])
    state.period_points[level] += 1
    if state.period_points[level] >= _PERIOD:
        fading = _PERIOD / min(max(state.count[level], _PERIOD), _HIGHEST_POINTS)
        faded = state.highest[level] + fading * (state.mean[level] - state.highest[level])
        state.highest[level] = max(faded, state.last_period[level])
        state.last_period[level] = state.this_period[level]
        state.this_period[level] = state.period_points[level] = 0.0


@inline
def _change_unit(state: Record, level: int) -> None:
    ratio = _rescaling(state.unit[level], state.seen_unit[level])
    state.unit[level] = state.seen_unit[level]
    state.mean[level] *= ratio
    state.variance[level] *= ratio * ratio
    state.size[level] *= ratio
    state.highest[level] *= ratio
    state.last_period[level] *= ratio
    state.this_period[level] *= ratio
    if ratio == 0:
        state.count[level] = state.period_points[level] = 0.0


@inline
def _rescaling(old_unit: float, unit: float) -> float:
    """What distances are multiplied by: about the units' ratio to the power 3/4. Or else 0."""
    change = unit - old_unit
    if change == 0:
        return 1.0
    return (62 - change) / (62 + change) if abs(change) <= _MOST_RESCALING else 0.0


@inline
def is_waveform(state: Record) -> bool:
    """Whether the stream repeats its shapes closely, at the finest level or the next."""
    return _sees_waveform(state, 0) or _sees_waveform(state, 1)


@inline
def _sees_waveform(state: Record, level: int) -> bool:
    size, is_known = state.size[level], state.count[level] >= _COUNT_TO_ALERT
    return bool(is_known and size >= _LEAST_SIZE and state.mean[level] < _MOST_MISMATCH * size)


@inline
def _reaches(echo: float, level: int) -> bool:
    return bool(echo > _ECHO - (SPAN + 1) * SCALES[level])
