"""`bench table`: a shuffled long table, from a data frame to a data frame with results."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from itertools import pairwise
from statistics import median
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc

from colonnade.service.detect.detector import Detector, read_settings
from colonnade.service.detect.results import ScoredPoint
from colonnade.service.tables.columns import SLICE_ROWS, Roles, in_parallel
from colonnade.service.tables.dataset import score_dataset
from colonnade.service.tables.lanes import Lanes, Survey
from colonnade.service.tables.table import score_table
from colonnade.service.tables.task import BLOCK_BYTES, Job, piece_rows, read_block, score_lane

_CADENCE_SECONDS, _START_SECONDS = 300, 1_770_000_000
_KEPT = 0.95  # Of the points. The rest never came, so streams differ in their times and lengths.
_WATCH_SECONDS = 0.5
_CHECKED = 3  # Streams.


@dataclass(frozen=True)
class Figure:
    case: str
    rows: int
    seconds: float
    processor_seconds: float  # Of this process and all that it started.


def long_table(rows: int, streams: int) -> pa.Table:
    """Sensors with names of text, each with its own level, daily cycle and noise."""
    rng = np.random.default_rng(0)
    cells = rng.permutation(int(rows / _KEPT))[:rows]
    level, swing, phase = rng.uniform([[10.0], [0.0], [0.0]], [[1e3], [0.3], [7.0]], (3, streams))
    names = pa.array([f"sensor-{stream:06}" for stream in range(streams)])

    def make(first: int) -> pa.RecordBatch:
        point, stream = np.divmod(cells[first : first + SLICE_ROWS], streams)
        seconds = _START_SECONDS + _CADENCE_SECONDS * point + stream % _CADENCE_SECONDS
        cycle = swing[stream] * np.sin(seconds * (2 * np.pi / 86_400) + phase[stream])
        noise = np.random.default_rng(first).normal(0, 0.02, len(stream))
        times = pa.array(seconds * 1_000_000, pa.timestamp("us"))
        columns = [names.take(stream), times, level[stream] * (1 + cycle + noise)]
        return pa.record_batch(columns, ["sensor", "timestamp", "value"])

    return pa.Table.from_batches(in_parallel(make, range(0, rows, SLICE_ROWS)))


def in_process(table: pa.Table, library: str, device: str, runs: int) -> Figure:
    frame = table.to_pandas() if library == "pandas" else table
    if library == "polars":
        frame = import_module("polars").from_arrow(table)
    return _measure(
        f"score_table, {library}", table, lambda: score_table(frame, device=device), pa.table, runs
    )


def on_ray(ray: Any, table: pa.Table, device: str, runs: int) -> Figure:
    """From blocks in Ray's object store to blocks there, the shuffle included."""
    dataset = ray.data.from_arrow([pa.table(batch) for batch in table.to_batches()])
    return _measure(
        "score_dataset",
        table,
        lambda: score_dataset(dataset, device=device),
        lambda scored: pa.concat_tables(ray.get(scored.to_arrow_refs())),
        runs,
    )


def task_alone(table: pa.Table, device: str, runs: int) -> Figure:
    """What Ray's tasks run, one after another, on pieces that were cut beforehand."""
    settings, shape = read_settings(None, {})
    job = Job(Roles.of("sensor", "timestamp", None, settings), settings, shape, device)
    batches = table.to_batches()
    blocks = in_parallel(lambda batch: read_block(pa.table(batch), job.roles), batches)
    most_rows = piece_rows(BLOCK_BYTES, table.nbytes / len(table), device)
    survey = Survey.joined(in_parallel(lambda b: Survey.of(b, len(table), most_rows), blocks))
    lanes = Lanes.plan(survey, len(table), most_rows, 1, job.most_streams(device))
    marks = np.concatenate(in_parallel(lanes.pieces, blocks))
    pieces = in_parallel(lambda n: table.filter(marks == n), range(lanes.first_pieces[-1]))
    edges = lanes.first_pieces

    def run() -> list[pa.Table]:
        each_lane = (pieces[first:stop] for first, stop in pairwise(edges))
        return [scored for lane in each_lane for scored in score_lane(job, lane)]

    return _measure("Ray's task alone, without Ray", table, run, pa.concat_tables, runs)


def _measure(
    case: str, table: pa.Table, run: Callable[[], Any], read: Callable[[Any], pa.Table], runs: int
) -> Figure:
    """The median. A first run, which compiles and starts workers, is checked and not timed."""
    _require_equal(read(run()), table)
    spans = []
    for _ in range(runs):
        with _processor_clock() as used:
            start = time.perf_counter()
            scored = run()
            seconds = time.perf_counter() - start
        spans.append((seconds, sum(used.values())))
        del scored
    return Figure(case, len(table), *map(median, zip(*spans, strict=True)))


@contextmanager
def _processor_clock() -> Iterator[dict[int, float]]:
    """Seconds by process. It keeps looking, since the count of a worker ends with the worker."""
    before: dict[int, float] = {}
    used: dict[int, float] = {}
    ended = threading.Event()

    def read(seconds: dict[int, float]) -> None:
        for process in (own := psutil.Process(), *own.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                seconds[process.pid] = sum(process.cpu_times()[:2]) - before.get(process.pid, 0)

    def watch() -> None:
        while not ended.wait(_WATCH_SECONDS):
            read(used)

    read(before)
    (watcher := threading.Thread(target=watch)).start()
    try:
        yield used
    finally:
        ended.set()
        watcher.join()
        read(used)


def _require_equal(scored: pa.Table, table: pa.Table) -> None:
    if len(scored) != len(table):
        raise RuntimeError(f"{len(table):,} rows gave {len(scored):,} results")
    for name in table["sensor"][:_CHECKED].to_pylist():
        own = scored.filter(pc.field("sensor") == name)
        alone = Detector(device="cpu").score(own["value"], own["timestamp"])
        for column in ScoredPoint._fields:
            ours, theirs = own[column].to_numpy(), getattr(alone, column)
            if not np.array_equal(ours, theirs, equal_nan=theirs.dtype.kind == "f"):
                raise RuntimeError(f"{column} of {name} differs from a Detector's on the CPU")
