"""A real server whose disk fills, whose worker dies, or which is told to stop."""

import os
import resource
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from support.fleet import history, post
from support.server import Server, eventually, serving
from support.streams import detected, metric, problem, scores_of
from support.streams import signal as readings

TIMES, VALUES = readings(3000)


@pytest.fixture(scope="module")
def expected():
    return detected(TIMES, VALUES)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    flags = "--groups", "2", "--max-streams", "16", "--snapshot-points", "200"
    with Server(tmp_path_factory.mktemp("failures"), *flags) as server:
        yield server


def send(http, stream, rows):
    return scores_of(post(http, stream, TIMES[rows], VALUES[rows]))


def attempt(http, stream, row):
    point = {"timestamp": int(TIMES[row]), "value": VALUES[row]}
    return http.post(f"/v1/streams/{stream}/points", json={"points": [point]})


def groups(http):
    return http.get("/v1/status").json()["groups"]


def limit_files(server, size):
    """To the server, a limit on the size of files is a disk that takes no more."""
    psutil.Process(server.process.pid).rlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def test_a_pause_of_the_front_end_restarts_no_group(server, expected):
    send(server.http, "paused", slice(100))
    with server.paused():
        time.sleep(6.5)  # Longer than a worker may be silent.
    assert send(server.http, "paused", slice(100, 140)) == expected[100:140]
    assert [group["restarts"] for group in groups(server.http)] == [0, 0]
    server.http.delete("/v1/streams/paused").raise_for_status()


def test_a_groups_streams_move_to_the_other_while_it_restarts(server, expected):
    http = server.http
    for stream in "ab":
        send(http, stream, slice(100))
    assert [group["pools"][0]["loaded"] for group in groups(http)] == [1, 1]
    os.kill(groups(http)[0]["workers"][0]["pid"], signal.SIGKILL)
    assert "killed by signal 9" in eventually(lambda: groups(http)[0]["error"])
    assert server.is_ready()
    for stream in "ab":
        assert scores_of(attempt(http, stream, 100).json()["results"]) == expected[100:101]
    eventually(lambda: groups(http)[0]["state"] == "ready")
    assert [group["restarts"] for group in groups(http)] == [1, 0]
    assert send(http, "a", slice(101, 140)) == expected[101:140]


@pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="needs Linux's prlimit")
def test_a_full_disk_refuses_writes_and_teaches_nothing(server, expected):
    http = server.http
    send(http, "full", slice(100))
    limit_files(server, 8192)  # Room for the server's own log.
    for stream in ("full", "full", "new"):
        assert "Free some space" in problem(attempt(http, stream, 100), 507, "storage")["detail"]
    problem(http.post("/v1/streams/full/reset"), 507, "storage")
    assert "cannot write" in problem(http.get("/readyz"), 503, "not_ready")["detail"]
    problem(http.get("/v1/streams/new"), 404, "no_such_stream")
    assert scores_of(history(http, "full")) == expected[:100]
    limit_files(server, resource.RLIM_INFINITY)
    eventually(server.is_ready)
    assert send(http, "full", slice(100, 140)) == expected[100:140]


def test_a_snapshot_that_cannot_be_written_leaves_the_last_one(tmp_path, monkeypatch, expected):
    def no_space(_):
        raise OSError(28, "No space left on device")

    with serving(tmp_path, snapshot_points=200) as http:
        send(http, "a", slice(300))
        eventually(lambda: metric(http, "snapshots_total"))
        files = list(tmp_path.glob("data/snapshots/*"))
        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", no_space)
            send(http, "a", slice(300, 600))
            eventually(lambda: metric(http, "upkeep_failures_total", task="snapshot"))
            assert list(tmp_path.glob("data/snapshots/*")) == files
    with serving(tmp_path) as http:
        assert send(http, "a", slice(600, 700)) == expected[600:700]


def test_sigterm_finishes_the_requests_under_way(server, expected):
    """The last test here, since it ends the server."""
    http = server.http
    workers = psutil.Process(server.process.pid).children()
    with ThreadPoolExecutor(1) as sender:
        for worker in workers:
            worker.suspend()
        reply = sender.submit(send, http, "drained", slice(None))
        eventually(lambda: metric(http, "queued_points"))
        server.process.terminate()
        eventually(lambda: not server.is_ready())
        for worker in workers:
            worker.resume()
        assert reply.result() == expected
    assert server.process.wait(60) == 0
    assert not any(worker.is_running() for worker in workers)
    with serving(server.data_dir.parent) as http:
        assert scores_of(history(http, "drained")) == expected
