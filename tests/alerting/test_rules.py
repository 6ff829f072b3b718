import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from colonnade.service.alerting.rules import Policy, Route, Rules, RulesError
from colonnade.service.types.labels import Selector, exported, labels_of, stream_id

SERIES = {"__name__": "http_requests_total", "job": "api", "pod": "api-7"}
ID = 'http_requests_total{job="api",pod="api-7"}'


@pytest.fixture
def load(tmp_path):
    def load(text):
        path = tmp_path / "rules.yml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return Rules.load(path)

    return load


texts = st.text(min_size=1) | st.text("\"\\{},=\n'`a ", min_size=1)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.dictionaries(texts | st.just("__name__"), texts, min_size=1, max_size=4))
def test_an_id_gives_back_its_labels(labels):
    stream = stream_id(labels)
    assert labels_of(stream) == labels
    assert Selector.parse(stream).matches(labels)


@pytest.mark.parametrize(
    "stream",
    [
        *["../x", "温度", "{}", " a", "/users/{id}", 'a{b="1"}c', 'a{b="1",', 'a{b=~"1"}'],
        *['a{b="1",b="1"}', 'a{b="1", b="2"}', 'a{__name__="b"}'],
    ],
)
def test_an_id_that_is_no_series_is_a_name(stream):
    assert labels_of(stream) == {"__name__": stream}
    assert exported(stream, {}) == {"metric": stream}


@pytest.mark.parametrize(
    ("stream", "name"),
    [
        ('cpu{pod="a",job="x"}', "cpu"),
        (' cpu {pod = "a", job="x",zone="",} ', "cpu"),
        ("{pod='a',__name__='cpu',job='x'}", "cpu"),
        ('cpu.load{job="x",pod="a"}', "cpu.load"),
    ],
)
def test_an_id_has_its_labels_however_it_spells_them(stream, name):
    assert list(labels_of(stream).items()) == [("__name__", name), ("job", "x"), ("pod", "a")]
    assert exported(stream, {}) == {"metric": name, "stream": stream, "job": "x", "pod": "a"}


def test_exported_labels_are_valid_and_lose_nothing():
    stream = stream_id({"__name__": "up", "metric": "a", "k8s.pod": "b", "team": "c", "1": "d"})
    assert exported(stream, {"team": "ours"}) == {
        "metric": "up",
        "team": "ours",
        "exported_metric": "a",
        "k8s_pod": "b",
        "exported_team": "c",
        "exported_1": "d",
    }


@pytest.mark.parametrize(
    ("selector", "matches"),
    [
        ("http_requests_total", True),
        ("http_requests", False),
        ('{__name__=~"http_.*"}', True),
        ('{pod=~"api"}', False),
        (r"{ pod =~ 'api-\d' , job != `web`, }", True),
        (r'{pod=~"api-\\d"}', True),
        ('{pod!~"web|api.*"}', False),
        ('{job="a.i"}', False),
        ('{absent=""}', True),
        ('{absent=~".+"}', False),
    ],
)
def test_selectors_work_as_in_promql(selector, matches):
    assert Selector.parse(selector).matches(SERIES) is matches


@pytest.mark.parametrize("text", ["", "# Nothing yet.", "rules:\nnotify:"])
def test_an_empty_file_keeps_everything(load, text):
    assert load(text).route(SERIES) == Route(ID, counter=True, merge=None)
    assert load(text).policy(ID) == Policy()


def test_later_rules_win(load):
    rules = load("""
        rules:
          - keep: false
            settings: {sensitivity: paging, direction: up}
          - match: '{job="api"}'
            keep: true
            drop_labels: [pod]
            settings: {direction: down}
            labels: {tier: 1}
          - stream: "http_*"
            silence_after: 1h
    """)
    assert rules.route(SERIES | {"job": "web"}) is None
    route = rules.route(SERIES)
    assert route == Route('http_requests_total{job="api"}', counter=True, merge="mean")
    assert rules.policy(route.stream) == Policy(
        {"sensitivity": "paging", "direction": "down"}, {"tier": "1"}, None, 3600
    )


