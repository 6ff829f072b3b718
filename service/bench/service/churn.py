"""Streams that are refused, and streams that come and go: a number, and then ten times as many."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from time import monotonic, sleep

import httpx
import numpy as np
import orjson
import psutil

from colonnade.service.bench.service import disk
from colonnade.service.bench.service.figures import Figure, Run, percentiles
from colonnade.service.bench.service.load import JSON, Connection, Traffic
from colonnade.service.bench.service.server import ServerProcess

_POOL = 1000
_REFUSED_AT_ONCE = 2000  # As in a request of Prometheus's remote write.
_BRIEF_AT_ONCE, _BRIEF_POINTS = 100, 200
_HISTORY_BYTES = 4_000_000
_PROBE_PAUSE = 0.005
_SETTLING_SECONDS = 90.0  # At most. History is trimmed at least once a minute.


def refusals_case(run: Run) -> Iterator[Figure]:
    """A full pool turns away new streams, while now and then one takes a deleted one's place."""
    most, server = run.streams or 5_000_000, run.server(_POOL)
    server.flags += ("--idle-after", "1d")
    with server:
        fleet = Traffic(range(_POOL))
        Connection(server.url).pour(fleet.until(10, 10))

        def write_to_the_fleet() -> None:
            Connection(server.url).pour(fleet.until(fleet.age + min(most, 400), 2))

        yield from _probed("under ordinary writes", server, write_to_the_fleet)
        yield from _restart(server)
        for first, stop in ((0, most // 10), (most // 10, most)):

            def refuse(first: int = first, stop: int = stop) -> None:
                with httpx.Client(base_url=server.url, trust_env=False, timeout=600) as http:
                    for at in range(first, stop, _REFUSED_AT_ONCE):
                        body = _points(range(at, min(at + _REFUSED_AT_ONCE, stop)), 1)
                        if http.post("/v1/points", content=body, headers=JSON).status_code != 409:
                            raise ValueError("the pool was not full")
                    http.delete(f"/v1/streams/{fleet.ids.pop().replace('/', '%2F')}")
                    http.post("/v1/points", content=_points(range(stop, stop + 1), 1), headers=JSON)

            yield from _probed(f"{stop:,} refusals", server, refuse, stop - first)
            yield from _restart(server)


def churn_case(run: Run) -> Iterator[Figure]:
    """Streams that each get a few points and then stop, under a small limit on history."""
    most, server = run.streams or 20_000, run.server(_POOL, history=f"{_HISTORY_BYTES}B")
    server.flags += ("--idle-after", "1s")
    with server:
        for first, stop in ((0, most // 10), (most // 10, most)):

            def come_and_go(first: int = first, stop: int = stop) -> None:
                with httpx.Client(base_url=server.url, trust_env=False, timeout=600) as http:
                    for at in range(first, stop, _BRIEF_AT_ONCE):
                        body = _points(range(at, min(at + _BRIEF_AT_ONCE, stop)), _BRIEF_POINTS)
                        send = partial(http.post, "/v1/points", content=body, headers=JSON)
                        while (reply := send()).status_code in (409, 429):
                            sleep(0.2)
                        reply.raise_for_status()

            yield from _probed(f"{stop:,} short-lived streams", server, come_and_go, stop - first)
            deadline, connection = monotonic() + _SETTLING_SECONDS, Connection(server.url)
            while (size := connection.metrics()["history_bytes"]) > _HISTORY_BYTES:
                if monotonic() > deadline:
                    break
                sleep(0.5)
            yield Figure(f"  history, limited to {_HISTORY_BYTES / 1e6:g}", size / 1e6, "MB")
            yield Figure("  snapshots", disk.size(server.data_dir / "snapshots") / 1e6, "MB")
            yield from _restart(server)


def _points(streams: range, points: int) -> bytes:
    """Each is timed by its arrival."""
    ids = [f"pod-{number:08d}/cpu" for number in streams for _ in range(points)]
    values = np.random.default_rng(streams.start).normal(50, 2, len(ids))
    return orjson.dumps({"stream": ids, "value": values.tolist()})


def _probed(
    name: str, server: ServerProcess, work: Callable[[], None], streams: int = 0
) -> Iterator[Figure]:
    """The time that /healthz takes during the work, and the server's processor time."""
    stopping, before = threading.Event(), _processor_seconds(server)

    def probe() -> list[float]:
        connection = Connection(server.url)
        seconds = [connection.get("/healthz")]
        while not stopping.wait(_PROBE_PAUSE):
            seconds.append(connection.get("/healthz"))
        return seconds

    with ThreadPoolExecutor(1) as prober:
        probing = prober.submit(probe)
        try:
            work()
        finally:
            stopping.set()
    yield from percentiles(f"{name}, /healthz", probing.result())
    if streams:
        spent = _processor_seconds(server) - before
        yield Figure("  processor time for each", 1e6 * spent / streams, "µs")


def _restart(server: ServerProcess) -> Iterator[Figure]:
    server.stop()
    yield Figure("  data folder", disk.size(server.data_dir) / 1e6, "MB")
    server.start()
    yield Figure("  a start, processor time", _processor_seconds(server), "s")
    memory = psutil.Process(server.process.pid).memory_info().rss
    yield Figure("  memory after it", memory / 1e6, "MB")


def _processor_seconds(server: ServerProcess) -> float:
    return float(sum(psutil.Process(server.process.pid).cpu_times()[:2]))
