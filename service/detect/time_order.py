"""The order in which the points of one call are scored."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.threads import across_streams
from colonnade.service.types.points import NO_TIME

_CELLS_WORTH_A_THREAD = 1 << 20


def time_order(times: NDArray[np.int64]) -> NDArray[np.intp] | None:
    """The rows from first to last, or None if they lie that way.

    Points with equal times keep their order, and one without a time keeps its place.
    """
    if (times[1:] >= times[:-1]).all():
        return None
    order, timed = np.arange(len(times)), np.flatnonzero(times != NO_TIME)
    order[timed] = timed[np.argsort(times[timed], kind="stable")]
    return order


def column_orders(times: NDArray[np.int64]) -> NDArray[np.intp] | None:
    """`time_order` for each column of points × streams."""
    if not times.strides[1]:  # The columns share their times.
        order = time_order(times[:, 0])
        return None if order is None else np.broadcast_to(order[:, None], times.shape)
    is_late = np.zeros(times.shape[1], np.bool_)

    def compare(first: int, stop: int) -> None:
        is_late[(times[first + 1 : stop + 1] < times[first:stop]).any(axis=0)] = True

    if len(times) > 1:
        across_streams(compare, np.arange(len(times)) * times.shape[1], _CELLS_WORTH_A_THREAD)
    if not is_late.any():
        return None
    orders = np.repeat(np.arange(len(times))[:, None], times.shape[1], axis=1)
    for column in np.flatnonzero(is_late):
        if (order := time_order(times[:, column])) is not None:
            orders[:, column] = order
    return orders


def as_given(column: NDArray[Any], order: NDArray[np.intp]) -> NDArray[Any]:
    """Put what was computed in `order` back in the order that was given."""
    restored = np.empty_like(column)
    np.put_along_axis(restored, order, column, axis=0)
    return restored
