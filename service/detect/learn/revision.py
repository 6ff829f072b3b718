"""Changes of mind about what is normal: undoing a leak, accepting a change, and going back."""

import math

from colonnade.kernels.jit import inline
from colonnade.service.detect import signals
from colonnade.service.detect.arithmetic import TINY, clamp, square, whole
from colonnade.service.detect.expect import calendar, jobs, noise, predictor, rhythm, trend
from colonnade.service.detect.expect.calendar import BINS, DAY_BINS, EMPTY, WEEK_BINS, Calendar
from colonnade.service.detect.field import Numbers
from colonnade.service.detect.intake.clock import DAY, Moment, points_in
from colonnade.service.detect.measure import levels
from colonnade.service.detect.reading import Expectation
from colonnade.service.detect.records import assign, clear

CHECK_HOURS = 3.0  # A checkpoint is tried this often,
CHECK_POINTS = 32.0  # or after this many points if that is sooner.
LONGEST_UNDO = 2.0 * DAY  # The oldest that it may get,
LONGEST_UNDO_POINTS = 16.0  # unless it is no older than this.
FORMER_DAYS = 30.0  # A former normal stays healthy for as long as it had lasted, up to this,
FORMER_POINTS = 60.0  # or this many points if they take longer.
FIT_POINTS = 5.0  # A new normal is fitted to the last day of trouble, or this many points.
GAIN_PRIOR = 4.0  # The day's swing must be this many usual errors to say much of its gain.
LIKE_RHYTHM = 1.5  # The slow signals start again with a rhythm this much better, or worse.
MOST_RATIO = 30.0  # Between the errors of two rhythms.
LIKE = 0.5  # Trouble recurs if it is within this share of its depth of the earlier.


@inline
def start(numbers: Numbers, value: float) -> None:
    """From nothing."""
    clear(numbers)
    numbers.last = numbers.normal.levels.mean = numbers.wild.healthy = value
    levels.start_range(numbers.normal.levels.values, value, value)
    levels.start_range(numbers.normal.levels.quicks, value, value)
    _move_to(numbers, value, math.nan)


@inline
def _move_to(numbers: Numbers, value: float, usual: float) -> None:
    predictor.restart(numbers.predictor, value, usual)
    levels.restart(numbers.averages, numbers.normal.levels, value, usual)
    clear(numbers.excursion)
    clear(numbers.outage)
    clear(numbers.stillness)
    numbers.last = numbers.stillness.centre = numbers.outage.level = value
    numbers.stillness.motion = numbers.normal.motion.mean
    numbers.checked_at = numbers.checkpoint.levels.rhythm_points = 0.0


@inline
def check(numbers: Numbers, now: Moment, ahead: Expectation) -> None:
    """Keeps a copy of what has been learned, while the field is on its course."""
    if int(numbers.age) % max(int(points_in(now, CHECK_HOURS, 1.0, CHECK_POINTS)), 1):
        return
    is_on_course = abs(numbers.averages.drift) <= ahead.gain * numbers.normal.levels.wander
    oldest = max(LONGEST_UNDO, LONGEST_UNDO_POINTS * now.cadence)
    if is_on_course or abs(now.local - numbers.checked_at) > oldest:
        assign(numbers.checkpoint, numbers.normal)
        numbers.checked_at = now.local


@inline
def undo(numbers: Numbers, now: Moment, ahead: Expectation) -> float:
    """Forgets what a drift taught before it was noticed. Says how far that moves the course."""
    own, days, course = numbers.normal.levels, numbers.rhythm.calendar, ahead.course
    is_of_this_rhythm = 0.0 < numbers.checkpoint.levels.rhythm_points <= own.rhythm_points
    if not numbers.checked_at or not is_of_this_rhythm:
        return 0.0
    assign(numbers.normal, numbers.checkpoint)
    since = clamp(days.bin - calendar.bin_of(numbers.checked_at), 0.0, BINS - 2 * WEEK_BINS)
    for back in range(1, min(int(since), BINS)):
        days.troubled[(int(days.bin) - back) % BINS] = True
    ahead.course = own.mean if math.isnan(ahead.usual) else ahead.usual + own.offsets[ahead.source]
    return ahead.course - course


@inline
def forget_departures(numbers: Numbers) -> None:
    """From the rhythm, which has just become a far better one."""
    own = numbers.normal
    own.levels.rhythm_points = 0.0
    for signal in range(signals.UNSEASONAL, signals.CREEP + 1):
        numbers.averages.departures[signal] = 0.0
        clear(own.bars[signal])


