"""Where a segment's parts lie in its chunk. Its number is 8 times the chunk's, plus its place."""

from colonnade.kernels.cpu import lanes
from colonnade.kernels.cpu.compiler import inner
from colonnade.kernels.cpu.lanes import LANES
from colonnade.kernels.cpu.layout import CHUNK, U8, U32, CellIds, Model, Rules
from colonnade.kernels.cpu.pointers import advance


@inner
def segment_of(rules: Rules, model: Model, column: int, index: int) -> int:
    """The number of a column's segment."""
    chunks = rules.segments_per_column + CHUNK - 1 >> 3
    return int(model.chunks[column * chunks + (index >> 3)] + (index & CHUNK - 1))


@inner
def sources_of(rules: Rules, model: Model, segment: int) -> CellIds:
    within = (segment & CHUNK - 1) * rules.synapses_per_segment
    return advance(model.sources, (segment >> 3) * rules.chunk_bytes, within)


@inner
def permanences_of(rules: Rules, model: Model, segment: int) -> U8:
    within = (segment & CHUNK - 1) * rules.synapses_per_segment
    return advance(model.permanences, (segment >> 3) * rules.chunk_bytes, within)


@inner
def stamp_of(rules: Rules, model: Model, segment: int) -> U32:
    return advance(model.stamps, (segment >> 3) * rules.chunk_bytes, segment & CHUNK - 1)


@inner
def cell_of(rules: Rules, model: Model, segment: int) -> U8:
    return advance(model.cells, (segment >> 3) * rules.chunk_bytes, segment & CHUNK - 1)


@inner
def own_slots(rules: Rules) -> int:
    """A mask of the lanes that a segment fills."""
    return int((1 << rules.synapses_per_segment) - 1)


@inner
def load_segment(rules: Rules, items: U8) -> U8:
    """Lanes that it does not fill are zero, so they too are safe to look up."""
    return lanes.load_half(items) if rules.synapses_per_segment < LANES else lanes.load(items, 0)


@inner
def store_segment(rules: Rules, items: U8, values: U8) -> None:
    """It reads nothing: a new page that is read before it is written faults twice."""
    if rules.synapses_per_segment < LANES:
        lanes.store_half(items, values)
    else:
        lanes.store(items, 0, values)
