"""Converting an older folder: it is all or nothing, wherever it stops."""

import itertools
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from colonnade.service.store import folder, migration
from colonnade.service.store.errors import StoreError
from colonnade.service.store.folder import Folder

FIXTURES = Path(__file__).parents[1] / "formats/fixtures"
pytestmark = pytest.mark.parametrize("release", ["1", "2"])


class Killed(BaseException):
    pass


def copy_of(release, path):
    return shutil.copytree(FIXTURES / release / "data", path)


def upgrade(data):
    with closing(Folder(data)) as opened:
        migration.migrate(opened)


def format_of(data):
    return json.loads((data / "colonnade.json").read_text())["format"]


def contents(data):
    """Without the names of segments, which are random."""
    found = []
    for name in ("log.db", "history.db"):
        with closing(sqlite3.connect(data / name)) as db:
            for (table,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'"):
                columns = "id, blocks" if table == "segments" else "*"
                found.append((name, table, db.execute(f"SELECT {columns} FROM {table}").fetchall()))
    return found, sorted(path.read_bytes() for path in data.glob("s*ts/*"))


def test_a_kill_at_any_step_leaves_the_old_folder_or_the_new(release, tmp_path, monkeypatch):
    whole = copy_of(release, tmp_path / "whole")
    old = contents(whole)
    upgrade(whole)
    formats = set()
    for stop in itertools.count():
        data, calls = copy_of(release, tmp_path / str(stop)), itertools.count()

        def sync(_, stop=stop, calls=calls):
            if next(calls) == stop:
                raise Killed

        with monkeypatch.context() as patch:
            patch.setattr(migration, "sync_directory", sync)
            try:
                upgrade(data)
                break
            except Killed:
                formats.add(format_of(data))
        assert format_of(data) == folder.FORMAT or contents(data) == old
        upgrade(data)
        assert contents(data) == contents(whole) and not (data / migration.STAGING).exists()
    assert formats == {int(release), folder.FORMAT}


def test_a_short_disk_is_refused_before_anything_changes(release, tmp_path, monkeypatch):
    data = copy_of(release, tmp_path / "data")
    old, usage = contents(data), shutil.disk_usage(data)._replace(free=1_000_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(StoreError, match=r"needs \d+ MB of free space, and its disk has 1 MB"):
        upgrade(data)
    assert (format_of(data), contents(data)) == (int(release), old)


def test_a_disk_that_fills_meanwhile_leaves_the_old_folder(release, tmp_path, monkeypatch):
    def step(upgrade):
        upgrade.log.execute("DELETE FROM streams")
        raise sqlite3.OperationalError("database or disk is full")

    data = copy_of(release, tmp_path / "data")
    old = contents(data)
    monkeypatch.setattr(migration, "STEPS", [step])
    with pytest.raises(StoreError, match=r"disk is full.*can still open it"):
        upgrade(data)
    assert (format_of(data), contents(data)) == (int(release), old)
    assert not (data / migration.STAGING).exists()
