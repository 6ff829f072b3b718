"""Generated streams, and a lean client that posts them."""

import uuid
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from http.client import HTTPConnection, HTTPResponse
from time import perf_counter, sleep
from urllib.parse import quote

import numpy as np
import orjson
import pyarrow as pa
from numpy.typing import NDArray
from prometheus_client.parser import text_string_to_metric_families

ARROW = {"Content-Type": "application/vnd.apache.arrow.stream"}
JSON = {"Content-Type": "application/json"}

Request = tuple[str, bytes, dict[str, str]]  # Its path, body and headers.

_START, _CADENCE = 946_684_800, 300
_DAY = 86_400 // _CADENCE
_SIGNAL_POINTS, _STRIDE = 1 << 21, 7919
_PATIENCE = 120  # Seconds for which a request is sent again.


@cache
def _signal() -> NDArray[np.float64]:
    """A daily cycle with noise and rare spikes, so that the models never stop learning."""
    random = np.random.default_rng(0)
    cycle = 50 + 20 * np.sin(2 * np.pi * np.arange(_SIGNAL_POINTS) / _DAY)
    spikes = 60 * (random.random(_SIGNAL_POINTS) < 0.001)
    return np.asarray(cycle + spikes + random.normal(0, 2, _SIGNAL_POINTS))


class Traffic:
    """The points of a range of streams, each of which reads the signal from its own place."""

    def __init__(self, streams: range, age: int = 0, fields: int = 0) -> None:
        """Only `arrow` sends `fields`, each of which has a place of its own."""
        self.ids = [f"host-{number:05d}/cpu" for number in streams]
        self.age, self._fields = age, fields
        self._column = pa.array(self.ids)  # As in the last body.
        self._places = np.array(streams)[:, None] * (fields or 1) * _STRIDE

    def advance(self, points: int) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """Every stream's next timestamps, in seconds, and values, stream after stream."""
        steps = np.arange(self.age, self.age + points)
        self.age += points
        return np.tile(_START + steps * _CADENCE, len(self.ids)), self._values(steps)

    def _values(self, steps: NDArray[np.int64], field: int = 0) -> NDArray[np.float64]:
        return np.ravel(_signal()[(self._places + field * _STRIDE + steps) % _SIGNAL_POINTS])

    def arrow(self, points: int) -> bytes:
        steps, (times, values) = np.arange(self.age, self.age + points), self.advance(points)
        if len(self._column) != len(values):
            self._column = pa.array(self.ids).take(np.arange(len(values)) // points)
        named = {f"field{n}": self._values(steps, n) for n in range(self._fields)}
        value = pa.StructArray.from_arrays(list(named.values()), list(named)) if named else values
        table = pa.table({"stream": self._column, "timestamp": times.view("M8[s]"), "value": value})
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        return bytes(sink.getvalue())

    def json(self) -> bytes:
        """One point for each stream."""
        times, values = self.advance(1)
        columns = {"stream": self.ids, "timestamp": times.tolist(), "value": values.tolist()}
        return orjson.dumps(columns)

    def singles(self, count: int) -> Iterator[Request]:
        """Of one point each, for one stream after another."""
        for turn in range(count):
            if not (stream := turn % len(self.ids)):
                times, values = self.advance(1)
            point = {"timestamp": int(times[stream]), "value": float(values[stream])}
            path = f"/v1/streams/{quote(self.ids[stream], safe='')}/points"
            yield path, orjson.dumps({"points": [point]}), JSON

    def last_day(self) -> tuple[int, int]:
        return _START + (self.age - _DAY) * _CADENCE, _START + self.age * _CADENCE

    def until(self, age: int, points: int) -> Iterator[bytes]:
        while self.age < age:
            yield self.arrow(min(points, age - self.age))


class Connection:
    """Keeps its socket, and sends an Idempotency-Key with every write as `Client` does."""

    def __init__(self, url: str) -> None:
        self._http = HTTPConnection(url.removeprefix("http://"), timeout=3600)

    def post(self, path: str, body: bytes, headers: Mapping[str, str]) -> float:
        """Returns the seconds until the whole reply was read, with any spent turned away."""
        started, headers = perf_counter(), {**headers, "Idempotency-Key": uuid.uuid4().hex}
        while True:
            self._http.request("POST", path, body, headers)
            response = self._http.getresponse()
            if response.status != 429 or perf_counter() - started > _PATIENCE:
                _read(response)
                return perf_counter() - started
            response.read()
            sleep(int(response.headers["Retry-After"]))

    def get(self, path: str) -> float:
        started = perf_counter()
        self._http.request("GET", path)
        _read(self._http.getresponse())
        return perf_counter() - started

    def pour(self, bodies: Iterable[bytes]) -> None:
        """One request at a time. The next body is made while the server works."""
        with ThreadPoolExecutor(1) as sender:
            sending = None
            for body in bodies:
                if sending:
                    sending.result()
                sending = sender.submit(self.post, "/v1/points", body, ARROW)
            if sending:
                sending.result()

    def metrics(self) -> dict[str, float]:
        """Each sample under its name and its labels' values, joined by spaces."""
        self._http.request("GET", "/metrics")
        text = _read(self._http.getresponse()).decode()
        return {
            " ".join(
                [sample.name.removeprefix("colonnade_"), *sample.labels.values()]
            ): sample.value
            for family in text_string_to_metric_families(text)
            for sample in family.samples
        }


def _read(response: HTTPResponse) -> bytes:
    body = response.read()
    if response.status >= 300:
        raise ValueError(f"the server answered {response.status}: {body[:500].decode()}")
    return body
