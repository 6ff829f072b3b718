"""Configuration and wiring: the one file that knows every part of the service."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fastapi import FastAPI

from colonnade import __version__
from colonnade.service.alerting.alerter import open_alerter, read_rules
from colonnade.service.api import json_text, schemas, server
from colonnade.service.api.errors import handle_errors
from colonnade.service.api.guard import Guard, Keys, is_loopback
from colonnade.service.api.intake import Intake
from colonnade.service.api.routes import (
    backup,
    docs,
    events,
    forecast,
    health,
    history,
    incidents,
    maintenance,
    otlp,
    peers,
    points,
    prometheus,
    relearn,
    rules,
    streams,
    suspects,
)
from colonnade.service.api.timing import Timing
from colonnade.service.inputs.otlp_deltas import Deltas
from colonnade.service.inputs.otlp_resources import open_resources
from colonnade.service.inputs.prometheus.queries import open_queries
from colonnade.service.inputs.prometheus.remote_write import open_remote_write
from colonnade.service.live.config import Config
from colonnade.service.live.core import open_core
from colonnade.service.web import routes as web_routes
from colonnade.service.web import triage
from colonnade.service.web.feed import DEMO_RULES, feed_demo

_ROUTES = (
    *(points, prometheus, otlp),  # Routes are tried in order, so writes come first.
    *(streams, forecast, relearn, history, health),
    *(incidents, suspects, peers, maintenance, events, rules),
    *(backup, docs, web_routes, triage),
)


@dataclass(frozen=True)
class Options(Config):
    api_key: str | None = None
    read_key: str | None = None
    write_key: str | None = None
    no_auth: bool = False
    rules: Path | None = None
    demo: bool = False

    @property
    def keys(self) -> Keys:
        return Keys(self.api_key, self.read_key, self.write_key)


def serve(options: Options, host: str, port: int) -> None:
    if not (options.keys or is_loopback(host) or options.no_auth):
        raise ValueError(
            f"anyone who can reach {host} could read and write: set --api-key "
            "(COLONNADE_API_KEY), or pass --no-auth if the network is trusted"
        )
    server.run(create_app(options), host, port, options.max_body_bytes)


def create_app(options: Options) -> FastAPI:
    @asynccontextmanager
    async def running(app: FastAPI) -> AsyncIterator[None]:
        # First, so that a bad file leaves the data folder alone.
        first_rules = read_rules(options.rules, options.models)
        if options.demo and not options.rules:
            first_rules = DEMO_RULES
        async with AsyncExitStack() as stack:
            state, enter = app.state, stack.enter_async_context
            state.core = core = await enter(open_core(options))
            state.alerter = await enter(open_alerter(core, first_rules, options.rules))
            state.remote_write = await enter(open_remote_write(core, state.alerter))
            state.resources = await enter(open_resources(core))
            state.deltas = Deltas()
            state.queries = await enter(open_queries(core, state.alerter, state.remote_write))
            json_text.warm_up()
            if options.demo:
                await enter(feed_demo(core))
            yield

    app = _App(
        title="Colonnade",
        version=__version__,
        summary="Finds anomalies in live metric streams.",
        lifespan=running,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        responses=schemas.PROBLEMS,
    )
    for routes in _ROUTES:
        app.include_router(routes.router)
    handle_errors(app)
    app.add_middleware(Intake, options.max_body_bytes)
    app.add_middleware(Guard, options.keys, options.no_auth)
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
