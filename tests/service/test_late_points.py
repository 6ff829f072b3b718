"""A point that comes after newer ones is kept in its place, and judged as it would have been."""

import time

import numpy as np
import pytest

from colonnade.service.bench.late import faults
from colonnade.service.live import shadows
from support.fleet import colonnade, history, incidents, post
from support.server import Server, serving
from support.streams import ARROW, START, arrow_body, detected, problem, scores_of

PAST, LIVE = 1200, 720
ROWS = np.arange(PAST, PAST + LIVE)
TIMES = START + 10 * np.arange(PAST + LIVE)
FAULTS = [(PAST + 61, 1), (PAST + 330, 12), (PAST + 640, 1)]


def generated(seed=0, faults=FAULTS):
    """By kind of stream."""
    random, count = np.random.default_rng(seed), len(TIMES)
    jumps = np.zeros(count)
    for start, length in faults:
        jumps[start : start + length] = 1
    return {
        "level": 100 + random.normal(0, 1, count) + 25 * jumps,
        "wave": 50 + 20 * np.sin(TIMES / 2000) + random.normal(0, 0.5, count) - 15 * jumps,
        "skewed": 100 * random.lognormal(0, 0.4, count) + 2500 * jumps,
        "counter": np.cumsum(random.normal(100, 5, count) + 400 * jumps),
    }


LEVEL, CALM = generated()["level"], generated(faults=[])["level"]


def send(http, streams, *requests):
    """Each request has these rows of every stream."""
    for rows in requests:
        columns = {
            "stream": [name for name in streams for _ in rows],
            "timestamp": TIMES[rows].tolist() * len(streams),
            "value": [value for values in streams.values() for value in values[rows].tolist()],
        }
        http.post("/v1/points", json=columns).raise_for_status()


def around(first, stop, end=PAST + LIVE):
    """All but these rows, and then these."""
    return np.r_[:first, stop:end], np.arange(first, stop)


def alerts(results):
    return [row for row, each in enumerate(results) if each["is_anomaly"] and row >= PAST]


def statuses(results):
    return [each["status"] for each in results]


OUTAGE = around(PAST + 20, PAST + LIVE - 20)


def test_every_point_is_kept_and_the_same_faults_are_found(tmp_path):
    """`colonnade bench late`, cut short: 15 kinds of stream in each order, with a fault each."""
    with serving(tmp_path, max_streams=128) as http:
        tallies = http.portal.call(faults.compare, http.app.state.core, [0], [60], 1)
    assert tallies["in order"].found >= 14
    for name, tally in tallies.items():
        assert (tally.late > 0) == (name not in ("in order", "shuffled request"))
        assert tally.lost == 0 and tally.missed.total() <= 1 and tally.false.total() <= 2, name


def test_a_late_stretch_is_judged_by_the_model_and_the_schedule(http):
    rows = np.arange(3000)
    times, loop = START + 60 * rows, np.array([10.0, 50, 20, 70, 40, 90, 30, 60])[rows % 8]
    job = np.random.default_rng(0).normal(10, 0.5, len(rows)) + 40 * (rows % 60 == 0)
    loop[2800:2808], job[2820] = loop[2800:2808][::-1].copy(), 10
    for name, values in (("loop", loop), ("job", job)):
        for part in around(2500, 2950, 3000):
            post(http, name, times[part], values[part])
        [alert] = [each for each in history(http, name)[2000:] if each["is_anomaly"]]
        in_order = post(http, f"{name} in order", times, values)[2000:]
        [due] = [each for each in in_order if each["is_anomaly"]]
        assert (alert["timestamp"], alert["status"]) == (due["timestamp"], "out_of_order")


def test_streams_that_outnumber_the_shadows_take_turns(tmp_path, monkeypatch):
    room = 2.5 * shadows._bytes_of("small") / shadows._SHARE_OF_FREE
    monkeypatch.setattr(shadows, "free_bytes", lambda _: room)
    streams = generated()
    with serving(tmp_path) as http:  # A server sizes its shadows once.
        send(http, streams, OUTAGE[0], *np.split(OUTAGE[1], 8))
        for name in streams:
            assert alerts(history(http, name)) == [start for start, _ in FAULTS]


def test_a_change_of_settings_reaches_the_next_late_point(http):
    send(http, {"a": LEVEL}, OUTAGE[0], OUTAGE[1][:200])
    http.put("/v1/streams/a", json={"direction": "down"}).raise_for_status()
    send(http, {"a": LEVEL}, OUTAGE[1][200:])
    assert alerts(history(http, "a")) == [PAST + 61]


def test_a_request_is_scored_in_order_of_time_in_any_form(http):
    order = np.random.default_rng(0).permutation(300)
    times, values, expected = TIMES[order], LEVEL[order], detected(TIMES[:300], LEVEL[:300])
    assert scores_of(post(http, "json", times, values)) == [expected[row] for row in order]
    text = "time,value\n" + "".join(f"{t},{v}\n" for t, v in zip(times, values, strict=True))
    http.post("/v1/streams/csv/points", content=text).raise_for_status()
    body = arrow_body({"timestamp": times, "value": values})
    http.post("/v1/streams/arrow/points", content=body, headers=ARROW).raise_for_status()
    assert scores_of(history(http, "csv")) == scores_of(history(http, "arrow")) == expected


