"""Presets with a compiled loop of their own give what the loop for any shape gives."""

import numpy as np
import pytest

from colonnade.kernels.cpu import pipelined, small, steps
from colonnade.kernels.devices import model_bytes, open_engine
from colonnade.kernels.presets import PRESETS
from support.models import assert_same_state, batch_of, pack, wandering_patterns

LENGTHS = [0, 1, 0, 0, 1, 1, 2, 3, 300, 1, 0, 200, 2, 0]


@pytest.mark.parametrize("preset", ["small", "compact", "default"])
def test_streams_of_any_length_get_the_same_bits(preset, monkeypatch):
    def outcome():
        engine, scores = open_engine(shape, "cpu", len(LENGTHS)), []
        for slot in range(len(LENGTHS)):
            engine.clear(slot, slot)
        for turn in range(len(LENGTHS)):
            lengths = np.roll(LENGTHS, turn)
            batch = batch_of({slot: inputs[slot:][:n] for slot, n in enumerate(lengths)})
            scores.append(engine.run(batch).raw_score)
        return np.concatenate(scores), [engine.export(slot) for slot in range(len(LENGTHS))]

    shape = PRESETS[preset]
    inputs = pack(wandering_patterns(shape, 320, 1), shape)
    scores, states = outcome()
    monkeypatch.setattr(small, "RULES", None)
    monkeypatch.setattr(pipelined, "COMPACT_RULES", None)
    monkeypatch.setattr(steps, "DEFAULT_RULES", None)
    general_scores, general_states = outcome()
    assert scores.tolist() == general_scores.tolist() and len(set(scores)) > 5
    for state, general in zip(states, general_states, strict=True):
        assert_same_state(state, general)


def test_what_does_not_fit_the_small_step_takes_the_general_one(monkeypatch):
    """Inputs of any density, rows that do not learn, and two active columns in one group."""

    def outcome():
        engine = open_engine(shape, "cpu", 1)
        engine.clear(0, 3)
        first, state = engine.run(batch).raw_score, engine.export(0)
        state.activity[:2, 0] = 0, 1
        engine.load(0, state)
        return np.concatenate([first, engine.run(batch).raw_score]), engine.export(0)

    shape, random = PRESETS["small"], np.random.default_rng(0)
    patterns = [random.choice(shape.input_bits, size, replace=False) for size in range(70)]
    rows = pack([patterns[index] for index in random.integers(70, size=4000)], shape)
    batch = batch_of({0: rows}, random.random(len(rows)) < 0.9)
    scores, state = outcome()
    monkeypatch.setattr(small, "RULES", None)
    general_scores, general_state = outcome()
    assert scores.tolist() == general_scores.tolist()
    assert_same_state(state, general_state)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_small_model_keeps_within_its_share_of_a_stream(device):
    assert model_bytes(PRESETS["small"], device) <= 133_000
