"""A client for the HTTP service. Every write carries an Idempotency-Key, so retries are safe."""

import json
import random
import time
import uuid
from base64 import urlsafe_b64encode
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar
from urllib.parse import quote

import httpx
import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from colonnade.service.outbound import client_options
from colonnade.service.types.problems import RETRYABLE

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Time = datetime | float | str
Value = float | Mapping[str, Any] | None

_ARROW = "application/vnd.apache.arrow.stream"
_RETRIED = RETRYABLE | {408, 502, 504}  # A stalled upload, and the answers of proxies.
_TIMES = ("timestamp", "created", "last_timestamp", "last_alert", "started", "ended", "calm_since")
_WINDOW_TIMES = ("start", "end", "until", "next_start", "next_end")
_LONGEST_PAUSE = 2.0


class ServiceError(RuntimeError):
    """The service refused a request, or could not be reached, in which case `status` is None."""

    def __init__(self, detail: str, status: int | None = None, code: str | None = None) -> None:
        super().__init__(detail)
        self.status, self.code = status, code


@dataclass(frozen=True)
class ScoredPoint:
    stream: str
    timestamp: datetime
    status: str
    anomaly_score: float | None
    raw_score: float | None
    is_anomaly: bool
    reason: str | None
    expected: float | None
    contributions: dict[str, float] | None = None
    value: Value = None  # Only from history.
    lower: float | None = None  # The band of healthy values.
    upper: float | None = None
    ongoing: bool = False  # The stream is in trouble at this point.


@dataclass(frozen=True)
class StreamInfo:
    id: str
    settings: dict[str, Any]
    points_seen: int
    status: str | None
    warm_up: float
    threshold: float
    loaded: bool
    error: str | None
    created: datetime
    last_timestamp: datetime | None
    last_value: float | None
    last_score: float | None
    last_alert: datetime | None
    recent_score: float
    incident: int | None = None  # The id of its open one.
    muted: bool = False


@dataclass(frozen=True)
class Reading:
    timestamp: datetime
    value: float | None
    expected: float | None
    lower: float | None
    upper: float | None
    anomaly_score: float | None
    field: str | None


@dataclass(frozen=True)
class ForecastPoint:
    timestamp: datetime
    expected: float
    lower: float
    upper: float


@dataclass(frozen=True)
class StreamForecast:
    points: list[ForecastPoint]
    reaches_limit_at: datetime | None


@dataclass(frozen=True)
class Relearned:
    streams: list[str]
    refused: dict[str, str]  # Why, by stream.


@dataclass(frozen=True)
class Event:
    id: int
    time: datetime
    text: str
    match: str | None = None  # Not given with an incident.


@dataclass(frozen=True)
class Incident:
    id: int
    status: str
    kind: str
    stream: str
    labels: dict[str, str]
    summary: str
    reason: str
    started: datetime
    ended: datetime | None
    resolution: str | None
    anomaly_score: float | None
    value: float | None
    expected: float | None
    field: str | None
    alerts: int
    notified: bool
    lower: float | None = None
    upper: float | None = None
    severity: str | None = None
    latest: Reading | None = None
    peak: Reading | None = None
    worsened: int = 0
    group: int | None = None
    acknowledged: dict[str, Any] | None = None
    feedback: dict[str, Any] | None = None
    score: float | None = None  # Only among a group's suspects.
    event: Event | None = None  # That it began soon after.
    calm_since: datetime | None = None
    muted: bool = False


@dataclass(frozen=True)
class IncidentGroup:
    id: int
    status: str
    labels: dict[str, str]
    summary: str
    severity: str
    started: datetime
    ended: datetime | None
    incidents: int
    open_incidents: int
    acknowledged: bool
    notified: bool
    worsened: int
    suspects: list[Incident]  # The likeliest cause first.
    accepted: int = 0  # Incidents that ended because their level became normal.
    ongoing_incidents: int = 0
    muted: bool = False
    acknowledgement: dict[str, Any] | None = None


@dataclass(frozen=True)
class Suspect:
    stream: str
    score: float
    started: datetime
    value: float
    usual: float
    field: str | None


