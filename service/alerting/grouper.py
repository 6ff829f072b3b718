"""Puts incidents into groups, ranks their likely causes, and decides when a group is told."""

import math
import sqlite3
import struct
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from operator import attrgetter

import numpy as np

from colonnade.service.alerting import groups, incidents
from colonnade.service.alerting.groups import Group, Report
from colonnade.service.alerting.incidents import SETTLING_POINTS, SETTLING_SECONDS, WORSE, Incident
from colonnade.service.alerting.rules import Rules
from colonnade.service.query.ranking import by_precedence, strength
from colonnade.service.store.history import LATEST
from colonnade.service.types.clock import SECOND
from colonnade.service.types.labels import exported
from colonnade.service.types.settings import duration_seconds

MOST_SUSPECTS = 10
# Or a noisy fleet would keep one group growing, and a new fault would join it untold.
LONGEST_GATHERING = 3  # Times `group_window`.
BYGONE_WEIGHT = 0.2  # Of a suspect that was calm again well before any that notifies began.
# Ranking visits every member, so a large group rests between rankings.
_ALWAYS_RANKED, _REST_A_MEMBER = 200, 500  # The second is in microseconds.

_ACKNOWLEDGED = attrgetter("acknowledged")
_ROW = struct.Struct("8d")  # What ranking needs of a member. Packed, so that all join in one copy.
_Key = tuple[tuple[tuple[str, str], ...], int]  # Labels, and a period of time.


@dataclass
class _Open:
    group: Group
    last_start: int
    key: _Key
    members: dict[int, Incident]
    unresolved: set[int]
    rests_until: int = 0
    stale: set[int] = field(default_factory=set)  # The members that the next two do not reflect.
    rows: dict[int, bytes] = field(default_factory=dict)
    accepted: set[int] = field(default_factory=set)


