"""Takes a batch through the fused kernel: stage, launch, collect. Calls use the current stream."""

import struct
from dataclasses import dataclass
from typing import Any, NamedTuple

import cupy
import numpy as np
from numpy.typing import NDArray

from colonnade.comm.gpu import GpuLink
from colonnade.kernels.engine import Activity, Batch, DeviceError
from colonnade.kernels.gpu import plan
from colonnade.kernels.gpu.build import fused_constants, load_module
from colonnade.kernels.gpu.layout import by_group
from colonnade.kernels.gpu.plan import Card, Grid, LaunchOptions, Topology, Variant
from colonnade.kernels.gpu.tensor_map import TENSOR_MAP_BYTES, input_tensor_map
from colonnade.kernels.gpu.transfer import Stage, by_value, download, upload
from colonnade.kernels.shape import ModelShape, Shard
from colonnade.kernels.untrained import fixed_connections

# These mirror cuda/launch.cuh, and comm's handle.
_LAUNCH = struct.Struct("10Q6I")
_RECORD_WORDS = 4  # Of Control, and of each Stream after it.
_STALLED = 3
_NO_SESSION = by_value(bytes(80))
_NO_TENSOR_MAP = by_value(bytes(TENSOR_MAP_BYTES))

_BARRIER_PATIENCE_SECONDS = 3.0  # On top of any wait for a peer.


class _Buffers(NamedTuple):
    """Device pointers, which keep their memory alive."""

    inputs: Any
    learn: Any
    control: Any
    raw_scores: Any
    active_columns: Any


@dataclass(frozen=True)
class Staged:
    """A batch in device memory."""

    grid: Grid
    rows: int
    tensor_map: np.void
    launch: np.void
    buffers: _Buffers
    active_columns: bool


def current_card() -> Card:
    device = cupy.cuda.Device()
    return Card(
        architecture=int(device.compute_capability),
        multiprocessors=device.attributes["MultiProcessorCount"],
        cooperative=bool(device.attributes["CooperativeLaunch"]),
    )


class Launcher:
    def __init__(
        self, shape: ModelShape, shard: Shard, options: LaunchOptions, link: GpuLink | None
    ) -> None:
        self._shape, self._shard, self._link = shape, shard, link
        self._first_column = shard.columns(shape).start
        card = current_card()
        topology = Topology(link.size, link.ranks_on_device, link.uses_gin) if link else Topology()
        self._kernels: dict[Variant, tuple[Any, int]] = {}  # With their bytes of shared memory.
        self.limits: dict[Variant, int] = {}
        for variant in plan.choose_variants(shape, card, topology, options):
            limit = plan.block_limit(card, self._build(variant), topology, options)
            self.limits[variant] = link.least(limit) if link else limit

        self._connections = upload(by_group(fixed_connections(shape, shard.columns(shape))))
        workspace = plan.workspace_bytes(shape, shard.count, variant)
        self._workspace = cupy.empty(workspace * variant.wide, np.uint8)
        self._stage = Stage()
        self._patience = _BARRIER_PATIENCE_SECONDS + (link.patience if link else 0)
        self._session = None
        if link:
            teams = 1 if variant.wide else max(self.limits.values())
            window = teams * plan.team_window_bytes(shape, link.size, variant.bundle)
            self._session = link.open_session(window, signals=teams * plan.channels(shape))

    def stage(self, models: int, batch: Batch, active_columns: bool) -> Staged:
        """Copy a checked batch of at least one row to the device, for the pool at `models`."""
        rows, streams = len(batch.inputs), _control_and_streams(batch)
        grid = plan.plan_grid(self.limits, len(streams) - 1)
        slices = plan.plan_slices(grid, lengths=streams[1:, 2])
        bitset_bytes = rows * self._shape.columns // 8 * active_columns
        arrays = batch.inputs, batch.learn, streams
        buffers = _Buffers(*self._stage.place(arrays, 8 * rows, bitset_bytes))
        if active_columns:
            buffers.active_columns.memset_async(0, bitset_bytes)
        inputs, learn, control, raw_scores, bitsets = (pointer.ptr for pointer in buffers)
        launch = _LAUNCH.pack(
            *(models, self._connections.data.ptr, self._workspace.data.ptr),
            *(control, control + streams.strides[0], inputs, learn, raw_scores),
            bitsets if active_columns else 0,
            *(int(self._patience * 1e9), len(streams) - 1, grid.bundle, *slices),
            *(self._shard.rank, self._first_column),
        )
        tensor_map = _NO_TENSOR_MAP
        if grid.variant.tiled_inputs:
            tensor_map = input_tensor_map(inputs, rows, self._shape.input_words)
        return Staged(grid, rows, tensor_map, by_value(launch), buffers, active_columns)

    def launch(self, staged: Staged) -> None:
        variant = staged.grid.variant
        session = self._session.handle if self._session else _NO_SESSION
        kernel, shared = self._kernels[variant]
        arguments = staged.tensor_map, staged.launch, session
        kernel((staged.grid.blocks,), (variant.warps * 32,), arguments, shared_mem=shared)

    def collect(self, staged: Staged) -> Activity:
        """The kernel must have ended."""
        buffers = staged.buffers
        if self._session:
            self._session.raise_if_failed()
        if staged.grid.variant.wide:
            control = download(buffers.control, np.empty(_RECORD_WORDS, np.uint32))
            if control[_STALLED]:
                raise DeviceError(
                    f"the {staged.grid.blocks} blocks of a wide model did not all run at once; "
                    "if other work shares this GPU, lower COLONNADE_GRID_CAP"
                )
        raw_score = download(buffers.raw_scores, np.empty(staged.rows))
        if not staged.active_columns:
            return Activity(raw_score)
        bitsets = np.empty((staged.rows, self._shape.columns // 32), np.uint32)
        return Activity(raw_score, download(buffers.active_columns, bitsets))

    def _build(self, variant: Variant) -> int:
        """Load a variant, and give the blocks of it that a multiprocessor holds."""
        nccl_options: tuple[str, ...] = ()
        if self._link and self._link.uses_gin:
            nccl_options = (*self._link.compile_options, f"-DFOR_NCCL={self._link.nccl_version}")
        constants = fused_constants(self._shape, self._shard, variant)
        kernel = load_module("fused.cu", constants, nccl_options).get_function("run_streams")
        workspace = plan.workspace_bytes(self._shape, self._shard.count, variant)
        shared = kernel.max_dynamic_shared_size_bytes = 0 if variant.wide else workspace
        self._kernels[variant] = kernel, shared
        occupancy = cupy.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor
        return min(
            int(occupancy(kernel.kernel.ptr, variant.warps * 32, shared)), variant.blocks_per_sm
        )


def _control_and_streams(batch: Batch) -> NDArray[np.uint32]:
    """Longest first, so that no long stream is left to run alone at the end."""
    lengths = batch.offsets[1:] - batch.offsets[:-1]
    words: tuple[NDArray[Any], ...] = batch.slots, batch.offsets[:-1], lengths
    if len(lengths) > 1 and lengths.min() < lengths.max():
        order = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
        words = tuple(values[order] for values in words)
    records = np.zeros((1 + len(words[0]), _RECORD_WORDS), np.uint32)
    for word, values in enumerate(words):
        records[1:, word] = values
    return records
