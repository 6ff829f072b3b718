"""Stored scores and alerts, a page at a time."""

import asyncio
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated

import numpy as np
from fastapi import APIRouter, Query, Response

from colonnade.service.api import schemas
from colonnade.service.api.deps import CoreDep, StreamId, TimeRange, only_parameters
from colonnade.service.api.results import listing, objects, respond
from colonnade.service.live.ids import Ids
from colonnade.service.store import alerts
from colonnade.service.store.losses import Losses

router = APIRouter(prefix="/v1", tags=["history"])

_CURSOR = "The `next_cursor` of the page before."
_PLACE = r"^-?[0-9]{1,18}_[0-9]{1,18}$"  # A timestamp, and a number that orders equal ones.


@router.get(
    "/streams/{id}/scores", response_model=schemas.ScorePage, dependencies=only_parameters("cursor")
)
async def read_scores(
    core: CoreDep,
    stream_id: StreamId,
    window: TimeRange,
    order: schemas.Order = "asc",
    limit: Annotated[int, Query(ge=1, le=10_000)] = 1000,
    cursor: Annotated[str | None, Query(pattern=_PLACE, description=_CURSOR)] = None,
) -> Response:
    """A stream's points that are still in history, with their scores, in order of timestamp."""
    key, history = core.registry.key(core.registry.require(stream_id)), core.store.history()
    sign, after = -1 if order == "desc" else 1, [*map(int, cursor.split("_"))] if cursor else []
    if after and order == "desc":
        window = replace(window, end=min(window.end, after[0] + 1))
    elif after:
        window = replace(window, start=max(window.start, after[0]))

    ending: dict[str, str | None] = {"next_cursor": None}

    def texts() -> Iterator[bytes]:
        """Read as they are sent, since a point may have a thousand fields."""
        room, place = limit, None
        for rows in history.pages(key, window, order == "desc"):
            if after:
                times, positions = rows.records["timestamp"], rows.records["position"]
                rows = rows.where((times != after[0]) | (sign * positions > sign * after[1]))
            shown = rows.run(0, min(room, len(rows)))
            yield from objects(shown, values=True)
            if len(shown):
                place = f"{shown.records['timestamp'][-1]}_{shown.records['position'][-1]}"
            if (room := room - len(rows)) < 0:
                ending["next_cursor"] = place
                return

    def finish() -> dict[str, str | None]:
        lost = Losses(history.segments).describe(key, window.start, window.end)
        return ending | {"error": lost} if lost else ending

    return await asyncio.to_thread(respond, listing("results", texts(), finish))


@router.get(
    "/anomalies",
    response_model=schemas.AnomalyPage,
    dependencies=only_parameters("cursor", "stream"),
)
async def read_anomalies(
    core: CoreDep,
    window: TimeRange,
    stream: Annotated[str | None, Query(description="Only this stream's.")] = None,
    order: schemas.Order = "desc",
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    cursor: Annotated[str | None, Query(pattern=_PLACE, description=_CURSOR)] = None,
) -> Response:
    """The points that raised an alert, in order of timestamp."""
    key = core.registry.key(core.registry.require(stream)) if stream else None
    after = [int(part) for part in cursor.split("_")] if cursor else []
    page = await core.read(
        lambda db: alerts.page(db, key, window, after, limit + 1, order == "desc")
    )
    following = None
    if len(page.rows) > limit:
        following = f"{page.rows.records['timestamp'][limit - 1]}_{page.numbers[limit - 1]}"
    shown = page.rows.run(0, min(limit, len(page.rows)))
    streams = Ids.of(page.streams), np.arange(len(shown))
    parts = listing("anomalies", objects(shown, streams, True), lambda: {"next_cursor": following})
    return await asyncio.to_thread(respond, parts)
