"""Closes connections that do nothing, and keeps enough file handles free for the data folder.

uvicorn times only the pause between requests. Silence is counted in sweeps and not by the clock,
so a server that was itself paused blames no client.
"""

import asyncio
import logging
import resource
from contextlib import suppress
from functools import cache

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from colonnade.service.api.results import to_json
from colonnade.service.types.file_handles import no_file_handles
from colonnade.service.types.problems import Problem

log = logging.getLogger("colonnade")

PATIENCE_SWEEPS = 30  # A second each.
MAX_HEAD_BYTES = 1 << 20

_WANTED_HANDLES = 65_536
_KEPT_HANDLES = 512  # For databases, snapshots and workers; or half, if that is less.


def raise_handle_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _WANTED_HANDLES if hard == resource.RLIM_INFINITY else min(hard, _WANTED_HANDLES)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):  # The system may allow less than the hard limit.
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def most_connections() -> int:
    handles = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return handles - min(_KEPT_HANDLES, handles // 2) if handles > 0 else _WANTED_HANDLES


class Connection(HttpToolsProtocol):
    _head_bytes: int | None = None  # While a request's line and headers are arriving.
    _seen: tuple[object, int] = (None, 0)
    _silent_sweeps = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        if len(self.connections) <= (most := most_connections()):
            return
        _warn_full(most)
        others = (each for each in self.connections if isinstance(each, Connection))
        if idle := next((each for each in others if each is not self and each._is_idle()), None):
            idle._drop()
        else:
            self._refuse(no_file_handles())

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        try:
            self._parse(data)
        except httptools.HttpParserError:
            self._refuse(Problem(400, "malformed", "the request is not valid HTTP/1.1"))
            return
        if self._head_bytes is not None:
            self._head_bytes += len(data)
            if self._head_bytes > MAX_HEAD_BYTES:
                detail = f"a request's line and headers may take {MAX_HEAD_BYTES:,} bytes"
                self._refuse(Problem(431, "too_large", detail))

    def _parse(self, data: bytes) -> None:
        """The parser skips the body of a request that offers an upgrade, such as Java's to h2c.

        So unless it is to a WebSocket, the request is parsed again without the offer.
        """
        while True:
            try:
                return self.parser.feed_data(data)
            except httptools.HttpParserUpgrade as offer:
                if self._should_upgrade():
                    return self.handle_websocket_upgrade()
                if (method := self.parser.get_method()) == b"CONNECT":
                    return self._refuse(Problem(400, "malformed", "this server is not a proxy"))
                version = self.parser.get_http_version().encode()
                lines = [b"%s %s HTTP/%s" % (method, self.url, version)]
                lines += [b"%s: %s" % each for each in self.headers if each[0] != b"upgrade"]
                data = b"\r\n".join([*lines, b"", data[offer.args[0] :]])
                self.parser = httptools.HttpRequestParser(self)
                self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # As uvicorn's.

    def on_message_begin(self) -> None:
        self._head_bytes = 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        if not self.parser.should_upgrade() or self._should_upgrade():
            super().on_headers_complete()

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def sweep(self) -> None:
        """Drops a client that brings no whole request, or takes none of its reply."""
        unsent = self.transport.get_write_buffer_size()
        waits = unsent or (self._is_idle() and self.timeout_keep_alive_task is None)
        seen, self._seen = self._seen, (id(self.cycle), unsent)
        self._silent_sweeps = self._silent_sweeps + 1 if waits and seen == self._seen else 0
        if self._silent_sweeps >= PATIENCE_SWEEPS:
            self._drop()

    def _is_idle(self) -> bool:
        between = self.cycle is None or self.cycle.response_complete
        return between and not self.transport.get_write_buffer_size()

    def _drop(self) -> None:
        self.connections.discard(self)
        self.transport.abort()

    def _refuse(self, problem: Problem) -> None:
        body, title = to_json(document := problem.document()), document["title"]
        retry = "retry-after: 1\r\n" * (problem.status == 503)
        head = (
            f"HTTP/1.1 {problem.status} {title}\r\ncontent-type: application/problem+json\r\n"
            f"content-length: {len(body)}\r\n{retry}connection: close\r\n\r\n"
        )
        self.transport.write(head.encode() + body)
        self.transport.close()


@cache
def _warn_full(most: int) -> None:
    log.warning(
        "%s connections are open, all that the limit on file handles allows; idle ones now make "
        "way for new ones. Raise `ulimit -n`",
        f"{most:,}",
    )
