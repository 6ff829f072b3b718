"""Keeps the last samples of every stream that has peers, and judges each minute once it is over.

A verdict depends only on the last few minutes of points, so nothing here is saved: after a restart
a set is read from history again. So is one that gains points from further back than it keeps.
Either way some minutes are judged twice, and whoever takes the verdicts must allow for that.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from colonnade.kernels.jit import jit, plain_array
from colonnade.service.alerting.peers import band, samples, stored, verdicts
from colonnade.service.alerting.peers.band import LEAST_PEERS
from colonnade.service.alerting.peers.samples import CADENCE, MINUTE, NEVER, SAMPLE, Floats
from colonnade.service.alerting.peers.sets import NO_SET, SetNumbers
from colonnade.service.alerting.peers.verdicts import WINDOW_MINUTES
from colonnade.service.alerting.roster import Roster
from colonnade.service.alerting.rules import Rules
from colonnade.service.live.log_events import ScoredBatch
from colonnade.service.store.history import History
from colonnade.service.store.rows import Index, Table, offsets_of, opaque, places_in
from colonnade.service.types.points import NO_TIME

# A minute is over when enough peers are a minute past it, or when one is this far past it. That
# is more than a sender's clock may be ahead.
_LONGEST_WAIT = 12
_KEPT = WINDOW_MINUTES + _LONGEST_WAIT + 4  # Samples for each stream.
_MOST_REVISITED = 1_000_000  # Samples. It bounds how far back late points are compared.
# A large set rests after going back, or a backfill would have it do so for every request.
_ALWAYS_REVISITED, _REST_A_SAMPLE = 100_000, 5  # The second is in microseconds.
_DEAD_AFTER = 60  # Minutes, after which a stream's samples may make room for another's.
_UNKNOWN, _ALWAYS = -1, -NEVER

_MEMBER = np.dtype(
    [
        ("set", np.int64),
        ("newest", np.int64),  # This and the next are a CADENCE.
        ("gap", np.int64),
        ("until", np.int64),  # The last minute for which its samples stand.
        ("row", np.int64),  # Of the kept samples. Row 0 is nobody's.
        ("kept", np.int64),
    ]
)
_SET = np.dtype(
    [
        ("judged", np.int64),  # Up to this minute.
        ("back_to", np.int64),  # The minutes after this one have gained points since.
        ("floor", np.int64),  # The kept samples suffice for the minutes after this one.
        ("rests_until", np.int64),
        ("is_unread", np.bool_),  # It has points from before this watch began.
    ]
)
_NEW_MEMBER = np.array((_UNKNOWN, NO_TIME, 0, NEVER, 0, 0), _MEMBER)
_NEW_SET = np.array((NEVER, _ALWAYS, NEVER, 0, False), _SET)


class Verdicts(NamedTuple):
    """One stream's newly judged samples."""

    handle: int
    samples: Table
    began: Index  # For each that finds it unlike its peers, since when; for the others, NO_TIME.


class _Points(NamedTuple):
    """Stream `handles[i]` has those from `firsts[i]` to `ends[i]`."""

    handles: Index
    firsts: Index
    ends: Index
    times: Index
    values: Floats


_NONE = np.zeros(0, np.int64)
_NO_POINTS = _Points(_NONE, _NONE, _NONE, _NONE, np.zeros(0))


