"""The dashboard of a real server, in Chromium."""

import re
import time

import numpy as np
import pytest
from playwright.sync_api import expect

from colonnade.service.types.points import REASON_MEANINGS
from colonnade.service.types.settings import WARM_UP_POINTS
from support.browser import HOSTILE, drag_across, eventually, pixels, tile, touch
from support.dashboard import (
    BLIP,
    CALM,
    address,
    enter,
    held,
    incident,
    outage,
    path,
    press,
    raised,
    refresh,
    send,
    unlock,
)
from support.server import Server


def test_the_key_is_asked_for_and_kept_out_of_addresses(page, server):
    send(server, "secret", [1])
    addresses = []
    page.on("request", lambda request: addresses.append(request.url))
    page.goto(f"{server.url}/#view=streams")
    expect(page.get_by_text("This server needs its API key")).to_be_visible()
    expect(page.get_by_text("refused that key")).to_be_hidden()
    unlock(page, "wrong")
    expect(page.get_by_text("refused that key")).to_be_visible()
    assert "secret" not in page.content()
    unlock(page)
    expect(page.locator(".detail h2")).to_have_text("secret")
    page.reload()
    expect(page.locator(".detail h2")).to_have_text("secret")
    assert not any("sesam" in address for address in addresses)
    for route in ("chart", "stream", "streams", "preview"):
        assert (
            server.http.get(f"/dashboard/{route}", headers={"Authorization": ""}).status_code == 401
        )


def test_a_late_refusal_does_not_lock_out_the_key_just_given(page, server):
    page.goto(f"{server.url}/#view=workers")
    expect(page.get_by_label("API key")).to_be_visible()
    with held(page, "**/v1/maintenance?*") as keyless:
        page.evaluate("void (window.late = guard(() => api('v1/maintenance')))")
        eventually(page, lambda: keyless)
        unlock(page)
    page.evaluate("late")
    expect(page.get_by_text("Models loaded")).to_be_visible()


def test_a_change_from_the_page_needs_the_key(page, server):
    send(server, HOSTILE, outage(5))
    enter(page, server)
    page.route("**/acknowledge*", lambda route: route.continue_(headers={}))
    press(page, "Acknowledge")
    expect(page.locator("#toast")).to_contain_text("API key")
    assert incident(server, HOSTILE)["acknowledged"] is None


@pytest.fixture
def keyless(tmp_path):
    with Server(tmp_path, "--max-streams", "250", "--idle-after", "0s") as server:
        yield server


@pytest.mark.parametrize(("kind", "status"), [("server", 401), ("keyless", 403)])
def test_a_foreign_page_cannot_make_changes(browser, request, kind, status):
    server = request.getfixturevalue(kind)
    with browser.new_page() as page:
        send(server, "cpu", outage(5))
        own = incident(server, "cpu")
        # The same server under its other name is another origin, and this route has no policy.
        page.goto(f"{server.url.replace('127.0.0.1', 'localhost')}/healthz")
        for route, body in {
            f"incidents/{own['id']}/acknowledge": "{}",
            f"incident-groups/{own['group']}/acknowledge": "{}",
            f"incidents/{own['id']}/feedback": '{"expected": true}',
            "maintenance": '{"streams": ["cpu"], "duration": "1h"}',
        }.items():
            post = "([url, body]) => void fetch(url, { method: 'POST', mode: 'no-cors', body })"
            with page.expect_response(f"**/v1/{route}") as reply:
                page.evaluate(post, [f"{server.url}/v1/{route}", body])
            assert reply.value.status == status
        assert incident(server, "cpu") == own
        assert not server.http.get("/v1/maintenance").json()["windows"]


def test_from_no_streams_to_a_live_one_and_back(page, server):
    enter(page, server, view="streams")
    expect(page.get_by_text("No streams yet")).to_be_visible()
    command = page.locator("#first-point").inner_text().split("'")
    server.http.post(command[0].split()[1], content=command[1]).raise_for_status()
    expect(tile(page, "Points seen")).to_have_text("1")
    expect(page.get_by_text(f"Alerts start after {WARM_UP_POINTS - 1} more")).to_be_visible()

    server.http.delete(path("cpu")).raise_for_status()
    refresh(page)
    expect(page.get_by_text("No streams yet")).to_be_visible()
    server.http.put(path("planned"), json={}).raise_for_status()
    refresh(page)
    expect(tile(page, "Last point")).to_have_text("none yet")
    expect(page.get_by_text("There are no points")).to_be_visible()
    page.goto(f"{server.url}/#stream=cpu")
    expect(page.get_by_text("No such stream")).to_be_visible()
    page.get_by_role("link", name="Incidents").click()
    expect(page.get_by_text("All quiet")).to_be_visible()


