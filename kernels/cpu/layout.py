"""Where the CPU engine keeps its models and its working space.

Each is one block of memory. Python sees it as a NumPy record, and compiled code as a named tuple
of pointers to the same fields.
"""

import mmap
import sys
from collections import namedtuple
from collections.abc import Iterator
from itertools import accumulate
from typing import Annotated, Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from colonnade.kernels.constants import shape_constants
from colonnade.kernels.cpu.lanes import LANES
from colonnade.kernels.cpu.pointers import Pointer, address
from colonnade.kernels.shape import ModelShape, Shard

Array = NDArray[Any]
Rules = Any  # From `rules_of`. They are values, so that one compilation can serve every shape.
U8 = Annotated[Any, 8]
U16 = Annotated[Any, 16]
U32 = Annotated[Any, 32]
U64 = Annotated[Any, 64]
CellIds = Annotated[Any, None]  # As wide as the shape needs.

SEED, STEP, ACTIVE_COLUMNS, SEGMENTS_TAKEN = range(4)  # The items of `Model.header`.
CHUNK = 8  # A column takes segments a chunk at a time, so a young model touches little memory.
BATCH = 64  # Columns whose segments are examined together.
LOOK_AHEAD = 16  # Segments between a prefetch and its use.
ROWS_KEPT = 4  # Of `Scratch.pooled`: a power of two.
BUCKETS = 64
SPAN = 32 * LANES  # Columns whose overlaps are counted together.
_OVERLAP_BITS = 14
CACHE_LINE = 64
_MAP_NORESERVE = 0x4000 if sys.platform == "linux" else 0  # `mmap` names it from Python 3.13.


class Model(NamedTuple):
    header: U32
    activity: U32  # The previous step, as in ModelState.
    counts: U8
    chunks: U32  # For each column, the first segment of each of its chunks.
    connections: U32  # See `connection_words`.
    pooler_permanences: U8
    duty_cycles: U32
    thresholds: U32
    # The first chunk. The others follow, each in one piece, so that a column costs one page walk.
    sources: CellIds
    permanences: U8
    stamps: U32
    cells: U8


class Scratch(NamedTuple):
    tally: U32  # The columns that fire, and how many of them were unexpected.
    columns: U32  # Those that fire, counted from the shard's first.
    activity: U32
    pooled: U32  # The columns of rows whose steps are yet to come, a vector for each.
    # The pooler.
    rows: U32  # The input bits that are on.
    planes: U32  # Overlaps in bit planes, lowest first.
    chosen: U32
    keys: U32
    ties: U8  # The byte that settles ties, for the shard's first `SPAN` columns.
    tie_planes: U32
    # The previous step.
    active_cells: U32
    layers: U16
    bucket_loads: U8
    sieve: U8
    winners: CellIds  # In column order, running on round to the start for one more walk.
    first_winners: U32  # Where each active column's winners begin.
    # A batch of columns.
    segments: U32
    owners: U8  # For each of `segments`, its column's place in the batch.
    matches: U64  # A place in `segments`, above a mask of active synapses.
    lessons: U64  # The matches that learn.
    predicted: U32
    best: U64


_Rules = namedtuple("_Rules", ["chunk_bytes", *shape_constants(ModelShape(), Shard())])  # type: ignore[misc]


def rules_of(shape: ModelShape, shard: Shard) -> Rules:
    rules: Rules = _Rules
    return rules(chunk_record(shape).itemsize, **shape_constants(shape, shard))


