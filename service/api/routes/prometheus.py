"""What Prometheus writes to and scrapes, and the queries that it is asked."""

import asyncio

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from colonnade.service.alerting import scrape
from colonnade.service.api.body import read_body
from colonnade.service.api.deps import AlerterDep, CoreDep
from colonnade.service.api.results import json_response, respond
from colonnade.service.api.schemas import body_of
from colonnade.service.inputs.prometheus.queries import QueryStatus
from colonnade.service.inputs.prometheus.wire import MESSAGES
from colonnade.service.types.problems import Problem

router = APIRouter(tags=["fleet"])

PROTOBUF = "application/x-protobuf"
_VERSIONS = {PROTOBUF: 1} | {f"{PROTOBUF};proto={name.lower()}": n for n, name in MESSAGES.items()}


class QueryList(BaseModel):
    queries: list[QueryStatus]


@router.post("/api/v1/write", status_code=204, openapi_extra=body_of(None, PROTOBUF))
async def remote_write(request: Request) -> Response:
    """Prometheus remote write 1.0 or 2.0. After a 400 that names series, the others are stored."""
    kind = request.headers.get("content-type", PROTOBUF).replace(" ", "").replace('"', "").lower()
    if (version := _VERSIONS.get(kind)) is None:
        detail = f"send {PROTOBUF}, with the message {' or '.join(MESSAGES.values())}"
        raise Problem(415, "unsupported_type", detail, "Content-Type")
    if request.headers.get("content-encoding", "snappy").strip().lower() != "snappy":
        detail = "Content-Encoding must be snappy"
        raise Problem(415, "unsupported_encoding", detail, "Content-Encoding")
    body = await read_body(request, raw=True)
    samples, histograms = await request.app.state.remote_write.receive(body, version)
    counts = {"Samples": samples, "Histograms": histograms, "Exemplars": 0} if version == 2 else {}
    headers = {f"X-Prometheus-Remote-Write-{name}-Written": str(n) for name, n in counts.items()}
    return Response(status_code=204, headers=headers)


@router.get("/metrics/scores", response_class=Response)
async def scrape_scores(core: CoreDep, alerter: AlerterDep) -> Response:
    """Each active stream's latest score and band, to be scraped with `honor_labels: true`."""
    await core.follower.catch_up()
    parts = scrape.exposition(core.registry, alerter.tracker)
    return await asyncio.to_thread(respond, parts, scrape.CONTENT_TYPE)


@router.get("/v1/queries", response_model=QueryList)
async def list_queries(request: Request) -> Response:
    """How each query of the rules file is doing."""
    return json_response(QueryList(queries=request.app.state.queries.statuses()).model_dump())
