"""How the service is doing."""

import asyncio
from typing import Any

import numpy as np
from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from colonnade import __version__
from colonnade.service.api.deps import CoreDep
from colonnade.service.api.results import json_response
from colonnade.service.live.core import Core
from colonnade.service.types.problems import Problem

router = APIRouter(tags=["health"])


@router.head("/healthz", include_in_schema=False)
@router.get("/healthz")
async def read_liveness() -> dict[str, str]:
    """Succeeds as long as the process answers."""
    return {"status": "alive"}


@router.head("/readyz", include_in_schema=False)
@router.get("/readyz")
async def read_readiness(core: CoreDep) -> dict[str, str]:
    """Fails while no group is ready, the disk refuses writes, or the server stops."""
    if problems := core.problems():
        raise Problem(503, "not_ready", "; ".join(problems))
    return {"status": "ready"}


@router.get("/metrics", response_class=PlainTextResponse)
async def read_metrics(core: CoreDep) -> Response:
    """The service's own health, for Prometheus."""
    return Response(generate_latest(core.metrics.registry), media_type=CONTENT_TYPE_LATEST)


@router.get("/v1/status")
async def read_status(core: CoreDep) -> Response:
    """Devices, groups, workers and how full they are."""
    disk_bytes, problems = await asyncio.to_thread(core.folder.size), core.problems()
    return json_response(
        {
            "version": __version__,
            "ready": not problems,
            "problems": problems,
            "device": core.groups.device,
            "device_reason": core.groups.reason,
            "layout": core.groups.plan.summary,
            "layout_reason": core.groups.plan.reason,
            "shards": core.groups.members[0].group.shards,
            "streams": len(core.registry),
            "active_streams": core.active_streams(),
            "points_scored": core.metrics.points_scored,
            "disk_bytes": disk_bytes,
            "groups": _groups(core),
        }
    )


def _groups(core: Core) -> list[dict[str, Any]]:
    stored, pools = core.registry.stored(), core.groups.pools
    homes = core.registry.state["pool"][stored[core.placement.loaded(stored)]]
    loaded = dict(zip(pools, np.bincount(homes, minlength=len(pools)).tolist(), strict=True))
    return [
        {
            "index": index,
            "state": member.state,
            "restarts": member.restarts,
            "error": member.error,
            "pools": [
                {"model": pool.model, "capacity": pool.capacity, "loaded": loaded[pool]}
                for pool in member.pools
            ],
            **member.group.describe(),
        }
        for index, member in enumerate(core.groups.members)
    ]
