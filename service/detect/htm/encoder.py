"""Turns a value, a label or the hour into a model's input bits.

A number becomes a few features of its recent shape. All are filters of its steps, so its level
plays no part, and each is measured in its own mean size, so that none is lost in another's scale.
"""

import math

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.jit import inline
from colonnade.service.detect.htm.regularity import REGULARITY, follow
from colonnade.service.detect.records import Record, record

HOURS = 24  # The input's last bits, one for each hour.
HOUR_BITS = 3
LABEL_BITS = 21

# A feature sets a run of bits, so that near values share most of theirs. Each pair is the run's
# length, and the buckets to the feature's mean size.
JUMP = 7, 1.4  # The value less its quick average.
HEIGHT = 4, 0.9  # The value less its slow average.
SWING = 3, 1.0  # The quick average less the middle one.
DRIFT = 3, 1.0  # The middle average less the slow one.
MOTION = 3, 1.4  # The recent size of steps.
FEATURES = 5
QUICK, MIDDLE, SLOW, MOTION_SPAN = 3.0, 11.0, 36.0, 9.0  # Spans of the averages, in points.

# Buckets so coarse would hide a fault in an exact loop, and finer ones make all noise look new. So
# a loop has these two features alone.
LOOP_JUMP = 12, 16.0
LOOP_HEIGHT = 12, 20.0

SCALE_MEMORY = 5000.0  # Long, since a scale that moves makes what was learned mean other values.
LARGEST_LESSON = 3.0  # A scale learns from nothing larger than this many times itself.
LEAST_SCALE = 0.05  # Of a feature, in usual steps.
LONGEST_STEP = 50.0  # In usual steps. So a wild value soon fades from the averages.
MISFIT = 8.0  # A step this many times larger or smaller than usual counts against the usual step,
PATIENCE = 300.0  # which starts afresh when such steps lead by so many, or outnumber its own.
LEAST_STEP = 1e-290  # Arithmetic on subnormal numbers is slow,
FADED = 1e-9  # so an average that fades below this many usual steps becomes zero.

ENCODER = record(
    "usual_step",  # The mean size of those that are not nil,
    "steps",  # and how many have taught it.
    "misfits",  # The lead of far larger steps over the rest; negative for far smaller ones.
    "over_quick",  # The value less each average. From here on, the unit is the usual step.
    "over_middle",
    "over_slow",
    "motion",
    "age",  # Points that have taught the scales.
    scales=FEATURES,
    regularity=REGULARITY,
)


@inline
def encode_number(
    encoder: Record, seed: int, value: float, learning: bool, bits: NDArray[np.uint32]
) -> None:
    """`value` is finite, and `bits` starts as zeros. Without `learning`, no scale moves."""
    step = follow(encoder.regularity, value, learning)
    if learning and abs(step) > LEAST_STEP:
        _learn_step(encoder, abs(step))
    step = step / encoder.usual_step if encoder.usual_step else 0.0
    step = min(max(step, -LONGEST_STEP), LONGEST_STEP)
    quick = encoder.over_quick = _faded((encoder.over_quick + step) * (1.0 - 1.0 / QUICK))
    middle = encoder.over_middle = _faded((encoder.over_middle + step) * (1.0 - 1.0 / MIDDLE))
    slow = encoder.over_slow = _faded((encoder.over_slow + step) * (1.0 - 1.0 / SLOW))
    encoder.motion = _faded(encoder.motion + (abs(step) - encoder.motion) * (1.0 / MOTION_SPAN))

    weight = 0.0
    if learning and encoder.usual_step and encoder.misfits <= 0.0:
        encoder.age = min(encoder.age + 1.0, SCALE_MEMORY)
        weight = 1.0 / encoder.age
    jump, height = _scaled(encoder, 0, quick, weight), _scaled(encoder, 1, slow, weight)
    swing = _scaled(encoder, 2, middle - quick, weight)
    drift = _scaled(encoder, 3, slow - middle, weight)
    motion = _scaled(encoder, 4, encoder.motion, weight)
    if encoder.regularity.is_loop:
        _set_feature(bits, 8 * seed + 5, jump, LOOP_JUMP)
        _set_feature(bits, 8 * seed + 6, height, LOOP_HEIGHT)
    else:
        _set_feature(bits, 8 * seed, jump, JUMP)
        _set_feature(bits, 8 * seed + 1, height, HEIGHT)
        _set_feature(bits, 8 * seed + 2, swing, SWING)
        _set_feature(bits, 8 * seed + 3, drift, DRIFT)
        _set_feature(bits, 8 * seed + 4, motion, MOTION)


