"""Peers in a running server."""

import time
from functools import partial

import numpy as np
import pytest

from colonnade.service.store import archive
from support.fleet import incidents, path_of, post, rules_file, scraped, stream_ids
from support.remote_write import series, write
from support.server import Server, eventually, serving
from support.streams import problem

RULE = {"peers_across": ["pod"], "settings": {"warm_up": "3650d"}}


def pod(number, name="load"):
    return f'{name}{{pod="{number}"}}'


def scrapes(start, first, stop, bad=3.0):
    """Each pod's number, times and values in these minutes. Pod 0 is `bad` times the rest."""
    for number in range(5):
        times = start + 3 * number + np.arange(60 * first, 60 * stop, 15)
        yield number, times, np.full(len(times), (10 + number / 10) * (1 if number else bad))


def send(http, *span, **more):
    for number, times, values in scrapes(*span, **more):
        post(http, pod(number), times, values)


def minutes_ago(count):
    return int(time.time()) // 60 * 60 - 60 * count + 1


def test_labels_count_in_any_order_and_ids_stay_as_they_were_sent(tmp_path):
    ids = [f'cpu{{pod="{n}",job="x"}}' for n in range(3)]
    ids += ['cpu{job="x", pod="3"}', 'cpu{job="x",pod="0"}']
    start = minutes_ago(12)
    with serving(tmp_path, rules=rules_file(tmp_path, RULE | {"match": '{job="x"}'})) as http:
        event = {"text": "deploy", "match": 'cpu{pod="0"}', "time": start - 60}
        http.post("/v1/events", json=event).raise_for_status()
        for number, times, values in reversed([*scrapes(start, 0, 12)]):
            post(http, ids[number], times, values)
        [one] = incidents(http)
        assert (one["stream"], one["peers"], one["event"]["text"]) == (ids[0], 5, "deploy")
        assert sorted(stream_ids(http)) == sorted(ids)
        twins = scraped(http, "colonnade_stream_incident_open", "/metrics/scores", pod="0")
        assert {each.labels.get("stream"): each.value for each in twins} == {ids[0]: 1, None: 0}
        window = {"match": 'cpu{job="x",pod="0"}', "duration": "1h"}
        http.post("/v1/maintenance", json=window).raise_for_status()
        eventually(lambda: incidents(http)[0]["muted"])


def test_counters_and_late_points_are_compared_and_charted(tmp_path, hook):
    rules = rules_file(tmp_path, RULE, notify=[{"alertmanager": hook.url}])
    start = minutes_ago(12)
    with serving(tmp_path, rules=rules) as http:
        counters = []
        for number, times, rates in scrapes(start, 0, 12):
            labels = {"__name__": "calls_total", "pod": str(number)}
            samples = zip(1000 * times, 15 * rates.cumsum(), strict=True)
            counters.append(series(labels, *samples))
        write(http, *counters).raise_for_status()
        [one] = incidents(http)
        assert (one["stream"], one["reason"], one["peers"]) == (pod(0, "calls_total"), "peer", 5)
        assert one["summary"].endswith("unlike its 4 peers, 30 where about 10.3 was expected")
        [alert] = eventually(lambda: hook.bodies)[0]
        assert (alert["labels"]["alertname"], alert["labels"]["pod"]) == ("ColonnadePeer", "0")
        assert scraped(http, "colonnade_stream_incident_open", "/metrics/scores", pod="0")[0].value
        assert http.get(path_of(one["stream"])).json()["incident"] == one["id"]

        route = f"{path_of(one['stream'])}/peers"
        chart = http.get(route, params={"start": start + 120, "points": 4}).json()
        assert (chart["across"], chart["count"], len(chart["points"])) == (["pod"], 5, 4)
        assert chart["peers"] == [pod(number, "calls_total") for number in range(1, 5)]
        wanted = {"value": 30, "median": 10.3, "lower": 10.3 / 1.5, "upper": 15.45, "count": 5}
        assert {name: chart["points"][0][name] for name in wanted} == pytest.approx(wanted)
        assert len(http.get(route).json()["points"]) == 12
        assert http.get(route, params={"start": start + 9999}).json()["points"] == []
        post(http, "load", [start], [1])
        problem(http.get("/v1/streams/load/peers"), 404, "no_peers")
        problem(http.get(route, params={"start": start, "end": start}), 422, "invalid")

        feedback = f"/v1/incidents/{one['id']}/feedback"
        assert http.post(feedback, json={"expected": True}).json()["resolution"] == "expected"
        assert http.delete(feedback).json()["feedback"] is None

        send(http, start, 5, 12, bad=1)
        send(http, start, -90, -70)
        send(http, start, -200, -180)
        late = [(one["reason"], one["notified"]) for one in incidents(http, stream=pod(0))]
        assert late == [("peer", False)] * 2


def test_a_peer_incident_survives_kills_and_a_backup_and_is_told_once(tmp_path, hook):
    rules = rules_file(tmp_path, RULE, notify=[{"webhook": hook.url}], backfill_age="2h")
    start = minutes_ago(40)
    with Server(tmp_path / "first", "--rules", str(rules), "--max-streams", "8") as server:
        send(server.http, start, 0, 6)
        server.kill()  # While the evidence is still gathering.
        server.start()
        send(server.http, start, 6, 10)
        [opened] = incidents(server.http)
        sent = partial(scraped, server.http, "colonnade_notifications_total", outcome="sent")
        eventually(lambda: any(sample.value for sample in sent()))
        (tmp_path / "backup").write_bytes(server.http.get("/v1/backup").content)
        send(server.http, start, 10, 15)
        server.kill()
    archive.restore(tmp_path / "backup", tmp_path / "data")
    for folder, first in ((tmp_path / "first", 15), (tmp_path, 10)):
        with serving(folder, rules=rules) as http:
            send(http, start, first, 20)
            send(http, start, 20, 35, bad=1)
            [one] = incidents(http)
            assert (one["id"], one["started"]) == (opened["id"], opened["started"])
            assert one["resolution"] == "recovered"
            eventually(lambda: len(hook.incidents()) >= (2 if first == 15 else 3))  # noqa: B023
    assert [one["status"] for one in hook.incidents()] == ["open", "resolved", "resolved"]