@dataclass(frozen=True)
class MaintenanceWindow:
    id: int
    match: str | None
    stream: str | None
    streams: list[str] | None
    start: datetime
    end: datetime
    every: str | None
    time_zone: str
    until: datetime | None
    pause_learning: bool
    comment: str | None
    active: bool
    next_start: datetime | None
    next_end: datetime | None = None


_Reply = TypeVar("_Reply", bound="DataclassInstance")


class Client:
    """Retries for `retry_for` seconds while the service is busy, restarting or unreachable."""

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        api_key: str | None = None,
        *,
        timeout: float = 300.0,
        retry_for: float = 60.0,
    ) -> None:
        headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        self._http = httpx.Client(
            base_url=url, headers=headers, timeout=timeout, **client_options(url)
        )
        self._retry_for = retry_for

    def score(
        self, stream: str, values: Iterable[Value], timestamps: Iterable[Time] | None = None
    ) -> list[ScoredPoint]:
        """Points of one stream. A value is a number, None, or a mapping of named fields."""
        points: list[dict[str, Any]] = [{"value": value} for value in values]
        if timestamps is not None:
            if len(timestamps := list(timestamps)) != len(points):
                raise ValueError(f"there are {len(points)} values and {len(timestamps)} timestamps")
            for point, timestamp in zip(points, timestamps, strict=True):
                point["timestamp"] = timestamp
        reply = self._send_json("POST", f"{_path(stream)}/points", {"points": points})
        return [_typed(ScoredPoint, {"stream": stream, **each}) for each in reply["results"]]

    def score_many(
        self, streams: ArrayLike, values: ArrayLike, timestamps: ArrayLike | None = None
    ) -> pa.Table:
        """A column each, with an entry for each point. The results are in the same order."""
        columns = {"stream": streams, "value": values}
        table = pa.table(columns if timestamps is None else columns | {"timestamp": timestamps})
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        body, headers = bytes(sink.getvalue()), {"Content-Type": _ARROW}
        reply = self.request("POST", "/v1/points", content=body, headers=headers)
        return pa.ipc.open_stream(reply.content).read_all()

    def configure(self, stream: str, **settings: Any) -> StreamInfo:
        """Create a stream, or change its settings and keep what it learned.

        `encoder` is the path or the bytes of a file from `colonnade encoder fit`.
        """
        if isinstance(settings.get("encoder"), str | Path):
            settings["encoder"] = Path(settings["encoder"]).read_bytes()
        return _typed(StreamInfo, self._send_json("PUT", _path(stream), settings))

    def stream(self, stream: str) -> StreamInfo:
        return _typed(StreamInfo, self.request("GET", _path(stream)).json())

    def streams(self, search: str = "") -> Iterator[StreamInfo]:
        found = self._pages("/v1/streams", "streams", "offset", search=search)
        return (_typed(StreamInfo, each) for each in found)

    def scores(
        self, stream: str, start: Time | None = None, end: Time | None = None
    ) -> Iterator[ScoredPoint]:
        """A stream's history, oldest first."""
        found = self._pages(f"{_path(stream)}/scores", "results", "cursor", start=start, end=end)
        return (_typed(ScoredPoint, {"stream": stream, **each}) for each in found)

    def anomalies(
        self, stream: str | None = None, start: Time | None = None, end: Time | None = None
    ) -> Iterator[ScoredPoint]:
        """The points that raised an alert, newest first."""
        found = self._pages(
            "/v1/anomalies", "anomalies", "cursor", stream=stream, start=start, end=end
        )
        return (_typed(ScoredPoint, each) for each in found)

    def incidents(
        self,
        status: str | None = None,
        stream: str | None = None,
        group: int | None = None,
        search: str | None = None,
    ) -> Iterator[Incident]:
        """The last to open first. `status` is "open" or "resolved"."""
        given = {"status": status, "stream": stream, "group": group, "search": search}
        found = self._pages("/v1/incidents", "incidents", "cursor", **given)
        return (_typed(Incident, each) for each in found)

    def incident_groups(
        self, status: str | None = None, search: str | None = None
    ) -> Iterator[IncidentGroup]:
        found = self._pages("/v1/incident-groups", "groups", "cursor", status=status, search=search)
        return (_typed(IncidentGroup, each) for each in found)

    def acknowledge(
        self, incident: int, by: str | None = None, note: str | None = None
    ) -> Incident:
        path = f"/v1/incidents/{incident:d}/acknowledge"
        return _typed(Incident, self._send_json("POST", path, {"by": by, "note": note}))

    def acknowledge_group(
        self, group: int, by: str | None = None, note: str | None = None
    ) -> IncidentGroup:
        path = f"/v1/incident-groups/{group:d}/acknowledge"
        return _typed(IncidentGroup, self._send_json("POST", path, {"by": by, "note": note}))

    def feedback(self, incident: int, expected: bool, note: str | None = None) -> Incident:
        """If it was expected, its like stays quiet on that stream, and a worse one does not."""
        path = f"/v1/incidents/{incident:d}/feedback"
        return _typed(Incident, self._send_json("POST", path, {"expected": expected, "note": note}))

    def unacknowledge(self, incident: int) -> Incident:
        path = f"/v1/incidents/{incident:d}/acknowledge"
        return _typed(Incident, self.request("DELETE", path).json())

    def unacknowledge_group(self, group: int) -> IncidentGroup:
        path = f"/v1/incident-groups/{group:d}/acknowledge"
        return _typed(IncidentGroup, self.request("DELETE", path).json())

    def delete_feedback(self, incident: int) -> Incident:
        """If it was marked as expected, its like alerts again."""
        path = f"/v1/incidents/{incident:d}/feedback"
        return _typed(Incident, self.request("DELETE", path).json())

    def suspects(
        self,
        start: Time | None = None,
        end: Time | None = None,
        limit: int = 20,
        match: str | None = None,
    ) -> list[Suspect]:
        """The streams that went wrong in a span of time, the likeliest cause first."""
        query = _query(start=start, end=end, limit=limit, match=match)
        found = self.request("GET", "/v1/suspects", params=query).json()["suspects"]
        return [_typed(Suspect, each) for each in found]

    def maintenance(self, past: bool = False) -> list[MaintenanceWindow]:
        found = self.request("GET", "/v1/maintenance", params=_query(past=past)).json()["windows"]
        return [_typed(MaintenanceWindow, each) for each in found]

    def add_maintenance(self, **window: Any) -> MaintenanceWindow:
        """With the keys of POST /v1/maintenance, such as match='{job="db"}', duration="2h"."""
        return _typed(MaintenanceWindow, self._send_json("POST", "/v1/maintenance", window))

    def delete_maintenance(self, window: int) -> None:
        self.request("DELETE", f"/v1/maintenance/{window:d}")

    def events(self, start: Time | None = None, end: Time | None = None) -> Iterator[Event]:
        """The latest first."""
        found = self._pages("/v1/events", "events", "cursor", start=start, end=end)
        return (_typed(Event, each) for each in found)

    def add_event(self, text: str, match: str | None = None, time: Time | None = None) -> Event:
        """Such as a deploy. An incident that begins soon after it says so."""
        event = {"text": text, "match": match, "time": time}
        return _typed(Event, self._send_json("POST", "/v1/events", event))

    def forecast(
        self,
        stream: str,
        horizon: str = "1d",
        limit: float | None = None,
        field: str | None = None,
    ) -> StreamForecast:
        """The expected values with their band, and when they will first reach `limit`."""
        query = _query(horizon=horizon, limit=limit, field=field)
        reply = self.request("GET", f"{_path(stream)}/forecast", params=query).json()
        points, reached = reply["points"], reply["reaches_limit_at"]
        return StreamForecast(
            [_typed(ForecastPoint, each) for each in points],
            datetime.fromisoformat(reached) if reached else None,
        )

    def relearn(self, stream: str, *, allow_less: bool = False) -> StreamInfo:
        """Give a stream a new model, of the preset of new streams, taught from stored history.

        Without `allow_less`, it is refused if the present model has learned more than that.
        """
        path, query = f"{_path(stream)}/relearn", _query(allow_less=allow_less)
        return _typed(StreamInfo, self.request("POST", path, params=query).json())

    def relearn_many(
        self,
        match: str | None = None,
        search: str = "",
        *,
        force: bool = False,
        allow_less: bool = False,
    ) -> Relearned:
        """Those with another preset, or with `force` all, that a selector and words pick."""
        query = _query(match=match, search=search, force=force, allow_less=allow_less)
        result = Relearned([], {})
        while True:
            page = self.request("POST", "/v1/relearn", params=query).json()
            result.streams.extend(page["relearned"])
            result.refused.update({each["stream"]: each["detail"] for each in page["refused"]})
            if page["next_cursor"] is None:
                return result
            query["cursor"] = page["next_cursor"]

    def reset(self, stream: str) -> None:
        self.request("POST", f"{_path(stream)}/reset")

    def delete(self, stream: str) -> None:
        self.request("DELETE", _path(stream))

    def get_snapshot(self, stream: str) -> bytes:
        return self.request("GET", f"{_path(stream)}/snapshot").content

    def put_snapshot(self, stream: str, snapshot: bytes) -> None:
        self.request("PUT", f"{_path(stream)}/snapshot", content=snapshot)

    def request(self, method: str, path: str, **arguments: Any) -> httpx.Response:
        """Any route, with httpx's arguments. Raises ServiceError unless it succeeds."""
        if method != "GET":
            key = {"Idempotency-Key": uuid.uuid4().hex}
            arguments["headers"] = key | dict(arguments.get("headers", {}))
        deadline, pause = None, 0.05
        while True:
            try:
                response = self._http.request(method, path, **arguments)
            except (httpx.UnsupportedProtocol, httpx.InvalidURL, httpx.LocalProtocolError) as fault:
                raise ServiceError(
                    f"cannot send a request to {self._http.base_url}: {fault}"
                ) from None
            except httpx.TransportError as fault:
                error, wait = ServiceError(f"cannot reach {self._http.base_url}: {fault}"), pause
            else:
                if response.is_success:
                    return response
                error, asked = _refusal(response), response.headers.get("Retry-After", "")
                if response.status_code not in _RETRIED:
                    raise error
                wait = max(pause, int(asked) if asked.isdecimal() else 0)
            deadline = deadline or time.monotonic() + self._retry_for
            if time.monotonic() + wait > deadline:
                raise error
            time.sleep(wait * random.uniform(1, 1.25))
            pause = min(2 * pause, _LONGEST_PAUSE)

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _send_json(self, method: str, path: str, document: object) -> dict[str, Any]:
        body, headers = json.dumps(document, default=_plain), {"Content-Type": "application/json"}
        return dict(self.request(method, path, content=body, headers=headers).json())

    def _pages(self, path: str, items: str, place: str, **given: Any) -> Iterator[dict[str, Any]]:
        query = _query(**given)
        while True:
            page = self.request("GET", path, params=query | {"limit": "1000"}).json()
            yield from page[items]
            if page[f"next_{place}"] is None:
                return
            query[place] = page[f"next_{place}"]


