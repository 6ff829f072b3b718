"""The dashboard's page and files. The routes under /dashboard are its own, not part of the API."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from hashlib import blake2b
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Query, Request, Response
from pydantic import FiniteFloat, Json

from colonnade.service.alerting.peers import sets as peer_sets
from colonnade.service.api.body import read_body
from colonnade.service.api.deps import AlerterDep, CoreDep, Search, TimeRange
from colonnade.service.api.results import json_response
from colonnade.service.backtest.preview import PREVIEWED, preview
from colonnade.service.inputs.text_points import TextOptions
from colonnade.service.query.stored import CHART_POINTS, stored_chart
from colonnade.service.types.points import REASON_MEANINGS
from colonnade.service.types.problems import Problem, invalid, too_large
from colonnade.service.types.settings import SettingsError
from colonnade.service.web.limits import time_to_limit
from colonnade.service.web.overview import described, ranked_page
from colonnade.service.web.report import STATIC
from colonnade.service.web.uploads import TOO_LARGE, Form, Upload, score_upload

router = APIRouter(include_in_schema=False)

_previewer = ThreadPoolExecutor(1, "preview")
_GLANCE_SECONDS = 0.1  # Between looks at whether a client is still there.
_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",  # Checked against the ETag, so an upgrade shows at once.
}


@cache
def _assets() -> dict[str, Path]:
    return {p.relative_to(STATIC).as_posix(): p for p in STATIC.rglob("*") if p.suffix in _TYPES}


@router.get("/")
def read_page(request: Request) -> Response:
    return read_asset(request, "dashboard.html")


@router.get("/favicon.ico")
def read_icon(request: Request) -> Response:
    return read_asset(request, "logo.svg")


@router.get("/static/{name:path}")
def read_asset(request: Request, name: str) -> Response:
    if (path := _assets().get(name)) is None:
        raise Problem(404, "no_such_route", "the dashboard has no such file")
    content = path.read_bytes()
    headers = _HEADERS | {"ETag": f'"{blake2b(content, digest_size=8).hexdigest()}"'}
    if request.headers.get("if-none-match") == headers["ETag"]:
        return Response(status_code=304, headers=headers)
    return Response(content, headers=headers, media_type=_TYPES[path.suffix])


@router.get("/dashboard/streams")
async def list_streams(
    core: CoreDep,
    alerter: AlerterDep,
    words: Search,
    offset: Annotated[int, Query(ge=0, le=10**12)] = 0,
    limit: Annotated[int, Query(ge=1, le=100)] = 50,
) -> Response:
    return json_response(await ranked_page(core, alerter, words, offset, limit))


@router.get("/dashboard/stream")
async def read_stream(core: CoreDep, alerter: AlerterDep, stream: str) -> Response:
    (found,) = await described(core, alerter, np.array([core.registry.require(stream)]))
    (peers,) = peer_sets.keys_of(alerter.rules, [stream])
    return json_response(found | {"hasPeers": peers is not None})


@router.get("/dashboard/chart")
async def read_chart(
    core: CoreDep,
    stream: str,
    window: TimeRange,
    points: Annotated[int, Query(ge=1, le=CHART_POINTS)] = CHART_POINTS,
) -> Response:
    key, history = core.registry.key(core.registry.require(stream)), core.store.history()

    def read() -> Response:
        chart = stored_chart(history, key, stream, window, points)
        return json_response({"chart": chart, "reasons": REASON_MEANINGS})

    return await asyncio.to_thread(read)


@router.get("/dashboard/limit")
async def read_limit(
    core: CoreDep, stream: str, limit: FiniteFloat, field: str | None = None
) -> Response:
    return json_response(await time_to_limit(core, stream, field, limit))


@router.get("/dashboard/preview")
async def read_preview(
    request: Request, core: CoreDep, stream: str, changes: Annotated[Json[Any], Query()]
) -> Response:
    handle = core.registry.require(stream)
    key, present = core.registry.key(handle), core.registry.settings[handle]
    if not isinstance(changes, dict) or set(changes) - set(PREVIEWED):
        raise invalid("changes", f"give an object with any of {', '.join(PREVIEWED)}")
    try:
        wanted = present.changed(changes)
    except SettingsError as error:
        raise Problem(422, "invalid", str(error), "changes") from None
    # One at a time, so that live streams keep most of the CPU.
    previewing = _previewer.submit(preview, core.store.history(), key, present, wanted)
    found = asyncio.wrap_future(previewing)
    while not (await asyncio.wait([found], timeout=_GLANCE_SECONDS))[0]:
        if await request.is_disconnected():
            found.cancel()
            raise Problem(400, "abandoned", "nobody waits for this preview any more")
    return json_response(found.result())


@router.post("/dashboard/score")
async def score_file(
    request: Request,
    core: CoreDep,
    name: str = "file",
    sensitivity: str = "normal",
    form: Annotated[Form, Query(alias="as")] = "data",
    stream: Annotated[Json[str] | None, Query()] = None,  # As JSON, since a name may be empty.
) -> Response:
    """The file makes no stream and is not kept."""
    reading = TextOptions.read(request.query_params)
    try:
        body = await read_body(request)
    except Problem as problem:
        raise too_large(TOO_LARGE) if problem.status == 413 else problem from None
    # After the body, the only message left to receive is that the client has gone.
    upload = Upload(name, body, reading, sensitivity, form, stream)
    return await score_upload(upload, core.config, request.receive)
