"""From a fault in the data to a webhook, through the whole service."""

import time
from itertools import pairwise

import numpy as np
import pytest

from colonnade.service.alerting import delivery, payloads
from support.fleet import (
    FAULT_POINTS,
    alerts_in,
    daily,
    faulty,
    history,
    incidents,
    path_of,
    post,
    rules_file,
    scraped,
    steady,
    stream_ids,
    times_until,
)
from support.remote_write import series, write
from support.server import eventually, serving
from support.webhook import webhook

STREAM = 'latency{job="api"}'
PAGING = {"settings": {"sensitivity": "paging"}}


def notifying(folder, hook, *rules, **top):
    receiver = {"webhook": f"{hook.url}/secret-path", "headers": {"Authorization": "Bearer t"}}
    return serving(folder, rules=rules_file(folder, PAGING, *rules, notify=[receiver], **top))


def raise_alert(http, stream=STREAM):
    alerts = alerts_in(post(http, stream, times_until(1500), faulty(1500)))
    assert alerts
    return alerts[0]


def told(hook):
    return [(one["stream"], one["status"]) for one in hook.incidents()]


def test_a_notification_says_what_happened_and_where(tmp_path, hook):
    rule = {"match": "latency", "labels": {"severity": "page"}}
    with notifying(tmp_path, hook, rule, dashboard_url="http://localhost/colonnade/") as http:
        alert = raise_alert(http)
        [incident] = eventually(hook.incidents)
        assert incidents(http, status="open") == [incident]
        assert incident not in incidents(http, status="resolved") + incidents(http, stream="other")
        assert scraped(http, "colonnade_stream_incident_open", "/metrics/scores")[0].value == 1
    assert incident["started"] == alert["timestamp"] and incident["value"] > 150
    assert incident["labels"] == {"metric": "latency", "job": "api", "severity": "page"}
    assert (incident["reason"], incident["expected"]) == (alert["reason"], alert["expected"])
    link = "http://localhost/colonnade/#stream=latency%7Bjob%3D%22api%22%7D"
    assert hook.bodies[0]["text"] == f"[OPEN] {incident['summary']} {link}"
    assert hook.attempts[0][1]["Authorization"] == "Bearer t"