class Grouper:
    """A part of the tracker, whose incidents it shares."""

    def __init__(self, current: Callable[[Incident], Incident]) -> None:
        self._current = current
        self._open: dict[int, _Open] = {}
        self._by_key: dict[_Key, dict[int, _Open]] = {}  # Those with unresolved members.
        self._changed: set[int] = set()
        self._waiting: set[int] = set()  # For a time, and not for a change.
        self._last_id = 0
        self.use(Rules())

    def use(self, rules: Rules) -> None:
        self._window = duration_seconds(rules.group_window) * SECOND
        self._wait = duration_seconds(rules.group_wait) * SECOND
        self._by_key = {}
        for own in self._open.values():
            own.key = self._key(own.group.labels, own.group.started)
            if own.unresolved:
                self._by_key.setdefault(own.key, {})[own.group.id] = own

    def load(self, db: sqlite3.Connection, unresolved: list[Incident]) -> None:
        self._open, self._by_key, self._changed, self._waiting = {}, {}, set(), set()
        self._last_id = incidents.last_id(db, groups.TABLE)
        for group in groups.read_open(db):
            self._enter(group)
        resolved = incidents.resolved_members(db, list(self._open))
        for incident in sorted([*unresolved, *resolved], key=lambda one: one.id):
            if own := self._open.get(incident.group or 0):
                own.last_start = max(own.last_start, incident.started)
                self.note(incident)

    def join(self, incident: Incident, labels: dict[str, str]) -> None:
        start, window = incident.started, self._window
        # A backfill leaves thousands of groups open, so only those near in time are tried.
        (names, period), at = self._key(labels, start), self._by_key.get
        near = *at((names, period - 1), ()), *at((names, period), ()), *at((names, period + 1), ())
        for number in sorted(near, reverse=True):
            own = self._open[number]
            first, last = min(own.group.started, start), max(own.last_start, start)
            is_near = own.group.started - window <= start <= own.last_start + window
            if is_near and last - first <= LONGEST_GATHERING * window:
                own.group.started, own.last_start = first, last
                break
        else:
            self._last_id += 1
            own = self._enter(Group(self._last_id, labels, start))
        incident.group = own.group.id
        incident.acknowledged = own.group.acknowledgement
        self.note(incident)

    def note(self, incident: Incident) -> None:
        """It has changed."""
        if not (own := self._open.get(number := incident.group or 0)):
            return
        own.members[incident.id], own.rows[incident.id] = incident, b""
        own.stale.add(incident.id)
        self._changed.add(number)
        if not incident.resolution:
            if not own.unresolved:
                self._by_key.setdefault(own.key, {})[number] = own
            own.unresolved.add(incident.id)
        elif incident.id in own.unresolved:
            own.unresolved.remove(incident.id)
            if not own.unresolved:
                del self._by_key[own.key][number]
                if not self._by_key[own.key]:
                    del self._by_key[own.key]

    def forget(self, erased: list[Incident]) -> None:
        """These resolved incidents are no longer stored."""
        for incident in erased:
            if own := self._open.get(number := incident.group or 0):
                own.members.pop(incident.id, None)
                own.rows.pop(incident.id, None)
                own.stale.discard(incident.id)
                own.accepted.discard(incident.id)
                own.group.drop({incident.id}, 1)
                own.group.names_deleted |= own.group.alert_labels == alert_labels_of(incident)
                own.rests_until = 0
                self._changed.add(number)

    def acknowledge(self, number: int, mark: incidents.Acknowledgement | None) -> list[Incident]:
        """None takes it back. Returns the open members that this changes."""
        if (own := self._open.get(number)) is None:
            return []
        own.group.acknowledgement, own.rests_until = mark and (own.group.acknowledgement or mark), 0
        self._changed.add(number)
        members = map(own.members.__getitem__, own.unresolved)
        return [one for one in members if bool(one.acknowledged) != bool(mark)]

    def flush(self, db: sqlite3.Connection, now: int, is_tick: bool) -> list[Report]:
        """Save what has changed, and return the news."""
        saved, news = [], []
        numbers = self._changed | self._waiting if is_tick else self._changed
        for number in sorted(numbers):
            own = self._open[number]
            is_due = own.group.due is not None and now >= own.group.due
            is_changed = number in self._changed and (now >= own.rests_until or not own.unresolved)
            if is_due or is_changed:
                self._changed.discard(number)
                news += self._refresh(own, now)
                saved.append(own.group)
                (self._waiting.discard if own.group.due is None else self._waiting.add)(number)
        if saved:
            groups.save(db, saved, now)
        return news

    def _key(self, labels: dict[str, str], time: int) -> _Key:
        """A group's incidents all start in its own period or in one beside it."""
        return tuple(labels.items()), time // max(LONGEST_GATHERING * self._window, 1)

    def _enter(self, group: Group) -> _Open:
        key = self._key(group.labels, group.started)
        own = self._open[group.id] = _Open(group, group.started, key, {}, set())
        self._changed.add(group.id)
        return own

    def _refresh(self, own: _Open, now: int) -> list[Report]:
        group, members = own.group, own.members.values()
        for one in map(own.members.__getitem__, own.stale):
            own.rows[one.id] = _row(one)
            if one.resolution == "accepted":
                own.accepted.add(one.id)
            if group.severity != "critical":
                group.severity = one.severity()
        own.stale.clear()
        unresolved = [*map(own.members.__getitem__, own.unresolved)]
        group.incidents, group.open_incidents = len(members), len(unresolved)
        group.accepted = len(own.accepted)
        group.ongoing_incidents = sum(one.calm_since is None for one in unresolved)
        unmuted = [one for one in unresolved or members if not one.muted]
        group.muted = bool(members) and not unmuted
        group.acknowledged = all(map(_ACKNOWLEDGED, unmuted or unresolved or members))
        if unresolved and not any(map(_ACKNOWLEDGED, unresolved)):  # Each was taken back.
            group.acknowledgement = None
        group.suspects = _ranked(own.rows.values())
        own.rests_until = now + _REST_A_MEMBER * len(members) * (len(members) > _ALWAYS_RANKED)
        if not unresolved:
            group.ended = max([one.ended or 0 for one in members] or [now])
            del self._open[group.id]
        elif any(one.notified for one in unresolved):
            return self._tell(own, now)
        # Only muted members may be left, and receivers need not wait for those.
        news = [self._report(own, ended=group.ended or now)] if group.alert_labels else []
        if news and unresolved:
            group.turns_from = group.worsened + 1
        group.due = group.alert_labels = None
        group.told_critical = False
        group.names_deleted = False
        return news

    def _tell(self, own: _Open, now: int) -> list[Report]:
        group = own.group
        deviations = [(number, own.members[number].deviation) for number, _ in group.suspects]
        if group.alert_labels is None:
            group.due = now + self._wait if group.due is None else group.due
        elif _is_worse(own, deviations):
            group.due = group.told_at + SETTLING_SECONDS * SECOND
        else:
            group.due = None
        # Unlike the group's own severity, this leaves out muted members.
        is_critical = any(own.members[number].told_critical for number in own.unresolved)
        escalates = is_critical and group.alert_labels and not group.told_critical
        if escalates and group.due is None:
            group.told_critical = True
            return [Report(replace(group, is_escalation=True), self._report(own).suspects)]
        # A worse turn that waits goes out with an escalation, or the pager would hear of it twice.
        if not escalates and (group.due is None or now < group.due):
            return []
        if group.alert_labels is None:
            # Two servers with the same data agree on these, which they would not on an id.
            told = (own.rows[one.id] for one in own.members.values() if one.notified)
            first = own.members[_ranked(told)[0][0]]
            group.alert_labels, group.worsened = alert_labels_of(first), group.turns_from
        else:
            group.worsened += 1
        group.notified, group.due = True, None
        group.told_critical |= is_critical
        group.told_at, group.told_deviations = now, deviations
        return [self._report(own)]

    def _report(self, own: _Open, ended: int | None = None) -> Report:
        suspects = [(self._current(own.members[n]), score) for n, score in own.group.suspects]
        if ended is not None:
            suspects = [
                (one.ended_by_mute(ended) if one.muted and not one.resolution else one, score)
                for one, score in suspects
            ]
        return Report(replace(own.group, ended=ended), suspects)


