"""CSV and its relatives. Arrow reads the regular blocks; Python's reader takes the rest."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from colonnade.service.files.cells import TOTAL, Cells, mask
from colonnade.service.files.header import (
    AS_TEXT,
    BARE,
    SPACES,
    Row,
    find_header,
    kind_of,
    split_rows,
)
from colonnade.service.files.read_options import ReadError, ReadOptions, quoted
from colonnade.service.files.sheet import BLOCK_CELLS, BLOCK_CHARACTERS, RARE, Block, Sheet
from colonnade.service.files.source import Source

_PADDING = " \t\0\xa0\ufeff"
_OPENING_LINES = 100
_MOST_TITLE_LINES = 5000
_ONE_QUOTED_CELL = re.compile(r'"((?:[^"]|"")*)"\n?')
_DATA = re.compile(r"\s*[-+]?\d(?!\d* rows? in set)")


def _opening(text: TextIO) -> list[str]:
    """Enough lines to reach well into the data, under however many titles and comments."""
    lines, left = [], _OPENING_LINES
    for line in islice(text, _MOST_TITLE_LINES):
        lines.append(_lone_gap(line))
        left -= bool(re.search(r"\d", line)) and not line.startswith("#")
        if not left:
            break
    return lines


def _lone_gap(line: str) -> str:
    """In a table of one column, this is how a missing value differs from a blank line."""
    return "NaN\n" if line.strip() == '""' else line


def _unwrapped(line: str) -> str:
    found = _ONE_QUOTED_CELL.fullmatch(line)
    return found[1].replace('""', '"') + "\n" if found else line


def _are_wrapped(lines: list[str]) -> bool:
    """A spreadsheet that expected another separator saves each whole row as one quoted cell."""
    last = [line for line in lines if line.strip()][-5:]
    return all(_ONE_QUOTED_CELL.fullmatch(line) and _holds_cells(_unwrapped(line)) for line in last)


def _holds_cells(row: str) -> bool:
    return "," in row and (kind_of(row) == "text" or bool(re.match(r"\d{9,},", row)))


def _is_prose(cells: list[str]) -> bool:
    return all(kind_of(cell) in ("text", "blank") for cell in cells)


def _is_comment(cells: list[str], width: int) -> bool:
    """Or a row of annotations, such as #datatype,string,long; but not #N/A."""
    if not cells[0].startswith("#") or cells[0].startswith("# "):
        return cells[0].startswith(("# ", "```"))
    return len(cells) < width or (_is_prose(cells) and "text" in map(kind_of, cells[1:]))


