"""A model's state in the one form that every engine and shard count agrees on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from operator import and_, lt
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.shape import ModelShape

DUTY_ONE = 1 << 24
THRESHOLD_ONE = 1 << 16  # One input bit.
THRESHOLD_LIMIT = 1 << 30

PER_COLUMN = ("segment_counts", "pooler_permanences", "duty_cycles", "thresholds")
PER_SEGMENT = ("segment_cells", "segment_stamps", "sources", "permanences")


@dataclass(frozen=True, eq=False)
class ModelState:
    """Holds only the segments in use, in column order. A mode that is off has empty arrays."""

    clock: NDArray[np.uint32]  # The seed, and the steps taken, which wrap.
    activity: NDArray[np.uint32]  # Last step, in rows of column, active cells, winner cells.
    segment_counts: NDArray[np.uint8]
    segment_cells: NDArray[np.uint8]
    segment_stamps: NDArray[np.uint32]  # The step at which each last learned.
    sources: NDArray[Any]  # column × cells_per_column + cell; 0 in an empty synapse.
    permanences: NDArray[np.uint8]  # 0 marks an empty synapse.
    pooler_permanences: NDArray[np.uint8]  # Columns × input bits; 0 outside the pool.
    duty_cycles: NDArray[np.int32]
    thresholds: NDArray[np.int32]

    def tensors(self) -> dict[str, NDArray[Any]]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, NDArray[Any]], prefix: str = "") -> Self:
        names = [field.name for field in fields(cls)]
        if missing := [prefix + name for name in names if prefix + name not in tensors]:
            raise ValueError(f"the model state lacks {', '.join(missing)}")
        return cls(**{name: tensors[prefix + name] for name in names})

    @classmethod
    def join(cls, shards: Sequence[Self]) -> Self:
        """The whole model, from its shards in rank order."""
        joined = {
            name: np.concatenate([getattr(shard, name) for shard in shards])
            for name in PER_COLUMN + PER_SEGMENT
        }
        return replace(shards[0], **joined)

    def part(self, columns: range) -> Self:
        """What a shard holds of a whole model."""
        first = int(self.segment_counts[: columns.start].sum())
        stop = int(self.segment_counts[: columns.stop].sum())
        parts = {name: getattr(self, name)[columns.start : columns.stop] for name in PER_COLUMN}
        parts |= {name: getattr(self, name)[first:stop] for name in PER_SEGMENT}
        return replace(self, **parts)

    def check(self, shape: ModelShape) -> None:
        """Raise ValueError unless this is a whole model that an engine can safely read."""
        self._check_layout(shape)
        _require(len(self.activity) <= shape.most_active, "too many columns are active")
        columns, active, winners = self.activity.T.tolist()  # So few are quicker in Python.
        _require(all(map(lt, columns, columns[1:])), "its active columns are out of order")
        _require(max(columns, default=0) < shape.columns, "an active column does not exist")
        _require(
            max(active, default=0) < 1 << shape.cells_per_column, "an active cell does not exist"
        )
        are_active = all(winners) and list(map(and_, winners, active)) == winners
        _require(are_active, "a winner cell is not active")
        for name, limit in (
            ("segment_counts", shape.segments_per_column),
            ("segment_cells", shape.cells_per_column - 1),
            ("sources", shape.columns * shape.cells_per_column - 1),
            ("duty_cycles", DUTY_ONE),
            ("thresholds", THRESHOLD_LIMIT),
        ):
            array = getattr(self, name)
            # A negative number is a huge one without its sign.
            if array.size and array.view(f"u{array.itemsize}").max() > limit:
                _require(False, f"{name} must lie between 0 and {limit}")

    def _check_layout(self, shape: ModelShape) -> None:
        segments, columns = int(self.segment_counts.sum()), shape.columns
        learning_columns = columns if shape.pooler_learning else 0
        for name, dtype, size in (
            ("clock", "u4", (2,)),
            ("activity", "u4", (self.activity.size // 3, 3)),
            ("segment_counts", "u1", (columns,)),
            ("segment_cells", "u1", (segments,)),
            ("segment_stamps", "u4", (segments,)),
            ("sources", f"u{shape.source_bytes}", (segments, shape.synapses_per_segment)),
            ("permanences", "u1", (segments, shape.synapses_per_segment)),
            ("pooler_permanences", "u1", (learning_columns, shape.input_bits)),
            ("duty_cycles", "i4", (columns if shape.tracks_duty else 0,)),
            ("thresholds", "i4", (columns if shape.inhibition == "threshold" else 0,)),
        ):
            array = getattr(self, name)
            if array.dtype != dtype or array.shape != size:  # Naming a dtype is slow.
                _require(
                    False, f"{name} is {array.dtype} {array.shape}, not {np.dtype(dtype)} {size}"
                )


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise ValueError(f"the model state does not fit its shape: {fault}")


def duty_target(shape: ModelShape) -> int:
    """The duty cycle of a column that fires as often as it should. A multiple of 256."""
    return DUTY_ONE // shape.group_columns * shape.active_per_group


def to_engine_ids(sources: NDArray[Any], shape: ModelShape) -> NDArray[Any]:
    """Engines pad a column's cells to a power of two, so that an id splits with a shift."""
    padding = (1 << shape.cell_bits) - shape.cells_per_column
    return sources + sources // shape.cells_per_column * padding if padding else sources


def to_global_ids(sources: NDArray[Any], shape: ModelShape) -> NDArray[Any]:
    padding = (1 << shape.cell_bits) - shape.cells_per_column
    return sources - (sources >> shape.cell_bits) * padding if padding else sources
