"""Copies a model's segments between its chunks and the rows of a ModelState."""

from colonnade.kernels.cpu.chunks import (
    cell_of,
    load_segment,
    permanences_of,
    segment_of,
    sources_of,
    stamp_of,
    store_segment,
)
from colonnade.kernels.cpu.compiler import entry, inner
from colonnade.kernels.cpu.layout import U8, Array, Rules, open_model
from colonnade.kernels.cpu.pointers import into


@inner
def _synapses(rules: Rules, own: U8, row: U8, inwards: bool) -> None:
    store_segment(rules, own if inwards else row, load_segment(rules, row if inwards else own))


@inner
def _item(own: U8, row: U8, inwards: bool) -> None:
    (own if inwards else row)[0] = (row if inwards else own)[0]


@entry
def copy_segments(
    rules: Rules,
    cell_id: int,
    models: Array,
    slot: int,
    inwards: bool,
    sources: Array,
    permanences: Array,
    stamps: Array,
    cells: Array,
) -> None:
    """The model's counts and chunks say which. The rows are in column order."""
    model, row = open_model(models, slot, cell_id), 0
    for column in range(rules.shard_columns):
        for index in range(model.counts[column]):
            segment = segment_of(rules, model, column, index)
            at = row * rules.synapses_per_segment
            _synapses(rules, sources_of(rules, model, segment), into(sources, at), inwards)
            _synapses(rules, permanences_of(rules, model, segment), into(permanences, at), inwards)
            _item(stamp_of(rules, model, segment), into(stamps, row), inwards)
            _item(cell_of(rules, model, segment), into(cells, row), inwards)
            row += 1