@inline
def change_rhythm(numbers: Numbers, ahead: Expectation) -> None:
    """Another rhythm now says what is usual, so what is measured from that starts again."""
    own, was = numbers.normal.levels, numbers.rhythm.source
    # The signals' deviations go with the error of the rhythm that they are measured from.
    errors = rhythm.error_of(numbers.rhythm, ahead.source), rhythm.error_of(numbers.rhythm, was)
    ratio = clamp(errors[0] / (errors[1] + TINY), 1.0 / MOST_RATIO, MOST_RATIO)
    if rhythm.NONE in (ahead.source, was) or not 1.0 / LIKE_RHYTHM < ratio < LIKE_RHYTHM:
        own.rhythm_points = 0.0
        for signal in range(signals.UNSEASONAL, signals.CREEP + 1):
            numbers.averages.departures[signal] = 0.0
    own.wander, numbers.checkpoint.levels.rhythm_points = own.wander * ratio, 0.0
    own.variances[signals.SURGE] *= square(ratio)
    own.variances[signals.UNSEASONAL] *= square(ratio)
    numbers.rhythm.source, level = ahead.source, numbers.predictor.level
    numbers.predictor.offset = 0.0 if math.isnan(ahead.usual) else level - ahead.usual
    levels.rebase(numbers.averages, level, ahead.usual)


@inline
def change_cadence(numbers: Numbers, now: Moment) -> None:
    """Periods are in points, so they go. Faster points are noisier; slower ones move more."""
    clear(numbers.rhythm.short)
    clear(numbers.rhythm.long)
    clear(numbers.normal.motion)
    errors = numbers.normal.noise
    if errors.moves > noise.KNOWN_MOVES:
        noise.restart(errors, errors.level, errors.size * math.sqrt(now.change))


@inline
def _keep_former(numbers: Numbers, now: Moment, routine: float) -> None:
    former, own, days = numbers.former, numbers.rhythm, numbers.rhythm.calendar
    if now.local < (former.since + former.until) / 2.0 and former.until:
        if not routine or 0.0 < abs(former.routine) < abs(routine):
            former.routine = routine
        return  # A change that comes in several steps has one past.
    longest = max(FORMER_DAYS * DAY, FORMER_POINTS * now.cadence)
    former.since, former.returning, former.routine = now.local, 0.0, routine
    former.until = now.local + min(numbers.normal.levels.points * now.cadence, longest)
    former.swing = 0.0 if own.source == rhythm.CALENDAR else 2.0 * own.plain_error
    assign(former.normal, numbers.normal)
    assign(former.trend, days.trend)
    assign(former.predictor, numbers.predictor)
    errors = days.daily_error, days.added_error, days.scaled_error, own.calendar_error
    for index, error in enumerate(errors):
        former.errors[index] = error
    for target in range(int(days.bin), int(days.bin) + WEEK_BINS):
        usual = calendar.usual_in(days, target) if own.source == rhythm.CALENDAR else EMPTY
        former.week[target % WEEK_BINS] = usual


@inline
def go_back(numbers: Numbers, now: Moment, value: float) -> None:
    """To the former normal. The one that had replaced it is trouble again."""
    former, days = numbers.former, numbers.rhythm.calendar
    assign(numbers.normal, former.normal)
    assign(days.trend, former.trend)
    passed = whole(clamp(days.day_end - calendar.bin_of(former.since) - 1.0, 0.0, 1e12) / DAY_BINS)
    trend.skip(days.trend, passed)
    assign(numbers.predictor, former.predictor)
    days.daily_error, days.added_error = former.errors[0], former.errors[1]
    # The periods' errors go with the calendar's, or they would seem to have overtaken it.
    own = numbers.rhythm
    ratio = clamp(former.errors[3] / (own.calendar_error + TINY), 1.0, MOST_RATIO)
    own.short_error, own.long_error = ratio * own.short_error, ratio * own.long_error
    days.scaled_error, own.calendar_error = former.errors[2], former.errors[3]
    rhythm.lose_phase(own)
    first = calendar.bin_of(former.since)
    for past in range(int(days.bin) - BINS + 1, int(days.bin)):
        usual, weeks = former.week[past % WEEK_BINS], math.floor((past - first) / WEEK_BINS)
        moved = calendar.stored(usual + 7.0 * weeks * days.trend.slope)
        days.means[past % BINS] = EMPTY if usual == EMPTY else moved
        days.troubled[past % BINS] = False
    former.until = 0.0
    _resume(numbers, now, value)


@inline
def accept(numbers: Numbers, now: Moment, value: float, seconds: float, is_growing: bool) -> None:
    """Trouble that has lasted so many seconds is the new normal."""
    trip, normal, days = numbers.excursion, numbers.normal, numbers.rhythm.calendar
    _keep_former(numbers, now, 0.0)
    span = min(max(DAY, FIT_POINTS * now.cadence), seconds)
    bins, level = int(clamp(span / calendar.BIN_SECONDS, 1.0, WEEK_BINS)), value
    if trip.is_trouble:
        level = numbers.predictor.level
        gain, shift, slope = _fit(days, bins, trip.baseline, level, normal.noise.size, is_growing)
        _rewrite(days, bins, gain, shift, slope)
        own, error = normal.levels, trip.unrest
        reach = noise.BAND_ERRORS * error
        own.mean, own.wander = gain * own.mean + shift, error
        for source in range(rhythm.SOURCES):
            own.offsets[source] = 0.0
        low, high = gain * own.quicks.low + shift, gain * own.quicks.high + shift
        levels.start_range(own.quicks, min(low, level), max(high, level))
        levels.start_range(own.values, own.quicks.low - reach, own.quicks.high + reach)
        own.points = own.rhythm_points = min(own.points, FIT_POINTS)
        noise.restart(normal.noise, level, error)
        noise.note_kind(normal.noise, value)
        rhythm.lose_phase(numbers.rhythm)
    for back in range(min(bins + 1, BINS)):
        days.troubled[(int(days.bin) - back) % BINS] = False
    clear(normal.motion)
    _resume(numbers, now, level)


