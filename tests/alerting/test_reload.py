"""The rules file against a running service."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from colonnade import Detector
from colonnade.service.alerting.rules import RulesError
from support.fleet import alerts_in, faulty, path_of, post, rules_file, stream_ids, times_until
from support.remote_write import series, write
from support.server import serving

API, WEB = 'latency{job="api"}', 'latency{job="web"}'
TIMES = times_until(2000)
VALUES = faulty(2000, 900, 1400, 1800, size=[40, -40, 90])


def for_api(**settings):
    return {"match": '{job="api"}', "settings": settings}


def setting(http, stream, name):
    return http.get(path_of(stream)).json()["settings"][name]


def reload(http, *rules):
    rules_file(http.app.state.alerter.rules_file.parent, *rules)
    return http.post("/v1/rules/reload")


@pytest.fixture(autouse=True)
def no_giving_way(monkeypatch):
    """Or other tests, on every core, would starve a dry run's process."""
    monkeypatch.setattr("colonnade.service.backtest.process.give_way", lambda _: None)


@pytest.fixture
def http(tmp_path):
    with serving(tmp_path, rules=rules_file(tmp_path)) as http:
        yield http


def test_new_settings_reach_old_and_new_streams_and_keep_what_was_learned(http):
    changes = {"sensitivity": "paging", "direction": "up", "hold_off": "30m", "mute": True}
    for stream in (API, WEB):
        post(http, stream, TIMES[:1000], VALUES[:1000])
    applied = reload(http, for_api(**changes, seed=7)).json()
    assert applied == {"changed_streams": 1, "fixed_settings": ["seed"]}
    changed, control = (post(http, stream, TIMES[1000:], VALUES[1000:]) for stream in (API, WEB))
    assert [one["anomaly_score"] for one in changed] == [one["anomaly_score"] for one in control]
    assert alerts_in(control, 400) and not alerts_in(changed, 400)

    write(http, series({"__name__": "errors", "job": "api"}, (int(TIMES[-1]) * 1000, 1.0)))
    settings = http.get(path_of('errors{job="api"}')).json()["settings"]
    assert (changes | {"seed": 7}).items() <= settings.items()


def test_a_setting_follows_whichever_of_rules_and_api_changed_it_last(tmp_path):
    rules = rules_file(tmp_path, for_api(direction="up", mute=True))
    with serving(tmp_path, rules=rules) as http:
        http.put(path_of(API), json={"direction": "down", "sensitivity": "low"})
    rules_file(tmp_path, for_api(direction="up"))
    with serving(tmp_path, rules=rules) as http:
        assert (setting(http, API, "direction"), setting(http, API, "mute")) == ("down", False)
        reload(http, for_api(direction="up", sensitivity="normal"))
        assert setting(http, API, "sensitivity") == "normal"


def test_a_reload_changes_which_series_are_kept(http):
    def send(step):
        write(http, series({"__name__": "up", "pod": "a"}, (int(TIMES[step]) * 1000, 1.0)))

    reload(http, {"keep": False})
    send(0)
    assert stream_ids(http) == []
    reload(http, {"drop_labels": ["pod"]})
    send(1)
    send(2)
    assert stream_ids(http) == ["up"]


def test_a_bad_file_changes_nothing(http):
    http.put(path_of(API), json={})
    reload(http, for_api(direction="up"))
    reply = reload(http, for_api(direction="down"), {"kep": False})
    assert reply.status_code == 422 and "did you mean 'keep'" in reply.json()["detail"]
    http.put(path_of('new{job="api"}'), json={})
    assert {setting(http, stream, "direction") for stream in stream_ids(http)} == {"up"}


def test_a_bad_file_stops_the_server_before_it_touches_its_data(tmp_path):
    rules = rules_file(tmp_path, {"kep": False})
    with pytest.raises(RulesError, match="rules #1"), serving(tmp_path, rules=rules):
        pass
    assert not (tmp_path / "data").exists()


def test_a_dry_run_counts_what_other_settings_would_have_raised(http):
    for stream in (API, WEB):
        before = sum(one["is_anomaly"] for one in post(http, stream, TIMES, VALUES))
    settings = {"hold_off": "2h", "min_change": 20, "time_zone": "Asia/Tokyo"}
    after = Detector(device="cpu", **settings).score(VALUES, TIMES).is_anomaly.sum()
    assert after < before

    found = http.post("/v1/rules/dry-run", json={"rules": [for_api(**settings)]}).json()
    wanted = {
        "streams": 2,
        "changed_streams": 1,
        "points": 4000,
        "alerts_before": 2 * before,
        "alerts_after": before + after,
        "not_simulated": [],
        "noisiest": [
            {"stream": WEB, "alerts_before": before, "alerts_after": before},
            {"stream": API, "alerts_before": before, "alerts_after": after},
        ],
    }
    assert {name: found[name] for name in wanted} == wanted
    assert setting(http, API, "time_zone") == "UTC"


def test_a_slow_regular_expression_is_refused_and_holds_up_nobody(http):
    post(http, f'load{{job="{"a" * 60}!"}}', TIMES[:1], VALUES[:1])

    def try_out(pattern):
        rules = [{"match": "load"}, {"match": f'{{job=~"{pattern}"}}', "settings": {"mute": True}}]
        return http.post("/v1/rules/dry-run", json={"rules": rules})

    with ThreadPoolExecutor() as beside:
        slow, answered = beside.submit(try_out, "(a+)+"), 0
        while not slow.done():
            answered += http.get("/healthz").is_success
    assert answered > 20
    assert slow.result().status_code == 422
    assert "(a+)+\"}' is too slow" in slow.result().json()["detail"]
    assert try_out("(?!b)a+!").json()["changed_streams"] == 1


def test_a_dry_run_refuses_paging_that_it_would_ignore(http):
    reply = http.post("/v1/rules/dry-run", json={"rules": []}, params={"limit": 5})
    assert reply.status_code == 422
    assert (
        reply.json()["detail"]
        == "'limit': it is not a parameter here; use start, end, pages, device"
    )


def test_rules_that_once_chose_algorithm_1_do_not_stop_a_start(tmp_path):
    with serving(tmp_path) as http:
        old = '{"rules": [{"settings": {"algorithm": 1, "mute": true}}]}'
        statement, commit = (
            "REPLACE INTO fleet_rules VALUES (1, ?)",
            http.app.state.core.journal.commit,
        )
        http.put("/v1/streams/a", json={"mute": True})
        http.portal.call(commit, lambda db: db.execute(statement, (old,)).rowcount)
    with serving(tmp_path) as http:
        assert not http.get("/v1/streams/a").json()["settings"]["mute"]
