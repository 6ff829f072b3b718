"""The host as a Device: its buffers are the caller's own arrays, and its work ends at once."""

from concurrent.futures import Future
from contextlib import nullcontext
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from colonnade.kernels.engine import Batch, Engine
from colonnade.kernels.jit import plain_array
from colonnade.kernels.runs import share_runs
from colonnade.service.detect.device.threads import Kernel, Threads
from colonnade.service.detect.tables import Steps

THREAD_POINTS = 1000  # Fewer are not worth another thread to judge. Encoding is quicker.


class HostRows:
    def __init__(self, kind: np.dtype[np.void], rows: int) -> None:
        self._kind, self._touched = kind, 0  # Any higher row is still zeros, and takes no memory.
        self._hold(np.zeros((rows, kind.itemsize // 8), np.int64))

    def _hold(self, words: NDArray[np.int64]) -> None:
        """NumPy copies bare words far faster than records."""
        self._words, self.array = words, words.reshape(-1).view(self._kind)

    def grow(self, rows: int) -> None:
        if rows > len(old := self._words):
            self._hold(np.zeros((2 * rows, old.shape[1]), np.int64))
            self._words[: self._touched] = old[: self._touched]

    def trim(self, rows: int) -> None:
        if not rows:
            self._touched = 0
            self._hold(np.zeros(self._words.shape, np.int64))

    def read(self, chosen: NDArray[Any]) -> NDArray[np.int64]:
        return self._words.take(chosen, axis=0)

    def write(self, chosen: NDArray[Any], words: NDArray[np.int64]) -> None:
        self._words[chosen] = words
        self._touched = int(chosen.max(initial=self._touched - 1)) + 1

    def clear(self, chosen: NDArray[Any]) -> None:
        self._words[chosen[chosen < self._touched]] = 0
        self._touched = int(chosen.max(initial=self._touched - 1)) + 1

    def close(self) -> None:
        self._hold(self._words[:0].copy())


class Host:
    def rows(self, kind: np.dtype[np.void], likely: int, most: int) -> HostRows:
        return HostRows(kind, likely)

    def queue(self, number: int, after: Any = None) -> nullcontext[None]:
        return nullcontext()

    def mark(self) -> None:
        pass

    def finish(self) -> None:
        pass

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        return np.empty(shape, dtype)

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        return np.zeros(shape, dtype)

    def put(self, array: NDArray[Any], dtype: DTypeLike = np.int64) -> NDArray[Any]:
        return plain_array(array, dtype).ravel()

    def put_rows(self, array: NDArray[np.int64]) -> list[NDArray[np.int64]]:
        return list(array)

    def mirror(self, array: NDArray[Any]) -> NDArray[Any]:
        return array.ravel()

    def fetch(self, mirror: NDArray[Any], array: NDArray[Any], after: Any) -> list[Future[None]]:
        return []

    def team_for(self, streams: int, fields: int) -> int:
        return 1

    def launch(self, kernel: Kernel, threads: Threads, *arguments: Any) -> None:
        share_runs(
            lambda runs: kernel.on_host(runs, *arguments), threads.offsets, 4 * THREAD_POINTS
        )

    def step(
        self, engine: Engine, models: NDArray[np.int32], offsets: NDArray[np.int64], steps: Steps
    ) -> NDArray[np.float64]:
        inputs = steps.inputs[: len(steps.learn)]
        return plain_array(engine.run(Batch(models, offsets, inputs, steps.learn)).raw_score)

    def judge(self, kernel: Kernel, threads: Threads, *arguments: Any) -> None:
        share_runs(lambda runs: kernel.on_host(runs, *arguments), threads.offsets, THREAD_POINTS)
