"""Every way of sending points gives the scores that a Detector does."""

import csv
import gzip
import io
import json
import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from colonnade import Detector
from support.fleet import history, post
from support.streams import ARROW, START, arrow_body, detected, problem, scores_of, signal

# Long enough for JSON to take the path without Python objects.
TIMES, VALUES = signal(1500)
STAMPS = [f"{time}Z" for time in TIMES.astype("datetime64[s]")]


def listed(times):
    return [{"timestamp": t, "value": v} for t, v in zip(times, VALUES.tolist(), strict=True)]


def lines(rows):
    return "\n".join(rows).encode()


CSV_ROWS = [f"{t},{v!r}" for t, v in zip(STAMPS, VALUES.tolist(), strict=True)]
BODIES = {
    "json seconds": ("application/json", json.dumps({"points": listed(TIMES.tolist())}).encode()),
    "json rfc 3339": ("application/json", json.dumps({"points": listed(STAMPS)}).encode()),
    "arrow": (ARROW["Content-Type"], arrow_body({"timestamp": TIMES, "value": VALUES})),
    "arrow nanoseconds, compressed": (
        ARROW["Content-Type"],
        arrow_body(
            {"timestamp": (TIMES * 10**9).view("M8[ns]"), "value": VALUES}, compression="zstd"
        ),
    ),
    "csv": ("text/csv", lines(["timestamp,value", *CSV_ROWS])),
    "ndjson": ("application/x-ndjson", lines(map(json.dumps, listed(STAMPS)))),
    "json records": ("application/json", json.dumps(listed(STAMPS), indent=1).encode()),
}


@pytest.fixture(scope="module")
def expected():
    scores = detected(TIMES, VALUES)
    assert any(is_anomaly for _, _, is_anomaly in scores)
    return scores


@pytest.mark.parametrize("form", BODIES)
@pytest.mark.parametrize("declared", [True, False], ids=["declared", "as curl sends it"])
def test_each_form_of_body(http, expected, form, declared):
    kind, body = BODIES[form]
    headers = {"Content-Type": kind if declared else "application/x-www-form-urlencoded"}
    results = http.post("/v1/streams/a/points", content=body, headers=headers).json()["results"]
    assert scores_of(results) == expected
    assert [each["timestamp"] for each in results] == STAMPS


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_as_windows_saves_it(http, expected, encoding):
    kind, body = BODIES["json rfc 3339"]
    request = {"content": body.decode().encode(encoding), "headers": {"Content-Type": kind}}
    assert scores_of(http.post("/v1/streams/a/points", **request).json()["results"]) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_list_of_records_is_read_as_its_lines_are(http, encoding):
    def send(records, query=""):
        body, headers = json.dumps(records).encode(encoding), {"Content-Type": "application/json"}
        return http.post(f"/v1/points{query}", content=body, headers=headers)

    rows = zip(STAMPS[:40], VALUES.tolist(), strict=False)
    records = [{"when": t, "host": h, "cpu": v, "mem": 1} for t, v in rows for h in "ab"]
    results = pa.table(send(records[::-1], "?value_column=cpu").json()).to_pylist()[::-1]
    assert [each["stream"] for each in results] == ["a", "b"] * 40
    assert scores_of(results[::2]) == detected(TIMES[:40], VALUES[:40])
    records[6]["cpu"] = "<0.5"
    assert send(records).json()["detail"].startswith("record 7, column 'cpu'")
    assert send([*records[:6], 5]).json()["detail"].startswith("record 7: '5' is not a JSON object")


def test_gzip(http, expected):
    body, headers = gzip.compress(BODIES["csv"][1]), {"Content-Encoding": "gzip"}
    reply = http.post("/v1/streams/a/points", content=body, headers=headers)
    assert scores_of(reply.json()["results"]) == expected


def test_text_is_read_in_the_charset_that_it_declares(http):
    body = "time,stream,value\n2026-01-01,Насос,1\n".encode("cp1251")

    def send(charset):
        headers = {"Content-Type": f"text/csv; charset={charset}", "Accept": "application/json"}
        return http.post("/v1/points", content=body, headers=headers)

    assert send('"windows-1251"').json()["stream"] == ["Насос"]
    assert "klingon" in send("klingon").json()["detail"]


