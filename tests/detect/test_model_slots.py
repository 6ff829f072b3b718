"""Pools that share a budget: what is refused, what moves, and that moving changes no score."""

import numpy as np
import pytest

from colonnade.kernels.devices import open_engine
from colonnade.kernels.presets import PRESETS
from colonnade.service.detect.model_slots import Budget, NoRoom, Slots
from colonnade.service.detect.pool import StreamPool
from colonnade.service.types.points import Points
from colonnade.service.types.settings import Settings
from support.models import DEVICES, assert_same, assert_same_state

SETTINGS = Settings.parse({"model": "small"})


def pool_of(device, budget=None, model_bytes=1):
    return StreamPool(open_engine(PRESETS["small"], device, 10), 10, budget, model_bytes)


def score(pool, slot, first):
    rows = np.arange(first, first + 150)
    values = np.random.default_rng([slot, first]).normal(rows % 7)
    return pool.score(Points(np.int32([slot]), np.array([0, 150]), rows * 60_000_000, values))


@pytest.mark.parametrize("device", DEVICES)
def test_a_pool_closes_its_gaps_for_another_and_its_streams_carry_on(device):
    budget = Budget(100)
    small, large, alone = pool_of(device, budget, 10), pool_of(device, budget, 35), pool_of("cpu")
    for pool in (small, alone):
        pool.open_many(np.arange(10, dtype=np.int32), SETTINGS)
        for slot in (8, 9):
            score(pool, slot, 0)
    for slot in range(3):
        small.release(slot)
    with pytest.raises(NoRoom) as caught:
        large.open(0, SETTINGS)
    assert (caught.value.lacking, large.models.used, small.models.held) == (5, 0, 10)

    small.release(3)
    large.open(0, SETTINGS)
    assert (small.models.held, budget.free) == (6, 5)
    for slot in (8, 9):
        assert_same(score(small, slot, 150).raw_score, score(alone, slot, 150).raw_score, "raw")
        assert_same_state(small.export(slot).models[0], alone.export(slot).models[0])


def test_streams_opened_together_equal_those_opened_alone():
    together, alone = pool_of("cpu"), pool_of("cpu")
    settings = SETTINGS.changed({"seed": 7, "time_zone": "Asia/Tokyo"})
    together.open_many(np.int32([3, 4]), SETTINGS)
    together.release(3)
    score(together, 4, 0)
    together.open_many(np.int32([2, 4]), settings)
    alone.open(4, settings)
    for pool in (together, alone):
        score(pool, 4, 0)
    assert together.export(4).to_bytes() == alone.export(4).to_bytes()
    assert together.models.used == 2


def test_the_lowest_slots_of_a_streams_home_go_first_and_a_refusal_changes_nothing():
    budget, engine = Budget(100), open_engine(PRESETS["small"], "cpu", 12)
    slots = Slots(engine, 4, 10, budget, homes=2)
    slots.resize(np.array([0, 1, 2]), np.array([2, 3, 2]))
    assert [slots.lists[stream] for stream in range(4)] == [[0, 2], [1, 3, 5], [4, 6], []]
    slots.release(0)
    with pytest.raises(NoRoom):
        budget.make_room({slots: 6})
    slots.resize(np.array([2, 3]), np.array([3, 1]))
    slots.close_gaps()
    assert slots.lists.joined(np.array([3, 0, 2])).tolist() == [7, 4, 2, 0]
    assert (slots.held, slots.top) == (7, 8)
    for stream in (1, 2, 3):
        slots.release(stream)
    assert slots.held == 0
