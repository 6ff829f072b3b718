"""Reads a Prometheus's stored samples by remote read, as bodies for remote write.

    ReadRequest { Query = 1 }           Query { start = 1, end = 2, LabelMatcher = 3 }
    ReadResponse { QueryResult = 1 }    LabelMatcher { type = 1, name = 2, value = 3 }

A QueryResult has the layout of a WriteRequest, so history meets the same rules as live samples.
"""

from collections.abc import Iterator
from typing import NamedTuple

import cramjam
import httpx

from colonnade.service.inputs.prometheus.protobuf import integer, nested
from colonnade.service.inputs.prometheus.wire import OversizedBodyError, read_request
from colonnade.service.types import clock
from colonnade.service.types.labels import selector_terms
from colonnade.service.types.problems import quote

MOST_SAMPLES, MOST_BYTES = 500_000, 32 << 20  # About half of what a server takes by default.
SHORTEST_MS, FIRST_MS, LONGEST_MS = 1000, 60_000, 7_200_000

_OPERATORS = ("=", "!=", "=~", "!~")  # In the order of LabelMatcher's types.
_HEADERS = {
    "Content-Encoding": "snappy",
    "Content-Type": "application/x-protobuf",
    "X-Prometheus-Remote-Read-Version": "0.1.0",
}


class Stretch(NamedTuple):
    body: bytes
    samples: int
    end: int  # In milliseconds.


def read_history(prometheus: httpx.Client, selector: str, start: int) -> Iterator[Stretch]:
    """From `start`, in milliseconds, until it has caught up with the present."""
    span = FIRST_MS
    while True:
        now = clock.now() // 1000
        end = min(start + span, now)
        body = read_range(prometheus, selector, start, end)
        try:
            request = read_request(body, MOST_BYTES, MOST_SAMPLES)
        except OversizedBodyError:
            if (span := span // 2) < SHORTEST_MS:
                raise ValueError("the selector matches too many series: narrow it") from None
            continue
        samples = len(request.values) + len(request.histograms)
        yield Stretch(body, samples, end)
        if end == now:
            return
        start = end
        if samples < MOST_SAMPLES // 3:
            span = min(2 * span, LONGEST_MS)


def read_range(prometheus: httpx.Client, selector: str, start: int, end: int) -> bytes:
    """From `start` until before `end`, in milliseconds."""
    matchers = b"".join(
        nested(3, integer(1, _OPERATORS.index(operator)) + nested(2, label) + nested(3, value))
        for label, operator, value in selector_terms(selector)
    )
    query = integer(1, start) + integer(2, end - 1) + matchers
    request = bytes(cramjam.snappy.compress_raw(nested(1, query)))
    try:
        reply = prometheus.post("/api/v1/read", content=request, headers=_HEADERS)
    except httpx.HTTPError as error:
        raise ValueError(f"cannot read from Prometheus: {error}") from None
    if not reply.is_success:
        raise ValueError(f"Prometheus answered {reply.status_code} {quote(reply.text.strip())}")
    try:
        response = bytes(cramjam.snappy.decompress_raw(reply.content))
    except cramjam.DecompressionError:
        raise ValueError("the answer is not remote read's: check --prometheus") from None
    # The only result follows its tag and its length, whose last byte lacks the high bit.
    last = next((at for at in range(1, len(response)) if response[at] < 0x80), 0)
    return bytes(cramjam.snappy.compress_raw(response[last + 1 :]))
