"""How Colonnade reaches other servers: through which proxy, and trusting which authorities."""

import ssl
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import TypedDict
from urllib.request import getproxies

import httpx


class ClientOptions(TypedDict):
    proxy: str | None
    verify: ssl.SSLContext
    trust_env: bool


def client_options(url: str, ca_file: Path | None = None) -> ClientOptions:
    """For an httpx client that talks to this URL alone. It reads certificates, so it blocks.

    httpx's own reading of NO_PROXY fails on a range of IPv6 addresses, and ignores one of IPv4.
    """
    trusted = ssl.create_default_context(cafile=ca_file) if ca_file else httpx.create_ssl_context()
    return {"proxy": proxy_for(httpx.URL(url)), "verify": trusted, "trust_env": False}


def proxy_for(url: httpx.URL) -> str | None:
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    exempt = proxies.get("no", "").lower().replace(",", " ").split()
    if not proxy or any(_covers(entry, url) for entry in exempt):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _covers(entry: str, url: httpx.URL) -> bool:
    """An entry of NO_PROXY is `*`, a range of addresses, or a host or domain with any port."""
    try:
        return ip_address(url.host) in ip_network(entry, strict=False)
    except ValueError:
        pass
    name = entry.removeprefix(f"{url.scheme}://").lstrip("*.")
    host = f"[{url.host}]" if ":" in url.host else url.host
    port = url.port or (443 if url.scheme == "https" else 80)
    return entry == "*" or f".{host}".endswith(f".{name}") or f".{host}:{port}".endswith(f".{name}")
