"""Reads the arrays, frames and lists that people hand to a Detector."""

import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade.service.detect import frames
from colonnade.service.types.points import NO_TIME, Fields

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_YEAR_10000 = 253_402_300_800
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d\S*)?")


_LONG = "a long table, with a row for each stream and time, is for colonnade.score_table"

Columns = list[tuple[Any, Any]]


def read_points(
    values: Any, timestamps: Any, names: Sequence[str] | None, categories: Sequence[str]
) -> tuple[NDArray[np.int64], NDArray[np.float64], Fields | None]:
    """Times, and plain numbers or as many NaNs and the named fields.

    `names` are the fields that the user chose, and name any unnamed columns.
    """
    columns, chosen = frames.named_columns(values), (*(names or ()), *categories)
    columns, timestamps = _split_times(columns, timestamps, frames.pandas_index(values), chosen)
    if columns is None:
        plain, fields = _read_array(values, names, chosen)
    else:
        left_out = _labels([name for name, _ in columns], chosen) if names is None else []
        plain, fields = _read_columns([(str(n), c) for n, c in columns if n not in left_out], names)
    return read_timestamps(timestamps, len(plain)), plain, fields


def _split_times(
    columns: Columns | None, timestamps: Any, index: Any, chosen: Sequence[str]
) -> tuple[Columns | None, Any]:
    """The columns of values, and the times: those given or named, an index, or else a column."""
    if isinstance(timestamps, str):
        if timestamps not in (names := [name for name, _ in columns or ()]):
            raise ValueError(f"timestamps names the column {timestamps!r}, but there are {names}")
        assert columns
        return [each for each in columns if each[0] != timestamps], dict(columns)[timestamps]
    if timestamps is None and index is not None and index.dtype.kind in "MO":
        if hasattr(index, "to_timestamp"):  # Periods.
            timestamps = index.to_timestamp()
        elif index.dtype.kind == "M" or (len(index) and _is_time(index[0])):
            timestamps = index
    found = [each for each in columns or () if str(each[0]) not in chosen and _holds_times(*each)]
    if not columns or not found:
        return columns, timestamps
    if timestamps is None and len(found) > 1:
        raise ValueError(
            f"the columns {found[0][0]!r} and {found[1][0]!r} both hold times: keep only one"
        )
    if timestamps is None:
        timestamps = found[0][1]
    else:
        found = [each for each in found if _are_same_times(each[1], timestamps)]
    return [each for each in columns if each[0] not in dict(found)], timestamps


def _is_time(cell: object) -> bool:
    is_written = isinstance(cell, str) and _ISO_TIME.fullmatch(cell)
    return bool(is_written) or isinstance(cell, date | np.datetime64)


def _holds_times(name: Any, column: Any) -> bool:
    if frames.is_time_name(name):
        return True
    if (kind := getattr(getattr(column, "dtype", None), "kind", "O")) != "O" and kind != "U":
        return kind == "M"
    cells = _as_column(column, str(name))
    return _is_time(next((cell for cell in cells if not _is_null(cell)), None))


def _are_same_times(column: Any, timestamps: Any) -> bool:
    try:
        own, given = (read_timestamps(times, len(column)) for times in (column, timestamps))
        return np.array_equal(own, given)
    except ValueError:
        return False


def _labels(names: Sequence[Any], chosen: Sequence[str]) -> list[Any]:
    """Known anomalies, if scored with the values, would tell the detector the answer."""
    found = [name for name in names if frames.is_label_name(name) and name not in chosen]
    if len(found) == len(names):
        return []
    for name in found:
        message = f"{name!r} is taken for a label and is not scored; to score it, rename it"
        warnings.warn(message, stacklevel=4)
    return found


def _read_array(
    values: Any, names: Sequence[str] | None, chosen: Sequence[str]
) -> tuple[NDArray[np.float64], Fields | None]:
    array = _as_array(values, "values")
    if array.ndim == 2:
        width = array.shape[1]
        if names is not None and len(names) != width:
            raise ValueError(f"values has {width} columns, but there are {len(names)} fields")
        if names is None and width == 1:
            return _read_array(array[:, 0], None, chosen)
        columns = zip(names or map(str, range(width)), array.T, strict=True)
        return _read_columns(list(columns), names)
    if array.ndim != 1:
        given = f"of shape {array.shape}" if array.ndim else f"one {type(values).__name__}"
        raise ValueError(f"values must be 1-D, or 2-D as points × fields, not {given}")
    if array.dtype == object and any(isinstance(row, Mapping) for row in array):
        if not all(row is None or isinstance(row, Mapping) for row in array):
            raise ValueError("values mixes objects of named fields with plain values")
        _refuse_times((array[0] or {}).items(), names)
        fields = Fields.from_rows(array)
        if names is None and (labels := _labels(fields.names, chosen)):
            kept = ({k: v for k, v in (row or {}).items() if k not in labels} for row in array)
            fields = Fields.from_rows(kept)
        return np.full(len(array), np.nan), fields
    if names is not None and len(array):
        if len(names) != 1:
            raise ValueError(f"values is 1-D, but there are {len(names)} fields")
        return _read_columns([(names[0], array)], names)
    numbers = _as_numbers(array, "values")
    if numbers is None:
        raise ValueError('values must be numbers; give categories a name, as in {"state": labels}')
    return numbers, None


