"""Damage on disk gives a clear error, and never a wrong score or a fresh model."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from colonnade.service.live import scrubber
from colonnade.service.store import segments, witness
from colonnade.service.store.errors import StoreError
from support.fleet import history, post
from support.server import eventually, serving
from support.streams import detected, metric, problem, scores_of, signal

TIMES, VALUES = signal(400)
NEXT = {"points": [{"timestamp": int(TIMES[300]), "value": VALUES[300]}]}


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    """Streams 1 and 2, each with a snapshot, then points in a segment, then points in the log."""
    folder = tmp_path_factory.mktemp("sound")
    with pytest.MonkeyPatch.context() as patch, serving(folder) as http:
        patch.setattr(segments, "SEGMENT_CELLS", 200)
        upkeep = http.app.state.core.upkeep
        for first, then in ((0, (upkeep.save, ["a", "b"])), (100, (upkeep.compact,)), (200, ())):
            for stream in "ab":
                post(http, stream, TIMES[first : first + 100], VALUES[first : first + 100])
            if then:
                http.portal.call(*then)
    return folder / "data"


@pytest.fixture
def data(sound, tmp_path):
    return shutil.copytree(sound, tmp_path / "data")


def snapshot(data, key=1):
    return next(data.glob(f"snapshots/{key}-*"))


def rewrite(path, change):
    path.write_bytes(change(path.read_bytes()))


def flipped(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


def run(path, statement):
    with closing(sqlite3.connect(path)) as db, db:
        db.create_function("flipped", 1, flipped)
        assert db.execute(statement).rowcount
    witness.seal(path)  # As if the server itself had written that.


DAMAGE = {
    "cut short": lambda data: rewrite(snapshot(data), lambda content: content[:-100]),
    "its checksum does not match": lambda data: rewrite(snapshot(data), flipped),
    "it is missing": lambda data: snapshot(data).unlink(),
    "replaced by another": lambda data: shutil.copy(snapshot(data, 2), snapshot(data)),
    "newer release": lambda data: rewrite(
        snapshot(data), lambda text: text.replace(b'"format_version":3', b'"format_version":9')
    ),
    "fails its checksum": lambda data: rewrite(next(data.glob("segments/1-*")), flipped),
    "segment is missing": lambda data: next(data.glob("segments/1-*")).unlink(),
    "log is missing": lambda data: run(data / "history.db", "DELETE FROM segments WHERE id = 1"),
    "does not give the scores": lambda data: run(
        data / "log.db",
        "INSERT INTO changes SELECT NULL, 1, 110, json_set(settings, '$.learning', json('false')) "
        "FROM streams WHERE key = 1",
    ),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_damaged_stream_is_refused_and_the_others_go_on(data, cause, caplog):
    DAMAGE[cause](data)
    expected = detected(TIMES, VALUES)[300:]
    with serving(data.parent) as http:
        refusal = problem(http.post("/v1/streams/a/points", json=NEXT), 409, "stream_damaged")
        assert cause in refusal["detail"] and cause in caplog.text
        assert http.get("/v1/streams/a").json()["error"] == refusal["detail"]
        assert metric(http, "damaged_streams") == 1
        cure = http.get("/v1/streams/b/snapshot").content
        assert scores_of(post(http, "b", TIMES[300:], VALUES[300:])) == expected
        http.put("/v1/streams/a/snapshot", content=cure).raise_for_status()
        assert scores_of(post(http, "a", TIMES[300:], VALUES[300:])) == expected


def in_blocks(http, monkeypatch, streams):
    """One segment, with three blocks for each stream. Returns its path."""
    monkeypatch.setattr(segments, "BLOCK_CELLS", 100)
    for stream in streams:
        post(http, stream, TIMES[:300], VALUES[:300])
    http.portal.call(http.app.state.core.upkeep.compact)
    (segment,) = http.app.state.core.store.history().segments.all
    return segment.path


def test_damaged_history_is_skipped_counted_and_named_until_it_ages_out(tmp_path, monkeypatch):
    with serving(tmp_path) as http:
        core, path = http.app.state.core, in_blocks(http, monkeypatch, "abc")
        http.portal.call(core.upkeep.save, list("abc"))
        rewrite(path, flipped)
        post(http, "b", TIMES[150:151], VALUES[150:151])  # It resends a point of that block.
        sound, all_b = scores_of(history(http, "b")), detected(TIMES, VALUES)
        assert sound[:100] + sound[-100:] == all_b[:100] + all_b[200:300]
        assert len(history(http, "a")) == len(history(http, "c")) == 300
        assert metric(http, "damaged_streams") == 1
        errors = [one["error"] for one in http.get("/v1/streams").json()["streams"]]
        assert errors[::2] == [None, None] and f"{path.name} fails its checksum" in errors[1]
        assert http.get("/v1/streams/b/scores").json()["error"] == errors[1]
        assert "error" not in http.get("/v1/streams/b/scores", params={"end": TIMES[99]}).json()
        http.delete("/v1/streams/a")
        http.portal.call(core.upkeep.trim)
        eventually(lambda: not path.exists())
    with serving(tmp_path) as http:  # The file has been written anew, and the loss is still known.
        core = http.app.state.core
        assert "missing from its history" in http.get("/v1/streams/b").json()["error"]
        assert scores_of(post(http, "b", TIMES[300:], VALUES[300:])) == all_b[300:]
        object.__setattr__(core.config, "history_age", 0)
        http.portal.call(core.upkeep.trim)
        assert metric(http, "damaged_streams") == 0


def test_damage_ages_out_of_a_file_that_others_still_need(tmp_path, monkeypatch):
    with serving(tmp_path) as http:
        core, path = http.app.state.core, in_blocks(http, monkeypatch, "abc")
        http.portal.call(core.upkeep.save, ["c"])
        rewrite(path, lambda content: content[: len(content) * 5 // 6])
        assert len(history(http, "c")) < 300 and metric(http, "damaged_streams") == 1
        object.__setattr__(core.config, "history_age", 0)
        http.portal.call(core.upkeep.trim)
        assert metric(http, "damaged_streams") == 0
        placed = core.registry.stored()
        http.portal.call(core.placement.release, placed)
        for stream in "ac":
            results = post(http, stream, TIMES[300:], VALUES[300:])
            assert scores_of(results) == detected(TIMES, VALUES)[300:]


def test_damage_that_nobody_reads_is_found_and_loaded_models_are_saved(tmp_path, monkeypatch):
    monkeypatch.setattr(scrubber, "_PAUSE", 0.01)
    monkeypatch.setattr("colonnade.service.live.snapshots._PAUSE", 0.01)
    with serving(tmp_path) as http:
        core, path = http.app.state.core, in_blocks(http, monkeypatch, "abc")
        http.portal.call(core.upkeep.save, ["a"])
        rewrite(path, flipped)
        rewrite(snapshot(tmp_path / "data"), flipped)
        core.upkeep.scrubber._next_pass = 0
        eventually(lambda: metric(http, "snapshots_total") == 3)
        assert metric(http, "damaged_streams") == 1
    with serving(tmp_path) as http:
        for stream in "abc":
            results = post(http, stream, TIMES[300:], VALUES[300:])
            assert scores_of(results) == detected(TIMES, VALUES)[300:]


def test_a_snapshot_that_a_crash_left_unfinished_is_ignored(data):
    (data / "snapshots/1-300-00000000.safetensors.partial").write_bytes(b"torn")
    (data / "snapshots/1-300-00000001.safetensors").write_bytes(b"never committed")
    with serving(data.parent) as http:
        results = post(http, "a", TIMES[300:], VALUES[300:])
        assert scores_of(results) == detected(TIMES, VALUES)[300:]
    assert len(list(data.glob("snapshots/*"))) == 2


UNUSABLE = {
    "has format 9.*upgrade": lambda data: (data / "colonnade.json").write_text('{"format": 9}'),
    "algorithm version 99.*upgrade": lambda data: run(
        data / "log.db", "UPDATE streams SET algorithm = 99 WHERE key = 2"
    ),
    "not a Colonnade data folder": lambda data: (data / "colonnade.json").unlink(),
    "history.db is missing": lambda data: (data / "history.db").unlink(),
    "log.db is empty": lambda data: (data / "log.db").write_bytes(b""),
    "history.db is empty": lambda data: (data / "history.db").write_bytes(b""),
    "log.db is damaged": lambda data: rewrite(data / "log.db", lambda content: content[100:]),
    "log.db: its batch 5 is damaged": lambda data: run(
        data / "log.db", "UPDATE batches SET rows = flipped(rows)"
    ),
    "log.db: Expecting": lambda data: run(data / "log.db", "UPDATE streams SET settings = '{'"),
    "history.db: it fails": lambda data: run(
        data / "history.db", "UPDATE segments SET blocks = flipped(blocks)"
    ),
    "history.db has lost commits.*ends before batch 4": lambda data: run(
        data / "history.db", "DELETE FROM checkpoint"
    ),
    "history.db has lost commits.*earlier points of 'a'": lambda data: run(
        data / "log.db", "UPDATE streams SET covered = 301 WHERE id = 'a'"
    ),
    "log.db has lost commits": lambda data: run(
        data / "history.db", "UPDATE followed SET batch = 99"
    ),
}


@pytest.mark.parametrize("cause", UNUSABLE)
def test_a_folder_that_cannot_be_trusted_is_refused_untouched(data, cause):
    def contents():
        return {path: path.read_bytes() for path in data.rglob("*") if path.is_file()}

    UNUSABLE[cause](data)
    before = contents()
    with pytest.raises(StoreError, match=cause), serving(data.parent):
        pass
    assert contents() == before


@pytest.mark.parametrize("kind", ["segments/1-*", "history.db"])
def test_a_backup_takes_damage_only_if_told_to(data, kind):
    with serving(data.parent) as http:
        rewrite(victim := next(data.glob(kind)), flipped)
        assert victim.name in problem(http.get("/v1/backup"), 409, "folder_damaged")["detail"]
        assert http.get("/v1/backup", params={"allow_damage": True}).is_success


def test_a_second_server_is_refused(data):
    with serving(data.parent) as http:
        with pytest.raises(StoreError, match="another server"), serving(data.parent):
            pass
        assert http.post("/v1/streams/a/points", json=NEXT).is_success
