"""A stream among its peers over a span of time, from history."""

from typing import NamedTuple

import numpy as np

from colonnade.service.alerting.peers import band, stored
from colonnade.service.alerting.peers.samples import MINUTE, NEVER
from colonnade.service.store.history import EARLIEST, History
from colonnade.service.store.rows import Index, Table

MOST_POINTS = 5_000_000  # That one chart reads.
_LEAD = 5 * MINUTE  # So that the first minute has the peers' last values.


class Among(NamedTuple):
    samples: Table  # The stream's, with its peers' band.
    present: Index  # The places of the streams that had a value in the span.


def among(history: History, keys: Index, start: int, end: int, most: int) -> Among:
    """Of the stream `keys[0]`. Where it has over `most` samples, the farthest off are kept."""
    every, offsets, *_ = stored.read(history, keys, max(start - _LEAD, EARLIEST), end, MOST_POINTS)
    whole = np.array([0, len(keys)]), np.array([NEVER]), np.array([-(-end // MINUTE)])
    band.compare(every, offsets, *whole)
    is_inside = every["time"] >= start
    own = every[: offsets[1]][is_inside[: offsets[1]]]
    if len(own) > most:
        parts = np.arange(len(own)) * most // len(own)
        order = np.lexsort((-abs(own["deviation"]), parts))
        own = own[order[parts.searchsorted(np.arange(most))]]
    return Among(own, np.unique(offsets.searchsorted(np.flatnonzero(is_inside), "right") - 1))
