"""Writes scored points as CSV or Parquet."""

from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from colonnade.service.files.ordering import RUN_CELLS, InputFile
from colonnade.service.files.scoring import ScoredRun
from colonnade.service.types.points import NO_TIME, PLAIN_FIELD, REASONS, STATUSES

_RESULTS = ("anomaly_score", "raw_score", "is_anomaly", "status")
_EXPLANATIONS = ("reason", "expected", "top_field")
_RESERVED = {"stream", "timestamp", *_RESULTS, *_EXPLANATIONS}
_ROW_GROUP_BYTES = 64 << 20
_BATCH_BYTES = 8 << 10  # What a batch takes beside its cells, which counts where streams are short.


def text_cell(text: str) -> str:
    """Quoted if need be, and never a formula to a spreadsheet, whatever separator it expects."""
    if text.lstrip().startswith(tuple("=+-@＝＋－＠")) or text.startswith(("\t", "\r")):
        text = f"'{text}"
    if any(c in text for c in ',;"\t\r\n'):
        return '"' + text.replace('"', '""') + '"'
    return text


class _Columns:
    """What either format holds. `escape` is for the text that came from the input."""

    def __init__(
        self, files: Sequence[InputFile], explain: bool, escape: Callable[[str], str]
    ) -> None:
        self._explain, self._escape = explain, escape
        self._named = len(files) > 1 or files[0].has_streams
        self._fields = list(dict.fromkeys(name for file in files for name in file.fields))
        # Files of one metric each share a column, whatever they call it.
        self._shared = len(self._fields) > 1 and all(len(file.fields) == 1 for file in files)
        worded = {name for file in files for name in file.streams[0].categories}
        if self._shared:
            self._fields, worded = [PLAIN_FIELD], {PLAIN_FIELD} if worded else set()
        self._types = [pa.string() if name in worded else pa.float64() for name in self._fields]
        self.names = [
            *(["stream"] if self._named else []),
            "timestamp",
            *(escape(f"value.{n}" if n in _RESERVED else n) for n in self._fields),
            *_RESULTS,
            *(_EXPLANATIONS if explain else ()),
            # Last, and giving way to an input column, so that no older column moves or is renamed.
            *(f"band.{n}" if n in self._fields else n for n in ("lower", "upper")),
            "result.ongoing" if "ongoing" in self._fields else "ongoing",
            *(["label"] if files[0].has_marks else []),
        ]

    def parts(self, run: ScoredRun) -> Iterator[list[pa.Array]]:
        step = max(1, RUN_CELLS // len(self._fields))
        for start in range(0, len(run.values), step):
            yield self._part(run, slice(start, start + step))

    def _part(self, run: ScoredRun, rows: slice) -> list[pa.Array]:
        stream, times = run.stream, run.timestamps[rows]
        values = {
            PLAIN_FIELD if self._shared else name: (
                self._labels(cells, stream.labels) if name in stream.categories else _numbers(cells)
            )
            for name, cells in zip(stream.fields, run.values[rows].T, strict=True)
        }
        columns = [
            *([pa.repeat(self._escape(stream.name), len(times))] if self._named else []),
            pa.array(times, pa.timestamp("us", "UTC"), mask=times == NO_TIME),
            *(
                values.get(name, pa.nulls(len(times))).cast(kind)
                for name, kind in zip(self._fields, self._types, strict=True)
            ),
            _numbers(run.anomaly_score[rows]),
            _numbers(run.raw_score[rows]),
            pa.array(run.is_anomaly[rows]),
            pa.array(STATUSES).take(run.status[rows]),
        ]
        if self._explain:
            top = pa.nulls(len(times), pa.string())
            if run.contributions is not None:
                index = pa.array(run.contributions[rows].argmax(axis=1), mask=run.reason[rows] == 0)
                top = pa.array(map(self._escape, stream.fields)).take(index)
            columns += [pa.array(REASONS).take(run.reason[rows]), _numbers(run.expected[rows]), top]
        columns += [
            _numbers(run.lower[rows]),
            _numbers(run.upper[rows]),
            pa.array(run.ongoing[rows]),
        ]
        return columns if run.marks is None else [*columns, pa.array(run.marks[rows])]

    def _labels(self, codes: NDArray[np.float64], labels: dict[float, str]) -> pa.Array:
        found, index = np.unique(codes, return_inverse=True)
        words = zip(found.tolist(), _numbers(found).cast(pa.string()).to_pylist(), strict=True)
        return pa.array(
            [self._escape(labels[c]) if c in labels else n for c, n in words], pa.string()
        ).take(index)


class CsvWriter:
    def __init__(self, sink: BinaryIO, files: Sequence[InputFile], explain: bool) -> None:
        self._sink, self._columns = sink, _Columns(files, explain, text_cell)
        sink.write(f"{','.join(self._columns.names)}\n".encode(errors="replace"))

    def write(self, run: ScoredRun) -> None:
        for columns in self._columns.parts(run):
            lines = pc.binary_join_element_wise(*map(_text, columns), ",", null_handling="replace")
            whole = pa.ListArray.from_arrays([0, len(lines)], lines)
            self._sink.write(pc.binary_join(whole, "\n")[0].as_buffer())
            self._sink.write(b"\n")

    def finish(self) -> None:
        self._sink.flush()


class ParquetWriter:
    def __init__(self, sink: BinaryIO, files: Sequence[InputFile], explain: bool) -> None:
        self._sink, self._columns = sink, _Columns(files, explain, str)
        self._file: pq.ParquetWriter | None = None
        self._waiting: list[pa.RecordBatch] = []
        self._bytes = 0

    def write(self, run: ScoredRun) -> None:
        for columns in self._columns.parts(run):
            if self._bytes > _ROW_GROUP_BYTES:
                self._write_group()
            self._waiting.append(pa.record_batch(columns, self._columns.names))
            self._bytes += self._waiting[-1].nbytes + _BATCH_BYTES

    def finish(self) -> None:
        self._write_group().close()

    def _write_group(self) -> pq.ParquetWriter:
        group, self._waiting, self._bytes = pa.Table.from_batches(self._waiting), [], 0
        self._file = self._file or pq.ParquetWriter(self._sink, group.schema, compression="zstd")
        self._file.write_table(group)
        return self._file


def _numbers(values: NDArray[np.float64]) -> pa.Array:
    return pa.array(values, mask=np.isnan(values))


def _text(column: pa.Array) -> pa.Array:
    if not pa.types.is_timestamp(column.type):
        return column.cast(pa.string())
    text = column.cast(pa.timestamp("us")).cast(pa.string())
    text = pc.replace_substring(pc.utf8_replace_slice(text, 10, 11, "T"), ".000000", "")
    return pc.binary_join_element_wise(text, "Z", "")
