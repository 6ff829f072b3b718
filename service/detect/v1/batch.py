"""Encodes and judges one batch."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.engine import Batch
from colonnade.kernels.jit import plain_array
from colonnade.kernels.threads import across_streams
from colonnade.service.detect.fields import Entries, FieldSet
from colonnade.service.detect.v1 import steps
from colonnade.service.types.points import Points, Scores

THREAD_POINTS = 4000  # Fewer than this are not worth waking another thread for.


@dataclass
class Tables:
    """What a pool knows of its streams, by slot."""

    streams: NDArray[np.void]
    options: NDArray[np.void]
    named: NDArray[np.bool_]  # The slot has a field set.
    zones: NDArray[np.int64]
    field_sets: dict[int, FieldSet]


class BatchScoring:
    """Works on the rows that have a value, then spreads the results back over all rows."""

    def __init__(
        self,
        input_words: int,
        tables: Tables,
        points: Points,
        models: NDArray[np.int32],
        entries: dict[int, Entries],
    ) -> None:
        self.input_words, self.tables, self.entries = input_words, tables, entries
        self.models = models
        self.points, self.present = points, np.isfinite(points.values)
        for index, own in entries.items():
            self.present[points.offsets[index] : points.offsets[index + 1]] = False
            self.present[own.rows] = True
        offsets, timestamps, values = points.offsets, points.timestamps, points.values
        rows = np.count_nonzero(self.present)
        if rows < len(values):
            offsets = np.concatenate([[0], np.cumsum(self.present)])[offsets]
            timestamps, values = timestamps[self.present], values[self.present]
        self.slots, self.offsets = plain_array(points.slots), plain_array(offsets)
        self.timestamps, self.values = plain_array(timestamps), plain_array(values)
        self.steps, self.context = int(rows), np.empty(rows, steps.CONTEXT)
        self.out = Scores(
            status=np.empty(rows, np.uint8),
            anomaly_score=np.empty(rows),
            raw_score=np.empty(rows),
            is_anomaly=np.empty(rows, np.bool_),
            ongoing=np.empty(rows, np.bool_),
            reason=np.empty(rows, np.uint8),
            expected=np.empty(rows),
            lower=np.full(rows, np.nan),
            upper=np.full(rows, np.nan),
            flags=np.empty(rows, np.uint8),
            contributions=np.zeros(len(points.fields.values)) if points.fields else None,
        )

    def _findings(self, rows: slice) -> steps.Findings:
        out = self.out
        return (
            out.anomaly_score[rows],
            out.reason[rows],
            out.expected[rows],
            out.flags[rows],
            self.context[rows],
        )

    def encode(self, first: int, stop: int) -> Batch:
        tables = self.tables
        rows = slice(self.offsets[first], self.offsets[stop])
        count = rows.stop - rows.start
        batch = Batch(
            self.models[first:stop],
            self.offsets[first : stop + 1] - rows.start,
            np.zeros((count, self.input_words), np.uint32),
            np.empty(count, np.bool_),
        )

        def work(begin: int, end: int) -> None:
            steps.observe_plain(
                tables.streams,
                tables.options,
                tables.zones,
                self.slots[first + begin : first + end],
                batch.offsets[begin : end + 1],
                tables.named,
                self.timestamps[rows],
                self.values[rows],
                batch.inputs,
                batch.learn,
                self._findings(rows),
            )
            for index in range(begin, end) if self.entries else ():
                if first + index in self.entries:
                    own = slice(batch.offsets[index], batch.offsets[index + 1])
                    self._encode_fields(first + index, batch.inputs[own], batch.learn[own])

        across_streams(work, batch.offsets, THREAD_POINTS // (4 if self.entries else 1))
        return batch

    def _encode_fields(
        self, index: int, inputs: NDArray[np.uint32], learn: NDArray[np.bool_]
    ) -> None:
        tables, out, entries, slot = self.tables, self.out, self.entries[index], self.slots[index]
        field_set = tables.field_sets[int(slot)]
        fields = field_set.admit(entries.keys)[entries.fields]
        rows = slice(self.offsets[index], self.offsets[index + 1])
        shares = np.empty(len(fields))
        steps.observe_fields(
            tables.streams[slot : slot + 1],
            tables.options[slot : slot + 1],
            tables.zones,
            field_set.metrics,
            field_set.kinds,
            field_set.encoder is None,
            self.timestamps[rows],
            entries.offsets,
            fields,
            entries.values,
            shares,
            inputs,
            self._findings(rows),
        )
        if encoder := field_set.encoder:
            steps.set_winners(encoder.encode(entries.matrix(encoder.fields)), inputs)
        learn[:] = tables.options["learning"][slot]
        if out.contributions is not None:
            named = entries.origins >= 0
            out.contributions[entries.origins[named]] = shares[named]

    def judge(self, first: int, stop: int, raw_score: NDArray[np.float64]) -> None:
        tables, out = self.tables, self.out
        slots, offsets = self.slots[first:stop], self.offsets[first : stop + 1]
        out.raw_score[offsets[0] : offsets[-1]] = raw_score

        def work(begin: int, end: int) -> None:
            steps.judge(
                tables.streams,
                tables.options,
                slots[begin:end],
                offsets[begin : end + 1],
                self.timestamps,
                self._findings(slice(None)),
                out.raw_score,
                out.status,
                out.is_anomaly,
                out.ongoing,
            )

        across_streams(work, offsets - offsets[0], 4 * THREAD_POINTS)

    def scores(self) -> Scores:
        if self.steps == len(self.present):
            return self.out
        scores = Scores.missing(self.points)
        scores.put(self.present, slice(None), self.out)
        return scores
