"""A table of like records in device memory, which is mapped only as far as it is used."""

from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.engine import DeviceError
from colonnade.kernels.gpu.address_range import AddressRange
from colonnade.kernels.gpu.build import load_module
from colonnade.kernels.gpu.transfer import download, upload

_THREADS = 128


class DeviceRows:
    """Rows travel as 64-bit words. Calls use the CUDA stream that was current when it was made."""

    def __init__(self, row_bytes: int, capacity: int, noun: str) -> None:
        self.row_bytes, self._noun = row_bytes, noun
        module = load_module("rows.cu", {})
        self._read, self._write = map(module.get_function, ("read_rows", "write_rows"))
        place = cupy.cuda.Device().id, cupy.cuda.get_current_stream()
        self._range = AddressRange(capacity * row_bytes, *place)
        self.address, self.close = self._range.address, self._range.close

    @property
    def taken_bytes(self) -> int:
        return self._range.mapped

    def grow(self, rows: int) -> None:
        lacking = rows * self.row_bytes - self._range.mapped
        if lacking > 0 and lacking > cupy.cuda.runtime.memGetInfo()[0]:
            cupy.get_default_memory_pool().free_all_blocks()  # Past batches' buffers.
            if lacking > (free := cupy.cuda.runtime.memGetInfo()[0]):
                raise DeviceError(
                    f"the GPU has no room for {rows} {self._noun}: "
                    f"they need {lacking / 1e6:,.0f} MB more, and {free / 1e6:,.0f} MB are free"
                )
        self._range.grow(rows * self.row_bytes)

    def trim(self, rows: int) -> None:
        self._range.shrink(rows * self.row_bytes)

    def pointer(self, row: int) -> Any:
        start, device = self.address + int(row) * self.row_bytes, cupy.cuda.Device().id
        memory = cupy.cuda.UnownedMemory(start, self.row_bytes, self, device)
        return cupy.cuda.MemoryPointer(memory, 0)

    def read(self, chosen: NDArray[Any], words: int) -> NDArray[np.int64]:
        """The first words of each of these rows."""
        found = np.empty((len(chosen), words), np.int64)
        if not len(chosen):
            return found
        packed = cupy.empty(found.nbytes, np.uint8)
        self._launch(self._read, chosen, np.int64(words), packed)
        return download(packed.data, found)

    def write(self, chosen: NDArray[Any], words: NDArray[np.int64]) -> None:
        """`words` has the start of each of these rows, or one start for them all."""
        if len(chosen):
            width, step = np.int64(words.shape[1]), np.int64(words.shape[1] * (len(words) > 1))
            self._launch(self._write, chosen, width, upload(words), step)

    def _launch(self, kernel: Any, chosen: NDArray[Any], *further: Any) -> None:
        table = np.uint64(self.address), np.int64(self.row_bytes // 8)
        kernel((len(chosen),), (_THREADS,), (*table, upload(chosen.astype(np.int64)), *further))
