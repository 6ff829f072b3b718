"""Points that never came are no evidence against a stream, nor is a part of a job's run."""

import numpy as np
import pytest

from colonnade import Detector

ROWS = np.arange(3000)


@pytest.mark.parametrize("lost", [range(2400, 2401), range(2390, 2402), range(2200, 2790)])
def test_a_job_whose_run_fell_in_a_gap_is_not_missed(lost):
    values = np.random.default_rng(0).normal(10, 0.5, len(ROWS)) + 40 * (ROWS % 60 == 0)
    values[2940] = 10
    rows = np.delete(ROWS, lost)
    result = Detector(device="cpu").score(values[rows], 60 * rows)
    [alert] = rows[result.is_anomaly & (rows > 2000)]
    assert 2940 < alert < 2950


@pytest.mark.parametrize("first", [0.15, 0.85])
def test_a_job_may_begin_and_end_within_a_points_interval(first):
    times = 60 * np.arange(12 * 1440)
    runs = np.convolve((times - 7200) % 86400 < 600, [first, 1 - first])[:-1]
    values = np.random.default_rng(0).normal(800, 11, len(times)) + 570 * runs
    values[-1440 + 120 : -1440 + 180] = 800 + 1500
    alerts = Detector(device="cpu").score(values, times).is_anomaly
    assert np.flatnonzero(alerts[5 * 1440 :]).tolist() == [6 * 1440 + 120]
