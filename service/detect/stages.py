"""One value's way through the stages: expect, measure, decide, learn.

A stream of several fields takes each through `appraise`, decides among them, and then takes each
through `conclude`. All of this compiles for a GPU too.
"""

from colonnade.kernels.jit import inline
from colonnade.service.detect import signals
from colonnade.service.detect.arithmetic import outside, sign
from colonnade.service.detect.decide import episode, verdict
from colonnade.service.detect.expect import calendar, jobs, rhythm
from colonnade.service.detect.expect.expectation import expect
from colonnade.service.detect.field import Field
from colonnade.service.detect.htm import novelty, order
from colonnade.service.detect.intake.clock import is_weekend, watched
from colonnade.service.detect.intake.sample import Sample
from colonnade.service.detect.learn import revision
from colonnade.service.detect.learn.healthy import learn_number
from colonnade.service.detect.measure import levels, wild
from colonnade.service.detect.measure.number import measure_number
from colonnade.service.detect.options import Options, is_warm
from colonnade.service.detect.reading import Reading
from colonnade.service.detect.recall import score as shape
from colonnade.service.detect.records import Record, clear

STEEP = 4.0  # In usual errors a day.
AFTER_EVENT = 200.0  # Points in which recall and the model still see trouble or a job.
AFTER_GAP = 5.0  # Those in which the model finds its place after a missed point,
AFTER_RESET = 24.0  # or after a long gap,
RECALL_AFTER_GAP = 400.0  # and in which recall lacks the stretches around either.
AFTER_CHANGE = 600.0  # Those in which they learn a new normal.


@inline
def appraise_number(
    field: Field, options: Options, sample: Sample, found: Record, reading: Reading
) -> None:
    """Expects and measures. `found` is recall's result."""
    numbers, now, value = field.numbers, sample.now, sample.value
    clear(reading)
    reading.is_number = True
    _pass_time(field, options, sample, reading)
    expect(numbers, now, reading.ahead)
    if reading.ahead.source != numbers.rhythm.source:
        revision.change_rhythm(numbers, reading.ahead)
    if not is_warm(options, field.points, field.seconds):
        width = levels.width(numbers.normal.levels.values)
        error = reading.ahead.error
        reading.is_wild = wild.is_wild(numbers.wild, value, numbers.age, error, width)
    reading.is_excused = reading.is_wild
    if not reading.is_wild:
        measure_number(numbers, now, value, reading)
    as_given = sample.base + sample.units * value
    reading.sizes[signals.KNOWN_RANGE] = sign(outside(as_given, options.low, options.high))
    if not options.removed >> signals.RECALL & 1:
        reading.shape = shape.measure(field.shape, found)
        reading.verdict.ago = field.shape.ago


@inline
def appraise_order(
    field: Field, options: Options, sample: Sample, value: float, raw: float, reading: Reading
) -> None:
    """What recall and the model say. `value` is NaN unless the model sees that number alone."""
    if not options.removed & signals.NOVELTY_BIT:
        reading.novelty = novelty.measure(field.novelty, raw)
    was_loop = field.order.regularity.is_loop
    reading.raw, broken = raw, order.measure(field.order, value, raw)
    if field.order.regularity.is_loop != was_loop:
        rest(field, AFTER_EVENT, 0.0)  # The encoder changes its bits.
    if reading.is_excused or field.numbers.excursion.is_trouble:
        rest(field, AFTER_EVENT, AFTER_EVENT)
    elif not sample.is_joined:
        rest(field, AFTER_RESET if sample.now.resumed else AFTER_GAP, RECALL_AFTER_GAP)
    field.model_rest, field.recall_rest = (
        max(field.model_rest - 1.0, 0.0),
        max(field.recall_rest - 1.0, 0.0),
    )
    if not field.model_rest:
        reading.sizes[signals.ORDER] = broken
    # Recall may hold no weekend, and never would if each were trouble.
    is_day_off = reading.ahead.has_day and sample.now.timed and is_weekend(sample.now.local)
    is_day_off = is_day_off and calendar.has_quiet_weekends(field.numbers.rhythm.calendar)
    if reading.is_number and not (field.recall_rest or reading.ahead.is_smooth or is_day_off):
        odd = field.shape.lasting_surprise if field.episode.points else field.shape.surprise
        reading.sizes[signals.RECALL] = odd


@inline
def rest(field: Field, model: float, recall: float) -> None:
    """For so many points, what they see has a known cause."""
    field.model_rest, field.recall_rest = (
        max(field.model_rest, model),
        max(field.recall_rest, recall),
    )


@inline
def _pass_time(field: Field, options: Options, sample: Sample, reading: Reading) -> None:
    numbers, now = field.numbers, sample.now
    days = numbers.rhythm.calendar
    if numbers.age < 1.0 or sample.switched or wild.outweighs(numbers.wild, numbers.age):
        # A total that has only now begun to rise has had a rate of zero, and that is its normal.
        age = numbers.age if sample.switched and field.episode.points else 0.0
        revision.start(numbers, 0.0 if age else sample.value)
        numbers.age = numbers.normal.levels.points = age
        if sample.switched:
            rest(field, AFTER_CHANGE, AFTER_CHANGE)
    if calendar.bin_of(now.local) != days.bin or not days.day_end:
        if days.count and calendar.close_bin(days, now) and options.learning:
            revision.amend(numbers, now, field.episode.seconds)
        slope = days.trend.slope
        calendar.open_bin(days, now)
        is_steep = abs(days.trend.slope) > STEEP * numbers.normal.noise.error and not slope
        if is_steep or (calendar.knows_week(days) and not days.has_known_week):
            # Until now the slope or the weekend was a departure, which made light of any other.
            days.has_known_week = days.has_known_week or not is_steep
            revision.forget_departures(numbers)
    if now.change:
        revision.change_cadence(numbers, now)
        rest(field, AFTER_CHANGE, AFTER_CHANGE)
    if now.local > numbers.former.until:
        numbers.former.until = 0.0
    rhythm.skip_missed(numbers.rhythm, now)
    reading.missed_job = jobs.overdue(numbers.schedule, now)


@inline
def conclude(
    field: Field, options: Options, sample: Sample, reading: Reading, is_new: bool
) -> None:
    """Moves the episode, and learns. `is_new` says that the field's surprise is trouble."""
    numbers, own, now = field.numbers, field.episode, sample.now
    verdict.settle(field, options, sample, reading, is_new)
    is_habit = episode.is_habit(own, abs(numbers.outage.run) > 1.0)
    reading.is_forgotten = reading.is_wild or (reading.is_trouble and not is_habit)
    if reading.verdict.is_accepted or reading.is_former or reading.sizes[signals.MISSED_JOB]:
        rest(field, AFTER_CHANGE, AFTER_CHANGE)
        clear(field.order)
    if reading.is_former:
        revision.go_back(numbers, now, sample.value)
    elif reading.is_number and reading.verdict.is_accepted:
        is_growing = episode.is_growing(own.seconds, numbers.excursion.stalled)
        revision.accept(numbers, now, sample.value, own.seconds, is_growing)
    elif reading.is_number:
        learn_number(field, options, now, sample.value, reading)
    if reading.is_forgotten:
        shape.note_trouble(field.shape)
    if own.points and not reading.is_trouble:
        episode.end(own)
    if not options.learning:
        return
    field.points, field.seconds = field.points + 1.0, field.seconds + watched(now)
    if not reading.is_forgotten:
        novelty.learn(field.novelty)
        order.learn(field.order)
        if reading.is_number:
            shape.learn(field.shape)
