"""A signal: a quantity that cannot be negative falls to almost nothing, or multiplies, and stays.

The other signals measure in units of noise, by which a noisy field has too short a way to fall to
page. This one measures by ratio, and its statistic is how long the trouble has lasted.
"""

from colonnade.kernels.jit import inline
from colonnade.service.detect.arithmetic import warm_ewma
from colonnade.service.detect.intake.clock import HOUR, Moment
from colonnade.service.detect.records import State

COLLAPSED = 0.2  # A value has collapsed under this share of its level,
COLLAPSE_ERRORS = 2.0  # if that level is this many usual errors above zero.
HALVED = 0.6  # So has one under this share,
HALVED_ERRORS = 20.0  # if it has jumped down by this many.
MULTIPLIED = 4.0  # It has multiplied over this many times its level,
DOUBTED = 12.0  # A first day may have had a routine up to this many times its level.
OVER_RANGE = 1.6  # and this many times the top of its range.
MOST_IDLE = 0.02  # A field that is so low at over this share of its points cannot collapse.
IDLE_MEMORY = 5000.0  # In points.
POINT_HOURS = 8.0  # A point that covers longer than this counts as several.
MOST_POINTS = 3.0


class Outage(State):
    run: float  # Points in a row; negative in a collapse.
    level: float  # Where the field was before them.


@inline
def is_outage(value: float, level: float) -> bool:
    return level > 0.0 and not COLLAPSED * level < value < DOUBTED * level


@inline
def follow(
    outage: Outage,
    now: Moment,
    value: float,
    usual: tuple[float, float],
    top: float,
    error: float,
    has_jumped: bool,
) -> None:
    """A value must be far from both `outage.level` and the span of what is `usual`.

    `error` is the usual one at that level, or infinite if the field cannot collapse.
    """
    low, high = min(outage.level, usual[0]), max(outage.level, usual[1])
    points = min(max(now.cadence / (POINT_HOURS * HOUR), 1.0), MOST_POINTS)
    halved = min(HALVED * low, low - HALVED_ERRORS * error) if has_jumped else 0.0
    is_low = 0.0 <= value < max(COLLAPSED * low, halved)
    if is_low and (outage.run < 0.0 or low > COLLAPSE_ERRORS * error):
        outage.run = min(outage.run, 0.0) - points
    elif value > max(MULTIPLIED * high, OVER_RANGE * top) and top > 0.0:
        outage.run = max(outage.run, 0.0) + points
    else:
        outage.run = 0.0


@inline
def learn_idle(idle: float, age: float, value: float, usual: float, error: float) -> float:
    # Where the usual level is within the noise, as on a quiet night, a zero says nothing.
    is_idle = value < COLLAPSED * usual and usual > error
    return warm_ewma(idle, 1.0 if is_idle else 0.0, age, IDLE_MEMORY)
