"""Streams: their settings, progress and snapshots."""

import asyncio
from typing import Annotated, Any, Literal

import numpy as np
from fastapi import APIRouter, Query, Request, Response

from colonnade.service.alerting.alerter import Alerter
from colonnade.service.api import schemas
from colonnade.service.api.body import read_body
from colonnade.service.api.deps import (
    AlerterDep,
    AllowLess,
    CoreDep,
    IdempotencyKey,
    Search,
    StreamId,
    TimeRange,
    only_parameters,
)
from colonnade.service.api.descriptions import describe
from colonnade.service.api.results import json_response, listing, respond, to_json
from colonnade.service.api.snapshot_body import snapshot_of
from colonnade.service.inputs.json_pieces import SMALL_BYTES, parse_json
from colonnade.service.live.core import Core
from colonnade.service.live.ids import Integers
from colonnade.service.live.turns import off_loop
from colonnade.service.query.streams import matching, page_by_id
from colonnade.service.store.history import Window
from colonnade.service.store.progress import FEWEST_NULLS
from colonnade.service.store.receipts import Receipt
from colonnade.service.types.problems import invalid
from colonnade.service.types.settings import Settings

router = APIRouter(prefix="/v1/streams", tags=["streams"])

_BYTES = "application/octet-stream"
_CREATED: dict[int | str, dict[str, Any]] = {201: {"model": schemas.Stream}}


@router.get(
    "", response_model=schemas.StreamPage, dependencies=only_parameters("offset", "search", "only")
)
async def list_streams(
    core: CoreDep,
    alerter: AlerterDep,
    window: TimeRange,
    words: Search,
    order: Annotated[Literal["id", "recent"], Query(description="Or by recent_score.")] = "id",
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    offset: Annotated[int, Query(ge=0)] = 0,
    only: Annotated[
        Literal["incident", "muted", "nulls"] | None,
        Query(description="With an open incident, muted, or with a `nulls_since`."),
    ] = None,
) -> Response:
    """`start` and `end` select streams by their last timestamp."""
    registry, stop = core.registry, offset + limit

    def choose() -> tuple[Integers, int]:
        handles = registry.stored()
        if window != Window():
            last = registry.progress["last_time"][handles]
            handles = handles[(last >= window.start) & (last < window.end)]
        if only == "nulls":
            handles = handles[registry.progress["nulls"][handles] >= FEWEST_NULLS]
        elif only:
            marks = (
                alerter.open_incidents(handles) if only == "incident" else alerter.muted(handles)
            )
            handles = handles[marks > 0]
        handles = matching(registry.table, handles, words)
        if order == "id":
            return page_by_id(registry.table, handles, offset, stop), len(handles)
        hottest_first = np.argsort(-registry.progress["heat"][handles], kind="stable")
        return handles[hottest_first[offset:stop]], len(handles)

    await core.catch_up_unless_busy()
    page, total = await asyncio.to_thread(choose)
    texts = map(to_json, describe(core, alerter, page))  # Each may hold an encoder, of megabytes.
    parts = listing(
        "streams", texts, lambda: {"total": total, "next_offset": stop if stop < total else None}
    )
    return await asyncio.to_thread(respond, parts)


@router.get("/{id}", response_model=schemas.Stream)
async def read_stream(core: CoreDep, alerter: AlerterDep, stream_id: StreamId) -> Response:
    await core.follower.catch_up()
    return _described(core, alerter, stream_id)


@router.put(
    "/{id}",
    response_model=schemas.Stream,
    responses=_CREATED,
    openapi_extra=schemas.body_of(Settings),
)
async def configure_stream(
    request: Request, core: CoreDep, alerter: AlerterDep, stream_id: StreamId, key: IdempotencyKey
) -> Response:
    """Create a stream, or change the settings that are named and keep all that it learned."""
    body = await read_body(request)
    heavy = len(body) >= SMALL_BYTES
    if not isinstance(changes := await off_loop(heavy, parse_json, body or b"{}"), dict):
        raise invalid("body", 'give an object of settings, such as {"sensitivity": "paging"}')
    receipt = await off_loop(heavy, _receipt, key, "configure", stream_id, body)
    return _described(
        core, alerter, stream_id, await core.streams.configure(stream_id, changes, receipt)
    )


@router.delete("/{id}", status_code=204)
async def delete_stream(core: CoreDep, stream_id: StreamId, key: IdempotencyKey) -> None:
    """Delete a stream with its model and its history."""
    await core.streams.delete(stream_id, _receipt(key, "delete", stream_id))


@router.post("/{id}/reset", response_model=schemas.Stream)
async def reset_stream(
    core: CoreDep, alerter: AlerterDep, stream_id: StreamId, key: IdempotencyKey
) -> Response:
    """Forget the current sequence, and keep all that was learned."""
    await core.streams.reset(stream_id, _receipt(key, "reset", stream_id))
    return _described(core, alerter, stream_id)


@router.post("/{id}/relearn", response_model=schemas.Stream)
async def relearn_stream(
    core: CoreDep,
    alerter: AlerterDep,
    stream_id: StreamId,
    key: IdempotencyKey,
    allow_less: AllowLess = False,
) -> Response:
    """Take a new model, of the preset of new streams, and teach it stored history."""
    await core.streams.relearn(stream_id, _receipt(key, "relearn", stream_id), allow_less)
    return _described(core, alerter, stream_id)


@router.get("/{id}/snapshot", response_class=Response, responses={200: {"content": {_BYTES: {}}}})
async def export_snapshot(core: CoreDep, stream_id: StreamId) -> Response:
    """The stream's whole state, as a file that `Detector.load` reads."""
    return Response(await core.streams.export(stream_id), media_type=_BYTES)


@router.put(
    "/{id}/snapshot",
    response_model=schemas.Stream,
    responses=_CREATED,
    openapi_extra=schemas.body_of(None, _BYTES),
)
async def import_snapshot(
    request: Request, core: CoreDep, alerter: AlerterDep, stream_id: StreamId, key: IdempotencyKey
) -> Response:
    """Give the stream a snapshot's model and settings. Its history stays."""
    async with snapshot_of(request) as body:
        receipt = await asyncio.to_thread(_receipt, key, "import", stream_id, body)
        created = await core.streams.replace(stream_id, body, receipt)
    return _described(core, alerter, stream_id, created)


def _receipt(key: str | None, action: str, stream_id: str, body: bytes = b"") -> Receipt | None:
    return Receipt.of(key, action.encode(), stream_id.encode(), body) if key else None


def _described(core: Core, alerter: Alerter, stream_id: str, created: bool = False) -> Response:
    (stream,) = describe(core, alerter, np.array([core.registry.require(stream_id)]))
    return json_response(stream, 201 if created else 200)
