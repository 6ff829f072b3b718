"""Bounds the memory that large requests take, from their first byte to the end of their reply."""

import asyncio
from time import monotonic

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from colonnade.service.types.problems import Problem

FULL_BODIES = 8
PROGRESS_BYTES = 16 << 10  # An upload must bring this much more, or end,
PATIENCE_SECONDS = 30.0  # within this long;
STALLED_SECONDS = 1.0  # or within this long, if another request needs its room.

_SMALL_BYTES = 1 << 20  # Live points still get in while backfills are turned away.
_REMOTE_WRITE = "/api/v1/write"


class Intake:
    def __init__(self, app: ASGIApp, max_body_bytes: int) -> None:
        self._app, self.limit, self.held = app, FULL_BODIES * max_body_bytes, 0
        self.waiting: dict[Claim, asyncio.Timeout] = {}  # For more of their bodies.
        self.most_held = max_body_bytes  # By one request. A larger snapshot has its own limits.
        self._watching = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        claim = scope["claim"] = Claim(self, receive, scope["path"])
        try:
            await self._app(scope, claim.receive, send)
        finally:
            claim.release()

    def end_stalled(self, seconds: float, least_held: int) -> None:
        for claim, timeout in list(self.waiting.items()):
            if claim.held >= least_held and monotonic() - claim.progressed >= seconds:
                claim.release()
                if not timeout.expired():
                    timeout.reschedule(0)

    def watch(self) -> None:
        """One timer serves all uploads, since one for each would slow a lone point."""

        def look() -> None:
            self._watching = False
            self.end_stalled(PATIENCE_SECONDS, least_held=0)
            self.watch()

        if self.waiting and not self._watching:
            self._watching = True
            asyncio.get_running_loop().call_later(STALLED_SECONDS, look)


class Claim:
    """One request's part of the budget."""

    def __init__(self, intake: Intake, receive: Receive, path: str) -> None:
        self._intake, self._receive, self._path = intake, receive, path
        self._loop = asyncio.get_running_loop()
        self.held, self.progressed = 0, monotonic()
        self._received = self._received_at_progress = 0
        self._complete = False

    async def receive(self) -> Message:
        if self._complete:
            return await self._receive()
        try:
            async with asyncio.timeout(None) as timeout:
                self._intake.waiting[self] = timeout
                self._intake.watch()
                message = await self._receive()
        except TimeoutError:
            raise Problem(408, "timed_out", "the body stopped arriving; send it again") from None
        finally:
            del self._intake.waiting[self]
        self._complete = not message.get("more_body")
        self._received += len(message.get("body", b""))
        await self._hold(self._received)
        if self._received - self._received_at_progress >= PROGRESS_BYTES:
            self._received_at_progress, self.progressed = self._received, monotonic()
        return message

    def reserve(self, size: int) -> None:
        """From a thread, before it unpacks the body to this size."""
        if size > max(self.held, _SMALL_BYTES):
            asyncio.run_coroutine_threadsafe(self._hold(size), self._loop).result()

    def release(self) -> None:
        self._intake.held -= self.held
        self.held = 0

    async def _hold(self, size: int) -> None:
        intake, size = self._intake, min(size, self._intake.most_held)
        if not self._fits(size):
            intake.end_stalled(STALLED_SECONDS, least_held=1)
        if not self._fits(size) and any(claim.held > _SMALL_BYTES for claim in intake.waiting):
            await asyncio.sleep(STALLED_SECONDS)  # They may only just have stalled.
            intake.end_stalled(STALLED_SECONDS, least_held=1)
        if not self._fits(size):
            # Prometheus drops what is answered with 429.
            status, code = (503, "try_again") if self._path == _REMOTE_WRITE else (429, "busy")
            raise Problem(status, code, "too many large bodies are waiting; send it again")
        intake.held += max(size - self.held, 0)
        self.held = max(size, self.held)

    def _fits(self, size: int) -> bool:
        others = self._intake.held - self.held
        return size <= _SMALL_BYTES or not others or others + size <= self._intake.limit


def claim_of(connection: HTTPConnection) -> Claim:
    claim: Claim = connection.scope["claim"]
    return claim
