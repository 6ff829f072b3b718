import math
import sqlite3

import numpy as np
import pytest

from colonnade.service.alerting.rules import Rules
from colonnade.service.inputs.prometheus import series as series_module
from colonnade.service.inputs.prometheus.router import Router
from colonnade.service.inputs.prometheus.series import SCHEMA, SeriesLog, SeriesTable
from colonnade.service.inputs.prometheus.wire import read_request
from colonnade.service.store import format_2
from support.remote_write import STALE, body, series

NOW = 1_700_000_000_000


class Receiver:
    """The conversion alone, with its log in memory. Times are in seconds."""

    def __init__(self, **rule):
        self.router = Router(Rules.model_validate({"rules": [rule]}))
        self.connection = sqlite3.connect(":memory:")
        self.connection.executescript(";".join(SCHEMA))
        self.now = NOW
        self.restart()

    def restart(self):
        self.log, self.table = SeriesLog(), SeriesTable()
        self.table.update(self.log.compact(self.connection, NOW))

    def send(self, *samples, name="x_total", commit=True):
        messages = [series({"__name__": name, "pod": p}, (1000 * t, v)) for p, t, v in samples]
        request = read_request(body(*messages), 1 << 20, 1 << 20)
        self.now += 1
        made = self.table.convert([sorted_out := self.router.sort_out(request, NOW)], self.now)
        self.ended = sorted_out.ids.take(made.ended)
        if commit:
            self.log.append(self.connection, made.changed, NOW)
            self.table.update(made.changed)
        seconds, values = made.timestamps // 10**6, made.values
        return list(zip(seconds.tolist(), values.tolist(), strict=True))

    def gauges(self, *samples):
        return self.send(*samples, name="x")


def test_a_gauge_is_passed_on():
    assert Receiver().gauges(("a", 10, 5.0), ("a", 20, 3.0)) == [(10, 5.0), (20, 3.0)]


def test_a_counter_becomes_its_rate_across_a_reset():
    sent = [("a", 10, 100.0), ("a", 20, 150.0), ("a", 40, 170.0), ("a", 50, 30.0)]
    assert Receiver().send(*sent) == [(20, 5.0), (40, 1.0), (50, 3.0)]


def test_a_rule_overrides_the_suffix():
    assert Receiver(counter=False).send(("a", 10, 7.0)) == [(10, 7.0)]
    assert Receiver(counter=True).gauges(("a", 10, 0.0), ("a", 20, 10.0)) == [(20, 1.0)]


def test_a_failed_write_gives_the_same_rate_when_retried():
    receiver = Receiver()
    receiver.send(("a", 10, 100.0))
    assert receiver.send(("a", 20, 150.0), commit=False) == [(20, 5.0)]
    assert receiver.send(("a", 20, 150.0)) == [(20, 5.0)]


def test_an_old_sample_is_not_taken_for_a_reset():
    receiver = Receiver()
    receiver.send(("a", 10, 100.0), ("a", 20, 150.0))
    assert receiver.send(("a", 10, 100.0), ("a", 20, 150.0)) == []
    assert receiver.send(("a", 30, 160.0)) == [(30, 1.0)]


def test_a_stale_marker_ends_the_series_and_is_never_scored():
    receiver = Receiver()
    receiver.send(("a", 10, 100.0), ("b", 10, 100.0))
    assert receiver.send(("a", 20, STALE)) == []
    assert receiver.ended.tolist() == ['x_total{pod="a"}']
    assert receiver.send(("a", 900, 500.0), ("a", 910, 520.0)) == [(910, 2.0)]


@pytest.mark.parametrize(("sample", "rate"), [(160.0, 2.0), (30.0, 1.0)])
def test_a_rate_reaches_over_a_failed_scrape(sample, rate):
    receiver = Receiver()
    receiver.send(("a", 10, 100.0), ("a", 20, STALE), ("a", 30, STALE))
    receiver.restart()
    assert receiver.send(("a", 40, sample), ("a", 50, sample)) == [(40, rate), (50, 0.0)]


def test_an_ordinary_nan_is_a_missing_point():
    [(time, value)] = Receiver().gauges(("a", 10, math.nan))
    assert time == 10 and math.isnan(value)


@pytest.mark.parametrize(("merge", "value"), [(None, 2.0), ("sum", 4.0), ("max", 3.0)])
def test_merged_series_give_one_point_a_scrape(merge, value):
    receiver = Receiver(drop_labels=["pod"], merge=merge)
    points = []
    for time in range(0, 60, 15):
        points += receiver.gauges(("a", time, 1.0)) + receiver.gauges(("b", time + 7, 3.0))
    assert points == [(15, value), (30, value), (45, value)]


