"""The life of an incident, on made-up scores. Times are in minutes."""

import sqlite3

import numpy as np
import pytest

from colonnade.service.alerting import groups, incidents, outbox
from colonnade.service.alerting.documents import IncidentDocument
from colonnade.service.alerting.rules import Rules
from colonnade.service.alerting.tracker import Tracker, create_tables
from colonnade.service.live.ids import Ids, IdTable
from colonnade.service.live.log_events import Configured, Ended, Removal, ScoredBatch
from colonnade.service.store.history import Window
from colonnade.service.store.rows import Rows
from colonnade.service.types.points import (
    ACCEPTED,
    HOLDING,
    NO_TIME,
    REASONS,
    SUPPRESSED,
    Fields,
    Status,
)
from colonnade.service.types.settings import Settings
from support.tracking import start_of

MINUTE = 60_000_000
FLAGS = {"-": HOLDING, "=": ACCEPTED, "s": SUPPRESSED}


class Watch:
    def __init__(self, step=1, **rule):
        self.db = sqlite3.connect(":memory:")
        create_tables(self.db)
        self.settings, self.minute, self.step = Settings(), 0, step
        self.last_time = NO_TIME
        self.rules = Rules(notify=[{"webhook": "http://localhost"}], rules=[rule])
        self.restart()

    def restart(self):
        table, now = IdTable(), self.minute * MINUTE
        self.handles, self.tracker = table.add(Ids.of(["cpu"])), Tracker(table, now, None)
        self.tracker.resume(
            self.db, start_of([self.last_time], [self.minute], self.settings), self.rules
        )
        self.tracker.use(self.db, self.rules, now)

    def mute(self, is_muted=True):
        self.settings = Settings(mute=is_muted)
        self.tracker.follow(self.db, Configured(self.handles, self.handles, [self.settings]))

    def feed(self, pattern, late=0, fields=None, values=9.0, expected=2.0, scores=0.6):
        """A point a step: `!` alerts, `~` is still in trouble, and `s` too but suppressed.

        `-` is calm within the hold-off, `.` after it, and `=` accepted. `?` is missing.
        """
        marks = np.array(list(pattern))
        times = (self.minute + self.step * np.arange(len(marks))) * MINUTE
        rows = Rows.unscored(times, np.zeros(len(marks)) + values, fields)
        records = rows.records
        records["is_anomaly"], records["ongoing"] = marks == "!", np.isin(marks, [*"!~s"])
        records["status"][marks == "?"] = Status.MISSING
        records["flags"] = [FLAGS.get(mark, 0) for mark in pattern]
        records["reason"], records["anomaly_score"] = REASONS.index("spike"), scores
        records["expected"] = expected
        rows.entries["contribution"] = rows.entries["value"]
        self.minute, self.last_time = self.minute + self.step * len(marks), int(times[-1])
        now = self.last_time + late * MINUTE
        batch = ScoredBatch(self.handles, np.array([0, len(marks)]), rows, now)
        self.tracker.scored(self.db, batch)

    def feed_late(self, minute, pattern, values=9.0):
        """From that minute on, and arriving now."""
        marks = np.array(list(pattern))
        times = (minute + self.step * np.arange(len(marks))) * MINUTE
        rows = Rows.unscored(times, np.zeros(len(marks)) + values, None)
        records = rows.records
        records["is_anomaly"], records["ongoing"] = marks == "!", np.isin(marks, [*"!~"])
        records["status"], records["expected"] = Status.OUT_OF_ORDER, 2.0
        records["reason"], records["anomaly_score"] = REASONS.index("spike"), 0.6
        batch = ScoredBatch(self.handles, np.array([0, len(marks)]), rows, self.last_time)
        self.tracker.scored(self.db, batch)

    def live(self, pattern):
        for mark in pattern:
            self.feed(mark)
            self.wait(0)

    def wait(self, minutes):
        self.minute += minutes
        self.tracker.tick(self.db, (self.minute - 1) * MINUTE)

    def queued(self):
        return list(outbox.peek(self.db, outbox.queue_of(self.rules.notify[0]), 100).values())

    def told(self):
        return [(one.id, one.resolution or "open") for one in self.queued()]

    def recorded(self):
        return incidents.page(self.db, None, None, Window(), None, 100)[::-1]


def test_alerts_close_in_time_are_one_incident():
    watch = Watch()
    watch.live("..!.....!.........!" + "." * 10)
    assert watch.told() == [(1, "open")]
    watch.live(".!")
    assert watch.told() == [(1, "open"), (1, "recovered"), (2, "open")]
    first = watch.recorded()[0]
    assert (first.started, first.ended, first.alerts) == (2 * MINUTE, 19 * MINUTE, 3)


