"""How surprising one field's value is: its largest statistic, over that signal's bar."""

import math

from colonnade.kernels.jit import inline
from colonnade.service.detect import signals
from colonnade.service.detect.arithmetic import (
    clamp,
    nearer_zero,
    outside,
    square,
)
from colonnade.service.detect.decide import bars
from colonnade.service.detect.decide.score import (
    CERTAIN,
    MOST_SURPRISE,
    NOTABLE,
    PAGING,
    rank_of,
    short_of_paging,
    side_of,
)
from colonnade.service.detect.expect import noise, rhythm
from colonnade.service.detect.expect.expectation import error_at
from colonnade.service.detect.field import Field, Numbers
from colonnade.service.detect.intake.clock import Moment
from colonnade.service.detect.intake.sample import Sample
from colonnade.service.detect.measure import excursion, number
from colonnade.service.detect.options import Options, is_warm
from colonnade.service.detect.reading import Expectation, Reading
from colonnade.service.detect.recall.score import is_waveform
from colonnade.service.types.points import ABOVE, BELOW

HOLD = 0.6  # Trouble that is not of the level lasts while its surprise is over this.
SHAPE_SUPPORT = 0.15  # The weights of recall and the model in their support for a surprise.
NOVELTY_SUPPORT = 0.1
MOST_SUPPORT = 0.3  # Full support adds this share,
USUAL_SUPPORT = 0.15  # counted from this much.
WAVEFORM_DEVIATIONS = 5.0  # In a waveform, a level counts in full if recall finds it this odd,
WAVEFORM_LEAST = 0.35  # and otherwise for as little as this.
MOST_OUTAGE = 2.0  # In bars. After that, an outage's size gives its surprise.
MOST_STUCK = 6.0  # In bars.
LOW_COUNT = 10.0  # A rise from a count under this is also judged by Poisson's law,
COUNT_BAR = 4.0  # by which this many deviations alert.
FIRST_COUNT = 1.2  # The surprise of a count's first rise, however small.
SUDDEN = 0.5  # Trouble is sudden if one miss is this share of its distance from the course.
GROSS = 1.7  # A jump by this ratio cannot be the level's own wandering,
HELD = 1.5  # and counts this many times once it has held
HELD_POINTS = 3.0  # for so many points.


@inline
def weigh(
    field: Field, options: Options, sample: Sample, reading: Reading, patience: float
) -> None:
    """Fills in the verdict's surprises. An outage must last `patience` times as long as usual."""
    numbers, verdict, now = field.numbers, reading.verdict, sample.now
    age = numbers.age if reading.is_number else field.points
    young = bars.youth(age, number.maturity(age, now))
    is_ready = is_warm(options, field.points, field.seconds)
    if is_ready and (number.is_known(numbers, now) or not reading.is_number):
        fresh = _find_largest(numbers, options, reading, young, patience)
        if verdict.surprise > verdict.outage:
            verdict.surprise = max(_believed(field, now, sample.value, reading), verdict.outage)
    else:
        fresh = 0.0
    if reading.sizes[signals.KNOWN_RANGE]:
        verdict.surprise, verdict.signal = max(verdict.surprise, CERTAIN), signals.KNOWN_RANGE
    most, lead, trip = verdict.surprise, verdict.signal, numbers.excursion
    verdict.rank, verdict.side = rank_of(reading.shape, reading.novelty), ABOVE | BELOW
    if signals.SIDED >> lead & 1:
        verdict.side = side_of(reading.sizes[lead])
    if is_away(numbers, reading):
        depth = _of_depth(numbers, now, reading.ahead, sample.value, young)
        depth = min(depth, _most_believed(numbers, now, sample.value, reading))
        verdict.surprise, verdict.lasting = min(fresh, most), max(max(most, depth), 1.0)
        away = nearer_zero(trip.depth, sample.value - trip.baseline) or trip.depth
        verdict.side = verdict.side if lead == signals.KNOWN_RANGE else side_of(away)
    elif field.episode.points and most > HOLD and not signals.OF_LEVEL >> lead & 1:
        verdict.surprise, verdict.lasting = 0.0, max(most, 1.0)


@inline
def is_away(numbers: Numbers, reading: Reading) -> bool:
    """Whether trouble at the level goes on through this point."""
    return numbers.excursion.is_trouble and not reading.is_back and not reading.is_former


