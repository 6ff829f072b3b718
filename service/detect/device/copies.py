"""Copies between the host and a GPU. Large ones go in pieces, on threads, beside its work."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from math import prod
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.gpu.transfer import download
from colonnade.kernels.threads import core_count

_PIECE_BYTES = 4 << 20  # What a thread copies at once, through its own pinned memory.
_DIRECT_BYTES = 1 << 20  # Less is not worth a thread.


class Copier:
    """A small copy gives no futures, and is on the current CUDA stream."""

    def __init__(self, device: int) -> None:
        self._device = device
        # Filling new host memory is the slow part of a copy, and needs many cores.
        self._senders = ThreadPoolExecutor(max(core_count() // 2, 1), "colonnade-upload")
        self._receivers = ThreadPoolExecutor(core_count(), "colonnade-download")
        self._own = threading.local()

    def upload(self, source: NDArray[Any], target: Any, kind: np.dtype[Any]) -> list[Future[None]]:
        if source.nbytes < _DIRECT_BYTES:
            source = np.ascontiguousarray(source, kind)  # CUDA has read it by the time it returns.
            target.copy_from_host_async(source.ctypes.data, source.nbytes)
            return []
        free = cupy.cuda.get_current_stream().record()  # Earlier work may have had this memory.

        def send(piece: NDArray[Any], staged: NDArray[Any], at: Any, stream: Any) -> None:
            np.copyto(staged, piece)
            stream.wait_event(free)
            at.copy_from_host_async(staged.ctypes.data, staged.nbytes, stream)
            stream.synchronize()

        return self._in_pieces(self._senders, send, source, target, kind)

    def download(self, source: Any, target: NDArray[Any], after: Any) -> list[Future[None]]:
        if target.nbytes < _DIRECT_BYTES:
            after.synchronize()  # It sleeps, where the copy would spin on a core.
            download(source, target)
            return []

        def receive(piece: NDArray[Any], staged: NDArray[Any], at: Any, stream: Any) -> None:
            after.synchronize()
            at.copy_to_host_async(staged.ctypes.data, staged.nbytes, stream)
            stream.synchronize()
            np.copyto(piece, staged)

        return self._in_pieces(self._receivers, receive, target, source, target.dtype)

    def _in_pieces(
        self,
        threads: ThreadPoolExecutor,
        copy: Callable[..., None],
        host: NDArray[Any],
        pointer: Any,
        kind: np.dtype[Any],
    ) -> list[Future[None]]:
        row_bytes = prod(host.shape[1:]) * kind.itemsize
        rows, own = max(_PIECE_BYTES // row_bytes, 1), self._own

        def move(first: int) -> None:
            piece = host[first : first + rows]
            with cupy.cuda.Device(self._device):
                if getattr(own, "room", 0) < row_bytes:
                    own.room = max(_PIECE_BYTES, row_bytes)
                    own.stream = cupy.cuda.Stream(non_blocking=True)
                    own.pinned = cupy.cuda.alloc_pinned_memory(own.room)
                staged = np.frombuffer(own.pinned, kind, piece.size).reshape(piece.shape)
                copy(piece, staged, pointer + first * row_bytes, own.stream)

        return [threads.submit(move, first) for first in range(0, len(host), rows)]


@cache
def copier_of(device: int) -> Copier:
    return Copier(device)
