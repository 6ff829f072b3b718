"""Small sums that give the same bits on every device."""

import math

from colonnade.kernels.jit import inline

TINY = 1e-150  # Smaller differences count as none, as arithmetic on subnormal numbers is slow.
LARGEST = 1e100  # Values are clipped here, so that their squares stay finite.
LARGEST_SINGLE = 1e38
FADED = 1e-9  # A fading ratio is set to zero below this, since subnormal numbers are slow.


@inline
def clamp(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


@inline
def ewma(mean: float, value: float, memory: float) -> float:
    """The next value of a moving average over about `memory` points."""
    step = value - mean
    return mean + step * (1.0 / max(memory, 1.0)) if abs(step) > TINY else value


@inline
def warm_ewma(mean: float, value: float, age: float, memory: float) -> float:
    """The plain mean until `age` reaches `memory`. Averages of one age share one division."""
    step = value - mean
    return mean + step * max(1.0 / max(age, 1.0), 1.0 / memory) if abs(step) > TINY else value


@inline
def square(value: float) -> float:
    return value * value


@inline
def sign(value: float) -> float:
    return 1.0 if value > 0.0 else -1.0 if value < 0.0 else 0.0


@inline
def median3(first: float, second: float, third: float) -> float:
    return max(min(first, second), min(max(first, second), third))


@inline
def nearer_zero(first: float, second: float) -> float:
    """The smaller of two departures, or none if they disagree on the side."""
    return median3(first, second, 0.0)


@inline
def blend_weight(least_error: float, error: float) -> float:
    """A predictor's weight in a blend: 1 for the best, falling steeply with its error."""
    return square(square((least_error + TINY) / (error + TINY)))


@inline
def outside(value: float, first: float, second: float) -> float:
    """How far a value is beyond two others, signed; 0 between them."""
    return nearer_zero(value - first, value - second)


@inline
def whole(number: float) -> float:
    """Rounded down. Compilers differ on the floor of what an integer cannot hold."""
    return float(math.floor(clamp(number, -1e18, 1e18)))
