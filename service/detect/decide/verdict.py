"""The decide stage for one field: its surprise and reason, and the move of its episode."""

import math

from colonnade.kernels.jit import inline
from colonnade.service.detect import signals
from colonnade.service.detect.arithmetic import clamp, nearer_zero, outside, sign, square
from colonnade.service.detect.decide import bars, episode
from colonnade.service.detect.decide.score import (
    CERTAIN,
    MOST_SURPRISE,
    PAGING,
    rank_of,
    short_of_paging,
    side_of,
)
from colonnade.service.detect.expect import jobs, noise
from colonnade.service.detect.expect.expectation import error_at
from colonnade.service.detect.field import Field, Numbers
from colonnade.service.detect.intake.clock import Moment, points_in
from colonnade.service.detect.intake.sample import Sample
from colonnade.service.detect.measure import excursion, number
from colonnade.service.detect.options import Options, is_warm, least_change
from colonnade.service.detect.reading import Reading
from colonnade.service.types.points import ABOVE, BELOW, OUT_OF_RANGE, SHIFT, SPIKE, TREND

HOLD = 0.6  # Trouble that is not of the level lasts while its surprise is over this.
MOST_OUTAGE = 2.0  # In bars. After that, an outage's size gives its surprise.
MOST_STUCK = 6.0  # In bars.
LOW_COUNT = 10.0  # A rise from a count under this is also judged by Poisson's law,
COUNT_BAR = 4.0  # by which this many deviations alert.
FIRST_COUNT = 1.2  # The surprise of a count's first rise, however small.
SUDDEN = 0.5  # Trouble is sudden if one miss is this share of its distance from the course.
SPIKE_POINTS = 3.0  # Sudden trouble that lasts longer is a shift.
RAMP_POINTS = 4.0  # A jump so few points before trouble was the start of it.
CREEP_HOURS = 0.5  # Trouble is a trend if it has come on over this long,
CREEP_POINTS = 12.0  # and this many points,
CREEP_ERRORS = 3.0  # and this far, or if it has since grown
CREEP_GROWTHS = 8.0  # this many times.
WANDER_ERRORS = 1.0  # Lasting trouble is measured in usual errors plus this many wanders.
UNTOLD = 1.5  # Trouble may yet pass `min_change` until it is this many times as deep.


@inline
def weigh(field: Field, options: Options, sample: Sample, reading: Reading, fields: float) -> None:
    """Fills in the verdict's surprises. An outage must last `fields` times as long as alone."""
    numbers, verdict, now = field.numbers, reading.verdict, sample.now
    trip, age = numbers.excursion, numbers.age if reading.is_number else field.points
    is_away = trip.is_trouble and not reading.is_back and not reading.is_former
    is_ready = is_warm(options, field.points, field.seconds)
    is_ready = is_ready and (number.is_known(numbers, now) or not reading.is_number)
    young = bars.youth(age, number.maturity(age, now))
    most, lead, fresh = 0.0, signals.MISS, 0.0
    for signal in range(signals.COUNT):
        size = abs(reading.sizes[signal])
        if not size or options.removed >> signal & 1:
            continue
        if signal < signals.BARRED:
            size = bars.over(numbers.normal.bars[signal], signals.BARS[signal], size, young)
        if signal == signals.OUTAGE:
            size = PAGING * min(size / fields, MOST_OUTAGE) if size > fields and is_ready else 0.0
            verdict.outage = size
        elif signal == signals.STUCK:
            size = min(size, MOST_STUCK)
        elif signals.NEVER_PAGE >> signal & 1:
            size = short_of_paging(size)
        if size > most and (is_ready or signal == signals.KNOWN_RANGE):
            most, lead = min(size, MOST_SURPRISE), signal
        fresh = size if signal == signals.MISS else fresh
    if signals.OF_LEVEL >> lead & 1 and most > verdict.outage:
        most = max(min(most, _most_believed(numbers, sample.value, reading)), verdict.outage)
    verdict.signal, verdict.surprise, verdict.lasting = lead, most, 0.0
    verdict.side = ABOVE | BELOW
    if signals.OF_LEVEL >> lead & 1 or lead in (signals.PARTNER, signals.MISSED_JOB):
        verdict.side = side_of(reading.sizes[lead])
    if is_away:
        verdict.surprise = min(fresh, most)
        verdict.lasting = max(max(most, _of_depth(numbers, now, sample.value, young)), 1.0)
        verdict.side = side_of(nearer_zero(trip.depth, sample.value - trip.baseline) or trip.depth)
    elif field.episode.points and most > HOLD and not signals.OF_LEVEL >> lead & 1:
        verdict.surprise, verdict.lasting = 0.0, max(most, 1.0)
    if lead == signals.KNOWN_RANGE:
        verdict.side = side_of(reading.sizes[lead])
    verdict.rank = rank_of(reading.shape, reading.novelty)


