"""Builds and launches recall's CUDA kernel."""

import hashlib
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from colonnade.kernels.gpu.build import OPTIONS, source_text
from colonnade.service.detect.recall import codes, memory, ring, search
from colonnade.service.detect.recall.memory import FOUND, LEVELS, RECALL

SOURCES = Path(__file__).parent / "cuda"
WARPS = 4  # In a block.
_BLOCKS_TOGETHER = 4  # On a multiprocessor, which leaves a thread 128 registers.


def source() -> str:
    constants = {"warps": WARPS, "blocks_together": _BLOCKS_TOGETHER, "found_bytes": FOUND.itemsize}
    for module in (codes, memory, ring):
        constants |= {name: each for name, each in vars(module).items() if type(each) is int}
    by_level = {
        "scale": memory.SCALES,
        "delay": memory.DELAYS,
        "slots": memory.SLOTS,
        "first_slot": memory.FIRST_SLOTS,
        "first_word": memory.FIRST_WORDS,
        "first_code": memory.FIRST_CODES,
    }
    for name, numbers in by_level.items():
        constants |= {f"{name}{level}": numbers[level] for level in range(LEVELS)}
    for prefix, kind in (("at", RECALL), ("found", FOUND)):
        constants |= {f"{prefix}_{name}": field[1] for name, field in (kind.fields or {}).items()}
    files = b"".join(file.read_bytes() for file in sorted(SOURCES.iterdir()))
    return "\n".join(
        [
            f"// {hashlib.sha256(files).hexdigest()}",  # CuPy's cache does not read included files.
            f"constexpr double kLargest = {search.LARGEST!r}, kRounding = {search.ROUNDING!r};",
            source_text(SOURCES / "search.cu", constants),
        ]
    )


@cache
def _kernel() -> Any:
    import cupy

    return cupy.RawKernel(source(), "search", OPTIONS)


def search_on_device(memories: int, stride: int, streams: int, *arrays: int) -> None:
    """Queue `search` for up to LAG points of each stream. Arrays are given by their addresses.

    A memory may be part of a larger record, `stride` bytes long. Three arrays of int64 give each
    stream's record, and where its points begin and end in the other three: the values, whether
    each is joined, and what is found.
    """
    words = (memories, stride, streams, *arrays)
    _kernel()((-(-streams // WARPS), LEVELS), (32 * WARPS,), tuple(map(np.int64, words)))
