"""Which columns are taken for what, and what becomes of odd rows."""

import json
from datetime import date

import numpy as np
import pytest

from colonnade.service.files import delimited
from colonnade.service.types.labels import stream_id
from support.tables import TIMES, VALUES, read, table


def test_it_says_which_columns_it_took():
    found = read(table("id,When,cpu,mem,Label,note", "{i},{t},{v},{i}.5,0,row {i}"))
    assert found.fields == ("cpu", "mem")
    assert "time from 'When'; values from 'cpu', 'mem'; not scored: 'id', 'Label'" in found.notes


@pytest.mark.parametrize("label", ["label", "Is_Anomaly", "outlier", "class", "anomaly_score"])
def test_a_label_is_not_scored(label):
    assert read(table(f"time,{label},cpu", lambda t, v, i: f"{t},{i % 2},{v}")).fields == ("cpu",)


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1000, 0), (10**9, -19_800)])
def test_the_time_again_in_epoch_units_is_not_scored(unit, offset):
    def row(t, v, i):
        seconds = 1_767_225_600 + 60 * i
        return f"{np.datetime64(seconds, 's')},{(seconds + offset) * unit},{seconds + i},{v}"

    found = read(table("when,key,bytes,cpu", row))
    assert found.fields == ("bytes", "cpu") and "not scored: 'key'" in found.notes


def test_a_temperature_anomaly_is_no_label():
    assert read(table("date,temp_anomaly")).values == VALUES


def test_options_override_what_is_found():
    content = table("created,sent,k,a,b", lambda t, v, i: f"{TIMES[0]},{t},{i % 2},1,{v}")
    found = read(content, time_column="SENT", value_columns=("5",), stream_columns=("k",))
    assert found.fields == ("b",)
    assert [rows for _, rows in found.streams.values()] == [
        [[v] for v in VALUES[first::2]] for first in (0, 1)
    ]


def test_the_header_can_be_named():
    content = table("logger,CR1000\nTIMESTAMP,AirT\nTS,Deg C\n,Avg")
    assert read(content, header_line=2).fields == ("AirT",)
    assert read(content, header_line=2).values == VALUES


def long_table(heading, names, by_time):
    cells = [(n, day) for n in names for day in range(1, 29)]
    cells.sort(key=lambda cell: cell[1] if by_time else 0)
    rows = (f"{n},{date(2026, 2, day)},{names.index(n)}.{day:02}\n" for n, day in cells)
    return f"{heading},date,sales\n{''.join(rows)}"


@pytest.mark.parametrize("by_time", [False, True])
@pytest.mark.parametrize(
    ("heading", "names"), [("host", ["b", "a"]), ("City", ["Oslo", "Zürich"]), ("Store", [7, 12])]
)
def test_a_long_table_is_split_into_streams(heading, names, by_time, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 400)  # Less than the first stream.
    found = read(long_table(heading, names, by_time))
    assert {name: rows for name, (_, rows) in found.streams.items()} == {
        str(name): [[float(f"{n}.{day:02}")] for day in range(1, 29)]
        for n, name in enumerate(names)
    }


def test_a_shuffled_file_is_sorted_by_stream_and_time():
    random = np.random.default_rng(0)
    rows = [(random.choice(list("aaaabc")), int(random.integers(1, 9)), i) for i in range(200)]
    found = read("stream,date,value\n" + "".join(f"{s},{1965 + d}-01-01,{v}\n" for s, d, v in rows))
    ties = -1 if "newest first" in found.notes else 1
    rows.sort(key=lambda row: (row[1], ties * row[2]))
    assert {name: values for name, (_, values) in found.streams.items()} == {
        name: [[v] for s, _, v in rows if s == name] for name in "abc"
    }


def test_names_that_look_alike_are_one_stream():
    names = ["Zürich 1", "Zu\u0308rich 1", "Zürich\xa01"]
    found = read(table("stream,time,value", lambda t, v, i: f"{names[i % 3]},{t},{v}"))
    assert list(found.streams) == names[:1]


