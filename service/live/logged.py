"""Reads what a replay needs of the log, which is a third of what is stored."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.threads import across_streams
from colonnade.service.store.columns import SCORER
from colonnade.service.store.errors import StoreError
from colonnade.service.store.history import History
from colonnade.service.store.rows import ENTRY, Index, Rows, Table, offsets_of, opaque
from colonnade.service.types.points import Fields, Points, Scores, Status

_THREAD_POINTS = 1 << 19  # With fewer, threads would read many of the same blocks.
_SAMPLED_STREAMS = 8


class _Columns(NamedTuple):
    """For each point that the detector scored."""

    timestamps: NDArray[np.int64]
    values: NDArray[np.float64]
    paused: NDArray[np.bool_]
    is_checked: NDArray[np.bool_]  # An earlier release's scores differ.
    digests: NDArray[np.int64]
    entry_counts: NDArray[np.uint32]


@dataclass(frozen=True)
class Logged:
    """Points to score again. It keeps no scores, but checks them against those that were stored."""

    columns: _Columns
    entries: Table
    fields: Fields | None
    places: Index  # For each point in the log, how many precede it here. Late ones are left out.

    def __len__(self) -> int:
        return len(self.columns.values)

    @property
    def paused(self) -> NDArray[np.bool_]:
        return self.columns.paused

    def points(self, slots: NDArray[np.int32], offsets: Index, index: Index) -> Points:
        timestamps, values = self.columns.timestamps.take(index), self.columns.values.take(index)
        fields = self.fields.take(index)[0] if self.fields else None
        return Points(slots, offsets.astype(np.int64, copy=False), timestamps, values, fields)

    def set_scores(self, index: NDArray[np.int64], scores: Scores) -> None:
        differs = _digests(scores.anomaly_score, scores.raw_score) != self.columns.digests[index]
        if self.columns.is_checked[index[differs]].any():
            raise StoreError("replaying its log does not give the scores that were stored")


def read_log(history: History, keys: Index, firsts: Index, stops: Index) -> Logged:
    """Positions `firsts[i]` to `stops[i]` of stream `keys[i]`, stream after stream."""
    offsets = offsets_of(stops - firsts)
    is_scored = np.empty(offsets[-1], np.bool_)
    parts: dict[int, tuple[_Columns, Rows | None]] = {}

    def read(first: int, stop: int) -> None:
        rows = history.between(keys[first:stop], firsts[first:stop], stops[first:stop])
        if len(rows) != offsets[stop] - offsets[first]:
            raise StoreError("part of its log is missing")
        own = is_scored[offsets[first] : offsets[stop]]
        own[:] = rows.records["status"] != Status.OUT_OF_ORDER
        rows = rows.where(own)
        parts[first] = _columns_of(rows), rows if len(rows.entries) else None

    across_streams(read, offsets, _THREAD_POINTS)
    plain, named = zip(*(parts[first] for first in sorted(parts)), strict=True)
    columns = _Columns(*map(np.concatenate, zip(*plain, strict=True)))
    entries, fields = _join_fields([rows for rows in named if rows], columns.entry_counts)
    return Logged(columns, entries, fields, offsets_of(is_scored))


def typical_width(history: History, keys: Index, positions: Index) -> float:
    """The values in a point, judging by one point each of a few of these streams."""
    some = slice(None, None, -(-len(keys) // _SAMPLED_STREAMS))
    rows = history.between(keys[some], positions[some], positions[some] + 1)
    return 1 + len(rows.entries) / max(len(rows), 1)


def _columns_of(rows: Rows) -> _Columns:
    """Copies, so that the rest of the rows can be freed."""
    records = rows.records
    return _Columns(
        records["timestamp"].copy(),
        records["value"].copy(),
        records["paused"].copy(),
        records["scorer"] == SCORER,
        _digests(records["anomaly_score"], records["raw_score"]),
        records["entries"].copy(),
    )


def _join_fields(parts: Sequence[Rows], counts: NDArray[np.uint32]) -> tuple[Table, Fields | None]:
    if not parts:
        return np.empty(0, ENTRY), None
    codes: dict[str, int] = {}
    entries = np.concatenate([opaque(part.renamed(codes)) for part in parts]).view(ENTRY)
    keys, kinds, values = (entries[name].copy() for name in ("name", "kind", "value"))
    return entries, Fields(tuple(codes), offsets_of(counts), keys, kinds, values)


def _digests(anomaly: NDArray[np.float64], raw: NDArray[np.float64]) -> NDArray[np.int64]:
    """One word a point that changes if either of its scores does."""
    return anomaly.view(np.int64) + raw.view(np.int64) * 3
