"""Clients that stall, stay silent or are too many hold nothing that others need."""

import asyncio
import errno
import gzip
import json
import os
import resource
import socket
import sqlite3
import sys
import time
from contextlib import ExitStack

import psutil
import pyarrow as pa
import pytest

from colonnade.service.api import intake
from colonnade.service.api.errors import as_problem
from colonnade.service.store.errors import unwritable
from colonnade.service.types.problems import Problem
from support.fleet import history
from support.server import Server, eventually
from support.streams import ARROW, arrow_body, problem

MB = 1 << 20
HANDLES = 200
IMPATIENT = f"""
import resource
from colonnade.service.api import connections, intake
from colonnade.service.cli.main import main
resource.setrlimit(resource.RLIMIT_NOFILE, ({HANDLES}, {HANDLES}))
connections.PATIENCE_SWEEPS, intake.PATIENCE_SECONDS = 3, 3
main()
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("connections"), "--max-streams", "8")
    server.program = [sys.executable, "-c", IMPATIENT]
    with server:
        yield server


def connect(server, sent=b""):
    client = socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2])), 60)
    client.sendall(sent)
    return client


def head(length, *headers):
    lines = ["POST /v1/points HTTP/1.1", "Host: localhost", f"Content-Length: {length}", *headers]
    return "\r\n".join([*lines, "", ""]).encode()


def until_closed(client):
    with client, client.makefile("rb") as reply:
        return reply.read()


def is_open(server, client):
    peers = [each.raddr for each in psutil.Process(server.process.pid).net_connections()]
    return client.getsockname() in peers


def test_clients_that_stall_at_any_stage_are_closed(server):
    body = arrow_body({"stream": pa.array(["x" * 2048] * 20_000), "value": pa.nulls(20_000)})
    with connect(server, head(len(body), "Accept: text/csv") + body) as deaf:
        assert deaf.recv(12) == b"HTTP/1.1 200"
        silent, half_head = connect(server), connect(server, head(9)[:30])
        half_body = connect(server, head(9) + b"{")
        assert until_closed(silent) == until_closed(half_head) == b""
        reply = until_closed(half_body)
        assert reply.startswith(b"HTTP/1.1 408") and b"timed_out" in reply
        eventually(lambda: not is_open(server, deaf), 30)


def test_an_endless_header_is_refused(server):
    with connect(server, b"GET / HTTP/1.1\r\nCookie: " + b"x" * MB) as client:
        assert client.recv(12) == b"HTTP/1.1 431"


def test_silent_connections_make_way_and_leave_handles_for_the_disk(server):
    with ExitStack() as stack:
        for number in range(2 * HANDLES):
            stack.enter_context(connect(server))
            if number % 20 == 0:  # Lets the server keep up.
                until_closed(connect(server, b"GET /healthz HTTP/1.0\r\n\r\n"))
        assert server.http.post("/v1/points", json={"stream": ["a"], "value": [1]}).is_success
        assert server.http.get("/v1/backup").is_success
    assert "ulimit -n" in server.log.read_text()


def test_a_server_full_of_busy_connections_says_so(server):
    with ExitStack() as stack:
        for _ in range(HANDLES // 2 + 1):
            client = stack.enter_context(connect(server, head(9, "Expect: 100-continue")))
            if not (reply := client.recv(1000)).startswith(b"HTTP/1.1 100"):
                break
    assert reply.startswith(b"HTTP/1.1 503") and b"no_file_handles" in reply


def test_running_out_of_file_handles_is_not_blamed_on_the_disk(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        sqlite3.connect(tmp_path / "log.db")
    except sqlite3.Error as error:
        problems = [as_problem(error), unwritable(error)]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    problems.append(as_problem(OSError(errno.EMFILE, os.strerror(errno.EMFILE))))
    assert {(each.status, each.code) for each in problems} == {(503, "no_file_handles")}
    with pytest.raises(sqlite3.Error) as missing:
        sqlite3.connect(tmp_path / "absent" / "log.db")
    assert as_problem(missing.value).code == "storage"


def statuses(*requests):
    """Sends each (path, size, whether it ends) in turn, to a route that replies only at the end."""

    async def run():
        outcomes, finish = {}, asyncio.Event()

        async def route(scope, receive, send):
            try:
                while (await receive())["more_body"]:
                    pass
                outcomes[scope["number"]] = 200
                await finish.wait()
            except Problem as refusal:
                outcomes[scope["number"]] = refusal.status

        def client(size, ends):
            messages = asyncio.Queue()
            messages.put_nowait({"body": bytes(size), "more_body": not ends})
            return messages.get

        budget, tasks = intake.Intake(route, 2 * MB), []
        for number, (path, size, ends) in enumerate(requests):
            scope = {"type": "http", "path": path, "number": number}
            tasks.append(asyncio.create_task(budget(scope, client(size, ends), None)))
            await asyncio.sleep(0)
            while ends and number not in outcomes:
                await asyncio.sleep(0.01)
        finish.set()
        await asyncio.wait(tasks)
        assert budget.held == 0
        return [outcomes[number] for number in range(len(requests))]

    return asyncio.run(run())


@pytest.mark.timeout(20)  # Less than it takes them to time out.
def test_stalled_uploads_give_their_room_to_a_write(monkeypatch):
    monkeypatch.setattr(intake, "STALLED_SECONDS", 0.1)
    stalled = [("/v1/points", 2 * MB, False)] * intake.FULL_BODIES
    assert statuses(*stalled, ("/v1/points", 2 * MB, True)) == [408] * len(stalled) + [200]


def test_a_full_budget_turns_away_only_large_bodies():
    whole = [("/v1/points", 2 * MB, True)] * intake.FULL_BODIES
    late = ("/v1/points", 2 * MB, True), ("/api/v1/write", 2 * MB, True), ("/v1/points", 99, True)
    assert statuses(*whole, *late)[-4:] == [200, 429, 503, 200]


PACKED = {
    "gzip": (gzip.compress(b" " * 4 * MB), {"Content-Encoding": "gzip"}),
    "gzipped csv": (gzip.compress(b"stream,value\na,1\n"), {"Content-Type": "text/csv"}),
    "arrow": (arrow_body({"stream": ["x" * 4 * MB], "value": [1]}, compression="zstd"), ARROW),
}


@pytest.mark.parametrize("case", PACKED)
def test_a_small_body_is_charged_for_what_it_unpacks_to(http, monkeypatch, case):
    monkeypatch.setattr(intake.Claim, "_fits", lambda _, size: size <= MB)
    body, headers = PACKED[case]
    problem(http.post("/v1/points", content=body, headers=headers), 429, "busy")


def test_a_dictionary_that_grows_by_deltas_is_charged_for_each_copy(http):
    words, sink = pa.array([f"{number:02000}" for number in range(400)]), pa.BufferOutputStream()
    columns = [pa.DictionaryArray.from_arrays([0], words[: n + 1]) for n in range(len(words))]
    batches = [pa.record_batch({"stream": column, "value": [1]}) for column in columns]
    options = pa.ipc.IpcWriteOptions(emit_dictionary_deltas=True)
    with pa.ipc.new_stream(sink, batches[0].schema, options=options) as writer:
        writer.write_table(pa.Table.from_batches(batches))
    reply = http.post("/v1/points", content=sink.getvalue().to_pybytes(), headers=ARROW)
    assert problem(reply, 413, "too_large")


@pytest.mark.parametrize("form", ["whole", "in pieces", "chunked"])
def test_a_request_that_offers_h2c_keeps_its_body(server, form):
    offer = "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAMAAABk"
    bodies = [
        json.dumps({"stream": [form], "timestamp": [n], "value": [n]}).encode()
        for n in (1000, 1001)
    ]
    first = head(len(bodies[0]), *offer) + bodies[0]
    if form == "chunked":
        start = head(0, *offer).replace(b"Content-Length: 0", b"Transfer-Encoding: chunked")
        first = start + b"%x\r\n%s\r\n0\r\n\r\n" % (len(bodies[0]), bodies[0])
    sent = first + head(len(bodies[1]), *offer, "Connection: close") + bodies[1]
    client, step = connect(server), 7 if form == "in pieces" else len(sent)
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for at in range(0, len(sent), step):
        client.sendall(sent[at : at + step])
        time.sleep(0.001)
    assert until_closed(client).count(b"HTTP/1.1 200 OK") == 2
    assert [point["value"] for point in history(server.http, form)] == [1000, 1001]


@pytest.mark.parametrize("sent", [b"CONNECT localhost:1 HTTP/1.1\r\n\r\n", b"nonsense\r\n\r\n"])
def test_what_is_no_request_of_ours_gets_a_400(server, sent):
    assert until_closed(connect(server, sent)).startswith(b"HTTP/1.1 400")
