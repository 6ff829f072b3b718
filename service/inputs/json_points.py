"""Points from JSON: a list of them for one stream, or columns for many.

Arrow reads each piece whose items are all like its first. Python reads the others, and so names
every fault.
"""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from colonnade.service.inputs import arrow_points
from colonnade.service.inputs.json_pieces import Piece, Unparsed, parse_list, parse_lists
from colonnade.service.inputs.times import parse_times
from colonnade.service.live.ids import Ids
from colonnade.service.live.submission import Submission, check_size
from colonnade.service.store.rows import offsets_of
from colonnade.service.types.points import NO_TIME, Fields
from colonnade.service.types.problems import Problem, invalid, quote, too_large
from colonnade.service.types.settings import MAX_FIELDS

MAX_NAMES = 100_000  # Of fields, in one request.

Times = NDArray[np.int64]
Values = tuple[NDArray[np.float64], Fields | None]

_COLUMNS = ("stream", "timestamp", "value")
_RECORDS = re.compile(rb"[\0\s\xef\xbb\xbf\xfe\xff]*\[[\0\s]*[{\]]")  # In any Unicode encoding.


def is_records(body: bytes) -> bool:
    return bool(_RECORDS.match(body, 0, 4096))


def as_lines(body: bytes, most: int) -> bytes:
    """A list of records as JSON Lines, made a piece at a time so that memory stays bounded."""
    check_size(_length(pieces := parse_list(body)), most)
    return b"\n".join("\n".join(map(json.dumps, piece.items)).encode() for piece in pieces)


def read_list(stream_id: str, body: bytes, most: int) -> Submission:
    document = _members(parse_lists(body), ("points",), "body")
    if not isinstance(pieces := document.get("points"), list):
        raise invalid("points", 'give a list, as in {"points": [{"value": 1.5}]}')
    check_size(count := _length(pieces), most)
    times = np.empty(count, np.int64)

    def read(piece: Piece) -> Values:
        times[piece.first : piece.first + piece.count], values = _points(piece)
        return values

    values = read(pieces[0]) if len(pieces) == 1 else _joined(map(read, pieces))
    return Submission(_lone(stream_id), np.zeros(count, np.int32), times, *values)


def read_columns(body: bytes, most: int) -> Submission:
    document = _members(parse_lists(body), _COLUMNS, "body")
    streams = _column(document, "stream", None)
    check_size(count := _length(streams), most)
    parts = list(map(_streams, streams))
    if len(parts) > 1:
        parts = [Ids.from_arrow(pa.concat_arrays([part.arrow() for part in parts]))]
    ids, index = arrow_points.distinct_streams(parts[0])
    times = np.full(count, NO_TIME)
    if document.get("timestamp") is not None:
        times = np.concatenate(list(map(_times, _column(document, "timestamp", count))))
    values = _joined(map(_values, _column(document, "value", count)))
    return Submission(ids, index, times, *values)


@lru_cache(1024)
def _lone(stream_id: str) -> Ids:
    """Kept, with the handle that it remembers."""
    return Ids.of([stream_id])


def _points(piece: Piece) -> tuple[Times, Values]:
    points = _uniform(piece, levels=2)
    if points is not None and pa.types.is_struct(points.type) and not points.null_count:
        columns = dict(zip(points.type.names, points.flatten(), strict=True))
        if columns.keys() - {"timestamp"} == {"value"}:
            with suppress(Problem):
                times = arrow_points.read_times(columns.get("timestamp", pa.nulls(piece.count)))
                if values := _arrow_values(columns["value"]):
                    return times, values
    given = piece.items
    for row, point in enumerate(given, piece.first):
        if "value" not in _members(point, _COLUMNS[1:], f"points[{row}]"):
            raise invalid(f"points[{row}].value", "it is required; send null for a missing value")
    stamps = [point.get("timestamp") for point in given]
    times = parse_times(stamps, "points[{}].timestamp", piece.first)
    return times, _parse_values([p["value"] for p in given], "points[{}].value", piece.first)


def _streams(piece: Piece) -> Ids:
    column = piece.column(pa.string()) if isinstance(piece, Unparsed) else None
    if column is not None and not column.null_count:
        return Ids.from_arrow(column)
    given = piece.items
    for row, stream in enumerate(given, piece.first):
        if not isinstance(stream, str):
            raise invalid(f"stream[{row}]", "give the stream's id as text")
    return Ids.of(given)


