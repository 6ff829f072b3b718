"""Choosing among open groups, and answering them."""

import re
import time

import numpy as np
from playwright.sync_api import expect

from support.browser import HOSTILE, eventually, pixels
from support.dashboard import (
    CALM,
    address,
    enter,
    incident,
    outage,
    press,
    raised,
    refresh,
    send,
    windows,
)

DB, WEB = 'load{job="db"}', 'load{job="web"}'


def test_a_group_stays_itself_through_an_acknowledgement_and_a_mute(any_page, server):
    page, names = any_page, [HOSTILE, "cart", "orders"]
    for name, minutes in ("cart", 5), (HOSTILE, 7), ("orders", 4):
        send(server, name, outage(minutes))
    enter(page, server, name=None)
    summary, card, row = (page.locator(f".{name}") for name in ("summary", "incident", "entry"))
    expect(summary).to_contain_text("3 open incidentsin 1 group, not acknowledged")
    expect(card.locator(".lane .name")).to_have_text(names)
    assert pixels(page, "accent") > 50

    page.get_by_role("button", name="Acknowledge", exact=True).press("Enter")
    page.get_by_label("Your name").fill(HOSTILE)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="✓ Acknowledged")).to_be_focused()
    expect(card.locator(".facts")).to_contain_text(f"by {HOSTILE}")
    assert {incident(server, name)["acknowledged"]["by"] for name in names} == {HOSTILE}
    press(page, "Take back")
    expect(card.locator(".facts")).not_to_contain_text("Acknowledged")
    assert not any(incident(server, name)["acknowledged"] for name in names)

    before = address(page)["group"], [incident(server, name)["id"] for name in names]
    press(page, "Mute…")
    page.get_by_label("For").select_option("4 hours")
    page.get_by_label("Note").fill(HOSTILE)
    page.get_by_label("Do not learn from this time").check()
    press(page, "Mute")
    expect(summary).to_contain_text("3 open incidentsin 1 group, muted")
    expect(card.locator(".banner")).to_contain_text(f"not learning · “{HOSTILE}”")
    for name in names:
        send(server, name, [110])
    press(card, "Resume learning")
    expect(card.locator(".banner")).to_have_text([re.compile(r"Muted until [^·]+· “<script")])
    expect(row).to_have_text([re.compile("Critical for .*muted")])
    expect(row.locator(".key.bad")).to_have_count(0)
    (window,) = windows(server)
    assert (sorted(window["streams"]), window["pause_learning"]) == (names, False)

    press(card, "Unmute all 3")
    expect(summary).to_contain_text("in 1 group, not acknowledged")
    assert (address(page)["group"], [incident(server, name)["id"] for name in names]) == before


def test_expected_marks_what_its_dialog_showed_and_can_be_taken_back(any_page, server):
    page, toast, dialog = any_page, any_page.locator("#toast"), any_page.get_by_role("dialog")

    def marked():
        return [name for name in names if incident(server, name)["feedback"]]

    def mark_elsewhere(name):
        path = f"/v1/incidents/{incident(server, name)['id']}/feedback"
        server.http.post(path, json={"expected": True}).raise_for_status()

    names = [HOSTILE, "cart", "unticked", "joined"]
    for name in names[:3]:
        send(server, name, outage(5))
    enter(page, server)
    press(page, "Expected…")
    expect(dialog.locator(".name")).to_have_text(names[:3])
    send(server, "joined", outage(4))
    mark_elsewhere("cart")
    dialog.get_by_label("unticked").uncheck()
    page.get_by_label("Note").fill(HOSTILE)
    press(page, "Mark as expected")
    expect(toast).to_contain_text("Marked 1 incident as expected. 1 had been changed")
    assert marked() == names[:2]
    expect(page.locator(".facts")).to_contain_text(f"“{HOSTILE}”")

    expect(page.locator(".lane", has_text="marked as expected")).to_have_count(2)
    press(page.locator(".lane", has_text="unticked"), "Expected…")
    expect(dialog.locator(".name")).to_have_text(["unticked"])
    mark_elsewhere("unticked")
    press(page, "Mark as expected")
    expect(toast).to_contain_text("Nothing was changed")

    press(page, "Not expected after all…")
    press(dialog, "Take back")
    expect(toast).to_contain_text("Took back the mark on 3 incidents")
    assert marked() == []


