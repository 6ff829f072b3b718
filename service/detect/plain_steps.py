"""The compiled steps for streams of plain numbers, on either side of their models.

A point with a finite value is a *step*, and a stream's steps lie together.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.cpu.layout import CACHE_LINE
from colonnade.kernels.jit import borrowed, inline, jit
from colonnade.kernels.runs import Runs, take_run
from colonnade.service.detect import stages
from colonnade.service.detect.decide import surprise
from colonnade.service.detect.device.threads import Kernel, keep_in_step, local
from colonnade.service.detect.device.tiles import read_tiled, write_tiled
from colonnade.service.detect.field import Field
from colonnade.service.detect.intake.sample import Intake, Sample, take_number
from colonnade.service.detect.reading import Reading
from colonnade.service.detect.recall.memory import LAG
from colonnade.service.detect.records import State, assign, prefetch, scalar_lines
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
from colonnade.service.types.points import Status

_FIELD, _INTAKE, _READING, _SAMPLE = Field.dtype, Intake.dtype, Reading.dtype, Sample.dtype
_FIELD_LINES = scalar_lines(Field.dtype, skipped=("checkpoint", "former"))
_LEADING_BYTES = 256  # What every point reads of its other records.


class Taken(State):
    """A step, between the encoder and the judge."""

    sample: Sample
    timestamp: int
    row: int  # Of the results.


class Given(NamedTuple):
    """A stream's points lie `stride` apart, and so do their results."""

    starts: NDArray[np.int64]
    counts: NDArray[np.int64]
    stride: int
    timestamps: NDArray[np.int64]
    values: NDArray[np.float64]


class Plain(NamedTuple):
    slots: NDArray[np.int64]  # For each stream: its slot,
    fields: NDArray[np.int64]  # its field's,
    first_rows: NDArray[np.int64]  # where its results start, or −1 if another rank judges it,
    offsets: NDArray[np.int64]  # and its steps.
    judged: NDArray[np.int64]  # The streams that this rank judges.
    taken: list[Taken]


def count_steps(stream: int, given: Given, counts: NDArray[np.int64]) -> None:
    """For a table on a GPU, where the host would take too long over it."""
    count = 0
    for point in range(given.counts[stream]):
        count += math.isfinite(given.values[given.starts[stream] + point * given.stride])
    counts[stream] = count


@inline
def _encode(
    stream: int,
    tables: Tables,
    batch: Plain,
    searches: Searches,
    results: Results,
    given: Given,
    steps: Steps,
) -> None:
    """It also gives the results of missing points, and sets up the first turn."""
    kept, intake, sample = tables.intakes[batch.fields[stream]], local(_INTAKE), local(_SAMPLE)
    options, first_row = options_of(tables, batch.slots[stream]), batch.first_rows[stream]
    step = searches.begins[stream] = batch.offsets[stream]
    searches.ends[stream] = min(step + LAG, batch.offsets[stream + 1]) if first_row >= 0 else step
    assign(intake, kept.intake)
    for point in range(given.counts[stream]):
        at, row = given.starts[stream] + point * given.stride, first_row + point * given.stride
        time, value = given.timestamps[at], given.values[at]
        if math.isfinite(value):
            take_number(intake, options, tables.zones, time, value, sample, steps.inputs[step])
            taken, steps.learn[step] = batch.taken[step], options.learning
            assign(taken.sample, sample)
            taken.timestamp, taken.row = time, row
            searches.values[step], searches.is_joined[step] = sample.value, sample.is_joined
            step += 1
        elif first_row >= 0:
            _report_missing(results, row)
    assign(kept.intake, intake)


@inline
def _report_missing(results: Results, row: int) -> None:
    status, score, is_anomaly, ongoing, reason, expected, lower, upper, flags = results.columns
    status[row], reason[row], flags[row] = Status.MISSING, 0, 0
    score[row] = results.raw_score[row] = expected[row] = lower[row] = upper[row] = math.nan
    is_anomaly[row] = ongoing[row] = False


