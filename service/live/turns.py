"""Ways to wait for work, and to keep the event loop from waiting."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.jit import cached

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


async def finish_all(operations: Sequence[Awaitable[T]]) -> list[T]:
    """Like `gather`, but a failure is raised only once nothing is left running."""
    if len(operations) == 1:
        return [await operations[0]]
    results = []
    for result in await asyncio.gather(*operations, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        results.append(result)
    return results


async def off_loop(heavy: bool, work: Callable[..., T], *arguments: Any) -> T:
    """Heavy work gets a thread. Light work is quicker than the change of threads."""
    return await asyncio.to_thread(work, *arguments) if heavy else work(*arguments)


def jit_on_loop(function: F) -> F:
    """As `jit`, but it keeps the GIL.

    NumPy and `jit` give it up, and on a busy server winning it back takes longer than a pass over
    a request's streams. Every request would wait meanwhile.
    """
    return cast(F, cached(numba.njit(function)))


@jit_on_loop
def pick(column: NDArray[Any], places: NDArray[Any]) -> NDArray[Any]:
    """`column[places]`, unchecked. A batch's threads gain from keeping the GIL too."""
    picked = np.empty(len(places), column.dtype)
    for row, place in enumerate(places):
        picked[row] = column[place]
    return picked
