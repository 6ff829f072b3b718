"""What a stream's charts show, and what links to them open, in Chromium."""

import re
import time
from urllib.parse import urlencode

import numpy as np
import pytest
from playwright.sync_api import expect

from colonnade.service.query import stored
from support.browser import HOSTILE, drag_across, eventually, pixels, tile
from support.dashboard import (
    BLIP,
    CALM,
    READ_KEY,
    address,
    enter,
    incident,
    outage,
    path,
    press,
    raised,
    refresh,
    send,
    settle,
)
from support.server import serving


def fields(**columns):
    """Points of these fields. One whose list is short stops reporting."""
    length = max(map(len, columns.values()))
    return [{n: own[i] for n, own in columns.items() if i < len(own)} for i in range(length)]


def calm(seed):
    return (20 + np.random.default_rng(seed).normal(0, 1, len(CALM))).tolist()


def charted(page):
    pickers = page.locator(".detail").get_by_label("Field", exact=True)
    return pickers.evaluate_all("(pickers) => pickers.map(({ value }) => value)")


def test_when_a_limit_is_reached_is_answered_with_a_date_and_the_forecast(any_page, server):
    page, answer = any_page, any_page.locator(".limit .answer")
    filling = (40 + np.arange(600) / 100 + (CALM - 50) / 100).tolist()  # 14.4 a day.
    send(server, HOSTILE, fields(cpu=calm(1), disk=filling))
    enter(page, server, view="streams", key=READ_KEY)
    page.get_by_label("Forecast of").select_option("disk")
    page.get_by_label("Limit").fill("100")
    page.get_by_label("Limit").press("Enter")
    query = {"field": "disk", "limit": 100, "horizon": "7d"}
    reached = server.http.get(f"{path(HOSTILE)}/forecast", params=query).json()["reaches_limit_at"]
    when = np.datetime64(reached.rstrip("Z"), "s").item()
    date = rf"{when.day} {when:%b}t? {when:%Y, %H:%M}, in 3 d"
    expect(answer).to_contain_text(re.compile(f"Expected to reach 100 on .*{date}"))
    expect(answer).to_be_in_viewport()
    assert pixels(page, "alert", ".limit") > 30  # The limit's line.
    plot = page.locator(".limit .u-over").first
    plot.hover(position={"x": plot.bounding_box()["width"] - 2, "y": 50})
    expect(page.locator(".limit .reading")).to_contain_text(re.compile(r"forecast10\d"))

    page.reload()
    expect(answer).to_contain_text("Expected to reach 100")
    page.get_by_label("Limit").fill("10")
    press(page, "Forecast")
    expect(answer).to_contain_text("Not expected to fall to 10 within a year")
    press(page, "Clear")
    expect(answer).to_be_empty()
    send(server, "young", [1, 2])
    page.goto(f"{server.url}/#stream=young&limit=5")
    expect(answer).to_contain_text("no forecast until it has learned")


def test_events_are_on_the_charts_of_the_streams_that_they_select(any_page, server):
    page, job = any_page, time.time_ns()
    own, other = f'latency{{job="{job}"}}', f'errors{{job="{job}"}}'
    long = f"{HOSTILE} " + "x" * 400
    for text, match in (long, own), ("not for it", 'latency{job="nobody"}'):
        event = {"text": text, "match": match, "time": time.time() - 1200}
        server.http.post("/v1/events", json=event).raise_for_status()
    send(server, own, outage(5))
    send(server, other, outage(3))
    enter(page, server, group=incident(server, own)["group"])
    expect(page.locator(".incident .lane .flag")).to_have_text([long])
    expect(page.locator(".incident .events .event-text")).to_have_text([long])
    assert pixels(page, "event") > 10
    assert pixels(page, "event", ".incident .lane + .lane") == 0

    page.locator(".incident .lane .name").first.click()
    expect(page.locator(".detail .flag")).to_have_text([long])
    later = {"text": "told afterwards", "match": own, "time": time.time() - 600}
    server.http.post("/v1/events", json=later).raise_for_status()
    refresh(page)
    expect(page.locator(".detail .events .event-text")).to_have_text([long, "told afterwards"])

    span = {name: f"{np.datetime64('now') + shift}Z" for name, shift in (("from", -900), ("to", 9))}
    page.goto(f"{server.url}/#{urlencode({'stream': other, 'ask': 1} | span)}")
    expect(page.locator("#streams .suspects .events .event-text")).to_have_count(2)
    expect(page.locator(".detail .flag:not(.suspects *)")).to_have_count(0)


