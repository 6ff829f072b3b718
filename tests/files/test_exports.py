"""The kinds of table that monitoring tools, loggers and historians export."""

import json
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from colonnade.service.files import delimited
from colonnade.service.files.read_options import ReadError
from colonnade.service.files.reader import read_points
from support.tables import TIMES, VALUES, read, table

START = datetime(2026, 3, 16, tzinfo=UTC)
EPOCHS = [int(time.timestamp()) for time in TIMES]
OTHERS = [value + 1 for value in VALUES]


def values_of(found):
    return {name: [row[0] for row in rows] for name, (_, rows) in found.streams.items()}


def lines(*rows):
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


def at(seconds):
    return START + timedelta(seconds=seconds)


@pytest.mark.parametrize(
    ("heading", "keys", "period", "lag"),
    [
        ("index", [0, 1], 5, 0.003),
        ("card", [0, 1, 2, 3, 4, 5, 6, 7], 60, 0.5),
        ("gpu", [0, 1], 60, 30),
        ("Raum", ["Bad", "Flur", "Küche"], 60, 20),
        ("target", ["10.0.0.1", "10.0.0.2"], 60, 1),
        ("site", ["north", "south"], 86_400, 40),
    ],
)
def test_a_column_that_interleaves_rows_names_streams(heading, keys, period, lag):
    rows = [
        (at(i * period + n * lag + i % 3 / 1000), "model A", key, f"{value + n} W", 30)
        for i, value in enumerate(VALUES)
        for n, key in enumerate(keys)
    ]
    found = read(lines(("time", "kind", heading, "power", "fan"), *rows))
    assert found.fields == ("power", "fan")
    assert values_of(found) == {str(k): [v + n for v in VALUES] for n, k in enumerate(keys)}


