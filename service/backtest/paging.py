"""Runs the server's own incident tracking on a simulated clock, and notes who is told what.

A point arrives at its own time. The clock stops only where something can happen: at trouble, at a
gap, when a group's wait is over, and at the edges of maintenance windows and outages.
"""

import heapq
import sqlite3
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson

from colonnade.service.alerting import events, groups, outbox
from colonnade.service.alerting.events import Event
from colonnade.service.alerting.groups import Report
from colonnade.service.alerting.incidents import Incident, format_time
from colonnade.service.alerting.payloads import for_alertmanager
from colonnade.service.alerting.peers.samples import MINUTE
from colonnade.service.alerting.peers.watch import PeerWatch
from colonnade.service.alerting.rules import Rules
from colonnade.service.alerting.sections import MAX_DURATION_DAYS, Receiver
from colonnade.service.alerting.tracker import Tracker, create_tables
from colonnade.service.alerting.windows import MaintenanceWindow, Schedule
from colonnade.service.backtest.periods import Integers
from colonnade.service.backtest.results import Page, ReceiverCount
from colonnade.service.backtest.shapes import ShapePage
from colonnade.service.backtest.thinning import AFTER_GAP, BEFORE_GAP, HAS_PEERS, URGENT, Thinned
from colonnade.service.live.ids import IdTable
from colonnade.service.live.log_events import Configured, ScoredBatch
from colonnade.service.store.history import LATEST
from colonnade.service.store.rows import Rows
from colonnade.service.types.clock import SECOND
from colonnade.service.types.points import NO_TIME, Status
from colonnade.service.types.settings import Settings, duration_seconds

LONGEST_STEP = 15 * SECOND  # Urgent points that are nearer than this may arrive together.

_VERDICT_MINUTES = 14  # A comparison with peers is made within so many of its sample.
_ANYONE = Receiver.model_validate({"webhook": "http://receiver.invalid"})
_NEXT_DUE = f"SELECT min(json_extract(record, '$.due')) FROM {groups.TABLE} WHERE closed IS NULL"

OnNews = Callable[[int, Incident | Report], None]  # Takes each notification, after its time.


@dataclass(frozen=True)
class Circumstances:
    """What a server knows of the past besides its points."""

    windows: Sequence[MaintenanceWindow] = ()
    events: Sequence[Event] = ()
    outages: Sequence[tuple[int, int]] = ()  # When it was off, in order.


