"""The commands that talk to a live server, and the backup file."""

import io
import json
import signal
import sqlite3
import sys
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count

import numpy as np
import pytest

from colonnade.service.store import archive
from support.fleet import colonnade, faulty, history, path_of, post, rules_file, times_until
from support.remote_write import series, write
from support.server import Server, eventually, serving

KEY = "sesame"
RULE = {"match": "merged_total", "drop_labels": ["pod"]}
# Or other tests, on every core, would starve a dry run's process.
NOT_GIVING_WAY = """
from colonnade.service.backtest import process
from colonnade.service.cli.main import main
process.give_way = lambda _: None
main()
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("live")
    flags = ("--api-key", KEY, "--max-streams", "16", "--snapshot-points", "100")
    server = Server(folder, "--rules", str(rules_file(folder, RULE)), *flags)
    server.program = [sys.executable, "-c", NOT_GIVING_WAY]
    with server:
        server.http.headers["Authorization"] = f"Bearer {KEY}"
        server.address = ("--url", server.url, "--api-key", KEY)
        yield server


@pytest.fixture(scope="module")
def whole(server, tmp_path_factory):
    path = tmp_path_factory.mktemp("backup") / "whole.tar"
    assert colonnade("backup", path, *server.address).exit_code == 0
    return path.read_bytes()


def scrape(step):
    """Ten samples of each series: two gauges, a counter, and two counters that merge."""
    random, ticks = np.random.default_rng(step), range(10 * step, 10 * step + 10)
    kinds = [("gauge", "a"), ("gauge", "b"), ("x_total", "a"), *(("merged_total", p) for p in "ab")]
    return [
        series(
            {"__name__": name, "pod": pod},
            *[(1_700_000_000_000 + 15_000 * t, 10 * (t % 70) + random.random()) for t in ticks],
        )
        for name, pod in kinds
    ]


def test_a_backup_taken_under_load_continues_with_identical_scores(server, tmp_path):
    streams = ['gauge{pod="a"}', 'gauge{pod="b"}', 'x_total{pod="a"}', "merged_total"]
    done, sent = threading.Event(), []

    def load():
        for step in count():
            write(server.http, *scrape(step)).raise_for_status()
            sent.append(step)
            if done.wait(0.001 * step):
                return

    with ThreadPoolExecutor(1) as pool:
        loading = pool.submit(load)
        try:
            eventually(lambda: len(sent) > 30 and list((server.data_dir / "snapshots").iterdir()))
            acknowledged = len(sent)
            assert colonnade("backup", tmp_path / "b.tar", *server.address).exit_code == 0
            after = len(sent)
            eventually(lambda: len(sent) > after + 10)
        finally:
            done.set()
        loading.result()
    eventually(lambda: not list((server.data_dir / "scratch").iterdir()))

    (tmp_path / "data").mkdir()
    assert colonnade("restore", tmp_path / "b.tar", "--data-dir", tmp_path / "data").exit_code == 0
    with serving(tmp_path, rules=rules_file(tmp_path, RULE)) as restored:
        assert len({history(restored, stream)[-1]["timestamp"] for stream in streams}) == 1
        reached = len(history(restored, streams[0])) // 10
        assert acknowledged <= reached < len(sent)
        for step in sent[reached:]:
            write(restored, *scrape(step)).raise_for_status()
        for stream in streams:
            assert history(restored, stream) == history(server.http, stream)


def test_a_failed_backup_keeps_the_last_good_one(server, tmp_path):
    path = tmp_path / "b.tar"
    path.write_text("yesterday")
    result = colonnade("backup", path, "--url", server.url)
    assert result.exit_code == 1 and "API key" in result.stderr
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "yesterday"


def test_a_backup_of_a_damaged_folder_is_refused_and_names_the_file(server, tmp_path):
    path = tmp_path / "b.tar"
    path.write_text("yesterday")
    post(server.http, "spoiled", times_until(200, ago=86_400), faulty(200))  # Before any dry run.
    with closing(sqlite3.connect(server.data_dir / "log.db")) as db:
        saved = "SELECT key FROM streams WHERE id = 'spoiled' AND covered = 200"
        [(key,)] = eventually(lambda: db.execute(saved).fetchall())
    (victim,) = server.data_dir.glob(f"snapshots/{key}-200-*")
    victim.write_bytes(victim.read_bytes()[:-1])
    result = colonnade("backup", path, *server.address)
    assert result.exit_code == 1 and victim.name in result.stderr
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "yesterday"
    eventually(lambda: not victim.exists())  # The model was loaded, so it has been saved again.
    assert colonnade("backup", path, *server.address).exit_code == 0


def tar_of(name, content=b"", kind=tarfile.REGTYPE):
    member, buffer = tarfile.TarInfo(name), io.BytesIO()
    member.size, member.type, member.linkname = len(content), kind, "elsewhere"
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        tar.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: data[: len(data) // 2 + 1], "cut short"),
        (lambda data: data[: data.rindex(archive.MANIFEST.encode())], "cut short"),
        (lambda data: data.replace(b"CREATE TABLE", b"CREATE CABLE", 1), "fails its checksum"),
        (lambda data: b"timestamp,value\n", "not a backup"),
        (lambda data: tar_of(archive.MANIFEST, json.dumps({"format": 9}).encode()), "upgrade"),
        (lambda data: tar_of("../outside"), "not a Colonnade backup"),
        (lambda data: tar_of("snapshots", kind=tarfile.SYMTYPE), "not a Colonnade backup"),
    ],
)
def test_a_bad_backup_restores_nothing(whole, tmp_path, spoil, cause):
    path = tmp_path / "b.tar"
    path.write_bytes(spoil(whole))
    result = colonnade("restore", path, "--data-dir", tmp_path / "data")
    assert result.exit_code == 1 and cause in result.stderr
    assert list(tmp_path.iterdir()) == [path]


def test_a_folder_in_use_is_never_restored_over(whole, server, tmp_path):
    (tmp_path / "b.tar").write_bytes(whole)
    result = colonnade("restore", tmp_path / "b.tar", "--data-dir", server.data_dir)
    assert result.exit_code == 1 and "not empty" in result.stderr


def test_rules_are_checked_tried_and_reloaded(server):
    def direction():
        return server.http.get(path_of("cpu")).json()["settings"]["direction"]

    def propose(direction):
        rule = {"stream": "cpu", "settings": {"direction": direction}}
        return rules_file(server.data_dir.parent, RULE, rule)

    post(server.http, "cpu", times_until(1500), faulty(1500))
    shown = colonnade("rules", "check", propose("down"), "--series", 'merged_total{pod="a"}')
    assert shown.stdout.startswith("stream: merged_total\ncounter: True\nmerge: mean\n")
    tried = colonnade("rules", "dry-run", propose("down"), "--last", "5m", *server.address)
    assert tried.stdout.splitlines()[-1].split() == ["1", "0", "cpu"] and "0 pages" in tried.stdout
    assert direction() == "both"
    assert colonnade("rules", "reload", *server.address).exit_code == 0
    assert direction() == "down"

    for command in (["check", propose("left")], ["reload", *server.address]):
        result = colonnade("rules", *command)
        assert result.exit_code == 1 and "rules #2 settings: direction" in result.stderr
    propose("up")
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: direction() == "up")
