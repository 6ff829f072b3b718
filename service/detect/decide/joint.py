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
from colonnade.service.detect.intake.clock import Moment, watched
from colonnade.service.detect.measure import together
from colonnade.service.detect.measure.number import maturity
from colonnade.service.detect.options import Options
from colonnade.service.detect.reading import Reading
from colonnade.service.detect.records import State, Vector

# The most surprised field, discounted by their number; all the fields' evidence together; and
# their models' alone.
LONE, TOGETHER, MODELS = range(3)
JOINT_BARS = np.array(
    [
        (1.2, 0.1, 1.3, 0.0, 1.0, 0.05, 3.0),
        (0.37, 0.02, 0.35, 0.0, 130.0, 0.05, 3.0),
        (0.052, 0.05, 1.9, 0.0, 130.0, 0.05, 3.0),
    ],
    signals.STRICTNESS,
)
MODELS_SPAN = 6.0  # In points.
STRONG = 0.5  # A field with this share of the top one's part is in the trouble too.
HOLD = 0.66  # Joint trouble lasts while its surprise is over this.
LEVEL_MEMORY = 16.0  # In points. In joint trouble, news is measured from this average.


class Joint(State):
    age: float
    seconds: float
    episode: episode.Episode  # Of trouble that no one field shows.
    evidence: together.Evidence
    sizes: Annotated[Vector, len(JOINT_BARS)]  # At the latest point.
    levels: Annotated[Vector, len(JOINT_BARS)]  # Their surprises through the episode; else 0.
    bars: Annotated[list[bars.Bar], len(JOINT_BARS)]


@inline
def discount_for(fields: int) -> float:
    """Among more fields, one is likelier to be surprising by chance."""
    return math.sqrt(math.sqrt(max(fields, 1)))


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
    return 0.0 if verdict.lasting else verdict.outage


@inline
def lasting_surprise(reading: Reading, discount: float) -> float:
    verdict = reading.verdict
    if not verdict.lasting or verdict.signal == signals.KNOWN_RANGE:
        return verdict.lasting
    return max(max(verdict.lasting / discount, verdict.outage), 1.0)


@inline
def weigh(joint: Joint, now: Moment, lone: float) -> tuple[float, int, float]:
    """The stream's new surprise and its signal; and that of the fields together, new or not."""
    joint.sizes[LONE], joint.sizes[TOGETHER] = lone, together.total(joint.evidence)
    models = joint.evidence.latest[together.MODELS]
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
    together.learn(joint.evidence, joint.age)
    for signal in range(len(JOINT_BARS)):
        size = joint.sizes[signal]
        bars.learn(
            joint.bars[signal], JOINT_BARS[signal], size, bars.QUICK_SPANS, joint.age, now.day
        )


@inline
def is_involved(reading: Reading, part: float, top: float, discount: float) -> bool:
    """In trouble that the stream has. A field's own signals say how long it lasts."""
    surprise = reading.verdict.surprise
    return surprise >= discount or (part >= STRONG * top and surprise >= 1.0)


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
