"""The compiled loop for whole `small` and `compact` models, with their rules as constants.

A live stream takes one step at a time, so its model is out of the cache. This pooler does not
depend on the model, so it runs two rows ahead, and what those rows will read is fetched meanwhile.
"""

from typing import Any

from colonnade.kernels.cpu import lanes, small
from colonnade.kernels.cpu.chunks import permanences_of, sources_of, stamp_of
from colonnade.kernels.cpu.compiler import entry, inner
from colonnade.kernels.cpu.lanes import LANES, least
from colonnade.kernels.cpu.layout import (
    ROWS_KEPT,
    SEGMENTS_TAKEN,
    U32,
    Array,
    Model,
    Rules,
    Scratch,
    open_model,
    open_scratch,
    rules_of,
)
from colonnade.kernels.cpu.memory import remember
from colonnade.kernels.cpu.pointers import advance, into
from colonnade.kernels.cpu.pooler import choose_columns
from colonnade.kernels.cpu.steps import finish, prefetch_head
from colonnade.kernels.presets import PRESETS
from colonnade.kernels.runs import Runs, take_run
from colonnade.kernels.shape import Shard

COMPACT_RULES = rules_of(PRESETS["compact"], Shard())
_SLOT = LANES - 1  # Where a pooled row has its model's slot, after its columns,
_IS_COLD = LANES - 2  # and whether its chunks are worth fetching.
_COLD_ROWS = 64  # After so many, what a `small` model uses most is in the cache.


@inner
def _pooled(scratch: Scratch, row: int) -> U32:
    return advance(scratch.pooled, 0, (row & ROWS_KEPT - 1) * LANES)


@inner
def _prefetch_index(rules: Rules, model: Model, columns: U32) -> None:
    for place in range(rules.active_target):
        lanes.prefetch(model.counts, columns[place])
        lanes.prefetch(model.chunks, columns[place])


@inner
def _prefetch_chunks(rules: Rules, model: Model, columns: U32, third: int) -> None:
    """A third of the columns at a time, since a processor drops what its queue cannot hold."""
    count = rules.active_target
    for place in range(count * third // 3, count * (third + 1) // 3):
        held, first = model.counts[columns[place]], model.chunks[columns[place]]
        first = first if held else model.header[SEGMENTS_TAKEN]
        for index in range(0, rules.segments_per_column, 2):
            lanes.prefetch(sources_of(rules, model, first + least(index, held)), 0)
        lanes.prefetch(permanences_of(rules, model, first), 0)
        lanes.prefetch(permanences_of(rules, model, first + least(2, held)), 0)
        lanes.prefetch(stamp_of(rules, model, first), 0)


@inner
def _run_streams(
    rules: Rules,
    cell_id: int,
    models: Array,
    connections: Array,
    workspace: Array,
    runs: Runs,
    slots: Array,
    offsets: Array,
    inputs: Array,
    learning: Array,
    raw_score: Array,
    active_columns: Array,
    active_cells: Array,
) -> None:
    """As `steps.run_streams`, for whole steps."""
    scratch, bounds = open_scratch(workspace, 0, cell_id), into(offsets, 0)
    wiring, is_small = into(connections, 0), rules.columns == small.RULES.columns
    begin, end = take_run(runs)
    while begin < end:
        stream, first, stop = begin, bounds[begin], bounds[end]
        for row in range(first - 2, stop):
            now, near, far = (
                _pooled(scratch, row),
                _pooled(scratch, row + 1),
                _pooled(scratch, row + 2),
            )
            following, has_next = open_model(models, near[_SLOT], cell_id), first <= row + 1 < stop
            has_next &= near[_IS_COLD] > 0
            if has_next:
                _prefetch_chunks(rules, following, near, 0)
            if row + 2 < stop:
                while row + 2 >= bounds[stream + 1]:
                    stream += 1
                slot, bits = into(slots, 0)[stream], into(inputs, (row + 2) * rules.input_words)
                model = open_model(models, slot, cell_id)
                prefetch_head(model)
                if not (is_small and small.choose_columns(rules, wiring, bits, scratch)):
                    choose_columns(rules, model, wiring, bits, scratch)
                lanes.store(far, 0, lanes.load(scratch.columns, 0))
                far[_SLOT] = slot
                far[_IS_COLD] = int(not is_small or row + 2 < bounds[stream] + _COLD_ROWS)
                if far[_IS_COLD]:
                    _prefetch_index(rules, model, far)
            if has_next:
                _prefetch_chunks(rules, following, near, 1)
            if row >= first:
                model = open_model(models, now[_SLOT], cell_id)
                lanes.store(scratch.columns, 0, lanes.load(now, 0))
                scratch.tally[0] = rules.active_target
                learn = into(learning, 0)[row] > 0
                if not (is_small and small.remember(rules, model, learn, scratch)):
                    remember(rules, model, learn, scratch)
                finish(rules, model, scratch, row, raw_score, active_columns, active_cells)
            if has_next:
                _prefetch_chunks(rules, following, near, 2)
        begin, end = take_run(runs)


@entry
def run_small(*arguments: Any) -> None:
    _run_streams(small.RULES, *arguments)


@entry
def run_compact(*arguments: Any) -> None:
    _run_streams(COMPACT_RULES, *arguments)