@pytest.mark.parametrize(("step", "share"), [(15, 0.0), (60, 0.0), (60, 0.5)])
def test_a_three_hour_outage_is_one_incident(tmp_path, hook, step, share):
    hour = 3600 // step
    times = 1_700_006_400 + step * np.arange(56 * hour)
    values = daily(times)
    start, stop = 52 * hour, 55 * hour
    values[start:stop] *= share
    with notifying(tmp_path, hook, backfill_age="36500d") as http:
        post(http, STREAM, times[:start], values[:start])
        for at in range(start, stop, hour // 2):
            post(http, STREAM, times[at : at + hour // 2], values[at : at + hour // 2])
            assert [one["status"] for one in incidents(http, start=times[start])] == ["open"]
        post(http, STREAM, times[stop:], values[stop:])
        [outage] = incidents(http, start=times[start])
        eventually(lambda: outage in hook.incidents())
    sent = [one["status"] for one in hook.incidents() if one["id"] == outage["id"]]
    assert sent == ["open", "resolved"] and outage["resolution"] == "recovered"


@pytest.mark.parametrize("batch", [7, 500])
def test_only_the_field_in_trouble_can_show_a_recovery(tmp_path, batch):
    times, ok, bad = times_until(500, step=60).tolist(), steady(500, 1), faulty(500, 400)
    reports = {"gone": [], "null": [], "steady": range(410, 500), "back once": [424]}
    with serving(tmp_path) as http:
        for stream, later in reports.items():
            values = [{"ok": value} | ({"bad": None} if stream == "null" else {}) for value in ok]
            for place in [*range(410), *later]:
                values[place]["bad"] = bad[place]
            points = [{"timestamp": t, "value": v} for t, v in zip(times, values, strict=True)]
            for first, stop in pairwise([0, *range(400, 500, batch), 500]):
                body = {"points": points[first:stop]}
                http.post(f"{path_of(stream)}/points", json=body).raise_for_status()
        ends = [(one["stream"], one["resolution"]) for one in incidents(http)]
    assert sorted(ends) == [
        *[("back once", "recovered"), ("gone", "no_data")],
        *[("null", "no_data"), ("steady", "recovered")],
    ]


def test_backfill_teaches_and_only_live_points_notify(tmp_path, hook):
    times, values = times_until(2000), faulty(2000, 1000, 2000 - FAULT_POINTS, size=[60, -90])
    with notifying(tmp_path, hook) as http:
        assert alerts_in(post(http, STREAM, times[:-100], values[:-100]), 1000)
        assert {one["notified"] for one in incidents(http)} == {False}
        assert {one["status"] for one in post(http, STREAM, times[-100:], values[-100:])} == {"ok"}
        [incident] = eventually(hook.incidents)
    assert incident["value"] in values[-FAULT_POINTS:]


def test_history_can_be_taught_after_live_data_came_first(tmp_path, hook):
    """The recipe in docs/prometheus.md, which needs no pause in the live data."""
    past, live = np.split(times_until(1501 + FAULT_POINTS), [1500])

    def send_live(times, values):
        samples = zip((1000 * times).tolist(), values, strict=True)
        write(http, series({"__name__": "latency", "job": "api"}, *samples))
        return history(http, STREAM)

    with notifying(tmp_path, hook) as http:
        assert send_live(live[:1], [100.0])[0]["status"] == "warming_up"
        assert {one["status"] for one in post(http, STREAM, past, steady(1500))} == {"out_of_order"}
        http.post(f"{path_of(STREAM)}/relearn").raise_for_status()
        assert alerts_in(send_live(live[1:], faulty(FAULT_POINTS)))
        assert stream_ids(http) == [STREAM]
        eventually(lambda: told(hook) == [(STREAM, "open")])


def test_notifications_are_retried_in_order_and_survive_a_restart(tmp_path, hook, caplog):
    hook.status = 500
    with notifying(tmp_path, hook) as http:
        raise_alert(http, "first")
        raise_alert(http, "second")
        http.delete(path_of("first"))
        eventually(lambda: scraped(http, "colonnade_notifications_pending")[0].value == 3)
        eventually(lambda: len(hook.attempts) >= 3)
    assert "webhook #1: it answered 500" in caplog.text and "secret-path" not in caplog.text
    hook.status = 200
    with notifying(tmp_path, hook) as http:
        eventually(lambda: len(hook.incidents()) == 3)
        assert told(hook) == [("first", "open"), ("second", "open"), ("first", "resolved")]
        http.put(path_of("second"), json={"mute": True})
        eventually(lambda: len(hook.incidents()) == 4)
    _, opened, _, resolved = hook.incidents()
    assert (resolved["id"], resolved["resolution"]) == (opened["id"], "muted")


def test_a_webhook_that_hangs_holds_up_neither_scoring_nor_other_receivers(
    tmp_path, hook, monkeypatch
):
    monkeypatch.setattr(delivery, "TIMEOUT_SECONDS", 3600)  # Waiting for it would never end.
    hook.answering.clear()
    with webhook() as other:
        notify = [{"webhook": hook.url}, {"webhook": other.url}]
        rules = rules_file(tmp_path, PAGING, notify=notify)
        with serving(tmp_path, rules=rules) as http:
            raise_alert(http, "first")
            eventually(lambda: hook.attempts)
            raise_alert(http, "second")
            eventually(lambda: ("second", "open") in told(other))
            assert len(hook.attempts) == 1 and not hook.bodies


def test_a_body_that_is_refused_does_not_block_the_queue(tmp_path, hook):
    hook.status = 400
    with notifying(tmp_path, hook) as http:
        raise_alert(http, "first")
        eventually(
            lambda: scraped(http, "colonnade_notifications_total", outcome="refused")[0].value
        )
        hook.status = 200
        raise_alert(http, "second")
        eventually(lambda: told(hook) == [("second", "open")])


def test_a_stream_that_falls_silent_opens_an_incident(tmp_path, hook):
    with notifying(tmp_path, hook, {"stream": "heartbeat", "silence_after": "1s"}) as http:
        for stream in ("heartbeat", "other"):
            post(http, stream, times_until(1, ago=5), [1.0])
        assert eventually(hook.incidents)[0]["kind"] == "silence"
        post(http, "heartbeat", times_until(1), [1.0])
        eventually(lambda: told(hook)[:2] == [("heartbeat", "open"), ("heartbeat", "resolved")])
        assert incidents(http, stream="other") == []


def test_no_stream_is_silent_while_the_server_cannot_take_points(tmp_path, hook, monkeypatch):
    with notifying(tmp_path, hook, {"silence_after": "1s"}) as http:
        with monkeypatch.context() as trouble:
            trouble.setattr(http.app.state.core, "problems", lambda: ["group 0 is restarting"])
            post(http, "heartbeat", times_until(1), [1.0])
            time.sleep(1.5)
            assert incidents(http) == []
        eventually(lambda: told(hook) == [("heartbeat", "open")])


def test_alertmanager_is_reminded_of_open_incidents(tmp_path, hook, monkeypatch):
    monkeypatch.setattr(payloads, "RENEW_SECONDS", 0)
    rules = rules_file(tmp_path, PAGING, notify=[{"alertmanager": f"{hook.url}/prefix/"}])
    with serving(tmp_path, rules=rules) as http:
        raise_alert(http)
        eventually(lambda: len(hook.bodies) >= 3)
    first, later = hook.bodies[0][-1], hook.bodies[2][-1]
    assert hook.attempts[0][0] == "/prefix/api/v2/alerts"
    assert first["labels"] == {"alertname": "ColonnadeAnomaly", "metric": "latency", "job": "api"}
    assert later["endsAt"] > first["endsAt"] and later | {"endsAt": ""} == first | {"endsAt": ""}


@pytest.mark.parametrize("per", ["incident", "group"])
def test_reminders_reach_every_page_of_open_ones(tmp_path, hook, monkeypatch, per):
    monkeypatch.setattr(payloads, "RENEW_SECONDS", 0)
    monkeypatch.setattr(delivery, "BATCH", 2)
    rule, notify = PAGING | {"group_by": ["job"]}, [{"alertmanager": hook.url, "per": per}]

    def times_told(job):
        return sum(alert["labels"]["job"] == job for body in hook.bodies for alert in body)

    with serving(
        tmp_path, rules=rules_file(tmp_path, rule, notify=notify, group_wait="0s")
    ) as http:
        for job in "abc":
            raise_alert(http, f'latency{{job="{job}"}}')
        eventually(lambda: min(map(times_told, "abc")) >= 3)
    assert max(map(len, hook.bodies)) == 2


def test_incidents_come_in_pages(tmp_path):
    with serving(tmp_path) as http:
        for stream in "abc":
            raise_alert(http, stream)
        everything = incidents(http)
        cursor = http.get("/v1/incidents", params={"limit": 2}).json()["next_cursor"]
        assert len(everything) >= 3 and incidents(http, cursor=cursor) == everything[2:]
        assert incidents(http, order="asc", cursor=cursor) == everything[:1]
        assert incidents(http, order="asc") == everything[::-1]
