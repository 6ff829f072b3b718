"""The height that a statistic must reach to alert, learned from the peaks of healthy points.

A floor covers Gaussian noise. Above it, the bar stands over the highest peak, and further over the
peaks that are routine for this stream.
"""

from typing import Annotated

from colonnade.kernels.jit import inline
from colonnade.service.detect.arithmetic import FADED, square
from colonnade.service.detect.intake.clock import speed
from colonnade.service.detect.records import Record, Single, State

PEAKS = 8  # The highest are kept, and the last of them is routine.
USUAL_PEAK = 0.5  # In floors. A peak has an excess from here,
HEAVY_PEAK = 0.7  # and is more than Gaussian noise gives from here.
SAME_PEAK = 0.6  # A statistic over this share of a peak is still part of it.
PEAK_GAP = 6.0  # Points below that share end it,
LONGEST_PEAK = 150.0  # as do so many points in all.
QUICK_SPANS = PEAK_GAP, LONGEST_PEAK
PEAK_GAP_HOURS = 0.15  # For a slow signal, neither is shorter than these times,
LONGEST_PEAK_HOURS = 72.0
YOUNG_GAP = 0.01  # unless they are more than these shares of a young field's life.
YOUNG_LONGEST = 0.3
LEAST_HEIGHT = 0.77  # In floors, however slow the stream.
MOST_PEAK = 4.2  # In bars. A larger peak counts as this.
YOUNG_HIGHEST = 5.5  # With few peaks none is routine yet, so the highest gets this multiple more,
YOUNG_POINTS = 130.0  # of which half is left at this age.
FEW_POINTS = 6.0  # A deviation from so few points could be half the true one.
TAILED = 1.25  # In floors. Two such peaks show a heavy tail,
SLOWEST = 0.1  # for which a slow stream's `speed` goes only this far under zero.
MEMORY_POINTS = 5500.0


class Bar(State):
    peak: Single  # The one under way,
    calm: Single  # the points since it was last high,
    length: Single  # and those since it began.
    learned: Single  # The bar's height over its floor.
    peaks: Annotated[list[Single], PEAKS]


@inline
def height(bar: Bar, strictness: Record) -> float:
    return float(max(strictness.floor + bar.learned, LEAST_HEIGHT * strictness.floor))


@inline
def youth(points: float, maturity: float) -> tuple[float, float]:
    """What `over` needs of a field's age."""
    return 1.0 + FEW_POINTS / max(points, 1.0), 1.0 / square(max(maturity, 1.0))


@inline
def over(bar: Bar, strictness: Record, size: float, young: tuple[float, float]) -> float:
    """The surprise of a statistic."""
    caution = young[0] + square(strictness.settling) * young[1]
    return size / (height(bar, strictness) * caution)


@inline
def slow_spans(age: float, day: float) -> tuple[float, float]:
    """The calm points that end a peak, and the most that it may have. A leak is to be one peak."""
    gap = min(PEAK_GAP_HOURS * day / 24.0, YOUNG_GAP * age)
    longest = min(LONGEST_PEAK_HOURS * day / 24.0, YOUNG_LONGEST * age)
    return max(PEAK_GAP, gap), max(LONGEST_PEAK, longest)


@inline
def learn(
    bar: Bar, strictness: Record, size: float, spans: tuple[float, float], age: float, day: float
) -> None:
    bar.length += 1.0
    bar.calm = 0.0 if size > SAME_PEAK * bar.peak else bar.calm + 1.0
    if size > bar.peak:
        bar.peak = min(size, MOST_PEAK * height(bar, strictness))
    if (bar.calm > spans[0] and bar.peak) or bar.length > spans[1]:
        _end_peak(bar, strictness, age, day)


@inline
def _end_peak(bar: Bar, strictness: Record, age: float, day: float) -> None:
    kept, entering = 1.0 - bar.length / (MEMORY_POINTS + strictness.memory_days * day), bar.peak
    for rank in range(PEAKS):
        faded = bar.peaks[rank] * kept if bar.peaks[rank] > FADED else 0.0
        bar.peaks[rank], entering = max(faded, entering), min(faded, entering)
    young = YOUNG_HIGHEST / (1.0 + square(square(age / YOUNG_POINTS)))
    highest = (strictness.over_highest + young) * (bar.peaks[0] - USUAL_PEAK * strictness.floor)
    routine = bar.peaks[PEAKS - 1] - USUAL_PEAK * strictness.floor
    heavy = strictness.over_heavy * max(bar.peaks[PEAKS - 1] - HEAVY_PEAK * strictness.floor, 0.0)
    raised = strictness.floor + max(max(highest, strictness.over_routine * routine + heavy), 0.0)
    # Fewer points give Gaussian noise fewer chances, but hardly shorten a heavy tail.
    is_tailed = bar.peaks[1] > TAILED * strictness.floor
    quickness = max(speed(day), -SLOWEST) if is_tailed else speed(day)
    bar.learned = raised * (1.0 + strictness.per_speed * quickness) - strictness.floor
    bar.peak = bar.calm = bar.length = 0.0
