"""Reads the body of a Prometheus remote write 1.0 request: Snappy around a `WriteRequest`.

A protobuf library would make four objects for each label and sample, so the three small messages
are walked in compiled code instead:

    WriteRequest { TimeSeries = 1 }    TimeSeries { Label = 1, Sample = 2, Histogram = 4 }
    Label { name = 1, value = 2 }      Sample { double value = 1, int64 milliseconds = 2 }
"""

import cramjam
import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.jit import inline, jit
from colonnade.service.inputs.prometheus.labelled import END_OF_KEY, END_OF_TEXT, LabelledSamples
from colonnade.service.inputs.prometheus.protobuf import (
    BYTES,
    FIXED64,
    INVALID,
    VARINT,
    Bytes,
    read_field,
)
from colonnade.service.live.ids import Ids

_SERIES = _LABEL = _NAME = 1 << 3 | BYTES
_SAMPLE = _TEXT = 2 << 3 | BYTES
_HISTOGRAM = 4 << 3 | BYTES
_VALUE = 1 << 3 | FIXED64
_TIME = 2 << 3 | VARINT
_NOT_UTF8 = 0xFD  # Never part of UTF-8, nor a separator.

Integers = NDArray[np.int64]


class MalformedBodyError(ValueError):
    pass


class OversizedBodyError(ValueError):
    pass


def read_request(body: bytes, max_bytes: int, max_samples: int) -> LabelledSamples:
    """Only series that have samples get a key. Native histograms are counted as dropped."""
    data = _decompress(body, max_bytes)
    room = min(max_samples, len(data) // 2)  # An empty sample takes two bytes.
    text = np.empty(len(data), np.uint8)  # Each separator stands for a byte of a field's header.
    series, milliseconds, bits = samples = np.empty((3, room), np.int64)
    offsets = np.empty(room + 1, np.int64)
    try:
        keys, count, histograms = _read_request(data, text, offsets, samples)
    except MalformedBodyError:
        raise MalformedBodyError(
            "the body is not a protobuf prometheus.WriteRequest; send remote write 1.0"
        ) from None
    except OversizedBodyError:
        raise OversizedBodyError(
            f"the request holds more than {max_samples:,} samples; lower max_samples_per_send"
        ) from None
    return LabelledSamples(
        Ids(text, offsets[: keys + 1]),
        series[:count],
        milliseconds[:count],
        bits[:count].view(np.float64),
        histograms,
    )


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
def _copy_label(data: Bytes, at: int, end: int, text: Bytes, used: int) -> int:
    name = value = (at, at)
    while at < end:
        tag, start, at = _field(data, at, end)
        if tag == _NAME:
            name = (start, at)
        elif tag == _TEXT:
            value = (start, at)
    for start, stop in (name, value):
        # Unsigned indices need no check for a negative, so the loop is vectorised.
        for index in range(np.uint64(stop - start)):
            # A stray separator becomes another byte that is not UTF-8, and is refused later.
            text[np.uint64(used) + index] = min(data[np.uint64(start) + index], np.uint8(_NOT_UTF8))
        used += stop - start
        text[used] = END_OF_TEXT
        used += 1
    return used


@inline
def _read_sample(data: Bytes, at: int, end: int) -> tuple[int, int]:
    milliseconds = bits = 0
    while at < end:
        tag, content, at = _field(data, at, end)
        if tag == _TIME:
            milliseconds = content
        elif tag == _VALUE:
            bits = 0
            for index in range(8):
                bits |= int(data[content + index]) << 8 * index
    return milliseconds, bits


@jit
def _read_request(
    data: Bytes, text: Bytes, offsets: Integers, samples: Integers
) -> tuple[int, int, int]:
    # A literal would compile each helper twice.
    keys = offsets[0] = count = histograms = end = int(np.int64(0))
    while end < len(data):
        tag, at, end = _field(data, end, len(data))
        if tag != _SERIES:
            continue
        used, first = offsets[keys], count
        while at < end:
            tag, start, at = _field(data, at, end)
            if tag == _LABEL:
                used = _copy_label(data, start, at, text, used)
            elif tag == _HISTOGRAM:
                histograms += 1
            elif tag == _SAMPLE:
                if count == samples.shape[1]:
                    raise OversizedBodyError
                samples[0, count] = keys
                samples[1, count], samples[2, count] = _read_sample(data, start, at)
                count += 1
        if count > first:
            text[used] = END_OF_KEY
            keys += 1
            offsets[keys] = used + 1
    return keys, count, histograms
