"""Streams that are unlike their peers. Times are in minutes."""

import sqlite3

import numpy as np
import pytest

from colonnade.service.alerting import incidents, outbox
from colonnade.service.alerting.rules import Rules, RulesError
from colonnade.service.alerting.tracker import Tracker, create_tables
from colonnade.service.live.ids import Ids, IdTable
from colonnade.service.live.log_events import Removal, ScoredBatch
from colonnade.service.store.history import Window
from colonnade.service.store.rows import Rows, places_in
from colonnade.service.types.points import NO_TIME
from colonnade.service.types.settings import Settings
from support.tracking import start_of

MINUTE = 60_000_000


def pod(number, name="p99"):
    return f'{name}{{job="api",pod="{number}"}}'


class Log:
    """Stands in for history."""

    def __init__(self):
        self.batches = []

    def between(self, keys, firsts, stops):
        rows = Rows.join(self.batches)
        owners, positions = places_in(keys, rows.records["key"]), rows.records["position"]
        own = np.flatnonzero(
            (owners >= 0) & (positions >= firsts[owners]) & (positions < stops[owners])
        )
        return rows.take(own[owners[own].argsort(kind="stable")])

    def during(self, keys, start, end):
        times = (rows := Rows.join(self.batches)).records["timestamp"]
        yield rows.where((times >= start) & (times < end) & np.isin(rows.records["key"], keys))


class Fleet:
    """`level(minutes, pods)` gives the values before noise, or NaN where a pod is not running."""

    def __init__(self, level, pods=20, minutes=60, step=0.25, noise=0.05, **settings):
        random, self.table = np.random.default_rng(0), IdTable()
        handles = self.table.add(Ids.of(map(pod, range(pods))))
        at = np.arange(0, minutes, step) + random.uniform(0, step, (pods, 1))
        values = level(at, np.arange(pods)[:, None]) * random.lognormal(0, noise, at.shape)
        columns = np.broadcast_arrays(handles[:, None], at, values)
        self.points = [column[~np.isnan(values)] for column in columns]
        self.db, self.log, self.now = sqlite3.connect(":memory:"), Log(), 0
        create_tables(self.db)
        self.settings, self.last_times = Settings(**settings), np.full(self.table.capacity, NO_TIME)
        self.positions = np.zeros(self.table.capacity, np.int64)
        rules = [{"match": "p99", "peers_across": ["pod"]}]
        self.rules = Rules(notify=[{"webhook": "http://localhost"}], rules=rules)
        self.restart()

    def restart(self, waiting=()):
        """Where tracking had come to, which may be before the end of the log."""
        self.tracker = Tracker(self.table, self.now, lambda: self.log)
        start = start_of(self.last_times[1:], self.positions[1:], self.settings)
        for batch in reversed(waiting):
            start.positions[batch.handles] = batch.rows.records["position"][batch.offsets[:-1]]
        self.tracker.resume(self.db, start, self.rules)
        self.tracker.use(self.db, self.rules, self.now)

    def commit(self, chosen):
        handles, at, values = (each[chosen] for each in self.points)
        rows = Rows.unscored(times := (at * MINUTE).astype(np.int64), values, None)
        own, firsts, counts = np.unique(handles, return_index=True, return_counts=True)
        rows.records["key"] = handles
        rows.records["position"] = np.arange(len(at)) + (self.positions[own] - firsts).repeat(
            counts
        )
        self.positions[own] += counts
        np.maximum.at(self.last_times, handles, times)
        self.now = int(times.max(initial=self.now))
        self.log.batches.append(rows)
        return ScoredBatch(own, np.append(firsts, len(at)), rows, self.now)

    def send(self, start=-np.inf, end=np.inf):
        at = self.points[1]
        self.tracker.scored(self.db, self.commit((at >= start) & (at < end)))
        return self

    def live(self, step=1.0):
        for start in np.arange(0, self.points[1].max() + step, step):
            self.send(start, start + step)
        return self

    def recorded(self):
        return incidents.page(self.db, None, None, Window(), None, 1000)[::-1]

    def named(self):
        return sorted(one.stream for one in self.recorded())

    def story(self):
        return sorted(
            (one.stream, one.started, one.ended, one.value, one.peak.time, one.highest_score)
            for one in self.recorded()
        )

    def queued(self):
        return list(outbox.peek(self.db, outbox.queue_of(self.rules.notify[0]), 100).values())


