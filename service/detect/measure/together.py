"""A signal for several fields: many are a little odd at once, though none is odd enough alone.

Fields that are already in trouble are left out, so that they hide nothing.
"""

import math
from typing import Annotated

from colonnade.kernels.jit import inline
from colonnade.service.detect.arithmetic import clamp, ewma, square
from colonnade.service.detect.reading import Reading
from colonnade.service.detect.records import State, Vector

# Over the fields, the root mean square of their misses, of their distances from their partners and
# of their models' surprise; and the mean of that, of recall's scores, and of having a rare miss.
MISSES, PARTINGS, MODELS, RAW, SHAPES, RARE, KINDS = range(7)
# The signal is the sum of each one's excess over its own mean, by these weights.
MISSES_WEIGHT = 0.039
PARTINGS_WEIGHT = 0.035
MODELS_WEIGHT = 0.71
RAW_WEIGHT = 0.5
SHAPES_WEIGHT = 0.029
RARE_WEIGHT = 2.0
MOST_MISS = 30.0  # In usual errors.
RARE_SHARE = 0.01  # A field's tail is the miss that this share of its points pass,
TAIL_STEP = 0.03  # and each of them moves it by this share,
TAIL_SETTLING = 2000.0  # or by more in a field that is young beside this.
FIRST_TAIL = 4.0
HALF_RARE = 2.0  # A miss counts for half when its square is this many times the tail's.
MOST_DEVIATIONS = 15.0
SPAN = 3.0  # In points, of each field's misses and raw scores.
RAW_MEMORY = 500.0
MEAN_MEMORY = 3000.0
CHANCE = 3.0  # Few fields agree by chance, so each kind is divided by 1 + this ÷ their number.
LEAST_SWING = 0.25  # In deviations. A field that stayed still keeps this weight in a parting.


class Unrest(State):
    """One field's."""

    points: float
    tail: float  # Less FIRST_TAIL.
    raw: float
    usual_raw: float
    parts: Annotated[Vector, KINDS]  # At the latest point.


class Evidence(State):
    latest: Annotated[Vector, KINDS]
    means: Annotated[Vector, KINDS]


@inline
def measure(own: Unrest, reading: Reading, is_explained: bool) -> None:
    """`is_explained` says that the model has a reason to be surprised."""
    is_counted, parts = not reading.verdict.lasting and not reading.is_back, own.parts
    miss = min(abs(reading.miss), MOST_MISS)
    rarity = square(miss / (own.tail + FIRST_TAIL))
    own.raw = own.usual_raw if is_explained else ewma(own.raw, reading.raw, SPAN)
    parts[MISSES] = ewma(parts[MISSES], miss, SPAN)
    parts[RARE] = ewma(parts[RARE], rarity / (rarity + HALF_RARE), SPAN - 1.0)
    parts[PARTINGS] = min(abs(reading.distance), MOST_DEVIATIONS)
    parts[RAW] = own.raw - own.usual_raw if own.points else 0.0
    parts[MODELS] = max(parts[RAW], 0.0)
    parts[SHAPES] = 0.0 if is_explained else min(reading.shape, MOST_DEVIATIONS)
    for kind in range(0 if is_counted else KINDS):
        parts[kind] = 0.0


@inline
def learn_field(own: Unrest, reading: Reading) -> None:
    own.points += 1.0
    own.usual_raw = ewma(own.usual_raw, reading.raw, min(own.points, RAW_MEMORY))
    tail, step = own.tail + FIRST_TAIL, TAIL_STEP * (1.0 + TAIL_SETTLING / (own.points + 100.0))
    tail *= 1.0 + step * (1.0 if abs(reading.miss) > tail else -RARE_SHARE)
    own.tail = clamp(tail, 1.0, MOST_MISS) - FIRST_TAIL


@inline
def gather(evidence: Evidence, unrests: list[Unrest], places: list[int]) -> None:
    scale = 1.0 / (1.0 + CHANCE / len(places))
    for kind in range(KINDS):
        total = 0.0
        for place in places:
            part = unrests[place].parts[kind]
            total += square(part) if kind < RAW else part
        mean = total / len(places)
        evidence.latest[kind] = scale * (math.sqrt(mean) if kind < RAW else mean)


@inline
def _weights() -> tuple[float, float, float, float, float, float]:
    return MISSES_WEIGHT, PARTINGS_WEIGHT, MODELS_WEIGHT, RAW_WEIGHT, SHAPES_WEIGHT, RARE_WEIGHT


@inline
def excess(evidence: Evidence, kind: int) -> float:
    return _weights()[kind] * (evidence.latest[kind] - evidence.means[kind])


@inline
def total(evidence: Evidence) -> float:
    summed = 0.0
    for kind in range(KINDS):
        summed += excess(evidence, kind)
    return max(summed, 0.0)


@inline
def part_of(own: Unrest, evidence: Evidence, swing: float) -> float:
    """A field's part in the total. Of a pair that parts, the one that moved leads."""
    part = 0.0
    for kind in range(KINDS):
        share = (
            max(own.parts[kind], 0.0)
            / (abs(evidence.latest[kind]) + 1e-9)
            * max(excess(evidence, kind), 0.0)
        )
        part += share * (min(LEAST_SWING + abs(swing), 1.0) if kind == PARTINGS else 1.0)
    return part


@inline
def learn(evidence: Evidence, age: float) -> None:
    for kind in range(KINDS):
        evidence.means[kind] = ewma(
            evidence.means[kind], evidence.latest[kind], min(age, MEAN_MEMORY)
        )
