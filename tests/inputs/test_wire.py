import math
import runpy
from types import SimpleNamespace
from unittest.mock import patch

import cramjam
import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from colonnade.kernels import jit
from colonnade.service.inputs.prometheus import protobuf, wire
from colonnade.service.inputs.prometheus.labelled import STALE_MARKER, labels_in
from colonnade.service.inputs.prometheus.wire import (
    MalformedBodyError,
    OversizedBodyError,
    read_request,
)
from support.remote_write import STALE, body, label, native, nested, sample, second, series, varint

seeded = settings(derandomize=True, deadline=None, max_examples=100)
label_sets = st.dictionaries(st.text(min_size=1), st.text(min_size=1), min_size=1, max_size=4)
samples = st.tuples(st.integers(-(2**63), 2**63 - 1), st.floats(allow_nan=False))


def read(data):
    request = read_request(data, max_bytes=100_000, max_samples=100)
    rows = zip(request.series, request.milliseconds, request.values, strict=True)
    return [(labels_in(request.keys.raw(key)), time, value) for key, time, value in rows]


@seeded
@given(st.lists(st.tuples(label_sets, st.lists(samples, max_size=3)), max_size=4))
def test_any_request_is_read_back(sent):
    data = body(*(series(labels, *samples) for labels, samples in sent))
    assert read(data) == [(labels, *one) for labels, samples in sent for one in samples]


def test_a_stale_marker_keeps_its_bits():
    request = read_request(body(series("up", (1, STALE), (2, math.nan))), 1000, 10)
    assert (request.values.view(np.int64) == STALE_MARKER).tolist() == [True, False]


def test_fields_may_be_absent_unknown_or_in_any_order():
    unknown = varint(9 << 3) + varint(300) + varint(10 << 3 | 5) + bytes(4)
    exemplar, metadata = nested(3, label("trace", "x")), nested(3, nested(2, "up"))
    mixed = sample(5, 1.5) + label("b", "2") + unknown + exemplar + nested(2, b"") + label("a", "1")
    labels = {"a": "1", "b": "2"}
    assert read(body(metadata, nested(1, mixed), unknown)) == [(labels, 5, 1.5), (labels, 0, 0.0)]


@seeded
@given(st.lists(st.tuples(label_sets, st.lists(samples, max_size=3)), max_size=4))
def test_version_2_gives_the_same_keys_and_samples(sent):
    one = read_request(body(*(series(labels, *own) for labels, own in sent)), 100_000, 100)
    two = read_request(body(second(*((labels, own, []) for labels, own in sent))), 100_000, 100, 2)
    assert [*map(one.keys.raw, one.series)] == [*map(two.keys.raw, two.series)]
    assert one.values.tolist() == two.values.tolist()
    assert one.milliseconds.tolist() == two.milliseconds.tolist()


def test_symbols_and_buckets_cannot_unpack_without_limit():
    with pytest.raises(OversizedBodyError):
        read_request(body(second(*[({"a": "x" * 400}, [], [])] * 3)), 1000, 100, 2)
    with pytest.raises(OversizedBodyError):
        read(body(native({"a": "1"}, 1, dict.fromkeys(range(100), 1))))


def test_every_truncation_is_refused():
    whole = series({"__name__": "up", "job": "api"}, (1_700_000_000_000, 1.0))
    for length in range(1, len(whole)):
        with pytest.raises(MalformedBodyError, match="WriteRequest"):
            read(body(whole[:length]))


@pytest.mark.parametrize(
    "message",
    [
        b"\x0a" + varint(-1),
        b"\x0a" + varint(2**63 - 1),
        b"\x08" + b"\xff" * 11,
        b"\x00\x00",
        b"\x0b",
        nested(1, b"\x0a\x05ab") + b"cde",
    ],
)
def test_impossible_lengths_and_tags_are_refused(message):
    with pytest.raises(MalformedBodyError):
        read(body(message))


@pytest.fixture(scope="module")
def checked():
    """The module compiled again, so that an index out of bounds raises IndexError."""
    checking = numba.njit(boundscheck=True, error_model="numpy")
    with patch.multiple(jit, jit=checking, inline=checking):
        fields = runpy.run_path(protobuf.__file__)
        with patch.multiple(protobuf, **{n: fields[n] for n in ("read_field", "read_varint")}):
            return SimpleNamespace(**runpy.run_path(wire.__file__))


def test_bounds_checks_reach_the_innermost_read(checked):
    with pytest.raises(IndexError):
        checked._field(np.full(2, 0x80, np.uint8), 0, 3)


@settings(seeded, max_examples=250)
@given(
    edits=st.lists(st.tuples(st.integers(0, 79), st.integers(0, 255)), min_size=1, max_size=4),
    length=st.none() | st.integers(1, 80),
)
@pytest.mark.parametrize("version", [1, 2])
def test_damage_never_reads_outside_the_body(checked, version, edits, length):
    labels = {"__name__": "up", "job": "api"}
    data = bytearray(series(labels, (1, 1.0)) + native(labels, 1, {1: 1}))
    if version == 2:
        data = bytearray(second((labels, [(1, 1.0)], [(1, {1: 1}, {})]), (labels, [(1, 1.0)], [])))
    for place, byte in edits:
        data[place] = byte
    try:
        request = checked.read_request(body(data[:length]), 1000, 100, version)
    except checked.MalformedBodyError:
        return
    assert set(request.series.tolist()) <= set(range(len(request.keys)))


def test_a_bomb_is_refused_by_the_size_it_declares():
    with pytest.raises(OversizedBodyError, match="4,000,000,000 bytes"):
        read(varint(4_000_000_000) + b"\x00a")


def test_a_block_that_understates_its_size_is_refused():
    with pytest.raises(MalformedBodyError, match="Snappy"):
        read(varint(10) + body(bytes(1_000_000))[3:])


def test_the_framed_format_is_refused():
    with pytest.raises(MalformedBodyError, match="framed"):
        read(bytes(cramjam.snappy.compress(series("up", (1, 1.0)))))


def test_too_many_samples_are_refused():
    assert len(read(body(series("up", *[(1, 1.0)] * 100)))) == 100
    with pytest.raises(OversizedBodyError, match="max_samples_per_send"):
        read(body(series("up", *[(1, 1.0)] * 101)))


@pytest.mark.parametrize(
    ("pairs", "fault"),
    [
        ([("a", "1"), ("a", "2")], "twice"),
        ([("", "1")], "no name"),
        ([], "no labels"),
        ([("a", b"1\xffb\xff2")], "UTF-8"),
    ],
)
def test_invalid_labels_are_named(pairs, fault):
    with pytest.raises(ValueError, match=fault):
        read(body(series(pairs, (1, 1.0))))
