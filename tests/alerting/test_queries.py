"""Queries of the rules file, against a stand-in for Prometheus that can be made to fail."""

import json
import shutil
import socket
import time
from datetime import datetime
from functools import partial
from urllib.parse import parse_qsl

import numpy as np
import pytest

from colonnade.service.alerting.rules import Rules, RulesError
from colonnade.service.inputs.prometheus import queries
from support.fleet import history, rules_file, scraped, stream_ids
from support.prometheus import victoria_metrics
from support.server import eventually, serving
from support.webhook import QuietHandler, listening

EXPR = 'up{note="a&b=\\"c\\" +"}'
STREAM = 'mine{note="<b>\\"</b>"}'


class Api(QuietHandler):
    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        if form["query"] == "vector(time())":
            return self.reply(400)
        self.server.asked.append((self.path, self.headers["Authorization"], form))
        times = range(int(form["start"]), int(form["end"]) + 1, int(form["step"]))
        result = {"metric": {"note": '<b>"</b>'}, "values": [[t, str(t % 7)] for t in times]}
        status, body = 200, {"status": "success", "data": {"result": [result]}}
        if form["query"] != EXPR:
            status, body = 400, {"status": "error", "error": "1:4: parse error: unclosed"}
        elif len(times) > self.server.most_steps:
            status, body = self.server.too_long
        self.reply(status, json.dumps(body | self.server.trouble).encode())


@pytest.fixture
def api(monkeypatch):
    monkeypatch.setattr(queries, "FIRST_PAUSE_SECONDS", 0.02)
    monkeypatch.setattr(queries, "LONGEST_PAUSE_SECONDS", 0.1)
    with listening(Api) as api:
        api.asked, api.trouble, api.most_steps = [], {}, 600
        api.too_long = 422, {"status": "error", "error": "would load too many samples"}
        yield api


def statuses(http):
    return {one["name"]: one for one in http.get("/v1/queries").json()["queries"]}


def test_a_query_has_no_gap_or_repeat_whatever_fails_and_harms_no_other(tmp_path, api):
    def await_present():
        now = time.time()
        eventually(lambda: STREAM in stream_ids(http) and times()[-1] >= now - 2)

    def times():
        points = history(http, STREAM)
        return [datetime.fromisoformat(point["timestamp"]).timestamp() for point in points]

    (tmp_path / "token").write_text("sesame\n")
    server = {"url": f"{api.url}/prefix/", "credentials_file": str(tmp_path / "token")}
    mine = {"name": "mine", "expr": EXPR, "every": "1s", "history": "30m", "delay": "1s"}
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # Ours, and not listening.
        nowhere = {"url": f"http://me:secret@127.0.0.1:{closed.getsockname()[1]}"}
        others = [
            {"name": "bad", "expr": "up{"},
            {"name": "far", "expr": "up", "prometheus": nowhere},
        ]
        rules = rules_file(tmp_path, {"keep": False}, prometheus=server, queries=[mine, *others])
        with serving(tmp_path, rules=rules) as http:
            await_present()
            eventually(lambda: all(statuses(http)[name]["error"] for name in ("bad", "far")))
            found = statuses(http)
            assert "parse error: unclosed" in found["bad"]["error"]
            assert "cannot reach" in found["far"]["error"] and "secret" not in str(found)
            assert [found[name]["status"] for name in ("bad", "far")] == ["failing"] * 2
            failures = scraped(http, "colonnade_query_failures_total")
            assert {one.labels["query"] for one in failures if one.value} == {"bad", "far"}

            for api.trouble in ({"warnings": ["a store is down"]}, {"isPartial": True}):
                eventually(lambda: "is partial" in (statuses(http)["mine"]["error"] or ""))
            eventually(
                lambda: scraped(http, "colonnade_query_lag_seconds", query="mine")[0].value > 1
            )
            api.trouble = {"warnings": ["PromQL info: a remark"]}
            await_present()
            eventually(lambda: statuses(http)["mine"]["status"] == "live")

            rules_file(tmp_path, {"keep": False}, prometheus=server, queries=[mine])
            http.post("/v1/rules/reload").raise_for_status()
            assert list(statuses(http)) == ["mine"]
    api.asked.clear()
    with serving(tmp_path, rules=rules) as http:
        await_present()
        found = times()
        assert len(found) > 1800 and set(np.diff(found)) == {1}
        assert not scraped(http, "colonnade_remote_write_samples_total", outcome="refused")[0].value
        path, key, form = eventually(lambda: api.asked)[0]
    assert (path, key) == ("/prefix/api/v1/query_range", "Bearer sesame")
    assert int(form["start"]) > found[-60]


