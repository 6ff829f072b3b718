"""Streams come and go: a full pool, unloading, expiry and rollouts."""

import numpy as np

from colonnade import Detector
from colonnade.kernels.devices import model_bytes
from colonnade.kernels.presets import PRESETS
from colonnade.service.detect.pool import state_bytes
from colonnade.service.live import placement
from colonnade.service.live.config import DAY
from colonnade.service.types import clock
from support.fleet import history, post, stream_ids
from support.remote_write import STALE, series, write
from support.server import eventually, serving
from support.streams import detected, metric, problem, scores_of, signal

POINT = {"points": [{"value": 1}]}


def tidy(http):
    """Compact, trim and expire now."""
    core = http.app.state.core

    for step in (core.upkeep.compact, core.expiry.expire, core.upkeep.trim):
        http.portal.call(step)


def test_a_full_pool_refuses_new_streams_until_one_is_idle_or_deleted(tmp_path, skip):
    with serving(tmp_path, max_streams=2) as http:
        http.post("/v1/points", json={"stream": ["a", "b"], "value": [1, 1]})
        mixed = http.post("/v1/points", json={"stream": ["a", "c"], "value": [1, 1]})
        assert "--max-streams" in problem(mixed, 409, "pool_full")["detail"]
        assert stream_ids(http) == ["a", "b"]
        assert http.get("/v1/streams/a").json()["points_seen"] == 1
        http.put("/v1/streams/c", json={}).raise_for_status()
        problem(http.post("/v1/streams/c/points", json=POINT), 409, "pool_full")
        http.delete("/v1/streams/b")
        assert http.post("/v1/streams/c/points", json=POINT).is_success
        skip(121)
        assert http.post("/v1/points", json={"stream": ["d", "e"], "value": [1, 1]}).is_success
        assert metric(http, "active_streams") == 2


def test_idle_streams_unload_and_come_back_exactly(tmp_path):
    signals = {stream: signal(600, seed) for seed, stream in enumerate("abcde")}
    results = {stream: [] for stream in signals}
    with serving(tmp_path, max_streams=2, idle_after=0, snapshot_points=10**6) as http:
        for part in (slice(0, 250), slice(250, 251), slice(251, 500), slice(500, 600)):
            for stream, (times, values) in signals.items():
                results[stream] += post(http, stream, times[part], values[part])
            assert not http.get("/v1/streams/a").json()["loaded"]
            if part.stop == 251:
                http.portal.call(http.app.state.core.upkeep.save, ["d", "e"])
        assert metric(http, "unloads_total") == 18
    for stream, own in signals.items():
        assert scores_of(results[stream]) == detected(*own)


def test_one_request_takes_more_idle_streams_than_there_are_slots(tmp_path):
    times, values = signal(40)
    streams = [f"s{number}" for number in range(60)]

    def send(some, rows):
        columns = {"timestamp": times[rows].tolist(), "value": values[rows].tolist()}
        body = {name: column * len(some) for name, column in columns.items()}
        ids = [stream for stream in some for _ in times[rows]]
        return http.post("/v1/points", json=body | {"stream": ids})

    with serving(tmp_path, max_streams=20, idle_after=0) as http:
        assert "has 60 streams" in problem(send(streams, slice(20)), 409, "pool_full")["detail"]
        for first in (0, 20, 40):
            send(streams[first : first + 20], slice(20)).raise_for_status()
        for rows in (slice(20, 30), slice(30, 40)):
            send(streams, rows).raise_for_status()
        for stream in streams[::7]:
            assert scores_of(history(http, stream)) == detected(times, values)


