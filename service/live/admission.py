"""Decides from its timestamp whether a point enters its stream's log."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.jit import jit
from colonnade.service.live.batch import Batch
from colonnade.service.live.scheduler import Handles
from colonnade.service.live.submission import REFUSED
from colonnade.service.store.columns import OWNER, POSITION, TIMESTAMP, VALUE, WIDTH, Columns, Words
from colonnade.service.store.rows import Index, Rows, Table, offsets_of
from colonnade.service.types.points import NO_TIME, Status

ADMITTED = 0


@dataclass(frozen=True)
class Admission:
    verdicts: NDArray[np.uint8]  # For each row: ADMITTED, or the status that keeps it out.
    timestamps: NDArray[np.int64]  # With times of arrival filled in.
    streams: NDArray[np.intp]  # Which of the batch's streams have admitted rows.
    handles: Handles  # Theirs.
    offsets: NDArray[np.int64]  # Of those streams, in `order`.
    order: NDArray[np.int64]  # The admitted rows, grouped by stream.
    is_whole: bool  # `order` has every row, in its own place.

    @classmethod
    def decide(
        cls,
        batch: Batch,
        last_times: NDArray[np.int64],
        repeats: NDArray[np.bool_],
        refused: NDArray[np.bool_],
        now: int,
        horizon: int,
    ) -> Self:
        """`last_times` is changed."""
        timestamps = batch.timestamps.copy()
        verdicts = _judge(batch.index, timestamps, last_times, repeats, refused, now, horizon)
        return cls.of(batch, verdicts, timestamps)

    @classmethod
    def of(cls, batch: Batch, verdicts: NDArray[np.uint8], timestamps: NDArray[np.int64]) -> Self:
        order, counts, is_whole = _group(batch.index, verdicts, len(batch.handles))
        streams = counts.nonzero()[0]
        offsets = offsets_of(counts[streams])
        return cls(verdicts, timestamps, streams, batch.handles[streams], offsets, order, is_whole)

    def rows(self, batch: Batch, progress: Table) -> Rows:
        """The admitted points, in their places in their streams' logs. Their scores are unset."""
        records = Columns(np.empty((WIDTH, len(self.order)), np.int64))
        columns = self.timestamps, batch.values
        _lay_out(records.words, *columns, self.order, self.offsets, self.handles, progress)
        fields = batch.fields
        return Rows.with_fields(
            records, fields.take(self.order)[0] if fields and not self.is_whole else fields
        )

    def stale(self) -> NDArray[np.intp]:
        """The rows that history may already hold."""
        verdicts = self.verdicts
        return np.flatnonzero((verdicts == Status.DUPLICATE) | (verdicts == Status.OUT_OF_ORDER))


@jit
def _judge(
    index: Index,
    timestamps: NDArray[np.int64],
    last_times: NDArray[np.int64],
    repeats: NDArray[np.bool_],
    refused: NDArray[np.bool_],
    now: int,
    horizon: int,
) -> NDArray[np.uint8]:
    verdicts = np.zeros(len(index), np.uint8)
    for row, stream in enumerate(index):
        time, last = timestamps[row], last_times[stream]
        if refused[stream]:
            verdicts[row] = REFUSED
        elif time == NO_TIME:
            timestamps[row] = last_times[stream] = max(now, last + 1)
        elif time < last:
            verdicts[row] = Status.OUT_OF_ORDER
        elif time == last and not repeats[stream]:
            verdicts[row] = Status.DUPLICATE
        elif time > horizon:
            verdicts[row] = Status.FUTURE
        else:
            last_times[stream] = time
    return verdicts


@jit
def _group(
    index: Index, verdicts: NDArray[np.uint8], streams: int
) -> tuple[NDArray[np.int64], NDArray[np.int64], bool]:
    """A counting sort of the admitted rows by stream, the counts, and whether no row moved."""
    counts = np.zeros(streams, np.int64)
    for row, stream in enumerate(index):
        counts[stream] += verdicts[row] == ADMITTED
    places, total = np.zeros(streams, np.int64), 0
    for stream in range(streams):
        places[stream] = total
        total += counts[stream]
    order, is_whole = np.empty(total, np.int64), total == len(index)
    for row, stream in enumerate(index):
        if verdicts[row] == ADMITTED:
            order[places[stream]] = row
            is_whole &= places[stream] == row
            places[stream] += 1
    return order, counts, is_whole


@jit
def _lay_out(
    words: Words,
    timestamps: NDArray[np.int64],
    values: NDArray[np.float64],
    order: Index,
    offsets: Index,
    handles: Handles,
    progress: Table,
) -> None:
    bits = values.view(np.int64)
    for stream, handle in enumerate(handles):
        key, start = progress[handle]["key"], progress[handle]["position"] - offsets[stream]
        for row in range(offsets[stream], offsets[stream + 1]):
            words[POSITION, row], words[OWNER, row] = start + row, key
            words[TIMESTAMP, row], words[VALUE, row] = timestamps[order[row]], bits[order[row]]
