"""Runs on a Ray cluster that take minutes, and so only with COLONNADE_RAY_LONG=1."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from colonnade import score_dataset, score_table
from colonnade.service.bench.tables import long_table
from support.cluster import as_table, assert_same_rows, two_nodes

pytestmark = [
    pytest.mark.skipif(not os.environ.get("COLONNADE_RAY_LONG"), reason="set COLONNADE_RAY_LONG=1"),
    pytest.mark.timeout(3000),
]
BLOCK_BYTES = 4 << 20
FILE_ROWS = 100_000


def stored(table, folder):
    import ray

    folder.mkdir()
    for first in range(0, len(table), FILE_ROWS):
        pq.write_table(table[first : first + FILE_ROWS], folder / f"{first}.parquet")
    ray.data.DataContext.get_current().target_max_block_size = BLOCK_BYTES
    return ray.data.read_parquet(str(folder))


def test_a_node_is_killed_while_it_scores(tmp_path):
    table = long_table(1_500_000, 300)
    table = table.append_column("row", pa.array(np.arange(len(table))))
    is_early = table["timestamp"].to_numpy() < np.quantile(table["timestamp"], 0.9, method="lower")
    quick = {"health_check_period_ms": 1000, "health_check_failure_threshold": 5}
    with two_nodes(tmp_path, **quick) as cluster, ThreadPoolExecutor(1) as driver:
        (node,) = cluster.worker_nodes
        raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
        early = stored(table.filter(is_early), tmp_path / "early")
        run = driver.submit(score_dataset, early, state=tmp_path / "state")
        while not (scoring := [p for p in raylet.children() if "(score)" in title(p)]):
            assert not run.done(), run.result()
            time.sleep(0.2)
        begun = sum(scoring[0].cpu_times()[:2])
        while sum(scoring[0].cpu_times()[:2]) < begun + 1:
            time.sleep(0.02)
        assert "(score)" in title(scoring[0]) and not (tmp_path / "state/state.json").exists()
        scoring[0].kill()
        cluster.remove_node(node, allow_graceful=False)  # Its blocks are lost with it.
        parts = [as_table(run.result())]
        late = stored(table.filter(~is_early), tmp_path / "late")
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
            dataset = stored(long_table(rows, 4), tmp_path / f"in-{rows}")
            pa.default_memory_pool().release_unused()
            peak, ended = {}, threading.Event()
            watcher = threading.Thread(target=watch, args=(peak, ended))
            watcher.start()
            try:
                score_dataset(dataset).write_parquet(str(tmp_path / f"out-{rows}"))
            finally:
                ended.set()
                watcher.join()
            assert pq.read_table(tmp_path / f"out-{rows}", columns=[]).num_rows == rows
            print(f"{rows:,} rows, most MB in one process: {peak}")
            peaks.append(max(size for name, size in peak.items() if name.startswith("ray::")))
    assert peaks[1] < 1.25 * peaks[0]


def watch(peak, ended):
    """The most memory of its own that each kind of process has had."""
    while not ended.wait(0.5):
        for process in (own := psutil.Process(), *own.children(recursive=True)):
            with suppress(psutil.Error):
                memory, name = process.memory_info(), title(process)
                name = name[:28] if name.startswith("ray::") else process.name()
                peak[name] = max(peak.get(name, 0), (memory.rss - memory.shared) // 10**6)