def test_late_points_change_no_other_score_and_batches_change_none_of_theirs(http):
    others, late = around(PAST + 310, PAST + 360, PAST + 400)
    streams = generated()
    send(http, streams, others, late, ROWS[400:])
    singly = {f"{name} singly": values for name, values in streams.items()}
    send(http, singly, others, *np.split(late[:25], 25))
    http.portal.call(http.app.state.core.upkeep.compact)
    send(http, singly, np.r_[ROWS[400:], late[25:]])
    for name in streams:
        assert history(http, name) == history(http, f"{name} singly")
    taught = np.r_[others, ROWS[400:]]
    scores = scores_of(history(http, "level"))
    assert [scores[row] for row in taught] == detected(TIMES[taught], LEVEL[taught])


def test_a_late_point_is_judged_against_its_own_time(http):
    values = generated(faults=[])["wave"]
    http.put("/v1/streams/a", json={"sensitivity": "paging"})
    send(http, {"a": values}, np.delete(np.arange(len(TIMES)), [700, 1000]))
    before = http.get("/v1/streams/a").json()
    healthy, wrong = post(http, "a", TIMES[[700, 1000]], [values[700], values[-1] + 25])
    assert healthy["lower"] < values[700] < healthy["upper"] and healthy["anomaly_score"] < 0.3
    assert wrong["is_anomaly"] and wrong["expected"] == pytest.approx(values[1000], abs=2)
    after = http.get("/v1/streams/a").json()
    for name in ("last_timestamp", "last_value", "last_score", "points_seen", "status"):
        assert after[name] == before[name]
    [listed] = http.get("/v1/anomalies", params={"end": int(TIMES[1001])}).json()["anomalies"][:1]
    assert (listed["timestamp"], listed["status"]) == (wrong["timestamp"], "out_of_order")


def test_a_late_point_that_is_sent_again_is_a_duplicate(http):
    send(http, {"a": LEVEL}, around(500, 502)[0])
    points = [{"timestamp": int(TIMES[row]), "value": 150.0} for row in (501, 500, 500, 499)]
    request = {"json": {"points": [{"value": 1.0}, *points]}, "headers": {"Idempotency-Key": "k"}}
    first, retried = (http.post("/v1/streams/a/points", **request).json() for _ in range(2))
    assert first == retried
    assert statuses(first["results"]) == ["ok", *["out_of_order"] * 2, *["duplicate"] * 2]
    http.portal.call(http.app.state.core.upkeep.compact)
    again = post(http, "a", TIMES[[501, 500]], [0, 0])
    assert statuses(again) == ["duplicate"] * 2
    assert scores_of(again) == scores_of(first["results"][1:3])
    assert len(history(http, "a")) == len(TIMES) + 1


def test_pages_charts_and_suspects_have_them_in_their_place(http):
    others, late = around(PAST + 300, PAST + 400)
    send(http, {"a": LEVEL, "b": CALM}, others[200:], late, others[:200])
    for order, step in (("asc", 1), ("desc", -1)):
        query, values = {"order": order, "limit": 700}, []
        while query.get("cursor", "") is not None:
            page = http.get("/v1/streams/a/scores", params=query).json()
            values += [each["value"] for each in page["results"]]
            query["cursor"] = page["next_cursor"]
        assert values == LEVEL[::step].tolist()
    chart = http.get("/dashboard/chart", params={"stream": "a"}).json()["chart"]
    assert chart["x"] == TIMES.tolist() and TIMES[PAST + 330] in [a["x"] for a in chart["alerts"]]
    span = {"start": int(TIMES[PAST + 320]), "end": int(TIMES[PAST + 420])}
    suspect = http.get("/v1/suspects", params=span).json()["suspects"][0]
    assert (suspect["stream"], round(suspect["usual"])) == ("a", 100) and suspect["value"] > 120


@pytest.mark.parametrize(
    ("settings", "raised"),
    [
        ({}, [61, 330, 640]),
        ({"direction": "down"}, []),
        ({"min_change": 40}, []),
        ({"min_change": "10%"}, [61, 330, 640]),
        ({"sensitivity": 0.95}, []),
        ({"min_duration": 3}, [332]),
        ({"min_duration": "1m"}, [336]),
        ({"hold_off": "48m"}, [61, 640]),
        ({"sensitivity": 0.79, "min_change": 1, "known_range": [0, 110]}, [61, 330, 640]),
    ],
)
def test_they_follow_the_settings(http, settings, raised):
    http.put("/v1/streams/a", json=settings).raise_for_status()
    send(http, {"a": LEVEL}, *OUTAGE)
    assert [row - PAST for row in alerts(history(http, "a"))] == raised


