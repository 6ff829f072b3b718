"""Times a backtest of a generated fleet's history, and a live server's rounds meanwhile.

The history is written as a server's compactions leave it, which is far quicker than sending it.
The backtest is the process that a server starts, from its start to its result.
"""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import product
from pathlib import Path

import numpy as np
import orjson

from colonnade.kernels.threads import core_count
from colonnade.service.backtest.known import Known, compare
from colonnade.service.backtest.paging import Circumstances
from colonnade.service.backtest.process import PROGRESS, BacktestProcess, Job, StoredFleet
from colonnade.service.backtest.results import DryRun
from colonnade.service.backtest.stored import StoredHistory
from colonnade.service.bench.service.figures import Figure, Run, percentiles
from colonnade.service.bench.service.load import ARROW, Connection, Traffic
from colonnade.service.store import segments
from colonnade.service.store.columns import Columns
from colonnade.service.store.files import Files
from colonnade.service.store.rows import Rows
from colonnade.service.store.store import TAIL_ROOM
from colonnade.service.types.clock import SECOND
from colonnade.service.types.settings import Settings

SETTINGS = {"sensitivity": "normal", "min_change": "10%"}
RULES = {
    "notify": [
        {"webhook": "http://chat.invalid"},
        {"alertmanager": "http://pager.invalid", "per": "group", "min_severity": "critical"},
    ],
    "rules": [{"settings": SETTINGS, "silence_after": "5m"}],
}

_START, _MINUTE, _DAY_MINUTES = 1_767_225_600 * SECOND, 60 * SECOND, 1440
_JOB_STREAMS = 50
_FAULTY_SHARE, _FAULT_MINUTES, _FAULT_FACTOR = 0.1, 20, 2.0
_BLIP_MINUTES, _BLIP_SIZE = 14 * _DAY_MINUTES, 0.25  # A stream has about one in so long.
_ROUND_SECONDS, _IDLE_ROUNDS = 0.25, 20


