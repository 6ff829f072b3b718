"""Short ways to feed the dashboard's shared server, and to work its page."""

import json
import time
from contextlib import contextmanager
from urllib.parse import parse_qs, quote, urlencode

import numpy as np
from playwright.sync_api import expect

KEY, READ_KEY = "open sesamé", "only look"
CALM = 50 + np.random.default_rng(1).normal(0, 1, 600)


def path(stream):
    return f"/v1/streams/{quote(stream, safe='')}"


def raised(*changes):
    """Calm values, but for each slice, which is raised by so much."""
    values = CALM.copy()
    for where, amount in changes:
        values[where] += amount
    return values.tolist()


BLIP = raised((500, 60))


def outage(minutes):
    return raised((slice(-minutes, None), 60))


def send(server, stream, values, ago=0, **settings):
    """A point a minute, up to so many minutes ago."""
    server.http.put(path(stream), json=settings).raise_for_status()
    times = time.time() - 60 * (ago + np.arange(len(values))[::-1])
    points = [{"timestamp": t, "value": v} for t, v in zip(times.tolist(), values, strict=True)]
    reply = server.http.post(f"{path(stream)}/points", json={"points": points})
    return reply.raise_for_status().json()["results"]


def incident(server, stream):
    return server.http.get("/v1/incidents", params={"stream": stream}).json()["incidents"][0]


def windows(server):
    return server.http.get("/v1/maintenance").json()["windows"]


def address(page):
    parts = parse_qs(page.evaluate("location.hash")[1:])  # `page.url` lags behind a click.
    return {name: value for name, (value,) in parts.items()}


def settle(page):
    """Waits for the actions and the view's list, which move whatever came before them."""
    expect(page.locator("#health")).to_contain_text("Live")
    expect(page.locator("main > :not([hidden]) .list .foot:empty")).to_have_count(0)


@contextmanager
def held(page, url):
    """Yields the requests that match, which reach the server when the block ends."""
    routes, is_holding = [], True
    page.route(url, lambda route: routes.append(route) if is_holding else route.fallback())
    yield routes
    is_holding = False
    for route in routes:
        route.fallback()


def refresh(page):
    """Spares the wait for the next poll."""
    page.evaluate("refreshAll()")


def press(where, name):
    where.get_by_role("button", name=name, exact=True).first.click()


def unlock(page, key=KEY):
    page.get_by_label("API key").fill(key)
    page.get_by_role("button", name="Unlock").click()


def enter(page, server, key=KEY, name="ana", **parts):
    """Without a name, the first Acknowledge asks for one."""
    if name:
        page.add_init_script(f"localStorage.setItem('colonnade-name', {json.dumps(name)})")
    page.goto(f"{server.url}/#{urlencode(parts)}")
    unlock(page, key)
    settle(page)
