"""Each kind of file is flipped, cut and removed after a crash, at seeded places.

What follows is whole data, a refusal that names the file, or a damaged stream. No sound file goes.
COLONNADE_DAMAGE_ROUNDS=40 runs the long version.
"""

import asyncio
import os
import random
import shutil
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

from colonnade.service.store import batches, segments
from colonnade.service.store.errors import StoreError
from colonnade.service.types.problems import Problem
from support.fleet import post
from support.server import serving
from support.stores import opened, points_of, write
from support.streams import signal

ROUNDS = int(os.environ.get("COLONNADE_DAMAGE_ROUNDS", 1))
STREAMS = "abc"
TIMES, VALUES = signal(420)
DATABASES = "log.db", "history.db"
KINDS = [name + suffix for name in DATABASES for suffix in ("", "-wal", "-shm", "-check")]
KINDS += ["colonnade.json", "segments/*", "snapshots/*", "batches/*"]


def flip(path, chance):
    content = bytearray(path.read_bytes())
    content[chance.randrange(len(content))] ^= 1 << chance.randrange(8)
    path.write_bytes(content)


def cut(path, chance):
    os.truncate(path, chance.randrange(path.stat().st_size))


def remove(path, chance):
    path.unlink()


def tables(data):
    """Those that a start and some more points leave as they are."""
    with closing(sqlite3.connect(data / "history.db")) as db:
        db.execute("ATTACH ? AS log", (str(data / "log.db"),))
        names = "fleet_incidents", "fleet_groups", "receipts", "streams", "changes", "segments"
        return {name: db.execute(f"SELECT * FROM {name}").fetchall() for name in names}


async def examine(data):
    """Each stream's history and its next scores, or else what is said of its damage."""
    async with opened(data) as core:
        found = {}
        for stream in STREAMS:
            try:
                await write(core, stream, TIMES[400:], VALUES[400:])
                past = points_of(await core.history(stream))
                key = core.registry.key(core.registry.require(stream))
                found[stream] = past, core.store.losses().describe(key)
            except Problem as problem:
                found[stream] = [], problem.detail
        assert len(core.damaged()) >= sum(bool(said) for _, said in found.values())
        await core.store.sweep()
    return found


@pytest.fixture(scope="module")
def crashed(tmp_path_factory):
    """Its databases have commits both in their main files and in their write-ahead logs."""
    folder = tmp_path_factory.mktemp("crashed")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(segments, "SEGMENT_CELLS", 100)
        patch.setattr(segments, "BLOCK_CELLS", 40)
        patch.setattr(batches, "FILE_BYTES", 2500)
        for first in (0, 200):
            with serving(folder) as http:
                core = http.app.state.core
                steps = (core.upkeep.save, ["a", "b"]), (core.upkeep.compact,), (), ()
                for (start, stop), step in zip(
                    ((0, 50), (50, 100), (100, 195), (195, 200)), steps, strict=True
                ):
                    for stream in STREAMS:
                        rows = slice(first + start, first + stop)
                        post(http, stream, TIMES[rows], VALUES[rows])
                    if step:
                        http.portal.call(*step)
                assert first == 0 or http.get("/v1/incidents").json()["incidents"]
                http.portal.call(core.store.sweep)
                with core.store._log._lock, core.store._history._lock:
                    image = shutil.copytree(folder / "data", folder / f"image-{first}")
    sound = shutil.copytree(image, folder / "sound")
    whole = asyncio.run(examine(sound))
    assert all(len(past) == 420 and not said for past, said in whole.values())
    return SimpleNamespace(image=image, whole=whole, tables=tables(sound))


def files_of(data):
    return {path.name: path.read_bytes() for path in data.rglob("*") if path.is_file()}


@pytest.mark.parametrize("harm", [flip, cut, remove])
@pytest.mark.parametrize("kind", KINDS)
def test_damage_is_never_silent_and_costs_no_sound_file(crashed, tmp_path, kind, harm):
    for turn in range(ROUNDS):
        chance = random.Random(f"{kind} {harm.__name__} {turn}")
        data = shutil.copytree(crashed.image, tmp_path / str(turn))
        harm(victim := chance.choice(sorted(data.glob(kind))), chance)
        before = files_of(data)
        try:
            found = asyncio.run(examine(data))
        except StoreError as refusal:
            assert victim.name.removesuffix("-wal") in str(refusal)
            if kind != "batches/*":
                kept = {name: own for name, own in before.items() if "-shm" not in name}
                assert kept.items() <= files_of(data).items()
        else:
            for stream, (past, said) in found.items():
                whole, _ = crashed.whole[stream]
                assert set(past) <= set(whole) and victim.name in said if said else past == whole
            assert tables(data) == crashed.tables
        kept = {name for name in before if "db-" not in name}
        assert kept <= files_of(data).keys()
        shutil.rmtree(data)


def test_without_its_witness_a_folder_goes_on_and_keeps_unnamed_files(crashed, tmp_path, caplog):
    data = shutil.copytree(crashed.image, tmp_path / "data")
    (data / "log.db-check").unlink()
    (data / "segments/9-00000000.segment").write_bytes(b"perhaps of a lost commit")
    assert asyncio.run(examine(data)) == crashed.whole
    assert os.listdir(data / "unclaimed") == ["9-00000000.segment"]
    assert "no sound log.db-check" in caplog.text and (data / "log.db-check").exists()


@pytest.mark.parametrize("name", DATABASES)
def test_after_a_refusal_the_user_can_go_on_with_what_is_left(crashed, tmp_path, name):
    data = shutil.copytree(crashed.image, tmp_path / "data")
    os.truncate(data / f"{name}-wal", (data / f"{name}-wal").stat().st_size // 8)
    with pytest.raises(StoreError, match=f"-wal is damaged.*delete {name}-check"):
        asyncio.run(examine(data))
    (data / f"{name}-check").unlink()
    found = asyncio.run(examine(data))
    assert asyncio.run(examine(data)) == found
    if name == "history.db":
        assert found == crashed.whole
    else:
        assert found["c"][0][:300] == crashed.whole["c"][0][:300]
