"""The scale of surprises, and the score that a surprise gives."""

from colonnade.kernels.jit import inline
from colonnade.service.types.points import ABOVE, BELOW

PAGING = 4.0  # The surprise that scores 0.8.
CERTAIN = 9.0  # Scores 0.9.
MOST_SURPRISE = 1e6
NOTABLE = 0.8  # Just short of the most sensitive named level.
TROUBLE_SCORE = 0.5

# A rank is the sum of recall's and the model's deviations and the surprise, by these weights.
SHAPE_WEIGHT = 0.2
NOVELTY_WEIGHT = 0.1
SURPRISE_WEIGHT = 0.3


@inline
def side_of(departure: float) -> int:
    return ABOVE if departure > 0.0 else BELOW if departure < 0.0 else ABOVE | BELOW


@inline
def short_of_paging(surprise: float) -> float:
    """For a signal that cannot tell how bad things are. Larger stays larger."""
    half = PAGING / 2.0
    return surprise if surprise < half else PAGING - half * half / min(surprise, MOST_SURPRISE)


@inline
def rank_of(shape: float, novelty: float) -> float:
    return SHAPE_WEIGHT * shape + NOVELTY_WEIGHT * novelty


@inline
def score_of(surprise: float, rank: float) -> float:
    """0.5 at the bar and 0.8 at four times it. Well below the bar, rank puts points in order."""
    if surprise < NOTABLE:
        rank += SURPRISE_WEIGHT * surprise
        odds = 0.5 * NOTABLE * NOTABLE * (1.0 + (rank - 1.0) / (1.0 + abs(rank - 1.0)))
    else:
        odds = surprise if surprise > 1.0 else surprise * surprise
    return odds / (1.0 + odds)


@inline
def odds_of(score: float) -> float:
    return score / max(1.0 - score, 1e-12)
