"""Settings, resets, snapshots and ids."""

import pytest

from colonnade import Detector
from colonnade.service.live import replay
from support.fleet import history, path_of, post, stream_ids
from support.server import serving
from support.streams import detected, problem, scores_of, signal

TIMES, VALUES = signal(900)
ODD_IDS = [
    "../x",
    'a/b{c="d"}',
    "温度",
    "%2F",
    "a/points",
    "?q=1#&",
    "'; DROP TABLE streams;--",
    " ",
]


@pytest.mark.parametrize("stretch", [75, 110, replay.STRETCH])
def test_the_log_replays_resets_and_settings_in_their_places(tmp_path, monkeypatch, stretch):
    monkeypatch.setattr(replay, "STRETCH", stretch)
    detector = Detector(device="cpu", seed=7)
    steps = [{"learning": False}, None, {"learning": True, "sensitivity": "high"}, None, {}, {}]
    for number, change in enumerate(steps):
        part = slice(150 * number, 150 * (number + 1))
        with serving(tmp_path) as http:
            assert http.put("/v1/streams/a", json={"seed": 7}).status_code == 200 + (number == 0)
            expected = detected(TIMES[part], VALUES[part], detector)
            assert scores_of(post(http, "a", TIMES[part], VALUES[part])) == expected
            if number == 2:
                http.portal.call(http.app.state.core.upkeep.save, ["a"])
            if change is None:
                detector.reset()
                http.post("/v1/streams/a/reset").raise_for_status()
            else:
                detector.configure(**change)
                assert http.put("/v1/streams/a", json=change).json()["points_seen"] == part.stop


def test_logs_of_unlike_lengths_replay_together(tmp_path, monkeypatch):
    monkeypatch.setattr(replay, "STRETCH", 64)
    resets_and_ends = {"a": (64, 300), "b": (10, 20), "c": (128, 128), "d": (0, 65)}
    with serving(tmp_path) as http:
        for stream, (reset, end) in resets_and_ends.items():
            http.put(path_of(stream), json={}).raise_for_status()
            post(http, stream, TIMES[:reset], VALUES[:reset])
            http.post(f"{path_of(stream)}/reset").raise_for_status()
            post(http, stream, TIMES[reset:end], VALUES[reset:end])
    with serving(tmp_path) as http:
        for stream, (reset, end) in resets_and_ends.items():
            detector = Detector(device="cpu")
            detector.score(VALUES[:reset], TIMES[:reset])
            detector.reset()
            expected = detected(TIMES[reset:], VALUES[reset:], detector)[end - reset :]
            assert scores_of(post(http, stream, TIMES[end:], VALUES[end:])) == expected


@pytest.mark.parametrize(
    ("change", "status", "code"),
    [
        ({"sensitivty": "low"}, 422, "invalid"),
        ({"foo": 2}, 422, "invalid"),
        ({"hold_off": "soon"}, 422, "invalid"),
        ({"seed": 1}, 409, "fixed_setting"),
    ],
)
def test_a_bad_setting_is_refused_by_name(http, change, status, code):
    before = http.put("/v1/streams/a", json={}).json()
    refusal = problem(http.put("/v1/streams/a", json={"mute": True} | change), status, code)
    assert refusal["field"] in change
    assert http.get("/v1/streams/a").json() == before


def test_a_stream_keeps_its_settings_when_the_defaults_change(tmp_path):
    with serving(tmp_path, models=("default",)) as http:
        post(http, "a", TIMES[:50], VALUES[:50])
        problem(http.put("/v1/streams/b", json={"model": "classic"}), 409, "model_not_served")
    with serving(tmp_path, models=("classic",), max_streams=1) as http:
        refused = http.post("/v1/streams/a/points", json={"points": [{"value": 1}]})
        assert "--models" in problem(refused, 409, "model_not_served")["detail"]
        assert http.get("/v1/streams/a").json()["settings"]["model"] == "default"


@pytest.mark.parametrize(
    ("setting", "step", "share"),
    [(None, 60, 0.07), (None, 86_400, 0.5), (28, 60, 0.25), ("70m", 60, 0.1)],
)
def test_progress_follows_the_warm_up_setting_and_the_cadence(http, setting, step, share):
    name = f"warming {setting} {step}"
    http.put(f"/v1/streams/{name}", json={"warm_up": setting}).raise_for_status()
    points = [{"timestamp": 1_700_000_000 + step * row, "value": row % 3} for row in range(7)]
    http.post(f"/v1/streams/{name}/points", json={"points": points}).raise_for_status()
    assert http.get(f"/v1/streams/{name}").json()["warm_up"] == share


def test_points_that_teach_nothing_do_not_finish_the_warm_up(http):
    http.put("/v1/streams/a", json={"learning": False})
    assert post(http, "a", TIMES[:200], VALUES[:200])[-1]["status"] == "warming_up"
    assert http.get("/v1/streams/a").json()["warm_up"] < 1


