"""`colonnade backfill`."""

import time
from typing import Annotated

import typer

from colonnade.service.cli.errors import fail, note, user_errors
from colonnade.service.cli.remote import DEFAULT_URL, ApiKey, Url

PATIENCE_SECONDS = 600
REPORT_SECONDS = 10

_HEADERS = {"Content-Encoding": "snappy", "Content-Type": "application/x-protobuf"}


@user_errors()
def backfill(
    selector: Annotated[str, typer.Argument(help='Which series, as {job="api"}.')],
    prometheus: Annotated[str, typer.Option(help="Its URL, with user:password@ if it asks.")],
    last: Annotated[str, typer.Option(help="How much history.")] = "7d",
    url: Url = DEFAULT_URL,
    api_key: ApiKey = None,
) -> None:
    """Teach a running server the history that Prometheus holds, before remote write begins."""
    import httpx

    from colonnade.service.alerting.incidents import format_time
    from colonnade.service.client.client import Client
    from colonnade.service.client.connection import ServiceError
    from colonnade.service.inputs.prometheus.backfill import read_history
    from colonnade.service.outbound import client_options
    from colonnade.service.types.settings import duration_seconds

    start = max(0, int(time.time()) - duration_seconds(last)) * 1000
    samples, refusals, reported = 0, 0, time.monotonic()
    with (
        user_errors(ServiceError, httpx.InvalidURL),
        httpx.Client(
            base_url=prometheus, timeout=PATIENCE_SECONDS, **client_options(prometheus)
        ) as source,
        Client(url, api_key, timeout=PATIENCE_SECONDS) as server,
    ):
        for stretch in read_history(source, selector, start):
            try:
                if stretch.samples:
                    server.request("POST", "/api/v1/write", content=stretch.body, headers=_HEADERS)
            except ServiceError as error:
                if error.code != "refused_series":
                    raise
                if (refusals := refusals + 1) == 1:
                    note(str(error))
            samples += stretch.samples
            if time.monotonic() > reported + REPORT_SECONDS:
                note(f"{samples:,} samples, up to {format_time(stretch.end * 1000)[:16]}Z")
                reported = time.monotonic()
    if not samples:
        fail(f"Prometheus has no samples of {selector} in the last {last}")
    if refusals:
        fail(f"sent {samples:,} samples, but series were refused in {refusals:,} requests")
    note(f"sent {samples:,} samples")
