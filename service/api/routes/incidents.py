"""Incidents, their groups, and what people say of them."""

import sqlite3
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Path, Query, Request
from pydantic import BaseModel, ConfigDict, Field, StrictBool

from colonnade.service.alerting import groups, incidents, search
from colonnade.service.alerting.documents import GroupDocument, IncidentDocument
from colonnade.service.alerting.incidents import Acknowledgement
from colonnade.service.api.body import read_model
from colonnade.service.api.deps import AlerterDep, CoreDep, TimeRange, only_parameters
from colonnade.service.api.schemas import Order, body_of
from colonnade.service.query.streams import search_words
from colonnade.service.types import clock

router = APIRouter(tags=["fleet"])

Number = Annotated[int, Path(ge=1, lt=1 << 62)]
Status = Literal["open", "resolved"] | None
Limit = Annotated[int, Query(ge=1, le=1000)]
Cursor = Annotated[
    str | None, Query(pattern=r"^[0-9]{1,18}$", description="The `next_cursor` of the page before.")
]
Note = Annotated[str | None, Field(max_length=2000)]


async def words_of(
    search: Annotated[str, Query(description="Words of its stream, cause, event or notes.")] = "",
) -> list[str]:
    return search_words(search)


Words = Annotated[list[str], Depends(words_of)]


class IncidentPage(BaseModel):
    incidents: list[IncidentDocument]
    next_cursor: str | None


class GroupPage(BaseModel):
    groups: list[GroupDocument]
    next_cursor: str | None


class Acknowledging(BaseModel):
    model_config = ConfigDict(extra="forbid")
    by: str | None = Field(None, max_length=200, description="Who is seeing to it.")
    note: Note = None

    def mark(self) -> Acknowledgement:
        return Acknowledgement(at=clock.now(), by=self.by, note=self.note)


class Verdict(BaseModel):
    model_config = ConfigDict(extra="forbid")
    expected: StrictBool = Field(description="False only records that it was a real fault.")
    note: Note = None


_ACKNOWLEDGING: dict[str, Any] = {
    "requestBody": body_of(Acknowledging)["requestBody"] | {"required": False}
}


@router.get(
    "/v1/incidents", dependencies=only_parameters("status", "stream", "group", "search", "cursor")
)
async def list_incidents(
    core: CoreDep,
    alerter: AlerterDep,
    window: TimeRange,
    words: Words,
    status: Status = None,
    stream: Annotated[str | None, Query(description="Only this stream's.")] = None,
    group: Annotated[int | None, Query(ge=1, lt=1 << 62, description="Only its members.")] = None,
    order: Order = "desc",
    limit: Limit = 100,
    cursor: Cursor = None,
) -> IncidentPage:
    """The incidents that started in a range of time, in the order of their opening."""
    paging = window, int(cursor) if cursor else None, limit + 1, order == "desc"

    def read(db: sqlite3.Connection) -> IncidentPage:
        found = incidents.page(
            db, status, stream or None, *paging, group, search.incidents_with(words)
        )
        return IncidentPage(
            incidents=[IncidentDocument.of(alerter.tracker.current(one)) for one in found[:limit]],
            next_cursor=str(found[limit - 1].id) if len(found) > limit else None,
        )

    return await core.follower.read(read)


@router.get("/v1/incidents/{id}")
async def get_incident(alerter: AlerterDep, id: Number) -> IncidentDocument:
    return IncidentDocument.of(await alerter.responses.incident(id))


@router.post("/v1/incidents/{id}/acknowledge", openapi_extra=_ACKNOWLEDGING)
async def acknowledge(request: Request, alerter: AlerterDep, id: Number) -> IncidentDocument:
    """Someone is seeing to it, so a worse turn notifies no more. It still resolves by itself."""
    given = await read_model(request, Acknowledging)
    return IncidentDocument.of(await alerter.responses.acknowledge(id, given.mark()))


@router.delete("/v1/incidents/{id}/acknowledge")
async def take_back_acknowledgement(alerter: AlerterDep, id: Number) -> IncidentDocument:
    """Nobody is seeing to it after all, so a worse turn notifies again."""
    return IncidentDocument.of(await alerter.responses.acknowledge(id, None))


@router.post("/v1/incidents/{id}/feedback", openapi_extra=body_of(Verdict))
async def give_feedback(request: Request, alerter: AlerterDep, id: Number) -> IncidentDocument:
    """If it was expected, it resolves, and its like stays quiet on that stream."""
    given = await read_model(request, Verdict)
    return IncidentDocument.of(
        await alerter.responses.give_feedback(id, given.expected, given.note)
    )


@router.delete("/v1/incidents/{id}/feedback")
async def take_back_feedback(alerter: AlerterDep, id: Number) -> IncidentDocument:
    """If it was marked as expected, its like alerts again."""
    return IncidentDocument.of(await alerter.responses.take_back_feedback(id))


@router.get("/v1/incident-groups", dependencies=only_parameters("status", "search", "cursor"))
async def list_groups(
    core: CoreDep,
    alerter: AlerterDep,
    window: TimeRange,
    words: Words,
    status: Status = None,
    order: Order = "desc",
    limit: Limit = 100,
    cursor: Cursor = None,
) -> GroupPage:
    """Incidents that started together on related streams, with their likeliest causes."""
    paging = window, int(cursor) if cursor else None, limit + 1, order == "desc"

    def read(db: sqlite3.Connection) -> GroupPage:
        found = groups.page(db, status, *paging, search.groups_with(words))
        reports = groups.reports(db, found[:limit], alerter.tracker.current)
        return GroupPage(
            groups=list(map(GroupDocument.of, reports)),
            next_cursor=str(found[limit - 1].id) if len(found) > limit else None,
        )

    return await core.follower.read(read)


@router.get("/v1/incident-groups/{id}")
async def get_group(alerter: AlerterDep, id: Number) -> GroupDocument:
    return GroupDocument.of(await alerter.responses.group(id))


@router.post("/v1/incident-groups/{id}/acknowledge", openapi_extra=_ACKNOWLEDGING)
async def acknowledge_group(request: Request, alerter: AlerterDep, id: Number) -> GroupDocument:
    """Acknowledge its open incidents, and those that join it later."""
    given = await read_model(request, Acknowledging)
    return GroupDocument.of(await alerter.responses.acknowledge_group(id, given.mark()))


@router.delete("/v1/incident-groups/{id}/acknowledge")
async def take_back_group_acknowledgement(alerter: AlerterDep, id: Number) -> GroupDocument:
    return GroupDocument.of(await alerter.responses.acknowledge_group(id, None))
