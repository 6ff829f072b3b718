"""A GPU as the scoring loop uses it: buffers, launches, and copies that overlap with both."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from math import prod
from typing import Any

import cupy
import numpy as np
from numpy.typing import DTypeLike, NDArray

from colonnade.kernels.threads import core_count
from colonnade.service.detect.device import ptx
from colonnade.service.detect.recall.gpu import search_on_device

_STACK_LIMIT = cupy.cuda.runtime.cudaLimitStackSize
_PIECE_BYTES = 4 << 20  # What a thread copies at once, through its own pinned memory.
WARPS = 8  # In a block. A thread may take 255 registers, and a multiprocessor has 65,536.


@dataclass(frozen=True)
class Buffer:
    """CuPy's own arrays cannot hold records."""

    memory: Any
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def address(self) -> int:
        return int(self.memory.ptr)

    def viewed(self, shape: tuple[int, ...], dtype: DTypeLike) -> "Buffer":
        return Buffer(self.memory, shape, np.dtype(dtype))

    def array(self) -> Any:
        return cupy.ndarray(self.shape, self.dtype, self.memory)


class Card:
    """Work goes on the queue last entered. Keep a buffer until all work on it has ended."""

    def __init__(self, device: int) -> None:
        self._device = device
        with cupy.cuda.Device(device) as current:
            self._queues = [cupy.cuda.Stream(non_blocking=True) for _ in range(2)]
            self._multiprocessors = current.attributes["MultiProcessorCount"]
            self.threads = self._multiprocessors * current.attributes["MaxThreadsPerMultiProcessor"]
            self._stack_bytes = cupy.cuda.runtime.deviceGetLimit(_STACK_LIMIT)
            self.total_bytes = int(cupy.cuda.runtime.memGetInfo()[1])
        # Filling new host memory is the slow part of a copy, and needs many cores.
        self._senders = ThreadPoolExecutor(max(core_count() // 2, 1), "colonnade-upload")
        self._receivers = ThreadPoolExecutor(core_count(), "colonnade-download")
        self._own = threading.local()
        self._pinned = np.zeros(0, np.uint8)
        self._kernels: dict[ptx.Threaded, Any] = {}

    @contextmanager
    def queue(self, number: int, after: Any = None) -> Iterator[None]:
        with cupy.cuda.Device(self._device), self._queues[number] as stream:
            if after is not None:
                stream.wait_event(after)
            yield

    def mark(self) -> Any:
        """The moment when the queue's work so far has ended."""
        return cupy.cuda.get_current_stream().record(cupy.cuda.Event(block=True))

    def finish(self) -> None:
        for stream in self._queues:
            stream.synchronize()
        with cupy.cuda.Device(self._device):  # The driver would keep the local memory for good.
            cupy.cuda.runtime.deviceSetLimit(_STACK_LIMIT, self._stack_bytes)

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Buffer:
        kind = np.dtype(dtype)
        return Buffer(cupy.cuda.alloc(max(prod(shape) * kind.itemsize, 1)), shape, kind)

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> Buffer:
        return self.wrap(cupy.zeros(shape, dtype))

    def put(self, array: NDArray[Any]) -> Buffer:
        """For small arrays. CUDA has read pageable memory by the time it returns."""
        buffer = self.empty(array.shape, array.dtype)
        buffer.memory.copy_from_host_async(array.ctypes.data, array.nbytes)
        return buffer

    def get(self, buffer: Buffer) -> NDArray[Any]:
        array: NDArray[Any] = buffer.array().get()
        return array

    def wrap(self, array: Any) -> Buffer:
        return Buffer(array.data, array.shape, array.dtype)

    def launch(self, function: ptx.Threaded, threads: int, *arguments: Buffer | int) -> None:
        if function not in self._kernels:
            module, code = cupy.cuda.Module(), ptx.load_ptx(function, ptx.signature(arguments))
            module.load(code.encode())
            self._kernels[function] = module.get_function(ptx.ENTRY)
        # Streams take different branches, so they share a warp only once the card is full.
        each = -(-threads // self._multiprocessors)
        warps, lanes = min(each, WARPS), min(-(-each // WARPS), 32)
        grid, words = -(-threads // (warps * lanes)), ptx.parameters(threads, lanes, arguments)
        self._kernels[function]((grid,), (32, warps), words)

    def recall(self, states: Buffer, bounds: Buffer, turn: int, *by_step: Buffer) -> None:
        """One turn of `steps.py`. The last three hold values, whether joined, and what is found."""
        assert states.dtype.fields
        streams, place = states.shape[0], states.dtype.fields["recall"][1]
        first = bounds.address + turn * streams * bounds.dtype.itemsize
        own = (states.address + place, states.dtype.itemsize, streams, first)
        search_on_device(*own, *(each.address for each in by_step))

    def pin(self, memory: NDArray[np.uint8]) -> None:
        """Once. Arrays in it must be contiguous, and are then copied with no host thread."""
        with cupy.cuda.Device(self._device):
            cupy.cuda.runtime.hostRegister(memory.ctypes.data, memory.nbytes, 0)
        self._pinned = memory

    def upload(self, source: NDArray[Any], target: Buffer) -> list[Future[None]]:
        """The source may have any strides, and any type that casts to the target's."""
        if np.may_share_memory(source, self._pinned):
            target.memory.copy_from_host_async(source.ctypes.data, source.nbytes)
            return []

        def send(piece: NDArray[Any], staged: NDArray[Any], at: Any, stream: Any) -> None:
            np.copyto(staged, piece)
            at.copy_from_host_async(staged.ctypes.data, staged.nbytes, stream)
            stream.synchronize()

        return self._in_pieces(self._senders, send, source, target)

    def download(self, source: Buffer, target: NDArray[Any], after: Any) -> list[Future[None]]:
        if np.may_share_memory(target, self._pinned):  # It is there after `finish`.
            cupy.cuda.get_current_stream().wait_event(after)
            source.memory.copy_to_host_async(target.ctypes.data, target.nbytes)
            return []

        def receive(piece: NDArray[Any], staged: NDArray[Any], at: Any, stream: Any) -> None:
            after.synchronize()
            at.copy_to_host_async(staged.ctypes.data, staged.nbytes, stream)
            stream.synchronize()
            np.copyto(piece, staged)

        return self._in_pieces(self._receivers, receive, target, source)

    def _in_pieces(
        self,
        threads: ThreadPoolExecutor,
        copy: Callable[..., None],
        host: NDArray[Any],
        buffer: Buffer,
    ) -> list[Future[None]]:
        row_bytes = prod(host.shape[1:]) * buffer.dtype.itemsize
        rows, own = max(_PIECE_BYTES // row_bytes, 1), self._own

        def move(first: int) -> None:
            piece = host[first : first + rows]
            with cupy.cuda.Device(self._device):
                if getattr(own, "room", 0) < row_bytes:
                    own.room = max(_PIECE_BYTES, row_bytes)
                    own.stream = cupy.cuda.Stream(non_blocking=True)
                    own.pinned = cupy.cuda.alloc_pinned_memory(own.room)
                staged = np.frombuffer(own.pinned, buffer.dtype, piece.size).reshape(piece.shape)
                copy(piece, staged, buffer.memory + first * row_bytes, own.stream)

        return [threads.submit(move, first) for first in range(0, len(host), rows)]


@cache
def open_card(device: int) -> Card:
    return Card(device)