class Paging:
    """It sends nothing. Pages before `start` are not noted."""

    def __init__(
        self,
        rules: Rules,
        table: IdTable,
        settings_of: Callable[[int], Settings],
        circumstances: Circumstances,
        start: int,
    ) -> None:
        self.pages: list[Page] = []
        self.shape_pages: list[ShapePage] = []  # Their causes still lack `last_alike`.
        self.last_paged, self._table = 0, table
        self.on_news: OnNews | None = None
        self._receivers, self._start = rules.notify or (_ANYONE,), start
        self.receivers = _uncounted(rules.notify)
        self._places: dict[str, list[int]] = defaultdict(list)  # Of each queue's receivers.
        for place, receiver in enumerate(self._receivers):
            self._places[outbox.queue_of(receiver)].append(place)
        self._turns: dict[tuple[int, int], int] = {}  # By receiver, of what it holds as open.

        self._db = db = sqlite3.connect(":memory:")
        create_tables(db)
        for event in circumstances.events:
            events.insert(db, event, None, 0)
        self._tracker, self._settings_of = Tracker(table, 0, None), settings_of
        self._peers = PeerWatch(rules, self._tracker.roster, None) if rules.has_peers else None
        self._compared_until = 0
        self._tracker.schedule = Schedule(circumstances.windows)
        given = {name: getattr(rules, name) for name in Rules.model_fields}
        given["notify"] = self._receivers
        all_live: dict[str, Any] = {"queries": (), "backfill_age": f"{MAX_DURATION_DAYS}d"}
        self._tracker.use(db, Rules(**given | all_live), 0)

        self._outages = circumstances.outages
        waits = {duration_seconds(rule.silence_after) for rule in rules.rules if rule.silence_after}
        self._silences = np.array(sorted(waits), np.int64) * SECOND
        self._ticks = sorted(end + wait * SECOND for _, end in self._outages for wait in waits)
        wait = duration_seconds(rules.group_wait) * SECOND
        self._step = min(max(wait // 2, SECOND), LONGEST_STEP)
        self._now = self._ticked = self._changes = 0
        self._due = LATEST

    def busiest(self) -> int:
        """The most pages that any one pager has had."""
        return max(receiver.pages for receiver in self.receivers if receiver.is_pager)

    def follow(self, thinned: Sequence[Thinned], end: int) -> None:
        """Go through a period. No later point is earlier than `end`."""
        rows = Rows.join([each.rows for each in thinned])
        self._begin_streams(rows)
        unlike = self._unlike_peers(rows, end)
        order = np.argsort(rows.records["timestamp"], kind="stable")
        rows = rows.take(order)
        roles = np.concatenate([np.zeros(0, np.uint8), *(each.roles for each in thinned)])[order]
        heard = np.concatenate([order[:0], *(each.heard_until for each in thinned)])[order]
        times, done = rows.records["timestamp"], 0
        for first, stop in times.searchsorted(unlike).tolist():
            own = roles[first:stop]
            own[own & HAS_PEERS > 0] |= URGENT
        self._plan_ticks(times, roles)
        urgent = times[roles & URGENT > 0]
        last_of_steps = urgent[np.diff(urgent // self._step, append=LATEST) > 0]
        for arrival in [*last_of_steps.tolist(), *times[-1:].tolist()]:
            while (tick := self._next_tick()) <= arrival:
                done = self._go_to(tick, rows, heard, done)
                self._tick()
            done = self._go_to(arrival, rows, heard, done)
        while (tick := self._next_tick()) < end:
            self._now = tick
            self._tick()
        self._note_pages()

    def _begin_streams(self, rows: Rows) -> None:
        """Here a stream's key is its handle."""
        roster, keys = self._tracker.roster, rows.records["key"]
        roster.make_room()
        new = np.unique(keys[roster.table["key"][keys] == 0])
        roster.configure(Configured(new, new, [*map(self._settings_of, new.tolist())]))

    def _unlike_peers(self, rows: Rows, end: int) -> Integers:
        """The spans of time in which the tracker will find a stream unlike its peers.

        A second watch finds them in one go, so that the clock need not stop at every minute.
        """
        spans = [np.array([[0, self._compared_until]])]
        if self._peers and len(rows):
            for found in self._peers.take(_batch(rows, end), end, np.zeros(0, np.int64)):
                own = found.samples[found.began != NO_TIME]
                lengths = (own["lasts"] + _VERDICT_MINUTES) * MINUTE
                spans.append(np.column_stack([own["time"], own["time"] + lengths]))
        starts, stops = np.sort(np.concatenate(spans), axis=0).T
        self._compared_until, is_apart = int(stops[-1]), starts[1:] > stops[:-1]
        return np.column_stack(
            [starts[np.append(True, is_apart)], stops[np.append(is_apart, True)]]
        )

    def _plan_ticks(self, times: Integers, roles: Integers) -> None:
        returns = times[roles & AFTER_GAP > 0]
        silences = times[roles & BEFORE_GAP > 0, None] + self._silences
        ticks = (
            # So that an incident lapses before its stream comes back.
            returns[np.diff(returns // self._step, prepend=-LATEST) > 0] - 1,
            -(-silences.ravel() // SECOND) * SECOND,
        )
        self._ticks = np.unique(np.concatenate([*ticks, np.array(self._ticks, np.int64)])).tolist()

    def _next_tick(self) -> int:
        if self._db.total_changes > self._changes:
            (due,) = self._db.execute(_NEXT_DUE).fetchone()
            self._due, self._changes = LATEST if due is None else due, self._db.total_changes
        planned = self._ticks[0] if self._ticks else LATEST
        # Before the first point there is nothing for a window to mute.
        edge = self._tracker.schedule.at(self._now).end if self._now else LATEST
        due = self._due if self._due > self._ticked else self._ticked + SECOND
        return max(min(planned, due, edge), self._now)

    def _go_to(self, now: int, rows: Rows, heard: Integers, first: int) -> int:
        """The rows from `first` on arrive, as far as that time. Returns the first that has not."""
        times, before = rows.records["timestamp"], self._now
        self._now = max(now, before)
        if (stop := int(times.searchsorted(self._now, "right"))) <= first:
            return first
        order = first + rows.records["key"][first:stop].argsort(kind="stable")
        own = rows.take(order)
        self._tracker.scored(self._db, _batch(own, max(int(times[stop - 1]), before)))
        # The points that were thinned out must not pass for silence.
        has_value = own.records["status"] != Status.MISSING.value
        owners = own.records["key"][has_value]
        self._tracker.roster.table["heard"][owners] = heard[order[has_value]]
        return stop

    def _tick(self) -> None:
        self._ticked = now = self._now
        while self._ticks and self._ticks[0] <= now:
            heapq.heappop(self._ticks)
        if begun := bisect_right(self._outages, (now, LATEST)):
            self._tracker.watchlist.since = min(self._outages[begun - 1][1], now)
        self._tracker.tick(self._db, now)

    def _note_pages(self) -> None:
        told: dict[tuple[int, str, bool], tuple[Incident | Report, list[int]]] = {}
        query = "SELECT receiver, queued, incident FROM fleet_outbox ORDER BY id"
        for queue, time, text in self._db.execute(query):
            record = orjson.loads(text)
            news = (Report if "suspects" in record else Incident).parse(record)
            if self.on_news:
                self.on_news(time, news)
            subject = news.group if isinstance(news, Report) else news
            for place in self._places[queue]:
                before = self._turns.pop((place, subject.id), None)
                if subject.ended is not None:
                    continue
                turns = self._turns[place, subject.id] = _turns(news, self._receivers[place])
                if time >= self._start and (before is None or turns > before):
                    told.setdefault((time, text, before is None), (news, []))[1].append(place)
                    self.receivers[place].pages += 1
        for (time, _, is_new), (news, places) in told.items():
            members = [one for one, _ in news.suspects] if isinstance(news, Report) else [news]
            self.pages.append(page := _page(time, news, members, is_new, places))
            if members and (lead := members[0]).reason == "shape":
                self.shape_pages.append(ShapePage(page, news, lead, self._table.get(lead.stream)))
            self.last_paged = time
        self._db.execute("DELETE FROM fleet_outbox")


def _batch(rows: Rows, arrived: int) -> ScoredBatch:
    """Each stream's rows must be together."""
    owners = rows.records["key"]
    offsets = np.concatenate([[0], (owners[1:] != owners[:-1]).nonzero()[0] + 1, [len(rows)]])
    return ScoredBatch(owners[offsets[:-1]].astype(np.int64), offsets, rows, arrived)


def _uncounted(receivers: Sequence[Receiver]) -> list[ReceiverCount]:
    has_tiers = any(receiver.min_severity == "critical" for receiver in receivers)
    return [
        ReceiverCount(
            name=f"{'webhook' if receiver.webhook else 'alertmanager'} #{number}",
            is_pager=receiver.min_severity == "critical" or not has_tiers,
            pages=0,
        )
        for number, receiver in enumerate(receivers, 1)
    ] or [ReceiverCount(name="any receiver", is_pager=True, pages=0)]


def _turns(news: Incident | Report, receiver: Receiver) -> int:
    """It rises with each worse turn that reaches a person. Alertmanager needs a new alert."""
    if receiver.alertmanager:
        return len(for_alertmanager([news], receiver, None, 0))
    return (news.group if isinstance(news, Report) else news).worsened


def _page(
    time: int, news: Incident | Report, members: list[Incident], is_new: bool, receivers: list[int]
) -> Page:
    return Page(
        time=format_time(time),
        status="open" if is_new else "worse",
        severity=news.group.severity if isinstance(news, Report) else news.severity(),
        cause=news.summary(),
        streams=[one.stream for one in members],
        receivers=receivers,
    )