def faulty(factor=3.0, start=10, end=np.inf, bad=1, usual=1.0):
    def level(at, pods):
        return usual * np.where((pods < bad) & (at >= start) & (at < end), factor, 1)

    return level


def rollout(step, newer=1.0, cold=lambda age: 1):
    """Pods 20 to 39 replace the first 20, one at a time."""

    def level(at, pods):
        age = at - 10 - step * (pods % 20)
        new = np.where(age >= 0, newer * cold(age.clip(0)), np.nan)
        return np.where(pods >= 20, new, np.where(age < 1, 1, np.nan))

    return level


@pytest.mark.parametrize("pods", [4, 5, 20, 10_000])
def test_a_pod_that_is_bad_from_its_start_is_named_within_ten_minutes(pods):
    def level(at, numbers):
        return np.where(numbers == 2, np.where(at >= 3, 5, np.nan), 1)

    fleet = Fleet(level, pods, minutes=13, step=0.5).live()
    [told] = fleet.queued()
    assert (told.stream, told.kind, told.reason, told.peers) == (pod(2), "peer", "peer", pods)
    assert 3 <= told.started / MINUTE <= 4 and told.severity() == "critical"
    assert told.lower < told.expected == pytest.approx(1, rel=0.1) and told.upper < told.value
    assert f"unlike its {pods - 1:,} peers" in told.summary()


@pytest.mark.parametrize(
    ("level", "options", "bad"),
    [
        (faulty(0), {}, 1),
        (faulty(3, bad=5), {}, 5),
        (faulty(3, usual=-1), {}, 1),
        (faulty(5), {"noise": 0.2}, 1),
        (faulty(1e300), {}, 1),
        (lambda at, pods: 0.15 * (pods < 2) + 0 * at, {}, 2),
        (lambda at, pods: (pods == 0) * 3.0 + 0 * at, {"noise": 0, "pods": 4}, 1),
        (faulty(3, start=100), {"step": 5, "minutes": 140}, 1),
        (faulty(3, start=300), {"step": 60, "minutes": 700, "pods": 4}, 1),
        (lambda at, pods: faulty(3)(at, pods) * (2 + np.sin(at / 20)), {}, 1),
        (lambda at, pods: rollout(0.5)(at, pods) * np.where(pods == 20, 3, 1), {"pods": 40}, 0),
    ],
    ids=[
        *("idle", "a quarter", "negative", "noisy", "huge", "errors", "constant", "five minutes"),
        *("hourly", "in a swing", "in a rollout"),
    ],
)
def test_each_unlike_pod_is_told_once(level, options, bad):
    fleet = Fleet(level, **options).live(max(options.get("step", 1) / 4, 1))
    wanted = [*map(pod, range(bad))] or [pod(20)]
    assert fleet.named() == sorted(one.stream for one in fleet.queued()) == wanted


def rare_errors(at, pods):
    return np.random.default_rng(1).poisson(0.1, at.shape) / 100


@pytest.mark.parametrize(
    ("level", "options"),
    [
        (faulty(10, bad=20), {}),
        (faulty(10, start=100, bad=20), {"step": 5, "minutes": 200}),
        (faulty(1.3, start=0), {"noise": 0.01}),
        (faulty(1.3, start=0), {"pods": 4, "minutes": 600}),
        (faulty(5, end=15), {}),
        (lambda at, pods: 1 + (pods == 0) * (at > 10) * 9 * np.exp((10 - at) / 8), {}),
        (lambda at, pods: np.where(pods, 1, (0.2 + at / 300)), {"noise": 0.002}),
        (rollout(0.5, cold=lambda age: 1 + 4 * (age < 5)), {"pods": 40}),
        (rollout(2, newer=3), {"pods": 40, "minutes": 70}),
        (rollout(5, newer=0.3), {"pods": 40, "minutes": 130}),
        (faulty(3, bad=8), {}),
        (faulty(9), {"pods": 3}),
        (rare_errors, {"minutes": 5000, "step": 1}),
        (lambda at, pods: np.random.default_rng(2).lognormal(0, 0.3, pods.shape), {"pods": 2000}),
        (faulty(3), {"direction": "down"}),
        (faulty(3), {"min_change": 2.5}),
        (faulty(3), {"min_change": "250%"}),
        (faulty(3), {"min_duration": "1h"}),
        (faulty(3), {"min_duration": 240}),
        (faulty(1.7), {"sensitivity": "paging"}),
    ],
    ids=[
        *("a swing", "a swing at five minutes", "always bigger", "always bigger among four"),
        *("a flat warm-up", "a long warm-up", "memory that fills", "a rollout of cold pods"),
        *("a release that is bigger", "a slow one that is smaller", "two kinds", "three pods"),
        *("rare errors", "of many sizes", "direction", "min_change", "a share", "min_duration"),
        *("in points", "sensitivity"),
    ],
)
def test_these_open_nothing(level, options):
    assert Fleet(level, **options).send().named() == []