def test_a_large_group_lists_its_members_and_answers_a_drag(page, server):
    for number in range(12):
        send(server, f'latency{{job="api",pod="{number}"}}', outage(5)[-150:])
    send(server, HOSTILE, raised((slice(-20, -15), 900)))
    enter(page, server, group=incident(server, 'latency{job="api",pod="0"}')["group"])
    expect(page.locator(".incident h2")).to_have_text("12 incidents in job api")
    expect(page.locator(".incident .lane")).to_have_count(10)
    press(page, "List all 12 incidents")
    expect(page.locator(".incident tbody tr")).to_have_count(12)
    drag_across(page, 0.2, 0.7)
    expect(page.locator(".suspects .name:visible").first).to_have_text(HOSTILE)
    charted, others = (page.locator(f".{card} .name") for card in ("incident", "suspects"))
    assert not set(charted.all_inner_texts()) & set(others.all_inner_texts())


def test_the_ways_between_a_group_and_its_stream(any_page, server):
    page = any_page
    send(server, "blip", raised((slice(-60, -58), 60))[-300:])
    send(server, name := f"{HOSTILE} {time.time_ns()}", raised((slice(-5, None), -60))[-300:])
    enter(page, server)
    expect(page.locator(".incident .lane")).to_contain_text("Drop from")
    page.get_by_label("Search groups").fill(f"{name[-9:]} SCRIPT")
    expect(page.locator(".entry:visible")).to_have_count(1)

    page.route("**/forecast*", lambda route: route.fulfill(status=409, json={}))
    with held(page, "**/forecast*") as forecasts:  # The chart does not wait for them to time out.
        press(page, "Retune")
        expect(page.locator(".detail h2")).to_have_text(name)
        eventually(page, lambda: forecasts)
        assert not any(route.request.failure for route in forecasts)
    press(page, "Cancel")
    page.get_by_role("link", name="Show its start").click()
    for step in ("Zoom in", "Earlier", "Later", "Zoom out"):
        with page.expect_response("**/dashboard/stream?*"), page.expect_navigation():
            press(page, step)
    press(page, "Find out")
    expect(page.locator("#streams .suspects")).to_contain_text(re.compile("stood out|Strongest"))

    press(page, "Mute…")
    page.get_by_label("Do not learn from this time").check()
    press(page, "Mute")
    expect(page.get_by_role("button", name="Unmute")).to_be_visible()
    assert server.http.get("/v1/maintenance").json()["windows"][0]["pause_learning"]
    press(page, "Unmute")
    expect(page.get_by_role("button", name="Unmute")).to_be_hidden()
    server.http.put(path(name), json={"mute": True, "learning": False}).raise_for_status()
    refresh(page)
    for undo in ("Unmute", "Resume learning"):
        press(page, undo)
        expect(page.get_by_role("button", name=undo)).to_be_hidden()
    settings = server.http.get(path(name)).json()["settings"]
    assert (settings["mute"], settings["learning"]) == (False, True)

    page.get_by_role("link", name="Incidents").click()
    page.locator("#incidents .entry", has_text="blip").first.click()
    expect(page.locator(".incident h2")).to_have_text("blip")


def test_a_refusal_stays_in_its_dialog(page, server):
    send(server, HOSTILE, outage(3))
    enter(page, server, stream=HOSTILE)
    press(page, "Acknowledge")
    expect(page.locator(".entry")).to_contain_text("acknowledged")
    press(page, "Take back")
    expect(page.locator(".entry")).not_to_contain_text("acknowledged")
    page.route("**/feedback*", lambda route: route.fulfill(status=409, json={"detail": "not now"}))
    press(page, "Expected…")
    press(page, "Mark as expected")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("Not now")
    page.keyboard.press("Escape")
    expect(page.get_by_role("button", name="Expected…")).to_be_focused()


