"""The loops of `plain_steps.py` for a GPU. Each runs on a thread for each stream.

A stream's rows lie `stride` apart, and `runs` has its first row and its count of them. A row with a
finite value is a *step*, and a stream's steps lie together. Recall and the judge take turns on LAG
rows of each stream, and `bounds[turn]` has each stream's first step in a turn.
"""

import math

import numpy as np
from numpy.typing import NDArray

from colonnade.service.detect.device.ptx import Threaded, keep_in_step, local_like
from colonnade.service.detect.device.tiles import read_tiled, write_tiled
from colonnade.service.detect.intake.sample import Sample, take_number
from colonnade.service.detect.options import Options
from colonnade.service.detect.plain_steps import judge_number
from colonnade.service.detect.reading import Reading
from colonnade.service.detect.recall.memory import LAG
from colonnade.service.detect.recall.search import forget
from colonnade.service.detect.records import Record, assign
from colonnade.service.detect.stream import Stream, report
from colonnade.service.types.points import Status


def count_steps(
    stream: int,
    runs: NDArray[np.int64],
    stride: int,
    values: NDArray[np.float64],
    counts: NDArray[np.int64],
) -> None:
    count = 0
    for point in range(runs[stream, 1]):
        count += math.isfinite(values[runs[stream, 0] + point * stride])
    counts[stream] = count


def encode(
    stream: int,
    states: list[Stream],
    options: list[Options],
    runs: NDArray[np.int64],
    stride: int,
    bounds: NDArray[np.int64],
    timestamps: NDArray[np.int64],
    values: NDArray[np.float64],
    samples: list[Sample],
    offsets: NDArray[np.int64],
    zones: NDArray[np.int64],
    inputs: NDArray[np.uint32],
    learn: NDArray[np.bool_],
    recalled: NDArray[np.float64],
    is_joined: NDArray[np.bool_],
) -> None:
    """Fills `bounds`, `samples` by row, and the last four by step. `inputs` starts as zeros."""
    intake, sample = local_like(states[stream].intake), local_like(samples[0])
    assign(intake, states[stream].intake)
    own, step = options[stream], offsets[stream]
    for turn in range(len(bounds)):
        bounds[turn, stream] = step
        for point in range(turn * LAG, min((turn + 1) * LAG, runs[stream, 1])):
            row = runs[stream, 0] + point * stride
            if math.isfinite(values[row]):
                take_number(intake, own, zones, timestamps[row], values[row], sample, inputs[step])
                assign(samples[row], sample)
                learn[step], recalled[step] = own.learning, sample.value
                is_joined[step] = sample.is_joined
                step += 1
    assign(states[stream].intake, intake)


def fill_tiles(stream: int, states: list[Stream], tiles: NDArray[np.int64]) -> None:
    write_tiled(states[stream].field, tiles, stream)


def empty_tiles(stream: int, states: list[Stream], tiles: NDArray[np.int64]) -> None:
    read_tiled(states[stream].field, tiles, stream)


def _make_judge(is_tiled: bool) -> Threaded:
    """A tiled judge copies its Field from `tiles` to local memory, which is interleaved by thread.

    A warp's loads and stores of one number then coalesce.
    """

    def judge(
        stream: int,
        states: list[Stream],
        options: list[Options],
        runs: NDArray[np.int64],
        stride: int,
        bounds: NDArray[np.int64],
        timestamps: NDArray[np.int64],
        values: NDArray[np.float64],
        samples: list[Sample],
        turn: int,
        tiles: NDArray[np.int64],
        readings: list[Reading],
        found: Record,
        raw_by_step: NDArray[np.float64],
        status: NDArray[np.uint8],
        score: NDArray[np.float64],
        raw_score: NDArray[np.float64],
        is_anomaly: NDArray[np.bool_],
        ongoing: NDArray[np.bool_],
        reason: NDArray[np.uint8],
        expected: NDArray[np.float64],
        lower: NDArray[np.float64],
        upper: NDArray[np.float64],
        flags: NDArray[np.uint8],
    ) -> None:
        """One turn, after recall's. `readings` only gives a type. The last ten are Scores."""
        state, own, step = states[stream], options[stream], bounds[turn, stream]
        columns = (status, score, is_anomaly, ongoing, reason, expected, lower, upper, flags)
        reading, sample = local_like(readings[0]), local_like(samples[0])
        field = local_like(state.field) if is_tiled else state.field
        if is_tiled:
            read_tiled(field, tiles, stream)
        for point in range(turn * LAG, min((turn + 1) * LAG, runs[stream, 1])):
            keep_in_step()  # The code outgrows the instruction cache, so warps share each fetch.
            row = runs[stream, 0] + point * stride
            if math.isfinite(values[row]):
                assign(sample, samples[row])
                raw_score[row] = raw_by_step[step]
                judge_number(field, own, sample, raw_by_step[step], found[step], reading)
                step += 1
                if reading.is_forgotten:
                    forget(state.recall, bounds[turn + 1, stream] - step)
                report(state, own, timestamps[row], sample.now, reading.verdict, 0, columns, row)
            else:
                status[row], reason[row], flags[row] = Status.MISSING, 0, 0
                score[row] = raw_score[row] = expected[row] = lower[row] = upper[row] = math.nan
                is_anomaly[row] = ongoing[row] = False
        if is_tiled:
            write_tiled(field, tiles, stream)

    judge.__name__ = "judge_tiled" if is_tiled else "judge_in_place"  # It names the cached PTX.
    return judge


judge_tiled, judge_in_place = _make_judge(True), _make_judge(False)
