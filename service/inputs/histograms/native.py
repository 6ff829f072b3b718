"""Reads a native histogram of Prometheus's, whose message is the same in both remote writes."""

import struct
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any

from google.protobuf import descriptor_pb2, message_factory

from colonnade.service.inputs.histograms.buckets import Buckets, Explicit, Exponential, Snapshot
from colonnade.service.inputs.prometheus.labelled import STALE_MARKER

_CUSTOM_BOUNDS = -53  # A schema.
_GAUGE = 3  # A reset hint.
_FIELDS = {
    "Span": {1: "sint32 offset", 2: "uint32 length"},
    "Histogram": {
        3: "double sum",
        4: "sint32 schema",
        5: "double zero_threshold",
        6: "uint64 zero_count_int",
        7: "double zero_count_float",
        8: "repeated Span negative_spans",
        9: "repeated sint64 negative_deltas",
        10: "repeated double negative_counts",
        11: "repeated Span positive_spans",
        12: "repeated sint64 positive_deltas",
        13: "repeated double positive_counts",
        14: "int32 reset_hint",
        15: "int64 timestamp",
        16: "repeated double custom_values",
        17: "int64 start_timestamp",
    },
}


def _message_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="native_histogram.proto", syntax="proto3")
    for message, fields in _FIELDS.items():
        described = file.message_type.add(name=message)
        for number, declaration in fields.items():
            *is_repeated, kind, name = declaration.split()
            own = {"type_name": kind} if kind in _FIELDS else {"type": f"TYPE_{kind.upper()}"}
            label = "LABEL_REPEATED" if is_repeated else "LABEL_OPTIONAL"
            described.field.add(name=name, number=number, label=label, **own)
    return message_factory.GetMessages([file])["Histogram"]


Histogram = _message_class()


def count_buckets(message: Any) -> int:
    sides = message.positive_deltas, message.negative_deltas, message.custom_values
    return sum(map(len, (*sides, message.positive_counts, message.negative_counts)))


def read_snapshot(message: Any, series_start: int) -> Snapshot | str:
    """Or why it is invalid."""
    if struct.pack("<d", message.sum) == struct.pack("<Q", STALE_MARKER):
        return Snapshot(None)
    try:
        buckets = _buckets(message)
    except ValueError as error:
        return str(error)
    start = message.start_timestamp or series_start
    return Snapshot(buckets, "gauge" if message.reset_hint == _GAUGE else "cumulative", start)


def _buckets(message: Any) -> Buckets:
    positive = _side(message.positive_spans, message.positive_deltas, message.positive_counts)
    if message.schema == _CUSTOM_BOUNDS:
        places = range(len(message.custom_values) + 1)
        if not all(index in places and count >= 0 for index, count in positive.items()):
            raise ValueError("a histogram has a bucket with no bound, or with a negative count")
        counts = accumulate(positive.get(index, 0.0) for index in places)
        return Explicit.checked(message.custom_values, counts)
    negative = _side(message.negative_spans, message.negative_deltas, message.negative_counts)
    zero = float(message.zero_count_int or message.zero_count_float)
    return Exponential(message.schema, message.zero_threshold, zero, positive, negative).checked()


def _side(spans: Iterable[Any], deltas: Sequence[int], floats: Sequence[float]) -> dict[int, float]:
    """Spans say which buckets there are. Whole counts are each given as a change from the last."""
    counts = list(floats or map(float, accumulate(deltas)))
    if sum(span.length for span in spans) != len(counts):
        raise ValueError("a histogram's spans do not match its counts")
    indices, at = list[int](), 0
    for span in spans:
        at += span.offset + span.length
        indices += range(at - span.length, at)
    return dict(zip(indices, counts, strict=True))