@inline
def _most_believed(numbers: Numbers, value: float, reading: Reading) -> float:
    """The limits that the kind of a field, and of its move, put on a surprise at its level."""
    normal, ahead, trip = numbers.normal, reading.ahead, numbers.excursion
    level = trip.baseline if trip.is_trouble else min(ahead.predicted, normal.levels.mean)
    if noise.is_count(normal.noise) and level < LOW_COUNT and value >= level:
        # Anscombe's root evens out Poisson noise.
        deviations = 2.0 * (math.sqrt(value + 0.375) - math.sqrt(max(level, 0.0) + 0.375))
        first = 0.0 if normal.noise.moves or value == level else FIRST_COUNT
        return max(square(min(deviations / COUNT_BAR, 1e3)), first)
    is_scaleless = normal.noise.moves <= noise.KNOWN_MOVES and abs(level) < ahead.error
    is_sudden = trip.is_sudden if trip.is_trouble else _is_sudden(value, reading)
    is_seen = not outside(value, normal.levels.values.low, normal.levels.values.high)
    # Zero gives no sense of scale, and a slow move among usual values may be a holiday.
    return short_of_paging(CERTAIN) if is_scaleless or (is_seen and not is_sudden) else math.inf


@inline
def _of_depth(numbers: Numbers, now: Moment, value: float, young: tuple[float, float]) -> float:
    trip, normal = numbers.excursion, numbers.normal
    gain, error = error_at(normal.noise, now, trip.baseline)
    size = abs(excursion.distance(trip, value)) / (
        error + WANDER_ERRORS * gain * normal.levels.wander
    )
    size = bars.over(normal.bars[signals.MISS], signals.BARS[signals.MISS], size, young)
    is_seen = not outside(value, normal.levels.values.low, normal.levels.values.high)
    is_scaleless = normal.noise.moves <= noise.KNOWN_MOVES and abs(trip.baseline) < error
    is_mild = is_scaleless or (is_seen and not trip.is_sudden)
    return short_of_paging(size) if is_mild else min(size, MOST_SURPRISE)


@inline
def _is_sudden(value: float, reading: Reading) -> bool:
    ahead = reading.ahead
    miss, away = value - ahead.predicted, value - ahead.course
    is_out = abs(reading.miss) > noise.BAND_ERRORS
    return is_out and (abs(miss) > SUDDEN * abs(away) or miss * away < 0.0)


@inline
def settle(field: Field, options: Options, sample: Sample, reading: Reading, is_new: bool) -> None:
    """Moves the episode, and completes the verdict. `is_new` says that the surprise is trouble."""
    numbers, verdict, own, now = field.numbers, reading.verdict, field.episode, sample.now
    trip = numbers.excursion
    reading.is_trouble, verdict.is_accepted = is_new or verdict.lasting > 0.0, False
    is_away = trip.is_trouble and not reading.is_back and not reading.is_former
    reading.leaves = is_new and not is_away and _is_of_level(sample, reading)
    reading.is_sudden = trip.is_sudden
    if not is_away:
        reading.is_sudden = reading.is_number and _is_sudden(sample.value, reading)
        reading.baseline = _baseline(numbers, sample.value, reading)
    else:
        reading.baseline = trip.baseline
    verdict.reason = _reason(numbers, now, sample.value, reading, is_away)
    if reading.is_trouble and not own.points:
        episode.begin(own, now, field.seconds)
    if reading.is_trouble:
        episode.go_on(own, now)
        is_untold = abs(trip.depth) < UNTOLD * least_change(options, trip.baseline)
        is_fixed = not options.learning or reading.sizes[signals.KNOWN_RANGE] != 0.0
        stalled = trip.stalled if is_away else math.inf
        verdict.is_accepted = not is_fixed and episode.has_lasted(own, stalled, is_untold)
    if verdict.is_accepted:
        reading.is_trouble, verdict.surprise, verdict.lasting = False, 0.0, 0.0
    _tell(numbers, options, sample, reading, is_away or reading.leaves)


@inline
def _is_of_level(sample: Sample, reading: Reading) -> bool:
    signal = reading.verdict.signal
    is_idle = signal == signals.STUCK and not sample.value and reading.ahead.low > 0.0
    is_jump = abs(reading.miss) > excursion.JUMP and signal == signals.KNOWN_RANGE
    return reading.is_number and (signals.OF_LEVEL >> signal & 1 == 1 or is_idle or is_jump)


