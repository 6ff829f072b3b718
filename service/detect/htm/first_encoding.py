"""Labels and hours as the models that algorithm 1 trained know them."""

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.jit import inline
from colonnade.service.detect.htm.encoder import HOUR_BITS, HOURS, LABEL_BITS, encode_hour, set_bit

WRAP = 1e15


@inline
def _wrapped(number: float) -> float:
    """`number % WRAP` by long division, since a GPU has no exact remainder of floats."""
    size, part = min(abs(number), 1.7e308), WRAP
    while part <= size / 2.0:
        part *= 2.0
    while part >= WRAP:
        size, part = size - part if size >= part else size, part / 2.0
    return WRAP - size if number < 0.0 and size else size


@inline
def encode_first_label(seed: int, label: float, bits: NDArray[np.uint32]) -> None:
    width = np.uint64(32 * len(bits) - HOURS)
    start = np.uint64(np.int64(_wrapped(label * 64.0))) + np.uint64(seed * 0x3779B97F + (1 << 52))
    for step in range(LABEL_BITS):
        mixed = (start + np.uint64(step)) * np.uint64(0x9E3779B97F4A7C15)
        mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
        set_bit(bits, int(np.int64((mixed >> np.uint64(32)) * width >> np.uint64(32))))


@inline
def widen_hour(local: float, bits: NDArray[np.uint32]) -> None:
    """An hour had twice as many bits."""
    encode_hour(local + HOUR_BITS * 3600.0, bits)
