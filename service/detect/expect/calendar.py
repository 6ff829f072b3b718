"""What is usual at this time of day and week, from the means of three weeks of half hours.

Medians over days and over weeks are moved along the trend, and blended by how well each has done.
A half hour of trouble is kept, since it may turn out to be a habit, but is no part of any median.
"""

import math
from typing import Annotated

from colonnade.kernels.jit import inline
from colonnade.service.detect.arithmetic import TINY, blend_weight, clamp, ewma, median3, whole
from colonnade.service.detect.expect.trend import WEEKS, Trend, end_day
from colonnade.service.detect.intake.clock import DAY, MONDAY, Moment, is_weekend, weekday
from colonnade.service.detect.records import State, Vector

DAY_BINS = 48
WEEK_BINS = 7 * DAY_BINS
BINS = WEEKS * WEEK_BINS + 2
BIN_SECONDS = DAY / DAY_BINS
EMPTY = 0.0  # A bin without points. A mean of zero is stored as TINY.
ERROR_DAYS = 7.0  # The memory of the errors that weigh days against weeks.
MOST_ERROR = 10.0  # In mean errors. A larger one counts as this.
WEEK_LEAD = 0.75  # The week is known once its error is under this share of the days'.
UNTRIED = 2.0  # Until weeks have a ratio, scaling by it is taken to miss by this multiple.
FORESEEN = 0.25  # Weeks foresaw a bin if they missed by under this share of what days did.
CENTRE_MEMORY = 16.0
QUIET_WEEKEND = 0.8  # A weekend is quiet under this share of the working days' level.


class Calendar(State):
    bin: float  # The open one, counted from the epoch. Bins are centred on :00 and :30.
    count: float  # Its points,
    troubled_count: float  # those of them in trouble,
    total: float  # their sum, with what was expected in place of trouble,
    actual_total: float  # their sum as they came,
    lateness: float  # and the sum of their places in it, from −½ to ½.
    centre: float  # Where in their bins the points lie on average.
    before: float  # What is usual in the bins before, at and after the open one; or EMPTY.
    at: float
    after: float
    low: float  # The lowest and highest that would be no surprise in the open one.
    high: float
    doubt: float  # Trouble about this time on the first day, which may be the routine; or EMPTY.
    closed: float  # How many bins have been.
    day_end: float  # The bin at which the trend's day ends.
    compared: float  # How many bins the errors are of.
    daily_error: float
    added_error: float  # Of earlier weeks, with their rise added,
    scaled_error: float  # and scaled by their ratio.
    latest_error: float  # Of the day before alone, which only forecasts use.
    has_known_week: bool
    is_first_workday: bool
    is_new_day: bool  # This day of the week has not been seen at this time.
    kind_means: Annotated[Vector, 2]  # Of all working days, and of all weekends,
    kind_bins: Annotated[Vector, 2]  # and the bins in each.
    trend: Trend
    means: Annotated[Vector, BINS]
    troubled: Annotated[list[bool], BINS]


@inline
def bin_of(local: float) -> float:
    return whole(local / BIN_SECONDS + 0.5)


@inline
def open_bin(calendar: Calendar, now: Moment) -> None:
    """The one that holds the present. The last must have been closed."""
    present = bin_of(now.local)
    skipped = int(clamp(present - calendar.bin, 0.0, BINS)) if calendar.closed else 0
    for back in range(min(skipped, BINS)):
        calendar.means[(int(present) - back) % BINS] = EMPTY
        calendar.troubled[(int(present) - back) % BINS] = False
    if abs(present - calendar.day_end) > WEEK_BINS or not calendar.day_end:
        calendar.day_end, calendar.trend.days = present + DAY_BINS, 0.0
        calendar.trend.total = calendar.trend.count = 0.0
    while present >= calendar.day_end:
        end_day(calendar.trend)
        calendar.day_end += DAY_BINS
    is_next, calendar.bin = present == calendar.bin + 1.0, present
    calendar.before = calendar.at if is_next else EMPTY
    calendar.at = calendar.after if is_next else EMPTY
    look_up(calendar, now)


