"""A stream that repeats itself has broken its order.

An odd value in noise surprises the model as much as two swapped levels in a loop, so the raw score
alone cannot tell them apart. This signal speaks only in a loop.
"""

import math

from colonnade.kernels.jit import inline
from colonnade.service.detect.htm.regularity import REGULARITY, follow
from colonnade.service.detect.records import Record, record

SPAN = 3.0  # Of the raw score's average.
DEVIATIONS = 6.0  # The bar is so many above the average's mean,
MARGIN = 0.18  # and this much more.
READY = 300.0  # Points, by which a loop has been learned.
FORGETTING = 4.0  # The past is the last such part of the stream's life, when the model knew most,
MEMORY = 2000.0  # and at most this many points.
FADED = 1e-18  # Smaller numbers become zero, as arithmetic on subnormal ones is slow.

ORDER = record("points", "average", "mean", "variance", regularity=REGULARITY)


@inline
def measure(order: Record, value: float, raw_score: float) -> float:
    """1 is enough to alert. `value` is NaN for a label or a pattern, whose order always counts."""
    average = order.average + (raw_score - order.average) * (1.0 / SPAN)
    order.average = average if average > FADED else 0.0
    if not math.isnan(value):
        follow(order.regularity, value, True)
        if not order.regularity.is_loop:
            order.points = 0.0  # The encoder changes its bits when a loop begins.
    if order.points < READY or average <= order.mean:
        return 0.0
    return float((average - order.mean) / (DEVIATIONS * math.sqrt(order.variance) + MARGIN))


@inline
def learn(order: Record) -> None:
    """Take the point that was last measured into the past."""
    weight = FORGETTING / (order.points + FORGETTING)
    order.points = min(order.points + 1.0, FORGETTING * MEMORY)
    excess = order.average - order.mean
    mean = order.mean + excess * weight
    variance = (1.0 - weight) * (order.variance + excess * excess * weight)
    order.mean = mean if mean > FADED else 0.0
    order.variance = variance if variance > FADED else 0.0
