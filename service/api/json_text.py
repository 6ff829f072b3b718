"""Results as JSON: a few through Python's objects, and many by joining columns of text."""

import math
from itertools import islice
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from colonnade.service.inputs.times import as_datetimes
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
FEW = 200  # Points and entries. For fewer, objects are quicker than Arrow's calls.

_OPTIONS = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NAIVE_UTC | orjson.OPT_UTC_Z
_WORDS = {"status": STATUSES, "reason": tuple(reason or None for reason in REASONS)}
_WORD_TEXTS = {
    name: pa.array(map(orjson.dumps, words), pa.binary()) for name, words in _WORDS.items()
}


def to_json(document: object) -> bytes:
    """NaN and the infinities become null."""
    return orjson.dumps(document, option=_OPTIONS)


def as_lists(rows: Rows) -> dict[str, list[Any]]:
    records = rows.records
    lists = {"timestamp": as_datetimes(records["timestamp"]).tolist()}
    lists |= {name: records[name].tolist() for name in COLUMNS[1:]}
    for name, words in _WORDS.items():
        lists[name] = [words[code] for code in lists[name]]
    if len(rows.entries):
        lists["contributions"] = _shares(rows)
    return lists


def as_objects(rows: Rows, with_values: bool = False) -> list[dict[str, Any]]:
    lists = as_lists(rows)
    if with_values:
        lists["value"] = orjson.loads(b"[%b]" % joined(_values(rows), b","))
    found = [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
    for each in found if len(rows.entries) else ():
        if each["contributions"] is None:
            del each["contributions"]
    return found


def objects(rows: Rows, streams: pa.Array | None, with_values: bool) -> pa.Array:
    """The text of each point's object. `streams` holds their ids, already escaped."""
    parts = [b"{"] if streams is None else [b'{"stream":"', streams.cast(pa.binary()), b'",']
    for name in COLUMNS:
        parts += [b"," * (name != COLUMNS[0]) + b'"%b":' % name.encode(), _texts(rows, name)]
    if len(rows.entries):
        parts.append(_concatenated(b',"contributions":', _contributions(rows)).fill_null(b""))
    if with_values:
        parts += [b',"value":', _values(rows)]
    return _concatenated(*parts, b"}")


def items(rows: Rows, name: str) -> bytes:
    """One column, as it stands between a list's brackets."""
    if name == "contributions":
        return joined(_contributions(rows).fill_null(b"null"), b",")
    if name in _WORDS:
        return joined(_texts(rows, name), b",")
    column = rows.records[name]
    return _listed(as_datetimes(column) if name == "timestamp" else column)


def joined(texts: pa.Array, between: bytes) -> bytes:
    whole = _grouped(texts.cast(pa.binary()), np.array([0, len(texts)]), between)
    return bytes(whole[0].as_py())


def _texts(rows: Rows, name: str) -> pa.Array:
    if name in _WORDS:
        return _WORD_TEXTS[name].take(np.ascontiguousarray(rows.records[name]))
    return _split(items(rows, name))


def _shares(rows: Rows) -> list[dict[str, float] | None]:
    entries = zip(rows.entries["name"].tolist(), rows.entries["contribution"].tolist(), strict=True)
    counts, scores = rows.records["entries"].tolist(), rows.records["anomaly_score"].tolist()
    by_row: list[dict[str, float] | None] = []
    for count, score in zip(counts, scores, strict=True):
        shares: dict[str, float] = {}
        for code, share in islice(entries, count):
            shares[rows.names[code]] = shares.get(rows.names[code], 0.0) + share
        by_row.append(shares if shares and not math.isnan(score) else None)
    return by_row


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
    return pc.binary_join(pa.ListArray.from_arrays(offsets.astype(np.int32), texts), between)


def _concatenated(*parts: pa.Array | bytes) -> pa.Array:
    return pc.binary_join_element_wise(*parts, b"")
