"""Opens, follows and resolves incidents, from the points that the log has committed.

The detector's episode says when a stream is in trouble, and `peers` when it is unlike its peers.
An incident only records and tells it.
"""

import sqlite3
from collections.abc import Callable
from functools import partial

import numpy as np

from colonnade.service.alerting import erasure, incidents, late_trouble, readings, turning_points
from colonnade.service.alerting.incidents import Incident, Resolution
from colonnade.service.alerting.late_trouble import LateTrouble
from colonnade.service.alerting.ledger import Ledger
from colonnade.service.alerting.peers import trouble as peer_trouble
from colonnade.service.alerting.peers.watch import Past, PeerWatch
from colonnade.service.alerting.rules import Rules
from colonnade.service.live.follower import Removal, ScoredBatch
from colonnade.service.live.ids import IdTable
from colonnade.service.query.resemblance import last_alike
from colonnade.service.store.columns import TIMESTAMP
from colonnade.service.store.history import History
from colonnade.service.store.rows import Index
from colonnade.service.types.clock import SECOND
from colonnade.service.types.points import HOLDING, NO_TIME, REASONS, SUPPRESSED, Status
from colonnade.service.types.settings import Settings

# A stream that stops while in trouble has not shown that it recovered, so it is waited for.
LOST_AFTER_SECONDS = 2 * 3600
LOST_AFTER_INTERVALS = 4  # So that daily data survives a weekend.