def test_only_the_star_is_special_in_an_id_pattern(load):
    rules = load('rules: [{stream: "disk[0]?/*", silence_after: 1m}]')
    assert rules.policy("disk[0]?/free").silence_after == 60
    assert rules.policy("disk0x/free").silence_after is None


def test_our_own_scores_are_never_taken_back():
    assert Rules().route({"__name__": "colonnade_stream_anomaly_score", "metric": "up"}) is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rules: [", "line 1: not valid YAML"),
        (b"rules: \xff", "not valid YAML"),
        ("rules: []\nrules: []", "line 2: .*'rules' appears twice"),
        ("rules: !!python/object:os.getcwd []", "not valid YAML"),
        ("- keep: false", "top level"),
        ("rule: []", "did you mean 'rules'"),
        ("rules: {keep: false}", "rules: must be a list"),
        ("rules: [{}, {drop_label: [a]}]", "rules #2: .*did you mean 'drop_labels'"),
        ("rules: [{mute: true}]", "belongs under `settings`"),
        ("rules: [{settings: {sensitivty: low}}]", "did you mean 'sensitivity'"),
        ("rules: [{settings: {direction: left}}]", "rules #1 settings: direction"),
        ('rules:\n- match: {job="a"}', "single quotes"),
        ("rules: [{match: 'up{job=a}'}]", "not a selector"),
        ("""rules: [{match: '{job=~"("}'}]""", "not a regular expression"),
        ("rules:\n- match:\n  keep: false", "rules #1: `match` is empty"),
        ("rules: [{silence_after: 10}]", "not a duration"),
        ("rules: [{resolve_after: 0s}]", "from 1s"),
        ("rules: [{drop_labels: [__name__]}]", "cannot be dropped"),
        ("rules: [{drop_labels: [pod.*]}]", "is a pattern"),
        ("rules: [{match: a_bucket, quantiles: [0.5], labels: {b: c}}]", "leave `_bucket` out"),
        ("""notify: [{webhook: "http://a", match: '{severity="critical"}'}]""", "min_severity"),
        ("rules: [{merge: sum}]", "does nothing until"),
        ("rules: [{stream: ''}]", "`stream` is empty"),
        ("""rules: [{match: '{job=~"[[:alpha:]]+"}'}]""", "write a class"),
        ("rules: [{labels: {a-b: c}}]", "letters, digits"),
        (
            """rules: [{match: '{pod="a"}', drop_labels: [pod], silence_after: 1m}]""",
            "no label 'pod'",
        ),
        ("notify: [{}]", "either"),
        ("notify: [{webhook: 'localhost:80'}]", "notify #1 webhook"),
        ('notify: [{webhook: "http://localhost", headers: {A: "b\\nC: d"}}]', "header"),
    ],
)
def test_a_bad_file_gets_one_line_that_names_the_fault(load, text, message):
    with pytest.raises(RulesError, match=rf"rules\.yml:.*{message}") as raised:
        load(text)
    assert "\n" not in str(raised.value)


SECRETS = """\
notify:
  - webhook: https://me:sesame2@localhost/sesame2
    headers:
      Authorization: Bearer sesame2
      X-Key: "sesame2"
  - {webhook: "http://localhost/?key=sesame2", headers: {X-Key: sesame2}}
prometheus:
  url: http://me:sesame2@localhost
rules:
  - keep: true
"""


def test_no_slip_of_the_hand_puts_a_secret_into_a_message(load):
    places, lines = range(len(SECRETS)), SECRETS.splitlines(keepends=True)
    slips = [SECRETS[:at] + SECRETS[at + 1 :] for at in places]
    slips += [SECRETS[:at] + SECRETS[at:].lstrip(" ") for at in places if SECRETS[at] == " "]
    slips += [SECRETS + line for line in lines]
    for start in (found.start() for found in re.finditer("sesame2", SECRETS)):
        for typed in [*"*&!%@`,:[{'\"|>\n\t", "!!int ", "!!float ", "!!bool ", "!!timestamp "]:
            slips.append(SECRETS[:start] + typed + SECRETS[start:])
    refused = 0
    for text in slips:
        try:
            load(text)
        except RulesError as error:
            assert "esam" not in str(error), text
            refused += 1
    assert refused > 150
