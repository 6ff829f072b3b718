"""Opens a source as a sheet with a row for each point, whatever its format and layout."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from colonnade.service.files import names
from colonnade.service.files.cells import TOTAL, Cells, as_text, is_text
from colonnade.service.files.dates import LETTERED, YEAR
from colonnade.service.files.delimited import Delimited
from colonnade.service.files.header import FEWEST_DATED_COLUMNS, kind_of
from colonnade.service.files.read_options import ReadOptions, TooLarge
from colonnade.service.files.records import Json, looks_like_json, open_parquet
from colonnade.service.files.samples import NESTED
from colonnade.service.files.sheet import Block, Sheet
from colonnade.service.files.source import Source

_PART_OF_YEAR = re.compile("|".join(LETTERED.values()), re.IGNORECASE)


def open_sheet(source: Source, options: ReadOptions, limit: int | None) -> Sheet:
    if source.is_parquet:
        sheet = open_parquet(source)
    elif not source.sheets and looks_like_json(source):
        sheet = Json(source, options.strict).sheet
    else:
        sheet = Delimited(source, options).sheet
    sheet = _upright(sheet)

    def blocks() -> Iterator[Block]:
        cells = 0
        for block in sheet.blocks():
            if (cells := cells + len(block.lines) * len(sheet.names)) > (limit or cells):
                raise TooLarge(f"there are more than {limit:,} cells; send them in parts")
            yield Block([_blanked(each, options.missing) for each in block.columns], block.lines)

    opening = list(islice(blocks(), 2))
    # A small file is parsed only once.
    held = replace(sheet, blocks=blocks if len(opening) > 1 else lambda: iter(opening))
    is_loose = opening and not (options.strict or options.categories)
    return _filled(held, opening[0]) if is_loose else held


def _upright(sheet: Sheet) -> Sheet:
    """A table with a column for each date or period becomes one with a row for each."""
    headings = sheet.names
    dated = [i for i, n in enumerate(headings) if re.fullmatch(YEAR, n) or kind_of(n) == "date"]
    months = [i for i, name in enumerate(headings) if _PART_OF_YEAR.fullmatch(name)]
    down = {names.calendar_parts(name)[:1] == ["year"] for name in headings if names.is_part(name)}
    # A calendar has years down the side and their parts across the top, or the reverse.
    dated = months if down == {True} and len(months) >= 4 else dated
    is_calendar = dated is months or (down == {False} and all(headings[i].isdigit() for i in dated))
    if len(dated) <= len(headings) / 2 or not (is_calendar or len(dated) >= FEWEST_DATED_COLUMNS):
        return sheet
    dates = pa.array([headings[i] for i in dated])

    def blocks() -> Iterator[Block]:
        for block in sheet.blocks():
            row, column = np.divmod(np.arange(len(block.lines) * len(dates)), len(dates))
            titles = [as_text(cells) for cells in block.columns[: dated[0]]]
            titles = titles or [pa.array([f"{sheet.noun} {n}" for n in block.lines], pa.string())]
            titles = titles if is_calendar else [pc.binary_join_element_wise(*titles, "/")]
            values = pa.concat_arrays([as_text(block.columns[i]) for i in dated])
            columns = [dates.take(column), values.take(column * len(block.lines) + row)]
            yield Block([*(each.take(row) for each in titles), *columns], block.lines[row])

    keys = [*headings[: dated[0]], "period"] if is_calendar else ["stream", "date"]
    return replace(sheet, names=[*keys, "value"], blocks=blocks)


def _blanked(cells: Cells, missing: tuple[str, ...]) -> Cells:
    for word in missing:
        with suppress(pa.ArrowException):  # A word that this column's type cannot hold.
            same = pc.equal(cells, pa.scalar(word).cast(cells.type))
            cells = pc.if_else(same, "" if is_text(cells) else None, cells)
    return cells


def _filled(sheet: Sheet, first: Block) -> Sheet:
    """A name or date that is written once for a group, as in a pivot table, stands in each row."""
    heads = [i for i, cells in enumerate(first.columns) if _heads_groups(cells, sheet.names[i])]

    def blocks() -> Iterator[Block]:
        last = dict.fromkeys(heads, "")
        for block in sheet.blocks():
            columns = list(block.columns)
            for index, above in last.items():
                cells = pa.concat_arrays([pa.array([above]), as_text(columns[index])])
                cells = pc.fill_null_forward(pc.if_else(pc.equal(cells, ""), None, cells))
                columns[index], last[index] = as_text(cells[1:]), cells[-1].as_py()
            yield Block(columns, block.lines)

    return replace(sheet, blocks=blocks, filled_down=tuple(heads))


def _heads_groups(cells: Cells, name: str) -> bool:
    if name.startswith(NESTED) or not (is_text(cells) and len(cells) > 3 and cells[0].as_py()):
        return False
    labels = cells.filter(pc.not_equal(cells, ""))
    if len(labels) > len(cells) / 2 or pc.any(pc.equal(labels[1:], labels[:-1])).as_py():
        return False
    kinds = {kind_of(label) for label in labels[:25].to_pylist() if not re.search(TOTAL, label)}
    return kinds in ({"text"}, {"date"}) or (kinds == {"number"} and names.is_part(name))
