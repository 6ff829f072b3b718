"""Incidents and their groups as people and programs are shown them."""

from typing import Literal, Self

from pydantic import BaseModel, Field

from colonnade.service.alerting.groups import Report
from colonnade.service.alerting.incidents import Incident, Kind, Resolution, Severity, format_time
from colonnade.service.alerting.readings import Reading
from colonnade.service.types.labels import exported


class ReadingDocument(BaseModel):
    timestamp: str
    value: float | None
    expected: float | None
    lower: float | None
    upper: float | None
    anomaly_score: float | None
    field: str | None

    @classmethod
    def of(cls, reading: Reading | None) -> Self | None:
        return cls(timestamp=format_time(reading.time), **vars(reading)) if reading else None


class AcknowledgementDocument(BaseModel):
    at: str
    by: str | None
    note: str | None


class FeedbackDocument(BaseModel):
    at: str
    expected: bool
    note: str | None


class EventNoteDocument(BaseModel):
    id: int
    time: str
    text: str


class IncidentDocument(BaseModel):
    id: int
    status: Literal["open", "resolved"]
    kind: Kind
    stream: str
    labels: dict[str, str] = Field(description="`metric`, the stream's own and the rules'.")
    summary: str = Field(description="One line for a person.")
    reason: str
    started: str
    ended: str | None
    resolution: Resolution | None
    calm_since: str | None = Field(description="Null while its stream is still in trouble.")
    muted: bool = Field(description="Whether its stream is muted, or was when it resolved.")
    anomaly_score: float | None = Field(description="This and the next five: at the first alert.")
    value: float | None
    expected: float | None
    lower: float | None
    upper: float | None
    field: str | None = Field(description="Of several fields, the one that contributed most.")
    alerts: int
    notified: bool = Field(description="False while it is seen only in backfill, or muted.")
    severity: Severity
    latest: ReadingDocument | None = Field(description="The newest, or that at which it ended.")
    peak: ReadingDocument | None = Field(description="The farthest from what was expected.")
    worsened: int = Field(description="How often it was told again: as worse, or after a mute.")
    group: int | None
    acknowledged: AcknowledgementDocument | None
    feedback: FeedbackDocument | None
    last_alike: str | None = Field(description="For a `shape`: when it last looked most like this.")
    peers: int | None = Field(description="For a `peer`: how many there are, itself included.")
    event: EventNoteDocument | None = Field(description="The latest that it began soon after.")

    @classmethod
    def of(cls, incident: Incident, **more: float) -> Self:
        marks = {
            name: mark and mark | {"at": format_time(mark["at"])}
            for name in ("acknowledged", "feedback")
            for mark in [getattr(incident, name)]
        }
        derived = {
            "status": "resolved" if incident.resolution else "open",
            "labels": exported(incident.stream, incident.labels),
            "summary": incident.summary(),
            "started": format_time(incident.started),
            "ended": None if incident.ended is None else format_time(incident.ended),
            "calm_since": None if (calm := incident.calm_since) is None else format_time(calm),
            "notified": incident.was_ever_told(),
            "field": incident.top_field,
            "severity": incident.severity(),
            "latest": ReadingDocument.of(incident.latest),
            "peak": ReadingDocument.of(incident.peak),
            "last_alike": None if (alike := incident.last_alike) is None else format_time(alike),
            "event": (event := incident.event) and event | {"time": format_time(event["time"])},
        }
        return cls.model_validate(vars(incident) | derived | marks | more)


class SuspectDocument(IncidentDocument):
    score: float = Field(description="From 0 to 1: how strongly and how early it went wrong.")


class GroupDocument(BaseModel):
    id: int
    status: Literal["open", "resolved"]
    labels: dict[str, str] = Field(description="Those that relate its streams.")
    summary: str
    severity: Severity
    started: str
    ended: str | None
    incidents: int
    open_incidents: int
    ongoing_incidents: int = Field(description="The open ones that are not calm again.")
    accepted: int = Field(description="Incidents that ended because their level became normal.")
    muted: bool = Field(description="Whether every open incident is.")
    acknowledged: bool = Field(description="Whether every open one that is not muted is.")
    acknowledgement: AcknowledgementDocument | None = Field(description="Of the whole group.")
    notified: bool
    worsened: int
    suspects: list[SuspectDocument] = Field(description="The likeliest causes, likeliest first.")

    @classmethod
    def of(cls, report: Report) -> Self:
        group, mark = report.group, report.group.acknowledgement
        derived = {
            "status": "open" if group.ended is None else "resolved",
            "summary": report.summary(),
            "started": format_time(group.started),
            "ended": None if group.ended is None else format_time(group.ended),
            "acknowledgement": mark and mark | {"at": format_time(mark["at"])},
            "suspects": [SuspectDocument.of(one, score=score) for one, score in report.suspects],
        }
        return cls.model_validate(vars(group) | derived)