def _typed(kind: type[_Reply], document: Mapping[str, Any]) -> _Reply:
    """Fields that a later server adds are left out."""
    known = {name: document[name] for name in kind.__dataclass_fields__ if name in document}
    known |= {
        name: datetime.fromisoformat(known[name])
        for name in (*_TIMES, *_WINDOW_TIMES, "time")
        if known.get(name)
    }
    known |= {name: _typed(Reading, known[name]) for name in ("latest", "peak") if known.get(name)}
    if known.get("event"):
        known["event"] = _typed(Event, known["event"])
    if "suspects" in known:
        known["suspects"] = [_typed(Incident, each) for each in known["suspects"]]
    return kind(**known)


def _query(**given: object) -> dict[str, str]:
    return {name: str(value) for name, value in given.items() if value is not None}


def _path(stream: str) -> str:
    if stream in ("", ".", ".."):
        raise ValueError(f"{stream!r} cannot be a stream's id")
    return "/v1/streams/" + quote(stream, safe="")


def _plain(value: object) -> object:
    """What JSON takes in place of the types that it does not know."""
    if isinstance(value, datetime | np.datetime64):
        return str(value)
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, bytes):
        return urlsafe_b64encode(value).decode()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"{type(value).__name__} cannot be sent as JSON")


def _refusal(response: httpx.Response) -> ServiceError:
    try:
        problem = response.json()
        return ServiceError(problem["detail"], response.status_code, problem["code"])
    except (ValueError, LookupError, TypeError):
        detail = f"{response.url} answered {response.status_code} {response.reason_phrase}"
        return ServiceError(detail, response.status_code)
