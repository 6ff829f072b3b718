"""Reads a server's history in order of time, each block of it once."""

from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, field
from itertools import groupby, islice
from operator import itemgetter
from typing import Self

import numpy as np

from colonnade.service.backtest.periods import Arrival, Integers, Part, Period, in_periods
from colonnade.service.store.blobs import unpack_joined
from colonnade.service.store.history import EARLIEST, History
from colonnade.service.store.rows import Rows
from colonnade.service.store.segments import BLOCK_CELLS, Segment, Wanted

_BLOCKS_AT_ONCE = 32
_TAIL_POINTS_AT_ONCE = 1 << 18


@dataclass
class StoredHistory:
    """It can go to another process, while the `History` that it was made of keeps the files."""

    keys: Integers  # They rise, and the stream `keys[i]` has the handle `i + 1`.
    end: int
    segments: list[Segment]
    tail: list[Part] = field(default_factory=list)

    @classmethod
    def of(cls, history: History, keys: Integers, end: int) -> Self:
        """These streams' points before `end`."""
        stored = cls(keys, end, history.segments.all)
        for tail in history.tails:
            order = tail.order(keys)
            for first in range(0, len(order), _TAIL_POINTS_AT_ONCE):
                rows = tail.take(order[first : first + _TAIL_POINTS_AT_ONCE])
                stored.tail.append(stored._part(rows))
        return stored

    def periods(
        self, points: int, threads: Executor, places: Integers | None = None
    ) -> Iterator[Period]:
        """With `places` in `keys`, only the blocks that hold those streams are read."""
        keys = self.keys if places is None else self.keys[places]
        return in_periods(self._arrivals(keys, points, threads), points, threads)

    def notes(self) -> list[str]:
        damaged = [segment.loss.cause for segment in self.segments if segment.loss]
        return [f"some points were left out, because {cause}" for cause in damaged[:3]]

    def _arrivals(self, keys: Integers, points: int, threads: Executor) -> Iterator[Arrival]:
        wanted = Wanted.of(keys, timestamp=(EARLIEST, self.end - 1))
        blocks = sorted(
            (earliest, place, block)
            for place, segment in enumerate(self.segments)
            for own in [wanted.meeting(segment.blocks)]
            for earliest, block in zip(
                segment.blocks["first_timestamp"][own].tolist(), own.tolist(), strict=True
            )
        )
        in_tail = sum(len(part.times) for part in self.tail) / BLOCK_CELLS
        count, tail = max(points // BLOCK_CELLS, 1), self.tail
        for first in range(0, len(blocks), count):
            stop = min(first + count, len(blocks))
            parts = threads.map(self._read, _by_segment(blocks[first:stop]))
            if stop == len(blocks):
                tail = [*parts, *tail]
            else:
                yield Arrival([*parts, *tail], blocks[stop][0], stop / (len(blocks) + in_tail))
                tail = []
        yield Arrival(tail, self.end, 1.0)

    def _read(self, wanted: tuple[int, list[int]]) -> Part:
        blobs = list(filter(None, self.segments[wanted[0]].read_blocks(wanted[1])))
        return self._part(unpack_joined(blobs) if blobs else Rows.join([]))

    def _part(self, rows: Rows) -> Part:
        runs = rows.runs()
        keys = rows.records["key"][runs[:-1]]
        places = self.keys.searchsorted(keys)
        handles = np.where(self.keys.take(places, mode="clip") == keys, places + 1, 0)
        part = Part.of(handles.astype(np.int32).repeat(np.diff(runs)), rows)
        return part.where((part.handles > 0) & (part.times < self.end))


def _by_segment(blocks: list[tuple[int, int, int]]) -> Iterator[tuple[int, list[int]]]:
    for place, own in groupby(sorted(block[1:] for block in blocks), itemgetter(0)):
        while some := [block for _, block in islice(own, _BLOCKS_AT_ONCE)]:
            yield place, some
