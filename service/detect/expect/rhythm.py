"""What is usual for a field now: by its calendar, or by a period of its own if that is better."""

import math

from colonnade.kernels.jit import inline
from colonnade.service.detect.arithmetic import ewma
from colonnade.service.detect.expect import cycle
from colonnade.service.detect.expect.calendar import Calendar
from colonnade.service.detect.intake.clock import Moment
from colonnade.service.detect.records import State

BLOCK = 24  # Points in each value of the search for long periods.
ERROR_MEMORY = 300.0  # In points.
CYCLE_LEAD = 0.7  # A period takes over when its error is under this share of the calendar's.
SHORTEST_PERIOD = 16.0  # The order within a shorter loop is for the model to judge.
NEAR_DAY = 0.1  # A period within this share of a day is the day.
NONE, CALENDAR, SHORT, LONG, SOURCES = range(5)


class Rhythm(State):
    source: int  # Which of the three gave what was usual at the last point.
    calendar_error: float
    plain_error: float  # Of the field's mean.
    short_error: float
    long_error: float
    block_total: float
    block_count: float
    short: cycle.Cycle
    long: cycle.Cycle
    calendar: Calendar


@inline
def long_repeated(rhythm: Rhythm, ahead: int) -> float:
    if not rhythm.long.period:
        return math.nan
    place = int(rhythm.block_count) + ahead
    block, late = place // BLOCK, (place % BLOCK + 0.5) / BLOCK - 0.5
    own = cycle.repeated(rhythm.long, block)
    neighbour = cycle.repeated(rhythm.long, block + (1 if late > 0.0 else -1))
    return own + (neighbour - own) * abs(late)


@inline
def is_daily(rhythm: Rhythm, now: Moment) -> bool:
    """Whether the long period is the day, which the calendar knows better."""
    return abs(rhythm.long.period * BLOCK - now.day) < NEAR_DAY * now.day


@inline
def error_of(rhythm: Rhythm, source: int) -> float:
    return (rhythm.plain_error, rhythm.calendar_error, rhythm.short_error, rhythm.long_error)[
        source % SOURCES
    ]


@inline
def choose(
    rhythm: Rhythm, by_calendar: float, by_short: float, by_long: float
) -> tuple[float, int]:
    """What is usual, or NaN, and its source."""
    usual, error = by_calendar, CYCLE_LEAD * rhythm.calendar_error
    source = NONE if math.isnan(usual) else CALENDAR
    if not math.isnan(by_long) and rhythm.long_error < error:
        usual, error, source = by_long, rhythm.long_error, LONG
    is_long_enough = rhythm.short.period >= SHORTEST_PERIOD
    if not math.isnan(by_short) and rhythm.short_error < error and is_long_enough:
        usual, source = by_short, SHORT
    return usual, source


@inline
def has_lost_phase(rhythm: Rhythm) -> bool:
    """Whether the field relies on a short period, and has not had two in a row since a break."""
    short = rhythm.short
    leads = short.period >= SHORTEST_PERIOD and rhythm.short_error < CYCLE_LEAD * rhythm.plain_error
    return leads and short.unbroken < 2.0 * short.period


@inline
def compare(
    rhythm: Rhythm, age: float, value: float, mean: float, by_rhythms: tuple[float, float, float]
) -> None:
    """A rhythm with nothing to say is as wrong as the field's mean."""
    memory, plain = min(age, ERROR_MEMORY), abs(value - mean)
    by_calendar, by_short, by_long = by_rhythms
    rhythm.plain_error = ewma(rhythm.plain_error, plain, memory)
    miss = plain if math.isnan(by_calendar) else abs(value - by_calendar)
    rhythm.calendar_error = ewma(rhythm.calendar_error, miss, memory)
    if not has_lost_phase(rhythm):
        miss = plain if math.isnan(by_short) else abs(value - by_short)
        rhythm.short_error = ewma(rhythm.short_error, miss, memory)
    miss = plain if math.isnan(by_long) else abs(value - by_long)
    rhythm.long_error = ewma(rhythm.long_error, miss, memory)


@inline
def lose_phase(rhythm: Rhythm) -> None:
    rhythm.short.unbroken = rhythm.long.unbroken = 0.0


@inline
def skip_missed(rhythm: Rhythm, now: Moment) -> None:
    """Keeps the periods in step through points that did not come."""
    if now.resumed:
        lose_phase(rhythm)
    elif now.steps > 1.0:
        cycle.skip(rhythm.short, now.steps - 1.0)
        mean = rhythm.short.values[(int(rhythm.short.count) - 1) % cycle.HELD]
        place = int(rhythm.block_count + now.steps - 1.0)
        cycle.skip(rhythm.long, float(place // BLOCK))
        rhythm.block_count = float(place % BLOCK)
        rhythm.block_total = mean * rhythm.block_count


@inline
def remember(rhythm: Rhythm, value: float, is_healthy: bool) -> None:
    cycle.take(rhythm.short, value, is_healthy)
    rhythm.block_total += value
    rhythm.block_count += 1.0
    if rhythm.block_count >= BLOCK:
        cycle.take(rhythm.long, rhythm.block_total / rhythm.block_count, is_healthy)
        rhythm.block_total = rhythm.block_count = 0.0
