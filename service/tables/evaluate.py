"""`evaluate`: reads results and known events in the forms that people have them in."""

from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass, field
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from colonnade.service.detect import frames
from colonnade.service.detect.detector import read_settings
from colonnade.service.detect.detector_set import SetResult
from colonnade.service.detect.inputs import read_timestamps
from colonnade.service.detect.results import Result
from colonnade.service.tables.columns import Names, Roles, as_names, read_rows, with_index
from colonnade.service.tables.evaluation import THRESHOLDS, Evaluation, Places, ScoredStream, Tally
from colonnade.service.tables.grouping import group_rows
from colonnade.service.tables.labels import LABELS, read_labels
from colonnade.service.types.points import NO_TIME
from colonnade.service.types.settings import Settings

_COLUMNS = ("anomaly_score", "is_anomaly", "alert_flags", "status")
_NO_SPANS = np.zeros((0, 2), np.int64)


@dataclass(frozen=True)
class _Scored:
    """Any kind of result. `rows` finds a stream's points among labels of this `shape`."""

    streams: list[tuple[ScoredStream, Any]]  # Each with its `rows`.
    shape: tuple[int, ...]
    settings: Settings
    keys: tuple[str, ...] = ()  # The columns that name a table's streams.
    columns: Mapping[str, Any] = field(default_factory=dict)  # A table's.
    index: Any = None


def evaluate(
    result: Any,
    events: Any,
    *,
    tolerance: int | str = 0,
    thresholds: Iterable[float | str] = THRESHOLDS,
    stream: Names = "sensor",
    time: str | None = "timestamp",
    **settings: Any,
) -> Evaluation:
    """Count the events that alerts found and missed, the false alerts and the delays.

    `result` is from a `Detector`, a `DetectorSet` or `score_table`. A table needs the `stream`,
    `time` and settings that it was scored with. `events` is a label for each point, the name of a
    table's column of labels, a list of times, `(start, end)` or `(stream, start, end)`, or a table
    with such columns. An alert up to `tolerance` after an event, in points or as a duration such
    as `15m`, still finds it.
    """
    if isinstance(result, Result | SetResult):
        if settings:
            raise ValueError(f"{min(settings)}: only a table needs its settings given again")
        scored = _of_detectors(result)
    else:
        scored = _of_table(result, Roles(as_names(stream), time), read_settings(None, settings)[0])
    own, shared = _read_events(events, scored)
    tally = Tally(scored.settings, tolerance, thresholds, shared)
    for each, _ in scored.streams:
        tally.add(each, own.get(_text(each.name), _NO_SPANS))
    return tally.evaluation()


def _of_detectors(result: Result | SetResult) -> _Scored:
    is_set = isinstance(result, SetResult)
    parts = (
        {name: result[name] for name in result} if isinstance(result, SetResult) else {None: result}
    )
    streams = []
    for column, (name, part) in enumerate(parts.items()):
        is_timed = part.timestamps != NO_TIME
        rows = np.flatnonzero(is_timed | ~is_timed.any())
        rows = rows[np.argsort(part.timestamps[rows], kind="stable")]
        arrays: list[Any] = [part.timestamps, part.anomaly_score, part.is_anomaly, part.alert_flags]
        own = ScoredStream(name, *(array[rows] for array in [*arrays, part.status == "ok"]))
        streams.append((own, (rows, column) if is_set else rows))
    return _Scored(streams, result.anomaly_score.shape, part.settings, index=part.index)


def _of_table(table: Any, roles: Roles, settings: Settings) -> _Scored:
    frame = frames.as_frame(table)
    if frame is None or not set(_COLUMNS) <= set(frame.columns):
        raise ValueError(
            "the result must be a Detector's or a DetectorSet's, or a table from score_table "
            f"with the columns {', '.join(_COLUMNS)}"
        )
    frame = with_index(frame, roles.columns)
    found = read_rows(frame, roles)
    groups = group_rows(found, [])
    score, is_anomaly, flags = (frame.get_column(name).to_numpy() for name in _COLUMNS[:3])
    is_judged = (frame.get_column("status").cast(nw.String) == "ok").to_numpy()
    keys, streams = [frame.get_column(name) for name in roles.stream], []
    for start, count in zip(groups.starts, groups.counts, strict=True):
        if len(rows := groups.order[start : start + count]):
            name = _name([key.item(int(rows[0])) for key in keys])
            arrays: list[Any] = [found.times, score, is_anomaly, flags, is_judged]
            streams.append((ScoredStream(name, *(array[rows] for array in arrays)), rows))
    columns = dict(frames.named_columns(frame.to_native()) or ())
    index = frames.pandas_index(table)
    return _Scored(streams, (len(frame),), settings, roles.stream, columns, index)


def _name(parts: Sequence[Any]) -> Any:
    cells = [part.as_py() if hasattr(part, "as_py") else part for part in parts]
    return tuple(cells) if len(cells) > 1 else next(iter(cells), None)


def _text(name: Any) -> str:
    """So that 7, 7.0 and "7" name one stream."""
    if isinstance(name, tuple | list):
        return "\0".join(map(_text, name))
    return str(int(name) if isinstance(name, float) and name.is_integer() else name)


