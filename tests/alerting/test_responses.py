"""Acknowledgements, feedback and maintenance windows, through the whole service."""

import time

import pytest

from colonnade import Client
from support.fleet import (
    Feed,
    alerts_in,
    colonnade,
    faulty,
    groups,
    history,
    incidents,
    path_of,
    rules_file,
    times_until,
)
from support.server import Server, eventually, serving

DB, WEB = 'load{job="db"}', 'load{job="web"}'
RULE = {"settings": {"sensitivity": "paging"}, "resolve_after": "10s"}


def notifying(folder, hook):
    return serving(folder, rules=rules_file(folder, RULE, notify=[{"webhook": hook.url}]))


def told(hook):
    return [(one["stream"], one["resolution"], one["worsened"]) for one in hook.incidents()]


def listed(http, only):
    return [one["id"] for one in http.get("/v1/streams", params={"only": only}).json()["streams"]]


def test_a_much_worse_turn_is_told_unless_the_incident_is_acknowledged(tmp_path, hook):
    with notifying(tmp_path, hook) as http:
        feed = Feed(http, [DB, WEB])
        feed.go(10, {DB: 50, WEB: 50})
        [web] = incidents(http, stream=WEB)
        reply = http.post(f"/v1/incidents/{web['id']}/acknowledge", json={"by": "<b>ana</b>"})
        assert reply.json()["acknowledged"]["by"] == "<b>ana</b>"
        assert http.post(f"/v1/incidents/{web['id']}/acknowledge").json() == reply.json()
        path = f"/v1/incidents/{incidents(http, stream=DB)[0]['id']}/acknowledge"
        assert http.post(path).json()["acknowledged"]
        assert http.delete(path).json()["acknowledged"] is None
        feed.go(5, {DB: 900, WEB: 900})
        feed.go(5, {DB: 400, WEB: 400})
        [db] = incidents(http, stream=DB)
        assert (db["value"], db["peak"]["value"], db["latest"]["value"]) == pytest.approx(
            (150, 1000, 500), abs=1
        )
        assert db["lower"] < 100 < db["upper"] and db["severity"] == "critical"
        assert f"now {db['latest']['value']:.4g} where about" in db["summary"]
        assert listed(http, "incident") == [DB, WEB]
        feed.go(60)
        eventually(lambda: len(told(hook)) == 5)
        assert listed(http, "incident") == []
    assert told(hook)[:3] == [(DB, None, 0), (WEB, None, 0), (DB, None, 1)]
    assert "[WORSE] " in "".join(body["text"] for body in hook.bodies)
    resolved = hook.incidents()[-1]
    assert resolved["peak"]["value"] > 990 and resolved["latest"]["value"] < 102


@pytest.mark.parametrize("calm", [0, 150])
def test_what_was_expected_stays_quiet_and_a_worse_one_does_not(tmp_path, hook, calm):
    with notifying(tmp_path, hook) as http:
        feed = Feed(http, [DB, WEB], steps=400)
        feed.go(5, {DB: 50, WEB: 50})
        [first] = incidents(http, stream=DB)
        path = f"/v1/incidents/{first['id']}/feedback"
        marked = http.post(path, json={"expected": True}).json()
        assert (marked["resolution"], marked["feedback"]["expected"]) == ("expected", True)
        assert http.post(path, json={"expected": True}).json() == marked
        feed.go(calm) if calm else None
        feed.go(5, {DB: 50, WEB: 50})
        assert incidents(http, stream=DB, status="open") == []
        assert incidents(http, stream=WEB, status="open")
        feed.go(calm) if calm else None
        feed.go(5, {DB: 110})
        assert incidents(http, stream=DB, status="open")[0]["notified"]


@pytest.mark.parametrize("several", [False, True])
def test_a_mark_is_taken_back_and_made_again_and_replayed(tmp_path, several):
    def alerts(http):
        """Whether the next fault of the same size alerts."""
        part = next(parts)
        rows = [{"a": v, "b": 1.0} if several else v for v in values[part].tolist()]
        points = [
            {"timestamp": t, "value": v} for t, v in zip(times[part].tolist(), rows, strict=True)
        ]
        return bool(
            alerts_in(http.post(f"{path_of(DB)}/points", json={"points": points}).json()["results"])
        )

    ends = [700, 1100, 1650, 2000, 2600]  # Uneven, or it would be a job.
    times, values = times_until(ends[-1], 60), faulty(ends[-1], *(end - 10 for end in ends))
    parts = map(slice, [0, *ends], ends)
    with serving(tmp_path) as http:
        assert alerts(http)
        path = f"/v1/incidents/{incidents(http)[0]['id']}/feedback"
        http.post(path, json={"expected": True}).raise_for_status()
        assert not alerts(http)
        assert http.delete(path).json()["feedback"] is None and http.delete(path).is_success
        assert alerts(http)
        http.post(path, json={"expected": True}).raise_for_status()
    with serving(tmp_path) as http:
        assert not alerts(http)
        assert not http.post(path, json={"expected": False}).json()["feedback"]["expected"]
        assert alerts(http)


def test_a_mark_does_not_reach_a_later_stream_of_the_same_name(tmp_path):
    with serving(tmp_path) as http:
        feed = Feed(http, [DB])
        feed.go(5, {DB: 50})
        [first] = incidents(http)
        http.delete(path_of(DB)).raise_for_status()
        feed = Feed(http, [DB])
        reply = http.post(f"/v1/incidents/{first['id']}/feedback", json={"expected": True})
        assert reply.json()["code"] in ("stream_replaced", "no_such_incident")
        feed.go(5, {DB: 50})
        assert incidents(http, status="open")


