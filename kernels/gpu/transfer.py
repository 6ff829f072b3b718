"""Copies and arguments for kernels, on the current CUDA stream."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.gpu.layout import whole_lines

_KEPT_BYTES = 2 << 20  # A step for each of 20,000 streams.


def upload(array: NDArray[Any]) -> Any:
    """The array's bytes on the device. CUDA has read pageable memory by the time it returns."""
    array = np.ascontiguousarray(array)
    on_device = cupy.empty(array.nbytes, np.uint8)
    on_device.data.copy_from_host_async(array.ctypes.data, array.nbytes)
    return on_device


def download(pointer: Any, array: NDArray[Any]) -> NDArray[Any]:
    pointer.copy_to_host_async(array.ctypes.data, array.nbytes)
    cupy.cuda.get_current_stream().synchronize()
    return array


class Stage:
    """Where a launch's arrays go. Live batches reuse one buffer, and reach it in one copy."""

    def __init__(self) -> None:
        self._kept = cupy.cuda.alloc(_KEPT_BYTES)
        self._pinned = cupy.cuda.alloc_pinned_memory(_KEPT_BYTES)
        self._pinned_bytes = np.frombuffer(self._pinned, np.uint8).data

    def place(self, arrays: Sequence[NDArray[Any]], *outputs: int) -> list[Any]:
        """Pointers to copies of these contiguous arrays, then to room of each size in `outputs`.

        The work on what it last placed must have ended.
        """
        sizes = [array.nbytes for array in arrays]
        *starts, total = accumulate(map(whole_lines, (*sizes, *outputs)), initial=0)
        if total > _KEPT_BYTES:
            return [*(upload(array).data for array in arrays), *map(cupy.cuda.alloc, outputs)]
        for array, start, size in zip(arrays, starts, sizes, strict=False):
            self._pinned_bytes[start : start + size] = array.data.cast("B")
        self._kept.copy_from_host_async(self._pinned.ptr, starts[len(arrays)])
        return [self._kept + start for start in starts]


def by_value(structure: bytes) -> np.void:
    argument: np.void = np.frombuffer(structure, f"V{len(structure)}")[0]
    return argument
