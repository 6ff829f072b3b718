"""The state of a pool's streams, apart from their models."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.shape import ModelShape
from colonnade.service.detect.arithmetic import LARGEST
from colonnade.service.detect.batch import BatchScoring, Tables
from colonnade.service.detect.decide import marks
from colonnade.service.detect.decide.score import odds_of
from colonnade.service.detect.device.program import DeviceProgram
from colonnade.service.detect.expect.forecast import forecast
from colonnade.service.detect.expect.pace import pace_of
from colonnade.service.detect.field_table import FieldTable
from colonnade.service.detect.fields import PLAIN_KEY, Entries, gather
from colonnade.service.detect.model_slots import ModelSlots
from colonnade.service.detect.options import Options, is_warm, pack
from colonnade.service.detect.records import Record
from colonnade.service.detect.stream import NamedField, Stream, StreamState
from colonnade.service.types.forecast import MAX_FORECAST_SECONDS, Forecast
from colonnade.service.types.points import NO_TIME, Kind, Points
from colonnade.service.types.settings import Settings
from colonnade.service.types.zones import zone_table

_PLAIN_PARTS = "intake", "field", "recall"  # What a Stream and a NamedField both have.


class Expected(NamedTuple):
    """Trouble that is to stay quiet."""

    side: int  # As flags.
    reason: int
    peak: float  # Its worst score,
    value: float  # its value then, or NaN,
    field: str | None  # and the field that had that value.


class Streams:
    def __init__(self, shape: ModelShape, capacity: int, removed: int = 0) -> None:
        """`removed` has a bit for each signal that a benchmark leaves out."""
        self._removed = removed
        self._shape = shape
        # The streams as rows of numbers, which NumPy copies far faster than records.
        self._numbers = np.zeros((capacity, Stream.dtype.itemsize // 8))
        self._is_used = np.zeros(capacity, np.bool_)  # Any other slot's numbers are still zeros.
        self._tables = Tables(
            streams=self._numbers.reshape(-1).view(Stream.dtype),
            options=np.zeros(capacity, Options.dtype),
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
            self._tables.streams["one_model"][slot] = True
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
        clocks = states["intake"]["clock"]
        clocks["broken"] = True

    def release(self, slot: int) -> None:
        self._settings.pop(slot, None)
        self._tables.fields.pop(slot, None)

    def export(self, slot: int) -> StreamState:
        table = self._tables.fields.get(slot)
        keys, fields = table.export() if table else ([], np.zeros(0, NamedField.dtype))
        return StreamState(self._numbers[slot].copy().view(Stream.dtype), keys, fields)

    @contextmanager
    def paused(self, slots: NDArray[np.int32]) -> Iterator[None]:
        learning = self._tables.options["learning"]
        own, learning[slots] = learning[slots], False
        try:
            yield
        finally:
            learning[slots] = own

    def expect(self, slot: int, mark: Expected) -> None:
        own = self._tables.streams["marks"][slot]
        own["latest"][:] = [self._packed(slot, mark), *own["latest"][:-1].tolist()]
        own["count"] = min(max(own["count"], 0) + 1, marks.MARKS)

    def unexpect(self, slot: int, mark: Expected) -> None:
        own = self._tables.streams["marks"][slot]
        held, packed = own["latest"].tolist(), self._packed(slot, mark)
        # By side and score if need be, since the stream may have gained fields or been converted.
        alike = [each for each in held if (each[0], each[3]) == (packed[0], packed[3])]
        if alike:
            held.remove(min(alike, key=lambda each: abs(each[4] - packed[4])))
            own["latest"][:] = [*held, (0, 0, 0, 0.0, 0.0, False)]

    def _packed(self, slot: int, mark: Expected) -> tuple[int, int, int, float, float, bool]:
        table = self._tables.fields.get(slot)
        places = table.places if table else {PLAIN_KEY: 0}
        place = places.get((mark.field or "", int(Kind.NUMBER)), marks.ANY_FIELD)
        place = 0 if len(places) == 1 else place
        # Among several fields, a value says nothing without its name.
        has_value = math.isfinite(mark.value) and place != marks.ANY_FIELD
        value = min(max(mark.value, -LARGEST), LARGEST) if has_value else 0.0
        return mark.side, mark.reason, place, odds_of(mark.peak), value, has_value

    def cadence(self, slot: int, field: str | None) -> float:
        return float(self._numeric(slot, field)["intake"]["clock"]["now"]["cadence"][0])

    def forecast(self, slot: int, ahead: NDArray[np.int64], field: str | None) -> Forecast:
        state = self._numeric(slot, field)
        clock, counter = state["intake"]["clock"][0], state["intake"]["counter"][0]
        now = clock["now"]
        seconds = ahead * now["cadence"]
        if not 0 < seconds[-1] <= MAX_FORECAST_SECONDS:
            raise ValueError("a forecast may reach ten years ahead at most")
        times, local = np.full(len(ahead), NO_TIME), now["local"] + seconds
        if now["timed"]:
            times = round(clock["last"] * 1e6) + np.rint(seconds * 1e6).astype(np.int64)
            local = clock["last"] + seconds
            if (name := self._settings[slot].time_zone) != "UTC":
                starts, offsets = zone_table(name).T
                local += offsets[np.maximum(np.searchsorted(starts, local, "right") - 1, 0)]
        out, parts = np.empty((3, len(ahead))), (state["field"].copy(), state["intake"].copy())
        line = pace_of(state["field"]["numbers"][0], now, bool(counter["unit"]))
        forecast(parts[0], parts[1], line, ahead, local, out)
        out = out.clip(*self._settings[slot].known_range or (-np.inf, np.inf))
        return Forecast(times, out[0], out[1], out[2], float(counter["last"]))

    def _numeric(self, slot: int, field: str | None) -> Record:
        """An array of one numeric field's state, once it has learned enough to forecast."""
        table, states, place = self._tables.fields.get(slot), self._tables.streams, slot
        options = self._tables.options.view(np.recarray)[slot]
        if not is_warm(options, states["learned"][slot], states["seconds"][slot]):
            raise ValueError("a stream has no forecast until it has learned through its warm-up")
        names = [n for n, kind in (table.places if table else [PLAIN_KEY]) if kind == Kind.NUMBER]
        if not names:
            raise ValueError("the stream has no numeric field to forecast")
        if field not in names and (field is not None or len(names) > 1):
            shown = ", ".join(sorted(names)[:10]) + (", …" if len(names) > 10 else "")
            raise ValueError(f"name the field to forecast, one of: {shown}")
        if table:
            states, place = table.states, table.places[field or names[0], int(Kind.NUMBER)]
        return states[place : place + 1]

    def is_quick(self, slots: NDArray[np.int32]) -> bool:
        return self._tables.fields.keys().isdisjoint(slots.tolist())

    def device_program(self, slots: NDArray[np.int32]) -> DeviceProgram | None:
        if (tables := self._tables).named[slots].any():
            return None
        return DeviceProgram(tables.streams, tables.options, tables.zones)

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
            field = np.zeros(1, NamedField.dtype)
            for part in _PLAIN_PARTS:
                field[part] = stream[part]
            field["judged"] = True
            table.load([PLAIN_KEY], field)
        return table

    def _adopt(self, slot: int, table: FieldTable) -> None:
        if not self._tables.named[slot]:
            for part in _PLAIN_PARTS:
                self._tables.streams[part][slot] = np.zeros((), Stream.dtype[part])
            self._install(slot, self._settings[slot], table)

    def _install(self, slot: int, settings: Settings, table: FieldTable | None) -> None:
        tables = self._tables
        if settings.time_zone not in self._zone_rows:
            first = len(tables.zones)
            tables.zones = np.concatenate([tables.zones, zone_table(settings.time_zone)])
            self._zone_rows[settings.time_zone] = range(first, len(tables.zones))
        tables.options[slot] = pack(settings, self._zone_rows[settings.time_zone], self._removed)[0]
        tables.named[slot] = table is not None
        tables.fields.pop(slot, None)
        if table is not None:
            tables.fields[slot] = table
        self._settings[slot] = settings
