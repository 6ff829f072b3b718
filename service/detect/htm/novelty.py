"""The HTM's own score: how much more surprised the model is than it usually is."""

import math

from colonnade.kernels.jit import inline
from colonnade.service.detect.records import Record, record

# For each average of the raw score: its span in points, its weight, and its least deviation.
SPANS = 3.0, 16.0, 80.0
WEIGHTS = 0.22, 0.31, 0.47
LEAST_DEVIATIONS = 0.007, 0.004, 0.0025
START = 60.0  # Until then, the model's surprise is mostly its own ignorance.
LEAST_PAST = 30.0
MEMORY = 4000.0
FADED = 1e-18  # Smaller numbers become zero, as arithmetic on subnormal ones is slow.

NOVELTY = record("points", averages=len(SPANS), means=len(SPANS), variances=len(SPANS))


@inline
def measure(novelty: Record, raw_score: float) -> float:
    """In deviations from its past, or 0 until it has one. Noise reaches about 8."""
    score = 0.0
    for index in range(len(SPANS)):
        average = novelty.averages[index]
        average += (raw_score - average) * (1.0 / SPANS[index])
        novelty.averages[index] = average if average > FADED else 0.0
        deviation = math.sqrt(novelty.variances[index]) + LEAST_DEVIATIONS[index]
        score += WEIGHTS[index] * (average - novelty.means[index]) / deviation
    return score if novelty.points > START + LEAST_PAST else 0.0


@inline
def learn(novelty: Record) -> None:
    """Take the point that was last measured into the past."""
    novelty.points = min(novelty.points + 1.0, START + MEMORY)
    weight = 1.0 / max(novelty.points - START, 1.0)
    for index in range(len(SPANS)):
        excess = novelty.averages[index] - novelty.means[index]
        mean = novelty.means[index] + excess * weight
        variance = (1.0 - weight) * (novelty.variances[index] + excess * excess * weight)
        novelty.means[index] = mean if mean > FADED else 0.0
        novelty.variances[index] = variance if variance > FADED else 0.0
