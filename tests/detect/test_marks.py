"""Trouble that is marked as expected stays quiet, and nothing else does."""

import numpy as np
import pytest

from colonnade.kernels.devices import open_engine
from colonnade.kernels.presets import PRESETS
from colonnade.service.detect.pool import StreamPool
from colonnade.service.detect.snapshot import Snapshot
from colonnade.service.types.points import Fields, Points
from colonnade.service.types.settings import Settings


class Stream:
    def __init__(self, *fields):
        self.pool, self.fields = StreamPool(open_engine(PRESETS["small"], "cpu", 2), 1), fields
        self.pool.open(0, Settings())
        self.rng, self.sent = np.random.default_rng(0), 0

    def fault(self, level, field=0):
        """Ten points at a level, amid a day of healthy ones. Gives their mark, if they alert."""
        values = self.rng.normal(100, 1, (300, max(len(self.fields), 1)))
        values[250:260, field] *= level / 100
        times = (1_772_409_600 + 300 * (self.sent + np.arange(300))) * 10**6
        fields = Fields.from_matrix(self.fields, values) if self.fields else None
        self.sent += 377  # So that the faults keep no schedule.
        points = Points(np.zeros(1, np.int32), np.array([0, 300]), times, values[:, 0], fields)
        scores = self.pool.score(points)
        assert scores.is_anomaly.any() == scores.ongoing.any()
        if scores.is_anomaly.any():
            name = self.fields[field] if self.fields else None
            peak = scores.anomaly_score.max()
            return int(scores.flags[250] & 3), int(scores.reason[250]), peak, level, name


@pytest.mark.parametrize(
    ("marked", "later", "alerts"),
    [(300, 310, False), (300, 650, True), (300, 30, True), (15, 14, False), (15, 0, True)],
)
def test_a_mark_silences_only_its_like(marked, later, alerts):
    stream = Stream()
    stream.fault(100)
    stream.pool.expect(0, *stream.fault(marked))
    stream.pool.load(0, Snapshot.from_bytes(stream.pool.export(0).to_bytes()))
    assert bool(stream.fault(later)) == alerts


def test_a_mark_is_of_one_field():
    stream = Stream("in", "out")
    stream.fault(100)
    stream.pool.expect(0, *stream.fault(300, field=0))
    assert not stream.fault(300, field=0) and stream.fault(300, field=1)


def test_a_mark_can_be_taken_back():
    stream = Stream()
    stream.fault(100)
    high, low = stream.fault(300), stream.fault(50)
    for change, mark in ("expect", high), ("expect", low), ("unexpect", high), ("unexpect", high):
        getattr(stream.pool, change)(0, *mark)
    assert stream.fault(300) and not stream.fault(50)
