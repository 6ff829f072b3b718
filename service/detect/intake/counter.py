"""Recognises a total that only ever moves one way, which is then judged by its rate."""

from colonnade.kernels.jit import inline
from colonnade.service.detect.arithmetic import ewma, sign
from colonnade.service.detect.intake.clock import Moment
from colonnade.service.detect.records import State

FIRST_RUN = 16.0  # Moves one way make a counter of a field that has never moved the other way.
LATER_RUN = 500.0  # Any other field needs this many,
LATER_DAYS = 8.0  # over this many days.
LATE_START = 100.0  # A field that was still for so many points may be a gauge in trouble.
MOST_REVERSALS = 2.5  # More than these, close together, and it is no counter.
REVERSAL_MEMORY = 32.0  # In moves.
RESTART_STEPS = 4.0  # A counter that falls to so few usual steps has started again from zero.
RATE_MEMORY = 64.0  # In points.
JITTER = 0.11  # A gap within this share of the unit counts as one unit, as months do.


class Counter(State):
    last: float
    way: float  # +1 or −1: of a counter, or else of the latest move.
    run: float  # Moves that way in a row,
    run_points: float  # and the points that they took.
    reversals: float  # Recent moves the other way.
    unit: float  # The seconds that a rate is for; 0 unless the field is a counter.
    rate: float  # The latest,
    mean_rate: float  # and its recent mean.


@inline
def classify(counter: Counter, now: Moment, value: float, has_least_change: bool) -> bool:
    """Whether this value makes a counter of the field, or shows that it is none."""
    way = sign(value - counter.last)
    counter.run_points += 1.0
    if not way:
        return False
    if counter.unit:
        counter.reversals = ewma(counter.reversals, 0.0, REVERSAL_MEMORY) + (way != counter.way)
        changed = counter.reversals > MOST_REVERSALS
    else:
        # As a counter, a constant that starts to fall would recover when it reached the bottom,
        # and `min_change` would apply to its rate.
        is_late = not counter.way and counter.run_points > LATE_START
        if way == -counter.way or (is_late and (way < 0.0 or has_least_change)):
            counter.run, counter.run_points, counter.reversals = 0.0, 0.0, 1.0
        counter.way, counter.run = way, counter.run + 1.0
        is_long = counter.run >= LATER_RUN and counter.run_points >= LATER_DAYS * now.day
        changed = is_long if counter.reversals else counter.run >= FIRST_RUN
    if changed:
        counter.unit, counter.run = 0.0 if counter.unit else now.cadence, 0.0
        counter.mean_rate = value - counter.last
    return changed


@inline
def units_since(counter: Counter, now: Moment) -> float:
    units = now.gap / counter.unit
    return 1.0 if abs(units - 1.0) < JITTER else units


@inline
def rate_of(counter: Counter, value: float, units: float) -> float:
    """A restart from zero says nothing of the rate, so it gives the last one."""
    rate = (value - counter.last) / units
    if rate * counter.way >= 0.0:
        counter.rate, counter.mean_rate = rate, ewma(counter.mean_rate, rate, RATE_MEMORY)
    elif counter.way > 0.0 and 0.0 <= value <= RESTART_STEPS * units * max(counter.mean_rate, 1.0):
        return counter.rate
    return rate