def test_an_incident_stays_open_while_the_trouble_lasts():
    watch = Watch()
    watch.live("!" + "~" * 180 + "!" + "." * 11)
    assert watch.told() == [(1, "open"), (1, "recovered")]


def test_missing_points_are_not_a_recovery():
    watch = Watch()
    watch.live("!" + "?" * 30 + "~")
    assert watch.told() == [(1, "open")]


@pytest.mark.parametrize("rule", [{}, {"resolve_after": "20m"}])
@pytest.mark.parametrize("size", [1, 7])
def test_batching_and_restarts_change_no_incident(size, rule):
    rng = np.random.default_rng(0)
    parts = ["!", "~", "s", "?", "-", "!~~~", "=", "-" * 12, "." * 4, "." * 12]
    pattern = "".join(rng.choice(parts, 150))
    numbers = rng.uniform(0, 1, (3, len(pattern))) * [[20], [3], [0.9]]
    whole, pieces = Watch(**rule), Watch(**rule)
    whole.feed(pattern, 1000, None, *numbers)
    for start in range(0, len(pattern), size):
        part, late = slice(start, start + size), 1000 + max(len(pattern) - start - size, 0)
        pieces.feed(pattern[part], late, None, *numbers[:, part])
        if rng.random() < 0.2:
            pieces.restart()
    assert {one.resolution for one in whole.recorded()} >= {"recovered", "accepted"}
    assert pieces.recorded() == whole.recorded()
    ended = [[one.latest for one in each.recorded() if one.ended] for each in (pieces, whole)]
    assert ended[0] == ended[1]


@pytest.mark.parametrize("step", [1, 60, 1440])
def test_live_points_and_history_give_the_same_incidents_at_any_cadence(step):
    pattern = "..!~~" + "-" * 11 + "~~" + "-" * 12 + "..!~?~=" + "." * 12 + "!" + "-" * 3 + "." * 12
    live, history = Watch(step), Watch(step)
    live.live(pattern)
    history.feed(pattern)
    for watch in (live, history):
        spans = [(one.started, one.ended, one.resolution) for one in watch.recorded()]
        rows = [(2, 18, "recovered"), (32, 36, "accepted"), (49, 50, "recovered")]
        assert spans == [(a * step * MINUTE, b * step * MINUTE, how) for a, b, how in rows]


def test_a_resolved_incident_quotes_its_own_last_value():
    watch = Watch()
    watch.feed("!~" + "." * 2000, values=[9, 8, 2.5, *[3] * 1998, 77])
    (incident,) = map(watch.tracker.current, watch.recorded())
    assert (incident.latest.time, incident.latest.value) == (incident.ended, 2.5)
    assert incident.summary().endswith("9 where about 2 was expected; last value 2.5")


def test_a_lasting_change_is_not_called_a_recovery():
    watch = Watch()
    watch.live("!~~=")
    assert watch.told() == [(1, "open"), (1, "accepted")]
    assert "accepted as the new normal" in watch.queued()[1].summary()
    assert groups.read(watch.db, 1)[0].accepted == 1


def test_a_drop_is_measured_from_where_the_stream_would_have_been():
    watch = Watch()
    watch.feed("!~~", values=[1, 2, 3], expected=[10, 30, 20], scores=[0.6, 0.9, 0.7])
    (incident,) = watch.recorded()
    assert incident.summary() == "cpu: a drop, now 3 where about 20 was expected; peak 2"
    assert incident.severity() == "critical"


def test_backfill_is_recorded_and_never_told():
    watch = Watch()
    watch.feed("!~~" + "." * 30)
    watch.feed("!.", late=15)
    watch.live("." * 20)
    assert [one.resolution for one in watch.recorded()] == ["recovered", "recovered"]
    assert watch.told() == []


def test_trouble_that_outlasts_the_backfill_is_told():
    watch = Watch()
    watch.feed("!~~", late=60)
    assert watch.told() == []
    watch.live("~")
    assert [one.started for one in watch.queued()] == [0]


@pytest.mark.parametrize("restarts", [False, True])
def test_muting_ends_a_page_but_not_its_incident_and_unmuting_tells_of_it_again(restarts):
    watch = Watch()
    watch.live("!~")
    watch.mute()
    if restarts:
        watch.restart()
    watch.live("~~~")
    assert watch.told() == [(1, "open"), (1, "muted")]
    assert [(one.resolution, one.muted) for one in watch.recorded()] == [(None, True)]
    watch.mute(False)
    watch.live("~")
    assert watch.told()[2:] == [(1, "open")]
    assert [(one.resolution, one.muted) for one in watch.recorded()] == [(None, False)]
    watch.live("." * 12)
    assert len({(one.id, bool(one.resolution), one.worsened) for one in watch.queued()}) == 4