def test_two_columns_may_take_turns_only_as_a_pair():
    keys = [(rack, slot) for rack in "AB" for slot in (0, 1)]
    rows = [
        (at(60 * i + n / 100 + n // 2), *key, value + n)
        for i, value in enumerate(VALUES)
        for n, key in enumerate(keys)
    ]
    found = values_of(read(lines(("time", "rack", "psu", "watts"), *rows)))
    assert found == {f"{r}/{s}": [v + n for v in VALUES] for n, (r, s) in enumerate(keys)}


@pytest.mark.parametrize("size", [300, 1 << 20])
def test_a_name_written_once_stands_for_the_rows_below(size, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", size)
    rows = [(name * (not i), TIMES[i], v) for name, vs in SERIES.items() for i, v in enumerate(vs)]
    found = read(lines(("room", "time", "heat"), *rows))
    assert values_of(found) == SERIES
    assert "an empty cell of 'room' is read as the one above it" in found.notes


def test_a_date_written_once_stands_for_its_day():
    rows = [
        (t.date() if t.hour < 7 else "", t.time(), v) for t, v in zip(TIMES, VALUES, strict=True)
    ]
    assert read(lines(("Date", "Time", "heat"), *rows[3:])).times == TIMES[3:]


def test_a_second_series_that_no_column_names_gets_a_note():
    assert "if another series starts there" in read(f"Tag: a\n{table()}Tag: b\n{table()}").notes
    late = table("host,time,load", "a,{t},{v}", TIMES[9:]) + table("", "b,{t},{v}")
    assert "another series" not in read(late).notes


@pytest.mark.parametrize("total", [",999,Grand total", "Total,999", "Gesamtergebnis,999"])
def test_a_total_may_stand_above_rows_that_are_sorted_by_value(total):
    days = [START + timedelta(n) for n in range(60)]
    rows = sorted(zip(VALUES, days, strict=True), reverse=True)
    titles = f"# ------\n# Shop\n# 20260316-20260514\n# ------\n\nDate,Users\n{total}\n"
    found = read(titles + lines(*((f"{day:%Y%m%d}", value) for value, day in rows)))
    assert (found.times, found.values) == (days, VALUES)


COUNTS = [900 + n * 37 % 200 for n in range(60)]


def daily(separator, form, write, other=lambda n: ""):
    rows = (
        f"{START + timedelta(n):{form}}{separator}{write(c)}{other(n)}"
        for n, c in enumerate(COUNTS)
    )
    return "\n".join([f"Tag{separator}a{other(0) and separator + 'b'}", *rows])


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("form", ["%d.%m.%Y", "%F"])
def test_whole_numbers_in_the_column_show_a_thousands_mark(separator, form):
    found = read(daily(separator, form, lambda count: f"{count:_}".replace("_", ".")))
    assert (found.values, "is read as thousands" in found.notes) == (COUNTS, True)


@pytest.mark.parametrize("separator", ",;\t")
def test_a_sentinel_or_another_column_shows_no_thousands_mark(separator):
    write = lambda count: "999" if count == 900 else f"{count / 100:.3f}"  # noqa: E731
    found = read(daily(separator, "%F", write, lambda n: f"{separator}{n + 500}"))
    assert found.values[1] == [9.37, 501]


@pytest.mark.parametrize("separator", ",;")
def test_a_point_that_nothing_settles_beside_dotted_dates_is_a_question(separator):
    with pytest.raises(ReadError, match=r"'1\.900' could be a fraction or thousands"):
        read(daily(separator, "%d.%m.%Y", lambda count: f"{count / 1000 + 1:.3f}"))


def test_figures_beside_the_table_are_not_scored():
    content = table("time,load,,", lambda t, v, i: f"{t},{v},,{'5.1' * (i == 2)}")
    assert read(content).values == VALUES


def test_a_slow_stream_among_a_fast_one():
    fast = [(at(10 * i), "fast", i % 7) for i in range(300)]
    slow = [(at(100 * i + 1), "slow", i % 5) for i in range(30)]
    assert list(read(lines(("time", "tag", "v"), *sorted(fast + slow))).streams) == ["fast", "slow"]


def test_streams_without_a_pace_show_by_their_levels():
    random = np.random.default_rng(0)
    times, rooms = random.exponential(30, 300).cumsum(), random.choice(["attic", "cellar"], 300)
    noise = random.normal(20, 1, 300)
    for step, streams in (15, {"attic", "cellar"}), (0, {"file"}):
        rows = zip(map(at, times), rooms, noise + step * (rooms == "attic"), strict=True)
        assert set(read(lines(("time", "where", "heat"), *rows)).streams) == streams


@pytest.mark.parametrize(
    ("heading", "step", "cell"),
    [
        ("weekday", 86_400, lambda t: f"{t:%A}"),
        ("shift", 8 * 3600, lambda t: "ABC"[t.hour // 8]),
        ("hr", 3600, lambda t: t.hour),
        ("check", 60, lambda t: "ok" if t.minute % 15 else "failed"),
        ("valve", 60, lambda t: t.minute % 2),
        ("mode", 60, lambda t: ["idle", "busy"][t.minute // 20 % 2]),
    ],
)
def test_a_cycle_or_a_state_names_no_streams(heading, step, cell):
    rows = [(at(i * step), cell(at(i * step)), VALUES[i % 60]) for i in range(240)]
    assert list(read(lines(("time", heading, "load"), *rows)).streams) == ["file"]


def block(field, values, columns=("_time", "_value", "_field")):
    rows = [{"_time": t, "_value": v, "_field": field} for t, v in zip(TIMES, values, strict=True)]
    return lines(
        ("#group", *("false" for _ in columns)),
        ("#default", "_result", *("" for _ in columns[1:])),
        ("", *columns),
        *(("", *(row.get(name, 1) for name in columns)) for row in rows),
        (),
    )


@pytest.mark.parametrize("size", [300, 1 << 20])
@pytest.mark.parametrize("columns", [("_time", "_value", "_field"), ("_field", "_time", "_value")])
def test_each_block_follows_its_own_header(columns, size, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", size)
    found = read(block("cpu", VALUES) + block("procs", OTHERS, columns))
    assert values_of(found) == {"cpu": VALUES, "procs": OTHERS}


def test_a_block_with_a_new_column_is_refused():
    with pytest.raises(ReadError, match="line 67 starts a table with another column, 'disk'"):
        read(block("cpu", VALUES) + block("io", VALUES, ("_time", "_value", "_field", "disk")))

    with pytest.raises(ReadError, match=r"line 62.*starts another table"):
        read(table("time,cpu") + table("time,memory"))


def test_tables_side_by_side_get_a_note():
    assert "pass --time-column 3" in read(table("time,a,time,b", "{t},{v},{t},{v}")).notes


@pytest.mark.parametrize(
    "line",
    [
        "web;2026-03-09 09:18:50;LINUX-RESTART\t(4 CPU)",
        "web;2026-03-09 09:18:50;RESTART;;",
        "--- log rotated ---",
        ";power lost;;;",
        "web;2026-03-09 09:18:50 logger restarted",
        "one;two;three;four;five;six",
    ],
)
def test_a_rare_line_is_skipped_with_a_note(line):
    clean = table("# host;timestamp;user;system;idle", "web;{t};{v};1.5;2.5").splitlines()
    content = "\n".join([*clean[:30], line, clean[0], *clean[30:]])
    found = read(content)
    assert (found.times, values_of(found)) == (TIMES, {"web": VALUES})
    assert "skipped 2 lines without data: line 31" in found.notes
    with pytest.raises(ReadError, match="line 31"):
        read_points(content.encode())


def test_a_rare_line_among_json_is_skipped_with_a_note():
    content = table("", '{{"ts": {e}, "load": {v}}}', footer="[WARN] reconnecting\n")
    found = read(content)
    assert (found.values, "skipped 1 line without data: line 61" in found.notes) == (VALUES, True)
    with pytest.raises(ReadError, match=r"line 61.*is not a JSON object"):
        read_points(content.encode())
    with pytest.raises(ReadError, match="line 61"):
        read(content + "closed\n" * 20)


def with_words(words):
    return table(row=lambda t, v, i: f"{t},{words.get(i, v)}")


def test_rare_words_are_missing_with_a_note():
    words = {0: "Bad", 20: "I/O Timeout", 21: "off", 59: "[-11059] No Good Data"}
    found = read(with_words(words))
    assert found.values == [None if i in words else v for i, v in enumerate(VALUES)]
    assert "4 cells of words as missing: 'Bad', 'I/O Timeout', 'off'" in found.notes


def test_many_words_are_refused_until_named():
    content = with_words(dict.fromkeys(range(10, 30), "Bad") | {40: "Shutdown"})
    with pytest.raises(ReadError, match=r"line 12.*pass --missing Bad"):
        read(content)
    assert read(content, missing=("Bad", "Shutdown")).values.count(None) == 21


def test_a_column_may_open_with_an_outage():
    rows = [(at(60 * i), i / 2, "Bad" if i < 30 else i) for i in range(400)]
    assert read(lines(("time", "flow", "level"), *rows)).values[29:31] == [[14.5, None], [15, 30]]


@pytest.mark.parametrize("order", [1, -1])
def test_a_long_table_may_hold_switches_and_words(order):
    states = {"meter": VALUES, "switch": ["on", "off"] * 30, "person": ["home", "away"] * 30}
    rows = [
        (name, state, time + timedelta(seconds=len(name)))
        for name, cells in list(states.items())[::order]
        for state, time in zip(cells, TIMES, strict=True)
    ]
    found = read(lines(("entity_id", "state", "last_changed"), *rows))
    assert values_of(found) == {"meter": VALUES, "switch": [1, 0] * 30}
    assert "left out 60 rows of streams that hold no numbers: 'person'" in found.notes


def pairs(values):
    return list(zip(EPOCHS, values, strict=True))


SERIES = {"a": VALUES, "b": OTHERS}
DOCUMENTS = {
    "parallel lists, newest first": {
        "Results": [
            {"Label": n, "Timestamps": TIMES[::-1], "Values": v[::-1], "Status": "Complete"}
            for n, v in SERIES.items()
        ]
        + [{"Label": "none", "Timestamps": [], "Values": []}],
        "Messages": [],
    },
    "lists under names": {n: {"times": EPOCHS, "load": v} for n, v in SERIES.items()},
    "pairs under names": {n: pairs(v) for n, v in SERIES.items()},
    "series of pairs": {
        "series": [{"metric": n, "interval": 60, "points": pairs(v)} for n, v in SERIES.items()],
        "tags": ["x"],
    },
    "series of tables": {
        "results": [
            {
                "statement": 0,
                "series": [
                    {"name": n, "columns": ["time", "mean"], "values": pairs(v)}
                    for n, v in SERIES.items()
                ],
            }
        ]
    },
    "values under their times": [
        {"name": n, "points": dict(zip(EPOCHS, v, strict=True))} for n, v in SERIES.items()
    ],
    "lists of lists": {n: {"values": [EPOCHS, v]} for n, v in SERIES.items()},
    "labels with parallel lists": [
        {"metric": {"__name__": n}, "values": v, "timestamps": EPOCHS} for n, v in SERIES.items()
    ],
    "x and y": [{"name": n, "x": TIMES, "y": v} for n, v in SERIES.items()],
    "records that hold lists": [
        {"when": t, "host": n, "load": v[i], "disks": [{"size": 10**9}], "tags": []}
        for i, t in enumerate(TIMES)
        for n, v in SERIES.items()
    ],
    "records timed by a clock": {
        "result": [
            {"itemid": n, "clock": str(e), "value": str(v[i]), "ns": str(i * 7919)}
            for i, e in enumerate(EPOCHS)
            for n, v in SERIES.items()
        ],
        "id": 1,
    },
}


@pytest.mark.parametrize("layout", DOCUMENTS)
def test_json_holds_series_in_many_layouts(layout):
    found = read(json.dumps(DOCUMENTS[layout], default=str))
    assert values_of(found) == SERIES
    assert [times for times, _ in found.streams.values()] == [[e * 10**6 for e in EPOCHS]] * 2


def test_a_line_of_json_may_hold_a_series():
    content = "\n".join(map(json.dumps, DOCUMENTS["labels with parallel lists"]))
    assert values_of(read(content)) == SERIES


def test_series_of_one_name_stay_apart_unless_they_are_pages_of_one():
    def series(*parts):
        return values_of(read(json.dumps([{"name": "cpu", "points": part} for part in parts])))

    assert series(pairs(VALUES), pairs(OTHERS)) == {"1/cpu": VALUES, "2/cpu": OTHERS}
    assert series(pairs(VALUES)[:30], pairs(VALUES)[30:]) == {"cpu": VALUES}


def test_the_first_of_a_pair_need_not_be_a_time():
    found = read(json.dumps([pair[::-1] for pair in pairs(VALUES)]))
    assert (found.times, found.values) == (TIMES, VALUES)
    rows = [[a, b] for a, b in zip(VALUES, OTHERS, strict=True)]
    assert read(json.dumps(rows)).values == rows


def test_parallel_lists_among_other_members():
    hourly = {"time": EPOCHS, "heat": VALUES}
    found = read(json.dumps({"latitude": 52.5, "units": {"heat": "°C"}, "hourly": hourly}))
    assert (found.times, found.values) == (TIMES, VALUES)


def test_parallel_lists_must_be_as_long():
    with pytest.raises(ReadError, match="has 59 items for 60 times"):
        read(json.dumps({"timestamps": EPOCHS, "values": VALUES[1:]}))


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["964 req/s", "1.05K req/s", "2 M req/s"], [964, 1050, 2e6]),
        (["1.05K req/s", "1.1K req/s"], [1050, 1100]),
        (["950k", "1.2M", "3G"], [950e3, 1.2e6, 3e9]),
        (["1.1K", "1.2K"], [1100, 1200]),
        (["950M", "1.2B"], [950e6, 1.2e9]),
        (["$950", "$1.2K", "$2B"], [950, 1200, 2e9]),
        (["512Mi", "1Gi"], [2**29, 2**30]),
        (["900 pps", "1.2 kpps"], [900, 1200]),
        (["950m", "1", "1200m"], [0.95, 1, 1.2]),
        (["950m", "1200m"], [950, 1200]),
        (["900 lx", "1.2 klx"], [900, 1200]),
        (["900 µA", "1.2 mA"], [900, 1200]),
    ],
)
def test_si_suffixes(cells, values):
    assert read(lines(("time", "rate"), *zip(TIMES, cells, strict=False))).values == values


@pytest.mark.parametrize(
    ("heading", "minutes"),
    [
        ("(PDH-CSV 4.0) (India Standard Time)(-330)", 330),
        ("(PDH-CSV 4.0) (Pacific Daylight Time)(420)", -420),
        ("Date Time, GMT-07:00", -420),
        ("Time (UTC+1)", 60),
        ("Time (+02:00)", 120),
        ("time [Asia/Tokyo]", 540),
    ],
)
def test_a_zone_in_the_heading_is_applied(heading, minutes):
    local = [time + timedelta(minutes=minutes) for time in TIMES]
    content = table(f'"{heading}",load', "{t:%m/%d/%Y %H:%M:%S}.000,{v}", local)
    found = read(content)
    assert found.times == TIMES
    assert "as their heading says" in found.notes
    assert read(content, time_zone="Etc/UTC").times == local


@pytest.mark.parametrize(
    "header", ["Time (IST),load", "Time (GMT+5.5),load", "Time zone: Asia/Tokyo\ntime,load"]
)
def test_a_zone_that_is_not_certain_gets_a_note(header):
    found = read(table(header))
    assert found.times == TIMES
    assert "--time-zone changes that" in found.notes
