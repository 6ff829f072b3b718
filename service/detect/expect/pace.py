"""A field's present pace, for forecasts.

It is taken from the values as they came, trouble included: a disk that has begun to fill is an
anomaly, and will be full all the same.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from colonnade.service.detect.expect import calendar, cycle
from colonnade.service.detect.expect.calendar import BIN_SECONDS, BINS, DAY_BINS
from colonnade.service.detect.intake.clock import DAY
from colonnade.service.detect.records import Record

Floats = NDArray[np.float64]

LEAST_VALUES = 6  # In a line.
STRAIGHT = 0.85  # The share of the variance that it must explain. One step explains 0.75.
SAME_PACE = 0.3  # Its halves agree within this share, as does a longer line with a shorter one.
LONGER = 0.05  # A longer line must agree within this share too, or within the shorter's error.
STRAY = 2.0  # In deviations from the line.
DAYS = (0.9, 2.0, 4.0, 7.0)  # The lengths that are tried.
FEW_DAYS = 8.0  # With fewer, a straight past gives a surer slope than the daily steps do.
LEAST_MOVE = 0.5  # Since this time yesterday, the value must have gone this share of a day's way.
NEW_RATE = 0.15  # A counter whose last day is this far from its week has changed its rate.


class Line(NamedTuple):
    level: float  # Now, less the time of day's part. For a counter, its rate.
    slope: float  # For each second; 0 if the rhythm knows better.
    error: float
    day: Floats  # The part of each half hour of the day.


def pace_of(numbers: Record, now: Record, is_counter: bool) -> Line:
    ages, values, bins = _past(numbers, now)
    none = Line(float(numbers["last"]), 0.0, 0.0, np.zeros(DAY_BINS))
    if is_counter and len(values):
        day, week = (values[ages <= max(days * DAY, ages.min())].mean() for days in (1, 7))
        return none._replace(level=float(day if abs(day - week) > NEW_RATE * abs(week) else week))
    if len(values) < LEAST_VALUES:
        return none
    day = _day_of(ages, values, bins) if now["timed"] and now["cadence"] < DAY / 2 else none.day
    line, trend = _line(ages, values - day[bins], day), numbers["rhythm"]["calendar"]["trend"]
    is_known = abs(line.slope * DAY - trend["slope"]) < LONGER * abs(trend["slope"])
    if is_known and trend["days"] >= FEW_DAYS:
        return none
    # On a day unlike the others, such as a working day, what the cycle leaves can look like a line.
    moved = values[0] - np.interp(ages[0] + DAY, ages, values)
    return none if day.any() and abs(moved) < LEAST_MOVE * abs(line.slope * DAY) else line


def _past(numbers: Record, now: Record) -> tuple[Floats, Floats, NDArray[np.int64]]:
    """Ages in seconds, values and half hours of the day, the latest first."""
    days, recent = numbers["rhythm"]["calendar"], numbers["rhythm"]["short"]
    if now["cadence"] > DAY:  # Too few of its points are in the calendar.
        back = np.arange(int(np.clip(recent["count"], 0, 2 * LEAST_VALUES)))
        values = recent["values"][(int(recent["count"] % cycle.HELD) - 1 - back) % cycle.HELD]
        return back * now["cadence"], values, back * 0
    past = int(calendar.bin_of(days["bin"] * BIN_SECONDS)) - np.arange(1, BINS)
    past = past[days["means"][past % BINS] != calendar.EMPTY]
    ages = now["local"] - (past + days["centre"]) * BIN_SECONDS
    return ages, days["means"][past % BINS], past % DAY_BINS


def _day_of(ages: Floats, values: Floats, bins: NDArray[np.int64]) -> Floats:
    """The daily cycle: the median over whole days of what a line between their ends leaves."""
    shapes = np.full((7, DAY_BINS), np.nan)
    for back, shape in enumerate(shapes):
        start = ages[0] + back * DAY
        own = np.flatnonzero((ages > start - 1) & (ages < start + DAY + 1))
        if len(own) > 2 and ages[own[-1]] - ages[own[0]] > DAY - 1:
            left = values[own] - np.interp(ages[own], ages[own[[0, -1]]], values[own[[0, -1]]])
            shape[bins[own]] = left - left.mean()
    # The last day holds the bend of a new pace, so it counts only if it is the only one.
    shapes = shapes[1:] if np.isfinite(shapes[1:]).any() else shapes[:0]
    seen, day = np.isfinite(shapes).any(axis=0), np.zeros(DAY_BINS)
    day[seen] = np.nanmedian(shapes[:, seen], axis=0) if seen.any() else 0.0
    return day


def _line(ages: Floats, values: Floats, day: Floats) -> Line:
    """Through the longest of the last days that keep one pace."""
    best, margin = Line(float(values[0]), 0.0, 0.0, day), 0.0
    for days in DAYS:
        count = max(int(np.sum(ages <= days * DAY)), LEAST_VALUES)
        times, own = -ages[:count], values[:count] - values[0]
        own = _trimmed(times, own)
        (slope, level), half = _fit(times, own), count // 2
        error = float(np.std(own - slope * times))
        halves = _fit(times[:half], own[:half])[0], _fit(times[half:], own[half:])[0]
        unsure = error / (np.std(times) * np.sqrt(count))
        is_steady = abs(halves[0] - halves[1]) < 2 * SAME_PACE * abs(slope) + 6 * unsure
        if error**2 < (1 - STRAIGHT) * np.var(own) and is_steady:
            if best.slope and abs(slope - best.slope) > margin:
                break
            best = Line(float(values[0] + level), slope, error, day)
            margin = max(LONGER * abs(slope), 3 * unsure)
        elif best.slope:
            break
    return best


def _trimmed(times: Floats, values: Floats) -> Floats:
    """A half hour that had some trouble holds what was expected, so strays go to the line."""
    slope, level = _fit(times, values)
    line = level + slope * times
    return np.where(abs(values - line) > STRAY * np.std(values - line), line, values)


def _fit(times: Floats, values: Floats) -> tuple[float, float]:
    """The least-squares slope, and the line's value at time 0."""
    centred = times - times.mean()
    slope = float((centred * values).sum() / max((centred * centred).sum(), 1e-300))
    return slope, float(values.mean() - slope * times.mean())
