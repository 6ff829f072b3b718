"""Runs the app under uvicorn until a signal ends it."""

import asyncio
import gc
import logging
import signal
import socket
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import uvicorn
import uvloop
from fastapi import FastAPI

from colonnade.service.api.connections import Connection, raise_handle_limit
from colonnade.service.live.background import exit_when_a_thread_dies
from colonnade.service.live.core import Core
from colonnade.service.live.heap import keep_freed_memory
from colonnade.service.types.problems import Problem

log = logging.getLogger("colonnade")

DRAIN_SECONDS = 25
_TICKS_A_SECOND = 10  # uvicorn's.
_THREADS = 32  # Whatever the cores, or a few backfills and snapshots would hold them all.
# A write comes back from compiled code hundreds of times, and each may wait this long for the GIL.
_SWITCH_SECONDS = 0.00002
_OBJECTS_A_COLLECTION = 20_000  # More than a request makes, so it seldom pays for one.


def run(app: FastAPI, host: str, port: int, max_message_bytes: int) -> None:
    keep_freed_memory()
    raise_handle_limit()
    exit_when_a_thread_dies()
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.set_threshold(_OBJECTS_A_COLLECTION)
    with _listen(host, port) as listener:
        uvloop.run(_run(app, listener, max_message_bytes))


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """uvicorn would raise the signal again, before the store is closed."""
        yield

    async def on_tick(self, counter: int) -> bool:
        if counter % _TICKS_A_SECOND == 0:
            for connection in list(self.server_state.connections):
                if isinstance(connection, Connection):  # A WebSocket has its own pings.
                    connection.sweep()
        return await super().on_tick(counter)


async def _run(app: FastAPI, listener: socket.socket, max_message_bytes: int) -> None:
    config = uvicorn.Config(
        app,
        lifespan="off",  # Entered below, so that a failure to start is an ordinary exception.
        http=Connection,
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=120,
        timeout_graceful_shutdown=DRAIN_SECONDS,
        ws_max_size=max_message_bytes,
        ws_per_message_deflate=False,  # It would run on the event loop.
    )
    server, main = _Server(config), asyncio.current_task()

    def stop() -> None:
        server.force_exit, server.should_exit = server.should_exit, True
        if main and not server.started:
            main.cancel()

    loop = asyncio.get_running_loop()
    loop.set_default_executor(ThreadPoolExecutor(_THREADS, "colonnade-io"))
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, stop)
    try:
        async with app.router.lifespan_context(app):
            listener.listen(config.backlog)
            _announce(app.state.core, listener)
            gc.freeze()  # Full collections then skip what start-up made, and stay short.
            await server.serve([listener])
    except asyncio.CancelledError:
        pass
    except Problem as problem:  # Its own words are for a request.
        cause = app.state.core.store.failure if hasattr(app.state, "core") else None
        raise ValueError(f"cannot start: {cause or problem}") from None
    log.info("stopped")


def _listen(host: str, port: int) -> socket.socket:
    """Bound first, so that a port in use is reported at once. Listening starts later."""
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(
            host, port, type=socket.SOCK_STREAM
        )[0]
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except OSError as error:
        raise ValueError(f"cannot listen on {host}, port {port}: {error.strerror}") from None
    return listener


def _announce(core: Core, listener: socket.socket) -> None:
    host, port = listener.getsockname()[:2]
    room = core.slots()
    log.info(
        "device %s (%s), room for %s active streams",
        core.groups.device,
        core.groups.reason,
        f"{room:,}",
    )
    log.info("%s streams in %s", f"{len(core.registry):,}", core.folder.path)
    log.info("serving on http://%s:%d", f"[{host}]" if ":" in host else host, port)
