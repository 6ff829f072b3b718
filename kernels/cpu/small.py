"""A step of a whole `small` model, which is shaped to fit a processor's vectors.

Its 512 columns are half a vector of words, a word to a group. The 16 that fire hold 64 segments,
so a set of segments is one integer, with four bits to a column. The high byte of a cell's id is
its group. Whatever does not fit this takes the general step, which gives the same bits.
"""

from colonnade.kernels.cpu import lanes
from colonnade.kernels.cpu.chunks import cell_of, permanences_of, sources_of
from colonnade.kernels.cpu.compiler import inner
from colonnade.kernels.cpu.lanes import LANES, count_bits, lowest_bit
from colonnade.kernels.cpu.layout import (
    ACTIVE_COLUMNS,
    STEP,
    U32,
    Model,
    Rules,
    Scratch,
    rules_of,
)
from colonnade.kernels.cpu.memory import Step, first_winner, reinforce, start_segment, step_key
from colonnade.kernels.cpu.pointers import advance, recast
from colonnade.kernels.cpu.pooler import list_bits
from colonnade.kernels.cpu.segments import grow
from colonnade.kernels.presets import PRESETS
from colonnade.kernels.shape import Shard

RULES = rules_of(PRESETS["small"], Shard())
_GROUPS = 16
_SEGMENTS = 64
_EACH_COLUMN = 0x1111_1111_1111_1111


@inner
def _add(total: U32, first: U32, second: U32) -> tuple[U32, U32]:
    """Sums and carries."""
    partial = total ^ first
    return partial ^ second, total & first | partial & second


@inner
def _narrow(leaders: U32, digit: U32) -> U32:
    """In each group, the leading columns that have the digit, if any has."""
    return lanes.words_or(leaders & digit, leaders)


@inner
def choose_columns(rules: Rules, connections: U32, bits: U32, scratch: Scratch) -> bool:
    """Whether the overlaps fit five binary digits, and so `scratch.columns` is filled."""
    # As 16-bit lanes, a row of the matrix is exactly one vector.
    rows, halves = scratch.rows, recast(connections, scratch.layers)
    inputs = list_bits(recast(bits, scratch.matches), rules.input_words >> 1, 64, rows)
    if inputs >= 32:
        return False
    lanes.store_half(advance(rows, 0, inputs), rules.input_bits)
    ties = recast(scratch.tie_planes, halves)
    ones = twos = fours = eights = sixteens = lanes.u16(0)
    for row in range(0, inputs, 4):
        a, b = lanes.load(halves, rows[row] * LANES), lanes.load(halves, rows[row + 1] * LANES)
        c, d = lanes.load(halves, rows[row + 2] * LANES), lanes.load(halves, rows[row + 3] * LANES)
        ones, first = _add(ones, a, b)
        ones, second = _add(ones, c, d)
        twos, carry = _add(twos, first, second)
        fours, carry = fours ^ carry, fours & carry
        eights, sixteens = eights ^ carry, sixteens | eights & carry
    leaders = _narrow(_narrow(_narrow(lanes.u16(-1), sixteens), eights), fours)
    leaders = _narrow(_narrow(leaders, twos), ones)
    for plane in range(7, -1, -1):
        leaders = _narrow(leaders, lanes.load(ties, plane * 2 * LANES))
    lanes.store(recast(scratch.chosen, halves), 0, leaders)
    for group in range(_GROUPS):
        scratch.columns[group] = 32 * group + lowest_bit(scratch.chosen[group])
    return True


@inner
def _show_previous(model: Model, scratch: Scratch) -> bool:
    """Fill the tables and the list of winners, if one column of each group fired."""
    if model.header[ACTIVE_COLUMNS] != _GROUPS:
        return False
    count = astray = 0
    for group in range(_GROUPS):
        first, winners = model.activity[3 * group] << 3, model.activity[3 * group + 2]
        astray |= first >> 8 ^ group
        scratch.sieve[group], scratch.sieve[LANES + group] = first, model.activity[3 * group + 1]
        scratch.first_winners[group] = count
        while True:
            scratch.winners[count] = first + lowest_bit(winners)
            count += 1
            winners &= winners - 1
            if not winners:
                break
    lanes.store_half(advance(scratch.winners, 0, count), lanes.load_half(scratch.winners))
    return astray == 0


