"""Finding stored incidents and groups."""

import sqlite3

import pytest

from colonnade.service.alerting import groups, incidents, search
from colonnade.service.alerting.groups import Group
from colonnade.service.alerting.incidents import Incident
from colonnade.service.store.history import Window
from support.fleet import Feed
from support.fleet import groups as listed_groups
from support.fleet import incidents as listed_incidents
from support.server import serving


@pytest.fixture
def db():
    db = sqlite3.connect(":memory:")
    for statement in (*incidents.SCHEMA, *groups.SCHEMA):
        db.execute(statement)
    return db


def resolved(number, stream, group, started=0, ended=10, **more):
    more |= {"group": group, "ended": ended, "resolution": "recovered"}
    return Incident(number, stream, "anomaly", started, "spike", **more)


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("", [4, 3, 2, 1]),
        ("éCOLE", [1]),
        ("[0]", [2]),
        ("*", [2]),
        ('{job="DB', [2]),
        ("?", []),
        ("%", []),
        ("drop", [3]),
        ("spike recovered cpu", [4, 3]),
        ("DEPLOY ana", [4]),
        ("stream null", []),
    ],
)
def test_words_are_plain_text_in_any_case(db, text, found):
    marks = {"acknowledged": {"at": 0, "by": "Ana", "note": None}, "event": {"text": "deploy 4.2"}}
    stored = [
        resolved(1, "École", 1),
        resolved(2, 'disk[0]*{job="db"}', 1),
        resolved(3, "cpu0", 1, value=1.0, expected=5.0),
        resolved(4, "cpu1", 1, value=10.0, expected=5.0, **marks),
    ]
    incidents.save(db, stored, 0)
    words = search.incidents_with(text.split())
    page = incidents.page(db, None, None, Window(), None, 10, search=words)
    assert [one.id for one in page] == found


def test_what_resolved_is_found_by_any_member_and_any_day_that_it_lasted(db):
    members = [resolved(1, "db", 1), resolved(2, "api", 1), resolved(3, "db", 2)]
    incidents.save(db, [*members, resolved(4, "db before groups", None, 20, 40)], 0)
    groups.save(db, [Group(1, {"team": "shop"}, 0, 100), Group(2, {}, 5, 10)], 0)

    def found(text, *during, offset=0):
        return search.resolved(db, text.split(), Window(*during), offset, 10)

    assert found("db") == [(True, 1), (False, 4), (True, 2)]
    assert found("db", offset=2) == [(True, 2)]
    assert found("api db shop") == found("", 50, 60) == [(True, 1)]
    assert found("", 0, 20) == [(True, 1), (True, 2)]


def test_open_groups_that_are_still_wrong_come_first(db):
    in_order = [
        {"ongoing_incidents": 1, "severity": "critical"},
        {"ongoing_incidents": 9},
        {"ongoing_incidents": 9, "severity": "critical", "acknowledged": True},
        {"ongoing_incidents": 9, "severity": "critical", "muted": True},
        {"ongoing_incidents": 0, "severity": "critical"},
    ]
    groups.save(db, [Group(9 - n, {}, -n, **state) for n, state in enumerate(in_order)], 0)
    assert [one.id for one in search.open_groups(db, [], Window())] == [9, 8, 7, 6, 5]


def test_the_api_takes_a_search(tmp_path):
    db, web = 'load{job="db"}', 'load{job="web"}'
    with serving(tmp_path) as http:
        Feed(http, [db, web]).go(5, {db: 50, web: 50})
        assert [one["stream"] for one in listed_incidents(http, search="WEB load")] == [web]
        assert [one["labels"] for one in listed_groups(http, search="db")] == [{"job": "db"}]
        assert http.get("/v1/incidents", params={"search": "a" * 20_000}).status_code == 422