class PeerWatch:
    """Without `history`, points must come in order of time across each set, within 15 minutes."""

    def __init__(self, rules: Rules, roster: Roster, history: Callable[[], History] | None) -> None:
        self._roster, self._history = roster, history
        self._numbers = SetNumbers(rules)
        self._members, self._sets = np.full(1, _NEW_MEMBER), np.full(1, _NEW_SET)
        self._kept, self._free_rows = np.zeros((1, _KEPT), SAMPLE), np.zeros(0, np.int64)
        if history:
            last_times = roster.table["time"]
            self._enrol(known := np.flatnonzero(last_times != NO_TIME))
            self._members["newest"][known] = last_times[known]
            self._sets["judged"] = self._over(self._members["newest"])
            self._sets["is_unread"][self._members["set"][known]] = True

    def forget(self, handles: Index) -> None:
        handles = handles[handles < len(self._members)]
        numbers = self._members["set"][handles]
        self._release_rows(handles)
        self._members[handles] = _NEW_MEMBER
        emptied = np.setdiff1d(numbers[numbers > NO_SET], self._members["set"])
        self._numbers.release(emptied)
        self._sets[emptied] = _NEW_SET

    def note_late(self, late: ScoredBatch) -> None:
        """These points lie among their streams' others, so only history has them in order."""
        if self._history and len((points := self._points_of(late)).handles):
            numbers = self._members["set"][points.handles]
            self._go_back(numbers, points.times[points.firsts])
            self._sets["floor"][numbers] = _ALWAYS

    def take(self, batch: ScoredBatch | None, now: int, followed: Index) -> list[Verdicts]:
        """Verdicts on the streams that are unlike their peers, and on those that are `followed`.

        Without a batch, it does only the work that large sets have put off.
        """
        points = self._points_of(batch) if batch else _NO_POINTS
        members, sets = self._members, self._sets
        if not (len(points.handles) or (sets["back_to"] < _ALWAYS).any()):
            return []
        newest, lasts = members["newest"].copy(), points.times[points.ends - 1]
        numbers = members["set"][points.handles]
        is_new = (lasts > newest[points.handles]) | sets["is_unread"][numbers]
        self._go_back(numbers[is_new], points.times[points.firsts[is_new]])
        np.maximum.at(newest, points.handles, lasts)
        since, over = self._cursors(now), np.maximum(self._over(newest), sets["judged"])
        is_stale = (since < over) & (since < sets["floor"])
        if not self._history:
            since[is_stale], is_stale[:] = sets["floor"][is_stale], False
        found = self._advance(points, np.where(is_stale, over, since), over, followed)
        stale = np.flatnonzero(is_stale)
        for hour in np.unique(since[stale] // 60):
            found += self._read(stale[since[stale] // 60 == hour], since, followed)
        return found

    def _points_of(self, batch: ScoredBatch) -> _Points:
        self._enrol(batch.handles)
        if not len(own := np.flatnonzero(self._members["set"][batch.handles] != NO_SET)):
            return _NO_POINTS
        times, values = (batch.rows.records[name] for name in ("timestamp", "value"))
        places = batch.handles[own].astype(np.int64), batch.offsets[own], batch.offsets[own + 1]
        return _Points(*places, plain_array(times), plain_array(values))

    def _enrol(self, handles: Index) -> None:
        self._members = _grown(self._members, self._roster.ids.capacity, _NEW_MEMBER)
        if len(new := handles[self._members["set"][handles] == _UNKNOWN]):
            self._members["set"][new] = self._numbers.of(self._roster.ids.ids(new).tolist())
            self._sets = _grown(self._sets, self._numbers.stop, _NEW_SET)

    def _over(self, newest: Index) -> Index:
        """For each set, the last minute that is over."""
        return _over(self._members["set"].copy(), newest.copy(), len(self._sets))

    def _sizes(self) -> Index:
        """Of each set, in streams that have had a point in its last hour."""
        numbers = self._members["set"].clip(NO_SET)
        is_alive = self._members["until"] >= self._sets["judged"][numbers] - _DEAD_AFTER
        return np.bincount(numbers[is_alive], minlength=len(self._sets))

    def _go_back(self, numbers: Index, times: Index) -> None:
        """Set `numbers[i]` has gained a point at `times[i]`."""
        sets, before = self._sets, (times - 1) // MINUTE
        judged, is_unread = sets["judged"][numbers], sets["is_unread"][numbers]
        if is_unread.any():  # The minutes that were not yet over may have been forgotten.
            since = np.minimum(before, judged)[is_unread] - _LONGEST_WAIT
            np.minimum.at(sets["back_to"], numbers[is_unread], since)
            sets["is_unread"][numbers], sets["floor"][numbers[is_unread]] = False, _ALWAYS
        if len(own := np.flatnonzero(before < judged)):
            farthest = judged[own] - _MOST_REVISITED // self._sizes()[numbers[own]].clip(1)
            np.minimum.at(sets["back_to"], numbers[own], np.maximum(before[own], farthest))

    def _cursors(self, now: int) -> Index:
        """For each set, the minute after which to judge now."""
        sets, since = self._sets, self._sets["judged"].copy()
        if len(back := np.flatnonzero((sets["back_to"] < _ALWAYS) & (sets["rests_until"] <= now))):
            since[back], sets["back_to"][back] = sets["back_to"][back], _ALWAYS
            work = self._sizes()[back] * (sets["judged"][back] - since[back] + _KEPT)
            work = work.clip(max=_MOST_REVISITED) * (work > _ALWAYS_REVISITED)
            sets["rests_until"][back] = now + _REST_A_SAMPLE * work
        return since

    def _advance(
        self, points: _Points, since: Index, over: Index, followed: Index
    ) -> list[Verdicts]:
        """Add the points to the kept samples, and judge each set from `since` to `over`."""
        members, handles = self._members, points.handles
        if (is_due := since < over).any():
            numbers = members["set"].clip(NO_SET)
            is_needed = is_due[numbers] & (members["until"] > since[numbers])
            handles = np.union1d(np.flatnonzero(is_needed), handles)
        handles = handles[np.argsort(members["set"][handles], kind="stable")]
        own, places = members[handles], places_in(points.handles, handles)
        firsts, ends = (np.append(column, 0)[places] for column in (points.firsts, points.ends))
        starts, cadences = own["row"] * _KEPT, own[["newest", "gap"]].astype(CADENCE)
        kept = self._kept.reshape(-1), starts, starts + own["kept"]
        every, offsets = samples.extend(*kept, cadences, firsts, ends, points.times, points.values)
        found = []
        if is_due.any():
            limits = verdicts.limits_of(self._roster.settings[handles])
            windows = _judge(every, offsets, own["set"], since, over, limits)
            found = _verdicts(handles, every, offsets, windows, since[own["set"]], followed)
            self._sets["judged"] = over
        self._keep(handles, every, offsets, cadences)
        return found

    def _read(self, numbers: Index, since: Index, followed: Index) -> list[Verdicts]:
        """Take these sets' samples from history, and judge them from `since` on."""
        assert self._history
        members, sets = self._members, self._sets
        handles = np.flatnonzero(np.isin(members["set"], numbers))
        handles = handles[np.argsort(members["set"][handles], kind="stable")]
        owners, limits = members["set"][handles], verdicts.limits_of(self._roster.settings[handles])
        streams = self._roster.table
        # History may have batches that are yet to be followed.
        keys, stops = streams["key"][handles].astype(np.int64), streams["position"][handles]
        every, offsets, cadences, _ = stored.read_after(
            self._history(), keys, stops, owners, int(since[numbers].min()), limits
        )
        members["newest"][handles] = cadences["newest"]
        over = np.maximum(self._over(members["newest"]), sets["judged"])
        windows = _judge(every, offsets, owners, np.full(len(sets), NEVER), over, limits)
        sets["judged"][numbers], sets["floor"][numbers] = over[numbers], since[numbers]
        self._keep(handles, every, offsets, cadences)
        return _verdicts(handles, every, offsets, windows, since[owners], followed)

    def _keep(self, handles: Index, every: Table, offsets: Index, cadences: Table) -> None:
        members, counts = self._members, np.diff(offsets)
        members["newest"][handles], members["gap"][handles] = cadences["newest"], cadences["gap"]
        self._release_rows(handles[counts == 0])
        handles, stops, counts = handles[counts > 0], offsets[1:][counts > 0], counts[counts > 0]
        members["until"][handles] = every["minute"][stops - 1] + every["lasts"][stops - 1]
        members["kept"][handles] = counts.clip(max=_KEPT)
        if len(homeless := handles[members["row"][handles] == 0]):
            members["row"][homeless] = self._take_rows(len(homeless), handles)
        _copy_last(every, stops, members["kept"][handles], self._kept, members["row"][handles])
        first_whole = every["minute"][stops[counts > _KEPT] - _KEPT + WINDOW_MINUTES - 1]
        np.maximum.at(self._sets["floor"], members["set"][handles[counts > _KEPT]], first_whole)

    def _take_rows(self, count: int, in_use: Index) -> Index:
        members, sets = self._members, self._sets
        if len(self._free_rows) < count:
            is_dead = members["until"] < sets["judged"][members["set"]] - _DEAD_AFTER
            dead = np.setdiff1d(np.flatnonzero(is_dead & (members["row"] > 0)), in_use)
            np.maximum.at(sets["floor"], members["set"][dead], members["until"][dead])
            self._release_rows(dead)
        if (short := count - len(self._free_rows)) > 0:
            size = len(self._kept)
            larger = np.zeros((size + short + size // 4, _KEPT), SAMPLE)
            opaque(larger)[:size], self._kept = opaque(self._kept), larger
            self._free_rows = np.append(self._free_rows, np.arange(size, len(larger)))
        taken, self._free_rows = self._free_rows[:count], self._free_rows[count:]
        return taken

    def _release_rows(self, handles: Index) -> None:
        if len(handles):
            members, rows = self._members, self._members["row"][handles]
            self._free_rows = np.append(self._free_rows, rows[rows > 0])
            members["row"][handles] = members["kept"][handles] = 0
            members["until"][handles] = NEVER


def _grown(table: Table, size: int, blank: Table) -> Table:
    short = size - len(table)
    return np.append(table, np.full(short + len(table) // 4, blank)) if short > 0 else table


def _judge(
    every: Table, offsets: Index, owners: Index, since: Index, over: Index, limits: Table
) -> Index:
    """Stream `i` is of the set `owners[i]`. They rise, and index the two columns of minutes."""
    numbers, sizes = np.unique(owners, return_counts=True)
    band.compare(every, offsets, offsets_of(sizes), since[numbers], over[numbers])
    return verdicts.judge(every, offsets, since[owners], over[owners], limits)


def _verdicts(
    handles: Index, every: Table, offsets: Index, windows: Index, since: Index, followed: Index
) -> list[Verdicts]:
    unlike = offsets.searchsorted(np.flatnonzero(windows), "right") - 1
    found = []
    for place in np.union1d(unlike, np.flatnonzero(np.isin(handles, followed))).tolist():
        own = np.arange(offsets[place], offsets[place + 1])
        own = own[(every["minute"][own] > since[place]) & (every["peers"][own] > 0)]
        began = np.where(windows[own], every["time"][own + 1 - windows[own].clip(1)], NO_TIME)
        if len(own):
            found.append(Verdicts(int(handles[place]), every[own], began))
    return found


@jit
def _over(numbers: Index, newest: Index, sets: int) -> Index:
    latest = np.full((sets, LEAST_PEERS), NEVER)  # Each set's highest whole minutes, falling.
    for member, number in enumerate(numbers):
        minute = newest[member] // MINUTE
        if number > NO_SET and minute > latest[number, LEAST_PEERS - 1]:
            for place in range(LEAST_PEERS):
                if minute > latest[number, place]:
                    minute, latest[number, place] = latest[number, place], minute
    over = np.empty(sets, np.int64)
    for number in range(sets):
        over[number] = max(latest[number, -1] - 1, latest[number, 0] - _LONGEST_WAIT, NEVER)
    return over


@jit
def _copy_last(every: Table, stops: Index, counts: Index, kept: Table, rows: Index) -> None:
    for stream, row in enumerate(rows):
        for place in range(counts[stream]):
            kept[row, place] = every[stops[stream] - counts[stream] + place]
