"""The latest scores in Prometheus's text format, under the labels that their series came with."""

from collections.abc import Iterator
from functools import lru_cache, partial

import numpy as np

from colonnade.service.alerting.sections import OWN_PREFIX
from colonnade.service.alerting.tracker import Tracker
from colonnade.service.live.registry import Registry
from colonnade.service.store.rows import opaque
from colonnade.service.types.labels import exported

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
# A stream that stops without a stale marker leaves the scrape when it would leave a PromQL query.
LOOKBACK_SECONDS = 300

_MEANINGS = {
    "anomaly_score": "The stream's latest anomaly score, from 0 to 1.",
    "incident_open": "1 while the stream has an open anomaly or peer incident.",
    "silent": "1 while the stream has an open silence incident, and otherwise absent.",
    "value": "The latest value that was scored: a rate, where the series is a counter.",
    "expected": "What was expected in its place.",
    "lower": "The lowest value that would have been healthy.",
    "upper": "The highest value that would have been healthy.",
}
_LINES_AT_ONCE = 2000  # So that the event loop gets its turns.
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


def exposition(registry: Registry, tracker: Tracker) -> Iterator[bytes]:
    """For a thread."""
    progress, latest = registry.progress, tracker.roster.table
    handles = np.flatnonzero(~registry.idle(LOOKBACK_SECONDS)[: len(progress)])
    handles = handles[~np.isnan(progress["last_score"][handles])]
    known = np.where(handles < len(latest), handles, 0)
    streams, latest = registry.ids_of(handles), opaque(latest).take(known).view(latest.dtype)
    # The band of a stream with fields is now one field's and now another's.
    is_plain = (latest["time"] <= progress["last_time"][handles]) & np.isfinite(latest["value"])
    of_kind = partial(tracker.watchlist.open_incidents, handles)
    columns = {
        "anomaly_score": progress["last_score"][handles],
        "incident_open": (of_kind("anomaly") + of_kind("peer") > 0).astype(int),
    } | {
        name: np.where(is_plain, latest[name], np.nan)
        for name in ("value", "expected", "lower", "upper")
    }
    silent = list(tracker.silences)  # They have no latest score.
    for name, values in (columns | {"silent": np.ones(len(silent), int)}).items():
        streams = silent if name == "silent" else streams
        metric = OWN_PREFIX + name
        yield f"# HELP {metric} {_MEANINGS[name]}\n# TYPE {metric} gauge\n".encode()
        known = np.flatnonzero(np.isfinite(values))
        for first in range(0, len(known), _LINES_AT_ONCE):
            places = known[first : first + _LINES_AT_ONCE]
            yield "".join(
                f"{metric}{{{_labels(streams[place])}}} {value}\n"
                for place, value in zip(places.tolist(), values[places].tolist(), strict=True)
                if streams[place]  # Or it has just been deleted.
            ).encode()


@lru_cache(1 << 17)
def _labels(stream: str) -> str:
    labels = exported(stream, {})
    # An empty label is no label, but it keeps Prometheus from adding the scrape's own.
    labels |= {name: "" for name in ("instance", "job") if name not in labels}
    return ",".join(f'{name}="{value.translate(_ESCAPES)}"' for name, value in labels.items())
