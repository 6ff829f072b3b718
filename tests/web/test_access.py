"""The dashboard by keyboard, with weak eyes, and with a key that may only read."""

import re

import pytest
from playwright.sync_api import expect

from support.browser import faint_texts
from support.dashboard import (
    BLIP,
    READ_KEY,
    enter,
    incident,
    outage,
    press,
    raised,
    send,
    settle,
    windows,
)

ACTIONS = re.compile(
    "Acknowledge|mute|Expected|Take back|Retune|Resume|Cancel|Plan|Save|Skip", re.IGNORECASE
)


@pytest.fixture
def busy(server):
    """A group in each state."""
    for name, values in {"a": outage(6), "b": outage(5), "c": outage(5)}.items():
        send(server, f'{name}{{job="down"}}', values)
    for job, values in {"muted": outage(5), "calm": raised((-4, 90)), "past": BLIP}.items():
        send(server, f'load{{job="{job}"}}', values)
    marked, calm = (incident(server, name)["id"] for name in ('c{job="down"}', 'load{job="calm"}'))
    for path, body in [
        (f"incidents/{marked}/feedback", {"expected": True}),
        (f"incidents/{calm}/acknowledge", {}),
        ("maintenance", {"match": '{job="muted"}', "duration": "1h", "pause_learning": True}),
        ("maintenance", {"stream": "*", "start": "2099-01-01", "duration": "1h"}),
    ]:
        server.http.post(f"/v1/{path}", json=body).raise_for_status()
    return server


def tour(page):
    """Stops at each state of each view."""
    rows = page.locator("#incidents .entry")
    expect(rows).to_have_count(4)
    for row in rows.all():
        row.click()
        expect(page.locator(".incident h2")).to_have_text(row.locator(".name").inner_text())
        expect(page.locator(".incident .lane").first).to_be_visible()
        yield
    page.get_by_role("link", name="Streams").click()
    for name in 'a{job="down"}', 'load{job="muted"}':
        page.locator("#streams .entry", has_text=name).click()
        expect(page.locator(".detail:not([inert], [inert] *) h2")).to_have_text(name)
        yield
    for view, text in ("Maintenance", "Every stream"), ("Workers", "Models loaded"):
        page.get_by_role("link", name=view).click()
        expect(page.locator(f"#{view.lower()}")).to_contain_text(text)
        yield


def test_a_read_key_sees_everything_and_is_offered_no_action(any_page, busy):
    page, refused = any_page, []
    page.on("response", lambda reply: reply.status == 403 and refused.append(reply.url))
    enter(page, busy, key=READ_KEY)
    for _ in tour(page):
        expect(page.locator("button:visible:not(.entry)", has_text=ACTIONS)).to_have_count(0)
        page.keyboard.press("a")
    expect(page.get_by_role("link", name="Score a file")).to_be_hidden()
    page.goto(f"{busy.url}/#view=file")
    expect(page.get_by_text("This key may only read")).to_be_visible()
    assert not refused


def test_every_text_has_enough_contrast_in_both_themes(any_page, busy):
    page = any_page

    def check():
        for scheme in "light", "dark":
            page.emulate_media(color_scheme=scheme)
            assert faint_texts(page) == [], scheme

    enter(page, busy)
    for _ in tour(page):
        check()
    page.get_by_role("link", name="Score a file").click()
    expect(page.get_by_text("Drop a file here")).to_be_visible()
    check()
    page.get_by_role("link", name="Maintenance").click()
    press(page, "Plan maintenance…")
    page.get_by_label("Which streams").fill("none")
    expect(page.get_by_text("It covers no stream")).to_be_visible()
    check()


def test_acknowledge_and_mute_are_a_few_keys_away(any_page, busy):
    page = any_page

    def keys(*names):
        for name in names:
            page.keyboard.press(name)

    enter(page, busy)
    expect(page.locator(".incident h2")).to_be_visible()
    page.reload()
    expect(page.locator(".incident .lane")).to_have_count(3)
    settle(page)
    keys("Tab", "Enter", "Enter")
    expect(page.get_by_role("button", name="✓ Acknowledged")).to_be_focused()
    keys("m")
    expect(page.get_by_label("For")).to_be_focused()
    keys("Enter")
    expect(page.locator("#toast")).to_have_text("Muted 2 streams for 1 hour.")
    assert windows(busy)[-1]["streams"] == ['a{job="down"}', 'b{job="down"}']

    keys("/", "a", "Backspace", "Tab", "Tab")
    expect(page.locator("#incidents .entry[aria-current]")).to_be_focused()
    keys("End", "Enter")
    expect(page.locator(".incident h2")).to_have_text('load{job="past"}')
    keys("Tab")
    expect(page.get_by_role("button", name="Expected…")).to_be_focused()
