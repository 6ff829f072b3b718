"""Which models and field records belong to which stream, and the memory that they may take.

Memory is taken up to the highest slot in use, so the lowest free slots go first.
"""

import heapq
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any, Protocol
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray


class NoRoom(MemoryError):
    """Models did not fit, and nothing was changed. Releasing `lacking` bytes of them makes room."""

    def __init__(self, lacking: int) -> None:
        super().__init__(f"there is no room for the models: they need {lacking:,} bytes more")
        self.lacking = lacking


class Store(Protocol):
    """What holds the slots, as an Engine does."""

    @property
    def capacity(self) -> int: ...

    def move(self, source: int, target: int) -> None: ...

    def trim(self, slots: int, /) -> None: ...


class Lists:
    """A list of integers for each stream. Many are joined with no Python for each."""

    def __init__(self, streams: int) -> None:
        self.counts = np.zeros(streams, np.int64)
        self._packed = np.full(streams, b"", object)

    def __getitem__(self, stream: int) -> list[int]:
        return list(memoryview(self._packed[stream]).cast("q"))

    def __setitem__(self, stream: int, numbers: Sequence[int]) -> None:
        self._packed[stream] = np.array(numbers, np.int64).tobytes()
        self.counts[stream] = len(numbers)

    def fill(self, streams: NDArray[Any], numbers: NDArray[np.int64]) -> None:
        """Leave each of these streams with just its own number."""
        self._packed[streams], self.counts[streams] = numbers.view("V8").astype(object), 1

    def joined(self, streams: NDArray[Any]) -> NDArray[np.int64]:
        return np.frombuffer(bytearray().join(self._packed[streams].tolist()), np.int64)


class Budget:
    """The bytes that the pools of one group share. They are all called from one thread."""

    def __init__(self, total: int) -> None:
        self.total = total
        # In the same order on every rank, and weakly, since a cycle would keep engines alive.
        self._sharers: WeakValueDictionary[int, Slots] = WeakValueDictionary()
        self._numbers = count()

    def share_with(self, slots: "Slots") -> None:
        self._sharers[next(self._numbers)] = slots

    @property
    def free(self) -> int:
        return self.total - sum(each.used * each.slot_bytes for each in self._sharers.values())

    def make_room(self, more: Mapping["Slots", int]) -> None:
        """Raise NoRoom, or close gaps until each of these can have so many slots more."""
        if max(more.values()) <= 0:
            return
        if (lacking := sum(each.slot_bytes * n for each, n in more.items()) - self.free) > 0:
            raise NoRoom(lacking)
        for each, added in more.items():
            if (excess := each.used + added - each.capacity) > 0:
                raise NoRoom(excess * each.slot_bytes)
        sharers = list(self._sharers.values())
        for other in sorted(sharers, key=more.__contains__):  # The takers would refill theirs.
            held = (max(s.held, s.used + more.get(s, 0)) * s.slot_bytes for s in sharers)
            if sum(held) <= self.total:
                return
            other.close_gaps()


class Slots:
    """A stream's slots keep their order, but their numbers may change between two batches.

    With several `homes`, a slot has the home of its stream: both numbers are alike modulo `homes`.
    """

    def __init__(
        self, store: Store, streams: int, slot_bytes: int, budget: Budget, homes: int = 1
    ) -> None:
        self.slot_bytes, self.capacity = slot_bytes, store.capacity
        self.lists, self.first = Lists(streams), np.zeros(streams, np.int64)
        self._store, self._homes = store, homes
        self._held = [0] * homes  # The slots that each home has memory for.
        self._gaps: list[list[int]] = [[] for _ in range(homes)]  # Heaps of the free ones.
        budget.share_with(self)

    @property
    def held(self) -> int:
        return sum(self._held)

    @property
    def used(self) -> int:
        return self.held - sum(map(len, self._gaps))

    @property
    def top(self) -> int:
        """No slot in use is this high."""
        return max(self._held) * self._homes

    def added_by(self, streams: NDArray[Any], counts: NDArray[np.int64]) -> int:
        return int(counts.sum() - self.lists.counts[streams].sum())

    def resize(self, streams: NDArray[Any], counts: NDArray[np.int64]) -> None:
        """Give each of these streams that many slots, at least one, once the budget has room."""
        had = self.lists.counts[streams]
        for index in np.flatnonzero(counts < had).tolist():
            own = self.lists[streams[index]]
            self._give_back(own[counts[index] :])
            self.lists[streams[index]] = own[: counts[index]]
        is_single = (had == 0) & (counts == 1)
        for home in range(self._homes):
            if len(new := streams[is_single & (streams % self._homes == home)]):
                self.first[new] = taken = np.array(self._take(home, len(new)))
                self.lists.fill(new, taken)
        for index in np.flatnonzero((counts > had) & ~is_single).tolist():
            stream = int(streams[index])
            added = self._take(stream % self._homes, int(counts[index] - had[index]))
            self._assign(stream, self.lists[stream] + added)

    def release(self, stream: int) -> None:
        self._give_back(self.lists[stream])
        self.lists[stream] = []
        if not self.used:
            self.close_gaps()

    def close_gaps(self) -> None:
        """Move the highest slots down into the gaps, and give back the memory above them."""
        if not any(self._gaps):
            return
        self._held = [held - len(gaps) for held, gaps in zip(self._held, self._gaps, strict=True)]

        def moved(slot: int) -> int:
            index, home = divmod(slot, self._homes)
            if index < self._held[home]:
                return slot
            self._store.move(slot, gap := heapq.heappop(self._gaps[home]))
            return gap

        streams = np.flatnonzero(self.lists.counts)
        indexes, homes = np.divmod(self.lists.joined(streams), self._homes)
        owners = np.repeat(streams, self.lists.counts[streams])
        for stream in np.unique(owners[indexes >= np.array(self._held)[homes]]).tolist():
            self._assign(stream, list(map(moved, self.lists[stream])))
        self._gaps = [[] for _ in range(self._homes)]
        self._store.trim(self.top)

    def _assign(self, stream: int, slots: list[int]) -> None:
        self.first[stream], self.lists[stream] = slots[0], slots

    def _take(self, home: int, wanted: int) -> list[int]:
        gaps, first, homes = self._gaps[home], self._held[home], self._homes
        reused = [heapq.heappop(gaps) for _ in range(min(wanted, len(gaps)))]
        self._held[home] += wanted - len(reused)
        return [*reused, *range(first * homes + home, self._held[home] * homes, homes)]

    def _give_back(self, slots: list[int]) -> None:
        for slot in slots:
            heapq.heappush(self._gaps[slot % self._homes], slot)
