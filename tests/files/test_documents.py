"""JSON replies in which the names and the times stand apart from the values."""

import json

import pytest

from support.tables import TIMES, VALUES, read

SERIES = {"web1": VALUES, "web2": [value + 1 for value in VALUES]}
SECONDS = [int(time.timestamp()) for time in TIMES]
MICROSECONDS = [second * 10**6 for second in SECONDS]
ROWS = list(zip(*SERIES.values(), strict=True))
START, STEP = SECONDS[0], SECONDS[1] - SECONDS[0]


def bucket(key, **inner):
    return {"key": key, "doc_count": 7, **inner}


def terms(inner):
    buckets = [bucket(name, **inner(name)) for name in SERIES]
    return {"hosts": {"sum_other_doc_count": 0, "buckets": buckets}}


def filters(inner):
    return {"hosts": {"buckets": {name: {"doc_count": 7, **inner(name)} for name in SERIES}}}


def histogram(inner, spelt=True):
    spelling = [{"key_as_string": time.isoformat()} if spelt else {} for time in TIMES]
    return {
        "hours": {
            "buckets": [spelling[i] | bucket(s * 1000, **inner(i)) for i, s in enumerate(SECONDS)]
        }
    }


def mean(name, i):
    return {"latency": {"value": SERIES[name][i]}}


AGGREGATIONS = {
    "names, then times": terms(lambda n: histogram(lambda i: mean(n, i))),
    "times, then names": histogram(lambda i: terms(lambda n: mean(n, i))),
    "bare epoch keys": terms(lambda n: histogram(lambda i: mean(n, i), spelt=False)),
    "filters, then times": filters(lambda n: histogram(lambda i: mean(n, i))),
    "times, then filters": histogram(lambda i: filters(lambda n: mean(n, i))),
    "percentiles": terms(lambda n: histogram(lambda i: {"p": {"values": {"95.0": SERIES[n][i]}}})),
    "side by side": {n: {"doc_count": 7, **histogram(lambda i, n=n: mean(n, i))} for n in SERIES},
    "beside an untimed one": {
        "all": {"doc_count": 7, **terms(lambda n: histogram(lambda i: mean(n, i)))},
        **terms(lambda n: {}),
    },
    "composite": {
        "pairs": {
            "after_key": {"host": "web2", "hour": SECONDS[-1] * 1000},
            "buckets": [
                bucket({"host": n, "hour": s * 1000}, **mean(n, i))
                for i, s in enumerate(SECONDS)
                for n in SERIES
            ],
        }
    },
}


def search_reply(aggregations):
    hits = [{"_id": "x", "_source": {"@timestamp": "2026-01-01T00:00:00Z", "bytes": 5}}] * 10
    return json.dumps({"took": 3, "hits": {"hits": hits}, "aggregations": aggregations})


@pytest.mark.parametrize("nesting", AGGREGATIONS)
def test_buckets_give_names_and_times_in_any_nesting(nesting):
    found = read(search_reply(AGGREGATIONS[nesting]))
    assert found.streams == {n: (MICROSECONDS, [[7, v] for v in SERIES[n]]) for n in SERIES}


def test_each_level_of_buckets_adds_to_the_name():
    inner = AGGREGATIONS["times, then names"]
    found = read(search_reply({"codes": {"buckets": [bucket(200, **inner), bucket(500, **inner)]}}))
    assert list(found.streams) == ["200/web1", "200/web2", "500/web1", "500/web2"]


def span(scale=1):
    return {"start": START * scale, "end": SECONDS[-1] * scale, "step": STEP * scale}


TIMED_ROWS = [[str(second), *row] for second, row in zip(SECONDS, ROWS, strict=True)]
FIELDS = {
    "a start, a step and a legend": {"meta": span() | {"legend": list(SERIES)}, "data": ROWS},
    "in milliseconds": span(1000) | {"columns": list(SERIES), "rows": ROWS},
    "a legend that leaves out the time": {
        "meta": span() | {"legend": list(SERIES)},
        "data": TIMED_ROWS,
    },
    "a written start and step": {"from": TIMES[0].isoformat(), "interval": "PT7H", **SERIES},
    "series under one start": span()
    | {"series": [{"name": n, "data": v} for n, v in SERIES.items()]},
    "times beside the rows": {"timestamps": SECONDS, "names": list(SERIES), "values": ROWS},
    "a header row": {"range": "A1:C61", "values": [["when", *SERIES], *TIMED_ROWS]},
    "a list for each name": span() | {"legend": list(SERIES), "data": list(SERIES.values())},
    "records under one start": span() | {"data": [dict(zip(SERIES, r, strict=True)) for r in ROWS]},
    "a schema": {"meta": [{"name": n, "type": "x"} for n in ("t", *SERIES)], "data": TIMED_ROWS},
    "a schema over columns": {
        "schema": {"fields": [{"name": name} for name in ("Time", *SERIES)]},
        "data": {"values": [SECONDS, *SERIES.values()]},
    },
}


@pytest.mark.parametrize("layout", FIELDS)
def test_names_and_times_beside_the_rows(layout):
    found = read(json.dumps(FIELDS[layout]))
    assert (found.fields, found.times) == (tuple(SERIES), TIMES)
    assert found.values == list(map(list, ROWS))


def points(name, write):
    return [write(time.isoformat(), value) for time, value in zip(TIMES, SERIES[name], strict=True)]


STREAMS = {
    "each with its start": [{"target": n, **span(), "values": v} for n, v in SERIES.items()],
    "a chart's": [
        {"name": n, "pointStart": START * 1000, "pointInterval": STEP * 1000, "data": v}
        for n, v in SERIES.items()
    ],
    "a target with tags": [
        {"target": n, "tags": {"name": n}, "datapoints": points(n, lambda t, v: [v, t])}
        for n in SERIES
    ],
    "a named table": [
        {
            "name": "result",
            "columns": ["time", "pc", "load"],
            "rows": [r for n in SERIES for r in points(n, lambda t, v, n=n: [t, n, v])],
        }
    ],
    "rows with ids and ends": [
        {"_id": f"{n}x{s}", "_source": {"ts": s, "end": s + STEP, "host": n, "load": v[i]}}
        for i, s in enumerate(SECONDS)
        for n, v in SERIES.items()
    ],
    "nested labels": {
        "timeSeries": [
            {
                "metric": {"type": "cpu"},
                "resource": {"labels": {"vm": n}},
                "points": points(n, lambda t, v: {"span": {"endTime": t}, "value": {"double": v}}),
            }
            for n in SERIES
        ]
    },
    "labels in a list": [
        {
            "metadata": [{"name": "vm", "value": n}],
            "data": points(n, lambda t, v: {"ts": t, "mean": v}),
        }
        for n in SERIES
    ],
    "names under each time": [
        {"timestamp": s, "result": [{"page": n, "views": v[i]} for n, v in SERIES.items()]}
        for i, s in enumerate(SECONDS)
    ],
}


@pytest.mark.parametrize("layout", STREAMS)
def test_series_are_named_by_what_tells_them_apart(layout):
    found = read(json.dumps(STREAMS[layout]))
    assert found.streams == {n: (MICROSECONDS, [[v] for v in SERIES[n]]) for n in SERIES}
