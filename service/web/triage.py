"""The routes of the dashboard's Incidents view. They are no part of the API."""

from fastapi import APIRouter, Request, Response

from colonnade.service.api.guard import may_change
from colonnade.service.api.results import json_response

router = APIRouter(include_in_schema=False)


@router.get("/dashboard/access")
async def read_access(request: Request) -> Response:
    return json_response({"mayChange": may_change(request.scope)})
