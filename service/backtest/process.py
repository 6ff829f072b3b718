"""Runs a backtest of a server's history in a process that gets only the time that is spare.

The job goes in as a pickle. Lines of JSON come back: `progress`, and last `result` or `error`.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from colonnade.kernels.engine import DeviceError
from colonnade.service.alerting.rules import Rules
from colonnade.service.backtest.paging import Circumstances
from colonnade.service.backtest.periods import Integers, Period
from colonnade.service.backtest.results import Budget
from colonnade.service.backtest.run import Backtest, Fleet
from colonnade.service.backtest.stored import StoredHistory
from colonnade.service.live.ids import Ids, IdTable
from colonnade.service.types.settings import Settings

PROGRESS, RESULT = b'{"progress":', b'{"result":'


@dataclass
class StoredFleet(Fleet):
    """A server's streams, in the order of `history.keys`."""

    history: StoredHistory
    ids: list[str]
    last_times: Integers
    present: list[Settings]
    candidate: list[Settings]
    unsimulated: list[str]
    circumstances: Circumstances

    @cached_property
    def table(self) -> IdTable:  # type: ignore[override]
        """Made where it is used, since each process hashes ids in its own way."""
        table = IdTable()
        table.add(Ids.of(self.ids))
        return table

    def periods(self, points: int, threads: Executor) -> Iterator[Period]:
        return self.history.periods(points, threads)

    def periods_of(self, handles: Integers, points: int, threads: Executor) -> Iterator[Period]:
        return self.history.periods(points, threads, handles - 1)

    def settings_of(self, handle: int) -> Settings:
        return self.candidate[handle - 1]

    def present_settings_of(self, handle: int) -> Settings | None:
        present = self.present[handle - 1]
        return None if present is self.candidate[handle - 1] else present

    def ended_before(self, time: int) -> Integers:
        return np.flatnonzero(self.last_times < time) + 1

    def not_simulated(self) -> list[str]:
        return self.unsimulated

    def notes(self) -> list[str]:
        return self.history.notes()


@dataclass(frozen=True)
class Job:
    fleet: StoredFleet
    rules: dict[str, Any]  # Parsed rules hold functions, which do not pickle.
    start: int
    device: str
    budget: Budget | None


class BacktestProcess:
    """Its methods block."""

    def __init__(self) -> None:
        command = [sys.executable, "-P", "-m", __name__]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        give_way(self._process.pid)

    def send(self, job: Job) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError), self._process.stdin as pipe:  # `read` will say why.
            pickle.dump(job, pipe, pickle.HIGHEST_PROTOCOL)

    def read(self) -> bytes:
        assert self._process.stdout
        if (line := self._process.stdout.readline()).endswith(b"\n"):
            return line
        status = self._process.wait()
        cause = "it may have run out of memory" if status < 0 else "see the server's log"
        return _line({"error": f"the backtest's process ended with status {status}; {cause}"})

    def close(self) -> None:
        self._process.kill()
        self._process.wait()


def give_way(process: int) -> None:
    """Live scoring comes first for the processors, and last if memory runs out."""
    os.setpriority(os.PRIO_PROCESS, process, 19)
    if sys.platform == "linux":
        with suppress(OSError):  # A sandbox may refuse these refinements.
            Path(f"/proc/{process}/oom_score_adj").write_text("1000")
        with suppress(OSError):
            os.sched_setscheduler(process, os.SCHED_IDLE, os.sched_param(0))


def _line(message: dict[str, Any]) -> bytes:
    return orjson.dumps(message, option=orjson.OPT_APPEND_NEWLINE)


def _say(message: dict[str, Any]) -> None:
    sys.stdout.buffer.write(_line(message))
    sys.stdout.buffer.flush()


def _work(job: Job) -> None:
    def progress(name: str, share: float) -> None:
        _say({"progress": share, "trying": name})

    try:
        backtest = Backtest(job.fleet, Rules.parse(job.rules), job.start, job.device, progress)
        _say({"result": backtest.run(job.budget).model_dump()})
    except (ValueError, DeviceError) as error:
        _say({"error": str(error)})


if __name__ == "__main__":
    _work(pickle.load(sys.stdin.buffer))
