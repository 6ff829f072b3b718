"""The compiled loops for one stream of named fields, on either side of its models."""

import math

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.jit import inline, jit
from colonnade.service.detect import signals, stages
from colonnade.service.detect.arithmetic import ewma
from colonnade.service.detect.decide import episode, joint, verdict
from colonnade.service.detect.htm import encoder
from colonnade.service.detect.htm.first_encoding import encode_first_label, widen_hour
from colonnade.service.detect.intake.sample import Sample, take_number, take_symbol
from colonnade.service.detect.measure import excursion, relations
from colonnade.service.detect.measure.labels import take_label
from colonnade.service.detect.options import Options, is_warm
from colonnade.service.detect.reading import Reading, Verdict
from colonnade.service.detect.recall.memory import FOUND
from colonnade.service.detect.recall.search import forget, search
from colonnade.service.detect.records import Record, assign, clear
from colonnade.service.detect.stream import Columns, NamedField, Stream, report
from colonnade.service.types.points import RELATION, SEQUENCE, Kind

READING, VERDICT = Reading.dtype, Verdict.dtype


@jit
def encode(
    fields: list[NamedField],
    options: list[Options],
    zones: NDArray[np.int64],
    timestamps: NDArray[np.int64],
    offsets: NDArray[np.int64],
    places: NDArray[np.int64],
    kinds: NDArray[np.uint8],
    values: NDArray[np.float64],
    steps: NDArray[np.int64],
    is_coded: bool,
    samples: list[Sample],
    inputs: NDArray[np.uint32],
) -> None:
    """Each row has an entry for every field that it has.

    `steps` gives each entry's row of `inputs`. The caller sets the bits of patterns, and those
    of numbers if they are coded by a learned encoder.
    """
    own, unused = options[0], np.zeros(inputs.shape[1], np.uint32)
    for row in range(len(timestamps)):
        for entry in range(offsets[row], offsets[row + 1]):
            intake, sample = fields[places[entry]].intake, samples[entry]
            bits, time, value = inputs[steps[entry]], timestamps[row], values[entry]
            if kinds[entry] == Kind.NUMBER:
                take_number(intake, own, zones, time, value, sample, unused if is_coded else bits)
            else:
                take_symbol(intake, own, zones, time, value, sample)
            is_old = fields[places[entry]].first_encoding
            if kinds[entry] == Kind.CATEGORY and is_old:
                encode_first_label(own.seed, value, bits)
            elif kinds[entry] == Kind.CATEGORY:
                encoder.encode_label(own.seed, value, bits)
            if sample.now.timed and (is_coded or kinds[entry] != Kind.NUMBER):
                encoder.encode_hour(sample.now.local, bits)
                if is_old:
                    widen_hour(sample.now.local, bits)


@jit
def set_bits(rows: NDArray[np.int64], bits: NDArray[np.int64], inputs: NDArray[np.uint32]) -> None:
    for index in range(len(rows)):
        encoder.set_bit(inputs[rows[index]], bits[index] % (32 * inputs.shape[1]))


@jit
def judge(
    streams: list[Stream],
    fields: Record,
    options: list[Options],
    timestamps: NDArray[np.int64],
    offsets: NDArray[np.int64],
    places: NDArray[np.int64],
    kinds: NDArray[np.uint8],
    samples: list[Sample],
    raw_scores: NDArray[np.float64],
    shares: NDArray[np.float64],
    mean_raw_score: NDArray[np.float64],
    columns: Columns,
) -> None:
    """The same rows, with a raw score for each entry."""
    stream, own, known = streams[0], options[0], 0
    scratch, found = np.zeros(len(fields), READING), np.zeros(1, FOUND)[0]
    joined, recent = np.zeros(1, VERDICT)[0], np.zeros(len(fields))
    while known < len(fields) and fields[known].judged:
        known += 1
    for row in range(len(timestamps)):
        first, stop, total = offsets[row], offsets[row + 1], 0.0
        readings, present = scratch[: stop - first], places[first:stop]
        for entry in range(first, stop):
            named, known = fields[places[entry]], max(known, places[entry] + 1)
            named.judged, total = True, total + raw_scores[entry]
            reading, sample, raw = readings[entry - first], samples[entry], raw_scores[entry]
            if kinds[entry] == Kind.NUMBER:
                search(named.recall, sample.value, sample.is_joined, found)
                stages.appraise_number(named.field, own, sample, found, reading)
                value = math.nan if stream.one_model else sample.value
                stages.appraise_order(named.field, own, sample, value, raw, reading)
            else:
                _appraise_symbol(named, own, kinds[entry], sample, raw, reading)
        mean_raw_score[row] = raw_scores[first] if stream.one_model else total / (stop - first)
        point = fields[:known], present, samples[first:stop], readings
        lead = _decide(stream, own, point, recent, shares[first:stop], joined)
        now = samples[first + lead].now
        report(stream, own, timestamps[row], now, joined, present[lead], columns, row)


@inline
def _appraise_symbol(
    named: NamedField, options: Options, kind: int, sample: Sample, raw: float, reading: Reading
) -> None:
    """A label or a pattern of bits."""
    clear(reading)
    if kind == Kind.CATEGORY:
        reading.sizes[signals.LABEL] = take_label(named.labels, sample.value, options.learning)
    stages.appraise_order(named.field, options, sample, math.nan, raw, reading)


