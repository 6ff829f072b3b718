"""Runs of streams that threads take in compiled code.

A thread that came back to Python for each run would stand still whenever another held the GIL.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from colonnade.kernels.jit import inline
from colonnade.kernels.threads import cut_runs, on_threads

Runs = NDArray[np.int64]  # How many have been taken, and then their edges.


def runs_between(edges: list[int]) -> Runs:
    return np.array([0, *edges], np.int64)


def share_runs(
    work: Callable[[Runs], None],
    offsets: NDArray[np.int64],
    least_points: int,
    cores: int | None = None,
) -> None:
    """As `across_streams`, for compiled `work` that calls `take_run` until none is left."""
    edges, threads = cut_runs(offsets, least_points, cores)
    on_threads(partial(work, runs_between(edges)), threads)


@inline
def take_run(runs: Runs) -> tuple[int, int]:
    """Its first stream and the one after its last, or zeros once none is left."""
    edge = 1 + _count_up(runs)
    return (runs[edge], runs[edge + 1]) if edge + 1 < len(runs) else (0, 0)


@intrinsic  # type: ignore[untyped-decorator]
def _count_up(_typing: Any, numbers: Any) -> Any:
    """Adds one to the first number, atomically, and gives what it was."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        return builder.atomic_rmw("add", first, context.get_constant(types.int64, 1), "monotonic")

    return types.int64(numbers), build
