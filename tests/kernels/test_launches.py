"""Every way to launch the fused kernel gives the CPU engine's results."""

from pathlib import Path

import numpy as np
import pytest

from colonnade.kernels.devices import open_engine
from colonnade.kernels.engine import DeviceError
from colonnade.kernels.gpu.build import fused_constants, load_module
from colonnade.kernels.gpu.plan import plan_grid
from colonnade.kernels.presets import PRESETS
from colonnade.kernels.shape import ModelShape, Shard
from support.models import (
    SHAPES,
    WARP_SHAPES,
    WIDE_SHAPES,
    assert_same,
    assert_same_outcome,
    assert_same_state,
    batch_of,
    exercise,
    pack,
    wandering_patterns,
)

pytestmark = pytest.mark.gpu


def assert_gpu_equals_cpu(shape, streams, longest):
    gpu, cpu = (open_engine(shape, device, streams) for device in ("cuda", "cpu"))
    assert_same_outcome([exercise(gpu, streams, longest)], exercise(cpu, streams, longest))
    return gpu


def use_input_loads(monkeypatch, loads):
    from colonnade.kernels.gpu.launch import current_card

    if loads == "tma" and current_card().architecture < 90:
        pytest.skip("TMA needs compute capability 9.0")
    monkeypatch.setenv("COLONNADE_INPUT_LOADS", loads)


@pytest.mark.parametrize("name", WARP_SHAPES)
def test_more_streams_than_warps(monkeypatch, name):
    monkeypatch.setenv("COLONNADE_TEAM", "warp")
    monkeypatch.setenv("COLONNADE_GRID_CAP", "1")
    gpu = assert_gpu_equals_cpu(WARP_SHAPES[name], streams=27, longest=45)
    (variant,) = gpu.launcher.limits
    assert variant.abreast


@pytest.mark.parametrize(
    ("team", "name"),
    [("warp", name) for name in ("small", "narrow-groups", "default", "dense")]
    + [("block", name) for name in ("small", "boosted-groups-of-32")],
)
def test_a_run_short_enough_for_a_sanitizer(monkeypatch, team, name):
    monkeypatch.setenv("COLONNADE_TEAM", team)
    monkeypatch.setenv("COLONNADE_GRID_CAP", "1")
    assert_gpu_equals_cpu((SHAPES | WARP_SHAPES)[name], streams=5, longest=15)


@pytest.mark.parametrize(
    ("preset", "streams"), [("small", 18_000), ("compact", 9000), ("default", 7000)]
)
def test_a_card_full_of_warps(preset, streams):
    gpu = assert_gpu_equals_cpu(PRESETS[preset], streams, longest=40)
    assert plan_grid(gpu.launcher.limits, streams).variant.abreast


@pytest.mark.parametrize("name", SHAPES)
def test_more_streams_than_blocks(monkeypatch, name):
    monkeypatch.setenv("COLONNADE_TEAM", "block")
    monkeypatch.setenv("COLONNADE_GRID_CAP", "3")
    gpu = assert_gpu_equals_cpu(SHAPES[name], streams=8, longest=60)
    assert set(gpu.launcher.limits.values()) == {3}


@pytest.mark.parametrize("loads", ["plain", "tma"])
@pytest.mark.parametrize(("preset", "streams"), [("default", 1200), ("classic", 140)])
def test_a_full_card(monkeypatch, loads, preset, streams):
    use_input_loads(monkeypatch, loads)
    assert_gpu_equals_cpu(PRESETS[preset], streams, longest=60)


@pytest.mark.parametrize("barrier", ["cooperative", "software"])
@pytest.mark.parametrize("name", [*WIDE_SHAPES, "preset"])
def test_a_wide_model_under_each_barrier(monkeypatch, barrier, name):
    monkeypatch.setenv("COLONNADE_GRID_BARRIER", barrier)
    gpu = assert_gpu_equals_cpu(WIDE_SHAPES.get(name, PRESETS["wide"]), streams=2, longest=12)
    (variant,) = gpu.launcher.limits
    assert variant.wide
    assert variant.cooperative == (barrier == "cooperative")


@pytest.mark.parametrize("input_bits", [128, 384, 8192])
@pytest.mark.parametrize("loads", ["plain", "tma"])
def test_input_rows_arrive_whole_with_ragged_last_tiles(monkeypatch, loads, input_bits):
    import cupy

    use_input_loads(monkeypatch, loads)
    shape, random = ModelShape(input_bits=input_bits), np.random.default_rng(0)
    lengths = [1, 7, 8, 9, 16, 17, 100, 3]
    rows = [random.integers(0, 2**32, (n, shape.input_words), np.uint32) for n in lengths]
    batch = batch_of(dict(enumerate(rows)))
    staged = open_engine(shape, "cuda", 1).launcher.stage(0, batch)
    assert staged.grid.variant.tiled_inputs == (loads == "tma")
    constants = fused_constants(shape, Shard(), staged.grid.variant)
    module = load_module(Path(__file__).with_name("copy_inputs.cu"), constants)
    copies = cupy.zeros(batch.inputs.shape, np.uint32)
    module.get_function("copy_inputs")((2,), (128,), (staged.tensor_map, staged.launch, copies))
    assert_same(copies.get(), batch.inputs, "inputs")


def test_memory_follows_the_slots_in_use_and_running_out_harms_no_model():
    shape = SHAPES["default"]
    engine = open_engine(shape, "cuda", 100_000)
    rows = pack(wandering_patterns(shape, 20, 0), shape)
    assert engine.models.taken_bytes == 0
    engine.run(batch_of({0: rows, 99: rows}))
    state, taken = engine.export(0), engine.models.taken_bytes
    with pytest.raises(DeviceError, match="no room for 100000 models"):
        engine.run(batch_of({99_999: rows}))
    engine.trim(1)
    assert engine.models.taken_bytes < taken / 2
    assert_same_state(engine.export(0), state)
    assert not engine.export(99).segment_counts.any()
