"""Records laid out for a GPU: a *tile* holds word 0 of 32 records, then word 1, and so on.

A warp can then move 32 records in whole cache lines.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from colonnade.service.detect.records import emit_words

TILE = 32


def tiled_shape(kind: np.dtype[np.void], count: int) -> tuple[int, int, int]:
    """Of the array of int64 that holds so many records."""
    return -(-count // TILE), kind.itemsize // 8, TILE


def _first_word(context: Any, builder: Any, kinds: Any, tiles: Any, number: Any) -> Any:
    tile, words = number.type(TILE), number.type(TILE * kinds[0].size // 8)
    index = builder.add(builder.mul(builder.udiv(number, tile), words), builder.urem(number, tile))
    return builder.gep(context.make_array(kinds[1])(context, builder, tiles).data, [index])


@intrinsic  # type: ignore[untyped-decorator]
def read_tiled(_typing: Any, record: Any, tiles: Any, number: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> None:
        source = _first_word(context, builder, signature.args, *operands[1:])
        emit_words(builder, record.size, operands[0], source, (1, TILE))

    return types.void(record, tiles, types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def write_tiled(_typing: Any, record: Any, tiles: Any, number: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> None:
        target = _first_word(context, builder, signature.args, *operands[1:])
        emit_words(builder, record.size, target, operands[0], (TILE, 1))

    return types.void(record, tiles, types.int64), generate
