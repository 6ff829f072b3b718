"""What the service's replies are read into."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Value = float | Mapping[str, Any] | None

_TIMES = ("timestamp", "created", "last_timestamp", "last_alert", "nulls_since", "time")
_INCIDENT_TIMES = ("started", "ended", "calm_since", "last_alike")
_WINDOW_TIMES = ("start", "end", "until", "next_start", "next_end")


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
    nulls_since: datetime | None = None  # If its last three points or more are null.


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
    last_alike: datetime | None = None  # For a `shape`.
    peers: int | None = None  # For a `peer`: how many, itself included.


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


def typed(kind: type[_Reply], document: Mapping[str, Any]) -> _Reply:
    """Fields that a later server adds are left out."""
    known = {name: document[name] for name in kind.__dataclass_fields__ if name in document}
    known |= {
        name: datetime.fromisoformat(known[name])
        for name in (*_TIMES, *_INCIDENT_TIMES, *_WINDOW_TIMES)
        if known.get(name)
    }
    known |= {name: typed(Reading, known[name]) for name in ("latest", "peak") if known.get(name)}
    if known.get("event"):
        known["event"] = typed(Event, known["event"])
    if "suspects" in known:
        known["suspects"] = [typed(Incident, each) for each in known["suspects"]]
    return kind(**known)
