"""A backtest against a live server that is given the same points, each at its own time."""

import asyncio
import subprocess
import sys
from contextlib import ExitStack
from html.parser import HTMLParser
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from colonnade.service.alerting import alerter, delivery, outbox
from colonnade.service.alerting.incidents import format_time
from colonnade.service.alerting.rules import Rules
from colonnade.service.backtest import server
from colonnade.service.backtest.known import Known
from colonnade.service.backtest.process import give_way
from colonnade.service.backtest.report import Report
from colonnade.service.backtest.results import Budget
from colonnade.service.backtest.run import Backtest
from colonnade.service.store.history import EARLIEST, Window
from colonnade.service.types import clock
from support.fleet import rules_file
from support.server import eventually, serving
from support.webhook import webhook

MINUTES, BEGIN = 330, 1_767_772_800  # A Wednesday, since a first weekend scores lower.
API, DB, WEB, CRON = (f'load{{job="{job}"}}' for job in ("api", "db", "web", "cron"))
SLIGHT, MUTED, PATCHED, WIDE = (
    f'load{{job="{j}"}}' for j in ("slight", "muted", "patched", "wide")
)
ODD = "<img src=x onerror=alert(1)> {0}"
PODS = [f'busy{{job="pods",pod="{n}"}}' for n in range(5)]
# Streams, the minutes of a fault, and what it adds to values of about 100. None stops them.
FAULTS = [
    ([DB, MUTED], 150, 170, 60),
    ([API], 152, 170, 40),
    ([DB], 160, 170, 400),
    ([API], 165, 170, 4000),
    ([SLIGHT], 180, 190, 15),
    *(([WEB], minute, 204, 0.7) for minute in range(190, 204)),
    ([WEB], 204, 210, 80),
    ([CRON], 215, 218, None),
    ([CRON], 230, 231, None),
    ([WIDE, ODD], 240, 246, 50),
    ([PATCHED], 255, 280, 60),
    ([API], 270, 275, 70),
    ([API], 275, 290, None),
    ([API], 290, 295, 70),
    ([PODS[2]], 280, 310, 300),
    ([CRON], 320, MINUTES, None),
]
RULES = [
    {"match": '{job=~"api|db|muted"}', "labels": {"team": "shop"}},
    {"match": SLIGHT, "settings": {"min_change": "30%"}},
    {"match": WEB, "settings": {"sensitivity": 0.2}},
    {"match": MUTED, "settings": {"mute": True}},
    {"match": CRON, "silence_after": "150s"},
    {"match": "busy", "settings": {"warm_up": "3650d"}, "peers_across": ["pod"]},
]


