"""The shipped rules, recipes and Grafana dashboard, with a real Prometheus and Alertmanager."""

import json
import re
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest

from colonnade.service.alerting.rules import Rules, RulesError
from colonnade.service.bench.alerting import fleet
from colonnade.service.bench.alerting.pages import measure
from colonnade.service.types.labels import parse_series
from support.containers import ROOT
from support.fleet import history, incidents, post, rules_file, scraped, steady
from support.prometheus import ALERTMANAGER, PROMETHEUS, needs_prometheus, running
from support.remote_write import series, write
from support.server import Server, eventually
from support.webhook import QuietHandler, listening, webhook

CONFIG = ROOT / "deploy/config"
# Debian's build defaults to a system folder, where samples would outlive the test.
OWN_DATA = "--storage.tsdb.path=data"


def test_the_shipped_rules_page_on_nothing_until_a_recipe_is_taken_in(tmp_path):
    disk = 'node_filesystem_avail_bytes{fstype="ext4",instance="a"}'
    assert Rules.load(CONFIG / "rules.yaml").policy(disk).settings["mute"]
    file = shutil.copytree(CONFIG, tmp_path / "config") / "rules.yaml"
    file.write_text(file.read_text().replace("# - include", "- include"))
    rules = Rules.load(file)
    assert not rules.policy(disk).settings["mute"] and rules.policy("other").settings["mute"]
    assert len(rules.queries) == 10 and rules.prometheus.url.host == "prometheus"
    counters = {"node_vmstat_oom_kill": True, "node_netstat_Tcp_CurrEstab": False}
    assert {name: rules.route(parse_series(name)).counter for name in counters} == counters
    (file.parent / "recipes/disk.yaml").write_text("rules: [{include: ../rules.yaml}]")
    with pytest.raises(RulesError, match=r"disk\.yaml: rules #1: 'include' is not a key"):
        Rules.load(file)


def alertmanager(folder, pager):
    """It groups nothing itself, so each alert is a page."""
    route = {"receiver": "pager", "group_by": ["..."], "group_wait": "0s", "group_interval": "1s"}
    receivers = [{"name": "pager", "webhook_configs": [{"url": pager.url}]}]
    config = {"route": route, "receivers": receivers}
    return running(folder, ALERTMANAGER, config, "--storage.path=.", "--cluster.listen-address=")


def job(name, url, **more):
    return {
        "job_name": name,
        "static_configs": [{"targets": [url.removeprefix("http://")]}],
        **more,
    }


def pages(pager):
    return [page["alerts"][0] for page in pager.bodies]


DB, MAIL = 'latency{job="db"}', 'latency{job="mail"}'
CALLERS = [f'latency{{job="web",route="{n}"}}' for n in range(29)]


class Shop(QuietHandler):
    def do_GET(self):
        shop = self.server
        shop.faulty_scrapes += shop.is_faulty
        scrapes = shop.faulty_scrapes
        # The database slows first, and by less. It goes on to twice its first jump.
        jumps = {DB: min(scrapes, 2) * 40, MAIL: 100 * (scrapes > 0)}
        jumps |= dict.fromkeys(CALLERS, 200 * (scrapes > 2))
        lines = [f"{one} {shop.noise.normal(100, 1) + jump}\n" for one, jump in jumps.items()]
        self.reply(200, "".join(lines).encode())

    def end_headers(self):
        self.send_header("Content-Type", "text/plain; version=0.0.4")
        super().end_headers()


