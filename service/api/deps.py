"""What routes take from a request."""

import re
from collections.abc import Collection
from typing import Annotated, Any, cast
from urllib.parse import unquote

from fastapi import Depends, Header, Path, Query
from fastapi.openapi.models import Example
from starlette.requests import HTTPConnection

from colonnade.service.alerting.alerter import Alerter
from colonnade.service.api.schemas import EXAMPLE_ID
from colonnade.service.inputs.times import parse_time
from colonnade.service.live.core import Core
from colonnade.service.live.submission import id_problem
from colonnade.service.query.streams import search_words
from colonnade.service.store.history import EARLIEST, LATEST, Window
from colonnade.service.types.problems import invalid, quote

MAX_KEY_LENGTH = 255

_EXAMPLES = {EXAMPLE_ID: Example(value=EXAMPLE_ID)}
_LOST_PLUS = re.compile(r"(:\d\d(?:\.\d+)?) (\d\d:\d\d)$")  # A query's + arrives as a space.


async def core_of(connection: HTTPConnection) -> Core:
    return cast(Core, connection.app.state.core)


async def alerter_of(connection: HTTPConnection) -> Alerter:
    return cast(Alerter, connection.app.state.alerter)


async def stream_id_of(
    id: Annotated[
        str, Path(description="The stream's id, percent-encoded.", openapi_examples=_EXAMPLES)
    ],
) -> str:
    """The guard has kept the path encoded, so that an id may hold slashes."""
    try:
        stream_id = unquote(id, errors="strict")
    except UnicodeDecodeError:
        raise invalid("stream", "percent-encode the id as UTF-8") from None
    if problem := id_problem(stream_id):
        raise problem
    return stream_id


async def key_of(
    idempotency_key: Annotated[
        str | None, Header(alias="Idempotency-Key", description="Makes a retry safe.")
    ] = None,
) -> str | None:
    if idempotency_key is not None and not 0 < len(idempotency_key) <= MAX_KEY_LENGTH:
        raise invalid("Idempotency-Key", f"give 1 to {MAX_KEY_LENGTH} characters, such as a UUID")
    return idempotency_key


async def window_of(
    start: Annotated[str | None, Query(description="From this time on.")] = None,
    end: Annotated[str | None, Query(description="Before this time.")] = None,
) -> Window:
    return Window(_bound(start, "start", EARLIEST), _bound(end, "end", LATEST))


async def words_of(
    search: Annotated[str, Query(description="Words that the id holds, in any case.")] = "",
) -> list[str]:
    return search_words(search)


def _bound(text: str | None, name: str, default: int) -> int:
    return parse_time(_LOST_PLUS.sub(r"\1+\2", text), name) if text else default


def check_query(connection: HTTPConnection, known: Collection[str]) -> None:
    """A misspelt filter must not pass for no filter."""
    for name in connection.query_params:
        if name not in known:
            raise invalid(quote(name), f"it is not a parameter here; use {', '.join(known)}")


def only_parameters(*known: str, paged: bool = True) -> Any:
    """For the `dependencies` of a route that takes a time range."""
    return exact_parameters("start", "end", *(("order", "limit") if paged else ()), *known)


def exact_parameters(*known: str) -> Any:
    async def check(connection: HTTPConnection) -> None:
        check_query(connection, known)

    return [Depends(check)]


CoreDep = Annotated[Core, Depends(core_of)]
AlerterDep = Annotated[Alerter, Depends(alerter_of)]
StreamId = Annotated[str, Depends(stream_id_of)]
IdempotencyKey = Annotated[str | None, Depends(key_of)]
AllowLess = Annotated[bool, Query(description="Even if the present model has learned more.")]
Search = Annotated[list[str], Depends(words_of)]
TimeRange = Annotated[Window, Depends(window_of)]