def points_at(minute, noise):
    values = {
        s: 100 + noise.normal()
        for s in (API, DB, WEB, CRON, SLIGHT, MUTED, PATCHED, WIDE, ODD, *PODS)
    }
    for streams, first, stop, size in FAULTS:
        for stream in streams * (first <= minute < stop):
            values[stream] = None if size is None else values[stream] + size
    values[WIDE] = {"a": noise.normal(), "b": values[WIDE]}
    now = BEGIN + 60 * minute
    sent = {stream: value for stream, value in values.items() if value is not None}
    return {"stream": list(sent), "timestamp": [now] * len(sent), "value": list(sent.values())}


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    """The server after its run, with the news of trouble that its receivers got, and when."""
    folder, now, noise = tmp_path_factory.mktemp("live"), [BEGIN], np.random.default_rng(0)
    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setattr(clock, "now", lambda: now[0] * clock.SECOND)
        patch.setattr(alerter, "TICK_SECONDS", 3600)
        patch.setattr(delivery, "POLL_SECONDS", 0.05)
        hooks = [stack.enter_context(webhook()) for _ in range(3)]
        notify = [
            {"webhook": hooks[0].url},
            {"webhook": hooks[1].url, "per": "group", "min_severity": "critical"},
            {"webhook": hooks[2].url, "match": '{team="shop"}', "min_severity": "critical"},
        ]
        file = rules_file(folder, *RULES, notify=notify)
        http = stack.enter_context(serving(folder, rules=file))
        core, tracker = http.app.state.core, http.app.state.alerter.tracker
        window = {"match": PATCHED, "start": BEGIN + 250 * 60, "duration": "15m"}
        http.post("/v1/maintenance", json=window | {"pause_learning": True}).raise_for_status()
        http.post(
            "/v1/events", json={"text": "deploy", "time": BEGIN + 148 * 60}
        ).raise_for_status()
        queued = {}

        def tick(db):
            tracker.tick(db, clock.now())
            query = "SELECT id, receiver, queued FROM fleet_outbox"
            queued.update((number, rest) for number, *rest in db.execute(query))

        for hook in hooks:
            hook.status = 503  # So that each notification is seen in its queue.
        for now[0] in range(BEGIN, BEGIN + 60 * MINUTES, 30):
            minute, is_half = divmod(now[0] - BEGIN, 60)
            if not is_half:
                http.post("/v1/points", json=points_at(minute, noise)).raise_for_status()
            if minute > 100:
                http.portal.call(core.follower.commit, tick)
            if minute in (120, 220) and is_half:
                http.portal.call(core.store.compact, core.registry.checkpoint, clock.now())
        for hook in hooks:
            hook.status = 200
        http.post("/v1/rules/reload").raise_for_status()  # New senders try at once.
        rules, told = Rules.load(file), []
        for place, (hook, receiver) in enumerate(zip(hooks, rules.notify, strict=True)):
            times = [t for queue, t in queued.values() if queue == outbox.queue_of(receiver)]

            def heard(hook=hook, receiver=receiver):
                return [one for body in hook.bodies for one in body[f"{receiver.per}s"]]

            eventually(lambda heard=heard, times=times: len(heard()) == len(times))
            news = zip(map(format_time, times), heard(), strict=True)
            told += [(t, place, one["summary"]) for t, one in news if one["status"] == "open"]
        yield SimpleNamespace(http=http, rules=rules, told=sorted(told))


def backtest(live, rules, budget=None, start=EARLIEST):
    """In this process, which is quicker."""
    state = live.http.app.state
    changes = live.http.portal.call(state.alerter.configurer.changes, rules)
    given = state.core, state.alerter, state.core.store.history(), rules, changes, Window()
    fleet = live.http.portal.call(server._fleet, *given)
    return Backtest(fleet, rules, start, "cpu", lambda *_: None).run(budget)


def listed(pages):
    return sorted((one["time"], place, one["cause"]) for one in pages for place in one["receivers"])


def test_the_pages_are_those_of_the_live_server(live):
    rules = live.rules.model_dump(mode="json", exclude_defaults=True)
    before = [live.http.get(f"/v1/{what}").json() for what in ("incidents", "streams")]
    found = live.http.post("/v1/rules/dry-run", json=rules).raise_for_status().json()
    assert listed(found["pages"]) == live.told and not found["notes"]
    assert [live.http.get(f"/v1/{what}").json() for what in ("incidents", "streams")] == before

    def pages(receiver, stream):
        return [
            one
            for one in found["pages"]
            if receiver in one["receivers"] and stream in one["streams"]
        ]

    group = pages(1, DB)[0]
    assert set(group["streams"]) == {DB, MUTED} and "“deploy”" in group["cause"]
    assert "worse" in [one["status"] for one in pages(2, DB)]
    assert not pages(0, MUTED) and not pages(0, SLIGHT) and not pages(2, WEB)
    assert (pages(0, WEB)[0]["severity"], pages(0, WEB)[0]["receivers"]) == ("warning", [0])
    assert [one["time"] for one in pages(0, CRON)] == [
        format_time((BEGIN + 60 * minute + 150) * clock.SECOND) for minute in (214, 319)
    ]
    assert pages(0, PATCHED)[0]["time"] == format_time((BEGIN + 60 * 265) * clock.SECOND)
    assert "peers" in pages(1, PODS[2])[0]["cause"]
    assert " in b" in pages(0, WIDE)[0]["cause"]


