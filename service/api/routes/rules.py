"""Reloading the rules, and trying others on stored history."""

import asyncio
from contextlib import aclosing
from typing import Annotated, Literal

import orjson
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse

from colonnade.service.alerting.configure import Applied
from colonnade.service.alerting.rules import Rules, RulesError
from colonnade.service.api.body import read_body
from colonnade.service.api.deps import AlerterDep, CoreDep, TimeRange, only_parameters
from colonnade.service.api.schemas import body_of
from colonnade.service.backtest.process import PROGRESS, RESULT
from colonnade.service.backtest.results import Budget, DryRun
from colonnade.service.backtest.server import backtest
from colonnade.service.inputs.json_pieces import parse_json
from colonnade.service.types.problems import Problem, invalid, too_large

router = APIRouter(tags=["fleet"])

MAX_RULES_BYTES = 1 << 20
_LINES = "application/x-ndjson"


@router.post("/v1/rules/reload")
async def reload_rules(alerter: AlerterDep) -> Applied:
    """Read the server's rules file again. If it has a fault, nothing changes."""
    return await alerter.reload()


@router.post(
    "/v1/rules/dry-run",
    openapi_extra=body_of(Rules),
    dependencies=only_parameters("pages", "device", paged=False),
    response_model=DryRun,
)
async def dry_run(
    request: Request,
    core: CoreDep,
    alerter: AlerterDep,
    window: TimeRange,
    pages: Annotated[
        str | None, Query(description="Also find the sensitivity for this budget, such as 3/7d.")
    ] = None,
    device: Annotated[
        Literal["auto", "cpu", "cuda"], Query(description="A CPU server's `auto` is the CPU.")
    ] = "auto",
) -> Response:
    """Score the stored history again under a rules file, given as JSON, and list the pages.

    History before `start` teaches, and is not counted. With `Accept: application/x-ndjson`, the
    reply is lines of `progress`, and last one of `result` or `error`.
    """
    if len(body := await read_body(request)) > MAX_RULES_BYTES:
        raise too_large(f"rules may take {MAX_RULES_BYTES:,} bytes")
    device = "cpu" if device == "auto" and core.config.device == "cpu" else device
    try:
        rules = await asyncio.to_thread(lambda: Rules.parse(parse_json(body)))
        await anext(lines := backtest(core, alerter, rules, window, _budget(pages), device))
    except RulesError as error:
        raise Problem(422, "bad_rules", str(error), "body") from None
    if _LINES in request.headers.get("accept", ""):
        return StreamingResponse(lines, media_type=_LINES)
    async with aclosing(lines):
        async for line in lines:
            if line.startswith(RESULT):  # It may be large, so it is not parsed.
                return Response(line[len(RESULT) : -len(b"}\n")], media_type="application/json")
            if not line.startswith(PROGRESS):
                raise Problem(409, "backtest_failed", orjson.loads(line)["error"])
            if await request.is_disconnected():
                break
    raise Problem(400, "abandoned", "nobody waits for this backtest any more")


def _budget(pages: str | None) -> Budget | None:
    try:
        return None if pages is None else Budget.parse(pages)
    except ValueError as error:
        raise invalid("pages", str(error)) from None