def test_series_sampled_at_one_instant_all_count():
    receiver = Receiver(drop_labels=["pod"], merge="sum")
    sent = [(pod, time, float(time)) for pod in "abc" for time in (10, 20, 30)]
    assert receiver.gauges(*sent) == [(20, 60.0), (30, 90.0)]


@pytest.mark.parametrize("marker", [True, False])
def test_a_merged_stream_outlives_its_pod(marker):
    receiver = Receiver(drop_labels=["pod"])
    old = [("old", time, 1e6 + 2.0 * time) for time in range(0, 100, 10)]
    new = [("new", time, 2.0 * (time - 73)) for time in range(73, 200, 10)]
    sent = sorted(old + new + [("old", 100, STALE)] * marker, key=lambda sample: sample[1])
    points = []
    for sample in sent:
        points += receiver.send(sample)
        assert receiver.ended.tolist() == []
    times, values = np.array(points).T
    assert set(values) == {2.0}
    assert times[-1] == 193 and np.diff(times).min() == 10
    assert np.diff(times).max() == (13 if marker else 33)


def summed(pods, stop, change):
    """Pods at 1.0 every ten seconds. `change` gives another sample, or None for no sample."""
    receiver = Receiver(drop_labels=["pod"], merge="sum")
    sent = [(str(pod), t, change(pod, t)) for t in range(0, stop, 10) for pod in range(pods)]
    return dict(receiver.gauges(*(sample for sample in sent if sample[2] is not None)))


def test_a_sum_does_not_dip_at_a_failed_scrape():
    points = summed(2, 110, lambda pod, time: STALE if (pod, time) == (1, 50) else 1.0)
    assert points == dict.fromkeys([10, 20, 30, 40, 80, 90, 100], 2.0)


@pytest.mark.parametrize(("pods", "delay"), [(2, 30), (30, 0)])
def test_a_sum_shows_a_lost_member_once_it_has_settled(pods, delay):
    points = summed(pods, 100, lambda pod, t: 1.0 if pod or t < 50 else STALE if t == 50 else None)
    assert min(time for time, value in points.items() if value == pods - 1) == 50 + delay


@pytest.mark.parametrize("pods", [2, 20])
@pytest.mark.parametrize("away", [1, 3])
def test_a_flapping_member_neither_thins_a_sum_nor_shakes_it(pods, away):
    def change(pod, time):
        phase = time // 10 % (away + 1)
        if pod == 1 and time >= 50 and phase:
            return STALE if phase == 1 else None
        return 9.0 if time >= 800 else 1.0

    points = summed(pods, 810, change)
    assert points.pop(800) == 9 * pods and set(points.values()) == {pods} and len(points) >= 75


def test_a_flapping_member_that_stays_away_leaves_the_sum():
    markers = {50: STALE, 70: STALE}
    points = summed(
        20, 200, lambda pod, t: markers.get(t, 1.0 if t < 70 else None) if not pod else 1.0
    )
    assert [value for time, value in points.items() if time > 110] == [19] * 8


def as_if_upgraded(receiver):
    records = receiver.log.compact(receiver.connection, 0).series
    old = records.view(np.uint8).reshape(2, -1)[:, :83].tobytes()
    receiver.connection.execute("UPDATE fleet_series SET records = ?", [old])
    format_2.widen_series(receiver.connection)
    receiver.restart()


def test_a_sum_does_not_dip_when_a_member_is_behind_after_an_upgrade():
    receiver = Receiver(drop_labels=["pod"], merge="sum")
    receiver.gauges(*[(pod, time, 1.0) for time in (10, 20) for pod in "ab"])
    as_if_upgraded(receiver)
    assert receiver.gauges(("a", 60, 1.0)) == [(60, 2.0)]


def test_series_that_format_2_stored_go_on():
    receiver = Receiver()
    receiver.send(("a", 10, 100.0), ("b", 10, 0.0))
    as_if_upgraded(receiver)
    assert sorted(receiver.send(("a", 20, 150.0), ("b", 20, 10.0))) == [(20, 1.0), (20, 5.0)]


@pytest.mark.parametrize("gap", [-20, 0, 15])
def test_a_sum_of_rates_is_level_through_a_rollout(gap):
    def pod(name, start, stop):
        samples = [(name, time, 2.0 * (time - start)) for time in range(start + 3, stop, 10)]
        return [*samples, (name, stop + 10, STALE)]

    sent = pod("kept", 0, 400) + pod("old", 4, 100) + pod("new", 100 + gap, 400)
    points = Receiver(drop_labels=["pod"], merge="sum").send(*sorted(sent, key=lambda s: s[1]))
    assert {value for _, value in points} == {4.0} and len(points) >= 30


def test_a_silent_member_whose_load_nobody_takes_leaves_the_sum_after_five_minutes():
    points = summed(2, 400, lambda pod, time: 1.0 if not pod or time <= 50 else None)
    assert points == {time: 2.0 if time <= 350 else 1.0 for time in range(10, 400, 10)}


