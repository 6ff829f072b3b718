"""The work of one task on a cluster: a lane's streams, a piece at a time. It needs no Ray."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from colonnade.kernels.devices import check_room, choose_device, model_bytes
from colonnade.kernels.shape import ModelShape
from colonnade.service.detect.pool import StreamPool, state_bytes
from colonnade.service.detect.snapshot import Snapshot
from colonnade.service.tables.columns import NO_STREAM, Roles, Rows, read_rows, require_frame
from colonnade.service.tables.lanes import buckets
from colonnade.service.tables.results import Results
from colonnade.service.tables.scoring import open_pool, order_rows, score_groups
from colonnade.service.tables.state import SavedStream, State
from colonnade.service.types.points import NO_TIME, Status
from colonnade.service.types.settings import Settings

BLOCK_BYTES = 128 << 20  # Ray's default.
_MODEL_BYTES = {"cpu": 1 << 30, "cuda": 8 << 30}  # What the models of one lane may grow to.
_RESULT_BYTES = 45
# Each piece takes the streams' state to the GPU and back, which a larger one repays.
_BLOCKS_A_PIECE = {"cpu": 1, "cuda": 8}


@dataclass(frozen=True)
class Job:
    roles: Roles
    settings: Settings
    shape: ModelShape
    device: str  # As it was asked for. `auto` is settled on the node.
    state: State | None = None

    def most_streams(self, device: str) -> int:
        size = model_bytes(self.shape, device) * len(self.roles.values)
        return max(_MODEL_BYTES[device] // size, 1)


def piece_rows(block_bytes: int, row_bytes: float, device: str) -> int:
    return max(int(block_bytes * _BLOCKS_A_PIECE[device] / (row_bytes + _RESULT_BYTES)), 1)


def read_block(block: pa.Table, roles: Roles) -> Rows:
    return read_rows(require_frame(block, "a block"), roles)


def score_lane(job: Job, pieces: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Pieces come in order of time. Run again, it gives and writes just the same."""
    streams = _Streams(job)
    try:
        yield from map(streams.score, pieces)
        if job.state:
            streams.save(job.state)
    finally:
        streams.close()


class _Streams:
    """A lane's streams, which keep their models from one piece to the next."""

    def __init__(self, job: Job) -> None:
        self._job, self._device = job, choose_device(job.device).device
        self._pool: StreamPool | None = None
        self._slots: dict[str, int] = {}
        # By slot: the last time that an earlier run scored, and the last that any run has.
        self._saved_until, self._scored_until = np.zeros((2, 0), np.int64)

    def score(self, piece: pa.Table) -> pa.Table:
        roles = self._job.roles
        rows, results = read_block(piece, roles), Results(len(piece), roles)
        present = np.flatnonzero(np.bincount(rows.streams[rows.streams != NO_STREAM]))
        if len(present):
            slots = np.zeros(len(rows.names), np.int32)
            slots[present] = self._admit([rows.names[stream] for stream in present])
            if self._job.state:
                self._set_aside_old_rows(rows, slots, results)
            groups = order_rows(rows, roles)
            streams = groups.longest_first()
            groups, slots = groups.take(streams), slots[streams]
            assert self._pool
            score_groups(self._pool, self._device, slots, groups, rows, results)
            self._scored_until[slots] = rows.times[groups.order[groups.starts + groups.counts - 1]]
        return results.joined_to(require_frame(piece, "a block"))

    def _set_aside_old_rows(self, rows: Rows, slots: NDArray[np.int32], results: Results) -> None:
        """A stream cannot go back to a time that an earlier run has passed."""
        until = np.append(self._saved_until[slots], NO_TIME)[rows.streams]
        is_placed, status = rows.streams != NO_STREAM, results.status
        status[is_placed & (rows.times < until)] = Status.OUT_OF_ORDER
        if not self._job.settings.repeated_timestamps:
            status[is_placed & (rows.times == until)] = Status.DUPLICATE
        rows.streams[status != Status.MISSING] = NO_STREAM

    def _admit(self, names: list[str]) -> list[int]:
        if new := [name for name in names if name not in self._slots]:
            known, settings = len(self._slots), self._job.settings
            pool = self._with_room(len(new))
            self._slots.update(zip(new, range(known, known + len(new)), strict=True))
            pool.open_many(np.arange(known, len(self._slots), dtype=np.int32), settings)
            self._saved_until = np.append(self._saved_until, np.full(len(new), NO_TIME))
            if self._job.state:
                self._load(pool, self._job.state, new)
            self._scored_until = np.append(self._scored_until, self._saved_until[known:])
        return [self._slots[name] for name in names]

    def _load(self, pool: StreamPool, state: State, names: list[str]) -> None:
        for bucket, own in _by_bucket(names).items():
            saved = state.read(bucket)
            for name in saved.keys() & own:
                slot = self._slots[name]
                pool.load(slot, Snapshot.from_bytes(saved[name].snapshot))
                pool.configure(slot, self._job.settings)
                self._saved_until[slot] = saved[name].last_time

    def _with_room(self, more: int) -> StreamPool:
        """Spare slots cost only address space, and outgrowing them moves every stream."""
        job, wanted = self._job, len(self._slots) + more
        check_room(job.shape, self._device, more * len(job.roles.values), state_bytes())
        if self._pool is None or wanted > self._pool.capacity:
            larger = open_pool(job.shape, self._device, 2 * wanted, job.roles)
            for slot in self._slots.values():
                assert self._pool
                larger.load(slot, self._pool.export(slot))
            self.close()
            self._pool = larger
        return self._pool

    def save(self, state: State) -> None:
        for bucket, names in _by_bucket(list(self._slots)).items():
            assert self._pool
            saved = state.read(bucket)  # Streams that had no rows this time are kept.
            for name in names:
                slot = self._slots[name]
                snapshot = self._pool.export(slot).to_bytes()
                saved[name] = SavedStream(int(self._scored_until[slot]), snapshot)
            state.write(bucket, saved)

    def close(self) -> None:
        if self._pool:
            self._pool.close()


def _by_bucket(names: list[str]) -> dict[int, list[str]]:
    found: dict[int, list[str]] = {}
    for name, bucket in zip(names, buckets(names).tolist(), strict=True):
        found.setdefault(bucket, []).append(name)
    return found
