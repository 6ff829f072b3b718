"""The spatial pooler: from input bits to active columns. Columns count from the shard's first.

Overlaps are counted in bit planes, 1,024 columns to a vector. A key is a column's boosted overlap,
in 256ths, above one byte that settles ties.
"""

from colonnade.kernels.cpu import lanes
from colonnade.kernels.cpu.compiler import inner
from colonnade.kernels.cpu.lanes import LANES, count_bits, least, lowest_bit, most
from colonnade.kernels.cpu.layout import U32, Model, Rules, Scratch


@inner
def _row_words(rules: Rules) -> int:
    return int(rules.shard_columns >> 5)


@inner
def list_bits(words: U32, length: int, width: int, places: U32) -> int:
    """Write where the set bits are, four at a time so that the branches are predictable."""
    count = 0
    for word in range(length):
        rest, first, at = words[word], word * width, count
        count += count_bits(rest)
        while True:
            for place in range(4):
                places[at + place] = first + lowest_bit(rest)
                rest &= rest - 1
            at += 4
            if rest == 0:
                break
    return count


@inner
def _count_overlaps(
    rules: Rules, connections: U32, word: int, inputs: int, depth: int, scratch: Scratch
) -> None:
    """Add up the rows of the inputs that are on, four at a time, with carry-save adders."""
    rows, planes, words = scratch.rows, scratch.planes, _row_words(rules)
    ones = twos = lanes.u32(0)
    for plane in range(2, depth):
        lanes.store(planes, plane * LANES, 0)
    for row in range(0, inputs, 4):
        a = lanes.load(connections, rows[row] * words + word)
        b = lanes.load(connections, rows[row + 1] * words + word)
        ones, first = ones ^ a ^ b, ones & a | (ones ^ a) & b
        a = lanes.load(connections, rows[row + 2] * words + word)
        b = lanes.load(connections, rows[row + 3] * words + word)
        ones, second = ones ^ a ^ b, ones & a | (ones ^ a) & b
        twos, carry = twos ^ first ^ second, twos & first | (twos ^ first) & second
        for plane in range(2, depth):
            old = lanes.load(planes, plane * LANES)
            lanes.store(planes, plane * LANES, old ^ carry)
            carry = carry & old
    lanes.store(planes, 0, ones)
    lanes.store(planes, LANES, twos)


@inner
def _key_plane(plane: int, scratch: Scratch) -> U32:
    """The overlaps' bits count from 0, and the eight that settle ties lie below them."""
    if plane >= 0:
        return lanes.load(scratch.planes, plane * LANES)
    return lanes.load(scratch.tie_planes, (plane + 8) * LANES)


@inner
def _top_of_each_group(rules: Rules, depth: int, scratch: Scratch) -> U32:
    """From a key's highest bit down: columns that have the bit all win, if there is room."""
    chosen, undecided, width = lanes.u32(0), lanes.u32(-1), rules.group_columns
    if rules.active_per_group == 1 and width == 64:
        for plane in range(depth - 1, -9, -1):
            ahead = undecided & _key_plane(plane, scratch)
            undecided = lanes.where(ahead | lanes.swap_ones(ahead) == 0, undecided, ahead)
        return undecided
    for plane in range(depth - 1, -9, -1):
        ahead = undecided & _key_plane(plane, scratch)
        counts = lanes.count_lane_bits(chosen | ahead)
        if width >= 64:
            counts = counts + lanes.swap_ones(counts)
        if width >= 128:
            counts = counts + lanes.swap_twos(counts)
        if width == 256:
            counts = counts + lanes.swap_fours(counts)
        full = counts > rules.active_per_group
        chosen = lanes.where(full, chosen, chosen | ahead)
        undecided = lanes.where(full, ahead, undecided ^ ahead)
    return chosen


