"""Finds the streams whose points keep coming, but without values."""

from typing import TypedDict

import numpy as np

from colonnade.service.store.history import History, Window
from colonnade.service.store.rows import Table
from colonnade.service.types.clock import SECOND

FEWEST = 3  # One or two are a hiccup, or the stale marker of a series that has ended.
FARTHEST = 20_000  # Points that are looked through for the last value.


class Nulls(TypedDict):
    since: float  # The first one's time, in epoch seconds.
    isLonger: bool  # Whether they began before the points that were looked through.


def trailing_nulls(history: History, progress: Table) -> list[Nulls | None]:
    """For each stream's PROGRESS, the run of nulls that it ends in, if any."""
    some = progress[progress["position"] - progress["scored"] >= FEWEST]
    newest = history.between(some["key"], some["position"] - FEWEST, some["position"]).records
    is_null = np.isnan(newest["anomaly_score"])  # A point with any value has a score.
    keys, counts = np.unique(newest["key"][is_null], return_counts=True)
    found = {key: _run(history, key) for key in keys[counts == FEWEST].tolist()}
    return [found.get(key) for key in progress["key"].tolist()]


def _run(history: History, key: int) -> Nulls | None:
    count, since = 0, 0
    for rows in history.pages(key, Window(), newest_first=True):
        valued = np.flatnonzero(~np.isnan(rows.records["anomaly_score"]))
        if nulls := int(valued[0]) if len(valued) else len(rows):
            count, since = count + nulls, int(rows.records["timestamp"][nulls - 1])
        if len(valued):
            break
        if count >= FARTHEST:
            return Nulls(since=since / SECOND, isLonger=True)
    return Nulls(since=since / SECOND, isLonger=False) if count >= FEWEST else None
