"""Results as JSON, made by joining columns of text."""

from functools import cache
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from colonnade.service.inputs.times import as_datetimes
from colonnade.service.live.ids import Ids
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
_WORDS = {
    "status": np.array(STATUSES, object),
    "reason": np.array([reason or None for reason in REASONS], object),
}


def to_json(document: object) -> bytes:
    """NaN and the infinities become null."""
    return orjson.dumps(document, option=_OPTIONS)


def quoted(ids: Ids) -> pa.Array:
    return _concatenated(b'"', json_escaped(ids).cast(pa.binary()), b'"')


def objects(rows: Rows, streams: pa.Array | None, with_values: bool) -> pa.Array:
    """The text of each point's object. `streams` holds their ids, already quoted."""
    # One split serves all columns, since a call to Arrow costs more than a lone point's text.
    texts = _split(b",".join(items(rows, name) for name in COLUMNS))
    parts = [b"{"] if streams is None else [b'{"stream":', streams, b","]
    for place, name in enumerate(COLUMNS):
        key = b"," * bool(place) + b'"%b":' % name.encode()
        parts += [key, texts.slice(place * len(rows), len(rows))]
    if len(rows.entries):
        parts.append(_concatenated(b',"contributions":', _contributions(rows)).fill_null(b""))
    if with_values:
        parts += [b',"value":', _values(rows)]
    return _concatenated(*parts, b"}")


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
