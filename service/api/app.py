"""Puts the HTTP service together."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from fastapi import FastAPI

from colonnade import __version__
from colonnade.service.api import schemas
from colonnade.service.api.errors import handle_errors
from colonnade.service.api.guard import Guard
from colonnade.service.api.intake import Intake
from colonnade.service.api.routes import health, history, points, streams
from colonnade.service.api.shortcut import Shortcut
from colonnade.service.api.timing import Timing
from colonnade.service.cluster.core import open_core
from colonnade.service.cluster.options import Options
from colonnade.service.fleet import routes as fleet_routes
from colonnade.service.fleet.fleet import open_fleet, read_rules
from colonnade.service.web import routes as web_routes
from colonnade.service.web.feed import feed_demo


def create_app(options: Options) -> FastAPI:
    @asynccontextmanager
    async def running(app: FastAPI) -> AsyncIterator[None]:
        rules = read_rules(options)  # First, so that a bad file leaves the data folder alone.
        async with AsyncExitStack() as stack:
            app.state.core = await stack.enter_async_context(open_core(options))
            app.state.fleet = await stack.enter_async_context(open_fleet(app.state.core, rules))
            await stack.enter_async_context(feed_demo(app.state.core))
            yield

    app = _App(
        title="Colonnade",
        version=__version__,
        summary="Finds anomalies in live metric streams.",
        lifespan=running,
        redoc_url=None,
        redirect_slashes=False,
        responses=schemas.PROBLEMS,
    )
    for routes in (points, streams, history, health, fleet_routes, web_routes):
        app.include_router(routes.router)
    handle_errors(app)
    app.add_middleware(Shortcut, points.router.routes)
    app.add_middleware(Intake, options.max_body_bytes)
    app.add_middleware(Guard, options)
    app.add_middleware(Timing)
    # This builds the routes now. At the first request, FastAPI's warning filters would race with
    # those of Numba, which is compiling by then, and pydantic's warnings would reach the log.
    app.openapi()
    return app


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """The guard checks the key outside the routes, so they do not mention it."""
        document = super().openapi()
        document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"key": []}, {}]
        return document
