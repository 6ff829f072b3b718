"""What rules and maintenance windows cost a fleet, with none, some, and ten times as many."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from typing import Any

import httpx
import numpy as np
import psutil
import yaml

from colonnade.service.bench.service.figures import Figure, Run
from colonnade.service.bench.service.server import ServerProcess
from colonnade.service.client.client import Client

STREAMS, JOBS, WINDOWS_A_RULE = 100_000, 2000, 10
RULE_COUNTS = (0, 10, 100)


def measure(run: Run) -> Iterator[Figure]:
    size, rules = run.streams or STREAMS, run.folder / "rules.yaml"
    streams = np.array([f'load{{job="job-{n % JOBS}",pod="pod-{n}"}}' for n in range(size)])
    flags = "--device", run.device, "--max-streams", str(size), "--rules", str(rules)
    server, times = ServerProcess(run.folder, *flags), count(int(time.time()) - 60)
    rules.write_text("{}")

    def write() -> None:
        with Client(server.url) as client:
            client.score_many(streams, np.ones(size), np.full(size, next(times)))

    with server:
        write()
    for number in RULE_COUNTS:
        case = f"{number} rules, {number * WINDOWS_A_RULE:,} windows"
        run.progress(case)
        own = [_scope(n) | {"silence_after": "1h", "labels": {"n": str(n)}} for n in range(number)]
        rules.write_text(yaml.safe_dump({"rules": own}))
        for start in ("with new rules", "again"):
            with server, Client(server.url) as client:
                yield Figure(f"{case}: a start {start}", 1e3 * _spent(server), "ms of processor")
                if start != "again":
                    for n in range(len(client.maintenance()), number * WINDOWS_A_RULE):
                        client.add_maintenance(**_scope(n), duration="1d", pause_learning=n < 10)
                    continue
                get = partial(client.request, "GET")
                works: dict[str, Callable[[], Any]] = {
                    "half a second at rest": partial(time.sleep, 0.5),
                    "a page of 1,000 streams": partial(get, "/v1/streams?limit=1000"),
                    "all muted streams": partial(get, "/v1/streams?only=muted"),
                    "the first write to each stream": write,
                    "the next": write,
                }
                for name, work in works.items():
                    yield from _timed(f"{case}: {name}", server, work)


def _scope(number: int) -> dict[str, str]:
    """Each of the ways to select streams, in turn."""
    return (
        {"match": f'load{{job="job-{number}"}}'},
        {"match": f'{{job=~"job-{number}|other-{number}",pod!="spare"}}'},
        {"match": f'{{pod=~"pod-{number}7.*"}}'},
        {"match": f'{{job=~".*-{number}"}}'},
        {"stream": f'load{{job="job-{number}",*'},
    )[number % 5]


def _timed(name: str, server: ServerProcess, work: Callable[[], Any]) -> Iterator[Figure]:
    waits: list[float] = []
    with httpx.Client(base_url=server.url, trust_env=False) as http, ThreadPoolExecutor() as beside:
        before, done = _spent(server), beside.submit(work)
        while not (waits and done.done()):
            waits.append(http.get("/healthz", timeout=None).elapsed.total_seconds())
            time.sleep(0.02)
        done.result()
    yield Figure(name, 1e3 * (_spent(server) - before), "ms of processor")
    yield Figure("  /healthz meanwhile, slowest", 1e3 * max(waits), "ms")


def _spent(server: ServerProcess) -> float:
    return float(sum(psutil.Process(server.process.pid).cpu_times()[:4]))