@inline
def _learn_step(encoder: Record, size: float) -> None:
    misfits, is_larger = encoder.misfits, size > MISFIT * encoder.usual_step
    if is_larger:
        misfits = max(misfits, 0.0) + 1.0
    elif MISFIT * size < encoder.usual_step:
        misfits = min(misfits, 0.0) - 1.0
    else:
        misfits = max(misfits - 1.0, 0.0) if misfits > 0.0 else min(misfits + 1.0, 0.0)
    encoder.misfits = misfits
    if abs(misfits) > min(encoder.steps, PATIENCE):
        encoder.usual_step, encoder.steps, encoder.misfits = size, 1.0, 0.0
        encoder.over_quick = encoder.over_middle = encoder.over_slow = 0.0
        encoder.motion = encoder.age = 1.0
        for index in range(FEATURES):
            encoder.scales[index] = 1.0
    elif misfits <= 1.0 or not is_larger:
        encoder.steps = min(encoder.steps + 1.0, SCALE_MEMORY)
        lesson = min(size, LARGEST_LESSON * encoder.usual_step)
        encoder.usual_step += (lesson - encoder.usual_step) / encoder.steps


@inline
def _faded(average: float) -> float:
    return average if abs(average) > FADED else 0.0


@inline
def _scaled(encoder: Record, index: int, feature: float, weight: float) -> float:
    """The feature in its own mean size, which it teaches by `weight`."""
    scale = max(encoder.scales[index], LEAST_SCALE)
    lesson = min(abs(feature), LARGEST_LESSON * scale)
    scale = encoder.scales[index] = max(scale + (lesson - scale) * weight, LEAST_SCALE)
    return float(feature / scale)


@inline
def _set_feature(bits: NDArray[np.uint32], salt: int, size: float, run: tuple[int, float]) -> None:
    length, buckets = run
    _set_run(bits, salt, math.floor(size * buckets + 0.5), length)


@inline
def encode_label(seed: int, label: float, bits: NDArray[np.uint32]) -> None:
    """Labels are far apart, so that they share bits only by chance."""
    code = math.floor(min(max(label * 1024.0, -1e18), 1e18)) % 1_000_000_007
    _set_run(bits, 4 * seed + 3, code * 32 % 1_000_000_007, LABEL_BITS)


@inline
def encode_hour(seconds_into_local_day: float, bits: NDArray[np.uint32]) -> None:
    """Whole days more or less make no difference."""
    first = math.floor(seconds_into_local_day / (HOURS * 3600.0) * HOURS)
    for step in range(HOUR_BITS):
        set_bit(bits, 32 * len(bits) - HOURS + (first + step) % HOURS)


@inline
def set_bit(bits: NDArray[np.uint32], bit: int) -> None:
    bits[np.uint64(bit >> 5)] |= 1 << (bit & 31)  # An unsigned index needs no test of its sign.


@inline
def _set_run(bits: NDArray[np.uint32], salt: int, bucket: int, count: int) -> None:
    """Hashes `count` whole numbers, from `bucket` up."""
    width = 32 * len(bits) - HOURS
    start = bucket + (salt & 0xFFFFFFFF) * 0x3779B97F
    for step in range(count):
        mixed = ((start + step) & 0xFFFFFFFF) * 0x21F0AAAD & 0xFFFFFFFF
        mixed = (mixed ^ mixed >> 15) * 0x735A2D97 & 0xFFFFFFFF
        set_bit(bits, mixed * width >> 32)