def test_an_incident_that_recovers_while_muted_is_not_told_again():
    watch = Watch()
    watch.live("!~")
    watch.mute()
    watch.live("~" + "." * 12)
    assert watch.told() == [(1, "open"), (1, "muted")]
    assert [(one.resolution, one.muted) for one in watch.recorded()] == [("recovered", True)]


def test_a_silence_that_outlasts_a_mute_is_told_again():
    watch = Watch(silence_after="5m")
    watch.live("..")
    watch.wait(6)
    for is_muted in (True, False):
        watch.mute(is_muted)
        watch.wait(1)
    assert watch.told() == [(1, "open"), (1, "muted"), (1, "open")]


@pytest.mark.parametrize(
    ("pattern", "ended", "minutes", "resolution"),
    [("!.", False, 10, "recovered"), ("!~", False, 120, "no_data"), ("!~", True, 10, "no_data")],
)
def test_an_incident_ends_when_its_stream_has_stopped(pattern, ended, minutes, resolution):
    watch = Watch()
    watch.live(pattern)
    if ended:
        watch.tracker.follow(watch.db, Ended(watch.handles))
    watch.wait(minutes - 1)
    assert watch.told() == [(1, "open")]
    watch.wait(1)
    assert watch.told()[1:] == [(1, resolution)]


def test_trouble_that_outlasts_a_gap_in_the_data_is_told_again():
    watch = Watch()
    watch.live("!~")
    watch.wait(120)
    watch.restart()
    watch.live("?~~")
    assert watch.told() == [(1, "open"), (1, "no_data"), (2, "open")]
    assert watch.queued()[2].summary() == watch.queued()[0].summary()


@pytest.mark.parametrize("send", [Watch.live, Watch.feed])
def test_flapping_is_one_page_and_a_later_alert_is_another(send):
    watch = Watch()
    send(watch, "!" + ("-" * 15 + "~~") * 5 + "-" * 30 + "!")
    assert [(one.started, one.ended) for one in watch.recorded()] == [
        (0, 86 * MINUTE),
        (116 * MINUTE, None),
    ]
    pages = [number for number, state in watch.told() if state == "open"]
    assert pages == ([1, 2] if send is Watch.live else [2])  # The first is too old by then.


@pytest.mark.parametrize(("after", "count"), [("5m", 3), ("1h", 1)])
def test_resolve_after_takes_the_place_of_the_hold_off(after, count):
    watch = Watch(resolve_after=after)
    watch.live("!" + "-" * 15 + "~" + "." * 40 + "!")
    assert len(watch.recorded()) == count


def test_after_a_mark_only_what_the_detector_suppresses_is_quiet():
    watch = Watch()
    watch.live("!~")
    watch.tracker.give_feedback(watch.db, 1, {"at": 0, "expected": True, "note": None}, {})
    watch.feed("sss")
    assert watch.told() == [(1, "open"), (1, "expected")]
    watch.feed("s~s")
    assert [one.started for one in watch.queued()[2:]] == [6 * MINUTE]


def test_a_new_receiver_hears_of_what_is_open_and_only_once():
    watch = Watch()
    watch.live("!" + "." * 11 + "!")
    watch.rules = Rules(notify=[{"webhook": "http://localhost/corrected"}])
    watch.restart()
    watch.restart()
    assert watch.told() == [(2, "open")]


def test_the_end_of_a_backfill_is_not_silence_and_neither_is_a_lagging_sender():
    watch = Watch(silence_after="5m")
    watch.feed("...", late=60)
    watch.wait(120)
    watch.live(".")
    watch.feed(".", late=20)
    watch.wait(24)
    assert watch.told() == []
    watch.wait(1)
    assert watch.told() == [(1, "open")]


def test_silence_opens_an_incident_only_where_a_rule_asks():
    asked, other = Watch(silence_after="5m"), Watch(stream="other", silence_after="5m")
    for watch in (asked, other):
        watch.live("...????")
        assert watch.told() == []
        watch.wait(1)
        watch.wait(600)
        watch.live("..")
    assert other.told() == []
    assert asked.told() == [(1, "open"), (1, "recovered")]
    assert asked.queued()[0].summary() == "cpu: no data since 1970-01-01T00:02:00Z"


def test_our_own_downtime_is_not_silence():
    watch = Watch(silence_after="5m")
    watch.live(".")
    watch.minute += 600
    watch.restart()
    watch.wait(5)
    assert watch.told() == []
    watch.wait(1)
    assert watch.told() == [(1, "open")]


