"""Launches are shared and fair, and queues are bounded."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from colonnade.service.api import intake
from colonnade.service.workers.proxy import PoolProxy
from support.fleet import history, post
from support.server import eventually, serving
from support.streams import detected, metric, problem, scores_of, signal

TIMES, VALUES = signal(8000)
POINT = {"points": [{"value": 1}]}


@contextmanager
def held_engine(http):
    """Launches wait until the block ends. Yields a way to send, and each launch's lengths."""
    core, launches, released = http.app.state.core, [], threading.Event()
    score = PoolProxy.score

    def held(pool, points, learn):
        launches.append(sorted((points.offsets[1:] - points.offsets[:-1]).tolist()))
        assert released.wait(60)
        return score(pool, points, learn)

    def send(stream, rows, with_launch=True):
        """Returns once the request is in line."""
        queue, points = core.groups.pools[0].launcher._queue, core.loop.queued_points
        waiting = queue.qsize() + len(launches)
        future = senders.submit(post, http, stream, TIMES[rows], VALUES[rows])
        eventually(lambda: core.loop.queued_points > points)
        eventually(lambda: not with_launch or queue.qsize() + len(launches) > waiting)
        return future

    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(16) as senders:
        patch.setattr(PoolProxy, "score", held)
        try:
            yield send, launches
        finally:
            released.set()


def begin(http, streams):
    http.post(
        "/v1/points",
        json={"stream": streams, "timestamp": [0] * len(streams), "value": [None] * len(streams)},
    )


def test_waiting_requests_share_a_launch(http):
    begin(http, list("abcdef"))
    with held_engine(http) as (send, launches):
        first = send("a", slice(1))
        eventually(lambda: launches)
        others = [send(stream, slice(n), n == 2) for n, stream in enumerate("bcdef", 2)]
    assert launches == [[1], [2], [3, 4, 5, 6]]
    for count, reply in enumerate([first, *others], 1):
        assert scores_of(reply.result()) == detected(TIMES[:count], VALUES[:count])


def test_a_stream_keeps_the_order_of_its_requests(http):
    with held_engine(http) as (send, _):
        for first in range(0, 80, 10):
            send("a", slice(first, first + 10), with_launch=False)
    assert scores_of(history(http, "a")) == detected(TIMES[:80], VALUES[:80])


def test_a_live_point_waits_for_one_launch_of_a_backfill(http):
    begin(http, ["backfill", "live"])
    with held_engine(http) as (send, launches):
        backfill = send("backfill", slice(8000))
        eventually(lambda: launches)
        send("live", slice(1))
    assert len(launches) >= 8 and launches[1] == [1]
    assert scores_of(backfill.result()) == detected(TIMES, VALUES)


def test_requests_that_shared_a_batch_are_each_repeated_by_their_key(http):
    def keyed(stream):
        body, key = {"points": [{"value": ord(stream)}] * 3}, {"Idempotency-Key": f"k{stream}"}
        return http.post(f"/v1/streams/{stream}/points", json=body, headers=key).json()

    begin(http, list("abcde"))
    with ThreadPoolExecutor(3) as senders, held_engine(http) as (send, launches):
        send("a", slice(1))
        send("b", slice(1))
        replies = senders.map(keyed, "cde")
        eventually(lambda: http.app.state.core.loop.queued_writes == 5)
    assert list(replies) == list(map(keyed, "cde")) and launches[-1] == [3, 3, 3]


@pytest.mark.parametrize("work", ["snapshots", "settings"])
def test_work_on_many_streams_keeps_no_point_behind_a_backfill(tmp_path, work):
    with serving(tmp_path, snapshot_points=10**6) as http:
        core = http.app.state.core
        for stream in ("backfill", "live"):
            post(http, stream, TIMES[:50], VALUES[:50])
        with held_engine(http) as (send, launches):
            send("backfill", slice(50, 8000))
            eventually(lambda: launches)
            if work == "snapshots":
                object.__setattr__(core.config, "snapshot_points", 10)
                eventually(lambda: core.groups.pools[0].launcher._queue.qsize())
            else:
                changes = {stream: {"mute": True} for stream in ("backfill", "live")}
                done = http.portal.start_task_soon(core.streams.configure_many, changes)
            send("live", slice(50, 51))
        assert launches[1] == [1]
        if work == "snapshots":
            eventually(lambda: metric(http, "snapshots_total") >= 2)
        else:
            assert done.result() == {} and core.settings_of("live").mute


@pytest.mark.parametrize("limit", [{"max_queued_points": 2}, {"max_queued_requests": 2}])
def test_a_full_queue_answers_429_and_keeps_nothing(tmp_path, limit):
    with serving(tmp_path, **limit) as http:
        with held_engine(http) as (send, _):
            for stream in "ab":
                send(stream, slice(1), with_launch=False)
            refused = http.post("/v1/streams/c/points", json=POINT)
        problem(refused, 429, "busy")
        assert refused.headers["Retry-After"] == "1"
        problem(http.get("/v1/streams/c"), 404, "no_such_stream")
        assert http.post("/v1/streams/c/points", json=POINT).is_success


def test_large_bodies_are_turned_away_before_small_ones(tmp_path, monkeypatch):
    monkeypatch.setattr(intake, "FULL_BODIES", 1)
    large = b'{"points": [{"value": 1}]}'.ljust(3 << 20)
    with serving(tmp_path, max_body_bytes=len(large)) as http, ThreadPoolExecutor(1) as sender:
        with held_engine(http) as (send, launches):
            first = sender.submit(http.post, "/v1/streams/a/points", content=large)
            eventually(lambda: launches)
            problem(http.post("/v1/streams/b/points", content=large), 429, "busy")
            small = send("c", slice(1))
        assert first.result().is_success and small.result()
        assert http.post("/v1/streams/b/points", content=large).is_success


def test_a_known_stream_is_told_to_wait_while_requests_hold_every_slot(tmp_path):
    with serving(tmp_path, max_streams=1, idle_after=0) as http:
        begin(http, ["a"])
        with held_engine(http) as (send, launches):
            send("b", slice(1), with_launch=False)
            eventually(lambda: launches)
            problem(http.post("/v1/streams/a/points", json=POINT), 503, "busy")
        assert http.post("/v1/streams/a/points", json=POINT).is_success
