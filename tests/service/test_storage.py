"""What the data folder holds as streams come and go, and how much is written to it."""

import asyncio
import os
import shutil
import subprocess
import threading

import numpy as np
import pytest

from colonnade.service.live import snapshots, upkeep
from colonnade.service.store import batches, retention
from colonnade.service.store.errors import StoreError
from support.fleet import colonnade, history, post
from support.server import eventually, serving
from support.streams import detected, metric, problem, scores_of, signal

TIMES, VALUES = signal(6000)


def send_round(http, streams, step):
    body = {"stream": streams, "timestamp": [step] * len(streams), "value": [step] * len(streams)}
    return http.post("/v1/points", json=body)


def tidy(http):
    core = http.app.state.core

    http.portal.call(core.upkeep.compact)
    http.portal.call(core.upkeep.trim)


def held_until(event, call):
    async def held(*given, **named):
        await asyncio.to_thread(event.wait)
        return await call(*given, **named)

    return held


def test_streams_with_few_points_share_a_block_and_a_deletion_thins_it(tmp_path):
    streams = [f"s{number}" for number in range(40)]
    with serving(tmp_path) as http:
        for step in range(5):
            send_round(http, streams, step).raise_for_status()
        tidy(http)
        before = http.app.state.core.store.history()
        assert [len(segment.blocks) for segment in before.segments.all] == [1]
        for stream in streams[:30]:
            http.delete(f"/v1/streams/{stream}").raise_for_status()
        tidy(http)
        (thinned,) = http.app.state.core.store.history().segments.all
        assert len(thinned.runs()) == 10
        assert len(before.between(*np.array([[1], [0], [5]]))) == 5  # A read that was under way.
        del before
        eventually(lambda: os.listdir(tmp_path / "data/segments") == [thinned.path.name])
        assert [point["value"] for point in history(http, "s35")] == [0, 1, 2, 3, 4]


def test_the_size_limit_leaves_no_gap_and_rewrites_little(tmp_path):
    """The oldest file is half `quiet`'s, which has no snapshot and so must stay."""
    with serving(tmp_path, snapshot_points=10**6) as http:
        core = http.app.state.core
        post(http, "quiet", TIMES[:200], VALUES[:200])
        lengths = []
        for first in range(0, 2400, 200):
            post(http, "a", TIMES[first : first + 200], VALUES[first : first + 200])
            http.portal.call(core.upkeep.save, ["a"])
            http.portal.call(core.upkeep.compact)
            object.__setattr__(core.config, "history_bytes", core.store.history_bytes // 100 + 1)
            tidy(http)
            object.__setattr__(core.config, "history_bytes", 10**9)
            lengths.append(len(history(http, "a")))
        assert lengths[:4] == [200, 400, 600, 800] and lengths[-1] == 0
        assert len(history(http, "quiet")) == 200


def test_compaction_waits_for_neither_retention_nor_tracking(tmp_path, monkeypatch):
    planning, released, plan = threading.Event(), threading.Event(), retention.plan

    def slow_plan(*given):
        planning.set()
        released.wait()
        return plan(*given)

    with serving(tmp_path) as http:
        core = http.app.state.core
        monkeypatch.setattr(retention, "plan", slow_plan)
        monkeypatch.setattr(upkeep, "TAIL_BATCHES", 1)
        monkeypatch.setattr(core.follower, "commit", held_until(released, core.follower.commit))
        trimmed = http.portal.start_task_soon(core.upkeep.trim)
        try:
            assert planning.wait(30)
            for count, stream in enumerate("ab", 1):
                post(http, stream, TIMES[:10], VALUES[:10])
                eventually(lambda count=count: len(core.store.history().segments.all) == count)
        finally:
            released.set()
        trimmed.result()
        assert [len(history(http, stream)) for stream in "ab"] == [10, 10]


def test_a_batch_in_a_file_survives_a_restart_and_a_backup(tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "FILE_BYTES", 1000)
    with serving(tmp_path) as http:
        post(http, "a", TIMES[:200], VALUES[:200])
        tidy(http)
        post(http, "a", TIMES[200:400], VALUES[200:400])
        (file,) = (tmp_path / "data/batches").iterdir()
        (tmp_path / "backup").write_bytes(http.get("/v1/backup").content)
    restored = colonnade("restore", tmp_path / "backup", "--data-dir", tmp_path / "copy/data")
    assert restored.exit_code == 0
    with serving(tmp_path / "copy") as http:
        post(http, "a", TIMES[400:500], VALUES[400:500])
        assert scores_of(history(http, "a")) == detected(TIMES[:500], VALUES[:500])
    file.unlink()
    with pytest.raises(StoreError, match="batch is missing"), serving(tmp_path):
        pass


def test_a_key_is_remembered_through_restarts_and_compaction(tmp_path):
    request = {"json": {"points": [{"value": 1}]}, "headers": {"Idempotency-Key": "once"}}
    for _ in range(3):
        with serving(tmp_path) as http:
            for step in (lambda _: None, tidy) if _ else (lambda _: None,):
                step(http)
                http.post("/v1/streams/a/points", **request).raise_for_status()
            assert len(history(http, "a")) == 1


def test_points_in_bulk_put_off_a_snapshot_and_many_share_one_sync(tmp_path, monkeypatch):
    streams = [f"s{number}" for number in range(6)]
    with serving(tmp_path) as http:
        for stream in streams:
            post(http, stream, TIMES[:2700], VALUES[:2700])
        assert not len(http.app.state.core.upkeep.chores[0].__self__._due())
        syncs = []
        monkeypatch.setattr(os, "fsync", syncs.append)
        monkeypatch.setattr(snapshots, "BULK_SECONDS", 0)
        eventually(lambda: metric(http, "snapshots_total") == len(streams))
        assert len(syncs) < len(streams)


@pytest.fixture
def small_disk(tmp_path):
    command = ["mount", "-t", "tmpfs", "-o", "size=48m", "tmpfs", tmp_path]
    if not shutil.which("mount") or subprocess.run(command, capture_output=True).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def fill(disk):
    """Until a write fails, since the server also writes, and free space read earlier is stale."""
    with pytest.raises(OSError, match="No space"), (disk / "other").open("ab", buffering=0) as file:
        while True:
            file.write(bytes(1 << 20))


@pytest.mark.parametrize("compacted", [False, True])
def test_deleting_a_stream_frees_a_full_disk(small_disk, compacted):
    point = {"points": [{"value": 1}]}
    with serving(small_disk, snapshot_points=10**9) as http:
        post(http, "kept", TIMES[:100], VALUES[:100])
        for seed in range(5):
            post(http, "large", np.arange(20_000) + 20_000 * seed, signal(20_000, seed)[1])
        if compacted:
            tidy(http)
        for _ in range(10_000):
            fill(small_disk)
            if (reply := http.post("/v1/streams/x/points", json=point)).is_error:
                break
        problem(reply, 507, "storage")
        http.delete("/v1/streams/large").raise_for_status()
        eventually(lambda: http.get("/readyz").is_success, 30)
        post(http, "kept", TIMES[100:200], VALUES[100:200])
        assert scores_of(history(http, "kept")) == detected(TIMES[:200], VALUES[:200])
