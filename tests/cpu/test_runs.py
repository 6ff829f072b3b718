"""Threads that take runs in compiled code cover each stream once."""

import numba
import numpy as np
import pytest

from colonnade.kernels import threads
from colonnade.kernels.runs import share_runs, take_run


@numba.njit(nogil=True)
def visit(visits, runs):
    begin, end = take_run(runs)
    while begin < end:
        visits[begin:end] += 1
        begin, end = take_run(runs)


@pytest.mark.parametrize("cores", [1, 3, 16])
@pytest.mark.parametrize("streams", [0, 1, 7, 5000])
def test_each_stream_is_visited_once(monkeypatch, cores, streams):
    monkeypatch.setattr(threads, "core_count", lambda: cores)
    lengths = np.random.default_rng(0).choice([0, 1, 900], streams)
    visits = np.zeros(streams, np.int64)
    share_runs(lambda runs: visit(visits, runs), np.cumsum([0, *lengths]), 10)
    assert visits.tolist() == [1] * streams
