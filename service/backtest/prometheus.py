"""Reads a Prometheus's history, and makes of it the points that a server would have made."""

import asyncio
import pickle
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import cache

import httpx
import numpy as np

from colonnade.service.alerting.endpoints import EndpointError, client_for, headers_for
from colonnade.service.alerting.rules import Rules
from colonnade.service.alerting.sections import Prometheus, Query
from colonnade.service.backtest.periods import Arrival, Part, Period, in_periods
from colonnade.service.backtest.run import Fleet
from colonnade.service.inputs.histograms import stage
from colonnade.service.inputs.histograms.merged import Merged
from colonnade.service.inputs.prometheus import backfill, query_api
from colonnade.service.inputs.prometheus.labelled import LabelledSamples
from colonnade.service.inputs.prometheus.queries import MOST_STEPS
from colonnade.service.inputs.prometheus.query_api import QueryError
from colonnade.service.inputs.prometheus.rates import LOOKBACK_MS
from colonnade.service.inputs.prometheus.remote_write import describe
from colonnade.service.inputs.prometheus.router import Fault, Router
from colonnade.service.inputs.prometheus.series import SeriesTable
from colonnade.service.inputs.prometheus.wire import OversizedBodyError, read_request
from colonnade.service.live.ids import UNKNOWN, Ids, IdTable
from colonnade.service.outbound import client_options
from colonnade.service.store.history import LATEST
from colonnade.service.types import clock
from colonnade.service.types.labels import NAME, selector_terms
from colonnade.service.types.settings import Settings, duration_seconds

_MOST_SAMPLES, _MOST_BYTES = 4_000_000, 256 << 20  # Of one answer to a remote read.
_WANTED_SAMPLES = 500_000
_FIRST_MS, _SHORTEST_MS, _LONGEST_MS = 600_000, 1000, 86_400_000
_PATIENCE_SECONDS = 600


def selectors_in(rules: Rules) -> list[str]:
    """Those that say which series to watch. A rule about a query's streams names no series."""
    of_queries = {(NAME, "=", name) for name in rules.query_names}
    wanted = [rule for rule in rules.rules if rule.keep is not False]
    if any(rule.keep is False and not (rule.match or rule.stream) for rule in rules.rules):
        wanted = [rule for rule in wanted if rule.keep]
    selectors = []
    for rule in wanted:
        if rule.match and not of_queries & set(terms := selector_terms(rule.match)):
            selectors.append(rule.match)
            # A rule may name a classic histogram without `_bucket`.
            if rule.quantiles is not None and (name := _plain_name(terms)):
                selectors.append(rule.match.replace(name, f"{name}_bucket", 1))
    return list(dict.fromkeys(selectors))


def _plain_name(terms: list[tuple[str, str, str]]) -> str | None:
    names = (text for label, operator, text in terms if (label, operator) == (NAME, "="))
    return next((name for name in names if not name.endswith("_bucket")), None)


