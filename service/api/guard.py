"""Decides who may talk to the server, before any route or body is looked at."""

import re
import secrets
from base64 import urlsafe_b64encode
from dataclasses import dataclass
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
_SENDING = re.compile(r"/v1/points|/v1/streams/[^/]+/(points|ws)|/api/v1/write|/v1/metrics")
_COPYING = re.compile(r"/v1/backup|/v1/streams/[^/]+/snapshot")


@dataclass(frozen=True)
class Keys:
    api: str | None = None
    read: str | None = None
    write: str | None = None

    def __post_init__(self) -> None:
        if self.api and self.api in (self.read, self.write):
            raise ValueError("--read-key and --write-key must differ from --api-key")

    def __bool__(self) -> bool:
        return bool(self.api or self.read or self.write)


@lru_cache(64)
def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


class Guard:
    def __init__(self, app: ASGIApp, keys: Keys, no_auth: bool) -> None:
        self._app = app
        self._keys = {role: key.encode() for role, key in vars(keys).items() if key}
        # A browser cannot set a WebSocket's headers, but it can offer subprotocols.
        self._protocols = {
            role: b"bearer." + urlsafe_b64encode(key).rstrip(b"=")
            for role, key in self._keys.items()
        }
        self._local_only = not keys and not no_auth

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
        if self._keys:  # A foreign page cannot know one, wherever it is served from.
            scope["roles"] = self._roles(scope, headers)
            return _unless_allowed(scope["roles"], scope)
        host = headers.get("host", "localhost")
        # A foreign page can point its own name at this machine, and is then of the same origin.
        if self._local_only and not is_loopback(_split(f"//{host}")[0]):
            detail = "without an API key this server answers only to localhost; set --api-key"
            return Problem(403, "foreign_host", detail, "Host")
        if not reads and "origin" in headers and _split(headers["origin"])[1] != host.lower():
            detail = "a web page from another origin may not write to this server"
            return Problem(403, "foreign_origin", detail, "Origin")
        return None

    def _roles(self, scope: Scope, headers: Headers) -> set[str]:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            offered, known = [token.strip().encode("latin-1")], self._keys
        else:
            offered = [protocol.encode() for protocol in scope.get("subprotocols", ())]
            known = self._protocols
        return {
            role for role in known for one in offered if secrets.compare_digest(one, known[role])
        }


def may_change(scope: Scope) -> bool:
    """Of a request that the guard has let in."""
    return "roles" not in scope or "api" in scope["roles"]


def _unless_allowed(roles: set[str], scope: Scope) -> Problem | None:
    if not roles:
        detail = "send the server's API key as `Authorization: Bearer KEY`"
        return Problem(401, "unauthorized", detail, "Authorization")
    method, path = scope.get("method"), scope["path"]  # A WebSocket has no method.
    if method in ("GET", "HEAD") and not _COPYING.match(path):  # A route allows a last newline.
        needed, flags = "read", "--read-key or --api-key"
    elif method in ("POST", None) and _SENDING.fullmatch(path):
        needed, flags = "write", "--write-key or --api-key"
    else:
        needed, flags = "api", "--api-key"
    if roles & {"api", needed}:
        return None
    return Problem(403, "forbidden", f"this needs the server's {flags}", "Authorization")


@lru_cache(64)
def _split(url: str) -> tuple[str, str]:
    """The host's name, and the same with its port."""
    try:
        parts = urlsplit(url.lower())
        return parts.hostname or "", parts.netloc
    except ValueError:
        return "", ""
