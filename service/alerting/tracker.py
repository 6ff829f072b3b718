"""Opens, follows and resolves incidents, from the points that the log has committed.

The detector's episode says when a stream is in trouble, and `peers` when it is unlike its peers.
An incident only records and tells it.
"""

import logging
import sqlite3
from collections.abc import Callable

import numpy as np

from colonnade.service.alerting import (
    delays,
    erasure,
    events,
    groups,
    incidents,
    late_trouble,
    outbox,
    query_cursors,
    readings,
    turning_points,
)
from colonnade.service.alerting.incidents import Incident, Resolution
from colonnade.service.alerting.late_trouble import LateTrouble
from colonnade.service.alerting.ledger import Ledger
from colonnade.service.alerting.peers import trouble as peer_trouble
from colonnade.service.alerting.peers.watch import PeerWatch
from colonnade.service.alerting.readings import Reading
from colonnade.service.alerting.rules import Rules
from colonnade.service.live.ids import Ids, IdTable
from colonnade.service.live.log_events import (
    Configured,
    Ended,
    LogEvent,
    Removal,
    ScoredBatch,
    Start,
    Tick,
)
from colonnade.service.query.resemblance import last_alike
from colonnade.service.store.columns import (
    ALERT_BIT,
    FLAGS_SHIFT,
    ONGOING_BIT,
    REASON_SHIFT,
    STATUS_MASK,
)
from colonnade.service.store.errors import StoreError
from colonnade.service.store.history import History
from colonnade.service.store.rows import Index, Rows, Table
from colonnade.service.types.clock import SECOND
from colonnade.service.types.points import HOLDING, NO_TIME, REASONS, SUPPRESSED, Status

log = logging.getLogger(__name__)

# A stream that stops while in trouble has not shown that it recovered, so it is waited for.
LOST_AFTER_SECONDS = 2 * 3600
LOST_AFTER_INTERVALS = 4  # So that daily data survives a weekend.
_READ_AT_ONCE = 20_000  # Streams. Each brings its share of a block of history.


def create_tables(db: sqlite3.Connection) -> None:
    for part in (incidents, groups, events, outbox, query_cursors, delays):
        for statement in part.SCHEMA:
            db.execute(statement)