@needs_prometheus
def test_a_fault_that_moves_thirty_series_is_one_page_and_grafana_has_its_data(tmp_path):
    with ExitStack() as stack:
        pager, shop = stack.enter_context(webhook()), stack.enter_context(listening(Shop))
        shop.noise, shop.is_faulty, shop.faulty_scrapes = np.random.default_rng(1), False, 0
        manager = stack.enter_context(alertmanager(tmp_path / "alertmanager", pager))
        rules = rules_file(
            tmp_path,
            {"keep": False, "settings": {"sensitivity": "paging", "min_change": 10}},
            {"match": "latency", "keep": True, "drop_labels": ["instance"]},
            {"match": '{job=~"db|web"}', "labels": {"system": "shop"}},
            notify=[{"alertmanager": str(manager.base_url), "per": "group"}],
            group_wait="5s",
        )
        server = stack.enter_context(Server(tmp_path, "--rules", str(rules), "--max-streams", "32"))
        for seed, stream in enumerate([DB, MAIL, *CALLERS]):
            post(server.http, stream, time.time() - np.arange(400)[::-1] / 4, steady(400, seed))
        config = {
            "global": {"scrape_interval": "1s"},
            "scrape_configs": [
                job("shop", shop.url, honor_labels=True, scrape_interval="250ms"),
                job("colonnade", server.url),
                job("scores", server.url, honor_labels=True, metrics_path="/metrics/scores"),
            ],
            "remote_write": [
                {
                    "url": f"{server.url}/api/v1/write",
                    "queue_config": {"batch_send_deadline": "200ms"},
                }
            ],
        }
        source = stack.enter_context(running(tmp_path / "prometheus", PROMETHEUS, config, OWN_DATA))

        def ask(query):
            return source.get("/api/v1/query", params={"query": query}).json()["data"]["result"]

        eventually(lambda: len(history(server.http, DB)) > 405)
        assert incidents(server.http) == []
        shop.is_faulty = True
        eventually(lambda: len(pages(pager)) == 2)
        found = {page["labels"]["job"]: page["annotations"] for page in pages(pager)}
        assert (found["db"]["incidents"], found["mail"]["incidents"]) == ("30", "1")
        assert re.match(rf"{re.escape(DB)}: \D+ 1[78]\d", found["db"]["summary"])
        assert float(found["db"]["latest"]) == pytest.approx(180, abs=5)

        # The streams are merged, so they have no instance, and must not gain ours.
        joined = "avg without (instance) (latency) > ignoring (metric) colonnade_stream_lower"
        assert eventually(lambda: ask(joined))
        dashboard = json.loads(
            (ROOT / "deploy/monitoring/grafana/dashboards/colonnade.json").read_text()
        )
        queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
        for variable in dashboard["templating"]["list"][1:]:
            queries.append(re.fullmatch(r"label_values\((.+), \w+\)", variable["query"])[1])
        values = {"$metric": "latency", "$job": ".*", "$instance": ".*", "$__rate_interval": "1m"}
        for query in queries:
            assert eventually(lambda: ask(re.sub(r"\$\w+", lambda m: values[m[0]], query)), 30)  # noqa: B023
        assert len(queries) == 12 and len(pages(pager)) == 2


class Service:
    """Writes a service's histogram and a disk's free space into Prometheus, a sample a second."""

    BOUNDS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, np.inf)

    def __init__(self, prometheus, start):
        self.prometheus, self.time, self.noise = prometheus, start, np.random.default_rng(0)
        self.buckets, self.free = np.zeros(len(self.BOUNDS)), 5e11

    def run_until(self, end, slowdown=1, filling=0):
        rows = {}
        while self.time < int(end):
            self.time, self.free = self.time + 1, self.free - filling
            took = slowdown * self.noise.lognormal(np.log(0.08), 0.4, self.noise.poisson(500))
            self.buckets += (took[:, None] <= self.BOUNDS).sum(axis=0)
            values = {
                f'http_request_duration_seconds_bucket{{job="api",le="{bound}"}}': count
                for bound, count in zip(self.BOUNDS, self.buckets, strict=True)
            }
            values['http_requests_total{code="200",job="api"}'] = self.buckets[-1]
            values['node_filesystem_avail_bytes{mountpoint="/"}'] = self.free
            values['node_filesystem_size_bytes{mountpoint="/"}'] = 1e12
            for name, value in values.items():
                rows.setdefault(name, []).append((1000 * self.time, value))
        if rows:
            sent = [series(dict(sorted(parse_series(n).items())), *own) for n, own in rows.items()]
            write(self.prometheus, *sent).raise_for_status()

    @contextmanager
    def live(self, **fault):
        """Keeps up with the clock, however long the block waits for a reply."""

        def run():
            while not ended.wait(0.1):
                self.run_until(time.time(), **fault)

        with ThreadPoolExecutor(1) as thread:
            ended = threading.Event()
            writing = thread.submit(run)
            try:
                yield
            finally:
                ended.set()
            writing.result()


