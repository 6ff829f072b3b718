"""A backtest: history is read, scored and tracked a period at a time, all three at once."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import cache
from typing import TypeVar

import numpy as np

from colonnade.kernels.devices import choose_device
from colonnade.kernels.threads import core_count
from colonnade.service.alerting.incidents import format_time
from colonnade.service.alerting.peers.band import LEAST_PEERS
from colonnade.service.alerting.peers.sets import keys_of
from colonnade.service.alerting.rules import Rules
from colonnade.service.backtest.paging import Circumstances, OnNews, Paging
from colonnade.service.backtest.periods import Integers, Period
from colonnade.service.backtest.results import Attempt, Budget, DryRun, StreamCount, Tuning
from colonnade.service.backtest.scoring import CALL_POINTS, Scorer
from colonnade.service.backtest.shapes import ShapePage, add_last_alike
from colonnade.service.backtest.thinning import Thinned, Thinner
from colonnade.service.live.ids import IdTable
from colonnade.service.store.history import EARLIEST, LATEST
from colonnade.service.types.points import Scores
from colonnade.service.types.settings import Settings

T = TypeVar("T")
Progress = Callable[[str, float], None]  # Takes what is being tried, and the share that is done.

SENSITIVITIES: tuple[str | float, ...] = ("high", "normal", "low", 0.7, "paging", 0.9, 0.95, 0.99)
STREAMS_LISTED = 20


class Fleet(ABC):
    """Streams and their history. All go by their handles in `table`, which reading may add to."""

    table: IdTable
    circumstances = Circumstances()

    @abstractmethod
    def periods(self, points: int, threads: Executor) -> Iterator[Period]:
        """From the beginning, at each call."""

    def periods_of(self, handles: Integers, points: int, threads: Executor) -> Iterator[Period]:
        """Other streams' points may be left out."""
        return self.periods(points, threads)

    @abstractmethod
    def settings_of(self, handle: int) -> Settings:
        """Under the candidate rules. Streams that are set alike should share one object."""

    def present_settings_of(self, handle: int) -> Settings | None:
        """None unless the candidate rules would change them."""
        return None

    def ended_before(self, time: int) -> Integers:
        """Streams that are known to have no point from then on."""
        return np.zeros(0, np.int64)

    def not_simulated(self) -> list[str]:
        return []

    def notes(self) -> list[str]:
        return []


class Backtest:
    """History before `start` teaches, and is not counted."""

    def __init__(
        self,
        fleet: Fleet,
        rules: Rules,
        start: int,
        device: str,
        progress: Progress,
        on_news: OnNews | None = None,
    ) -> None:
        self._on_news = on_news
        self._fleet, self._rules, self._start, self._progress = fleet, rules, start, progress
        self._device = choose_device(device).device

    def run(self, budget: Budget | None = None) -> DryRun:
        fleet, tally = self._fleet, _Tally(self._start)
        paging = self._go_through("the rules", fleet.settings_of, tally)
        start, end = max(tally.first, self._start), max(tally.last, paging.last_paged)
        counts, changed = tally.counts(fleet)
        counts.sort(key=lambda one: (-one.alerts_after, -one.alerts_before, one.stream))
        return DryRun(
            streams=len(fleet.table),
            changed_streams=changed,
            points=tally.points,
            alerts_before=sum(one.alerts_before for one in counts),
            alerts_after=sum(one.alerts_after for one in counts),
            not_simulated=fleet.not_simulated(),
            noisiest=counts[:STREAMS_LISTED],
            start=format_time(start) if tally.points else None,
            end=format_time(end) if tally.points else None,
            device=self._device,
            receivers=paging.receivers,
            pages=paging.pages,
            tuning=self._tune(budget.allowed(end - start)) if budget and tally.points else None,
            notes=fleet.notes() + _too_few_peers(self._rules, fleet.table),
        )

    def _tune(self, allowed: int) -> Tuning:
        """Pages need not fall as the threshold rises, so each is tried until it is over."""
        attempts = []
        for sensitivity in SENSITIVITIES:
            settings_of = _with_sensitivity(self._fleet.settings_of, sensitivity)
            paging = self._go_through(f"sensitivity {sensitivity}", settings_of, None, allowed)
            if paging.busiest() <= allowed:
                attempts.append(Attempt(sensitivity=sensitivity, pages=paging.busiest()))
                return Tuning(allowed=allowed, attempts=attempts, pages=paging.pages)
            attempts.append(Attempt(sensitivity=sensitivity, pages=None))
        return Tuning(allowed=allowed, attempts=attempts, pages=[])

    def _go_through(
        self,
        name: str,
        settings_of: Callable[[int], Settings],
        tally: "_Tally | None",
        most_pages: int = LATEST,
    ) -> Paging:
        fleet = self._fleet
        paging = Paging(self._rules, fleet.table, settings_of, fleet.circumstances, self._start)
        paging.on_news = self._on_news
        self._progress(name, 0.0)
        with closing(ahead(self._scored(settings_of, tally))) as scored:
            for thinned, end, progress in scored:
                paging.follow(thinned, end)
                self._progress(name, progress)
                if paging.busiest() > most_pages:
                    return paging
        if paging.shape_pages:
            self._add_last_alike(paging.shape_pages)
        return paging

    def _add_last_alike(self, pages: list[ShapePage]) -> None:
        handles = np.unique([one.handle for one in pages])
        with ThreadPoolExecutor(core_count(), "colonnade-read") as threads:
            add_last_alike(pages, self._fleet.periods_of(handles, CALL_POINTS["cpu"], threads))

    def _scored(
        self, settings_of: Callable[[int], Settings], tally: "_Tally | None"
    ) -> Iterator[tuple[list[Thinned], int, float]]:
        fleet, thinner = self._fleet, Thinner(self._rules)
        with ExitStack() as stack:
            candidate, present = (
                stack.enter_context(closing(Scorer(self._device, each)))
                for each in (settings_of, fleet.present_settings_of)
            )
            threads = stack.enter_context(ThreadPoolExecutor(core_count(), "colonnade-read"))
            periods = fleet.periods(CALL_POINTS[self._device], threads)
            for period in stack.enter_context(closing(ahead(periods))):
                thinner.enrol(period.handles, fleet.table)
                thinned = []
                for own, scores in candidate.score(period):
                    thinned.append(thinner.thin(own, scores))
                    if tally:
                        tally.add_alerts(tally.after, own, scores)
                if tally:
                    tally.add_points(period)
                    for own, scores in present.score(period):
                        tally.add_alerts(tally.before, own, scores)
                for scorer in (candidate, present):
                    scorer.release(fleet.ended_before(period.end))
                yield thinned, period.end, period.progress


