"""Many streams over one engine: a slot holds a stream's models and the rest of its state."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.engine import Batch, Engine, check_slot
from colonnade.kernels.jit import jit
from colonnade.kernels.threads import core_count
from colonnade.service.detect.batch import Scoring
from colonnade.service.detect.device.host import Host
from colonnade.service.detect.device.interface import Device
from colonnade.service.detect.feedback import Expected, add_mark, remove_mark
from colonnade.service.detect.fields import Entries
from colonnade.service.detect.flights import Ground
from colonnade.service.detect.forecasts import forecast_field, place_to_forecast
from colonnade.service.detect.keys import PLAIN_KEY, FieldKey
from colonnade.service.detect.model_slots import Budget, Slots
from colonnade.service.detect.records import Record
from colonnade.service.detect.snapshot import Snapshot, SnapshotError
from colonnade.service.detect.streams import Streams, state_bytes
from colonnade.service.types.encoder_file import EncoderFile
from colonnade.service.types.forecast import MAX_FORECAST_POINTS, Forecast
from colonnade.service.types.points import REASONS, Fields, Points, Scores
from colonnade.service.types.settings import Settings, SettingsError

__all__ = ["StreamPool", "fills_a_gpu", "state_bytes"]

STREAMS_A_CORE = 64


def fills_a_gpu(streams: int) -> bool:
    """A GPU's thread is far slower than a core, so only many streams side by side gain from it."""
    return streams >= STREAMS_A_CORE * core_count()


