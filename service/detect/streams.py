"""The state of a pool's streams, apart from their models. It stays on the pool's device."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.shape import Shard
from colonnade.service.detect.device.interface import ENCODING, Device
from colonnade.service.detect.fields import Entries, FieldKeys
from colonnade.service.detect.intake.sample import Intake
from colonnade.service.detect.model_slots import Budget, Slots
from colonnade.service.detect.options import Options, pack
from colonnade.service.detect.records import Record
from colonnade.service.detect.stream import NamedField, Stream, StreamState
from colonnade.service.detect.tables import FIELD_PARTS, HEAD, OPTION_PAIR, FieldIntake, Tables
from colonnade.service.types.settings import MAX_FIELDS, Settings
from colonnade.service.types.zones import zone_table


def state_bytes(ranks: int = 1) -> int:
    """What one field takes on each rank, on average. A stream of plain numbers has one."""
    everywhere = HEAD.itemsize + OPTION_PAIR.itemsize + FieldIntake.dtype.itemsize
    return everywhere - (-NamedField.dtype.itemsize // ranks)


def _words_of(kind: np.dtype[Any], first: str, last: str) -> slice:
    assert kind.fields
    return slice(kind.fields[first][1] // 8, (kind.fields[last][1] + kind[last].itemsize) // 8)


_IN_STREAM, _IN_FIELD = (
    _words_of(kind.dtype, FIELD_PARTS[0], FIELD_PARTS[-1]) for kind in (Stream, NamedField)
)
_HEAD_WORDS = np.delete(np.arange(Stream.dtype.itemsize // 8), _IN_STREAM)
_INTAKE_IN_FIELD = _words_of(NamedField.dtype, "intake", "intake")
_INTAKE_WORDS = Intake.dtype.itemsize // 8


def _words(records: NDArray[np.void]) -> NDArray[np.int64]:
    return records.view(np.int64).reshape(len(records), records.itemsize // 8)


def _records(words: NDArray[np.int64], kind: np.dtype[np.void]) -> Record:
    return np.frombuffer(words, kind)  # `view` would first search all of the dtype for objects.


class FieldStore:
    """Every rank has each field's Intake, and only its home has the rest."""

    def __init__(self, device: Device, shard: Shard, likely: int, most: int) -> None:
        self.capacity, self._shard = most, shard
        self.intakes = device.rows(FieldIntake.dtype, likely, most + shard.count)
        self.fields = device.rows(NamedField.dtype, likely // shard.count + 1, most)

    def grow(self, slots: int) -> None:
        self.intakes.grow(slots)
        self.fields.grow(slots // self._shard.count)

    def trim(self, slots: int) -> None:
        self.intakes.trim(slots)
        self.fields.trim(slots // self._shard.count)

    def move(self, source: int, target: int) -> None:
        sources, targets = np.array([source]), np.array([target])
        self.intakes.write(targets, self.intakes.read(sources))
        self.fields.write(self._own(targets), self.fields.read(self._own(sources)))

    def clear(self, slots: NDArray[np.int64]) -> None:
        self.intakes.clear(slots)
        self.fields.clear(self._own(slots))

    def read(self, slots: NDArray[np.int64]) -> NDArray[np.int64]:
        """NamedFields that are at home here."""
        words = self.fields.read(self._own(slots))
        words[:, _INTAKE_IN_FIELD] = self.intakes.read(slots)[:, -_INTAKE_WORDS:]
        return words

    def write(self, slots: NDArray[np.int64], words: NDArray[np.int64]) -> None:
        intakes = np.zeros(len(slots), FieldIntake.dtype)
        intakes["first_encoding"] = _records(words, NamedField.dtype)["first_encoding"]
        _words(intakes)[:, -_INTAKE_WORDS:] = words[:, _INTAKE_IN_FIELD]
        self.intakes.write(slots, _words(intakes))
        if self._shard.count > 1:
            words = words[slots % self._shard.count == self._shard.rank]
        self.fields.write(self._own(slots), words)

    def _own(self, slots: NDArray[np.int64]) -> NDArray[np.int64]:
        records, homes = np.divmod(slots, self._shard.count)
        return records.compress(homes == self._shard.rank)


class Streams:
    """The caller sees that the budget has room for the fields that a call adds."""

    def __init__(
        self,
        device: Device,
        shard: Shard,
        capacity: int,
        models: int,
        budget: Budget,
        field_bytes: int,
        removed: int,
    ) -> None:
        self._device, self._shard, self._removed = device, shard, removed
        self._heads = device.rows(HEAD, capacity, capacity)
        self._options = device.rows(OPTION_PAIR, capacity, capacity)
        self._store = FieldStore(device, shard, models, capacity * MAX_FIELDS)
        self.slots = Slots(self._store, capacity, field_bytes, budget, shard.count)
        self.settings: dict[int, Settings] = {}
        self.keys = FieldKeys(capacity, self.settings)
        self._zone_rows, self._zones = {"UTC": range(0)}, np.zeros((0, 2), np.int64)
        self._put_zones()

    def are_home(self, slots: NDArray[Any]) -> NDArray[np.bool_]:
        is_home: NDArray[np.bool_] = slots % self._shard.count == self._shard.rank
        return is_home

    def tables(self, learn: bool) -> Tables:
        by_slot = self._heads.array, self._options.array
        by_field = self._store.intakes.array, self._store.fields.array
        return Tables(*by_slot, int(not learn), *by_field, self._device_zones)

    def open(self, slots: NDArray[np.int64], settings: Settings) -> None:
        self._make_room(slots, np.ones(len(slots), np.int64))
        head = np.zeros(1, HEAD)
        head["one_model"] = settings.encoder is not None
        self._heads.write(slots, _words(head))
        self._store.clear(self.slots.first[slots])
        self.keys.open(slots, settings)
        self.configure(slots, [settings])

    def load(
        self, slots: NDArray[np.int64], settings: Sequence[Settings], states: Sequence[StreamState]
    ) -> None:
        counts = np.array([max(len(state.field_keys), 1) for state in states])
        self._make_room(slots, counts)
        heads = np.empty((len(slots), len(_HEAD_WORDS)), np.int64)
        fields, first = np.empty((counts.sum(), NamedField.dtype.itemsize // 8), np.int64), 0
        for index, (slot, state) in enumerate(zip(slots.tolist(), states, strict=True)):
            stream, own = state.stream.view(np.int64), fields[first : first + counts[index]]
            heads[index], first = stream[_HEAD_WORDS], first + len(own)
            self.keys.open(slots[index : index + 1], settings[index])
            if state.field_keys:
                order = np.argsort(state.fields["place"], kind="stable")
                own[:] = _words(state.fields)[order]
                self.keys.assign(slot, [state.field_keys[place] for place in order])
            else:
                own[0, : _IN_FIELD.start] = own[0, _IN_FIELD.stop :] = 0
                own[0, _IN_FIELD] = stream[_IN_STREAM]
        records = _records(heads, HEAD)
        records["one_model"] = self.keys.is_coded[slots]
        self.keys.has_points[slots] = records["points"] != 0
        self._heads.write(slots, heads)
        self._store.write(self.slots.lists.joined(slots), fields)
        self.configure(slots, settings)

    def export(self, slots: NDArray[np.int64]) -> list[StreamState]:
        """With empty arrays for a stream that is not at home here."""
        own, stream_words = slots[self.are_home(slots)], Stream.dtype.itemsize // 8
        streams = np.zeros((len(own), stream_words), np.int64)
        streams[:, _HEAD_WORDS] = self._heads.read(own)
        fields, first, found = self._store.read(self.slots.lists.joined(own)), 0, {}
        no_fields = np.zeros(0, NamedField.dtype)
        for slot, stream in zip(own.tolist(), streams, strict=True):
            keys, named = self.keys.named.get(slot, []), no_fields
            if keys:
                order = sorted(range(len(keys)), key=keys.__getitem__)
                named = _records(fields[first:][order], NamedField.dtype)
                named["place"] = order
            else:
                stream[_IN_STREAM] = fields[first, _IN_FIELD]
            found[slot] = StreamState(_records(stream, Stream.dtype), sorted(keys), named)
            first += max(len(keys), 1)
        away = StreamState(np.zeros(0, Stream.dtype), [], no_fields)
        return [found.get(slot, away) for slot in slots.tolist()]

    def configure(self, slots: NDArray[np.int64], settings: Sequence[Settings]) -> None:
        """`settings` has an element for each, or one for them all."""
        packed = {key: self._packed(own) for key, own in {id(s): s for s in settings}.items()}
        self._options.write(slots, np.array([packed[id(own)] for own in settings]))
        each = settings if len(settings) > 1 else list(settings) * len(slots)
        self.settings.update(zip(slots.tolist(), each, strict=True))

    def admit(self, entries: Entries) -> None:
        """Give the streams the fields that are new."""
        grown = entries.totals > entries.had
        if grown.any():
            slots, totals = entries.slots[grown], entries.totals[grown]
            self._make_room(slots, totals)
            places = np.arange(totals.sum()) - np.repeat(np.cumsum(totals) - totals, totals)
            is_new = places >= np.repeat(entries.had[grown], totals)
            self._store.clear(self.slots.lists.joined(slots)[is_new])
        self.keys.admit(entries)

    def reset(self, slot: int) -> None:
        fields = np.array(self.slots.lists[slot])
        intakes = self._store.intakes.read(fields)
        _records(intakes, FieldIntake.dtype)["intake"]["clock"]["broken"] = True
        self._store.intakes.write(fields, intakes)

    def release(self, slot: int) -> None:
        del self.settings[slot]
        self.keys.assign(slot, [])
        self.slots.release(slot)

    def head(self, slot: int) -> Record:
        """An array of one."""
        if not self.are_home(np.array(slot)):
            raise ValueError(f"slot {slot} has its home on another rank")
        return _records(self._heads.read(np.array([slot])), HEAD)

    @contextmanager
    def marks(self, slot: int) -> Iterator[Record]:
        """To change in place."""
        head = self._heads.read(chosen := np.array([slot]))
        yield _records(head, HEAD)["marks"][0]
        self._heads.write(chosen, head)

    def field(self, slot: int, place: int) -> Record:
        """An array of one NamedField."""
        chosen = np.array([self.slots.lists[slot][place]])
        return _records(self._store.read(chosen), NamedField.dtype)

    def close(self) -> None:
        for rows in (self._heads, self._options, self._store.intakes, self._store.fields):
            rows.close()

    def _make_room(self, slots: NDArray[np.int64], fields: NDArray[np.int64]) -> None:
        for rows in (self._heads, self._options):
            rows.grow(int(slots.max()) + 1)
        self.slots.resize(slots, fields)
        self._store.grow(self.slots.top)

    def _packed(self, settings: Settings) -> NDArray[np.int64]:
        if (zone := settings.time_zone) not in self._zone_rows:
            first, self._zones = len(self._zones), np.concatenate([self._zones, zone_table(zone)])
            self._zone_rows[zone] = range(first, len(self._zones))
            self._put_zones()
        pair = np.repeat(_words(pack(settings, self._zone_rows[zone], self._removed)), 2, axis=0)
        _records(pair, Options.dtype)["learning"][1] = False
        return pair.ravel()

    def _put_zones(self) -> None:
        with self._device.queue(ENCODING):
            self._device_zones = self._device.put(self._zones).reshape(self._zones.shape)