@inline
def look_up(calendar: Calendar, now: Moment) -> None:
    """Fills in what is usual after the open bin, and in it if that is EMPTY."""
    present, is_dense = int(calendar.bin), now.cadence < 2.0 * BIN_SECONDS
    calendar.after = EMPTY
    for ahead in range(0 if calendar.at == EMPTY else 1, 2 if is_dense else 1):
        usual = usual_in(calendar, present + ahead)
        calendar.at, calendar.after = (calendar.at, usual) if ahead else (usual, EMPTY)
    calendar.low, calendar.high = steps_around(calendar)
    week = healthy(calendar, present - WEEK_BINS)
    calendar.is_new_day = calendar.means[(present - WEEK_BINS) % BINS] == EMPTY
    # What is usual goes partly by days, which miss a weekend, long after weeks have done better.
    if week != EMPTY and (is_weekend(now.local) or not knows_week(calendar)):
        week += calendar.trend.rise[0] if knows_week(calendar) else 0.0
        calendar.low, calendar.high = min(calendar.low, week), max(calendar.high, week)
    calendar.doubt, level = EMPTY, calendar.trend.means[0]
    for yesterday in range(present - DAY_BINS - 1, present - DAY_BINS + 2):
        is_unknown = calendar.means[(yesterday - DAY_BINS) % BINS] == EMPTY
        if is_unknown and calendar.troubled[yesterday % BINS]:
            mean = calendar.means[yesterday % BINS]
            is_further = calendar.doubt == EMPTY or abs(mean - level) > abs(calendar.doubt - level)
            calendar.doubt = mean if is_further else calendar.doubt
    # Before its first Monday, a field that began at a weekend has not seen a working day.
    is_monday, friday = weekday(present * BIN_SECONDS) == MONDAY, present - 3 * DAY_BINS
    is_unseen = calendar.means[friday % BINS] == EMPTY and calendar.at != EMPTY
    calendar.is_first_workday = is_monday and is_unseen


@inline
def record_value(
    calendar: Calendar, now: Moment, value: float, expected: float, is_trouble: bool
) -> None:
    calendar.count += 1.0
    calendar.troubled_count += is_trouble
    calendar.total += expected
    calendar.actual_total += value
    calendar.lateness += now.local / BIN_SECONDS - calendar.bin


@inline
def close_bin(calendar: Calendar, now: Moment) -> bool:
    """Whether most of it was trouble."""
    mean, place = calendar.total / calendar.count, int(calendar.bin) % BINS
    is_trouble = calendar.troubled_count > calendar.count / 2.0
    _compare(calendar, now, calendar.actual_total / calendar.count)
    calendar.means[place] = stored(calendar.actual_total / calendar.count if is_trouble else mean)
    calendar.troubled[place] = is_trouble
    calendar.closed += 1.0
    memory = min(calendar.closed, CENTRE_MEMORY)
    calendar.centre = ewma(calendar.centre, calendar.lateness / calendar.count, memory)
    kind = int(is_weekend(calendar.bin * BIN_SECONDS))
    calendar.kind_bins[kind] += 1.0
    calendar.kind_means[kind] = ewma(calendar.kind_means[kind], mean, calendar.kind_bins[kind])
    calendar.trend.total += mean
    calendar.trend.count += 1.0
    calendar.count = calendar.troubled_count = calendar.lateness = 0.0
    calendar.total = calendar.actual_total = 0.0
    return is_trouble


@inline
def _compare(calendar: Calendar, now: Moment, mean: float) -> None:
    daily, added, scaled = _candidates(calendar, int(calendar.bin))
    # Trouble counts only where earlier weeks foresaw it.
    is_foreseen = abs(mean - added) < FORESEEN * abs(mean - daily)
    if daily == EMPTY or (calendar.troubled_count and not is_foreseen):
        return
    calendar.compared += 1.0
    memory = min(calendar.compared, ERROR_DAYS * clamp(now.day, 2.0, DAY_BINS))
    most = MOST_ERROR * calendar.daily_error if calendar.compared > DAY_BINS else 0.0
    most = max(most, min(abs(mean - daily), abs(mean - added))) if most else math.inf
    calendar.daily_error = ewma(calendar.daily_error, min(abs(mean - daily), most), memory)
    latest = latest_day(calendar, int(calendar.bin))
    miss = min(abs(mean - (daily if latest == EMPTY else latest)), most)
    calendar.latest_error = ewma(calendar.latest_error, miss, memory)
    calendar.added_error = ewma(calendar.added_error, min(abs(mean - added), most), memory)
    miss = min(abs(mean - scaled), most) * (1.0 if calendar.trend.ratio[0] else UNTRIED)
    calendar.scaled_error = ewma(calendar.scaled_error, miss, memory)


@inline
def erase(calendar: Calendar, start: float, end: float) -> None:
    """Draws a line over the bins between two past times."""
    present, first = int(calendar.bin), int(bin_of(start))
    last = min(int(bin_of(end)), present)
    before = healthy(calendar, first - 1)
    if not 0 <= present - first < BINS - 1 or before == EMPTY:
        return
    after = healthy(calendar, last + 1) if last + 1 < present else EMPTY
    for each in range(first, last + 1):
        mean = between(before, after, (each - first + 1.0) / (last - first + 2.0))
        if each == present:
            calendar.total, calendar.troubled_count = mean * calendar.count, 0.0
        elif calendar.means[each % BINS] != EMPTY:
            calendar.means[each % BINS], calendar.troubled[each % BINS] = stored(mean), False


@inline
def usual_now(calendar: Calendar, now: Moment) -> float:
    """NaN if this time of day has not been seen."""
    late = now.local / BIN_SECONDS - calendar.bin - calendar.centre
    return between(calendar.at, calendar.after if late > 0.0 else calendar.before, abs(late))


