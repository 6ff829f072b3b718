"""Opens a source as a sheet with a row for each point, whatever its format and layout."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from colonnade.service.files.cells import TOTAL, Block, Cells, Sheet, as_text, is_text
from colonnade.service.files.dates import LETTERED, YEAR
from colonnade.service.files.delimited import DelimitedSheet
from colonnade.service.files.header import kind_of
from colonnade.service.files.names import is_period
from colonnade.service.files.read_options import ReadOptions, TooLarge
from colonnade.service.files.records import JsonSheet, ParquetSheet, looks_like_json
from colonnade.service.files.samples import NESTED
from colonnade.service.files.source import Source

_FEWEST_DATED_COLUMNS = 8
_PERIOD = re.compile("|".join([YEAR, *LETTERED.values()]), re.IGNORECASE)


def open_sheet(source: Source, options: ReadOptions, limit: int | None) -> "Prepared":
    sheet: Sheet
    if source.is_parquet:
        sheet = ParquetSheet(source)
    elif not source.sheets and looks_like_json(source):
        sheet = JsonSheet(source, options.strict)
    else:
        sheet = DelimitedSheet(source, options)
    return Prepared(_Sideways.of(sheet), options, limit)


class _Wrapped(Sheet):
    def __init__(self, sheet: Sheet) -> None:
        self._sheet = sheet
        self.names, self.has_header, self.separator = sheet.names, sheet.has_header, sheet.separator
        self.noun, self.skipped = sheet.noun, sheet.skipped


class _Sideways(_Wrapped):
    """A table with a column for each date or period, made into one with a row for each."""

    @classmethod
    def of(cls, sheet: Sheet) -> Sheet:
        dated = [
            i
            for i, name in enumerate(sheet.names)
            if _PERIOD.fullmatch(name) or kind_of(name) == "date"
        ]
        # A calendar has years down the side and their parts across the top, or the reverse.
        is_calendar = len(dated) > 1 and any(map(is_period, sheet.names[: dated[0]]))
        is_dated = len(dated) >= _FEWEST_DATED_COLUMNS and re.search(r"\d\d", sheet.names[dated[0]])
        return (
            cls(sheet, dated, is_calendar)
            if (is_calendar or is_dated) and len(dated) > len(sheet.names) / 2
            else sheet
        )

    def __init__(self, sheet: Sheet, dated: list[int], is_calendar: bool) -> None:
        super().__init__(sheet)
        self._dated, self._is_calendar = dated, is_calendar
        self.names = [*sheet.names[: dated[0]], "period"] if is_calendar else ["stream", "date"]
        self.names.append("value")

    def blocks(self) -> Iterator[Block]:
        dates = pa.array([self._sheet.names[i] for i in self._dated])
        for block in self._sheet.blocks():
            row, column = np.divmod(np.arange(len(block.lines) * len(dates)), len(dates))
            titles = [as_text(cells) for cells in block.columns[: self._dated[0]]]
            titles = titles or [pa.array([f"{self.noun} {n}" for n in block.lines], pa.string())]
            titles = titles if self._is_calendar else [pc.binary_join_element_wise(*titles, "/")]
            values = pa.concat_arrays([as_text(block.columns[i]) for i in self._dated])
            columns = [dates.take(column), values.take(column * len(block.lines) + row)]
            yield Block([*(each.take(row) for each in titles), *columns], block.lines[row])


class Prepared(_Wrapped):
    """Held to a limit on cells, rid of the user's `missing` cells, and parsed once if small."""

    def __init__(self, sheet: Sheet, options: ReadOptions, limit: int | None) -> None:
        super().__init__(sheet)
        self._missing, self._limit = options.missing, limit
        self.filled_down: list[int] = []  # The columns whose labels stand for the rows below.
        opening = list(islice(self._read(), 2))
        if opening and not (options.strict or options.categories):
            self.filled_down = [
                index
                for index, cells in enumerate(opening[0].columns)
                if not self.names[index].startswith(NESTED)
                and _heads_groups(cells, self.names[index])
            ]
        self._whole = opening if len(opening) < 2 else None

    def blocks(self) -> Iterator[Block]:
        last = dict.fromkeys(self.filled_down, "")
        for block in self._whole or self._read():
            columns = list(block.columns)
            for index, above in last.items():
                cells = pa.concat_arrays([pa.array([above]), as_text(columns[index])])
                cells = pc.fill_null_forward(pc.if_else(pc.equal(cells, ""), None, cells))
                columns[index], last[index] = as_text(cells[1:]), cells[-1].as_py()
            yield Block(columns, block.lines)

    def _read(self) -> Iterator[Block]:
        cells = 0
        for block in self._sheet.blocks():
            cells += len(block.lines) * len(self.names)
            if self._limit is not None and cells > self._limit:
                raise TooLarge(f"there are more than {self._limit:,} cells; send them in parts")
            yield Block(list(map(self._blanked, block.columns)), block.lines)

    def _blanked(self, cells: Cells) -> Cells:
        for word in self._missing:
            with suppress(pa.ArrowException):  # A word that this column's type cannot hold.
                same = pc.equal(cells, pa.scalar(word).cast(cells.type))
                cells = pc.if_else(same, "" if is_text(cells) else None, cells)
        return cells


def _heads_groups(cells: Cells, name: str) -> bool:
    """Whether each name or date is written once, on the first of its rows, as in a pivot table."""
    if not (is_text(cells) and len(cells) > 3 and cells[0].as_py()):
        return False
    labels = cells.filter(pc.not_equal(cells, ""))
    if len(labels) > len(cells) / 2 or pc.any(pc.equal(labels[1:], labels[:-1])).as_py():
        return False
    kinds = {kind_of(label) for label in labels[:25].to_pylist() if not re.search(TOTAL, label)}
    return kinds in ({"text"}, {"date"}) or (kinds == {"number"} and is_period(name))
