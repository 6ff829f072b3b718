"""The compiled loops for one stream of named fields, on either side of its models."""

import math

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.jit import inline, jit
from colonnade.service.detect import signals, stages
from colonnade.service.detect.field_stages import judge_point
from colonnade.service.detect.htm import encoder
from colonnade.service.detect.htm.first_encoding import encode_first_label, widen_hour
from colonnade.service.detect.intake.sample import Sample, take_number, take_symbol
from colonnade.service.detect.measure.labels import take_label
from colonnade.service.detect.options import Options
from colonnade.service.detect.reading import Reading, Verdict
from colonnade.service.detect.recall.memory import FOUND
from colonnade.service.detect.recall.search import forget, search
from colonnade.service.detect.records import Record, clear
from colonnade.service.detect.stream import Columns, NamedField, Stream, report
from colonnade.service.types.points import Kind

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
    scratch: Record = np.zeros(len(fields), READING)
    finds, verdicts, members = np.zeros(1, FOUND), np.zeros(1, VERDICT), np.arange(len(fields))
    while known < len(fields) and fields[known].judged:
        known += 1
    for row in range(len(timestamps)):
        first, stop, total = offsets[row], offsets[row + 1], 0.0
        found, joined = finds[0], verdicts[0]
        readings, present = scratch[: stop - first], places[first:stop]
        for entry in range(first, stop):
            named, known = fields[places[entry]], max(known, places[entry] + 1)
            named.judged, named.place, total = True, places[entry], total + raw_scores[entry]
            reading, sample, raw = readings[entry - first], samples[entry], raw_scores[entry]
            if kinds[entry] == Kind.NUMBER:
                search(named.recall, sample.value, sample.is_joined, found)
                stages.appraise_number(named.field, own, sample, found, reading)
                value = math.nan if stream.one_model else sample.value
                stages.appraise_order(named.field, own, sample, value, raw, reading)
            else:
                _appraise_symbol(named, own, kinds[entry], sample, raw, reading)
        mean_raw_score[row] = raw_scores[first] if stream.one_model else total / (stop - first)
        point = fields, members[:known], present, samples[first:stop], readings
        lead = judge_point(stream, own, point, shares[first:stop], joined)
        for index in range(stop - first):
            if readings[index].is_forgotten and readings[index].is_number:
                forget(fields[present[index]].recall, 0)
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
