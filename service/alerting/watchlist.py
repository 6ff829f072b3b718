"""The tracker's columns by handle, with which a batch or a tick finds the few streams to visit."""

from collections.abc import Callable

import numpy as np

from colonnade.kernels.jit import jit
from colonnade.service.alerting.incidents import Incident, Kind
from colonnade.service.alerting.turning_points import (
    IN_CALM,
    IN_HOLD_OFF,
    IN_TROUBLE,
    NO_INCIDENT,
    STEADY,
    UNSETTLED,
)
from colonnade.service.store.columns import TIMESTAMP, Words
from colonnade.service.store.rows import Index, Table, opaque
from colonnade.service.types.clock import SECOND

_WATCH = np.dtype(
    [
        ("heard", np.int64),  # When its last value arrived; 0 if it has had only backfill.
        ("silence_after", np.int64),  # 0 if no rule asks.
        ("anomaly", np.int64),  # This and the next two: its open incident's id, or 0.
        ("silence", np.int64),
        ("peer", np.int64),
        ("patience", np.int64),  # This and the next two are of its anomaly.
        ("told", np.bool_),
        ("muted", np.bool_),
    ]
)


class Watchlist:
    """Silence counts from `since` at the earliest: our own downtime is not a stream's silence."""

    def __init__(self, heard: Index, since: int) -> None:
        self.since = since
        self.table, self._steady = np.zeros(len(heard), _WATCH), np.zeros(len(heard), STEADY)
        self.table["heard"] = heard

    def make_room(self, handles: int) -> None:
        if (short := handles - len(self.table)) > 0:
            more = short + len(self.table) // 4
            self.table = np.concatenate([self.table, np.zeros(more, _WATCH)])
            self._steady = np.concatenate([self._steady, np.zeros(more, STEADY)])

    def open_incidents(self, handles: Index, kind: Kind) -> Index:
        """Each stream's id of one, or 0. Any thread may ask."""
        column = self.table[kind]
        return np.where(handles < len(column), column.take(handles, mode="clip"), 0)

    def note_open(self, handle: int, incident: Incident, patience: int) -> None:
        self.table[incident.kind][handle] = incident.id
        if incident.kind != "anomaly":
            return
        watch = self.table[handle]
        watch["patience"], watch["told"] = patience, incident.notified
        watch["muted"] = incident.muted
        peak, latest = incident.peak, incident.latest
        if incident.unseen:
            self._steady["state"][handle] = UNSETTLED
        elif incident.held:
            self._steady["state"][handle] = IN_HOLD_OFF
        elif incident.calm_since is not None:
            self._steady[handle] = IN_CALM, incident.calm_since + patience * SECOND, 0, 0
        elif (
            incident.top_field
            or not (peak and latest and peak.value is not None and peak.expected is not None)
            or latest.time == incident.started  # The next point gives its interval.
            or incident.may_worsen(incident.deviation)
        ):
            self._steady["state"][handle] = UNSETTLED
        else:
            distance = abs(peak.value - peak.expected)
            self._steady[handle] = IN_TROUBLE, 0, distance, incident.highest_score

    def note_closed(self, handles: int | slice, kind: Kind) -> None:
        self.table[kind][handles] = 0
        if kind == "anomaly":
            self._steady["state"][handles] = NO_INCIDENT

    def forget(self, handles: Index) -> None:
        self.table[handles] = self._steady[handles] = 0

    def steady(self, handles: Index, are_muted: Callable[[Index], Table]) -> Table:
        """Trouble that is neither told nor muted is never steady, since it may be told now."""
        steady: Table = opaque(self._steady).take(handles).view(STEADY)
        troubled = (steady["state"] == IN_TROUBLE).nonzero()[0]
        if len(troubled) and len(untold := troubled[~self.table["told"][handles[troubled]]]):
            steady["state"][untold[~are_muted(handles[untold])]] = UNSETTLED
        return steady

    def live(
        self, handles: Index, words: Words, offsets: Index, last_values: Index, live_from: Index
    ) -> Index:
        """A batch's streams that sent a value, less those that have had only backfill."""
        return _live(self.table, handles, words[TIMESTAMP], offsets, last_values, live_from)

    def silent_for(self, handle: int, now: int) -> int:
        return now - max(int(self.table["heard"][handle]), self.since)

    def lapsing(self, now: int, are_muted: Callable[[Index], Table]) -> Index:
        """The streams whose anomalies may end without a point, or whose mute has begun or ended."""
        table = self.table
        handles = np.flatnonzero(table["anomaly"])
        silent = now - table["heard"][handles].clip(self.since)
        is_due = silent >= table["patience"][handles] * SECOND
        return np.asarray(handles[is_due | (table["muted"][handles] != are_muted(handles))])

    def newly_silent(self, now: int) -> Index:
        heard, patience = self.table["heard"], self.table["silence_after"] * SECOND
        is_overdue = (patience > 0) & (now - heard.clip(self.since) >= patience)
        return np.flatnonzero(is_overdue & (self.table["silence"] == 0))


@jit
def _live(
    table: Table, handles: Index, times: Index, offsets: Index, last_values: Index, live_from: Index
) -> Index:
    live, count = np.empty_like(handles), 0
    for stream, handle in enumerate(handles):
        is_live = table[handle]["heard"] > 0 or times[offsets[stream + 1] - 1] >= live_from[stream]
        live[count] = handle
        count += is_live and last_values[stream] >= 0
    return live[:count]
