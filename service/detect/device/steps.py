"""The loops of `plain_steps.py` for a GPU, with the arguments that `DeviceProgram` describes."""

import math

import numpy as np
from numpy.typing import NDArray

from colonnade.service.detect.device.ptx import keep_in_step, local_like
from colonnade.service.detect.intake.sample import Sample, take_number
from colonnade.service.detect.options import Options
from colonnade.service.detect.plain_steps import judge_number
from colonnade.service.detect.reading import Reading
from colonnade.service.detect.recall.search import forget
from colonnade.service.detect.records import Record
from colonnade.service.detect.stream import Stream, report
from colonnade.service.types.points import Status


def encode(
    stream: int,
    states: list[Stream],
    options: list[Options],
    runs: NDArray[np.int64],
    stride: int,
    offsets: NDArray[np.int64],
    timestamps: NDArray[np.int64],
    values: NDArray[np.float64],
    samples: list[Sample],
    zones: NDArray[np.int64],
    inputs: NDArray[np.uint32],
    learn: NDArray[np.bool_],
) -> None:
    intake, own, step = states[stream].intake, options[stream], offsets[stream]
    for point in range(runs[stream, 1]):
        row = runs[stream, 0] + point * stride
        if math.isfinite(values[row]):
            take_number(
                intake, own, zones, timestamps[row], values[row], samples[row], inputs[step]
            )
            learn[step] = own.learning
            step += 1


def judge(
    stream: int,
    states: list[Stream],
    options: list[Options],
    runs: NDArray[np.int64],
    stride: int,
    offsets: NDArray[np.int64],
    timestamps: NDArray[np.int64],
    values: NDArray[np.float64],
    samples: list[Sample],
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
    state, own, step = states[stream], options[stream], offsets[stream]
    columns = (status, score, is_anomaly, ongoing, reason, expected, lower, upper, flags)
    reading = local_like(readings[0])
    for point in range(runs[stream, 1]):
        keep_in_step()  # The code is larger than the instruction cache, so warps share each fetch.
        row = runs[stream, 0] + point * stride
        if math.isfinite(values[row]):
            sample, raw_score[row] = samples[row], raw_by_step[step]
            judge_number(state.field, own, sample, raw_score[row], found[step], reading)
            step += 1
            if reading.is_forgotten:
                forget(state.recall, offsets[stream + 1] - step)
            report(state, own, timestamps[row], sample.now, reading.verdict, 0, columns, row)
        else:
            status[row], reason[row], flags[row] = Status.MISSING, 0, 0
            score[row] = raw_score[row] = expected[row] = lower[row] = upper[row] = math.nan
            is_anomaly[row] = ongoing[row] = False