@inline
def _judge_turn(
    field: Field,
    stream: int,
    tables: Tables,
    batch: Plain,
    searches: Searches,
    results: Results,
    raw_scores: NDArray[np.float64],
) -> None:
    """All four stages, once recall has had its turn. It sets up the next."""
    head, options = tables.heads[batch.slots[stream]], options_of(tables, batch.slots[stream])
    reading, sample, end = local(_READING), local(_SAMPLE), searches.ends[stream]
    for step in range(searches.begins[stream], end):
        keep_in_step()  # The code outgrows the instruction cache, so warps share each fetch.
        taken, raw = batch.taken[step], raw_scores[step]
        time, row = taken.timestamp, taken.row
        assign(sample, taken.sample)
        stages.appraise_number(field, options, sample, searches.found[step], reading)
        stages.appraise_order(field, options, sample, sample.value, raw, reading)
        surprise.weigh(field, options, sample, reading, 1.0)
        stages.conclude(field, options, sample, reading, reading.verdict.surprise >= 1.0)
        if reading.is_forgotten:
            forget_value(tables, searches, stream, step)
        results.raw_score[row] = raw
        report(head, options, time, sample.now, reading.verdict, 0, results.columns, row)
    searches.begins[stream], searches.ends[stream] = end, min(end + LAG, batch.offsets[stream + 1])


@inline
def _field_of(thread: int, tables: Tables, batch: Plain, searches: Searches) -> Field:
    record: int = searches.records[batch.judged[thread]]
    return tables.fields[record].field


def _judge_in_place(
    thread: int,
    tables: Tables,
    batch: Plain,
    searches: Searches,
    results: Results,
    raw_scores: NDArray[np.float64],
) -> None:
    field = _field_of(thread, tables, batch, searches)
    _judge_turn(field, batch.judged[thread], tables, batch, searches, results, raw_scores)


def judge_tiled(
    thread: int,
    tables: Tables,
    batch: Plain,
    searches: Searches,
    results: Results,
    raw_scores: NDArray[np.float64],
    tiles: NDArray[np.int64],
) -> None:
    """In local memory, which is interleaved by thread, so that a warp's accesses coalesce."""
    field = local(_FIELD)
    read_tiled(field, tiles, thread)
    _judge_turn(field, batch.judged[thread], tables, batch, searches, results, raw_scores)
    write_tiled(field, tiles, thread)


def copy_tiles(
    thread: int, tables: Tables, records: NDArray[np.int64], tiles: NDArray[np.int64], back: int
) -> None:
    if back:
        read_tiled(tables.fields[records[thread]].field, tiles, thread)
    else:
        write_tiled(tables.fields[records[thread]].field, tiles, thread)


@inline
def _prefetch_stream(thread: int, tables: Tables, batch: Plain, searches: Searches) -> None:
    """A live stream's state is out of the caches at each point."""
    stream = batch.judged[thread]
    slot, record = batch.slots[stream], tables.fields[searches.records[stream]]
    for offset in range(0, _LEADING_BYTES, CACHE_LINE):
        prefetch(record.recall, offset)
        prefetch(tables.heads[slot], offset)
        prefetch(tables.options[slot], offset)
    for offset in _FIELD_LINES:
        prefetch(record.field, offset)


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
    tables, batch, searches, results, raw_scores = borrowed(arguments)
    begin, end = take_run(runs)
    while begin < end:
        for thread in range(begin, end):
            _prefetch_stream(min(thread + 1, end - 1), tables, batch, searches)
            field, stream = _field_of(thread, tables, batch, searches), batch.judged[thread]
            while searches.begins[stream] < searches.ends[stream]:
                search_turn(tables, searches, stream)
                _judge_turn(field, stream, tables, batch, searches, results, raw_scores)
        begin, end = take_run(runs)


ENCODE, JUDGE = Kernel(_encode, _encode_on_host), Kernel(_judge_in_place, _judge_on_host)
