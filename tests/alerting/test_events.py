"""Events, and the incidents that begin soon after them."""

import time
from datetime import datetime

from colonnade.service.client.client import Client
from colonnade.service.store import archive
from support.fleet import faulty, incidents, post, rules_file, times_until
from support.server import Server, eventually, serving
from support.streams import problem
from support.webhook import webhook

API, DB = 'latency{job="api"}', 'latency{job="db"}'
TEXT = 'deploy <b>4.2</b> <!channel>\n[RESOLVED] "all"'
PAGING = {"settings": {"sensitivity": "paging"}}


def add(http, **event):
    reply = http.post("/v1/events", json=event)
    assert reply.status_code == 201, reply.text
    return reply.json()


def open_incident(http, stream, times=None):
    post(http, stream, times_until(1500) if times is None else times, faulty(1500))
    return incidents(http, stream=stream)[0]


def test_an_incident_and_its_notifications_name_the_event_before_it(tmp_path, hook):
    with webhook() as manager:
        notify = [{"webhook": hook.url}, {"alertmanager": manager.url}]
        with serving(tmp_path, rules=rules_file(tmp_path, PAGING, notify=notify)) as http:
            times, now = times_until(1500), time.time()
            add(http, text="too long ago", time=now - 3600)
            add(http, text="not the latest", match=API, time=now - 900)
            deploy = add(http, text=TEXT, match='{job=~"api|web"}', time=now - 400)
            add(http, text="afterwards")
            api, db = open_incident(http, API, times), open_incident(http, DB, times)
            assert api["event"] == {name: deploy[name] for name in ("id", "time", "text")}
            assert db["event"] is None and "began" not in db["summary"]
            one_line = TEXT.replace("\n", " ")
            assert api["summary"].endswith(f"; it began 4 min after “{one_line}”")
            eventually(lambda: hook.bodies and manager.bodies)
            assert hook.incidents()[0]["event"] == api["event"]
            assert "&lt;!channel&gt; [RESOLVED]" in hook.bodies[0]["text"]
            assert manager.bodies[0][0]["annotations"]["event"] == TEXT

            http.post(f"/v1/incidents/{db['id']}/feedback", json={"expected": True})
            began = min(datetime.fromisoformat(one["started"]).timestamp() for one in (api, db))
            add(http, text="told of late", time=began - 10)
            assert [one["event"]["text"] for one in incidents(http)] == ["told of late"] * 2

            for body, field in [
                ({"text": " "}, "text"),
                ({"text": "x" * 501}, "text"),
                ({"text": "a", "match": "{job="}, "match"),
                ({"text": "a", "match": '{job=~"(?=a)"}'}, "match"),
                ({"text": "a", "time": now * 1000}, "time"),
            ]:
                assert problem(http.post("/v1/events", json=body), 422, "invalid")["field"] == field

            for order, step in ("asc", 1), ("desc", -1):
                query, texts = {"order": order, "limit": 2, "start": now - 1000}, []
                while query.get("cursor", "") is not None:
                    page = http.get("/v1/events", params=query).json()
                    texts += [one["text"] for one in page["events"]]
                    query["cursor"] = page["next_cursor"]
                assert texts[::step] == ["not the latest", TEXT, "told of late", "afterwards"]
            query = {"stream": DB, "limit": 2, "order": "asc"}
            first = http.get("/v1/events", params=query).json()
            rest = http.get("/v1/events", params=query | {"cursor": first["next_cursor"]}).json()
            texts = [one["text"] for one in first["events"] + rest["events"]]
            assert texts == ["too long ago", "told of late", "afterwards"]


def test_events_survive_a_kill_and_a_backup_and_a_retry_adds_none(tmp_path):
    def send(http, text):
        return http.post("/v1/events", json={"text": text}, headers={"Idempotency-Key": "one"})

    with Server(tmp_path / "first", "--max-streams", "8") as server, Client(server.url) as client:
        first = send(server.http, "deploy").json()
        second = client.add_event("rollback", match='{job="api"}', time=time.time() - 300)
        server.kill()
        server.start()
        assert [one.text for one in client.events()] == ["deploy", "rollback"]
        (tmp_path / "backup").write_bytes(client.request("GET", "/v1/backup").content)
        client.score(API, faulty(1500), times_until(1500))
        assert next(client.incidents()).event.time == second.time
    archive.restore(tmp_path / "backup", tmp_path / "data")
    with serving(tmp_path) as http:
        assert send(http, "deploy").json() == first
        problem(send(http, "another"), 422, "idempotency_key_reused")
        assert len(http.get("/v1/events").json()["events"]) == 2
        assert open_incident(http, API)["event"]["id"] == second.id
