"""Runs on a Ray cluster that take minutes, and so only with COLONNADE_RAY_LONG=1."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import psutil
import pyarrow as pa
import pytest

from colonnade import score_dataset, score_table
from colonnade.service.bench.tables import long_table
from support.cluster import as_dataset, as_table, assert_same_rows, two_nodes

pytestmark = [
    pytest.mark.skipif(not os.environ.get("COLONNADE_RAY_LONG"), reason="set COLONNADE_RAY_LONG=1"),
    pytest.mark.timeout(3000),
]
BLOCK_BYTES = 4 << 20
BLOCK_ROWS = 100_000


def test_a_node_is_killed_while_it_scores(tmp_path):
    table = long_table(500_000, 100)
    table = table.append_column("row", pa.array(np.arange(len(table))))
    is_early = table["timestamp"].to_numpy() < np.quantile(table["timestamp"], 0.9, method="lower")
    quick = {"health_check_period_ms": 1000, "health_check_failure_threshold": 5}
    with two_nodes(tmp_path, **quick) as cluster, ThreadPoolExecutor(1) as driver:
        (node,) = cluster.worker_nodes
        raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
        early = as_dataset(table.filter(is_early), BLOCK_BYTES)
        run = driver.submit(score_dataset, early, state=tmp_path / "state")
        while not (scoring := [p for p in raylet.children() if "(score)" in title(p)]):
            assert not run.done(), run.result()
            time.sleep(0.2)
        begun = sum(scoring[0].cpu_times()[:2])
        while sum(scoring[0].cpu_times()[:2]) < begun + 0.5:
            time.sleep(0.02)
        assert "(score)" in title(scoring[0]) and not (tmp_path / "state/state.json").exists()
        scoring[0].kill()
        cluster.remove_node(node, allow_graceful=False)  # Its blocks are lost with it.
        parts = [as_table(run.result())]
        late = as_dataset(table.filter(~is_early), BLOCK_BYTES, 1)
        parts.append(as_table(score_dataset(late, state=tmp_path / "state")))
    assert_same_rows(parts, score_table(table, device="cpu"))


def title(process):
    with suppress(psutil.Error):
        return " ".join(process.cmdline())
    return ""


def test_ten_times_the_rows_take_no_more_memory(tmp_path):
    """Four streams, each far longer than a block. The object store is fixed, and spills."""
    peaks = []
    with two_nodes(tmp_path, store_bytes=80 << 20):
        for rows in (500_000, 5_000_000):
            # Not from files: Ray's Parquet reader takes memory by rules of its own.
            dataset = as_dataset(long_table(rows, 4), BLOCK_BYTES, rows // BLOCK_ROWS)
            peak, ended = {}, threading.Event()
            watcher = threading.Thread(target=watch, args=(peak, ended))
            watcher.start()
            try:
                assert score_dataset(dataset).count() == rows
            finally:
                ended.set()
                watcher.join()
            print(f"{rows:,} rows, most MB in one process: {peak}")
            peaks.append(max(size for name, size in peak.items() if name.startswith("ray::")))
    assert peaks[1] < 1.25 * peaks[0]


def watch(peak, ended):
    """The most memory of its own that each kind of process has had."""
    while not ended.wait(0.5):
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                memory, name = process.memory_info(), title(process)
                name = name[:28] if name.startswith("ray::") else process.name()
                peak[name] = max(peak.get(name, 0), (memory.rss - memory.shared) // 10**6)
