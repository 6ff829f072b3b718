"""The CPU engine: a pool of models stepped by compiled code, across streams in parallel."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from colonnade.kernels.cpu.layout import ACTIVE_COLUMNS, Blocks
from colonnade.kernels.cpu.lockstep import Lockstep
from colonnade.kernels.cpu.models import HostModels
from colonnade.kernels.cpu.steps import WHOLE_STEP
from colonnade.kernels.engine import Activity, Batch, check_slot, check_slots
from colonnade.kernels.runs import Runs, share_runs
from colonnade.kernels.shape import ModelShape, Shard
from colonnade.kernels.state import ModelState
from colonnade.kernels.untrained import check_seed

if TYPE_CHECKING:
    from colonnade.comm.cpu import CpuLink

_POINTS_WORTH_A_THREAD = 128


class CpuEngine:
    device_id = None

    def __init__(self, shape: ModelShape, capacity: int, link: "CpuLink | None" = None) -> None:
        self.shape, self.capacity, self._link = shape, capacity, link
        self.cores: int | None = None  # How many to use, if not all.
        self.shard = Shard(link.rank, link.size) if link else Shard()
        self.shard.groups(shape)
        self._idle_scratch: list[Blocks] = []

    @cached_property
    def _pool(self) -> HostModels:
        """Made on first use, so that a preset which no stream has costs nothing."""
        return HostModels(self.shape, self.shard, self.capacity)

    def clear(self, slot: int, seed: int) -> None:
        check_slot(slot, self.capacity)
        check_seed(seed)
        self._pool.clear(slot, seed)

    def reset(self, slot: int) -> None:
        check_slot(slot, self.capacity)
        self._pool.models["header"][slot, ACTIVE_COLUMNS] = 0

    def trim(self, models: int) -> None:
        if "_pool" in vars(self):
            self._pool.blocks.trim(models)

    def run(
        self, batch: Batch, *, active_columns: bool = False, active_cells: bool = False
    ) -> Activity:
        batch.check(self.shape, self.capacity)
        pool, rows, words = self._pool, len(batch.inputs), self.shape.columns // 32
        raw_score = np.empty(rows)
        columns = np.zeros((rows, words * active_columns), np.uint32)
        cells = np.zeros((rows, words * active_cells << self.shape.cell_bits), np.uint32)

        def run_streams(runs: Runs) -> None:
            try:
                scratch = self._idle_scratch.pop()
            except IndexError:
                scratch = pool.new_scratch()
            run = (runs, batch.slots, batch.offsets, batch.inputs, batch.learn)
            pool.run(scratch, WHOLE_STEP, *run, raw_score, columns, cells)
            self._idle_scratch.append(scratch)

        if self._link:
            Lockstep(pool, self._link, batch, raw_score, columns, cells).run()
        else:
            share_runs(run_streams, batch.offsets, _POINTS_WORTH_A_THREAD, self.cores)
        return Activity(
            raw_score, columns if active_columns else None, cells if active_cells else None
        )

    def move(self, source: int, target: int) -> None:
        check_slots([source, target], self.capacity)
        self._pool.install(target, self._pool.export(source))

    def export(self, slot: int) -> ModelState:
        check_slot(slot, self.capacity)
        return self._pool.export(slot)

    def export_many(self, slots: Sequence[int]) -> list[ModelState]:
        return [self.export(slot) for slot in slots]

    def load(self, slot: int, state: ModelState) -> None:
        state.check(self.shape)
        self.load_many([slot], [state])

    def load_many(self, slots: Sequence[int], states: Sequence[ModelState]) -> None:
        check_slots(slots, self.capacity)
        for slot, state in zip(slots, states, strict=True):
            own = state.part(self._pool.columns) if self.shard.count > 1 else state
            self._pool.install(slot, own)

    def close(self) -> None:
        if self.capacity:
            self.capacity = 0
            vars(self).pop("_pool", None)
            self._idle_scratch.clear()
