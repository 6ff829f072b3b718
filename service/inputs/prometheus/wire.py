"""Reads the body of a Prometheus remote write request: Snappy around a protobuf message.

A protobuf library would make four objects for each label and sample, so the small messages are
walked in compiled code instead. Version 1.0 is

    WriteRequest { TimeSeries = 1 }    TimeSeries { Label = 1, Sample = 2, Histogram = 4 }
    Label { name = 1, value = 2 }      Sample { double value = 1, int64 milliseconds = 2 }

and in 2.0 a series names its labels by their places among the request's symbols:

    Request { symbol = 4, TimeSeries = 5 }    Sample { as above, int64 start = 3 }
    TimeSeries { uint32 places = 1, Sample = 2, Histogram = 3, int64 start = 6 }
"""

from functools import cache

import cramjam
import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from colonnade.kernels.jit import borrowed, inline, jit
from colonnade.service.inputs.histograms import native
from colonnade.service.inputs.histograms.buckets import HistogramSample
from colonnade.service.inputs.prometheus.labelled import END_OF_KEY, END_OF_TEXT, LabelledSamples
from colonnade.service.inputs.prometheus.protobuf import (
    BYTES,
    FIXED64,
    INVALID,
    VARINT,
    Bytes,
    read_field,
    read_varint,
)
from colonnade.service.live.ids import Ids

MESSAGES = {1: "prometheus.WriteRequest", 2: "io.prometheus.write.v2.Request"}

_SERIES = _LABEL = _NAME = _PLACES = 1 << 3 | BYTES
_SAMPLE = _TEXT = 2 << 3 | BYTES
_HISTOGRAM = _SYMBOL = 4 << 3 | BYTES
_SECOND_HISTOGRAM, _SECOND_SERIES = 3 << 3 | BYTES, 5 << 3 | BYTES
_PLACE, _START, _SERIES_START = 1 << 3 | VARINT, 3 << 3 | VARINT, 6 << 3 | VARINT
_VALUE = 1 << 3 | FIXED64
_TIME = 2 << 3 | VARINT
_NOT_UTF8 = 0xFD  # Never part of UTF-8, nor a separator.
_HISTOGRAM_BYTES, _MOST_SYMBOLS = 1 << 20, 8_000_000
# A usual body has at least so many bytes a sample, and labels of at most so many times its size.
_USUAL_SAMPLE_BYTES, _USUAL_TEXT = 16, 16

Integers = NDArray[np.int64]


class MalformedBodyError(ValueError):
    pass


class OversizedBodyError(ValueError):
    pass


