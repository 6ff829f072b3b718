"""Opens, follows and resolves incidents, from the points that the log has committed.

The detector's episode says when a stream is in trouble. An incident only records and tells it.
"""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from colonnade.service.alerting import (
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
from colonnade.service.alerting.delays import Delays
from colonnade.service.alerting.grouper import Grouper
from colonnade.service.alerting.incidents import (
    Acknowledgement,
    Feedback,
    Incident,
    Kind,
    Resolution,
)
from colonnade.service.alerting.late_trouble import LateTrouble
from colonnade.service.alerting.readings import LatestReadings, Reading
from colonnade.service.alerting.rules import Policy, Rules
from colonnade.service.alerting.watchlist import Watchlist
from colonnade.service.alerting.windows import Schedule
from colonnade.service.live.follower import Removal, ScoredBatch
from colonnade.service.live.ids import IdTable
from colonnade.service.query.resemblance import last_alike
from colonnade.service.store.columns import TIMESTAMP
from colonnade.service.store.history import History
from colonnade.service.store.rows import Index, Table
from colonnade.service.types.clock import SECOND
from colonnade.service.types.points import ACCEPTED, HOLDING, NO_TIME, REASONS, SUPPRESSED, Status
from colonnade.service.types.settings import Settings

CALM_SECONDS = 600  # Without `resolve_after`, an incident waits for this and the hold-off.
# A stream that stops while in trouble has not shown that it recovered, so it is waited for.
LOST_AFTER_SECONDS = 2 * 3600
LOST_AFTER_INTERVALS = 4  # So that daily data survives a weekend.


class Tracker:
    """Only the follower's thread changes its incidents. Times are in microseconds.

    A point's own time says how long a stream has been calm. Our clock says how long it has been
    silent.
    """

    def __init__(
        self,
        table: IdTable,
        settings_of: Callable[[int], Settings],
        has_ended: Callable[[int], bool],
        heard: Index,
        last_times: Index,
        now: int,
        history: Callable[[], History],
    ) -> None:
        """The first two functions and the two columns go by handle."""
        self.anomalies: dict[str, Incident] = {}  # The open ones, by stream.
        self.silences: dict[str, Incident] = {}
        self.latest, self.schedule = LatestReadings(last_times), Schedule()
        self._table, self._settings_at, self._has_ended = table, settings_of, has_ended
        self.watchlist = Watchlist(heard, now)
        self._delays, self._history = Delays(last_times), history
        self._handles: dict[str, int] = {}  # Of the streams that have had trouble.
        self._rules, self._watches_silence = Rules(), False
        self._policies: dict[str, Policy] = {}
        self._queries_began: dict[str, int] = {}
        self._grouper = Grouper(self.current)
        self._last_id: int | None = None  # None until the open incidents are read from disk.
        self._changed: dict[int, Incident] = {}
        self._news: list[Incident] = []

    def use(self, db: sqlite3.Connection, rules: Rules, now: int) -> None:
        watch = self.watchlist.table
        self._rules, self._policies, watch["silence_after"] = rules, {}, 0
        self._watches_silence = any(rule.silence_after for rule in rules.rules)
        self._watch_silence(np.flatnonzero(watch["heard"]))
        self._queries_began = query_cursors.enrol(db, rules.queries, now)
        self._grouper.use(rules)
        # Or a receiver whose URL was just corrected would never hear of present trouble.
        if newcomers := outbox.enrol(db, rules.notify):
            told = [self.current(one) for one in incidents.read_open(db) if one.notified]
            paging = [group for group in groups.read_open(db) if group.alert_labels]
            outbox.put(db, newcomers, told, groups.reports(db, paging, self.current), now)
        with self._changing(db, now):
            for incident in [*self.anomalies.values(), *self.silences.values()]:
                if incident.group is None:  # It was opened by a release without groups.
                    self._join(incident)
                self._refresh_watch(incident)

    def count(self) -> int:
        return len(self.anomalies) + len(self.silences)

    def current(self, incident: Incident) -> Incident:
        """A copy with its stream's latest point, which is not saved each time. For any thread."""
        copy = incident.copy()
        if copy.latest and not copy.resolution:
            copy.latest = self.latest.newer(self._handles.get(copy.stream, 0), copy.latest)
        return copy

    def intervals(self, handles: Index) -> list[float]:
        """The seconds between each stream's last two points, or 0. Any thread may ask."""
        steps = self._delays.table["step"]
        own = np.where(handles < len(steps), steps.take(handles, mode="clip"), 0)
        return [step / SECOND for step in own.tolist()]

    def rolled_back(self) -> None:
        self._last_id = None

    def scored(self, db: sqlite3.Connection, batch: ScoredBatch) -> None:
        batch, late = late_trouble.split(batch)
        handles, offsets, now = batch.handles, batch.offsets, batch.arrived
        with self._changing(db, now):
            words, age = batch.rows.records.dense(), self._rules.backfill_seconds * SECOND
            if late:
                self._hear(late.handles[self.watchlist.table["heard"][late.handles] > 0], now)
                for trouble in late_trouble.find(late):
                    self._follow_late(db, trouble, now)
            live_from = self._delays.note(handles, offsets, words[TIMESTAMP], now, age)
            steady = self.watchlist.steady(handles, partial(self.are_muted, now=now))
            last_times = self.latest.table["time"][handles]
            last_values, turns = turning_points.find(words, offsets, steady, last_times, live_from)
            self._hear(self.watchlist.live(handles, words, offsets, last_values, live_from), now)
            if turns.shape[1]:
                self._follow(batch, *turns)
            self.latest.remember(handles, words, last_values)

    def tick(self, db: sqlite3.Connection, now: int) -> None:
        """Act on what has not happened."""
        with self._changing(db, now, is_tick=True):
            handles = self.watchlist.lapsing(now, partial(self.are_muted, now=now))
            due = [self.anomalies.get(stream) for stream in self._names(handles)]
            for incident in [*filter(None, due), *self.silences.values()]:
                self._note_mute(incident, now)
                if resolution := self._lapse(incident, now):
                    self._resolve(incident, resolution, now)
            if self._watches_silence:
                self._open_silences(now)

    def removed(self, db: sqlite3.Connection, removal: Removal) -> None:
        with self._changing(db, removal.arrived):
            for stream in removal.ids:
                for incident in (self.anomalies.get(stream), self.silences.get(stream)):
                    if incident:
                        self._resolve(incident, "removed", removal.arrived)
                for table in (self._handles, self._policies):
                    table.pop(stream, None)
            self.watchlist.forget(removal.handles)
            self.latest.forget(removal.handles)
            self._delays.forget(removal.handles)
        if removal.is_erasure:  # Only now that receivers' news of the end is queued.
            with self._changing(db, removal.arrived):
                self._grouper.forget(erasure.erase(db, removal.ids))

    def acknowledge(
        self, db: sqlite3.Connection, number: int, mark: Acknowledgement | None, now: int
    ) -> None:
        """None takes it back."""
        with self._changing(db, now):
            if (incident := self._find(db, number)) and not (mark and incident.acknowledged):
                incident.acknowledged, self._changed[number] = mark, incident

    def acknowledge_group(
        self, db: sqlite3.Connection, number: int, mark: Acknowledgement | None, now: int
    ) -> None:
        with self._changing(db, now):
            for incident in self._grouper.acknowledge(number, mark):
                incident.acknowledged, self._changed[incident.id] = mark, incident

    def give_feedback(
        self, db: sqlite3.Connection, number: int, feedback: Feedback, mark: dict[str, Any] | None
    ) -> None:
        with self._changing(db, feedback["at"]):
            if incident := self._find(db, number):
                incident.feedback, incident.mark, self._changed[number] = feedback, mark, incident
                if feedback["expected"] and not incident.resolution:
                    self._resolve(incident, "expected", feedback["at"])

    def take_back_feedback(self, db: sqlite3.Connection, number: int, now: int) -> None:
        with self._changing(db, now):
            if (incident := self._find(db, number)) and incident.feedback:
                incident.marks_taken_back += incident.feedback["expected"]
                incident.feedback, incident.mark, self._changed[number] = None, None, incident

    def note_event(self, db: sqlite3.Connection, event: events.Event, now: int) -> None:
        """A deploy is often recorded at its end, when incidents have begun already."""
        with self._changing(db, now):
            for stored in events.incidents_after(db, event, self._rules.event_seconds):
                if (note := self._precedents.of(stored)) and note["id"] == event.id:
                    one = stored if stored.resolution else self._open_of(stored.kind)[stored.stream]
                    one.event, self._changed[one.id] = note, one

    @contextmanager
    def _changing(self, db: sqlite3.Connection, now: int, is_tick: bool = False) -> Iterator[None]:
        self.watchlist.make_room(self._table.capacity)
        self.latest.make_room(len(self.watchlist.table))
        self._delays.make_room(len(self.watchlist.table))
        if self._last_id is None:
            self._load(db)
        self._changed, self._news, self._now = {}, [], now
        self._precedents = events.Precedents(db, self._rules.event_seconds)
        yield
        if self._changed or self._news:
            self._save_changes(db, now)
        outbox.put(db, self._rules.notify, [], self._grouper.flush(db, now, is_tick), now)

    def _save_changes(self, db: sqlite3.Connection, now: int) -> None:
        escalations = self._escalate()
        news = [*map(self._as_told, self._news), *escalations]
        changed = list(self._changed.values())
        for incident in changed:
            self._grouper.note(incident)
            if not incident.resolution:
                self._refresh_watch(incident)
        incidents.save(db, changed, now)
        outbox.put(db, self._rules.notify, news, [], now)

    def _escalate(self) -> list[Incident]:
        """News of those that have turned critical, unless they have other news already."""
        have_news, escalations = {one.id for one in self._news}, []
        for incident in filter(Incident.has_turned_critical, self._changed.values()):
            if incident.id in have_news:
                incident.told_critical = True
            elif not incident.acknowledged:
                incident.told_critical = True
                escalations.append(replace(incident, is_escalation=True))
        return escalations

    def _load(self, db: sqlite3.Connection) -> None:
        found, self._last_id = incidents.read_open(db), incidents.last_id(db)
        self.anomalies = {one.stream: one for one in found if one.kind == "anomaly"}
        self.silences = {one.stream: one for one in found if one.kind == "silence"}
        self.watchlist.note_closed(slice(None), "anomaly")
        self.watchlist.note_closed(slice(None), "silence")
        for incident in found:
            self._refresh_watch(incident)
        self._grouper.load(db, found)

    def _find(self, db: sqlite3.Connection, number: int) -> Incident | None:
        for stored in incidents.read(db, [number]):
            return stored if stored.resolution else self._open_of(stored.kind)[stored.stream]
        return None

    def _as_told(self, copy: Incident) -> Incident:
        """News of an open incident gives its state after the whole batch."""
        if (incident := self._changed[copy.id]).resolution or copy.resolution:
            return copy
        incident.told_deviation = incident.deviation
        return incident.copy()

    def _refresh_watch(self, incident: Incident) -> None:
        self.watchlist.note_open(self._handle(incident.stream), incident, self._patience(incident))

    def _hear(self, handles: Index, now: int) -> None:
        watch = self.watchlist.table
        if self._watches_silence:
            self._watch_silence(handles[watch["heard"][handles] == 0])
        watch["heard"][handles] = now
        if self.silences:
            for stream in self._names(handles[watch["silence"][handles] > 0]):
                self._resolve(self.silences[stream], "recovered", now)

    def _open_silences(self, now: int) -> None:
        handles = self.watchlist.newly_silent(now)
        heard = self.watchlist.table["heard"][handles].tolist()
        overdue = zip(self._names(handles), heard, strict=True)
        for stream, since in overdue:
            if stream and not self._is_muted(stream, now):
                incident = self._open(Incident(0, stream, "silence", since, "silence"))
                self._announce(incident, now)

    def _follow(self, batch: ScoredBatch, owners: Index, turns: Index, before: Index) -> None:
        """Row `turns[i]` is of the batch's stream `owners[i]`, and follows the time `before[i]`."""
        rows, now = batch.rows, batch.arrived
        streams = self._names(batch.handles[owners])
        if (moment := self.schedule.at(now)).mask:
            moment.mutes(streams)  # It remembers them, and one at a time is far slower.
        names = "status", "is_anomaly", "ongoing", "flags", "entries"
        columns = [before.tolist(), *(rows.records[name][turns].tolist() for name in names)]
        missing = int(Status.MISSING)  # An enum's member is slow to look up.
        for stream, point, row, previous, status, alert, ongoing, flags, has_fields in zip(
            streams, readings.read(rows, turns), turns.tolist(), *columns, strict=True
        ):
            incident, trouble = self.anomalies.get(stream), alert or ongoing
            if incident and incident.calm_since is not None:
                if status != missing and (alert or not (ongoing or flags & HOLDING)):
                    incident.held, self._changed[incident.id] = False, incident
                calm = point.time - incident.calm_since
                if not incident.held and calm >= self._patience(incident) * SECOND:
                    self._resolve(incident, "recovered", now)
                    incident = None
            if status == missing or not (incident or alert or (ongoing and not flags & SUPPRESSED)):
                continue
            if has_fields:
                peak = incident.peak if incident and not trouble else None
                point = point.of_field(rows, row, peak.field if peak else None)
            interval = 0 if previous == NO_TIME else max(point.time - previous, 0)
            if incident is None:
                reason, key = REASONS[rows.records["reason"][row]], int(rows.records["key"][row])
                incident = self._open(Incident.at(stream, point, reason, interval, key))
                if reason == "shape":
                    incident.last_alike = last_alike(
                        self._history(), rows.records[row], point.field
                    )
            elif previous == incident.started and interval:  # The first may have followed a gap.
                incident.interval = min(incident.interval or interval, interval)
            if trouble:
                self._note_trouble(incident, point, alert, now)
            elif incident.calm_since is None:
                self._note_calm(incident, point, flags, now)

    def _follow_late(self, db: sqlite3.Connection, trouble: LateTrouble, now: int) -> None:
        """It joins an incident that is near in time, or else has one of its own.

        The points after it have come already, so it never ends an incident or is its latest.
        """
        (stream,) = self._names(np.array([trouble.handle]))
        newest, step = self._delays.table[["newest", "step"]].item(trouble.handle)
        step = min(step or trouble.step, trouble.step or step)
        began, last = trouble.points[0].time, trouble.points[-1].time
        new = Incident.at(stream, trouble.points[0], trouble.reason, step, trouble.key)
        patience = self._patience(new) * SECOND
        margin, calm_since = max(patience, LOST_AFTER_INTERVALS * step), last + max(step, 1)
        live, span = self.anomalies.get(stream), (began - margin, last + margin)
        is_live = live is not None and live.started <= span[1]
        if not (incident := live if is_live else self._resolved_during(db, stream, *span)):
            incident, new.calm_since, new.latest = new, calm_since, trouble.points[-1]
            self._open(new)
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
            self._resolve(new, "recovered", now)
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

    def _note_calm(self, incident: Incident, point: Reading, flags: int, now: int) -> None:
        self._changed[incident.id] = incident
        incident.calm_since, incident.latest = point.time, incident.latest and point
        if flags & ACCEPTED:
            self._resolve(incident, "accepted", now)
        elif self._policy(incident.stream).resolve_after is None:
            incident.held = bool(flags & HOLDING)

    def _note_trouble(self, incident: Incident, point: Reading, alert: bool, now: int) -> None:
        self._changed[incident.id] = incident
        incident.alerts, incident.latest = incident.alerts + alert, incident.latest and point
        incident.calm_since, incident.held, deviation = None, False, incident.take_in(point)
        # Trouble that began in backfill, or while muted, is told once it is seen live.
        if not incident.notified:
            if self._may_tell(incident.stream, point.time, now):
                self._announce(incident, point.time)
        elif (
            incident.may_worsen(deviation)
            and incident.has_settled(point.time)
            and self._may_tell(incident.stream, point.time, now)
        ):
            incident.worsened += 1
            self._announce(incident, point.time)

    def _note_mute(self, incident: Incident, now: int) -> None:
        """A mute ends an incident for its receivers only. It stays open, and may be told again."""
        if incident.muted == self._is_muted(incident.stream, now):
            return
        incident.muted, self._changed[incident.id] = not incident.muted, incident
        if incident.muted and incident.notified:
            self._news.append(self.current(incident).ended_by_mute(now))
            incident.notified = incident.told_critical = False
            incident.turns_from = incident.worsened + 1
        elif not incident.muted and incident.kind == "silence":  # No point will come to tell it.
            self._announce(incident, now)

    def _lapse(self, incident: Incident, now: int) -> Resolution | None:
        handle = self._handle(incident.stream)
        if incident.kind == "silence":
            return None if self.watchlist.table["silence_after"][handle] else "removed"
        silent = self.watchlist.silent_for(handle, now)
        if silent < self._patience(incident) * SECOND:
            return None
        has_ended = self._has_ended(handle)
        is_overdue = has_ended or silent >= LOST_AFTER_INTERVALS * incident.interval
        if incident.calm_since is not None:
            return "recovered" if is_overdue or not incident.held else None
        is_lost = has_ended or silent >= LOST_AFTER_SECONDS * SECOND
        return "no_data" if is_lost and is_overdue else None

    def _open(self, incident: Incident) -> Incident:
        incident.id = self._last_id = (self._last_id or 0) + 1
        incident.event = self._precedents.of(incident)
        incident.muted = self._is_muted(incident.stream, self._now)
        self._open_of(incident.kind)[incident.stream] = incident
        self._join(incident)
        return incident

    def _join(self, incident: Incident) -> None:
        self._grouper.join(incident, self._policy(incident.stream).related_by(incident.stream))
        self._changed[incident.id] = incident

    def _announce(self, incident: Incident, time: int) -> None:
        if not incident.notified:
            incident.notified, incident.labels = True, self._policy(incident.stream).labels
            incident.muted, incident.worsened = False, incident.turns_from
        incident.told_at, incident.told_deviation = time, incident.deviation
        if not self._news or self._news[-1].id != incident.id:
            self._news.append(incident.copy())

    def _resolve(self, incident: Incident, resolution: Resolution, now: int) -> None:
        ended = now if incident.calm_since is None else incident.calm_since
        if incident.latest and incident.calm_since is None:
            incident.latest = self.latest.newer(self._handle(incident.stream), incident.latest)
        incident.resolution, incident.ended = resolution, max(ended, incident.started)
        del self._open_of(incident.kind)[incident.stream]
        self.watchlist.note_closed(self._handle(incident.stream), incident.kind)
        self._changed[incident.id] = incident
        self._grouper.note(incident)
        if incident.notified:
            self._news.append(incident)

    def _open_of(self, kind: Kind) -> dict[str, Incident]:
        return self.anomalies if kind == "anomaly" else self.silences

    def _may_tell(self, stream: str, time: int, now: int) -> bool:
        age = self._rules.backfill_seconds * SECOND
        if time < self._delays.live_from(self._handle(stream), now, age):
            return False
        if time < self._queries_began.get(stream.partition("{")[0], NO_TIME):
            return False
        return not self._is_muted(stream, now) and stream not in self.schedule.at(time)

    def _is_muted(self, stream: str, now: int) -> bool:
        return self._settings_of(stream).mute or stream in self.schedule.at(now)

    def are_muted(self, handles: Index, now: int) -> Table:
        muted = np.array([self._settings_at(h).mute for h in handles.tolist()], np.bool_)
        if (moment := self.schedule.at(now)).mask:
            muted |= np.array(moment.mutes(self._table.ids(handles).tolist()), np.bool_)
        return muted

    def _patience(self, incident: Incident) -> int:
        return self._policy(incident.stream).resolve_after or CALM_SECONDS

    def _watch_silence(self, handles: Index) -> None:
        if self._watches_silence and len(handles):
            masks = self._rules.index.masks(self._table.ids(handles).tolist())
            policies = map(self._rules.policy_of, masks)
            waits = [own.silence_after or 0 for own in policies]
            self.watchlist.table["silence_after"][handles] = waits

    def _names(self, handles: Index) -> list[str]:
        names = self._table.ids(handles).tolist()
        self._handles.update(zip(names, handles.tolist(), strict=True))
        return names

    def _handle(self, stream: str) -> int:
        if not self._handles.get(stream):
            self._handles[stream] = self._table.get(stream)
        return self._handles[stream]

    def _settings_of(self, stream: str) -> Settings:
        return self._settings_at(self._handle(stream))

    def _policy(self, stream: str) -> Policy:
        if not self._rules.rules:
            stream = ""  # They all have the same.
        if stream not in self._policies:
            self._policies[stream] = self._rules.policy(stream)
        return self._policies[stream]
