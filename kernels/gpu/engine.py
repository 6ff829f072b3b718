"""The GPU engine: a pool of models, or of one shard of each, stepped by the fused kernel."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from colonnade.comm.gpu import GpuLink
from colonnade.kernels.engine import Activity, Batch, check_slot, check_slots
from colonnade.kernels.gpu.launch import Launcher, output_layouts
from colonnade.kernels.gpu.layout import model_bytes
from colonnade.kernels.gpu.models import DeviceModels
from colonnade.kernels.gpu.plan import LaunchOptions
from colonnade.kernels.shape import ModelShape, Shard
from colonnade.kernels.state import ModelState
from colonnade.kernels.untrained import check_seed

_LOT_BYTES = 32 << 20  # Of the models that travel together.


class GpuEngine:
    """It stays on the device that is current when it is made, whichever thread then calls it."""

    def __init__(
        self,
        shape: ModelShape,
        capacity: int,
        link: GpuLink | None = None,
        options: LaunchOptions | None = None,
    ) -> None:
        self.shape, self.capacity, self._link = shape, capacity, link
        self.device_id = cupy.cuda.Device().id
        self._stream = cupy.cuda.Stream(non_blocking=True)
        self._events = cupy.cuda.Event(), cupy.cuda.Event()
        shard = self.shard = Shard(link.rank, link.size) if link else Shard()
        with self._current():
            self.launcher = Launcher(
                shape, shard, options or LaunchOptions.from_environment(), link
            )
            self.models = DeviceModels(shape, shard, capacity)

    @property
    def kernel_seconds(self) -> float:
        """Of the last launch, by the device's own clock."""
        return float(cupy.cuda.get_elapsed_time(*self._events)) / 1e3

    def clear(self, slot: int, seed: int) -> None:
        check_slot(slot, self.capacity)
        check_seed(seed)
        self.models.clear(slot, seed)

    def reset(self, slot: int) -> None:
        check_slot(slot, self.capacity)
        with self._current():
            self.models.reset(slot)

    def trim(self, models: int) -> None:
        with self._current():
            self.models.trim(models)

    def run(
        self, batch: Batch, *, active_columns: bool = False, active_cells: bool = False
    ) -> Activity:
        batch.check(self.shape, self.capacity)
        began, ended = self._events
        with self._current():
            if len(batch.inputs) == 0:
                empty = cupy.get_array_module(batch.inputs).empty
                layouts = output_layouts(self.shape, 0, active_columns, active_cells)
                return Activity(**{name: empty(*layout) for name, layout in layouts.items()})
            self.models.settle(int(batch.slots.max()) + 1)
            staged = self.launcher.stage(self.models.address, batch, active_columns, active_cells)
            if self._link:  # No rank on the card may allocate while another's kernel waits for it.
                self._stream.synchronize()
                self._link.gate()
            began.record(self._stream)
            self.launcher.launch(staged)
            ended.record(self._stream)
            self._stream.synchronize()
            if self._link:
                self._link.gate()
            return self.launcher.collect(staged)

    def run_on_device(
        self,
        slots: NDArray[np.int32],
        offsets: NDArray[np.int64],
        inputs: Any,
        learn: Any,
        *,
        active_columns: bool = False,
        active_cells: bool = False,
    ) -> Activity:
        """`run` with CuPy arrays for the rows, in and out, after the caller's queued work."""
        if {inputs.device.id, learn.device.id} != {self.device_id}:
            raise ValueError(f"the inputs must be on GPU {self.device_id}, with the models")
        with cupy.cuda.Device(self.device_id):
            if inputs.data.ptr % 16:  # The copy engine needs it.
                inputs = inputs.copy()
            self._stream.wait_event(cupy.cuda.get_current_stream().record())
        batch = Batch(slots, offsets, inputs, learn)
        return self.run(batch, active_columns=active_columns, active_cells=active_cells)

    def move(self, source: int, target: int) -> None:
        check_slots([source, target], self.capacity)
        with self._current():
            self.models.move(source, target)

    def export(self, slot: int) -> ModelState:
        return self.export_many([slot])[0]

    def export_many(self, slots: Sequence[int]) -> list[ModelState]:
        check_slots(slots, self.capacity)
        with self._current():
            return [state for own in self._lots(slots) for state in self.models.export(slots[own])]

    def load(self, slot: int, state: ModelState) -> None:
        state.check(self.shape)
        self.load_many([slot], [state])

    def load_many(self, slots: Sequence[int], states: Sequence[ModelState]) -> None:
        check_slots(slots, self.capacity)
        with self._current():
            for own in self._lots(slots):
                self.models.load(slots[own], states[own])

    def _lots(self, slots: Sequence[int]) -> list[slice]:
        step = max(_LOT_BYTES // model_bytes(self.shape, self.shard), 1)
        return [slice(first, first + step) for first in range(0, len(slots), step)]

    def close(self) -> None:
        if self.capacity:
            self.capacity = 0
            with self._current():
                self.models.close()
                cupy.get_default_memory_pool().free_all_blocks(self._stream)

    @contextmanager
    def _current(self) -> Iterator[None]:
        with cupy.cuda.Device(self.device_id), self._stream:
            yield
