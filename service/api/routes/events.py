"""Events, such as deploys."""

import sqlite3
from typing import Annotated, Self

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, ConfigDict, Field

from colonnade.service.alerting import events
from colonnade.service.alerting.events import Event
from colonnade.service.alerting.incidents import format_time
from colonnade.service.api.body import read_model
from colonnade.service.api.deps import (
    AlerterDep,
    CoreDep,
    IdempotencyKey,
    TimeRange,
    only_parameters,
)
from colonnade.service.api.routes.incidents import Cursor, Limit
from colonnade.service.api.routes.maintenance import Text, Time, check_selector, checked_time
from colonnade.service.api.schemas import Order, body_of
from colonnade.service.store.receipts import Receipt
from colonnade.service.types import clock

router = APIRouter(tags=["fleet"])


class NewEvent(BaseModel):
    model_config = ConfigDict(extra="forbid")
    text: str = Field(max_length=500, pattern=r"\S", examples=["deploy 4.2"])
    match: Text | None = Field(
        None, description="A PromQL selector. By default, every stream.", examples=['{job="api"}']
    )
    time: Time = Field(None, description="By default, now.")


class EventDocument(BaseModel):
    id: int
    time: str
    text: str
    match: str | None

    @classmethod
    def of(cls, event: Event) -> Self:
        return cls(id=event.id, time=format_time(event.time), text=event.text, match=event.match)


class EventPage(BaseModel):
    events: list[EventDocument]
    next_cursor: str | None


@router.get("/v1/events", dependencies=only_parameters("cursor", "stream"))
async def list_events(
    core: CoreDep,
    window: TimeRange,
    order: Order = "desc",
    limit: Limit = 100,
    cursor: Cursor = None,
    stream: Annotated[str | None, Query(description="Only events that select this id.")] = None,
) -> EventPage:
    """The events in a range of time, in order of time."""

    def read(db: sqlite3.Connection) -> list[Event]:
        after = int(cursor) if cursor else None
        return events.page(db, window, after, limit + 1, order == "desc", stream)

    found = await core.store.derived.read(read)
    following = str(found[limit - 1].id) if len(found) > limit else None
    return EventPage(events=[*map(EventDocument.of, found[:limit])], next_cursor=following)


@router.post("/v1/events", status_code=201, openapi_extra=body_of(NewEvent))
async def add_event(
    request: Request, core: CoreDep, alerter: AlerterDep, key: IdempotencyKey
) -> EventDocument:
    """Record one. An incident that begins soon after it, in a stream that it selects, says so."""
    given, now = await read_model(request, NewEvent), clock.now()
    check_selector(given.match)
    time = now if given.time is None else checked_time(given.time, "time", now)
    receipt = Receipt.of(key, given.model_dump_json().encode()) if key else None

    def add(db: sqlite3.Connection) -> tuple[Event, bytes]:
        if earlier := key and events.made_by(db, key):
            return earlier
        event = events.insert(db, Event(0, time, given.text, given.match), receipt, now)
        alerter.tracker.note_event(db, event, now)
        return event, receipt.fingerprint if receipt else b""

    event, fingerprint = await core.follower.commit(add)
    if receipt:
        receipt.check(Receipt(receipt.key, fingerprint).stored(now))
    return EventDocument.of(event)
