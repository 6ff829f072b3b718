"""The state of a pool's streams of algorithm 1."""

from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.shape import ModelShape
from colonnade.service.detect.fields import PLAIN_KEY, Entries, FieldSet, gather
from colonnade.service.detect.interface import StreamState
from colonnade.service.detect.model_slots import ModelSlots
from colonnade.service.detect.v1 import alerts, steps
from colonnade.service.detect.v1.batch import BatchScoring, Tables
from colonnade.service.detect.v1.metric import METRIC
from colonnade.service.detect.v1.tuning import OPTIONS, pack
from colonnade.service.types.forecast import Forecast
from colonnade.service.types.points import Points
from colonnade.service.types.settings import Settings
from colonnade.service.types.zones import zone_table

_UPGRADE = "relearn the stream to move it to the newest"


class Version1:
    STREAM: ClassVar[np.dtype[np.void]] = steps.STREAM
    FIELD: ClassVar[np.dtype[np.void]] = METRIC

    def __init__(self, shape: ModelShape, capacity: int) -> None:
        self._shape = shape
        self._tables = Tables(
            streams=np.zeros(capacity, steps.STREAM),
            options=np.zeros(capacity, OPTIONS),
            named=np.zeros(capacity, np.bool_),
            zones=np.zeros((0, 2), np.int64),
            field_sets={},
        )
        self._settings: dict[int, Settings] = {}
        self._zone_rows = {"UTC": range(0)}

    def open(self, slot: int, settings: Settings, state: StreamState | None) -> None:
        field_set = None  # Plain numbers then take the fast path.
        if settings.fields is not None or settings.categories or settings.encoder is not None:
            field_set = FieldSet(settings, METRIC)
        if state and state.field_keys:
            field_set = field_set or FieldSet(settings, METRIC)
            field_set.replace(state.field_keys, state.fields.copy())
        self._tables.streams[slot] = state.stream[0] if state else np.zeros((), steps.STREAM)
        self._install(slot, settings, field_set)

    def open_many(self, slots: NDArray[np.int32], settings: Settings) -> None:
        first, tables = int(slots[0]), self._tables
        self.open(first, settings, None)
        if tables.named[first]:
            for slot in slots[1:].tolist():
                self.open(slot, settings, None)
            return
        for table in (tables.streams, tables.options, tables.named):
            table[slots] = table[first]
        self._settings.update(dict.fromkeys(slots.tolist(), settings))

    def configure(self, slot: int, settings: Settings) -> None:
        self._install(slot, settings, self._tables.field_sets.get(slot))

    def reset(self, slot: int) -> None:
        self._tables.streams["clock"]["broken"][slot] = 1.0

    def release(self, slot: int) -> None:
        self._settings.pop(slot, None)
        self._tables.field_sets.pop(slot, None)

    def export(self, slot: int) -> StreamState:
        field_set = self._tables.field_sets.get(slot)
        return StreamState(
            self._tables.streams[slot : slot + 1].copy(),
            list(field_set.position) if field_set else [],
            field_set.metrics.copy() if field_set else np.zeros(0, METRIC),
        )

    @staticmethod
    def points_seen(state: StreamState) -> float:
        return float(state.stream["clock"]["points"][0])

    @staticmethod
    def replay_alerts(
        settings: Settings,
        timestamps: NDArray[np.int64],
        anomaly_score: NDArray[np.float64],
        flags: NDArray[np.uint8],
    ) -> NDArray[np.bool_]:
        return alerts.replay_alerts(settings, timestamps, anomaly_score, flags)

    @staticmethod
    def model_count(state: StreamState) -> int:
        return 1

    def expect(self, slot: int, side: int, reason: int, peak: float, value: float) -> None:
        raise ValueError(f"algorithm 1 cannot mark trouble as expected; {_UPGRADE}")

    def cadence(self, slot: int, field: str | None) -> float:
        raise ValueError(f"algorithm 1 has no forecast; {_UPGRADE}")

    def forecast(self, slot: int, ahead: NDArray[np.int64], field: str | None) -> Forecast:
        raise ValueError(f"algorithm 1 has no forecast; {_UPGRADE}")

    def is_quick(self, slots: NDArray[np.int32]) -> bool:
        return False

    def device_program(self, slots: NDArray[np.int32]) -> None:
        """It stays on the host."""

    def check(self, points: Points) -> dict[int, int]:
        self._gather(points)
        return {}

    def begin(self, points: Points, models: ModelSlots) -> BatchScoring:
        named = self._gather(points)
        for index, (field_set, _) in named.items():
            self._adopt(int(points.slots[index]), field_set)
        entries = {index: entries for index, (_, entries) in named.items()}
        own = models.first[points.slots]
        return BatchScoring(self._shape.input_words, self._tables, points, own, entries)

    def _gather(self, points: Points) -> dict[int, tuple[FieldSet, Entries]]:
        """The entries of a batch's streams of named fields, by position."""
        slots, offsets = points.slots, points.offsets
        if points.fields is None and not self._tables.field_sets:
            return {}
        is_named = self._tables.named[slots]
        if points.fields is not None:
            is_named |= np.diff(points.fields.offsets[offsets]) > 0
        named = {}
        for index in np.flatnonzero(is_named).tolist():
            slot = int(slots[index])
            field_set = self._tables.field_sets.get(slot) or self._promoted(slot)
            entries = gather(points, offsets[index], offsets[index + 1], self._settings[slot])
            field_set.check_room(entries.keys)
            named[index] = field_set, entries
        return named

    def _promoted(self, slot: int) -> FieldSet:
        """A field set that carries on from the slot's plain numbers."""
        field_set = FieldSet(self._settings[slot], METRIC)
        if self._tables.streams["clock"]["points"][slot]:
            field_set.replace([PLAIN_KEY], self._tables.streams["metric"][slot : slot + 1].copy())
        return field_set

    def _adopt(self, slot: int, field_set: FieldSet) -> None:
        if not self._tables.named[slot]:
            self._tables.streams["metric"][slot] = np.zeros((), METRIC)
            self._install(slot, self._settings[slot], field_set)

    def _install(self, slot: int, settings: Settings, field_set: FieldSet | None) -> None:
        tables = self._tables
        if settings.time_zone not in self._zone_rows:
            first = len(tables.zones)
            tables.zones = np.concatenate([tables.zones, zone_table(settings.time_zone)])
            self._zone_rows[settings.time_zone] = range(first, len(tables.zones))
        tables.options[slot] = pack(settings, self._zone_rows[settings.time_zone])
        tables.named[slot] = field_set is not None
        tables.field_sets.pop(slot, None)
        if field_set is not None:
            tables.field_sets[slot] = field_set
        self._settings[slot] = settings