def test_what_is_still_wrong_comes_first_and_only_the_chosen_can_be_answered(any_page, server):
    page = any_page
    send(server, DB, outage(180))
    send(server, WEB, raised((-4, 90)))
    server.http.post(f"/v1/incident-groups/{incident(server, DB)['group']}/acknowledge")
    enter(page, server)
    rows, title = page.locator("#incidents .entry"), page.locator(".incident h2")
    expect(page.locator("#incidents .rows h3")).to_have_text(["Still wrong", "Calm again"])
    expect(rows.locator(".name")).to_have_text([DB, WEB])
    expect(page.locator(".summary")).to_contain_text("1 acknowledged, 1 calm again")
    expect(page.locator(".incident .lane .name")).to_have_text([DB])
    assert server.http.get("/dashboard/streams").json()["streams"][0]["id"] == DB

    held = []
    page.route("**/dashboard/chart?*", lambda route: None)
    page.route(f"**/incident-groups/{incident(server, WEB)['group']}?*", held.append)
    rows.last.click()
    expect(page.locator("[inert] .incident h2")).to_have_text(DB)
    page.keyboard.press("m")
    eventually(page, lambda: held)
    page.unroute(f"**/incident-groups/{incident(server, WEB)['group']}?*")
    refresh(page)
    expect(title).to_have_text(WEB)
    expect(page.get_by_text("Loading charts…")).to_be_visible()
    expect(page.locator(".incident .lane")).to_be_hidden()
    press(page, "Acknowledge")
    expect(page.get_by_role("button", name="✓ Acknowledged")).to_be_visible()
    assert incident(server, WEB)["acknowledged"]["by"] == "ana"
    page.unroute_all(behavior="ignoreErrors")


def test_a_page_left_open_moves_on_but_not_from_under_a_reader(any_page, server):
    page, title = any_page, any_page.locator(".incident h2")
    send(server, DB, outage(5), ago=200)
    enter(page, server)
    expect(page.locator(".incident .lane")).to_contain_text(DB)
    send(server, DB, CALM[:200].tolist())
    refresh(page)
    expect(page.locator(".incident .tag").first).to_have_text("resolved")
    # The reader goes back before the new group's charts have come.
    page.route(re.compile("dashboard/chart.*web"), lambda route: None)
    send(server, WEB, outage(5))
    refresh(page)
    expect(title).to_have_text(WEB)

    page.clock.pause_at(time.time() + 3600)  # However slow the test, the reader has just clicked.
    page.locator(".entry", has_text=DB).click()
    expect(title).to_have_text(DB)
    send(server, cache := 'load{job="cache"}', outage(9))
    page.unroute_all(behavior="ignoreErrors")
    refresh(page)
    expect(page.get_by_text("A new group has opened")).to_be_visible()
    expect(title).to_have_text(DB)
    page.clock.fast_forward("02:00")
    page.clock.resume()
    refresh(page)
    expect(title).to_have_text(cache)


def test_an_incident_names_the_deploy_before_it(any_page, server):
    page, stream = any_page, f'load{{job="shipped {any_page.viewport_size["width"]}"}}'
    results = send(server, stream, outage(5))
    event = {"text": HOSTILE, "match": stream, "time": results[-9]["timestamp"]}
    server.http.post("/v1/events", json=event).raise_for_status()
    enter(page, server)
    expect(page.locator(".entry")).to_contain_text(f"after “{HOSTILE}”")
    expect(page.locator(".incident .lane")).to_contain_text(re.compile(r"[34] min after “<script"))
    page.locator(".lane .name").click()
    expect(page.locator(".detail .banner").first).to_contain_text(f"min after “{HOSTILE}”")


def test_a_pod_that_is_unlike_its_peers_is_named_and_can_be_expected(any_page, server):
    page, pods = any_page, [f'p99{{job="fleet",pod="{number}"}}' for number in range(5)]
    times = (time.time() - 60 * np.arange(30)[::-1]).tolist()
    values = np.repeat([100, 101, 102, 103, 500], len(times)).tolist()
    columns = {"stream": np.repeat(pods, len(times)).tolist(), "timestamp": times * len(pods)}
    server.http.post("/v1/points", json=columns | {"value": values}).raise_for_status()
    enter(page, server)
    expect(page.locator(".entry")).to_contain_text("Unlike its peers")
    expect(page.locator(".incident h2")).to_have_text(pods[-1])
    expect(page.locator(".incident .lane")).to_contain_text("now 500, against 102 for its 4 peers")
    press(page, "Expected…")
    press(page, "Mark as expected")
    expect(page.get_by_text("All quiet")).to_be_visible()
