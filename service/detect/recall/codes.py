"""The three forms of a sample, each taken from a float64's bits or by correctly rounded steps.

A *word* is the upper half of the float, with the lowest bit given over to `SPOILED`. A *magnitude*
is its exponent and first four fraction bits, so a logarithm in steps of a sixteenth of an octave.
A *code* is a byte: linear near `FLAT`, and then as the square root, so that one ring holds both a
tall beat and the ripple between beats.
"""

import math

import numpy as np

from colonnade.kernels.jit import inline

SPOILED = 1  # The sample holds trouble or follows a gap.
FLAT = 128
OCTAVE = 16
LEAST_MAGNITUDE = 16 * OCTAVE  # Anything smaller counts as zero, since its gain would overflow.
MOST_MAGNITUDE = 2040 * OCTAVE

KNEE = 24
UNIT_LOAD = 64 * (64 + 2 * KNEE)  # A sample as large as the unit lies 64 codes from FLAT,
MOST_LOAD = 127 * (127 + 2 * KNEE)  # and one of three times that size reaches the last code.


@inline
def to_word(sample: float) -> int:
    return int(np.float64(sample).view(np.int64) >> 32) & 0xFFFFFFFE


@inline
def from_word(word: int) -> float:
    return float(np.int64((word & 0xFFFFFFFE) << 32).view(np.float64))


@inline
def magnitude(word: int) -> int:
    return (word >> 16) & 0x7FFF


@inline
def gain_of(unit: int) -> float:
    return UNIT_LOAD / from_word(unit << 16)


@inline
def to_code(sample: float, gain: float) -> int:
    load = abs(sample) * gain
    load = load if load < MOST_LOAD else MOST_LOAD
    steps = int(np.int32(math.sqrt(load + KNEE * KNEE) - (KNEE - 0.5)))
    return FLAT - steps if sample < 0 else FLAT + steps


@inline
def from_code(code: int, gain: float) -> float:
    steps = code - FLAT
    return steps * (abs(steps) + 2 * KNEE) / gain
