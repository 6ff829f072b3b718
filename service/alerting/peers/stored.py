"""Peers' samples, from the points in history."""

from typing import NamedTuple

import numpy as np

from colonnade.service.alerting.peers import samples
from colonnade.service.alerting.peers.samples import MINUTE, UNSEEN
from colonnade.service.alerting.peers.verdicts import WINDOW_MINUTES
from colonnade.service.store.history import EARLIEST, LATEST, History
from colonnade.service.store.rows import Index, Table, places_in

# A window, and the samples before it that tell each stream's cadence.
_LEAD_SAMPLES, _LEAD_MINUTES = WINDOW_MINUTES + 4, 2 * WINDOW_MINUTES + 4
_WIDENING, _FARTHEST_MINUTES = 8, 1000 * 1440


class TooManyError(Exception):
    pass


class Stored(NamedTuple):
    samples: Table
    offsets: Index
    cadences: Table
    has_earlier: Table  # For each stream, whether its log has points before these.


def read(
    history: History,
    keys: Index,
    start: int,
    end: int = LATEST,
    most: int = LATEST,
    stops: Index | None = None,
) -> Stored:
    """With `stops`, only each stream's points before that position."""
    columns = [(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))]
    earliest = np.full(len(keys), LATEST)
    for rows in history.during(keys, start, end):
        if (most := most - len(rows)) < 0:
            raise TooManyError
        if stops is not None:
            rows = rows.where(
                rows.records["position"] < stops[places_in(keys, rows.records["key"])]
            )
        owners = places_in(keys, rows.records["key"])
        np.minimum.at(earliest, owners, rows.records["position"])
        columns.append((owners, rows.records["timestamp"].copy(), rows.records["value"].copy()))
    cadences = np.full(len(keys), UNSEEN)
    owners, times, values = map(np.concatenate, zip(*columns, strict=True))
    return Stored(*samples.from_points(owners, times, values, cadences), cadences, earliest > 0)


def read_after(
    history: History, keys: Index, stops: Index, sets: Index, minute: int, limits: Table
) -> Stored:
    """All after this minute, and enough before it to judge by. Stream `i` is in set `sets[i]`.

    Nothing says how far apart their points are, so it looks further back until most have enough.
    """
    lead = _LEAD_MINUTES + int(limits["minutes"].max())
    while True:
        found = read(history, keys, max((minute - lead) * MINUTE + 1, EARLIEST), stops=stops)
        counts = np.diff(found.offsets)
        owners, is_lead = np.arange(len(keys)).repeat(counts), found.samples["minute"] <= minute
        is_short = np.bincount(owners, is_lead, len(keys)) < _LEAD_SAMPLES
        points = np.bincount(owners, is_lead * found.samples["points"], len(keys))
        is_short = (is_short | (points < 2 * limits["points"])) & found.has_earlier & (counts > 0)
        if lead > _FARTHEST_MINUTES or not any(
            2 * np.bincount(sets, is_short) > np.bincount(sets, counts > 0)
        ):
            return found
        lead *= _WIDENING
