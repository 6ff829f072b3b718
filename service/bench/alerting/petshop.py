"""How often GET /v1/suspects names the service at fault, on the PetShop data set.

Streams are sent under numbers, so the ranking cannot use a service's or a metric's name.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from numpy.typing import NDArray

from colonnade.service.bench.service.figures import Figure, Run
from colonnade.service.client.client import Client
from colonnade.service.types.labels import NAME, parse_series

STEP_SECONDS, FIRST_TIME = 300, 1_700_000_000
# From which of a fault's five rows a made-up heavier load holds. Most faults begin at the third.
LOADS = {"as recorded": None, "heavier load throughout": 0, "heavier load from the third row": 2}


def measure(run: Run, file: Path) -> Iterator[Figure]:
    table = pq.read_table(file)
    names = [name for name in table.column_names if name not in ("fault", "cause")]
    labels = list(map(parse_series, names))
    metrics = np.array([own[NAME] for own in labels])
    values = np.array([table[name].to_numpy() for name in names], np.float64)
    faults, causes = table["fault"].to_numpy(), table["cause"].to_pylist()
    with run.server(2 * len(names)) as server, Client(server.url) as client:
        for load, first_row in LOADS.items():
            places = []
            for fault in np.unique(faults[faults > 0]).tolist():
                run.progress(f"{load}: fault {fault}")
                rows = values[:, faults == fault]
                if first_row is not None:
                    rows[:, first_row:] *= _heavier_load(metrics, fault)[:, None]
                ranked = _rank(client, f"{load}/{fault}", values[:, faults == 0], rows)
                services = list(dict.fromkeys(labels[number]["service"] for number in ranked))
                cause = causes[int(np.argmax(faults == fault))]
                places.append(services.index(cause) if cause in services else len(names))
            for wanted, words in ((1, "first"), (3, "among the first three")):
                count = sum(place < wanted for place in places)
                yield Figure(f"{load}: the cause is {words}", count, f"of {len(places)}")


def _heavier_load(metrics: NDArray[np.str_], seed: int) -> NDArray[np.float64]:
    """For each stream: 1.5 to 3 times the requests, unevenly, and a little more latency."""
    random = np.random.default_rng(seed)
    requests = random.uniform(1.5, 3) * random.lognormal(0, 0.2, len(metrics))
    latency = random.lognormal(0.1, 0.1, len(metrics))
    return np.select([metrics == "requests", metrics == "latency"], [requests, latency], 1.0)


def _rank(
    client: Client, case: str, past: NDArray[np.float64], rows: NDArray[np.float64]
) -> list[int]:
    """Play a fault straight after the healthy history, on streams of its own."""
    values = np.hstack([past, rows])
    streams = [f's{{case="{case}",number="{number}"}}' for number in range(len(values))]
    times = FIRST_TIME + STEP_SECONDS * np.arange(values.shape[1])
    client.score_many(np.repeat(streams, len(times)), values.ravel(), np.tile(times, len(streams)))
    found = client.suspects(int(times[past.shape[1]]), int(times[-1]) + 1, len(streams))
    with ThreadPoolExecutor(16) as threads:  # So that they share commits.
        list(threads.map(client.delete, streams))
    return [streams.index(one.stream) for one in found]