def test_removing_a_stream_resolves_its_incidents():
    watch = Watch(silence_after="5m")
    watch.live("!")
    watch.wait(5)
    watch.tracker.removed(watch.db, Removal(["cpu"], watch.handles, watch.minute * MINUTE))
    watch.wait(60)
    assert watch.told() == [(1, "open"), (2, "open"), (1, "removed"), (2, "removed")]


def test_a_failed_commit_leaves_no_incident_behind():
    watch = Watch()
    watch.feed("!")
    watch.db.rollback()
    watch.tracker.rolled_back()
    watch.live("!")
    assert watch.told() == [(1, "open")]
    assert watch.recorded()[0].alerts == 1


def test_the_summary_names_the_field_at_fault():
    watch = Watch(labels={"team": "db"})
    watch.feed("!", fields=Fields.from_rows([{"reads": 1.0, "writes": 7.5}]))
    document = IncidentDocument.of(watch.queued()[0])
    assert document.summary == "cpu: a spike in writes, 7.5 where about 2 was expected"
    assert document.labels == {"metric": "cpu", "team": "db"}


def test_late_calm_points_leave_a_live_incident_as_it_is():
    watch = Watch()
    watch.live("." * 30 + "!~~")
    before = watch.tracker.current(watch.recorded()[0])
    watch.feed_late(5, "." * 27, values=2.0)
    after = watch.tracker.current(watch.recorded()[0])
    assert (after, after.latest) == (before, before.latest) and watch.told() == [(1, "open")]


def test_late_trouble_that_is_over_gives_no_last_value():
    watch = Watch()
    watch.feed("." * 60)
    watch.feed_late(10, "!~", values=np.array([20.0, 9.0]))
    assert watch.recorded()[0].summary().endswith("a spike, 20 where about 2 was expected")


def test_late_trouble_joins_the_incident_of_its_time():
    watch = Watch()
    watch.live("." * 30 + "!~~...")
    watch.feed_late(29, "~", values=20.0)
    watch.feed_late(34, "~")
    watch.live("." * 12)
    [incident] = watch.recorded()
    assert (incident.peak.value, incident.ended) == (20.0, 35 * MINUTE)


@pytest.mark.parametrize("size", [1, 4, 100])
@pytest.mark.parametrize("present", [".", "!"])
def test_a_fault_in_a_late_stretch_has_an_incident_of_its_own(size, present):
    watch, pattern = Watch(), ".." + "!" + "~" * 24 + "." * 20 + "!."
    watch.feed("." * 100)
    watch.live(present)
    for start in range(0, len(pattern), size):
        watch.feed_late(10 + start, pattern[start : start + size])
    late = [one for one in watch.recorded() if one.resolution == "recovered"]
    assert [(one.started // MINUTE, one.ended // MINUTE) for one in late] == [(12, 37), (57, 58)]
    assert watch.told() == [(1, "open")] * (present == "!")
    assert watch.tracker.count() == (present == "!")


def test_a_recent_late_alert_notifies_and_resolves_like_any_other():
    watch = Watch()
    watch.live("." * 30)
    watch.feed_late(27, "!")
    watch.live("." * 8)
    assert watch.told() == [(1, "open")]
    watch.live("..")
    assert watch.told() == [(1, "open"), (1, "recovered")]


@pytest.mark.parametrize(
    ("minutes", "requests", "behind"), [(20, 1, 0), (20, 20, 0), (120, 1, 0), (1, 1, 25)]
)
@pytest.mark.parametrize("restarts", [False, True])
def test_a_sender_whose_points_are_always_old_notifies(minutes, requests, behind, restarts):
    watch = Watch()

    def upload(pattern):
        size = minutes // requests
        for start in range(0, minutes, size):
            watch.feed(pattern[start : start + size], late=minutes - start - size + behind)

    for _ in range(40 // minutes + 2):
        upload("." * minutes)
    if restarts:
        watch.restart()
    upload("!" + "." * (minutes - 1))
    assert watch.told()[0] == (1, "open")


def test_an_upload_notifies_after_a_restart():
    watch = Watch()
    watch.feed("." * 20)
    watch.restart()
    watch.feed("!" + "." * 19)
    assert watch.told()[0] == (1, "open")


@pytest.mark.parametrize("minutes", [20, 180])
def test_the_backlog_of_an_outage_does_not_notify(minutes):
    watch = Watch()
    watch.live("." * 40)
    watch.feed("!" + "." * (minutes - 1))
    assert watch.recorded() and not watch.told()


def test_the_last_part_of_a_backfill_does_not_notify():
    watch = Watch()
    for late in (240, 120, 0):
        watch.feed("!" + "." * 119, late=late)
    assert len(watch.recorded()) == 3 and not watch.told()
