"""How far predictions usually miss, by level and by hour, and the band in which values lie.

Only values that moved teach the usual error: in a mostly constant field it is the size of a move.
"""

import math
from typing import Annotated

from colonnade.kernels.jit import inline
from colonnade.service.detect.arithmetic import TINY, clamp, ewma, square, warm_ewma, whole
from colonnade.service.detect.intake.clock import HOUR, Moment
from colonnade.service.detect.records import Single, State

ERROR_MEMORY = 400.0  # In moves, as are the next two.
LEVEL_MEMORY = 2000.0
KNOWN_MOVES = 6.0  # Before so many, a miss of any size teaches in full.
MOST_MISS = 12.0  # In usual errors. A larger miss teaches as this.
CALM_SHARE = 0.9  # A calm spell lowers it only to this share of its long mean,
MOST_CALM = 2.0  # or to this multiple of the recent one.
RECENT_MEMORY = 30.0  # A rough spell of about so many moves
RECENT_SHARE = 0.8  # raises it at once to this share of theirs.
LEAST_GAIN = 0.85  # The error at any level is within these multiples of its mean,
MOST_GAIN = 1.8
LEAST_HOUR_GAIN = 0.7  # and that of any hour within these of its level's.
MOST_HOUR_GAIN = 6.0
GAIN_PRIOR = 100.0  # After this many moves, half of the error's slope by level is believed.
HOURS = 24
HOUR_MEMORY = 24.0  # An hour's gain is over this many moves,
HOUR_DAYS = 3.0  # and this many days.
WILD_HOUR = 6.0  # An hour is wild if it is so many times as noisy as the calmest,
MOST_WILD = 2.0  # and at most this many times wilder.
ROUNDING = 1e-12  # Differences below this share of a value are float64's own.
STILL_SHARE = 0.005  # A field that has never moved is given this share of its value as its error.
FINE = 8.0  # Whole numbers from this size are taken for a rounded measurement,
ROUNDED_ERROR = 0.4  # which is off by this much.
BAND_ERRORS = 4.6  # The least half-width of the band: 3.7 deviations of Gaussian noise.
BAND_MISSES = 0.002  # The share of points that each edge of the band aims to leave outside.
BAND_STEP = 0.06  # How far a point outside moves that edge, as a share;
BAND_SETTLING = 300.0  # twice as far at this age.


class Noise(State):
    moves: float
    error: float  # The mean absolute miss, over the gain at its level and hour.
    recent: float  # The same over RECENT_MEMORY.
    level: float  # The next four regress the size of a miss on the level.
    variance: float
    size: float
    covariance: float
    above: float  # The band's reach beyond BAND_ERRORS, in usual errors.
    below: float
    fractional: bool  # Some healthy value was not a whole number.
    negative: bool  # Some healthy value was below zero.
    hours: Annotated[list[Single], HOURS]  # Each hour's gain, less 1.


@inline
def level_gain(noise: Noise, level: float) -> float:
    """Busy times are noisier than quiet ones."""
    scale = noise.variance * noise.size * (noise.moves + GAIN_PRIOR)
    if not TINY * TINY < scale < math.inf:
        return 1.0
    slope = noise.covariance * noise.moves / scale
    return clamp(1.0 + slope * (level - noise.level), LEAST_GAIN, MOST_GAIN)


@inline
def hour_gain(noise: Noise, local: float) -> float:
    """The larger of the two nearest hours': a share of a few requests is wild at night."""
    earlier = int(whole(local * (1.0 / HOUR) - 0.5))
    gain = 1.0 + max(noise.hours[earlier % HOURS], noise.hours[(earlier + 1) % HOURS])
    return clamp(gain, LEAST_HOUR_GAIN, MOST_HOUR_GAIN)


@inline
def wildness(noise: Noise, local: float) -> float:
    """1 unless this hour is far noisier than the calmest."""
    calmest = 0.0
    for hour in range(HOURS):
        calmest = min(calmest, noise.hours[hour])
    return clamp(hour_gain(noise, local) / (WILD_HOUR * (1.0 + calmest) + TINY), 1.0, MOST_WILD)


@inline
def resolution(noise: Noise, level: float) -> float:
    """The least error that there can be at a level."""
    share = ROUNDING if noise.moves > KNOWN_MOVES else STILL_SHARE / square(1.0 + noise.moves)
    is_rounded = not noise.fractional and abs(level) >= FINE
    return max(share * abs(level), ROUNDED_ERROR if is_rounded else TINY)


@inline
def usual_error(noise: Noise, level: float, gain: float) -> float:
    error = max(noise.error, min(CALM_SHARE * noise.size, MOST_CALM * noise.error))
    return max(max(error, RECENT_SHARE * noise.recent) * gain, resolution(noise, level))


@inline
def is_count(noise: Noise) -> bool:
    return not noise.fractional and not noise.negative


@inline
def note_kind(noise: Noise, value: float) -> None:
    noise.negative = noise.negative or value < 0.0
    noise.fractional = noise.fractional or (abs(value) < 1e15 and value != math.floor(value))


@inline
def most_miss(noise: Noise, error: float) -> float:
    return MOST_MISS * error if noise.moves > KNOWN_MOVES else math.inf


@inline
def learn_error(noise: Noise, now: Moment, level: float, size: float, gain: float) -> None:
    noise.moves += 1.0
    if now.timed and noise.moves > RECENT_MEMORY and now.day >= HOURS:
        hour, memory = int(whole(now.local * (1.0 / HOUR))), HOUR_DAYS * now.day / HOURS
        share = size / (level_gain(noise, level) * noise.size + TINY) - 1.0
        share = min(share, MOST_MISS * MOST_HOUR_GAIN)
        noise.hours[hour % HOURS] = ewma(noise.hours[hour % HOURS], share, HOUR_MEMORY + memory)
    noise.recent = ewma(noise.recent, size / gain, RECENT_MEMORY)
    noise.error = warm_ewma(noise.error, size / gain, noise.moves, ERROR_MEMORY)
    memory = min(noise.moves, LEVEL_MEMORY)
    noise.level, noise.size = ewma(noise.level, level, memory), ewma(noise.size, size, memory)
    noise.variance = ewma(noise.variance, square(level - noise.level), memory)
    noise.covariance = ewma(noise.covariance, (level - noise.level) * (size - noise.size), memory)


@inline
def restart(noise: Noise, level: float, error: float) -> None:
    """At a new level, with an error that a few dozen moves can still correct."""
    noise.moves = min(noise.moves, RECENT_MEMORY)
    noise.error = noise.recent = noise.size = error
    noise.level, noise.variance, noise.covariance = level, 0.0, 0.0


@inline
def band(noise: Noise, expected: float, error: float) -> tuple[float, float]:
    lower = expected - (BAND_ERRORS + noise.below) * error
    upper = expected + (BAND_ERRORS + noise.above) * error
    return lower if noise.negative else min(max(lower, 0.0), expected), upper


@inline
def learn_band(noise: Noise, age: float, miss: float) -> None:
    """`miss` is in usual errors."""
    step = BAND_STEP * (1.0 + BAND_SETTLING / (age + BAND_SETTLING / 4.0))
    noise.above = _moved_edge(noise.above, miss, step)
    noise.below = _moved_edge(noise.below, -miss, step)


@inline
def _moved_edge(extra: float, miss: float, step: float) -> float:
    reach = BAND_ERRORS + extra
    return max(extra + reach * step * (1.0 if miss > reach else -BAND_MISSES), 0.0)