# The stream's fields; and for those in one point, their places, samples and readings.
Point = tuple[Record, NDArray[np.int64], list[Sample], list[Reading]]


@inline
def _decide(
    stream: Stream,
    options: Options,
    point: Point,
    recent: Record,
    shares: NDArray[np.float64],
    joined: Verdict,
) -> int:
    """Concludes each field, and fills in the stream's verdict. Gives the entry that leads it."""
    fields, places, samples, readings = point
    own, now, discount = stream.joint, samples[0].now, joint.discount_for(len(fields))
    if len(fields) > 1:
        _relate(point)
    certain = lasting = rank = 0.0
    for index in range(len(places)):
        named, reading = fields[places[index]], readings[index]
        verdict.weigh(named.field, options, samples[index], reading, discount)
        surprise = 0.0 if reading.verdict.lasting else reading.verdict.surprise
        named.recent = ewma(named.recent, min(surprise, joint.MOST_SURPRISE), joint.SURPRISE_SPAN)
        recent[index], rank = named.recent, rank + reading.verdict.rank / len(places)
        certain = max(certain, joint.certain_surprise(reading))
    surprise, signal = readings[0].verdict.surprise, joint.LONE
    if len(fields) > 1:
        surprise, signal = joint.weigh(own, now, readings, recent, len(fields))
    if not is_warm(options, stream.learned, stream.seconds):
        surprise = 0.0
    if certain > surprise:
        surprise, signal = certain, joint.LONE
    is_joint = signal != joint.LONE and surprise > (joint.HOLD if own.episode.points else 1.0)
    top = 0.0
    for index in range(len(places)):
        shares[index] = joint.part_of(readings[index], signal, fields[places[index]].relation.swing)
        top = max(top, shares[index])

    is_accepted = False
    for index in range(len(places)):
        named, reading, sample = fields[places[index]], readings[index], samples[index]
        is_new = surprise >= 1.0 and joint.is_involved(reading, shares[index], top)
        stages.conclude(named.field, options, sample, reading, is_new)
        if reading.is_forgotten and reading.is_number:
            forget(named.recall, 0)
        if reading.verdict.is_accepted or reading.is_former:
            is_accepted = is_accepted or reading.verdict.is_accepted
            clear(named.relation)
        if named.field.numbers.excursion.is_trouble:  # Or its partner would seem to have left it.
            named.relation.quick = named.relation.centre = reading.baseline
        lasting = max(lasting, joint.lasting_surprise(reading, discount))
    if joint.move(own, options, now, is_joint):
        is_accepted, is_joint, surprise = True, False, 0.0
        for place in range(len(fields)):
            clear(fields[place].relation)
    if len(fields) > 1 and options.learning and (surprise < 1.0 or episode.is_habit(own.episode)):
        _learn(own, point, is_joint)

    lead = joint.share_out(readings, shares, surprise >= 1.0 or not lasting)
    assign(joined, readings[lead].verdict)
    joined.surprise, joined.lasting = surprise, max(lasting, 1.0 if is_joint else 0.0)
    if is_accepted and signal == joint.LONE:
        joined.surprise = min(surprise, readings[lead].verdict.surprise)
    joined.rank, joined.is_accepted = rank, is_accepted
    if signal >= joint.MODELS and (is_joint or not lasting):
        joined.reason = SEQUENCE if signal == joint.MODELS else RELATION
    for reading in readings:
        joined.side |= reading.verdict.side if reading.is_trouble else 0
    return lead


@inline
def _is_steady(named: NamedField, reading: Reading) -> bool:
    """A field that jumps leaves its partner too, but that is not what to report."""
    is_away = named.field.numbers.excursion.is_trouble or abs(reading.miss) > excursion.JUMP
    return reading.is_number and not is_away and not reading.is_excused


@inline
def _relate(point: Point) -> None:
    fields, places, samples, readings = point
    for index in range(len(places)):
        named, reading = fields[places[index]], readings[index]
        named.relation.is_steady = _is_steady(named, reading)
        if reading.is_number:
            is_own = not reading.is_excused and not named.field.numbers.excursion.is_trouble
            value = samples[index].value if is_own or reading.is_back else named.relation.quick
            relations.standardise(named.relation, value, named.field.numbers.normal.noise.error)
    for index in range(len(places)):
        own, reading = fields[places[index]].relation, readings[index]
        other = fields[relations.partner_of(own, len(fields))].relation
        if reading.is_number and not reading.is_excused:
            reading.distance, parted = relations.parting(own, other)
            reading.sizes[signals.PARTNER] = parted if own.is_steady and other.is_steady else 0.0


@inline
def _learn(own: joint.Joint, point: Point, is_joint: bool) -> None:
    fields, places, samples, readings = point
    if is_joint and not episode.is_habit(own.episode):
        return
    joint.learn(own, samples[0].now)
    for index in range(len(places)):
        reading, error = readings[index], fields[places[index]].field.numbers.normal.noise.error
        if reading.is_number and not reading.is_forgotten:
            relations.learn(fields.relation, places[index], error)
