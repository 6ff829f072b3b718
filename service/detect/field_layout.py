"""Lays the entries of streams with named fields out for their steps and their models.

Each field has a model, which steps where the field has a value. With a learned encoder, one model
sees them all, and steps at each row.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.jit import jit
from colonnade.service.detect.field_steps import Layout
from colonnade.service.detect.fields import KINDS, Entries, FieldKeys
from colonnade.service.detect.learned.encoder import LearnedEncoder
from colonnade.service.types.points import Kind, Points, take_runs

_read_encoder = lru_cache(256)(LearnedEncoder.from_bytes)


class FieldBatch:
    def __init__(
        self,
        points: Points,
        entries: Entries,
        keys: FieldKeys,
        fields: NDArray[np.int64],
        is_home: NDArray[np.bool_],
        input_bits: int,
    ) -> None:
        """`fields` has the slots of all the streams' fields."""
        self._entries, self._input_bits = entries, input_bits
        self.lengths, widths = np.diff(entries.row_offsets), np.maximum(entries.totals, 1)
        self.widest, self.offsets = int(widths.max()), entries.value_offsets[entries.row_offsets]
        self.rows = entries.rows[np.repeat(is_home, self.lengths)]  # Those judged here.
        by_stream = np.append(0, np.cumsum(widths)), entries.row_offsets
        by_value = entries.value_offsets, entries.places
        starts, lined, steps, self.model_steps, first_steps = _line_up(
            *by_stream, keys.is_coded[entries.slots], *by_value
        )
        given = [self._pattern_bits(points, steps), *self._coded_bits(keys, steps)]
        bits = np.sort(np.concatenate(given))
        self.layout = Layout(
            slots=entries.slots,
            row_offsets=entries.row_offsets,
            series_offsets=by_stream[0],
            bit_offsets=np.searchsorted(bits, first_steps * input_bits),
            first_rows=np.where(is_home, np.cumsum(self.lengths * is_home) - self.lengths, -1),
            judged=np.flatnonzero(is_home & (self.lengths > 0)),
            fields=fields,
            starts=starts,
            timestamps=points.timestamps[entries.rows],
            known=entries.known,
            value_offsets=entries.value_offsets,
            places=entries.places,
            kinds=entries.codes.astype(np.uint8) & np.uint8(KINDS - 1),
            values=entries.values,
            lined=lined,
            steps=steps,
            bits=bits,
        )

    def contributions(self, shares: NDArray[np.float64]) -> NDArray[np.float64]:
        """For each entry. It changes `shares`, which has each value's and then a zero."""
        shares[:-1] /= self._entries.sizes
        return shares.take(self._entries.value_of_entry)

    def _pattern_bits(self, points: Points, steps: NDArray[np.int64]) -> NDArray[np.int64]:
        if points.fields is None:
            return steps[:0]
        own, values = np.flatnonzero(points.fields.kinds == Kind.BIT), self._entries.value_of_entry
        own, width = own[values[own] >= 0], self._input_bits
        return np.add(
            steps[values[own]] * width, points.fields.values[own].astype(np.int64) % width
        )

    def _coded_bits(self, keys: FieldKeys, steps: NDArray[np.int64]) -> Iterator[NDArray[Any]]:
        entries = self._entries
        for settings, lot in keys.by_rules(entries.slots):
            if settings.encoder:
                own, encoder = take_runs(self.offsets, lot)[1], _read_encoder(settings.encoder)
                rows, row_of = np.unique(steps[own], return_inverse=True)
                matrix = np.full((len(rows), len(encoder.fields) + 1), np.nan)
                matrix[row_of, _columns(encoder, entries, own)] = entries.values[own]
                yield (rows[:, None] * self._input_bits + encoder.encode(matrix[:, :-1])).ravel()


def _columns(encoder: LearnedEncoder, entries: Entries, own: NDArray[np.int64]) -> NDArray[Any]:
    """For each of these values, its column of the encoder's, or −1."""
    codes = np.array([entries.names.get(name, -1) * KINDS for name in encoder.fields])
    order, wanted = np.argsort(codes), entries.codes[own]
    columns = order.take(np.searchsorted(codes[order], wanted), mode="clip")
    return np.where(codes[columns] == wanted, columns, -1)


@jit
def _line_up(
    series_offsets: NDArray[np.int64],
    row_offsets: NDArray[np.int64],
    is_coded: NDArray[np.bool_],
    value_offsets: NDArray[np.int64],
    places: NDArray[np.int16],
) -> tuple[NDArray[np.int64], ...]:
    """A Layout's `starts`, `lined` and `steps`; each model's steps; and each stream's first."""
    series, values = series_offsets[-1], len(places)
    starts, cursors = np.empty(series, "i8"), np.zeros(series, "i8")
    lined, steps = np.empty(values, "i8"), np.empty(values, "i8")
    model_steps, first_steps, models = np.empty(series, "i8"), np.zeros(len(row_offsets), "i8"), 0
    for stream in range(len(is_coded)):
        base, first_row, stop_row = (
            series_offsets[stream],
            row_offsets[stream],
            row_offsets[stream + 1],
        )
        first = end = value_offsets[first_row]
        for at in range(first, value_offsets[stop_row]):
            cursors[base + places[at]] += 1
        for own in range(base, series_offsets[stream + 1]):
            model_steps[models] = stop_row - first_row if is_coded[stream] else cursors[own]
            models += own == base or not is_coded[stream]
            starts[own], cursors[own], end = end, end, end + cursors[own]
        for row in range(first_row, stop_row):
            for at in range(value_offsets[row], value_offsets[row + 1]):
                lined[at] = cursors[base + places[at]]
                cursors[base + places[at]] += 1
                step = row - first_row if is_coded[stream] else lined[at] - first
                steps[at] = first_steps[stream] + step
        taken = stop_row - first_row if is_coded[stream] else end - first
        first_steps[stream + 1] = first_steps[stream] + taken
    return starts, lined, steps, model_steps[:models], first_steps