def test_a_state_among_repeated_times_is_no_stream():
    content = table("time,state,load", lambda t, v, i: f"{TIMES[i // 10]},{'ab'[i % 2]},{v}")
    found = read(content)
    assert found.values == VALUES
    assert "repeated timestamps, all scored: 54" in found.notes


def test_dates_across_the_top_make_a_stream_of_each_row():
    days = range(1, 11)
    lines = [["metric", *(f"2026-01-{d:02}" for d in days)], ["a", *days], ["b", *days[::-1]]]
    found = read("".join(",".join(map(str, line)) + "\n" for line in lines))
    assert found.streams["a"][1] == found.streams["b"][1][::-1] == [[d] for d in days]
    assert found.streams["b"][0][0] == 1_767_225_600_000_000


def test_a_prometheus_range_query():
    series = {"metric": {"__name__": "up", "job": "a"}, "values": [[1767225600, "1.5"]]}
    reply = {"status": "success", "data": {"resultType": "matrix", "result": [series]}}
    assert read(json.dumps(reply)).streams == {'up{job="a"}': ([1_767_225_600_000_000], [[1.5]])}


@pytest.mark.parametrize(
    ("labels", "stream"),
    [
        ({"__name__": "up"}, "up"),
        ({"__name__": "up", "path": 'C:\\"a"\n'}, r'up{path="C:\\\"a\"\n"}'),
        ({"__name__": "cpu.time", "host.name": "a"}, '{"cpu.time","host.name"="a"}'),
    ],
)
def test_a_range_query_names_series_as_remote_write_does(labels, stream):
    series = {"metric": labels, "values": [[1767225600, "1.5"]]}
    reply = {"status": "success", "data": {"resultType": "matrix", "result": [series]}}
    assert list(read(json.dumps(reply)).streams) == [stream] == [stream_id(labels)]


def test_a_total_under_several_streams_is_no_stream():
    found = read(long_table("host", ["a", "count"], True) + "Total,,99\n")
    assert list(found.streams) == ["a", "count"]
    assert "line 58 ('Total" in found.notes


def test_newest_first_keeps_the_order_of_equal_times():
    found = read("time,value\n2026-01-02,3\n2026-01-01,2\n2026-01-01,1\n")
    assert found.values == [1, 2, 3]
    assert "newest first" in found.notes


@pytest.mark.parametrize("gap", ["", "NaN", "n/a", "#DIV/0!", "-", "NULL", "unavailable"])
def test_a_gap_is_a_missing_value(gap):
    content = table(row=lambda t, v, i: f"{t},{gap if i in (0, 9) else v}")
    assert read(content).values == [None if i in (0, 9) else v for i, v in enumerate(VALUES)]


def test_a_lone_column_keeps_its_gaps_and_reports_blank_lines():
    found = read('value\nNaN\n1\n""\n3\n\n4\n')
    assert found.values == [None, 1, None, 3, 4]
    assert "skipped 1 line without data: line 6" in found.notes


def test_a_row_without_a_time_is_kept_and_reported():
    found = read("time,value\n2026-01-01,1\n,2\n2026-01-03,3\n")
    assert found.values == [1, 3, 2]
    assert "1 row without a time" in found.notes


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["950 ms", "1.25 s", "2 mins", "0"], [950, 1250, 120_000, 0]),
        (["512 MiB", "1.5 GiB"], [512, 1536]),
        (["1.5 K", "950", "2 Mil"], [1500, 950, 2_000_000]),
        (["293.5 K", "294 K"], [293.5, 294]),
        (["TRUE", "false", "", "True"], [1, 0, None, 1]),
        (["$1.50", "$-"], [1.5, 0]),
    ],
)
def test_formatted_cells_share_one_scale(cells, values):
    rows = "".join(f"{time},{cell}\n" for time, cell in zip(TIMES, cells, strict=False))
    assert read(f"Time,metric a\n{rows}").values == values


def test_times_without_a_zone_are_in_the_given_one():
    found = read("time,value\n2026-01-01 12:00,1\n2026-07-01 12:00,2\n", time_zone="Europe/Paris")
    assert [time.hour for time in found.times] == [11, 10]
