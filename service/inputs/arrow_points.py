"""Points from Arrow: the columns stream, timestamp and value."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from colonnade.service.inputs.arrow_sizes import unpacked_size
from colonnade.service.inputs.bodies import (
    FIELD_BYTES,
    MAX_VALUES,
    POINT_BYTES,
    Reserve,
    malformed,
    over_limit,
    too_many_values,
)
from colonnade.service.inputs.times import FIRST, LAST, from_seconds, parse_times
from colonnade.service.live.ids import Ids, IdTable
from colonnade.service.live.submission import MAX_STREAMS, Submission, check_size
from colonnade.service.types.points import NO_TIME, Fields, Kind, text_code
from colonnade.service.types.problems import invalid, quote, too_large
from colonnade.service.types.settings import MAX_FIELDS

UTC_MICROSECONDS = pa.timestamp("us", "UTC")
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_MANY_COLUMNS = 100
_OBJECTS_AT_ONCE = 8192


def read_stream(
    body: bytes, stream_id: str | None, known: IdTable, most: int, most_bytes: int, reserve: Reserve
) -> Submission:
    try:
        if (size := unpacked_size(body)) > most_bytes:
            raise over_limit(most_bytes)
        reserve(size)
        reader = pa.ipc.open_stream(body)
        width = _check_schema(reader.schema, stream_id)
        table = reader.read_all()
        check_size(len(table), most)
        if width * len(table) > MAX_VALUES:
            raise too_many_values()
        if (viewed := sum(map(_viewed_bytes, table.flatten().columns))) > most_bytes:
            raise over_limit(most_bytes)
        # A column of nulls takes no bytes until it is read.
        reserve(max(size, viewed, len(table) * (POINT_BYTES + width * FIELD_BYTES)))
        table.validate(full=True)
        return _from_table(table, stream_id, known)
    except (pa.ArrowException, OSError, ValueError) as error:
        raise malformed(f"the body is not an Arrow IPC stream: {error}") from None


def _check_schema(schema: pa.Schema, stream_id: str | None) -> int:
    """Returns the number of named fields."""
    names = [schema.field(place).name for place in range(min(len(schema), _MANY_COLUMNS))]
    needed = ["value"] if stream_id is not None else ["stream", "value"]
    for name in [*needed, *names]:
        if name not in (*needed, "timestamp") or names.count(name) != 1:
            fault = f"give the columns {', '.join(needed)} and, if you like, timestamp, once each"
            raise invalid(name if name in needed else quote(name), fault)
    for name in names:
        kind = schema.field(name).type
        named = name == "value" and pa.types.is_struct(kind)
        if named and kind.num_fields > MAX_FIELDS:
            raise too_large(f"value: a point may have {MAX_FIELDS:,} fields")
        if any(each.type.num_fields for each in kind) if named else kind.num_fields:
            raise invalid(name, "it may not hold lists, or structs other than the one of fields")
    return int(schema.field("value").type.num_fields)


def _from_table(table: pa.Table, stream_id: str | None, known: IdTable) -> Submission:
    """Without `stream_id`, the table names each row's stream."""
    columns = {name: _whole(table[name]) for name in table.column_names}
    if stream_id is None:
        ids, index = stream_index(columns["stream"], known)
    else:
        ids, index = Ids.of([stream_id]), np.zeros(len(table), np.int32)
    timestamps = read_times(columns.get("timestamp", pa.nulls(len(table))))
    return Submission(ids, index, timestamps, *read_values(columns["value"]))


