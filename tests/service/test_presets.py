"""Streams of two presets in one server."""

import sqlite3
from contextlib import closing

import numpy as np

from colonnade import Client, Detector
from support.server import Server, eventually

TIMES = 1_700_000_000 + 60 * np.arange(400)
VALUES = np.arange(400.0) % 17


def test_two_presets_go_through_a_snapshot_an_import_a_kill_and_a_replay(tmp_path):
    server = Server(tmp_path, "--max-streams", "4", "--snapshot-points", "200")
    expected = {"old": [], "new": [], "moved": []}

    def send(rows, *streams):
        names = np.repeat(streams, len(TIMES[rows]))
        sent = (np.tile(column[rows], len(streams)) for column in (VALUES, TIMES))
        for result in client.score_many(names, *sent).to_pylist():
            expected[result["stream"]].append(result["raw_score"])

    def catalog(column):
        with closing(sqlite3.connect(server.data_dir / "log.db")) as db:
            return dict(db.execute(f"SELECT id, {column} FROM streams"))

    with server, Client(server.url) as client:
        for stream, model in (("old", "default"), ("new", "compact"), ("moved", "default")):
            client.configure(stream, model=model)
        send(slice(250), "old", "new")
        eventually(lambda: catalog("covered") == {"old": 250, "new": 250, "moved": 0})
        exported = server.http.get("/v1/streams/new/snapshot").content
        server.http.put("/v1/streams/moved/snapshot", content=exported).raise_for_status()
        send(slice(250, 300), "old", "new", "moved")
        server.kill()
        server.start()
        send(slice(300, None), "old", "new", "moved")
        assert client.stream("moved").settings["model"] == "compact"

    first = Detector(device="cpu", model="default").score(VALUES, TIMES)
    assert expected["old"] == first.raw_score.tolist()
    second = Detector(device="cpu", model="compact").score(VALUES, TIMES)
    assert expected["new"] == second.raw_score.tolist() != expected["old"]
    assert expected["moved"] == expected["new"][250:]