def test_an_unfamiliar_shape_is_drawn_with_the_stretch_that_was_most_alike(any_page, server):
    page, steps = any_page, np.arange(len(CALM))
    values = 50 + 20 * np.sin(steps / 8) + (CALM - 50) / 5
    values[-5:] += 200
    send(server, "pump", values.tolist())
    real = incident(server, "pump")
    then = np.datetime64(real["started"].rstrip("Z")) - np.timedelta64(302, "m")

    def as_a_shape(route):
        """Which signal decides is the detector's business, and is tested there."""
        text = server.http.get(route.request.url).text.replace(
            f'"reason":"{real["reason"]}"', '"reason":"shape"'
        )
        text = text.replace('"last_alike":null', f'"last_alike":"{then}Z"')
        route.fulfill(body=text, content_type="application/json")

    page.route(re.compile(r"/v1/incident|/dashboard/"), as_a_shape)
    enter(page, server, group=real["group"])
    expect(page.locator(".incident .lane")).to_contain_text("Most alike earlier stretch")
    assert pixels(page, "alike") > 30
    page.locator(".incident .lane .name").click()
    key = page.locator(".detail .legend").get_by_role("link", name=f"{then.item():%H:%M}")
    expect(key).to_be_visible()
    settle(page)
    plot = page.locator(".detail .u-over").first
    plot.hover(position={"x": plot.bounding_box()["width"] / 3, "y": 50})
    reading = page.locator(".detail .reading").first
    expect(reading).to_contain_text("earlier")
    now, earlier = re.findall(r"\d+\.?\d*", " ".join(reading.locator("*").all_inner_texts()))[-2:]
    assert float(now) == pytest.approx(float(earlier), abs=3)
    key.click()
    assert address(page)["from"] < str(then) < address(page)["to"] < real["started"]
    page.unroute_all(behavior="ignoreErrors")


def test_a_pod_is_shown_among_its_peers(any_page, server):
    page, metric = any_page, f"latency_{time.time_ns()}"
    pods = [f'{metric}{{job="fleet",pod="api-{number}"}}' for number in range(5)]
    deploy = {"text": "deploy 4.2", "match": metric, "time": time.time() - 1800}
    server.http.post("/v1/events", json=deploy).raise_for_status()
    for number, pod in enumerate(pods[:-1]):
        send(server, pod, np.clip(calm(number)[:90], 19, 21).tolist())
    send(server, bad := pods[-1], [3 * value for value in calm(9)[:25]])
    enter(page, server, group=incident(server, bad)["group"])
    expect(page.locator(".incident .lane")).to_contain_text("Peers: median")
    assert pixels(page, "peers") > 30

    page.goto(f"{server.url}/#{urlencode({'stream': bad})}")
    among = page.locator(".detail figure", has_text="Among its peers by pod")
    expect(among).to_be_visible()
    settle(page)
    among.locator(".u-over").hover()
    expect(among.locator(".reading")).to_contain_text(re.compile(r"[56]\d[.\d]*peers (19|2[01])"))
    expect(page.locator(".detail .flag")).to_have_text("deploy 4.2")  # Before its first point.
    expect(page.locator(".peer-list a")).to_have_text([f"api-{number}" for number in range(4)])

    refusal = {"field": "start", "detail": "too many points in that span; shorten it"}
    page.route("**/peers?*", lambda route: route.fulfill(status=422, json=refusal))
    page.get_by_role("link", name="api-1", exact=True).click()
    expect(page.locator(".detail h2")).to_have_text(pods[1])
    expect(page.get_by_text("Its peers are not drawn. Too many points")).to_be_visible()


def test_an_alert_stays_with_its_field_after_that_stops_reporting(any_page, server):
    page = any_page
    send(server, "db", fields(cpu=calm(1), memory=calm(2), disk=raised((300, 60))[:305]))
    enter(page, server, stream="db")
    expect(page.locator(".alerts tbody tr").last).to_contain_text("disk: ")
    expect(page.locator(".shares .share").first).to_contain_text("disk")
    expect(page.locator(".detail figcaption").first).to_have_text("disk")


def test_the_numbers_of_another_field_are_given_its_name(page, server):
    send(server, "db", fields(cpu=outage(3), memory=calm(2), disk=outage(8)[:-2]))
    enter(page, server, stream="db")
    expect(page.locator(".detail .banner").first).to_contain_text(
        re.compile("in disk.*: cpu now 1")
    )


def test_a_chart_of_many_pages_has_the_fields_of_all(tmp_path, monkeypatch):
    monkeypatch.setattr(stored, "_PAGE_CELLS", 2000)
    values = fields(cpu=calm(1) * 5, state=["ok"] * 3000, disk=raised((300, 60))[:305])
    points = [{"timestamp": 1e9 + 60 * i, "value": value} for i, value in enumerate(values)]
    with serving(tmp_path) as http:
        http.post("/v1/streams/db/points", json={"points": points}).raise_for_status()
        chart = http.get("/dashboard/chart?stream=db").json()["chart"]
    assert {field["name"] for field in chart["fields"]} == {"cpu", "disk"}
    assert (chart["points"], chart["alerts"][0]["field"]) == (3000, "disk")


