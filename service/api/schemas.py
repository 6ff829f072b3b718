"""The shapes that /docs shows. Points are parsed and written without them, for speed."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from colonnade.service.types.points import STATUSES
from colonnade.service.types.settings import Settings

EXAMPLE_ID = "cpu"

Time = Annotated[
    datetime | float | None,
    Field(description="RFC 3339 or epoch seconds. When absent, the time of arrival."),
]
Value = Annotated[
    float | dict[str, float | str | list[int] | None] | None,
    Field(description="A number, null, or named fields: numbers, labels or lists of bits."),
]
Status = Annotated[str, Field(json_schema_extra={"enum": [*STATUSES]})]


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Point(_Request):
    timestamp: Time = None
    value: Value


class PointList(_Request):
    points: list[Point] = Field(examples=[[{"timestamp": "2026-01-01T00:00:00Z", "value": 1.5}]])


class PointColumns(_Request):
    stream: list[str] = Field(examples=[["cpu", "disk"]])
    timestamp: list[Time] | None = Field(None, examples=[[1767225600, 1767225600]])
    value: list[Value] = Field(examples=[[1.5, 70]])


class Result(BaseModel):
    timestamp: datetime
    status: Status
    anomaly_score: float | None = Field(description="0 to 1, comparable between streams.")
    raw_score: float | None = Field(description="The share of active columns not expected.")
    is_anomaly: bool = Field(description="Raise an alert here.")
    reason: str | None = Field(description="The signal behind a high score.")
    expected: float | None
    lower: float | None = Field(description="The lowest value that is healthy.")
    upper: float | None = Field(description="The highest, likewise.")
    ongoing: bool = Field(description="The stream is in trouble at this point.")
    contributions: dict[str, float] = Field({}, description="Each named field's share.")


class Results(BaseModel):
    results: list[Result]


class ResultColumns(BaseModel):
    stream: list[str]
    timestamp: list[datetime]
    status: list[Status]
    anomaly_score: list[float | None]
    raw_score: list[float | None]
    is_anomaly: list[bool]
    reason: list[str | None]
    expected: list[float | None]
    lower: list[float | None]
    upper: list[float | None]
    ongoing: list[bool]
    contributions: list[dict[str, float] | None] = []


class StoredResult(Result):
    value: Value


class ScorePage(BaseModel):
    results: list[StoredResult]
    next_cursor: str | None
    error: str | None = Field(None, description="Only if damage has left points out of the range.")


class Anomaly(StoredResult):
    stream: str


class AnomalyPage(BaseModel):
    anomalies: list[Anomaly]
    next_cursor: str | None


class Stream(BaseModel):
    id: str
    settings: Settings
    points_seen: int = Field(description="The points that have been scored.")
    status: Status | None = Field(description="Of the last point scored.")
    warm_up: float = Field(description="Progress towards the first alert, 0 to 1.")
    threshold: float = Field(description="The `anomaly_score` that triggers an alert.")
    loaded: bool
    error: str | None = Field(description="Why it cannot be restored, or what history it lost.")
    created: datetime
    last_timestamp: datetime | None
    last_value: float | None
    last_score: float | None
    last_alert: datetime | None
    nulls_since: datetime | None = Field(description="If its last three points or more are null.")
    recent_score: float = Field(description="The highest score, halved for each hour since.")
    incident: int | None = Field(description="The id of its open incident.")
    muted: bool = Field(description="By its `mute` setting, or by a maintenance window.")


class StreamPage(BaseModel):
    streams: list[Stream]
    total: int
    next_offset: int | None


class ForecastPoint(BaseModel):
    timestamp: datetime
    expected: float | None
    lower: float | None
    upper: float | None


class Forecast(BaseModel):
    points: list[ForecastPoint]
    reaches_limit_at: datetime | None = Field(description="Null if not within the horizon.")


class Refusal(BaseModel):
    stream: str
    code: str
    detail: str


class RelearnedPage(BaseModel):
    relearned: list[str]
    refused: list[Refusal]
    next_cursor: str | None


class ProblemDocument(BaseModel):
    type: str
    title: str
    status: int
    code: str = Field(description="A stable name for the kind of problem.")
    detail: str = Field(description="The cause and the cure.")
    field: str = ""


Order = Literal["asc", "desc"]

PROBLEMS: dict[int | str, dict[str, Any]] = {
    kind: {
        "description": description,
        "content": {"application/problem+json": {"schema": ProblemDocument.model_json_schema()}},
    }
    for kind, description in (("4XX", "Refused."), ("5XX", "Nothing was kept; send it again."))
}


def body_of(model: type[BaseModel] | None, *binary_forms: str) -> dict[str, Any]:
    """`openapi_extra` for a route that reads its own body."""
    content = {form: {"schema": {"type": "string", "format": "binary"}} for form in binary_forms}
    if model:
        schema = model.model_json_schema()
        content = {
            "application/json": {"schema": _inlined(schema, schema.get("$defs", {}))}
        } | content
    return {"requestBody": {"required": True, "content": content}}


def parameters(place: str, properties: dict[str, Any]) -> list[dict[str, Any]]:
    """For `openapi_extra`: FastAPI's own parameters cost more than a point takes to score."""
    return [
        {"name": name, "in": place, "required": place == "path", "schema": schema}
        | ({"example": EXAMPLE_ID} if place == "path" else {})
        for name, schema in properties.items()
    ]


def _inlined(schema: Any, definitions: dict[str, Any]) -> Any:
    if isinstance(schema, list):
        return [_inlined(item, definitions) for item in schema]
    if not isinstance(schema, dict):
        return schema
    if "$ref" in schema:
        return _inlined(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    return {key: _inlined(value, definitions) for key, value in schema.items() if key != "$defs"}
