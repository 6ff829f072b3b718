"""Live and bulk rates over a fleet, and how other servers' compare with this one's."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from time import perf_counter

from colonnade.kernels.threads import core_count
from colonnade.service.bench.service.figures import Figure, Rates, Run, stages
from colonnade.service.bench.service.load import ARROW, Connection, Traffic
from colonnade.service.bench.service.server import ServerProcess
from colonnade.service.live.submission import MAX_STREAMS

FIELDS = 10

_AGE = 150  # Past the warm-up, so that spikes open incidents.
_BULK_VALUES, _BULK_POINTS = 1000, 250  # A request's streams times their fields; and of each.
_CONNECTIONS = (1, 2, 4, 8, 16, 32)
_TRIAL_ROUNDS, _ROUNDS = 6, 64  # The second takes in a compaction.
LIVE_POINTS = len(_CONNECTIONS) * _TRIAL_ROUNDS + _ROUNDS  # That `Fleet.live` sends each stream.


def rates_case(run: Run) -> Iterator[Figure]:
    yield from _own(run)


def baseline_case(run: Run) -> Iterator[Figure]:
    if not run.baseline:
        yield Figure("not run: name another installation with --baseline", 0, "")
        return
    yield from _own(run)
    yield from measure(run.on_baseline(), "baseline", other := Rates())
    yield Figure("live, as a multiple of the baseline's", run.own.live / other.live, "times")
    yield Figure("bulk, likewise", run.own.bulk / other.bulk, "times")
    if other.processor:  # A tiny run takes less than a tick of the clock.
        yield Figure("processor time, likewise", run.own.processor / other.processor, "times")


def cpu_case(run: Run) -> Iterator[Figure]:
    if run.device == "cpu":
        yield Figure("not run: it compares a GPU with the CPU", 0, "")
        return
    yield from _own(run)
    on_cpu = replace(run, device="cpu", streams=_streams(run))
    yield from measure(on_cpu, "CPU", other := Rates(), with_bulk=False)
    yield Figure("live, as a multiple of the CPU server's", run.own.live / other.live, "times")


def shards_case(run: Run) -> Iterator[Figure]:
    yield from _share_kept(run, "2 shards", layout=(2, 1))


def groups_case(run: Run) -> Iterator[Figure]:
    yield from _share_kept(run, "4 groups", layout=(1, 4))


def fields_case(run: Run) -> Iterator[Figure]:
    yield from _share_kept(run, f"{FIELDS} fields", fields=FIELDS)


def _share_kept(
    run: Run, name: str, layout: tuple[int, int] = (1, 1), fields: int = 0
) -> Iterator[Figure]:
    yield from _own(run)
    yield from measure(run, name, other := Rates(), layout, fields)
    yield Figure(f"{name}, share of the live rate kept", 100 * other.live / run.own.live, "%")
    yield Figure(f"{name}, share of the bulk rate kept", 100 * other.bulk / run.own.bulk, "%")


def _streams(run: Run) -> int:
    return run.streams or (100_000 if run.device == "cuda" else 2000)


def _own(run: Run) -> Iterator[Figure]:
    """Once for all the cases that compare with it."""
    if not run.own.bulk:
        yield from measure(run, "unsharded", run.own)


def measure(
    run: Run,
    name: str,
    rates: Rates,
    layout: tuple[int, int] = (1, 1),
    fields: int = 0,
    with_bulk: bool = True,
) -> Iterator[Figure]:
    """Fills in `rates`. All of the layout's shards and groups share one device.

    With `fields`, there are as many times fewer streams, and each value counts as a point.
    """
    values, age = _streams(run), run.age or _AGE
    streams, (shards, groups) = max(values // (fields or 1), 1), layout
    flags = f"--shards={shards}", f"--groups={groups}", f"--ranks-per-gpu={shards * groups}"
    with replace(run, folder=run.folder / name).server(values, *flags) as server:
        fleet = Fleet(server, streams, fields)
        run.progress(f"{name}: ageing {streams:,} streams to {age:,} points")
        fleet.bulk(age)
        yield from fleet.live(name, rates)
        if with_bulk:
            before = Connection(server.url).metrics()
            rates.bulk = fleet.bulk(fleet.age + _BULK_POINTS)
            yield Figure(f"{name}, bulk", rates.bulk, "points/s")
            yield from stages(before, Connection(server.url).metrics())


class Fleet:
    """A server's streams, all of one age. A rate includes the wait for incident tracking."""

    def __init__(self, server: ServerProcess, streams: int, fields: int = 0, age: int = 0) -> None:
        self._server, self._streams, self._fields, self.age = server, streams, fields, age
        self._values = streams * (fields or 1)

    def bulk(self, age: int) -> float:
        """Sends history up to this age, and returns the points a second."""
        parts = self._parts(_BULK_VALUES // (self._fields or 1))
        queues: list[Iterable[bytes]] = [part.until(age, _BULK_POINTS) for part in parts]
        if age - self.age <= _BULK_POINTS:  # They fit in memory, so the client need not be timed.
            queues = [list(bodies) for bodies in queues]

        def pour(bodies: Iterable[bytes]) -> None:
            Connection(self._server.url).pour(bodies)

        started, points, self.age = perf_counter(), self._values * (age - self.age), age
        with ThreadPoolExecutor(max(core_count() // 2, 2)) as clients:
            list(clients.map(pour, queues))
        return points / self._seconds_since(started)

    def live(self, name: str, rates: Rates) -> Iterator[Figure]:
        """Rounds of a point for each stream, over as many connections as prove the fastest."""
        counts = [count for count in _CONNECTIONS if count * MAX_STREAMS >= self._streams]
        trials = {count: self._rounds(count, _TRIAL_ROUNDS)[0] for count in counts}
        best, before = max(counts, key=trials.__getitem__), Connection(self._server.url).metrics()
        rates.live, rates.processor = self._rounds(best, _ROUNDS)
        yield Figure(f"{name}, live over {best} connections", rates.live, "points/s")
        yield Figure(f"{name}, processor time", 1e6 * rates.processor, "µs/point")
        for count, rate in trials.items():
            yield Figure(f"  a trial over {count}", rate, "points/s")
        yield from stages(before, Connection(self._server.url).metrics())

    def _rounds(self, connections: int, rounds: int) -> tuple[float, float]:
        """Points a second, and the processor seconds of the server and its workers for each."""
        parts = self._parts(-(-self._streams // connections))
        queues = [[part.arrow(1) for _ in range(rounds)] for part in parts]

        def send(bodies: Iterable[bytes]) -> None:
            connection = Connection(self._server.url)
            for body in bodies:
                connection.post("/v1/points", body, ARROW)

        used, started = self._server.processor_seconds(), perf_counter()
        with ThreadPoolExecutor(len(queues)) as clients:
            list(clients.map(send, queues))
        seconds, points = self._seconds_since(started), self._values * rounds
        self.age += rounds
        return points / seconds, (self._server.processor_seconds() - used) / points

    def _parts(self, size: int) -> list[Traffic]:
        every = range(self._streams)
        return [Traffic(every[at : at + size], self.age, self._fields) for at in every[::size]]

    def _seconds_since(self, started: float) -> float:
        Connection(self._server.url).get("/v1/incidents?limit=1")  # It waits for tracking.
        return perf_counter() - started
