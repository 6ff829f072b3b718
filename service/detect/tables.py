"""The streams' state and a batch's results, as the compiled steps see them on either device.

A Stream is kept in parts. Its *head* is what all its fields share. Each field, and so a stream of
plain numbers, has a NamedField, whose Intake lies apart because every shard needs that.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.jit import inline
from colonnade.service.detect.intake.sample import Intake
from colonnade.service.detect.options import Options
from colonnade.service.detect.recall.search import forget, search
from colonnade.service.detect.records import Record, State
from colonnade.service.detect.stream import Columns, NamedField, Stream

FIELD_PARTS = "intake", "field", "recall"  # Side by side in both a Stream and a NamedField.
HEAD = np.dtype(
    [(name, Stream.dtype[name]) for name in Stream.dtype.names or () if name not in FIELD_PARTS],
    align=True,
)
OPTION_PAIR = np.dtype([("pair", Options.dtype, 2)])  # As set, and with learning paused.


class FieldIntake(State):
    first_encoding: bool
    intake: Intake


class Tables(NamedTuple):
    heads: Record  # By the stream's slot,
    options: Record  # as are these OPTION_PAIRs.
    is_paused: int
    intakes: list[FieldIntake]  # By the field's slot.
    fields: list[NamedField]  # Those of this rank's own streams.
    zones: NDArray[np.int64]


class Steps(NamedTuple):
    """What the models take."""

    inputs: NDArray[np.uint32]  # It starts as zeros.
    learn: NDArray[np.bool_]


class Searches(NamedTuple):
    """Recall's work. A *series* is one field's values in a batch, and they lie together.

    Recall and the judge take turns, on up to LAG values of each series. So trouble is forgotten
    before recall can match it.
    """

    records: NDArray[np.int64]  # For each series, its place in `Tables.fields`,
    begins: NDArray[np.int64]  # and the values of its next turn.
    ends: NDArray[np.int64]
    values: NDArray[np.float64]
    is_joined: NDArray[np.bool_]
    found: Record


class Results(NamedTuple):
    raw_score: NDArray[np.float64]
    columns: Columns


@inline
def options_of(tables: Tables, slot: int) -> Options:
    options: Options = tables.options[slot].pair[tables.is_paused]
    return options


@inline
def search_turn(tables: Tables, searches: Searches, series: int) -> None:
    """On the host. A GPU has a kernel for it."""
    memory = tables.fields[searches.records[series]].recall
    for at in range(searches.begins[series], searches.ends[series]):
        search(memory, searches.values[at], searches.is_joined[at], searches.found[at])


@inline
def forget_value(tables: Tables, searches: Searches, series: int, at: int) -> None:
    forget(tables.fields[searches.records[series]].recall, searches.ends[series] - 1 - at)