def test_a_lone_column_feeds_the_field_of_its_name(http):
    http.put("/v1/streams/a", json={"fields": ["cpu"]})
    reply = http.post("/v1/streams/a/points", content=b"time,cpu\n2026-01-01T00:00:00Z,1.5\n")
    assert reply.json()["results"][0]["status"] == "warming_up"
    assert history(http, "a")[0]["value"] == {"cpu": 1.5}


def test_a_deleted_stream_starts_afresh(http):
    first = post(http, "a", TIMES, VALUES)
    assert http.delete("/v1/streams/a").status_code == 204
    problem(http.delete("/v1/streams/a"), 404, "no_such_stream")
    assert http.get("/v1/anomalies").json()["anomalies"] == []
    assert post(http, "a", TIMES[:10], VALUES[:10]) == first[:10]
    assert len(history(http, "a")) == 10


def test_snapshots_move_between_streams_and_detectors(tmp_path):
    expected, saved = detected(TIMES, VALUES), tmp_path / "saved"
    with serving(tmp_path) as http:
        post(http, "a", TIMES[:400], VALUES[:400])
        saved.write_bytes(http.get("/v1/streams/a/snapshot").content)
        assert http.put("/v1/streams/copy/snapshot", content=saved.read_bytes()).status_code == 201
        detector = Detector.load(saved, device="cpu")
        assert detected(TIMES[400:600], VALUES[400:600], detector) == expected[400:600]
        detector.save(saved)
        assert http.put("/v1/streams/a/snapshot", content=saved.read_bytes()).status_code == 200
    with serving(tmp_path) as http:
        results = post(http, "copy", TIMES[399:], VALUES[399:])
        assert results[0]["status"] == "duplicate"
        assert scores_of(results[1:]) == expected[400:]
        assert scores_of(post(http, "a", TIMES[600:], VALUES[600:])) == expected[600:]
        assert [each["points_seen"] for each in http.get("/v1/streams").json()["streams"]] == [
            900
        ] * 2


def test_a_bad_snapshot_leaves_the_stream_alone(http, tmp_path):
    post(http, "a", TIMES[:100], VALUES[:100])
    sound = http.get("/v1/streams/a/snapshot").content
    flipped = bytearray(sound)
    flipped[len(sound) // 2] ^= 1
    newer = sound.replace(b'"format_version":3', b'"format_version":9')
    for data, cause in (
        (b"", "not a Colonnade snapshot"),
        (sound[:-9], "cut short"),
        (bytes(flipped), "checksum"),
        (newer, "newer release"),
    ):
        refusal = problem(http.put("/v1/streams/a/snapshot", content=data), 422, "invalid")
        assert cause in refusal["detail"]
    assert http.get("/v1/streams/a/snapshot").content == sound


def test_odd_ids_stay_plain_text(tmp_path):
    with serving(tmp_path) as http:
        for seed, stream in enumerate(ODD_IDS):
            post(http, stream, *signal(400, seed))
        http.portal.call(http.app.state.core.upkeep.save, ODD_IDS)
        assert not any(stream in http.get("/metrics").text for stream in ODD_IDS[:4])
    assert [path.name for path in tmp_path.iterdir()] == ["data"]
    with serving(tmp_path) as http:
        assert stream_ids(http) == sorted(ODD_IDS)
        for seed, stream in enumerate(ODD_IDS):
            assert http.get(path_of(stream)).json()["id"] == stream
            assert history(http, stream)[0]["value"] == signal(1, seed)[1][0]
            found = http.get("/v1/anomalies", params={"stream": stream}).json()["anomalies"]
            assert {each["stream"] for each in found} == {stream}


@pytest.mark.parametrize("encoded", ["a%0Ab", "a%00", "%FF", "%2E%2E", "x" * 2049, "温" * 683])
def test_an_id_that_cannot_be_text_is_refused(http, encoded):
    refusal = problem(http.put(f"/v1/streams/{encoded}", json={}), 422, "invalid")
    assert refusal["field"] == "stream"


def test_whatever_snapshot_a_server_exports_it_takes_back(tmp_path):
    point = {"value": {f"f{number}": number for number in range(40)}}
    with serving(tmp_path, max_body_bytes=100_000) as http:
        http.post("/v1/streams/wide/points", json={"points": [point] * 3}).raise_for_status()
        wide = http.get("/v1/streams/wide/snapshot").content
        assert len(wide) > 8 * 100_000
        for _ in range(2):
            http.put("/v1/streams/copy/snapshot", content=wide).raise_for_status()
        assert http.get("/v1/streams/copy/snapshot").content == wide
        problem(http.put("/v1/streams/copy/snapshot", content=bytes(100_001)), 413, "too_large")
        problem(http.put("/v1/streams/copy/snapshot", content=wide[:-1]), 422, "invalid")
