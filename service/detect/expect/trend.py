"""How a field's level moves from day to day, from the means of whole days."""

from typing import Annotated

from colonnade.kernels.jit import inline
from colonnade.service.detect.arithmetic import TINY, clamp, median3
from colonnade.service.detect.records import State, Vector

DAYS = 32
WEEKS = 3  # How many earlier weeks the present one is compared with.
SLOPE_DAYS = 7  # The daily steps that a slope is taken from.
STEADY_SPREAD = 0.5  # A step agrees with the median step if it is within this share of it.
STEADY_SHARE = 0.7  # The slope is steady if this share of the steps agree.
MOST_GROWTH = 3.0  # The largest ratio between two weeks that is believed.


class Trend(State):
    days: float  # How many means there are, in a row.
    total: float  # Of today's half hours,
    count: float  # and how many they are.
    slope: float  # For each day; 0 unless it is steady.
    growth: float  # For each day, between this week and the last, steady or not.
    means: Annotated[Vector, DAYS]  # The latest first.
    rise: Annotated[Vector, WEEKS]  # Since each earlier week, as a difference,
    ratio: Annotated[Vector, WEEKS]  # and as a ratio, less 1; 0 if there is none.


@inline
def end_day(trend: Trend) -> None:
    for back in range(DAYS - 1, 0, -1):
        trend.means[back] = trend.means[back - 1]
    if trend.count:
        trend.means[0] = trend.total / trend.count
    else:
        trend.means[0] += trend.slope
    trend.days, trend.total, trend.count = min(trend.days + 1.0, DAYS), 0.0, 0.0
    for week in range(WEEKS):
        _compare_weeks(trend, week)
    trend.growth = trend.rise[0] / 7.0
    trend.slope = _steady_slope(trend, 1)
    if not trend.slope:
        # Weekends and noise hide a slope from one day to the next. A lone step is no slope, though.
        weekly = _steady_slope(trend, 7)
        if weekly and _median_step(trend, 1, SLOPE_DAYS) / weekly > STEADY_SPREAD:
            trend.slope = weekly


@inline
def _compare_weeks(trend: Trend, week: int) -> None:
    """By the median of three days, so that one bad day changes nothing."""
    means, lag = trend.means, 7 * (week + 1)
    trend.rise[week], trend.ratio[week] = lag * trend.slope, 0.0
    if trend.days < lag + 3:
        return
    trend.rise[week] = lag * _median_step(trend, lag, 3)
    if min(min(means[lag], means[lag + 1]), means[lag + 2]) > TINY:
        ratio = median3(means[0] / means[lag], means[1] / means[lag + 1], means[2] / means[lag + 2])
        trend.ratio[week] = clamp(ratio, 1.0 / MOST_GROWTH, MOST_GROWTH) - 1.0


@inline
def _step(trend: Trend, back: int, lag: int) -> float:
    return float(trend.means[back] - trend.means[back + lag]) / lag


@inline
def _median_step(trend: Trend, lag: int, count: int) -> float:
    for candidate in range(count):
        step, lower, higher = _step(trend, candidate, lag), 0, 0
        for other in range(count):
            lower += _step(trend, other, lag) < step
            higher += _step(trend, other, lag) > step
        if 2 * max(lower, higher) <= count:
            return step
    return 0.0


@inline
def _steady_slope(trend: Trend, lag: int) -> float:
    count = int(clamp(trend.days - lag, 0.0, SLOPE_DAYS))
    if count < 2 or count > SLOPE_DAYS:
        return 0.0
    middle, total, agreeing = _median_step(trend, lag, count), 0.0, 0.0
    for back in range(count):
        step = _step(trend, back, lag)
        if abs(step - middle) < STEADY_SPREAD * abs(middle):
            total, agreeing = total + step, agreeing + 1.0
    return total / agreeing if agreeing >= STEADY_SHARE * count else 0.0


@inline
def move(trend: Trend, gain: float, shift: float, slope: float) -> None:
    """As if every day had been scaled and shifted, and the slope had always been this one."""
    change = slope - gain * trend.slope
    for back in range(DAYS):
        trend.means[back] = gain * trend.means[back] + shift - change * (back + 1)
    for week in range(WEEKS):
        trend.rise[week] = gain * trend.rise[week] + change * 7 * (week + 1)
    trend.total = gain * trend.total + shift * trend.count
    trend.slope, trend.growth = slope, gain * trend.growth + change


@inline
def amend(trend: Trend, days_ago: int, change: float, half_hours: float) -> None:
    """One of a day's half hours has changed."""
    if days_ago:
        trend.means[(days_ago - 1) % DAYS] += change / half_hours
    else:
        trend.total += change


@inline
def skip(trend: Trend, days: float) -> None:
    """So many days have passed unseen. Each is taken to be like the one a week before it."""
    for _ in range(int(days) % 7):
        trend.total, trend.count = trend.means[6] + 7.0 * trend.slope, 1.0
        end_day(trend)
    trend.total = trend.count = 0.0
    move(trend, 1.0, int(days) // 7 * 7 * trend.slope, trend.slope)