class StreamPool:
    """One call at a time. A call that is refused changes nothing.

    Over a shard's engine, every rank gets every call, and `shards.py` joins their answers.
    """

    def __init__(
        self,
        engine: Engine,
        streams: int | None = None,
        budget: Budget | None = None,
        model_bytes: int = 1,
        removed: int = 0,
        *,
        field_bytes: int = 0,
        resident: bool = True,
    ) -> None:
        """`open`, `load` and `score` raise NoRoom once the engine or the budget is full.

        `model_bytes` is the charge for a model with its field's state, which is `field_bytes` of
        it. `removed` has a bit for each signal that a benchmark leaves out. Unless the streams are
        `resident`, a GPU holds only their models.
        """
        self.engine = engine
        self.capacity = streams or engine.capacity
        self._budget = budget or Budget(engine.capacity * model_bytes)
        self.models = Slots(engine, self.capacity, model_bytes - field_bytes, self._budget)
        self.device = _open_device(engine.device_id if resident else None)
        sizes = self.capacity, engine.capacity, self._budget, field_bytes
        self._streams = Streams(self.device, engine.shard, *sizes, removed)
        self._is_open = np.zeros(self.capacity, np.bool_)

    def warm_up(self) -> None:
        """Compile now, on an empty pool, so that no point waits and no peer takes it for silence.

        On the host, the steps for named fields are left until they are needed.
        """
        engine = self.engine
        if self._budget.free < self.models.slot_bytes + self._streams.slots.slot_bytes:
            return  # No stream of this preset fits.
        self.open(slot := min(engine.shard.rank, self.capacity - 1), Settings())  # It is at home.
        offsets, bits = np.array([0, 2]), np.ones((2, engine.shape.input_words), np.uint32)
        engine.run(Batch(np.zeros(1, np.int32), offsets, bits, np.ones(2, np.bool_)))
        # The ranks do not meet again, as each may now take its own time.
        points = Points(np.array([slot], np.int32), offsets, np.arange(2), np.zeros(2))
        self._scoring(is_rehearsal=True).plain(points)
        if not isinstance(self.device, Host):
            points = replace(points, fields=Fields.from_matrix([PLAIN_KEY[0]], np.zeros((2, 1))))
            if (entries := self._admitted(points)) is not None:
                self._scoring(is_rehearsal=True).mixed(points, entries)
        self.export(slot)
        self.release(slot)

    def open(self, slot: int, settings: Settings) -> None:
        """Start a new stream, in place of whatever the slot held."""
        self.open_many(np.array([slot]), settings)

    def open_many(self, slots: Sequence[int] | NDArray[Any], settings: Settings) -> None:
        """`open` for many different slots: all of them, or none."""
        if not len(slots := self._distinct(slots)):
            return
        self._check_encoder(settings)
        ones = np.ones(len(slots), np.int64)
        self._make_room(slots, ones, ones)
        for model in self.models.first[slots].tolist():
            self.engine.clear(model, settings.seed)
        self._streams.open(slots, settings)
        self._is_open[slots] = True

    def release(self, slot: int) -> None:
        check_slot(slot, self.capacity)
        if self._is_open[slot]:
            self._is_open[slot] = False
            self._streams.release(slot)
            self.models.release(slot)

    def close(self) -> None:
        """Give back the memory of the streams and of the engine."""
        self._streams.close()
        self.engine.close()

    def settings(self, slot: int) -> Settings:
        if slot not in self._streams.settings:
            raise ValueError(f"slot {slot} holds no stream")
        return self._streams.settings[slot]

    def points_seen(self, slot: int) -> int:
        return int(self._holding(slot).head(slot)["points"][0])

    def configure(self, slot: int, settings: Settings) -> None:
        """Change settings and keep what was learned."""
        if fixed := self.settings(slot).fixed_differences(settings):
            raise SettingsError(
                f"{', '.join(fixed)} cannot change once a stream has begun; start a new stream"
            )
        self._streams.configure(np.array([slot]), [settings])

    def reset(self, slot: int) -> None:
        """Forget the current sequence and keep all that was learned."""
        self._holding(slot).reset(slot)
        for model in self.models.lists[slot]:
            self.engine.reset(model)

    def expect(
        self,
        slot: int,
        side: int,
        reason: int,
        peak: float,
        value: float = np.nan,
        field: str | None = None,
    ) -> None:
        """Keep trouble like this quiet: by its side's flags, reason, worst score and value then."""
        if not (1 <= side <= 3 and 0 <= reason < len(REASONS) and 0 <= peak <= 1):
            raise ValueError("expected trouble needs a side of 1 to 3, a reason and a score")
        with self._holding(slot).marks(slot) as marks:
            add_mark(marks, self._keys(slot), Expected(side, reason, peak, value, field))

    def unexpect(
        self,
        slot: int,
        side: int,
        reason: int,
        peak: float,
        value: float = np.nan,
        field: str | None = None,
    ) -> None:
        """Take back the mark that `expect` made of these, if the stream still has it."""
        with self._holding(slot).marks(slot) as marks:
            remove_mark(marks, self._keys(slot), Expected(side, reason, peak, value, field))

    def cadence(self, slot: int, field: str | None = None) -> float:
        """The seconds in one step of a forecast."""
        return float(self._numeric(slot, field)["intake"]["clock"]["now"]["cadence"][0])

    def forecast(self, slot: int, steps: int, field: str | None = None, every: int = 1) -> Forecast:
        """The next `steps` points, or each `every`th of them."""
        is_whole = isinstance(steps, int | np.integer) and not isinstance(steps, bool)
        if not (is_whole and 1 <= every <= 1 << 40 and 1 <= steps <= every * MAX_FORECAST_POINTS):
            raise ValueError(f"a forecast has 1 to {MAX_FORECAST_POINTS:,} points, not {steps!r}")
        ahead = np.minimum(np.arange(every, steps + every, every, dtype=np.int64), steps)
        return forecast_field(self._numeric(slot, field), self.settings(slot), ahead)

    def export(self, slot: int) -> Snapshot:
        return self.export_many([slot])[0]

    def export_many(self, slots: Sequence[int] | NDArray[Any]) -> list[Snapshot]:
        chosen = np.array(slots, np.int64)
        settings = list(map(self.settings, chosen.tolist()))
        models = self.engine.export_many(self.models.lists.joined(chosen).tolist())
        ends = np.cumsum(self.models.lists.counts[chosen]).tolist()
        parts = zip(settings, [0, *ends], ends, self._streams.export(chosen), strict=False)
        return [Snapshot(own, self.engine.shape, models[a:b], state) for own, a, b, state in parts]

    def load(self, slot: int, snapshot: Snapshot) -> None:
        self.load_many([slot], [snapshot])

    def load_many(self, slots: Sequence[int] | NDArray[Any], snapshots: Sequence[Snapshot]) -> None:
        """Into different slots: all of them, or none."""
        if len(chosen := self._distinct(slots)) != len(snapshots):
            raise ValueError("each snapshot needs a slot")
        if not snapshots:
            return
        for snapshot in snapshots:
            self._check_snapshot(snapshot)
        fields = np.array([max(len(each.state.field_keys), 1) for each in snapshots])
        self._make_room(chosen, np.array([len(each.models) for each in snapshots]), fields)
        models = [model for each in snapshots for model in each.models]
        self.engine.load_many(self.models.lists.joined(chosen).tolist(), models)
        settings, states = [s.settings for s in snapshots], [s.state for s in snapshots]
        self._streams.load(chosen, settings, states)
        self._is_open[chosen] = True

    def check(self, points: Points) -> None:
        """Raise the ValueError that `score` would."""
        self._check_slots(points)
        self._streams.keys.gather(points)

    def score(self, points: Points, learn: bool = True) -> Scores:
        """Without `learn`, as if every stream had `learning` off.

        If the engine fails, the batch's slots are left half-updated and must be loaded again.
        """
        self._check_slots(points)
        if not len(points.values):
            return Scores.missing(points)
        if (entries := self._admitted(points)) is not None:
            return self._scoring(learn).mixed(points, entries)
        scores = self._scoring(learn).plain(points)
        return replace(scores, contributions=np.zeros(0)) if points.fields else scores

    def score_table(
        self, slots: NDArray[np.int32], timestamps: NDArray[np.int64], values: NDArray[Any]
    ) -> Scores:
        """Plain numbers as points × streams, with results in arrays of that shape."""
        none = np.zeros(len(slots) + 1, np.int64)
        self._check_slots(Points(slots, none, none[:0], np.zeros(0)))
        if self._streams.keys.are_named(slots).any() or self.engine.shard.count > 1:
            raise ValueError("a table needs streams of plain numbers, and an unsharded pool")
        if not values.size:
            return Scores.blank(values.shape)
        return self._scoring().table(slots, timestamps, values)

    def _scoring(self, learn: bool = True, is_rehearsal: bool = False) -> Scoring:
        tables, firsts = self._streams.tables(learn), (self.models.first, self._streams.slots.first)
        has_points = self._streams.keys.has_points
        ground = Ground(self.device, self.engine, tables, firsts, has_points, is_rehearsal)
        return Scoring(ground, self._streams, self.models)

    def _admitted(self, points: Points) -> Entries | None:
        """The entries of any streams of named fields, which now have their fields and models."""
        keys = self._streams.keys
        if (entries := keys.gather(points)) is None:
            return None
        slots, fields = entries.slots, np.maximum(entries.totals, 1)
        models, had = np.where(keys.is_coded[slots], 1, fields), self.models.lists.counts[slots]
        self._make_room(slots, models, fields)
        for index in np.flatnonzero(models > had).tolist():
            slot = int(slots[index])
            for model in self.models.lists[slot][had[index] :]:
                self.engine.clear(model, self.settings(slot).seed)
        self._streams.admit(entries)
        return entries

    def _make_room(
        self, slots: NDArray[np.int64], models: NDArray[np.int64], fields: NDArray[np.int64]
    ) -> None:
        """For each of these streams to have so many. It gives them the models."""
        wanted = {self.models: models, self._streams.slots: fields}
        self._budget.make_room({own: own.added_by(slots, n) for own, n in wanted.items()})
        self.models.resize(slots, models)

    def _keys(self, slot: int) -> list[FieldKey]:
        return self._streams.keys.named.get(slot) or [PLAIN_KEY]

    def _numeric(self, slot: int, field: str | None) -> Record:
        head = self._holding(slot).head(slot)
        place = place_to_forecast(head, self.settings(slot), self._keys(slot), field)
        return self._streams.field(slot, place)

    def _distinct(self, slots: Sequence[int] | NDArray[Any]) -> NDArray[np.int64]:
        chosen = np.array(slots, np.int64)
        if len(chosen):
            check_slot(chosen.min(), self.capacity)
            check_slot(chosen.max(), self.capacity)
        if len(chosen) > 1 and not np.diff(np.sort(chosen)).all():
            raise ValueError("a slot may be opened only once in a call")
        return chosen

    def _check_snapshot(self, snapshot: Snapshot) -> None:
        if snapshot.shape != self.engine.shape:
            differing = sorted(dict(set(snapshot.shape) - set(self.engine.shape)))
            raise SnapshotError(
                f"the snapshot's model has another shape: it differs in {', '.join(differing)}"
            )
        try:
            self._check_encoder(snapshot.settings)
            fields = max(len(snapshot.state.field_keys), 1)
            if len(snapshot.models) != (1 if snapshot.settings.encoder else fields):
                raise ValueError("the snapshot's models do not match its fields")
            if snapshot.fault:
                raise ValueError(snapshot.fault)
        except ValueError as error:
            raise SnapshotError(str(error)) from None

    def _check_slots(self, points: Points) -> None:
        points.check()
        if fault := _slot_fault(points.slots, self._is_open):
            raise ValueError(f"slot {points.slots[fault - 1]} holds no stream, or appears twice")

    def _holding(self, slot: int) -> Streams:
        self.settings(slot)  # It refuses a slot without a stream.
        return self._streams

    def _check_encoder(self, settings: Settings) -> None:
        units = EncoderFile.from_bytes(settings.encoder).units if settings.encoder else 0
        if units > (width := self.engine.shape.input_bits):
            raise SettingsError(
                f"encoder: it has {units} units, but the model has only {width} input bits; "
                "fit it with fewer units"
            )


def _open_device(gpu: int | None) -> Device:
    if gpu is None:
        return Host()
    from colonnade.service.detect.device.card import Card

    return Card(gpu)


@jit
def _slot_fault(slots: NDArray[np.int32], is_open: NDArray[np.bool_]) -> int:
    """One more than the position of the first slot that is closed or repeated; else 0."""
    sound = 0
    for slot in slots:
        if not (0 <= slot < len(is_open) and is_open[slot]):
            break
        is_open[slot] = False  # For now, so that a repeat fails the same test.
        sound += 1
    for slot in slots[:sound]:
        is_open[slot] = True
    return 0 if sound == len(slots) else sound + 1
