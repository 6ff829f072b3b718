"""What every engine offers: a pool of models in numbered slots, stepped in batches."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.shape import ModelShape, Shard
from colonnade.kernels.state import ModelState


class DeviceError(RuntimeError):
    """The device that was asked for cannot be used; the message says what to do."""


@dataclass(frozen=True)
class Batch:
    """Steps for several models: `slots[i]` takes rows `offsets[i]` to `offsets[i + 1]`."""

    slots: NDArray[np.int32]
    offsets: NDArray[np.int64]
    inputs: NDArray[np.uint32]  # Rows × input_words; bit b is 1 << b % 32 of word b // 32.
    learn: NDArray[np.bool_]  # One for each row.

    def check(self, shape: ModelShape, capacity: int) -> None:
        """Refuse anything that would send compiled code out of bounds."""
        streams, rows = len(self.slots), len(self.inputs)
        for name, dtype, size in (
            ("slots", np.int32, (streams,)),
            ("offsets", np.int64, (streams + 1,)),
            ("inputs", np.uint32, (rows, shape.input_words)),
            ("learn", np.bool_, (rows,)),
        ):
            array = getattr(self, name)
            if array.dtype != dtype or array.shape != size or not array.flags.c_contiguous:
                raise ValueError(
                    f"{name} must be a contiguous {np.dtype(dtype)} array of shape {size}, "
                    f"not {array.dtype} of shape {array.shape}"
                )
        offsets = self.offsets
        falls = streams > 1 and (offsets[1:] < offsets[:-1]).any()
        if offsets[0] != 0 or offsets[-1] != rows or falls:
            raise ValueError(f"offsets must rise from 0 to the number of rows, {rows}")
        ordered = np.sort(self.slots) if streams > 1 else self.slots
        if streams and not (ordered[0] >= 0 and ordered[-1] < capacity):
            raise ValueError(f"slots must lie between 0 and {capacity - 1}")
        if streams > 1 and (ordered[1:] == ordered[:-1]).any():
            raise ValueError("a slot may appear only once in a batch")


@dataclass(frozen=True)
class Activity:
    """What the models did with each row of a batch."""

    raw_score: NDArray[np.float64]
    active_columns: NDArray[np.uint32] | None = None  # Rows × columns / 32, when asked for.
    active_cells: NDArray[np.uint32] | None = None  # Likewise; bit `column << cell_bits | cell`.


class Engine(Protocol):
    """One call at a time. Every engine gives the same bits for the same calls.

    An engine that holds one shard gives whole-model results from `run`, takes a whole model in
    `load`, and gives its own columns from `export`, for `ModelState.join`.
    """

    @property
    def shape(self) -> ModelShape: ...

    @property
    def capacity(self) -> int:
        """Address space only: memory is taken up to the highest slot that has been used."""

    @property
    def shard(self) -> Shard: ...

    @property
    def device_id(self) -> int | None:
        """The GPU on which it also has `run_on_device`, if any."""

    def clear(self, slot: int, seed: int) -> None:
        """Put an untrained model in a slot. `seed` is an unsigned 32-bit number."""

    def reset(self, slot: int) -> None:
        """Forget the current sequence and keep all that was learned."""

    def trim(self, models: int) -> None:
        """Give back the memory of every slot from `models` up, and forget their models."""

    def run(
        self, batch: Batch, *, active_columns: bool = False, active_cells: bool = False
    ) -> Activity: ...

    def move(self, source: int, target: int) -> None:
        """Copy one slot's model over another's."""

    def export(self, slot: int) -> ModelState: ...

    def export_many(self, slots: Sequence[int]) -> list[ModelState]: ...

    def load(self, slot: int, state: ModelState) -> None:
        """Replace a slot's model. A state that fails its check leaves the slot untouched."""

    def load_many(self, slots: Sequence[int], states: Sequence[ModelState]) -> None:
        """For states that have passed their check."""

    def close(self) -> None:
        """Give back the pool's memory."""


def check_slot(slot: int, capacity: int) -> None:
    if not 0 <= slot < capacity:
        raise ValueError(f"slot {slot} is outside a pool of {capacity} models")


def check_slots(slots: Sequence[int], capacity: int) -> None:
    if slots:
        check_slot(min(slots), capacity)
        check_slot(max(slots), capacity)