def sharing(lives, seconds=1200):
    """Counters of pods that share 120 requests a second, each scraped every 15 s while it lives."""
    clock = np.arange(seconds)
    is_up = np.array([(start <= clock) & (clock < stop) for start, stop in lives])
    totals = np.cumsum(is_up * 120 / is_up.sum(axis=0), axis=1)
    sent = [
        (str(pod), time, totals[pod, time])
        for pod, (start, stop) in enumerate(lives)
        for time in range(start + 1 + pod % 3, min(stop, seconds), 15)
    ]
    return sorted(sent, key=lambda sample: sample[1])


ROLLOUTS = {
    name: [*((0, at) for at in ends), *((at + gap, 1200) for at in ends)]
    for name, gap in (("new first", -45), ("old first", 45))
    for ends in [(304, 424, 544)]
} | {"shrinking": [(0, 304), (0, 1200), (0, 1200)]}


@pytest.mark.parametrize("size", [1, 1000])
@pytest.mark.parametrize("is_history", [False, True])
@pytest.mark.parametrize("rollout", ROLLOUTS)
def test_a_sum_of_rates_is_level_through_a_rollout_without_markers(rollout, is_history, size):
    receiver, sent = Receiver(drop_labels=["pod"], merge="sum"), sharing(ROLLOUTS[rollout])
    if is_history:
        receiver.send(*[("live", time, float(time)) for time in (90_000, 90_015, 90_030)])
    points = stored_points(receiver, sent, range(len(sent)), size)
    values = np.array([value for time, value in points.items() if time > 60])
    # Pods are sampled at different moments, so one point at each change may be a little off.
    assert len(values) >= 55 and np.count_nonzero(abs(values - 120) > 6) <= 3
    assert np.diff([*points]).max() <= 105


