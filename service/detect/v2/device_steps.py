"""The loops of `steps.py` for a GPU, with the arguments that `DeviceProgram` describes."""

import math

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.jit import inline
from colonnade.service.detect.device.ptx import keep_in_step, local_like
from colonnade.service.detect.records import Record
from colonnade.service.detect.v2.metric import observe
from colonnade.service.detect.v2.steps import judge_rows
from colonnade.service.types.points import Status


def encode(
    stream: int,
    states: Record,
    options: Record,
    runs: NDArray[np.int64],
    stride: int,
    offsets: NDArray[np.int64],
    timestamps: NDArray[np.int64],
    values: NDArray[np.float64],
    findings: Record,
    zones: NDArray[np.int64],
    inputs: NDArray[np.uint32],
    learn: NDArray[np.bool_],
) -> None:
    home = states[stream].metric
    # Local memory is interleaved by thread, so a warp's loads and stores of a field coalesce.
    metric = local_like(home)
    for index in range(len(home.numbers)):
        metric.numbers[index] = home.numbers[index]
    run = runs[stream, 0], runs[stream, 1], stride, offsets[stream]
    _observe_run(metric, options[stream], run, timestamps, values, findings, zones, inputs, learn)
    for index in range(len(home.numbers)):
        home.numbers[index] = metric.numbers[index]


def encode_in_place(
    stream: int,
    states: Record,
    options: Record,
    runs: NDArray[np.int64],
    stride: int,
    offsets: NDArray[np.int64],
    timestamps: NDArray[np.int64],
    values: NDArray[np.float64],
    findings: Record,
    zones: NDArray[np.int64],
    inputs: NDArray[np.uint32],
    learn: NDArray[np.bool_],
) -> None:
    metric, run = states[stream].metric, (runs[stream, 0], runs[stream, 1], stride, offsets[stream])
    _observe_run(metric, options[stream], run, timestamps, values, findings, zones, inputs, learn)


@inline
def _observe_run(
    metric: Record,
    own: Record,
    run: tuple[int, int, int, int],
    timestamps: NDArray[np.int64],
    values: NDArray[np.float64],
    findings: Record,
    zones: NDArray[np.int64],
    inputs: NDArray[np.uint32],
    learn: NDArray[np.bool_],
) -> None:
    first, count, stride, step = run
    for point in range(count):
        keep_in_step()  # The code is larger than the instruction cache, so warps share each fetch.
        row = first + point * stride
        if math.isfinite(values[row]):
            observe(metric, own, zones, timestamps[row], values[row], findings[row], inputs[step])
            learn[step] = own.learning
            step += 1


def judge(
    stream: int,
    states: Record,
    options: Record,
    runs: NDArray[np.int64],
    stride: int,
    offsets: NDArray[np.int64],
    timestamps: NDArray[np.int64],
    values: NDArray[np.float64],
    findings: Record,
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
    for point in range(runs[stream, 1]):
        row = runs[stream, 0] + point * stride
        if math.isfinite(values[row]):
            raw_score[row] = raw_by_step[step]
            judge_rows(state, own, row, row + 1, timestamps, findings, raw_score, columns)
            step += 1
        else:
            status[row], reason[row], flags[row] = Status.MISSING, 0, 0
            score[row] = raw_score[row] = expected[row] = lower[row] = upper[row] = math.nan
            is_anomaly[row] = ongoing[row] = False