class _Fleet:
    """Daily cycles with noise, blips and faults. Each is scraped at its own moment."""

    def __init__(self, streams: int, minutes: int) -> None:
        random = np.random.default_rng(0)
        self.ids = [f'load{{job="j{n // _JOB_STREAMS}",pod="p{n}"}}' for n in range(streams)]
        self.minutes, self.end = minutes, _START + minutes * _MINUTE
        self._levels = random.lognormal(4, 1, (streams, 1))
        self._delays = random.integers(0, 60_000, (streams, 1)) * 1000
        faults = random.integers(minutes // 2, minutes - _FAULT_MINUTES, (streams, 1))
        self._faults = np.where(random.random((streams, 1)) < _FAULTY_SHARE, faults, 2 * minutes)

    def known(self) -> list[Known]:
        starts = (_START + self._faults * _MINUTE + self._delays).ravel().tolist()
        faults = zip(self.ids, starts, strict=True)
        length = _FAULT_MINUTES * _MINUTE
        return [Known("", time, time + length, name) for name, time in faults if time < self.end]

    def write(self, folder: Path) -> list[segments.Segment]:
        files, streams = Files(folder, ()), len(self.ids)
        height = min(max(TAIL_ROOM // streams, 1), self.minutes)
        width = max(segments.SEGMENT_CELLS // height, 1)

        def write(number: int, corner: tuple[int, int]) -> segments.Segment:
            minutes = np.arange(corner[0], min(corner[0] + height, self.minutes))
            own = np.arange(corner[1], min(corner[1] + width, streams))
            return segments.write(files, number, self._rows(number, own, minutes), 0)

        corners = list(product(range(0, self.minutes, height), range(0, streams, width)))
        with ThreadPoolExecutor(core_count()) as threads:
            return list(threads.map(write, range(len(corners)), corners))

    def _rows(self, seed: int, streams: np.ndarray, minutes: np.ndarray) -> Rows:
        usual = self._levels[streams] * (1 + 0.3 * np.sin(2 * np.pi * minutes / _DAY_MINUTES))
        random = np.random.default_rng([1, seed])
        noise = random.normal(0, 0.02, usual.shape)
        blips = random.poisson(noise.size / _BLIP_MINUTES)
        noise.flat[random.integers(0, noise.size, blips)] = _BLIP_SIZE
        since = minutes - self._faults[streams]
        factor = np.where((since >= 0) & (since < _FAULT_MINUTES), _FAULT_FACTOR, 1.0)
        records, expected = Columns.zeros(usual.size), usual * (1 + noise / 10)
        columns = {
            "key": streams[:, None] + 1,
            "position": minutes,
            "timestamp": _START + minutes * _MINUTE + self._delays[streams],
            "value": usual * (1 + noise) * factor,
            # A backtest ignores these, but must unpack them. They compress as badly as real ones.
            "expected": expected,
            "lower": 0.9 * expected,
            "upper": 1.1 * expected,
            "anomaly_score": abs(noise),
        }
        for name, column in columns.items():
            records[name].reshape(usual.shape)[...] = column
        return Rows(records)


def measure(run: Run, days: float, devices: Sequence[str], is_live: bool) -> Iterator[Figure]:
    """The rules change every stream, so each is scored twice: as it is set, and as it would be."""
    fleet = _Fleet(streams := run.streams or 10_000, int(days * _DAY_MINUTES))
    written = fleet.write(run.folder / "segments")
    yield Figure("history", streams * fleet.minutes, "points")
    yield Figure("history on disk", sum(segment.size for segment in written) / 1e6, "MB")
    history = StoredHistory(np.arange(streams) + 1, fleet.end, written)
    settings = [Settings()] * streams, [Settings.parse(SETTINGS)] * streams
    stored = StoredFleet(
        history, fleet.ids, np.full(streams, fleet.end), *settings, [], Circumstances()
    )
    results: list[DryRun] = []
    for device in devices:
        with ExitStack() as stack:
            if is_live:
                live = _Live(
                    stack.enter_context(Run(run.folder / device, device).server(streams)).url,
                    streams,
                )
                rounds = iter(range(_IDLE_ROUNDS))
                yield from percentiles(f"{device}: a live round, alone", live.rounds(rounds))
            waiter = stack.enter_context(ThreadPoolExecutor(1))
            running = waiter.submit(_timed, Job(stored, RULES, _START, device, None))
            if is_live:
                meanwhile = live.rounds(iter(running.done, True))
                yield from percentiles(f"{device}: a live round, beside the backtest", meanwhile)
            seconds, result = running.result()
        yield Figure(f"{device}: the backtest", seconds, "s")
        yield Figure(f"{device}: its rate", result.points / seconds, "points/s")
        if results and result.pages != results[0].pages:
            raise ValueError(f"{device} gave other pages than {devices[0]}")
        results.append(result)
    findings = compare(result, result.pages, fleet.known(), 0).findings
    yield Figure("faults", len(findings), "")
    yield Figure("faults that paged", sum(one.outcome == "found" for one in findings), "")
    for receiver in result.receivers:
        yield Figure(f"notifications to {receiver.name}", receiver.pages, "")


def _timed(job: Job) -> tuple[float, DryRun]:
    began = time.perf_counter()
    with closing(BacktestProcess()) as process:
        process.send(job)
        while (line := process.read()).startswith(PROGRESS):
            pass
    if "error" in (message := orjson.loads(line)):
        raise ValueError(message["error"])
    return time.perf_counter() - began, DryRun.model_validate(message["result"])


class _Live:
    """A point for each stream, four times a second."""

    def __init__(self, url: str, streams: int) -> None:
        self._server, self._traffic = Connection(url), Traffic(range(streams))
        self.rounds(iter(range(_IDLE_ROUNDS)))  # The first ones make the streams.

    def rounds(self, turns: Iterator[object]) -> list[float]:
        seconds = []
        for _ in turns:
            seconds.append(self._server.post("/v1/points", self._traffic.arrow(1), ARROW))
            time.sleep(max(_ROUND_SECONDS - seconds[-1], 0))
        return seconds
