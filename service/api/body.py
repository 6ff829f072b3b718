"""Reads a request's body within the limit on its size, before and after decompression."""

import asyncio
import zlib
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from pydantic import BaseModel
from starlette.requests import ClientDisconnect, Request

from colonnade.service.api.intake import claim_of
from colonnade.service.inputs.bodies import Reserve, malformed, over_limit
from colonnade.service.live.turns import off_loop
from colonnade.service.types.problems import Problem

_STEP_BYTES = 4 << 20
_MODEL_BYTES = 1 << 20
_START_BYTES = 16

Model = TypeVar("Model", bound=BaseModel)


class Allowance(NamedTuple):
    """For a route whose bodies may pass --max-body."""

    most: int
    admit: Callable[[bytes], int]  # Given the start of such a body, returns its limit or raises.


class _Limit:
    def __init__(self, limit: int, allowance: Allowance | None) -> None:
        self._limit, self._allowance = limit, allowance

    def check(self, size: int, parts: list[bytes]) -> None:
        if size > self._limit and self._allowance:
            start = b"".join(part[:_START_BYTES] for part in parts[:_START_BYTES])
            self._limit, self._allowance = self._allowance.admit(start[:_START_BYTES]), None
        if size > self._limit:
            raise over_limit(self._limit)


async def read_body(
    request: Request, raw: bool = False, allowance: Allowance | None = None
) -> bytes:
    """With `raw`, a Content-Encoding is left for the caller to undo."""
    usual: int = request.app.state.core.config.max_body_bytes
    most, limit = allowance.most if allowance else usual, _Limit(usual, allowance)
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and int(declared) > most:
        raise over_limit(most)
    parts, size = [], 0
    try:
        async for part in request.stream():
            size += len(part)
            parts.append(part)
            limit.check(size, parts)
    except ClientDisconnect:
        raise malformed("the body was cut short; send the request again") from None
    body = await off_loop(size > _STEP_BYTES, b"".join, [*filter(None, parts)])
    parts.clear()
    encoding = request.headers.get("content-encoding", "identity").strip().lower()
    if raw or encoding == "identity":
        return body
    if encoding != "gzip":
        detail = "Content-Encoding must be gzip, or absent"
        raise Problem(415, "unsupported_encoding", detail, "Content-Encoding")
    return await asyncio.to_thread(_gunzip, body, limit, claim_of(request).reserve)


async def read_model(request: Request, model: type[Model]) -> Model:
    """A small JSON body. None at all is an empty object."""
    if len(body := await read_body(request)) > _MODEL_BYTES:
        raise over_limit(_MODEL_BYTES)
    return model.model_validate_json(body.strip() or b"{}")


def _gunzip(body: bytes, limit: _Limit, reserve: Reserve) -> bytes:
    inflater = zlib.decompressobj(wbits=zlib.MAX_WBITS | 16)
    parts, size, rest = [], 0, body
    while not inflater.eof:
        try:
            part = inflater.decompress(rest, _STEP_BYTES)
        except zlib.error as error:
            raise malformed(f"the body is not gzip: {error}") from None
        if not part:
            break
        parts.append(part)
        size, rest = size + len(part), inflater.unconsumed_tail
        limit.check(size, parts)
        reserve(size)
    if not inflater.eof or inflater.unused_data:
        raise malformed("the body must be exactly one whole gzip member")
    return b"".join(parts)
