"""Whether scoring slows when every stream has an incident at once, and receivers are told."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice, product

import numpy as np
import psutil
import yaml

from colonnade.service.bench.service.figures import Figure, Run
from colonnade.service.bench.service.server import ServerProcess
from colonnade.service.client.client import Client

STREAMS, AGE, ROUNDS, STEP_SECONDS = 10_000, 150, 20, 2
TAUGHT_AT_ONCE = 10


def measure(run: Run) -> Iterator[Figure]:
    """Models work harder on any jump, so the comparison is the same jump with no alerts."""
    paces = ((f"every {STEP_SECONDS} s", STEP_SECONDS), ("without a pause", 0))
    with _receiver() as url:
        for (pace, period), (kind, direction) in product(
            paces, (("no alerts", "down"), ("storm", "up"))
        ):
            run.progress(case := f"{pace}, {kind}")
            own = replace(run, folder=run.folder / case)
            for name, value, unit in _jump(own, url, direction, period):
                yield Figure(f"{case}: {name}", value, unit)


def _jump(run: Run, url: str, direction: str, period: float) -> Iterator[Figure]:
    """Each round is a point for every stream, and starts `period` after the last or at its end."""
    count, age = run.streams or STREAMS, run.age or AGE
    streams = np.array([f'load{{job="api",pod="{number}"}}' for number in range(count)])
    random, rules = np.random.default_rng(0), run.folder / "rules.yaml"
    flags = "--device", run.device, "--max-streams", str(count), "--rules", str(rules)
    server = ServerProcess(run.folder, *flags)
    notify = [{"webhook": url}, {"alertmanager": url}, {"webhook": url, "per": "group"}]
    paging = [{"settings": {"sensitivity": "paging", "direction": direction}}]
    rules.write_text(yaml.safe_dump({"notify": notify, "group_wait": "5s", "rules": paging}))
    with server, Client(server.url) as client:
        times = iter(range(int(time.time()) - age * STEP_SECONDS, 1 << 40, STEP_SECONDS))

        def send(level: float, points: int = 1) -> float:
            values = level + random.uniform(-1, 1, count * points)
            stamps, began = np.tile(list(islice(times, points)), count), time.perf_counter()
            client.score_many(streams.repeat(points), values, stamps)
            return time.perf_counter() - began

        for taught in range(0, age, TAUGHT_AT_ONCE):
            send(100, min(TAUGHT_AT_ONCE, age - taught))
        process = psutil.Process(server.process.pid)
        seconds, before = [], sum(process.cpu_times()[:2])
        for _ in range(ROUNDS):
            seconds.append(send(200))
            time.sleep(max(period - seconds[-1], 0))
        spent = sum(process.cpu_times()[:2]) - before
        opened = sum(group.open_incidents for group in client.incident_groups("open"))
    yield Figure("open incidents", opened, "")
    yield Figure("a round, mean", 1e3 * float(np.mean(seconds)), "ms")
    yield Figure("a round, median", 1e3 * float(np.median(seconds)), "ms")
    yield Figure("a round, slowest", 1e3 * max(seconds), "ms")
    yield Figure("processor time a round", 1e3 * spent / ROUNDS, "ms")


class _Accepting(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(204)
        self.end_headers()

    def log_message(self, *arguments: object) -> None:
        pass


@contextmanager
def _receiver() -> Iterator[str]:
    with ThreadingHTTPServer(("127.0.0.1", 0), _Accepting) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
