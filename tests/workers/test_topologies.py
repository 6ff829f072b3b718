"""Through HTTP, every layout gives the CPU `Detector`'s results, whatever happens to its groups."""

import os
import secrets
import signal
import threading
from contextlib import ExitStack, contextmanager

import numpy as np
import psutil
import pytest

from colonnade import Detector
from colonnade.service.detect.pool import StreamPool
from colonnade.service.detect.snapshot import Snapshot
from colonnade.service.live import supervisor
from colonnade.service.workers.proxy import PoolProxy
from colonnade.service.workers.spec import count_gpus
from support.server import eventually, serving
from support.streams import metric, problem
from support.streams import signal as readings
from support.workers import forbid_host_steps, free_address, joining

COMPARED = ("raw_score", "anomaly_score", "is_anomaly", "ongoing", "expected", "lower", "upper")


class Fleet:
    """Sends each stream's points to a server and to a `Detector`, and compares the results."""

    def __init__(self, http):
        self.http, self.detectors = http, {}

    def add(self, *streams):
        self.detectors |= {stream: Detector(device="cpu") for stream in streams}

    def next_points(self, stream, count):
        seen = self.detectors[stream].points_seen
        times, values = (each[seen:] for each in readings(seen + count, seed=sum(stream.encode())))
        if stream.startswith("named"):
            return times, [{"a": value, "b": 100 - value} for value in values.tolist()]
        return times, values.tolist()

    def attempt(self, count, streams):
        points = {stream: self.next_points(stream, count) for stream in streams}
        body = {
            "stream": [stream for stream in streams for _ in range(count)],
            "timestamp": [time for times, _ in points.values() for time in times.tolist()],
            "value": [value for _, values in points.values() for value in values],
        }
        return self.http.post("/v1/points", json=body), points

    def send(self, count, streams=None, may_wait=False):
        def accepted():
            reply, points = self.attempt(count, streams or self.detectors)
            return not (may_wait and reply.status_code == 503) and (reply, points)

        reply, points = eventually(accepted)
        assert reply.is_success, reply.text
        results = [self.detectors[s].score(values, times) for s, (times, values) in points.items()]
        for name in COMPARED:
            expected = np.concatenate([getattr(result, name) for result in results])
            np.testing.assert_array_equal(np.array(reply.json()[name], float), expected, name)

    def go_on(self, may_wait=False):
        """Live points, then bulk."""
        for count in (1, 1, 90):
            self.send(count, may_wait=may_wait)

    def change(self):
        for stream, detector in self.detectors.items():
            self.http.put(f"/v1/streams/{stream}", json={"direction": "up"}).raise_for_status()
            self.http.post(f"/v1/streams/{stream}/reset").raise_for_status()
            detector.configure(direction="up")
            detector.reset()

    def compare_states(self, folder):
        for stream, detector in self.detectors.items():
            field = {"field": "b"} if stream.startswith("named") else {}
            asked = self.http.get(
                f"/v1/streams/{stream}/forecast", params={"horizon": "5m"} | field
            )
            ahead = [point["expected"] for point in asked.json()["points"]]
            assert ahead == detector.forecast(5, **field).expected.tolist()
            detector.save(folder / "saved")
            files = (
                self.http.get(f"/v1/streams/{stream}/snapshot").content,
                (folder / "saved").read_bytes(),
            )
            ours, theirs = (Snapshot.from_bytes(data).to_bytes(notes={}) for data in files)
            assert ours == theirs

    def groups(self):
        return self.http.get("/v1/status").json()["groups"]

    def loaded(self):
        return [group["pools"][0]["loaded"] for group in self.groups()]

    def states(self):
        return [group["state"] for group in self.groups()]


