"""Fixed-size state with named parts, which compiled code reads and a snapshot stores flat."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from colonnade.kernels.cpu.lanes import emit_prefetch
from colonnade.kernels.cpu.layout import CACHE_LINE

Record = Any  # One element of an array made with `record`.


def record(*scalars: str, **parts: int | np.dtype[np.void]) -> np.dtype[np.void]:
    """A keyword is a vector of that length, or another record.

    Every number is float64, and all zeros is the state of a new stream.
    """
    layout: list[Any] = [(name, "f8") for name in scalars]
    for name, part in parts.items():
        layout.append((name, "f8", (part,)) if isinstance(part, int) else (name, part))
    return np.dtype(layout, align=True)


@intrinsic  # type: ignore[untyped-decorator]
def clear(typing: Any, kind: Any) -> Any:
    """In compiled code, `clear(part)` makes a record new again."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        cgutils.memset(builder, arguments[0], ir.IntType(64)(kind.size), 0)

    return types.void(kind), generate


def scalar_lines(kind: np.dtype[Any], start: int = 0) -> NDArray[np.int64]:
    """Where the cache lines begin that hold a record's scalars, which most points read."""
    if kind.fields is None:
        return np.array([] if kind.shape else [start - start % CACHE_LINE], np.int64)
    parts = [scalar_lines(part, start + offset) for part, offset, *_ in kind.fields.values()]
    return np.unique(np.concatenate(parts))


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(typing: Any, kind: Any, offset: Any) -> Any:
    """In compiled code for the host, `prefetch(part, offset)` asks for that byte's cache line."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        emit_prefetch(builder, builder.bitcast(arguments[0], cgutils.voidptr_t), arguments[1])

    return types.void(kind, types.int64), generate
