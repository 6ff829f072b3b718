"""What a write takes and gives back."""

import re
from dataclasses import dataclass

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from colonnade.kernels.jit import jit, plain_array
from colonnade.service.live.ids import Bytes, Ids
from colonnade.service.store.receipts import Receipt
from colonnade.service.store.rows import Index, Rows
from colonnade.service.types.brief import all_between
from colonnade.service.types.points import Fields
from colonnade.service.types.problems import Problem, invalid, quote, too_large

MAX_ID_BYTES = 2048
MAX_STREAMS = 100_000  # In one write.
REFUSED = 255  # The status of the points of a stream that a partial write left out.

_QUOTE, _BACKSLASH, _COMMA = b'"\\,'
_NOT_TEXT = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


@dataclass(frozen=True)
class Submission:
    """Row `r` belongs to stream `ids[index[r]]`. Streams may be mixed; each keeps its order."""

    ids: Ids  # Distinct.
    index: Index
    timestamps: NDArray[np.int64]  # Microseconds, or NO_TIME for the time of arrival.
    values: NDArray[np.float64]
    fields: Fields | None = None

    def __post_init__(self) -> None:
        if not len(self.index) == len(self.timestamps) == len(self.values):
            raise ValueError("a submission's columns must be equally long")
        if not all_between(plain_array(self.index), 0, len(self.ids) - 1):
            raise ValueError("a submission's index must point into its ids")

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Index) -> "Submission":
        fields = self.fields.take(rows)[0] if self.fields else None
        return Submission(
            self.ids, self.index[rows], self.timestamps[rows], self.values[rows], fields
        )

    def receipt(self, key: str) -> Receipt:
        arrays = [self.index.astype(np.int32, copy=False), self.timestamps, self.values]
        if fields := self.fields:
            arrays += [fields.offsets, fields.keys, fields.kinds, fields.values]
        names = _json_list(self.ids, fields.names if fields else ())
        return Receipt.of(key, b"points", names, *map(np.ascontiguousarray, arrays))


@dataclass(frozen=True)
class Outcome:
    rows: Rows  # In the submission's order. Empty if it held samples to convert.
    refused: dict[int, Problem]  # By place in the submission's ids.


def id_problem(stream_id: str) -> Problem | None:
    if _NOT_TEXT.search(stream_id):
        return invalid("stream", f"{quote(stream_id)} holds a control character; remove it")
    if not 0 < len(stream_id.encode()) <= MAX_ID_BYTES:
        return invalid("stream", f"an id must be 1 to {MAX_ID_BYTES:,} bytes of UTF-8")
    if stream_id in (".", ".."):
        return invalid("stream", f"{stream_id!r} cannot be part of a URL; choose another id")
    return None


def json_escaped(ids: Ids) -> pa.Array:
    """As they stand between JSON's quotes. A stream's id has no control characters."""
    column = ids.arrow()
    for special in '\\"':
        if (ids.data == ord(special)).any():
            column = pc.replace_substring(column, special, "\\" + special)
    return column


def _json_list(ids: Ids, names: tuple[str, ...]) -> bytes:
    """Stored fingerprints are of this text."""
    listed = _quoted(ids.data, ids.offsets).tobytes() + orjson.dumps(names)[1:-1]
    return b"[%b]" % listed.removesuffix(b",")


@jit
def _quoted(data: Bytes, offsets: Index) -> Bytes:
    """Each id as a JSON string, and a comma."""
    text, used = np.empty(2 * (offsets[-1] - offsets[0]) + 3 * len(offsets), np.uint8), 0
    for row in range(len(offsets) - 1):
        text[used] = _QUOTE
        used += 1
        for at in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            if data[at] == _QUOTE or data[at] == _BACKSLASH:
                text[used] = _BACKSLASH
                used += 1
            text[np.uint64(used)] = data[at]
            used += 1
        text[used], text[used + 1] = _QUOTE, _COMMA
        used += 2
    return text[:used]


def check_size(points: int, most: int, streams: int = 1) -> None:
    if points > most or streams > MAX_STREAMS:
        raise too_large(f"a request may hold {most:,} points of {MAX_STREAMS:,} streams; split it")
