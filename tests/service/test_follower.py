"""Incident tracking lags the commits, and loses and repeats nothing."""

import shutil
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext

import pytest

from colonnade.service.alerting import alerter
from colonnade.service.alerting.incidents import read
from colonnade.service.alerting.tracker import Tracker
from colonnade.service.live import core, follower
from colonnade.service.types import clock
from support.fleet import faulty, path_of, post, rules_file, times_until
from support.remote_write import STALE, series, write
from support.server import eventually, serving
from support.streams import signal
from support.webhook import webhook

TIMES, VALUES = signal(900)
TIMES = TIMES - TIMES[-1] + int(time.time())


def incidents(http):
    found = http.get("/v1/incidents").json()["incidents"]
    return [(one["stream"], one["started"], one["alerts"]) for one in found]


def send(http, first, stop):
    for start in range(first, stop, 50):
        post(http, "a", TIMES[start : start + 50], VALUES[start : start + 50])


@contextmanager
def held_tracker():
    released, waiting, scored = threading.Event(), threading.Event(), Tracker.scored

    def held(*given):
        waiting.set()
        assert released.wait(60)
        scored(*given)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Tracker, "scored", held)
        try:
            yield waiting
        finally:
            released.set()


@contextmanager
def failing_tracker():
    """Each transaction takes in a batch and is then rolled back, as on a full disk."""
    waiting, scored = threading.Event(), Tracker.scored

    def fail(*given):
        scored(*given)
        waiting.set()
        raise sqlite3.OperationalError("database or disk is full")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Tracker, "scored", fail)
        yield waiting


def records(http):
    return http.portal.call(http.app.state.core.follower.read, lambda db: read(db, [*range(99)]))


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("undisturbed")) as http:
        send(http, 0, 900)
        found = incidents(http)
        assert found
        return found


@pytest.mark.parametrize("followed", [0, 450, 900])
def test_a_crash_while_tracking_is_behind(tmp_path, expected, followed):
    """Replies do not wait for the tracker. A copy of the folder stands for a crash."""
    with serving(tmp_path / "before") as http:
        send(http, 0, followed)
        incidents(http)
        with held_tracker() as waiting:
            send(http, followed, 900)
            post(http, "other", TIMES[:1], VALUES[:1])
            eventually(waiting.is_set)
            shutil.copytree(tmp_path / "before", tmp_path / "after")
    for _ in range(2):
        with serving(tmp_path / "after") as http:
            assert incidents(http) == expected


def change_streams(http, times, values):
    """Each has a fault, and then changes in a way that would alter what is told of it."""
    core = http.app.state.core
    post(http, "backfill", times_until(1500), faulty(1500, 700))
    post(http, "resumed", times[600:], values[600:])
    for stream in ("unmuted", "replaced"):
        http.put(path_of(stream), json={"mute": True}).raise_for_status()
    for stream in ("unmuted", "replaced", "expired", "deleted"):
        post(http, stream, times, values)
    http.put(path_of("unmuted"), json={"mute": False}).raise_for_status()
    snapshot = http.get("/v1/streams/resumed/snapshot").content
    http.put("/v1/streams/replaced/snapshot", content=snapshot).raise_for_status()
    assert http.portal.call(core.streams.expire, core.registry.find(["expired"]), 2**62) == 1
    post(http, "newcomer", times[:1], values[:1])
    http.delete(path_of("deleted")).raise_for_status()
    http.put(path_of("deleted"), json={"mute": True}).raise_for_status()
    post(http, "deleted", times, values)


def check_changed_streams(http):
    found = [one for one in records(http) if one.value > 130]  # At the faults.
    assert {(one.stream, one.was_ever_told(), one.resolution) for one in found} == {
        ("backfill", False, "recovered"),
        ("resumed", True, None),
        ("unmuted", False, None),
        ("replaced", False, None),
        ("expired", True, "removed"),
        ("deleted", False, None),
    }
    assert {one.interval for one in found if one.stream != "backfill"} == {1_000_000}
    table = http.app.state.core.registry.table
    eventually(lambda: not table.get("expired"))


@pytest.mark.parametrize("behind", [None, held_tracker, failing_tracker])
def test_streams_are_tracked_as_they_were_at_each_batch(tmp_path, monkeypatch, behind):
    monkeypatch.setattr(follower, "_RETRY_SECONDS", 0.05)
    with serving(tmp_path / "before") as http:
        times, values = times_until(620, step=1), faulty(620, 600)
        post(http, "resumed", times[:600], values[:600])
        records(http)
        with behind() if behind else nullcontext() as waiting:
            change_streams(http, times, values)
            if behind:
                eventually(waiting.is_set)
            if behind is held_tracker:
                shutil.copytree(tmp_path / "before", tmp_path / "after")
        eventually(lambda: not http.app.state.core.follower.waiting_points)
        check_changed_streams(http)
    if behind is held_tracker:
        with serving(tmp_path / "after") as http:
            check_changed_streams(http)


def test_a_window_that_is_deleted_still_mutes_the_batches_that_wait(tmp_path):
    with serving(tmp_path) as http, ThreadPoolExecutor(1) as client:
        window = (
            http.post("/v1/maintenance", json={"stream": "a", "duration": "1h"})
            .raise_for_status()
            .json()
        )
        with held_tracker() as waiting:
            post(http, "first", TIMES[:1], VALUES[:1])
            eventually(waiting.is_set)
            post(http, "a", times_until(620, step=1), faulty(620, 600))
            queue = http.app.state.core.store.derived._queue
            deleting = client.submit(http.delete, f"/v1/maintenance/{window['id']}")
            eventually(queue.qsize)
        deleting.result().raise_for_status()
        assert [one.was_ever_told() for one in records(http)] == [False]


