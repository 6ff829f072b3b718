"""Signals for several fields: many are a little odd at once, though none is odd enough alone.

Fields that are already in trouble are left out, so that they hide nothing.
"""

import math

from colonnade.kernels.jit import inline
from colonnade.service.detect.arithmetic import ewma, square
from colonnade.service.detect.reading import Reading
from colonnade.service.detect.records import State

MOST_MISS = 12.0  # In usual errors, so that one field is not enough.
FULL_REACH = 0.4  # A miss counts for less if it ends within this share of the range of the course.
SPAN = 2.6  # In points, of each field's misses and raw scores.
RAW_MEMORY = 500.0
CHANCE = 3.0  # Few fields agree by chance, so a statistic is divided by 1 + this ÷ their number.


class Unrest(State):
    """One field's."""

    points: float
    raw: float
    usual_raw: float
    misses: float  # Its parts in the two statistics, at the latest point.
    model: float


@inline
def measure(own: Unrest, reading: Reading, is_explained: bool) -> None:
    """`is_explained` says that the model has a reason to be surprised."""
    miss = min(abs(reading.miss), MOST_MISS) * math.sqrt(min(reading.reach / FULL_REACH, 1.0))
    own.raw = own.usual_raw if is_explained else ewma(own.raw, reading.raw, SPAN)
    own.misses = ewma(own.misses, miss, SPAN)
    own.model = max(own.raw - own.usual_raw, 0.0) if own.points else 0.0
    if reading.verdict.lasting or reading.is_back:
        own.misses = own.model = 0.0


@inline
def learn(own: Unrest, reading: Reading) -> None:
    own.points += 1.0
    own.usual_raw = ewma(own.usual_raw, reading.raw, min(own.points, RAW_MEMORY))


@inline
def gather(unrests: list[Unrest], present: list[int]) -> tuple[float, float]:
    """The root mean squares of the fields' misses, and of their models' surprise."""
    misses = models = 0.0
    for field in present:
        misses += square(unrests[field].misses) / len(present)
        models += square(unrests[field].model) / len(present)
    scale = 1.0 / (1.0 + CHANCE / len(present))
    return scale * math.sqrt(misses), scale * math.sqrt(models)
