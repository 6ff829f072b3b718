"""Cases with many streams, each of which gets a point at a time."""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from time import perf_counter, sleep
from urllib.parse import quote, urlencode

import numpy as np
import psutil

from colonnade.service.bench.service import disk
from colonnade.service.bench.service.figures import Figure, Rates, Run, percentiles, stages
from colonnade.service.bench.service.load import ARROW, JSON, Connection, Request, Traffic
from colonnade.service.bench.service.rates import LIVE_POINTS, Fleet
from colonnade.service.bench.service.server import ServerProcess
from colonnade.service.live.submission import MAX_STREAMS

_ROUNDS, _JSON_ROUNDS, _SINGLES, _QUERIES = 30, 5, 1000, 10
_MEMORY_MARKS = 5
_POLL_SECONDS, _STALLED_SECONDS = 0.5, 120


def fleet_case(run: Run) -> Iterator[Figure]:
    """One server throughout: history in bulk, a point for each, one point, queries, a restore."""
    streams, age = run.streams or (100_000 if run.device == "cuda" else 2000), run.age or 2000
    with run.server(streams) as server:
        run.progress(f"ageing {streams:,} streams to {age:,} points")
        fleet, before = Fleet(server, streams), Connection(server.url).metrics()
        yield Figure(
            "bulk, from their creation on", fleet.bulk(max(age - LIVE_POINTS, 1)), "points/s"
        )
        yield from stages(before, Connection(server.url).metrics())
        yield from fleet.live(f"up to age {age:,}", Rates())
        parts = _parts(streams, fleet.age)
        connection, each = Connection(server.url), f"a point for each of {len(parts[0].ids):,}"
        requests = [("/v1/points", parts[0].arrow(1), ARROW) for _ in range(_ROUNDS)]
        yield from _latency(f"{each}, Arrow", connection, requests)
        requests = [("/v1/points", parts[0].json(), JSON) for _ in range(_JSON_ROUNDS)]
        yield from _latency(f"{each}, JSON", connection, requests)
        yield from _latency("one point", connection, list(parts[0].singles(_SINGLES)))
        yield from percentiles("the disk's sync", disk.sync_seconds(run.folder))
        yield from _queries(server, parts)
        run.progress("killing the server")
        yield from restore(server, parts)


def live_case(run: Run) -> Iterator[Figure]:
    """Rounds of a point for every stream, and the front end's memory as they go on.

    On the CPU, that includes the detectors and their models.
    """
    streams, rounds = run.streams or (380_000 if run.device == "cuda" else 5000), run.age or 300
    parts = _parts(streams, 0)
    # History is long enough for the tail to reach its full size.
    with run.server(streams, history="2GB") as server, ThreadPoolExecutor(len(parts)) as clients:
        front, senders = psutil.Process(server.process.pid), [Connection(server.url) for _ in parts]

        def send(sender: Connection, part: Traffic) -> float:
            return sender.post("/v1/points", part.arrow(1), ARROW)

        empty, began = front.memory_info().rss, perf_counter()
        list(clients.map(send, senders, parts))
        yield Figure(f"creating {streams:,} streams", perf_counter() - began, "s")
        before, times, done = senders[0].metrics(), [], 1
        for mark in np.unique(np.linspace(0, max(rounds, 2), _MEMORY_MARKS + 1, dtype=int))[1:]:
            highest = front.memory_info().rss
            for _ in range(done, mark):
                times.append(max(clients.map(send, senders, parts)))
                highest = max(highest, front.memory_info().rss)
            done = mark
            yield Figure(f"up to round {mark}, the front end's peak memory", highest / 1e6, "MB")
            yield Figure(
                "  more than when empty, a stream", (highest - empty) / streams / 1e3, "kB"
            )
        after = senders[0].metrics()
        yield from percentiles("a round", times)
        yield from stages(before, after)
        yield Figure("streams unloaded", after["unloads_total"], "")
        yield from _queries(server, parts)