def read_request(
    body: bytes, max_bytes: int, max_samples: int, version: int = 1
) -> LabelledSamples:
    """Only series that have samples get a key. Each bucket of a histogram counts as a sample."""
    data = _decompress(body, max_bytes)
    try:
        try:  # Room for the worst case would be forty times the body, and slow to get.
            usual = min(max_bytes, _USUAL_TEXT * len(data)), len(data) // _USUAL_SAMPLE_BYTES
            return _read(data, version, *usual, max_samples)
        except OversizedBodyError:
            return _read(data, version, max_bytes, len(data) // 2, max_samples)  # Empty samples.
    except (MalformedBodyError, DecodeError):
        raise MalformedBodyError(
            f"the body is not a protobuf {MESSAGES[version]}, as its Content-Type says"
        ) from None
    except OversizedBodyError:
        raise OversizedBodyError(
            f"the request holds more than {max_samples:,} samples and buckets, or too much text; "
            "lower max_samples_per_send"
        ) from None


def _read(
    data: Bytes, version: int, text_bytes: int, rows: int, max_samples: int
) -> LabelledSamples:
    room = min(rows, max_samples)
    series, milliseconds, bits, starts = samples = np.empty((4, room), np.int64)
    offsets, spans = np.empty(room + 1, np.int64), np.empty((room, 4), np.int64)
    if version == 1:
        text = np.empty(len(data), np.uint8)  # Each separator stands for a byte of a header.
        keys, count, natives = _read_request(data, text, offsets, samples, spans)
    else:
        text = np.empty(text_bytes, np.uint8)
        keys, count, natives = _read_second(data, _symbols(data), text, offsets, samples, spans)
    ids = Ids(text[: offsets[keys]], offsets[: keys + 1])
    histograms = _histograms(data, ids, spans[:natives], max_samples - count)
    columns = series[:count], milliseconds[:count], bits[:count].view(np.float64)
    began = starts[:count] if version == 2 else None
    return LabelledSamples(ids, *columns, starts=began, histograms=histograms)


def _histograms(data: Bytes, keys: Ids, spans: Integers, room: int) -> list[HistogramSample]:
    """A row of `spans` has its series, where its message begins and ends, and the series' start."""
    found, raw = [], cache(keys.raw)
    for key, begin, end, start in spans.tolist():
        if end - begin > _HISTOGRAM_BYTES:
            raise OversizedBodyError
        message = native.Histogram.FromString(data[begin:end].tobytes())
        if (room := room - 1 - native.count_buckets(message)) < 0:
            raise OversizedBodyError
        snapshot = native.read_snapshot(message, start)
        found.append(HistogramSample(raw(key), message.timestamp, snapshot))
    return found


def _decompress(body: bytes, max_bytes: int) -> Bytes:
    try:
        # The block begins with its own size, so a bomb is refused before it is unpacked.
        size = cramjam.snappy.decompress_raw_len(body)
        if size > max_bytes:
            raise OversizedBodyError(
                f"the body unpacks to {size:,} bytes, over the limit of {max_bytes:,}; "
                "lower max_samples_per_send"
            )
        data = np.empty(size, np.uint8)
        cramjam.snappy.decompress_raw_into(body, data.data)
        return data
    except cramjam.DecompressionError:
        raise MalformedBodyError(
            "the body is not in Snappy's block format; the framed format is not allowed"
        ) from None


@inline
def _field(data: Bytes, at: int, end: int) -> tuple[int, int, int]:
    field = read_field(data, at, end)
    if field[0] == INVALID:
        raise MalformedBodyError
    return field


@inline
def _copy_text(data: Bytes, start: int, stop: int, text: Bytes, used: int) -> int:
    # Unsigned indices need no check for a negative, so the loop is vectorised.
    for index in range(np.uint64(stop - start)):
        # A stray separator becomes another byte that is not UTF-8, and is refused later.
        text[np.uint64(used) + index] = min(data[np.uint64(start) + index], np.uint8(_NOT_UTF8))
    text[used + stop - start] = END_OF_TEXT
    return used + stop - start + 1


@inline
def _copy_label(data: Bytes, at: int, end: int, text: Bytes, used: int) -> int:
    name = value = (at, at)
    while at < end:
        tag, start, at = _field(data, at, end)
        if tag == _NAME:
            name = (start, at)
        elif tag == _TEXT:
            value = (start, at)
    for start, stop in (name, value):
        used = _copy_text(data, start, stop, text, used)
    return used


@inline
def _add_sample(data: Bytes, at: int, end: int, samples: Integers, row: int, key: int) -> None:
    if row == samples.shape[1]:
        raise OversizedBodyError
    milliseconds = bits = start = 0
    while at < end:
        tag, content, at = _field(data, at, end)
        if tag == _TIME:
            milliseconds = content
        elif tag == _START:
            start = content
        elif tag == _VALUE:
            bits = 0
            for index in range(8):
                bits |= int(data[content + index]) << 8 * index
    samples[0, row], samples[1, row], samples[2, row] = key, milliseconds, bits
    samples[3, row] = start


@inline
def _add_span(spans: Integers, row: int, key: int, begin: int, end: int) -> None:
    if row == len(spans):
        raise OversizedBodyError
    spans[row, 0], spans[row, 1], spans[row, 2], spans[row, 3] = key, begin, end, 0


@inline
def _end_key(text: Bytes, used: int, offsets: Integers, keys: int) -> int:
    if keys + 1 == len(offsets) or used == len(text):
        raise OversizedBodyError
    text[used], offsets[keys + 1] = END_OF_KEY, used + 1
    return keys + 1


@jit
def _read_request(
    data: Bytes, text: Bytes, offsets: Integers, samples: Integers, spans: Integers
) -> tuple[int, int, int]:
    """How many keys, samples and histograms it has put in the arrays."""
    data, text, offsets, samples, spans = borrowed((data, text, offsets, samples, spans))
    # A literal would compile each helper twice.
    keys = offsets[0] = count = natives = end = int(np.int64(0))
    while end < len(data):
        tag, at, end = _field(data, end, len(data))
        if tag != _SERIES:
            continue
        used, before = offsets[keys], count + natives
        while at < end:
            tag, start, at = _field(data, at, end)
            if tag == _LABEL:
                used = _copy_label(data, start, at, text, used)
            elif tag == _HISTOGRAM:
                _add_span(spans, natives, keys, start, at)
                natives += 1
            elif tag == _SAMPLE:
                _add_sample(data, start, at, samples, count, keys)
                count += 1
        if count + natives > before:
            keys = _end_key(text, used, offsets, keys)
    return keys, count, natives


@jit
def _symbols(data: Bytes) -> Integers:
    """Where each begins and ends."""
    symbols = np.empty((min(len(data) // 2, _MOST_SYMBOLS), 2), np.int64)
    count = end = int(np.int64(0))
    while end < len(data):
        tag, at, end = _field(data, end, len(data))
        if tag == _SERIES:  # Version 1.0, all of whose samples would otherwise be passed over.
            raise MalformedBodyError
        if tag == _SYMBOL:
            if count == len(symbols):
                raise OversizedBodyError
            symbols[count, 0], symbols[count, 1], count = at, end, count + 1
    return symbols[:count]


@inline
def _copy_symbol(data: Bytes, symbols: Integers, place: int, text: Bytes, used: int) -> int:
    if not 0 <= place < len(symbols):
        raise MalformedBodyError
    start, stop = symbols[place, 0], symbols[place, 1]
    if used + stop - start >= len(text):
        raise OversizedBodyError
    return _copy_text(data, start, stop, text, used)


@jit
def _read_second(
    data: Bytes,
    symbols: Integers,
    text: Bytes,
    offsets: Integers,
    samples: Integers,
    spans: Integers,
) -> tuple[int, int, int]:
    """As `_read_request`, for version 2.0."""
    data, symbols, text = borrowed((data, symbols, text))
    offsets, samples, spans = borrowed((offsets, samples, spans))
    keys = offsets[0] = count = natives = end = int(np.int64(0))
    room = len(text)  # A series with no sample is copied too, and must not be a way round it.
    while end < len(data):
        tag, at, end = _field(data, end, len(data))
        if tag != _SECOND_SERIES:
            continue
        used, first, first_native, texts, began = offsets[keys], count, natives, 0, 0
        while at < end:
            tag, start, at = _field(data, at, end)
            if tag == _PLACE:
                used, texts = _copy_symbol(data, symbols, start, text, used), texts + 1
            elif tag == _PLACES:
                while start < at:
                    place, start = read_varint(data, start, at)
                    place = INVALID if start > at else place
                    used, texts = _copy_symbol(data, symbols, place, text, used), texts + 1
            elif tag == _SECOND_HISTOGRAM:
                _add_span(spans, natives, keys, start, at)
                natives += 1
            elif tag == _SAMPLE:
                _add_sample(data, start, at, samples, count, keys)
                count += 1
            elif tag == _SERIES_START:
                began = start
        if texts % 2:
            raise MalformedBodyError
        if (room := room - (used - offsets[keys])) < 0:
            raise OversizedBodyError
        for row in range(first, count):
            samples[3, row] = samples[3, row] or began
        for row in range(first_native, natives):
            spans[row, 3] = began
        if count + natives > first + first_native:
            keys = _end_key(text, used, offsets, keys)
    return keys, count, natives
