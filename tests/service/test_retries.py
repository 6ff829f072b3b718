"""A point that comes twice, or from the future, teaches nothing, and never fails its batch."""

import time
from concurrent.futures import ThreadPoolExecutor

import orjson
import pytest

from colonnade import Detector
from colonnade.service.live import submission
from colonnade.service.live.ids import Ids
from support.fleet import history, post
from support.server import serving
from support.streams import detected, metric, problem, scores_of, signal

TIMES, VALUES = signal(400)
UNTIMED = {"points": [{"value": value} for value in VALUES[:5].tolist()]}


def statuses(results):
    return [each["status"] for each in results]


def seen(http, stream="a"):
    return http.get(f"/v1/streams/{stream}").json()["points_seen"]


def test_duplicates_get_their_stored_scores_from_memory_and_from_disk(http):
    expected = detected(TIMES, VALUES)
    post(http, "a", TIMES[:200], VALUES[:200])
    http.portal.call(http.app.state.core.upkeep.compact)
    post(http, "a", TIMES[200:350], VALUES[200:350])
    again = post(http, "a", TIMES, [*-VALUES[:350], *VALUES[350:]])
    assert statuses(again) == ["duplicate"] * 350 + ["ok"] * 50
    assert scores_of(again) == expected == scores_of(history(http, "a"))


def test_each_kind_of_stray_point_is_named_and_counted(http):
    strays = ("duplicate", "out_of_order", "future")
    before = [metric(http, "points_total", status=status) for status in strays]
    post(http, "a", [100], [0])
    times = [100, 50, time.time() + 660, time.time() * 1000, 200, time.time() + 540]
    results = post(http, "a", times, range(1, 7))
    assert statuses(results) == [*strays, "future", "warming_up", "warming_up"]
    assert scores_of(results)[2:4] == [(None, None, False)] * 2
    late, *others = scores_of(history(http, "a"))
    assert [others[0], late] == scores_of(results)[:2]
    assert others == detected([100, 200, times[-1]], [0, 5, 6])
    after = [metric(http, "points_total", status=status) for status in strays]
    assert [new - old for new, old in zip(after, before, strict=True)] == [1, 1, 2]


def test_points_from_the_future_create_no_stream(http):
    assert statuses(post(http, "a", [time.time() * 1000], [1])) == ["future"]
    problem(http.get("/v1/streams/a"), 404, "no_such_stream")


def test_a_stream_can_accept_repeated_timestamps(http):
    http.put("/v1/streams/a", json={"repeated_timestamps": True})
    results = post(http, "a", [5, 5], [1, 2]) + post(http, "a", [5, 4, 4], [3, 4, 5])
    assert statuses(results) == ["warming_up"] * 3 + ["out_of_order", "duplicate"]
    assert scores_of(results[:3]) == detected([5, 5, 5], [1, 2, 3])


def test_a_key_makes_points_without_timestamps_safe_across_a_restart(tmp_path):
    request = {"json": UNTIMED, "headers": {"Idempotency-Key": "k"}}
    with serving(tmp_path) as http, ThreadPoolExecutor(4) as senders:
        sends = [senders.submit(http.post, "/v1/streams/a/points", **request) for _ in range(4)]
        (first,) = {send.result().raise_for_status().text for send in sends}
    with serving(tmp_path) as http:
        assert http.post("/v1/streams/a/points", **request).text == first
        assert seen(http) == 5
        problem(http.post("/v1/streams/b/points", **request), 422, "idempotency_key_reused")


def test_a_retry_repeats_every_status_of_the_first_reply(http):
    post(http, "a", [10], [1])
    columns = {
        "stream": ["a", "b", "a", "a", "b", "a"],
        "timestamp": [10, 10, 5, 20, 1e12, 30],
        "value": [1, 2, 3, None, 5, {"x": 6}],
    }
    first, second = (
        http.post("/v1/points", json=columns, headers={"Idempotency-Key": "mixed"}).json()
        for _ in range(2)
    )
    assert first == second
    assert len(set(first["status"])) == 5


def test_a_key_covers_resets_settings_and_deletions(http):
    def send(method, path, **more):
        headers = {"Idempotency-Key": method}
        http.request(method, f"/v1/streams/a{path}", headers=headers, **more).raise_for_status()

    detector = Detector(device="cpu")
    post(http, "a", TIMES[:100], VALUES[:100])
    detected(TIMES[:100], VALUES[:100], detector)
    detector.reset()
    for part in (slice(100, 300), slice(300, 400)):
        send("POST", "/reset")
        expected = detected(TIMES[part], VALUES[part], detector)
        assert scores_of(post(http, "a", TIMES[part], VALUES[part])) == expected

    send("PUT", "", json={"mute": True})
    http.put("/v1/streams/a", json={"mute": False})
    send("PUT", "", json={"mute": True})
    assert http.get("/v1/streams/a").json()["settings"]["mute"] is False

    send("DELETE", "")
    post(http, "a", [1], [1])
    send("DELETE", "")
    assert seen(http) == 1


def test_a_refused_request_does_not_use_up_its_key(http):
    headers = {"Idempotency-Key": "refused"}
    bad = {"stream": ["a", ""], "value": [1, 2]}
    problem(http.post("/v1/points", json=bad, headers=headers), 422, "invalid")
    http.post("/v1/streams/a/points", json=UNTIMED, headers=headers).raise_for_status()
    assert seen(http) == 5


@pytest.mark.parametrize("ids", [[], ["a"], ['x{a="\\"}', "é", ","]])
@pytest.mark.parametrize("names", [(), ("b", 'c",')])
def test_a_fingerprint_is_of_the_text_that_releases_hashed(ids, names):
    assert submission._json_list(Ids.of(ids), names) == orjson.dumps([*ids, *names])
