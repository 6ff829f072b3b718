"""One stream, scored in your own process."""

import os
import reprlib
from collections.abc import Mapping
from pathlib import Path
from threading import Lock
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from colonnade.kernels.devices import choose_device, open_engine
from colonnade.kernels.presets import PRESETS
from colonnade.kernels.shape import ModelShape
from colonnade.service.atomic import write_atomically
from colonnade.service.detect.frames import pandas_index
from colonnade.service.detect.inputs import read_points
from colonnade.service.detect.learned.encoder import LearnedEncoder
from colonnade.service.detect.model_slots import NoRoom
from colonnade.service.detect.pool import StreamPool
from colonnade.service.detect.results import Forecast, Result
from colonnade.service.detect.snapshot import Snapshot, SnapshotError
from colonnade.service.detect.time_order import time_order
from colonnade.service.types.points import REASONS, STATUSES, Fields, Kind, Points, Scores, Status
from colonnade.service.types.settings import Settings, SettingsError, describe

__all__ = ["Detector", "Result"]

_STATUSES, _REASONS = np.array(STATUSES), np.array(REASONS)


class Detector:
    """Scores a stream and learns as it goes.

    Keywords are the stream's settings. `shape` overrides parameters of the model's preset,
    which is then `default` unless `model` names another.
    """

    def __init__(
        self, *, device: str = "auto", shape: Mapping[str, Any] | None = None, **settings: Any
    ) -> None:
        parsed, model = read_settings(shape, settings)
        self._attach(model, device)
        self._pool.open(0, parsed)

    def _attach(self, shape: ModelShape, device: str, models: int = 1) -> None:
        self.device, self._wanted_device = choose_device(device), device
        engine = open_engine(shape, self.device.device, models)
        self._open_pool: StreamPool | None = StreamPool(engine, 1, resident=False)
        self._lock = Lock()
        self._columns = 0  # The width of the arrays scored so far; 0 before any.

    @property
    def _pool(self) -> StreamPool:
        if self._open_pool is None:
            raise ValueError("this detector is closed")
        return self._open_pool

    @property
    def settings(self) -> Settings:
        return self._pool.settings(0)

    @property
    def points_seen(self) -> int:
        return self._pool.points_seen(0)

    def __repr__(self) -> str:
        if self._open_pool is None:
            return "<Detector: closed>"
        given = self.settings.model_dump(exclude_defaults=True, exclude={"encoder"})
        parts = [f"{self.points_seen:,} points seen on {self.device.device}"]
        parts += [f"{name}={reprlib.repr(value)}" for name, value in given.items()]
        return f"<Detector: {', '.join(parts)}>"

    def score(self, values: Any, timestamps: Any = None) -> Result:
        """Score points in order of time, and answer in the order given; call again to continue.

        `values` is 1-D, 2-D as points × fields, a data frame, a dict of columns or a list of
        dicts. `timestamps` are epoch seconds, `datetime64`, datetimes or a column's name; by
        default, a pandas index of times or the one column that holds times.
        """
        chosen = self._column_names(), self.settings.categories
        times, plain, fields = read_points(values, timestamps, *chosen)
        points = Points(np.zeros(1, np.int32), np.array([0, len(plain)]), times, plain, fields)
        with self._lock:
            columns = self._unnamed_columns(len(plain), fields)
            scores = self._score_in_time_order(points)
            self._columns = columns
        return Result(
            scores.anomaly_score,
            scores.raw_score,
            scores.is_anomaly,
            _STATUSES[scores.status],
            _REASONS[scores.reason],
            scores.expected,
            fields.names if fields else (),
            _contributions(fields, scores) if fields else None,
            scores.lower,
            scores.upper,
            _numbers(fields) if fields else plain.copy(),
            times,
            self.settings,
            pandas_index(values),
            scores.ongoing,
            scores.flags,
        )

    def _score_in_time_order(self, points: Points) -> Scores:
        if (order := time_order(points.timestamps)) is None:
            return self._score(points)
        fields, entries = points.fields.take(order) if points.fields else (None, order[:0])
        times, values = points.timestamps[order], points.values[order]
        scores = Scores.missing(points)
        scores.put(
            order, entries, self._score(Points(points.slots, points.offsets, times, values, fields))
        )
        return scores

    def _score(self, points: Points) -> Scores:
        try:
            return self._pool.score(points)
        except NoRoom as shortage:
            self._add_models(shortage.lacking)
            return self._pool.score(points)

    def _add_models(self, count: int) -> None:
        """New fields need models of their own, so the stream moves to a larger engine."""
        old = self._pool
        engine = open_engine(old.engine.shape, self.device.device, old.engine.capacity + count)
        pool = StreamPool(engine, 1, resident=False)
        pool.load(0, old.export(0))
        self._open_pool = pool
        old.close()

    def forecast(self, steps: int, field: str | None = None) -> Forecast:
        """The next `steps` points, one cadence apart. Among several fields, name one."""
        with self._lock:
            return Forecast.of(self._pool.forecast(0, steps, field))

    def _unnamed_columns(self, rows: int, fields: Fields | None) -> int:
        """Columns without names mean nothing once their number changes, so that is refused."""
        names = fields.names if fields else ("0",)
        if not rows or names != tuple(map(str, range(len(names)))):
            return self._columns
        if self._columns not in (0, len(names)):
            raise ValueError(
                f"values has {len(names)} column(s), but earlier calls had {self._columns}; "
                "use NaN for a missing field, or name the fields"
            )
        return len(names)

    def _column_names(self) -> tuple[str, ...] | None:
        settings = self.settings
        if settings.fields is None and settings.encoder is not None:
            return LearnedEncoder.from_bytes(settings.encoder).fields
        return settings.fields

    def configure(self, **changes: Any) -> None:
        """Change settings and keep what was learned."""
        with self._lock:
            self._pool.configure(0, self.settings.changed(without_numpy_scalars(changes)))

    def reset(self) -> None:
        """Forget the current sequence and keep all that was learned."""
        with self._lock:
            self._pool.reset(0)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a snapshot. The file is replaced whole or not at all."""
        write_atomically(Path(path), self._to_bytes())

    def _to_bytes(self) -> bytes:
        with self._lock:
            return self._pool.export(0).to_bytes({"columns": str(self._columns)})

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, device: str = "auto") -> Self:
        try:
            snapshot = Snapshot.from_bytes(Path(path).read_bytes())
        except SnapshotError as error:
            raise type(error)(f"{path}: {error}") from None
        detector = cls.__new__(cls)
        detector._restore(snapshot, device)
        return detector

    def _restore(self, snapshot: Snapshot, device: str) -> None:
        self._attach(snapshot.shape, device, len(snapshot.models))
        self._pool.load(0, snapshot)
        columns = snapshot.notes.get("columns", "")
        self._columns = int(columns) if columns.isdecimal() else 0

    def __getstate__(self) -> tuple[bytes, str]:
        """A pickle or a copy holds a snapshot, so it opens in later releases too."""
        return self._to_bytes(), self._wanted_device

    def __setstate__(self, state: tuple[bytes, str]) -> None:
        self._restore(Snapshot.from_bytes(state[0]), state[1])

    def close(self) -> None:
        """Give back the model's memory now, rather than when the detector is collected."""
        with self._lock:
            if self._open_pool is not None:
                self._open_pool.close()
            self._open_pool = None


