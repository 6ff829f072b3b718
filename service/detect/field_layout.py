"""Lays the entries of streams with named fields out for their steps and their models.

Each field has a model, which steps where the field has a value. With a learned encoder, one model
sees them all, and steps at each row.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.jit import jit
from colonnade.service.detect.field_steps import Layout
from colonnade.service.detect.fields import KINDS, Entries, FieldKeys
from colonnade.service.detect.learned.encoder import LearnedEncoder
from colonnade.service.types.points import Kind, take_runs

_read_encoder = lru_cache(256)(LearnedEncoder.from_bytes)


class FieldBatch:
    def __init__(
        self,
        entries: Entries,
        keys: FieldKeys,
        fields: NDArray[np.int64],
        is_home: NDArray[np.bool_],
        timestamps: NDArray[np.int64],
        input_bits: int,
    ) -> None:
        """`fields` has the slots of all the streams' fields, and `timestamps` is the batch's."""
        self.entries, self._keys, self._input_bits = entries, keys, input_bits
        begins_row = np.diff(entries.rows, prepend=-1) != 0
        # A pattern has an entry for each of its bits, and is one value all the same.
        begins_value = begins_row | (np.diff(entries.codes, prepend=-1) != 0)
        self._value_of_entry, firsts = np.cumsum(begins_value) - 1, np.flatnonzero(begins_value)
        value_offsets = np.append(np.flatnonzero(begins_row[firsts]), len(firsts))
        self.offsets = np.searchsorted(firsts, entries.offsets)  # Each stream's values.
        row_offsets = np.searchsorted(value_offsets, self.offsets)
        self.lengths, rows = np.diff(row_offsets), entries.rows[begins_row]
        self.rows = rows[np.repeat(is_home, self.lengths)]  # Of the batch, for those judged here.

        widths, is_coded = np.maximum(entries.totals, 1), keys.is_coded[entries.slots]
        series_offsets = _offsets(widths)
        series = np.repeat(series_offsets[:-1], np.diff(self.offsets)) + entries.places[firsts]
        starts = _offsets(counts := np.bincount(series, minlength=len(fields)))[:-1]
        steps = lined = _line_up(series, starts.copy())
        if is_coded.any():
            is_first = np.zeros(len(fields), np.bool_)
            is_first[series_offsets[:-1]] = True
            counts[is_shared := np.repeat(is_coded, widths)] = 0
            counts[series_offsets[:-1][is_coded]] = self.lengths[is_coded]
            first_steps = _offsets(counts)
            by_row = np.repeat(first_steps[series_offsets[:-1]] - row_offsets[:-1], self.lengths)
            by_row = np.repeat(by_row + np.arange(len(rows)), np.diff(value_offsets))
            steps = np.where(is_shared[series], by_row, (first_steps[:-1] - starts)[series] + lined)
            counts = counts[is_first | ~is_shared]
        self.model_steps = counts  # For each of the streams' models.

        bits = self._given_bits(steps)
        stream_steps = _offsets(counts)[_offsets(np.where(is_coded, 1, widths))]
        self.layout = Layout(
            slots=entries.slots,
            row_offsets=row_offsets,
            series_offsets=series_offsets,
            bit_offsets=np.searchsorted(bits, stream_steps * input_bits),
            known=entries.known.copy(),
            first_rows=first_rows(self.lengths, is_home),
            judged=np.flatnonzero(is_home & (self.lengths > 0)),
            fields=fields,
            starts=starts,
            timestamps=timestamps[rows],
            value_offsets=value_offsets,
            series=series,
            kinds=(entries.codes[firsts] % KINDS).astype(np.uint8),
            values=entries.values[firsts],
            lined=lined,
            steps=steps,
            bits=bits,
        )
        self._is_home = is_home

    def share_out(self, shares: NDArray[np.float64], contributions: NDArray[np.float64]) -> None:
        """From each value's share, for the streams that were judged here."""
        entries = self.entries
        own = (entries.origins >= 0) & np.repeat(self._is_home, np.diff(entries.offsets))
        values = self._value_of_entry[own]
        contributions[entries.origins[own]] = shares[values] / np.bincount(values)[values]

    def _given_bits(self, steps: NDArray[np.int64]) -> NDArray[np.int64]:
        """Those that depend on no state, in order."""
        entries, width = self.entries, self._input_bits
        patterns = np.flatnonzero(entries.codes % KINDS == Kind.BIT)
        numbers = entries.values[patterns].astype(np.int64)
        bits = [steps[self._value_of_entry[patterns]] * width + numbers % width]
        for settings, lot in self._keys.by_rules(entries.slots):
            if settings.encoder:
                own = take_runs(entries.offsets, lot)[1]
                rows, row_of = np.unique(steps[self._value_of_entry[own]], return_inverse=True)
                encoder = _read_encoder(settings.encoder)
                matrix = np.full((len(rows), len(encoder.fields) + 1), np.nan)
                matrix[row_of, _columns(encoder, entries, own)] = entries.values[own]
                bits.append((rows[:, None] * width + encoder.encode(matrix[:, :-1])).ravel())
        return np.sort(np.concatenate(bits))


def first_rows(lengths: NDArray[np.int64], is_home: NDArray[np.bool_]) -> NDArray[np.int64]:
    """Where each stream's results start among those of this rank, or −1."""
    return np.where(is_home, np.cumsum(lengths * is_home) - lengths, -1)


def _columns(encoder: LearnedEncoder, entries: Entries, own: NDArray[np.int64]) -> NDArray[Any]:
    """For each of these entries, its column of the encoder's, or −1."""
    codes = np.array([entries.names.get(name, -1) * KINDS for name in encoder.fields])
    order, wanted = np.argsort(codes), entries.codes[own]
    columns = order.take(np.searchsorted(codes[order], wanted), mode="clip")
    return np.where(codes[columns] == wanted, columns, -1)


def _offsets(counts: NDArray[Any]) -> NDArray[np.int64]:
    return np.append(0, np.cumsum(counts))


@jit
def _line_up(series: NDArray[np.int64], cursors: NDArray[np.int64]) -> NDArray[np.int64]:
    """Each value's place once those of each series lie together, from where its cursor starts."""
    lined = np.empty(len(series), np.int64)
    for value in range(len(series)):
        lined[value] = cursors[series[value]]
        cursors[series[value]] += 1
    return lined
