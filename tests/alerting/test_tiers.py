"""Receivers that hear only of some streams, or only of what is critical."""

import time
from contextlib import ExitStack

import pytest

from colonnade.service.alerting import incidents as records
from colonnade.service.alerting import payloads
from support.fleet import Feed, groups, incidents, path_of, rules_file, scraped
from support.server import eventually, serving
from support.webhook import webhook

API, DB, QUIET, MUTED = (f'latency{{job="{job}"}}' for job in ("api", "db", "quiet", "muted"))
PENDING = "colonnade_notifications_pending"


@pytest.fixture
def critical(monkeypatch):
    """The streams whose incidents are critical, whatever the detector makes of a jump."""
    streams = set()
    monkeypatch.setattr(
        records.Incident, "severity", lambda one: "critical" if one.stream in streams else "warning"
    )
    return streams


def heard(hook, per="incidents"):
    found = [one for body in hook.bodies for one in body[per]]
    return [(one["labels"].get("job", "all"), one["status"]) for one in found]


def test_warnings_go_to_the_chat_and_criticals_to_the_pager(tmp_path, critical, monkeypatch):
    monkeypatch.setattr(payloads, "RENEW_SECONDS", 0)
    with ExitStack() as stack:
        chat, pager, team, grouped, manager = (stack.enter_context(webhook()) for _ in range(5))
        notify = [
            {"webhook": chat.url},
            {"webhook": pager.url, "min_severity": "critical"},
            {"webhook": team.url, "match": 'latency{team="storage"}'},
            {"webhook": grouped.url, "per": "group", "min_severity": "critical"},
            {"alertmanager": manager.url, "min_severity": "critical"},
        ]
        rules = (
            {"settings": {"sensitivity": "paging"}, "resolve_after": "10s", "group_by": []},
            {"match": DB, "labels": {"team": "storage"}},
            {"match": MUTED, "settings": {"mute": True}},
        )
        file = rules_file(tmp_path, *rules, notify=notify, group_wait="0s")
        jumps = dict.fromkeys([API, DB, QUIET, MUTED], 60)

        def settle(http):
            incidents(http)
            time.sleep(0.1)
            eventually(lambda: not any(one.value for one in scraped(http, PENDING)))

        critical.add(MUTED)
        with serving(tmp_path, rules=file) as http:
            feed = Feed(http, list(jumps))
            feed.go(5, jumps)
            eventually(lambda: len(heard(chat)) == 3 and heard(team))
            settle(http)
            assert not (pager.bodies or grouped.bodies or manager.bodies)
            [quiet] = incidents(http, stream=QUIET)
            http.post(f"/v1/incidents/{quiet['id']}/acknowledge").raise_for_status()
        with serving(tmp_path, rules=file) as feed.http:
            critical.update([API, QUIET])
            for jump in (90, 100):  # Severity is looked at again when a score rises.
                feed.go(2, dict.fromkeys(jumps, jump))
            eventually(lambda: pager.bodies and grouped.bodies and len(manager.bodies) > 2)
            feed.go(40)
            eventually(lambda: (len(heard(chat)), len(heard(pager)), len(heard(team))) >= (6, 2, 2))
            eventually(lambda: len(grouped.bodies) == 2)
            settle(feed.http)
    both = "open", "resolved"
    assert sorted(heard(chat)) == [(job, state) for job in ("api", "db", "quiet") for state in both]
    assert heard(pager) == [("api", state) for state in both]
    assert heard(team) == [("db", state) for state in both]
    assert heard(grouped, "groups") == [("all", state) for state in both]
    assert {alert["labels"]["job"] for body in manager.bodies for alert in body} == {"api"}


def test_a_worse_turn_that_makes_a_group_critical_is_one_page(tmp_path, hook, critical, skip):
    notify = [{"webhook": hook.url, "per": "group", "min_severity": "critical"}]
    with serving(tmp_path, rules=rules_file(tmp_path, notify=notify, group_wait="0s")) as http:
        feed = Feed(http, [API])
        feed.go(1, {API: 20})
        eventually(lambda: groups(http)[0]["notified"])
        critical.add(API)
        feed.go(1, {API: 400})
        eventually(lambda: hook.bodies)
        skip(2 * records.SETTLING_SECONDS)
        eventually(lambda: groups(http)[0]["worsened"])
        http.delete(path_of(API)).raise_for_status()
        eventually(lambda: heard(hook, "groups")[-1][1] == "resolved")
    assert [status for _, status in heard(hook, "groups")] == ["open", "resolved"]


def test_a_large_fault_reaches_the_pager_once(tmp_path, hook):
    rules = rules_file(tmp_path, notify=[{"webhook": hook.url, "min_severity": "critical"}])
    with serving(tmp_path, rules=rules) as http:
        feed = Feed(http, [API])
        for _ in range(8):
            feed.go(1, {API: 60})
        eventually(hook.incidents)
    assert [one["severity"] for one in hook.incidents()] == ["critical"]
