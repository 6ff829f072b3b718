"""Workbooks give the points of the same table saved as CSV."""

import io
import zipfile

import pytest

from colonnade.service.files.read_options import ReadError, TooLarge
from colonnade.service.files.reader import read_points
from support.tables import TIMES, VALUES, read, workbook

ROWS = [(time.replace(tzinfo=None), value) for time, value in zip(TIMES, VALUES, strict=True)]
CLEAN = [("timestamp", "load"), *ROWS]


FORMS = {
    "clean": CLEAN,
    "titles and totals": [("Boiler 2; March",), (), *CLEAN, (), ("Total", 5.5)],
    "away from the corner": [(), (), *((None, None, *row) for row in CLEAN)],
    "date and time apart": [("Date", "Time", "kW"), *((t.date(), t.time(), v) for t, v in ROWS)],
    "text": [CLEAN[0], *((f"{t:%d.%m.%Y %H:%M}", str(v).replace(".", ",")) for t, v in ROWS)],
    "CSV in one column": [(f"{t},{v}",) for t, v in CLEAN],
}


@pytest.mark.parametrize("form", FORMS)
def test_a_form_gives_the_clean_points(form):
    found = read(workbook(Data=FORMS[form]))
    assert (found.times, found.values) == (TIMES, VALUES)


def test_a_number_is_never_taken_for_thousands():
    content = workbook(Data=[("date", "a", "b"), *((t, "1,5", 1.234) for t, _ in ROWS)])
    with pytest.raises(ReadError, match="row 2, column 'b'"):
        read(content)
    assert read(content, decimal="comma").values[0] == [1.5, 1.234]


def test_the_sheet_is_found_or_chosen():
    content = workbook(
        lambda book: setattr(book["Old"], "sheet_state", "hidden"),
        Cover=[("Report", 2026)],
        Old=CLEAN + ROWS,
        March=CLEAN[:50],
        April=CLEAN,
    )
    found = read(content)
    assert found.values == VALUES[:49]
    assert "read sheet 'March', not 'April', 'Cover'; --sheet changes that" in found.notes
    assert read(content, sheet="april").values == read(content, sheet="3").values == VALUES
    with pytest.raises(ReadError, match="no sheet 'May': pass --sheet Cover or"):
        read(content, sheet="May")


@pytest.mark.parametrize(
    "note",
    [
        lambda n: (f"Item {n}", "crew 7"),
        lambda n: (n, ROWS[0][0], "ok"),
        lambda n: ("limit", n * 2.5),
    ],
)
def test_a_long_sheet_of_notes_is_passed_over(note):
    found = read(workbook(Notes=[("Note", "Text"), *map(note, range(200))], Data=CLEAN))
    assert (found.values, "read sheet 'Data', not 'Notes'" in found.notes) == (VALUES, True)


def test_a_merged_label_names_each_of_its_rows():
    def merge(book):
        book["Data"].merge_cells("A2:A61")
        book["Data"].merge_cells("A62:A121")

    rows = [("host", *CLEAN[0]), *((name, *row) for name in "ab" for row in ROWS)]
    streams = read(workbook(merge, Data=rows)).streams
    assert {name: len(times) for name, (times, _) in streams.items()} == {"a": 60, "b": 60}


def test_a_workbook_is_held_to_the_limit_unpacked():
    with zipfile.ZipFile(saved := io.BytesIO(workbook(Data=CLEAN)), "a", 8) as archive:
        archive.writestr("xl/padding.xml", bytes(2_000_000))
    assert len(saved.getvalue()) < 20_000
    with pytest.raises(TooLarge, match="unpacks to more than 1,000,000 bytes"):
        read_points(saved.getvalue(), limit=1_000_000)


@pytest.mark.parametrize("column", [30, 16_384])
def test_a_cell_in_the_far_corner_is_refused(column):
    content = workbook(lambda book: book["Data"].cell(1_048_576, column, 1), Data=CLEAN)
    with pytest.raises(TooLarge, match="too many cells"):
        read_points(content, limit=1_000_000)


def test_an_opendocument_file_is_read_though_its_merges_cannot_be():
    def cell(text):
        opening = '<table:table-cell office:value-type="string">'
        return f"{opening}<text:p>{text}</text:p></table:table-cell>"

    rows = "".join(f"<table:table-row>{''.join(map(cell, r))}</table:table-row>" for r in CLEAN)
    with zipfile.ZipFile(saved := io.BytesIO(), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="Data">{rows}</table:table>')
    found = read(saved.getvalue())
    assert (found.times, found.values) == (TIMES, VALUES)
