"""Searching past groups, and what a resolved one says."""

import re
from datetime import UTC, datetime, timedelta

from playwright.sync_api import expect

from support.browser import HOSTILE, eventually
from support.dashboard import CALM, enter, held, incident, outage, press, refresh, send

DAY = 24 * 60


def on_page(time):
    return re.compile(rf"{time.day} {time:%b}\D*(\d{{4}}\D+)?{time:%H:%M:%S}")


def test_a_resolved_incident_tells_its_story_and_is_marked_as_expected(any_page, server):
    page = any_page
    send(server, HOSTILE, outage(5), ago=200)
    path = f"/v1/incidents/{incident(server, HOSTILE)['id']}"
    server.http.post(f"{path}/acknowledge", json={"by": HOSTILE, "note": "on it"})
    send(server, HOSTILE, CALM[:200].tolist())
    own = server.http.get(path).json()
    enter(page, server)
    expect(page.get_by_text("All quiet")).to_be_visible()
    page.locator(".entry").click()

    def fact(name):
        return page.locator(".facts div", has=page.get_by_text(name, exact=True)).locator("dd")

    expect(fact("What happened")).to_have_text(re.compile(r"\w+.*: peak 1\d\d.*, expected [45]"))
    times = {"Began": own["started"], "Ended": own["ended"]}
    for name, time in (times | {"Acknowledged": own["acknowledged"]["at"]}).items():
        expect(fact(name)).to_contain_text(on_page(datetime.fromisoformat(time)))
    expect(fact("Acknowledged")).to_contain_text(f"by {HOSTILE}: “on it”")
    expect(page.locator(".incident .title")).to_contain_text("Recovered.")

    press(page, "Expected…")
    press(page, "Mark as expected")
    expect(fact("Marked as expected")).to_be_visible()
    own = server.http.get(path).json()
    assert (own["resolution"], own["feedback"]["expected"]) == ("recovered", True)


def test_every_group_and_member_is_found_by_words_and_dates(any_page, server):
    page, rows = any_page, any_page.locator("#incidents .entry .name")
    blip = [*CALM[:150].tolist(), 150, *CALM[:100].tolist()]
    for values, ago in (blip[:151], 9 * DAY + 100), (blip[151:], 9 * DAY):
        for number in range(12):
            send(server, f'latency{{job="api",pod="Überall-{number:02}"}}', values, ago)
    for number in range(16):
        send(server, f'load{{job="{number}"}}', blip, ago=60 * number)
    group = server.http.get("/v1/incident-groups", params={"search": "api"}).json()["groups"][0]
    charted = {each["stream"] for each in group["suspects"]}
    hidden = next(n for n in range(12) if not any(f"-{n:02}" in name for name in charted))
    enter(page, server)
    expect(rows).to_have_count(17)

    page.get_by_label("Search groups").fill(f"üBERALL-{hidden:02} spike")
    expect(rows).to_have_text(["12 incidents in job api"])
    rows.click()
    expect(page.locator(".found tbody tr")).to_have_text([re.compile(f"Überall-{hidden:02}")])
    page.get_by_label("Search groups").fill("drop")
    expect(page.get_by_text("No group matches")).to_be_visible()

    page.get_by_label("Search groups").fill("")
    page.get_by_text("Dates").click()
    day = datetime.fromisoformat(group["started"]).astimezone(UTC)
    page.get_by_label("From", exact=True).fill(f"{day + timedelta(2):%F}")
    expect(rows).to_have_count(16)
    for label in "From", "To":
        page.get_by_label(label, exact=True).fill(f"{day:%F}")
    expect(rows).to_have_text(["12 incidents in job api"])
    page.reload()
    expect(page.get_by_label("To", exact=True)).to_have_value(f"{day:%F}")
    expect(rows).to_have_count(1)


def test_a_slow_search_does_not_undo_what_was_typed_since(page, server):
    send(server, "cpu", outage(5))
    enter(page, server)
    box = page.get_by_label("Search groups")
    with held(page, "**/groups?search=x&*") as searches:
        box.fill("x")
        eventually(page, lambda: searches)
        page.clock.pause_at(datetime.now(UTC) + timedelta(hours=1))  # The typing never pauses.
        box.fill("xy")
    expect(page.get_by_text("No group matches")).to_be_visible()
    assert box.input_value() == "xy"


def test_a_long_list_is_paged_and_has_incidents_from_before_groups(page, server):
    send(server, HOSTILE, outage(5))
    old = incident(server, HOSTILE) | {"group": None, "latest": None, "peak": None}
    enter(page, server)
    expect(page.locator(".entry")).to_have_count(1)
    reply = server.http.get("/dashboard/groups").json()
    first = reply | {"groups": [reply["groups"][0] | {"id": 9000 + n} for n in range(50)]}
    page.route("**/groups?offset=0*", lambda route: route.fulfill(json=first | {"hasMore": True}))
    page.route("**/groups?offset=50*", lambda route: route.fulfill(json=reply | {"groups": [old]}))
    refresh(page)
    expect(page.get_by_text("1–50 of over 50 groups")).to_be_visible()
    page.get_by_label("Next page").click()
    expect(page.get_by_text("51–51 of 51 groups")).to_be_visible()
    with page.expect_response(f"**/v1/incidents/{old['id']}?*"):
        page.locator(".entry").click()
    expect(page.locator(".incident:not([inert] *) h2")).to_have_text(HOSTILE)
