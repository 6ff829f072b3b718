"""Incident tracking lags the commits, and loses and repeats nothing."""

import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from colonnade.service.alerting.tracker import Tracker
from colonnade.service.live import core, follower
from support.fleet import post
from support.server import eventually, serving
from support.streams import signal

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


def test_a_backlog_goes_in_parts_and_a_tick_is_as_of_the_first_that_is_left(
    tmp_path, monkeypatch, expected
):
    monkeypatch.setattr(follower, "_POINTS_AT_ONCE", 100)
    with serving(tmp_path) as http:
        own = http.app.state.core.follower

        def look(_):
            left = [batch.arrived for number, batch in own._queue.copy() if number > own._fed]
            return own.as_of, left

        with held_tracker() as waiting:
            send(http, 0, 900)
            eventually(waiting.is_set)
            looking = http.portal.start_task_soon(own.commit, look, False)
            eventually(lambda: http.app.state.core.store.derived._queue.qsize())
        as_of, left = looking.result()
        assert left[0] == as_of
        eventually(lambda: not own.waiting_points)
        assert incidents(http) == expected


def test_waiting_batches_that_share_no_stream_are_tracked_as_one(tmp_path, monkeypatch):
    monkeypatch.setattr(follower, "_JOINED_SECONDS", 600)
    with serving(tmp_path) as http:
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
