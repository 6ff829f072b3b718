"""The columns of results, and how they join the table that was scored."""

from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from colonnade.service.detect.results import ScoredPoint
from colonnade.service.tables.columns import Roles, in_parallel
from colonnade.service.tables.grouping import filled
from colonnade.service.types.points import REASONS, STATUSES, Points, Scores, Status

_SCORES = (*ScoredPoint._fields, "flags")
_WORDS = {"status": STATUSES, "reason": REASONS}


class Results:
    """An element for each row. Until it is scored, a row is missing."""

    def __init__(self, rows: int, roles: Roles) -> None:
        self.roles, none = roles, np.zeros(1, np.int64)
        missing = Scores.missing(Points(np.zeros(1, np.int32), np.arange(2), none, np.zeros(1)))
        self.columns = {n: filled(rows, getattr(missing, n)[0]) for n in _SCORES}
        self.contributions = np.zeros((len(roles.values) * roles.has_fields, rows))

    def joined_to(self, frame: "nw.DataFrame[Any]") -> Any:
        """A frame of the same library, with the results after its own columns."""
        columns = self._all_columns()
        frame = frame.rename(_out_of_the_way(frame.columns, list(columns)))
        table, library = frame.to_native(), nw.get_native_namespace(frame)
        if frame.implementation.is_pandas():  # By way of Arrow, pandas would copy every column.
            for name, words in _WORDS.items():
                columns[name] = library.Categorical.from_codes(columns[name].view(np.int8), words)
            results = library.DataFrame(columns, table.index, copy=False)
            return library.concat([table, results], axis=1)
        arrays = in_parallel(lambda name: _to_arrow(name, columns[name]), list(columns))
        results = nw.from_arrow(pa.table(arrays, list(columns)), backend=frame.implementation)
        return frame.with_columns(*results.iter_columns()).to_native()

    def _all_columns(self) -> dict[str, Any]:
        columns = dict(self.columns)
        columns["alert_flags"] = columns.pop("flags")
        if not self.roles.has_fields:
            return columns
        self.contributions[:, self.columns["status"] >= Status.MISSING] = np.nan
        names = (f"contribution_{name}" for name in self.roles.values)
        return columns | dict(zip(names, self.contributions, strict=True))


def _out_of_the_way(own: Sequence[str], results: Sequence[str]) -> dict[str, str]:
    """New names for the table's own columns, such as `status`, that a result would replace."""
    renamed = {}
    for name in set(own) & set(results):
        renamed[name] = f"input_{name}"
        while renamed[name] in own:
            renamed[name] = f"input_{renamed[name]}"
    return renamed


def _to_arrow(name: str, column: NDArray[Any]) -> pa.Array:
    if name in _WORDS:
        return pa.DictionaryArray.from_arrays(column.view(np.int8), _WORDS[name], safe=False)
    # Null for NaN, which polars and SQL take to be above every threshold.
    return pa.array(column, from_pandas=True)
