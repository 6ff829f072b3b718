"""Settings in the form that compiled code reads."""

import math

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.jit import inline
from colonnade.service.detect.records import State
from colonnade.service.types.points import ABOVE, BELOW
from colonnade.service.types.settings import (
    LEAST_WARM_UP_POINTS,
    WARM_UP_POINTS,
    WARM_UP_SECONDS,
    Settings,
    duration_seconds,
)


class Options(State):
    threshold: float
    hold_points: float  # Negative for the default hold-off.
    hold_seconds: float
    min_points: float
    min_seconds: float
    min_change: float
    min_share: float  # Of the expected value.
    warm_points: float  # Warm-up ends with these points or these seconds.
    warm_seconds: float
    low: float  # The known range; infinite when there is none.
    high: float
    seed: int
    zone_first: int  # The zone's rows in the pool's table; none for UTC.
    zone_stop: int
    sides: int
    removed: int  # A bit for each signal that a benchmark leaves out.
    learning: bool


def pack(settings: Settings, zone_rows: range = range(0), removed: int = 0) -> NDArray[np.void]:
    change, warm_up = settings.min_change or 0.0, (WARM_UP_POINTS, float(WARM_UP_SECONDS))
    if settings.warm_up is not None:
        points, seconds = _points_and_seconds(settings.warm_up)
        warm_up = (1 << 53, seconds) if isinstance(settings.warm_up, str) else (points, math.inf)
    values = (
        settings.threshold,
        *_points_and_seconds(-1 if settings.hold_off is None else settings.hold_off),
        *_points_and_seconds(settings.min_duration or 0),
        *((0.0, float(change[:-1]) / 100) if isinstance(change, str) else (change, 0.0)),
        *warm_up,
        *(settings.known_range or (-math.inf, math.inf)),
        settings.seed,
        zone_rows.start,
        zone_rows.stop,
        {"up": ABOVE, "down": BELOW, "both": ABOVE | BELOW}[settings.direction],
        removed,
        settings.learning,
    )
    return np.array([values], Options.dtype)


def _points_and_seconds(span: int | str) -> tuple[int, int]:
    return (0, duration_seconds(span)) if isinstance(span, str) else (span, 0)


@inline
def is_warm(options: Options, points: float, seconds: float) -> bool:
    """For a stream or a field that has learned so many points, over so long."""
    is_long = points >= options.warm_points or seconds >= options.warm_seconds
    return is_long and points >= LEAST_WARM_UP_POINTS


@inline
def least_change(options: Options, expected: float) -> float:
    return options.min_change + options.min_share * abs(expected)