@pytest.mark.parametrize("is_history", [False, True])
@pytest.mark.parametrize("pod", "012")
def test_a_sum_does_not_dip_at_a_missed_scrape_without_a_marker(pod, is_history):
    receiver = Receiver(drop_labels=["pod"], merge="sum")
    if is_history:
        receiver.send(*[("live", time, float(time)) for time in (90_000, 90_015, 90_030)])
    sent = [one for one in sharing([(0, 600)] * 3, 600) if one[0] != pod or one[1] // 15 != 20]
    points = stored_points(receiver, sent, range(len(sent)), 1)
    values = [value for time, value in points.items() if time > 60]
    assert set(values) == {120} and len(values) >= 35


def test_a_replaced_member_stays_out_when_the_sum_falls_after_a_restart():
    receiver = Receiver(drop_labels=["pod"], merge="sum")
    receiver.gauges(*[(pod, time, 1.0) for time in range(0, 50, 10) for pod in "ab"])
    assert receiver.gauges(*[("a", time, 2.0) for time in range(50, 90, 10)])[-1] == (80, 2.0)
    receiver.restart()
    assert receiver.gauges(("a", 90, 1.0)) == [(90, 1.0)]
    assert receiver.gauges(("a", 100, 1.0), ("b", 100, 3.0)) == [(100, 4.0)]


def test_a_member_that_always_runs_behind_counts_when_the_sum_rises():
    receiver, points = Receiver(drop_labels=["pod"], merge="sum"), []
    for time in range(100, 400, 10):
        points += receiver.gauges(("a", time, 1.0 if time < 300 else 2.0))
        points += receiver.gauges(("b", time - 60, 1.0))
    assert points[-11:] == [(290, 2.0), *((time, 3.0) for time in range(300, 400, 10))]


@pytest.mark.parametrize("rule", [{}, {"drop_labels": ["pod"], "merge": "sum"}])
def test_restarts_and_retries_change_no_point(rule, monkeypatch):
    monkeypatch.setattr(series_module, "LOG_RECORDS", 5)
    random = np.random.default_rng(0)
    steady, troubled = Receiver(**rule), Receiver(**rule)
    total = 0
    for time in range(200):
        pods = random.choice(list("abcde"), 2, replace=False)
        sent = [(pod, time, STALE if random.random() < 0.05 else random.random()) for pod in pods]
        points = steady.send(*sent)
        total += len(points)
        troubled.send(*sent, commit=False)
        assert troubled.send(*sent) == points
        if random.random() < 0.2:
            troubled.restart()
        assert troubled.send(*sent) == []
    assert total > 20
    assert steady.connection.execute("SELECT count(*) FROM fleet_series").fetchone()[0] < 12


def test_a_removed_stream_starts_afresh():
    receiver = Receiver()
    for time in (100, 110, 200):
        receiver.send(("a", time, 1.0), ("b", time, 1.0))
    removed = ['x_total{pod="a"}']
    receiver.log.erase(receiver.connection, receiver.table.members(removed), NOW)
    receiver.table.remove(removed)
    for _ in range(2):
        assert list(map(len, receiver.table.members(removed))) == [0, 0]
        assert receiver.send(("a", 210, 21.0), ("b", 210, 11.0), commit=False) == [(210, 1.0)]
        receiver.restart()


STEPS = np.arange(300)
RATES = 5.0 + STEPS // 100 * 20  # From the sample before.
TOTALS = np.cumsum(10 * RATES)
ARRIVALS = {
    "jitter": 10 * STEPS + np.random.default_rng(0).uniform(0, 30, 300),
    "lagging sender": 10 * STEPS + 60 * (STEPS % 2),
    "outage": np.where((STEPS > 50) & (STEPS < 250), 2600 + STEPS / 2, 10 * STEPS),
    "backfill": np.where(STEPS < 280, 3000 + STEPS, STEPS),
    "newest part first": STEPS - 100 * (STEPS // 20),
    "shuffled parts": STEPS + 1000 * np.random.default_rng(0).permutation(15).repeat(20),
}


def stored_points(receiver, samples, arrivals, size, name="x_total"):
    """By time. The first point for a time stays, as in a stream."""
    order, points = np.argsort(arrivals, kind="stable"), {}
    for number, first in enumerate(range(0, len(order), size)):
        sent = [samples[row] for row in order[first : first + size]]
        points = dict(receiver.send(*sent, name=name)) | points
        if number % 7 == 0:
            receiver.restart()
    return dict(sorted(points.items()))


@pytest.mark.parametrize("size", [1, 5])
@pytest.mark.parametrize("disorder", ARRIVALS)
def test_a_counter_gets_its_rates_in_any_order(disorder, size):
    samples = [("a", 1000 + 10 * step, TOTALS[step]) for step in STEPS]
    points = stored_points(Receiver(), samples, ARRIVALS[disorder], size)
    assert list(points) == [time for _, time, _ in samples[1:]]
    # A sample that overtook others has the mean rate since the last that had come.
    rates = np.array([*points.values()])
    assert rates.min() >= 5 and rates.max() <= 45
    assert np.count_nonzero(rates != RATES[1:]) <= (15 if disorder == "shuffled parts" else 5)


def test_late_samples_keep_their_rates_across_a_restart_of_the_counter():
    totals = np.where(STEPS < 150, 1e6 + 50 * STEPS, 50 * (STEPS - 149))
    samples = [("a", 1000 + 10 * step, totals[step]) for step in STEPS]
    points = stored_points(Receiver(), samples, ARRIVALS["outage"], 1)
    del points[3500]  # The first after the outage, which cannot know when the restart was.
    assert set(points.values()) == {5.0} and len(points) == 298


def test_a_counter_passes_an_early_timestamp_with_no_spike():
    samples = [("a", 10 * step + 545 * (step == 20), 50.0 * step) for step in range(100)]
    points = stored_points(Receiver(), samples, range(100), 1)
    del points[745]
    assert list(points.values()) == pytest.approx([5.0] * 98)


def test_series_in_order_keep_no_samples():
    receiver = Receiver()
    for time in range(100, 200, 10):
        receiver.send(("a", time, float(time)))
    assert not len(receiver.table.members(['x_total{pod="a"}']).kept)


@pytest.mark.parametrize("name", ["x", "x_total"])
@pytest.mark.parametrize("disorder", ["jitter", "outage", "backfill"])
def test_merged_series_get_their_sums_in_any_order(disorder, name):
    own = TOTALS if name == "x_total" else RATES
    samples = [(str(pod), 1000 + 10 * step + pod, own[step]) for step in STEPS for pod in range(3)]
    arrivals = ARRIVALS[disorder].repeat(3)
    if disorder == "jitter":
        arrivals = 10 * STEPS.repeat(3) + np.random.default_rng(0).uniform(0, 30, 900)
    points = stored_points(Receiver(drop_labels=["pod"], merge="sum"), samples, arrivals, 6, name)
    right = [value == 3 * RATES[(time - 1000) // 10] for time, value in points.items()]
    assert 294 <= len(points) <= 303 and right.count(False) <= 8
    assert min(points.values()) >= 15


def test_the_history_of_pods_that_are_gone_reaches_their_merged_stream():
    receiver = Receiver(drop_labels=["pod"], merge="sum")
    receiver.gauges(*[(pod, time, 1.0) for pod in "ab" for time in (90_000, 90_010)])
    old = [(f"old{pod}", time + pod, 2.0) for time in range(0, 1000, 10) for pod in range(3)]
    points = stored_points(receiver, old, range(300), 30, "x")
    assert len(points) == 99 and set(points.values()) == {6.0}
