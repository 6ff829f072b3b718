"""Background work gives way to writes."""

import pytest

from colonnade.service.live import follower, pacer
from support.fleet import faulty, incidents, post, times_until
from support.server import eventually, serving


def note_waits(own, monkeypatch):
    """The seconds of each wait that would have blocked."""
    waits, event = [], own._may_run
    monkeypatch.setattr(event, "wait", lambda seconds: event.is_set() or waits.append(seconds))
    return waits


def test_it_waits_in_proportion_to_its_work_and_only_for_writes(monkeypatch):
    spent, own = [], pacer.Pacer(lambda: False)
    for name in ("thread_time", "monotonic"):
        monkeypatch.setattr(pacer, name, lambda: sum(spent))
    waits = note_waits(own, monkeypatch)
    with own.writing():
        with own.writing():
            spent.extend(own.paced([0.0004, 0.0016]))
        with own.hurrying():
            spent.extend(own.paced([0.005]))
        spent.extend(own.paced([0.003, 1.0]))
    spent.extend(own.paced([0.002]))
    assert waits == pytest.approx([0.038, 0.057, 0.1])


@pytest.mark.parametrize("limit", [None, "_MOST_LAG_SECONDS", "_MOST_LAG_POINTS"])
def test_tracking_gives_way_until_it_is_far_behind(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(pacer, "_SLICE_SECONDS", 0)
    if limit:
        monkeypatch.setattr(follower, limit, -1)
    with serving(tmp_path) as http:
        core = http.app.state.core
        waits = note_waits(core.follower.pacer, monkeypatch)
        with core.writing():
            post(http, "a", times_until(400), faulty(400))
            eventually(lambda: not core.follower.waiting_points)
        assert bool(waits) == (limit is None)
        assert incidents(http)


def test_a_caller_that_waits_for_tracking_hurries_it(tmp_path):
    with serving(tmp_path) as http:
        core = http.app.state.core
        commit, may_run = core.follower.commit, core.follower.pacer._may_run
        with core.writing():
            assert http.portal.call(commit, lambda _: may_run.is_set())
            assert not http.portal.call(commit, lambda _: may_run.is_set(), False)
