"""Gives a file's streams one after another, each in time order, in bounded memory."""

import tempfile
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import IO

import numpy as np
from numpy.typing import NDArray

from colonnade.service.files.cells import encoded
from colonnade.service.files.read_options import ReadError, ReadOptions, counted
from colonnade.service.files.reader import FileRows, PointReader
from colonnade.service.files.source import Source
from colonnade.service.types.points import NO_TIME

RUN_CELLS = 1 << 16  # Small enough to move the progress bar and to keep a batch's arrays small.


@dataclass(frozen=True, eq=False)
class Stream:
    name: str
    rows: int
    fields: tuple[str, ...]
    categories: tuple[str, ...]
    labels: dict[float, str]
    has_time: bool


@dataclass(frozen=True)
class Run:
    """Consecutive points of one stream."""

    stream: Stream
    timestamps: NDArray[np.int64]
    values: NDArray[np.float64]  # Points × fields.
    # The points that a label column marks as known anomalies.
    marks: NDArray[np.bool_] | None = field(default=None, kw_only=True)


class InputFile:
    """Reads all of a file once on opening, so that every fault is found before any output."""

    def __init__(
        self,
        name: str,
        source: Source,
        options: ReadOptions,
        *,
        alone: bool = True,
        limit: int | None = None,
    ) -> None:
        self.name, self._alone = name, alone
        self.has_marks = options.label_column is not None
        self._open = partial(PointReader, source, options, limit)
        self._numbers: dict[str, int] = {}
        reader = self._open()
        counts = self._survey(reader)
        self.rows = int(counts.sum())
        # What a form can offer. The sheet that was read comes first.
        self.choices = {"sheets": source.sheets} | reader.columns()
        self.fields, self.has_streams = reader.fields, reader.has_streams
        if not self.rows:
            raise ReadError("there is a header but no data")
        self._has_time = self._untimed < self.rows
        self._notes = [f"{counted(self.rows, 'row')}; {reader.describe()}", *reader.notes()]
        if reader.has_time and not self._has_time:
            self._notes.append("the time column is blank, so rows are scored in the file's order")
        shared = reader.fields, reader.categories, reader.labels, self._has_time
        self.streams = [
            Stream(self._title(key), int(rows), *shared)
            for key, rows in zip(self._numbers, counts, strict=True)
        ]

    def notes(self) -> list[str]:
        notes = list(self._notes)
        if self._backward > self._forward:
            notes.append("the rows are newest first, and are put in time order")
        elif self._backward:
            notes.append(
                f"time steps back at {counted(self._backward, 'row')}; all are put in order"
            )
        if self._restarts:
            again = f"the first time comes again at {counted(self._restarts, 'row')}"
            notes.append(f"{again}; if another series starts there, save each as its own file")
        if self._repeated:
            hint = "; if they belong to different streams, pass --stream-column NAME"
            many = self._repeated > self.rows / 4
            notes.append(
                f"repeated timestamps, all scored: {self._repeated:,}{hint if many else ''}"
            )
        if self._untimed and self._has_time:
            notes.append(f"{counted(self._untimed, 'row')} without a time: listed last, as missing")
        return notes

    def runs(self) -> Iterator[Run]:
        ordered = not self._backward and not (self._untimed and self._has_time)
        if ordered and len(self.streams) == 1:
            for rows in self._open():
                yield from _cut(self.streams[0], _times(rows), rows.values, rows.marks)
            return
        with tempfile.TemporaryFile(prefix="colonnade-") as file:
            records = self._sorted(file)
            edges = np.cumsum([0, *(stream.rows for stream in self.streams)])
            for stream, (first, stop) in zip(self.streams, pairwise(edges), strict=True):
                own = records[first:stop]
                marks = own["mark"] if self.has_marks else None
                yield from _cut(stream, own["time"], own["values"], marks)

    def _title(self, key: str) -> str:
        if not self.has_streams:
            return self.name
        return key if self._alone else f"{self.name}:{key}"

    def _survey(self, reader: PointReader) -> NDArray[np.int64]:
        self._forward = self._backward = self._repeated = self._untimed = self._restarts = 0
        counts, latest, first = np.zeros(0, np.int64), np.zeros(0, np.int64), NO_TIME
        self.marked = 0
        for rows in reader:
            self.marked += 0 if rows.marks is None else int(rows.marks.sum())
            numbers, times = self._stream_numbers(rows), _times(rows)
            new = len(self._numbers) - len(counts)
            counts = np.pad(counts, (0, new)) + np.bincount(numbers, minlength=len(self._numbers))
            latest = np.pad(latest, (0, new), constant_values=NO_TIME)
            timed = np.flatnonzero(times != NO_TIME)
            self._untimed += len(times) - len(timed)
            order = timed[np.argsort(numbers[timed], kind="stable")]
            numbers, times = numbers[order], times[order]
            before = np.where(np.diff(numbers, prepend=-1), latest[numbers], np.roll(times, 1))
            self._forward += int(((times > before) & (before != NO_TIME)).sum())
            self._backward += int((times < before).sum())
            first = times[0] if first == NO_TIME and len(times) else first
            again = (numbers == 0) & (times == first) & (times != before) & (before != NO_TIME)
            self._restarts += int(again.sum())
            self._repeated += int((times == before).sum())
            last = np.diff(numbers, append=-1) != 0
            latest[numbers[last]] = times[last]
        return counts

    def _stream_numbers(self, rows: FileRows) -> NDArray[np.int32]:
        """Streams are numbered as they first appear."""
        if rows.streams is None:
            return np.full(len(rows.values), self._numbers.setdefault("", 0), np.int32)
        titles, index = encoded(rows.streams)
        keys = (unicodedata.normalize("NFC", title) for title in titles)
        numbers = [self._numbers.setdefault(key, len(self._numbers)) for key in keys]
        return np.asarray(np.array(numbers, np.int32)[index])

    def _sorted(self, file: IO[bytes]) -> NDArray[np.void]:
        """In place in a mapped file, which the system pages out if memory is short."""
        # Big-endian keys lead each record, so that records sort as strings of bytes.
        keys = [("stream", ">u4"), ("rank", ">u8"), ("tie", ">u8")]
        cells = [("time", "i8"), ("values", "f8", (len(self.fields),))]
        record = np.dtype([*keys, *cells, *[("mark", "?")] * self.has_marks])
        seen = 0
        for rows in self._open():
            part, times = np.empty(len(rows.values), record), _times(rows)
            places = np.arange(seen, seen := seen + len(part))
            part["stream"] = self._stream_numbers(rows)
            part["time"], part["values"] = times, rows.values
            if self.has_marks:
                part["mark"] = rows.marks
            part["rank"] = np.where(times == NO_TIME, 1 << 62, times + (1 << 61))
            # In a file that is newest first, so are the rows with equal times.
            part["tie"] = self.rows - places if self._backward > self._forward else places
            file.write(part.tobytes())
        file.flush()
        records = np.memmap(file, record, "r+")
        records.view(f"S{record.itemsize}").sort()
        return records


def _times(rows: FileRows) -> NDArray[np.int64]:
    return np.full(len(rows.values), NO_TIME) if rows.timestamps is None else rows.timestamps


def _cut(
    stream: Stream,
    times: NDArray[np.int64],
    values: NDArray[np.float64],
    marks: NDArray[np.bool_] | None,
) -> Iterator[Run]:
    step = max(1, RUN_CELLS // len(stream.fields))
    for start in range(0, len(times), step):
        part = slice(start, start + step)
        own = None if marks is None else np.array(marks[part])
        yield Run(stream, np.array(times[part]), np.array(values[part]), marks=own)
