"""Signals: a field that should be moving repeats one value, or moves far less than it ever has."""

from colonnade.kernels.jit import inline
from colonnade.service.detect.arithmetic import TINY, ewma, warm_ewma
from colonnade.service.detect.records import State

MOST_EVENTS = 7.5  # However busy a count is, each zero stands for no more missing events than this.
MOVE_MEMORY = 1000.0  # In points, as are the next five.
CENTRE_MEMORY = 24.0
MOTION_MEMORY = 16.0
MOTION_START = 32.0
MOTION_LEARNED = 332.0
LEAST_FALLS = 50.0  # How slowly the least motion follows a lower one,
LEAST_RISES_DAYS = 20.0  # and a higher one.
QUIET_SHARE = 0.21  # The bar, as a share of the least motion.
MOVING_SHARE = 0.2  # A field whose least motion is under this share of its mean is often still.
MOVING_RATE = 0.5  # So is one that moves at under this share of its points.


class Motion(State):
    """What is learned."""

    points: float
    rate: float  # The share of points that move.
    least: float  # Of `Stillness.motion`.
    mean: float


class Stillness(State):
    """The windows."""

    run: float  # Points that have repeated the last move's value,
    ended_run: float  # or how many had, if this one moved.
    missing: float  # The moves or events that should have come in them.
    centre: float
    motion: float  # The recent mean distance from it.


@inline
def missing_moves(still: Stillness, motion: Motion, has_moved: bool, events: float) -> float:
    """`events` is how many were expected where a count is at zero; negative otherwise."""
    if has_moved:
        still.ended_run, still.run, still.missing = still.run, 0.0, 0.0
    else:
        still.run += 1.0
        # A move or two before the run do not show that the field should be moving.
        rate = motion.rate if motion.points - still.run > MOTION_START else 0.0
        still.missing += rate if events < 0.0 else min(events, MOST_EVENTS)
    return still.missing


@inline
def quietness(still: Stillness, motion: Motion, value: float) -> float:
    still.centre = warm_ewma(still.centre, value, motion.points + 1.0, CENTRE_MEMORY)
    distance = abs(value - still.centre)
    still.motion = warm_ewma(still.motion, distance, motion.points + 1.0, MOTION_MEMORY)
    is_mover = motion.points > MOTION_LEARNED and motion.rate > MOVING_RATE
    if is_mover and motion.least > max(still.motion, MOVING_SHARE * motion.mean):
        return QUIET_SHARE * motion.least / (still.motion + TINY)
    return 0.0


@inline
def learn(motion: Motion, still: Stillness, day: float) -> None:
    motion.points += 1.0
    if not still.run:  # The rate stands still during a run, or a long one would explain itself.
        points = still.ended_run + 1.0
        memory = min(motion.points, MOVE_MEMORY + points) / points
        motion.rate = ewma(motion.rate, 1.0 / points, memory)
    if motion.points <= MOTION_START:
        motion.least = motion.mean = still.motion
        return
    falling = 1.0 if motion.points <= MOTION_LEARNED else LEAST_FALLS
    memory = falling if still.motion < motion.least else MOVE_MEMORY + LEAST_RISES_DAYS * day
    motion.least = ewma(motion.least, still.motion, memory)
    motion.mean = ewma(motion.mean, still.motion, min(motion.points - MOTION_START, MOVE_MEMORY))