class Tracker(Ledger):
    """A point's time says how long a stream has been calm. Our clock says how long it is silent."""

    def __init__(self, ids: IdTable, now: int, history: Callable[[], History] | None) -> None:
        """Without `history`, points must come in order of time across each set of peers."""
        super().__init__(ids, now)
        self._history = history
        self._peers: PeerWatch | None = None  # Made when it is first needed.

    def resume(self, db: sqlite3.Connection, start: Start, rules: Rules) -> None:
        """Before anything else. Streams with incidents also get their last points back."""
        roster = self.roster
        behind = roster.resume(start, rules.backfill_seconds * SECOND)
        delays.load(db, roster.table, roster.ids)
        troubled = roster.ids.find(Ids.of(one.stream for one in incidents.read_open(db)))
        # So that the first batch and tick do not wait for the compiler.
        nothing = ScoredBatch(np.zeros(0, np.int64), np.zeros(1, np.int64), Rows.join([]), 0)
        turning_points.take_in(nothing, roster, self.watchlist.table, 0)
        self.watchlist.due(roster.table, 0)
        wanted = np.union1d(behind, troubled)
        try:
            for first in range(0, len(wanted), _READ_AT_ONCE):
                if self._history:
                    roster.read_latest(self._history(), wanted[first : first + _READ_AT_ONCE])
        except StoreError as error:
            log.warning("open incidents show no latest value until their next point: %s", error)

    def use(self, db: sqlite3.Connection, rules: Rules, now: int) -> None:
        if rules.rules != self._rules.rules:
            self._peers = None
        super().use(db, rules, now)

    def rolled_back(self) -> None:
        super().rolled_back()
        self._peers = None

    def follow(self, db: sqlite3.Connection, event: LogEvent) -> None:
        match event:
            case ScoredBatch():
                self.scored(db, event)
            case Configured():
                self.roster.configure(event)
            case Ended():
                self.roster.set(event.handles, ended=True)
            case Removal():
                self.removed(db, event)
            case Tick():
                self.watchlist.since = max(self.watchlist.since, event.since)
                self.tick(db, event.now)

    def scored(self, db: sqlite3.Connection, batch: ScoredBatch) -> None:
        batch, late = late_trouble.split(batch)
        roster, now = self.roster, batch.arrived
        with self._changing(db, now):
            peers = self._peer_watch()  # A new one starts from the roster before this batch.
            if late:
                roster.note_late(late)
                live = late.handles[roster.table["heard"][late.handles] > 0]
                roster.set(live, heard=now)
                self._end_silences(live, now)
                for trouble in late_trouble.find(late):
                    self._follow_late(db, trouble, now)
                self._refresh_watches(self._changed.values())
            age = self._rules.backfill_seconds * SECOND
            found = turning_points.take_in(batch, roster, self.watchlist.table, age)
            if len(found.new_habits):
                delays.save(db, roster.table, roster.ids, found.new_habits)
            self._watch_silence(found.heard)
            self._end_silences(found.heard, now)
            if len(found.turns):
                self._follow(batch.rows, found.turns, now)
            if peers:
                if late:
                    peers.note_late(late)
                self._compare(db, peers, batch, now)

    def tick(self, db: sqlite3.Connection, now: int) -> None:
        """Act on what has not happened."""
        with self._changing(db, now, is_tick=True):
            lapsing, silent = self.watchlist.due(self.roster.table, now)
            due = filter(None, map(self.anomalies.get, self._names(lapsing)))
            for incident in [*due, *self.silences.values(), *self.open["peer"].values()]:
                self._note_mute(incident, now)
                if resolution := self._lapse(incident, now):
                    self.resolve(incident, resolution, now)
            heard = self.roster.table["heard"][silent].tolist()
            for stream, since in zip(self._names(silent), heard, strict=True):
                if not self._is_muted(stream):
                    incident = self.begin(Incident(0, stream, "silence", since, "silence"))
                    self._announce(incident, now)
            if peers := self._peer_watch():
                self._compare(db, peers, None, now)

    def removed(self, db: sqlite3.Connection, removal: Removal) -> None:
        with self._changing(db, removal.arrived):
            for stream in removal.ids:
                for own in self.open.values():
                    if incident := own.get(stream):
                        self.resolve(incident, "removed", removal.arrived)
        for stream in removal.ids:
            for table in (self._handles, self._policies):
                table.pop(stream, None)
        self.roster.forget(removal.handles)
        self.watchlist.table[removal.handles] = 0
        delays.forget(db, removal.ids)
        if self._peers:
            self._peers.forget(removal.handles)
        if removal.is_erasure:  # Only now that receivers' news of the end is queued.
            with self._changing(db, removal.arrived):
                self._grouper.forget(erasure.erase(db, removal.ids))

    def intervals(self, handles: Index) -> list[float]:
        """The seconds between each stream's last two points, or 0. Any thread may ask."""
        steps = self.roster.table["step"]
        own = steps[np.where(handles < len(steps), handles, 0)]
        return [step / SECOND for step in own.tolist()]

    def _end_silences(self, handles: Index, now: int) -> None:
        if self.silences:
            for stream in self._names(handles[self.watchlist.table["silence"][handles] > 0]):
                self.resolve(self.silences[stream], "recovered", now)

    def _follow(self, rows: Rows, turns: Table, now: int) -> None:
        streams, anomalies = self._names(turns["handle"]), self.anomalies
        if self._moment.mask:
            self._moment.mutes(streams)  # It remembers them, and one at a time is far slower.
        missing = int(Status.MISSING)  # An enum's member is slow to look up.
        for stream, turn in zip(streams, turns.tolist(), strict=True):
            handle, row, first_unseen, previous, codes, has_fields, is_finite = turn[:7]
            point = Reading(*turn[7:]) if is_finite else Reading.of(*turn[7:])
            alert, trouble = codes & ALERT_BIT != 0, codes & (ALERT_BIT | ONGOING_BIT)
            flags, is_missing = codes >> FLAGS_SHIFT, codes & STATUS_MASK == missing
            incident = anomalies.get(stream)
            if incident and incident.unseen:  # With fields, only calm rows lie between turns.
                calm_rows = rows.run(first_unseen, row + (not trouble))
                self.note_seen(incident, readings.reported(calm_rows))
            if incident and incident.calm_since is not None:
                if not is_missing and (alert or not (trouble or flags & HOLDING)):
                    incident.held, self._changed[incident.id] = False, incident
                calm = point.time - incident.calm_since
                if not incident.held and calm >= self.patience(incident) * SECOND:
                    self.resolve(incident, "recovered", now)
                    incident = None
            if is_missing or not (incident or alert or (trouble and not flags & SUPPRESSED)):
                continue
            if has_fields:
                peak = incident.peak if incident and not trouble else None
                point = point.of_field(rows, row, peak.field if peak else None)
            interval = 0 if previous == NO_TIME else max(point.time - previous, 0)
            if incident is None:
                reason = REASONS[codes >> REASON_SHIFT & 0xFF]
                key = self.roster.table["key"].item(handle)
                incident = self.begin(Incident.at(stream, point, reason, interval, key))
                if reason == "shape" and self._history:
                    incident.last_alike = last_alike(
                        self._history(), rows.records[row], point.field
                    )
            elif previous == incident.started and interval:  # The first may have followed a gap.
                incident.interval = min(incident.interval or interval, interval)
            if trouble:
                self.note_trouble(incident, point, alert, now, point.time)
            elif incident.calm_since is None:
                self.note_calm(incident, point, flags, now)

    def _follow_late(self, db: sqlite3.Connection, trouble: LateTrouble, now: int) -> None:
        """It joins an incident that is near in time, or else has one of its own.

        The points after it have come already, so it never ends an incident or is its latest.
        """
        (stream,) = self._names(np.array([trouble.handle]))
        newest, step = self.roster.table[["newest", "step"]].item(trouble.handle)
        step = min(step or trouble.step, trouble.step or step)
        began, last = trouble.points[0].time, trouble.points[-1].time
        new = Incident.at(stream, trouble.points[0], trouble.reason, step, trouble.key)
        patience = self.patience(new) * SECOND
        margin, calm_since = max(patience, LOST_AFTER_INTERVALS * step), last + max(step, 1)
        live, span = self.anomalies.get(stream), (began - margin, last + margin)
        is_live = live is not None and live.started <= span[1]
        if not (incident := live if is_live else self._resolved_during(db, stream, *span)):
            incident, new.calm_since, new.latest = new, calm_since, trouble.points[-1]
            self.begin(new)
        self._changed[incident.id] = incident
        incident.alerts += trouble.is_alert
        for point in trouble.points:
            incident.take_in(point)
        if incident.calm_since is not None:
            incident.calm_since = max(incident.calm_since, calm_since)
        if incident.resolution == "recovered":
            incident.ended = max(incident.ended or 0, calm_since)
        if not (incident.notified or incident.resolution) and self._may_tell(stream, last, now):
            self._announce(incident, last)
        if incident is new and (live or newest - calm_since >= patience):
            self.resolve(new, "recovered", now)
        if live:
            self.anomalies[stream] = live

    def _resolved_during(
        self, db: sqlite3.Connection, stream: str, start: int, end: int
    ) -> Incident | None:
        # A stream's runs come in order of time, so only the last to change can be unsaved.
        last = next(reversed(self._changed.values()), None)
        if last and last.stream == stream and last.kind == "anomaly" and (last.ended or 0) >= start:
            return last if last.started <= end else None
        found = incidents.resolved_during(db, stream, start, end)
        return found and self._changed.get(found.id, found)

    def _peer_watch(self) -> PeerWatch | None:
        if self._peers is None and self._rules.has_peers:
            self._peers = PeerWatch(self._rules, self.roster, self._history)
        return self._peers

    def _compare(
        self, db: sqlite3.Connection, peers: PeerWatch, batch: ScoredBatch | None, now: int
    ) -> None:
        followed = np.array([*map(self._handle, self.open["peer"])], np.int64)
        for found in peers.take(batch, now, followed):
            (stream,) = self._names(np.array([found.handle]))
            peer_trouble.follow(db, self, stream, found, now)

    def _lapse(self, incident: Incident, now: int) -> Resolution | None:
        handle = self._handle(incident.stream)
        if incident.kind == "silence":
            return None if self.watchlist.table["silence_after"][handle] else "removed"
        if incident.kind == "peer" and not self._policy(incident.stream).peers_across:
            return "removed"
        heard, has_ended = (self.roster.table[name].item(handle) for name in ("heard", "ended"))
        silent = now - max(heard, self.watchlist.since)
        if silent < self.patience(incident) * SECOND:
            return None
        is_overdue = has_ended or silent >= LOST_AFTER_INTERVALS * incident.interval
        if incident.calm_since is not None:
            return "recovered" if is_overdue or not incident.held else None
        is_lost = has_ended or silent >= LOST_AFTER_SECONDS * SECOND
        return "no_data" if is_lost and is_overdue else None
