"""Paging, and the limits on history."""

import pytest

from support.fleet import history, post
from support.server import eventually, serving
from support.streams import START, detected, metric, problem, scores_of, signal

TIMES, VALUES = signal(6000)


def pages(http, path, items, place="cursor", **query):
    found = []
    while True:
        page = http.get(path, params=query).raise_for_status().json()
        assert len(page[items]) <= query["limit"]
        found += page[items]
        if page[f"next_{place}"] is None:
            return found
        query[place] = page[f"next_{place}"]


@pytest.mark.parametrize("order", ["asc", "desc"])
def test_scores_page_across_segments_and_the_tail(http, order):
    http.put("/v1/streams/a", json={"repeated_timestamps": True})
    times = START + (TIMES - START) // 180 * 60  # Three points share each, also across pages.
    post(http, "a", times[:5000], VALUES[:5000])
    post(http, "other", times[:10], VALUES[:10])
    http.portal.call(http.app.state.core.upkeep.compact)
    post(http, "a", times[5000:], VALUES[5000:])
    query = {"order": order, "limit": 500, "start": int(times[300]), "end": int(times[5700])}
    values = [each["value"] for each in pages(http, "/v1/streams/a/scores", "results", **query)]
    assert values == VALUES[300:5700].tolist()[:: 1 if order == "asc" else -1]


@pytest.mark.parametrize("order", ["asc", "desc"])
def test_anomalies_page_across_streams(http, order):
    raised = [
        (each["timestamp"], stream)
        for stream in "abc"
        for each in post(http, stream, TIMES[:900], VALUES[:900])
        if each["is_anomaly"]
    ]
    found = pages(http, "/v1/anomalies", "anomalies", order=order, limit=2)
    assert len(raised) >= 3
    assert [(a["timestamp"], a["stream"]) for a in found] == sorted(raised, reverse=order == "desc")


def test_streams_page_and_filter(http):
    ids = [f"Host-{number}" for number in range(7)]
    http.post("/v1/points", json={"stream": ids, "timestamp": [*range(7)], "value": [1] * 7})

    def listed(**query):
        return [s["id"] for s in pages(http, "/v1/streams", "streams", "offset", limit=3, **query)]

    assert listed() == ids
    assert listed(start=2, end=5) == ids[2:5]
    assert listed(search="host-6") == ids[6:]


def test_a_query_is_checked_and_may_hold_a_bare_plus(http):
    post(http, "a", [0, 3600], [1, 2])
    found = http.get("/v1/streams/a/scores?start=1970-01-01T02:00:00+01:00").json()["results"]
    assert [each["value"] for each in found] == [2]
    for query in ("from=5", "start=noon", "limit=0", "cursor=x"):
        refusal = problem(http.get(f"/v1/streams/a/scores?{query}"), 422, "invalid")
        assert query.partition("=")[0] in refusal["field"]


def test_the_byte_limit_drops_only_what_a_snapshot_covers(tmp_path):
    limits = {"history_bytes": 30_000, "snapshot_points": 10**6}
    with serving(tmp_path, **limits) as http:
        for first in range(0, 5000, 1000):
            post(http, "a", TIMES[first : first + 1000], VALUES[first : first + 1000])
            eventually(lambda: not http.app.state.core.store.tails[-1].batches)
            if first == 1000:
                http.portal.call(http.app.state.core.upkeep.save, ["a"])
        eventually(lambda: len(history(http, "a")) == 3000)
        assert post(http, "a", TIMES[:1], VALUES[:1])[0]["status"] == "out_of_order"
    with serving(tmp_path, **limits) as http:
        results = post(http, "a", TIMES[5000:], VALUES[5000:])
        assert scores_of(results) == detected(TIMES, VALUES)[5000:]
        assert metric(http, "replayed_points_total") == 3001


def test_the_age_limit_takes_the_snapshot_that_it_needs(tmp_path, monkeypatch):
    monkeypatch.setattr("colonnade.service.live.registry.BRIEF_POINTS", 400)
    with serving(tmp_path, history_age=0.4) as http:
        post(http, "a", TIMES[:400], VALUES[:400])
        eventually(lambda: not history(http, "a"))
        eventually(lambda: not http.get("/v1/anomalies").json()["anomalies"])
        eventually(lambda: metric(http, "history_bytes") == 0)
    with serving(tmp_path) as http:
        results = post(http, "a", TIMES[400:800], VALUES[400:800])
        assert scores_of(results) == detected(TIMES[:800], VALUES[:800])[400:]


def test_snapshots_keep_replay_short_and_replace_one_another(tmp_path):
    with serving(tmp_path, snapshot_points=200) as http:
        for first in (0, 500):
            post(http, "a", TIMES[first : first + 500], VALUES[first : first + 500])
            eventually(lambda: metric(http, "replay_points") == 0)
        eventually(lambda: len(list((tmp_path / "data/snapshots").iterdir())) == 1)
        assert metric(http, "snapshots_total") == 2
