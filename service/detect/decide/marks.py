"""Trouble that a person has marked as expected. Its like stays quiet, and nothing worse does."""

import math
from typing import Annotated

from colonnade.kernels.jit import inline
from colonnade.service.detect.decide.score import odds_of
from colonnade.service.detect.reading import Verdict
from colonnade.service.detect.records import State
from colonnade.service.types.points import OUT_OF_RANGE, SHIFT, SPIKE, TREND

MARKS = 12  # A further one takes the place of the oldest.
MARGIN = 0.25  # Trouble is like a mark up to this share of the mark's size beyond it,
ZERO_MARGIN = 0.5  # but by no more than this share of the marked value: low is not out.
ANY_FIELD = -1


class Mark(State):
    sides: int  # 0 if this entry is free.
    reason: int
    place: int  # Of its field, or ANY_FIELD.
    odds: float  # Of its worst score,
    value: float  # and its value then,
    has_value: bool  # if that is known.


class Marks(State):
    count: int
    latest: Annotated[list[Mark], MARKS]  # The latest first.


@inline
def _is_of_level(reason: int) -> bool:
    """One fault may get any of these, by how it began."""
    return reason in (SPIKE, SHIFT, OUT_OF_RANGE, TREND)


@inline
def is_marked(marks: Marks, verdict: Verdict, place: int, score: float) -> bool:
    for index in range(min(marks.count, MARKS)):
        mark = marks.latest[index]
        is_level = _is_of_level(mark.reason) and _is_of_level(verdict.reason)
        if not mark.sides & verdict.side or mark.place not in (ANY_FIELD, place):
            continue
        if is_level and mark.has_value and not math.isnan(verdict.value):
            size = mark.value - verdict.expected
            noise = (verdict.upper - verdict.lower) / 4.0
            margin = min(MARGIN * abs(size) + noise, ZERO_MARGIN * abs(mark.value))
            further = math.copysign(1.0, size) * (verdict.value - mark.value)
            if size * (verdict.value - verdict.expected) >= 0.0 and further <= margin:
                return True
        elif (is_level or mark.reason == verdict.reason) and odds_of(score) <= (
            1.0 + MARGIN
        ) * mark.odds:
            return True
    return False
