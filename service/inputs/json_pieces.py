"""Cuts the long lists of a JSON body into pieces that are parsed one at a time.

A parser holds the GIL until it is done, and its objects take thirty times the text. One compiled
pass over the brackets and commas bounds both, and counts the points before any is parsed.
"""

import codecs
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json
from numpy.typing import NDArray
from pydantic_core import from_json

from colonnade.service.inputs.bodies import MAX_VALUES, malformed, too_many_values
from colonnade.service.inputs.json_scan import Crowded, Unbalanced, scan
from colonnade.service.types.problems import too_large

MAX_NESTING = 200  # The parser's own limit.
MAX_ITEM_VALUES = 100_000  # In one point, and in any body apart from its points.
PIECE_BYTES = 256 << 10
SMALL_BYTES = 32 << 10  # Parsed whole.

_LISTS = 8  # More than a body of points has.
_DECODED_BYTES = 1 << 20


@dataclass(frozen=True)
class Parsed:
    """All the items of a small body's list."""

    items: list[Any]
    first: int = 0

    @property
    def count(self) -> int:
        return len(self.items)


@dataclass(frozen=True)
class Unparsed:
    """Some consecutive items of a list, as text."""

    text: memoryview
    place: int  # In the body.
    first: int  # In the list.
    count: int
    members: int  # Of all its objects, at any depth.
    sample_bytes: int

    @property
    def items(self) -> list[Any]:
        return self._parse(self.text, self.count)

    @property
    def sample(self) -> Any:
        """The first item."""
        return self._parse(self.text[: self.sample_bytes], 1)[0]

    def column(self, kind: pa.DataType) -> pa.Array | None:
        """Read with no Python objects and no GIL; None unless every item is of this type."""
        document = b"".join([b'{"items":[', self.text, b"]}"])
        reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(document) + 1)
        schema = pa.schema({"items": pa.list_(kind)})
        parsing = pyarrow.json.ParseOptions(schema, True, unexpected_field_behavior="error")
        try:
            table = pyarrow.json.read_json(pa.BufferReader(document), reading, parsing)
            table.validate(full=True)
        except pa.ArrowException:
            return None
        column = table["items"].chunk(0).values
        return column if len(column) == self.count else None

    def _parse(self, text: memoryview, count: int) -> list[Any]:
        where = f", counting from byte {self.place - 2:,}"
        items: list[Any] = _parse(b"".join([b"[[", text, b"]]"]), where)[0]
        if len(items) != count:
            raise malformed(f"the body is not JSON: a value is missing at byte {self.place:,}")
        return items


Piece = Parsed | Unparsed


def parse_json(body: bytes) -> Any:
    """For a body of few values, such as settings."""
    body = _as_utf8(body)
    if len(body) >= SMALL_BYTES:
        _scan(body, lists=0)
    return _parse(body)


def parse_list(body: bytes) -> list[Piece]:
    """The pieces of a document that is one list."""
    document = parse_lists(b'{"":%b}' % _as_utf8(body))
    if len(document) > 1:
        raise malformed("the body is not JSON: something follows its list")
    return list(document[""])


def parse_lists(body: bytes) -> Any:
    """The document. If it is an object, each list directly in it is a list of pieces."""
    body, lists = _as_utf8(body), list[list[Unparsed]]()
    if len(body) < SMALL_BYTES:
        return _with_pieces(_parse(body), lambda items: [Parsed(items)])
    outline, view, end = list[bytes | memoryview](), memoryview(body), 0
    for start, stop, first, count, members, sample_end in _scan(body, _LISTS).tolist():
        if not first:
            outline += [view[end:start], b"%d" % len(lists)]
            lists.append([])
        if count:
            piece = Unparsed(view[start:stop], start, first, count, members, sample_end - start)
            lists[-1].append(piece)
        end = stop
    document = _parse(b"".join([*outline, body[end:]]), ", leaving out its lists" * bool(lists))
    if len(lists) == _LISTS:
        raise malformed("the body has too many lists; send points, or stream, timestamp and value")
    return _with_pieces(document, lambda items: lists[items[0]] or [Parsed([])])


def _with_pieces(document: Any, pieces_of: Callable[[list[Any]], Sequence[Piece]]) -> Any:
    if not isinstance(document, dict):
        return document
    return {
        name: pieces_of(member) if isinstance(member, list) else member
        for name, member in document.items()
    }


def _scan(body: bytes, lists: int) -> NDArray[np.int64]:
    data = np.frombuffer(body, np.uint8)
    try:
        pieces, values = scan(data, lists, PIECE_BYTES, MAX_NESTING, MAX_ITEM_VALUES)
    except Unbalanced:
        fault = f"it ends too soon, or is nested over {MAX_NESTING} levels deep"
        raise malformed(f"the body is not JSON: {fault}") from None
    except Crowded:
        most = f"{MAX_ITEM_VALUES:,} values"
        raise too_large(f"one point, or a body that is not points, may hold {most}") from None
    if values > MAX_VALUES:
        raise too_many_values()
    return pieces


def _parse(text: bytes, where: str = "") -> Any:
    """NaN and Infinity are read, since Python writes them."""
    try:
        return from_json(text, allow_inf_nan=True)
    except ValueError as error:
        raise malformed(f"the body is not JSON: {error}{where}") from None


def _as_utf8(body: bytes) -> bytes:
    """Windows tools save JSON with a byte order mark, or as UTF-16."""
    if (encoding := json.detect_encoding(body)) == "utf-8":
        return body
    parts = (body[at : at + _DECODED_BYTES] for at in range(0, len(body), _DECODED_BYTES))
    try:
        return b"".join(map(str.encode, codecs.iterdecode(parts, encoding)))
    except UnicodeError as error:
        raise malformed(f"the body is not JSON: {error}") from None