def chunks_per_column(shape: ModelShape) -> int:
    return -(-shape.segments_per_column // CHUNK)


def connection_words(shape: ModelShape, columns: int) -> int:
    """A bitset of columns for each input bit, then a row of zeros and room to read past it."""
    return (shape.input_bits + 1) * (columns // 32) + LANES


def chunk_record(shape: ModelShape) -> np.dtype[np.void]:
    segments = min(shape.segments_per_column, CHUNK)
    synapses = (segments, shape.synapses_per_segment)
    fields: Any = {
        "names": ["sources", "permanences", "stamps", "cells"],
        "formats": [
            (f"u{shape.source_bytes}", synapses),
            ("u1", synapses),
            ("u4", (segments,)),
            ("u1", (segments,)),
        ],
    }
    fields["itemsize"] = -(-np.dtype(fields).itemsize // LANES) * LANES  # For aligned vectors.
    record: np.dtype[np.void] = np.dtype(fields)
    return record


def model_record(shape: ModelShape, columns: int) -> np.dtype[np.void]:
    """In the order of `Model`. Python sees the chunks as one field, `segments`."""
    chunks = columns * chunks_per_column(shape)
    lengths = {
        "header": 4,
        "activity": 3 * shape.most_active,
        "counts": columns,
        "chunks": chunks,
        "connections": connection_words(shape, columns) * shape.pooler_learning,
        "pooler_permanences": columns * shape.input_bits * shape.pooler_learning,
        "duty_cycles": columns * shape.tracks_duty,
        "thresholds": columns * (shape.inhibition == "threshold"),
    }
    segments = chunk_record(shape), (chunks + 1,)  # Room to read past the last.
    return _record(_formats(Model, lengths, shape) | {"segments": segments})


def scratch_record(shape: ModelShape) -> np.dtype[np.void]:
    """Lists have room for one more vector, which may be stored at their end."""
    examined = BATCH * chunks_per_column(shape) * CHUNK + LANES
    lengths = Scratch(
        tally=2,
        columns=shape.columns + LANES,
        activity=3 * shape.most_active,
        pooled=ROWS_KEPT * LANES,
        rows=shape.input_bits + LANES,
        planes=_OVERLAP_BITS * LANES,
        chosen=shape.columns // 32 + LANES,
        keys=shape.columns,
        ties=SPAN,
        tie_planes=8 * LANES,
        active_cells=(shape.columns << shape.cell_bits) // 32,
        layers=1 << 13,  # A byte of 16-bit cell ids takes one entry.
        bucket_loads=BUCKETS,
        sieve=2 * LANES,
        winners=shape.most_active * shape.cells_per_column + LANES,
        first_winners=shape.most_active,
        segments=examined,
        owners=examined,
        matches=examined,
        lessons=examined,
        predicted=BATCH,
        best=BATCH,
    )
    return _record(_formats(Scratch, lengths._asdict(), shape))


def _widths(fields: type[Model | Scratch], id_bits: int) -> list[int]:
    return [kind.__metadata__[0] or id_bits for kind in fields.__annotations__.values()]


def _formats(
    fields: type[Model | Scratch], lengths: dict[str, int], shape: ModelShape
) -> dict[str, Any]:
    widths = dict(zip(fields._fields, _widths(fields, 8 * shape.source_bytes), strict=True))
    return {name: (f"u{widths[name] // 8}", (length,)) for name, length in lengths.items()}


def _whole_lines(size: int) -> int:
    return -(-size // CACHE_LINE) * CACHE_LINE


def _record(formats: dict[str, Any]) -> np.dtype[np.void]:
    """Every field starts on a cache line."""
    sizes = (_whole_lines(np.dtype(each).itemsize) for each in formats.values())
    *offsets, size = accumulate(sizes, initial=0)
    names, kinds = list(formats), list(formats.values())
    return np.dtype({"names": names, "formats": kinds, "offsets": offsets, "itemsize": size})


def _offsets(record: np.dtype[Any], start: int = 0) -> Iterator[int]:
    """An array of records counts as the fields of its first."""
    for kind, offset, *_ in (record.fields or {}).values():
        yield from _offsets(kind.base, start + offset) if kind.base.fields else [start + offset]


def model_bytes(shape: ModelShape, columns: int) -> int:
    """The most that one model can grow to."""
    return model_record(shape, columns).itemsize


class Blocks:
    """Zeroed records that the system backs only once they are touched."""

    def __init__(self, record: np.dtype[np.void], count: int) -> None:
        self._memory = mmap.mmap(-1, record.itemsize * count, mmap.MAP_PRIVATE | _MAP_NORESERVE)
        self.records = np.frombuffer(self._memory, record)
        # What compiled code is given: the first block's address, the stride, the fields' offsets.
        self.directory = np.array([self.records.ctypes.data, record.itemsize, *_offsets(record)])

    def trim(self, count: int) -> None:
        """Give back the pages that lie wholly after the first `count` records."""
        start = -(-count * self.records.itemsize // mmap.PAGESIZE) * mmap.PAGESIZE
        if start < len(self._memory):
            self._memory.madvise(mmap.MADV_DONTNEED, start)


def _opener(fields: type[Model | Scratch]) -> Any:
    def declare(_typing: Any, directory: Any, block: Any, cell_id: Any) -> Any:
        widths = _widths(fields, cell_id.bitwidth)
        result = types.NamedTuple([Pointer(bits) for bits in widths], fields)

        def generate(context: Any, builder: Any, _signature: Any, operands: Any) -> Any:
            table = context.make_array(directory)(context, builder, operands[0]).data
            first, stride, *offsets = (
                builder.load(address(builder, table, ir.IntType(64)(place)))
                for place in range(2 + len(widths))
            )
            base = builder.add(first, builder.mul(stride, operands[1]))
            pointers = [
                builder.inttoptr(builder.add(base, offset), ir.IntType(bits).as_pointer())
                for offset, bits in zip(offsets, widths, strict=True)
            ]
            return context.make_tuple(builder, result, pointers)

        return result(directory, types.int64, cell_id), generate

    return intrinsic(declare)


# Each takes a directory, a block's number, and any number of the type of a cell id.
open_model, open_scratch = _opener(Model), _opener(Scratch)
