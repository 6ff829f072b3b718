"""Charts a stream's stored history, a page of points at a time."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade.service.files.ordering import Stream
from colonnade.service.files.scoring import ScoredRun
from colonnade.service.query.chart import Chart
from colonnade.service.store.history import History, Window
from colonnade.service.store.rows import Rows
from colonnade.service.types.points import PLAIN_FIELD, Kind

CHART_POINTS = 3000  # About three for each pixel.
_CELLS = 100_000
_PAGE_CELLS = 1 << 18


def stored_chart(
    history: History, key: int, name: str, window: Window, points: int
) -> dict[str, Any]:
    pages = _gathered(history.pages(key, window))
    oldest, following = next(pages, Rows.join([])), next(pages, None)
    if following is None:  # As a day mostly is, so it is read only once.
        stream = _stream(name, [oldest])
    else:
        stream = _stream(name, history.during(np.array([key]), window.start, window.end))
    chart, step = Chart(stream, points, _CELLS), _PAGE_CELLS // (len(stream.fields) + 3)
    for rows in chain([oldest, following] if following else [oldest], pages):
        for start in range(0, len(rows), step):
            chart.add(_run(stream, rows.run(start, min(start + step, len(rows)))))
    return chart.data()


def _gathered(pages: Iterator[Rows]) -> Iterator[Rows]:
    """Joins short pages, since each is thinned on its own."""
    parts, cells = [], 0
    for rows in pages:
        parts.append(rows)
        if (cells := cells + 4 * len(rows) + len(rows.entries)) >= _PAGE_CELLS:
            yield Rows.join(parts)
            parts, cells = [], 0
    if parts:
        yield Rows.join(parts)


def _stream(name: str, parts: Iterable[Rows]) -> Stream:
    """With every field that any point has, since one that has stopped may have raised an alert."""
    fields: dict[str, None] = {}
    numeric, labelled, count = set[str](), set[str](), 0
    for rows in parts:
        count, entries = count + len(rows), rows.entries
        is_number = entries["kind"] == Kind.NUMBER
        fields |= dict.fromkeys(_names(rows, slice(None)))
        numeric.update(_names(rows, is_number & np.isfinite(entries["value"])))
        labelled.update(_names(rows, ~is_number))
        if np.isfinite(rows.records["value"]).any():
            fields[PLAIN_FIELD] = None
            numeric.add(PLAIN_FIELD)
    categories = tuple(labelled - numeric)
    return Stream(name, count, tuple(fields) or (PLAIN_FIELD,), categories, {}, has_time=True)


def _names(rows: Rows, entries: NDArray[np.bool_] | slice) -> list[str]:
    return [rows.names[code] for code in np.unique(rows.entries["name"][entries]).tolist()]


def _run(stream: Stream, rows: Rows) -> ScoredRun:
    records, entries = rows.records, rows.entries
    column_of = {field: column for column, field in enumerate(stream.fields)}
    values = np.full((len(rows), len(stream.fields)), np.nan)
    shares = np.zeros_like(values)
    if PLAIN_FIELD in column_of:
        values[:, column_of[PLAIN_FIELD]] = records["value"]
        shares[:, column_of[PLAIN_FIELD]] = records["entries"] == 0
    row = np.repeat(np.arange(len(rows)), records["entries"])
    column = np.array([column_of.get(name, -1) for name in rows.names], np.intp)[entries["name"]]
    charted = column >= 0
    np.add.at(shares, (row[charted], column[charted]), entries["contribution"][charted])
    # A category is stored only as a hash, which is nothing to show.
    numbers = charted & (entries["kind"] == Kind.NUMBER)
    values[row[numbers], column[numbers]] = entries["value"][numbers]
    return ScoredRun(
        stream,
        records["timestamp"],
        values,
        records["status"],
        records["anomaly_score"],
        records["raw_score"],
        records["is_anomaly"],
        records["ongoing"],
        records["reason"],
        records["expected"],
        records["lower"],
        records["upper"],
        shares,
    )
