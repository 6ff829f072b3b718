import os
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
from llvmlite.binding import get_host_cpu_features

from colonnade.kernels.jit import jit
from colonnade.service.detect.recall.batch import forget_runs, search_runs
from colonnade.service.detect.recall.memory import FOUND, LAG, RECALL
from colonnade.service.detect.recall.score import SHAPE_SCORE, learn, measure, note_trouble
from support.recall_reference import ReferenceRecall
from support.recall_streams import Stream, beats, varied_stream


def run(stream, step=LAG, memory=None):
    memory = np.zeros(1, RECALL) if memory is None else memory
    found = np.zeros(len(stream.values), FOUND)
    for first in range(0, len(found), step):
        values, is_joined, is_trouble = (column[first : first + step] for column in stream)
        offsets = np.array([0, len(values)])
        search_runs(memory, offsets, values, is_joined, found[first : first + step])
        forget_runs(memory, offsets, is_trouble)
    return found


def plain(values):
    return Stream(values, np.ones(len(values), bool), np.zeros(len(values), bool))


@jit
def _score(states, found, is_trouble, columns):
    state = states[0]
    for point in range(len(found)):
        score = measure(state, found[point])
        columns[point] = score, state.surprise, state.lasting_surprise, state.ago
        if is_trouble[point]:
            note_trouble(state)
        else:
            learn(state)


def judge(stream):
    columns = np.zeros((len(stream.values), 4))
    _score(np.zeros(1, SHAPE_SCORE), run(stream), stream.is_trouble, columns)
    return np.rec.fromarrays(columns.T, names="score, surprise, lasting_surprise, ago")


def with_odd_beat(values, at):
    """Its tall part is turned over."""
    values[at : at + 30] *= -1
    return values


@pytest.mark.parametrize(("seed", "points"), [(0, 11_000), (1, 2500), (2, 2500)])
def test_it_equals_the_reference(seed, points):
    stream, reference, wanted = varied_stream(seed, points), ReferenceRecall(), []
    for value, is_joined, is_trouble in zip(*stream, strict=True):
        wanted.append(reference.search(value, is_joined))
        if is_trouble:
            reference.forget(0)
    found = run(stream)
    got = np.stack([found[name] for name in ("ago", "distance", "size", "unit")], axis=2)
    assert found["distance"].any(axis=0).all()
    np.testing.assert_array_equal(got, wanted)


def test_results_do_not_depend_on_how_late_trouble_is_reported():
    stream = varied_stream(4, 6000)
    memories = np.zeros((3, 1), RECALL)
    results = [run(stream, *each).tobytes() for each in zip((1, 37, LAG), memories, strict=True)]
    assert len(set(results)) == len({memory.tobytes() for memory in memories}) == 1


@pytest.mark.parametrize(
    "change",
    [
        lambda values: values,
        lambda values: values * 1e100,
        lambda values: values * 1e-200,
        lambda values: values + 1e9,
        lambda values: values + 0.01 * np.arange(len(values)),
        lambda values: np.where(np.isin(np.arange(len(values)), [3, 40, 310]), 1e100, values),
        lambda values: np.where(np.arange(len(values)) < 3000, 0.0, values),
        lambda values: np.where(np.arange(len(values)) < 1500, 1e-6, 1) * values,
    ],
    ids=["plain", "huge", "tiny", "offset", "trend", "wild start", "flat start", "quiet start"],
)
def test_an_odd_beat_stands_out(change):
    judged = judge(plain(change(with_odd_beat(beats(10_000), 9000))))
    assert judged.score[9000:9150].max() > max(8, 2 * judged.score[7000:9000].max())
    assert judged.surprise[7000:9000].max() < 1 < judged.surprise[9000:9030].max()


@pytest.mark.parametrize("day", [0, 24, 288])
@pytest.mark.parametrize("degrees_of_freedom", [3, 100])
def test_noise_and_daily_cycles_are_no_surprise(day, degrees_of_freedom):
    """Unless an outlier is larger than the cycle itself."""
    noise = np.random.default_rng(day).standard_t(degrees_of_freedom, 30_000).clip(-40, 40)
    cycle = 30 * np.sin(2 * np.pi * np.arange(len(noise)) / day) if day else 0
    assert judge(plain(cycle + noise)).surprise.max() < 1


def test_trouble_that_has_passed_is_no_odd_shape():
    stream = plain(with_odd_beat(with_odd_beat(beats(6000), 4050), 5250))
    stream.is_trouble[4050:4080] = True
    judged = judge(stream)
    assert judged.lasting_surprise[4080:4150].min() > 1 > judged.surprise[4080:5250].max()
    assert judged.surprise[5250:5280].max() > 1


def test_it_says_when_the_stream_last_looked_like_this():
    values = beats(4000)
    values[1500:1700] = values[3000:3200] = np.random.default_rng(0).random(200)
    assert run(plain(values))["ago"][3199, :2].tolist() == [1500, 1500]
    assert (judge(plain(beats(3000))).ago[2000:] % 75 == 0).mean() > 0.5


def test_trouble_is_not_remembered():
    stream = plain(with_odd_beat(with_odd_beat(beats(6000), 4050), 4950))
    remembered = run(stream)["distance"][4950:5100].max(axis=0)
    stream.is_trouble[4050:4125] = True
    assert (run(stream)["distance"][4950:5100].max(axis=0) > 2 * remembered).all()


@pytest.mark.parametrize("share", [1, 0.5])
def test_long_trouble_leaves_the_healthy_memory(share):
    stream, random = plain(beats(36_000)), np.random.default_rng(0)
    stream.values[3000:33_000] = random.normal(size=30_000) * 1e6
    stream.is_trouble[3000:33_000] = random.random(30_000) < share
    stream.is_trouble[[3000, 32_999]] = True
    found = run(stream)
    assert found["ago"][33_050, 0] > 30_000
    assert (found["distance"][33_200] < 2 * found["distance"][2000:3000].max(axis=0)).all()


def test_gaps_are_no_anomaly():
    is_kept = np.ones(12_000, bool)
    for at, length in [(4000, 1), (5003, 20), (7010, 1000), (9000, 2), (9010, 37)]:
        is_kept[at : at + length] = False
    stream = plain(beats(12_000)[is_kept])
    stream.is_joined[1:] = np.diff(np.flatnonzero(is_kept)) == 1
    assert judge(stream).score[2000:].max() < 5


def test_a_flat_stream_scores_nothing():
    jitter = np.random.default_rng(0).choice([0.3, 0.1 + 0.2], 3000)
    assert not judge(plain(jitter)).score.any()


def test_any_bytes_are_a_safe_memory():
    random = np.random.default_rng(0)
    for seed in range(20):
        raw = random.integers(0, 256, 3 * RECALL.itemsize, np.uint8)
        memories = raw.copy().view(RECALL)
        run(varied_stream(seed, 1000), memory=memories[1:2])
        assert memories[::2].tobytes() == raw.view(RECALL)[::2].tobytes()


def checksum():
    return zlib.crc32(run(varied_stream(0, 11_000)).tobytes())


@pytest.mark.parametrize(("feature", "newer"), [("sse2", "avx2"), ("avx2", "avx512bw")])
def test_an_older_instruction_set_gives_the_same_bits(feature, newer):
    if not get_host_cpu_features().get(newer):
        pytest.skip(f"needs a processor with {newer}")
    environment = os.environ | {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": f"+{feature}",
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[1]), *sys.path]),
    }
    assert int(subprocess.check_output([sys.executable, __file__], env=environment)) == checksum()


if __name__ == "__main__":
    print(checksum())
