"""Clients and credentials for the servers that the rules file names."""

import asyncio
import ssl
from pathlib import Path

import httpx

from colonnade.service.alerting.sections import Endpoint
from colonnade.service.outbound import client_options


class EndpointError(Exception):
    """The message leaves out URLs and tokens, which may be secrets."""


def client_for(endpoint: Endpoint) -> httpx.AsyncClient:
    """Call it in a thread, since loading certificates takes tens of milliseconds."""
    try:
        options = client_options(str(endpoint.address), endpoint.ca_file)
    except OSError as error:
        cause = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        file = "`ca_file`" if endpoint.ca_file else "SSL_CERT_FILE"
        raise EndpointError(f"cannot read {file}: {cause}") from None
    try:
        return httpx.AsyncClient(timeout=None, **options)
    except (ValueError, ImportError, httpx.InvalidURL):
        raise EndpointError(
            "cannot use the proxy in HTTP_PROXY, HTTPS_PROXY or ALL_PROXY; "
            "give an http:// or https:// URL, or list this host in NO_PROXY"
        ) from None


async def headers_for(endpoint: Endpoint, content_type: str) -> httpx.Headers:
    """The token is read each time, since tokens are rotated."""
    headers = httpx.Headers({"Content-Type": content_type, "User-Agent": "Colonnade"})
    headers.update(endpoint.headers)
    if file := endpoint.credentials_file:
        headers["Authorization"] = f"Bearer {await asyncio.to_thread(read_token, file)}"
    return headers


def read_token(file: Path) -> str:
    try:
        token = file.read_bytes().strip()
    except OSError as error:
        raise EndpointError(f"cannot read `credentials_file`: {error.strerror}") from None
    if not (token.isascii() and token.decode().isprintable() and token):
        raise EndpointError("`credentials_file` must hold a token, on one line")
    return token.decode()