def snapshots_case(run: Run) -> Iterator[Figure]:
    """A restore in which every stream has a snapshot, and next to nothing is replayed."""
    streams, age = run.streams or (100_000 if run.device == "cuda" else 2000), run.age or 2000
    with run.server(streams) as server:
        run.progress(f"ageing {streams:,} streams to {age:,} points")
        (fleet := Fleet(server, streams)).bulk(age)
        run.progress("restarting the server, to save every stream")
        server.stop()
        usual, server.flags = server.flags, (*server.flags, "--snapshot-points", "1")
        server.start()
        _await_snapshots(Connection(server.url), streams)
        server.flags = usual
        yield from restore(server, _parts(streams, fleet.age))
        saved = disk.size(server.data_dir / "snapshots")
        yield Figure("  a snapshot", saved / streams / 1e3, "kB")


def _await_snapshots(connection: Connection, streams: int) -> None:
    """A stream with one point after its snapshot may not be due for another."""
    before, changed = None, perf_counter()
    while (left := connection.metrics()["replay_points"]) > streams:
        if left != before:
            before, changed = left, perf_counter()
        if perf_counter() - changed > _STALLED_SECONDS:
            raise TimeoutError(f"the server saves no snapshots, with {left:,.0f} points to go")
        sleep(_POLL_SECONDS)


def restore(server: ServerProcess, parts: Sequence[Traffic]) -> Iterator[Figure]:
    """From kill -9 and a cold cache until the server is ready and every stream has scored."""
    server.kill()
    disk.uncache(server.data_dir)
    stored, age = disk.size(server.data_dir), parts[0].age
    bodies, started = [part.arrow(1) for part in parts], perf_counter()
    server.start(ready=False)
    listening = perf_counter() - started
    server.wait_until_ready()
    (connection := Connection(server.url)).pour(bodies)
    seconds, metrics = perf_counter() - started, connection.metrics()
    streams = sum(len(part.ids) for part in parts)
    yield Figure(f"restore {streams:,} streams aged {age:,}", seconds, "s")
    yield Figure("  data folder", stored / 1e6, "MB")
    yield Figure("  replayed", metrics["replayed_points_total"], "points")
    yield Figure("  until it listened", listening, "s")
    yield Figure("  in launches", metrics["launch_seconds_total"], "s")
    yield Figure("    of that, in workers", metrics["worker_seconds_total"], "s")


def _parts(streams: int, age: int) -> list[Traffic]:
    """As few as requests allow."""
    size = -(-streams // -(-streams // MAX_STREAMS))
    return [Traffic(range(streams)[at : at + size], age) for at in range(0, streams, size)]


def _latency(name: str, connection: Connection, requests: Sequence[Request]) -> Iterator[Figure]:
    before = connection.metrics()
    yield from percentiles(name, [connection.post(*request) for request in requests])
    yield from stages(before, connection.metrics())


def _queries(server: ServerProcess, parts: Sequence[Traffic]) -> Iterator[Figure]:
    """Each asks for something that the one before did not."""
    ids, (start, end) = parts[-1].ids, parts[-1].last_day()
    chosen = [ids[turn * len(ids) // _QUERIES] for turn in range(_QUERIES)]
    paths = {
        "a page of the list": [f"/v1/streams?offset={100 * turn}" for turn in range(_QUERIES)],
        "a page by recent score": [f"/v1/streams?order=recent&offset={n}" for n in range(_QUERIES)],
        "a search": [f"/v1/streams?search={quote(stream[:-5])}" for stream in chosen],
        "a day's chart": [
            "/dashboard/chart?" + urlencode({"stream": stream, "start": start, "end": end})
            for stream in chosen
        ],
    }
    with _writing(server, parts):
        reader = Connection(server.url)
        times = {name: list(map(reader.get, own)) for name, own in paths.items()}
    for name, own in times.items():
        yield from percentiles(f"{name}, under writes", own)


@contextmanager
def _writing(server: ServerProcess, parts: Sequence[Traffic]) -> Iterator[None]:
    """Rounds follow one another without a pause."""
    stopping = threading.Event()

    def write(part: Traffic) -> None:
        Connection(server.url).pour(part.arrow(1) for _ in iter(stopping.is_set, True))

    with ThreadPoolExecutor(len(parts)) as writers:
        written = writers.map(write, parts)
        try:
            yield
        finally:
            stopping.set()
        list(written)
