"""How a dataset is shared among tasks.

A stream's name gives it a bucket. A lane is a run of buckets, and is scored by one task. A piece
is a span of time in a lane, with about a block's worth of rows.
"""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from colonnade.service.tables.columns import Rows
from colonnade.service.types.points import NO_TIME

BUCKETS = 4096  # Saved state is filed by bucket, so neither this nor the hash may change.
_SAMPLES_A_PIECE, _LEAST_SAMPLES = 256, 1 << 16
_SKETCH = 256  # So many of the lowest hashes tell the number of streams, to about 6%.


def hashes(names: Iterable[str]) -> NDArray[np.uint32]:
    checksums = np.array([zlib.crc32(name.encode()) for name in names], np.uint32)
    return checksums * np.uint32(0x9E37_79B1)


def buckets(names: Iterable[str]) -> NDArray[np.int64]:
    return hashes(names).astype(np.int64) * BUCKETS >> 32


@dataclass(frozen=True)
class Survey:
    """What planning needs to know of some rows, in far less memory."""

    lowest_hashes: NDArray[np.uint32]
    has_bucket: NDArray[np.bool_]
    sample: NDArray[np.int64]  # Rows × (bucket, time).
    digest: int  # The same for the same rows, in any order and any blocks.

    @classmethod
    def of(cls, rows: Rows, all_rows: int, piece_rows: int) -> Self:
        share = min(max(_SAMPLES_A_PIECE / piece_rows, _LEAST_SAMPLES / all_rows), 1)
        codes, own = hashes(rows.names), buckets(rows.names)
        has_bucket = np.zeros(BUCKETS, np.bool_)
        has_bucket[own[rows.streams[rows.streams >= 0]]] = True
        count = len(rows.streams)
        chosen = np.random.default_rng(0).integers(max(count, 1), size=int(np.ceil(count * share)))
        sample = np.column_stack([_row_buckets(own, rows, chosen), rows.times[chosen]])
        mixed = np.append(codes, 0).astype(np.uint64)[rows.streams]
        for column in (rows.times, *rows.values):
            mixed = _mix(_mix(mixed) ^ column.view(np.uint64))
        return cls(np.unique(codes)[:_SKETCH], has_bucket, sample, int(mixed.sum()))

    @classmethod
    def joined(cls, parts: Sequence["Survey"]) -> Self:
        return cls(
            np.unique(np.concatenate([part.lowest_hashes for part in parts]))[:_SKETCH],
            np.any([part.has_bucket for part in parts], axis=0),
            np.concatenate([part.sample for part in parts]),
            sum(part.digest for part in parts) % (1 << 64),
        )

    @property
    def streams(self) -> int:
        lowest = self.lowest_hashes
        return len(lowest) if len(lowest) < _SKETCH else (_SKETCH << 32) // int(lowest[-1])


@dataclass(frozen=True)
class Lanes:
    of_bucket: NDArray[np.int64]
    cuts: list[NDArray[np.int64]]  # For each lane, the times at which its later pieces begin.

    @classmethod
    def plan(
        cls, survey: Survey, rows: int, piece_rows: int, tasks: int, most_streams: int
    ) -> Self:
        """Lanes of about equal work, in a multiple of the `tasks` that can run at once."""
        own, times = survey.sample.T
        count = tasks * max(-(-survey.streams // (most_streams * tasks)), 1)
        weights = np.bincount(own, minlength=BUCKETS)
        shares = (np.cumsum(weights) - weights / 2) * count // (len(own) + 1)
        # A few long streams must not crowd all the short ones into one lane.
        widest = max(int(1.25 * BUCKETS * most_streams) // max(survey.streams, 1), 1)
        parts = (np.arange(BUCKETS) - np.searchsorted(shares, shares)) // widest
        of_bucket = np.unique(shares * BUCKETS + parts, return_inverse=True)[1]

        order = np.lexsort((times, of_bucket[own]))
        edges = np.searchsorted(of_bucket[own][order], np.arange(1, of_bucket[-1] + 1))
        cuts = []
        for sampled in np.split(times[order], edges):
            pieces = max(-(-len(sampled) * rows // (len(own) * piece_rows)), 1)
            cuts.append(np.unique(sampled[np.arange(1, pieces) * len(sampled) // pieces]))
        return cls(of_bucket, cuts)

    @property
    def first_pieces(self) -> NDArray[np.int64]:
        """Of each lane, and then the number of pieces."""
        return np.cumsum([0, *(len(cuts) + 1 for cuts in self.cuts)])

    def pieces(self, rows: Rows) -> NDArray[np.int32]:
        """Each row's piece: a binary search among its lane's cuts, for all rows at once."""
        lanes = self.of_bucket[_row_buckets(buckets(rows.names), rows, slice(None))]
        begins = np.concatenate([np.append(NO_TIME, cuts) for cuts in self.cuts])
        firsts = self.first_pieces
        found, last = firsts[lanes], firsts[lanes + 1] - 1
        for bit in reversed(range(max(map(len, self.cuts)).bit_length())):
            further = np.minimum(found + (1 << bit), last)
            found = np.where(begins[further] <= rows.times, further, found)
        pieces: NDArray[np.int32] = found.astype(np.int32)
        return pieces


def _row_buckets(
    of_stream: NDArray[np.int64], rows: Rows, chosen: NDArray[np.int64] | slice
) -> NDArray[np.int64]:
    """A row that belongs to no stream goes in the first."""
    return np.append(of_stream, 0)[rows.streams[chosen]]


def _mix(words: NDArray[np.uint64]) -> NDArray[np.uint64]:
    words = words * np.uint64(0xBF58_476D_1CE4_E5B9)
    return words ^ words >> np.uint64(31)
