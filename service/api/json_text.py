"""Results as JSON, made by joining columns of text."""

from functools import cache
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from colonnade.kernels.jit import jit
from colonnade.service.inputs.times import as_datetimes
from colonnade.service.live.ids import Ids, copy_bytes
from colonnade.service.live.submission import json_escaped
from colonnade.service.store.rows import Rows
from colonnade.service.types.points import REASONS, STATUSES, Kind

COLUMNS = (
    "timestamp",
    "status",
    "anomaly_score",
    "raw_score",
    "is_anomaly",
    "reason",
    "expected",
    "lower",
    "upper",
    "ongoing",
)

_OPTIONS = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NAIVE_UTC | orjson.OPT_UTC_Z
_KEYS = [b',"%b":' % name.encode() for name in COLUMNS]
_LINE_BREAK = ord("\n")
_WORDS = {
    "status": np.array(STATUSES, object),
    "reason": np.array([reason or None for reason in REASONS], object),
}


def to_json(document: object) -> bytes:
    """NaN and the infinities become null."""
    return orjson.dumps(document, option=_OPTIONS)


def quoted(ids: Ids) -> pa.Array:
    return _concatenated(b'"', json_escaped(ids).cast(pa.binary()), b'"')


def objects(rows: Rows, streams: pa.Array | None, with_values: bool, between: bytes) -> bytes:
    """An object for each point. `streams` holds their ids, already quoted."""
    # Each column has a line for each point, since JSON's own text never holds a line break.
    columns, keys = [b",".join(items(rows, name) for name in COLUMNS).replace(b",", b"\n")], _KEYS
    if streams is not None:
        columns, keys = [joined(streams, b"\n"), *columns], [b',"stream":', *keys]
    if len(rows.entries):
        shares = _concatenated(b',"contributions":', _contributions(rows)).fill_null(b"")
        columns, keys = [*columns, joined(shares, b"\n")], [*keys, b""]
    if with_values:
        columns, keys = [*columns, joined(_values(rows), b"\n")], [*keys, b',"value":']
    keys = [b"{" + keys[0][1:], *keys[1:], b"}" + between]
    lengths = np.array([*map(len, keys)])
    text = _interleaved(b"\n".join([*columns, b""]), b"".join(keys), lengths, len(rows))
    return text[: -len(between)].tobytes()


def warm_up() -> None:
    """A small reply is written on the event loop, which must not wait for the compiler."""
    objects(Rows.unscored(np.zeros(1, np.int64), np.zeros(1), None), None, False, b",")


def items(rows: Rows, name: str) -> bytes:
    """One column, as it stands between a list's brackets."""
    if name == "contributions":
        return joined(_contributions(rows).fill_null(b"null"), b",")
    column = rows.records[name]
    if name in _WORDS:
        return to_json(_WORDS[name].take(column).tolist())[1:-1]
    return _listed(as_datetimes(column) if name == "timestamp" else column)


def joined(texts: pa.Array, between: bytes) -> bytes:
    whole = _grouped(texts, np.array([0, len(texts)]), between)
    return bytes(whole[0].as_py())


def _contributions(rows: Rows) -> pa.Array:
    """Null for a point that has no fields or no score."""
    if not len(rows.entries):
        return pa.nulls(len(rows), pa.binary())
    starts = _field_starts(rows)
    fields = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    shares = _split(_listed(np.bincount(fields, rows.entries["contribution"])))
    shown = (rows.records["entries"] > 0) & ~np.isnan(rows.records["anomaly_score"])
    return pc.if_else(shown, _by_name(rows, starts, shares), None)


def _values(rows: Rows) -> pa.Array:
    """A category is stored only as a hash, and shows as null."""
    plain = _split(_listed(rows.records["value"]))[: len(rows)]
    if not len(rows.entries):
        return plain
    starts, kinds, numbers = _field_starts(rows), rows.entries["kind"], rows.entries["value"]
    texts = _split(_listed(np.where(kinds == Kind.NUMBER, numbers, np.nan)[starts[:-1]]))
    if (bits := kinds == Kind.BIT).any():
        indices = _split(_listed(np.where(bits, numbers, 0).astype(np.int64)))
        patterns = _concatenated(b"[", _grouped(indices, starts, b","), b"]")
        texts = pc.if_else(bits[starts[:-1]], patterns, texts)
    return pc.if_else(rows.records["entries"] > 0, _by_name(rows, starts, texts), plain)


def _field_starts(rows: Rows) -> NDArray[np.int64]:
    """Where each field's entries begin, and where the last ends. A pattern has one for each bit."""
    names, starts = rows.entries["name"], np.ones(len(rows.entries) + 1, np.bool_)
    starts[1:-1] = names[1:] != names[:-1]
    starts[rows.entry_offsets] = True
    return np.flatnonzero(starts)


def _by_name(rows: Rows, starts: NDArray[np.int64], texts: pa.Array) -> pa.Array:
    """An object for each point, from a text for each of its fields."""
    used, index = np.unique(rows.entries["name"][starts[:-1]], return_inverse=True)
    names = pa.array([orjson.dumps(rows.names[name]) for name in used.tolist()], pa.binary())
    members = _concatenated(names.take(index), b":", texts)
    return _concatenated(
        b"{", _grouped(members, starts.searchsorted(rows.entry_offsets), b","), b"}"
    )


def _listed(column: NDArray[Any]) -> bytes:
    return to_json(np.ascontiguousarray(column))[1:-1]


def _split(listed: bytes) -> pa.Array:
    return pc.split_pattern(pa.array([listed], pa.binary()), ",").values


def _grouped(texts: pa.Array, offsets: NDArray[np.int64], between: bytes) -> pa.Array:
    lists = pa.ListArray.from_arrays(offsets.astype(np.int32), texts)
    return pc.binary_join(lists, _constant(between))


def _concatenated(*parts: pa.Array | bytes) -> pa.Array:
    given = (_constant(part) if isinstance(part, bytes) else part for part in (*parts, b""))
    return pc.binary_join_element_wise(*given)


@cache
def _constant(text: bytes) -> pa.Scalar:
    return pa.scalar(text, pa.binary())


@jit
def _interleaved(
    lines: bytes, keys: bytes, lengths: NDArray[np.int64], count: int
) -> NDArray[np.uint8]:
    """Each point's text: every key, and after all but the last the point's line of a column."""
    source, names = np.frombuffer(lines, np.uint8), np.frombuffer(keys, np.uint8)
    starts, found = np.zeros((len(lengths) - 1) * count + 1, np.int64), 1
    for at, byte in enumerate(source):
        if byte == _LINE_BREAK:
            starts[min(found, len(starts) - 1)], found = at + 1, found + 1
    if found != len(starts):
        raise ValueError("each column needs one line for each point")
    text = np.empty(len(source) + count * (len(names) + 1 - len(lengths)), np.uint8)
    used = 0
    for row in range(count):
        key = 0
        for column, length in enumerate(lengths):
            used, key = copy_bytes(names, key, text, used, length), key + length
            if column + 1 < len(lengths):
                start, stop = starts[column * count + row], starts[column * count + row + 1] - 1
                used = copy_bytes(source, start, text, used, stop - start)
    return text
