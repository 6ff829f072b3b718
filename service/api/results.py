"""Scored points as JSON, Arrow, CSV or NDJSON.

A reply repeats ids and the names of fields, so it can be far larger than its request. Each comes
as parts of a bounded size, made from columns as they are asked for.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from colonnade.kernels.jit import jit
from colonnade.service.api import json_text
from colonnade.service.api.json_text import to_json as to_json
from colonnade.service.inputs.arrow_points import UTC_MICROSECONDS
from colonnade.service.inputs.times import FIRST, LAST
from colonnade.service.live.ids import Ids
from colonnade.service.store.columns import ALERT_BIT, CODES, ONGOING_BIT, REASON_SHIFT, STATUS_MASK
from colonnade.service.store.rows import Index, Rows
from colonnade.service.types.points import REASONS, STATUSES

JSON = "application/json"
ARROW = "application/vnd.apache.arrow.stream"
CSV = "text/csv"
NDJSON = "application/x-ndjson"

PART_BYTES = 4 << 20

Part = bytes | memoryview
Streams = tuple[Ids, Index]  # Row `r` is of the stream `ids[index[r]]`.

_ROW_BYTES, _ENTRY_BYTES = 256, 64  # As text, apart from ids and names.
_ARROW_ROW_BYTES = 24  # Less than they take, so that a point for 100,000 streams is one batch.
_JOINED_BYTES = 256 << 10
_END_OF_ARROW = b"\xff\xff\xff\xff\0\0\0\0"
_NUMBERS = "anomaly_score", "raw_score", "expected", "lower", "upper"
_STATUS_WORDS, _REASON_WORDS = pa.array(STATUSES), pa.array(REASONS)


def json_response(
    document: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    return Response(to_json(document), status, headers, JSON)


def respond(parts: Iterator[Part], media_type: str = JSON) -> Response:
    """Makes the first parts now. The rest are made in threads, as the client takes them."""
    ready, size = [], 0
    for part in parts:
        ready.append(part)
        if (size := size + len(part)) > 4 * PART_BYTES:
            return StreamingResponse(chain(_emptying(ready), parts), media_type=media_type)
    if size > _JOINED_BYTES:
        return _InParts(ready, size, media_type)
    return Response(b"".join(ready), media_type=media_type)


class _InParts(Response):
    """Saves the copy that would join them."""

    def __init__(self, parts: list[Part], size: int, media_type: str) -> None:
        super().__init__(None, headers={"Content-Length": str(size)}, media_type=media_type)
        self._parts = parts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        for part in _emptying(self._parts):
            await send({"type": "http.response.body", "body": part, "more_body": bool(self._parts)})


def encode(form: str, rows: Rows, streams: Streams | None) -> Iterator[Part]:
    """With `streams`, the reply of the route for many, which names each point's."""
    if form == ARROW:
        return _arrow(rows, streams)
    if form == CSV:
        return _csv(rows, streams)
    if form == NDJSON:
        return (text + b"\n" for text in objects(rows, streams, between=b"\n"))
    return _json_columns(rows, streams) if streams else listing("results", objects(rows))


def listing(
    name: str, texts: Iterable[bytes], others: Callable[[], Mapping[str, object]] = dict
) -> Iterator[Part]:
    """A JSON object with a list, of which each text has some items. `others` is called last."""
    yield b'{"%b":[' % name.encode()
    for place, text in enumerate(texts):
        yield b"," + text if place else text
    members = others()
    yield b"]," + to_json(members)[1:] if members else b"]}"


def _emptying(parts: list[Part]) -> Iterator[Part]:
    while parts:
        yield parts.pop(0)


