"""The next value: a blend of a mean, a level, a damped trend and the rhythm, by their errors."""

import math

from colonnade.kernels.jit import inline
from colonnade.service.detect.arithmetic import blend_weight, ewma, warm_ewma
from colonnade.service.detect.records import State

MEAN_MEMORY = 64.0  # In points, as are the next three.
LEVEL_MEMORY = 6.8
OFFSET_MEMORY = 6.0
ERROR_MEMORY = 100.0
LEVEL_GAIN = 0.7  # Holt's method: how much of a miss goes into the level,
SLOPE_GAIN = 0.25  # and into the slope,
SLOPE_KEPT = 0.9  # which is damped by this.
STAYED = 0.5  # A value has stayed if it moved by less than this share of its miss.


class Predictor(State):
    """Its first six numbers follow every value, so that a further jump in trouble shows."""

    mean: float
    level: float
    trended: float
    slope: float
    offset: float  # From what is usual.
    jumped: float  # The last point's miss, if it was a jump.
    mean_error: float
    level_error: float
    trend_error: float
    rhythm_error: float


@inline
def predict(predictor: Predictor, usual: float) -> float:
    """`usual` is the rhythm's value, or NaN."""
    least = min(predictor.mean_error, predictor.level_error)
    rhythm_error = predictor.level_error if math.isnan(usual) else predictor.rhythm_error
    least = min(least, min(predictor.trend_error, rhythm_error))
    for_mean = blend_weight(least, predictor.mean_error)
    for_trend = blend_weight(least, predictor.trend_error)
    for_rhythm = blend_weight(least, rhythm_error)
    total = blend_weight(least, predictor.level_error) + for_mean + for_trend + for_rhythm
    pull = for_mean * (predictor.mean - predictor.level)
    pull += for_trend * (predictor.trended + predictor.slope - predictor.level)
    pull += for_rhythm * (_by_rhythm(predictor, usual) - predictor.level)
    return float(predictor.level + pull / total)


@inline
def _by_rhythm(predictor: Predictor, usual: float) -> float:
    return float(predictor.level if math.isnan(usual) else usual + predictor.offset)


@inline
def has_stayed(predictor: Predictor, value: float, predicted: float) -> bool:
    """A jump that was predicted and did not come is not itself a jump."""
    moved = max(abs(value - predictor.level), abs(value - predictor.trended))
    return bool(moved < STAYED * abs(value - predicted))


@inline
def restart(predictor: Predictor, value: float, usual: float) -> None:
    predictor.mean = predictor.level = predictor.trended = value
    predictor.slope = predictor.jumped = 0.0
    predictor.offset = 0.0 if math.isnan(usual) else value - usual


@inline
def compare(predictor: Predictor, moves: float, value: float, usual: float, most: float) -> None:
    memory = min(moves, ERROR_MEMORY)
    miss = min(abs(value - predictor.mean), most)
    predictor.mean_error = ewma(predictor.mean_error, miss, memory)
    miss = min(abs(value - predictor.level), most)
    predictor.level_error = ewma(predictor.level_error, miss, memory)
    miss = min(abs(value - predictor.trended - predictor.slope), most)
    predictor.trend_error = ewma(predictor.trend_error, miss, memory)
    miss = min(abs(value - _by_rhythm(predictor, usual)), most)
    predictor.rhythm_error = ewma(predictor.rhythm_error, miss, memory)


@inline
def follow(predictor: Predictor, age: float, value: float, usual: float) -> None:
    miss = value - predictor.trended - predictor.slope
    predictor.mean = warm_ewma(predictor.mean, value, age, MEAN_MEMORY)
    predictor.level = ewma(predictor.level, value, LEVEL_MEMORY)
    predictor.trended = ewma(value - miss, value, 1.0 / LEVEL_GAIN)
    predictor.slope = ewma(predictor.slope, 0.0, 1.0 / (1.0 - SLOPE_KEPT)) + SLOPE_GAIN * miss
    if not math.isnan(usual):
        predictor.offset = ewma(predictor.offset, value - usual, OFFSET_MEMORY)