@inner
def _write_keys(rules: Rules, model: Model, word: int, depth: int, scratch: Scratch) -> None:
    keys, start = scratch.keys, 32 * word
    stop = least(start + 32 * LANES, rules.shard_columns)
    for first in range(0, stop - start, LANES):
        overlaps = lanes.u16(0)
        for plane in range(depth):
            bits = scratch.planes[plane * LANES + (first >> 5)]
            overlaps = lanes.where(bits, overlaps | 1 << plane, overlaps)
        ties = lanes.load(scratch.ties, first)
        lanes.store(keys, start + first, lanes.u32(overlaps) << 16 | ties)
    if rules.boost_percent:
        gain = rules.boost_percent * 256 // 100
        for column in range(start, stop):
            load = least(model.duty_cycles[column] // (rules.duty_target >> 8), 512)
            boost = most(256 + gain - (gain * load >> 8), 1)
            keys[column] = (keys[column] >> 16) * boost << 8 | keys[column] & 255


@inner
def _top_keys(keys: U32, start: int, stop: int, wanted: int, chosen: U32) -> None:
    """Mark the highest keys. Of equal ones the earlier win."""
    seen = lanes.u32(0)
    for first in range(start, stop, LANES):
        seen = seen | lanes.load(keys, first)
    cut, above = 0, 0
    for bit in range(31, -1, -1):
        if (seen & 1 << bit) > 0:
            count = 0
            for first in range(start, stop, LANES):
                count += count_bits(lanes.load(keys, first) >= cut | 1 << bit)
            if count >= wanted:
                cut |= 1 << bit
            else:
                above = count
    for first in range(start, stop, LANES):
        winners, tied = lanes.load(keys, first) > cut, lanes.load(keys, first) == cut
        while tied != 0 and above < wanted:
            winners |= tied & -tied
            tied &= tied - 1
            above += 1
        chosen[first >> 5] = winners


@inner
def choose_columns(
    rules: Rules, model: Model, connections: U32, bits: U32, scratch: Scratch
) -> int:
    """Fill `scratch.columns` with those that fire, in order, and count them."""
    inputs, depth = list_bits(bits, rules.input_words, 32, scratch.rows), 2
    lanes.store(scratch.rows, inputs, rules.input_bits)
    while inputs >> depth:
        depth += 1
    plain = rules.inhibition_grouped > 0 and rules.boost_percent == 0
    columns, chosen = rules.shard_columns, scratch.chosen
    for word in range(0, _row_words(rules), LANES):
        _count_overlaps(rules, connections, word, inputs, depth, scratch)
        if plain:
            lanes.store(chosen, word, _top_of_each_group(rules, depth, scratch))
        else:
            _write_keys(rules, model, word, depth, scratch)

    if plain and rules.active_per_group == 1 and rules.group_columns == 64:  # Without a branch.
        for group in range(columns >> 6):
            winner = lowest_bit(chosen[2 * group] | chosen[2 * group + 1] << 32)
            scratch.columns[group] = 64 * group + winner
        return int(columns >> 6)
    if rules.inhibition_threshold:
        for first in range(0, columns, LANES):
            scores = lanes.load(scratch.keys, first) & ~255
            chosen[first >> 5] = scores > lanes.load(model.thresholds, first)
    elif not plain:
        rivals = columns if rules.inhibition_global else rules.group_columns
        wanted = rules.active_target if rules.inhibition_global else rules.active_per_group
        for start in range(0, columns, rivals):
            _top_keys(scratch.keys, start, start + rivals, wanted, chosen)
    return list_bits(chosen, columns >> 5, 32, scratch.columns)


@inner
def adapt_pooler(rules: Rules, model: Model, bits: U32, count: int, firing: U32) -> None:
    duty, words, mark = model.duty_cycles, _row_words(rules), rules.pooler_connected
    for place in range(count * rules.pooler_learning):
        column = firing[place]
        for word in range(rules.input_words):
            at = column * rules.input_bits + word * LANES
            old = lanes.load(model.pooler_permanences, at)
            stronger = lanes.add_saturating(old, rules.pooler_increment)
            weaker = lanes.larger(lanes.subtract_saturating(old, rules.pooler_decrement), 1)
            new = lanes.where(old > 0, lanes.where(bits[word], stronger, weaker), 0)
            lanes.store(model.pooler_permanences, at, new)
            crossed = (old >= mark) ^ (new >= mark)
            while crossed:
                row = word * LANES + lowest_bit(crossed)
                model.connections[row * words + (column >> 5)] ^= 1 << (column & 31)
                crossed &= crossed - 1

    for first in range(0, rules.shard_columns * rules.tracks_duty, LANES):
        cycles = lanes.load(duty, first)
        lanes.store(duty, first, cycles - (cycles >> rules.duty_shift))
    for place in range(count * rules.tracks_duty):
        duty[firing[place]] += rules.duty_one >> rules.duty_shift
    for column in range(rules.shard_columns * rules.inhibition_threshold):
        excess = duty[column] // (rules.duty_target >> 8) - 256
        steered = model.thresholds[column] + (rules.threshold_rate * excess >> 8)
        model.thresholds[column] = least(most(steered, 0), rules.threshold_limit)
