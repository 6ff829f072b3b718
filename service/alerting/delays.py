"""How old each stream's points usually are when they arrive.

Old points notify nobody, since they are a backfill or the backlog of an outage. But a sender that
uploads every 20 minutes, or always runs behind, has no fresher ones to give.
"""

import numpy as np

from colonnade.kernels.jit import jit
from colonnade.service.store.columns import Index, Table
from colonnade.service.types.points import NO_TIME

_DELAYS = np.dtype(
    [
        ("newest", np.int64),  # The time of its last point,
        ("step", np.int64),  # and the time from the one before.
        ("arrived", np.int64),  # Of its last batch. 0 if that was before this start.
        ("span", np.int64),  # How far that batch took it.
        (
            "period",
            np.int64,
        ),  # When the period under way began, which lasts `backfill_age` or more.
        ("period_newest", np.int64),  # `newest` before that.
        ("period_delay", np.int64),  # The age of the oldest point to arrive in it.
        ("usual", np.int64),  # The same of the period before, if the stream kept pace through it.
        ("live_from", np.int64),  # Its last batch's points notify from this time on.
    ]
)
_UNSEEN = np.array((NO_TIME, *[0] * (len(_DELAYS.descr) - 1)), _DELAYS)


class Delays:
    """By handle, and kept only in memory. Times are in microseconds."""

    def __init__(self, last_times: Index) -> None:
        self.table = np.full(len(last_times), _UNSEEN)
        self.table["newest"] = last_times

    def make_room(self, handles: int) -> None:
        if (short := handles - len(self.table)) > 0:
            self.table = np.concatenate([self.table, np.full(short, _UNSEEN)])

    def forget(self, handles: Index) -> None:
        self.table[handles] = _UNSEEN

    def note(self, handles: Index, offsets: Index, times: Index, now: int, age: int) -> Index:
        """Take in a batch. Returns for each of its streams the time from which points are live."""
        return _note(self.table, handles, offsets, times, now, age)

    def live_from(self, handle: int, now: int, age: int) -> int:
        own = self.table[handle]
        return int(own["live_from"] if own["arrived"] == now else now - age - own["usual"])


@jit
def _note(table: Table, handles: Index, offsets: Index, times: Index, now: int, age: int) -> Index:
    live_from = np.empty(len(handles), np.int64)
    for stream, handle in enumerate(handles):
        own, first, last = table[handle], offsets[stream], offsets[stream + 1] - 1
        is_new = own["newest"] == NO_TIME
        before = times[first] if is_new else own["newest"]
        lasted = now - own["period"]
        if lasted >= age:
            covered = before - own["period_newest"]
            kept_pace = own["period"] > 0 and 3 * abs(covered - lasted) <= lasted
            own["usual"] = own["period_delay"] if kept_pace else 0
            own["period"], own["period_newest"], own["period_delay"] = now, before, 0
        own["period_delay"] = max(own["period_delay"], now - times[first])
        live_from[stream] = now - age - own["usual"]

        # An upload that reaches the present, and is no longer than the last, is live as a whole.
        # A long one must also have taken its time, or it is the last part of a backfill.
        span, waited = times[last] - before, now - max(own["arrived"], before)
        is_alike = span <= 2 * own["span"] or not own["arrived"]
        is_timely = span <= 2 * age or (span <= 2 * waited and span <= 2 * own["span"])
        if is_alike and is_timely and not is_new and times[last] >= now - age // 2:
            live_from[stream] = min(live_from[stream], times[first])

        own["step"] = max(times[last] - (times[last - 1] if last > first else before), 0)
        own["newest"], own["arrived"], own["span"] = times[last], now, span
        own["live_from"] = live_from[stream]
    return live_from
