"""A GPU as a Device. Its streams' state stays on it, and a thread takes each stream."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from math import prod
from typing import Any

import cupy
import numpy as np
from numpy.typing import DTypeLike, NDArray

from colonnade.kernels.gpu.rows import DeviceRows
from colonnade.service.detect import plain_steps
from colonnade.service.detect.device import ptx
from colonnade.service.detect.device.copies import copier_of
from colonnade.service.detect.device.interface import ENCODING, JUDGING
from colonnade.service.detect.device.threads import Kernel, Threads
from colonnade.service.detect.device.tiles import tiled_shape
from colonnade.service.detect.field import Field
from colonnade.service.detect.recall.gpu import search_on_device
from colonnade.service.detect.tables import Searches, Steps, Tables

CHUNK_POINTS = 1 << 23
IN_PLACE_STREAMS = 4096  # So few fit in the caches, and gain nothing from local memory.
WARPS = 8  # In a block. A thread may take 255 registers, and a multiprocessor has 65,536.

_BLOCK = 32 * WARPS
_TEAM_WAVES = 4  # Teams may ask for this many times the threads that run at once.
_CARD_BYTES_A_POINT = 8192  # Four chunks are under way, and then take a tenth of the card at most.
# For a tiled judge's local memory. The driver reserves it for each thread that the card can hold.
_LOCAL_BYTES = Field.dtype.itemsize + 2048
_STACK_LIMIT = cupy.cuda.runtime.cudaLimitStackSize
_loading = threading.Lock()
_loaded: dict[tuple[int, ptx.Threaded], Any] = {}  # Ranks on one card share their code.


@dataclass(frozen=True)
class Buffer:
    """CuPy's own arrays cannot hold records."""

    memory: Any
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    arriving: tuple[Future[None], ...] = ()

    @property
    def address(self) -> int:
        return int(self.memory.ptr)

    def reshape(self, shape: tuple[int, ...]) -> "Buffer":
        return replace(self, shape=shape)

    def array(self) -> Any:
        return cupy.ndarray(self.shape, self.dtype, self.memory)


class CardRows:
    def __init__(self, card: "Card", kind: np.dtype[np.void], most: int) -> None:
        self._queue, self._words = card.queue, kind.itemsize // 8
        with self._queue(ENCODING):
            self._rows = DeviceRows(kind.itemsize, most, "records")
            self.array = Buffer(self._rows.pointer(0), (most,), kind)

    def grow(self, rows: int) -> None:
        with self._queue(ENCODING):
            self._rows.grow(rows)

    def trim(self, rows: int) -> None:
        with self._queue(ENCODING):
            self._rows.trim(rows)

    def read(self, chosen: NDArray[Any]) -> NDArray[np.int64]:
        with self._queue(ENCODING):
            return self._rows.read(chosen, self._words)

    def write(self, chosen: NDArray[Any], words: NDArray[np.int64]) -> None:
        with self._queue(ENCODING):
            self._rows.write(chosen, words)

    def clear(self, chosen: NDArray[Any]) -> None:
        self.write(chosen, np.zeros((1, self._words), np.int64))

    def close(self) -> None:
        with self._queue(ENCODING):
            self._rows.close()


