"""What the detector is compared with: other detectors, and stand-ins for its model."""

from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.engine import Activity, Batch
from colonnade.kernels.jit import jit
from colonnade.kernels.shape import ModelShape, Shard
from colonnade.service.detect.recall.memory import BLOCK, LENGTH, SLOTS

Z_WINDOW = 500
Z_LEAST = 30


def z_score(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Distance from the trailing mean in deviations; for several fields, the root mean square."""
    each = np.array([_z_score(column.copy()) for column in values.reshape(len(values), -1).T])
    return np.asarray(np.sqrt((each**2).mean(axis=0)))


@jit
def _z_score(values: NDArray[np.float64]) -> NDArray[np.float64]:
    scores, first = np.zeros(len(values)), int(np.argmax(np.isfinite(values)))
    mean = squares = 0.0
    for row in range(first, len(values)):
        if not np.isfinite(values[row]):
            values[row] = values[row - 1]
        seen = row - first
        if seen >= Z_LEAST:
            past = values[max(first, row - Z_WINDOW) : row]
            deviation = past.std() * np.sqrt(len(past) / (len(past) - 1))
            floor = 1e-3 * np.sqrt(squares / (seen - 1)) + 1e-12
            scores[row] = abs(values[row] - past.mean()) / (deviation + floor)
        step = values[row] - mean
        mean += step / (seen + 1)
        squares += step * (values[row] - mean)
    return scores


def half_space_trees(values: NDArray[np.float64], seed: int) -> NDArray[np.float64]:
    """river's HalfSpaceTrees at its defaults, behind the scaler that its manual pairs it with."""
    from river import anomaly, preprocessing

    scaler, trees = preprocessing.MinMaxScaler(), anomaly.HalfSpaceTrees(seed=seed)
    scores = np.zeros(len(values))
    for row, fields in enumerate(values.reshape(len(values), -1)):
        if np.isfinite(fields).all():
            point = dict(enumerate(fields.tolist()))
            scaler.learn_one(point)
            scaled = scaler.transform_one(point)
            scores[row] = trees.score_one(scaled)
            trees.learn_one(scaled)
    return scores


def matrix_profile(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """STUMPY's streaming profile, with the window and memory of recall's finest level."""
    import stumpy

    # Its memory is as long as what it starts from, and it matches nothing with a missing value.
    profile = stumpy.stumpi(np.full(SLOTS[0] * BLOCK, np.nan), LENGTH, egress=True, normalize=False)
    scores = np.empty(len(values))
    for row, value in enumerate(values.tolist()):
        profile.update(value)
        scores[row] = profile.left_P_[-1]
    return np.where(np.isfinite(scores), scores, 0.0)


class NoModel:
    """An engine that expects everything, which leaves the detector its other signals."""

    shard, device_id = Shard(), None

    def __init__(self, shape: ModelShape, capacity: int) -> None:
        self.shape, self.capacity = shape, capacity

    def run(
        self, batch: Batch, *, active_columns: bool = False, active_cells: bool = False
    ) -> Activity:
        return Activity(np.zeros(len(batch.inputs)))

    def clear(self, slot: int, seed: int) -> None:
        """There is nothing to forget."""

    def trim(self, models: int) -> None:
        """It takes no memory that is worth giving back."""

    def reset(self, slot: int) -> None:
        """There is no sequence."""

    def close(self) -> None:
        """There is nothing to give back."""

    def _refuse(self, *arguments: Any) -> NoReturn:
        raise TypeError("a stand-in for the model has no state to move, export or load")

    move = export = export_many = load = load_many = _refuse


class CountTable(NoModel):
    """Sees the model's own input, and counts how often each bit has been on, blind to order."""

    def __init__(self, shape: ModelShape, capacity: int) -> None:
        super().__init__(shape, capacity)
        self._counts = np.zeros((capacity, shape.input_bits), np.int32)

    def clear(self, slot: int, seed: int) -> None:
        self._counts[slot] = 0

    def run(
        self, batch: Batch, *, active_columns: bool = False, active_cells: bool = False
    ) -> Activity:
        raw_score = np.empty(len(batch.inputs))
        for index, slot in enumerate(batch.slots):
            rows = slice(batch.offsets[index], batch.offsets[index + 1])
            bits = np.unpackbits(batch.inputs[rows].view(np.uint8), axis=1, bitorder="little")
            _count(self._counts[slot], bits, raw_score[rows])
        return Activity(raw_score)


@jit
def _count(
    counts: NDArray[np.int32], bits: NDArray[np.uint8], raw_score: NDArray[np.float64]
) -> None:
    """The raw score is how rare the point's bits have been."""
    for row in range(len(bits)):
        on, rarity = np.flatnonzero(bits[row]), 0.0
        for bit in on:
            counts[bit] += 1
            rarity += 1.0 / counts[bit] ** 2
        raw_score[row] = rarity / max(len(on), 1)
