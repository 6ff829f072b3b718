"""Encoding and judging on a GPU give the host's bits, in results and in state."""

import shutil
import subprocess

import numpy as np
import pytest

from colonnade.kernels.devices import open_engine
from colonnade.kernels.engine import DeviceError
from colonnade.kernels.presets import PRESETS
from colonnade.service.detect.device import batches, ptx, scoring
from colonnade.service.types.points import Points
from support.host_card import HostBuffer, pretend_to_be_a_gpu
from support.varied_streams import assert_same_bits, outcome_on


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(batches, "STREAMS_A_CORE", 0)
    monkeypatch.setattr(batches, "CHUNK_POINTS", 2000)


def test_the_loop_equals_the_host_and_assembles(monkeypatch, small_chunks, tmp_path):
    expected = outcome_on("cpu", 1500, 12)
    card = pretend_to_be_a_gpu(monkeypatch)
    monkeypatch.setattr(scoring, "IN_PLACE_STREAMS", 0)  # A worker's tests judge in place.
    assert_same_bits(outcome_on("cpu", 1500, 12), expected)
    assert len(card.launched) == 5
    for function, types in card.launched.items():
        (tmp_path / "kernel.ptx").write_text(ptx.load_ptx(function, types))
        if shutil.which("ptxas"):
            subprocess.run(["ptxas", "-O0", "-arch=sm_90", "kernel.ptx"], cwd=tmp_path, check=True)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("rows", "streams", "chunk"), [(900, 15, 4000), (6000, 40, 20_000), (900, 3000, 600_000)]
)
def test_a_gpu_equals_the_host(monkeypatch, small_chunks, rows, streams, chunk):
    monkeypatch.setattr(batches, "CHUNK_POINTS", chunk)
    monkeypatch.setattr(scoring, "IN_PLACE_STREAMS", streams - 1)  # The second batch has fewer.
    calls, run = [], batches.run
    monkeypatch.setattr(batches, "run", lambda *arguments: calls.append(run(*arguments)))
    assert_same_bits(outcome_on("cuda", rows, streams), outcome_on("cpu", rows, streams))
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
    engine = open_engine(PRESETS["small"], "cpu", 1)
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
