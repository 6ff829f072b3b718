"""A stream gets a new model, taught from its history, while points keep coming."""

import asyncio
import threading
from contextlib import contextmanager

import pytest

from colonnade.service.live.relearning import Successor
from colonnade.service.store import catalog
from colonnade.service.types.problems import Problem
from support.fleet import alerts_in, faulty, history, incidents, post, stream_ids, times_until
from support.server import serving
from support.streams import detected, scores_of, signal

TIMES, VALUES = signal(900)


def send(http, first, stop):
    return scores_of(post(http, "a", TIMES[first:stop], VALUES[first:stop]))


def begin(http):
    http.put("/v1/streams/a", json={"model": "default"}).raise_for_status()
    send(http, 0, 300)
    http.portal.call(http.app.state.core.upkeep.compact)
    send(http, 300, 600)


def preset(http):
    return http.get("/v1/streams/a").json()["settings"]["model"]


@contextmanager
def relearning(http):
    """The block runs once the history so far is learned. Yields the future."""
    taught, released, learn = threading.Event(), threading.Event(), Successor.learn

    async def held(*given):
        await learn(*given)
        taught.set()
        assert await asyncio.to_thread(released.wait, 60)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Successor, "learn", held)
        done = http.portal.start_task_soon(http.app.state.core.streams.relearn, "a")
        try:
            assert taught.wait(120)
            yield done
        finally:
            released.set()
            done.exception()


def test_it_continues_as_if_it_had_always_had_the_new_preset_and_tells_nobody(tmp_path):
    expected = detected(TIMES, VALUES)
    with serving(tmp_path) as http:
        begin(http)
        with relearning(http) as done:
            send(http, 600, 700)
            assert preset(http) == "default" and stream_ids(http) == ["a"]
            before = history(http, "a"), http.get("/v1/incidents").json()["incidents"]
        done.result()
        assert (history(http, "a"), http.get("/v1/incidents").json()["incidents"]) == before
        assert preset(http) == "small"
        assert send(http, 700, 800) == expected[700:800]
    with serving(tmp_path, max_streams=1) as http:
        http.portal.call(http.app.state.core.streams.relearn, "a")  # In a pool that is full.
        assert send(http, 800, 900) == expected[800:]


def test_a_failure_leaves_the_stream_as_it_was(tmp_path, monkeypatch):
    def refuse(*_):
        raise Problem(507, "storage", "the disk is full")

    with serving(tmp_path) as http:
        begin(http)
        monkeypatch.setattr(catalog, "set_import", refuse)
        with pytest.raises(Problem, match="disk is full"):
            http.portal.call(http.app.state.core.streams.relearn, "a")
        assert preset(http) == "default" and len(http.app.state.core.registry.table) == 1
        http.put("/v1/streams/b", json={"model": "default"})
        assert send(http, 600, 700) == scores_of(post(http, "b", TIMES[:700], VALUES[:700]))[600:]


def test_a_stream_that_is_replaced_meanwhile_is_left_alone(tmp_path):
    with serving(tmp_path) as http:
        begin(http)
        with relearning(http) as done:
            http.delete("/v1/streams/a")
            http.put("/v1/streams/a", json={"model": "default"})
        assert done.exception().code == "stream_replaced" and preset(http) == "default"


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("relearn")) as http:
        yield http


def test_it_skips_what_was_paused_then_and_what_a_window_covers_now(http):
    def feed(stream, *paused):
        for first in range(0, 600, 100):
            http.put(f"/v1/streams/{stream}", json={"learning": first not in paused})
            post(http, stream, TIMES[first : first + 100], VALUES[first : first + 100])

    feed("twice", 200, 400)
    feed("once", 200)
    outage = {"stream": "once", "start": float(TIMES[400]), "end": float(TIMES[500])}
    http.post("/v1/maintenance", json=outage | {"pause_learning": True}).raise_for_status()
    http.post("/v1/streams/once/relearn").raise_for_status()
    once, twice = (post(http, one, TIMES[600:], VALUES[600:]) for one in ("once", "twice"))
    assert once == twice


def test_a_trained_model_is_not_traded_for_less_history(http):
    post(http, "trained", TIMES[:600], VALUES[:600])
    http.put("/v1/streams/copy/snapshot", content=http.get("/v1/streams/trained/snapshot").content)
    assert http.post("/v1/streams/copy/relearn").json()["code"] == "no_history"
    post(http, "copy", TIMES[600:603], VALUES[600:603])
    assert "seen 603 points, and 3 are" in http.post("/v1/streams/copy/relearn").json()["detail"]
    assert http.get("/v1/streams/copy").json()["points_seen"] == 603
    assert http.post("/v1/streams/copy/relearn?allow_less=true").json()["points_seen"] == 3

    always = {"stream": "trained", "start": float(TIMES[5]), "end": float(TIMES[600])}
    http.post("/v1/maintenance", json=always | {"pause_learning": True}).raise_for_status()
    assert "warm up again" in http.post("/v1/streams/trained/relearn").json()["detail"]


def test_a_mark_outlives_it(http):
    times, values = times_until(900), faulty(900, 400, 800)
    post(http, "marked", times[:600], values[:600])
    own = max(incidents(http, stream="marked"), key=lambda one: one["peak"]["value"])
    http.post(f"/v1/incidents/{own['id']}/feedback", json={"expected": True}).raise_for_status()
    http.post("/v1/streams/marked/relearn").raise_for_status()
    assert not alerts_in(post(http, "marked", times[600:], values[600:]), 200)
