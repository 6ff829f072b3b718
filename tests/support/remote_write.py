"""Encodes remote write requests with the protobuf library, and none of the product's code."""

import struct
from itertools import pairwise

import cramjam
from google.protobuf import descriptor_pb2, message_factory, text_format

STALE = struct.unpack("<d", struct.pack("<Q", 0x7FF0000000000002))[0]
HEADERS = {
    "Content-Encoding": "snappy",
    "Content-Type": "application/x-protobuf",
    "X-Prometheus-Remote-Write-Version": "0.1.0",
}

# The specification's messages. Labels are bytes here, so that a test can send invalid UTF-8.
_SCHEMA = """
name: "remote_write_test.proto" syntax: "proto3"
message_type { name: "WriteRequest"
  field { name: "timeseries" number: 1 label: LABEL_REPEATED type_name: "TimeSeries" } }
message_type { name: "TimeSeries"
  field { name: "labels" number: 1 label: LABEL_REPEATED type_name: "Label" }
  field { name: "samples" number: 2 label: LABEL_REPEATED type_name: "Sample" } }
message_type { name: "Label"
  field { name: "name" number: 1 type: TYPE_BYTES }
  field { name: "value" number: 2 type: TYPE_BYTES } }
message_type { name: "Sample"
  field { name: "value" number: 1 type: TYPE_DOUBLE }
  field { name: "timestamp" number: 2 type: TYPE_INT64 } }
"""
_MESSAGES = message_factory.GetMessages(
    [text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto())]
)
WriteRequest, TimeSeries = _MESSAGES["WriteRequest"], _MESSAGES["TimeSeries"]


def _bytes(text):
    return text.encode() if isinstance(text, str) else text


def _label(name, value):
    return {"name": _bytes(name), "value": _bytes(value)}


def _sample(milliseconds, value):
    return {"value": float(value), "timestamp": int(milliseconds)}


def label(name, value):
    return TimeSeries(labels=[_label(name, value)]).SerializeToString()


def sample(milliseconds, value):
    return TimeSeries(samples=[_sample(milliseconds, value)]).SerializeToString()


def series(labels, *samples):
    """`labels` is a metric's name, a dict, or pairs; a sample is (milliseconds, value)."""
    labels = {"__name__": labels} if isinstance(labels, str) else labels
    pairs = sorted(labels.items()) if isinstance(labels, dict) else labels
    one = {"labels": [_label(*p) for p in pairs], "samples": [_sample(*s) for s in samples]}
    return WriteRequest(timeseries=[one]).SerializeToString()


def varint(number):
    """With `nested`, for messages that the schema cannot express."""
    return TimeSeries().samples.add(timestamp=number).SerializeToString()[1:] or b"\x00"


def nested(field, content):
    return varint(field << 3 | 2) + varint(len(_bytes(content))) + _bytes(content)


def body(*messages):
    return bytes(cramjam.snappy.compress_raw(b"".join(messages)))


def write(http, *messages):
    return http.post("/api/v1/write", content=body(*messages), headers=HEADERS)


def _whole(field, number):
    return varint(field << 3) + varint(number)


def _signed(number):
    return varint(number << 1 ^ number >> 63)


def histogram(milliseconds, counts, schema=0, total=1.0, custom_values=()):
    """A native one, with a span for each of the positive buckets in `counts`."""
    indices = sorted(counts)
    gaps = [b - a - 1 for a, b in pairwise([-1, *indices])]
    deltas = [b - a for a, b in pairwise([0, *map(counts.get, indices)])]
    return b"".join(
        [
            _whole(1, sum(counts.values())) + b"\x19" + struct.pack("<d", total),
            b"\x20" + _signed(schema) + _whole(6, 0) + _whole(15, milliseconds),
            *(nested(11, b"\x08" + _signed(gap) + _whole(2, 1)) for gap in gaps),
            nested(12, b"".join(map(_signed, deltas))),
            nested(16, struct.pack(f"<{len(custom_values)}d", *custom_values)),
        ]
    )


def native(labels, *given, **keywords):
    named = b"".join(label(*pair) for pair in sorted(labels.items()))
    return nested(1, named + nested(4, histogram(*given, **keywords)))


def second(*every):
    """Version 2.0. A series is its labels, samples with or without a start, and histograms."""
    symbols, messages = {"": 0}, []
    for labels, samples, histograms in every:
        texts = [text for pair in sorted(labels.items()) for text in pair]
        parts = [nested(1, b"".join(varint(symbols.setdefault(t, len(symbols))) for t in texts))]
        for at, value, *start in samples:
            own = b"\x09" + struct.pack("<d", value) + _whole(2, at)
            parts.append(nested(2, own + b"".join(_whole(3, one) for one in start)))
        parts += [nested(3, histogram(at, counts, **more)) for at, counts, more in histograms]
        messages.append(nested(5, b"".join(parts) + nested(5, _whole(1, 1))))
    return b"".join([*(nested(4, text) for text in symbols), *messages])


def write_second(http, *every):
    kind = {"Content-Type": "application/x-protobuf;proto=io.prometheus.write.v2.Request"}
    return http.post("/api/v1/write", content=body(second(*every)), headers=HEADERS | kind)
