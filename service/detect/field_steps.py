"""The compiled steps for streams of named fields, on either side of their models."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.jit import borrowed, inline, jit
from colonnade.kernels.runs import Runs, take_run
from colonnade.service.detect import signals, stages
from colonnade.service.detect.device.threads import Kernel, meet
from colonnade.service.detect.field_stages import Decision, judge_point
from colonnade.service.detect.htm import encoder
from colonnade.service.detect.htm.first_encoding import encode_first_label, widen_hour
from colonnade.service.detect.intake.sample import Sample, take_number, take_symbol
from colonnade.service.detect.measure.labels import take_label
from colonnade.service.detect.reading import Reading
from colonnade.service.detect.recall.memory import LAG
from colonnade.service.detect.records import clear
from colonnade.service.detect.stream import report
from colonnade.service.detect.tables import (
    Results,
    Searches,
    Steps,
    Tables,
    forget_value,
    options_of,
    search_turn,
)
from colonnade.service.types.points import Kind


class Layout(NamedTuple):
    """A batch, as `field_layout.py` makes it. Each of a stream's fields has a series."""

    slots: NDArray[np.int64]  # For each stream: its slot,
    row_offsets: NDArray[np.int64]  # its rows, each of which has a value,
    series_offsets: NDArray[np.int64]  # its series, by place,
    bit_offsets: NDArray[np.int64]  # its given bits,
    first_rows: NDArray[np.int64]  # and where its results start, or −1 if another rank judges it.
    judged: NDArray[np.int64]  # The streams that this rank judges.
    fields: NDArray[np.int64]  # For each series: its field's slot,
    starts: NDArray[np.int64]  # and its first value in Searches.
    timestamps: NDArray[np.int64]  # For each row: its time,
    known: NDArray[np.int64]  # how many fields its stream has had by then,
    value_offsets: NDArray[np.int64]  # and its values, in the order of their names.
    places: NDArray[np.int16]  # For each value: its field's place,
    kinds: NDArray[np.uint8]
    values: NDArray[np.float64]
    lined: NDArray[np.int64]  # where it is in Searches,
    steps: NDArray[np.int64]  # and its model's step.
    bits: NDArray[np.int64]  # Those of patterns and learned encoders, counted through all steps.


class Work(NamedTuple):
    team: int  # The threads that share a stream.
    samples: list[Sample]  # For each value.
    shares: NDArray[np.float64]
    readings: list[Reading]  # For each series, as room for one row's,
    present: NDArray[np.int64]  # and for their places in `Tables.fields`.
    decisions: list[Decision]  # For each stream, as is
    next_rows: NDArray[np.int64]  # the first row of its next turn.