class PrometheusFleet(Fleet):
    """From `start`, in microseconds, until now. A temporary file serves later readings."""

    def __init__(
        self, url: str, rules: Rules, selectors: Sequence[str], start: int, end: int = LATEST
    ) -> None:
        self.table, self._rules, self._selectors = IdTable(), rules, selectors
        self._server = _server_at(url, rules)
        self._copy = tempfile.TemporaryFile(prefix="colonnade-")  # noqa: SIM115
        self._arrivals = 0  # In that file.
        # Queries are as sure of late samples as they would be on a server.
        delay = max((duration_seconds(query.delay) for query in rules.queries), default=0)
        self._start, self._end = max(start // 1000, 0), clock.now() // 1000 - 1000 * delay
        self._end = min(self._end, end // 1000)
        self._settings = [Settings()]
        self._complete = cache(lambda mask: Settings.parse(rules.policy_of(mask).settings))
        self._router, self._series = Router(rules), SeriesTable()
        self._histograms: dict[int, Merged] = defaultdict(Merged)
        self._current: dict[str, frozenset[bytes]] = defaultdict(frozenset)  # By query.
        self._faults: dict[Fault, None] = {}

    def close(self) -> None:
        self._copy.close()

    def periods(self, points: int, threads: Executor) -> Iterator[Period]:
        if self._arrivals:
            return in_periods(self._copied(), points, threads)
        # Asking is the slow part, so a period for each answer costs nothing, and shows progress.
        return in_periods(self._fetched(), 0, threads)

    def settings_of(self, handle: int) -> Settings:
        return self._settings[handle]

    def notes(self) -> list[str]:
        return [describe(list(self._faults)).replace("stored", "scored")] if self._faults else []

    def _copied(self) -> Iterator[Arrival]:
        self._copy.seek(0)
        return (pickle.load(self._copy) for _ in range(self._arrivals))

    def _fetched(self) -> Iterator[Arrival]:
        steps = [1000 * MOST_STEPS * duration_seconds(query.every) for query in self._rules.queries]
        start, span = self._start, _FIRST_MS
        longest = limit = min([*steps, _LONGEST_MS])
        with _Asker(self._server) as asker:
            while start < self._end:
                end = min(start + min(span, longest), self._end)
                try:
                    samples = self._ask(asker, start, end)
                except (QueryError, OversizedBodyError) as error:
                    # Each server reports a range that is too long in its own way.
                    if (longest := (end - start) // 2) < _SHORTEST_MS:
                        raise ValueError(_cause(error)) from None
                    continue
                # A merged point may come a little after its time.
                complete = 1000 * (end if end == self._end else end - LOOKBACK_MS)
                share = (end - self._start) / (self._end - self._start)
                arrival = Arrival(self._points(samples, end), complete, share)
                pickle.dump(arrival, self._copy, pickle.HIGHEST_PROTOCOL)
                self._arrivals += 1
                yield arrival
                start, count = end, len(samples.values) + len(samples.histograms)
                # It creeps back up, since a failure may have had another cause.
                longest = min(longest + longest // 8, limit)
                span = min(2 * span, longest) if count < _WANTED_SAMPLES else span

    def _ask(self, asker: "_Asker", start: int, end: int) -> LabelledSamples:
        parts = [asker.read(selector, start, end) for selector in self._selectors]
        current = {}
        for query in self._rules.queries:
            step = duration_seconds(query.every)
            first, last = -(-start // (1000 * step)) * step, (end - 1) // (1000 * step) * step
            if first <= last:
                answer = asker.query(query, first, last, self._current[query.name])
                parts.append(answer.samples)
                current[query.name] = answer.current
        self._current.update(current)
        return _joined(parts)

    def _points(self, given: LabelledSamples, now: int) -> list[Part]:
        samples = self._router.sort_out(given, now)
        self._faults.update(dict.fromkeys(samples.faults))
        made = self._series.convert([samples], now)
        self._series.update(made.changed)
        places, owners = np.unique(made.streams, return_inverse=True)
        handles = self._handles(samples.ids.take(places)).astype(np.int32)[owners]
        parts = [Part(handles, made.timestamps, made.values, np.zeros(len(handles), np.bool_))]
        if samples.histograms:
            derived, _ = stage.advance(self._histograms, samples.histograms, now)
            parts += self._points(derived, now)
        return parts

    def _handles(self, ids: Ids) -> np.typing.NDArray[np.int64]:
        new = ids.take(np.flatnonzero(self.table.find(ids) == UNKNOWN))
        self._settings += map(self._complete, self._rules.index.masks(new.tolist()))
        self.table.add(new)
        return self.table.find(ids)


class _Asker:
    def __init__(self, server: Prometheus) -> None:
        self._server, self._loop = server, asyncio.Runner()
        self._clients: dict[str, httpx.AsyncClient] = {}  # By query.
        self._reader: httpx.Client | None = None

    def __enter__(self) -> "_Asker":
        return self

    def __exit__(self, *exception: object) -> None:
        for client in self._clients.values():
            self._loop.run(client.aclose())
        self._loop.close()
        if self._reader:
            self._reader.close()

    def query(
        self, query: Query, first: int, last: int, before: frozenset[bytes]
    ) -> query_api.Answer:
        server = query.prometheus or self._server
        try:
            if query.name not in self._clients:
                self._clients[query.name] = client_for(server)
            asking = query_api.ask(self._clients[query.name], server, query, first, last)
            return query_api.read(*self._loop.run(asking), query, first, last, before)
        except EndpointError as error:
            raise ValueError(f"query {query.name}: {error}") from None
        except QueryError as error:
            # A shorter range would only wait as long again.
            kind = ValueError if str(error).startswith("cannot reach") else QueryError
            raise kind(f"query {query.name}: {error}") from None

    def read(self, selector: str, start: int, end: int) -> LabelledSamples:
        server, url = self._server, str(self._server.url)
        if not self._reader:
            options = client_options(url, server.ca_file)
            self._reader = httpx.Client(base_url=url, timeout=_PATIENCE_SECONDS, **options)
        try:
            self._reader.headers = self._loop.run(headers_for(server, "application/x-protobuf"))
        except EndpointError as error:
            raise ValueError(str(error)) from None
        body = backfill.read_range(self._reader, selector, start, end)
        return read_request(body, _MOST_BYTES, _MOST_SAMPLES)


def _server_at(url: str, rules: Rules) -> Prometheus:
    """The file's credentials go only to the server that the file gives them for."""
    try:
        server = Prometheus.model_validate({"url": url})
    except ValueError:
        raise ValueError("--prometheus: give a URL, such as http://localhost:9090") from None
    own = rules.prometheus
    return own if own and str(own.url).rstrip("/") == str(server.url).rstrip("/") else server


def _cause(error: Exception) -> str:
    return str(error) if isinstance(error, QueryError) else "too many series match; narrow --match"


def _joined(parts: Sequence[LabelledSamples]) -> LabelledSamples:
    """A sample that two selectors give is then seen to be repeated."""
    keys, series = list[bytes](), [np.zeros(0, np.int64)]
    for part in parts:
        series.append(part.series + len(keys))
        keys += map(part.keys.raw, range(len(part.keys)))
    times = np.concatenate([series[0], *(part.milliseconds for part in parts)])
    values = np.concatenate([np.zeros(0), *(part.values for part in parts)])
    whole = LabelledSamples.of(keys, np.concatenate(series), times, values)
    return replace(whole, histograms=[each for part in parts for each in part.histograms])