@inline
def _find_largest(
    numbers: Numbers,
    options: Options,
    reading: Reading,
    young: tuple[float, float],
    patience: float,
) -> float:
    """Leaves it in the verdict, and gives the surprise of the miss."""
    verdict, of_miss = reading.verdict, 0.0
    for signal in range(signals.KNOWN_RANGE):
        size = abs(reading.sizes[signal])
        if not size or options.removed >> signal & 1:
            continue
        if signal < signals.BARRED:
            size = bars.over(numbers.normal.bars[signal], signals.BARS[signal], size, young)
        if signal == signals.MISS:
            of_miss = size
        elif signal == signals.OUTAGE:
            size = PAGING * min(size / patience, MOST_OUTAGE) if size > patience else 0.0
            verdict.outage = size
        elif signal == signals.STUCK:
            size = min(size, MOST_STUCK)
        elif signals.NEVER_PAGE >> signal & 1:
            size = short_of_paging(size)
        if size > verdict.surprise:
            verdict.surprise, verdict.signal = min(size, MOST_SURPRISE), signal
    return of_miss


@inline
def _believed(field: Field, now: Moment, value: float, reading: Reading) -> float:
    """The largest surprise counts for more if recall and the model find the point odd too."""
    surprise, is_level = reading.verdict.surprise, signals.OF_LEVEL >> reading.verdict.signal & 1
    if is_level:
        surprise = min(surprise, _most_believed(field.numbers, now, value, reading))
    odd = SHAPE_SUPPORT * reading.shape + NOVELTY_SUPPORT * reading.novelty
    surprise *= 1.0 + MOST_SUPPORT * (odd / (1.0 + abs(odd)) - USUAL_SUPPORT)
    # Recall leaves the level out, so it cannot speak against a leak, or against the calendar.
    signal, record = reading.verdict.signal, field.numbers.normal.levels.record
    if signal == signals.CREEP and now.timed:
        is_unseen = record * reading.sizes[signal] > 0.0
    else:
        is_unseen = reading.ahead.source == rhythm.CALENDAR
    if is_level and not is_unseen and surprise > NOTABLE and is_waveform(field.shape):
        surprise *= clamp(reading.shape / WAVEFORM_DEVIATIONS, WAVEFORM_LEAST, 1.0)
    return surprise


@inline
def _most_believed(numbers: Numbers, now: Moment, value: float, reading: Reading) -> float:
    """The limits that the kind of a field, and of its move, put on a surprise at its level."""
    normal, ahead, trip = numbers.normal, reading.ahead, numbers.excursion
    level = trip.baseline if trip.is_trouble else min(ahead.predicted, normal.levels.mean)
    if noise.is_count(normal.noise) and level < LOW_COUNT and value >= level - 0.5:
        # Anscombe's root evens out Poisson noise.
        deviations = 2.0 * (math.sqrt(value + 0.375) - math.sqrt(max(level, 0.0) + 0.375))
        first = 0.0 if normal.noise.moves or value < level + 0.5 else FIRST_COUNT
        return max(square(min(deviations / COUNT_BAR, 1e3)), first)
    # Zero gives no sense of scale.
    is_scaleless = normal.noise.moves <= noise.KNOWN_MOVES and abs(level) < ahead.error
    was_sudden = (trip.is_trouble and trip.is_sudden) or is_sudden(value, reading)
    # A slow move may be the first morning, or among usual values the first day off.
    is_seen = not outside(value, normal.levels.values.low, normal.levels.values.high)
    is_first_day = now.timed and math.isnan(ahead.by_calendar) and numbers.age < now.day
    is_new_day = is_first_day or (is_seen and numbers.rhythm.calendar.is_new_day)
    may_be_routine = is_new_day and not was_sudden
    return short_of_paging(CERTAIN) if is_scaleless or may_be_routine else math.inf


@inline
def _of_depth(
    numbers: Numbers, now: Moment, ahead: Expectation, value: float, young: tuple[float, float]
) -> float:
    trip, normal = numbers.excursion, numbers.normal
    gain, error = error_at(normal.noise, now, trip.baseline)
    spread = error + gain * normal.levels.wander
    low, high = min(value, trip.baseline), max(value, trip.baseline)
    if trip.is_sudden and trip.points >= HELD_POINTS and 0.0 <= GROSS * low < high:
        spread = error / HELD
    size = abs(excursion.distance(trip, ahead, value)) / spread
    size = bars.over(normal.bars[signals.MISS], signals.BARS[signals.MISS], size, young)
    return min(size, MOST_SURPRISE)


@inline
def is_sudden(value: float, reading: Reading) -> bool:
    ahead = reading.ahead
    miss, away = value - ahead.predicted, value - ahead.course
    is_out = abs(reading.miss) > noise.BAND_ERRORS
    # Without a rhythm the course is only a mean, which any slope leaves behind.
    is_clear = math.isnan(ahead.usual) and abs(reading.miss) > excursion.JUMP
    return is_out and (is_clear or abs(miss) > SUDDEN * abs(away) or miss * away < 0.0)
