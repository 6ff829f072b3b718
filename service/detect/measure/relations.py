"""How far each field is from what its closest relative implies, in time linear in the fields.

Each field follows one partner, and tries a few others at a time in search of a better one.
"""

import math
from typing import Annotated

from colonnade.kernels.jit import inline
from colonnade.service.detect.arithmetic import TINY, clamp, ewma, square, warm_ewma
from colonnade.service.detect.records import State, Vector

QUICK_SPAN = 4.0  # In points, as are the next three. Fields are compared by this average.
MEMORY = 5000.0
SWING_MEMORY = 32.0  # Partners are chosen by the swings about this average, as drifts mislead.
TRIAL_POINTS = 128.0
CANDIDATES = 4
TRIAL_WEIGHT = 0.25  # Of each trial, in the partner's r_squared.
CANDIDATE_LEAD = 0.1  # A candidate needs this much more of the variance explained.
MOST_LEARNED = 10.0  # In deviations. A value further out teaches as this.
MOST_DEVIATIONS = 1000.0
RIDGE = 0.002  # Added to the unexplained share of the variance.
CLOSE = 0.8  # A partner is close if it explains this share.
PAIRED_POINTS = 400.0  # The pair's signal is halved after so few points together.


class Relation(State):
    age: float
    quick: float
    mean: float
    variance: float
    deviations: float  # The quick average, standardised.
    centre: float
    swing: float
    partner: float  # One more than its place among the fields; 0 for none.
    r_squared: float  # The share of the swings' variance that it explains.
    paired: float  # Points with it.
    product: float  # The mean product of the two fields' deviations,
    partner_square: float  # the mean square of the partner's,
    unexplained: float  # and that of what it leaves over.
    tried: float  # Points in this trial.
    turn: float  # Trials so far.
    own_squares: float
    is_steady: bool  # The field has not just jumped, and is not in trouble at its level.
    products: Annotated[Vector, CANDIDATES + 1]  # The last is the partner's.
    squares: Annotated[Vector, CANDIDATES + 1]


@inline
def standardise(own: Relation, value: float, error: float) -> None:
    own.quick = warm_ewma(own.quick, value, own.age + 1.0, QUICK_SPAN)
    own.centre = warm_ewma(own.centre, value, own.age + 1.0, SWING_MEMORY)
    deviation = _deviation(own, error)
    own.deviations = clamp((own.quick - own.mean) / deviation, -MOST_DEVIATIONS, MOST_DEVIATIONS)
    own.swing = clamp((own.quick - own.centre) / deviation, -MOST_LEARNED, MOST_LEARNED)


@inline
def _deviation(own: Relation, error: float) -> float:
    return math.sqrt(abs(own.variance) + square(error / QUICK_SPAN)) + TINY


@inline
def partner_of(own: Relation, count: int) -> int:
    return (int(own.partner) - 1) % count


@inline
def parting(own: Relation, other: Relation) -> float:
    """What a close partner does not explain, in signed deviations."""
    if own.r_squared <= CLOSE or min(own.paired, other.age) <= TRIAL_POINTS:
        return 0.0
    left = own.deviations - _slope(own) * other.deviations
    size = left / math.sqrt(abs(own.unexplained) + RIDGE)
    return size / (1.0 + square(PAIRED_POINTS / own.paired))


@inline
def _slope(own: Relation) -> float:
    return own.product / (own.partner_square + RIDGE)


@inline
def learn(relations: list[Relation], members: list[int], place: int, error: float) -> None:
    """`members` says which of `relations` are the stream's, by place."""
    own = relations[members[place]]
    own.age += 1.0
    away, memory = own.quick - own.mean, min(own.age, MEMORY)
    if own.age > TRIAL_POINTS and own.variance:
        most = MOST_LEARNED * _deviation(own, error)
        away = clamp(away, -most, most)
    own.mean = ewma(own.mean, own.mean + away, memory)
    own.variance = ewma(own.variance, square(away) * (1.0 - 1.0 / memory), memory)
    if own.partner:
        other = relations[members[partner_of(own, len(members))]].deviations
        own.paired += 1.0
        memory, other = min(own.paired, MEMORY), clamp(other, -MOST_LEARNED, MOST_LEARNED)
        mine, slope = clamp(own.deviations, -MOST_LEARNED, MOST_LEARNED), _slope(own)
        own.product = ewma(own.product, mine * other, memory)
        own.partner_square = ewma(own.partner_square, square(other), memory)
        own.unexplained = ewma(own.unexplained, square(mine - slope * other), memory)
    _try_candidates(relations, members, place)


@inline
def _candidate(own: Relation, place: int, count: int, index: int) -> int:
    """Neighbours come first, as related fields tend to have like names."""
    if index == CANDIDATES:
        return partner_of(own, count)
    step = (int(own.turn) * CANDIDATES + index) % (count - 1)
    return (place + (step // 2 + 1) * (1 if step % 2 else -1)) % count


@inline
def _try_candidates(relations: list[Relation], members: list[int], place: int) -> None:
    own, count = relations[members[place]], len(members)
    own.tried, own.own_squares = own.tried + 1.0, own.own_squares + square(own.swing)
    for index in range(CANDIDATES + 1):
        swing = relations[members[_candidate(own, place, count, index)]].swing
        own.products[index] += own.swing * swing
        own.squares[index] += square(swing)
    if own.tried < TRIAL_POINTS:
        return
    best, most, explained = 0, 0.0, 0.0
    for index in range(CANDIDATES + 1):
        explained = square(own.products[index]) / (own.own_squares * own.squares[index] + 1e-30)
        if explained > most and index < CANDIDATES:
            best, most = _candidate(own, place, count, index), explained
        own.products[index] = own.squares[index] = 0.0
    explained = explained if own.partner else 0.0
    own.r_squared += TRIAL_WEIGHT * (explained - own.r_squared)
    if most > max(own.r_squared, explained) + CANDIDATE_LEAD:
        own.partner, own.r_squared, own.paired = best + 1.0, most, 0.0
    own.tried, own.own_squares, own.turn = 0.0, 0.0, own.turn + 1.0
