"""The compiled loop that steps models of any shape."""

from typing import Any

from colonnade.kernels.cpu.compiler import entry, inner
from colonnade.kernels.cpu.lanes import least, most, prefetch
from colonnade.kernels.cpu.layout import (
    ACTIVE_COLUMNS,
    Array,
    Model,
    Rules,
    Scratch,
    open_model,
    open_scratch,
    rules_of,
)
from colonnade.kernels.cpu.memory import remember
from colonnade.kernels.cpu.pointers import into
from colonnade.kernels.cpu.pooler import adapt_pooler, choose_columns
from colonnade.kernels.presets import PRESETS
from colonnade.kernels.runs import Runs, take_run
from colonnade.kernels.shape import Shard

# The stages of a step. Shards run them one at a time, and swap results in between.
CHOOSE, ADVANCE, FINISH = 1, 2, 4
WHOLE_STEP = CHOOSE | ADVANCE | FINISH

DEFAULT_RULES = rules_of(PRESETS["default"], Shard())


@inner
def prefetch_head(model: Model) -> None:
    prefetch(model.header, 0)
    for item in (0, 16, 32):
        prefetch(model.activity, item)


@inner
def finish(
    rules: Rules,
    model: Model,
    scratch: Scratch,
    row: int,
    raw_score: Array,
    active_columns: Array,
    active_cells: Array,
) -> None:
    """Make the step the model's previous one, and write its row of the results."""
    count = model.header[ACTIVE_COLUMNS] = scratch.tally[0]
    for item in range(3 * count):
        model.activity[item] = scratch.activity[item]
    raw_score[row] = scratch.tally[1] / most(count, 1)
    bitset = into(active_columns, row * active_columns.shape[1])
    for place in range(count if active_columns.size else 0):
        column = scratch.columns[place]
        bitset[column >> 5] |= 1 << (column & 31)
    bitset = into(active_cells, row * active_cells.shape[1])
    for place in range(count if active_cells.size else 0):
        first = scratch.columns[place] << rules.cell_bits
        bitset[first >> 5] |= scratch.activity[3 * place + 1] << (first & 31)


@inner
def _run_streams(
    rules: Rules,
    cell_id: int,
    models: Array,
    shared_connections: Array,
    workspace: Array,
    stages: int,
    runs: Runs,
    slots: Array,
    offsets: Array,
    inputs: Array,
    learning: Array,
    raw_score: Array,
    active_columns: Array,
    active_cells: Array,
) -> None:
    """`models` and `workspace` are directories of blocks. Only the type of `cell_id` matters."""
    scratch, bounds = open_scratch(workspace, 0, cell_id), into(offsets, 0)
    begin, end = take_run(runs)
    while begin < end:
        for stream in range(begin, end):
            model = open_model(models, into(slots, 0)[stream], cell_id)
            following = into(slots, 0)[least(stream + 1, end - 1)]
            prefetch_head(open_model(models, following, cell_id))
            connections = (
                model.connections if rules.pooler_learning else into(shared_connections, 0)
            )
            for row in range(bounds[stream], bounds[stream + 1]):
                bits, learn = into(inputs, row * rules.input_words), into(learning, 0)[row] > 0
                if stages & CHOOSE:
                    scratch.tally[0] = choose_columns(rules, model, connections, bits, scratch)
                if stages & ADVANCE:
                    if learn:
                        adapt_pooler(rules, model, bits, scratch.tally[0], scratch.columns)
                    remember(rules, model, learn, scratch)
                if stages & FINISH:
                    finish(rules, model, scratch, row, raw_score, active_columns, active_cells)
        begin, end = take_run(runs)


@entry
def run_streams(rules: Rules, *arguments: Any) -> None:
    _run_streams(rules, *arguments)


@entry
def run_default(*arguments: Any) -> None:
    """For the `default` preset, which is faster with its rules as constants."""
    _run_streams(DEFAULT_RULES, *arguments)
