"""For functions that take one stream, on a thread of a GPU or in a loop on the host."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

# Neither is an instruction on the host. For a GPU, each becomes a barrier.
STEP_MARK, MEETING_MARK = "llvm.sideeffect", 'fence syncscope("singlethread") seq_cst'


class Kernel(NamedTuple):
    on_gpu: Callable[..., None]  # Its first argument is the thread's number,
    on_host: Callable[..., None]  # and this one's the Runs of those numbers.


class Threads(NamedTuple):
    """Those of one launch."""

    offsets: NDArray[np.int64]  # A run for each stream, which says how much work it has.
    team: int = 1  # The threads that share a stream.
    turns: int = 1  # That the judge takes with recall.
    is_table: bool = False  # Its chunks will keep coming for the same streams.


@intrinsic  # type: ignore[untyped-decorator]
def keep_in_step(_typing: Any) -> Any:
    """On a GPU, waits for those of the block's threads that have not ended."""

    def build(_context: Any, builder: Any, _signature: Any, _arguments: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, STEP_MARK), [])

    return types.void(), build


@intrinsic  # type: ignore[untyped-decorator]
def meet(_typing: Any) -> Any:
    """As `keep_in_step`, and each thread then sees all that the others have written."""

    def build(_context: Any, builder: Any, _signature: Any, _arguments: Any) -> None:
        builder.fence("seq_cst", "singlethread")

    return types.void(), build


@intrinsic  # type: ignore[untyped-decorator]
def local(_typing: Any, kind: Any) -> Any:
    """An unset record of that dtype in the thread's own memory, until its caller returns."""

    def build(context: Any, builder: Any, _signature: Any, _arguments: Any) -> Any:
        room = cgutils.alloca_once(builder, ir.ArrayType(ir.DoubleType(), kind.dtype.size // 8))
        return builder.bitcast(room, context.get_value_type(kind.dtype))

    return kind.dtype(kind), build
