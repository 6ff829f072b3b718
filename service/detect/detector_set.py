"""Many streams, scored together in your own process."""

import io
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from importlib import import_module
from pathlib import Path
from threading import Lock
from typing import Any, BinaryIO, Self

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.devices import check_room, choose_device, open_engine
from colonnade.kernels.shape import ModelShape
from colonnade.service.atomic import replacing
from colonnade.service.detect.bundle import read_bundle, write_bundle
from colonnade.service.detect.detector import read_settings, without_numpy_scalars
from colonnade.service.detect.frames import pandas_index
from colonnade.service.detect.inputs import read_table
from colonnade.service.detect.pool import StreamPool, fills_a_gpu, state_bytes
from colonnade.service.detect.results import Forecast, Result, ScoredPoint
from colonnade.service.detect.snapshot import Snapshot
from colonnade.service.detect.time_order import as_given, column_orders
from colonnade.service.types.points import NO_TIME, REASONS, STATUSES, Scores
from colonnade.service.types.settings import Settings, SettingsError

_STATUSES, _REASONS = np.array(STATUSES), np.array(REASONS)
_NUMBERS = tuple(name for name in ScoredPoint._fields if name not in ("status", "reason"))


class SetResult:
    """Arrays of points × streams, as in a `Result`. `result[stream]` is one stream's `Result`."""

    def __init__(
        self,
        streams: tuple[Any, ...],
        scores: Scores,
        scored: tuple[NDArray[Any], NDArray[np.int64], Settings, Any],
    ) -> None:
        self.streams, self._scores = streams, scores
        self._columns = {stream: column for column, stream in enumerate(streams)}
        self.anomaly_score, self.raw_score = scores.anomaly_score, scores.raw_score
        self.is_anomaly, self.expected = scores.is_anomaly, scores.expected
        self.lower, self.upper, self.ongoing = scores.lower, scores.upper, scores.ongoing
        self._values, self._timestamps, self._settings, self._index = scored

    @cached_property
    def status(self) -> NDArray[np.str_]:
        """Text takes more memory than all the numbers, so it is made when it is asked for."""
        return _STATUSES[self._scores.status]

    @cached_property
    def reason(self) -> NDArray[np.str_]:
        return _REASONS[self._scores.reason]

    def __len__(self) -> int:
        return len(self.anomaly_score)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.streams)

    def __getitem__(self, stream: Any) -> Result:
        own, scores = np.s_[:, self._columns[stream]], self._scores
        return Result(
            **{name: getattr(scores, name)[own] for name in _NUMBERS},
            status=_STATUSES[scores.status[own]],
            reason=_REASONS[scores.reason[own]],
            fields=(),
            contributions=None,
            values=self._values[own].astype(np.float64),
            timestamps=self._timestamps[own].copy(),
            settings=self._settings,
            index=self._index,
            alert_flags=scores.flags[own],
        )

    def __repr__(self) -> str:
        size = f"{len(self):,} points × {len(self.streams):,} streams"
        return f"<SetResult: {size}, alerts: {int(self.is_anomaly.sum()):,}>"

    def to_frame(self) -> Any:
        """A pandas frame in which `frame["anomaly_score"]` has a column for each stream."""
        try:
            pandas = import_module("pandas")
        except ImportError:
            raise ImportError("to_frame() needs pandas: pip install pandas") from None
        index, times = self._index, self._timestamps
        if index is None and (times != NO_TIME).any() and (times == times[:, :1]).all():
            index = pandas.DatetimeIndex(times[:, 0].astype("M8[us]"), tz="UTC", name="timestamp")
        parts = (getattr(self, name) for name in ScoredPoint._fields)
        frames = [pandas.DataFrame(part, index, list(self.streams)) for part in parts]
        return pandas.concat(frames, axis=1, keys=ScoredPoint._fields)


