"""Decides among the fields of one point: whether they are in trouble together, and which are."""

import math
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.jit import inline
from colonnade.service.detect import signals
from colonnade.service.detect.arithmetic import ewma, square
from colonnade.service.detect.decide import bars, episode
from colonnade.service.detect.decide.score import short_of_paging
from colonnade.service.detect.expect.noise import BAND_ERRORS
from colonnade.service.detect.intake.clock import Moment, watched
from colonnade.service.detect.measure.number import maturity
from colonnade.service.detect.measure.together import Unrest
from colonnade.service.detect.options import Options
from colonnade.service.detect.reading import Reading
from colonnade.service.detect.records import State, Vector
from colonnade.service.types.points import RELATION, SEQUENCE, SPIKE

# The most surprised field, discounted by their number; all the fields' misses; and their models'
# surprise.
LONE, MISSES, MODELS = range(3)
JOINT_BARS = np.array(
    [
        (1.1, 0.1, 1.0, 0.0, 1.0, 0.05, 3.0),
        (1.4, 0.0, 0.0, 0.6, 130.0, 0.05, 3.0),
        (0.055, 0.05, 5.0, 0.0, 130.0, 0.05, 3.0),
    ],
    signals.STRICTNESS,
)
NEAR_DISCOUNT = 3.5  # The discount counts this many times for a field that is near its course,
FAR_REACH = 1.5  # and not at all for one that is this many of its ranges away.
STAY = 0.4  # Each point that it has stayed away adds this share to that distance,
MOST_STAY = 4.0  # for this many points.
USUAL_MEMORY = 3000.0  # In points.
MODELS_SPAN = 6.0  # In points.
STRONG = 0.5  # A field with this share of the top one's part is in the trouble too.
HOLD = 0.66  # Joint trouble lasts while its surprise is over this.
LEVEL_MEMORY = 16.0  # In points. In joint trouble, news is measured from this average.


class Joint(State):
    age: float
    seconds: float
    episode: episode.Episode  # Of trouble that no one field shows.
    misses: float  # The fields', at the latest point,
    usual_misses: float  # and at healthy ones.
    sizes: Annotated[Vector, len(JOINT_BARS)]  # At the latest point.
    levels: Annotated[Vector, len(JOINT_BARS)]  # Their surprises through the episode; else 0.
    bars: Annotated[list[bars.Bar], len(JOINT_BARS)]


@inline
def discount_for(fields: int) -> float:
    """Among more fields, one is likelier to be surprising by chance."""
    return math.sqrt(math.sqrt(max(fields, 1)))


@inline
def lone_surprise(reading: Reading, discount: float) -> float:
    """Chance seldom takes a field across its range and keeps it there, so that is believed."""
    verdict, times = reading.verdict, 1.0
    if signals.OF_LEVEL >> verdict.signal & 1:
        reach = reading.reach * (1.0 + STAY * min(reading.points_away, MOST_STAY))
        times = NEAR_DISCOUNT * max(1.0 - reach / FAR_REACH, 0.0)
    return verdict.surprise / (1.0 + times * (discount - 1.0))


@inline
def patience(discount: float) -> float:
    """How many times as long an outage in one of the fields must last."""
    return 1.0 + square(discount - 1.0)


@inline
def certain_surprise(reading: Reading) -> float:
    """A field's new surprise, if no number of fields would make that likely by chance."""
    verdict = reading.verdict
    if verdict.signal in (signals.KNOWN_RANGE, signals.ORDER):
        return verdict.surprise
    return 0.0 if verdict.lasting else _new_outage(reading)


@inline
def _new_outage(reading: Reading) -> float:
    """Among many fields, some always idle at a level that they have had before."""
    return 0.0 if reading.is_seen else reading.verdict.outage


@inline
def lasting_surprise(reading: Reading, discount: float) -> float:
    verdict = reading.verdict
    if not verdict.lasting or verdict.signal == signals.KNOWN_RANGE:
        return verdict.lasting
    return max(max(verdict.lasting / discount, _new_outage(reading)), 1.0)


@inline
def weigh(
    joint: Joint, now: Moment, lone: float, misses: float, models: float
) -> tuple[float, int, float]:
    """The stream's new surprise and its signal; and that of the fields together, new or not."""
    joint.misses = misses
    joint.sizes[LONE], joint.sizes[MISSES] = lone, max(misses - joint.usual_misses, 0.0)
    joint.sizes[MODELS] = ewma(joint.sizes[MODELS], models, MODELS_SPAN)
    young, most, lead, shared = bars.youth(joint.age, maturity(joint.age, now)), 0.0, LONE, 0.0
    for signal in range(len(JOINT_BARS)):
        size = bars.over(joint.bars[signal], JOINT_BARS[signal], joint.sizes[signal], young)
        if signal != LONE:
            level = joint.levels[signal] if joint.episode.points else 0.0
            size = short_of_paging(size) if signal == MODELS else size
            joint.levels[signal] = ewma(level, size, min(joint.episode.points + 1.0, LEVEL_MEMORY))
            shared, size = max(shared, size), size - level
        if size > most:
            most, lead = size, signal
    return most, lead, shared


@inline
def move(joint: Joint, options: Options, now: Moment, is_trouble: bool) -> bool:
    """Moves the joint episode. Says whether its trouble has lasted, and is accepted."""
    own = joint.episode
    joint.seconds += watched(now)
    if is_trouble:
        episode.go_on(own, now, joint.seconds)
    is_accepted = is_trouble and options.learning and episode.has_lasted(own, math.inf, False)
    if own.points and (is_accepted or not is_trouble):
        episode.end(own)
    if is_accepted:
        joint.age = 0.0
    return is_accepted


@inline
def learn(joint: Joint, now: Moment) -> None:
    joint.age += 1.0
    joint.usual_misses = ewma(joint.usual_misses, joint.misses, min(joint.age, USUAL_MEMORY))
    for signal in range(len(JOINT_BARS)):
        size = joint.sizes[signal]
        bars.learn(
            joint.bars[signal], JOINT_BARS[signal], size, bars.QUICK_SPANS, joint.age, now.day
        )


@inline
def part_of(joint: Joint, unrest: Unrest) -> float:
    """A field's part in the joint trouble."""
    is_mild = joint.levels[MODELS] > joint.levels[MISSES]
    return unrest.model if is_mild else unrest.misses


@inline
def reason_for(joint: Joint, lead: Reading) -> int:
    """For trouble that the leading field does not have by itself."""
    if joint.levels[MODELS] > joint.levels[MISSES]:
        return SEQUENCE
    return SPIKE if abs(lead.miss) > BAND_ERRORS else RELATION


@inline
def is_involved(reading: Reading, part: float, top: float, discount: float) -> bool:
    """In trouble that the stream has. A field's own signals say how long it lasts."""
    surprise = reading.verdict.surprise
    return lone_surprise(reading, discount) >= 1.0 or (part >= STRONG * top and surprise >= 1.0)


@inline
def share_out(readings: list[Reading], shares: NDArray[np.float64], by_parts: bool) -> int:
    """Turns parts, or else lasting trouble, into contributions. Gives the largest."""
    total, lead = 0.0, 0
    for index in range(len(readings)):
        shares[index] = (
            square(shares[index] if by_parts else readings[index].verdict.lasting) + 1e-9
        )
        total += shares[index]
        lead = index if shares[index] > shares[lead] else lead
    for index in range(len(readings)):
        shares[index] /= total
    return lead
