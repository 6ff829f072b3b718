"""Tables as checksummed, compressed blobs.

Records are stored byte-column by byte-column, which puts like bytes together and lets a fast
compression level shrink them to under half.
"""

import struct
import zlib
from collections.abc import Iterable, Sequence
from itertools import chain, pairwise
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
from numpy.typing import NDArray

from colonnade.kernels.jit import borrowed, jit
from colonnade.kernels.threads import across_streams
from colonnade.service.store.columns import RECORD, RECORD_LAYOUTS, WIDTH, Columns, Words
from colonnade.service.store.errors import StoreError
from colonnade.service.store.rows import ENTRY, Rows, Table, offsets_of

Bytes = NDArray[np.uint8]
Data = bytes | memoryview

_BYTE = np.dtype(np.uint8)
_RECORD_TAG = len(RECORD_LAYOUTS) - 1
_TAG_SHIFT = 56
_TILE, _WORD_TILE = 64, 2048  # Rows at a time, so that source and target stay in the cache.
_FRAME_BYTES = 1 << 20  # About the least that is worth a thread of its own.
# RFC 8878: the magic number, "one segment", a size under 256, and the header of a last, raw block.
_RAW_FRAME, _RAW_BYTES = struct.Struct("<IBBHx"), 255
_ZSTD = pa.Codec("zstd", compression_level=-5)
# For what a reply waits for, and compaction soon replaces: a tenth larger, in a third of the time.
_HASTY_ZSTD = pa.Codec("zstd", compression_level=-200)


def pack(tables: Sequence[Table]) -> bytes:
    """A CRC-32 of the rest, each table's length, and any number of Zstandard frames.

    In a blob of rows, the top byte of the first length is a tag that names their layout.
    """
    return _sealed(list(map(len, tables)), chain.from_iterable(map(_table_frames, tables)), 0)


def unpack(blob: bytes, layouts: Sequence[np.dtype[Any]]) -> list[Table]:
    lengths, frames = _opened(blob, len(layouts))
    size = sum(length * layout.itemsize for length, layout in zip(lengths, layouts, strict=True))
    return _tables(_inflated(frames, size), lengths, layouts)


def pack_rows(rows: Rows, in_haste: bool = False) -> bytes:
    codec = _HASTY_ZSTD if in_haste else _ZSTD
    frames = _word_frames(rows.records.dense(), codec)
    if not len(rows.entries):
        return _sealed([len(rows), 0, 0], frames, _RECORD_TAG)
    codes: dict[str, int] = {}
    entries = rows.renamed(codes)
    names = np.frombuffer(orjson.dumps(list(codes)), _BYTE)
    frames += _table_frames(entries, codec) + _table_frames(names)
    return _sealed([len(rows), len(entries), len(names)], frames, _RECORD_TAG)


def unpack_rows(blob: bytes) -> Rows:
    (count, *lengths), frames = _opened(blob, 3)
    if _tag(blob) > _RECORD_TAG:
        raise StoreError("part of the stored log is from a newer release")
    layout = RECORD_LAYOUTS[_tag(blob)]
    edge = count * layout.itemsize
    planes = _inflated(frames, edge + lengths[0] * ENTRY.itemsize + lengths[1])
    if layout == RECORD:
        records = _columns(planes, np.array([0, count]))
    else:
        records = Columns.from_records(_tables(planes, [count], [layout])[0])
    entries, names = _tables(planes[edge:], lengths, (ENTRY, _BYTE))
    return Rows(records, entries, tuple(orjson.loads(names.tobytes())) if len(names) else ())


def pack_runs(rows: Rows, offsets: NDArray[np.int64]) -> list[bytes]:
    """`pack_rows` of each run, with far fewer waits for the GIL. No run may be empty."""
    planes = np.empty(len(rows) * RECORD.itemsize, np.uint8)
    _split(rows.records.dense(), offsets, planes)
    records = _cut(planes, offsets * RECORD.itemsize)
    if not len(rows.entries):
        return [_packed_run(own, b"", b"") for own in records]
    entries, names = rows.named_in_runs(edges := rows.entry_offsets[offsets])
    planes = np.empty(entries.nbytes, np.uint8)
    _transpose_runs(entries.view(np.uint8).reshape(len(entries), -1), edges, planes)
    texts = [orjson.dumps(own) if own else b"" for own in names]
    return list(map(_packed_run, records, _cut(planes, edges * ENTRY.itemsize), texts))


def unpack_joined(blobs: Sequence[bytes]) -> Rows:
    """The rows of all these blobs, likewise at one go. The caller has found them sound."""
    opened = [_parsed(blob, 3) for blob in blobs]
    if set(map(_tag, blobs)) != {_RECORD_TAG} or any(entries for (_, entries, _), _ in opened):
        return Rows.join(list(map(unpack_rows, blobs)))
    offsets = offsets_of(np.array([lengths[0] for lengths, _ in opened]))
    frames = b"".join(frames for _, frames in opened)
    return Rows(_columns(_inflated(frames, int(offsets[-1]) * RECORD.itemsize), offsets))


def first_length(blob: bytes) -> int:
    """Of its tables, without unpacking it."""
    return _parsed(blob, 1)[0][0]


def is_sound(blob: bytes) -> bool:
    return len(blob) > 4 and zlib.crc32(memoryview(blob)[4:]) == int.from_bytes(blob[:4], "little")


def _cut(planes: Bytes, offsets: NDArray[np.int64]) -> list[memoryview]:
    return [planes.data[first:stop] for first, stop in pairwise(offsets.tolist())]


def _packed_run(records: Data, entries: Data, names: Data) -> bytes:
    lengths = len(records) // RECORD.itemsize, len(entries) // ENTRY.itemsize, len(names)
    return _sealed(lengths, [*_frames(records), *_frames(entries), *_frames(names)], _RECORD_TAG)