def test_an_export_with_the_newest_first_is_scored_in_order_of_time(http, expected):
    reply = http.post("/v1/streams/a/points", content=lines(["timestamp,value", *CSV_ROWS[::-1]]))
    assert scores_of(reply.json()["results"]) == expected[::-1]


def test_any_split_into_requests_gives_the_same_scores(http, expected):
    parts = np.split(np.arange(len(TIMES)), [1, 2, 40, 41, 700])
    results = [each for part in parts for each in post(http, "a", TIMES[part], VALUES[part])]
    assert scores_of(results) == expected == scores_of(history(http, "a"))


@pytest.mark.parametrize("count", [20, 600])
@pytest.mark.parametrize("form", ["json", "arrow", "csv", "ndjson"])
def test_many_streams_come_back_in_the_form_and_order_sent(http, form, count):
    signals = {name: signal(count, seed) for seed, name in enumerate("abc")}
    order = np.random.default_rng(0).permutation(list("abc") * count).tolist()
    points = {name: zip(*map(np.ndarray.tolist, s), strict=True) for name, s in signals.items()}
    rows = [(name, *next(points[name])) for name in order]
    names = ("stream", "timestamp", "value")
    columns = dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))
    if form == "json":
        results = pa.table(http.post("/v1/points", json=columns).json()).to_pylist()
    elif form == "arrow":
        reply = http.post("/v1/points", content=arrow_body(columns), headers=ARROW)
        results = pa.ipc.open_stream(reply.content).read_all().to_pylist()
    elif form == "csv":
        body = lines(",".join(map(str, row)) for row in [names, *rows])
        results = [
            row
            | {name: json.loads(row[name]) for name in ("anomaly_score", "raw_score")}
            | {"is_anomaly": row["is_anomaly"] == "true"}
            for row in csv.DictReader(io.StringIO(http.post("/v1/points", content=body).text))
        ]
    else:
        body = lines(json.dumps(dict(zip(names, row, strict=True))) for row in rows)
        results = list(map(json.loads, http.post("/v1/points", content=body).text.splitlines()))
    assert [each["stream"] for each in results] == order
    for name, own in signals.items():
        assert scores_of(each for each in results if each["stream"] == name) == detected(*own)


def test_accept_chooses_the_reply_and_a_spreadsheet_runs_no_id(http):
    columns = {"stream": ["=1+1"], "value": [None]}
    reply = http.post("/v1/points", json=columns, headers={"Accept": "text/csv"})
    (row,) = csv.DictReader(io.StringIO(reply.text))
    assert (row["stream"], row["status"], row["anomaly_score"]) == ("'=1+1", "missing", "")


@pytest.mark.parametrize("form", ["json", "arrow"])
def test_named_fields(http, form):
    rows = [{"cpu": v, "disk": 100 - v, "state": "up"} for v in VALUES[:50].tolist()]
    if form == "json":
        points = [{"timestamp": int(t), "value": row} for t, row in zip(TIMES, rows, strict=False)]
        reply = http.post("/v1/streams/a/points", json={"points": points})
    else:
        body = arrow_body({"timestamp": TIMES[:50], "value": rows})
        reply = http.post("/v1/streams/a/points", content=body, headers=ARROW)
    results = reply.json()["results"]
    assert scores_of(results) == detected(TIMES[:50], rows)
    assert results[-1]["contributions"].keys() == rows[0].keys()
    assert history(http, "a")[-1]["value"] == rows[-1] | {"state": None}


def test_values_that_are_not_numbers_teach_nothing(http):
    odd = "null", "NaN", "Infinity", "-Infinity", "{}"
    body = ",".join(f'{{"timestamp":{n},"value":{value}}}' for n, value in enumerate(odd))
    results = http.post("/v1/streams/a/points", content=f'{{"points":[{body}]}}').json()["results"]
    assert [each["status"] for each in results] == ["missing"] * len(odd)
    assert scores_of(results) == [(None, None, False)] * len(odd)
    values = [1e308, -1e308, 0, 0, 0]
    assert scores_of(post(http, "a", TIMES[:5], values)) == detected(TIMES[:5], values)


def test_an_empty_batch_creates_nothing(http):
    assert http.post("/v1/streams/a/points", json={"points": []}).json() == {"results": []}
    assert http.post("/v1/points", json={"stream": [], "value": []}).json()["status"] == []
    assert http.get("/v1/streams").json()["total"] == 0