def _runs(rows: Rows, streams: Streams | None, row_bytes: int = _ROW_BYTES) -> list[slice]:
    """At least one run of rows, each of which takes about PART_BYTES or less."""
    if not streams and not len(rows.entries):
        step = max(PART_BYTES // row_bytes, 1)
        return [slice(at, min(at + step, len(rows))) for at in range(0, len(rows) or 1, step)]
    if not len(rows):
        return [slice(0, 0)]
    sizes = np.broadcast_to(np.int64(row_bytes), len(rows))
    if streams:
        sizes = sizes + np.diff(streams[0].offsets)[streams[1]]
    if len(rows.entries):
        widest = _ENTRY_BYTES + max(len(name.encode()) for name in rows.names)
        sizes = sizes + np.diff(rows.entry_offsets) * widest
    ends = sizes.cumsum()
    cuts = ends.searchsorted(np.arange(PART_BYTES, ends[-1], PART_BYTES), "right")
    return [slice(*run) for run in pairwise(sorted({0, *cuts.tolist(), len(rows)}))]


def objects(
    rows: Rows, streams: Streams | None = None, values: bool = False, between: bytes = b","
) -> Iterator[bytes]:
    """The JSON objects of the points, several to a text."""
    if not len(rows):
        return
    ids = json_text.quoted(streams[0]) if streams else None
    for run in _runs(rows, streams):
        own = pc.take(ids, streams[1][run]) if streams else None
        yield json_text.objects(rows.run(run.start, run.stop), own, values, between)


def _json_columns(rows: Rows, streams: Streams) -> Iterator[Part]:
    quoted, runs = json_text.quoted(streams[0]), _runs(rows, streams, _ROW_BYTES // 4)
    for name in ("stream", *json_text.COLUMNS, *["contributions"] * bool(len(rows.entries))):
        for run in runs:
            if name == "stream":
                text = json_text.joined(quoted.take(streams[1][run]), b",")
            else:
                text = json_text.items(rows.run(run.start, run.stop), name)
            opening = b'{"stream":[' if name == "stream" else b'],"%b":[' % name.encode()
            yield (b"," if run.start else opening) + text
    yield b"]}"


def _arrow(rows: Rows, streams: Streams | None) -> Iterator[Part]:
    ids = streams[0].arrow().cast(pa.string()) if streams else None
    names = pa.array(rows.names, pa.string()) if len(rows.entries) else None
    for run in _runs(rows, None, _ARROW_ROW_BYTES):
        part = rows.run(run.start, run.stop)
        columns = _columns(part)
        if streams:
            index = streams[1][run].astype(np.int32, copy=False)
            columns = {"stream": pa.DictionaryArray.from_arrays(index, ids, safe=False), **columns}
        if names is not None:
            keys, shares = names.take(part.entries["name"].copy()), part.entries["contribution"]
            columns["contributions"] = pa.MapArray.from_arrays(
                part.entry_offsets, keys, pa.array(shares.copy(), from_pandas=True)
            )
        batch = pa.record_batch(columns)
        yield memoryview(batch.serialize() if run.start else _opening(batch))
    yield _END_OF_ARROW


def _opening(batch: pa.RecordBatch) -> pa.Buffer:
    """With the schema, and the dictionaries that all batches share. Growing it would copy it."""
    pa.ipc.new_stream(measure := pa.MockOutputStream(), batch.schema).write_batch(batch)
    buffer = pa.allocate_buffer(measure.size())
    pa.ipc.new_stream(pa.FixedSizeBufferWriter(buffer), batch.schema).write_batch(batch)
    return buffer


def _csv(rows: Rows, streams: Streams | None) -> Iterator[Part]:
    ids = None
    if streams:  # A spreadsheet would run an id such as "=1+1".
        ids = pc.replace_substring_regex(streams[0].arrow(), r"^(\s*[=+\-@])", r"'\1")
    for run in _runs(rows, streams):
        columns = {"stream": pc.take(ids, streams[1][run])} if streams else {}
        columns |= _columns(rows.run(run.start, run.stop))
        times = columns["timestamp"].cast(pa.string())
        columns["timestamp"] = pc.replace_substring(times, " ", "T")
        sink, options = (
            pa.BufferOutputStream(),
            pyarrow.csv.WriteOptions(include_header=not run.start),
        )
        pyarrow.csv.write_csv(pa.table(columns), sink, options)
        yield sink.getvalue().to_pybytes()


def _columns(rows: Rows) -> dict[str, pa.Array]:
    records, count = rows.records, len(rows)
    numbers = tuple(records[name] for name in _NUMBERS)
    times, codes, bits = _lay_out(records["timestamp"], records.words[CODES], numbers)
    *valid, has_reason, is_anomaly, ongoing = map(pa.py_buffer, bits)

    def column(kind: pa.DataType, data: object, validity: pa.Buffer | None = None) -> pa.Array:
        return pa.Array.from_buffers(kind, count, [validity, pa.py_buffer(data)])

    def worded(index: pa.Array, known: pa.Array) -> pa.Array:
        return pa.DictionaryArray.from_arrays(index, known, safe=False)

    score, raw, expected, lower, upper = map(partial(column, pa.float64()), numbers, valid)
    return {
        "timestamp": column(UTC_MICROSECONDS, times),
        "status": worded(column(pa.int8(), codes[0]), _STATUS_WORDS),
        "anomaly_score": score,
        "raw_score": raw,
        "is_anomaly": column(pa.bool_(), is_anomaly),
        "reason": worded(column(pa.int8(), codes[1], has_reason), _REASON_WORDS),
        "expected": expected,
        "lower": lower,
        "upper": upper,
        "ongoing": column(pa.bool_(), ongoing),
    }


@jit
def _lay_out(
    times: Index, codes: Index, numbers: tuple[NDArray[np.float64], ...]
) -> tuple[Index, NDArray[np.uint8], NDArray[np.uint8]]:
    """The times within Arrow's range; the statuses and reasons; and Arrow's bitmaps.

    Those say where each of `numbers` is present, and then a reason, an alert and trouble.
    """
    count = len(codes)
    small, flags = np.empty((2, count), np.uint8), np.zeros((len(numbers) + 3, count + 7), np.uint8)
    for place, column in enumerate(numbers):
        for row in range(count):
            flags[place, row] = not np.isnan(column[row])
    for row, code in enumerate(codes):
        small[0, row], small[1, row] = code & STATUS_MASK, code >> REASON_SHIFT & 0xFF
        flags[-3, row] = small[1, row] != 0
        flags[-2, row], flags[-1, row] = code & ALERT_BIT != 0, code & ONGOING_BIT != 0
    bits = np.zeros((len(flags), (count + 7) // 8), np.uint8)
    for place in range(len(flags)):
        for byte in range(bits.shape[1]):
            for bit in range(8):
                bits[place, byte] |= flags[place, 8 * byte + bit] << bit
    return np.minimum(np.maximum(times, FIRST), LAST), small, bits