class Tracker(Ledger):
    """A point's time says how long a stream has been calm. Our clock says how long it is silent."""

    def __init__(
        self,
        table: IdTable,
        settings_of: Callable[[int], Settings],
        has_ended: Callable[[int], bool],
        heard: Index,
        last_times: Index,
        now: int,
        history: Callable[[], History],
        keys_of: Callable[[Index], Index] | None = None,
    ) -> None:
        """Functions and columns go by handle. Without `keys_of`, peers never read history."""
        super().__init__(table, settings_of, heard, last_times, now)
        self._has_ended, self._history, self._watches_silence = has_ended, history, False
        self._past = Past(history, keys_of) if keys_of else None
        self._peers: PeerWatch | None = None  # Made when it is first needed.

    def use(self, db: sqlite3.Connection, rules: Rules, now: int) -> None:
        if rules.rules != self._rules.rules:
            self._peers = None
        super().use(db, rules, now)
        watch = self.watchlist.table
        watch["silence_after"] = 0
        self._watches_silence = any(rule.silence_after for rule in rules.rules)
        self._watch_silence(np.flatnonzero(watch["heard"]))

    def rolled_back(self) -> None:
        super().rolled_back()
        self._peers = None

    def scored(self, db: sqlite3.Connection, batch: ScoredBatch) -> None:
        batch, late = late_trouble.split(batch)
        handles, offsets, now = batch.handles, batch.offsets, batch.arrived
        with self._changing(db, now):
            words, age = batch.rows.records.dense(), self._rules.backfill_seconds * SECOND
            if late:
                self._hear(late.handles[self.watchlist.table["heard"][late.handles] > 0], now)
                for trouble in late_trouble.find(late):
                    self._follow_late(db, trouble, now)
            live_from = self._delays.note(db, handles, offsets, words[TIMESTAMP], now, age)
            steady = self.watchlist.steady(handles, partial(self.are_muted, now=now))
            last_times = self.latest.table["time"][handles]
            last_values, turns = turning_points.find(words, offsets, steady, last_times, live_from)
            self._hear(self.watchlist.live(handles, words, offsets, last_values, live_from), now)
            if turns.shape[1]:
                self._follow(batch, *turns)
            self._compare(db, now, batch, late)
            self.latest.remember(handles, words, last_values)

    def tick(self, db: sqlite3.Connection, now: int) -> None:
        """Act on what has not happened."""
        with self._changing(db, now, is_tick=True):
            handles = self.watchlist.lapsing(now, partial(self.are_muted, now=now))
            due = [self.anomalies.get(stream) for stream in self._names(handles)]
            for incident in [
                *filter(None, due),
                *self.silences.values(),
                *self.open["peer"].values(),
            ]:
                self._note_mute(incident, now)
                if resolution := self._lapse(incident, now):
                    self.resolve(incident, resolution, now)
            if self._watches_silence:
                self._open_silences(now)
            self._compare(db, now)

    def removed(self, db: sqlite3.Connection, removal: Removal) -> None:
        with self._changing(db, removal.arrived):
            for stream in removal.ids:
                for own in self.open.values():
                    if incident := own.get(stream):
                        self.resolve(incident, "removed", removal.arrived)
                for table in (self._handles, self._policies):
                    table.pop(stream, None)
            self.watchlist.forget(removal.handles)
            self.latest.forget(removal.handles)
            self._delays.forget(db, removal.handles, removal.ids)
            if self._peers:
                self._peers.forget(removal.handles)
        if removal.is_erasure:  # Only now that receivers' news of the end is queued.
            with self._changing(db, removal.arrived):
                self._grouper.forget(erasure.erase(db, removal.ids))

    def intervals(self, handles: Index) -> list[float]:
        """The seconds between each stream's last two points, or 0. Any thread may ask."""
        steps = self._delays.table["step"]
        own = np.where(handles < len(steps), steps.take(handles, mode="clip"), 0)
        return [step / SECOND for step in own.tolist()]

    def _hear(self, handles: Index, now: int) -> None:
        watch = self.watchlist.table
        if self._watches_silence:
            self._watch_silence(handles[watch["heard"][handles] == 0])
        watch["heard"][handles] = now
        if self.silences:
            for stream in self._names(handles[watch["silence"][handles] > 0]):
                self.resolve(self.silences[stream], "recovered", now)

    def _open_silences(self, now: int) -> None:
        handles = self.watchlist.newly_silent(now)
        heard = self.watchlist.table["heard"][handles].tolist()
        overdue = zip(self._names(handles), heard, strict=True)
        for stream, since in overdue:
            if stream and not self._is_muted(stream, now):
                incident = self.begin(Incident(0, stream, "silence", since, "silence"))
                self._announce(incident, now)

    def _follow(self, batch: ScoredBatch, owners: Index, turns: Index, before: Index) -> None:
        """Row `turns[i]` is of the batch's stream `owners[i]`, and follows the time `before[i]`."""
        rows, now = batch.rows, batch.arrived
        streams = self._names(batch.handles[owners])
        if (moment := self.schedule.at(now)).mask:
            moment.mutes(streams)  # It remembers them, and one at a time is far slower.
        names = "status", "is_anomaly", "ongoing", "flags", "entries"
        reasons, keys = rows.records["reason"], rows.records["key"]
        columns = [before.tolist(), *(rows.records[name][turns].tolist() for name in names)]
        missing = int(Status.MISSING)  # An enum's member is slow to look up.
        for stream, point, row, previous, status, alert, ongoing, flags, has_fields in zip(
            streams, readings.read(rows, turns), turns.tolist(), *columns, strict=True
        ):
            incident, trouble = self.anomalies.get(stream), alert or ongoing
            if incident and incident.unseen:  # With fields, only calm rows lie between turns.
                place = int(turns.searchsorted(row))
                first = max(batch.offsets[owners[place]], turns[place - 1] + 1 if place else 0)
                self.note_seen(incident, readings.reported(rows.run(first, row + (not trouble))))
            if incident and incident.calm_since is not None:
                if status != missing and (alert or not (ongoing or flags & HOLDING)):
                    incident.held, self._changed[incident.id] = False, incident
                calm = point.time - incident.calm_since
                if not incident.held and calm >= self.patience(incident) * SECOND:
                    self.resolve(incident, "recovered", now)
                    incident = None
            if status == missing or not (incident or alert or (ongoing and not flags & SUPPRESSED)):
                continue
            if has_fields:
                peak = incident.peak if incident and not trouble else None
                point = point.of_field(rows, row, peak.field if peak else None)
            interval = 0 if previous == NO_TIME else max(point.time - previous, 0)
            if incident is None:
                reason, key = REASONS[reasons.item(row)], keys.item(row)
                incident = self.begin(Incident.at(stream, point, reason, interval, key))
                if reason == "shape":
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
        newest, step = self._delays.table[["newest", "step"]].item(trouble.handle)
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
        if stream in self.anomalies:
            self._refresh_watch(self.anomalies[stream])

    def _resolved_during(
        self, db: sqlite3.Connection, stream: str, start: int, end: int
    ) -> Incident | None:
        # A stream's runs come in order of time, so only the last to change can be unsaved.
        last = next(reversed(self._changed.values()), None)
        if last and last.stream == stream and last.kind == "anomaly" and (last.ended or 0) >= start:
            return last if last.started <= end else None
        found = incidents.resolved_during(db, stream, start, end)
        return found and self._changed.get(found.id, found)

    def _compare(
        self,
        db: sqlite3.Connection,
        now: int,
        batch: ScoredBatch | None = None,
        late: ScoredBatch | None = None,
    ) -> None:
        if not self._rules.has_peers:
            return
        if self._peers is None:
            times = self.latest.table["time"]
            self._peers = PeerWatch(self._rules, self._table, times, self._settings_at, self._past)
        if late:
            self._peers.note_late(late)
        for found in self._peers.take(batch, now, np.flatnonzero(self.watchlist.table["peer"])):
            (stream,) = self._names(np.array([found.handle]))
            peer_trouble.follow(db, self, stream, found, now)

    def _lapse(self, incident: Incident, now: int) -> Resolution | None:
        handle = self._handle(incident.stream)
        if incident.kind == "silence":
            return None if self.watchlist.table["silence_after"][handle] else "removed"
        if incident.kind == "peer" and not self._policy(incident.stream).peers_across:
            return "removed"
        silent = self.watchlist.silent_for(handle, now)
        if silent < self.patience(incident) * SECOND:
            return None
        has_ended = self._has_ended(handle)
        is_overdue = has_ended or silent >= LOST_AFTER_INTERVALS * incident.interval
        if incident.calm_since is not None:
            return "recovered" if is_overdue or not incident.held else None
        is_lost = has_ended or silent >= LOST_AFTER_SECONDS * SECOND
        return "no_data" if is_lost and is_overdue else None

    def _watch_silence(self, handles: Index) -> None:
        if self._watches_silence and len(handles):
            masks = self._rules.index.masks(self._table.ids(handles).tolist())
            policies = map(self._rules.policy_of, masks)
            waits = [own.silence_after or 0 for own in policies]
            self.watchlist.table["silence_after"][handles] = waits