@inline
def between(own: float, neighbour: float, distance: float) -> float:
    if own == EMPTY:
        return math.nan
    return own if neighbour == EMPTY else own + (neighbour - own) * min(distance, 1.0)


@inline
def steps_around(calendar: Calendar) -> tuple[float, float]:
    """The lowest and highest that are usual within half an hour: a routine may be early or late."""
    before = calendar.at if calendar.before == EMPTY else calendar.before
    after = calendar.at if calendar.after == EMPTY else calendar.after
    return min(min(before, after), calendar.at), max(max(before, after), calendar.at)


@inline
def usual_in(calendar: Calendar, target: int) -> float:
    """For the last bin or any later one. EMPTY if its time of day has not been seen."""
    daily, added, scaled = _candidates(calendar, target)
    if daily == EMPTY:
        return EMPTY
    least = min(calendar.daily_error, min(calendar.added_error, calendar.scaled_error))
    for_added = blend_weight(least, calendar.added_error)
    for_scaled = blend_weight(least, calendar.scaled_error)
    pull = for_added * (added - daily) + for_scaled * (scaled - daily)
    total = blend_weight(least, calendar.daily_error) + for_added + for_scaled
    return stored(daily + pull / total)


@inline
def knows_week(calendar: Calendar) -> bool:
    """Whether earlier weeks have done far better than earlier days."""
    weekly = min(calendar.added_error, calendar.scaled_error)
    return calendar.trend.days > 7.0 and weekly < WEEK_LEAD * calendar.daily_error


@inline
def has_quiet_weekends(calendar: Calendar) -> bool:
    return bool(abs(calendar.kind_means[1]) < QUIET_WEEKEND * abs(calendar.kind_means[0]))


@inline
def latest_day(calendar: Calendar, target: int) -> float:
    """The same half hour of the last day that has had it, moved along the slope; or EMPTY."""
    back = max(target - int(calendar.bin), 0) // DAY_BINS + 1
    mean = healthy(calendar, target - back * DAY_BINS)
    return EMPTY if mean == EMPTY else stored(mean + back * calendar.trend.slope)


@inline
def healthy(calendar: Calendar, past: int) -> float:
    place = past % BINS  # With no branch, a GPU makes both reads at once.
    return calendar.means[place] * (not calendar.troubled[place])


@inline
def stored(mean: float) -> float:
    return TINY if mean == EMPTY else mean


@inline
def _candidates(calendar: Calendar, target: int) -> tuple[float, float, float]:
    """By earlier days, and by earlier weeks in two ways."""
    ahead, trend = max(target - int(calendar.bin), 0), calendar.trend
    daily, weeks = _by_days(calendar, target, ahead // DAY_BINS), ahead // WEEK_BINS
    count, has_ratios, further = 0, True, 7.0 * weeks * trend.slope
    added = scaled = (daily - further, daily - further, daily - further)
    for week in range(WEEKS):
        mean = healthy(calendar, target - WEEK_BINS * (weeks + week + 1))
        if mean != EMPTY:
            count, has_ratios = count + 1, has_ratios and trend.ratio[week] != 0.0
            added = mean + trend.rise[week], added[0], added[1]
            scaled = mean + mean * trend.ratio[week], scaled[0], scaled[1]
    if not count or daily == EMPTY:
        return daily, daily, daily
    by_rise = added[0] if count == 1 else median3(added[0], added[1], added[2])
    by_ratio = scaled[0] if count == 1 else median3(scaled[0], scaled[1], scaled[2])
    return daily, by_rise + further, (by_ratio if has_ratios else by_rise) + further


@inline
def _by_days(calendar: Calendar, target: int, days_ahead: int) -> float:
    """The median of the last five or three days that had this half hour, or else the last.

    Among fewer than five, a quiet weekend could outvote the working days. They then go without it.
    """
    is_young_workday = calendar.trend.days < 5.0 and not is_weekend(target * BIN_SECONDS)
    count, skips_weekend = 0, is_young_workday and has_quiet_weekends(calendar)
    first = second = third = fourth = fifth = day_off = 0.0
    for back in range(days_ahead + 1, days_ahead + 7 * WEEKS + 1):
        mean = healthy(calendar, target - back * DAY_BINS)
        if mean == EMPTY:
            continue
        mean += back * calendar.trend.slope
        if skips_weekend and is_weekend((target - back * DAY_BINS) * BIN_SECONDS):
            day_off = stored(mean) if day_off == EMPTY else day_off
            continue
        count += 1
        first, second = mean if count == 1 else first, mean if count == 2 else second
        third, fourth = mean if count == 3 else third, mean if count == 4 else fourth
        if count == 5:
            fifth = mean
            break
    if count < 5:
        return stored(first if count < 3 else median3(first, second, third)) if count else day_off
    low = max(min(first, second), min(third, fourth))
    high = min(max(first, second), max(third, fourth))
    return stored(median3(low, high, fifth))
