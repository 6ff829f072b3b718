"""The learn stage for a number. It takes a healthy value, or else what was expected."""

import math

from colonnade.kernels.jit import inline
from colonnade.service.detect import signals
from colonnade.service.detect.arithmetic import clamp
from colonnade.service.detect.decide import bars, episode
from colonnade.service.detect.expect import calendar, jobs, noise, predictor, rhythm
from colonnade.service.detect.field import Field, Numbers
from colonnade.service.detect.intake.clock import Moment
from colonnade.service.detect.learn import revision
from colonnade.service.detect.measure import excursion, levels, number, outage, ranges, stillness
from colonnade.service.detect.options import Options, is_warm
from colonnade.service.detect.reading import Expectation, Reading

RETURNED = 0.5  # A move that misses by under this share of its size was a return.
SLIPPED_POINTS = 4.0
FIRST_JUMP = 16.0  # The points that a field needs before it can jump.
JOB_EPISODES = 3.5  # Trouble that comes oftener than episodes count must first have come so often.


@inline
def learn_number(
    field: Field, options: Options, now: Moment, value: float, reading: Reading
) -> None:
    numbers, ahead = field.numbers, reading.ahead
    taken = ahead.predicted
    if not reading.is_excused:
        _keep_excursion(field, options, now, value, reading)
        if options.learning and not reading.is_forgotten:
            is_grown = is_warm(options, field.points, field.seconds)
            _teach(numbers, now, value, reading, is_grown)
        if numbers.excursion.is_trouble:
            taken = numbers.excursion.baseline
        elif options.learning or math.isnan(ahead.usual):
            taken = levels.winsorise(numbers.normal.levels, value)
        _follow(numbers, ahead, value)
        numbers.last = value
    is_stuck = reading.is_trouble and reading.verdict.signal == signals.STUCK
    is_trouble = numbers.excursion.is_trouble or is_stuck or not options.learning
    actual = taken if reading.is_excused or not options.learning else value
    calendar.record_value(numbers.rhythm.calendar, now, actual, taken, is_trouble)
    # A period's phase may have slipped, and only the values can set it right.
    seen, is_brief = numbers.normal.levels.values, field.episode.points <= SLIPPED_POINTS
    is_away, is_seen = numbers.excursion.is_trouble, seen.low <= value <= seen.high
    if is_away and is_brief and is_seen:
        taken = value
    elif ahead.source >= rhythm.SHORT and (is_away or (reading.is_forgotten and not is_seen)):
        taken = ahead.usual  # Not the baseline, which follows the period and would feed itself.
    rhythm.remember(numbers.rhythm, taken, not is_trouble)


@inline
def _keep_excursion(
    field: Field, options: Options, now: Moment, value: float, reading: Reading
) -> None:
    """Ends and begins excursions. Each jump is noted, since several like it may be a job."""
    numbers, ahead = field.numbers, reading.ahead
    trip, schedule = numbers.excursion, numbers.schedule
    trip.healing = max(trip.healing - 1.0, 0.0)
    if trip.points and (reading.is_back or excursion.is_stale(trip, now)):
        if trip.is_noted and reading.is_back:
            is_doubted = trip.is_trouble and field.episode.count < JOB_EPISODES
            if jobs.find_job(schedule, now, episode.apart(field.seconds) if is_doubted else 0.0):
                _erase_runs(numbers)
        is_long = trip.points > numbers.rhythm.short.period
        if trip.is_trouble and is_long and ahead.source >= rhythm.SHORT:
            rhythm.lose_phase(numbers.rhythm)
        trip.healing = excursion.HEALING_POINTS if trip.is_trouble else 0.0
        trip.points, trip.is_trouble = 0.0, False
    elif trip.points and trip.is_noted:
        jobs.extend_jump(schedule, now, value - trip.origin)
    is_jump = abs(reading.miss) > excursion.JUMP and numbers.age > FIRST_JUMP
    is_same = trip.points > 0.0 and reading.baseline == trip.baseline
    if (reading.leaves and not is_same) or (is_jump and not trip.points):
        if reading.leaves and reading.is_creeping and options.learning:
            reading.baseline += revision.undo(numbers, now, ahead)
        excursion.leave(trip, ahead, value, reading.baseline, numbers.predictor.level)
        trip.is_sudden = reading.is_sudden or not reading.leaves
        trip.is_noted = trip.is_sudden and options.learning
        if trip.is_noted:
            jobs.note_jump(schedule, now, value - reading.baseline)
    trip.is_trouble = trip.is_trouble or reading.leaves


