"""Models in device memory, and their way in and out. Calls use the current CUDA stream."""

from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.engine import DeviceError
from colonnade.kernels.gpu.build import load_module, model_constants
from colonnade.kernels.gpu.layout import by_tile, head_record, model_bytes
from colonnade.kernels.gpu.rows import DeviceRows
from colonnade.kernels.gpu.transfer import by_value, download, upload
from colonnade.kernels.shape import ModelShape, Shard
from colonnade.kernels.state import (
    PER_COLUMN,
    PER_SEGMENT,
    ModelState,
    to_engine_ids,
    to_global_ids,
)
from colonnade.kernels.untrained import pack_connections, untrained_state

_THREADS = 256
_ACTIVE_COUNT_OFFSET = 8


class DeviceModels:
    """Memory is taken up to the highest slot that has been used."""

    def __init__(self, shape: ModelShape, shard: Shard, capacity: int) -> None:
        self._shape, self._columns = shape, shard.columns(shape)
        self._head_record = head_record(shape, shard)
        module = load_module("storage.cu", model_constants(shape, shard))
        self._clear, self._pack, self._unpack = (
            module.get_function(name)
            for name in ("clear_models", "pack_segments", "unpack_segments")
        )
        self._rows = DeviceRows(model_bytes(shape, shard), capacity, "models")
        self.address = self._rows.address
        self._untrained = upload(self._heads_of([untrained_state(shape).part(self._columns)]))
        self._held = 0  # Slots that have a model.
        # Seeds of the slots to clear before the next use; one launch then serves them all.
        self._clearings: dict[int, int] = {}

    @property
    def taken_bytes(self) -> int:
        return self._rows.taken_bytes

    def clear(self, slot: int, seed: int) -> None:
        self._clearings[slot] = seed

    def settle(self, slots: int = 0) -> None:
        """Make the clearings that wait, and give a model to each of the first `slots`."""
        slots = max(slots, max(self._clearings, default=-1) + 1)
        if slots > self._held:
            try:
                self._rows.grow(slots)
            except DeviceError:
                self.trim(self._held)
                raise
            self._clearings = dict.fromkeys(range(self._held, slots), 0) | self._clearings
            self._held = slots
        if self._clearings:
            pairs = np.array([list(self._clearings), list(self._clearings.values())], np.uint32).T
            arguments = (np.uint64(self.address), upload(pairs), self._untrained)
            self._clear((len(pairs),), (_THREADS,), arguments)
            self._clearings.clear()

    def trim(self, slots: int) -> None:
        self._clearings = {slot: seed for slot, seed in self._clearings.items() if slot < slots}
        self._held = min(self._held, slots)
        self._rows.trim(self._held)

    def close(self) -> None:
        self._rows.close()

    def reset(self, slot: int) -> None:
        if slot < self._held:
            (self._rows.pointer(slot) + _ACTIVE_COUNT_OFFSET).memset_async(0, 4)

    def move(self, source: int, target: int) -> None:
        self.settle(max(source, target) + 1)
        rows = self._rows
        rows.pointer(target).copy_from_device_async(rows.pointer(source), rows.row_bytes)

    def load(self, slots: Sequence[int], states: Sequence[ModelState]) -> None:
        if len(self._columns) < self._shape.columns:
            states = [state.part(self._columns) for state in states]
        cells, stamps, sources, permanences = (
            np.concatenate([getattr(state, name) for state in states]) for name in PER_SEGMENT
        )
        arrays = cells, stamps, to_engine_ids(sources, self._shape), permanences
        packed, heads = [upload(array) for array in arrays], self._heads_of(states)
        self.settle(max(slots) + 1)
        self._rows.write(np.array(slots), heads.view(np.int64).reshape(len(slots), -1))
        self._copy(self._unpack, slots, heads["segment_counts"], packed)

    def export(self, slots: Sequence[int]) -> list[ModelState]:
        self.settle(max(slots) + 1)
        words = self._rows.read(np.array(slots), self._head_record.itemsize // 8)
        shape, heads = self._shape, words.reshape(-1).view(self._head_record)
        ends = np.cumsum(heads["segment_counts"].sum(axis=1, dtype=np.int64)).tolist()
        arrays: list[NDArray[Any]] = [
            np.empty(ends[-1], np.uint8),
            np.empty(ends[-1], np.uint32),
            np.empty((ends[-1], shape.synapses_per_segment), f"u{shape.source_bytes}"),
            np.empty((ends[-1], shape.synapses_per_segment), np.uint8),
        ]
        packed = [cupy.empty(array.nbytes, np.uint8) for array in arrays]
        self._copy(self._pack, slots, heads["segment_counts"], packed)
        cells, stamps, sources, permanences = map(download, (part.data for part in packed), arrays)
        sources, listed = to_global_ids(sources, shape), heads["activity"]
        activity = np.stack([listed[name] for name in listed.dtype.names or ()], 2, dtype="u4")
        clocks, counts, pooler, duty, thresholds = (heads[name] for name in ("clock", *PER_COLUMN))
        return [
            ModelState(
                clock=clocks[index, :2],
                activity=activity[index, : clocks[index, 2]],
                segment_counts=counts[index],
                segment_cells=cells[own],
                segment_stamps=stamps[own],
                sources=sources[own],
                permanences=permanences[own],
                pooler_permanences=pooler[index].reshape(-1, shape.input_bits),
                duty_cycles=duty[index],
                thresholds=thresholds[index],
            )
            for index, own in enumerate(map(slice, [0, *ends], ends))
        ]

    def _copy(
        self, kernel: Any, slots: Sequence[int], counts: NDArray[np.uint8], packed: list[Any]
    ) -> None:
        chosen = upload(np.array(slots, np.uint32)), upload(np.cumsum(counts, dtype=np.uint32))
        pointers = np.array([array.data.ptr for array in (*chosen, *packed)], np.uint64)
        arguments = (np.uint64(self.address), by_value(pointers.tobytes()))
        kernel((counts.size * 32 // _THREADS,), (_THREADS,), arguments)

    def _heads_of(self, states: Sequence[ModelState]) -> NDArray[Any]:
        heads = np.zeros(len(states), self._head_record)
        active = np.array([len(state.activity) for state in states])
        heads["clock"] = np.column_stack([np.array([state.clock for state in states]), active])
        listed, is_active = heads["activity"], np.arange(self._shape.most_active) < active[:, None]
        activity = np.concatenate([state.activity for state in states])
        for name, values in zip(listed.dtype.names or (), activity.T, strict=True):
            listed[name][is_active] = values
        for name in PER_COLUMN:
            if heads[name].size:
                heads[name] = np.array([getattr(state, name).ravel() for state in states])
        for index, state in enumerate(states if self._shape.pooler_learning else ()):
            connected = state.pooler_permanences >= self._shape.pooler_connected
            heads["connections"][index] = by_tile(pack_connections(connected))
        return heads
