"""Shapes, inputs and comparisons for tests of the engines."""

import numpy as np
import pytest

from colonnade.kernels.engine import Batch
from colonnade.kernels.presets import PRESETS
from colonnade.kernels.shape import ModelShape
from colonnade.kernels.state import ModelState

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]

# Small models that learn and forget within a few steps, so short runs reach every rule.
_QUICK = {
    "input_bits": 128,
    "activation_threshold": 6,
    "matching_threshold": 4,
    "growth_target": 12,
    "initial_permanence": 100,
    "permanence_increment": 60,
    "permanence_decrement": 25,
}


def quick_shape(**changes):
    return ModelShape(**{"columns": 768, "segments_per_column": 3, **_QUICK, **changes})


SHAPES = {
    "default": ModelShape(),
    "small": PRESETS["small"],
    "compact": PRESETS["compact"],
    "evicting": quick_shape(),
    "one-cell": quick_shape(cells_per_column=1, segments_per_column=1),
    "odd": quick_shape(
        columns=1280, cells_per_column=5, segments_per_column=11, active_per_group=7, input_bits=384
    ),
    "crowded": quick_shape(
        active_per_group=32,
        cells_per_column=3,
        segments_per_column=41,
        growth_target=32,
        matching_threshold=24,
        activation_threshold=24,
        permanence_decrement=1,
    ),
    "narrow-groups": quick_shape(
        columns=512, group_columns=32, active_per_group=1, synapses_per_segment=16
    ),
    "full-short-segments": quick_shape(
        columns=512,
        group_columns=32,
        active_per_group=1,
        cells_per_column=5,
        segments_per_column=16,
        synapses_per_segment=16,
        growth_target=16,
        matching_threshold=9,
        activation_threshold=10,
        permanence_decrement=3,
        raw_score="bursting",
    ),
    "groups-of-32": quick_shape(group_columns=32, active_per_group=3, cells_per_column=2),
    "groups-of-64": quick_shape(
        columns=512,
        group_columns=64,
        active_per_group=2,
        segments_per_column=11,
        synapses_per_segment=16,
        predicted_decrement=40,
    ),
    "boosted-groups-of-32": quick_shape(
        columns=256,
        group_columns=32,
        active_per_group=2,
        pooler_learning=True,
        pooler_increment=30,
        boost_percent=200,
        duty_shift=4,
    ),
    "groups-of-128": quick_shape(
        columns=2304, group_columns=128, cells_per_column=17, synapses_per_segment=16
    ),
    "last-16-bit-id": quick_shape(columns=2048, cells_per_column=32, raw_score="bursting"),
    "32-bit-ids": quick_shape(columns=2304, cells_per_column=17, input_bits=1152),
    "global": quick_shape(inhibition="global", predicted_decrement=70),
    "learning-pooler": quick_shape(
        inhibition="global",
        pooler_learning=True,
        pooler_increment=30,
        pooler_decrement=20,
        boost_percent=150,
        duty_shift=5,
    ),
    "boosted-groups": quick_shape(boost_percent=300, duty_shift=4, predicted_decrement=255),
    "threshold": quick_shape(
        inhibition="threshold",
        threshold_start=11,
        threshold_rate=1024,
        duty_shift=3,
        boost_percent=20,
        pooler_learning=True,
        potential_percent=60,
        predicted_decrement=30,
    ),
}

# Those that a warp can step. In the last, so many segments match that its queue fills.
WARP_SHAPES = {
    name: SHAPES[name]
    for name in (
        "small",
        "compact",
        "default",
        "evicting",
        "odd",
        "narrow-groups",
        "full-short-segments",
    )
} | {
    "dense": quick_shape(
        columns=256,
        segments_per_column=32,
        active_per_group=20,
        matching_threshold=1,
        activation_threshold=2,
        growth_target=31,
        connected_permanence=190,
    )
}

# Too large for one block.
WIDE_SHAPES = {
    "grouped": quick_shape(columns=131 * 256, cells_per_column=5, predicted_decrement=30),
    "global": quick_shape(columns=131 * 256, inhibition="global", pooler_learning=True),
    "threshold": quick_shape(columns=32 * 256, cells_per_column=32, inhibition="threshold"),
}


def pack(patterns, shape):
    """Rows of engine input from lists of the bits that are on."""
    dense = np.zeros((len(patterns), shape.input_bits), bool)
    for row, bits in enumerate(patterns):
        dense[row, bits] = True
    return np.packbits(dense, axis=1, bitorder="little").view(np.uint32)


def wandering_patterns(shape, steps, seed):
    """Mostly a short cycle of overlapping patterns, with jumps, noise, and empty and full rows."""
    random = np.random.default_rng(seed)
    ring = random.permutation(shape.input_bits)
    cycle = random.integers(0, 50, 5)
    patterns = []
    for step in range(steps):
        chance = random.random()
        start = cycle[step % len(cycle)] + random.integers(2)
        start = random.integers(100) if chance < 0.3 else start
        width = 0 if chance > 0.98 else shape.input_bits if chance > 0.96 else 24
        patterns.append(np.roll(ring, -start)[:width])
    return patterns


def batch_of(streams, learn=None):
    """A batch from a dict of slot to input rows."""
    inputs = np.ascontiguousarray(np.concatenate(list(streams.values())))
    return Batch(
        slots=np.array(list(streams), np.int32),
        offsets=np.cumsum([0, *map(len, streams.values())], dtype=np.int64),
        inputs=inputs,
        learn=np.ones(len(inputs), bool) if learn is None else np.array(learn, bool),
    )


def assert_same(actual, expected, name):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), name
    if len(wrong := np.argwhere(actual != expected)):
        at = tuple(wrong[0].tolist())
        raise AssertionError(f"{name}{list(at)} is {actual[at]}, not {expected[at]}")


def assert_same_state(actual, expected):
    for name, array in expected.tensors().items():
        assert_same(getattr(actual, name), array, name)


def exercise(engine, streams, longest=40, seed=0):
    """Three batches with pauses in learning and resets: all that an engine shows of them.

    The last batch's streams are nearly of a length, which a GPU may cut into slices.
    """
    shape, random = engine.shape, np.random.default_rng(seed)
    rows = pack(wandering_patterns(shape, 4 * longest, seed), shape)
    for slot in range(streams):
        engine.clear(slot, slot)
    activities = []
    for shortest in (0, 0, longest * 5 // 6):
        slots = random.permutation(streams).tolist()
        starts, lengths = (
            random.integers(0, 3 * longest, streams),
            random.integers(shortest, longest, streams),
        )
        lengths[0] = longest
        inputs = {s: rows[at : at + n] for s, at, n in zip(slots, starts, lengths, strict=True)}
        batch = batch_of(inputs, learn=random.random(lengths.sum()) < 0.9)
        activities.append(engine.run(batch, active_columns=True, active_cells=streams < 10))
        engine.reset(slots[-1])
    return activities, [engine.export(slot) for slot in sorted({0, streams // 2, streams - 1})]


def assert_same_outcome(shards, expected):
    """Compare what `exercise` gave on each shard with what it gave on a whole model."""
    for activities, _ in shards:
        for actual, wanted in zip(activities, expected[0], strict=True):
            assert_same(actual.active_columns, wanted.active_columns, "active_columns")
            if wanted.active_cells is not None:
                assert_same(actual.active_cells, wanted.active_cells, "active_cells")
            assert_same(actual.raw_score, wanted.raw_score, "raw_score")
    for parts, wanted in zip(zip(*(s for _, s in shards), strict=True), expected[1], strict=True):
        assert_same_state(ModelState.join(parts), wanted)
