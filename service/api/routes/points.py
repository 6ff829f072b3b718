"""Writing points."""

import re
from collections.abc import Callable
from dataclasses import replace
from email.message import Message
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
from fastapi import APIRouter, Request, Response, WebSocket, WebSocketDisconnect

from colonnade.service.api import results, schemas
from colonnade.service.api.body import read_body
from colonnade.service.api.deps import check_query, core_of, key_of, stream_id_of
from colonnade.service.api.errors import problem_response
from colonnade.service.api.guard import SUBPROTOCOL
from colonnade.service.api.intake import claim_of
from colonnade.service.api.results import ARROW, CSV, JSON, NDJSON
from colonnade.service.inputs import arrow_points, json_points
from colonnade.service.inputs.text_points import (
    TextOptions,
    is_newest_first,
    read_records,
    read_text,
)
from colonnade.service.live.core import Core
from colonnade.service.live.submission import Submission
from colonnade.service.live.turns import off_loop
from colonnade.service.store.rows import Rows
from colonnade.service.types.problems import Problem, invalid, quote

router = APIRouter(tags=["points"])

_HEAVY_BYTES, _HEAVY_ROWS = 32 << 10, 500  # To parse, and to reply with.
_FORMS = {form: form for form in (JSON, ARROW, CSV, NDJSON)} | {
    "text/tab-separated-values": CSV,
    "application/jsonl": NDJSON,
    "application/ndjson": NDJSON,
}
_BETWEEN_LINES = re.compile(rb"\}\r?\n\{")  # Never part of one JSON document.
_VAGUE = ("", "text/plain", "application/x-www-form-urlencoded", "application/octet-stream")


def _documented(body: type[Any], **path: Any) -> dict[str, Any]:
    key = {"Idempotency-Key": {"type": "string", "description": "Makes a retry safe."}}
    return schemas.body_of(body, ARROW, CSV, NDJSON) | {
        "parameters": schemas.parameters("path", path)
        + schemas.parameters("header", key)
        + schemas.parameters("query", TextOptions.documented())
    }


@router.post(
    "/v1/streams/{id}/points",
    response_model=schemas.Results,
    openapi_extra=_documented(schemas.PointList, id={"type": "string"}),
)
async def write_points(request: Request) -> Response:
    """Score points of one stream, creating it if need be. The reply means they are on disk."""
    return await _write(request, await stream_id_of(request.path_params["id"]))


@router.post(
    "/v1/points",
    response_model=schemas.ResultColumns,
    openapi_extra=_documented(schemas.PointColumns),
)
async def write_columns(request: Request) -> Response:
    """Score points of many streams. The reply has the request's form and order."""
    return await _write(request, None)


@router.websocket("/v1/streams/{id}/ws")
async def write_over_socket(socket: WebSocket) -> None:
    core = await core_of(socket)
    try:
        stream_id = await stream_id_of(socket.path_params["id"])
    except Problem as problem:
        return await socket.send_denial_response(problem_response(problem))
    await socket.accept(SUBPROTOCOL if SUBPROTOCOL in socket.scope["subprotocols"] else None)
    try:
        while (message := await socket.receive())["type"] == "websocket.receive":
            body = message.get("bytes") or (message.get("text") or "").encode()
            answer = await _answer(core, stream_id, body)
            await socket.send_text(answer.decode())
    except WebSocketDisconnect:
        return


async def _answer(core: Core, stream_id: str, body: bytes) -> bytes:
    read = partial(json_points.read_list, stream_id, body, core.config.max_points)
    try:
        submission = await off_loop(len(body) >= _HEAVY_BYTES, read)
        rows = (await core.write(submission)).rows
    except Problem as problem:
        return results.to_json(problem.document())
    return await off_loop(_is_heavy(rows), lambda: b"".join(results.encode(JSON, rows, None)))


