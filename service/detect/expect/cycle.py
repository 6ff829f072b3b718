"""Finds a period that a field shows by itself, and says what it did one period ago.

Each value is compared with a few earlier ones, at lags that take turns. The period is the first
lag at which the mean difference dips far below that of the shorter lags.
"""

import math
from typing import Annotated

from colonnade.kernels.jit import inline
from colonnade.service.detect.arithmetic import LARGEST_SINGLE, ewma
from colonnade.service.detect.records import Single, State, Vector

LAGS = 256
HELD = 2 * LAGS  # Values; a power of two.
LAGS_AT_ONCE = 8
TURN = LAGS // LAGS_AT_ONCE  # The values in which every lag is tried once.
DIFFERENCE_MEMORY = 24.0  # In turns.
LEAST_TURNS = 6.0  # A lag is not believed before it has had so many.
DIP = 0.45  # A period's difference is under this share of the mean over shorter lags.
LONGER_DIP = 0.6  # A longer lag replaces it only with under this share of its difference.
SAME_DIP = 1.25  # A lag within this multiple of it need only have a smaller difference.
SLIP = 0.04  # A step may come this share of a period early or late.
MOST_FILLED = 8  # Missed values that are filled in from the period before.


class Cycle(State):
    count: float  # Values taken.
    unbroken: float  # How many of them since a gap.
    period: float  # In values; 0 if there is none.
    found: float  # The best lag of the search under way,
    found_difference: float  # its difference,
    summed: float  # and the sum of the differences at all its lags so far.
    values: Annotated[Vector, HELD]
    differences: Annotated[list[Single], LAGS]


@inline
def _place(count: int) -> int:
    """A mask, as a remainder that may be negative takes several instructions."""
    return count & (HELD - 1)


@inline
def repeated(cycle: Cycle, ahead: int) -> float:
    """For the value `ahead` after the next one, from the last two periods. NaN without a period."""
    period = int(cycle.period)
    if period < 1 or cycle.unbroken < 2 * period:
        return math.nan
    latest = int(cycle.count) + (ahead % period if ahead else 0) - period
    return float(cycle.values[_place(latest)] + cycle.values[_place(latest - period)]) / 2.0


@inline
def skip(cycle: Cycle, missed: float) -> None:
    """Keeps the phase through a short gap."""
    if missed > MOST_FILLED:
        cycle.unbroken = 0.0
        return
    for _ in range(min(int(missed), MOST_FILLED)):
        count = int(cycle.count)
        cycle.values[_place(count)] = cycle.values[_place(count - max(int(cycle.period), 1))]
        cycle.count += 1.0


@inline
def take(cycle: Cycle, value: float, is_healthy: bool) -> None:
    """A stand-in for a value in trouble keeps the phase, and says nothing of the period."""
    count = int(cycle.count)
    turn, first = count // TURN, count % TURN * LAGS_AT_ONCE
    turns = turn - first // TURN
    if not first:
        cycle.period, cycle.found, cycle.summed = cycle.found, 0.0, 0.0
    # The value compared varies by turn, or a lag would meet some periods at one phase only.
    back = turn * 11 % 29 if turns > 1 else 0
    cycle.values[_place(count)] = value
    cycle.count, cycle.unbroken = cycle.count + 1.0, cycle.unbroken + 1.0
    if turns < 1:
        return
    probe, memory = cycle.values[_place(count - back)], min(float(turns), DIFFERENCE_MEMORY)
    for lag in range(first + 1, first + LAGS_AT_ONCE + 1):
        earlier = cycle.values[_place(count - back - lag)]
        if is_healthy:
            size = min(abs(probe - earlier), LARGEST_SINGLE)
            cycle.differences[lag - 1] = ewma(float(cycle.differences[lag - 1]), size, memory)
        difference = float(cycle.differences[lag - 1])
        cycle.summed += difference
        if difference * lag < DIP * cycle.summed and turns >= LEAST_TURNS:
            is_same_dip = lag < SAME_DIP * cycle.found
            needed = cycle.found_difference * (1.0 if is_same_dip else LONGER_DIP)
            if not cycle.found or difference < needed:
                cycle.found, cycle.found_difference = float(lag), difference
