"""What holds a pool's streams and runs their steps: the host, or a GPU."""

from concurrent.futures import Future
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from colonnade.kernels.engine import Engine
from colonnade.service.detect.device.threads import Kernel, Threads
from colonnade.service.detect.tables import Steps

Buffer = Any  # An array on the device.
ENCODING, JUDGING = range(2)  # A device's queues.


class Rows(Protocol):
    """Records that take memory only as far as they are used. They travel as 64-bit words."""

    @property
    def array(self) -> Buffer:
        """Good until the next `grow`."""

    def grow(self, rows: int) -> None: ...

    def trim(self, rows: int) -> None: ...

    def read(self, chosen: NDArray[Any]) -> NDArray[np.int64]: ...

    def write(self, chosen: NDArray[Any], words: NDArray[np.int64]) -> None:
        """`words` has a row for each, or one for them all."""

    def clear(self, chosen: NDArray[Any]) -> None: ...

    def close(self) -> None: ...


class Device(Protocol):
    """Work goes on the queue last entered. Keep a buffer until all work on it has ended."""

    def rows(self, kind: np.dtype[np.void], likely: int, most: int) -> Rows: ...

    def queue(self, number: int, after: Any = None) -> AbstractContextManager[Any]: ...

    def mark(self) -> Any:
        """The moment when the queue's work so far has ended."""

    def finish(self) -> None:
        """Wait for all work and all copies."""

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Buffer: ...

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> Buffer: ...

    def put(self, array: NDArray[Any], dtype: DTypeLike = np.int64) -> Buffer:
        """Flat. The array may have any strides, and any type that casts to `dtype`."""

    def put_rows(self, array: NDArray[np.int64]) -> list[Buffer]:
        """Each row of a contiguous array, in one copy."""

    def mirror(self, array: NDArray[Any]) -> Buffer:
        """Flat room for what `fetch` is to put in this contiguous array."""

    def fetch(self, mirror: Buffer, array: NDArray[Any], after: Any) -> list[Future[None]]: ...

    def team_for(self, streams: int, fields: int) -> int:
        """The threads that should share each stream, where the widest has so many fields."""

    def launch(self, kernel: Kernel, threads: Threads, *arguments: Any) -> None: ...

    def step(
        self, engine: Engine, models: NDArray[np.int32], offsets: NDArray[np.int64], steps: Steps
    ) -> Buffer:
        """The models' raw scores."""

    def judge(self, kernel: Kernel, threads: Threads, *arguments: Any) -> None:
        """As `launch`, in turns with recall. Tables are the first argument, Searches the third."""
