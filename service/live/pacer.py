"""Lets writes go ahead of background work, with which they share the GIL and the cores."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from time import monotonic, thread_time
from typing import TypeVar

T = TypeVar("T")
Paced = Callable[[Iterable[T]], Iterator[T]]

_SLICE_SECONDS = 0.001
_SHARE = 0.05  # Of the time, while a write is under way.
_LONGEST_WAIT_SECONDS = 0.1  # It may fall too far behind meanwhile.


class Pacer:
    """Any thread may be paced. `writing` and `hurrying` are for the event loop."""

    def __init__(self, is_behind: Callable[[], bool]) -> None:
        self._is_behind, self.writes, self._hurrying = is_behind, 0, 0
        self._thread = threading.local()
        self._may_run = threading.Event()
        self._may_run.set()

    def writing(self) -> AbstractContextManager[None]:
        """Around all the stages of a write."""
        return self._counted(1, 0)

    def hurrying(self) -> AbstractContextManager[None]:
        """While a caller waits for the background work."""
        return self._counted(0, 1)

    def paced(self, items: Iterable[T]) -> Iterator[T]:
        """Waits between items while a write is under way, in proportion to the work done."""
        own, looked_at = self._thread, 0.0
        for item in items:
            yield item
            if monotonic() - looked_at < _SLICE_SECONDS / 4:  # The thread's clock is a system call.
                continue
            now, looked_at = thread_time(), monotonic()
            if (worked := now - getattr(own, "waited_at", 0.0)) >= _SLICE_SECONDS:
                own.waited_at = now
                if not self._is_behind():
                    self._may_run.wait(min(worked / _SHARE - worked, _LONGEST_WAIT_SECONDS))

    @contextmanager
    def _counted(self, writes: int, hurrying: int) -> Iterator[None]:
        self._count(writes, hurrying)
        try:
            yield
        finally:
            self._count(-writes, -hurrying)

    def _count(self, writes: int, hurrying: int) -> None:
        self.writes, self._hurrying = self.writes + writes, self._hurrying + hurrying
        (self._may_run.clear if self.writes and not self._hurrying else self._may_run.set)()
