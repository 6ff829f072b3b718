"""A pool of models in host memory, and their translation to and from ModelState."""

import numpy as np

from colonnade.kernels.cpu import pipelined, small, steps
from colonnade.kernels.cpu.layout import (
    ACTIVE_COLUMNS,
    CHUNK,
    SPAN,
    STEP,
    Array,
    Blocks,
    chunks_per_column,
    connection_words,
    model_record,
    rules_of,
    scratch_record,
)
from colonnade.kernels.cpu.transfer import copy_segments
from colonnade.kernels.jit import plain_array
from colonnade.kernels.shape import ModelShape, Shard
from colonnade.kernels.state import ModelState, to_engine_ids, to_global_ids
from colonnade.kernels.untrained import fixed_connections, pack_connections, untrained_state


class HostModels:
    def __init__(self, shape: ModelShape, shard: Shard, capacity: int) -> None:
        self.shape, self.columns = shape, shard.columns(shape)
        self._rules = rules_of(shape, shard)
        self._cell_id = np.dtype(f"u{shape.source_bytes}").type(0)
        self.blocks = Blocks(model_record(shape, len(self.columns)), capacity)
        self.models = self.blocks.records
        self._untrained = untrained_state(shape).part(self.columns)
        self._headers, self._counts = self.models["header"], self.models["counts"]
        words = 0 if shape.pooler_learning else connection_words(shape, len(self.columns))
        self._connections = Blocks(np.dtype([("words", "u4", (words + 1,))]), 1).records["words"][0]
        if words:
            _connect(self._connections, fixed_connections(shape, self.columns))

    def new_scratch(self) -> Blocks:
        scratch = Blocks(scratch_record(self.shape), 1)
        ties = 255 - 1237 * (self.columns.start + np.arange(SPAN)) % 256
        planes = np.packbits(ties >> np.arange(8)[:, None] & 1, bitorder="little")
        scratch.records["ties"], scratch.records["tie_planes"] = ties, planes.view(np.uint32)
        return scratch

    def run(self, scratch: Blocks, stages: int, *arrays: Array) -> None:
        """`arrays` are the last arguments of `run_streams`."""
        model = (self._cell_id, self.blocks.directory, self._connections, scratch.directory)
        if self._rules == small.RULES and stages == steps.WHOLE_STEP:
            pipelined.run_small(*model, *arrays)
        elif self._rules == pipelined.COMPACT_RULES and stages == steps.WHOLE_STEP:
            pipelined.run_compact(*model, *arrays)
        elif self._rules == steps.DEFAULT_RULES:
            steps.run_default(*model, stages, *arrays)
        else:
            steps.run_streams(self._rules, *model, stages, *arrays)

    def clear(self, slot: int, seed: int) -> None:
        if self.shape.pooler_learning or self.shape.tracks_duty:
            self.install(slot, self._untrained)
        self._headers[slot], self._counts[slot] = (seed, 0, 0, 0), 0

    def export(self, slot: int) -> ModelState:
        model = self.models[slot]
        header, count = model["header"], int(model["counts"].sum())
        sources = np.empty((count, self.shape.synapses_per_segment), self._cell_id.dtype)
        permanences = np.empty(sources.shape, np.uint8)
        stamps, cells = np.empty(count, np.uint32), np.empty(count, np.uint8)
        self._copy(slot, False, sources, permanences, stamps, cells)
        sources *= permanences > 0
        return ModelState(
            clock=header[: STEP + 1].copy(),
            activity=model["activity"].reshape(-1, 3)[: header[ACTIVE_COLUMNS]].copy(),
            segment_counts=model["counts"].copy(),
            segment_cells=cells,
            segment_stamps=stamps,
            sources=to_global_ids(sources, self.shape),
            permanences=permanences,
            pooler_permanences=model["pooler_permanences"]
            .reshape(-1, self.shape.input_bits)
            .copy(),
            duty_cycles=model["duty_cycles"].astype(np.int32),
            thresholds=model["thresholds"].astype(np.int32),
        )

    def install(self, slot: int, state: ModelState) -> None:
        """`state` holds this shard's columns only."""
        model = self.models[slot]
        model["activity"][: state.activity.size] = state.activity.ravel()
        model["counts"] = state.segment_counts
        model["duty_cycles"], model["thresholds"] = state.duty_cycles, state.thresholds
        if self.shape.pooler_learning:
            model["pooler_permanences"] = state.pooler_permanences.ravel()
            connected = state.pooler_permanences >= self.shape.pooler_connected
            _connect(model["connections"], pack_connections(connected))
        taken = self._install_segments(slot, state) if len(state.sources) else 0
        model["header"] = *state.clock, len(state.activity), taken

    def _install_segments(self, slot: int, state: ModelState) -> int:
        model, starts = self.models[slot], CHUNK * np.arange(chunks_per_column(self.shape))
        used = np.flatnonzero(starts < state.segment_counts[:, None])
        model["chunks"][used] = CHUNK * np.arange(len(used))
        sources = to_engine_ids(state.sources, self.shape)
        rows = sources, state.permanences, state.segment_stamps, state.segment_cells
        self._copy(slot, True, *map(plain_array, rows))
        return CHUNK * len(used)

    def _copy(self, slot: int, inwards: bool, *rows: Array) -> None:
        copy_segments(self._rules, self._cell_id, self.blocks.directory, int(slot), inwards, *rows)


def _connect(connections: Array, matrix: Array) -> None:
    connections[: matrix.size] = matrix.ravel()