@contextmanager
def only_workers_score():
    """The server shares this process with the `Detector`s, but has other threads."""
    threads, score = set(), StreamPool.score

    def noting(*arguments, **options):
        threads.add(threading.current_thread())
        return score(*arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(StreamPool, "score", noting)
        yield
    assert threads == {threading.current_thread()}


@contextmanager
def launches_must_meet(groups):
    """No launch goes ahead until every group has one."""
    meeting, score = threading.Barrier(groups, timeout=60), PoolProxy.score

    def waiting(*arguments):
        meeting.wait()
        return score(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(PoolProxy, "score", waiting)
        yield


def check_layout(folder, processes, transports, **layout):
    """A worker is killed, and in the end an unsharded CPU server goes on from the same folder."""
    with only_workers_score(), serving(folder, snapshot_points=128, **layout) as http:
        fleet = Fleet(http)
        fleet.add("a", "b", "c", "d", "named", "named too")
        assert [len(group["workers"]) for group in fleet.groups()] == processes
        assert fleet.groups()[0]["transports"] == transports
        fleet.go_on()
        fleet.go_on()
        assert all(fleet.loaded())
        with launches_must_meet(len(processes)):
            fleet.send(1)
        eventually(lambda: metric(http, "snapshots_total") >= 6)
        fleet.change()
        fleet.send(20)
        os.kill(fleet.groups()[0]["workers"][-1]["pid"], signal.SIGKILL)
        fleet.go_on(may_wait=len(processes) == 1)  # Another group takes over at once.
        fleet.compare_states(folder)
        assert metric(http, "replayed_points_total") and not metric(http, "damaged_streams")
        assert len(processes) > 1 or fleet.groups()[0]["restarts"] == 1
    with serving(folder) as fleet.http:
        fleet.go_on()


def test_two_cpu_shards(tmp_path):
    check_layout(tmp_path, [2], ["shared memory"], shards=2)


def test_two_cpu_groups_of_three_shards(tmp_path):
    check_layout(tmp_path, [1, 1], ["shared memory"], groups=2, shards=3, ranks_per_gpu=3)


@pytest.mark.gpu
@pytest.mark.parametrize(("groups", "shards"), [(1, 1), (4, 1), (1, 2), (2, 3), (1, 8)])
def test_groups_and_shards_score_on_the_card_that_they_share(tmp_path, monkeypatch, groups, shards):
    forbid_host_steps(monkeypatch)
    layout = {"device": "cuda", "groups": groups, "shards": shards, "ranks_per_gpu": shards}
    check_layout(tmp_path, [1] * groups, ["LSA"] if shards > 1 else [], **layout)


@pytest.mark.gpu
def test_one_group_over_every_gpu_of_this_host(tmp_path):
    if (gpus := min(count_gpus("cuda"), 8)) < 2:
        pytest.skip("needs several GPUs")
    check_layout(tmp_path, [gpus], ["LSA"], device="cuda", shards=gpus)


@pytest.mark.parametrize(
    ("device", "shards"),
    [("cpu", 1), *(pytest.param("cuda", shards, marks=pytest.mark.gpu) for shards in (1, 2))],
)
def test_groups_on_other_hosts_come_and_go(tmp_path, monkeypatch, device, shards):
    address, secret = free_address(), secrets.token_hex(16)
    options = {"worker_listen": address, "worker_secret": secret, "max_streams": 4}

    def add_host():
        variables = {"DEVICE": device, "PROCESSES": "1", "RANKS_PER_GPU": str(shards)}
        return stack.enter_context(joining(address, secret, **variables))

    def lose(host):
        for process in [host, *psutil.Process(host.pid).children()]:
            process.kill()

    with ExitStack() as stack:
        first = add_host()
        http = stack.enter_context(serving(tmp_path, device=device, shards=shards, **options))
        fleet = Fleet(http)
        fleet.add("a", "b", "named")
        fleet.go_on()

        second = add_host()  # It adds room, and takes the new streams.
        eventually(lambda: fleet.states() == ["ready"] * 2)
        fleet.add("c", "d")
        fleet.go_on()
        assert fleet.loaded() == [3, 2] and metric(http, "pool_slots") == 8

        http.delete("/v1/streams/b").raise_for_status()
        del fleet.detectors["b"]
        lose(first)
        fleet.send(1, ["named"])  # Under way before the loss is noticed, and still answered.
        eventually(lambda: fleet.loaded() == [0, 4])  # The other moves with no point of its own.
        assert fleet.states() == ["lost", "ready"] and http.get("/readyz").is_success
        assert metric(http, "groups_down") == 1
        fleet.go_on()
        fleet.compare_states(tmp_path)

        # A stream without room waits for the lost group, but not for ever.
        new = {"stream": ["e"], "value": [1]}
        problem(http.post("/v1/points", json=new), 503, "restarting")
        monkeypatch.setattr(supervisor, "AWAITED_SECONDS", 0)
        problem(http.post("/v1/points", json=new), 409, "pool_full")

        lose(second)
        eventually(lambda: fleet.states() == ["lost"] * 2)
        problem(fleet.attempt(1, ["a"])[0], 503, "restarting")
        problem(http.get("/readyz"), 503, "not_ready")
        add_host()
        eventually(lambda: http.get("/readyz").is_success)
        assert fleet.loaded() == [4, 0]
        fleet.go_on()
