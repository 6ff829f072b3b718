"""The state of a pool's streams of algorithm 2."""

import math
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.shape import ModelShape
from colonnade.service.detect.device.program import DeviceProgram
from colonnade.service.detect.fields import PLAIN_KEY, Entries, gather
from colonnade.service.detect.interface import StreamState
from colonnade.service.detect.model_slots import ModelSlots
from colonnade.service.detect.v2 import device_steps, forecasting, steps
from colonnade.service.detect.v2.alerts import ALERTS, MARKS
from colonnade.service.detect.v2.batch import BatchScoring, Tables
from colonnade.service.detect.v2.field_table import FieldTable
from colonnade.service.detect.v2.finding import FINDING
from colonnade.service.detect.v2.metric import LARGEST
from colonnade.service.detect.v2.options import OPTIONS, pack
from colonnade.service.types.forecast import MAX_FORECAST_SECONDS, Forecast
from colonnade.service.types.points import NO_TIME, Kind, Points
from colonnade.service.types.settings import WARM_UP_POINTS, Settings
from colonnade.service.types.zones import zone_table


class Version2:
    STREAM: ClassVar[np.dtype[np.void]] = steps.STREAM
    FIELD: ClassVar[np.dtype[np.void]] = steps.FIELD

    def __init__(self, shape: ModelShape, capacity: int) -> None:
        self._shape = shape
        # The streams as rows of numbers, which NumPy copies far faster than records.
        self._numbers = np.zeros((capacity, steps.STREAM.itemsize // 8))
        self._is_used = np.zeros(capacity, np.bool_)  # Any other slot's numbers are still zeros.
        self._tables = Tables(
            streams=self._numbers.reshape(-1).view(steps.STREAM),
            options=np.zeros(capacity, OPTIONS),
            named=np.zeros(capacity, np.bool_),
            zones=np.zeros((0, 2), np.int64),
            fields={},
        )
        self._settings: dict[int, Settings] = {}
        self._zone_rows = {"UTC": range(0)}

    def open(self, slot: int, settings: Settings, state: StreamState | None) -> None:
        table = None  # Plain numbers then take the fast path.
        if settings.fields is not None or settings.categories or settings.encoder is not None:
            table = FieldTable(settings)
        if state and state.field_keys:
            table = table or FieldTable(settings)
            table.load(state.field_keys, state.fields)
        self._numbers[slot] = state.stream.view(np.float64) if state else 0.0
        self._is_used[slot] = True
        if settings.encoder is not None:
            self._tables.streams["one_model"][slot] = 1.0
        self._install(slot, settings, table)

    def open_many(self, slots: NDArray[np.int32], settings: Settings) -> None:
        first, tables = int(slots[0]), self._tables
        self.open(first, settings, None)
        if tables.named[first]:
            for slot in slots[1:].tolist():
                self.open(slot, settings, None)
            return
        self._numbers[slots[self._is_used[slots]]] = 0.0  # Touching new memory is slow.
        tables.options[slots] = tables.options[first]
        tables.named[slots], self._is_used[slots] = False, True
        self._settings.update(dict.fromkeys(slots.tolist(), settings))

    def configure(self, slot: int, settings: Settings) -> None:
        self._install(slot, settings, self._tables.fields.get(slot))

    def reset(self, slot: int) -> None:
        table = self._tables.fields.get(slot)
        states = table.states if table else self._tables.streams[slot : slot + 1]
        clocks = states["metric"]["clock"]
        clocks["broken"] = 1.0

    def release(self, slot: int) -> None:
        self._settings.pop(slot, None)
        self._tables.fields.pop(slot, None)

    def export(self, slot: int) -> StreamState:
        table = self._tables.fields.get(slot)
        keys, fields = table.export() if table else ([], np.zeros(0, steps.FIELD))
        return StreamState(self._numbers[slot].copy().view(steps.STREAM), keys, fields)

    @staticmethod
    def points_seen(state: StreamState) -> float:
        return float(state.stream["points"][0])

    @staticmethod
    def model_count(state: StreamState) -> int:
        return 1 if state.stream["one_model"][0] else max(len(state.field_keys), 1)

    @staticmethod
    def replay_alerts(
        settings: Settings,
        timestamps: NDArray[np.int64],
        anomaly_score: NDArray[np.float64],
        flags: NDArray[np.uint8],
    ) -> NDArray[np.bool_]:
        if not len(timestamps) == len(anomaly_score) == len(flags):
            raise ValueError("timestamps, scores and flags must have the same length")
        raised = np.zeros(len(flags), np.bool_)
        steps.replay(
            np.zeros(1, ALERTS),
            np.array([pack(settings)], OPTIONS),
            np.array(timestamps, np.int64),
            np.array(anomaly_score, np.float64),
            np.array(flags, np.uint8),
            raised,
        )
        return raised

    def expect(self, slot: int, side: int, reason: int, peak: float, value: float) -> None:
        alerts = self._tables.streams["alerts"][slot]
        table = self._tables.fields.get(slot)
        # Among several fields, a value does not say which one it is of.
        has_value = math.isfinite(value) and (table is None or len(table.places) == 1)
        kept = min(max(value, -LARGEST), LARGEST) if has_value else 0.0
        odds = peak / max(1.0 - peak, 1e-12)
        alerts["marks"][int(alerts["marked"]) % MARKS] = side, reason, odds, has_value, kept
        alerts["marked"] += 1.0

    def cadence(self, slot: int, field: str | None) -> float:
        return float(self._metric(slot, field)["clock"]["cadence"][0])

    def forecast(self, slot: int, ahead: NDArray[np.int64], field: str | None) -> Forecast:
        metric = self._metric(slot, field)
        clock = metric["clock"][0]
        seconds = ahead * clock["cadence"]
        if not 0 < seconds[-1] <= MAX_FORECAST_SECONDS:
            raise ValueError("a forecast may reach ten years ahead at most")
        times, local = np.full(len(ahead), NO_TIME), clock["local"] + seconds
        if clock["timed"]:
            times = round(clock["last"] * 1e6) + np.rint(seconds * 1e6).astype(np.int64)
            local = clock["last"] + seconds
            if (name := self._settings[slot].time_zone) != "UTC":
                starts, offsets = zone_table(name).T
                local += offsets[np.maximum(np.searchsorted(starts, local, "right") - 1, 0)]
        expected, lower, upper = np.empty((3, len(ahead)))
        forecasting.forecast(metric, ahead, local, expected, lower, upper)
        return Forecast(times, expected, lower, upper, float(metric["counter"]["last"][0]))

    def _metric(self, slot: int, field: str | None) -> NDArray[np.void]:
        """A copy of one numeric field's state, once it has learned enough to forecast."""
        table, states, place = self._tables.fields.get(slot), self._tables.streams, slot
        if self._tables.streams["learned"][slot] < WARM_UP_POINTS:
            raise ValueError(
                f"a stream has no forecast until it has learned {WARM_UP_POINTS} points"
            )
        names = [n for n, kind in (table.places if table else [PLAIN_KEY]) if kind == Kind.NUMBER]
        if not names:
            raise ValueError("the stream has no numeric field to forecast")
        if field not in names and (field is not None or len(names) > 1):
            shown = ", ".join(sorted(names)[:10]) + (", …" if len(names) > 10 else "")
            raise ValueError(f"name the field to forecast, one of: {shown}")
        if table:
            states, place = table.states, table.places[field or names[0], int(Kind.NUMBER)]
        return np.asarray(states["metric"][place : place + 1].copy())

    def is_quick(self, slots: NDArray[np.int32]) -> bool:
        return self._tables.fields.keys().isdisjoint(slots.tolist())

    def device_program(self, slots: NDArray[np.int32]) -> DeviceProgram | None:
        if (tables := self._tables).named[slots].any():
            return None
        loops = device_steps.encode, device_steps.encode_in_place, device_steps.judge
        return DeviceProgram(*loops, FINDING, tables.streams, tables.options, tables.zones)

    def check(self, points: Points) -> dict[int, int]:
        named = self._gather(points).items()
        return {int(points.slots[i]): table.models_with(own.keys) for i, (table, own) in named}

    def begin(self, points: Points, models: ModelSlots) -> BatchScoring:
        named = self._gather(points)
        for index, (table, _) in named.items():
            self._adopt(int(points.slots[index]), table)
        entries = {index: entries for index, (_, entries) in named.items()}
        return BatchScoring(self._shape.input_words, self._tables, models, points, entries)

    def _gather(self, points: Points) -> dict[int, tuple[FieldTable, Entries]]:
        """The entries of a batch's streams of named fields, by position."""
        slots, offsets = points.slots, points.offsets
        if points.fields is None and not self._tables.fields:
            return {}
        is_named = self._tables.named[slots]
        if points.fields is not None:
            is_named |= np.diff(points.fields.offsets[offsets]) > 0
        named = {}
        for index in np.flatnonzero(is_named).tolist():
            slot = int(slots[index])
            table = self._tables.fields.get(slot) or self._promoted(slot)
            entries = gather(points, offsets[index], offsets[index + 1], self._settings[slot])
            named[index] = table, entries
        return named

    def _promoted(self, slot: int) -> FieldTable:
        """A table that carries on from the slot's plain numbers."""
        table, stream = FieldTable(self._settings[slot]), self._tables.streams[slot : slot + 1]
        if stream["points"][0]:
            field = np.zeros(1, steps.FIELD)
            field["metric"], field["sequence"] = stream["metric"], stream["sequence"]
            field["judged"] = 1.0
            table.load([PLAIN_KEY], field)
        return table

    def _adopt(self, slot: int, table: FieldTable) -> None:
        if not self._tables.named[slot]:
            for part in ("metric", "sequence"):
                self._tables.streams[part][slot] = np.zeros((), steps.STREAM[part])
            self._install(slot, self._settings[slot], table)

    def _install(self, slot: int, settings: Settings, table: FieldTable | None) -> None:
        tables = self._tables
        if settings.time_zone not in self._zone_rows:
            first = len(tables.zones)
            tables.zones = np.concatenate([tables.zones, zone_table(settings.time_zone)])
            self._zone_rows[settings.time_zone] = range(first, len(tables.zones))
        tables.options[slot] = pack(settings, self._zone_rows[settings.time_zone])
        tables.named[slot] = table is not None
        tables.fields.pop(slot, None)
        if table is not None:
            tables.fields[slot] = table
        self._settings[slot] = settings