@needs_prometheus
def test_the_recipes_start_warm_and_catch_a_slowdown_a_filling_disk_and_a_lost_job(tmp_path):
    """With seconds in place of the recipes' minutes and hours."""
    quick = "\n    every: 1s\n    history: 20m\n    delay: 3s"
    for name in ("service", "disk"):
        text = (CONFIG / f"recipes/{name}.yaml").read_text()
        text = re.sub(r"\n    (every|history): .*", "", text).replace(": 15m", ": 2")
        text = text.replace("silence_after: 3m", "silence_after: 1h")  # Until the job is to vanish.
        text = re.sub(r"- name: .*", lambda line: line[0] + quick, text)
        (tmp_path / f"{name}.yaml").write_text(re.sub(r"\[(2m|6h)\]", "[4s]", text))
    with ExitStack() as stack:
        pager = stack.enter_context(webhook())
        manager = stack.enter_context(alertmanager(tmp_path / "alertmanager", pager))
        flag = "--web.enable-remote-write-receiver"
        source = stack.enter_context(
            running(tmp_path / "prometheus", PROMETHEUS, {}, OWN_DATA, flag)
        )
        rules = rules_file(
            tmp_path,
            {"include": "service.yaml"},
            {"include": "disk.yaml"},
            {"resolve_after": "1m"},
            prometheus={"url": str(source.base_url)},
            notify=[{"alertmanager": str(manager.base_url)}],
        )
        now = int(time.time())
        service = Service(source, now - 1300)
        service.run_until(now - 400)
        service.run_until(now - 395, slowdown=2)  # In the history, and too recent for backfill_age.
        service.run_until(now)
        server = Server(tmp_path, "--rules", str(rules), "--max-streams", "8")

        def are_live():
            found = server.http.get("/v1/queries").json()["queries"]
            return {one["status"] for one in found} == {"live"}

        with service.live():
            stack.enter_context(server)
            eventually(are_live)
            assert history(server.http, 'service_p99_seconds{job="api"}')[1100]["status"] == "ok"
            assert [one["notified"] for one in incidents(server.http)] == [False]
        with service.live(slowdown=4, filling=1e8):
            eventually(lambda: len(pages(pager)) >= 2, 60)
        paged = {page["labels"]["metric"] for page in pages(pager)}
        assert paged == {"service_p99_seconds", "disk_shortfall_in_a_day"}

        recipe = tmp_path / "service.yaml"
        recipe.write_text(recipe.read_text().replace("silence_after: 1h", "silence_after: 3s"))
        server.http.post("/v1/rules/reload").raise_for_status()

        def silences():
            found = [page["labels"] for page in pages(pager)]
            return [one for one in found if one["alertname"] == "ColonnadeSilence"]

        [lost] = eventually(silences, 60)
        assert (lost["metric"], lost["job"]) == ("service_request_rate", "api")
        [silent] = scraped(server.http, "colonnade_stream_silent", "/metrics/scores")
        assert silent.labels["metric"] == "service_request_rate"


@needs_prometheus
@pytest.mark.long
def test_a_day_of_the_benchmarks_fleet_names_its_bad_pod_and_pages_on_errors(tmp_path):
    service = fleet.Fleet(0, days=1)
    deploy, service.learned = service.deploys[0], 6 * fleet.HOUR
    service.faults = [
        fleet.Fault(fleet.BAD_POD, deploy, deploy + 30, "api-01-00"),
        fleet.Fault(fleet.ERRORS, deploy + 80, deploy + 100),
    ]
    outcome = measure(Rules.load(CONFIG / "recipes/service.yaml"), service, tmp_path, "cpu")
    assert [one.first.minute - one.fault.start < 12 for one in outcome.findings] == [True, True]
    assert outcome.routine == []
