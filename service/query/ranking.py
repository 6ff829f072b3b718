"""Orders suspects by how strongly and how early they went wrong."""

from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Deviation = TypeVar("Deviation", float, Floats)

HALF_STRENGTH = 6.0  # This many widths beyond the healthy range count for a half.
# Past about 50 widths, a greater distance says more about a quiet past than about the fault.
GREATEST_DEVIATION = 50.0
LEAST_WEIGHT = 0.5  # What is left to a stream that went wrong after many others.
# One clear fault counts this much against those that follow it. Faint ones count for far less.
CLEAR_STRENGTH, LEAD = 0.6, 4.0


def strength(deviation: Deviation) -> Deviation:
    """From 0 to 1. A deviation of 1 is at the edge of the healthy range."""
    excess = deviation / (1 + deviation / GREATEST_DEVIATION) - 1
    excess = (excess + abs(excess)) / 2  # At least 0. NumPy's way is slow for one number.
    return excess / (excess + HALF_STRENGTH)


def by_precedence(strengths: Floats, starts: Floats, intervals: Floats) -> Floats:
    """Scale each strength down by those that began before it.

    A stream went wrong somewhere in the interval before its start, so a lead of less than that
    counts in part.
    """
    order = np.argsort(starts)
    starts, intervals = starts - starts.min(initial=np.inf), np.maximum(intervals, 1e-3)
    times, weights = starts[order], LEAD * np.minimum(strengths[order] / CLEAR_STRENGTH, 1) ** 4
    totals, moments = np.append(0, weights).cumsum(), np.append(0, weights * times).cumsum()

    def lead_at(time: Floats) -> Floats:
        count = times.searchsorted(time)
        return np.asarray(totals[count] * time - moments[count])

    ahead = np.maximum(lead_at(starts) - lead_at(starts - intervals), 0) / intervals
    return np.asarray(strengths * (LEAST_WEIGHT + (1 - LEAST_WEIGHT) / (1 + ahead)))
