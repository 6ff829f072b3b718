"""A refusal says where the trouble is, and the flag that it names settles it."""

import gzip
import shlex

import pytest

from colonnade.service.files.read_options import ReadError, TooLarge
from colonnade.service.files.reader import read_points
from support.tables import read, table


def rows(header, *lines):
    return "\n".join([header, *lines]) + "\n"


def stray(cell):
    return table(row=lambda t, v, i: f"{t},{cell if i == 9 else v}")


def refusal(content, **options):
    with pytest.raises(ReadError) as caught:
        read(content, **options)
    return caught.value


@pytest.mark.parametrize(
    ("content", "place", "flag"),
    [
        (
            rows("d,v", "01/02/2026,1", "01/03/2026,2"),
            "line 2, column 'd'",
            "--date-order day-first",
        ),
        (rows("date\tv", "2026-01-01\t1,234"), "line 2, column 'v'", "--decimal point"),
        ("3,5\n1,25\n4,5\n", "line 1", "--decimal comma"),
        (rows("timestamp,v", "46023,1", "46024,2"), "line 2", "--time-unit days"),
        (stray("<0.5"), "line 11, column 'value'", "--missing '<0.5'"),
        (stray("1.2.3"), "line 11, column 'value'", "--missing 1.2.3"),
        (rows("t,v", "1,5 kg", "2,6 m"), "line 3, column 'v'", "--missing '6 m'"),
        (table(footer="2026-02-30,1\n"), "line 62, column 'timestamp'", "--missing 2026-02-30"),
        (table(row="{t:%b %d %R},{v}"), "line 2, column 'timestamp'", "--time-column none"),
        (rows("day,v", "Mar-02,1", "Mar-03,2"), "column 'day'", "--time-column none"),
    ],
    ids=lambda part: repr(part[:24]),
)
def test_the_flag_in_the_message_settles_it(content, place, flag):
    error = refusal(content)
    assert place in str(error)
    assert f"pass {flag}" in str(error)
    choice = shlex.split(flag)[1]
    assert read(
        content, **{error.option: (choice,) if error.option == "missing" else choice}
    ).values


def test_each_answer_to_an_ambiguity_gives_its_own_reading():
    dates = rows("d,v", "01/02/2026,1", "01/03/2026,2")
    assert f"{read(dates, date_order='day-first').times[0]:%d %b}" == "01 Feb"
    assert f"{read(dates, date_order='month-first').times[0]:%d %b}" == "02 Jan"
    number = rows("date\tv", "2026-01-01\t1,234")
    assert read(number, decimal="point").values == [1234]
    assert read(number, decimal="comma").values == [1.234]


def test_an_ambiguous_zone_is_the_given_one():
    content = rows("time,v", "2026-01-01 12:00 IST,1")
    assert "pass --time-zone" in str(refusal(content))
    assert f"{read(content, time_zone='Asia/Kolkata').times[0]:%R}" == "06:30"


def test_a_sentinel_can_be_missing():
    assert read(stray(-999), missing=("-999",)).values[9] is None
    assert read('{"value": -999}\n{"value": 2}\n', missing=("x", "-999")).values == [None, 2]


def test_over_http_the_cure_is_a_query_parameter():
    assert refusal(stray("<0.5")).for_http().endswith("pass ?missing=%3C0.5")


@pytest.mark.parametrize(
    ("content", "options", "words"),
    [
        ("", {}, "no data"),
        ("timestamp,value\n", {}, "a header but no data"),
        (b"PK\x03\x04" + bytes(40), {}, "not a readable workbook"),
        (b"\x89PNG" + bytes(range(256)) + bytes(20), {}, "line 1 is not utf-8 text"),
        ("<!DOCTYPE html><p>Sign in", {}, "a web page"),
        (gzip.compress(table().encode(), mtime=0)[:200], {}, "cut short"),
        (table().replace("\n", ""), {}, "use --data-binary"),
        (table("time,load", "{e},{v}").replace("\n", ""), {}, "use --data-binary"),
        (table(header="").replace("\n", ""), {}, "use --data-binary"),
        (b"PAR1 and no more", {}, "Parquet file is damaged"),
        ('{"value": 1}\n{"value": 2,}\n', {}, "line 2, character"),
        (stray("1,5"), {}, "line 11 has 3 cells"),
        (stray('"15'), {}, "line 11: a quote is unclosed"),
        (rows("date,name", "2026-01-01,a"), {}, "the columns are 'date', 'name'"),
        (table("time,load", "{e},"), {}, "no column holds numbers"),
        (table(), {"value_columns": ("cpu",)}, "no column 'cpu'; the columns are 'timestamp'"),
        (table("t,label", "{t},1"), {"value_columns": ("label",)}, "never scored"),
        (table(), {"separator": "ab"}, "pass --separator ';'"),
        (table(), {"header_line": 900}, "line 900 holds no header"),
        (table(), {"time_zone": "Mars/Olympus"}, "not a time zone"),
        (table(), {"time_zone": "Factory"}, "not a time zone"),
        (table(), {"encoding": "klingon"}, "cannot be read as 'klingon'"),
        (table(), {"encoding": "base64"}, "cannot be read as 'base64'"),
        (table(), {"encoding": "utf-16"}, "cannot be read as 'utf-16'"),
    ],
    ids=lambda part: repr(part)[:24],
)
def test_a_fault_is_named(content, options, words):
    assert words in str(refusal(content, **options))


def test_a_lone_row_needs_no_line_end():
    assert read("2026-01-01T00:00:00Z,1.5,2.5").values == [[1.5, 2.5]]


def test_a_limit_holds_after_decompression():
    with pytest.raises(TooLarge):
        read_points(gzip.compress(b"1\n" * 100_000), limit=10_000)
