"""Models in device memory, and their way in and out. Calls use the current CUDA stream."""

from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.engine import DeviceError
from colonnade.kernels.gpu.address_range import AddressRange
from colonnade.kernels.gpu.build import load_module, model_constants
from colonnade.kernels.gpu.layout import by_tile, head_record, model_bytes
from colonnade.kernels.gpu.transfer import by_value, download, upload
from colonnade.kernels.shape import ModelShape, Shard
from colonnade.kernels.state import ModelState, to_engine_ids, to_global_ids
from colonnade.kernels.untrained import pack_connections, untrained_state

_THREADS = 256
_ACTIVE_COUNT_OFFSET = 8


class DeviceModels:
    """Memory is taken up to the highest slot that has been used."""

    def __init__(self, shape: ModelShape, shard: Shard, capacity: int) -> None:
        self._shape, self._columns = shape, shard.columns(shape)
        self._head_record, self._stride = head_record(shape, shard), model_bytes(shape, shard)
        module = load_module("storage.cu", model_constants(shape, shard))
        self._clear, self._pack, self._unpack = (
            module.get_function(name)
            for name in ("clear_models", "pack_segments", "unpack_segments")
        )
        place = cupy.cuda.Device().id, cupy.cuda.get_current_stream()
        self._range = AddressRange(capacity * self._stride, *place)
        self.address = self._range.address
        self._untrained = upload(self._head_of(untrained_state(shape).part(self._columns)))
        self._held = 0  # Slots that have a model.
        # Seeds of the slots to clear before the next use; one launch then serves them all.
        self._clearings: dict[int, int] = {}

    @property
    def taken_bytes(self) -> int:
        return self._range.mapped

    def clear(self, slot: int, seed: int) -> None:
        self._clearings[slot] = seed

    @property
    def owed_bytes(self) -> int:
        """What the clearings that wait have yet to take."""
        return max(max(self._clearings, default=-1) + 1 - self._held, 0) * self._stride

    def settle(self, slots: int = 0) -> None:
        """Make the clearings that wait, and give a model to each of the first `slots`."""
        slots = max(slots, max(self._clearings, default=-1) + 1)
        if slots > self._held:
            self._take_memory(slots)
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
        self._range.shrink(self._held * self._stride)

    def close(self) -> None:
        self._range.close()

    def reset(self, slot: int) -> None:
        if slot < self._held:
            (self._model(slot) + _ACTIVE_COUNT_OFFSET).memset_async(0, 4)

    def load(self, slot: int, state: ModelState) -> None:
        state = state.part(self._columns)
        sources = to_engine_ids(state.sources, self._shape)
        arrays = (state.segment_cells, state.segment_stamps, sources, state.permanences)
        packed, head = [upload(array) for array in arrays], self._head_of(state)
        self.settle(slot + 1)
        self._model(slot).copy_from_host_async(head.ctypes.data, head.nbytes)
        self._move(self._unpack, slot, state.segment_counts, packed)

    def export(self, slot: int) -> ModelState:
        self.settle(slot + 1)
        shape, head = self._shape, download(self._model(slot), np.empty(1, self._head_record))[0]
        count = int(head["segment_counts"].sum())
        arrays: list[NDArray[Any]] = [
            np.empty(count, np.uint8),
            np.empty(count, np.uint32),
            np.empty((count, shape.synapses_per_segment), f"u{shape.source_bytes}"),
            np.empty((count, shape.synapses_per_segment), np.uint8),
        ]
        packed = [cupy.empty(array.nbytes, np.uint8) for array in arrays]
        self._move(self._pack, slot, head["segment_counts"], packed)
        cells, stamps, sources, permanences = map(download, (part.data for part in packed), arrays)
        activity = head["activity"][: head["clock"][2]]
        return ModelState(
            clock=head["clock"][:2],
            activity=np.stack([activity[name] for name in activity.dtype.names], 1, dtype="u4"),
            segment_counts=head["segment_counts"],
            segment_cells=cells,
            segment_stamps=stamps,
            sources=to_global_ids(sources, shape),
            permanences=permanences,
            pooler_permanences=head["pooler_permanences"].reshape(-1, shape.input_bits),
            duty_cycles=head["duty_cycles"],
            thresholds=head["thresholds"],
        )

    def _model(self, slot: int) -> Any:
        start, device = self.address + int(slot) * self._stride, cupy.cuda.Device().id
        return cupy.cuda.MemoryPointer(
            cupy.cuda.UnownedMemory(start, self._stride, self, device), 0
        )

    def _take_memory(self, slots: int) -> None:
        lacking = slots * self._stride - self._range.mapped
        if lacking > 0 and lacking > cupy.cuda.runtime.memGetInfo()[0]:
            cupy.get_default_memory_pool().free_all_blocks()  # Past batches' buffers.
            if lacking > (free := cupy.cuda.runtime.memGetInfo()[0]):
                self.trim(self._held)
                raise DeviceError(
                    f"the GPU has no room for {slots} models of {self._stride / 1e6:.1f} MB: "
                    f"they need {lacking / 1e6:,.0f} MB more, and {free / 1e6:,.0f} MB are free"
                )
        self._range.grow(slots * self._stride)

    def _move(self, kernel: Any, slot: int, counts: NDArray[np.uint8], packed: list[Any]) -> None:
        ends = upload(np.cumsum(counts, dtype=np.uint32))
        pointers = np.array([array.data.ptr for array in (ends, *packed)], np.uint64)
        arguments = (np.uint64(self._model(slot).ptr), by_value(pointers.tobytes()))
        kernel((len(counts) * 32 // _THREADS,), (_THREADS,), arguments)

    def _head_of(self, state: ModelState) -> NDArray[Any]:
        record = np.zeros(1, self._head_record)
        head = record[0]
        head["clock"][:] = *state.clock, len(state.activity)
        for name, values in zip(head["activity"].dtype.names, state.activity.T, strict=True):
            head["activity"][name][: len(values)] = values
        for name in ("segment_counts", "duty_cycles", "thresholds", "pooler_permanences"):
            head[name][:] = getattr(state, name).ravel()
        if self._shape.pooler_learning:
            connected = state.pooler_permanences >= self._shape.pooler_connected
            head["connections"][:] = by_tile(pack_connections(connected))
        return record
