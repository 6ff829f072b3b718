"""What an algorithm is: the state, encoding and judging on either side of a stream's model."""

from typing import ClassVar, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.engine import Batch
from colonnade.kernels.shape import ModelShape
from colonnade.service.detect.device.program import DeviceProgram
from colonnade.service.detect.fields import FieldKey
from colonnade.service.detect.model_slots import ModelSlots
from colonnade.service.types.forecast import Forecast
from colonnade.service.types.points import Points, Scores
from colonnade.service.types.settings import Settings


class StreamState(NamedTuple):
    """All that an algorithm remembers of a stream, apart from its models."""

    stream: NDArray[np.void]  # One STREAM.
    field_keys: list[FieldKey]  # Empty while the stream has had only plain numbers.
    fields: NDArray[np.void]  # A FIELD for each key.


class Scoring(Protocol):
    """One batch under way. Runs of its streams that do not overlap may go on separate threads."""

    @property
    def steps(self) -> int:
        """How many steps the models will take in all."""

    def encode(self, first: int, stop: int) -> Batch:
        """The input, by model slot, for the streams `first` to `stop` of the batch."""

    def judge(self, first: int, stop: int, raw_score: NDArray[np.float64]) -> None: ...

    def scores(self) -> Scores:
        """Once every stream is judged."""


class Algorithm(Protocol):
    """An instance holds the state of a pool's streams of one algorithm, by slot."""

    STREAM: ClassVar[np.dtype[np.void]]  # Both are records of float64, which snapshots store flat.
    FIELD: ClassVar[np.dtype[np.void]]

    def __init__(self, shape: ModelShape, capacity: int) -> None: ...

    def open(self, slot: int, settings: Settings, state: StreamState | None) -> None:
        """Start a stream, or continue one from its state."""

    def open_many(self, slots: NDArray[np.int32], settings: Settings) -> None:
        """Start streams that all have these settings, in slots that hold none."""

    def configure(self, slot: int, settings: Settings) -> None: ...

    def reset(self, slot: int) -> None:
        """The next point does not follow from the last."""

    def release(self, slot: int) -> None: ...

    def export(self, slot: int) -> StreamState: ...

    def expect(self, slot: int, side: int, reason: int, peak: float, value: float) -> None:
        """Trouble like this is to stay quiet. This and the next two may raise ValueError."""

    def cadence(self, slot: int, field: str | None) -> float: ...

    def forecast(self, slot: int, ahead: NDArray[np.int64], field: str | None) -> Forecast:
        """For the points so many cadences after the last, in rising order."""

    def check(self, points: Points) -> dict[int, int]:
        """Raise any ValueError. Give the models needed in all, by slot, where it is over one."""

    def begin(self, points: Points, models: ModelSlots) -> Scoring:
        """Follows `check`, once the streams have the models that it asked for."""

    def is_quick(self, slots: NDArray[np.int32]) -> bool:
        """Whether plain numbers for these streams take the path that a new stream's would."""

    def device_program(self, slots: NDArray[np.int32]) -> DeviceProgram | None:
        """How a GPU can encode and judge plain numbers for these streams, if it can."""

    @staticmethod
    def model_count(state: StreamState) -> int: ...

    @staticmethod
    def points_seen(state: StreamState) -> float: ...

    @staticmethod
    def replay_alerts(
        settings: Settings,
        timestamps: NDArray[np.int64],
        anomaly_score: NDArray[np.float64],
        flags: NDArray[np.uint8],
    ) -> NDArray[np.bool_]:
        """The alerts that one stream's stored scores would have raised under these settings."""
