"""Segments: finding those that match, making new ones, and growing synapses."""

from colonnade.kernels.cpu import lanes
from colonnade.kernels.cpu.chunks import (
    cell_of,
    load_segment,
    own_slots,
    permanences_of,
    segment_of,
    sources_of,
    stamp_of,
)
from colonnade.kernels.cpu.compiler import inner
from colonnade.kernels.cpu.context import active_sources, possible_sources, sources_active_by_group
from colonnade.kernels.cpu.lanes import count_bits, lowest_bit
from colonnade.kernels.cpu.layout import (
    CHUNK,
    LOOK_AHEAD,
    SEGMENTS_TAKEN,
    STEP,
    Model,
    Rules,
    Scratch,
)

WORD = 0xFFFFFFFF


@inner
def _sift(rules: Rules, model: Model, total: int, scratch: Scratch) -> int:
    """Put the places of the segments that are worth a gather in `scratch.matches`."""
    kept, own = 0, own_slots(rules)
    cell_bits, least = rules.cell_bits, rules.matching_threshold
    for place in range(total):
        lanes.prefetch(sources_of(rules, model, scratch.segments[place + LOOK_AHEAD]), 0)
        sources = lanes.load(sources_of(rules, model, scratch.segments[place]), 0)
        scratch.matches[kept] = place
        kept += count_bits(possible_sources(sources >> cell_bits, scratch) & own) >= least
    return kept


@inner
def _note_match(
    rules: Rules, model: Model, place: int, at: int, layers: int, scratch: Scratch
) -> bool:
    """Write a segment's entry in `scratch.matches`, and say whether it should stay."""
    sources = load_segment(rules, sources_of(rules, model, scratch.segments[place]))
    active = active_sources(sources, layers, scratch) & own_slots(rules)
    scratch.matches[at] = place << 32 | active
    return bool(count_bits(active) >= rules.matching_threshold)


@inner
def find_matches_by_group(
    rules: Rules, model: Model, start: int, count: int, scratch: Scratch
) -> int:
    """`find_matches` for `is_looked_up` shapes, two segments at a time. It lists only matches."""
    chunks, least = rules.segments_per_column + CHUNK - 1 >> 3, rules.matching_threshold
    cell_bits, group_bits, found = rules.cell_bits, lowest_bit(rules.group_columns), 0
    for owner in range(count):
        column = scratch.columns[start + owner]
        held = model.counts[column]
        for chunk in range(0, held, CHUNK):
            first = model.chunks[column * chunks + (chunk >> 3)]
            for pair in range(0, lanes.least(held - chunk, CHUNK), 2):
                sources = lanes.load(sources_of(rules, model, first + pair), 0)
                both = sources_active_by_group(sources, cell_bits, group_bits, scratch)
                for index in (pair, pair + 1):
                    active = both >> 16 * (index & 1) & 0xFFFF
                    scratch.segments[found], scratch.owners[found] = first + index, owner
                    scratch.matches[found] = found << 32 | active
                    found += (count_bits(active) >= least) & (chunk + index < held)
    return found


@inner
def find_matches(
    rules: Rules, model: Model, start: int, count: int, layers: int, scratch: Scratch
) -> int:
    """List the columns' segments, and those that would match if none of their slots were empty.

    Flat lists and unconditional stores keep the branches predictable.
    """
    segments, chunks, total = scratch.segments, rules.segments_per_column + CHUNK - 1 >> 3, 0
    for owner in range(count):
        column = scratch.columns[start + owner]
        for chunk in range(0, model.counts[column], 4 * CHUNK):
            firsts = lanes.load(model.chunks, column * chunks + (chunk >> 3))
            lanes.store(segments, total + chunk, lanes.eightfold(firsts) + (lanes.numbers() & 7))
            lanes.store(scratch.owners, total + chunk, owner)
        total += model.counts[column]

    found = 0
    if lanes.can_permute(model.sources) or not lanes.can_look_up():
        for place in range(total):
            lanes.prefetch(sources_of(rules, model, segments[place + LOOK_AHEAD]), 0)
            found += _note_match(rules, model, place, found, layers, scratch)
    else:
        for index in range(_sift(rules, model, total, scratch)):
            found += _note_match(rules, model, scratch.matches[index], found, layers, scratch)
    for match in range(found):
        segment = segments[scratch.matches[match] >> 32]
        lanes.prefetch(permanences_of(rules, model, segment), 0)
        lanes.prefetch(cell_of(rules, model, segment), 0)
    return found


@inner
def least_used_cell(rules: Rules, model: Model, column: int, draw: int) -> int:
    owned = lanes.u8(0)
    for index in range(model.counts[column]):
        cell = cell_of(rules, model, segment_of(rules, model, column, index))[0]
        owned = lanes.where(lanes.u8(lanes.numbers()) == cell, owned + 1, owned)
    real = (1 << rules.cells_per_column) - 1
    tied = real & (owned == lanes.smallest(lanes.where(real, owned, 255)))
    for _ in range(draw * count_bits(tied) >> 32):
        tied &= tied - 1
    return int(lowest_bit(tied))


@inner
def claim_segment(rules: Rules, model: Model, column: int) -> int:
    """An unused segment, or else the one that learned longest ago."""
    chunks, count = column * (rules.segments_per_column + CHUNK - 1 >> 3), model.counts[column]
    if count < rules.segments_per_column:
        if count & CHUNK - 1 == 0:
            model.chunks[chunks + (count >> 3)] = model.header[SEGMENTS_TAKEN]
            model.header[SEGMENTS_TAKEN] += CHUNK
        model.counts[column] = count + 1
        return segment_of(rules, model, column, count)
    oldest = 0
    for index in range(count):
        segment = segment_of(rules, model, column, index)
        age = model.header[STEP] - stamp_of(rules, model, segment)[0] & WORD
        oldest = lanes.most(oldest, age << 8 | 255 - index)
    return segment_of(rules, model, column, 255 - (oldest & 255))


@inner
def grow(
    rules: Rules, model: Model, segment: int, active: int, first: int, walk: int, scratch: Scratch
) -> None:
    """Connect to those of `walk` winners from `first` that it lacks, up to the growth target."""
    sources, permanences = sources_of(rules, model, segment), permanences_of(rules, model, segment)
    held, short = load_segment(rules, sources), rules.growth_target - count_bits(active)
    winners = scratch.winners
    lacking = wanted = place = 0
    while wanted < short and place < walk:
        lacks = (held == winners[first + place]) & active == 0
        lacking, wanted, place = lacking | lacks << place, wanted + lacks, place + 1

    strengths = load_segment(rules, permanences)
    slots = (strengths == 0) & own_slots(rules)
    if count_bits(slots) < wanted:
        inactive = own_slots(rules) & ~(active | slots)
        keys = lanes.where(inactive, lanes.u16(strengths) << 5 | lanes.numbers(), 0xFFFF)
        for _ in range(wanted - count_bits(slots)):
            weakest = lanes.smallest(keys)
            slots |= 1 << (weakest & 31)
            keys = lanes.where(keys == weakest, lanes.u16(0xFFFF), keys)
    for _ in range(wanted):
        sources[lowest_bit(slots)] = winners[first + lowest_bit(lacking)]
        permanences[lowest_bit(slots)] = rules.initial_permanence
        slots &= slots - 1
        lacking &= lacking - 1