def test_a_button_keeps_its_focus_when_those_before_it_go(page, server):
    send(server, "cpu", outage(3))
    path = f"/v1/incidents/{incident(server, 'cpu')['id']}/acknowledge"
    server.http.post(path).raise_for_status()
    enter(page, server, stream="cpu")
    press(page, "Expected…")
    expect(page.get_by_role("dialog")).to_be_visible()
    server.http.delete(path).raise_for_status()
    refresh(page)
    expect(page.locator(".detail")).not_to_contain_text("Take back")
    page.keyboard.press("Escape")
    expect(page.get_by_role("button", name="Expected…")).to_be_focused()


def test_dragging_answers_what_else_went_wrong(any_page, server):
    page = any_page
    page.route("**/forecast*", lambda route: route.fulfill(status=409, json={}))
    send(server, "cpu", BLIP)  # With no forecast, the chart ends at its last point.
    send(server, HOSTILE, raised((slice(495, 505), 60)))
    send(server, "earlier", raised((slice(200, 210), 90)))
    enter(page, server, stream="cpu")
    drag_across(page, 0.7, 0.95)
    expect(page.locator(".suspects .name:visible").first).to_have_text(HOSTILE)
    page.reload()
    page.locator(".suspects .name:visible").first.click()
    expect(page.locator(".detail h2")).to_have_text(HOSTILE)
    expect(page.locator(".alerts tbody tr").first).to_be_visible()
    assert {"from", "to"} <= set(address(page))


def test_a_stream_is_charted_and_explained(any_page, server):
    page, field = any_page, "<img src=x onerror=alert(2)>"
    pairs = zip(CALM[::-1].tolist(), BLIP, strict=True)
    results = send(server, HOSTILE, [{"calm": calm, field: jumpy} for calm, jumpy in pairs])
    enter(page, server, view="streams")
    expect(page.locator(".detail h2")).to_have_text(HOSTILE)
    alerts = page.locator(".alerts tbody tr")
    expect(alerts).to_have_count(sum(result["is_anomaly"] for result in results))
    expect(alerts.first).to_contain_text(f"{field}: {REASON_MEANINGS[results[500]['reason']]}")
    expect(page.locator(".shares .share").first).to_contain_text(field)
    expect(page.locator(".detail .legend")).to_contain_text("Expected rangeForecast")
    assert pixels(page, "accent") > 100
    assert pixels(page, "alert") > 20

    alerts.first.get_by_role("button").press("Enter")
    expect(alerts.first).to_have_attribute("aria-current", "true")
    expect(alerts.first.get_by_role("button")).to_be_focused()
    page.get_by_role("button", name="Back to live").press("Enter")
    expect(page.get_by_label("Earlier")).to_be_focused()
    press(page, "15m")
    expect(page.get_by_text("None in the points shown")).to_be_visible()
    tile(page, "Last alert").get_by_role("link").click()
    expect(alerts.first).to_have_attribute("aria-current", "true")

    def shown():
        start, end = (np.datetime64(address(page)[name].rstrip("Z")) for name in ("from", "to"))
        return (end - start) / np.timedelta64(1, "s")

    if page.evaluate("navigator.maxTouchPoints"):
        before = shown()
        touch(page, (0.4, 0.1), (0.6, 0.9))
        eventually(page, lambda: shown() == pytest.approx(before / 4, rel=0.05))


def test_a_link_a_reload_and_back_show_the_same(page, server):
    odd = "#calm?/&+ %"
    send(server, HOSTILE, BLIP)
    send(server, odd, CALM.tolist())
    enter(page, server, view="streams")
    title = page.locator(".detail h2")
    expect(title).to_have_text(HOSTILE)
    assert address(page)["stream"] == HOSTILE
    page.get_by_label("Search streams").fill("/&+ CALM")
    expect(page.locator(".entry:visible")).to_have_count(1)
    page.locator(".entry:visible").press("Enter")
    expect(title).to_have_text(odd)
    expect(page.locator(".entry:visible")).to_be_focused()
    press(page, "1h")
    page.get_by_role("link", name="Workers").click()
    page.get_by_role("link", name="Streams").click()
    page.reload()
    expect(title).to_have_text(odd)
    expect(page.get_by_role("button", name="1h", pressed=True)).to_be_visible()
    expect(page.get_by_label("Search streams")).to_have_value("/&+ CALM")
    for _ in range(4):
        page.go_back()
    expect(title).to_have_text(HOSTILE)
    page.get_by_label("Search streams").fill("nothing")
    expect(page.get_by_text("No stream matches")).to_be_visible()


