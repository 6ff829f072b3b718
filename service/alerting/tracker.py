"""Opens, follows and resolves incidents, from the points that the log has committed."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice

import numpy as np

from colonnade.service.alerting import (
    groups,
    incidents,
    outbox,
    query_cursors,
    readings,
    turning_points,
)
from colonnade.service.alerting.grouper import Grouper
from colonnade.service.alerting.incidents import (
    WORSE,
    Acknowledgement,
    Feedback,
    Incident,
    Kind,
    Resolution,
)
from colonnade.service.alerting.readings import LatestReadings, Reading
from colonnade.service.alerting.rules import Policy, Rules
from colonnade.service.alerting.watchlist import Watchlist
from colonnade.service.alerting.windows import Schedule
from colonnade.service.live.follower import Removal, ScoredBatch
from colonnade.service.live.ids import IdTable
from colonnade.service.live.pacer import Pacer
from colonnade.service.store.rows import Index, Table
from colonnade.service.types.clock import SECOND
from colonnade.service.types.points import NO_TIME, REASONS, Status
from colonnade.service.types.settings import Settings

# A stream that stops while in trouble has not shown that it recovered, so it is waited for.
LOST_AFTER_SECONDS = 2 * 3600
LONGEST_CALM_SECONDS = 4 * 3600  # That a relapse can ask for.
_MOST_PREVIOUS = 20_000  # Resolved incidents in memory. Older ones are read from disk again.
_AT_ONCE = 128  # Points or incidents, after which it may give way to writes.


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
        now: int,
        pacer: Pacer,
    ) -> None:
        """The two functions and `heard` go by handle."""
        self.anomalies: dict[str, Incident] = {}  # The open ones, by stream.
        self.silences: dict[str, Incident] = {}
        self.latest, self.schedule = LatestReadings(), Schedule()
        self._table, self._settings_at, self._has_ended = table, settings_of, has_ended
        self.watchlist = Watchlist(heard, now)
        self._handles: dict[str, int] = {}  # Of the streams that have had trouble.
        self._rules, self._watches_silence = Rules(), False
        self._policies: dict[str, Policy] = {}
        self._queries_began: dict[str, int] = {}
        self._grouper, self._paced = Grouper(self.current, pacer), pacer.paced
        self._last_id: int | None = None  # None until the open incidents are read from disk.
        self._previous: dict[str, Incident] = {}  # Each stream's last resolved anomaly, if seen.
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

    def rolled_back(self) -> None:
        self._last_id, self._previous = None, {}

    def scored(self, db: sqlite3.Connection, batch: ScoredBatch) -> None:
        handles, offsets, now = batch.handles, batch.offsets, batch.arrived
        with self._changing(db, now):
            words, live_from = batch.rows.records.dense(), self._live_from(now)
            steady = self.watchlist.steady(handles, partial(self.are_muted, now=now))
            last_values, owners, turns = turning_points.find(words, offsets, steady, live_from)
            self._hear(self.watchlist.live(handles, words, offsets, last_values, live_from), now)
            for part in self._paced(_parts(len(turns))):
                self._follow(db, batch, owners[part], turns[part])
            self.latest.remember(handles, words, last_values)

    def tick(self, db: sqlite3.Connection, now: int) -> None:
        """Act on what has not happened."""
        with self._changing(db, now, is_tick=True):
            handles = self.watchlist.lapsing(now, partial(self.are_muted, now=now))
            due = [self.anomalies.get(stream) for stream in self._names(handles)]
            for incident in self._paced([*filter(None, due), *self.silences.values()]):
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
                for table in (self._handles, self._policies, self._previous):
                    table.pop(stream, None)
            self.watchlist.forget(removal.handles)
            self.latest.forget(removal.handles)

    def acknowledge(self, db: sqlite3.Connection, number: int, mark: Acknowledgement) -> None:
        with self._changing(db, mark["at"]):
            if (incident := self._find(db, number)) and not incident.acknowledged:
                incident.acknowledged, self._changed[number] = mark, incident

    def acknowledge_group(self, db: sqlite3.Connection, number: int, mark: Acknowledgement) -> None:
        with self._changing(db, mark["at"]):
            for incident in self._grouper.acknowledge(number, mark):
                incident.acknowledged, self._changed[incident.id] = mark, incident

    def give_feedback(self, db: sqlite3.Connection, number: int, mark: Feedback) -> None:
        with self._changing(db, mark["at"]):
            if incident := self._find(db, number):
                incident.feedback, self._changed[number] = mark, incident
                self._previous.pop(incident.stream, None)
                if mark["expected"] and not incident.resolution:
                    self._resolve(incident, "expected", mark["at"])

    @contextmanager
    def _changing(self, db: sqlite3.Connection, now: int, is_tick: bool = False) -> Iterator[None]:
        self.watchlist.make_room(self._table.capacity)
        self.latest.make_room(len(self.watchlist.table))
        if self._last_id is None:
            self._load(db)
        self._changed, self._news = {}, []
        if len(self._previous) > _MOST_PREVIOUS:
            older = len(self._previous) - _MOST_PREVIOUS // 2
            self._previous = dict(islice(self._previous.items(), older, None))
        yield
        if self._changed or self._news:
            self._save_changes(db, now)
        outbox.put(db, self._rules.notify, [], self._grouper.flush(db, now, is_tick), now)

    def _save_changes(self, db: sqlite3.Connection, now: int) -> None:
        news = [self._as_told(one) for one in self._paced(self._news)]
        changed = list(self._changed.values())
        for part in self._paced(_parts(len(changed))):
            for incident in changed[part]:
                self._grouper.note(incident)
                if not incident.resolution:
                    self._refresh_watch(incident)
            incidents.save(db, changed[part], now)
        for part in self._paced(_parts(len(news))):
            outbox.put(db, self._rules.notify, news[part], [], now)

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
        if (incident := self._changed[copy.id]).resolution:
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
            for stream in self._paced(self._names(handles[watch["silence"][handles] > 0])):
                self._resolve(self.silences[stream], "recovered", now)

    def _open_silences(self, now: int) -> None:
        handles = self.watchlist.newly_silent(now)
        heard = self.watchlist.table["heard"][handles].tolist()
        overdue = zip(self._names(handles), heard, strict=True)
        for stream, since in self._paced(overdue):
            if stream and not self._is_muted(stream, now):
                incident = self._open(Incident(0, stream, "silence", since, "silence"))
                self._announce(incident, now)

    def _follow(
        self, db: sqlite3.Connection, batch: ScoredBatch, owners: Index, turns: Index
    ) -> None:
        """Row `turns[i]` belongs to the batch's stream `owners[i]`."""
        rows, now, handles = batch.rows, batch.arrived, batch.handles[owners]
        streams = self._names(handles)
        if (moment := self.schedule.at(now)).windows:
            moment.mutes(streams)  # It remembers them, and one at a time is far slower.
        times, is_first = rows.records["timestamp"], turns == batch.offsets[owners]
        before = np.where(is_first, self.latest.table["time"][handles], times[turns - 1])
        intervals = np.where(before == NO_TIME, 0, times[turns] - before).clip(0).tolist()
        names = "status", "is_anomaly", "ongoing", "reason", "entries"
        columns = [turns.tolist(), *(rows.records[name][turns].tolist() for name in names)]
        missing = int(Status.MISSING)  # An enum's member is slow to look up.
        for stream, point, interval, row, status, alert, ongoing, reason, has_fields in self._paced(
            zip(streams, readings.read(rows, turns), intervals, *columns, strict=True)
        ):
            incident, trouble = self.anomalies.get(stream), alert or ongoing
            if has_fields and (incident or trouble):
                peak = incident.peak if incident and not trouble else None
                point = point.of_field(rows, row, peak.field if peak else None)
            if incident and (calm := incident.calm_since) is not None:
                if incident.latest and not trouble and status != missing:
                    incident.latest = point
                if point.time - calm >= self._patience(incident) * SECOND:
                    self._resolve(incident, "recovered", now)
                    incident = None
            if status == missing:
                continue
            if trouble and incident is None:
                new = Incident.at(stream, point, REASONS[reason], interval)
                incident = self._open(new) if alert else self._resume(db, new)
            if incident:
                self._advance(incident, point, alert, trouble, now)

    def _advance(
        self, incident: Incident, point: Reading, alert: bool, trouble: bool, now: int
    ) -> None:
        self._changed[incident.id] = incident
        incident.alerts, incident.latest = incident.alerts + alert, incident.latest and point
        if not trouble:
            incident.calm_since = point.time if incident.calm_since is None else incident.calm_since
            return
        incident.calm_since, deviation = None, incident.take_in(point)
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

    def _resume(self, db: sqlite3.Connection, new: Incident) -> Incident | None:
        """Trouble that outlasts a mute or a gap, or that soon returns, raises no second alert."""
        stream = new.stream
        if not (last := self._previous.get(stream) or incidents.latest_anomaly(db, stream)):
            return None
        self._previous[stream] = last
        if last.feedback and last.feedback["expected"]:
            is_worse = new.latest and last.deviation_of(new.latest) >= WORSE * max(
                last.deviation, 1
            )
            return self._open(last.continued(new)) if is_worse else None
        if last.resolution in ("muted", "no_data"):
            return self._open(last.continued(new))
        if last.resolution != "recovered" or self._settings_of(stream).hold_off is not None:
            return None
        calm = (new.started - (last.ended or new.started)) // SECOND
        new.least_calm = min(2 * calm, LONGEST_CALM_SECONDS)
        return self._open(new)

    def _lapse(self, incident: Incident, now: int) -> Resolution | None:
        stream, handle = incident.stream, self._handle(incident.stream)
        if incident.notified and self._is_muted(stream, now):
            return "muted"
        if incident.kind == "silence":
            return None if self.watchlist.table["silence_after"][handle] else "removed"
        silent = self.watchlist.silent_for(handle, now)
        if silent < self._patience(incident) * SECOND:
            return None
        if incident.calm_since is not None:
            return "recovered"
        is_lost = silent >= LOST_AFTER_SECONDS * SECOND or self._has_ended(handle)
        return "no_data" if is_lost else None

    def _open(self, incident: Incident) -> Incident:
        incident.id = self._last_id = (self._last_id or 0) + 1
        self._open_of(incident.kind)[incident.stream] = incident
        self._join(incident)
        return incident

    def _join(self, incident: Incident) -> None:
        self._grouper.join(incident, self._policy(incident.stream).related_by(incident.stream))
        self._changed[incident.id] = incident

    def _announce(self, incident: Incident, time: int) -> None:
        if not incident.notified:
            incident.notified, incident.labels = True, self._policy(incident.stream).labels
        incident.told_at, incident.told_deviation = time, incident.deviation
        if not self._news or self._news[-1].id != incident.id:
            self._news.append(incident.copy())

    def _resolve(self, incident: Incident, resolution: Resolution, now: int) -> None:
        ended = now if incident.calm_since is None else incident.calm_since
        if incident.latest:
            incident.latest = self.latest.newer(self._handle(incident.stream), incident.latest)
        incident.resolution, incident.ended = resolution, max(ended, incident.started)
        del self._open_of(incident.kind)[incident.stream]
        self.watchlist.note_closed(self._handle(incident.stream), incident.kind)
        if incident.kind == "anomaly":
            self._previous[incident.stream] = incident
        self._changed[incident.id] = incident
        self._grouper.note(incident)
        if incident.notified:
            self._news.append(incident)

    def _open_of(self, kind: Kind) -> dict[str, Incident]:
        return self.anomalies if kind == "anomaly" else self.silences

    def _may_tell(self, stream: str, time: int, now: int) -> bool:
        if time < self._live_from(now):
            return False
        if time < self._queries_began.get(stream.partition("{")[0], NO_TIME):
            return False
        return not self._is_muted(stream, now) and stream not in self.schedule.at(time)

    def _is_muted(self, stream: str, now: int) -> bool:
        return self._settings_of(stream).mute or stream in self.schedule.at(now)

    def are_muted(self, handles: Index, now: int) -> Table:
        muted = np.array([self._settings_at(h).mute for h in handles.tolist()], np.bool_)
        if (moment := self.schedule.at(now)).windows:
            muted |= np.array(moment.mutes(self._table.ids(handles).tolist()), np.bool_)
        return muted

    def _patience(self, incident: Incident) -> int:
        return max(self._policy(incident.stream).resolve_after, incident.least_calm)

    def _live_from(self, now: int) -> int:
        return now - self._rules.backfill_seconds * SECOND

    def _watch_silence(self, handles: Index) -> None:
        if self._watches_silence and len(handles):
            policies = map(self._rules.policy, self._table.ids(handles))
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


def _parts(count: int) -> Iterator[slice]:
    return (slice(first, first + _AT_ONCE) for first in range(0, count, _AT_ONCE))
