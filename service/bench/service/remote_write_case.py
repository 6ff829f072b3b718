"""Remote write: its rate, and its processor time beside that of VictoriaMetrics."""

import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import httpx

from colonnade.service.bench.service import remote_write
from colonnade.service.bench.service.figures import Figure, Run, percentiles, stages
from colonnade.service.bench.service.load import Connection
from colonnade.service.bench.service.server import processor_seconds

_FIRST_SCRAPES = 2  # Not timed. A counter's first rate, and so its stream, comes with its second.
_SETTLING_SECONDS = 2.0  # Background work that the samples caused is charged to them.
_START_SECONDS = 60
_SCORED = ("points_total ok", "points_total warming_up")
_VICTORIA = "victoria-metrics"


class _Load:
    """Prometheus's queues: each connection has its own series, and one request at a time."""

    def __init__(self, run: Run) -> None:
        self.series = run.streams or (100_000 if run.device == "cuda" else 10_000)
        age, size = max(run.age or 200, _FIRST_SCRAPES + 1), remote_write.SAMPLES_A_REQUEST
        parts = [range(self.series)[at : at + size] for at in range(0, self.series, size)]
        self.queues = [list(remote_write.scrapes(part, age)) for part in parts]
        self.samples = self.series * (age - _FIRST_SCRAPES)

    def send(self, url: str, scrapes: slice) -> list[float]:
        def send_queue(bodies: list[bytes]) -> list[float]:
            queue = Connection(url)
            return [queue.post("/api/v1/write", b, remote_write.HEADERS) for b in bodies[scrapes]]

        with ThreadPoolExecutor(len(self.queues)) as clients:
            return list(chain.from_iterable(clients.map(send_queue, self.queues)))


class _Cost(NamedTuple):
    seconds: float
    processor_seconds: float
    waits: list[float]


def remote_write_case(run: Run) -> Iterator[Figure]:
    yield from (ours := _colonnade(run, load := _Load(run)))
    if run.baseline:
        rate, time_taken, *_ = _colonnade(run.on_baseline(), load)
        yield from (each._replace(name=f"baseline, {each.name}") for each in (rate, time_taken))
        yield Figure("as a multiple of the baseline's rate", ours[0].value / rate.value, "times")


def victoria_case(run: Run) -> Iterator[Figure]:
    """The same bodies go to each in turn. VictoriaMetrics only stores them, and does not sync."""
    if not shutil.which(_VICTORIA):
        yield Figure(f"not run: {_VICTORIA} is not installed", 0, "")
        return
    load = _Load(run)
    with _victoria_metrics(run.folder / _VICTORIA) as (url, pid):
        load.send(url, slice(_FIRST_SCRAPES))
        theirs = 1e6 * _measure(load, url, pid).processor_seconds / load.samples
        stored = Connection(url).metrics()["vm_rows_inserted_total promremotewrite"]
    if stored != load.samples + _FIRST_SCRAPES * load.series:
        raise ValueError(f"VictoriaMetrics stored only {stored:,.0f} samples")
    rate, ours, *_ = _colonnade(run, load)
    yield from (rate, ours, Figure("VictoriaMetrics's processor time", theirs, "µs/sample"))
    if theirs:  # A tiny run takes less than a tick of the clock.
        yield Figure("Colonnade's, as a multiple of it", ours.value / theirs, "times")


def _colonnade(run: Run, load: _Load) -> list[Figure]:
    with run.server(load.series) as server:
        load.send(server.url, slice(_FIRST_SCRAPES))
        before = Connection(server.url).metrics()
        cost = _measure(load, server.url, server.process.pid)
        after = Connection(server.url).metrics()
    if (scored := sum(after[name] - before[name] for name in _SCORED)) != load.samples:
        raise ValueError(f"{scored:,.0f} of {load.samples:,} samples were scored")
    name = f"{load.series:,} series over {len(load.queues)} connections"
    return [
        Figure(name, scored / cost.seconds, "samples/s"),
        Figure("processor time", 1e6 * cost.processor_seconds / scored, "µs/sample"),
        *percentiles("a request", cost.waits),
        *stages(before, after),
    ]


def _measure(load: _Load, url: str, pid: int) -> _Cost:
    time.sleep(_SETTLING_SECONDS)
    used, started = processor_seconds(pid), time.perf_counter()
    waits = load.send(url, slice(_FIRST_SCRAPES, None))
    seconds = time.perf_counter() - started
    time.sleep(_SETTLING_SECONDS)
    return _Cost(seconds, processor_seconds(pid) - used, waits)


@contextmanager
def _victoria_metrics(folder: Path) -> Iterator[tuple[str, int]]:
    """Its URL and its process, with default settings."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    flags = f"-httpListenAddr={address}", f"-storageDataPath={folder}", "-loggerLevel=ERROR"
    with subprocess.Popen([_VICTORIA, *flags]) as process:
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not _answers(f"http://{address}/health"):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise ChildProcessError(f"{_VICTORIA} did not start")
                time.sleep(0.1)
            yield f"http://{address}", process.pid
        finally:
            process.kill()


def _answers(url: str) -> bool:
    with suppress(httpx.TransportError):
        return httpx.get(url, trust_env=False).is_success
    return False
