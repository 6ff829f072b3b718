"""Open incidents as columns by handle, so that a batch or a tick visits only a few streams."""

import struct

import numpy as np

from colonnade.kernels.jit import jit
from colonnade.service.alerting.incidents import Incident, Kind
from colonnade.service.store.rows import Index, Table, opaque
from colonnade.service.types.clock import SECOND

NO_INCIDENT, IN_TROUBLE, IN_HOLD_OFF, IN_CALM, UNSETTLED = range(5)

# An open anomaly, and the points that leave it as it is. A storm's points mostly do.
_ANOMALY = [
    ("anomaly", np.int64),  # Its id, or 0.
    ("calm_until", np.int64),  # IN_CALM: calm points before this time.
    ("distance", np.float64),  # IN_TROUBLE: troubled points within these two limits.
    ("score", np.float64),
    ("patience", np.uint32),  # In seconds.
    ("state", np.uint8),
    ("told", np.bool_),
    ("muted", np.bool_),
    ("in_window", np.bool_),  # A maintenance window holds for its stream.
]
_WATCH = np.dtype(
    [
        *_ANOMALY,
        ("silence", np.int64),  # This and the next: the id of such an incident, or 0.
        ("peer", np.int64),
        ("silence_after", np.int64),  # In seconds; 0 if no rule asks.
    ]
)
# NumPy takes far longer to set one record.
_PACKED = struct.Struct("".join(np.dtype(kind).char for _, kind in _ANOMALY))


class Watchlist:
    """Silence counts from `since` at the earliest: our own downtime is not a stream's silence."""

    def __init__(self, since: int) -> None:
        self.since = since
        self._use(np.zeros(1, _WATCH))

    def make_room(self, handles: int) -> None:
        if len(self.table) < handles:
            larger = np.zeros(handles, _WATCH)
            opaque(larger)[: len(self.table)] = opaque(self.table)
            self._use(larger)

    def open_incidents(self, handles: Index, kind: Kind) -> Index:
        """Each stream's id of one, or 0. Any thread may ask."""
        column = self.table[kind]
        return np.where(handles < len(column), column.take(handles, mode="clip"), 0)

    def clear(self) -> None:
        self._use(np.zeros(len(self.table), _WATCH))

    def note_closed(self, handle: int) -> None:
        """Of an anomaly, as is the next."""
        self._bytes[(at := handle * _WATCH.itemsize) : at + _PACKED.size] = bytes(_PACKED.size)

    def note_open(self, handle: int, incident: Incident, patience: int, in_window: bool) -> None:
        peak, latest, calm_until, distance = incident.peak, incident.latest, 0, 0.0
        if incident.unseen:
            state = UNSETTLED
        elif incident.held:
            state = IN_HOLD_OFF
        elif incident.calm_since is not None:
            state, calm_until = IN_CALM, incident.calm_since + patience * SECOND
        elif (
            incident.top_field
            or not (peak and latest and peak.value is not None and peak.expected is not None)
            or latest.time == incident.started  # The next point gives its interval.
            or incident.may_worsen(incident.deviation)
        ):
            state = UNSETTLED
        else:
            state, distance = IN_TROUBLE, abs(peak.value - peak.expected)
        limits = calm_until, distance, incident.highest_score, patience, state
        marks = incident.notified, incident.muted, in_window
        _PACKED.pack_into(self._bytes, handle * _WATCH.itemsize, incident.id, *limits, *marks)

    def due(self, streams: Table, now: int) -> tuple[Index, Index]:
        """The streams whose anomalies may end without a point, or whose mute has begun or ended;
        and those that have just been silent for too long. `streams` is the roster's table.
        """
        return _due(self.table, streams, now, self.since)

    def _use(self, table: Table) -> None:
        self.table, self._bytes = table, table.view(np.uint8).data


@jit
def _due(table: Table, streams: Table, now: int, since: int) -> tuple[Index, Index]:
    lapsing, silent = np.empty((2, len(table)), np.int64)
    lapses = silences = 0
    for handle in range(len(table)):
        watch, own = table[handle], streams[handle]
        if watch["anomaly"] or watch["silence_after"]:
            seconds = (now - max(own["heard"], since)) // SECOND
            is_changed = watch["muted"] != (own["mute"] or watch["in_window"])
            if watch["anomaly"] and (is_changed or seconds >= watch["patience"]):
                lapsing[lapses], lapses = handle, lapses + 1
            if 0 < watch["silence_after"] <= seconds and not watch["silence"]:
                silent[silences], silences = handle, silences + 1
    return lapsing[:lapses], silent[:silences]
