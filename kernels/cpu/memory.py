"""The temporal memory: from active columns to active cells, learning as it goes.

No column's outcome depends on another's, so each stage runs over a whole batch of columns.
"""

from typing import NamedTuple

from colonnade.kernels import untrained
from colonnade.kernels.cpu import lanes
from colonnade.kernels.cpu.chunks import (
    cell_of,
    load_segment,
    permanences_of,
    sources_of,
    stamp_of,
    store_segment,
)
from colonnade.kernels.cpu.compiler import inner
from colonnade.kernels.cpu.context import (
    hash_previous,
    is_looked_up,
    show_previous,
    sieve_previous,
    tabulate_previous,
)
from colonnade.kernels.cpu.lanes import LANES, count_bits, least, most
from colonnade.kernels.cpu.layout import ACTIVE_COLUMNS, BATCH, SEED, STEP, Model, Rules, Scratch
from colonnade.kernels.cpu.segments import (
    WORD,
    claim_segment,
    find_matches,
    find_matches_by_group,
    grow,
    least_used_cell,
)

mix = inner(untrained.mix)
_PLACE = 0xFFFF << 32  # The bits of a match that say which segment it is.


class Step(NamedTuple):
    key: int  # The hash of the seed and the step, plus the shard's first column.
    learn: bool
    walk: int  # The winners that a growing segment may need to look at.


@inner
def step_key(model: Model) -> int:
    return int(mix(mix(model.header[SEED] + untrained.GOLDEN & WORD) + model.header[STEP] & WORD))


@inner
def start_segment(rules: Rules, model: Model, step: Step, column: int, scratch: Scratch) -> int:
    """Give an unmatched column's winner cell, on which a new segment learns the step before."""
    cell = least_used_cell(rules, model, column, mix(mix(step.key + column & WORD)))
    if step.learn and step.walk > 0:
        segment, slots = claim_segment(rules, model, column), (1 << step.walk) - 1
        first = first_winner(model, step, column, scratch)
        sources = lanes.where(slots, lanes.load(scratch.winners, first), 0)
        strengths = lanes.where(slots, lanes.u8(rules.initial_permanence), 0)
        store_segment(rules, sources_of(rules, model, segment), sources)
        store_segment(rules, permanences_of(rules, model, segment), strengths)
        cell_of(rules, model, segment)[0] = cell
        stamp_of(rules, model, segment)[0] = model.header[STEP]
    return cell


@inner
def reinforce(rules: Rules, model: Model, segment: int, active: int) -> None:
    permanences = permanences_of(rules, model, segment)
    old = load_segment(rules, permanences)
    stronger = lanes.add_saturating(old, rules.permanence_increment)
    weaker = lanes.subtract_saturating(old, rules.permanence_decrement)
    store_segment(rules, permanences, lanes.where(active, stronger, weaker))
    stamp_of(rules, model, segment)[0] = model.header[STEP]


@inner
def first_winner(model: Model, step: Step, column: int, scratch: Scratch) -> int:
    """Where a column's walk over the previous winners starts: at a random active column."""
    draw = mix(step.key + column & WORD)
    return int(scratch.first_winners[draw * model.header[ACTIVE_COLUMNS] >> 32])


@inner
def _judge(rules: Rules, model: Model, found: int, scratch: Scratch) -> int:
    """Find each column's predicted cells and best match. List the segments that predict."""
    for first in range(0, BATCH, LANES):
        lanes.store(scratch.predicted, first, 0)
        lanes.store(scratch.best, first, 0)
    lessons = 0
    for index in range(found):
        match = scratch.matches[index]
        segment, owner = scratch.segments[match >> 32], scratch.owners[match >> 32]
        strengths = load_segment(rules, permanences_of(rules, model, segment))
        active = match & (strengths > 0)
        connected = count_bits(active & (strengths >= rules.connected_permanence))
        predicts = connected >= rules.activation_threshold
        scratch.predicted[owner] |= predicts << cell_of(rules, model, segment)[0]
        scratch.lessons[lessons] = match & _PLACE | active
        lessons += predicts
        claim = count_bits(active) << 48 | ~match & _PLACE | active  # Ties go to the earlier.
        scratch.best[owner] = most(scratch.best[owner], claim)
    return lessons