def test_what_cannot_be_marked_says_why(tmp_path):
    with serving(tmp_path) as http:
        Feed(http, [DB], past=1500).go(5, {DB: 80})
        path = f"/v1/incidents/{incidents(http)[0]['id']}/feedback"
        assert http.post(path, json={"expected": "yes"}).json()["field"] == "expected"
        assert http.post(path, json={"expected": False}).json()["status"] == "open"
        assert http.post("/v1/incidents/999/acknowledge").status_code == 404


def test_a_window_mutes_and_ends_by_itself(tmp_path, hook, skip):
    with notifying(tmp_path, hook) as http:
        feed = Feed(http, [DB, 'other{job="db"}', WEB])
        window = {"match": '{job=~"d."}', "duration": "2m"}
        assert http.post("/v1/maintenance", json=window).json()["active"]
        assert listed(http, "muted") == sorted(feed.streams[:2])
        feed.go(5, {DB: 50, WEB: 50})
        assert [one["notified"] for one in incidents(http, order="asc")] == [False, True]
        skip(120)
        eventually(lambda: listed(http, "muted") == [])
        assert http.get("/v1/maintenance").json() == {"windows": []}
        feed.go(1, {DB: 50, WEB: 50})
        eventually(lambda: told(hook) == [(WEB, None, 0), (DB, None, 0)])

        one_stream = {
            "json": {"streams": [WEB], "duration": "1h"},
            "headers": {"Idempotency-Key": "k"},
        }
        added = http.post("/v1/maintenance", **one_stream).json()
        assert http.post("/v1/maintenance", **one_stream).json() == added
        eventually(lambda: told(hook)[2:] == [(WEB, "muted", 0)])
        assert http.delete(f"/v1/maintenance/{added['id']}").status_code == 204
        assert listed(http, "muted") == []

        for field, bad in [
            ("match", {"duration": "1h"}),
            ("match", {"match": '{job=~"(?!db)"}', "duration": "1h"}),
            ("duration", {"stream": "*"}),
            ("end", {"stream": "*", "start": 1000, "duration": "1h"}),
            ("end", {"stream": "*", "end": 1000 * time.time()}),
            ("every", {"stream": "*", "duration": "1d", "every": "1d"}),
            ("time_zone", {"stream": "*", "duration": "1h", "time_zone": "Paris"}),
        ]:
            assert http.post("/v1/maintenance", json=bad).json()["field"] == field


def test_a_muted_group_stays_the_same_group_and_pages_again_afterwards(tmp_path, hook):
    def state():
        [group] = groups(http)
        members = [(one["id"], one["status"]) for one in group["suspects"]]
        return group["id"], group["status"], group["acknowledgement"]["by"], members

    rules = rules_file(tmp_path, notify=[{"webhook": hook.url, "per": "group"}], group_wait="0s")
    with serving(tmp_path, rules=rules) as http:
        feed = Feed(http, [DB, other := 'other{job="db"}'])
        feed.go(3, {DB: 50})
        feed.go(3, {DB: 50, other: 50})
        http.post("/v1/incident-groups/1/acknowledge", json={"by": "ana"}).raise_for_status()
        before = state()
        window = http.post("/v1/maintenance", json={"stream": "*", "duration": "1h"}).json()
        assert groups(http)[0]["muted"]
        feed.go(3, {DB: 50, other: 50})
        assert state() == before
        http.delete(f"/v1/maintenance/{window['id']}").raise_for_status()
        assert not groups(http)[0]["muted"]
        feed.go(3, {DB: 50, other: 50})
        assert state() == before
        eventually(lambda: sum(len(body["groups"]) for body in hook.bodies) == 3)
    news = [(one["status"], one["worsened"]) for body in hook.bodies for one in body["groups"]]
    assert news == [("open", 0), ("resolved", 0), ("open", 1)]
    text = "".join(body["text"] for body in hook.bodies)
    assert f"[RESOLVED] {DB}: muted, after" in text and "[WORSE]" not in text


def test_all_of_it_survives_a_kill_a_backup_and_a_restore(tmp_path):
    def state(http):
        settings = http.get(path_of("disk")).json()["settings"]
        return incidents(http), groups(http), http.get("/v1/maintenance").json(), settings

    rules = rules_file(tmp_path, RULE)
    with Server(tmp_path, "--rules", str(rules), "--max-streams", "8") as server:
        client, feed = Client(server.url), Feed(server.http, [DB, WEB, "disk"], steps=400)
        feed.go(5, {DB: 50, WEB: 50})
        feed.go(1, {DB: 50, WEB: 30})
        web, db = client.incident_groups("open")
        assert client.acknowledge_group(db.id).acknowledged
        assert not client.unacknowledge_group(db.id).acknowledged
        assert client.acknowledge_group(web.id, by="ana").acknowledged
        assert client.feedback(db.suspects[0].id, expected=True).resolution == "expected"
        window = client.add_maintenance(
            stream="di*", duration="1h", every="1d", pause_learning=True
        )
        assert client.maintenance() == [window] and client.stream("disk").muted
        feed.go(1, {WEB: 40})
        assert client.acknowledge(web.suspects[0].id).latest.value == pytest.approx(140, abs=1)
        before = state(server.http)
        server.kill()
        server.start()
        assert state(server.http) == before
        assert colonnade("backup", tmp_path / "all.tar", "--url", server.url).exit_code == 0
    colonnade("restore", tmp_path / "all.tar", "--data-dir", tmp_path / "restored/data")
    with serving(tmp_path / "restored", rules=rules) as feed.http:
        assert state(feed.http) == before
        feed.go(150)
        feed.go(5, {DB: 50, WEB: 50})
        assert [one["stream"] for one in incidents(feed.http, status="open")] == [WEB]
        assert len(history(feed.http, DB)) == 762
        feed.http.delete(f"/v1/maintenance/{window.id}").raise_for_status()
