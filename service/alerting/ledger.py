"""The open incidents, and each change to one: saved, grouped and told in the same transaction."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from colonnade.service.alerting import delays, events, groups, incidents, outbox, query_cursors
from colonnade.service.alerting.grouper import Grouper
from colonnade.service.alerting.incidents import (
    KINDS,
    Acknowledgement,
    Feedback,
    Incident,
    Kind,
    Resolution,
)
from colonnade.service.alerting.readings import Reading
from colonnade.service.alerting.roster import Roster
from colonnade.service.alerting.rules import Policy, Rules
from colonnade.service.alerting.watchlist import Watchlist
from colonnade.service.alerting.windows import Schedule
from colonnade.service.live.ids import Ids, IdTable
from colonnade.service.store.rows import Index
from colonnade.service.types.clock import SECOND
from colonnade.service.types.points import ACCEPTED, HOLDING, NO_TIME

CALM_SECONDS = 600  # Without `resolve_after`, an incident waits for this and the hold-off.


class Ledger:
    """Only the follower's thread changes its incidents, inside `_changing`.

    Times are in microseconds.
    """

    def __init__(self, ids: IdTable, now: int) -> None:
        self.open: dict[Kind, dict[str, Incident]] = {kind: {} for kind in KINDS}  # By stream.
        self.roster, self.watchlist, self.schedule = Roster(ids), Watchlist(now), Schedule()
        self._handles: dict[str, int] = {}  # Of the streams that have incidents, or may get them.
        self._moment = self.schedule.at(now)  # Of the change under way.
        self._rules, self._watches_silence = Rules(), False
        self._policies: dict[str, Policy] = {}
        self._queries_began: dict[str, int] = {}
        self._grouper = Grouper(self.current)
        self._last_id: int | None = None  # None until the open incidents are read from disk.
        self._changed: dict[int, Incident] = {}
        self._news: list[Incident] = []

    @property
    def anomalies(self) -> dict[str, Incident]:
        return self.open["anomaly"]

    @property
    def silences(self) -> dict[str, Incident]:
        return self.open["silence"]

    def use(self, db: sqlite3.Connection, rules: Rules, now: int) -> None:
        self._rules, self._policies = rules, {}
        self._watches_silence = any(rule.silence_after for rule in rules.rules)
        self._queries_began = query_cursors.enrol(db, rules.queries, now)
        self._grouper.use(rules)
        # Or a receiver whose URL was just corrected would never hear of present trouble.
        if newcomers := outbox.enrol(db, rules.notify):
            told = [self.current(one) for one in incidents.read_open(db) if one.notified]
            paging = [group for group in groups.read_open(db) if group.alert_labels]
            outbox.put(db, newcomers, told, groups.reports(db, paging, self.current), now)
        with self._changing(db, now):
            self.watchlist.table["silence_after"] = 0
            self._watch_silence(np.flatnonzero(self.roster.table["heard"]))
            for incident in self.open_incidents():
                if incident.group is None:  # It was opened by a release without groups.
                    self._join(incident)
            self._refresh_watches(self.open_incidents())

    def count(self) -> int:
        return sum(map(len, self.open.values()))

    def open_incidents(self) -> list[Incident]:
        """Any thread may ask."""
        return [one for own in self.open.values() for one in own.copy().values()]

    def current(self, incident: Incident) -> Incident:
        """A copy with its stream's latest point, which is not saved each time. For any thread."""
        copy = incident.copy()
        if copy.latest and not copy.resolution and copy.kind == "anomaly":
            copy.latest = self.roster.newer(self._handles.get(copy.stream, 0), copy.latest)
        return copy

    def committed(self) -> None:
        self.roster.committed()

    def rolled_back(self) -> None:
        self.roster.rolled_back()
        self._last_id = None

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
                    self.resolve(incident, "expected", feedback["at"])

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
                    one = stored if stored.resolution else self.open[stored.kind][stored.stream]
                    one.event, self._changed[one.id] = note, one

    @contextmanager
    def _changing(self, db: sqlite3.Connection, now: int, is_tick: bool = False) -> Iterator[None]:
        self.roster.make_room()
        self.watchlist.make_room(len(self.roster.table))
        before, self._moment = self._moment, self.schedule.at(now)
        if self._last_id is None:
            self._load(db)
        elif self._moment is not before and (self._moment.mask or before.mask):
            self._refresh_watches(self.anomalies.values())
        self._changed, self._news = {}, []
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
        self._refresh_watches(changed)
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
        self.open = {kind: {i.stream: i for i in found if i.kind == kind} for kind in KINDS}
        streams = [one.stream for one in found]
        handles = self.roster.ids.find(Ids.of(streams)).tolist()
        self._handles = dict(zip(streams, handles, strict=True))
        self.watchlist.clear()
        self._watch_silence(np.flatnonzero(self.roster.table["heard"]))
        self._refresh_watches(found)
        self._grouper.load(db, found)

    def _find(self, db: sqlite3.Connection, number: int) -> Incident | None:
        for stored in incidents.read(db, [number]):
            return stored if stored.resolution else self.open[stored.kind][stored.stream]
        return None

    def _as_told(self, copy: Incident) -> Incident:
        """News of an open incident gives its state after the whole batch."""
        if (incident := self._changed[copy.id]).resolution or copy.resolution:
            return copy
        incident.told_deviation = incident.deviation
        return incident.copy()

    def _refresh_watches(self, changed: Iterable[Incident]) -> None:
        """Bring the watchlist in line with the open incidents of their streams."""
        watchlist, moment = self.watchlist, self._moment
        for incident in changed:
            stream, kind = incident.stream, incident.kind
            handle, present = self._handle(stream), self.open[kind].get(stream)
            if kind != "anomaly":
                watchlist.table[kind][handle] = present.id if present else 0
            elif present:
                in_window = moment.mask != 0 and stream in moment
                watchlist.note_open(handle, present, self.patience(present), in_window)
            else:
                watchlist.note_closed(handle)
                del self._handles[stream]

    def _watch_silence(self, handles: Index) -> None:
        if self._watches_silence and len(handles):
            masks = self._rules.index.masks(self.roster.ids.ids(handles).tolist())
            policies = map(self._rules.policy_of, masks)
            waits = [own.silence_after or 0 for own in policies]
            self.watchlist.table["silence_after"][handles] = waits

    def note_calm(self, incident: Incident, point: Reading, flags: int, now: int) -> None:
        self._changed[incident.id] = incident
        incident.calm_since, incident.latest = point.time, incident.latest and point
        if flags & ACCEPTED:
            self.resolve(incident, "accepted", now)
        elif self._policy(incident.stream).resolve_after is None:
            incident.held = bool(flags & HOLDING)

    def note_seen(self, incident: Incident, fields: set[str]) -> None:
        """Those with a value in calm points. A calm point says nothing of fields that it lacks."""
        if not fields.isdisjoint(incident.unseen):
            incident.unseen = [name for name in incident.unseen if name not in fields]
            self._changed[incident.id] = incident

    def note_trouble(
        self, incident: Incident, point: Reading, alert: bool, now: int, as_of: int
    ) -> None:
        """`as_of` is the time by which to judge whether the point is news."""
        self._changed[incident.id] = incident
        incident.alerts, incident.latest = incident.alerts + alert, incident.latest and point
        incident.calm_since, incident.held, deviation = None, False, incident.take_in(point)
        if point.field and point.field not in incident.unseen:
            incident.unseen = [*incident.unseen, point.field]
        # Trouble that began in backfill, or while muted, is told once it is seen live.
        if not incident.notified:
            if self._may_tell(incident.stream, as_of, now):
                self._announce(incident, point.time)
        elif (
            incident.may_worsen(deviation)
            and incident.has_settled(point.time)
            and self._may_tell(incident.stream, as_of, now)
        ):
            incident.worsened += 1
            self._announce(incident, point.time)

    def _note_mute(self, incident: Incident, now: int) -> None:
        """A mute ends an incident for its receivers only. It stays open, and may be told again."""
        if incident.muted == self._is_muted(incident.stream):
            return
        incident.muted, self._changed[incident.id] = not incident.muted, incident
        if incident.muted and incident.notified:
            self._news.append(self.current(incident).ended_by_mute(now))
            incident.notified = incident.told_critical = False
            incident.turns_from = incident.worsened + 1
        elif not incident.muted and incident.kind == "silence":  # No point will come to tell it.
            self._announce(incident, now)

    def begin(self, incident: Incident) -> Incident:
        incident.id = self._last_id = (self._last_id or 0) + 1
        incident.event = self._precedents.of(incident)
        incident.muted = self._is_muted(incident.stream)
        self.open[incident.kind][incident.stream] = incident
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

    def resolve(self, incident: Incident, resolution: Resolution, now: int) -> None:
        if resolution == "recovered" and incident.unseen:
            resolution = "no_data"
        ended = now if incident.calm_since is None else incident.calm_since
        if incident.latest and incident.calm_since is None and incident.kind == "anomaly":
            incident.latest = self.roster.newer(self._handle(incident.stream), incident.latest)
        incident.resolution, incident.ended = resolution, max(ended, incident.started)
        del self.open[incident.kind][incident.stream]
        self._changed[incident.id] = incident
        self._grouper.note(incident)
        if incident.notified:
            self._news.append(incident)

    def _may_tell(self, stream: str, time: int, now: int) -> bool:
        age = self._rules.backfill_seconds * SECOND
        if time < delays.live_from(self.roster.table, self._handle(stream), now, age):
            return False
        if time < self._queries_began.get(stream.partition("{")[0], NO_TIME):
            return False
        return not self._is_muted(stream) and stream not in self.schedule.at(time)

    def _is_muted(self, stream: str) -> bool:
        is_set: bool = self.roster.table["mute"].item(self._handle(stream))
        return is_set or (bool(self._moment.mask) and stream in self._moment)

    def patience(self, incident: Incident) -> int:
        return self._policy(incident.stream).resolve_after or CALM_SECONDS

    def _names(self, handles: Index) -> list[str]:
        names = self.roster.ids.ids(handles).tolist()
        self._handles.update(zip(names, handles.tolist(), strict=True))
        return names

    def _handle(self, stream: str) -> int:
        if not (handle := self._handles.get(stream)):
            handle = self._handles[stream] = self.roster.ids.get(stream)
        return handle

    def _policy(self, stream: str) -> Policy:
        if not self._rules.rules:
            stream = ""  # They all have the same.
        if stream not in self._policies:
            self._policies[stream] = self._rules.policy(stream)
        return self._policies[stream]
