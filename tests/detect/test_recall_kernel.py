"""Recall's CUDA kernel leaves the bytes that the CPU's code does."""

import shutil

import numpy as np
import pytest

from colonnade.kernels.gpu.compile_check import ARCHITECTURES, compiles
from colonnade.service.detect.recall import gpu
from colonnade.service.detect.recall.batch import forget_runs, search_runs
from colonnade.service.detect.recall.memory import FOUND, LAG, RECALL
from support.recall_streams import varied_stream


def search_on_gpu(memories, offsets, values, is_joined):
    """With each memory inside a larger record, as in a detector."""
    import cupy

    records = np.zeros(len(memories), [("before", "f8"), ("memory", RECALL), ("after", "f8", 2)])
    records["memory"], order = memories[::-1], np.arange(len(memories))[::-1].copy()
    firsts = np.arange(0, np.diff(offsets).max() + LAG, LAG)[:, None]
    bounds = np.minimum(offsets[:-1] + firsts, offsets[1:])
    arrays = records, order, bounds, values, is_joined, np.zeros(len(values), FOUND)
    on_device = [cupy.asarray(array.view(np.uint8)) for array in arrays]
    at, order_at, bounds_at, *by_point = (array.data.ptr for array in on_device)
    for row in range(bounds_at, bounds_at + bounds[:-1].nbytes, bounds.strides[0]):
        by_stream = order_at, row, row + bounds.strides[0]
        gpu.search_on_device(at + 8, records.itemsize, len(records), *by_stream, *by_point)
    records = on_device[0].get().view(records.dtype)
    assert not records["before"].any() and not records["after"].any()
    return records["memory"][::-1].copy(), on_device[-1].get().view(FOUND)


def compare(memories, streams, lengths):
    """Each row of `lengths` is a call, with so many points for each stream."""
    done = np.zeros(len(streams), int)
    for counts in lengths:
        parts = zip(streams, done, done + counts, strict=True)
        runs = [[column[first:end] for column in stream] for stream, first, end in parts]
        values, is_joined, is_trouble = map(np.concatenate, zip(*runs, strict=True))
        offsets, wanted = np.r_[0, np.cumsum(counts)], np.zeros(len(values), FOUND)
        got_memories, got = search_on_gpu(memories, offsets, values, is_joined)
        search_runs(memories, offsets, values, is_joined, wanted)
        for name in FOUND.names:
            np.testing.assert_array_equal(got[name], wanted[name], name)
        for name in RECALL.names:
            np.testing.assert_array_equal(got_memories[name], memories[name], name)
        forget_runs(memories, offsets, is_trouble)
        done += counts


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("streams", "calls"), [pytest.param(5, 12, id="sanitizer"), pytest.param(150, 160, id="long")]
)
def test_the_kernel_equals_the_cpu(streams, calls):
    random = np.random.default_rng(0)
    lengths = random.choice([0, 1, 2, 31, 32, 33, 100, LAG, LAG, 300], (calls, streams))
    each = [varied_stream(seed, total) for seed, total in enumerate(lengths.sum(axis=0))]
    compare(np.zeros(streams, RECALL), each, lengths)


@pytest.mark.gpu
@pytest.mark.parametrize("streams", [pytest.param(6, id="sanitizer"), 200])
def test_the_kernel_equals_the_cpu_from_any_bytes(streams):
    memories = np.random.default_rng(0).integers(0, 256, streams * RECALL.itemsize, np.uint8)
    each = [varied_stream(seed, 600) for seed in range(streams)]
    compare(memories.view(RECALL), each, np.full((3, streams), 200))


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_kernel_compiles(architecture, monkeypatch):
    monkeypatch.setattr("sys.argv", ["nvcc"])  # `compiles` passes further arguments on.
    assert compiles(("recall", gpu.source(), (f"-arch=sm_{architecture}",)))