def _whole(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _in_parts(column: pa.Array) -> Iterator[tuple[int, list[Any]]]:
    """Making Python's objects holds the GIL."""
    for first in range(0, len(column), _OBJECTS_AT_ONCE):
        yield first, column[first : first + _OBJECTS_AT_ONCE].to_pylist()


def stream_index(column: pa.Array, known: IdTable | None = None) -> tuple[Ids, NDArray[np.int32]]:
    """The distinct ids, and which of them each row has."""
    if not len(column):
        return Ids.of([]), np.empty(0, np.int32)
    words = column.dictionary if pa.types.is_dictionary(column.type) else column
    if not _is_text(words.type):
        raise invalid("stream", f"it must be text, not {column.type}")
    if column.null_count or words.null_count:
        raise invalid("stream", "every point needs its stream's id")
    texts = words.cast(pa.large_string()) if words.type == pa.string_view() else words
    ids, index = distinct_streams(Ids.from_arrow(texts), known)
    return ids, index if words is column else index.take(column.indices.to_numpy())


def distinct_streams(column: Ids, known: IdTable | None = None) -> tuple[Ids, NDArray[np.int32]]:
    try:
        return known.distinct(column, MAX_STREAMS) if known else column.distinct(MAX_STREAMS)
    except OverflowError:
        raise too_large(f"a request may name {MAX_STREAMS:,} streams; split it") from None


def _dictionary(column: pa.Array, field: str) -> tuple[pa.Array, NDArray[np.int32]]:
    """A text column's distinct words, and an index into them that is 0 for a null."""
    given = column.dictionary if pa.types.is_dictionary(column.type) else column
    if not _is_text(given.type):
        raise invalid(field, f"it must be text, not {column.type}")
    encoded = given.cast(pa.large_string()).dictionary_encode("encode")
    index = encoded.indices if given is column else encoded.indices.take(column.indices)
    return encoded.dictionary, index.fill_null(0).to_numpy()


def read_times(column: pa.Array) -> NDArray[np.int64]:
    if _is_text(column.type):
        with suppress(pa.ArrowException):
            column = column.cast(pa.large_string()).cast(UTC_MICROSECONDS)
        if _is_text(column.type):  # Arrow reads fewer forms than Python does.
            parts = [parse_times(texts, "timestamp[{}]", at) for at, texts in _in_parts(column)]
            return np.concatenate(parts)
    if not pa.types.is_timestamp(column.type):
        return from_seconds(_numbers(column, "timestamp"), _nulls(column))
    rate = _PER_SECOND[column.type.unit]
    ticks = _viewed(column.view(pa.int64()).fill_null(0) if column.null_count else column, np.int64)
    if rate > 10**6:
        times = ticks // (rate // 10**6)
    elif ticks.min(initial=0) < FIRST // (scale := 10**6 // rate):
        raise invalid("timestamp", "a time must lie in or after the year 1")
    else:
        times = np.minimum(ticks, LAST // scale)
        times *= scale
    if column.null_count:
        times[_nulls(column)] = NO_TIME
    return np.asarray(times)


def _nulls(column: pa.Array) -> NDArray[np.bool_]:
    return np.asarray(column.is_null().to_numpy(zero_copy_only=False))


def read_values(column: pa.Array) -> tuple[NDArray[np.float64], Fields | None]:
    """A struct holds named fields, of which those of text are categories."""
    if not pa.types.is_struct(column.type):
        return _numbers(column, "value"), None
    names = [field.name for field in column.type]
    matrix, kinds = np.empty((len(column), len(names))), []
    for place, child in enumerate(column.flatten()):
        worded = _is_text(child.type) or pa.types.is_dictionary(child.type)
        kinds.append(Kind.CATEGORY if worded else Kind.NUMBER)
        matrix[:, place] = (_codes if worded else _numbers)(child, f"value.{names[place][:60]}")
    fields = Fields.from_matrix(names, matrix, kinds)
    try:
        fields.check(len(column))
    except ValueError as error:
        raise invalid("value", str(error)) from None
    return np.full(len(column), np.nan), fields


def _numbers(column: pa.Array, field: str) -> NDArray[np.float64]:
    checks = (pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal, pa.types.is_null)
    if not any(check(column.type) for check in checks):
        raise invalid(field, f"it must hold numbers, not {column.type}")
    if column.type == pa.float64() and not column.null_count:
        return _viewed(column, np.float64)
    return np.asarray(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def _viewed(column: pa.Array, kind: type[np.int64 | np.float64]) -> NDArray[Any]:
    """`to_numpy` gives up the GIL several times, for each of a request's columns."""
    return np.frombuffer(column.buffers()[1] or b"", kind, len(column), column.offset * 8)


def _codes(column: pa.Array, field: str) -> NDArray[np.float64]:
    words, index = _dictionary(column, field)
    codes = np.full(len(words) + 1, np.nan)
    for first, part in _in_parts(words):
        codes[first : first + len(part)] = [np.nan if w is None else text_code(w) for w in part]
    return np.where(_nulls(column), np.nan, codes[index])


def _is_text(kind: Any) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _viewed_bytes(column: pa.ChunkedArray) -> int:
    """String views may overlap, and so stand for far more text than was sent."""
    total, coded = 0, pa.types.is_dictionary(column.type)
    if (column.type.value_type if coded else column.type) != pa.string_view():
        return 0
    for chunk in column.iterchunks():
        if len(chunk := chunk.dictionary if coded else chunk):
            total += int(np.frombuffer(chunk.buffers()[1], "<u4")[::4].sum(dtype=np.int64))
    return total
