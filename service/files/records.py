"""The formats that name and type their own columns: JSON Lines, JSON and Parquet."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from colonnade.service.files.cells import Cells, Integers
from colonnade.service.files.documents import is_record, rows_of
from colonnade.service.files.metadata import flatten
from colonnade.service.files.read_options import ReadError, quoted
from colonnade.service.files.sheet import (
    BLOCK_CELLS,
    BLOCK_CHARACTERS,
    RARE,
    Block,
    Sheet,
    check_width,
)
from colonnade.service.files.source import Source

Record = tuple[int, dict[str, Any]]  # Its line or position, and its members.
Part = tuple[dict[str, Cells], Integers]  # Columns by name, and the line of each row.
_OPENS = re.compile(r"\s*(\{|\[(?![A-Z]{4,}))")  # But not [WARN].
_REMARK = re.compile(r"(?m)^[ \t]*(?:#|//|```).*")  # No line of JSON starts so.


def looks_like_json(source: Source) -> bool:
    with source.text() as text:
        opening = _REMARK.sub("", text.read(4096))
    return bool(re.match(r'\s*(\{\s*["}]|\[\s*(?:[{\[\]]|-?[\d.]+\s*[,\]]))', opening))


def _has_data(line: str) -> bool:
    return bool(line.strip()) and not _REMARK.match(line)


class Json:
    """An object on each line, or one document that holds a list of them."""

    def __init__(self, source: Source, strict: bool) -> None:
        self._source, self._rare = source, 0 if strict else RARE
        self.skipped: dict[int, str] = {}
        self._document = self._read_document()
        found: dict[str, None] = {}
        for columns, _ in self._parts():
            found |= dict.fromkeys(columns)
            check_width(len(found))
        if not found:
            raise ReadError("there is no data")
        self.names, noun = list(found), "line" if self._document is None else "record"
        self.sheet = Sheet(self.names, self.blocks, noun, self.skipped)

    def blocks(self) -> Iterator[Block]:
        step = BLOCK_CELLS // len(self.names)
        for columns, lines in self._parts():
            absent = pa.nulls(len(lines))
            for at in range(0, len(lines), step):
                rows = slice(at, at + step)
                yield Block([columns.get(name, absent)[rows] for name in self.names], lines[rows])

    def _read_document(self) -> list[Part] | None:
        with self._source.text() as text:
            opening = list(islice(filter(_has_data, text), 2))
            if len(opening) > 1 and re.fullmatch(r"\s*(\{.*\}|\[[^[{]*\])\s*", opening[0]):
                return None
        with self._source.text() as text:
            return list(_by_column(enumerate(rows_of(_parse(_REMARK.sub("", text.read()), 1)), 1)))

    def _parts(self) -> Iterator[Part]:
        if self._document is not None:
            yield from self._document
            return
        first = 1
        with self._source.text() as text:
            while lines := text.readlines(BLOCK_CHARACTERS):
                yield from _read_regular(lines, first) or _by_column(self._records(lines, first))
                first += len(lines)
        if len(self.skipped) > self._rare * first:
            line, stray = min(self.skipped.items())
            raise ReadError(f"line {line}: {quoted(stray.strip())} is not a JSON object")

    def _records(self, lines: Iterable[str], first: int) -> Iterator[Record]:
        for number, line in enumerate(lines, first):
            if _OPENS.match(line):
                item = _parse(line, number)
                rows = [item] if isinstance(item, dict) and is_record(item) else rows_of([item])
                yield from ((number, row) for row in rows)
            elif _has_data(line):
                self.skipped[number] = line


def _by_column(records: Iterable[Record]) -> Iterator[Part]:
    """In parts of bounded size, however many names the records have between them."""
    rows, lines, names = [], [], dict[str, None]()
    for line, record in chain(records, [(0, {})]):
        if line:
            rows.append(flatten(record))
            lines.append(line)
            names |= dict.fromkeys(rows[-1])
            check_width(len(names))
        if rows and (not line or len(rows) * len(names) >= BLOCK_CELLS):
            columns = {_encodable(n): _cells([row.get(n) for row in rows]) for n in names}
            yield columns, np.array(lines)
            rows, lines = [], []


def _read_regular(lines: list[str], first: int) -> list[Part]:
    """Arrow reads them if all lines are like the first."""
    data = "".join(lines).encode()
    model = _parse(lines[0], first) if _OPENS.match(lines[0]) else None
    if not isinstance(model, dict) or len(data) < len(lines) * len(flatten(model)):
        return []
    try:
        parsing = pyarrow.json.ParseOptions(pa.schema(_type_of(model)), False, "error")
        reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1)
        table = _flat(pyarrow.json.read_json(pa.BufferReader(data), reading, parsing))
    except (pa.ArrowException, UnicodeError):
        return []
    columns = {name: table[i].combine_chunks() for i, name in enumerate(table.column_names)}
    is_whole = table.shape == (len(lines), len(columns))
    return [(columns, first + np.arange(len(lines)))] if is_whole else []


def _type_of(value: object) -> Any:
    if isinstance(value, dict):
        return pa.struct([(name, _type_of(member)) for name, member in value.items()])
    if isinstance(value, str | bool):
        return pa.string() if isinstance(value, str) else pa.bool_()
    # Long whole numbers are ids or times, whose digits must all survive.
    return pa.int64() if isinstance(value, int) and abs(value) >= 1e9 else pa.float64()


def _parse(text: str, first: int) -> Any:
    try:
        return json.loads(text.rstrip())
    except json.JSONDecodeError as error:
        place = f"line {first + error.lineno - 1}, character {error.colno}"
        raise ReadError(f"{place}: invalid JSON ({error.msg})") from None
    except (RecursionError, ValueError):
        problem = "the JSON is nested too deeply, or a number is too long"
        raise ReadError(f"line {first}: {problem}") from None


def _encodable(text: str) -> str:
    """JSON can spell half a surrogate pair; UTF-8 cannot."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def _cells(values: list[Any]) -> Cells:
    if all(v is None or type(v) is float or (type(v) is int and abs(v) < 1e9) for v in values):
        return pa.array(values, pa.float64())
    values = ["[…]" if isinstance(v, list) else v for v in values]
    texts = (v if v is None else _encodable(v) if type(v) is str else json.dumps(v) for v in values)
    return pa.array(texts, pa.string())


