"""What OpenTelemetry's exporters and its Collector write to."""

import asyncio
from collections import Counter

from fastapi import APIRouter, Request, Response

from colonnade.service.api.body import read_body
from colonnade.service.api.deps import AlerterDep, CoreDep
from colonnade.service.api.intake import claim_of
from colonnade.service.api.schemas import body_of
from colonnade.service.inputs import otlp
from colonnade.service.inputs.prometheus.remote_write import describe
from colonnade.service.types.problems import RETRYABLE, Problem

router = APIRouter(tags=["fleet"])

_COLLISIONS_NAMED = 3
_FORMS = otlp.PROTOBUF, otlp.JSON
_CONTENT: dict[str, object] = {form: {} for form in _FORMS}
_PROBLEM: dict[str, object] = {"application/problem+json": {}}  # For a request in neither form.


@router.post(
    "/v1/metrics",
    response_class=Response,
    openapi_extra=body_of(None, *_FORMS),
    responses={
        **{status: {"content": _CONTENT} for status in (200, 400, 413, 503)},
        415: {"content": _CONTENT | _PROBLEM},
    },
)
async def export_metrics(request: Request, core: CoreDep, alerter: AlerterDep) -> Response:
    """OTLP over HTTP. Replies and errors are OTLP's own messages, in the request's encoding."""
    form = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if form not in _FORMS:
        raise Problem(415, "unsupported_type", f"send {' or '.join(_FORMS)}", "Content-Type")
    outcomes: Counter[str] = Counter()
    state = request.app.state
    try:
        body = await read_body(request)
        export = otlp.Export(body, form, alerter.rules, core.config.max_points)
        reserve = claim_of(request).reserve
        samples, zeros = await asyncio.to_thread(
            export.read, reserve, state.resources, state.deltas
        )
        await state.resources.save()
        if zeros:  # Apart, since the reply counts only what was sent.
            await state.remote_write.ingest(lambda: zeros)
        faults = await state.remote_write.ingest(lambda: samples, outcomes)
    except Problem as problem:
        # 503 is the status on which every exporter tries again.
        status = 503 if problem.status in RETRYABLE else problem.status
        return Response(otlp.failure(form, problem.detail), status, media_type=form)
    left_out = export.unread + Counter(
        {"the rules drop them": outcomes["dropped"] - export.unread.total()}
    )
    causes = [f"{count:,} points: {why}" for why, count in left_out.items()]
    causes += [describe(faults)] if faults else []
    causes += export.collisions[:_COLLISIONS_NAMED]
    rejected = outcomes["dropped"] + outcomes["refused"]
    return Response(otlp.response(form, rejected, causes), media_type=form)