def seconds_and_values(http, stream):
    points = history(http, stream) if stream in stream_ids(http) else []
    return [(datetime.fromisoformat(p["timestamp"]).timestamp(), p["value"]) for p in points]


MIMIR = 400, {"status": "error", "errorType": "bad_data", "error": "range exceeds the limit"}
THANOS = 200, {"status": "success", "warnings": ["exceeded samples limit"], "data": {"result": []}}


def test_a_range_shrinks_however_a_server_refuses_it(tmp_path, api):
    refusals = MIMIR, THANOS, THANOS, (502, {})
    with serving(tmp_path, rules=rules_file(tmp_path)) as http:
        for number, api.too_long in enumerate(refusals):
            api.most_steps, api.asked, name = 100, [], f"q{number}"
            query = {"name": name, "expr": EXPR, "history": "10h", "accept_partial": number == 2}
            rules_file(tmp_path, prometheus={"url": api.url}, queries=[query])
            http.post("/v1/rules/reload").raise_for_status()
            eventually(lambda name=name: statuses(http)[name]["status"] == "live")
            times = [time for time, _ in seconds_and_values(http, STREAM.replace("mine", name))]
            assert len(times) >= 599 and set(np.diff(times)) == {60}
            assert len(api.asked) < 20


@pytest.mark.skipif(not shutil.which("victoria-metrics"), reason="needs victoria-metrics")
def test_victoriametrics_latency_offset_is_waited_out(tmp_path):
    began = int(time.time())
    seconds = range(began - 200, began + 300)
    samples = {"values": [t % 997 for t in seconds], "timestamps": [1000 * t for t in seconds]}
    with victoria_metrics(tmp_path / "vm") as victoria:
        victoria.post("/api/v1/import", json={"metric": {"__name__": "raw"}, **samples})
        victoria.get("/internal/force_flush").raise_for_status()
        asked = {"query": "raw", "time": began - 100}
        eventually(lambda: victoria.get("/api/v1/query", params=asked).json()["data"]["result"])
        query = {"expr": "raw", "every": "1s", "history": "1m"}
        both = [query | {"name": "hasty", "delay": "1s"}, query | {"name": "default"}]
        rules = rules_file(tmp_path, prometheus={"url": str(victoria.base_url)}, queries=both)
        with serving(tmp_path, rules=rules) as http:
            until = time.time() - 29  # So the last few steps are asked for one at a time.
            for name in ("hasty", "default"):
                found = partial(seconds_and_values, http, name)
                eventually(lambda found=found: any(second > until for second, _ in found()))
                assert all(value == second % 997 for second, value in found())
                assert set(np.diff([second for second, _ in found()])) == {1}
                status = statuses(http)[name]
                assert (status["status"], status["series"]) == ("live", 1)
                assert 30 < status["delay_seconds"] <= 33


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"queries": [{"name": "a", "expr": "up"}]}, "needs `prometheus`"),
        ({"queries": [{"name": "a b", "expr": "up"}]}, "give a metric name"),
        ({"queries": [{"name": "a", "expr": {"job": None}}]}, "single quotes"),
        ({"queries": [{"name": "a", "expr": "up"}] * 2}, "two queries are named"),
        ({"notify": [{"alertmanager": "http://localhost", "format": "text"}]}, "for a webhook"),
    ],
)
def test_a_fault_in_the_new_keys_is_named(document, message):
    with pytest.raises(RulesError, match=message):
        Rules.parse(document)
