"""`colonnade rules dry-run`, on a real Prometheus's history."""

import json
import re
import time

import numpy as np
import pytest

from colonnade.service.alerting.rules import Rules
from colonnade.service.backtest.prometheus import selectors_in
from colonnade.service.inputs.prometheus.backfill import read_history
from support import remote_write
from support.fleet import colonnade, rules_file
from support.prometheus import PROMETHEUS, needs_prometheus, running
from support.server import serving
from support.webhook import QuietHandler, listening

SAMPLES, STEP = 500, 5
RULES = [
    {"keep": False},
    {"match": "requests_total", "keep": True, "drop_labels": ["pod"], "merge": "sum"},
    {"match": '{job="api"}', "keep": True, "settings": {"sensitivity": "paging"}},
    {"match": "seconds", "keep": True, "quantiles": [0.5], "drop_labels": ["pod"]},
]


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    """Traffic triples at sample 300, requests slow down at 380, and the queue jumps at 440."""
    folder, random = tmp_path_factory.mktemp("backtest") / "prometheus", np.random.default_rng(0)
    steps = np.arange(SAMPLES)
    times = 1000 * ((int(time.time()) // STEP - SAMPLES - 20) * STEP + STEP * steps)

    def during(first):
        return (steps >= first) & (steps < first + 12)

    def series(name, values, **labels):
        labels = {"__name__": name, "job": "api", **labels}
        return remote_write.series(labels, *zip(times, values, strict=True))

    written = [series("queue", random.normal(100, 1, SAMPLES) + 80 * during(440))]
    written.append(series("ignored", 100 + 80 * during(200), job="other"))
    for pod in "ab":
        counts = random.poisson(2000 * (1 + 2 * during(300))).cumsum()
        written.append(series("requests_total", counts, pod=pod))
        quick = random.binomial(1000, np.where(during(380), 0.1, 0.9))
        for bound, counts in (("0.1", quick), ("1", 1000 + 0 * quick), ("+Inf", 1000 + 0 * quick)):
            written.append(series("seconds_bucket", counts.cumsum(), pod=pod, le=bound))
    for bound in ("0.1", "1", "+Inf"):  # A pod that ends with no stale marker.
        labels = {"__name__": "seconds_bucket", "job": "api", "pod": "gone", "le": bound}
        written.append(remote_write.series(labels, *zip(times[:350], steps, strict=False)))
    flags = "--storage.tsdb.path=data", "--web.enable-remote-write-receiver"
    with running(folder, PROMETHEUS, {}, *flags) as http:
        reply = remote_write.write(http, *written)
        assert reply.is_success, reply.text
        http.times = times // 1000
        yield http


def pages_in(output):
    rows = output.split("\nPages\n")[1].split("\n\n")[0].splitlines()[1:]
    return [(row[:19], row.split("any receiver  ")[1]) for row in rows]


@needs_prometheus
def test_prometheus_gives_the_pages_of_a_server_that_it_fed(prometheus, tmp_path):
    file, url = rules_file(tmp_path, *RULES), str(prometheus.base_url)
    tried = colonnade(
        "rules", "dry-run", file, "--prometheus", url, "--last", "1h", "--learn", "0s"
    )
    pages = pages_in(tried.stdout)
    streams = [cause.split(": ")[0] for _, cause in pages]
    assert [*dict.fromkeys(streams)] == [
        'requests_total{job="api"}',
        'seconds{job="api",quantile="0.5"}',
        'queue{job="api"}',
    ]
    with serving(tmp_path, rules=file) as http:
        start = int(prometheus.times[0]) * 1000
        for stretch in read_history(prometheus, '{job="api"}', start):
            headers = remote_write.HEADERS
            http.post("/api/v1/write", content=stretch.body, headers=headers).raise_for_status()
        found = http.post("/v1/rules/dry-run", json={"rules": RULES}).json()
    assert [(one["time"][:19].replace("T", " "), one["cause"]) for one in found["pages"]] == pages


@needs_prometheus
def test_queries_known_incidents_a_budget_and_a_report(prometheus, tmp_path):
    query = {"name": "depth", "expr": "max(last_over_time(queue[5s]))", "every": "5s"}
    unused = {"url": "http://prometheus.invalid"}
    file = rules_file(tmp_path, {"match": "depth"}, queries=[query], prometheus=unused)
    known, report = tmp_path / "known.csv", tmp_path / "out.html"
    known.write_text(
        f"start,end,name,match\n{prometheus.times[438]},,Full,\n{prometheus.times[438]},,Typo,dept\n"
        f"{prometheus.times[150]},{prometheus.times[160]},Unseen,\n"
    )
    tried = colonnade(
        *("rules", "dry-run", file, "--prometheus", prometheus.base_url, "--last", "1h"),
        *("--learn", "1h", "--incidents", known, "--tolerance", "0s", "--pages", "100/1d"),
        *("--report", report),
    )
    assert pages_in(tried.stdout)[0][1].startswith("depth: a spike")
    assert re.search(r"found 1 of 3 \(median (10|15|20) s late\), missed 2; 0 other", tried.stdout)
    assert "is the most sensitive that keeps to 3 pages. With it: found 1 of 3" in tried.stdout
    assert "dept is missed: it does not select depth" in tried.stderr
    assert "<td>Unseen</td>" in report.read_text()


@needs_prometheus
@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "add --match"),
        (["--match", "absent"], "Prometheus has no samples"),
        (["--match", "{job=api}"], "is not a selector"),
        (["--match", "queue", "--pages", "3"], "such as 3/7d"),
        (["--match", "queue", "--last", "week"], "--last: 'week' is not a duration"),
        (["--match", "queue", "--report", "missing/out.html"], "missing/out.html: No such file"),
    ],
)
def test_a_mistake_is_one_line(prometheus, tmp_path, flags, cause):
    tried = colonnade(
        "rules", "dry-run", rules_file(tmp_path), "--prometheus", prometheus.base_url, *flags
    )
    assert tried.exit_code == 1 and cause in tried.stderr and tried.stderr.count("\n") == 1


def test_the_series_to_read_are_those_that_the_rules_keep():
    rules = Rules.parse({"rules": [*RULES, {"match": "other", "labels": {"a": "b"}}]})
    assert selectors_in(rules) == ["requests_total", '{job="api"}', "seconds", "seconds_bucket"]


def test_a_server_is_sent_no_secret(tmp_path):
    class Handler(QuietHandler):
        def do_POST(self):
            self.server.body = self.rfile.read(int(self.headers["Content-Length"])).decode()
            self.reply(200, b'{"progress": 0.5, "trying": "it"}\n{"error": "no room"}\n')

    secrets = {"headers": {"Key": "secret"}, "credentials_file": "secret"}
    source = {"url": "http://user:secret@prometheus.invalid", **secrets}
    notify = [{"webhook": "http://chat.invalid/secret", "per": "group", **secrets}]
    queries = [{"name": "a", "expr": "up", "prometheus": source}]
    file = rules_file(tmp_path, notify=notify, prometheus=source, queries=queries)
    with listening(Handler) as server:
        tried = colonnade("rules", "dry-run", file, "--url", server.url)
    assert tried.stderr == "error: no room\n" and "secret" not in server.body
    assert Rules.parse(json.loads(server.body)).notify[0].per == "group"