class DetectorSet:
    """Scores each column of a table as a stream of its own, exactly as a `Detector` would.

    Keywords are as for `Detector`, and apply to every stream.
    """

    def __init__(
        self, *, device: str = "auto", shape: Mapping[str, Any] | None = None, **settings: Any
    ) -> None:
        self._start(*read_settings(shape, settings), device)

    def _start(self, settings: Settings, shape: ModelShape, device: str) -> None:
        if given := [s for s in ("fields", "categories", "encoder") if getattr(settings, s)]:
            raise SettingsError(f"{given[0]}: each stream of a set is one column of numbers")
        self.settings, self.device = settings, choose_device(device)
        self._shape, self._wanted_device, self._lock = shape, device, Lock()
        self._pool: StreamPool | None = None  # Until the first table says how many streams.
        self._slots: dict[str, int] = {}
        self._is_named = self._is_closed = False

    @property
    def streams(self) -> tuple[str, ...]:
        """Their names as text, in the order in which they first came."""
        return tuple(self._slots)

    def __repr__(self) -> str:
        state = f"{len(self._slots):,} streams on {self.device.device}"
        return f"<DetectorSet: {'closed' if self._is_closed else state}>"

    def score(self, table: Any, timestamps: Any = None) -> SetResult:
        """Score each column's points in order of time; call again to continue.

        `table` is points × streams: an array, a data frame or a dict of columns. `timestamps` has
        a time for each row or for each element, or names a column; by default, a pandas index of
        times or the one column that holds times.
        """
        labels, times, values = read_table(table, timestamps)
        streams = tuple(range(values.shape[1]) if labels is None else labels)
        order = column_orders(times)
        with self._locked():
            slots = self._admit(list(map(str, streams)), labels is not None)
            assert self._pool
            if order is None:
                scores = self._pool.score_table(slots, times, values)
            else:
                ordered = (np.take_along_axis(array, order, axis=0) for array in (times, values))
                columns = vars(self._pool.score_table(slots, *ordered)).items()
                scores = Scores(**{n: as_given(c, order) for n, c in columns if c is not None})
            return SetResult(streams, scores, (values, times, self.settings, pandas_index(table)))

    def forecast(self, steps: int, stream: Any) -> Forecast:
        with self._locked():
            if not self._pool or str(stream) not in self._slots:
                raise ValueError(f"there is no stream {stream!r}")
            return Forecast.of(self._pool.forecast(self._slots[str(stream)], steps))

    def configure(self, **changes: Any) -> None:
        """Change every stream's settings and keep what was learned."""
        with self._locked():
            settings = self.settings.changed(without_numpy_scalars(changes))
            if fixed := self.settings.fixed_differences(settings):
                raise SettingsError(f"{', '.join(fixed)} cannot change; start a new set")
            for pool, slot in self._each():
                pool.configure(slot, settings)
            self.settings = settings

    def reset(self) -> None:
        """Forget every stream's current sequence and keep all that was learned."""
        with self._locked():
            for pool, slot in self._each():
                pool.reset(slot)

    def save(self, path: str | os.PathLike[str]) -> None:
        """The file is replaced whole or not at all."""
        with replacing(Path(path)) as file:
            self._write(file)

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, device: str = "auto") -> Self:
        detectors = cls.__new__(cls)
        choose_device(device)
        detectors._read(Path(path), device)
        return detectors

    def __getstate__(self) -> tuple[bytes, str]:
        self._write(file := io.BytesIO())
        return file.getvalue(), self._wanted_device

    def __setstate__(self, state: tuple[bytes, str]) -> None:
        self._read(io.BytesIO(state[0]), state[1])

    def close(self) -> None:
        """Give back the models' memory now, rather than when the set is collected."""
        with self._lock:
            if self._pool:
                self._pool.close()
            self._pool, self._is_closed = None, True

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with self._lock:
            if self._is_closed:
                raise ValueError("this detector set is closed")
            yield

    def _each(self) -> list[tuple[StreamPool, int]]:
        return [(self._pool, slot) for slot in self._slots.values()] if self._pool else []

    def _admit(self, names: list[str], is_named: bool) -> NDArray[np.int32]:
        """The streams' slots. Columns without names mean nothing once their number changes."""
        known = len(self._slots)
        if len(set(names)) < len(names):
            raise ValueError("the table's columns need distinct names")
        if known and is_named != self._is_named:
            raise ValueError("a set's tables must all have names for their columns, or none may")
        if known and not is_named and len(names) != known:
            raise ValueError(
                f"the table has {len(names)} column(s), but earlier ones had {known}; "
                "use NaN for a missing value, or name the columns"
            )
        if new := [name for name in names if name not in self._slots]:
            slots = np.arange(known, known + len(new), dtype=np.int32)
            self._with_room(len(new)).open_many(slots, self.settings)
            self._slots.update(zip(new, slots.tolist(), strict=True))
            self._is_named = is_named
        return np.array([self._slots[name] for name in names], np.int32)

    def _with_room(self, more: int) -> StreamPool:
        """Spare slots cost only address space, and outgrowing them moves every stream."""
        wanted, device = len(self._slots) + more, self.device.device
        if self._pool and wanted <= self._pool.capacity:
            check_room(self._shape, device, more, state_bytes())
            return self._pool
        check_room(self._shape, device, wanted, state_bytes())
        engine = open_engine(self._shape, device, 2 * wanted)
        larger = StreamPool(engine, resident=fills_a_gpu(wanted))
        for pool, slot in self._each():
            larger.load(slot, pool.export(slot))
        if self._pool:
            self._pool.close()
        self._pool = larger
        return larger

    def _write(self, file: BinaryIO) -> None:
        with self._locked():
            header = {
                "settings": self.settings.model_dump_json(),
                "shape": self._shape.model_dump(),
                "streams": list(self._slots),
                "named": self._is_named,
            }
            snapshots = (pool.export(slot).to_bytes() for pool, slot in self._each())
            write_bundle(file, "detector-set", header, snapshots)

    def _read(self, source: Path | BinaryIO, device: str) -> None:
        with read_bundle(source, "detector-set") as (header, count, members):
            self._start(
                Settings.from_stored(header["settings"]), ModelShape(**header["shape"]), device
            )
            slots = {str(name): slot for slot, name in enumerate(header["streams"])}
            if not len(slots) == len(header["streams"]) == count:
                raise ValueError(f"it names {len(slots)} streams, and holds {count}")
            if count:
                pool = self._with_room(count)
                for slot, member in enumerate(members):
                    pool.load(slot, Snapshot.from_bytes(member))
            self._slots, self._is_named = slots, bool(header["named"])
