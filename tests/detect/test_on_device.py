"""A GPU and a sharded group give the bits of one host, in results and in state."""

import re
import shutil
import subprocess
from functools import partial, partialmethod
from types import SimpleNamespace

import numpy as np
import pytest

from colonnade.kernels.devices import open_engine
from colonnade.kernels.engine import DeviceError
from colonnade.kernels.presets import PRESETS
from colonnade.service.detect import plain_steps
from colonnade.service.detect.device import ptx
from colonnade.service.detect.device.host import Host
from colonnade.service.detect.device.tiles import tiled_shape
from colonnade.service.detect.field import Field
from colonnade.service.detect.pool import StreamPool
from colonnade.service.types.settings import Settings
from support.ranks import run_ranks
from support.varied_streams import (
    assert_same_bits,
    joined_outcome,
    live_through,
    mixed_points,
    plain_outcome,
)

STREAMS = 11


@pytest.fixture(scope="module")
def expected():
    outcome = joined_outcome([live_through(None, "cpu", STREAMS)])
    assert outcome["is_anomaly"].any() and outcome["contributions"].any()
    return outcome


def test_streams_of_fields_give_together_what_they_give_alone(expected):
    assert_same_bits(joined_outcome([live_through(None, "cpu", STREAMS, False)]), expected)


@pytest.mark.parametrize(
    ("transport", "ranks"),
    [("cpu", 2), *(pytest.param("lsa", ranks, marks=pytest.mark.gpu) for ranks in (2, 3))],
)
def test_each_stream_is_judged_on_its_home_rank(expected, transport, ranks):
    arguments = "cpu" if transport == "cpu" else "cuda", STREAMS
    by_rank = run_ranks(live_through, ranks, transport, args=arguments, patience=60, timeout=280)
    assert_same_bits(joined_outcome(by_rank), expected)
    for rank, (_, snapshots) in enumerate(by_rank):
        held = [len(snapshot.state.stream) for snapshot in snapshots[::-1]]
        assert held == [slot % ranks == rank for slot in range(STREAMS)]


@pytest.mark.gpu
def test_a_gpu_equals_the_host_for_streams_of_all_kinds(expected):
    assert_same_bits(joined_outcome([live_through(None, "cuda", STREAMS)]), expected)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("rows", "streams", "chunk", "in_place"),
    [(900, 15, 4000, 4096), (6000, 40, 20_000, 0), (900, 3000, 600_000, 0)],
)
def test_a_gpu_equals_the_host_for_tables(monkeypatch, rows, streams, chunk, in_place):
    from colonnade.service.detect.device import card

    monkeypatch.setattr(card, "CHUNK_POINTS", chunk)
    monkeypatch.setattr(card, "IN_PLACE_STREAMS", in_place)
    assert_same_bits(plain_outcome("cuda", rows, streams), plain_outcome("cpu", rows, streams))


@pytest.mark.gpu
def test_state_stays_on_the_card(monkeypatch):
    from colonnade.kernels.gpu.rows import DeviceRows

    pool = StreamPool(open_engine(PRESETS["small"], "cuda", 20), 5)
    pool.open_many(np.arange(5), Settings())
    pool.score(mixed_points([3, 4], 0, [2, 2]))
    for owner, name in ((DeviceRows, "read"), (DeviceRows, "write"), (Host, "launch")):
        monkeypatch.delattr(owner, name)
    assert np.isfinite(pool.score(mixed_points([3, 4], 2, [1, 1])).anomaly_score).all()


def on_a_card(argument):
    if isinstance(argument, np.ndarray):
        return SimpleNamespace(address=0, shape=argument.shape, dtype=argument.dtype)
    return tuple(map(on_a_card, argument)) if isinstance(argument, tuple) else argument


@pytest.mark.long
@pytest.mark.timeout(900)  # It builds the three judges.
def test_the_steps_compile_for_a_gpu(monkeypatch, tmp_path):
    launched = {}

    def note(method, host, kernel, threads, *arguments):
        launched[kernel.on_gpu] = arguments
        method(host, kernel, threads, *arguments)

    for name in ("launch", "judge"):
        monkeypatch.setattr(Host, name, partialmethod(partial(note, getattr(Host, name))))
    pool = StreamPool(open_engine(PRESETS["small"], "cpu", 20), 5)
    pool.open_many(np.arange(5), Settings())
    pool.score(mixed_points([3, 4], 0, [2, 2]))
    assert len(launched) == 4
    judged, tiles = launched[plain_steps.JUDGE.on_gpu], np.zeros(tiled_shape(Field.dtype, 1), int)
    launched[plain_steps.judge_tiled] = *judged, tiles
    launched[plain_steps.copy_tiles] = judged[0], judged[2].records, tiles, 0
    for function, arguments in launched.items():
        (tmp_path / "kernel.ptx").write_text(code := ptx.load_ptx(function, ptx.type_of(arguments)))
        assert "barrier.sync" in code or function in (
            plain_steps.ENCODE.on_gpu,
            plain_steps.copy_tiles,
        )
        declared = re.findall(rf"\.param .*{ptx.ENTRY}_param_", code.partition("{\n")[0])
        assert len(declared) == 2 + len(ptx.parameters(on_a_card(arguments)))
        if shutil.which("ptxas"):
            subprocess.run(["ptxas", "-O0", "-arch=sm_90", "kernel.ptx"], cwd=tmp_path, check=True)


def test_parameters_are_laid_out_as_numba_passes_arrays():
    array = SimpleNamespace(address=64, shape=(2, 5, 3), dtype=np.dtype(np.uint32))
    assert ptx.parameters(((array, 7), 8)) == [0, 0, 30, 4, 64, 2, 5, 3, 60, 12, 4, 7, 8]


def test_code_that_would_round_otherwise_is_refused():
    def wrap(thread, numbers):
        numbers[thread] = numbers[thread] % 0.3

    with pytest.raises(DeviceError, match="cannot run exactly"):
        ptx.compile_ptx(wrap, ptx.type_of((np.zeros(1),)))
