"""No background task or thread dies unseen."""

import subprocess
import sys
from collections import Counter

from colonnade.service.alerting.alerter import Alerter
from colonnade.service.alerting.delivery import Sender
from colonnade.service.inputs.prometheus.queries import _Poller
from colonnade.service.inputs.prometheus.remote_write import RemoteWrite
from colonnade.service.live import background
from colonnade.service.live.follower import Follower
from colonnade.service.live.restoring import Restorer
from support.fleet import faulty, post, rules_file, scraped, times_until
from support.server import eventually, serving
from support.webhook import webhook

TASKS = {
    "track_incidents": (Follower, "run"),
    "keep_time": (Alerter, "keep_time"),
    "reload_on_hangup": (Alerter, "reload_on_hangup"),
    "notify": (Sender, "run"),
    "query": (_Poller, "_run"),
    "forget_series": (RemoteWrite, "keep_tidy"),
    "watch_group": (Restorer, "run"),
}


def test_a_task_that_fails_is_logged_counted_and_restarted(tmp_path, monkeypatch, caplog):
    starts = Counter()

    def failing_once(name, work):
        async def run(*arguments):
            starts[name] += 1
            if starts[name] == 1:
                raise RuntimeError(f"{name} broke")
            if name != "query":  # There is no Prometheus to ask.
                await work(*arguments)

        return run

    monkeypatch.setattr(background, "FIRST_PAUSE_SECONDS", 0.01)
    for name, (owner, method) in TASKS.items():
        monkeypatch.setattr(owner, method, failing_once(name, getattr(owner, method)))
    with webhook() as hook:
        queries = {"prometheus": {"url": hook.url}, "queries": [{"name": "a", "expr": "up"}]}
        rules = rules_file(tmp_path, notify=[{"webhook": hook.url}], **queries)
        with serving(tmp_path, rules=rules) as http:
            post(http, "b", times_until(1500), faulty(1500))
            eventually(hook.incidents)
            eventually(lambda: starts == dict.fromkeys(TASKS, 2))
            failures = scraped(http, "colonnade_upkeep_failures_total")
    assert {one.labels["task"] for one in failures if one.value} == set(TASKS)
    assert all(f"{name} broke" in caplog.text for name in TASKS)


def test_a_thread_that_dies_stops_the_process():
    program = """
import threading
from colonnade.service.live.background import exit_when_a_thread_dies
exit_when_a_thread_dies()
threading.Thread(target=lambda: 1 / 0, name="journal").start()
threading.Event().wait()
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=120)
    assert ended.returncode == 1
    assert b"the thread journal failed" in ended.stderr and b"ZeroDivisionError" in ended.stderr