def _read_events(events: Any, scored: _Scored) -> tuple[dict[str, Places], Places | None]:
    """Each stream's own events, and those that any stream may find."""
    if isinstance(events, str):
        # A column of the table that had a result's name has given way to it.
        name = f"input_{events}" if events in _COLUMNS else events
        if name not in scored.columns:
            raise ValueError(f"events: the result has no column of labels called {events!r}")
        return _read_labels(scored.columns[name], scored)
    if isinstance(events, list | tuple) and events and isinstance(events[0], Mapping):
        events = {name: [event.get(name) for event in events] for name in events[0]}
    if (columns := frames.named_columns(events)) is not None:
        return _read_columns(dict(columns), scored)
    if not isinstance(events, Sized):
        events = list(events)
    if len(events) and isinstance(first := next(iter(events)), tuple | list | np.ndarray):
        if np.shape(np.asarray(events, object)) == scored.shape and _is_binary(np.asarray(events)):
            return _read_labels(events, scored)
        if len(first) not in (2, 3) or len({len(event) for event in events}) > 1:
            raise ValueError("each event must be (start, end), or each (stream, start, end)")
        *names, starts, ends = zip(*events, strict=True)
        return _read_spans(names[0] if names else None, starts, ends, scored)
    cells = np.asarray(frames.decoded(events))
    if len(cells) and (len(cells) == scored.shape[0] or _is_binary(cells)):
        return _read_labels(events, scored)
    return _read_spans(None, events, events, scored)


def _is_binary(cells: NDArray[Any]) -> bool:
    return cells.dtype.kind in "biuf" and bool(np.isin(np.nan_to_num(cells), (0, 1)).all())


def _read_columns(
    columns: dict[Any, Any], scored: _Scored
) -> tuple[dict[str, Places], Places | None]:
    streams = [each.name for each, _ in scored.streams]
    if len(scored.shape) == 2 and set(streams) <= set(columns):
        labels = [_in_order_of(columns[name], scored) for name in streams]
        return _read_labels(np.column_stack(labels), scored)
    start = next((name for name in ("start", "timestamp", "time") if name in columns), None)
    if start is None:
        raise ValueError("a table of events needs the columns `start` and `end`, or `timestamp`")
    named = (scored.keys, ("stream",), ("sensor",))
    keys = next((keys for keys in named if keys and set(keys) <= set(columns)), ())
    if not keys and len(streams) > 1 and (others := set(columns) - {start, "end"}):
        raise ValueError(
            f"call the events' column of streams {', '.join(scored.keys) or 'stream'}, or if any "
            f"stream may find them, leave out {', '.join(sorted(map(str, others)))}"
        )
    names = list(map(_name, zip(*(columns[key] for key in keys), strict=True))) if keys else None
    return _read_spans(names, columns[start], columns.get("end", columns[start]), scored)


def _in_order_of(labels: Any, scored: _Scored) -> NDArray[Any]:
    """pandas labels that have the result's index in another order go by that index."""
    index = frames.pandas_index(labels)
    can_align = index is not None and scored.index is not None and not index.equals(scored.index)
    if can_align and index.is_unique and scored.index.isin(index).all():
        labels = labels.loc[scored.index]
    return np.asarray(frames.decoded(labels))


def _read_labels(labels: Any, scored: _Scored) -> tuple[dict[str, Places], Places | None]:
    marks = read_labels(_in_order_of(labels, scored))
    if marks.shape not in (scored.shape, scored.shape[:1]):
        raise ValueError(f"the result has shape {scored.shape}, but the labels have {marks.shape}")
    if marks.size and marks.all():
        raise ValueError(f"every point is labelled as an anomaly: {LABELS}")
    if marks.shape != scored.shape:  # A label for each row of a set.
        first, (rows, _) = scored.streams[0]
        return {}, first.labelled(marks[rows])
    return {_text(each.name): each.labelled(marks[rows]) for each, rows in scored.streams}, None


def _read_spans(
    names: Sequence[Any] | None, starts: Any, ends: Any, scored: _Scored
) -> tuple[dict[str, Places], Places | None]:
    if any(each.has_times for each, _ in scored.streams):
        spans = np.column_stack([read_timestamps(times, len(starts)) for times in (starts, ends)])
        spans[:, 1] = np.where(spans[:, 1] == NO_TIME, spans[:, 0], spans[:, 1])
    else:
        spans = np.column_stack([starts, ends])
        if len(spans) and spans.dtype.kind not in "iu":
            raise ValueError("the result has no times, so events must be given as row numbers")
        spans = spans.astype(np.int64)
    if len(faulty := np.flatnonzero((spans[:, 0] == NO_TIME) | (spans[:, 1] < spans[:, 0]))):
        raise ValueError(f"event {faulty[0]} has no start, or ends before it")
    known = {_text(each.name) for each, _ in scored.streams}
    if names is None or known == {_text(None)}:
        if names is not None and len(set(map(_text, names))) > 1:
            raise ValueError("the events are of several streams, but the result is of one")
        return {}, spans
    own: dict[str, list[Places]] = {}
    for name, span in zip(names, spans, strict=True):
        if _text(name) not in known:
            raise ValueError(f"an event is of the stream {name!r}, which was not scored")
        own.setdefault(_text(name), []).append(span)
    return {name: np.array(found) for name, found in own.items()}, None
