"""Incidents that start together, and the ranking of their causes."""

import numpy as np
import pytest

from support.fleet import Feed, groups, incidents, rules_file
from support.server import eventually, serving
from support.webhook import webhook

DB = 'latency{job="db"}'
CALLERS = [f'latency{{job="web",pod="<!channel> \\"{n}\\""}}' for n in range(12)]
OTHER = 'queue{job="mail"}'
RULES = (
    {"settings": {"sensitivity": "paging"}, "resolve_after": "10s", "group_by": ["system"]},
    {"match": '{job=~"db|web"}', "labels": {"system": "shop"}},
)


def told(hook):
    return [group for body in hook.bodies for group in body["groups"]]


def test_a_group_is_told_once_with_its_cause_first_and_other_receivers_hear_of_each(
    tmp_path, hook, skip
):
    with webhook() as each, webhook() as chat:
        notify = [
            {"webhook": hook.url, "per": "group"},
            {"webhook": each.url},
            {"webhook": chat.url, "per": "group", "format": "text"},
        ]
        rules = rules_file(tmp_path, *RULES, notify=notify, group_wait="2m")
        with serving(tmp_path, rules=rules) as http:
            feed = Feed(http, [*CALLERS, DB, OTHER])
            start = feed.go(1, {DB: 30})
            feed.go(5, {DB: 30, OTHER: 60} | dict.fromkeys(CALLERS, 90))
            eventually(lambda: len(each.incidents()) == 14)
            assert told(hook) == []
            skip(120)
            eventually(lambda: len(told(hook)) == 2)
            shop, mail = told(hook)
            assert (shop["labels"], shop["incidents"]) == ({"system": "shop"}, 13)
            assert shop["suspects"][0]["stream"] == DB and shop["summary"].startswith(DB)
            assert [one["stream"] for one in mail["suspects"]] == [OTHER]
            assert len(incidents(http, group=shop["id"])) == 13
            assert groups(http, order="asc") == [shop, mail]
            found = http.get("/v1/suspects", params={"start": start - 10}).json()["suspects"]
            assert found[0]["stream"] == DB and len(found) == 14

            feed.go(40)
            eventually(lambda: len(told(hook)) == 4)
            assert {one["status"] for one in told(hook)[2:]} == {"resolved"}
            eventually(lambda: "[RESOLVED]" in chat.bodies[-1]["text"])
    text = chat.bodies[0]["text"]
    assert all(body.keys() == {"text"} for body in chat.bodies)
    assert text.startswith(f"[OPEN] {DB}") and "&lt;!channel&gt;" in text and "<" not in text


def test_a_later_fault_is_a_group_of_its_own_and_a_brief_one_is_never_told(tmp_path, hook):
    notify = [{"webhook": hook.url, "per": "group"}]
    rules = rules_file(tmp_path, *RULES, notify=notify, group_window="20s", group_wait="1h")
    with serving(tmp_path, rules=rules) as http:
        feed = Feed(http, [DB, *CALLERS[:2]])
        feed.go(5, {DB: 50})
        feed.go(20, {DB: 50, CALLERS[0]: 50})
        feed.go(5, {DB: 50, CALLERS[0]: 50, CALLERS[1]: 50})
        assert [one["incidents"] for one in groups(http, status="open")] == [1, 2]
        feed.go(60)
        assert [one["notified"] for one in groups(http, status="resolved")] == [False, False]
    assert hook.bodies == []


@pytest.mark.parametrize(("calm_points", "first"), [(2, DB), (100, CALLERS[0])])
def test_a_muted_blip_is_the_likeliest_cause_only_of_what_soon_follows(
    tmp_path, calm_points, first
):
    muted = {"match": '{job="db"}', "settings": {"mute": True}}
    rules = rules_file(tmp_path, *RULES, {"resolve_after": "10m"}, muted)
    with serving(tmp_path, rules=rules) as http:
        feed = Feed(http, [DB, CALLERS[0]])
        feed.go(5, {DB: 90})
        feed.go(calm_points)
        feed.go(5, {CALLERS[0]: 50})
        (group,) = groups(http)
        assert group["incidents"] == 2 and group["suspects"][0]["stream"] == first


@pytest.mark.parametrize("load_begins", ["before the span", "with the fault"])
def test_a_change_of_load_does_not_hide_the_suspect(tmp_path, load_begins):
    traffic = [f"s{n}" for n in range(40)]
    load = dict(zip(traffic, np.random.default_rng(0).uniform(90, 130, 40), strict=True))
    with serving(tmp_path) as http:
        feed = Feed(http, [*traffic, "cause", "calm"], past=200)
        start = feed.go(2, load if load_begins == "before the span" else {})
        feed.go(3, load | {"cause": -30})
        found = http.get("/v1/suspects", params={"start": start, "limit": 100}).json()["suspects"]
        assert (found[0]["stream"], found[0]["usual"]) == ("cause", pytest.approx(100, abs=1))
        assert all(one["score"] < 0.01 for one in found if one["stream"] == "calm")
        chosen = http.get("/v1/suspects", params={"start": start, "match": "s7"}).json()
        assert [one["stream"] for one in chosen["suspects"]] == ["s7"]
        assert http.get("/v1/suspects", params={"end": 1000}).json() == {"suspects": []}
