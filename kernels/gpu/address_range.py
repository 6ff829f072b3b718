"""Device addresses that stay put while the memory behind them grows and shrinks."""

import weakref
from typing import Any

from cuda.bindings import driver

from colonnade.kernels.engine import DeviceError

_MOST_CHUNK_BYTES = 128 << 20  # Shrinking gives back only whole chunks.


def _checked(outcome: tuple[Any, ...]) -> Any:
    error, *results = outcome
    if error != driver.CUresult.CUDA_SUCCESS:
        raise DeviceError(f"the GPU's driver refused memory: {error.name}")
    return results[0] if results else None


class AddressRange:
    """Memory goes back only once the work on `stream`, the one that uses it, has ended."""

    def __init__(self, size: int, device: int, stream: Any) -> None:
        self._stream = stream
        self._kind, self._access = driver.CUmemAllocationProp(), driver.CUmemAccessDesc()
        self._kind.type = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        self._access.flags = driver.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
        for each in (self._kind, self._access):
            each.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
            each.location.id = device
        finest = driver.CUmemAllocationGranularity_flags.CU_MEM_ALLOC_GRANULARITY_RECOMMENDED
        self._page = int(_checked(driver.cuMemGetAllocationGranularity(self._kind, finest)))
        reserved = self._whole_pages(size)
        self.address = int(_checked(driver.cuMemAddressReserve(reserved, 0, 0, 0)))
        self._edges = [0]  # Of the chunks that are mapped.
        self.close = weakref.finalize(self, _free, stream, self.address, reserved, self._edges)
        self.close.atexit = False

    @property
    def mapped(self) -> int:
        return self._edges[-1]

    def grow(self, size: int) -> None:
        while self.mapped < size:
            start = self.address + self.mapped
            length = self._whole_pages(min(size - self.mapped, _MOST_CHUNK_BYTES))
            chunk = _checked(driver.cuMemCreate(length, self._kind, 0))
            try:
                _checked(driver.cuMemMap(start, length, 0, chunk, 0))
            finally:
                driver.cuMemRelease(chunk)  # The mapping keeps it.
            self._edges.append(self.mapped + length)
            _checked(driver.cuMemSetAccess(start, length, [self._access], 1))

    def shrink(self, size: int) -> None:
        self._stream.synchronize()
        _unmap(self.address, self._edges, size)

    def _whole_pages(self, size: int) -> int:
        return -(-size // self._page) * self._page


def _unmap(address: int, edges: list[int], keep: int) -> None:
    while len(edges) > 1 and edges[-2] >= keep:
        _checked(driver.cuMemUnmap(address + edges[-2], edges[-1] - edges[-2]))
        edges.pop()


def _free(stream: Any, address: int, reserved: int, edges: list[int]) -> None:
    stream.synchronize()
    _unmap(address, edges, 0)
    _checked(driver.cuMemAddressFree(address, reserved))
