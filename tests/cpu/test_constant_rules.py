"""Presets with a compiled loop of their own give what the loop for any shape gives."""

import numpy as np
import pytest

from colonnade.kernels.cpu import pipelined, steps
from colonnade.kernels.devices import open_engine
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
    monkeypatch.setattr(pipelined, "SMALL_RULES", None)
    monkeypatch.setattr(pipelined, "COMPACT_RULES", None)
    monkeypatch.setattr(steps, "DEFAULT_RULES", None)
    general_scores, general_states = outcome()
    assert scores.tolist() == general_scores.tolist() and len(set(scores)) > 5
    for state, general in zip(states, general_states, strict=True):
        assert_same_state(state, general)