@inner
def _scan(rules: Rules, model: Model, scratch: Scratch) -> None:
    """For each segment, a mask of its active synapses; and after those, of the connected ones."""
    firsts = lanes.twice(lanes.load_half(scratch.sieve))
    cells = lanes.twice(lanes.load_half(advance(scratch.sieve, 0, LANES)))
    cell_masks = lanes.u8(1) << (lanes.numbers() & 7)
    masks = recast(scratch.layers, scratch.matches)
    for place in range(_GROUPS):
        column = scratch.columns[place]
        held, first = model.counts[column], model.chunks[column]
        scratch.segments[place] = first
        active = connected = 0
        for pair in (0, 2):
            sources = lanes.load(sources_of(rules, model, first), 16 * pair)
            strengths = lanes.load(permanences_of(rules, model, first), 16 * pair)
            groups = lanes.u8(sources >> 8)
            # Under 8 if the source is in the column that fired, and then it is the cell.
            cell = lanes.look_up(firsts, groups) ^ lanes.u8(sources)
            silent = lanes.look_up(cell_masks, cell) & (lanes.look_up(cells, groups) ^ 255)
            hits = lanes.pick(cell & 0xF8 | silent, strengths)
            active |= ((hits == 0) ^ 0xFFFFFFFF) << 16 * pair
            connected |= (hits >= rules.connected_permanence) << 16 * pair
        own = (1 << 8 * held << 8 * held) - 1
        masks[place], masks[_GROUPS + place] = active & own, connected & own


@inner
def _columns_of(segments: int) -> int:
    """The lowest bit of each column that has any of them."""
    pairs = segments | segments >> 1
    return (pairs | pairs >> 2) & _EACH_COLUMN


@inner
def remember(rules: Rules, model: Model, learn: bool, scratch: Scratch) -> bool:
    """Whether it could do as `memory.remember` does."""
    if not (lanes.can_look_up() and _show_previous(model, scratch)):
        return False
    step = Step(step_key(model), learn, rules.growth_target)
    _scan(rules, model, scratch)
    predicting = matching = grown = 0
    for first in (0, LANES):
        counts = lanes.count_lane_bits(lanes.load(scratch.layers, first))
        connected = lanes.count_lane_bits(lanes.load(scratch.layers, _SEGMENTS + first))
        claims = counts << 2 | lanes.numbers() & 3 ^ 3  # Ties go to the earlier.
        best = lanes.larger(claims, lanes.swap_ones(claims))
        best = lanes.larger(lanes.larger(best, lanes.swap_twos(best)), 4 * rules.matching_threshold)
        predicting |= (connected >= rules.activation_threshold) << first
        matching |= (claims == best) << first
        grown |= (counts >= rules.growth_target) << first
    predicted = _columns_of(predicting)
    chosen = predicting | matching & ~(15 * predicted)
    activity = scratch.activity
    for place in range(_GROUPS):
        activity[3 * place], activity[3 * place + 2] = scratch.columns[place], 0
        activity[3 * place + 1] = (predicted >> 4 * place & 1) - 1 & 255

    rest = chosen
    while rest:
        index, rest = lowest_bit(rest), rest & rest - 1
        place = index >> 2
        segment = scratch.segments[place] + (index & 3)
        cell = 1 << cell_of(rules, model, segment)[0]
        activity[3 * place + 1] |= cell
        activity[3 * place + 2] |= cell
        if learn:
            reinforce(rules, model, segment, scratch.layers[index])
    rest = chosen & ~grown if learn else 0
    while rest:
        index, rest = lowest_bit(rest), rest & rest - 1
        column, segment = scratch.columns[index >> 2], scratch.segments[index >> 2] + (index & 3)
        first = first_winner(model, step, column, scratch)
        grow(rules, model, segment, scratch.layers[index], first, step.walk, scratch)
    rest = _columns_of(chosen) ^ _EACH_COLUMN
    scratch.tally[1] = count_bits(rest)
    while rest:
        place, rest = lowest_bit(rest) >> 2, rest & rest - 1
        column = scratch.columns[place]
        activity[3 * place + 2] = 1 << start_segment(rules, model, step, column, scratch)
    model.header[STEP] += 1
    return True