def _flat(table: Any) -> Any:
    while any(pa.types.is_struct(field.type) for field in table.schema):
        table = table.flatten()
    return table


def open_parquet(source: Source) -> Sheet:
    from pyarrow import parquet  # Slow to load, and most files are text.

    def tables() -> Iterator[Any]:
        """An empty one first, which gives the names."""
        with source.binary() as stream:
            try:
                file = parquet.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
                yield _flat(file.schema_arrow.empty_table())
                rows = min(1 << 16, BLOCK_CELLS // max(1, file.metadata.num_columns) + 1)
                for batch in file.iter_batches(rows, use_threads=False):
                    yield _flat(pa.Table.from_batches([batch]))
            except (pa.ArrowException, OSError) as error:
                raise ReadError(f"the Parquet file is damaged: {error}") from None

    def blocks() -> Iterator[Block]:
        first = 1
        for table in tables():
            columns = [_plain(column.combine_chunks()) for column in table.columns]
            yield Block(columns, np.arange(first, first := first + table.num_rows))

    check_width(len(names := next(tables()).column_names))
    return Sheet(names, blocks)


def _plain(cells: Cells) -> Cells:
    """Numbers, dates and booleans as they are; anything else as text."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    kept = (pa.types.is_integer, pa.types.is_floating, pa.types.is_timestamp, pa.types.is_date)
    if any(test(cells.type) for test in kept):
        return cells
    if pa.types.is_duration(cells.type):
        return cells.cast(pa.int64())
    try:
        return cells.cast(pa.string())
    except pa.ArrowException:
        return pa.repeat("[…]", len(cells))