def _sealed(lengths: Sequence[int], frames: Iterable[bytes], tag: int) -> bytes:
    parts = [struct.pack(f"<{len(lengths)}Q", lengths[0] | tag << _TAG_SHIFT, *lengths[1:])]
    parts += frames
    checksum = 0
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    return b"".join([checksum.to_bytes(4, "little"), *parts])


def _opened(blob: bytes, tables: int) -> tuple[tuple[int, ...], memoryview]:
    if not is_sound(blob):
        raise StoreError("it fails its checksum")
    return _parsed(blob, tables)


def _parsed(blob: bytes, tables: int) -> tuple[tuple[int, ...], memoryview]:
    """The tables' lengths, and the frames."""
    body = memoryview(blob)[4:]
    first, *rest = struct.unpack_from(f"<{tables}Q", body)
    return (first % (1 << _TAG_SHIFT), *rest), body[8 * tables :]


def _tag(blob: bytes) -> int:
    return int.from_bytes(blob[11:12])


def _frames(data: Data, codec: pa.Codec = _ZSTD) -> list[bytes]:
    """As `bytes`, since a join of any other type holds the GIL."""
    if len(data) > 2 * _RAW_BYTES:
        return [codec.compress(data, asbytes=True)]
    return [_raw_frame(data[at : at + _RAW_BYTES]) for at in range(0, len(data), _RAW_BYTES)]


def _inflated(frames: Data, size: int) -> Bytes:
    return np.frombuffer(_ZSTD.decompress(frames, size), np.uint8)


def _raw_frame(data: Data) -> bytes:
    """Setting up a compressor would be a tenth of a lone point's time."""
    return _RAW_FRAME.pack(0xFD2FB528, 0x20, len(data), len(data) << 3 | 1) + data


def _word_frames(words: Words, codec: pa.Codec = _ZSTD) -> list[bytes]:
    length, frames = words.shape[1], {}
    if length == 1:
        return [_raw_frame(words.tobytes())]

    def compress(first: int, stop: int) -> None:
        planes = np.empty((stop - first) * 8 * length, np.uint8)
        _split(words[first:stop], np.array([0, length]), planes)
        frames[first] = _frames(planes.data, codec)

    across_streams(compress, np.arange(len(words) + 1) * 8 * length, _FRAME_BYTES)
    return [frame for first in sorted(frames) for frame in frames[first]]


def _table_frames(table: Table, codec: pa.Codec = _ZSTD) -> list[bytes]:
    if not len(table):
        return []
    source = np.require(table, requirements=("C", "W")).view(np.uint8).reshape(len(table), -1)
    if table.itemsize == 1 or table.nbytes <= 2 * _RAW_BYTES:
        return _frames(source.T.tobytes(), codec)
    if table.itemsize % 8 == 0:
        return _word_frames(np.ascontiguousarray(source.view(np.int64).T), codec)
    planes = np.empty((table.itemsize, len(table)), np.uint8)
    _transpose(source, planes)
    return _frames(planes.ravel().data, codec)


def _tables(planes: Bytes, lengths: Sequence[int], layouts: Sequence[np.dtype[Any]]) -> list[Table]:
    tables = [np.empty(length, layout) for length, layout in zip(lengths, layouts, strict=True)]
    for table in filter(len, tables):
        source, planes = planes[: table.nbytes], planes[table.nbytes :]
        _transpose(source.reshape(-1, len(table)), table.view(np.uint8).reshape(len(table), -1))
    return tables


def _columns(planes: Bytes, offsets: NDArray[np.int64]) -> Columns:
    words = np.empty((WIDTH, offsets[-1]), np.int64)
    _merge(planes, offsets, words)
    return Columns(words)


@jit
def _transpose(source: Bytes, target: Bytes) -> None:
    width, height = target.shape
    for top in range(0, height, _TILE):
        for left in range(0, width, _TILE):
            for column in range(np.uint64(left), np.uint64(min(left + _TILE, width))):
                for row in range(np.uint64(top), np.uint64(min(top + _TILE, height))):
                    target[column, row] = source[row, column]


@jit
def _transpose_runs(source: Bytes, edges: NDArray[np.int64], planes: Bytes) -> None:
    width = source.shape[1]
    for run in range(len(edges) - 1):
        first, stop = edges[run], edges[run + 1]
        _transpose(source[first:stop], planes[first * width : stop * width].reshape(width, -1))


@jit
def _split(words: Words, offsets: NDArray[np.int64], planes: Bytes) -> None:
    """Each run of points to its byte-columns, run after run."""
    words, planes, at = borrowed(words), borrowed(planes), 0
    for run in range(len(offsets) - 1):
        first, length = offsets[run], offsets[run + 1] - offsets[run]
        for word in range(len(words)):
            for top in range(0, length, _WORD_TILE):
                source = words[word][first + top : first + min(top + _WORD_TILE, length)]
                for byte in range(8):
                    target = planes[at + byte * length + top :]
                    for row in range(len(source)):
                        target[row] = source[row] >> 8 * byte
            at += 8 * length


@jit
def _merge(planes: Bytes, offsets: NDArray[np.int64], words: Words) -> None:
    at = 0
    for run in range(len(offsets) - 1):
        first, length = offsets[run], offsets[run + 1] - offsets[run]
        for word in range(len(words)):
            source, target = planes[at : at + 8 * length].reshape(8, length), words[word][first:]
            for row in range(length):
                joined = np.int64(0)
                for byte in range(8):
                    joined |= np.int64(source[byte, row]) << 8 * byte
                target[row] = joined
            at += 8 * length