@inline
def _erase_runs(numbers: Numbers) -> None:
    """The calendar has learned a new job's first runs, and would go on expecting a blur of them."""
    for index in range(jobs.JUMPS):
        run = numbers.schedule.jumps[index]
        if jobs.is_like_latest(numbers.schedule, run):
            calendar.erase(numbers.rhythm.calendar, run.start, run.start + run.duration)


@inline
def _teach(numbers: Numbers, now: Moment, value: float, reading: Reading, is_grown: bool) -> None:
    normal, ahead = numbers.normal, reading.ahead
    numbers.age += 1.0
    noise.note_kind(normal.noise, value)
    noise.learn_band(normal.noise, numbers.age, reading.miss)
    _teach_error(numbers, now, ahead, value)
    clipped = levels.winsorise(normal.levels, value) if is_grown else value
    by_calendar = ahead.by_calendar + normal.levels.offsets[rhythm.CALENDAR]
    by_rhythms = by_calendar, ahead.by_short, ahead.by_long
    rhythm.compare(numbers.rhythm, numbers.age, clipped, normal.levels.mean, by_rhythms)
    if not (numbers.outage.run or (now.timed and math.isnan(ahead.usual))):
        normal.idle = outage.learn_idle(normal.idle, numbers.age, value, ahead.low, ahead.error)
    levels.learn(normal.levels, numbers.averages, now, ahead, clipped, ahead.error)
    has_moved, quick = value != numbers.last, numbers.averages.quick
    levels.learn_ranges(normal.levels, now, value, quick, has_moved, is_grown)
    stillness.learn(normal.motion, numbers.stillness, now.day)
    if normal.noise.moves > noise.KNOWN_MOVES or number.is_known(numbers, now):
        slow = bars.slow_spans(numbers.age, now.day)
        for signal in range(signals.BARRED):
            size = abs(reading.sizes[signal])
            spans = slow if signal in (signals.UNSEASONAL, signals.CREEP) else bars.QUICK_SPANS
            bars.learn(normal.bars[signal], signals.BARS[signal], size, spans, numbers.age, now.day)
    revision.check(numbers, now, ahead)


@inline
def _teach_error(numbers: Numbers, now: Moment, ahead: Expectation, value: float) -> None:
    errors, miss = numbers.normal.noise, abs(value - ahead.predicted)
    if value == numbers.last or not miss:
        return
    is_return = miss < RETURNED * abs(value - numbers.last)
    if is_return and ranges.is_sparse(numbers) and errors.moves > noise.KNOWN_MOVES:
        return  # The end of a blip would halve the size of a usual one.
    most = noise.most_miss(errors, ahead.error)
    noise.learn_error(errors, now, ahead.predicted, min(miss, most), ahead.gain)
    predictor.compare(numbers.predictor, errors.moves, value, ahead.usual, most)


@inline
def _follow(numbers: Numbers, ahead: Expectation, value: float) -> None:
    """The prediction follows a jump only if it holds for a second point."""
    own, trip, miss = numbers.predictor, numbers.excursion, value - ahead.predicted
    most = excursion.JUMP * (max(ahead.error, trip.unrest) if trip.is_trouble else ahead.error)
    if numbers.normal.noise.moves <= 1.0 and not trip.points:
        most = math.inf
    if abs(miss) > most and miss * own.jumped > 0.0:
        predictor.restart(own, value, ahead.usual)
        return
    own.jumped = miss if abs(miss) > most else 0.0
    predictor.follow(own, numbers.age, ahead.predicted + clamp(miss, -most, most), ahead.usual)