class Card:
    def __init__(self, device: int) -> None:
        self._device, self._copier = device, copier_of(device)
        with cupy.cuda.Device(device) as current:
            self._queues = _queues_of(device, threading.get_ident())
            self._multiprocessors = current.attributes["MultiProcessorCount"]
            each = current.attributes["MaxThreadsPerMultiProcessor"]
            self._threads = self._multiprocessors * each
            self._total_bytes = int(cupy.cuda.runtime.memGetInfo()[1])
        self.chunk_points = min(CHUNK_POINTS, self._total_bytes // _CARD_BYTES_A_POINT)
        self._copies: list[Future[None]] = []
        self._tiled: tuple[Tables, Buffer, Buffer] | None = None  # With the records and the tiles.
        self._stack_bytes = 0  # The driver's, before the tiled judge.

    def rows(self, kind: np.dtype[np.void], likely: int, most: int) -> CardRows:
        return CardRows(self, kind, min(most, self._total_bytes // kind.itemsize))

    @contextmanager
    def queue(self, number: int, after: Any = None) -> Iterator[None]:
        with cupy.cuda.Device(self._device), self._queues[number] as stream:
            if after is not None:
                stream.wait_event(after)
            yield

    def mark(self) -> Any:
        return cupy.cuda.get_current_stream().record(cupy.cuda.Event(block=True))

    def finish(self) -> None:
        copies, tiled, self._copies, self._tiled = self._copies, self._tiled, [], None
        wait(copies)
        with self.queue(JUDGING):
            if tiled:
                self._launch(plain_steps.copy_tiles, tiled[1].shape[0], (*tiled, 1))
            for stream in self._queues:
                stream.synchronize()
            if tiled:  # The driver would keep the local memory for good.
                cupy.cuda.runtime.deviceSetLimit(_STACK_LIMIT, self._stack_bytes)
        for copy in copies:
            copy.result()

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Buffer:
        kind = np.dtype(dtype)
        return Buffer(cupy.cuda.alloc(max(prod(shape) * kind.itemsize, 1)), shape, kind)

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> Buffer:
        buffer = self.empty(shape, dtype)
        buffer.memory.memset_async(0, prod(shape) * buffer.dtype.itemsize)
        return buffer

    def put(self, array: NDArray[Any], dtype: DTypeLike = np.int64) -> Buffer:
        room = self.empty((array.size,), dtype)
        self._copies += (copies := self._copier.upload(array, room.memory, room.dtype))
        return replace(room, arriving=tuple(copies))

    def put_rows(self, array: NDArray[np.int64]) -> list[Buffer]:
        whole, starts = self.put(array.ravel()), range(0, array.nbytes, array.strides[0])
        return [
            Buffer(whole.memory + at, array.shape[1:], whole.dtype, whole.arriving) for at in starts
        ]

    def count_steps(self, given: plain_steps.Given) -> NDArray[np.int64]:
        counts = self.empty(given.starts.shape, np.int64)
        self._launch(plain_steps.count_steps, counts.shape[0], (given, counts))
        found: NDArray[np.int64] = counts.array().get()
        return found

    def mirror(self, array: NDArray[Any]) -> Buffer:
        return self.empty((array.size,), array.dtype)

    def fetch(self, mirror: Buffer, array: NDArray[Any], after: Any) -> list[Future[None]]:
        self._copies += (copies := self._copier.download(mirror.memory, array, after))
        return copies

    def team_for(self, streams: int, fields: int) -> int:
        """A power of two, within a block. Many streams fill the card without."""
        most = min(max(_TEAM_WAVES * self._multiprocessors * _BLOCK // streams, 1), _BLOCK)
        return min(1 << (fields - 1).bit_length(), 1 << most.bit_length() - 1)

    def launch(self, kernel: Kernel, threads: Threads, *arguments: Any) -> None:
        self._launch(kernel.on_gpu, len(threads.offsets) - 1, arguments, threads.team)

    def step(
        self, engine: Any, models: NDArray[np.int32], offsets: NDArray[np.int64], steps: Steps
    ) -> Buffer:
        inputs, learn = (each.array() for each in tuple[Any, ...](steps))
        raw_score = engine.run_on_device(models, offsets, inputs[: len(learn)], learn).raw_score
        return Buffer(raw_score.data, raw_score.shape, raw_score.dtype)

    def judge(self, kernel: Kernel, threads: Threads, *arguments: Any) -> None:
        (tables, _, searches), function = arguments[:3], kernel.on_gpu
        streams = len(threads.offsets) - 1
        if threads.is_table and streams > IN_PLACE_STREAMS and not self._tiled:
            self._tile(tables, searches, streams)
        if self._tiled:
            function, arguments = plain_steps.judge_tiled, (*arguments, self._tiled[2])
        memories = tables.fields.address + tables.fields.dtype.fields["recall"][1]
        search = memories, tables.fields.dtype.itemsize, searches.records.shape[0]
        judge = self._prepared(function, streams, arguments, threads.team)
        for _ in range(threads.turns):
            search_on_device(*search, *(each.address for each in searches))
            judge()

    def _tile(self, tables: Tables, searches: Searches, streams: int) -> None:
        """For the rest of a table, if the card has room."""
        free = cupy.cuda.runtime.memGetInfo()[0]
        if free >= (self._threads + streams) * _LOCAL_BYTES + self._total_bytes // 10:
            self._stack_bytes = cupy.cuda.runtime.deviceGetLimit(_STACK_LIMIT)
            records: Any = searches.records
            records = records.reshape((streams,))
            self._tiled = tables, records, self.empty(tiled_shape(Field.dtype, streams), np.int64)
            self._launch(plain_steps.copy_tiles, streams, (*self._tiled, 0))

    def _launch(
        self, function: ptx.Threaded, streams: int, arguments: tuple[Any, ...], team: int = 1
    ) -> None:
        self._prepared(function, streams, arguments, team)()

    def _prepared(
        self, function: ptx.Threaded, streams: int, arguments: tuple[Any, ...], team: int
    ) -> Callable[[], None]:
        """The launch, once its buffers have arrived."""
        with _loading:
            if (key := (self._device, function)) not in _loaded:
                module, code = cupy.cuda.Module(), ptx.load_ptx(function, ptx.type_of(arguments))
                module.load(code.encode())
                _loaded[key] = module.get_function(ptx.ENTRY)
        _await(arguments)
        # Streams take different branches, so they share a warp only once the card is full.
        each = -(-(threads := streams * team) // self._multiprocessors)
        warps, lanes = min(each, WARPS), min(-(-each // WARPS), 32)
        if team > 1:  # A block must hold whole teams.
            warps, lanes = WARPS, max(1 << (lanes - 1).bit_length(), team // WARPS)
        words = np.array([threads, lanes, *ptx.parameters(arguments)], np.int64)
        return partial(_loaded[key], (-(-threads // (warps * lanes)),), (32, warps), tuple(words))


@cache
def _queues_of(device: int, thread: int) -> list[Any]:
    """A thread's pools share them, and so their spare buffers. Each rank has its own."""
    return [cupy.cuda.Stream(non_blocking=True) for _ in (ENCODING, JUDGING)]


def _await(arguments: tuple[Any, ...]) -> None:
    for each in arguments:
        if isinstance(each, tuple):
            _await(each)
        for copy in getattr(each, "arriving", ()):
            copy.result()
