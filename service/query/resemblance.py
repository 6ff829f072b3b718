"""Finds when a stream last looked most as it does at some point, from its stored history."""

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.jit import jit
from colonnade.service.store.history import History
from colonnade.service.store.rows import Rows
from colonnade.service.types.points import PLAIN_FIELD, Kind, Status

STRETCH = 128  # Points that are compared.
REACH = 8192  # Points that are searched: about as far back as recall remembers.
_MOST_ENTRIES = 500_000  # So a stream of very many fields is searched less far.


def last_alike(history: History, point: np.void, field: str | None) -> int | None:
    """The time at which the stretch ends that is most like the one that ends at this RECORD.

    Unlike recall, it searches earlier trouble too: a person would want to know of a recurrence.
    """
    key, position, entries = (int(point[name]) for name in ("key", "position", "entries"))
    first = max(position - reach_of(entries), 0)
    rows = history.between(*np.array([[key], [first], [position + 1]]))
    return last_alike_in(rows, field) if position in rows.records["position"][-1:] else None


def reach_of(entries: int) -> int:
    """How many points are searched before one with so many entries."""
    return max(min(REACH, _MOST_ENTRIES // max(entries, 1)), 4 * STRETCH)


def last_alike_in(rows: Rows, field: str | None) -> int | None:
    """As `last_alike`, for the last of these rows."""
    values = _values_of(rows, field or PLAIN_FIELD)
    kept = np.isfinite(values) & (rows.records["status"] <= Status.WARMING_UP)
    if not kept[-1]:
        return None
    end = _nearest_end(values[kept])
    return None if end < 0 else int(rows.records["timestamp"][kept][end])


def _values_of(rows: Rows, field: str) -> NDArray[np.float64]:
    is_plain = (rows.records["entries"] == 0) & (field == PLAIN_FIELD)
    values = np.where(is_plain, rows.records["value"], np.nan)
    if field in rows.names:
        owners, entries = np.repeat(np.arange(len(rows)), rows.records["entries"]), rows.entries
        own = (entries["name"] == rows.names.index(field)) & (entries["kind"] == Kind.NUMBER)
        values[owners[own]] = entries["value"][own]
    return values


@jit
def _nearest_end(values: NDArray[np.float64]) -> int:
    """By absolute differences, with each stretch less its own mean. The latest wins a tie."""
    first, best, best_end = len(values) - STRETCH, np.inf, -1
    for start in range(first - STRETCH, -1, -1):
        offset = distance = 0.0
        for index in range(STRETCH):
            offset += values[first + index] - values[start + index]
        for index in range(STRETCH):
            distance += abs(values[first + index] - values[start + index] - offset / STRETCH)
        if distance < best:
            best, best_end = distance, start + STRETCH - 1
    return best_end