@inline
def _resume(numbers: Numbers, now: Moment, level: float) -> None:
    days = numbers.rhythm.calendar
    days.at = EMPTY
    days.before = calendar.usual_in(days, int(days.bin) - 1)
    calendar.look_up(days, now)
    days.count = days.troubled_count = days.total = days.actual_total = days.lateness = 0.0
    usual = calendar.usual_now(days, now) if now.timed else math.nan
    numbers.rhythm.source = rhythm.NONE if math.isnan(usual) else rhythm.CALENDAR
    _move_to(numbers, level, usual)


@inline
def _fit(
    days: Calendar, bins: int, baseline: float, level: float, error: float, is_growing: bool
) -> tuple[float, float, float]:
    """The gain, shift and change of daily slope that take what was usual to the last bins."""
    count, sum_usual, sum_actual, sum_squares, sum_products = 0.0, 0.0, 0.0, 0.0, 0.0
    sum_ages, rise, rises = 0.0, 0.0, 0.0
    for back in range(1, min(bins, WEEK_BINS) + 1):
        past = int(days.bin) - back
        actual, usual = days.means[past % BINS], calendar.usual_in(days, past)
        if actual == EMPTY or usual == EMPTY:
            continue
        before = days.means[(past - bins) % BINS]
        if before != EMPTY:
            rise, rises = rise + actual - before, rises + 1.0
        was, became = usual - baseline, actual - level
        count, sum_usual, sum_actual = count + 1.0, sum_usual + was, sum_actual + became
        sum_squares, sum_products = sum_squares + square(was), sum_products + was * became
        sum_ages += back / DAY_BINS
    if not count:
        return 1.0, level - baseline, 0.0
    usual, actual, prior = sum_usual / count, sum_actual / count, square(GAIN_PRIOR * error / 4.0)
    ratio = level / baseline if level * baseline > 0.0 or (baseline and not level) else 1.0
    covariance, variance = (
        sum_products / count - usual * actual,
        sum_squares / count - square(usual),
    )
    gain = clamp((covariance + prior * min(ratio, 1.0)) / (abs(variance) + prior + TINY), 0.0, 1e6)
    slope = 0.0
    if is_growing and rises:
        gain, slope = 1.0, rise / rises * DAY_BINS / bins - days.trend.slope
    return gain, level + actual - gain * (baseline + usual) + slope * sum_ages / count, slope


@inline
def _rewrite(days: Calendar, bins: int, gain: float, shift: float, slope: float) -> None:
    """The past before the last bins, as if the field had always been as it now is."""
    for back in range(bins + 1, BINS):
        place = (int(days.bin) - back) % BINS
        if days.means[place] != EMPTY:
            mean = gain * days.means[place] + shift - slope * back / DAY_BINS
            days.means[place] = calendar.stored(mean)
    trend.move(days.trend, gain, shift, gain * days.trend.slope + slope)


@inline
def amend(numbers: Numbers, now: Moment, seconds: float) -> None:
    """The bin just closed was trouble, so far for so many seconds. Has it become a routine?

    It has if it was like this on the last two days or weeks too, or on the last one if there was
    none before it.
    """
    days = numbers.rhythm.calendar
    present = int(days.bin)
    actual, usual = days.means[present % BINS], days.at
    usual = numbers.excursion.baseline if usual == EMPTY else usual
    reach = LIKE * abs(actual - usual)
    for stride in (DAY_BINS, WEEK_BINS):
        last, before = (present - stride) % BINS, (present - 2 * stride) % BINS
        is_again = days.troubled[last] and abs(days.means[last] - actual) < reach
        is_third = days.troubled[before] and abs(days.means[before] - actual) < reach
        is_routine = is_again and (is_third or days.means[before] == EMPTY)
        if not is_routine or seconds >= stride * calendar.BIN_SECONDS:
            continue
        is_jump = is_third and numbers.excursion.is_noted
        if is_jump and jobs.was_brief(numbers.schedule, stride * calendar.BIN_SECONDS, now):
            return  # It is about to be a job, of which the calendar keeps no trace.
        _keep_former(numbers, now, actual - usual)
        for back in range(0, BINS - 1, stride):
            place = (present - back) % BINS
            mean = days.means[place]
            if days.troubled[place] and abs(mean - actual) < reach:
                days.troubled[place] = False
            elif mean != EMPTY and abs(mean - usual) < reach:
                days.means[place] = actual
            else:
                continue
            trend.amend(days.trend, back // DAY_BINS, actual - usual, clamp(now.day, 1.0, DAY_BINS))
        clear(numbers.normal.motion)
        return
