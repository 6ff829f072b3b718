"""A request to write, and the columns of the requests that are scored and committed together."""

import sqlite3
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.jit import plain_array
from colonnade.service.live.scheduler import Handles, Job
from colonnade.service.live.submission import Submission
from colonnade.service.store.batches import FILE_BYTES
from colonnade.service.store.columns import RECORD
from colonnade.service.store.rows import Index, offsets_of
from colonnade.service.types.brief import end_to_end
from colonnade.service.types.points import Fields

HEAVY_CELLS = 16_384  # A write of so many is a backfill or a fleet's, and may be held back.


class Converted(Protocol):
    """Points that were made from samples, such as a counter's rates."""

    @property
    def points(self) -> tuple[Index, NDArray[np.int64], NDArray[np.float64]]:
        """Their streams, by place among all the writes' ids; their timestamps; their values."""

    @property
    def ended(self) -> Index:
        """The streams whose sources have ended, likewise by place."""

    def save(self, db: sqlite3.Connection) -> None:
        """What the next conversion needs, in the transaction of the points."""

    def remember(self, statuses: NDArray[np.uint8], refused: Collection[int]) -> None:
        """Once that is committed, and before the streams' next job. On any thread."""


# Called in a thread, with the submissions of a batch that holds its streams. It changes nothing.
Converter = Callable[[Sequence[Any]], Converted]


@dataclass(eq=False, kw_only=True)
class Write(Job):
    submission: Submission
    convert: Converter | None
    arrived: int
    queued: float = field(default_factory=perf_counter)


@dataclass(frozen=True)
class Batch:
    """Row `r` belongs to the stream `handles[index[r]]`."""

    handles: Handles
    index: NDArray[np.int32]
    timestamps: NDArray[np.int64]
    values: NDArray[np.float64]
    fields: Fields | None = None
    converted: Converted | None = None

    def __len__(self) -> int:
        return len(self.values)

    @classmethod
    def of(cls, writes: Sequence[Write]) -> Self:
        """Several must have the same converter, no fields, and no stream in common."""
        if convert := writes[0].convert:
            made = convert([write.submission for write in writes])
            handles, (places, times, values) = [write.handles for write in writes], made.points
            index = plain_array(places, np.int32)
            return cls(end_to_end(handles, np.int64), index, times, values, None, made)
        if len(writes) == 1:
            own = writes[0].submission
            index, times = plain_array(own.index, np.int32), plain_array(own.timestamps, np.int64)
            values = plain_array(own.values, np.float64)
            return cls(writes[0].handles, index, times, values, own.fields)
        firsts = offsets_of(np.array([len(write.handles) for write in writes]))[:-1]
        parts = [write.submission for write in writes]
        shifts = np.repeat(firsts.astype(np.int32), list(map(len, parts)))
        return cls(
            end_to_end([write.handles for write in writes], np.int64),
            end_to_end([part.index for part in parts], np.int32) + shifts,
            end_to_end([part.timestamps for part in parts], np.int64),
            end_to_end([part.values for part in parts], np.float64),
        )


def is_large(writes: Sequence[Write]) -> bool:
    """Whether it may take a file of its own. Less is quicker than a change of threads."""
    parts = [write.submission for write in writes]
    cells = sum(len(p) + (len(p.fields.values) if p.fields else 0) for p in parts)
    return cells * RECORD.itemsize >= FILE_BYTES // 2
