"""The routes of the dashboard's Incidents and Maintenance views. They are no part of the API."""

import asyncio
import sqlite3
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from colonnade.service.alerting import groups, incidents, search
from colonnade.service.alerting.documents import GroupDocument, IncidentDocument
from colonnade.service.alerting.search import OpenGroup
from colonnade.service.alerting.tracker import Tracker
from colonnade.service.alerting.windows import MaintenanceWindow, Schedule
from colonnade.service.api.deps import AlerterDep, CoreDep, Search, TimeRange
from colonnade.service.api.guard import may_change
from colonnade.service.api.results import json_response
from colonnade.service.api.routes.incidents import Number
from colonnade.service.api.routes.maintenance import check_selector
from colonnade.service.store.history import Window
from colonnade.service.types import clock
from colonnade.service.web.overview import window_summary

router = APIRouter(prefix="/dashboard", include_in_schema=False)

_EXAMPLES = 3


@router.get("/access")
async def read_access(request: Request) -> Response:
    return json_response({"mayChange": may_change(request.scope)})


@router.get("/groups")
async def list_groups(
    core: CoreDep,
    alerter: AlerterDep,
    words: Search,
    window: TimeRange,
    offset: Annotated[int, Query(ge=0, le=10**12)] = 0,
    limit: Annotated[int, Query(ge=1, le=100)] = 50,
) -> Response:
    """A page of the open groups by urgency, and then of the resolved. `now` ignores the search."""

    def read(db: sqlite3.Connection) -> Response:
        every = matching = search.open_groups(db, [], Window())
        if window.start > clock.now():
            matching = []
        elif words or window != Window():
            matching = search.open_groups(db, words, window)
        found = [(True, one.id) for one in matching[offset : offset + limit + 1]]
        skipped = max(offset - len(matching), 0)
        found += search.resolved(db, words, window, skipped, limit + 1 - len(found))
        page = _documents(db, alerter.tracker, found[:limit])
        return json_response({"groups": page, "hasMore": len(found) > limit, "now": _counts(every)})

    return await core.follower.read(read)


@router.get("/groups/{id}/windows")
async def read_windows(alerter: AlerterDep, id: Number) -> Response:
    """Those that mute any of its open incidents."""
    tracker, now = alerter.tracker, clock.now()

    def find() -> list[dict[str, Any]]:
        streams = [one.stream for one in tracker.open_incidents() if one.group == id]
        found = {one.id: one for own in tracker.schedule.at(now).windows_of(streams) for one in own}
        return [window_summary(window, now) for window in found.values()]

    return json_response({"windows": await asyncio.to_thread(find)})


@router.get("/covered")
async def read_covered(
    core: CoreDep, match: str | None = None, stream: str | None = None
) -> Response:
    """The streams that a window with this scope would mute today."""
    check_selector(match)

    def find() -> list[str]:
        streams = core.registry.ids_of(core.registry.stored())
        masks = Schedule([MaintenanceWindow(0, 0, 0, match, stream)]).masks(streams)
        return [name for name, mask in zip(streams, masks, strict=True) if mask]

    found = await asyncio.to_thread(find)
    return json_response({"count": len(found), "examples": found[:_EXAMPLES]})


def _documents(
    db: sqlite3.Connection, tracker: Tracker, found: list[tuple[bool, int]]
) -> list[dict[str, Any]]:
    """Of groups, and of incidents that have none."""
    stored = [one for is_group, number in found if is_group for one in groups.read(db, number)]
    documents: dict[tuple[bool, int], GroupDocument | IncidentDocument] = {
        (True, report.group.id): GroupDocument.of(report)
        for report in groups.reports(db, stored, tracker.current)
    }
    for one in incidents.read(db, [number for is_group, number in found if not is_group]):
        documents[False, one.id] = IncidentDocument.of(one)
    return [documents[key].model_dump() for key in found if key in documents]


def _counts(every: list[OpenGroup]) -> dict[str, Any]:
    unmuted = [one for one in every if not one.is_muted]
    ongoing = [one for one in unmuted if one.ongoing_incidents]
    return {
        "groups": len(every),
        "incidents": sum(one.open_incidents for one in every),
        "muted": len(every) - len(unmuted),
        "calm": len(unmuted) - len(ongoing),
        "unanswered": sum(not one.is_acknowledged for one in ongoing),
        "acknowledged": sum(one.is_acknowledged for one in ongoing),
        "isCritical": any(one.is_critical for one in ongoing),
        "newest": max((one.id for one in unmuted), default=0),
        "first": every[0].id if every else None,
    }