def read_table(
    table: Any, timestamps: Any
) -> tuple[list[Any] | None, NDArray[np.int64], NDArray[Any]]:
    """The columns' labels if they have any, then times and real numbers as points × streams."""
    index, labels = frames.pandas_index(table), None
    if index is not None and not isinstance(timestamps, str) and _holds_only_streams(table):
        labels, columns = list(table.columns), None
    else:
        columns = frames.named_columns(table)
    columns, timestamps = _split_times(columns, timestamps, index, ())
    if columns is not None:
        left_out = _labels([label for label, _ in columns], ())
        labels = [label for label, _ in columns if label not in left_out]
        numbers = [_number_column(c, label) for label, c in columns if label not in left_out]
        if len({len(column) for column in numbers}) != 1:
            raise ValueError("the table needs at least one column, all of equal length")
        table = np.array(numbers).T
    array = _as_array(table, "the table")
    if array.ndim != 2 or not array.shape[1]:
        raise ValueError(f"the table must be points × streams, not of shape {array.shape}")
    if not _is_real(array.dtype):
        array = np.array([_number_column(*pair[::-1]) for pair in enumerate(array.T)]).T
    times = _table_times(timestamps, array.shape)
    _refuse_long(labels or [], times[:, 0], array, index)
    return labels, times, array


def _holds_only_streams(table: Any) -> bool:
    """Such a pandas frame is read as one array, which is far quicker than column by column."""
    return table.ndim == 2 and all(
        _is_real(dtype) and not (frames.is_time_name(name) or frames.is_label_name(name))
        for name, dtype in table.dtypes.items()
    )


def _refuse_long(
    labels: list[Any], times: NDArray[np.int64], values: NDArray[Any], index: Any
) -> None:
    """Sensors that go by numbers would pass for a stream, beside one of all their values mixed."""
    levels = [index.get_level_values(n) for n in range(index.nlevels)] if index is not None else []
    if len(levels) > 1 and any(level.dtype.kind == "M" and not level.is_unique for level in levels):
        raise ValueError(f"times repeat in the table's index; {_LONG}")
    rows = len(times)
    times_repeat = rows and times[0] != NO_TIME and len(np.unique(times)) <= rows / 2
    for label, column in zip(labels, values.T, strict=False):
        if not (times_repeat or frames.is_key_name(label)) or (column != np.floor(column)).any():
            continue
        if 1 < len(np.unique(column)) <= rows / 2 and (
            frames.is_key_name(label) or len(np.unique(np.c_[times, column], axis=0)) == rows
        ):
            raise ValueError(f"column {label!r} seems to name streams; {_LONG}")


