"""An odd beat opens a `shape` incident, which says when the stream last looked most like it."""

import numpy as np
import pytest

from colonnade.service.alerting.incidents import format_time
from colonnade.service.query.resemblance import last_alike
from colonnade.service.store.rows import Rows
from colonnade.service.types.points import Fields, Status
from support.fleet import incidents, post, times_until
from support.recall_streams import beats
from support.server import eventually, serving


class Stored:
    def __init__(self, values, names=None):
        fields = names and Fields.from_matrix(names, np.stack([values[::-1], values], axis=1))
        self.rows = Rows.unscored(np.arange(len(values)), values, fields)
        self.rows.records["position"] = np.arange(len(values))

    def between(self, keys, firsts, stops):
        return self.rows.run(firsts[0], stops[0])

    def last_alike(self, position, field=None):
        return last_alike(self, self.rows.records[position], field)


@pytest.mark.parametrize("names", [None, ("other", "own")])
def test_the_nearest_stretch_is_found_at_any_level(names):
    values = np.random.default_rng(0).normal(size=3000)
    values[2500:2700] = values[1000:1200] + 1e6
    values[[10, 1500]], values[1700] = np.nan, 1.7e308
    assert Stored(values, names).last_alike(2699, names and "own") == 1199


def test_only_scored_points_count_and_a_short_history_has_none():
    stored = Stored(np.arange(1000.0) % 50)
    assert (stored.last_alike(999), stored.last_alike(200)) == (849, None)
    stored.rows.records["status"][700:850] = Status.OUT_OF_ORDER
    assert stored.last_alike(999) == 699


def test_an_odd_beat_is_told_with_the_beat_most_like_it(tmp_path):
    values, times = beats(4500), times_until(4500, step=1)
    values[4050:4125] = np.roll(values[4050:4125], 12)
    with serving(tmp_path) as http:
        post(http, "pulse", times, values)
        incident = eventually(lambda: incidents(http))[0]
    moments = [format_time(int(time) * 10**6) for time in times]
    start, alike = moments.index(incident["started"]), moments.index(incident["last_alike"])
    assert incident["reason"] == "shape" and 4050 <= start < 4150
    assert (start - alike + 2) % 75 <= 4
    assert f"it last looked most like this at {incident['last_alike']}" in incident["summary"]
