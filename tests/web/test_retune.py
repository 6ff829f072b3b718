"""Retune: its preview, and saving."""

import json
import time

import numpy as np
import pytest
from playwright.sync_api import expect

from colonnade import Detector
from support.browser import HOSTILE
from support.dashboard import CALM, enter, path, press, raised, refresh, send


def test_retuning_shows_what_would_have_alerted(any_page, server):
    page = any_page
    send(server, HOSTILE, raised((200, 25), (350, -45), (500, 60)), hold_off=100)
    enter(page, server, stream=HOSTILE)
    press(page, "Retune")
    expect(page.locator(".outcome")).to_contain_text("3 alerts in place of 3")
    page.get_by_label("Direction").select_option("Only above")
    expect(page.locator(".outcome")).to_contain_text("2 alerts in place of 3")
    page.get_by_label("Least change").fill("lots")
    expect(page.locator(".outcome")).to_contain_text("Least change: give a number")
    page.get_by_label("Least change").fill("40")
    expect(page.locator(".outcome")).to_contain_text("1 alert in place of 3")
    expect(page.locator(".strip .ring")).to_have_count(2)
    assert server.http.get(path(HOSTILE)).json()["settings"]["direction"] == "both"
    press(page, "Save")
    expect(page.locator(".retune")).to_be_hidden()
    settings = server.http.get(path(HOSTILE)).json()["settings"]
    assert (settings["direction"], settings["min_change"]) == ("up", 40)


@pytest.mark.parametrize("fields", [False, True])
def test_a_preview_agrees_with_scoring_again(server, fields):
    values = raised((200, 25), (slice(300, 320), -45), (420, 8), (500, 60), (510, 60))
    values = (
        [{"a": a, "b": b} for a, b in zip(CALM[::-1], values, strict=True)] if fields else values
    )
    times = [result["timestamp"] for result in send(server, "s", values, min_change=30)]
    for changes in [
        {"min_change": None},
        {"sensitivity": 0.2, "hold_off": 0},
        {"direction": "down"},
        {"min_change": "70%"},
        {"min_duration": "3m"},
    ]:
        query = {"stream": "s", "changes": json.dumps(changes)}
        preview = server.http.get("/dashboard/preview", params=query).json()
        truth = np.flatnonzero(
            Detector(**{"min_change": 30} | changes).score(values, times).is_anomaly
        )
        alerts = np.sort(preview["kept"] + preview["added"])
        assert np.rint((alerts - preview["from"]) / 60).tolist() == truth.tolist(), changes


def test_the_preview_catches_up_after_an_outage(any_page, server):
    page, outcome = any_page, any_page.locator(".outcome")
    send(server, "s", raised((200, 25), (350, -45)))
    enter(page, server, stream="s", tune=1)
    page.evaluate("PREVIEW_REST.mostMs = 0")  # Or a slow preview would put off the next for long.
    expect(outcome).to_contain_text("2 alerts in place of 2")
    page.route("**/dashboard/**", lambda route: route.abort())
    page.get_by_label("Direction").select_option("Only above")
    expect(outcome).to_have_text("No preview: the server does not answer. Trying again…")
    page.unroute("**/dashboard/**")
    expect(outcome).to_contain_text("1 alert in place of 2")

    point = {"timestamp": time.time(), "value": 200}
    server.http.post(f"{path('s')}/points", json={"points": [point]}).raise_for_status()
    refresh(page)
    expect(outcome).to_contain_text("2 alerts in place of 3")
    expect(page.get_by_label("Direction")).to_have_value("up")
