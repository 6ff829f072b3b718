"""Decides from its timestamp whether a point enters its stream's log, and in which order."""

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
from colonnade.service.types.brief import pick
from colonnade.service.types.points import NO_TIME, Status

ADMITTED = 0


@dataclass(frozen=True)
class Admission:
    verdicts: NDArray[np.uint8]  # For each row: ADMITTED, or the status that keeps it out.
    timestamps: NDArray[np.int64]  # With times of arrival filled in.
    streams: NDArray[np.intp]  # Which of the batch's streams have admitted rows.
    handles: Handles  # Theirs.
    offsets: NDArray[np.int64]  # Of those streams, in `order`.
    order: NDArray[np.int64]  # The admitted rows, by stream and then by time.
    is_whole: bool  # `order` has every row, in its own place.
    is_sorted: bool  # No row is behind an earlier one, or behind its stream's newest.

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
        """Rows behind their stream's newest are left out, for `late_points` to decide."""
        limits, timestamps = (repeats, refused, now, horizon), batch.timestamps.copy()
        verdicts, is_sorted = _judge(batch.index, timestamps, last_times.copy(), *limits)
        if not is_sorted:
            order = _in_order_of_time(batch, np.arange(len(batch)))
            times = batch.timestamps[order]
            verdicts[order], _ = _judge(batch.index[order], times, last_times.copy(), *limits)
            timestamps[order] = times
        return cls.of(batch, verdicts, timestamps, is_sorted)

    @classmethod
    def of(
        cls,
        batch: Batch,
        verdicts: NDArray[np.uint8],
        timestamps: NDArray[np.int64],
        is_sorted: bool,
    ) -> Self:
        order, counts, is_whole = _group(batch.index, verdicts, len(batch.handles))
        if not is_sorted:
            order = _in_order_of_time(batch, order)
            is_whole = len(order) == len(batch) and bool((np.diff(order) == 1).all())
        streams = counts.nonzero()[0]
        handles, offsets = pick(batch.handles, streams), offsets_of(pick(counts, streams))
        return cls(verdicts, timestamps, streams, handles, offsets, order, is_whole, is_sorted)

    def rows(self, batch: Batch, progress: Table) -> Rows:
        """The admitted points, in their places in their streams' logs. Their scores are unset."""
        records = Columns(np.empty((WIDTH, len(self.order)), np.int64))
        columns = self.timestamps, batch.values
        _lay_out(records.words, *columns, self.order, self.offsets, self.handles, progress)
        fields = batch.fields
        return Rows.with_fields(
            records, fields.take(self.order)[0] if fields and not self.is_whole else fields
        )

    @property
    def needs_history(self) -> bool:
        """To judge late points, or to give duplicates their stored scores."""
        is_short = len(self.order) < len(self.verdicts)
        return not self.is_sorted or (is_short and bool(len(self.duplicates())))

    def behind(self) -> NDArray[np.intp]:
        return np.flatnonzero(self.verdicts == Status.OUT_OF_ORDER)

    def duplicates(self) -> NDArray[np.intp]:
        return np.flatnonzero(self.verdicts == Status.DUPLICATE)


def _in_order_of_time(batch: Batch, rows: NDArray[np.int64]) -> NDArray[np.int64]:
    """By stream. Points without a timestamp come last, and equal ones keep their order."""
    times = batch.timestamps[rows]
    times[times == NO_TIME] = np.iinfo(np.int64).max
    return rows[np.lexsort((times, batch.index[rows]))]


@jit
def _judge(
    index: Index,
    timestamps: NDArray[np.int64],
    last_times: NDArray[np.int64],
    repeats: NDArray[np.bool_],
    refused: NDArray[np.bool_],
    now: int,
    horizon: int,
) -> tuple[NDArray[np.uint8], bool]:
    verdicts, is_sorted = np.zeros(len(index), np.uint8), True
    has_untimed = np.zeros(len(last_times), np.bool_)
    for row, stream in enumerate(index):
        time, last = timestamps[row], last_times[stream]
        if refused[stream]:
            verdicts[row] = REFUSED
        elif time == NO_TIME:
            timestamps[row] = last_times[stream] = max(now, last + 1)
            has_untimed[stream] = True
        elif time < last or has_untimed[stream]:
            verdicts[row], is_sorted = Status.OUT_OF_ORDER, False
        elif time == last and not repeats[stream]:
            verdicts[row] = Status.DUPLICATE
        elif time > horizon:
            verdicts[row] = Status.FUTURE
        else:
            last_times[stream] = time
    return verdicts, is_sorted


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