class _Tally:
    def __init__(self, start: int) -> None:
        self.points, self.first, self.last = 0, LATEST, EARLIEST
        self.before: list[Integers] = []  # These two hold a stream's handle for each alert.
        self.after: list[Integers] = []
        self._start = start

    def add_points(self, period: Period) -> None:
        if len(times := period.times):
            self.points += int(np.count_nonzero(times >= self._start))
            self.first = min(self.first, int(times[period.offsets[:-1]].min()))
            self.last = max(self.last, int(times[period.offsets[1:] - 1].max()))

    def add_alerts(self, alerts: list[Integers], period: Period, scores: Scores) -> None:
        rows = np.flatnonzero(scores.is_anomaly)
        rows = rows[period.times[rows] >= self._start]
        alerts.append(period.handles[period.offsets.searchsorted(rows, "right") - 1])

    def counts(self, fleet: Fleet) -> tuple[list[StreamCount], int]:
        """Of the streams that have alerts; and how many streams the rules change."""
        before, after = (
            np.bincount(np.concatenate([[0], *alerts]), minlength=fleet.table.capacity).tolist()
            for alerts in (self.before, self.after)
        )
        counts, changed = [], 0
        for handle in fleet.table.handles().tolist():
            present = fleet.present_settings_of(handle)
            then = 0 if fleet.settings_of(handle).mute else after[handle]
            now = then if present is None else 0 if present.mute else before[handle]
            changed += present is not None
            if now or then:
                stream = fleet.table.name(handle)
                counts.append(StreamCount(stream=stream, alerts_before=now, alerts_after=then))
        return counts, changed


def _too_few_peers(rules: Rules, table: IdTable) -> list[str]:
    """One label that `peers_across` lacks leaves each stream in a set of its own."""
    streams = table.ids(table.handles()).tolist() if rules.has_peers else []
    sizes = Counter(keys := keys_of(rules, streams))
    used = {label for key in sizes if key for label in key[0]}
    notes = [
        f"rules #{number} compares nothing: none of its streams has a label of its `peers_across`"
        for number, rule in enumerate(rules.rules, 1)
        if rule.peers_across and used.isdisjoint(rule.peers_across)
    ]
    pairs = zip(streams, keys, strict=True)
    if few := [stream for stream, key in pairs if key and sizes[key] < LEAST_PEERS]:
        notes.append(
            f"{len(few):,} of the streams, such as {min(few)}, have too few peers to be compared. "
            f"It takes {LEAST_PEERS}, and `peers_across` must name every label in which they differ"
        )
    return notes


def _with_sensitivity(
    settings_of: Callable[[int], Settings], sensitivity: str | float
) -> Callable[[int], Settings]:
    shared = cache(lambda settings: Settings.changed(settings, {"sensitivity": sensitivity}))
    return cache(lambda handle: shared(settings_of(handle)))


def ahead(items: Iterator[T]) -> Generator[T, None, None]:
    """Another thread makes the next item while the caller has this one."""
    with ThreadPoolExecutor(1, "colonnade-backtest") as thread:
        try:
            coming = thread.submit(next, items, None)
            while (item := coming.result()) is not None:
                coming = thread.submit(next, items, None)
                yield item
        finally:
            if isinstance(items, Generator):
                thread.submit(items.close).result()