def test_other_rules_page_for_what_a_least_change_kept_quiet(live):
    rules = Rules.parse({"rules": [{"match": "busy", "keep": False}, *RULES[2:]]})
    run = backtest(live, rules, start=(BEGIN + 175 * 60) * clock.SECOND)
    assert run.pages[0].streams == [SLIGHT] and run.receivers[0].name == "any receiver"
    assert run.changed_streams == 1 and run.alerts_after > run.alerts_before
    assert run.not_simulated == ["keep"] and run.points < 14 * (MINUTES - 175)


def test_peers_that_a_rule_leaves_alone_are_named(live):
    rules = Rules.parse({"rules": [{"match": "busy", "peers_across": ["job"]}]})
    [note] = backtest(live, rules).notes
    assert note.startswith(f"5 of the streams, such as {PODS[0]}, have too few peers")
    [note] = backtest(live, Rules.parse({"rules": [{"peers_across": ["pod_name"]}]})).notes
    assert note.startswith("rules #1 compares nothing")


def test_a_budget_gives_the_most_sensitive_setting_within_it(live, monkeypatch):
    rules = Rules.parse({"rules": RULES})

    def pages(sensitivity):
        last = {"settings": {"sensitivity": sensitivity}}
        return len(backtest(live, Rules.parse({"rules": [*RULES, last]})).pages)

    allowed = pages("high") - 1
    tuning = backtest(live, rules, Budget(allowed, 60 * (MINUTES - 1))).tuning
    *over, best = tuning.attempts
    assert tuning.allowed == allowed >= best.pages == pages(best.sensitivity) == len(tuning.pages)
    assert over and all(one.pages is None and pages(one.sensitivity) > allowed for one in over)
    monkeypatch.setattr("colonnade.service.backtest.run.SENSITIVITIES", [0.99])
    assert backtest(live, rules, Budget(0, 60)).tuning.attempts[-1].pages is None


def test_the_report_says_what_was_found_and_keeps_text_as_text(live):
    def at(minute):
        return (BEGIN + 60 * minute) * clock.SECOND

    known = [
        Known("</td><script>x</script>", at(148), at(170), '{job="db"}'),
        Known("slight", at(180), at(190), "*slight*"),
        Known("long ago", at(-500), at(-400), ""),
    ]
    report = Report("<b>.yaml", backtest(live, live.rules), known, 0)
    (section,) = [one for one in report.sections() if one.title == "Known incidents"]
    assert [row[1:3] for row in section.rows] == [
        ["found", "2 min late"],
        ["missed", ""],
        ["no history", ""],
    ]
    assert section.text.startswith("found 1 of 2 (median 2 min late), missed 1; ")
    tags, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(report.page())
    assert not tags & {"script", "img", "b"}
    assert known[0].name in texts and any(text.startswith(ODD) for text in texts)


def test_a_backtest_that_is_given_up_ends_its_process(live, monkeypatch):
    started = []
    monkeypatch.setattr("colonnade.service.backtest.process.give_way", started.append)

    async def give_up():
        state = live.http.app.state
        lines = server.backtest(state.core, state.alerter, live.rules, Window(), None, "cpu")
        await anext(lines)
        waiting = asyncio.ensure_future(anext(lines))
        while not started:
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.05)
        waiting.cancel()
        await asyncio.wait([waiting])
        return state.alerter.configurer.trying.locked()

    assert not live.http.portal.call(give_up)
    eventually(lambda: not psutil.pid_exists(started[0]))


def test_its_process_gives_way():
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as child:
        give_way(child.pid)
        assert psutil.Process(child.pid).nice() == 19
        child.kill()
