"""The encoder, the `small` model and the scores of its surprise, with no other part."""

import numba
import numpy as np
import pytest

from colonnade.kernels.cpu.engine import CpuEngine
from colonnade.kernels.engine import Batch
from colonnade.kernels.presets import PRESETS
from colonnade.service.bench.accuracy import generated
from colonnade.service.detect.htm import novelty, order
from colonnade.service.detect.htm.encoder import ENCODER, encode_hour, encode_label, encode_number


@numba.njit
def _encode(encoders, values, learning, bits):
    for row in range(len(values)):
        encode_number(encoders[0], 0, values[row], learning, bits[row])


@numba.njit
def _judge(novelties, orders, values, raw_score, scores):
    for row in range(len(values)):
        scores[0, row] = novelty.measure(novelties[0], raw_score[row])
        scores[1, row] = order.measure(orders[0], values[row], raw_score[row])
        novelty.learn(novelties[0])
        order.learn(orders[0])


def encode(values, encoder=None, learning=True):
    bits = np.zeros((len(values), 16), np.uint32)
    _encode(np.zeros(1, ENCODER) if encoder is None else encoder, values, learning, bits)
    return bits


def scores_of(values):
    """Novelty and order."""
    engine, rows = CpuEngine(PRESETS["small"], 1), len(values)
    engine.clear(0, 0)
    batch = Batch(np.zeros(1, np.int32), np.array([0, rows]), encode(values), np.ones(rows, bool))
    scores, states = np.empty((2, rows)), (np.zeros(1, novelty.NOVELTY), np.zeros(1, order.ORDER))
    _judge(*states, values, engine.run(batch).raw_score, scores)
    return scores


def bits_on(bits):
    return np.unpackbits(bits.view(np.uint8), axis=-1, bitorder="little")


def wave(points=4000):
    return 100 + 10 * np.sin(np.arange(points) / 9) + np.random.default_rng(0).normal(size=points)


def test_labels_and_hours_keep_the_bits_that_stored_models_learned():
    bits = np.zeros(16, np.uint32)
    encode_label(7, 123456.0, bits)
    encode_hour(23.5 * 3600, bits)
    assert np.flatnonzero(bits_on(bits)).tolist() == [
        *(16, 27, 28, 85, 101, 149, 159, 164, 184, 200, 234, 273, 300, 324, 343, 374, 381, 399),
        *(451, 473, 488, 489, 511),
    ]


@pytest.mark.parametrize(("factor", "offset"), [(1e-200, 0), (1e100, 0), (1, 1e9)])
def test_units_make_no_difference(factor, offset):
    same = (encode(wave() * factor + offset) == encode(wave())).all(axis=1)
    assert same.mean() > 0.999


@pytest.mark.parametrize(
    ("rows", "factor"),
    [
        (slice(0, 10), 1e30),
        (slice(20, 30), 1e6),
        (slice(0, 100, 10), -1e100),
        (slice(0, 600), 0),
        (slice(0, 600), 1e-9),
        (slice(150, 450), 30),
        (slice(800, 1000), 30),
        (slice(300, 1200), 30),
    ],
)
def test_the_scales_soon_recover_from_wild_values(rows, factor):
    upset, encoders = wave(rows.stop + 600), np.zeros((2, 1), ENCODER)
    encode(upset, encoders[0])
    upset[rows] *= factor
    encode(upset, encoders[1])
    clean, scales = encoders["scales"][:, 0] * encoders["usual_step"]
    assert np.abs(np.log2(scales / clean)).mean() < 0.6


@pytest.mark.parametrize("size", [0.0, 5e-324, 1.0, 1.7e308])
def test_flat_sparse_and_extreme_streams_keep_a_finite_state(size):
    signs = np.random.default_rng(0).choice([0, 1, -1], 3000, p=[0.96, 0.02, 0.02])
    encoder = np.zeros(1, ENCODER)
    assert bits_on(encode(signs * size, encoder)).sum(axis=1).min() > 10
    assert np.isfinite(encoder.view(np.float64)).all()


def test_no_scale_moves_without_learning():
    encoder = np.zeros(1, ENCODER)
    encode(wave(), encoder)
    before = encoder.copy()
    encode(np.tile([0.0, 700.0, 300.0], 3000), encoder, learning=False)
    assert all((encoder[name] == before[name]).all() for name in ("usual_step", "scales"))
    assert not encoder["regularity"]["is_loop"]


def test_a_change_of_shape_is_the_most_novel_part():
    values = wave()
    values[3500:3540] = 100 + 10 * np.sin(np.arange(40) / 1.5)
    assert 3500 <= scores_of(values)[0].argmax() < 3550


def test_swapped_levels_break_the_order_and_healthy_loops_do_not():
    rng, found, false = np.random.default_rng(0), [], []
    for loop in (generated.wrong_order(rng, 60) for _ in range(50)):
        surprise, swap = scores_of(loop.values)[1], loop.events[0]
        found.append(surprise[swap].max() >= 1)
        false.append(surprise[: swap.start].max() >= 1)
    assert np.mean(found) >= 0.9 and np.mean(false) <= 0.06


@pytest.mark.parametrize("kind", generated.NOISES)
def test_noise_has_no_order_to_break(kind):
    assert not scores_of(generated.NOISES[kind](np.random.default_rng(0), 20_000))[1].any()