@inline
def _baseline(numbers: Numbers, value: float, reading: Reading) -> float:
    """Where the field would be, if this point begins trouble at its level."""
    trip, ahead, signal = numbers.excursion, reading.ahead, reading.verdict.signal
    if not reading.leaves:
        return ahead.predicted
    is_same_way = (value - trip.baseline) * trip.depth > 0.0 and not reading.is_back
    if trip.points and is_same_way and (trip.points <= RAMP_POINTS or signal == signals.OUTAGE):
        reading.is_sudden = True
        return trip.baseline
    if reading.is_sudden:
        return ahead.predicted
    if signal == signals.SURGE:
        return numbers.averages.recent + (0.0 if math.isnan(ahead.usual) else ahead.usual)
    if signal == signals.OUTAGE and math.isnan(ahead.usual):
        return numbers.outage.level
    reading.is_creeping = (value - ahead.course) * sign(reading.sizes[signal]) > 0.0
    reading.is_creeping = reading.is_creeping or signal == signals.STUCK
    return ahead.course if reading.is_creeping else numbers.normal.levels.mean


@inline
def _reason(numbers: Numbers, now: Moment, value: float, reading: Reading, is_away: bool) -> int:
    """Any of several signals may notice one fault, so a level's reason is by how it moved."""
    trip, ahead, signal = numbers.excursion, reading.ahead, reading.verdict.signal
    if signal == signals.KNOWN_RANGE:
        return OUT_OF_RANGE
    if is_away and trip.is_sudden:
        return SPIKE if trip.points <= SPIKE_POINTS else SHIFT
    if is_away:
        return (
            TREND
            if trip.growths >= CREEP_GROWTHS and not trip.stalled > now.cadence * trip.points / 4.0
            else SHIFT
        )
    if not signals.OF_LEVEL >> signal & 1:
        return signals.REASONS[signal]
    if reading.is_sudden or signal == signals.MISS:
        return SHIFT if trip.points > SPIKE_POINTS and signal == signals.OUTAGE else SPIKE
    is_slow = numbers.averages.drifted >= points_in(now, CREEP_HOURS, CREEP_POINTS, math.inf)
    is_far = abs(ahead.predicted - ahead.course) > CREEP_ERRORS * ahead.error
    if is_slow and not trip.points and (is_far or signal == signals.CREEP):
        return TREND
    is_lone = abs(reading.miss) > noise.BAND_ERRORS / 2.0 and not is_far
    if signal in (signals.OUTLIER, signals.RANGE) and is_lone:
        return SPIKE
    return OUT_OF_RANGE if signal == signals.RANGE else SHIFT


@inline
def _tell(
    numbers: Numbers, options: Options, sample: Sample, reading: Reading, is_away: bool
) -> None:
    """The value that was expected and its band, in the units in which the value came."""
    verdict, ahead, errors = reading.verdict, reading.ahead, numbers.normal.noise
    if not reading.is_number:
        verdict.value = verdict.expected = verdict.lower = verdict.upper = math.nan
        return
    expected, error = ahead.predicted, ahead.error
    if is_away:
        expected, error = reading.baseline, error_at(errors, sample.now, reading.baseline)[1]
    if verdict.signal == signals.MISSED_JOB:
        expected += reading.missed_job
    lower, upper = noise.band(errors, expected, error)
    lower, upper = (
        lower + jobs.LIKE * min(reading.job, 0.0),
        upper + jobs.LIKE * max(reading.job, 0.0),
    )
    low, high = limits(numbers)
    expected = clamp(expected + reading.job, low, high)
    lower, upper = clamp(lower, low, expected), max(upper, expected)
    base, units = sample.base, sample.units
    verdict.value = base + units * sample.value
    verdict.expected = clamp(base + units * expected, options.low, options.high)
    verdict.lower = clamp(base + units * lower, options.low, verdict.expected)
    verdict.upper = clamp(base + units * upper, verdict.expected, options.high)


@inline
def limits(numbers: Numbers) -> tuple[float, float]:
    """A field that has never crossed zero cannot, nor can a share that has stopped at 1 or 100."""
    top, is_signed = numbers.normal.levels.values.high, numbers.normal.noise.negative
    high = 0.0 if is_signed and top <= 0.0 else math.inf
    if not is_signed and top <= 100.0:
        high = 1.0 if top <= 1.0 and numbers.normal.noise.fractional else 100.0
    return -math.inf if is_signed else 0.0, high