@inline
def _encode(
    thread: int, tables: Tables, batch: Layout, searches: Searches, work: Work, steps: Steps
) -> None:
    """A learned encoder codes a stream's numbers together, for its one model."""
    stream, member = divmod(thread, work.team)
    options, base = options_of(tables, batch.slots[stream]), batch.series_offsets[stream]
    is_coded, width = tables.heads[batch.slots[stream]].one_model, 32 * steps.inputs.shape[1]
    for row in range(batch.row_offsets[stream], batch.row_offsets[stream + 1]):
        time = batch.timestamps[row]
        for at in range(batch.value_offsets[row], batch.value_offsets[row + 1]):
            if member != (0 if is_coded else batch.places[at] & work.team - 1):
                continue  # One thread writes all of a model's bits.
            own, sample = tables.intakes[batch.fields[base + batch.places[at]]], work.samples[at]
            kind, value, bits = batch.kinds[at], batch.values[at], steps.inputs[batch.steps[at]]
            if kind == Kind.NUMBER:
                into = steps.inputs[len(steps.learn)] if is_coded else bits  # A spare row.
                take_number(own.intake, options, tables.zones, time, value, sample, into)
            else:
                take_symbol(own.intake, options, tables.zones, time, value, sample)
            if kind == Kind.CATEGORY and own.first_encoding:
                encode_first_label(options.seed, value, bits)
            elif kind == Kind.CATEGORY:
                encoder.encode_label(options.seed, value, bits)
            if sample.now.timed and (is_coded or kind != Kind.NUMBER):
                encoder.encode_hour(sample.now.local, bits)
                if own.first_encoding:
                    widen_hour(sample.now.local, bits)
            steps.learn[batch.steps[at]], work.shares[at] = options.learning, 0.0
            searches.values[batch.lined[at]] = sample.value
            searches.is_joined[batch.lined[at]] = sample.is_joined
    meet()
    if member:
        return
    for at in range(batch.bit_offsets[stream], batch.bit_offsets[stream + 1]):
        encoder.set_bit(steps.inputs[batch.bits[at] // width], batch.bits[at] % width)
    for series in range(base, batch.series_offsets[stream + 1]):
        searches.begins[series] = searches.ends[series] = batch.starts[series]
    if batch.first_rows[stream] >= 0:
        _set_up_turn(stream, batch, searches, work, batch.row_offsets[stream])


@inline
def _set_up_turn(stream: int, batch: Layout, searches: Searches, work: Work, first: int) -> None:
    work.next_rows[stream], stop = first, min(first + LAG, batch.row_offsets[stream + 1])
    base = batch.series_offsets[stream]
    for series in range(base, batch.series_offsets[stream + 1]):
        searches.begins[series] = searches.ends[series]
    for at in range(batch.value_offsets[first], batch.value_offsets[stop]):
        searches.ends[base + batch.places[at]] += batch.kinds[at] == Kind.NUMBER


@inline
def _judge_turn(
    thread: int,
    tables: Tables,
    batch: Layout,
    searches: Searches,
    work: Work,
    results: Results,
    raw_scores: NDArray[np.float64],
) -> None:
    """LAG rows, once recall has had its turn. It sets up the next."""
    stream, member = batch.judged[thread // work.team], thread % work.team
    head, options = tables.heads[batch.slots[stream]], options_of(tables, batch.slots[stream])
    base, decision = batch.series_offsets[stream], work.decisions[stream]
    end = min(work.next_rows[stream] + LAG, batch.row_offsets[stream + 1])
    for row in range(work.next_rows[stream], end):
        first, stop = batch.value_offsets[row], batch.value_offsets[row + 1]
        readings = work.readings[base : base + stop - first]
        present = work.present[base : base + stop - first]
        for at in range(first + member, stop, work.team):
            record, reading = searches.records[base + batch.places[at]], readings[at - first]
            named, sample, value = tables.fields[record], work.samples[at], math.nan
            present[at - first], named.place = record, batch.places[at]
            if batch.kinds[at] == Kind.NUMBER:
                found = searches.found[batch.lined[at]]
                stages.appraise_number(named.field, options, sample, found, reading)
                value = math.nan if head.one_model else sample.value
            else:
                clear(reading)
            if batch.kinds[at] == Kind.CATEGORY:
                novelty = take_label(named.labels, sample.value, options.learning)
                reading.sizes[signals.LABEL] = novelty
            raw = raw_scores[batch.steps[at]]
            stages.appraise_order(named.field, options, sample, value, raw, reading)
        members, samples = (
            searches.records[base : base + batch.known[row]],
            work.samples[first:stop],
        )
        point = tables.fields, members, present, samples, readings, work.shares[first:stop]
        judge_point(head, options, point, decision, member, work.team)
        for at in range(first + member, stop, work.team):
            if readings[at - first].is_forgotten and readings[at - first].is_number:
                forget_value(tables, searches, base + batch.places[at], batch.lined[at])
        if not member:
            out, total = batch.first_rows[stream] + row - batch.row_offsets[stream], 0.0
            models = 1 if head.one_model else stop - first
            for at in range(first, first + models):
                total += raw_scores[batch.steps[at]]
            results.raw_score[out], time = total / models, batch.timestamps[row]
            now = samples[decision.lead].now
            place: Any = np.int64(batch.places[first + decision.lead])
            report(head, options, time, now, decision.verdict, place, results.columns, out)
    meet()
    if not member:
        _set_up_turn(stream, batch, searches, work, end)


@jit
def _encode_on_host(runs: Runs, *arguments: Any) -> None:
    begin, end = take_run(runs)
    while begin < end:
        for stream in range(begin, end):
            _encode(stream, *borrowed(arguments))
        begin, end = take_run(runs)


@jit
def _judge_on_host(runs: Runs, *arguments: Any) -> None:
    """Every turn of one stream, and then the next stream's."""
    tables, batch, searches, work, results, raw_scores = borrowed(arguments)
    begin, end = take_run(runs)
    while begin < end:
        for thread in range(begin, end):
            stream = batch.judged[thread]
            while work.next_rows[stream] < batch.row_offsets[stream + 1]:
                for series in range(batch.series_offsets[stream], batch.series_offsets[stream + 1]):
                    search_turn(tables, searches, series)
                _judge_turn(thread, tables, batch, searches, work, results, raw_scores)
        begin, end = take_run(runs)


ENCODE, JUDGE = Kernel(_encode, _encode_on_host), Kernel(_judge_turn, _judge_on_host)
