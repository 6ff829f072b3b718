"""Maintenance windows."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictFloat

from colonnade.service.alerting.incidents import format_time
from colonnade.service.alerting.sections import MAX_DURATION_DAYS, Duration
from colonnade.service.alerting.windows import MaintenanceWindow
from colonnade.service.api.body import read_model
from colonnade.service.api.deps import AlerterDep, IdempotencyKey
from colonnade.service.api.routes.incidents import Note, Number
from colonnade.service.api.schemas import body_of
from colonnade.service.inputs.times import parse_time
from colonnade.service.query.streams import matches
from colonnade.service.store.receipts import Receipt
from colonnade.service.types import clock
from colonnade.service.types.labels import Selector
from colonnade.service.types.problems import Problem, invalid, quote
from colonnade.service.types.settings import duration_seconds
from colonnade.service.types.zones import zone_names

router = APIRouter(tags=["fleet"])

Text = Annotated[str, Field(min_length=1, max_length=4096)]
Time = str | StrictFloat | None


class _Scope(BaseModel):
    match: Text | None = Field(None, description="A PromQL selector.", examples=['{job="db"}'])
    stream: Text | None = Field(None, description="A pattern for the id; `*` is any text.")
    streams: list[Text] | None = Field(
        None, min_length=1, max_length=10_000, description="Exact ids, in place of those two."
    )
    every: Duration | None = Field(None, description="It recurs, as with `1d` or `7d`.")
    time_zone: str = Field("UTC", description="Whose clock a window of whole days follows.")
    pause_learning: StrictBool = Field(False, description="No point inside it is learned.")
    comment: Note = None


class NewWindow(_Scope):
    model_config = ConfigDict(extra="forbid")
    start: Time = Field(None, description="By default, now.")
    end: Time = Field(None, description="Of the first occurrence. Give this or `duration`.")
    duration: Duration | None = None
    until: Time = Field(None, description="When a recurring window stops. By default, never.")


class WindowDocument(_Scope):
    id: int
    start: str
    end: str
    until: str | None
    active: bool
    next_start: str | None = Field(description="Null if it is active, or over.")
    next_end: str | None = Field(description="Of the occurrence that is active, or of the next.")


class WindowList(BaseModel):
    windows: list[WindowDocument]


@router.get("/v1/maintenance")
def list_windows(
    alerter: AlerterDep,
    past: Annotated[bool, Query(description="Also those that are over, and still kept.")] = False,
) -> WindowList:
    """Those that hold now, or are still to come."""
    now, windows = clock.now(), alerter.maintenance.schedule.windows
    chosen = [one for one in windows if past or one.occurrence(now)]
    return WindowList(windows=[_document(one, now) for one in chosen])


@router.post("/v1/maintenance", status_code=201, openapi_extra=body_of(NewWindow))
async def add_window(request: Request, alerter: AlerterDep, key: IdempotencyKey) -> WindowDocument:
    """Mute streams for a time, once or again and again."""
    given = await read_model(request, NewWindow)
    receipt = Receipt.of(key, b"maintenance", given.model_dump_json().encode()) if key else None
    window = await alerter.maintenance.add(partial(_window, given), receipt)
    await alerter.responses.apply_mutes()
    return _document(window, clock.now())


@router.delete("/v1/maintenance/{id}", status_code=204)
async def delete_window(alerter: AlerterDep, id: Number) -> None:
    """End it now. Trouble that is still there is then told."""
    if all(window.id != id for window in alerter.maintenance.schedule.windows):
        raise Problem(404, "no_such_window", f"there is no maintenance window {id}", "id")
    await alerter.maintenance.remove({id})
    await alerter.responses.apply_mutes()


def _window(given: NewWindow) -> MaintenanceWindow:
    if bool(given.streams) == bool(given.match or given.stream):
        raise invalid("match", 'give `match`, `stream` ("*" is every one), or else `streams`')
    check_selector(given.match)
    if given.time_zone != "UTC" and given.time_zone not in zone_names():
        raise invalid("time_zone", f"{quote(given.time_zone)} is not a zone such as Europe/Paris")
    if (given.end is None) == (given.duration is None):
        raise invalid("duration", "give either `duration` or `end`")
    now = clock.now()
    start = now if given.start is None else checked_time(given.start, "start", now)
    length = duration_seconds(given.duration or "0s") * clock.SECOND
    end = start + length if given.end is None else checked_time(given.end, "end", now)
    until = None if given.until is None else checked_time(given.until, "until", now)
    if end <= start:
        raise invalid("end", "it must come after `start`")
    if given.every and duration_seconds(given.every) * clock.SECOND <= end - start:
        raise invalid("every", "it must be longer than the window, which would never end")
    if until is not None and not given.every:
        raise invalid("until", "it is for a window with `every`; give `end`")
    scope = given.model_dump(include=set(_Scope.model_fields))
    window = MaintenanceWindow(0, start, end, until=until, **scope)
    if not window.occurrence(start if window.pause_learning else now):
        detail = "the window is already over; a past one is of use only with `pause_learning`"
        raise invalid("until" if given.every else "end", detail)
    return window


def check_selector(match: str | None) -> None:
    try:
        matches(["any"], Selector.parse(match or "{}"))
    except ValueError as error:
        raise invalid("match", str(error)) from None


def checked_time(given: object, field: str, now: int) -> int:
    if not 0 <= (time := parse_time(given, field)) <= now + MAX_DURATION_DAYS * 86_400_000_000:
        raise invalid(field, "give a time from 1970 to a century ahead; epoch times are in seconds")
    return time


def _document(window: MaintenanceWindow, now: int) -> WindowDocument:
    coming = window.occurrence(now)
    times = {
        "start": window.start,
        "end": window.end,
        "until": window.until,
        "next_start": coming[0] if coming and coming[0] > now else None,
        "next_end": coming[1] if coming else None,
    }
    texts = {name: None if time is None else format_time(time) for name, time in times.items()}
    return WindowDocument.model_validate(vars(window) | texts | {"active": window.holds(now)})