class Delimited:
    def __init__(self, source: Source, options: ReadOptions) -> None:
        self._source, self.noun = source, "row" if source.sheets else "line"
        with source.text() as text:
            opening = _opening(text)
        self._rare = 0 if options.strict else RARE
        self._wrapped = _are_wrapped(opening)
        if source.sheets and any(len(cells) > 1 for _, cells in split_rows(opening, ",")):
            options = replace(options, separator=",")
        self._header = find_header(self._plain(opening), options)
        self.separator = self._header.separator
        self.names = self._header.names or [""] * self._header.width
        self.skipped = dict(self._header.skipped)
        has_header = self._header.names is not None
        self.sheet = Sheet(
            self.names, self.blocks, self.noun, self.skipped, has_header, self.separator
        )

    def blocks(self) -> Iterator[Block]:
        line = self._header.first_line
        self._order: list[int] | None = None  # Where a later header has put each column.
        self._prose: list[int] = []
        last = 0
        with self._source.text() as text:
            for _ in islice(text, line - 1):
                pass
            while lines := self._plain(text.readlines(BLOCK_CHARACTERS)):
                if len(self.names) == 1:
                    lines = list(map(_lone_gap, lines))
                    gaps = (line + i for i, each in enumerate(lines) if not each.strip())
                    self.skipped.update(dict.fromkeys(gaps, ""))
                block = None if self._order else self._read_regular(lines, line)
                if block is None:
                    rows, line = self._split(lines, text, line)
                    blocks = list(self._pad(self._data(rows)))
                else:
                    blocks, line = [block], line + len(lines)
                last = int(blocks[-1].lines[-1]) if blocks else last
                yield from map(_without_filler, blocks)
        amid = [number for number in self._prose if number < last]
        if len(amid) > self._rare * last:
            raise ReadError(
                f"{self.noun} {amid[0]}: {quoted(self.skipped[amid[0]])} is not a row of "
                f"{len(self.names)} cells. Delete it, or start it with '# '"
            )

    def _plain(self, lines: list[str]) -> list[str]:
        return list(map(_unwrapped, lines)) if self._wrapped else lines

    def _read_regular(self, lines: list[str], first: int) -> Block | None:
        """None unless each line is one whole row."""
        data = "".join(lines).encode()
        odd_quotes = data.count(b'"') % 2 or f'{self.separator} "'.encode() in data
        remarks = b"# " in data or b"```" in data or b"\n#" in data or data[:1] == b"#"
        if self.separator == SPACES or odd_quotes or remarks:
            return None
        keys = [str(i) for i in range(len(self.names))]
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(
                    column_names=keys, use_threads=False, block_size=len(data) + 1
                ),
                pyarrow.csv.ParseOptions(delimiter=self.separator),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
            )
        except pa.ArrowInvalid:
            return None
        titles = pa.array(filter(None, self.names), pa.string())
        headers = (pc.any(pc.is_in(_bare(c.combine_chunks()), titles)) for c in table.columns[:3])
        if table.num_rows != len(lines) or any(found.as_py() for found in headers):
            return None
        return Block([c.combine_chunks() for c in table.columns], first + np.arange(len(lines)))

    def _split(self, lines: list[str], rest: TextIO, first: int) -> tuple[list[Row], int]:
        """The rows that start in these lines, and the number of the first line left unread."""
        taken = 0

        def counting() -> Iterator[str]:
            nonlocal taken
            for taken, line in enumerate(chain(lines, rest), 1):  # noqa: B007
                yield line.rstrip(" \n") + "\n"

        rows = []
        for row in split_rows(counting(), self.separator, first):
            rows.append(row)
            if taken >= len(lines):
                break
        return rows, first + taken

    def _data(self, rows: list[Row]) -> Iterator[Row]:
        """Leave out comments and prose, and follow the header where joined tables repeat it."""
        width, titles = len(self.names), set(self.names) - {""}
        for line, cells in rows:
            bare = [cell.strip(_PADDING + "'") for cell in cells]
            if not (filled := set(bare) - {""}):
                continue
            if filled == titles or (len(filled & titles) > 1 and _is_prose(cells)):
                self._follow(line, bare)
            elif _is_comment(cells, width) or re.search(TOTAL, " ".join(bare[width:]).strip()):
                pass
            elif len(cells) == 1 < width and not _DATA.match(cells[0]):
                self._prose.append(line)
            else:
                if self._order:
                    cells = [cells[i] if 0 <= i < len(cells) else "" for i in self._order]
                if not any(cell.strip() for cell in cells[width:]):
                    yield line, cells
                    continue
                if not _is_prose(cells):
                    raise ReadError(
                        f"{self.noun} {line} has {len(cells)} cells where the table has {width}. "
                        f"Put quotes around any cell that holds a {self.separator!r}, or say "
                        "which is the header",
                        "header_line",
                        "NUMBER",
                    )
                self._prose.append(line)
            self.skipped[line] = self.separator.join(cells)

    def _follow(self, line: int, header: list[str]) -> None:
        if new := [name for name in header if name and name not in self.names]:
            problem = f"{self.noun} {line} starts a table with another column, {quoted(new[0])}"
            raise ReadError(f"{problem}; save each table as a file of its own")
        order = [header.index(name) if name in header else -1 for name in self.names]
        self._order = None if header[: len(self.names)] == self.names else order

    def _pad(self, rows: Iterator[Row]) -> Iterator[Block]:
        width = len(self.names)
        while some := list(islice(rows, BLOCK_CELLS // width)):
            columns = [
                pa.array([cells[i] if i < len(cells) else "" for _, cells in some], pa.string())
                for i in range(width)
            ]
            yield Block(columns, np.array([line for line, _ in some]))


def _without_filler(block: Block) -> Block:
    """Drop rows of bare separators."""
    block = Block(list(map(_bare, block.columns)), block.lines)
    empty = np.ones(len(block.lines), np.bool_)
    for cells in block.columns:
        if not (empty := empty & mask(pc.equal(cells, ""))).any():
            return block
    return block.filter(~empty)


def _bare(cells: Cells) -> Cells:
    cells = pc.utf8_trim(cells, _PADDING)
    if any(mask(pc.starts_with(cells, mark)).any() for mark in "='"):
        return pc.replace_substring_regex(cells, AS_TEXT, BARE)
    return cells