def test_a_daily_job_is_expected_only_at_its_time(http):
    values = np.random.default_rng(0).normal(100, 1, 2304) + 40 * (np.arange(2304) % 288 == 5)
    times = START + 300 * np.arange(2304)
    late = [7 * 288 + 5, 7 * 288 + 100]
    post(http, "a", np.delete(times, late), np.delete(values, late))
    on_time, at_another = post(http, "a", times[late], values[late[:1] * 2])
    assert not on_time["is_anomaly"] and at_another["is_anomaly"]


def test_a_raw_counter_may_restart_but_not_stall(http):
    steps = np.random.default_rng(0).normal(100, 5, len(TIMES))
    steps[PAST + 400 : PAST + 460] = 0
    values = np.cumsum(steps)
    values[PAST + 100 :] -= values[PAST + 99]
    send(http, {"a": values}, *OUTAGE)
    assert [row - PAST for row in alerts(history(http, "a")) if row < PAST + 700] == [400]


def test_fields_and_labels_are_judged_each_on_its_own(http):
    streams, rows = generated(faults=[]), np.arange(400)
    values = [
        {"x": streams["level"][row], "y": streams["wave"][row], "code": "ab"[row % 2]}
        for row in rows
    ]
    http.put("/v1/streams/a", json={"hold_off": 10})
    values[250]["y"] += 30
    values[300]["code"], values[350]["x"] = "c", None
    for part in around(240, 360, 400):
        points = [{"timestamp": int(TIMES[row]), "value": values[row]} for row in part]
        results = http.post("/v1/streams/a/points", json={"points": points}).json()["results"]
    raised = {row: each["contributions"] for row, each in enumerate(results) if each["is_anomaly"]}
    assert {row: max(own, key=own.get) for row, own in raised.items()} == {10: "y", 60: "code"}
    assert results[10]["expected"] == pytest.approx(streams["wave"][250], abs=2)
    points = [
        {"timestamp": START - part, "value": {f"{part}.{n}": 1 for n in range(600)}}
        for part in (1, 2)
    ]
    refused = http.post("/v1/streams/a/points", json={"points": points})
    assert "1,024 fields" in problem(refused, 422, "invalid")["detail"]


@pytest.mark.parametrize("clock", ["ours", "its own"])
def test_an_early_timestamp_blocks_nothing(http, clock):
    times = TIMES[:700] + (int(time.time()) - TIMES[600]) * (clock == "ours")
    early = times[599] + 545
    values = CALM[:700] + 30 * (np.arange(700) == 630)
    post(http, "a", times[:600], values[:600])
    post(http, "a", [early] + [early + 1] * (clock == "ours"), [100.0] * (1 + (clock == "ours")))
    parts = np.split(np.arange(600, 658), [1, 2, 20, 40])
    results = [each for part in parts for each in post(http, "a", times[part], values[part])]
    assert set(statuses(results)) == {"ok"} and results[30]["is_anomaly"]
    assert statuses(post(http, "a", [early, times[650] + 1], [0, 100])) == [
        "duplicate",
        "out_of_order",
    ]


def test_a_backfill_after_live_data_is_learned_by_relearn(http):
    send(http, {"a": LEVEL}, ROWS[:5], np.arange(600, PAST), np.arange(600))
    assert not any(each["is_anomaly"] for each in history(http, "a"))
    http.post("/v1/streams/a/relearn").raise_for_status()
    results = post(http, "a", TIMES[ROWS[5:]], LEVEL[ROWS[5:]])
    assert scores_of(results) == detected(TIMES, LEVEL)[PAST + 5 :]


def test_they_survive_a_kill_a_backup_and_a_replay(tmp_path):
    streams, late = generated(), np.split(OUTAGE[1], 5)

    def stored(http):
        return [history(http, name) for name in streams], incidents(http)

    with serving(tmp_path / "steady") as http:
        send(http, streams, OUTAGE[0], late[4], late[3], late[1], late[0])
        expected = stored(http)
        send(http, streams, late[2])
        whole = stored(http)
    with Server(tmp_path / "killed") as server:
        send(server.http, streams, OUTAGE[0], late[4], late[3])
        server.kill()
    with serving(tmp_path / "killed") as http:
        send(http, streams, late[3], late[1], late[0])
        assert stored(http) == expected
        (tmp_path / "backup").write_bytes(http.get("/v1/backup").raise_for_status().content)
    assert not colonnade("restore", tmp_path / "backup", "--data-dir", tmp_path / "data").exit_code
    with serving(tmp_path) as http:
        assert stored(http) == expected
        # The steady server's shadows went on from where they were, and these are made again.
        send(http, streams, late[2])
        for ours, theirs in zip(stored(http)[0], whole[0], strict=True):
            assert alerts(ours) == alerts(theirs) == [start for start, _ in FAULTS]
            assert [one["ongoing"] for one in ours] == [one["ongoing"] for one in theirs]
            scores = [[one["anomaly_score"] for one in each] for each in (ours, theirs)]
            assert scores[0] == pytest.approx(scores[1], abs=0.15)
        times, values = np.append(TIMES[OUTAGE[0]], TIMES[-1] + 10), np.append(LEVEL[OUTAGE[0]], 99)
        assert (
            scores_of(post(http, "level", times[-1:], values[-1:])) == detected(times, values)[-1:]
        )
