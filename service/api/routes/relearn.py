"""Gives a selection of streams new models, taught from their stored history."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query, Response

from colonnade.service.api import schemas
from colonnade.service.api.deps import AllowLess, CoreDep, Search, exact_parameters
from colonnade.service.api.results import json_response
from colonnade.service.live.core import Core
from colonnade.service.live.turns import finish_all
from colonnade.service.query import streams
from colonnade.service.types.labels import Selector
from colonnade.service.types.problems import RETRYABLE, Problem, invalid

router = APIRouter(tags=["streams"])

_AT_ONCE = 4
_EXAMINED_AT_ONCE = 5000


@router.post(
    "/v1/relearn",
    response_model=schemas.RelearnedPage,
    dependencies=exact_parameters("match", "search", "force", "allow_less", "limit", "cursor"),
)
async def relearn_selection(
    core: CoreDep,
    words: Search,
    match: Annotated[str | None, Query(description='A selector, such as {job="api"}.')] = None,
    force: Annotated[bool, Query(description="Also streams that have that preset.")] = False,
    allow_less: AllowLess = False,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    cursor: Annotated[str, Query(description="The `next_cursor` of the page before.")] = "",
) -> Response:
    """Relearn the next `limit` streams that lack the preset of new streams, in order of id.

    Each is all or nothing, and one that is refused does not stop the others.
    """
    try:
        selector = Selector(()) if match is None else await asyncio.to_thread(Selector.parse, match)
    except ValueError as error:
        raise invalid("match", str(error)) from None
    chosen = await asyncio.to_thread(_choose, core, words, selector, force, cursor, limit + 1)
    page, refused = chosen[:limit], dict[str, Problem]()
    waiting = iter(page)

    async def relearn() -> None:
        for stream_id in waiting:
            try:
                await core.streams.relearn(stream_id, allow_less=allow_less)
            except Problem as problem:
                if problem.status in RETRYABLE:
                    raise
                refused[stream_id] = problem

    await finish_all([relearn() for _ in range(_AT_ONCE)])
    return json_response(
        {
            "relearned": [stream_id for stream_id in page if stream_id not in refused],
            "refused": [
                {"stream": stream_id, "code": why.code, "detail": why.detail}
                for stream_id, why in sorted(refused.items())
            ],
            "next_cursor": page[-1] if len(chosen) > limit else None,
        }
    )


def _choose(
    core: Core, words: list[str], selector: Selector, force: bool, cursor: str, count: int
) -> list[str]:
    registry, table, chosen = core.registry, core.registry.table, list[str]()
    handles = streams.matching(table, streams.after(table, registry.stored(), cursor), words)
    for first in range(0, len(handles), _EXAMINED_AT_ONCE):
        part = streams.page_by_id(table, handles, first, first + _EXAMINED_AT_ONCE)
        part = part[[force or registry.settings[h].model != core.config.models[0] for h in part]]
        chosen += table.ids(streams.selected(table, part, selector))
        if len(chosen) >= count:
            break
    return chosen[:count]
