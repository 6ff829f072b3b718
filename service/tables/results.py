"""The columns of results, and how they join the table that was scored."""

from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from colonnade.kernels.jit import jit
from colonnade.service.detect.results import ScoredPoint
from colonnade.service.tables.columns import SLICE_ROWS, Roles, in_parallel
from colonnade.service.tables.grouping import across_rows
from colonnade.service.types.points import REASONS, STATUSES, Points, Scores, Status

_NUMBERS = ("anomaly_score", "raw_score", "expected", "lower", "upper")
_BYTES = ("status", "reason", "is_anomaly", "ongoing", "flags")
_WORDS = {"status": STATUSES, "reason": REASONS}


class Results:
    """A record for each row, which is missing until it is scored.

    The rows of a stream lie all over a table, so a record costs one miss of the cache where
    columns would cost ten. They become columns at the end, in order.
    """

    def __init__(self, rows: int, roles: Roles) -> None:
        self.roles, self._records = roles, np.empty((rows, len(_NUMBERS) + 1))
        none = np.zeros(1, np.int64)
        self._missing = Scores.missing(
            Points(np.zeros(1, np.int32), np.arange(2), none, np.zeros(1))
        )
        blank = np.zeros((1, self._records.shape[1]))
        _put(*_arrays(self._missing), none, blank)
        across_rows(lambda part: _fill(blank[0], self._records[part]), rows)
        self.status = self._records.view(np.uint8)[:, 8 * len(_NUMBERS)]
        self.contributions = np.zeros((len(roles.values) * roles.has_fields, rows))

    def put(self, scores: Scores, rows: NDArray[np.int64]) -> None:
        flat = rows.ravel()
        across_rows(lambda part: _put(*_arrays(scores, part), flat[part], self._records), rows.size)

    def joined_to(self, frame: "nw.DataFrame[Any]") -> Any:
        """A frame of the same library, with the results after its own columns."""
        columns = self._columns()
        frame = frame.rename(_out_of_the_way(frame.columns, list(columns)))
        table, library = frame.to_native(), nw.get_native_namespace(frame)
        if frame.implementation.is_pandas():  # By way of Arrow, pandas would copy every column.
            for name, words in _WORDS.items():
                columns[name] = library.Categorical.from_codes(columns[name].view(np.int8), words)
            results = library.DataFrame(columns, table.index, copy=False)
            return library.concat([table, results], axis=1)
        firsts = range(0, max(len(frame), 1), SLICE_ROWS)
        chunks = in_parallel(lambda first: _to_arrow(columns, first), firsts)
        results = nw.from_arrow(pa.Table.from_batches(chunks), backend=frame.implementation)
        return frame.with_columns(*results.iter_columns()).to_native()

    def _columns(self) -> dict[str, Any]:
        rows, blank = len(self._records), vars(self._missing)
        scores = Scores(**{n: np.empty(rows, blank[n].dtype) for n in _NUMBERS + _BYTES})
        across_rows(lambda part: _take(self._records[part], *_arrays(scores, part)), rows)
        columns = {name: getattr(scores, name) for name in ScoredPoint._fields}
        columns["alert_flags"] = scores.flags
        if not self.roles.has_fields:
            return columns
        self.contributions[:, scores.status >= Status.MISSING] = np.nan
        names = (f"contribution_{name}" for name in self.roles.values)
        return columns | dict(zip(names, self.contributions, strict=True))


def _arrays(scores: Scores, part: slice = slice(None)) -> tuple[Any, Any]:
    numbers = tuple(getattr(scores, name).ravel()[part] for name in _NUMBERS)
    return numbers, tuple(getattr(scores, name).ravel()[part].view(np.uint8) for name in _BYTES)


@jit
def _fill(record: NDArray[np.float64], records: NDArray[np.float64]) -> None:
    for row in range(len(records)):
        for word in range(len(record)):
            records[row, word] = record[word]


@jit
def _put(numbers: Any, small: Any, rows: NDArray[np.int64], records: NDArray[np.float64]) -> None:
    words = records.view(np.int64)
    for place, row in enumerate(rows):
        if row >= 0:
            packed = 0
            for column in range(len(numbers)):
                records[row, column] = numbers[column][place]
            for column in range(len(small)):
                packed |= small[column][place] << 8 * column
            words[row, len(numbers)] = packed


@jit
def _take(records: NDArray[np.float64], numbers: Any, small: Any) -> None:
    words = records.view(np.int64)
    for row in range(len(records)):
        for column in range(len(numbers)):
            numbers[column][row] = records[row, column]
        for column in range(len(small)):
            small[column][row] = words[row, len(numbers)] >> 8 * column & 0xFF


def _out_of_the_way(own: Sequence[str], results: Sequence[str]) -> dict[str, str]:
    """New names for the table's own columns, such as `status`, that a result would replace."""
    renamed = {}
    for name in set(own) & set(results):
        renamed[name] = f"input_{name}"
        while renamed[name] in own:
            renamed[name] = f"input_{renamed[name]}"
    return renamed


def _to_arrow(columns: dict[str, Any], first: int) -> pa.RecordBatch:
    arrays = {}
    for name, column in columns.items():
        cells = column[first : first + SLICE_ROWS]
        if name in _WORDS:
            codes = cells.view(np.int8)
            arrays[name] = pa.DictionaryArray.from_arrays(codes, _WORDS[name], safe=False)
        else:  # Null for NaN, which polars and SQL take to be above every threshold.
            arrays[name] = pa.array(cells, from_pandas=True)
    return pa.record_batch(arrays)