def read_settings(
    shape: Mapping[str, Any] | None, settings: dict[str, Any]
) -> tuple[Settings, ModelShape]:
    if isinstance(settings.get("encoder"), str | os.PathLike):
        settings["encoder"] = LearnedEncoder.load(settings["encoder"]).to_bytes()
    if shape is not None:
        settings.setdefault("model", "default")
    parsed = Settings.parse(without_numpy_scalars(settings))
    try:
        model = ModelShape.model_validate(dict(PRESETS[parsed.model]) | dict(shape or {}))
    except ValidationError as error:
        raise SettingsError(f"shape: {describe(error, ModelShape)}") from None
    return parsed, model


def without_numpy_scalars(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Settings are strict about types, and would refuse a seed that came from `np.arange`."""
    return {name: v.item() if isinstance(v, np.generic) else v for name, v in settings.items()}


def _numbers(fields: Fields) -> NDArray[np.float64]:
    """Points × fields, with NaN for what is missing or no number."""
    rows = np.repeat(np.arange(len(fields.offsets) - 1), np.diff(fields.offsets))
    table = np.full((len(fields.offsets) - 1, len(fields.names)), np.nan)
    table[rows, fields.keys] = np.where(fields.kinds == Kind.NUMBER, fields.values, np.nan)
    return table


def _contributions(fields: Fields, scores: Scores) -> NDArray[np.float64]:
    assert scores.contributions is not None
    rows = np.repeat(np.arange(len(scores.status)), np.diff(fields.offsets))
    table = np.zeros((len(scores.status), len(fields.names)))
    np.add.at(table, (rows, fields.keys), scores.contributions)
    table[scores.status == Status.MISSING] = np.nan
    return table
