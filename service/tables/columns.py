"""Reads a long table's streams, times and values into arrays, a slice of rows on each core."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from colonnade.kernels.threads import core_count
from colonnade.service.detect import frames
from colonnade.service.detect.inputs import read_timestamps
from colonnade.service.detect.learned.encoder import LearnedEncoder
from colonnade.service.types.points import NO_TIME, PLAIN_FIELD, Kind, text_code
from colonnade.service.types.settings import Settings

NO_STREAM = -1
SLICE_ROWS = 1 << 21
_TEXT = pa.large_string()

Names = str | Sequence[str] | None


@dataclass(frozen=True)
class Roles:
    """What each of a table's columns is for."""

    stream: tuple[str, ...]
    time: str | None
    values: tuple[str, ...] = ()
    has_fields: bool = False  # The values go by their names, and not as one plain number.

    @classmethod
    def of(cls, stream: Names, time: str | None, value: Names, settings: Settings) -> Self:
        chosen = settings.fields
        if chosen is None and settings.encoder:
            chosen = LearnedEncoder.from_bytes(settings.encoder).fields
        values = as_names((chosen or PLAIN_FIELD) if value is None else value)
        if not values:
            raise ValueError("value must name at least one column")
        if settings.fields and (
            unwatched := set(values) - {*settings.fields, *settings.categories}
        ):
            raise ValueError(f"the `fields` setting leaves out the column {min(unwatched)!r}")
        is_listed = value is not None and not isinstance(value, str)
        values += tuple(name for name in settings.categories if name not in values)
        return cls(as_names(stream), time, values, bool(is_listed or chosen or settings.categories))

    @property
    def columns(self) -> list[str]:
        return [*self.stream, *as_names(self.time), *self.values]

    def check(self, present: Sequence[Any]) -> None:
        wanted = {"stream": self.stream, "time": as_names(self.time), "value": self.values}
        for role, names in wanted.items():
            for name in names:
                if name not in present:
                    listed = ", ".join(map(repr, present[:20])) + ", …" * (len(present) > 20)
                    raise ValueError(f"{role}: there is no column {name!r} among {listed}")
                if self.columns.count(name) > 1:
                    raise ValueError(f"{role}: the column {name!r} is named twice")


@dataclass(frozen=True)
class Rows:
    """An element for each of a table's rows, in the table's order."""

    names: list[str]  # Of the streams.
    streams: NDArray[np.int32]  # Indexes `names`; NO_STREAM for a row that lacks a name or a time.
    times: NDArray[np.int64]
    values: NDArray[np.float64]  # Fields × rows.
    kinds: tuple[Kind, ...]


def as_names(names: Names) -> tuple[str, ...]:
    if names is None:
        return ()
    return tuple(names) if isinstance(names, list | tuple) else (names,)  # type: ignore[return-value]


def require_frame(table: Any, what: str) -> "nw.DataFrame[Any]":
    if (frame := frames.as_frame(table)) is None:
        raise ValueError(f"{what} must be a data frame, not {type(table).__name__}")
    return frame


def with_index(frame: "nw.DataFrame[Any]", wanted: Sequence[Any]) -> "nw.DataFrame[Any]":
    """With the wanted levels of a pandas index as columns."""
    index = frames.pandas_index(native := frame.to_native())
    levels = [] if index is None else [n for n in index.names if n in wanted and n not in native]
    return nw.from_native(native.reset_index(levels), eager_only=True) if levels else frame


def read_rows(frame: "nw.DataFrame[Any]", roles: Roles) -> Rows:
    frame = with_index(frame, roles.columns)
    roles.check(frame.columns)
    count, columns = len(frame), {name: frame.get_column(name) for name in roles.columns}
    streams, times = np.empty(count, np.int32), np.empty(count, np.int64)
    values, kinds = np.empty((len(roles.values), count)), [Kind.NUMBER] * len(roles.values)
    slices = [slice(first, first + SLICE_ROWS) for first in range(0, count, SLICE_ROWS)]

    def read(rows: slice) -> pa.Array:
        own = {name: _to_arrow(column[rows]) for name, column in columns.items()}
        times[rows] = NO_TIME if roles.time is None else _times(own[roles.time], roles.time)
        for field, name in enumerate(roles.values):
            values[field, rows], kind = _values(own[name], name, roles.has_fields)
            kinds[field] = kind if kind == Kind.CATEGORY else kinds[field]
        streams[rows], names = _stream_names([own[name] for name in roles.stream])
        return names

    found = in_parallel(read, slices)
    merged = pc.dictionary_encode(pa.concat_arrays([pa.array([], _TEXT), *found]))
    numbers = merged.indices.fill_null(NO_STREAM).to_numpy()
    firsts = np.cumsum([0, *map(len, found)])

    def renumber(part: int) -> None:
        rows = slices[part]
        streams[rows] = numbers[firsts[part] :][streams[rows]]
        if roles.time is not None:
            streams[rows][times[rows] == NO_TIME] = NO_STREAM

    in_parallel(renumber, range(len(slices)))
    return Rows(merged.dictionary.to_pylist(), streams, times, values, tuple(kinds))


