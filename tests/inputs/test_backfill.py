"""`colonnade backfill`, from a real Prometheus."""

import time

import pytest

from colonnade.service.inputs.prometheus import backfill
from support.fleet import colonnade, history, path_of, rules_file, steady, stream_ids, times_until
from support.prometheus import PROMETHEUS, needs_prometheus, running
from support.remote_write import series, write
from support.server import Server

pytestmark = needs_prometheus

TIMES, VALUES = (1000 * times_until(600, ago=30)).tolist(), steady(600).tolist()
LOAD, ORDERS = 'load{job="shop",site="eu"}', 'orders_total{job="shop",site="eu"}'


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("backfill") / "prometheus"
    config = {"global": {"external_labels": {"site": "eu"}}}
    flags = "--storage.tsdb.path=data", "--web.enable-remote-write-receiver"
    with running(folder, PROMETHEUS, config, *flags) as http:
        counts = [(at, 30.0 * (step % 100 + 1)) for step, at in enumerate(TIMES)]
        write(
            http,
            series({"__name__": "load", "job": "shop"}, *zip(TIMES, VALUES, strict=True)),
            series({"__name__": "load", "job": "test"}, (TIMES[0], 1.0)),
            *(series({"__name__": "orders_total", "job": "shop", "pod": p}, *counts) for p in "ab"),
        ).raise_for_status()
        yield str(http.base_url)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("taught")
    rule = {"match": "orders_total", "drop_labels": ["pod"], "merge": "sum"}
    with Server(folder, "--rules", str(rules_file(folder, rule)), "--max-streams", "8") as server:
        yield server


def run(server, source, selector):
    return colonnade(
        "backfill", selector, "--prometheus", source, "--last", "3h", "--url", server.url
    )


def test_history_meets_the_rules_and_live_samples_continue_it(server, source, monkeypatch):
    monkeypatch.setattr(backfill, "MOST_SAMPLES", 100)  # So that stretches are split.
    result = run(server, source, '{__name__=~"load|orders.*", job!="test"}')
    assert (result.exit_code, result.stderr.splitlines()[-1]) == (0, "sent 1,800 samples")
    assert stream_ids(server.http) == [LOAD, ORDERS]
    assert [point["value"] for point in history(server.http, LOAD)] == VALUES

    labels = {"__name__": "orders_total", "job": "shop", "site": "eu"}
    live = [series(labels | {"pod": pod}, (TIMES[-1] + 15_000, 3030.0)) for pod in "ab"]
    write(server.http, *live).raise_for_status()
    points = history(server.http, ORDERS)
    assert [point["value"] for point in points] == [4.0] * 599 and points[-1]["status"] == "ok"


def test_where_live_data_came_first_the_stream_relearns(server, source):
    server.http.delete(path_of(LOAD))
    labels = {"__name__": "load", "job": "shop", "site": "eu"}
    write(server.http, series(labels, (int(time.time() * 1000), 1.0)))
    assert run(server, source, 'load{job!~"t.*"}').exit_code == 0
    assert [point["value"] for point in history(server.http, LOAD)] == [*VALUES, 1.0]
    assert server.http.post(f"{path_of(LOAD)}/relearn").json()["points_seen"] == 601


def test_mistakes_are_explained(server, source):
    for prometheus, selector, cause in [
        (source, "absent", "no samples of absent in the last 3h"),
        (source, "rate(load[5m])", "is not a selector"),
        (source, '{job=~"("}', "Prometheus answered"),
        (server.url, "load", "Prometheus answered 404"),
        (source.removeprefix("http://"), "load", "http://"),
    ]:
        result = run(server, prometheus, selector)
        assert result.exit_code == 1 and cause in result.stderr