def test_a_silence_that_ended_while_tracking_was_behind_is_recorded(tmp_path, monkeypatch):
    monkeypatch.setattr(alerter, "TICK_SECONDS", 0.05)
    monkeypatch.setattr(alerter, "STALL_SECONDS", 3600)
    with serving(tmp_path, rules=rules_file(tmp_path, {"silence_after": "1s"})) as http:
        queue, times = http.app.state.core.follower._queue, times_until(2)
        with held_tracker():
            post(http, "a", times[:1], [1])
            heard = time.time()
            eventually(lambda: getattr(queue[-1][1], "now", 0) > (heard + 1.1) * 1e6)
            post(http, "a", times[1:], [1])
        assert (records(http)[0].kind, records(http)[0].resolution) == ("silence", "recovered")


@pytest.mark.parametrize("restarts", [False, True])
def test_a_stale_marker_ends_trouble_unless_a_point_follows(tmp_path, monkeypatch, skip, restarts):
    monkeypatch.setattr(alerter, "TICK_SECONDS", 0.05)
    monkeypatch.setattr(alerter, "STALL_SECONDS", 3600)
    samples = [*zip((1000 * times_until(622, step=1)).tolist(), faulty(622, 612), strict=True)]
    *before, (stale_time, _), last = samples
    with ExitStack() as stack:
        http = stack.enter_context(serving(tmp_path))
        for name, after in (("gone", []), ("back", [last])):
            for part in filter(None, (before, [(stale_time, STALE)], after)):
                write(http, series({"__name__": name}, *part)).raise_for_status()
        if restarts:
            stack.close()
            http = stack.enter_context(serving(tmp_path))
        eventually(lambda: http.get("/readyz").is_success)
        skip(900)
        eventually(lambda: any(one.resolution for one in records(http) if one.value > 130))
        ends = {one.stream: one.resolution for one in records(http) if one.value > 130}
        assert ends == {"gone": "no_data", "back": None}


def test_time_in_which_the_server_stood_still_is_not_silence(tmp_path, monkeypatch):
    monkeypatch.setattr(alerter, "TICK_SECONDS", 0.02)
    monkeypatch.setattr(alerter, "STALL_SECONDS", 0.2)
    with serving(tmp_path) as http:
        over = clock.ago(-0.3)
        http.portal.call(time.sleep, 0.3)
        eventually(lambda: http.app.state.alerter.tracker.watchlist.since >= over)


def test_a_group_that_falls_due_while_the_server_is_off_is_told(tmp_path, skip):
    with webhook() as hook:
        rules = rules_file(
            tmp_path, notify=[{"webhook": hook.url, "per": "group"}], group_wait="5m"
        )
        with serving(tmp_path, rules=rules) as http:
            post(http, "a", times_until(620, step=1), faulty(620, 600))
        skip(300)
        with serving(tmp_path, rules=rules):
            eventually(lambda: hook.bodies)


def test_far_behind_it_holds_a_backfills_reply_but_no_point_or_list(tmp_path, monkeypatch):
    monkeypatch.setattr(follower, "_HOLDING_POINTS", 100)
    monkeypatch.setattr(core, "HEAVY_CELLS", 100)
    with serving(tmp_path) as http, ThreadPoolExecutor(1) as client:
        with held_tracker() as waiting:
            backfill = client.submit(post, http, "a", TIMES, VALUES)
            eventually(waiting.is_set)
            post(http, "live", TIMES[:1], VALUES[:1])
            assert http.get("/v1/streams").json()["total"] == 2
            assert not backfill.done()
        assert len(backfill.result()) == len(TIMES)


def test_a_backlog_goes_in_parts(tmp_path, monkeypatch, expected):
    monkeypatch.setattr(follower, "_POINTS_AT_ONCE", 100)
    with serving(tmp_path) as http:
        own = http.app.state.core.follower
        with held_tracker() as waiting:
            send(http, 0, 900)
            eventually(waiting.is_set)
            left = http.portal.start_task_soon(
                own.commit, lambda _: len(own._queue) - own._fed, False
            )
            eventually(lambda: http.app.state.core.store.derived._queue.qsize())
        assert left.result()
        eventually(lambda: not own.waiting_points)
        assert incidents(http) == expected


def test_waiting_batches_that_share_no_stream_are_tracked_as_one(tmp_path, monkeypatch):
    monkeypatch.setattr(follower, "_JOINED_SECONDS", 600)
    monkeypatch.setattr(alerter, "TICK_SECONDS", 3600)
    with serving(tmp_path) as http:
        for stream in "ab":
            http.put(path_of(stream), json={}).raise_for_status()
        incidents(http)
        seen, scored = [], Tracker.scored

        def note(self, db, batch):
            seen.append(batch.offsets.tolist())
            scored(self, db, batch)

        monkeypatch.setattr(Tracker, "scored", note)
        with held_tracker() as waiting:
            post(http, "first", TIMES[:1], VALUES[:1])
            eventually(waiting.is_set)
            for stream, rows in (("a", slice(450)), ("b", slice(900)), ("a", slice(450, 900))):
                post(http, stream, TIMES[rows], VALUES[rows])
        found = incidents(http)
        assert seen == [[0, 1], [0, 450, 1350], [0, 450]]
        of_a, of_b = ([one[1:] for one in found if one[0] == stream] for stream in "ab")
        assert of_a == of_b != []
