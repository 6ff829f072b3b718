"""What a Detector gives back."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from colonnade.service.types import forecast
from colonnade.service.types.points import NO_TIME
from colonnade.service.types.settings import Settings


class ScoredPoint(NamedTuple):
    anomaly_score: float
    raw_score: float
    is_anomaly: bool
    status: str
    reason: str
    expected: float
    lower: float
    upper: float
    ongoing: bool


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """An element for each point. A missing point has NaN scores and never alerts."""

    anomaly_score: NDArray[np.float64]
    raw_score: NDArray[np.float64]
    is_anomaly: NDArray[np.bool_]
    status: NDArray[np.str_]
    reason: NDArray[np.str_]
    expected: NDArray[np.float64]
    fields: tuple[str, ...]  # Empty for a plain metric.
    contributions: NDArray[np.float64] | None  # Points × fields.
    lower: NDArray[np.float64] = field(default_factory=lambda: np.zeros(0))  # The healthy band.
    upper: NDArray[np.float64] = field(default_factory=lambda: np.zeros(0))
    # What was scored: numbers, 1-D or points × fields; microseconds or NO_TIME; a pandas index.
    values: NDArray[np.float64] = field(default_factory=lambda: np.zeros(0))
    timestamps: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64))
    settings: Settings = field(default_factory=Settings)
    index: Any = None
    # From an alert until its trouble ends. Last, so that the others keep their positions.
    ongoing: NDArray[np.bool_] = field(default_factory=lambda: np.zeros(0, np.bool_))
    # What `evaluate` needs beside the score, to tell the alerts at another threshold.
    alert_flags: NDArray[np.uint8] = field(default_factory=lambda: np.zeros(0, np.uint8))

    def __len__(self) -> int:
        return len(self.status)

    def __iter__(self) -> Iterator[ScoredPoint]:
        return map(ScoredPoint, *(getattr(self, name).tolist() for name in ScoredPoint._fields))

    def __repr__(self) -> str:
        parts = [_count(len(self), "point"), _count(int(self.is_anomaly.sum()), "alert")]
        if self.fields:
            parts.insert(1, _count(len(self.fields), "field"))
        if np.isfinite(self.anomaly_score).any():
            row = int(np.nanargmax(self.anomaly_score))
            parts.append(f"highest score {self.anomaly_score[row]:.2f} at row {row:,}")
        return f"<Result: {', '.join(parts)}>"

    def _repr_html_(self) -> str | None:
        page: str | None = import_module("colonnade")._report_html(self)
        return page

    def to_frame(self) -> Any:
        """A pandas frame with the index of what was scored, or else its timestamps if it had any.

        Each field's contribution is in a column `contribution_NAME`.
        """
        columns = {name: getattr(self, name) for name in ScoredPoint._fields}
        if self.contributions is not None:
            names = (f"contribution_{name}" for name in self.fields)
            columns |= dict(zip(names, self.contributions.T, strict=True))
        return _frame(columns, self.timestamps, self.index)


@dataclass(frozen=True, eq=False, repr=False)
class Forecast:
    """An element for each point to come, one cadence apart."""

    timestamp: NDArray[np.datetime64]  # In UTC; NaT if the stream has no times.
    expected: NDArray[np.float64]
    lower: NDArray[np.float64]
    upper: NDArray[np.float64]
    _points: forecast.Forecast

    @classmethod
    def of(cls, points: forecast.Forecast) -> "Forecast":
        times = points.timestamp.view("datetime64[us]")
        return cls(times, points.expected, points.lower, points.upper, points)

    def __len__(self) -> int:
        return len(self.expected)

    def __repr__(self) -> str:
        first, last = self.expected[[0, -1]]
        return f"<Forecast: {_count(len(self), 'point')}, from {first:.6g} to {last:.6g}>"

    def reaches(self, limit: float) -> np.datetime64 | None:
        """When `expected` first gets to a limit from the last value; None if it does not."""
        index = self._points.first_at(limit)
        return None if index is None else np.datetime64(self.timestamp[index], "us")

    def to_frame(self) -> Any:
        columns = {"expected": self.expected, "lower": self.lower, "upper": self.upper}
        return _frame(columns, self._points.timestamp, None)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _frame(columns: dict[str, Any], timestamps: NDArray[np.int64], index: Any) -> Any:
    try:
        pandas = import_module("pandas")
    except ImportError:
        raise ImportError("to_frame() needs pandas: pip install pandas") from None
    if index is None and (timestamps != NO_TIME).any():
        index = pandas.DatetimeIndex(timestamps.view("datetime64[us]"), tz="UTC", name="timestamp")
    return pandas.DataFrame(columns, index=index)
