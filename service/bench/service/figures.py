"""What every case is given, and what it reports."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from colonnade.service.bench.service.server import PROGRAM, ServerProcess
from colonnade.service.live.metrics import STAGES

_FOR_EACH_BATCH = {
    "launches": "launch_seconds_total",
    "their part in workers": "worker_seconds_total",
    "incident tracking": "tracking_seconds_total",
    "compaction": "compaction_seconds_total",
    "the front end's processor time": "process_cpu_seconds_total",
}


class Figure(NamedTuple):
    name: str
    value: float
    unit: str


@dataclass
class Rates:
    live: float = 0.0  # This and the next are in points a second.
    bulk: float = 0.0
    processor: float = 0.0  # Seconds for a live point.


@dataclass(frozen=True)
class Run:
    """`streams` and `age`, the points that each has had, replace a case's own."""

    folder: Path
    device: str
    streams: int | None = None
    age: int | None = None
    progress: Callable[[str], None] = lambda _: None
    baseline: Sequence[str] = ()  # The command of another installation.
    own: Rates = field(default_factory=Rates)  # This one's, once a case has measured them.
    program: Sequence[str] = PROGRAM

    def on_baseline(self) -> "Run":
        return replace(self, folder=self.folder / "baseline", program=self.baseline)

    def server(self, streams: int, *flags: str, history: str = "200MB") -> ServerProcess:
        """History is kept short, so that retention has work to do."""
        flags += "--device", self.device, "--max-streams", str(streams), "--history-size", history
        server = ServerProcess(self.folder, *flags)
        server.program = list(self.program)
        return server


def percentiles(name: str, seconds: Sequence[float]) -> Iterator[Figure]:
    for label, rank in (("median", 50), ("p99", 99)):
        yield Figure(f"{name}, {label}", 1e3 * float(np.percentile(seconds, rank)), "ms")


def stages(before: dict[str, float], after: dict[str, float]) -> Iterator[Figure]:
    """Where the server spent a write's time, on average."""
    spent = {name: total - before.get(name, 0) for name, total in after.items()}
    if refusals := sum(n for name, n in spent.items() if re.match("responses_total .* 429", name)):
        yield Figure("  turned away with 429", refusals, "")
    for stage in STAGES:
        if count := spent[f"write_stage_seconds_count {stage}"]:
            yield Figure(
                f"  {stage}", 1e3 * spent[f"write_stage_seconds_sum {stage}"] / count, "ms"
            )
    if batches := spent["write_stage_seconds_count score"]:
        for name, total in _FOR_EACH_BATCH.items():
            yield Figure(f"  for each batch, {name}", 1e3 * spent.get(total, 0) / batches, "ms")
        points = spent["launch_points_sum"] / spent["launch_points_count"]
        yield Figure("  points in a launch", points, "")
