"""Writes scored points as CSV."""

from collections.abc import Sequence
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from colonnade.service.files.cells import Cells
from colonnade.service.files.ordering import RUN_CELLS, InputFile
from colonnade.service.files.scoring import ScoredRun
from colonnade.service.types.points import NO_TIME, PLAIN_FIELD, REASONS, STATUSES

_RESULTS = ("anomaly_score", "raw_score", "is_anomaly", "status")
_EXPLANATIONS = ("reason", "expected", "top_field")
_RESERVED = {"stream", "timestamp", *_RESULTS, *_EXPLANATIONS}


def text_cell(text: str) -> str:
    """Quoted if need be, and never a formula to a spreadsheet, whatever separator it expects."""
    if text.lstrip().startswith(tuple("=+-@＝＋－＠")) or text.startswith(("\t", "\r")):
        text = f"'{text}"
    if any(c in text for c in ',;"\t\r\n'):
        return '"' + text.replace('"', '""') + '"'
    return text


class CsvWriter:
    def __init__(self, sink: BinaryIO, files: Sequence[InputFile], explain: bool) -> None:
        self._sink, self._explain = sink, explain
        self._named = len(files) > 1 or files[0].has_streams
        self._fields = list(dict.fromkeys(name for file in files for name in file.fields))
        # Files of one metric each share a column, whatever they call it.
        self._shared = len(self._fields) > 1 and all(len(file.fields) == 1 for file in files)
        if self._shared:
            self._fields = [PLAIN_FIELD]
        names = [
            *(["stream"] if self._named else []),
            "timestamp",
            *(text_cell(f"value.{n}" if n in _RESERVED else n) for n in self._fields),
            *_RESULTS,
            *(_EXPLANATIONS if explain else ()),
            # Last, and giving way to an input column, so that no older column moves or is renamed.
            *(f"band.{n}" if n in self._fields else n for n in ("lower", "upper")),
            "result.ongoing" if "ongoing" in self._fields else "ongoing",
        ]
        sink.write(f"{','.join(names)}\n".encode(errors="replace"))

    def write(self, run: ScoredRun) -> None:
        step = max(1, RUN_CELLS // len(self._fields))
        for start in range(0, len(run.values), step):
            columns = self._columns(run, slice(start, start + step))
            lines = pc.binary_join_element_wise(*columns, ",", null_handling="replace")
            whole = pa.ListArray.from_arrays([0, len(lines)], lines)
            self._sink.write(pc.binary_join(whole, "\n")[0].as_buffer())
            self._sink.write(b"\n")

    def _columns(self, run: ScoredRun, rows: slice) -> list[Cells]:
        stream = run.stream
        values = {
            PLAIN_FIELD if self._shared else name: (
                _labels(cells, stream.labels) if name in stream.categories else _numbers(cells)
            )
            for name, cells in zip(stream.fields, run.values[rows].T, strict=True)
        }
        columns = [
            *([text_cell(stream.name)] if self._named else []),
            _times(run.timestamps[rows]),
            *(values.get(name, "") for name in self._fields),
            _numbers(run.anomaly_score[rows]),
            _numbers(run.raw_score[rows]),
            pa.array(run.is_anomaly[rows]).cast(pa.string()),
            pa.array(STATUSES).take(run.status[rows]),
        ]
        ongoing = pa.array(run.ongoing[rows]).cast(pa.string())
        last = [_numbers(run.lower[rows]), _numbers(run.upper[rows]), ongoing]
        if not self._explain:
            return columns + last
        top: Cells = ""
        if run.contributions is not None:
            index = pa.array(run.contributions[rows].argmax(axis=1), mask=run.reason[rows] == 0)
            top = pa.array(map(text_cell, stream.fields)).take(index)
        return [
            *columns,
            pa.array(REASONS).take(run.reason[rows]),
            _numbers(run.expected[rows]),
            top,
            *last,
        ]


def _numbers(values: NDArray[np.float64]) -> Cells:
    return pa.array(values, mask=np.isnan(values)).cast(pa.string())


def _labels(codes: NDArray[np.float64], labels: dict[float, str]) -> Cells:
    found, index = np.unique(codes, return_inverse=True)
    words = zip(found.tolist(), _numbers(found).to_pylist(), strict=True)
    return pa.array(
        [text_cell(labels[c]) if c in labels else n for c, n in words], pa.string()
    ).take(index)


def _times(times: NDArray[np.int64]) -> Cells:
    text = pa.array(times, pa.timestamp("us"), mask=times == NO_TIME).cast(pa.string())
    text = pc.replace_substring(pc.utf8_replace_slice(text, 10, 11, "T"), ".000000", "")
    return pc.binary_join_element_wise(text, "Z", "")