def test_timestamps_keep_microseconds_and_absent_ones_rise(http):
    given = [START + 0.000001, "2024-01-01T01:00:00.123456+01:00", None, None, None]
    points = [{"timestamp": time, "value": 1} for time in given]
    results = http.post("/v1/streams/a/points", json={"points": points}).json()["results"]
    stamps = [each["timestamp"] for each in results]
    assert stamps[:2] == ["2023-11-14T22:13:20.000001Z", "2024-01-01T00:00:00.123456Z"]
    assert (np.diff([np.datetime64(stamp[:-1]) for stamp in stamps]) > 0).all()


@pytest.mark.parametrize("padding", [0, 1500], ids=["short", "long"])
@pytest.mark.parametrize(
    ("point", "field"),
    [
        ({"value": "1.5"}, "value"),
        ({"value": True}, "value"),
        ({"value": [1, 2]}, "value"),
        ({"timestamp": 5}, "value"),
        ({"valeu": 1}, "points"),
        (None, "points"),
        ({"timestamp": "yesterday", "value": 1}, "timestamp"),
        ({"timestamp": -1e18, "value": 1}, "timestamp"),
    ],
)
def test_a_bad_point_is_named_and_nothing_is_kept(http, point, field, padding):
    points = [*listed(TIMES.tolist())[:padding], point]
    document = problem(http.post("/v1/streams/a/points", json={"points": points}), 422, "invalid")
    assert field in document["field"] and f"[{padding}]" in document["field"]
    problem(http.get("/v1/streams/a"), 404, "no_such_stream")


@pytest.mark.parametrize(
    ("request_", "status", "code"),
    [
        ({"json": {"stream": ["a", "b"], "value": [1]}}, 422, "invalid"),
        ({"json": {"stream": ["a"] * 9000, "value": [1] * 8999}}, 422, "invalid"),
        ({"json": {"stream": ["a", None], "value": [1, 2]}}, 422, "invalid"),
        ({"json": {"stream": ["a", "b\n"], "value": [1, 2]}}, 422, "invalid"),
        ({"json": {"stream": ["a"], "value": [1]}, "params": {"time_zone": "CET"}}, 422, "invalid"),
        ({"json": [1]}, 422, "invalid"),
        ({"content": b'{"stream": ["a"'}, 400, "malformed"),
        ({"content": arrow_body({"stream": ["a"], "value": [1]})[:-30]}, 400, "malformed"),
        ({"content": arrow_body({"stream": ["a"], "value": ["x"]})}, 422, "invalid"),
        ({"content": arrow_body({"stream": [1], "value": [1]})}, 422, "invalid"),
        ({"content": b"stream,value\na,1", "params": {"value_colum": "x"}}, 422, "invalid"),
        ({"content": b"{}", "headers": {"Content-Type": "image/png"}}, 415, "unsupported_type"),
        ({"content": b"{}", "headers": {"Content-Encoding": "br"}}, 415, "unsupported_encoding"),
        ({"content": b"{}", "headers": {"Content-Encoding": "gzip"}}, 400, "malformed"),
    ],
)
def test_a_bad_body_is_refused_whole(http, request_, status, code):
    problem(http.post("/v1/points", **request_), status, code)
    assert http.get("/v1/streams").json()["total"] == 0


def test_a_socket_scores_and_outlives_a_bad_message(http, expected):
    points = listed(STAMPS)
    with http.websocket_connect("ws://localhost/v1/streams/a%2Fb/ws") as socket:
        socket.send_json({"points": points[:1]})
        first = socket.receive_json()["results"]
        socket.send_text("{")
        assert socket.receive_json()["code"] == "malformed"
        socket.send_bytes(json.dumps({"points": points[1:]}).encode())
        assert scores_of(first + socket.receive_json()["results"]) == expected
    assert scores_of(history(http, "a/b")) == expected


@pytest.mark.skipif("COLONNADE_DATA" not in os.environ, reason="needs COLONNADE_DATA")
def test_a_nab_file_comes_back_scored(http):
    path = next(Path(os.environ["COLONNADE_DATA"]).rglob("nyc_taxi.csv"))
    times, values = np.loadtxt(path, str, delimiter=",", skiprows=1, unpack=True)
    results = http.post("/v1/streams/taxi/points", content=path.read_bytes()).json()["results"]
    detector = Detector(device="cpu")
    assert scores_of(results) == detected(times.astype("M8[s]"), values.astype(float), detector)
