"""Encodes and judges one batch."""

from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.engine import Batch
from colonnade.kernels.jit import plain_array
from colonnade.kernels.runs import Runs, share_runs
from colonnade.kernels.threads import across_streams
from colonnade.service.detect import field_steps, plain_steps
from colonnade.service.detect.field_table import FieldTable
from colonnade.service.detect.fields import Entries
from colonnade.service.detect.intake.sample import Sample
from colonnade.service.detect.model_slots import ModelSlots
from colonnade.service.detect.records import Record
from colonnade.service.detect.stream import Columns
from colonnade.service.types.points import Kind, Points, Scores

THREAD_POINTS = 1000  # Fewer are not worth another thread to judge. Encoding is quicker.


@dataclass
class Tables:
    """What a pool knows of its streams, by slot."""

    streams: Record  # Arrays of Stream and of Options.
    options: Record
    named: NDArray[np.bool_]  # The slot has a table of fields.
    zones: NDArray[np.int64]
    fields: dict[int, FieldTable]


def blank_scores(rows: int) -> Scores:
    return Scores(
        status=np.empty(rows, np.uint8),
        anomaly_score=np.empty(rows),
        raw_score=np.empty(rows),
        is_anomaly=np.empty(rows, np.bool_),
        ongoing=np.empty(rows, np.bool_),
        reason=np.empty(rows, np.uint8),
        expected=np.empty(rows),
        lower=np.empty(rows),
        upper=np.empty(rows),
        flags=np.empty(rows, np.uint8),
    )


def columns_of(out: Scores, rows: slice = slice(None)) -> Columns:
    return (
        out.status[rows],
        out.anomaly_score[rows],
        out.is_anomaly[rows],
        out.ongoing[rows],
        out.reason[rows],
        out.expected[rows],
        out.lower[rows],
        out.upper[rows],
        out.flags[rows],
    )


class FieldScoring:
    """The rows of one stream of named fields.

    Each field has a model, which steps where the field has a value. With a learned encoder, one
    model sees them all.
    """

    def __init__(
        self, tables: Tables, slot: int, entries: Entries, times: NDArray[np.int64]
    ) -> None:
        self.tables, self.slot, self.entries, self.timestamps = tables, slot, entries, times
        self.table = tables.fields[slot]
        self.entry_places = self.table.admit(entries)
        # A pattern has an entry for each of its bits, and is one value all the same.
        starts = np.diff(entries.fields, prepend=-1) != 0
        starts[entries.offsets[:-1]] = True
        self.firsts, self.value_of_entry = np.flatnonzero(starts), np.cumsum(starts) - 1
        self.offsets = np.searchsorted(self.firsts, entries.offsets)
        self.places = self.entry_places[self.firsts]
        self.kinds = np.array([kind for _, kind in entries.keys], np.uint8)[entries.fields]
        self.samples: Record = np.empty(len(self.places), Sample.dtype)
        self.shares, self.out = np.empty(len(self.places)), blank_scores(len(times))
        if self.table.encoder:
            self.counts = np.array([len(times)])
            self.step_of_value = np.repeat(np.arange(len(times)), np.diff(self.offsets))
        else:
            self.counts = np.bincount(self.places, minlength=1)
            self.step_of_value = np.empty(len(self.places), np.int64)
            self.step_of_value[np.argsort(self.places, kind="stable")] = np.arange(len(self.places))
        self.steps = int(self.counts.sum())

    def encode(self, inputs: NDArray[np.uint32]) -> None:
        entries, encoder = self.entries, self.table.encoder
        field_steps.encode(
            self.table.states,
            self.tables.options[self.slot : self.slot + 1],
            self.tables.zones,
            self.timestamps,
            self.offsets,
            self.places,
            self.kinds[self.firsts],
            entries.values[self.firsts],
            self.step_of_value,
            encoder is not None,
            self.samples,
            inputs,
        )
        if len(patterns := np.flatnonzero(self.kinds == Kind.BIT)):
            rows = self.step_of_value[self.value_of_entry[patterns]]
            field_steps.set_bits(rows, entries.values[patterns].astype(np.int64), inputs)
        if encoder:
            winners = encoder.encode(entries.matrix(encoder.fields))
            rows = np.repeat(np.arange(len(winners)), winners.shape[1])
            field_steps.set_bits(rows, winners.ravel().astype(np.int64), inputs)

    def judge(self, raw_score: NDArray[np.float64]) -> None:
        raw_scores, own = raw_score[self.step_of_value], slice(self.slot, self.slot + 1)
        field_steps.judge(
            self.tables.streams[own],
            self.table.states,
            self.tables.options[own],
            self.timestamps,
            self.offsets,
            self.places,
            self.kinds[self.firsts],
            self.samples,
            raw_scores,
            self.shares,
            self.out.raw_score,
            columns_of(self.out),
        )

    def put(self, scores: Scores) -> None:
        scores.put(self.entries.rows, slice(None), self.out)
        if scores.contributions is not None:
            shares = (self.shares / np.bincount(self.value_of_entry))[self.value_of_entry]
            named = self.entries.origins >= 0
            scores.contributions[self.entries.origins[named]] = shares[named]


