"""Asks a Prometheus's query API for a range, and reads the answer into labelled samples."""

import asyncio
from dataclasses import dataclass
from typing import Any

import httpx
import numpy as np
import orjson

from colonnade.service.alerting.endpoints import headers_for
from colonnade.service.alerting.sections import Prometheus, Query
from colonnade.service.inputs.prometheus.labelled import STALE_MARKER, LabelledSamples, series_key
from colonnade.service.types.labels import NAME, stream_id
from colonnade.service.types.problems import quote
from colonnade.service.types.settings import duration_seconds

TIMEOUT_SECONDS = 130  # Prometheus gives up after two minutes, and then says why.
MOST_BYTES = 32 << 20
_ERROR_LENGTH = 400
_CLOCK = Query.model_validate({"name": "clock", "expr": "vector(time())", "every": "1s"})
_CLOCK_STEPS = 600
_MARGIN_SECONDS = 2
_STALE = np.array([STALE_MARKER]).view(np.float64)


class QueryError(Exception):
    """The message leaves out the URL, which may hold a password."""


@dataclass(frozen=True)
class Answer:
    samples: LabelledSamples
    current: frozenset[bytes]  # The series that have a point at the range's end.


async def ask(
    client: httpx.AsyncClient, server: Prometheus, query: Query, first: int, last: int
) -> tuple[int, bytes]:
    """The status and body for the steps from `first` to `last`, in epoch seconds."""
    url = httpx.URL(str(server.url))
    base = url.path.rstrip("/").removesuffix("/api/v1/query_range")
    url = url.copy_with(path=f"{base}/api/v1/query_range")
    form = {"query": query.expr, "start": first, "end": last, "step": duration_seconds(query.every)}
    headers = await headers_for(server, "application/x-www-form-urlencoded")
    body = bytearray()
    try:
        async with (
            asyncio.timeout(TIMEOUT_SECONDS),
            client.stream("POST", url, data=form, headers=headers) as reply,
        ):
            async for part in reply.aiter_bytes():
                body += part
                if len(body) > MOST_BYTES:
                    raise QueryError(f"the answer is over {MOST_BYTES:,} bytes; aggregate it")
    except TimeoutError:
        raise QueryError(f"Prometheus did not answer in {TIMEOUT_SECONDS} s") from None
    except httpx.HTTPError as error:
        raise QueryError(f"cannot reach Prometheus: {str(error) or type(error).__name__}") from None
    return reply.status_code, bytes(body)


async def latency_offset(client: httpx.AsyncClient, server: Prometheus, now: int) -> int:
    """How many seconds old a step must be for this server to evaluate it.

    VictoriaMetrics leaves out the last 30 s by default, or fills them with the value before, and
    does not say so. Asking for the time itself shows where the true values end.
    """
    status, body = await ask(client, server, _CLOCK, now - _CLOCK_STEPS + 1, now)
    if status == 429 or status >= 500:
        raise QueryError(f"Prometheus answered {status} {quote(body.decode(errors='replace'))}")
    try:
        (clock,) = orjson.loads(body)["data"]["result"]
        newest = max(int(time) for time, value in clock["values"] if float(value) == time)
    except (ValueError, LookupError, TypeError):
        return 0  # It is no VictoriaMetrics. If it is broken, the query's own answer says how.
    return now - newest + _MARGIN_SECONDS if newest < now else 0


def read(
    status: int, body: bytes, query: Query, first: int, last: int, before: frozenset[bytes]
) -> Answer:
    """`before` is the last answer's `current`. Series that are gone get a stale marker."""
    try:
        return _samples(_results(status, body, query, first < last), query, first, last, before)
    except (ValueError, LookupError, TypeError, AttributeError):
        beginning = quote(body[:200].decode(errors="replace").strip())
        if status == 200:
            raise QueryError(f"the answer is not the query API's: {beginning}") from None
        raise QueryError(f"Prometheus answered {status} {beginning}") from None


def _results(status: int, body: bytes, query: Query, may_shrink: bool) -> list[dict[str, Any]]:
    document = orjson.loads(body)
    if document["status"] != "success":
        cause = repr(str(document["error"])[:_ERROR_LENGTH])
        raise QueryError(f"Prometheus answered {status} {cause}")
    # Thanos and Prometheus warn of a store that failed; VictoriaMetrics sets a flag. Remarks on
    # the expression come as warnings too.
    warnings = [text for text in document.get("warnings") or () if not text.startswith("PromQL ")]
    results = list(document["data"]["result"] or ())
    # Past its limit on samples, Thanos warns and gives nothing, though a shorter range would do.
    is_acceptable = query.accept_partial and (results or not may_shrink)
    if (warnings or document.get("isPartial")) and not is_acceptable:
        cause = quote(warnings[0]) if warnings else "some storage did not answer"
        raise QueryError(f"the result is partial ({cause}); `accept_partial` would score it")
    return results


def _samples(
    results: list[dict[str, Any]], query: Query, first: int, last: int, before: frozenset[bytes]
) -> Answer:
    step = duration_seconds(query.every)
    series: dict[bytes, tuple[Any, Any]] = {}
    for result in results:
        labels = dict(sorted(result["metric"].items())) | {NAME: query.name}
        if (key := series_key(labels, counter=False)) in series:
            raise QueryError(f"two results would both be {quote(stream_id(labels))}")
        pairs = result.get("values") or ()
        times = np.rint([1000 * time for time, _ in pairs]).astype(np.int64)
        values = np.array([float(value) for _, value in pairs])
        inside = (times >= 1000 * first) & (times <= 1000 * last)  # A cache may widen the range.
        series[key] = times[inside], values[inside]
    if not any(len(times) for times, _ in series.values()) and any(
        result.get("histograms") for result in results
    ):
        raise QueryError("the results are histograms; take a quantile or a count of them")
    current = frozenset(key for key, (times, _) in series.items() if 1000 * last in times[-1:])
    nothing = np.zeros(0, np.int64), np.zeros(0)
    for key in (before | series.keys()) - current:
        times, values = series.get(key, nothing)
        end = times[-1] + 1000 * step if len(times) else 1000 * first
        series[key] = np.append(times, min(end, 1000 * last)), np.concatenate([values, _STALE])
    owners = np.repeat(np.arange(len(series)), [len(times) for times, _ in series.values()])
    times, values = map(np.concatenate, zip(nothing, *series.values(), strict=True))
    return Answer(LabelledSamples.of(list(series), owners, times, values), current)