def alert_labels_of(first: Incident) -> dict[str, str]:
    return exported(first.stream, {"alertname": "ColonnadeGroup", **first.labels})


def _is_worse(own: _Open, deviations: list[tuple[int, float]]) -> bool:
    told = dict(own.group.told_deviations)
    greatest = max(told.values(), default=1.0)
    return any(
        deviation >= WORSE * max(told.get(number, greatest), 1.0)
        for number, deviation in deviations
        if (one := own.members[number]).notified and not (one.resolution or one.acknowledged)
    )


def _row(one: Incident) -> bytes:
    settling = max(SETTLING_SECONDS * SECOND, SETTLING_POINTS * one.interval)
    settled = LATEST if one.calm_since is None else one.calm_since + settling
    times = one.started, one.interval, settled, one.started if one.was_ever_told() else LATEST
    return _ROW.pack(one.id, *times, one.deviation, one.upper is None, one.highest_score)


def _ranked(rows: Iterable[bytes]) -> list[tuple[int, float]]:
    if len(packed := b"".join(rows)) == _ROW.size:  # As in most groups. Arrays would be slower.
        number, *_, deviation, has_no_band, score = _ROW.unpack(packed)
        own = score if has_no_band else max(strength(deviation), score / 4)
        return [(int(number), round(math.sqrt(own), 4))]
    columns = np.frombuffer(packed).reshape(-1, 8).T
    numbers, starts, intervals, settled, told, deviations, lacks_band, scores = columns
    # Without a band there is only the score. A fault of pattern may lie inside its band.
    strengths = np.where(lacks_band, scores, np.maximum(strength(deviations), scores / 4))
    # Every member has alerted, so the root lets their order count for more than their size.
    weights = np.sqrt(strengths)
    if (onset := told.min(initial=LATEST)) < LATEST:
        weights[settled < onset] *= BYGONE_WEIGHT
    ranks = by_precedence(weights, starts / SECOND, intervals / SECOND)
    order = np.argsort(-ranks, kind="stable")[:MOST_SUSPECTS]
    best = zip(numbers[order].tolist(), ranks[order].tolist(), strict=True)
    return [(int(number), round(rank, 4)) for number, rank in best]
