"""Sharded scores and learned state equal the unsharded ones, bit for bit."""

import time

import pytest

from colonnade.comm.errors import ExchangeError
from colonnade.kernels.devices import open_engine
from colonnade.kernels.sharded import ShardedEngine
from colonnade.kernels.state import ModelState
from support.models import (
    SHAPES,
    WARP_SHAPES,
    WIDE_SHAPES,
    assert_same_outcome,
    assert_same_state,
    batch_of,
    exercise,
    pack,
    wandering_patterns,
)
from support.ranks import run_ranks

MODES = [SHAPES[name] for name in ("odd", "global", "learning-pooler", "threshold")]
NARROW = [SHAPES[name] for name in SHAPES if "groups-of" in name or name == "narrow-groups"]
SMALL, COMPACT, DEFAULT = SHAPES["small"], SHAPES["compact"], SHAPES["default"]
WIDE = list(WIDE_SHAPES.values())


def exercise_shards(link, device, cases):
    return [
        exercise(open_engine(shape, device, n, link), n, longest) for shape, n, longest in cases
    ]


def assert_shards_equal_whole(ranks, transport, layout, cases):
    device = "cpu" if transport == "cpu" else "cuda"
    expected = exercise_shards(None, "cpu", cases)  # First, so that no rank has to compile it.
    shards = run_ranks(
        exercise_shards, ranks, transport, layout, (device, cases), patience=60, timeout=280
    )
    for outcomes, whole in zip(zip(*shards, strict=True), expected, strict=True):
        assert_same_outcome(outcomes, whole)


@pytest.mark.parametrize("ranks", [2, 3])
def test_cpu_processes(ranks):
    shapes = (SMALL, COMPACT, DEFAULT, *MODES, *NARROW)
    assert_shards_equal_whole(ranks, "cpu", "processes", [(shape, 3, 30) for shape in shapes])


def test_a_small_model_splits_into_single_groups():
    sharded = ShardedEngine(SMALL, "cpu", 3, 16)
    assert_same_outcome([exercise(sharded, 3, 8)], exercise(open_engine(SMALL, "cpu", 3), 3, 8))
    sharded.close()


@pytest.mark.gpu
@pytest.mark.parametrize("ranks", [2, 3, 4, 8])
def test_lsa_threads(ranks):
    """A few streams take blocks, and many take warps."""
    cases = [(DEFAULT, 3, 200), (DEFAULT, 2200, 16), (COMPACT, 3, 200), (COMPACT, 4500, 16)]
    cases += [(SMALL, 3, 200), (SMALL, 4500, 16)]
    assert_shards_equal_whole(ranks, "lsa", "threads", cases)


@pytest.mark.gpu
@pytest.mark.parametrize(("team", "shapes"), [("block", NARROW), ("warp", WARP_SHAPES.values())])
def test_uneven_shards_under_each_team(monkeypatch, team, shapes):
    monkeypatch.setenv("COLONNADE_TEAM", team)
    monkeypatch.setenv("COLONNADE_GRID_CAP", "2")
    cases = [(shape, 51, 40) for shape in shapes if shape.groups >= 3]
    assert_shards_equal_whole(3, "lsa", "threads", cases)


@pytest.mark.gpu
@pytest.mark.parametrize("shape", MODES + WIDE, ids=lambda s: f"{s.inhibition}-{s.groups}")
def test_each_mode_over_lsa(shape):
    cases = [(shape, 2, 12)] if shape in WIDE else [(shape, 3, 40), (shape, 200, 12)]
    assert_shards_equal_whole(2 if shape in WIDE else 3, "lsa", "threads", cases)


@pytest.mark.gpu
def test_lsa_processes():
    cases = [(DEFAULT, 5, 40), (SMALL, 5, 20), (SMALL, 900, 12), (WIDE[0], 2, 12)]
    assert_shards_equal_whole(2, "lsa", "processes", cases)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("transport", "ranks", "cases"),
    [
        ("gin", 2, [(DEFAULT, 200, 40), (SMALL, 200, 20)]),
        ("gin", 2, [(MODES[2], 9, 20)]),
        ("gin", 2, [(WIDE[0], 2, 20)]),
        ("mixed", 4, [(DEFAULT, 9, 40), (SMALL, 9, 20)]),
    ],
    ids=["default", "global", "wide", "mixed"],
)
def test_gin_with_many_streams_to_a_put(monkeypatch, transport, ranks, cases):
    monkeypatch.setenv("COLONNADE_GRID_CAP", "4")
    assert_shards_equal_whole(ranks, transport, "threads", cases)


def continue_from(link, device, shape, state, batch):
    engine = open_engine(shape, device, 1, link)
    engine.load(0, state)
    engine.run(batch)
    return engine.export(0)


@pytest.mark.parametrize(
    ("device", "transport"), [("cpu", "cpu"), pytest.param("cuda", "lsa", marks=pytest.mark.gpu)]
)
def test_a_whole_model_continues_on_shards(device, transport):
    shape = SHAPES["threshold"]
    whole, batch = (
        open_engine(shape, "cpu", 1),
        batch_of({0: pack(wandering_patterns(shape, 30, 0), shape)}),
    )
    whole.clear(0, 5)
    whole.run(batch)
    arguments = (device, shape, whole.export(0), batch)
    parts = run_ranks(continue_from, 3, transport, args=arguments, patience=60)
    whole.run(batch)
    assert_same_state(ModelState.join(parts), whole.export(0))


def run_without_rank_one(link, shape):
    engine = open_engine(shape, "cuda", 300, link)
    if link.rank == 1:
        link.gate()
        time.sleep(3600)
    rows = pack(wandering_patterns(shape, 50, 0), shape)
    with pytest.raises(ExchangeError) as caught:
        engine.run(batch_of(dict.fromkeys(range(300), rows)))
    return caught.value.ranks


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("shape", "team"),
    [(DEFAULT, "block"), (SMALL, "warp"), (MODES[1], "auto"), (WIDE[0], "auto")],
    ids=["default", "small", "global", "wide"],
)
def test_the_kernel_returns_and_names_a_frozen_rank(monkeypatch, shape, team):
    monkeypatch.setenv("COLONNADE_TEAM", team)
    named, _ = run_ranks(
        run_without_rank_one, 2, "lsa", "processes", (shape,), patience=1, lost=[1]
    )
    assert list(named) == [1]
