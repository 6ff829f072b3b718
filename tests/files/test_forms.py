"""However a table is saved, it gives the clean file's points."""

import bz2
import gzip
import io
import json
import lzma
from datetime import timedelta, timezone
from zoneinfo import ZoneInfo

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from colonnade.service.files import delimited, records
from colonnade.service.files.read_options import ReadError
from support.tables import TIMES, VALUES, read, table

CLEAN = table()
FRAME = pd.DataFrame({"timestamp": TIMES, "value": VALUES})
EUROPEAN = str.maketrans(",.", ".,")
INDIA = timezone(timedelta(hours=5, minutes=30))


def with_time(write):
    row = write if callable(write) else lambda t: format(t, write)
    return table(row=lambda t, v, _: f'"{row(t)}",{v}')


def with_number(write, separator=";"):
    return table(f"timestamp{separator}value", lambda t, v, _: f"{t}{separator}{write(v)}")


def parquet(frame):
    frame.to_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "pipes": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", "   "),
    "padded": CLEAN.replace(",", " , "),
    "declared separator": "sep=;\n" + CLEAN.replace(",", ";"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "quotes": table('"timestamp","value"', '"{t}","{v}"'),
    "single quotes": table("'timestamp','value'", "'{t}','{v}'"),
    "whole rows in quotes": table('"timestamp,value"', '"{t},""{v}"""'),
    "whole rows in quotes, epoch": table('"timestamp,value"', '"{e},{v}"'),
    "spaces, epoch": table("#time value", "{e} {v}"),
    "spaces, no header": table("", "{e} {v}"),
    "cells forced to text": table(row='="{t}",\'{v}'),
    "a comment over two lines": table("timestamp,value,note", '{t},{v},"a ""b"",\nc{i}"'),
    "decimal commas": with_number(lambda v: f"{v}".translate(EUROPEAN)),
    "quoted decimal commas": with_number(lambda v: f'"{v}"'.translate(EUROPEAN), ","),
    "thousands commas": with_number(lambda v: f'"{v:,}"', ","),
    "thousands points": with_number(lambda v: f"{v:,}".translate(EUROPEAN)),
    "thousands spaces": with_number(lambda v: f"{v:_}".replace("_", "\u202f").replace(".", ",")),
    "thousands apostrophes": with_number(lambda v: f"{v:_}".replace("_", "'")),
    "accounting": with_number(lambda v: f" ${v:,.2f} " if v > 0 else f"(${-v:,.2f})"),
    "euros": with_number(lambda v: f"{v:,.2f} €".translate(EUROPEAN)).encode("cp1252"),
    "exponents": with_number("{:.8E}".format),
    "units": with_number("{} m³".format),
    "a true minus": with_number(lambda v: f"{v}".replace("-", "−")),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "UTF-16 unmarked": CLEAN.encode("utf-16-le"),
    "UTF-16 big-endian": CLEAN.encode("utf-16-be"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "colour codes": table("timestamp,value,level", "{t},{v},\x1b[32mok\x1b[0m"),
    "no last line end": CLEAN.rstrip(),
    "title rows": "Boiler report, March\nSite,12\nFrom,2026-01-01\n\n" + CLEAN,
    "padded title": "Boiler report,\n,\n" + CLEAN,
    "many comments": "# A licence, version 2\n" * 150 + CLEAN,
    "a row of units": table("timestamp,value\n(UTC),[kW]"),
    "blank rows": CLEAN.replace("5\n", "5\n\n,\n"),
    "totals": table(footer="\nTotal,55\nStd dev,2\nExported by,Ops\n"),
    "two files joined": CLEAN.replace("2026-03-10 02", "timestamp,value\n2026-03-10 02", 1),
    "no header": table(""),
    "no header, epoch": table("", "{e},{v}"),
    "upper case": table("TIMESTAMP,VALUE"),
    "other names": table("Reading Taken,Power (kW)"),
    "value first": table("value,timestamp", "{v},{t}"),
    "pandas index": FRAME.to_csv(),
    "R row names": table('"when"\t"load"', lambda t, v, i: f'"{i + 1}"\t{t}\t{v}'),
    "psql": table(" ts | v\n----+---", " {t} | {v}", footer="(60 rows)\n"),
    "MySQL": table("+-+-+\n| ts | v |\n+-+-+", "| {t} | {v} |", footer="+-+-+\n60 rows in set\n"),
    "Markdown": table("| ts | v |\n|---|---|", "| {t} | {v} |"),
    "newest first": FRAME[::-1].to_csv(index=False),
    "shuffled": FRAME.sample(frac=1, random_state=0).to_csv(index=False),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "Parquet": parquet(FRAME),
    "Parquet with a time index": parquet(FRAME.set_index("timestamp")),
    "Parquet of text": parquet(FRAME.astype(str)),
    "JSON Lines": FRAME.to_json(orient="records", lines=True, date_format="iso"),
    "JSON Lines, uneven": table("", '{{"value": "{v}", "timestamp": {e}, "n{i}": null}}\n'),
    "JSON records": FRAME.to_json(orient="records", date_format="iso", indent=1),
    "JSON columns": FRAME.to_json(date_format="iso"),
    "JSON by row": FRAME.to_json(orient="index", date_format="iso"),
    "JSON Lines of pairs": table("", "[{e}, {v}]"),
    "Graphite": '[{"target": "a", "datapoints": [' + table("", "[{v}, {e}],")[:-2] + "]}]",
    "JSON split": FRAME.to_json(orient="split", date_format="iso"),
    "JSON lists": json.dumps(FRAME.to_dict("list"), default=str),
    "JSON pairs": json.dumps({"data": {"rows": FRAME.to_numpy().tolist()}}, default=str),
    "ISO with Z": with_time("%Y-%m-%dT%H:%M:%S.000Z"),
    "ISO with an offset": with_time(lambda t: t.astimezone(INDIA).isoformat()),
    "a named zone": with_time(lambda t: f"{t.astimezone(ZoneInfo('US/Pacific')):%F %R %Z}"),
    "epoch seconds": with_time(lambda t: int(t.timestamp())),
    "epoch milliseconds": with_time(lambda t: int(t.timestamp()) * 1000),
    "epoch nanoseconds": with_time(lambda t: int(t.timestamp()) * 10**9),
    "spreadsheet serials": with_time(lambda t: f"{t.timestamp() / 86400 + 25569:.8f}"),
    "day first": with_time("%d/%m/%Y %H:%M"),
    "month first": with_time(lambda t: f"{t.month}/{t.day}/{t:%y %I:%M %p}"),
    "dotted": with_time("%d.%m.%Y %H:%M:%S"),
    "packed": with_time("%Y%m%d%H%M%S"),
    "month names": with_time("%a, %d %b %Y %H:%M:%S GMT"),
    "American": with_time("%B %d, %Y %I:%M %p"),
    "German": with_time("%d. März %Y %H:%M"),
    "German in full": with_time("Mo., %d.%m.%Y %H:%M Uhr"),
    "French": with_time("%d/%m/%Y %Hh%M"),
    "Korean": with_time("%Y. %m. %d. %H:%M"),
    "as in a file's name": with_time("%Y-%m-%d_%H-%M-%S"),
    "an hour alone": with_time("%Y-%m-%d %I %p"),
    "an access log's": with_time("[%d/%b/%Y:%H:%M:%S +0000]"),
    "intervals": with_time("%d.%m.%Y %H:%M - 31.03.2026 00:00"),
    "date and time apart": table("Date;Time;kW", "{t:%d.%m.%Y};{t:%H:%M};{v}"),
    "date and hour apart": table("date,hour,kW", "{t:%F},{t.hour},{v}"),
    "calendar columns": table("Year,Month,Day,Hour,kW", "{t.year},{t:%b},{t.day},{t.hour},{v}"),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_form_gives_the_clean_points(form):
    found = read(FORMS[form])
    assert (found.times, found.values) == (TIMES, VALUES)


@pytest.mark.parametrize(
    "form",
    ["clean", "a comment over two lines", "blank rows", "day first", "shuffled", "JSON Lines"],
)
def test_the_edges_of_blocks_change_nothing(form, monkeypatch):
    for module in (delimited, records):
        monkeypatch.setattr(module, "BLOCK_CHARACTERS", 200)
    found = read(FORMS[form])
    assert (found.times, found.values) == (TIMES, VALUES)


@pytest.mark.parametrize(
    "content",
    [
        table("value", "{v}"),
        table("", "{v}"),
        table("Wert", lambda t, v, _: f"{v}".replace(".", ",")),
        table("Wert", lambda t, v, _: f'"{v:_}"'.replace(".", ",").replace("_", " ")),
        table("value", '"{v:,}"'),
        table("step,loss", "{i},{v}"),
        table("Elapsed seconds,volts", "{i}0,{v}"),
        json.dumps(VALUES),
    ],
    ids=lambda content: repr(content[:12]),
)
def test_times_may_be_absent(content):
    found = read(content)
    assert found.values == VALUES
    assert "no time column" in found.notes


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_names_survive_the_encoding(encoding):
    assert read(table("Zeit;Température °C", "{t};{v}").encode(encoding)).fields == (
        "Température °C",
    )


def test_a_remark_under_the_header_makes_no_decimal_comma():
    found = read(table("time,count\n# started", "{e},{i}"))
    assert (found.times, found.values) == (TIMES, list(range(60)))


def test_plain_text_gets_no_note_of_its_encoding():
    assert "encoding" not in read(table("entity_id,last_changed,state", "sensor.a,{t},{v}")).notes


@pytest.mark.parametrize("end", ["\n", "\r"])
def test_a_late_byte_is_utf8_or_is_refused_by_its_line(end):
    rows = [f"a\ufffd,{1_767_225_600 + second},1{end}" for second in range(15_000)]
    content = "".join([f"stream,time,value{end}", *rows])
    plain, late = content.replace("\ufffd", ""), "Málaga,1767225600,2"
    assert list(read(plain + late).streams) == ["a", "Málaga"]
    for start in plain, content:
        with pytest.raises(ReadError, match=r"line 15002 is not utf-8.*pass --encoding cp1252"):
            read(start.encode() + late.encode("cp1252"))
    assert "Málaga" in read((plain + late).encode("cp1252"), encoding="cp1252").streams


def test_a_replacement_character_may_be_part_of_a_name():
    assert list(read(table("stream,time,value", "M\ufffdlaga,{t},{v}")).streams) == ["M\ufffdlaga"]


def test_the_encoding_can_be_given():
    content = table("Время;Нагрузка", "{t};{v}").encode("cp1251")
    assert "--encoding changes that" in read(content).notes
    assert read(content, encoding="cp1251").fields == ("Нагрузка",)


@pytest.mark.parametrize(
    ("spelling", "starts"),
    [
        (["2019", "2020", "2021"], ["2019-01", "2020-01", "2021-01"]),
        (["Nov-25", "Dec-25", "Jan-26"], ["2025-11", "2025-12", "2026-01"]),
        (["2025-Q4", "2026-Q1"], ["2025-10", "2026-01"]),
        (["12/2025", "1/2026"], ["2025-12", "2026-01"]),
    ],
)
def test_a_period_counts_from_its_start(spelling, starts):
    found = read("Year,sales\n" + "".join(f"{period},1.5\n" for period in spelling))
    assert [f"{time:%Y-%m}" for time in found.times] == starts


@settings(max_examples=150)
@given(
    st.sampled_from(sorted(FORMS)), st.integers(0, 400), st.integers(0, 5), st.binary(max_size=3)
)
def test_a_damaged_file_is_read_or_refused_in_words(form, at, lost, added):
    content = FORMS[form] if isinstance(FORMS[form], bytes) else FORMS[form].encode()
    try:
        assert read(content[:at] + added + content[at + lost :]).streams
    except ReadError as error:
        assert error.problem
