"""A reply is the same however it is made, and comes in parts of a bounded size."""

import csv
import io
import json

import numpy as np
import pyarrow as pa
import pytest

from colonnade.service.api import results
from colonnade.service.api.results import ARROW, CSV, JSON, NDJSON
from colonnade.service.live.ids import Ids
from colonnade.service.store.rows import Rows
from colonnade.service.types.points import Fields
from support.streams import arrow_body

FORMS = [JSON, NDJSON, CSV, ARROW]
NAMED = [{'a"\n': 1.5, "bits": [3, 4], "state": "up"}, None, {"bits": [7]}, {"é": None}]


def scored(count, fields=None):
    rows = Rows.unscored(np.arange(count) * 1_500_000, np.arange(count) / 3, fields)
    for name in ("anomaly_score", "raw_score", "expected", "lower", "upper"):
        rows.records[name][:] = np.random.default_rng(len(name)).normal(size=count) * 1e-5
        rows.records[name][2::5] = np.nan
    rows.records["upper"][:] += 1
    rows.records["reason"][1::2], rows.records["is_anomaly"][1::3] = 2, True
    rows.records["ongoing"][1:3] = True
    rows.entries["contribution"] = 0.25
    return rows


def decoded(form, parts):
    reply = b"".join(parts)
    return pa.ipc.open_stream(reply).read_all().to_pylist() if form == ARROW else reply


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("many_streams", [False, True])
def test_a_reply_in_parts_equals_the_whole(monkeypatch, form, named, many_streams):
    rows = scored(20, Fields.from_rows(NAMED * 5) if named else None)
    streams = (Ids.of(['x{a="\\"}', "=é"]), np.arange(20) % 2) if many_streams else None
    whole = decoded(form, results.encode(form, rows, streams))
    monkeypatch.setattr(results, "PART_BYTES", 200)
    parts = list(results.encode(form, rows, streams))
    assert len(parts) > 2 and decoded(form, parts) == whole


def test_history_shows_each_kind_of_value():
    parts = results.listing(
        "page", results.objects(scored(4, Fields.from_rows(NAMED)), values=True)
    )
    page = json.loads(b"".join(parts))["page"]
    assert [each["value"] for each in page] == [NAMED[0] | {"state": None}, 1 / 3, *NAMED[2:]]
    shares = [{'a"\n': 0.25, "bits": 0.5, "state": 0.25}, None, None, {"é": 0.25}]
    assert [each.get("contributions") for each in page] == shares


@pytest.mark.parametrize("form", FORMS)
def test_every_form_has_the_band_and_ongoing(form):
    rows = scored(3)
    reply = decoded(form, results.encode(form, rows, None))
    if form == CSV:
        lines = csv.DictReader(io.StringIO(reply.decode()))
        names = "lower", "upper", "ongoing"
        reply = [{name: json.loads(row[name] or "null") for name in names} for row in lines]
    elif form != ARROW:
        reply = (
            json.loads(reply)["results"] if form == JSON else [*map(json.loads, reply.splitlines())]
        )
    band = [*zip(rows.records["lower"][:2], rows.records["upper"][:2], strict=True), (None, None)]
    assert [(each["lower"], each["upper"]) for each in reply] == band
    assert [each["ongoing"] for each in reply] == [False, True, True]


@pytest.mark.parametrize("form", FORMS)
def test_long_ids_and_names_make_more_parts_not_larger_ones(form):
    names = [f"{number:0256}" for number in range(1024)]
    wide = scored(100, Fields.from_matrix(names, np.ones((100, 1024))))
    for rows in (wide, scored(12_000)):
        streams = Ids.of(["x" * 2048]), np.zeros(len(rows), np.int32)
        assert max(map(len, results.encode(form, rows, streams))) < 1.2 * results.PART_BYTES


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("count", [500, 10_000])
def test_a_large_reply_arrives_whole(http, form, count):
    body = arrow_body({"stream": ["x" * 2048] * count, "value": pa.nulls(count)})
    reply = http.post("/v1/points", content=body, headers={"Accept": form})
    if form == ARROW:
        assert len(decoded(form, [reply.content])) == count
    else:
        assert reply.content.count(b"x" * 2048) == reply.content.count(b"missing") == count
        assert ("content-length" in reply.headers) == (count == 500)


def test_a_reply_to_no_points_has_empty_columns():
    parts = results.encode(JSON, scored(3).run(0, 0), (Ids.of([]), np.zeros(0, np.int32)))
    assert not any(json.loads(b"".join(parts)).values())
