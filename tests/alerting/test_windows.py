"""Maintenance windows: which streams they select, when they hold, and what is not learned."""

import random
import re
import time
from datetime import UTC, datetime

import numpy as np
import pytest

from colonnade import Detector
from colonnade.service.alerting.windows import MaintenanceWindow, Schedule
from colonnade.service.query.streams import by_re2
from colonnade.service.types.labels import Selector, fits, stream_id
from colonnade.service.types.scopes import Scope, ScopeIndex, by_python, members
from support.fleet import path_of, post, steady, times_until
from support.server import serving
from support.streams import scores_of

TIMES, VALUES = times_until(600), steady(600)
VALUES[300:350] += 40


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("windows")) as http:
        yield http


def pause(http, stream, first, stop):
    window = {"stream": stream, "start": float(TIMES[first]), "end": float(TIMES[stop])}
    reply = http.post("/v1/maintenance", json=window | {"pause_learning": True})
    return reply.raise_for_status().json()


def with_learning_off(http, stream, first, stop):
    """The scores of a stream whose owner turns learning off for those points."""
    scores = []
    for learning, part in (
        (True, slice(first)),
        (False, slice(first, stop)),
        (True, slice(stop, None)),
    ):
        http.put(path_of(stream), json={"learning": learning}).raise_for_status()
        scores += scores_of(post(http, stream, TIMES[part], VALUES[part]))
    return scores


@pytest.mark.parametrize("test", [by_python, by_re2])
def test_the_index_agrees_with_trying_each_scope(test):
    rng = random.Random(0)
    values = ["", "a", "ab", "abb", "b", "a|b", "a.b", "A", "a\nb", "ba"]
    patterns = [*values[:6], "a.*", "ab*", "ab?", "ab{0}", "(a|b)a", "a(b|)", "[ab]|ba", r"a\.b|b"]
    patterns += [r"a\|b", r"a\|b|b", "a|", ".+", r"a\w", "(?i:a)", "a+b", r"a\\|b"]

    def term():
        operator = rng.choice(["=", "!=", "=~", "!~"])
        return (
            f"{rng.choice('xy')}{operator}`{rng.choice(patterns if '~' in operator else values)}`"
        )

    ids = [None, None, "*", "m", "m*", '*x="a"*', 'm{x="a*b"}', "n*"]
    selectors = ["{" + ",".join(term() for _ in range(rng.randrange(3))) + "}" for _ in range(400)]
    scopes = [Scope(Selector.parse(one), rng.choice(ids)) for one in selectors]
    labels = [{"x": x, "y": y} for x in values for y in values]
    streams = [stream_id({"__name__": "m"} | {k: v for k, v in one.items() if v}) for one in labels]
    for stream, own, mask in zip(
        streams, labels, ScopeIndex(scopes, test).masks(streams), strict=True
    ):
        wanted = [s.selector.matches(own) and fits(stream, s.stream or "*") for s in scopes]
        assert list(members(mask)) == np.flatnonzero(wanted).tolist()


def test_many_scopes_try_a_value_only_against_those_that_begin_alike():
    tried = []

    def counting(pattern, texts):
        tried.extend(texts)
        return [re.fullmatch(pattern, text) for text in texts]

    scopes = [Scope(Selector.parse(f'{{job=~"{n}-.*",zone!="{n}"}}'), None) for n in range(1000)]
    streams = [f'up{{job="{n % 50}-x",pod="{n}"}}' for n in range(2000)]
    assert ScopeIndex(scopes, counting).masks(streams) == [1 << n % 50 for n in range(2000)]
    assert len(tried) == 50


def test_a_daily_window_keeps_its_hour_when_the_clocks_change():
    def at(*moment):
        return int(datetime(2026, *moment, tzinfo=UTC).timestamp() * 1e6)

    nightly = {"every": "1d", "time_zone": "Europe/Paris", "until": at(11, 1, 3, 30)}
    window = MaintenanceWindow(1, at(1, 10, 3), at(1, 10, 4), **nightly)
    assert window.occurrence(0) == (at(1, 10, 3), at(1, 10, 4))
    assert window.occurrence(at(3, 28, 4)) == (at(3, 29, 2), at(3, 29, 3))
    assert window.holds(at(7, 1, 2, 59)) and not window.holds(at(7, 1, 3))
    assert window.holds(at(11, 1, 3, 29)) and window.occurrence(at(11, 1, 3, 30)) is None


@pytest.mark.parametrize("size", [1, 3, 500])
def test_windows_cover_each_point_by_its_own_time(size):
    windows = [
        MaintenanceWindow(1, 100 * 10**6, 130 * 10**6, every="90s", until=400 * 10**6),
        MaintenanceWindow(2, 120 * 10**6, 300 * 10**6),
    ]
    rng, schedule = np.random.default_rng(0), Schedule(windows)
    times, index = rng.integers(0, 500, 500) * 10**6, rng.integers(0, 4, 500)
    parts = zip(*(np.split(one, range(size, 500, size)) for one in (index, times)), strict=True)
    covered = np.concatenate([schedule.cover(range(4), *part) for part in parts])
    pairs = zip(index.tolist(), times.tolist(), strict=True)
    assert covered.tolist() == [any(windows[n].holds(t) for n in members(m)) for m, t in pairs]


def test_a_pause_covers_a_backfill_and_is_replayed_without_its_window(tmp_path):
    with serving(tmp_path) as http:
        expected = with_learning_off(http, "manual", 290, 360)
        window = pause(http, "paused", 290, 360)
        assert http.get("/v1/maintenance").json() == {"windows": []}
        assert http.get("/v1/maintenance?past=true").json() == {"windows": [window]}
        both = {
            "stream": ["paused"] * 500 + ["plain"] * 500,
            "timestamp": TIMES[:500].tolist() * 2,
            "value": VALUES[:500].tolist() * 2,
        }
        scores = http.post("/v1/points", json=both).json()["raw_score"]
        assert scores[:290] == scores[500:790] and scores[:500] != scores[500:]
        http.delete(f"/v1/maintenance/{window['id']}").raise_for_status()
    with serving(tmp_path) as http:
        assert scores_of(post(http, "paused", TIMES[500:], VALUES[500:])) == expected[500:]


def test_a_pause_leaves_the_setting_and_the_snapshot_to_their_owner(http, tmp_path):
    window = {"stream": "own*", "start": float(TIMES[0]), "duration": "1d", "pause_learning": True}
    number = http.post("/v1/maintenance", json=window).json()["id"]
    post(http, "own", TIMES[:200], VALUES[:200])
    stream = http.get(path_of("own")).json()
    assert stream["settings"]["learning"] and stream["status"] == "warming_up"
    (file := tmp_path / "own").write_bytes(http.get(f"{path_of('own')}/snapshot").content)
    assert Detector.load(file, device="cpu").settings.learning
    http.put(path_of("own"), json={"learning": False})
    http.delete(f"/v1/maintenance/{number}").raise_for_status()
    assert not http.get(path_of("own")).json()["settings"]["learning"]


def test_a_key_is_good_for_one_window_even_once_that_is_over(http, skip):
    def add(**changes):
        window = {"stream": "keyed", "end": end} | changes
        return http.post("/v1/maintenance", json=window, headers={"Idempotency-Key": "once"})

    end = time.time() + 600
    first = add().json()
    assert add(stream="other").json()["code"] == "idempotency_key_reused"
    skip(600)
    assert add().json() == first | {"active": False, "next_end": None}