async def _write(request: Request, stream_id: str | None) -> Response:
    core, key = await core_of(request), await key_of(request.headers.get("idempotency-key"))
    core.check_room()
    began = perf_counter()
    form, submission, backwards = await _read(request, core, stream_id)
    core.metrics.stages.passed("read", began)
    rows = (await core.write(submission, key=key)).rows
    wanted = _FORMS.get(_media_type(request, "accept"), JSON if stream_id else form)

    def reply() -> Response:
        index = submission.index[::-1] if backwards else submission.index
        as_sent = rows.take(np.arange(len(rows))[::-1]) if backwards else rows
        parts = results.encode(wanted, as_sent, None if stream_id else (submission.ids, index))
        return results.respond(parts, wanted)

    began = perf_counter()
    response = await off_loop(_is_heavy(rows), reply)
    core.metrics.stages.passed("reply", began)
    return response


def _is_heavy(rows: Rows) -> bool:
    return len(rows) + len(rows.entries) >= _HEAVY_ROWS


async def _read(
    request: Request, core: Core, stream_id: str | None
) -> tuple[str, Submission, bool]:
    """The body's form, its points, and whether they were turned around into order of time."""
    body = await read_body(request)
    form = _form(request, body)
    is_table = form in (CSV, NDJSON) or (form == JSON and json_points.is_records(body))
    parse = _reader(request, core, form, is_table, body, stream_id)

    def read() -> tuple[str, Submission, bool]:
        submission = parse()
        if backwards := is_table and is_newest_first(submission):
            submission = submission.take(np.arange(len(submission))[::-1])
        table = core.registry.table
        if len(submission.ids) >= _HEAVY_ROWS and table.recall(submission.ids) is None:
            table.find(submission.ids)  # Remembered, which spares the event loop.
        return form, submission, backwards

    return await off_loop(is_table or form != JSON or len(body) >= _HEAVY_BYTES, read)


def _reader(
    request: Request, core: Core, form: str, is_table: bool, body: bytes, stream_id: str | None
) -> Callable[[], Submission]:
    most, most_bytes = core.config.max_points, core.config.max_body_bytes
    limits = most, most_bytes, claim_of(request).reserve
    if is_table:
        check_query(request, TextOptions.model_fields)
        options = TextOptions.read(request.query_params)
        if form == CSV and not options.encoding:
            options = replace(options, encoding=_charset(request))

        def read(text: bytes) -> Submission:
            return read_text(text, options, stream_id, *limits, core.settings_of)

        return partial(read_records, body, most, read) if form == JSON else partial(read, body)
    if request.scope["query_string"] and (name := next(iter(request.query_params), None)):
        raise invalid(quote(name), "only CSV, NDJSON and records take parameters; remove it")
    if form == ARROW:
        return partial(arrow_points.read_stream, body, stream_id, core.registry.table, *limits)
    if stream_id is None:
        return partial(json_points.read_columns, body, most)
    return partial(json_points.read_list, stream_id, body, most)


def _form(request: Request, body: bytes) -> str:
    declared = _media_type(request, "content-type")
    if declared in _FORMS:
        return _FORMS[declared]
    if declared not in _VAGUE:
        detail = f"Content-Type must be {JSON}, {ARROW}, {CSV} or {NDJSON}"
        raise Problem(415, "unsupported_type", detail, "Content-Type")
    if body.startswith(b"\xff\xff\xff\xff"):  # How every Arrow message begins.
        return ARROW
    if body[:64].lstrip()[:1] not in (b"{", b"[", b""):
        return CSV
    return NDJSON if _BETWEEN_LINES.search(body, 0, _HEAVY_BYTES) else JSON


def _charset(request: Request) -> str | None:
    message = Message()
    message["content-type"] = request.headers.get("content-type", "")
    return message.get_content_charset()


def _media_type(request: Request, header: str) -> str:
    return request.headers.get(header, "").partition(";")[0].strip().lower()
