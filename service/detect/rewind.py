"""Sets a copy of a stream's state back to an earlier time.

What was learned slowly still holds then: noise, ranges, bars, the calendar and the jobs. What the
state knows of its latest points does not, so the caller resets the stream and scores the points
that led up to the time it wants.
"""

import numpy as np

from colonnade.service.detect.stream import StreamState
from colonnade.service.types.clock import SECOND


def rewind(state: StreamState, timestamp: int) -> StreamState:
    """The copy's next point should be at `timestamp`."""
    state = StreamState(state.stream.copy(), state.field_keys, state.fields.copy())
    state.stream["alerts"] = np.zeros((), state.stream.dtype["alerts"])
    for fields in (state.stream, state.fields):
        clocks, schedules = fields["intake"]["clock"], fields["field"]["numbers"]["schedule"]
        clocks["last"] = timestamp / SECOND - clocks["now"]["cadence"]
        jobs, local = schedules["jobs"], timestamp / SECOND + clocks["offset"][:, None]
        periods = np.where(jobs["period"] > 0, jobs["period"], np.inf)
        jobs["due"] -= np.maximum(np.trunc((jobs["due"] - local) / periods), 0) * jobs["period"]
        # The first run may have begun already, so it cannot be missed.
        jobs["started"], jobs["missed"], jobs["disturbed"] = 0, 0, 1
        schedules["next"] = schedules["running"] = 0
    return state
