"""Requests to the service. Every write carries an Idempotency-Key, so retries are safe."""

import json
import random
import time
import uuid
from base64 import urlsafe_b64encode
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any, Self

import httpx
import numpy as np

from colonnade.service.outbound import client_options
from colonnade.service.types.problems import RETRYABLE

_RETRIED = RETRYABLE | {408, 502, 504}  # A stalled upload, and the answers of proxies.
_LONGEST_PAUSE = 2.0


class ServiceError(RuntimeError):
    """The service refused a request, or could not be reached, in which case `status` is None."""

    def __init__(self, detail: str, status: int | None = None, code: str | None = None) -> None:
        super().__init__(detail)
        self.status, self.code = status, code


class Connection:
    """Sends any request, and tries again if that may help."""

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        api_key: str | None = None,
        *,
        timeout: float = 300.0,
        retry_for: float = 60.0,
    ) -> None:
        headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        self._http = httpx.Client(
            base_url=url, headers=headers, timeout=timeout, **client_options(url)
        )
        self._retry_for = retry_for

    def request(self, method: str, path: str, **arguments: Any) -> httpx.Response:
        """Any route, with httpx's arguments. Raises ServiceError unless it succeeds."""
        if method != "GET":
            key = {"Idempotency-Key": uuid.uuid4().hex}
            arguments["headers"] = key | dict(arguments.get("headers", {}))
        deadline, pause = None, 0.05
        while True:
            try:
                response = self._http.request(method, path, **arguments)
            except (httpx.UnsupportedProtocol, httpx.InvalidURL, httpx.LocalProtocolError) as fault:
                raise ServiceError(
                    f"cannot send a request to {self._http.base_url}: {fault}"
                ) from None
            except httpx.TransportError as fault:
                error, wait = ServiceError(f"cannot reach {self._http.base_url}: {fault}"), pause
            else:
                if response.is_success:
                    return response
                error, asked = refusal(response), response.headers.get("Retry-After", "")
                if response.status_code not in _RETRIED:
                    raise error
                wait = max(pause, int(asked) if asked.isdecimal() else 0)
            deadline = deadline or time.monotonic() + self._retry_for
            if time.monotonic() + wait > deadline:
                raise error
            time.sleep(wait * random.uniform(1, 1.25))
            pause = min(2 * pause, _LONGEST_PAUSE)

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _send_json(self, method: str, path: str, document: object) -> dict[str, Any]:
        body, headers = json.dumps(document, default=_plain), {"Content-Type": "application/json"}
        return dict(self.request(method, path, content=body, headers=headers).json())

    def _pages(self, path: str, items: str, place: str, **given: Any) -> Iterator[dict[str, Any]]:
        query = as_query(**given)
        while True:
            page = self.request("GET", path, params=query | {"limit": "1000"}).json()
            yield from page[items]
            if page[f"next_{place}"] is None:
                return
            query[place] = page[f"next_{place}"]


def as_query(**given: object) -> dict[str, str]:
    return {name: str(value) for name, value in given.items() if value is not None}


def _plain(value: object) -> object:
    """What JSON takes in place of the types that it does not know."""
    if isinstance(value, datetime | np.datetime64):
        return str(value)
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, bytes):
        return urlsafe_b64encode(value).decode()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"{type(value).__name__} cannot be sent as JSON")


def refusal(response: httpx.Response) -> ServiceError:
    try:
        problem = response.json()
        return ServiceError(problem["detail"], response.status_code, problem["code"])
    except (ValueError, LookupError, TypeError):
        detail = f"{response.url} answered {response.status_code} {response.reason_phrase}"
        return ServiceError(detail, response.status_code)
