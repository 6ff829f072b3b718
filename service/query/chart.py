"""The data behind one stream's chart, in memory that does not grow with the stream."""

import heapq
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade.service.files.ordering import Stream
from colonnade.service.files.scoring import ScoredRun
from colonnade.service.types.points import NO_TIME, REASONS, Status

MAX_ALERTS = 500  # Those with the highest peaks are kept.
_FEWEST_POINTS = 300
_SHARES = 8
_GAP_STEPS = 3  # A wait of more than this many usual steps is a gap.
_JUDGED = Status.OK, Status.OUT_OF_ORDER
_OWN_COLUMNS = 5  # Beside the fields: x, the score, and the band's two edges and field.


class Chart:
    """A long stream keeps its alerts, and the extremes and top score of each stretch of points."""

    def __init__(self, stream: Stream, most_points: int, most_cells: int) -> None:
        self.stream = stream
        points = max(_FEWEST_POINTS, min(most_points, most_cells // (len(stream.fields) + 4)))
        self._stretch = 1 if stream.rows <= points else -(-stream.rows * 3 // points)
        self._parts = [np.empty((0, len(stream.fields) + _OWN_COLUMNS))]
        self._last_x = np.zeros(0)
        self._alerts: list[dict[str, Any]] = []
        self._lasting: dict[str, Any] | None = None  # The alert whose peak may be yet to come.
        self._highest: dict[str, Any] | None = None
        self._seen = self._missing = 0
        self._warm_until: float | None = None
        self.alert_count = 0

    @property
    def peak(self) -> float:
        return float(self._highest["score"]) if self._highest else 0.0

    @property
    def is_judged(self) -> bool:
        """Whether any point came after the warm-up."""
        return self._highest is not None

    def add(self, run: ScoredRun) -> None:
        rows, scores = np.arange(len(run.values)), run.anomaly_score
        x = run.timestamps / 1e6 if self.stream.has_time else rows + self._seen + 1.0
        alerts = np.flatnonzero(run.is_anomaly)
        before, *after = np.split(scores, alerts)
        self._follow(before)
        for row, following in zip(alerts.tolist(), after, strict=True):
            self._lasting = _explained(run, row, x[row])
            self._alerts.append(self._lasting)
            self._follow(following)
        self._alerts = heapq.nlargest(MAX_ALERTS, self._alerts, key=lambda alert: alert["peak"])
        listed = alerts[np.isin(x[alerts], [alert["x"] for alert in self._alerts])]
        kept = np.union1d(self._telling(run), listed) if self._stretch > 1 else rows
        gaps = np.zeros(0)
        if self.stream.has_time:
            timed = np.flatnonzero(run.timestamps != NO_TIME)
            gaps, edges = self._gaps(x[timed])
            kept = np.intersect1d(np.append(kept, timed[edges]), timed)
        leading = rows * 0 if run.contributions is None else run.contributions.argmax(axis=1)
        columns = x, scores.round(3), run.lower, run.upper, leading, run.values
        part = np.column_stack([column[kept] for column in columns])
        # A point without values, inside each gap, breaks the line.
        part = np.insert(part, places := part[:, 0].searchsorted(gaps), np.nan, axis=0)
        part[places + np.arange(len(gaps)), 0] = gaps
        self._parts.append(part)
        if len(warming := x[run.status == Status.WARMING_UP]):
            self._warm_until = float(warming[-1])
        if len(judged := np.flatnonzero(np.isin(run.status, _JUDGED) & ~np.isnan(scores))):
            top = judged[scores[judged].argmax()]
            if self._highest is None or scores[top] > self.peak:
                self._highest = _explained(run, top, x[top])
        self.alert_count += len(alerts)
        self._missing += int((run.status == Status.MISSING).sum())
        self._seen += len(rows)

    def _gaps(self, x: NDArray[Any]) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
        """The middle of each gap, and the points on either side of them."""
        earlier, x = len(self._last_x), np.append(self._last_x, x)
        self._last_x, steps = x[-1:], np.diff(x)
        if not (steps > 0).any():
            return np.zeros(0), np.zeros(0, np.intp)
        # A high quantile, or points that come at random would be all gaps.
        usual = np.quantile(steps[steps > 0], 0.9, method="lower")
        # Three long steps in a row are a slower cadence, and no gap.
        pairs = np.minimum(padded := np.pad(steps, 2), np.roll(padded, -1))
        beside = np.maximum(pairs[:-4], pairs[3:-1])
        least = np.maximum(_GAP_STEPS * np.maximum(usual, beside), usual * self._stretch / 3)
        found = np.flatnonzero(steps > least)
        edges = np.append(found, found + 1) - earlier
        return x[found] + steps[found] / 2, edges[edges >= 0]

    def _follow(self, scores: NDArray[np.float64]) -> None:
        """An alert is raised as the score crosses the threshold; how grave it is shows later."""
        if (alert := self._lasting) is None:
            return
        if len(calm := np.flatnonzero(scores < alert["score"] / 2)):
            scores, self._lasting = scores[: calm[0]], None
        alert["peak"] = float(np.fmax.reduce(scores, initial=alert["peak"]))

    def _telling(self, run: ScoredRun) -> NDArray[np.int64]:
        count = len(run.values)
        stretch = min(self._stretch, count)
        starts = np.arange(0, count, stretch)
        # With several fields, each row counts by the field that is furthest from its usual level.
        known = np.isfinite(run.values)
        values = np.where(known, run.values, 0).clip(-1e100, 1e100)
        spread = (values - values.sum(axis=0) / known.sum(axis=0).clip(1)) * known
        spread /= spread.std(axis=0) + 1e-100
        measures = (
            np.where(known, spread, -np.inf).max(axis=1),
            np.where(known, -spread, -np.inf).max(axis=1),
            np.nan_to_num(run.anomaly_score),
        )
        padded = (np.pad(m, (0, -count % stretch), constant_values=-np.inf) for m in measures)
        picks = [starts + m.reshape(len(starts), -1).argmax(axis=1) for m in padded]
        return np.concatenate([[0, count - 1], *picks])

    def data(self) -> dict[str, Any]:
        x, score, lower, upper, leading, *values = np.concatenate(self._parts).T
        stream = self.stream
        charted = [name not in stream.categories for name in stream.fields]
        band = None
        if np.isfinite(lower).any():
            places = np.where(charted, np.cumsum(charted) - 1, -1)
            field = places[np.nan_to_num(leading).astype(np.intp)].tolist()
            band = {
                "lower": _listed(_rounded(lower, upper - lower)),
                "upper": _listed(_rounded(upper, upper - lower)),
                "field": field if len(charted) > 1 else None,
            }
        return {
            "id": stream.name,
            "points": self._seen,
            "missing": self._missing,
            "warmUntil": self._warm_until,
            "timed": stream.has_time,
            "thinned": self._stretch > 1,
            "x": x.tolist(),
            "score": _listed(score),
            "band": band,
            "fields": [
                {"name": name, "values": _listed(column)}
                for name, column in zip(stream.fields, values, strict=True)
                if name not in stream.categories
            ],
            "highest": self._highest,
            "alertCount": self.alert_count,
            "alerts": sorted(self._alerts, key=lambda alert: alert["x"]),
        }


def _listed(values: NDArray[np.float64]) -> list[float | None]:
    listed: list[float | None] = np.where(np.isfinite(values), values, np.array(None)).tolist()
    return listed


def _rounded(values: NDArray[np.float64], widths: NDArray[np.float64]) -> NDArray[np.float64]:
    """To a thousandth of the band's width, which halves its share of a report."""
    with np.errstate(all="ignore"):
        scale = 10 ** np.ceil(3 - np.log10(widths))
        rounded = np.rint(values * scale) / scale
    return np.where(np.isfinite(rounded), rounded, values)


def _explained(run: ScoredRun, row: int, x: float) -> dict[str, Any]:
    stream = run.stream
    shares = np.ones(1) if run.contributions is None else np.nan_to_num(run.contributions[row])
    top = np.argsort(-shares, kind="stable")[:_SHARES].tolist()
    value, expected = _listed(np.array([run.values[row, top[0]], run.expected[row]]))
    labelled = stream.fields[top[0]] in stream.categories
    return {
        "x": float(x),
        "score": float(run.anomaly_score[row]),
        "peak": float(run.anomaly_score[row]),
        "reason": REASONS[run.reason[row]],
        "value": stream.labels.get(value, value) if labelled and value is not None else value,
        "expected": None if labelled else expected,
        "field": stream.fields[top[0]] if labelled or len(top) > 1 else None,
        "shares": [[stream.fields[i], round(float(shares[i]), 3)] for i in top if len(top) > 1],
    }
