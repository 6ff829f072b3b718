"""The cases. Each starts a server in an empty folder, with durability and upkeep running."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import pairwise
from time import perf_counter, sleep

import numpy as np
import psutil

from colonnade.service.bench.service import disk, rates
from colonnade.service.bench.service.churn import churn_case, refusals_case
from colonnade.service.bench.service.engine_rate import EngineAlone
from colonnade.service.bench.service.figures import Figure, Run, percentiles, stages
from colonnade.service.bench.service.fleet import fleet_case, live_case, restore, snapshots_case
from colonnade.service.bench.service.load import ARROW, Connection, Traffic
from colonnade.service.bench.service.remote_write_case import remote_write_case, victoria_case
from colonnade.service.bench.service.server import ServerProcess

REQUEST_STREAMS, REQUEST_POINTS = 1000, 100
_CONNECTIONS = 3
_TIMED_AGE = 20_000
_TURN_POINTS = 5 * REQUEST_POINTS
_STEADY_POINTS = 1000
_SINGLES = 1000
_SETTLING_SECONDS = 2.0  # For compaction and snapshots to catch up.


def disk_case(run: Run) -> Iterator[Figure]:
    writing, reading = disk.speeds(run.folder)
    yield Figure("write", writing / 1e6, "MB/s")
    yield Figure("read", reading / 1e6, "MB/s")
    yield from percentiles("sync", disk.sync_seconds(run.folder))


def bulk_case(run: Run) -> Iterator[Figure]:
    """One client, one Arrow request at a time; then several, up to the age; then a restore."""
    streams = run.streams or REQUEST_STREAMS
    age = max(run.age or (100_000 if run.device == "cuda" else 4032), 2 * REQUEST_POINTS)
    timed = min(age, _TIMED_AGE)
    with run.server(streams) as server:
        connection, traffic = Connection(server.url), Traffic(range(streams))
        connection.pour(traffic.until(REQUEST_POINTS, REQUEST_POINTS))
        before, started = connection.metrics(), perf_counter()
        connection.pour(traffic.until(timed, REQUEST_POINTS))
        rate = streams * (timed - REQUEST_POINTS) / (perf_counter() - started)
        after = connection.metrics()
        yield Figure(f"Arrow, {streams:,} streams × {REQUEST_POINTS} points", rate, "points/s")
        yield from stages(before, after)
        if timed < age:
            seconds = _pour_together(server, streams, range(timed, age, 1000), _CONNECTIONS)
            rate = streams * (age - timed) / seconds
            yield Figure(f"Arrow, {_CONNECTIONS} connections × 1,000 points", rate, "points/s")
            yield from stages(after, Connection(server.url).metrics())
        yield Figure("snapshots meanwhile", Connection(server.url).metrics()["snapshots_total"], "")
        yield from restore(server, [Traffic(range(streams), age)])


def share_case(run: Run) -> Iterator[Figure]:
    """How much of the CPU engine's own rate bulk requests keep, whatever the device asked for.

    The server and the engine take turns, so that both meet the same noise and both get fresh
    memory. The server is paused meanwhile, so its background work gains no time.
    """
    streams, age = run.streams or REQUEST_STREAMS, max(run.age or 4032, 2 * REQUEST_POINTS)
    points, edges = streams * (age - REQUEST_POINTS), range(REQUEST_POINTS, age, _TURN_POINTS)
    for connections in (1, 2):
        own = replace(run, folder=run.folder / str(connections), device="cpu")
        with own.server(streams) as server, closing(EngineAlone(streams)) as engine:
            turns = []
            for start, stop in pairwise([0, *edges, age]):
                ages = range(start, stop, REQUEST_POINTS)
                over_http = _pour_together(server, streams, ages, connections)
                with server.paused():
                    turns.append((over_http, engine.seconds_until(stop, REQUEST_POINTS)))
        served, alone = points / np.sum(turns[1:], axis=0)
        yield Figure(f"Arrow on the CPU, {connections} at a time", float(served), "points/s")
        yield Figure("  the engine alone", float(alone), "points/s")
        yield Figure("  share kept", float(100 * served / alone), "%")


def _pour_together(server: ServerProcess, streams: int, ages: range, connections: int) -> float:
    """The seconds, when connections divide the streams and send `ages.step` points of each."""

    def pour(first: int) -> None:
        own = Traffic(range(first, streams, connections), ages.start)
        Connection(server.url).pour(own.until(ages.stop, ages.step))

    started = perf_counter()
    with ThreadPoolExecutor(connections) as clients:
        list(clients.map(pour, range(min(connections, streams))))
    return perf_counter() - started


def written_case(run: Run) -> Iterator[Figure]:
    """What the server writes to the disk, as the system counts it, for points in bulk and alone."""
    streams, age = run.streams or 50, run.age or 140_000  # Two snapshots of each.
    with run.server(streams, history="40MB") as server:
        front, traffic = psutil.Process(server.process.pid), Traffic(range(streams))
        if not hasattr(front, "io_counters"):
            yield Figure("not run: this system does not count a process's writes", 0, "")
            return

        def written() -> int:
            sleep(_SETTLING_SECONDS)
            return int(front.io_counters().write_bytes)

        connection, first = Connection(server.url), written()
        connection.pour(traffic.until(age, -(-REQUEST_STREAMS * REQUEST_POINTS // streams)))
        second = written()
        yield Figure(
            f"{streams:,} noisy streams in bulk", (second - first) / streams / age, "B/point"
        )
        yield Figure("  snapshots", connection.metrics()["snapshots_total"], "")
        for request in traffic.singles(_SINGLES):
            connection.post(*request)
        yield Figure("one point with a key", (written() - second) / _SINGLES / 1e3, "kB")


def steady_case(run: Run) -> Iterator[Figure]:
    """A server's memory and time, at a tenth of its streams' age and at the whole.

    A second server is then brought to that tenth. The two take turns, and so meet the same noise.
    """
    streams, age = run.streams or 1, run.age or 2_000_000
    marks, young, old = (max(age // 10, 1), age), Traffic(range(streams)), Traffic(range(streams))
    with run.server(streams, history="2MB") as server:
        to_old = Connection(server.url)
        for mark in marks:
            to_old.pour(old.until(mark, _STEADY_POINTS))
            yield Figure(f"at {mark:,} points, memory", _resident_bytes(server) / 1e6, "MB")
        with replace(run, folder=run.folder / "young").server(streams, history="2MB") as second:
            Connection(second.url).pour(young.until(marks[0], _STEADY_POINTS))
            # New connections, since the first may have been closed as idle by now.
            sides = (Connection(second.url), young), (Connection(server.url), old)
            rounds = range(max(age // 40 // _STEADY_POINTS, 1))
            turns = [[_steady_turn(*side) for side in sides] for _ in rounds]
    medians = np.median(turns, axis=0) * 1e6 / _STEADY_POINTS / streams
    for mark, (whole, launches, rest) in zip(marks, medians.tolist(), strict=True):
        yield Figure(f"from {mark:,} points, time", whole, "µs/point")
        yield Figure("  in launches", launches, "µs/point")
        yield Figure("  outside them", rest, "µs/point")


def _steady_turn(connection: Connection, traffic: Traffic) -> tuple[float, float, float]:
    """A request's seconds: in all, in launches, and outside them."""
    before = connection.metrics()["launch_seconds_total"]
    whole = connection.post("/v1/points", traffic.arrow(_STEADY_POINTS), ARROW)
    launches = connection.metrics()["launch_seconds_total"] - before
    return whole, launches, whole - launches


CASES: dict[str, Callable[[Run], Iterator[Figure]]] = {
    "rates": rates.rates_case,
    "baseline": rates.baseline_case,
    "cpu": rates.cpu_case,
    "shards": rates.shards_case,
    "groups": rates.groups_case,
    "fields": rates.fields_case,
    "disk": disk_case,
    "bulk": bulk_case,
    "share": share_case,
    "fleet": fleet_case,
    "snapshots": snapshots_case,
    "live": live_case,
    "written": written_case,
    "remote-write": remote_write_case,
    "victoria-metrics": victoria_case,
    "steady": steady_case,
    "refusals": refusals_case,
    "churn": churn_case,
}


def _resident_bytes(server: ServerProcess) -> int:
    """Of the server and its workers."""
    front = psutil.Process(server.process.pid)
    return sum(process.memory_info().rss for process in (front, *front.children(recursive=True)))
