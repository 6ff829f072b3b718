"""Protobuf's wire format: writes two kinds of field, and reads any in compiled code."""

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.jit import inline, jit

VARINT, FIXED64, BYTES, FIXED32 = 0, 1, 2, 5
INVALID = -1
_DEEPEST = 100  # Protobuf's own limit.

Bytes = NDArray[np.uint8]


def varint(number: int) -> bytes:
    number &= (1 << 64) - 1
    encoded = b""
    while number > 0x7F:
        encoded += bytes([number & 0x7F | 0x80])
        number >>= 7
    return encoded + bytes([number])


def integer(field: int, number: int) -> bytes:
    return varint(field << 3) + varint(number)


def nested(field: int, content: bytes | str) -> bytes:
    content = content.encode() if isinstance(content, str) else content
    return varint(field << 3 | 2) + varint(len(content)) + content


@inline
def read_varint(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """The number and where it ends, which is beyond `end` if it is cut short."""
    number = 0
    for index in range(min(10, end - at)):
        byte = int(data[at + index])
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return number, at + index + 1
    return 0, end + 1


@inline
def read_field(data: Bytes, at: int, end: int) -> tuple[int, int, int]:
    """The tag or INVALID, the content (a number, or where its bytes start) and where it ends."""
    tag, at = read_varint(data, at, end)
    kind, size = tag & 7, -1
    if kind == VARINT:
        number, at = read_varint(data, at, end)
        return (tag if tag >= 8 and at <= end else INVALID), number, min(at, end)
    if kind == BYTES:
        size, at = read_varint(data, at, end)
    elif kind in (FIXED64, FIXED32):
        size = 8 if kind == FIXED64 else 4
    if tag < 8 or not 0 <= size <= end - at:
        return INVALID, end, end
    return tag, at, at + size


@jit
def count_nested(data: Bytes) -> int:
    """How many messages and texts it holds, or a few more: a text may look like a message."""
    ends = np.full(_DEEPEST, len(data))
    at = depth = count = 0
    while at < len(data):
        while at == ends[depth]:
            depth -= 1
        tag, start, at = read_field(data, at, ends[depth])
        if tag == INVALID:
            at = ends[depth]
        elif tag & 7 == BYTES:
            count += 1
            if depth + 1 < _DEEPEST:
                depth += 1
                ends[depth], at = at, start
    return count
