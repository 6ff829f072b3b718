"""Keeps glitches and load tests out of the warm-up, when no signal can call them trouble."""

from colonnade.kernels.jit import inline
from colonnade.service.detect.records import State

WILD_ERRORS = 25.0  # A value is wild this many usual errors from the last healthy one,
WILD_RANGES = 3.0  # and this many widths of the range.
UNKNOWN_POINTS = 6.0  # Before so many there is no usual error,
WILD_RATIO = 8.0  # and this ratio decides.
LONG_RUN = 4.0  # Only one wild run may be this long. With a second, the field has two levels.
LONGEST_RUN = 40.0  # A longer one is the true level,
OUTNUMBERED = 2.0  # as is one with this many times the points that came before it.


class Wild(State):
    healthy: float  # The last value that was not wild.
    run: float
    long_runs: float


@inline
def is_wild(wild: Wild, value: float, age: float, error: float, width: float) -> bool:
    sizes = abs(value), abs(wild.healthy)
    is_far = abs(value - wild.healthy) > max(WILD_ERRORS * error, WILD_RANGES * width)
    if age < UNKNOWN_POINTS:
        is_far = max(sizes[0], sizes[1]) > WILD_RATIO * min(sizes[0], sizes[1])
    if is_far and age and (wild.run or not wild.long_runs):
        wild.run += 1.0
        return True
    wild.long_runs += wild.run >= LONG_RUN
    wild.healthy, wild.run = value, 0.0
    return False


@inline
def outweighs(wild: Wild, age: float) -> bool:
    """Whether it was the points before this run that were wrong."""
    return wild.run > min(LONGEST_RUN, OUTNUMBERED * age + UNKNOWN_POINTS)
