"""After DELETE, a stream is in no reply, and in time on no disk."""

import struct

from colonnade.service.live import erasure
from colonnade.service.store.blobs import unpack_rows
from support.fleet import Feed, groups, history, incidents, path_of, post, rules_file
from support.remote_write import series, write
from support.server import eventually, serving
from support.streams import metric
from support.webhook import webhook

SECRET, VALUE = "patient-4711", 100.123456789
COUNT = 987654.321


def traces(content):
    marks = SECRET.encode(), struct.pack("<d", VALUE), struct.pack("<d", COUNT), b"100.123456789"
    return [mark for mark in marks if mark in content]


def on_disk(data):
    return [path.name for path in data.rglob("*") if path.is_file() and traces(path.read_bytes())]


def fill(http, hook):
    """Its points lie in a segment and in the log, and its incident leads a group that was told."""
    feed = Feed(http, [SECRET, "kept"], steps=30)
    http.portal.call(http.app.state.core.upkeep.save, [SECRET])
    http.portal.call(http.app.state.core.upkeep.compact)
    feed.go(10, {SECRET: 80})
    feed.go(10, {SECRET: 80, "kept": 80})
    eventually(lambda: hook.bodies)
    return feed


def test_a_deleted_stream_leaves_replies_at_once_and_backups_too(tmp_path, monkeypatch):
    monkeypatch.setattr(erasure, "DELIVERY_SECONDS", 0.5)
    keyed = {"json": {"points": [{"value": VALUE}]}, "headers": {"Idempotency-Key": "once"}}
    with webhook() as hook:
        notify = [{"webhook": hook.url, "per": "group"}]
        with serving(tmp_path, rules=rules_file(tmp_path, notify=notify, group_wait="0s")) as http:
            core, feed = http.app.state.core, fill(http, hook)
            http.post(f"{path_of(SECRET)}/points", **keyed).raise_for_status()
            counter = {"__name__": "visits_total", "who": SECRET}
            write(http, series(counter, (1000, 1.0), (2000, COUNT))).raise_for_status()
            key, (group,) = core.registry.key(core.registry.require(SECRET)), groups(http)
            assert group["incidents"] == 2 and on_disk(tmp_path / "data")

            for stream in (SECRET, f'visits_total{{who="{SECRET}"}}'):
                http.delete(path_of(stream)).raise_for_status()
            for route in ("incidents", "incident-groups", "anomalies", "streams"):
                assert not traces(http.get(f"/v1/{route}").raise_for_status().content), route
            (again,) = http.post(f"{path_of(SECRET)}/points", **keyed).json()["results"]
            assert again["anomaly_score"] is None
            assert [one["incidents"] for one in groups(http)] == [1]

            # The group's alert bears its name, so that is kept until receivers hear of the end.
            assert traces(http.get("/v1/backup").raise_for_status().content) == [SECRET.encode()]
            assert metric(http, "unerased_streams") == 2
            (last,) = incidents(http)
            http.post(f"/v1/incidents/{last['id']}/feedback", json={"expected": True})
            assert not traces(http.get("/v1/backup").raise_for_status().content)
            assert metric(http, "unerased_streams") == 0 and not on_disk(tmp_path / "data")
            for segment in core.store.history().segments.all:
                blocks = map(unpack_rows, segment.read_all())
                assert not any((rows.records["key"] == key).any() for rows in blocks)
            assert not list((tmp_path / "data/snapshots").glob(f"{key}-*"))
            feed.streams = ["kept"]
            feed.go(1)
            assert len(history(http, "kept")) == 621


def test_notifications_that_wait_lose_its_name_and_are_still_delivered(tmp_path, monkeypatch):
    monkeypatch.setattr(erasure, "DELIVERY_SECONDS", 0)
    with webhook() as hook, webhook() as by_group:
        notify = [{"webhook": hook.url}, {"webhook": by_group.url, "per": "group"}]
        rules = rules_file(tmp_path, notify=notify, group_wait="0s")
        hook.status = by_group.status = 503
        with serving(tmp_path, rules=rules) as http:
            Feed(http, [SECRET], steps=30).go(10, {SECRET: 80})
            (incident,) = incidents(http)
            eventually(lambda: by_group.attempts)
            http.delete(path_of(SECRET)).raise_for_status()
            assert not traces(http.get("/v1/backup").raise_for_status().content)
            assert metric(http, "unerased_streams") == 0 and not on_disk(tmp_path / "data")
        hook.status = by_group.status = 200
        with serving(tmp_path, rules=rules):
            eventually(lambda: hook.bodies and by_group.bodies)
    last = hook.incidents()[-1]
    assert (last["id"], last["resolution"], last["value"]) == (incident["id"], "removed", None)
    assert by_group.bodies[-1]["groups"][-1]["status"] == "resolved"
    assert not traces(str([hook.bodies, by_group.bodies]).encode())


def test_the_disk_is_rid_of_it_in_time_even_across_a_restart(tmp_path, monkeypatch):
    others = [f"other-{number}" for number in range(40)]
    with serving(tmp_path) as http:
        for step, stream in enumerate(others):  # Enough for SQLite to move rows between pages.
            http.put(path_of(stream), json={}).raise_for_status()
            post(http, SECRET, [1000 + step], [VALUE])
        http.delete(path_of(SECRET)).raise_for_status()
    assert on_disk(tmp_path / "data")
    monkeypatch.setattr(erasure, "DELAY_SECONDS", 0)
    with serving(tmp_path) as http:
        eventually(lambda: metric(http, "unerased_streams") == 0)
        assert not on_disk(tmp_path / "data") and metric(http, "streams") == len(others)