def test_the_field_in_trouble_is_charted_and_a_link_keeps_those_chosen(any_page, server):
    page, odd = any_page, "a,b %2C+é"
    # Four have alerted more often than the one that is in trouble now.
    noisy = {f"n{i}": raised((200 + 40 * i, 60), (380 + 40 * i, 90)) for i in range(4)}
    send(server, "db", fields(**noisy, **{odd: calm(1)}, disk=outage(4)), hold_off=5)
    enter(page, server, stream="db")
    eventually(page, lambda: charted(page)[:1] == ["disk"])
    page.get_by_label("Field", exact=True).first.select_option(odd)
    chosen = charted(page)
    assert chosen[0] == odd and "disk" not in chosen
    page.reload()
    eventually(page, lambda: charted(page) == chosen)
    page.get_by_role("link", name="Show its start").click()
    eventually(page, lambda: charted(page) == ["disk", *chosen[:3]])
    page.get_by_label("Field", exact=True).first.select_option(odd)
    assert charted(page)[:2] == [odd, "disk"]


def test_a_stream_of_nulls_does_not_look_healthy(any_page, server):
    page = any_page
    send(server, "hiccup", [*CALM.tolist(), None, None])
    send(server, "named", fields(a=calm(1)[:300] + [None] * 31, b=calm(2)[:300] + [None] * 31))
    send(server, "sensor", CALM[:300].tolist() + [None] * 190)
    enter(page, server, stream="sensor")
    expect(page.locator(".detail .banner.warm")).to_contain_text("Only nulls for 3 h")
    expect(tile(page, "Last score")).to_be_visible()
    expect(page.locator(".detail .legend")).not_to_contain_text("Forecast")
    notes = page.locator("#streams .entry small")
    expect(notes).to_have_text(
        [re.compile("3 h"), "No alerts", re.compile("nulls for (29|30) min")]
    )
    expect(page.locator("#streams .entry .key.warm")).to_have_count(2)
    press(page, "1h")
    expect(page.locator(".detail .blank")).to_contain_text("points in this range have no value")
    server.http.post(f"{path('sensor')}/points", json={"points": [{"value": 50}]})
    refresh(page)
    expect(tile(page, "Score now")).to_be_visible()
    expect(page.locator(".detail .banner.warm")).to_be_hidden()


def test_a_link_opens_the_times_that_it_names_or_says_why_not(any_page, server):
    page, fault = any_page, any_page.locator("#bad-link")
    points = [{"timestamp": 1_767_225_600 + 60 * i, "value": v} for i, v in enumerate(BLIP)]
    server.http.post(f"{path('cpu')}/points", json={"points": points}).raise_for_status()
    enter(page, server, stream="cpu")
    for start, end in [
        ("2026-01-01T09:00:00+01:00", "2026-01-01T09:30:00+01:00"),
        ("2026-01-01T02:00:00.5-06:00", "2026-01-01T09:31%2B01:00"),
        ("2026-01-01 08:00", "2026-01-01t08:32:00z"),
    ]:
        page.goto(f"{server.url}/#stream=cpu&from={start}&to={end}")
        span = re.compile(f"08:00 to 1 Jan( 2026)?, 08:{end[14:16]}")
        expect(page.locator("#streams .suspects")).to_contain_text(span)
        expect(page.locator(".alerts tbody tr")).to_contain_text(["08:20:00"])
        expect(fault).to_be_hidden()
    for parts, why in {
        f"from={HOSTILE}&to=2026-01-02": f"“from”, {HOSTILE}, is not a time",
        "from=2026-01-01&to=2026-02-30": "“to”, 2026-02-30, is not a time",
        "from=1&to=2": "“from”, 1, is not a time",
        "from=2026-01-01": "no “to”",
        "from=2026-01-02&to=2026-01-01": "is not before",
        "span=2h": "“span”, 2h, is not one of 15m, 1h",
    }.items():
        page.goto(f"{server.url}/#stream=cpu&{parts}")
        expect(fault).to_contain_text(why)
    page.reload()
    settle(page)
    expect(fault).to_be_in_viewport()
    drag_across(page, 0.2, 0.6)
    press(page, "6h")
    expect(fault).to_be_hidden()


def test_the_time_axis_is_on_the_screen_beside_any_of_ten_suspects(any_page, server):
    page, names = any_page, [f'latency{{job="api",pod="{number}"}}' for number in range(10)]
    for name in names:
        send(server, name, outage(5)[-150:])
    enter(page, server, group=incident(server, names[0])["group"])
    plots, axis = page.locator(".incident .lane .u-over"), page.locator(".incident .time-axis")
    expect(plots).to_have_count(10)
    for place in 0, 4, 9:
        plots.nth(place).evaluate("(plot) => plot.scrollIntoView({ block: 'center' })")
        expect(axis).to_be_in_viewport(ratio=0.98)
    assert pixels(page, "muted", ".incident .time-axis") > 30
    ends = "(plot) => [plot.offsetLeft, plot.offsetWidth]"
    assert axis.locator(".u-under").evaluate(ends) == plots.first.evaluate(ends)
