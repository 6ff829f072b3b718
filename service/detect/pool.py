"""Many streams over one engine: a slot holds a stream's models and the rest of its state."""

from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.cpu.engine import CpuEngine
from colonnade.kernels.engine import Engine, check_slot
from colonnade.kernels.jit import jit
from colonnade.kernels.presets import PRESETS
from colonnade.service.detect import pipeline
from colonnade.service.detect.device import batches
from colonnade.service.detect.model_slots import Budget, ModelSlots
from colonnade.service.detect.snapshot import Snapshot, SnapshotError
from colonnade.service.detect.stream import Stream
from colonnade.service.detect.streams import Expected, Streams
from colonnade.service.types.encoder_file import EncoderFile
from colonnade.service.types.forecast import MAX_FORECAST_POINTS, Forecast
from colonnade.service.types.points import REASONS, Points, Scores
from colonnade.service.types.settings import Settings, SettingsError


class StreamPool:
    """One call at a time. A call that is refused changes nothing."""

    def __init__(
        self,
        engine: Engine,
        streams: int | None = None,
        budget: Budget | None = None,
        model_bytes: int = 1,
        removed: int = 0,
        field_bytes: int = 0,
    ) -> None:
        """`open`, `load` and `score` raise NoRoom once the engine or the budget is full.

        `removed` has a bit for each signal that a benchmark leaves out.
        """
        self.engine = engine
        self.capacity = streams or engine.capacity
        budget = budget or Budget(engine.capacity * model_bytes)
        self.models = ModelSlots(engine, self.capacity, model_bytes, budget)
        self._streams = Streams(engine.shape, self.capacity, removed)
        self._is_open = np.zeros(self.capacity, np.bool_)
        self._settings: dict[int, Settings] = {}
        self._is_small_and_local = isinstance(engine, CpuEngine) and engine.shape in (
            PRESETS["small"],
            PRESETS["compact"],
        )
        self._has_scored = False

    def open(self, slot: int, settings: Settings) -> None:
        """Start a new stream, in place of whatever the slot held."""
        check_slot(slot, self.capacity)
        self._check_encoder(settings)
        self.models.resize({slot: 1})
        self.engine.clear(int(self.models.first[slot]), settings.seed)
        self._install([slot], settings).open(slot, settings, None)

    def open_many(self, slots: NDArray[np.int32], settings: Settings) -> None:
        """`open` for many different slots: all of them, or none."""
        if not len(slots):
            return
        check_slot(slots.min(), self.capacity)
        check_slot(slots.max(), self.capacity)
        if len(np.unique(slots)) < len(slots):
            raise ValueError("a slot may be opened only once in a call")
        self._check_encoder(settings)
        for model in self.models.start(slots):
            self.engine.clear(model, settings.seed)
        self._install(slots.tolist(), settings).open_many(slots, settings)

    def release(self, slot: int) -> None:
        check_slot(slot, self.capacity)
        if self._is_open[slot]:
            self._holding(slot).release(slot)
            del self._settings[slot]
            self._is_open[slot] = False
            self.models.release(slot)

    def settings(self, slot: int) -> Settings:
        if slot not in self._settings:
            raise ValueError(f"slot {slot} holds no stream")
        return self._settings[slot]

    def points_seen(self, slot: int) -> int:
        return int(self._holding(slot).export(slot).points_seen)

    def configure(self, slot: int, settings: Settings) -> None:
        """Change settings and keep what was learned."""
        if fixed := self.settings(slot).fixed_differences(settings):
            raise SettingsError(
                f"{', '.join(fixed)} cannot change once a stream has begun; start a new stream"
            )
        self._holding(slot).configure(slot, settings)
        self._settings[slot] = settings

    def reset(self, slot: int) -> None:
        """Forget the current sequence and keep all that was learned."""
        self._holding(slot).reset(slot)
        for model in self.models.of(slot):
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
        self._holding(slot).expect(slot, Expected(side, reason, peak, value, field))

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
        self._holding(slot).unexpect(slot, Expected(side, reason, peak, value, field))

    def cadence(self, slot: int, field: str | None = None) -> float:
        """The seconds in one step of a forecast."""
        return self._holding(slot).cadence(slot, field)

    def forecast(self, slot: int, steps: int, field: str | None = None, every: int = 1) -> Forecast:
        """The next `steps` points, or each `every`th of them."""
        is_whole = isinstance(steps, int | np.integer) and not isinstance(steps, bool)
        if not (is_whole and 1 <= every <= 1 << 40 and 1 <= steps <= every * MAX_FORECAST_POINTS):
            raise ValueError(f"a forecast has 1 to {MAX_FORECAST_POINTS:,} points, not {steps!r}")
        ahead = np.minimum(np.arange(every, steps + every, every, dtype=np.int64), steps)
        return self._holding(slot).forecast(slot, ahead, field)

    def export(self, slot: int) -> Snapshot:
        state = self._holding(slot).export(slot)
        models = self.models.of(slot)[: state.model_count]
        states = [self.engine.export(model) for model in models]
        return Snapshot(self.settings(slot), self.engine.shape, states, state)

    def load(self, slot: int, snapshot: Snapshot) -> None:
        check_slot(slot, self.capacity)
        if snapshot.shape != self.engine.shape:
            differing = sorted(dict(set(snapshot.shape) - set(self.engine.shape)))
            raise SnapshotError(
                f"the snapshot's model has another shape: it differs in {', '.join(differing)}"
            )
        try:
            self._check_encoder(snapshot.settings)
            for state in snapshot.models:
                state.check(snapshot.shape)
        except ValueError as error:
            raise SnapshotError(str(error)) from None
        self.models.resize({slot: len(snapshot.models)})
        for model, state in zip(self.models.of(slot), snapshot.models, strict=True):
            self.engine.load(model, state)
        self._install([slot], snapshot.settings).open(slot, snapshot.settings, snapshot.state)

    def load_many(self, slots: NDArray[np.int32], snapshots: list[Snapshot]) -> None:
        for slot, snapshot in zip(slots.tolist(), snapshots, strict=True):
            self.load(slot, snapshot)

    def export_many(self, slots: NDArray[np.int32]) -> list[Snapshot]:
        return [self.export(slot) for slot in slots.tolist()]

    def warm_up(self) -> None:
        self.open(0, Settings())
        self.score(Points(np.zeros(1, np.int32), np.arange(2), np.zeros(1, np.int64), np.zeros(1)))
        self.release(0)

    def close(self) -> None:
        self.engine.close()

    def check(self, points: Points) -> None:
        """Raise the ValueError that `score` would."""
        self._check_slots(points)
        self._streams.check(points)

    def is_quick(self, slots: NDArray[np.int32]) -> bool:
        """Whether a plain number for each takes microseconds, and waits for no compiler."""
        if not (self._is_small_and_local and self._has_scored):
            return False
        return self._streams.is_quick(slots)

    def score(self, points: Points, learn: bool = True) -> Scores:
        """Without `learn`, as if every stream had `learning` off.

        If the engine fails, the batch's slots are left half-updated and must be loaded again.
        """
        self._check_slots(points)
        self._add_models(self._streams.check(points))
        if learn:
            return self._run(points)
        with self._streams.paused(points.slots):
            return self._run(points)

    def score_table(
        self, slots: NDArray[np.int32], timestamps: NDArray[np.int64], values: NDArray[Any]
    ) -> Scores:
        """Plain numbers as points × streams, with results in arrays of that shape."""
        none = np.zeros(len(slots) + 1, np.int64)
        self._check_slots(Points(slots, none, none[:0], np.zeros(0)))
        out = batches.blank_scores(values.shape)
        suits = batches.suits_table(self.engine, *values.shape)
        if suits and (program := self._streams.device_program(slots)):
            chunks = batches.table_chunks(self.engine, timestamps, values, out)
            batches.run(self.engine, program, slots, self.models.first[slots], chunks)
        else:
            pipeline.run_in_blocks(self.score, slots, timestamps, values, out)
        return out

    def _run(self, points: Points) -> Scores:
        slots, streams = points.slots, self._streams
        engine: Any = self.engine
        if batches.suits_worker(engine, points) and (program := streams.device_program(slots)):
            return cast(Scores, engine.score(program, self.models.first[slots], points))
        if batches.suits_points(engine, points) and (program := streams.device_program(slots)):
            out = batches.blank_scores(points.values.shape)
            chunks = [batches.points_chunk(points, out)]
            batches.run(self.engine, program, slots, self.models.first[slots], chunks)
            return out
        scores = pipeline.run(self.engine, streams.begin(points, self.models), len(slots))
        self._has_scored = self._has_scored or bool(np.isfinite(scores.raw_score).any())
        return scores

    def _add_models(self, needed: dict[int, int]) -> None:
        if wanted := {slot: n for slot, n in needed.items() if n > len(self.models.of(slot))}:
            for slot, added in self.models.resize(wanted).items():
                for model in added:
                    self.engine.clear(model, self._settings[slot].seed)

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

    def _install(self, slots: list[int], settings: Settings) -> Streams:
        for slot in self._settings.keys() & slots:
            self._streams.release(slot)
        self._settings.update(dict.fromkeys(slots, settings))
        self._is_open[slots] = True
        return self._streams


def state_bytes(ranks: int) -> int:
    return Stream.dtype.itemsize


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
