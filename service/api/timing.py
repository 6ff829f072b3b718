"""Counts and times HTTP responses, by route and never by path."""

import time
from http import HTTPMethod

from starlette.types import ASGIApp, Message, Receive, Scope, Send


class Timing:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status = time.perf_counter(), 500

        async def noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, noting_status)
        finally:
            metrics = scope["app"].state.core.metrics
            route = getattr(scope.get("route"), "path", "other")
            method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
            metrics.count_response(method, route, status, time.perf_counter() - started)