def in_parallel(work: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    if min(len(items), core_count()) <= 1:
        return list(map(work, items))
    with ThreadPoolExecutor(core_count(), "colonnade-table") as threads:
        return list(threads.map(work, items))


def _to_arrow(column: "nw.Series[Any]") -> pa.Array:
    try:
        array = column.to_arrow()
    except pa.ArrowException as error:
        raise ValueError(f"column {column.name!r} must hold one kind of value: {error}") from None
    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    if pa.types.is_nested(array.type):
        raise ValueError(f"column {column.name!r} holds {array.type}, and not one value a row")
    return array.cast(_TEXT) if pa.types.is_string_view(array.type) else array


def _distinct(column: pa.Array) -> tuple[NDArray[Any], pa.Array]:
    """Each cell's place among the column's distinct values, which end with a null."""
    column = column.cast(_TEXT) if pa.types.is_null(column.type) else column
    column = column.storage if isinstance(column, pa.ExtensionArray) else column  # Such as UUIDs.
    encoded = pc.dictionary_encode(column)
    distinct = pa.concat_arrays([encoded.dictionary, pa.nulls(1, encoded.dictionary.type)])
    return encoded.indices.cast(pa.int32()).fill_null(len(distinct) - 1).to_numpy(), distinct


def _stream_names(keys: list[pa.Array]) -> tuple[NDArray[Any] | int, pa.Array]:
    """Names are text, so that a stream is the same one whichever type its column has."""
    if not keys:
        return 0, pa.array([""], _TEXT)
    places, names = _distinct(keys[0])
    for key in keys[1:]:
        further, labels = _distinct(key)
        places, pairs = _distinct(pa.array(places.astype(np.int64) * len(labels) + further))
        left, right = np.divmod(pairs.drop_null().to_numpy(), len(labels))
        parts = _as_text(names.take(left)), _as_text(labels.take(right)), pa.scalar("\0", _TEXT)
        names = pc.binary_join_element_wise(*parts, null_handling="replace")
    return places, _as_text(names)


def _as_text(names: pa.Array) -> pa.Array:
    if pa.types.is_floating(names.type):  # As pandas keeps whole numbers that have a gap.
        cells = names.to_pylist()
        words = [c if c is None else str(int(c) if c.is_integer() else c) for c in cells]
        return pa.array([None if word == "nan" else word for word in words], _TEXT)
    if "binary" in str(names.type):
        cells = names.to_pylist()
        return pa.array([c if c is None else c.decode("latin-1") for c in cells], _TEXT)
    return names.cast(_TEXT)


def _is_text(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def _times(column: pa.Array, name: str) -> NDArray[np.int64]:
    places: Any = slice(None)
    if _is_text(column.type) or pa.types.is_dictionary(column.type):
        places, column = _distinct(column)  # Many streams share each time.
    if getattr(column.type, "extension_name", "") == "pandas.period":
        cells = column.type.to_pandas_dtype().__from_arrow__(column).to_timestamp()
    else:
        cells = column.to_numpy(zero_copy_only=False)
    try:
        times: NDArray[np.int64] = read_timestamps(cells, len(cells))[places]
    except ValueError as error:
        raise ValueError(f"column {name!r}: {error}") from None
    return times


def _values(column: pa.Array, name: str, has_fields: bool) -> tuple[NDArray[np.float64], Kind]:
    if _is_text(column.type) and column.null_count < len(column):
        if not has_fields:
            raise ValueError(
                f"column {name!r} holds text: make it numbers, or pass value=[{name!r}] to score "
                "it as a category"
            )
        places, words = _distinct(column)
        codes = [np.nan if word is None else text_code(word) for word in words.to_pylist()]
        return np.array(codes, np.float64)[places], Kind.CATEGORY
    if pa.types.is_decimal(column.type):  # Arrow's direct cast is not correctly rounded.
        column = column.cast(_TEXT)
    try:
        return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False), Kind.NUMBER
    except pa.ArrowException:
        raise ValueError(f"column {name!r} must be numbers, not {column.type}") from None