def _times(piece: Piece) -> Times:
    if (column := _uniform(piece, levels=0)) is not None:
        with suppress(Problem):
            return arrow_points.read_times(column)
    return parse_times(piece.items, "timestamp[{}]", piece.first)


def _values(piece: Piece) -> Values:
    if (column := _uniform(piece, levels=1)) is not None:
        with suppress(Problem):
            if values := _arrow_values(column):
                return values
    return _parse_values(piece.items, "value[{}]", piece.first)


def _uniform(piece: Piece, levels: int) -> pa.Array | None:
    """The items, if all have the types and members of the first, which nests so many objects."""
    if not isinstance(piece, Unparsed):
        return None
    kind, members = _type_of(piece.sample, levels)
    # Arrow reads a member that is left out as null, and refuses one that is added or repeated.
    return piece.column(kind) if piece.members == members * piece.count else None


def _type_of(sample: object, levels: int) -> tuple[pa.DataType, int]:
    """With how many members it has. For what no point holds, a type that will not fit."""
    if not (levels and isinstance(sample, dict) and 0 < len(sample) <= MAX_FIELDS):
        return pa.string() if isinstance(sample, str) else pa.float64(), 0
    inner = {name: _type_of(member, levels - 1) for name, member in sample.items()}
    members = len(inner) + sum(count for _, count in inner.values())
    return pa.struct({name: kind for name, (kind, _) in inner.items()}), members


def _arrow_values(column: pa.Array) -> Values | None:
    """None if a label is null: in JSON, a null says nothing of its field's kind."""
    children = column.flatten() if pa.types.is_struct(column.type) else ()
    if any(child.null_count and child.type == pa.string() for child in children):
        return None
    return arrow_points.read_values(column)


def _parse_values(given: list[Any], field: str, first: int) -> Values:
    values = np.full(len(given), np.nan)
    named = False
    for row, value in enumerate(given):
        if type(value) is float or (type(value) is int and value.bit_length() < 1024):
            values[row] = value
        elif isinstance(value, dict):
            named = True
            if len(value) > MAX_FIELDS:
                fault = f"a point may have {MAX_FIELDS:,} fields"
                raise too_large(f"{field.format(first + row)}: {fault}")
        elif value is not None:
            fault = "give a number, null, or an object of named numbers"
            raise invalid(field.format(first + row), fault)
    if not named:
        return values, None
    try:
        return values, Fields.from_rows(row if isinstance(row, dict) else None for row in given)
    except ValueError as error:
        raise invalid("value", str(error)) from None


def _joined(parts: Iterable[Values]) -> Values:
    """Names are numbered as each part comes, so that too many are refused early."""
    codes: dict[str, int] = {}
    plain, counts, entries = [], [], []
    for values, fields in parts:
        plain.append(values)
        counts.append(np.diff(fields.offsets) if fields else np.zeros(len(values), np.int64))
        if fields:
            keys = np.array([codes.setdefault(name, len(codes)) for name in fields.names], np.int32)
            entries.append((keys[fields.keys], fields.kinds, fields.values))
        if len(codes) > MAX_NAMES:
            raise too_large(f"a request may name {MAX_NAMES:,} fields; split it")
    if not entries:
        return np.concatenate(plain), None
    columns = map(np.concatenate, zip(*entries, strict=True))
    return np.concatenate(plain), Fields(tuple(codes), offsets_of(np.concatenate(counts)), *columns)


def _members(given: object, allowed: Sequence[str], field: str) -> dict[str, Any]:
    if not isinstance(given, dict):
        raise invalid(field, f"give an object with {', '.join(allowed)}")
    for name in given:
        if name not in allowed:
            raise invalid(field, f"{quote(name)} is not known here; use {', '.join(allowed)}")
    return given


def _column(document: dict[str, Any], name: str, length: int | None) -> list[Piece]:
    if not isinstance(pieces := document.get(name), list):
        raise invalid(name, "give a list, with an entry for each point")
    if length not in (None, own := _length(pieces)):
        raise invalid(name, f"it has {own} entries and stream has {length}; make them equal")
    return pieces


def _length(pieces: list[Piece]) -> int:
    return pieces[-1].first + pieces[-1].count
