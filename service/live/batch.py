"""A request to write, and the columns of the requests that are scored and committed together."""

import sqlite3
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import Self

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.jit import plain_array
from colonnade.service.live.scheduler import Handles, Job
from colonnade.service.live.submission import Submission
from colonnade.service.store.rows import offsets_of
from colonnade.service.types.points import Fields

Attachment = Callable[[sqlite3.Connection], object]

HEAVY_CELLS = 16_384  # From here on, a step is worth taking off the event loop.


@dataclass(eq=False, kw_only=True)
class Write(Job):
    submission: Submission
    partial: bool
    attach: Attachment | None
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

    def __len__(self) -> int:
        return len(self.values)

    @classmethod
    def of(cls, writes: Sequence[Write]) -> Self:
        """Several must have no fields, and no stream in common."""
        if len(writes) == 1:
            own = writes[0].submission
            index, times = plain_array(own.index, np.int32), plain_array(own.timestamps, np.int64)
            values = plain_array(own.values, np.float64)
            return cls(writes[0].handles, index, times, values, own.fields)
        firsts = offsets_of(np.array([len(write.handles) for write in writes]))[:-1]
        parts = [write.submission for write in writes]
        shifts = np.repeat(firsts.astype(np.int32), list(map(len, parts)))
        return cls(
            np.concatenate([write.handles for write in writes]),
            np.concatenate([part.index for part in parts], dtype=np.int32) + shifts,
            np.concatenate([part.timestamps for part in parts]),
            np.concatenate([part.values for part in parts]),
        )


def is_heavy(writes: Sequence[Write]) -> bool:
    parts = [write.submission for write in writes]
    return sum(len(p) + (len(p.fields.values) if p.fields else 0) for p in parts) >= HEAVY_CELLS
