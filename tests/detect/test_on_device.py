"""Encoding and judging on a GPU give the host's bits, in results and in state."""

import shutil
import subprocess

import numpy as np
import pytest

from colonnade.kernels.devices import open_engine
from colonnade.kernels.engine import DeviceError
from colonnade.kernels.presets import PRESETS
from colonnade.service.detect.device import batches, ptx
from colonnade.service.detect.pool import StreamPool
from colonnade.service.types.points import NO_TIME, Points
from colonnade.service.types.settings import Settings
from support.host_card import HostBuffer, pretend_to_be_a_gpu

SETTINGS = [
    {},
    {"time_zone": "Europe/Paris", "seed": 9, "min_duration": 2},
    {"known_range": (-5, 40), "min_change": "5%", "direction": "up"},
    {"learning": False},
]


def table(rows, streams):
    """Cycles, counters and constants, with spikes, shifts, gaps, missing times and extremes."""
    random, row = np.random.default_rng(1), np.arange(rows)[:, None]
    values = 10 * np.sin(row / random.uniform(2, 60, streams)) + random.normal(size=(rows, streams))
    values += 30 * (random.random(values.shape) < 0.004) + 20 * (row > random.integers(rows))
    values[:, 1::7] = np.cumsum(np.abs(values[:, 1::7]), 0)
    values[:, 2::7] = np.round(values[:, 2::7] / 25)
    values *= random.choice([1, 1, 1e-200, 1e-9, 1e9, 1e200], streams)
    values[random.random(values.shape) < 0.02] = np.nan
    values[:, 3], values[5] = np.nan, np.inf
    gaps = random.choice([15, 300, 3600], streams) * np.where(row % 700 == 699, 90, 1)
    times = (1_710_000_000 + np.cumsum(gaps, 0)) * 1_000_000
    times[:, 4::11] = NO_TIME
    return times, values


def outcome(device, rows, streams):
    """Of a table in order, then batches of unlike lengths in scattered slots."""
    pool, slots = StreamPool(open_engine(PRESETS["compact"], device, streams)), np.arange(streams)
    for slot in slots[::-1].tolist():
        pool.open(slot, Settings.parse(SETTINGS[slot % len(SETTINGS)]))
    times, values = table(rows, streams)
    first = pool.score_table(slots.astype(np.int32), times[:-200], values[:-200])
    scattered = np.random.default_rng(2).permutation(streams)[2:].astype(np.int32)
    kept = np.arange(200) < 100 + scattered[:, None] % 100
    columns = (array[-200:, scattered].T[kept] for array in (times, values))
    second = pool.score(Points(scattered, np.cumsum([0, *kept.sum(1)]), *columns))
    assert first.is_anomaly.any()
    found = {f"{n} {k}": v for n, each in enumerate((first, second)) for k, v in vars(each).items()}
    states = {f"state {s}": pool.export(s).state.stream.view("f8") for s in slots[:200].tolist()}
    return {name: array for name, array in (found | states).items() if array is not None}


def assert_same_bits(actual, expected):
    for name, array in expected.items():
        wrong = np.argwhere(
            actual[name].view(f"u{array.itemsize}") != array.view(f"u{array.itemsize}")
        )
        at = tuple(wrong[0]) if len(wrong) else None
        assert not at, f"{len(wrong)} of {name}: {at} is {actual[name][at]}, not {array[at]}"


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(batches, "STREAMS_A_CORE", 0)
    monkeypatch.setattr(batches, "CHUNK_POINTS", 2000)


def test_the_loop_equals_the_host_and_assembles(monkeypatch, small_chunks, tmp_path):
    expected = outcome("cpu", 1500, 12)
    card = pretend_to_be_a_gpu(monkeypatch)
    assert_same_bits(outcome("cpu", 1500, 12), expected)
    assert len(card.launched) == 3
    for function, types in card.launched.items():
        (tmp_path / "kernel.ptx").write_text(ptx.load_ptx(function, types))
        if shutil.which("ptxas"):
            subprocess.run(["ptxas", "-O1", "-arch=sm_90", "kernel.ptx"], cwd=tmp_path, check=True)


@pytest.mark.gpu
@pytest.mark.parametrize(("rows", "streams", "chunk"), [(6000, 40, 20_000), (900, 3000, 600_000)])
def test_a_gpu_equals_the_host(monkeypatch, small_chunks, rows, streams, chunk):
    monkeypatch.setattr(batches, "CHUNK_POINTS", chunk)
    calls, run = [], batches.run
    monkeypatch.setattr(batches, "run", lambda *arguments: calls.append(run(*arguments)))
    assert_same_bits(outcome("cuda", rows, streams), outcome("cpu", rows, streams))
    assert len(calls) == 2


def test_parameters_are_laid_out_as_numba_passes_arrays():
    array = HostBuffer(np.zeros((5, 3), np.uint32))
    array.address = 64
    assert ptx.parameters(9, 2, (array, 7)) == (9, 2, 0, 0, 15, 4, 64, 5, 3, 12, 4, 7)


def test_code_that_would_round_otherwise_is_refused():
    def wrap(thread, numbers):
        numbers[thread] = numbers[thread] % 0.3

    with pytest.raises(DeviceError, match="cannot run exactly"):
        ptx.compile_ptx(wrap, ptx.signature((HostBuffer(np.zeros(1)),)))


def test_only_batches_of_many_long_streams_go_to_the_device(monkeypatch):
    engine = open_engine(PRESETS["compact"], "cpu", 1)
    many = batches.STREAMS_A_CORE * batches.core_count()

    def suits(lengths):
        offsets = np.cumsum([0, *lengths])
        rows = np.zeros(offsets[-1])
        return batches.suits_points(engine, Points(np.zeros(len(lengths)), offsets, rows, rows))

    assert not suits([100] * many)
    pretend_to_be_a_gpu(monkeypatch)
    assert suits([100] * many)
    assert not any(map(suits, ([], [1] * many, [100] * (many - 1), [100] * many + [1000])))
    monkeypatch.setattr(engine, "spare_bytes", lambda: 1 << 30)
    assert not suits([100] * many)