def test_the_list_tells_the_truth_and_keeps_still(page, server):
    long = "x" * 300
    send(server, "silent", CALM.tolist())
    send(server, "outage", outage(180))
    send(server, "blip", BLIP)
    send(server, "muted", outage(5), mute=True)
    send(server, "ignored", raised((-1, 60)), direction="down")
    send(server, "paused", CALM[:300].tolist(), learning=False)
    for end in "12":
        send(server, long + end, [1])
    enter(page, server, stream="paused")
    expect(page.get_by_text("cannot finish warming up")).to_be_visible()
    rows = page.locator("#streams .entry")
    expect(rows.filter(has_text="silent")).to_contain_text("No data for")
    expect(rows.filter(has_text="outage")).to_contain_text(re.compile("for [23] h"))
    expect(rows.locator("visible=true").nth(2)).to_contain_text("blipLast alert")
    expect(rows.locator(".key:not(.calm)")).to_have_count(2)
    expect(rows.nth(3)).to_have_text("ignoredNo alerts")
    expect(rows.nth(4).locator(".tag").last).to_have_text("muted")
    expect(rows.nth(5)).to_contain_text("Warm-up paused")
    assert [name[-2:] for name in rows.locator(".name").all_inner_texts()[6:]] == ["x1", "x2"]

    rows.nth(2).hover()
    send(server, "new", outage(3))
    refresh(page)
    expect(page.get_by_text("The order is held")).to_be_visible()
    expect(rows.nth(2)).to_contain_text("blip")
    page.mouse.move(900, 20)
    refresh(page)
    expect(rows.nth(3)).to_contain_text("blip")


def test_workers_and_their_memory(page, server):
    enter(page, server, view="workers")
    status = server.http.get("/v1/status").json()
    (worker,) = status["groups"][0]["workers"]
    expect(page.locator(".group")).to_contain_text(f"pid {worker['pid']}")

    gpu = {"device": "cuda", "device_name": "H100", "memory_used": 2e10, "memory_total": 8e10}
    status["groups"][0] |= {"workers": [worker | gpu | {"ranks": [rank]} for rank in (0, 1)]}
    status |= {"shards": 2, "ready": False, "problems": ["group 0 is restarting"]}
    page.route("**/v1/status*", lambda route: route.fulfill(json=status))
    expect(page.get_by_role("columnheader", name="GPU memory")).to_be_visible()
    expect(page.get_by_text("20 GB of 80 GB")).to_have_count(2)
    expect(page.locator("#health")).to_contain_text("H100 · 2 shards")
    expect(page.locator("#trouble")).to_contain_text("group 0 is restarting")


def test_a_server_that_is_down_or_hung_shows_wherever_the_page_is_scrolled(any_page, server):
    page, trouble = any_page, any_page.locator("#trouble")
    send(server, "cpu", BLIP)
    page.set_viewport_size(page.viewport_size | {"height": 400})
    enter(page, server, stream="cpu")
    page.locator(".alerts").scroll_into_view_if_needed()
    assert page.evaluate("scrollY") > 100
    page.context.set_offline(True)
    refresh(page)
    expect(trouble).to_contain_text("the server does not answer")
    expect(trouble).to_be_in_viewport(ratio=1)
    page.context.set_offline(False)
    refresh(page)
    expect(trouble).to_be_hidden()

    with server.paused():
        refresh(page)
        expect(trouble).to_contain_text("the server does not answer", timeout=25_000)
        expect(page.locator("#health")).to_have_text("Offline")
    expect(trouble).to_be_hidden()
    expect(page.locator("#health")).to_contain_text("Live")


def test_ten_thousand_streams_are_paged_and_searched(page, keyless):
    names = [f"host-{number:05}/cpu" for number in range(10_000)]
    for first in range(0, len(names), 250):
        body = {"stream": names[first : first + 250], "value": [None] * 250}
        keyless.http.post("/v1/points", json=body).raise_for_status()
    send(keyless, "jumpy", BLIP)
    page.goto(f"{keyless.url}/#view=streams")
    expect(page.get_by_text("1–50 of 10,001 streams")).to_be_visible()
    expect(page.locator(".detail h2")).to_have_text("jumpy")
    assert page.locator("*").count() < 1000
    page.get_by_label("Next page").click()
    expect(page.get_by_text("51–100 of 10,001 streams")).to_be_visible()
    expect(page.locator("#streams .name").first).to_have_text(names[49])
    page.get_by_label("Search streams").fill("cpu 09999")
    expect(page.locator("#streams .name")).to_have_text([names[-1]])
