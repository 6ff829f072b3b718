"""Five weeks of results, bit for bit, so that no score changes by accident.

A release that means to change them raises `SCORER`, and records the digests that a failure prints.
"""

import hashlib

import numpy as np
import pytest

from colonnade import Detector

STEP, DAY = 300, 288
ROWS = np.arange(35 * DAY)
TIMES = 1_767_571_200 + STEP * ROWS  # From a Monday.


def noise(seed):
    """From integers alone, since NumPy's generators and sines differ between versions and hosts."""
    drawn = np.frombuffer(hashlib.shake_128(bytes([seed])).digest(4 * len(ROWS)), np.uint8)
    return (drawn.reshape(-1, 4).sum(axis=1) - 510.0) / 148


def traffic(seed=0):
    """Days and weekends, with a nightly job, a spike, an outage and a lasting change."""
    hour = ROWS % DAY / DAY
    values = 50 + 400 * hour * (1 - hour) * np.where(ROWS // DAY % 7 < 5, 1, 0.5) + 2 * noise(seed)
    values[ROWS % DAY == 30] += 80
    values[16 * DAY + 100] *= 2
    values[22 * DAY + 150 : 22 * DAY + 170] = 0
    values[29 * DAY + 140 :] *= 1.6
    return values


def counter():
    total = np.cumsum(traffic(1).round())
    return np.where(ROWS < 20 * DAY, total, total - total[20 * DAY - 1])


def waveform():
    values = abs(ROWS % 50 - 20.0) + noise(2) / 8
    values[9000:9025] = values[9000:9025][::-1]
    return values


def records():
    load, other = traffic(3), noise(4)
    states = np.where(ROWS == 8000, "failed", np.where(ROWS % 3, "busy", "idle"))
    return [
        {"load": load[row], "heat": 20 + load[row] / 10 + other[row] / 4, "state": str(states[row])}
        for row in ROWS
    ]


NUMBERS = "anomaly_score", "raw_score", "expected", "lower", "upper", "is_anomaly", "ongoing"
PINNED = {
    traffic: "bd5d90e9edd00dad",
    counter: "f22fbe084413e881",
    waveform: "6fa4f2e6f8217560",
    records: "1846b9729761d8f3",
}


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("make", PINNED, ids=lambda make: make.__name__)
def test_results_are_as_released(make, device):
    result = Detector(device=device).score(make(), None if make is waveform else TIMES)
    digest = hashlib.sha256(" ".join(result.reason).encode())
    for name in NUMBERS:
        digest.update(np.nan_to_num(getattr(result, name)).tobytes())
    assert result.is_anomaly[3 * 7 * DAY :].any()
    assert digest.hexdigest()[:16] == PINNED[make]
