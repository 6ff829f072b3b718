"""The compiled loops for streams of plain numbers, on either side of their models."""

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.jit import inline, jit
from colonnade.kernels.runs import Runs, take_run
from colonnade.service.detect import stages
from colonnade.service.detect.decide import surprise
from colonnade.service.detect.field import Field
from colonnade.service.detect.intake.sample import Sample, take_number
from colonnade.service.detect.options import Options
from colonnade.service.detect.reading import Reading
from colonnade.service.detect.recall.memory import FOUND
from colonnade.service.detect.recall.search import forget, search
from colonnade.service.detect.records import Record, prefetch, scalar_lines
from colonnade.service.detect.stream import Columns, Stream, report

READING = Reading.dtype
_FIELD_LINES = scalar_lines(Field.dtype, skipped=("checkpoint", "former"))


@jit
def encode(
    streams: list[Stream],
    options: list[Options],
    zones: NDArray[np.int64],
    slots: NDArray[np.int32],
    offsets: NDArray[np.int64],
    timestamps: NDArray[np.int64],
    values: NDArray[np.float64],
    samples: list[Sample],
    inputs: NDArray[np.uint32],
    learn: NDArray[np.bool_],
    runs: Runs,
) -> None:
    """Each row has a finite value."""
    begin, end = take_run(runs)
    while begin < end:
        for index in range(begin, end):
            intake, own = streams[slots[index]].intake, options[slots[index]]
            for row in range(offsets[index], offsets[index + 1]):
                learn[row], bits = own.learning, inputs[row]
                for word in range(len(bits)):
                    bits[word] = 0
                take_number(intake, own, zones, timestamps[row], values[row], samples[row], bits)
        begin, end = take_run(runs)


@inline
def judge_number(
    field: Field, options: Options, sample: Sample, raw: float, found: Record, reading: Reading
) -> None:
    """All four stages, for a stream's only field."""
    stages.appraise_number(field, options, sample, found, reading)
    stages.appraise_order(field, options, sample, sample.value, raw, reading)
    surprise.weigh(field, options, sample, reading, 1.0)
    stages.conclude(field, options, sample, reading, reading.verdict.surprise >= 1.0)


@jit
def judge(
    streams: list[Stream],
    options: list[Options],
    slots: NDArray[np.int32],
    offsets: NDArray[np.int64],
    timestamps: NDArray[np.int64],
    samples: list[Sample],
    raw_score: NDArray[np.float64],
    columns: Columns,
    runs: Runs,
) -> None:
    readings, finds = np.zeros(1, READING), np.zeros(1, FOUND)
    begin, end = take_run(runs)
    while begin < end:
        for index in range(begin, end):
            following = streams[slots[min(index + 1, end - 1)]].field
            for offset in _FIELD_LINES:
                prefetch(following, offset)
            stream, own = streams[slots[index]], options[slots[index]]
            for row in range(offsets[index], offsets[index + 1]):
                # Numba frees an array after its last use, even if a record still points into it.
                sample, reading, found = samples[row], readings[0], finds[0]
                search(stream.recall, sample.value, sample.is_joined, found)
                judge_number(stream.field, own, sample, raw_score[row], found, reading)
                if reading.is_forgotten:
                    forget(stream.recall, 0)
                report(stream, own, timestamps[row], sample.now, reading.verdict, 0, columns, row)
        begin, end = take_run(runs)