class BatchScoring:
    """The models' steps are those of the plain streams, then those of each stream of fields."""

    def __init__(
        self,
        input_words: int,
        tables: Tables,
        models: ModelSlots,
        points: Points,
        entries: dict[int, Entries],
    ) -> None:
        self.input_words, self.tables, self.models = input_words, tables, models
        self.points, self.present = points, np.isfinite(points.values)  # Rows of plain streams.
        self.named: dict[int, FieldScoring] = {}
        for index, own in entries.items():
            self.present[points.offsets[index] : points.offsets[index + 1]] = False
            if len(own.rows):
                slot = int(points.slots[index])
                self.named[index] = FieldScoring(tables, slot, own, points.timestamps[own.rows])
        offsets, timestamps, values = points.offsets, points.timestamps, points.values
        rows = int(np.count_nonzero(self.present))
        if rows < len(values):
            offsets = np.concatenate([[0], np.cumsum(self.present)])[offsets]
            timestamps, values = timestamps[self.present], values[self.present]
        self.slots, self.offsets = plain_array(points.slots), plain_array(offsets)
        self.timestamps, self.values = plain_array(timestamps), plain_array(values)
        self.steps = rows + sum(own.steps for own in self.named.values())
        self.samples: Record = np.empty(rows, Sample.dtype)
        self.out = blank_scores(rows)

    def _parts(self, first: int, stop: int) -> tuple[slice, list[FieldScoring], list[int]]:
        """The plain rows, the streams of fields, and where each of those begins among the steps."""
        rows = slice(self.offsets.item(first), self.offsets.item(stop))
        named = [own for index, own in self.named.items() if first <= index < stop]
        return (
            rows,
            named,
            list(accumulate((own.steps for own in named), initial=rows.stop - rows.start)),
        )

    def encode(self, first: int, stop: int) -> Batch:
        tables, (rows, named, edges) = self.tables, self._parts(first, stop)
        slots, offsets = self.slots[first:stop], self.offsets[first : stop + 1] - rows.start
        inputs = np.empty((edges[-1], self.input_words), np.uint32)
        learn = np.empty(edges[-1], np.bool_)

        def encode_plain(runs: Runs) -> None:
            plain_steps.encode(
                tables.streams,
                tables.options,
                tables.zones,
                slots,
                offsets,
                self.timestamps[rows],
                self.values[rows],
                self.samples[rows],
                inputs,
                learn,
                runs,
            )

        def encode_named(begin: int, end: int) -> None:
            for index in range(begin, end):
                inputs[edges[index] : edges[index + 1]] = 0
                named[index].encode(inputs[edges[index] : edges[index + 1]])
                learning = tables.options["learning"][named[index].slot]
                learn[edges[index] : edges[index + 1]] = learning

        if edges[0]:
            share_runs(encode_plain, offsets, 4 * THREAD_POINTS)
        if not named:
            return Batch(self.models.first[slots], offsets, inputs, learn)
        across_streams(encode_named, np.array(edges) - edges[0], 4 * THREAD_POINTS)
        models = [self.models.of(own.slot)[: len(own.counts)] for own in named]
        counts = np.concatenate([np.diff(offsets), *(own.counts for own in named)])
        busy = np.concatenate([self.models.first[slots], *models])[counts > 0]
        return Batch(busy.astype(np.int32), np.cumsum([0, *counts[counts > 0]]), inputs, learn)

    def judge(self, first: int, stop: int, raw_score: NDArray[np.float64]) -> None:
        tables, (rows, named, edges) = self.tables, self._parts(first, stop)
        slots, offsets = self.slots[first:stop], self.offsets[first : stop + 1]
        self.out.raw_score[rows] = raw_score[: edges[0]]

        def judge_plain(runs: Runs) -> None:
            plain_steps.judge(
                tables.streams,
                tables.options,
                slots,
                offsets,
                self.timestamps,
                self.samples,
                self.out.raw_score,
                columns_of(self.out),
                runs,
            )

        def judge_named(begin: int, end: int) -> None:
            for index in range(begin, end):
                named[index].judge(raw_score[edges[index] : edges[index + 1]])

        if edges[0]:
            share_runs(judge_plain, offsets - offsets[0], THREAD_POINTS)
        if named:
            across_streams(judge_named, np.array(edges) - edges[0], THREAD_POINTS)

    def scores(self) -> Scores:
        if len(self.values) == len(self.present) and self.points.fields is None:
            return self.out
        scores = Scores.missing(self.points)
        scores.put(self.present, slice(None), self.out)
        for own in self.named.values():
            own.put(scores)
        return scores
