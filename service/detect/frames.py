"""The columns of any data frame, and the names that say what a column is for."""

import re
from collections.abc import Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

# By name alone: a test of the cells could answer differently for each part of a stream.
_LABEL = re.compile(
    r"(.+[ _.-])?labels?|ground[ _-]?truth|y[ _-]true|(is[ _-]?)?(anomaly|anomalous|outlier)"
    r"([ _-]?flag)?",
    re.IGNORECASE,
)
_TIME = re.compile(r"time[ _-]?stamp|date[ _-]?time", re.IGNORECASE)
_KEY = re.compile(r"stream|series|sensor|(.+[ _.-])?id", re.IGNORECASE)


def is_label_name(name: object) -> bool:
    return bool(_LABEL.fullmatch(str(name)))


def is_time_name(name: object) -> bool:
    return bool(_TIME.fullmatch(str(name)))


def is_key_name(name: object) -> bool:
    return bool(_KEY.fullmatch(str(name)))


def as_frame(table: Any) -> "nw.DataFrame[Any] | None":
    """None if it is no data frame. A lazy one is collected."""
    if isinstance(table, np.ndarray | list):  # Asking narwhals would slow a call for each point.
        return None
    frame = nw.from_native(table, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        return frame.collect()
    if isinstance(frame, nw.DataFrame):
        return frame
    # Such as an Arrow record batch. A series speaks this protocol too, but has no schema.
    if hasattr(table, "__arrow_c_stream__") and hasattr(table, "schema"):
        return nw.from_arrow(table, backend="pyarrow")
    return None


def named_columns(table: Any) -> list[tuple[Any, Any]] | None:
    """Each label of a frame or a dict, with a column that NumPy can read; otherwise None."""
    if isinstance(table, Mapping) or nw.dependencies.is_pandas_dataframe(table):
        return list(table.items())
    if (frame := as_frame(table)) is None:
        return None
    return [(column.name, column.to_native()) for column in frame.iter_columns()]


def decoded(column: Any) -> Any:
    """NumPy reads a null in a dictionary-encoded Arrow column as one of its other values."""
    if nw.dependencies.is_pyarrow_chunked_array(column) and hasattr(column.type, "index_type"):
        return column.cast(column.type.value_type)
    return column


def pandas_index(values: Any) -> Any:
    index = getattr(values, "index", None)
    return index if hasattr(index, "dtype") else None