@inner
def _activate(
    rules: Rules, model: Model, step: Step, start: int, count: int, lessons: int, scratch: Scratch
) -> int:
    """Write a batch's activity, add the best matches to the lessons, and make new segments."""
    for owner in range(count):
        column, best = scratch.columns[start + owner], scratch.best[owner]
        active = winners = scratch.predicted[owner]
        if winners == 0:
            active = (1 << rules.cells_per_column) - 1
            if best >> 48 >= rules.matching_threshold:
                scratch.lessons[lessons] = match = ~best & _PLACE | best & WORD
                lessons += 1
                winners = 1 << cell_of(rules, model, scratch.segments[match >> 32])[0]
                scratch.tally[1] += rules.raw_score_bursting
            else:
                winners = 1 << start_segment(rules, model, step, column, scratch)
                scratch.tally[1] += 1
        at = 3 * (start + owner)
        scratch.activity[at] = rules.first_column + column
        scratch.activity[at + 1], scratch.activity[at + 2] = active, winners
    return lessons


@inner
def _teach(
    rules: Rules, model: Model, step: Step, start: int, lessons: int, scratch: Scratch
) -> None:
    growing = 0
    for index in range(lessons):
        match = scratch.lessons[index]
        reinforce(rules, model, scratch.segments[match >> 32], match)
        scratch.lessons[growing] = match
        growing += count_bits(match & WORD) < rules.growth_target
    for index in range(growing):
        match = scratch.lessons[index]
        column = scratch.columns[start + scratch.owners[match >> 32]]
        first = first_winner(model, step, column, scratch)
        grow(rules, model, scratch.segments[match >> 32], match & WORD, first, step.walk, scratch)


@inner
def _punish(rules: Rules, model: Model, lessons: int, scratch: Scratch) -> None:
    for index in range(lessons):
        match = scratch.lessons[index]
        permanences = permanences_of(rules, model, scratch.segments[match >> 32])
        old = load_segment(rules, permanences)
        weaker = lanes.subtract_saturating(old, rules.predicted_decrement)
        store_segment(rules, permanences, lanes.where(match, weaker, old))


@inner
def remember(rules: Rules, model: Model, learn: bool, scratch: Scratch) -> None:
    """Take one step into `scratch.activity`, and count the unexpected columns."""
    header, firing = model.header, scratch.tally[0]
    walk = least(show_previous(rules, model, scratch), rules.growth_target)
    step = Step(step_key(model) + rules.first_column, learn, walk)
    layers, by_group = 0, is_looked_up(rules) and tabulate_previous(rules, model, scratch)
    if not by_group and lanes.can_permute(model.sources):
        layers = hash_previous(rules, model, scratch)
    elif not by_group and lanes.can_look_up():
        sieve_previous(model, scratch)
    scratch.tally[1] = 0

    # The silent columns, if they are to be punished, are listed after those that fire.
    listed, passed = firing, 0
    if learn and rules.predicted_decrement > 0:
        for column in range(rules.shard_columns):
            if passed < firing and scratch.columns[passed] == column:
                passed += 1
            else:
                scratch.columns[listed] = column
                listed += 1

    start = 0
    while start < listed:
        count = least(BATCH, (firing if start < firing else listed) - start)
        if by_group:
            found = find_matches_by_group(rules, model, start, count, scratch)
        else:
            found = find_matches(rules, model, start, count, layers, scratch)
        lessons = _judge(rules, model, found, scratch)
        if start >= firing:
            _punish(rules, model, lessons, scratch)
        else:
            lessons = _activate(rules, model, step, start, count, lessons, scratch)
            _teach(rules, model, step, start, lessons * learn, scratch)
        start += count

    for place in range(header[ACTIVE_COLUMNS]):
        scratch.active_cells[model.activity[3 * place] << rules.cell_bits >> 5] = 0
    header[STEP] += 1
