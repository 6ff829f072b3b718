"""Reads points from a file or a body, in any format that its content shows."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from colonnade.service.files.cells import Cells, Integers, as_text, encoded
from colonnade.service.files.columns import find_roles
from colonnade.service.files.layouts import open_sheet
from colonnade.service.files.names import is_declared, is_value
from colonnade.service.files.numbers import NumberReader, find_decimal
from colonnade.service.files.read_options import DecimalMark, ReadOptions, counted, quoted
from colonnade.service.files.samples import NESTED, Sample
from colonnade.service.files.sheet import Block
from colonnade.service.files.source import Source
from colonnade.service.files.strays import Strays, without_totals
from colonnade.service.files.stream_columns import could_interleave, interleaves
from colonnade.service.files.times import TimeReader, no_such_zone
from colonnade.service.tables.labels import LABELS, is_marked
from colonnade.service.types.points import PLAIN_FIELD, text_code
from colonnade.service.types.zones import zone_names

_DOTTED = re.compile(r"\d{1,3}\.\d")  # How 31.01.2026 and 01.2026 begin.


@dataclass(frozen=True)
class FileRows:
    """Points in the order of the file."""

    fields: tuple[str, ...]
    values: NDArray[np.float64]  # Rows × fields; NaN where one is missing.
    timestamps: NDArray[np.int64] | None  # Microseconds since the epoch; NO_TIME where blank.
    streams: Cells | None
    categories: tuple[str, ...] = ()  # The fields whose values are labels.
    labels: dict[float, str] = field(default_factory=dict)  # The text behind each `text_code`.
    notes: tuple[str, ...] = ()
    marks: NDArray[np.bool_] | None = None  # The rows that a label column calls anomalies.


class PointReader:
    """Settles how a source is written, then gives its rows a block at a time, as often as asked."""

    def __init__(self, source: Source, options: ReadOptions, limit: int | None = None) -> None:
        if options.time_zone != "UTC" and options.time_zone not in zone_names():
            raise no_such_zone(options.time_zone)
        sheet, self._strict = open_sheet(source, options, limit), options.strict
        self._roles = roles = find_roles(sheet, options)
        self._sheet = sheet = without_totals(sheet, roles)
        sheet.notes.extend(source.notes + roles.doubts())
        self._numbers: list[NumberReader] = []
        self._strays = Strays(sheet.skipped)
        self._decimal = options.decimal or self._find_decimal()
        options = replace(options, decimal=self._decimal)
        self._time = TimeReader(sheet, roles, options) if roles.time else None
        self.labels: dict[float, str] = {}
        if options.stream_columns is None and not any(is_declared(s.name) for s in roles.streams):
            self._split_interleaved(options)
        values, categories = self._roles.values, roles.categories
        self.fields = _field_names(values)
        self.categories = tuple(
            n for n, s in zip(self.fields, values, strict=True) if s.index in categories
        )
        used = roles.time + self._roles.streams + values + ([roles.label] if roles.label else [])
        if filled := [sample for sample in used if sample.index in sheet.filled_down]:
            sheet.notes.append(f"an empty cell of {_titles(filled)} is read as the one above it")
        self.has_time, self.has_streams = bool(roles.time), bool(self._roles.streams)

    def _find_decimal(self) -> DecimalMark:
        roles = self._roles
        plain = [sample for sample, spell in roles.spelling.items() if spell is str]
        numeric = [sample for sample in roles.values + plain if sample.kind == "number"]
        columns = (sample.column(block) for block in self._sheet.blocks() for sample in numeric)
        dates = (cell for s in roles.time if s not in numeric for cell in s.text[:3])
        return find_decimal(columns, self._sheet, any(map(_DOTTED.match, dates)))

    def __iter__(self) -> Iterator[FileRows]:
        for block, times, values in self._read():
            shared, streams = (self.categories, self.labels), self._streams(block)
            yield FileRows(self.fields, values, times, streams, *shared, marks=self._marks(block))

    def _read(self) -> Iterator[tuple[Block, Integers | None, NDArray[np.float64]]]:
        roles = self._roles
        numbers = self._numbers = [NumberReader(self._decimal) for _ in roles.values]
        strays = self._strays = Strays(self._sheet.skipped)
        amounts = [s for s in roles.values if s.index not in roles.categories]
        for block in self._sheet.blocks():
            if amounts and not self._strict:
                time = roles.time[0].column(block) if roles.time else None
                columns = {s.index: s.column(block) for s in amounts}
                block = strays.sift(block, time, self._streams(block), columns)
            if not len(block.lines):
                continue
            times = self._time.read(block) if self._time else None
            values = np.empty((len(block.lines), len(numbers)))
            for i, sample in enumerate(roles.values):
                column = sample.column(block)
                worded = sample.index in roles.categories and sample.kind != "number"
                values[:, i] = self._encode(column.cells) if worded else numbers[i].read(column)
            yield block, times, values
        strays.check(len(amounts))

    def _split_interleaved(self, options: ReadOptions) -> None:
        """Streams that are sampled in turn share no times, so this needs the rows to be read."""
        roles = self._roles
        free = roles.unused + ([] if options.value_columns else roles.values)
        free = could_interleave([s for s in free if s.index not in roles.categories])
        for block, times, values in islice(self._read(), bool(free and roles.time)):
            assert times is not None
            # A rack and a slot in it may take turns only as a pair.
            for keys in (*zip(free), *combinations(free[:4], 2)):
                is_new = set(roles.values) - set(keys) and not set(keys) & set(roles.streams)
                if is_new and interleaves(keys, block, times, values, self._streams(block)):
                    self._roles = roles = roles.with_streams(keys)

    def columns(self) -> dict[str, list[str]]:
        """As options name them: all, those that could be scored as numbers, and those that are."""
        names, roles = self._sheet.names, self._roles
        keys = [n if n and names.index(n) == i else str(i + 1) for i, n in enumerate(names)]
        scored = [s.index for s in roles.values if s.index not in roles.categories]
        spare = [s for s in roles.unused if (s.kind == "number" or s.is_boolean) and not s.is_label]
        kinds = {"numeric": sorted([*scored, *(s.index for s in spare)]), "scored": scored}
        return {"columns": keys} | {kind: [keys[i] for i in own] for kind, own in kinds.items()}

    def describe(self) -> str:
        """Which columns were taken for what."""
        roles = self._roles
        parts = [f"time from {_titles(roles.time)}" if roles.time else "no time column"]
        parts.append(f"values from {_titles(roles.values)}")
        parts += [f"streams from {_titles(roles.streams)}"] if roles.streams else []
        parts += [f"labels from {_titles([roles.label])}"] if roles.label else []
        parts += [f"not scored: {_titles(roles.unused)}"] if roles.unused else []
        return "; ".join(parts)

    def notes(self) -> list[str]:
        """What was assumed, and what was left out of the rows read so far."""
        skipped = sorted(self._sheet.skipped.items())
        notes = self._sheet.notes + [reader.note for reader in self._numbers if reader.note]
        notes += self._strays.notes()
        if not skipped:
            return notes
        noun = self._sheet.noun
        shown = ", ".join(f"{noun} {line} ({quoted(text.strip())})" for line, text in skipped[:3])
        more = ", …" if len(skipped) > 3 else ""
        return [*notes, f"skipped {counted(len(skipped), noun)} without data: {shown}{more}"]

    def _streams(self, block: Block) -> Cells | None:
        parts = [as_text(block.columns[sample.index]) for sample in self._roles.streams]
        if not parts:
            return None
        names = pc.binary_join_element_wise(*parts, "/")
        # A name pasted into a spreadsheet may hold spaces that only look like the others.
        return pc.replace_substring(names, "\xa0", " ") if self._sheet.separator else names

    def _marks(self, block: Block) -> NDArray[np.bool_] | None:
        if self._roles.label is None:
            return None
        column = self._roles.label.column(block)
        words, index = encoded(column.cells)
        marks = list(map(is_marked, words))
        column.refuse(np.array([mark is None for mark in marks])[index], f"is no label: {LABELS}")
        return np.array(marks, np.bool_)[index]

    def _encode(self, cells: Cells) -> NDArray[np.float64]:
        words, index = encoded(cells)
        codes = [text_code(word) if word else np.nan for word in words]
        self.labels.update((code, word) for code, word in zip(codes, words, strict=True) if word)
        return np.array(codes, np.float64)[index]


def _field_names(values: Sequence[Sample]) -> tuple[str, ...]:
    if len(values) == 1 and (not values[0].name or is_value(values[0].name)):
        return (PLAIN_FIELD,)
    taken: dict[str, None] = {}
    for sample in values:
        name = sample.name.removeprefix(NESTED) or f"column_{sample.index + 1}"
        while name in taken:
            name += f"_{sample.index + 1}"
        taken[name] = None
    return tuple(taken)


def _titles(samples: Sequence[Sample]) -> str:
    titles = [quoted(s.name) if s.name else f"column {s.index + 1}" for s in samples]
    return ", ".join(titles if len(titles) <= 6 else [*titles[:4], f"{len(titles) - 4} more"])


def read_points(
    source: bytes | Path,
    options: ReadOptions | None = None,
    *,
    limit: int | None = None,
    strict: bool = True,
) -> FileRows:
    """All the rows at once. `limit` bounds the bytes after decompression, and the cells."""
    options = replace(options or ReadOptions(), strict=strict)
    with Source(source, options, limit) as opened:
        reader = PointReader(opened, options, limit)
        parts = list(reader)
    times = [np.empty(0, np.int64), *(p.timestamps for p in parts if p.timestamps is not None)]
    streams = pa.chunked_array([p.streams for p in parts if p.streams is not None], pa.string())
    return FileRows(
        reader.fields,
        np.concatenate([np.empty((0, len(reader.fields))), *(part.values for part in parts)]),
        np.concatenate(times) if reader.has_time else None,
        streams.combine_chunks() if reader.has_streams else None,
        reader.categories,
        reader.labels,
        tuple(reader.notes()),
    )
