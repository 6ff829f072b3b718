"""A method for each route of the service."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pyarrow as pa
from numpy.typing import ArrayLike

from colonnade.service.client.connection import Connection, as_query
from colonnade.service.client.replies import (
    Event,
    ForecastPoint,
    Incident,
    IncidentGroup,
    MaintenanceWindow,
    Relearned,
    ScoredPoint,
    StreamForecast,
    StreamInfo,
    Suspect,
    Value,
    typed,
)

Time = datetime | float | str

_ARROW = "application/vnd.apache.arrow.stream"


class Client(Connection):
    """Retries for `retry_for` seconds while the service is busy, restarting or unreachable."""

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
        return [typed(ScoredPoint, {"stream": stream, **each}) for each in reply["results"]]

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
        return typed(StreamInfo, self._send_json("PUT", _path(stream), settings))

    def stream(self, stream: str) -> StreamInfo:
        return typed(StreamInfo, self.request("GET", _path(stream)).json())

    def streams(self, search: str = "") -> Iterator[StreamInfo]:
        found = self._pages("/v1/streams", "streams", "offset", search=search)
        return (typed(StreamInfo, each) for each in found)

    def scores(
        self, stream: str, start: Time | None = None, end: Time | None = None
    ) -> Iterator[ScoredPoint]:
        """A stream's history, oldest first."""
        found = self._pages(f"{_path(stream)}/scores", "results", "cursor", start=start, end=end)
        return (typed(ScoredPoint, {"stream": stream, **each}) for each in found)

    def anomalies(
        self, stream: str | None = None, start: Time | None = None, end: Time | None = None
    ) -> Iterator[ScoredPoint]:
        """The points that raised an alert, newest first."""
        found = self._pages(
            "/v1/anomalies", "anomalies", "cursor", stream=stream, start=start, end=end
        )
        return (typed(ScoredPoint, each) for each in found)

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
        return (typed(Incident, each) for each in found)

    def incident_groups(
        self, status: str | None = None, search: str | None = None
    ) -> Iterator[IncidentGroup]:
        found = self._pages("/v1/incident-groups", "groups", "cursor", status=status, search=search)
        return (typed(IncidentGroup, each) for each in found)

    def acknowledge(
        self, incident: int, by: str | None = None, note: str | None = None
    ) -> Incident:
        path = f"/v1/incidents/{incident:d}/acknowledge"
        return typed(Incident, self._send_json("POST", path, {"by": by, "note": note}))

    def acknowledge_group(
        self, group: int, by: str | None = None, note: str | None = None
    ) -> IncidentGroup:
        path = f"/v1/incident-groups/{group:d}/acknowledge"
        return typed(IncidentGroup, self._send_json("POST", path, {"by": by, "note": note}))

    def feedback(self, incident: int, expected: bool, note: str | None = None) -> Incident:
        """If it was expected, its like stays quiet on that stream, and a worse one does not."""
        path = f"/v1/incidents/{incident:d}/feedback"
        return typed(Incident, self._send_json("POST", path, {"expected": expected, "note": note}))

    def unacknowledge(self, incident: int) -> Incident:
        path = f"/v1/incidents/{incident:d}/acknowledge"
        return typed(Incident, self.request("DELETE", path).json())

    def unacknowledge_group(self, group: int) -> IncidentGroup:
        path = f"/v1/incident-groups/{group:d}/acknowledge"
        return typed(IncidentGroup, self.request("DELETE", path).json())

    def delete_feedback(self, incident: int) -> Incident:
        """If it was marked as expected, its like alerts again."""
        path = f"/v1/incidents/{incident:d}/feedback"
        return typed(Incident, self.request("DELETE", path).json())

    def suspects(
        self,
        start: Time | None = None,
        end: Time | None = None,
        limit: int = 20,
        match: str | None = None,
    ) -> list[Suspect]:
        """The streams that went wrong in a span of time, the likeliest cause first."""
        query = as_query(start=start, end=end, limit=limit, match=match)
        found = self.request("GET", "/v1/suspects", params=query).json()["suspects"]
        return [typed(Suspect, each) for each in found]

    def maintenance(self, past: bool = False) -> list[MaintenanceWindow]:
        found = self.request("GET", "/v1/maintenance", params=as_query(past=past)).json()["windows"]
        return [typed(MaintenanceWindow, each) for each in found]

    def add_maintenance(self, **window: Any) -> MaintenanceWindow:
        """With the keys of POST /v1/maintenance, such as match='{job="db"}', duration="2h"."""
        return typed(MaintenanceWindow, self._send_json("POST", "/v1/maintenance", window))

    def delete_maintenance(self, window: int) -> None:
        self.request("DELETE", f"/v1/maintenance/{window:d}")

    def events(self, start: Time | None = None, end: Time | None = None) -> Iterator[Event]:
        """The latest first."""
        found = self._pages("/v1/events", "events", "cursor", start=start, end=end)
        return (typed(Event, each) for each in found)

    def add_event(self, text: str, match: str | None = None, time: Time | None = None) -> Event:
        """Such as a deploy. An incident that begins soon after it says so."""
        event = {"text": text, "match": match, "time": time}
        return typed(Event, self._send_json("POST", "/v1/events", event))

    def forecast(
        self,
        stream: str,
        horizon: str = "1d",
        limit: float | None = None,
        field: str | None = None,
    ) -> StreamForecast:
        """The expected values with their band, and when they will first reach `limit`."""
        query = as_query(horizon=horizon, limit=limit, field=field)
        reply = self.request("GET", f"{_path(stream)}/forecast", params=query).json()
        points, reached = reply["points"], reply["reaches_limit_at"]
        return StreamForecast(
            [typed(ForecastPoint, each) for each in points],
            datetime.fromisoformat(reached) if reached else None,
        )

    def relearn(self, stream: str, *, allow_less: bool = False) -> StreamInfo:
        """Give a stream a new model, of the preset of new streams, taught from stored history.

        Without `allow_less`, it is refused if the present model has learned more than that.
        """
        path, query = f"{_path(stream)}/relearn", as_query(allow_less=allow_less)
        return typed(StreamInfo, self.request("POST", path, params=query).json())

    def relearn_many(
        self,
        match: str | None = None,
        search: str = "",
        *,
        force: bool = False,
        allow_less: bool = False,
    ) -> Relearned:
        """Those with another preset, or with `force` all, that a selector and words pick."""
        query = as_query(match=match, search=search, force=force, allow_less=allow_less)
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


def _path(stream: str) -> str:
    if stream in ("", ".", ".."):
        raise ValueError(f"{stream!r} cannot be a stream's id")
    return "/v1/streams/" + quote(stream, safe="")
