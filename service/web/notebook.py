"""The report of a `Detector`'s result, as a notebook shows it."""

import html
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade.service.detect.time_order import time_order
from colonnade.service.files.ordering import Stream
from colonnade.service.files.scoring import ScoredRun
from colonnade.service.types.points import NO_TIME, PLAIN_FIELD, REASONS, STATUSES
from colonnade.service.web.report import Report


@dataclass(frozen=True)
class _Scored:
    name: str
    streams: list[Stream]

    def notes(self) -> list[str]:
        return []


def report_html(result: Any) -> str | None:
    """A frame, so that the page's styles and script stay apart from the notebook's."""
    if not len(result):
        return None
    fields = result.fields or (PLAIN_FIELD,)
    values, times = result.values.reshape(len(result), -1), result.timestamps
    blank = np.isnan(values).all(axis=0) & bool(result.fields)
    labels = [n for n, b in zip(fields, blank, strict=True) if b or n in result.settings.categories]
    timed = bool((times != NO_TIME).all())
    stream = Stream("Result", len(result), fields, tuple(labels), {}, timed)
    report = Report([_Scored(stream.name, [stream])], result.settings)
    columns: tuple[Any, ...] = (
        times,
        values,
        _codes(result.status, STATUSES),
        result.anomaly_score,
        result.raw_score,
        result.is_anomaly,
        result.ongoing,
        _codes(result.reason, REASONS),
        result.expected,
        result.lower,
        result.upper,
        result.contributions,
    )
    if (order := time_order(times)) is not None:
        columns = tuple(None if column is None else column[order] for column in columns)
    report.add(ScoredRun(stream, *columns))
    return (
        '<iframe title="Anomaly report" sandbox="allow-scripts" '
        f'style="width:100%;height:880px;border:0" srcdoc="{html.escape(report.page())}"></iframe>'
    )


def _codes(words: NDArray[np.str_], known: tuple[str, ...]) -> NDArray[np.uint8]:
    return np.select([words == word for word in known], range(len(known))).astype(np.uint8)
