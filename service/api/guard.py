"""Decides who may talk to the server, before any route or body is looked at."""

import secrets
from base64 import urlsafe_b64encode
from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import quote_from_bytes, urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from colonnade.service.api.errors import problem_response
from colonnade.service.types.problems import Problem

SUBPROTOCOL = "colonnade"

_PUBLIC = frozenset({"/", "/favicon.ico", "/healthz", "/readyz", "/docs", "/openapi.json"})
_PUBLIC_FOLDERS = ("/static/", "/docs/")
_STREAMS = b"/v1/streams/"


@lru_cache(64)
def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


class Guard:
    def __init__(self, app: ASGIApp, api_key: str | None, no_auth: bool) -> None:
        self._app = app
        self._key = (api_key or "").encode()
        # A browser cannot set a WebSocket's headers, but it can offer subprotocols.
        self._key_as_protocol = b"bearer." + urlsafe_b64encode(self._key).rstrip(b"=")
        self._local_only = not api_key and not no_auth

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        if (raw := scope["raw_path"]).startswith(_STREAMS):
            scope["path"] = quote_from_bytes(raw, "/%")  # Or an id's %2F would split the path.
        if problem := self._refusal(scope, Headers(scope=scope)):
            return await problem_response(problem)(scope, receive, send)
        await self._app(scope, receive, send)

    def _refusal(self, scope: Scope, headers: Headers) -> Problem | None:
        reads = scope.get("method") in ("GET", "HEAD")
        if reads and (scope["path"] in _PUBLIC or scope["path"].startswith(_PUBLIC_FOLDERS)):
            return None
        if self._key:
            if self._has_key(scope, headers):
                return None  # A foreign page cannot know the key, wherever it is served from.
            detail = "send the server's API key as `Authorization: Bearer KEY`"
            return Problem(401, "unauthorized", detail, "Authorization")
        host = headers.get("host", "localhost")
        # A foreign page can point its own name at this machine, and is then of the same origin.
        if self._local_only and not is_loopback(_split(f"//{host}")[0]):
            detail = "without an API key this server answers only to localhost; set --api-key"
            return Problem(403, "foreign_host", detail, "Host")
        if not reads and "origin" in headers and _split(headers["origin"])[1] != host.lower():
            detail = "a web page from another origin may not write to this server"
            return Problem(403, "foreign_origin", detail, "Origin")
        return None

    def _has_key(self, scope: Scope, headers: Headers) -> bool:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return secrets.compare_digest(token.strip().encode("latin-1"), self._key)
        offered = (protocol.encode() for protocol in scope.get("subprotocols", ()))
        return any(secrets.compare_digest(each, self._key_as_protocol) for each in offered)


@lru_cache(64)
def _split(url: str) -> tuple[str, str]:
    """The host's name, and the same with its port."""
    try:
        parts = urlsplit(url.lower())
        return parts.hostname or "", parts.netloc
    except ValueError:
        return "", ""