def _is_real(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def _number_column(column: Any, label: Any) -> NDArray[np.float64]:
    array = _as_column(column, str(label))
    if len(array):
        _refuse_times([(str(label), array[0])], None)
    if (numbers := _as_numbers(array, f"column {label!r}")) is None:
        raise ValueError(f"column {label!r} must be numbers; {_LONG}")
    return numbers


def _table_times(timestamps: Any, shape: tuple[int, ...]) -> NDArray[np.int64]:
    """From a time for each row, or one for each element."""
    if np.ndim(timestamps) != 2:
        return np.broadcast_to(read_timestamps(timestamps, shape[0])[:, None], shape)
    if (array := np.asarray(timestamps)).shape != shape:
        raise ValueError(f"the table has shape {shape}, but timestamps has {array.shape}")
    if array.dtype == "datetime64[us]":
        return array.view(np.int64)
    return read_timestamps(array.ravel(), array.size).reshape(shape)


def _refuse_times(row: Iterable[tuple[str, Any]], chosen: Sequence[str] | None) -> None:
    """Times left among the fields would pass for a category, unless the user chose the fields."""
    for name, cell in row:
        if _is_time(cell) and (chosen is None or not isinstance(cell, str)):
            raise ValueError(
                f"field {name!r} holds times: leave it out of values, and pass it as timestamps"
            )


def _read_columns(
    columns: list[tuple[str, Any]], chosen: Sequence[str] | None
) -> tuple[NDArray[np.float64], Fields]:
    names = [name for name, _ in columns]
    arrays = [_as_column(column, name) for name, column in columns]
    if not arrays or len({len(array) for array in arrays}) > 1 or len(set(names)) < len(names):
        raise ValueError("values needs at least one field, with distinct names and equal lengths")
    if len(arrays[0]):
        _refuse_times(zip(names, (array[0] for array in arrays), strict=True), chosen)
    numbers = [_as_numbers(array, f"field {n!r}") for n, array in zip(names, arrays, strict=True)]
    plain = np.full(len(arrays[0]), np.nan)
    if all(column is not None for column in numbers):
        return plain, Fields.from_matrix(names, np.array(numbers).T)
    cells = zip(*([None if _is_null(v) else v for v in array] for array in arrays), strict=True)
    return plain, Fields.from_rows(dict(zip(names, row, strict=True)) for row in cells)


def _as_column(column: Any, name: str) -> NDArray[Any]:
    if isinstance(column, list | tuple) or np.ndim(column) == 2:
        return np.fromiter(column, object, len(column))  # Each cell may be a list of bits.
    array = _as_array(column, f"field {name!r}")
    if array.ndim != 1:
        raise ValueError(
            f"field {name!r} must be a column, with one value for each point; "
            "a lone point goes in a list, as in [{'cpu': 0.4}]"
        )
    return array


def _as_array(values: Any, what: str) -> NDArray[Any]:
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.array(None), values.data)
    try:
        array = np.asarray(frames.decoded(values))
    except ValueError:
        raise ValueError(f"{what} has rows of different lengths") from None
    # NumPy turns a list of text and numbers into all text.
    return np.array(values, object) if array.dtype.kind == "U" else array


def _is_null(value: object) -> bool:
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def _as_numbers(array: NDArray[Any], what: str) -> NDArray[np.float64] | None:
    """None if it holds text or lists."""
    if array.dtype.kind in "biuf":
        return array.astype(np.float64, copy=False)
    if array.dtype != object:
        raise ValueError(f"{what} must be real numbers, not {array.dtype}")
    if any(isinstance(value, str | bytes | list | tuple | set | np.ndarray) for value in array):
        return None
    try:
        return np.array([np.nan if _is_null(value) else float(value) for value in array])
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{what} must be real numbers: {error}") from None


def read_timestamps(timestamps: Any, count: int) -> NDArray[np.int64]:
    """Microseconds since the epoch. A time with no zone is UTC; a null is NO_TIME."""
    if timestamps is None:
        return np.full(count, NO_TIME)
    if getattr(getattr(timestamps, "dtype", None), "tz", None) is not None:
        timestamps = timestamps.to_numpy("datetime64[us]")
    array = _as_array(timestamps, "timestamps")
    if array.shape != (count,):
        raise ValueError(f"there are {count} values, but timestamps has shape {array.shape}")
    if array.dtype.kind == "M":
        return array.astype("datetime64[us]").view(np.int64)
    if array.dtype.kind in "iuf":
        return _from_seconds(array.astype(np.float64))
    return np.array([_microseconds(moment) for moment in array], np.int64)


def _from_seconds(seconds: NDArray[np.float64]) -> NDArray[np.int64]:
    if (np.abs(seconds) >= _YEAR_10000).any():
        raise ValueError(
            "timestamps lie beyond the year 9999; they must be epoch seconds, not milliseconds"
        )
    known = np.nan_to_num(seconds)
    whole = np.floor(known)
    ticks = whole.astype(np.int64) * 1_000_000 + np.rint((known - whole) * 1e6).astype(np.int64)
    return np.where(np.isnan(seconds), NO_TIME, ticks)


def _microseconds(moment: Any) -> int:
    if _is_null(moment):
        return NO_TIME
    if isinstance(moment, np.datetime64):
        return int(moment.astype("datetime64[us]").astype(np.int64))
    if isinstance(moment, Real):
        return int(_from_seconds(np.array([moment], np.float64))[0])
    try:
        if not isinstance(moment, datetime):
            text = moment.isoformat() if isinstance(moment, date) else moment
            moment = datetime.fromisoformat(text)
    except (TypeError, ValueError):
        raise ValueError(
            f"timestamps must be epoch seconds, datetime64, datetimes or ISO 8601, not {moment!r}"
        ) from None
    zoned = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return int((zoned - _EPOCH) // timedelta(microseconds=1))