def twice(at, pods):
    first = faulty(3, 10, 40)(at, pods)
    return first * faulty(0.2, 70, 100, bad=2)(at, pods) * np.where(at < pods, np.nan, 1)


@pytest.mark.parametrize("step", [0.25, 1, 3])
def test_incidents_are_the_same_in_any_batches_and_after_any_restart(step):
    def fleet():
        return Fleet(twice, 8, minutes=130, step=step, min_duration="15m")

    whole = fleet().send()
    assert [one.resolution for one in whole.recorded()] == ["recovered"] * 3
    assert fleet().live(0.4).story() == fleet().live(7).story() == whole.story()

    for behind in (0, 5):  # Batches that the log has, and the tracker has not followed.
        restarted, waiting = fleet(), []
        for minute in range(140):
            at = restarted.points[1]
            waiting.append(restarted.commit((at >= minute) & (at < minute + 1)))
            restarted.tracker.committed()
            restarted.restart(waiting) if minute % 3 else restarted.tracker.rolled_back()
            if len(waiting) > behind:
                restarted.tracker.scored(restarted.db, waiting.pop(0))
        assert restarted.story() == whole.story()
        assert [one.id for one in restarted.queued() if not one.resolution] == [1, 2, 3]


def test_a_backfill_may_send_one_pod_after_another():
    def level(at, pods):
        return faulty(3, 30, 70)(at, 19 - pods)

    fleet = Fleet(level, minutes=200)
    for handle in np.unique(fleet.points[0]):
        fleet.tracker.scored(fleet.db, fleet.commit(fleet.points[0] == handle))
    assert fleet.story() == Fleet(level, minutes=200).send().story() != []
    assert fleet.queued() == []


@pytest.mark.parametrize("lag", [-9, 5, 14])
def test_a_pod_whose_points_come_late_or_early_is_compared_at_their_own_times(lag):
    def level(at, pods):
        return faulty(3, 20)(at, pods) * np.where(at % 20 < 10, 1, 10)

    fleet = Fleet(level)
    arrivals = fleet.points[1] + lag * (fleet.points[0] == fleet.points[0][0])
    for minute in range(-10, 60):
        batch = fleet.commit((arrivals >= minute) & (arrivals < minute + 1))
        fleet.tracker.scored(fleet.db, batch)
    assert fleet.named() == [pod(0)]


def test_marking_as_expected_holds_until_the_pod_is_much_farther_off():
    fleet = Fleet(lambda at, pods: faulty(2, 0)(at, pods) * faulty(2, 40)(at, pods)).send(0, 15)
    feedback = {"at": fleet.now, "expected": True, "note": None}
    fleet.tracker.give_feedback(fleet.db, 1, feedback, None)
    fleet.restart()
    assert len(fleet.send(15, 40).recorded()) == 1
    assert [one.resolution for one in fleet.send(40).recorded()] == ["expected", None]


def test_an_incident_ends_with_its_stream_its_peers_or_its_rule():
    deleted = Fleet(faulty(), 5).send(0, 30)
    deleted.tracker.removed(deleted.db, Removal([pod(0)], deleted.points[0][:1], deleted.now))
    alone = Fleet(lambda at, pods: np.where((pods > 1) & (at > 20), np.nan, faulty()(at, pods)))
    unruled = Fleet(faulty()).send(0, 30)
    unruled.tracker.use(unruled.db, Rules(), unruled.now)
    unruled.tracker.tick(unruled.db, unruled.now)
    ends = [one.resolution for own in (deleted, alone.live(), unruled) for one in own.recorded()]
    assert ends == ["removed", "no_data", "removed"]


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ({"peers_across": "pod"}, "must be a list"),
        ({"peers_across": ["pod*"]}, "is a pattern"),
        ({"peers_across": ["pod"], "drop_labels": ["pod"]}, "not dropped"),
    ],
)
def test_a_rule_that_could_find_no_peers_is_refused(rule, cause):
    with pytest.raises(RulesError, match=cause):
        Rules.parse({"rules": [rule]})
