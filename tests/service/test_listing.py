"""Searching and paging the list of streams."""

import numpy as np
import pytest

from colonnade.service.live.ids import Ids, IdTable
from colonnade.service.query import streams
from colonnade.service.types.labels import Selector
from support.server import serving
from support.streams import problem

IDS = ['cpu{host="Web-1"}', 'cpu{host="db-1"}', 'disk{host="web-2"}', "Straße ΟΔΟΣ", "a.*b"]


@pytest.mark.parametrize(
    ("search", "found"),
    [
        ("WEB cpu", [0]),
        ("  web ", [0, 2]),
        ("cpu disk", []),
        ("STRASSE οδοσ", [3]),
        (".*", [4]),
        ("x" * 5000, []),
    ],
    ids=lambda case: str(case)[:20],
)
def test_a_search_finds_the_ids_that_hold_every_word(http, search, found):
    http.post("/v1/points", json={"stream": IDS, "value": [1] * len(IDS)}).raise_for_status()
    page = http.get("/v1/streams", params={"search": search}).json()
    assert [each["id"] for each in page["streams"]] == [IDS[place] for place in found]
    assert page["total"] == len(found)


def test_streams_of_nulls_are_marked_and_ranked_across_a_restart(tmp_path):
    sent = {
        "a back": [1, None, None, None, 1],
        "b hiccup": [1, None, None],
        "c brief": [1, None, None, None],
        "d lasting": [1, *[None] * 70],
        "e never": [None] * 3,
    }
    with serving(tmp_path) as http:
        for name, values in sent.items():
            points = [{"timestamp": 60 * n, "value": value} for n, value in enumerate(values)]
            for part in (points[:2], points[2:], [{"timestamp": 30, "value": None}]):
                http.post(f"/v1/streams/{name}/points", json={"points": part}).raise_for_status()
    with serving(tmp_path) as http:
        marked = http.get("/v1/streams", params={"only": "nulls"}).json()["streams"]
        assert [(each["id"][0], each["nulls_since"][11:16]) for each in marked] == [
            *[("c", "00:01"), ("d", "00:01"), ("e", "00:00")]
        ]
        assert http.get("/v1/streams/b hiccup").json()["nulls_since"] is None
        ranked = [each["id"][0] for each in http.get("/dashboard/streams").json()["streams"]]
        assert (sorted(ranked[:2]), ranked[2:]) == (["d", "e"], ["a", "b", "c"])


def test_a_search_of_endless_words_is_refused(http):
    words = " ".join(map(str, range(99)))
    problem(http.get("/v1/streams", params={"search": words}), 422, "invalid")


@pytest.mark.parametrize("size", [1, 7, 50, 51])
def test_pages_follow_the_order_of_ids(size):
    names = [f"{'zé😀A'[n % 4]}{n}" for n in np.random.default_rng(0).permutation(50)]
    handles = (table := IdTable()).add(Ids.of(names))
    pages = [streams.page_by_id(table, handles, at, at + size) for at in range(0, 60, size)]
    assert table.ids(np.concatenate(pages)).tolist() == sorted(names)


@pytest.mark.parametrize(
    ("selector", "found"),
    [('{host=~"(?i)web.*"}', [0, 2]), ('cpu{host!="db-1"}', [0]), ('{__name__="a.*b"}', [4])],
)
def test_a_selector_picks_by_label(selector, found):
    handles = (table := IdTable()).add(Ids.of(IDS))
    assert streams.selected(table, handles, Selector.parse(selector)).tolist() == [*handles[found]]
