"""Decides among the fields of one point: whether they are in trouble together, and which are.

Fields that are already in trouble are left out, so that they neither hide nor teach anything.
"""

import math
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.jit import inline
from colonnade.service.detect import signals
from colonnade.service.detect.arithmetic import square
from colonnade.service.detect.decide import bars, episode
from colonnade.service.detect.decide.score import NOTABLE, short_of_paging
from colonnade.service.detect.intake.clock import Moment, watched
from colonnade.service.detect.measure.number import maturity
from colonnade.service.detect.options import Options
from colonnade.service.detect.reading import Reading
from colonnade.service.detect.records import State, Vector

# The most surprised field, discounted by their number; then three root mean squares over them: of
# their surprise, of their models' and recall's scores, and of what their partners do not explain.
LONE, MANY, MODELS, APART = range(4)
JOINT_BARS = np.array(
    [
        (0.8, 0.1, 1.15, 1.0, 0.05, 3.0),
        (0.88, 0.63, 0.77, 49.0, 0.05, 3.0),
        (1.0, 0.2, 1.4, 130.0, 0.05, 3.0),
        (1.55, 0.12, 1.0, 310.0, 0.05, 3.0),
    ],
    signals.STRICTNESS,
)
CHANCE = 3.0  # Few fields agree by chance, so each is divided by 1 + this ÷ their number.
MOST_SURPRISE = 3.0  # One field's surprise counts for no more than this among them,
SURPRISE_SPAN = 4.0  # and is averaged over this many points.
LEAST_SWING = 0.25  # In deviations. A field that stayed still keeps this weight in a parting.
STRONG = 0.5  # A field with this share of the top one's part is in the trouble too.
HOLD = 0.7  # Joint trouble lasts while its surprise is over this.


class Joint(State):
    age: float
    seconds: float
    episode: episode.Episode  # Of trouble that no one field shows.
    sizes: Annotated[Vector, len(JOINT_BARS)]  # At the latest point.
    bars: Annotated[list[bars.Bar], len(JOINT_BARS)]


@inline
def discount_for(fields: int) -> float:
    """Among more fields, one is likelier to be surprising by chance."""
    return math.sqrt(math.sqrt(max(fields, 1)))


@inline
def certain_surprise(reading: Reading) -> float:
    """A field's new surprise, if no number of fields would make that likely by chance."""
    verdict = reading.verdict
    if verdict.signal == signals.KNOWN_RANGE:
        return verdict.surprise
    return 0.0 if verdict.lasting else verdict.outage


@inline
def lasting_surprise(reading: Reading, discount: float) -> float:
    verdict = reading.verdict
    if not verdict.lasting or verdict.signal == signals.KNOWN_RANGE:
        return verdict.lasting
    return max(max(verdict.lasting / discount, verdict.outage), 1.0)


@inline
def weigh(
    joint: Joint, now: Moment, readings: list[Reading], recent: Vector, fields: int
) -> tuple[float, int]:
    """The stream's new surprise, and which joint signal gave it. `recent` is by reading."""
    lone = many = models = apart = 0.0
    for index in range(len(readings)):
        reading = readings[index]
        if not reading.verdict.lasting:
            many, apart = many + square(recent[index]), apart + square(reading.distance)
            models += square(reading.oddness)
        lone = max(lone, reading.verdict.surprise)
    scale = 1.0 / (len(readings) * square(1.0 + CHANCE / len(readings)))
    joint.sizes[LONE], joint.sizes[MANY] = lone / discount_for(fields), math.sqrt(many * scale)
    joint.sizes[MODELS], joint.sizes[APART] = math.sqrt(models * scale), math.sqrt(apart * scale)
    young, most, lead = bars.youth(joint.age, maturity(joint.age, now)), 0.0, LONE
    for signal in range(len(JOINT_BARS)):
        size = bars.over(joint.bars[signal], JOINT_BARS[signal], joint.sizes[signal], young)
        size = short_of_paging(size) if signal == MODELS else size
        if size > most:
            most, lead = size, signal
    return most, lead


@inline
def move(joint: Joint, options: Options, now: Moment, is_trouble: bool) -> bool:
    """Moves the joint episode. Says whether its trouble has lasted, and is accepted."""
    own = joint.episode
    joint.seconds += watched(now)
    if is_trouble and not own.points:
        episode.begin(own, now, joint.seconds)
    if is_trouble:
        episode.go_on(own, now)
    is_accepted = is_trouble and options.learning and episode.has_lasted(own, math.inf, False)
    if own.points and (is_accepted or not is_trouble):
        episode.end(own)
    return is_accepted


@inline
def learn(joint: Joint, now: Moment) -> None:
    joint.age += 1.0
    for signal in range(len(JOINT_BARS)):
        bars.learn(joint.bars[signal], JOINT_BARS[signal], joint.sizes[signal], joint.age, now.day)


@inline
def part_of(reading: Reading, signal: int, swing: float) -> float:
    """A field's part in what a joint signal found."""
    surprise = reading.verdict.surprise
    if signal == MODELS:
        return reading.oddness * (1.0 + surprise)
    if signal == APART:  # Both of a pair that parts are far apart, so the one that moved leads.
        return abs(reading.distance) * (LEAST_SWING + abs(swing)) * (1.0 + surprise)
    return surprise


@inline
def is_involved(reading: Reading, part: float, top: float) -> bool:
    """In trouble that the stream has. A field's own signals say how long it lasts."""
    surprise = reading.verdict.surprise
    return surprise >= 1.0 or (part >= STRONG * top and surprise > NOTABLE)


@inline
def share_out(readings: list[Reading], shares: NDArray[np.float64], is_new: bool) -> int:
    """Turns parts into contributions, and gives the largest. Lasting trouble has its own parts."""
    total, lead = 0.0, 0
    for index in range(len(readings)):
        shares[index] = square(shares[index] if is_new else readings[index].verdict.lasting) + 1e-9
        total += shares[index]
        lead = index if shares[index] > shares[lead] else lead
    for index in range(len(readings)):
        shares[index] /= total
    return lead
