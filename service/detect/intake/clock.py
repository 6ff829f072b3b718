"""A field's sense of time: its cadence, and the local calendar."""

import math

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.jit import inline
from colonnade.service.detect.arithmetic import clamp, whole
from colonnade.service.detect.options import Options
from colonnade.service.detect.records import State
from colonnade.service.types.points import NO_TIME

HOUR = 3600.0
DAY = 86_400.0
WEEK = 7 * DAY
MONDAY = 4  # As `weekday` counts.
USUAL_CADENCE = 300.0  # Assumed until two timestamps say otherwise.
GAP_CADENCES = 24.0  # So many, and an hour, without a point break the sequence.
CADENCE_MEMORY = 64.0  # One gap moves the cadence by one part in this many,
CADENCE_SETTLING = 4.0  # or by this over the number of gaps seen, if that is more.
SAME_CADENCE = 1.25  # Gaps within this ratio are alike.
NEW_CADENCE_GAPS = 5.0  # So many like gaps in a row, unlike the cadence, replace it.
MOST_STEPS = 1e9


class Moment(State):
    """Where one point is in time."""

    local: float  # Seconds since the epoch on the zone's wall clock. Counted up without times.
    cadence: float  # The median gap between points, in seconds.
    day: float  # Points in a day.
    gap: float  # Seconds since the last point; the cadence if the timestamps do not say.
    steps: float  # Cadences since the last point: 1, unless some were missed.
    offset_change: float  # Of the zone from UTC, as when summer time begins.
    change: float  # The ratio, over 1, by which the cadence has just changed; or 0.
    timed: bool
    resumed: bool  # It follows a reset or a long gap, so it need not follow from the last.


class Clock(State):
    stamps: float  # How many points have had a timestamp.
    last: float  # The latest, in seconds.
    offset: float  # Of the zone from UTC.
    other_gap: float  # The latest gap that was unlike the cadence,
    other_gaps: float  # and how many like it have come in a row.
    broken: bool  # The sequence was reset since the last point.
    now: Moment


@inline
def tick(clock: Clock, options: Options, zones: NDArray[np.int64], timestamp: int) -> None:
    now = clock.now
    now.timed, now.resumed, clock.broken = timestamp != NO_TIME, clock.broken, False
    if now.cadence <= 0.0:
        now.cadence, now.day = USUAL_CADENCE, DAY / USUAL_CADENCE
    now.gap, now.steps, now.offset_change, now.change = now.cadence, 1.0, 0.0, 0.0
    if timestamp == NO_TIME:
        now.local += now.cadence
        return
    seconds = timestamp / 1e6
    gap, clock.last = seconds - clock.last, seconds
    if not clock.stamps:
        clock.stamps = 1.0
    elif gap < -max(GAP_CADENCES * now.cadence, HOUR):  # The last timestamp was far ahead.
        now.resumed = True
    elif gap > 0.0:
        clock.stamps, now.gap = clock.stamps + 1.0, gap
        if gap != now.cadence:
            _note_gap(clock, gap)
        else:
            clock.other_gaps = 0.0
    first, stop = options.zone_first, options.zone_stop
    while stop - first > 1:
        middle = (first + stop) // 2
        first, stop = (middle, stop) if zones[middle, 0] <= seconds else (first, middle)
    offset = float(zones[first, 1]) if first < stop else 0.0
    now.offset_change, clock.offset, now.local = offset - clock.offset, offset, seconds + offset


@inline
def _is_like(gap: float, other: float) -> bool:
    return gap < SAME_CADENCE * other and other < SAME_CADENCE * gap


@inline
def _note_gap(clock: Clock, gap: float) -> None:
    """Bounded steps towards each gap settle on the median, whatever the outliers."""
    now = clock.now
    clock.other_gaps = clock.other_gaps + 1.0 if _is_like(gap, clock.other_gap) else 1.0
    clock.other_gap = gap
    if _is_like(gap, now.cadence):
        clock.other_gaps = 0.0
    if clock.stamps > 2.0 and clock.other_gaps < NEW_CADENCE_GAPS:
        now.steps = clamp(whole(gap / now.cadence + 0.5), 1.0, MOST_STEPS)
        now.resumed = now.resumed or gap > max(GAP_CADENCES * now.cadence, HOUR)
        step = 1.0 + max(CADENCE_SETTLING / clock.stamps, 1.0 / CADENCE_MEMORY)
        gap = clamp(gap, now.cadence / step, now.cadence * step)
    elif clock.stamps > 2.0:
        now.change = max(gap / now.cadence, now.cadence / gap)
    now.cadence, now.day = gap, DAY / gap


@inline
def watched(now: Moment) -> float:
    """The seconds that this point stands for. Nothing is known of a long gap, so it counts once."""
    return now.cadence if now.resumed else now.gap


@inline
def points_in(now: Moment, hours: float, least: float, most: float) -> float:
    return clamp(hours * now.day * (1.0 / 24.0), least, most)


@inline
def speed(day: float) -> float:
    """From the points in a day: −½ at about an hour or slower, 0 at 5 minutes, 1 from 20 s."""
    return clamp(math.sqrt(math.sqrt(abs(day) * (USUAL_CADENCE / DAY))) - 1.0, -0.5, 1.0)


@inline
def weekday(local: float) -> int:
    """0 for a Thursday, on which the epoch began."""
    return int(whole(local / DAY)) % 7


@inline
def is_weekend(local: float) -> bool:
    return 2 <= weekday(local) <= 3


@inline
def month_of(local: float) -> int:
    """Months since March of the year 0. With March first, a leap day ends its year."""
    month = int(whole((local / DAY + 719_468.0) / 30.436875)) + 1
    for _ in range(2):
        if month_start(month) > local:
            month -= 1
    return month


@inline
def month_start(month: int) -> float:
    year = month // 12
    days = 365 * year + year // 4 - year // 100 + year // 400 + (153 * (month % 12) + 2) // 5
    return (days - 719_468) * DAY
