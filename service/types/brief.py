"""Short passes over columns that keep the GIL.

NumPy and `jit` give it up. On a busy server each such change of threads takes longer than a pass
over a request's streams, and every request waits meanwhile.
"""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import DTypeLike, NDArray

from colonnade.kernels.jit import cached

F = TypeVar("F", bound=Callable[..., Any])


def jit_brief(function: F) -> F:
    """As `jit`, but it keeps the GIL."""
    return cast(F, cached(numba.njit(function)))


@jit_brief
def pick(column: NDArray[Any], places: NDArray[Any]) -> NDArray[Any]:
    """`column[places]`, unchecked."""
    picked = np.empty(len(places), column.dtype)
    for row, place in enumerate(places):
        picked[row] = column[place]
    return picked


@jit_brief
def all_between(numbers: NDArray[Any], lowest: int, highest: int) -> bool:
    return not len(numbers) or bool(lowest <= numbers.min() and numbers.max() <= highest)


def end_to_end(columns: Iterable[NDArray[Any]], dtype: DTypeLike) -> NDArray[Any]:
    """`np.concatenate` gives up the GIL for each column."""
    parts = [np.ascontiguousarray(column, dtype).view(np.uint8).data for column in columns]
    return np.frombuffer(bytearray().join(parts), dtype)