def test_presets_share_the_memory_and_idle_streams_give_it_up(tmp_path, skip):
    times, values = signal(60)
    large, small = (
        model_bytes(PRESETS[name], "cpu") + state_bytes(1) for name in ("default", "small")
    )
    many = [f"s{number}" for number in range(large // small + 1)]
    options = {"models": ("small", "default"), "memory_bytes": large + 2 * small}
    with serving(tmp_path, max_streams=None, **options) as http:
        http.put("/v1/streams/large", json={"model": "default"}).raise_for_status()
        first = post(http, "large", times[:30], values[:30])
        fleet = {"stream": many, "value": [1] * len(many)}
        assert "memory" in problem(http.post("/v1/points", json=fleet), 409, "pool_full")["detail"]
        skip(121)
        http.post("/v1/points", json=fleet).raise_for_status()
        assert not http.get("/v1/streams/large").json()["loaded"]
        results = first + post(http, "large", times[30:], values[30:])
        assert scores_of(results) == detected(
            times, values, Detector(device="cpu", model="default")
        )


def test_quiet_streams_expire_with_their_files(tmp_path, skip):
    with serving(tmp_path) as http:
        post(http, "quiet", *signal(50))
        http.portal.call(http.app.state.core.upkeep.save, ["quiet"])
        skip(29 * DAY)
        post(http, "recent", *signal(50))
        tidy(http)
        assert stream_ids(http) == ["quiet", "recent"]
        skip(2 * DAY)
        tidy(http)
        assert stream_ids(http) == ["recent"]
        assert metric(http, "expired_streams_total") == 1
        assert not list((tmp_path / "data/snapshots").iterdir())


def test_time_that_the_server_was_off_expires_nothing(tmp_path, skip):
    with serving(tmp_path) as http:
        post(http, "a", *signal(5))
    for stream in "bc":
        skip(90 * DAY)
        with serving(tmp_path) as http:
            skip(14 * DAY)
            post(http, stream, *signal(5))
            tidy(http)
    with serving(tmp_path) as http:
        for expected in ("abc", "bc"):
            skip(1.5 * DAY)
            tidy(http)
            assert stream_ids(http) == list(expected)


def test_an_import_counts_as_use_across_a_restart(tmp_path, skip):
    with serving(tmp_path) as http:
        post(http, "imported", *signal(5))
        post(http, "quiet", *signal(5))
        skip(29 * DAY)
        snapshot = http.get("/v1/streams/imported/snapshot").content
        http.put("/v1/streams/imported/snapshot", content=snapshot).raise_for_status()
    with serving(tmp_path) as http:
        skip(2 * DAY)
        tidy(http)
        assert stream_ids(http) == ["imported"]


def scrape(http, release, pods, samples):
    labels = [{"__name__": "load", "pod": f"{release}-{pod}"} for pod in range(pods)]
    return write(http, *(series(each, *samples) for each in labels))


def test_ten_rollouts_refuse_no_stream_and_disk_use_levels_off(tmp_path, skip):
    """As in Kubernetes, new pods report while the old ones still do."""
    pods, sizes, values = 16, [], signal(120)[1].tolist()
    with serving(tmp_path, max_streams=pods, expire_after=2.5 * DAY) as http:
        core = http.app.state.core
        for release in range(11):
            now = clock.now() // 1000
            samples = [(now + step, value) for step, value in enumerate(values)]
            scrapes = [(release - 1, samples[:1]), (release, samples[:1])]
            scrapes += [(release - 1, samples[1:2]), (release, samples[1:2])]
            scrapes += [(release - 1, [(now + 2, STALE)]), (release, samples[2:])]
            for sender, own in scrapes:
                if sender >= 0:
                    reply = scrape(http, sender, pods, own)
                    assert reply.status_code == 204, reply.text
            live = [stream for stream in stream_ids(http) if f'"{release}-' in stream]
            assert (
                core.registry.progress["position"][core.registry.find(live)].tolist()
                == [120] * pods
            )
            http.portal.call(core.upkeep.save, live)
            tidy(http)
            # Less the write-ahead logs, which are reused once they have reached a fixed size.
            files = [path for path in core.folder.path.rglob("*") if "-wal" not in path.name]
            sizes.append(sum(path.stat().st_size for path in files))
            skip(DAY)
        assert metric(http, "refused_streams_total") == 0
        assert metric(http, "streams") == 4 * pods
    assert max(sizes[4:]) < 1.1 * sizes[4]


def test_a_fleet_that_stays_larger_than_the_pool_is_refused_in_the_end(tmp_path, skip):
    with serving(tmp_path, max_streams=4) as http:

        def statuses(*releases):
            skip(100)
            sample = [(clock.now() // 1000, 1.0)]
            return [scrape(http, release, 4, sample).status_code for release in releases]

        assert statuses(0, 1, 2) == [204, 204, 400]
        for _ in range(placement.PROVISIONAL_SECONDS // 100 - 1):
            assert statuses(0, 1) == [204, 204]
        assert statuses(0, 1) == statuses(0, 1) == [204, 400]
        assert eventually(lambda: metric(http, "refused_streams_total", code="pool_full")) == 12


def test_refused_streams_use_up_no_keys(tmp_path):
    with serving(tmp_path, max_streams=2) as http:
        post(http, "first", *signal(5))
        for turn in range(20):
            refused = {"stream": [f"{turn}-{n}" for n in range(100)], "value": [1] * 100}
            problem(http.post("/v1/points", json=refused), 409, "pool_full")
        http.delete("/v1/streams/first")
        post(http, "second", *signal(3))
        assert 1 < http.app.state.core.registry.progress["key"].max() <= 101
        assert len(history(http, "second")) == 3


def test_nothing_is_sized_by_the_highest_key(tmp_path):
    with serving(tmp_path) as http:
        post(http, "old", *signal(5))
        http.app.state.core.registry._last_key = 4_000_000_000
        post(http, "new", *signal(5))
    with serving(tmp_path) as http:
        assert http.app.state.core.store.history().tails[0].heads.nbytes < 1000
        tidy(http)
        assert len(history(http, "old")) == len(history(http, "new")) == 5


def come_and_go(http, skip, rounds):
    """Pods that each live for 200 points, beside a stream that goes on. Returns their ids."""
    pods = [f"pod-{number}" for number in range(4 * rounds)]
    times, values = signal(200 * rounds)
    for turn in range(rounds):
        for pod in pods[4 * turn : 4 * turn + 4]:
            post(http, pod, times[:200], values[:200])
        post(http, "lasting", times[200 * turn :][:200], values[200 * turn :][:200])
        http.portal.call(http.app.state.core.upkeep.save, ["lasting"])
        tidy(http)
        skip(3600)
    return pods


def test_the_size_limit_holds_under_short_lived_streams(tmp_path, skip):
    limit, (times, values) = 100_000, signal(200)
    with serving(tmp_path, history_bytes=limit) as http:
        post(http, "daily", np.arange(5) * DAY, values[:5])
        pods = come_and_go(http, skip, 10)
        eventually(lambda: tidy(http) or metric(http, "history_bytes") <= limit)
        assert len(list((tmp_path / "data/snapshots").iterdir())) == 1
        assert metric(http, "forgotten_models_total") >= len(pods) / 4
        assert len(history(http, pods[-1])) == 200 and len(history(http, "daily")) == 5
    with serving(tmp_path) as http:
        assert http.get(f"/v1/streams/{pods[0]}").json()["points_seen"] == 0
        later = times + 10**6
        assert scores_of(post(http, pods[0], later, values)) == detected(later, values)


def test_at_the_age_limit_short_lived_streams_keep_their_points_as_their_model(tmp_path, skip):
    times, values = signal(400)
    with serving(tmp_path) as http:
        pods = come_and_go(http, skip, 2)
        before = metric(http, "history_bytes")
        skip(15 * DAY)
        tidy(http)
        assert not http.app.state.core.upkeep._snapshots.overdue
        assert len(list((tmp_path / "data/snapshots").iterdir())) == 1
        assert not history(http, "lasting") and not history(http, pods[0])
        assert 0 < metric(http, "history_bytes") < before
    with serving(tmp_path) as http:
        results = post(http, pods[0], times[200:], values[200:])
        assert scores_of(results) == detected(times, values)[200:]
