"""Tracking only the points near trouble gives the pages of tracking all, with a steady clock."""

import numpy as np
import pytest

from colonnade.service.alerting.rules import Rules
from colonnade.service.alerting.windows import MaintenanceWindow
from colonnade.service.backtest import thinning
from colonnade.service.backtest.paging import Circumstances, Paging
from colonnade.service.backtest.periods import Arrival, Part, in_periods
from colonnade.service.backtest.run import Backtest, Fleet
from colonnade.service.live.ids import Ids, IdTable
from colonnade.service.types.settings import Settings

MINUTE, MINUTES, STREAMS = 60_000_000, 500, 12
BEGIN = 29_000_000 * MINUTE
RULES = Rules.parse(
    {
        "notify": [
            {"webhook": "http://a.invalid"},
            {"webhook": "http://b.invalid", "per": "group"},
            {"alertmanager": "http://c.invalid", "per": "group", "min_severity": "critical"},
        ],
        "group_wait": "90s",
        "rules": [
            {"match": '{job="0"}', "resolve_after": "2m", "settings": {"hold_off": 0}},
            {"match": '{job="1"}', "silence_after": "150s", "settings": {"hold_off": "3m"}},
            {"match": '{job="2"}', "peers_across": ["pod"], "settings": {"sensitivity": 0.3}},
            {"match": '{pod="0"}', "settings": {"mute": True}},
        ],
    }
)


class Troubled(Fleet):
    """Jumps of many sizes, gaps and missing values, which overlap by chance."""

    circumstances = Circumstances(
        [MaintenanceWindow(1, BEGIN + 200 * MINUTE, BEGIN + 220 * MINUTE, every="100m")]
    )

    def __init__(self, seed, minutes_at_once):
        random, self.table, self._step = np.random.default_rng(seed), IdTable(), minutes_at_once
        ids = [f'a{{job="{n % 3}",pod="{n}"}}' for n in range(STREAMS)]
        self.table.add(Ids.of(ids))
        self._settings = [Settings.parse(RULES.policy(each).settings) for each in ids]
        values, is_sent = (
            random.normal(100, 1, (STREAMS, MINUTES)),
            np.ones((STREAMS, MINUTES), bool),
        )
        for _ in range(90):
            first, length = random.integers(110, MINUTES), random.choice([1, 2, 3, 12, 25])
            where = random.integers(STREAMS), slice(first, first + length)
            values[where] += random.choice([6, 30, 30, 300, 3000, np.nan, 0])
            is_sent[where] &= random.random() > 0.25
        streams, minutes = is_sent.nonzero()
        columns = BEGIN + minutes * MINUTE, values[is_sent], np.zeros(len(minutes), bool)
        self._part = Part(streams.astype(np.int32) + 1, *columns)

    def periods(self, points, threads):
        ends = BEGIN + MINUTE * np.append(np.arange(0, MINUTES, self._step), MINUTES)
        arrivals = (Arrival([self._part] * (end == BEGIN), end, 1) for end in ends.tolist())
        return in_periods(arrivals, points, threads)

    def settings_of(self, handle):
        return self._settings[handle - 1]


def pages(fleet):
    run = Backtest(fleet, RULES, 0, "cpu", lambda *_: None).run()
    return sorted((one.time, one.receivers, one.status, one.cause) for one in run.pages)


@pytest.mark.parametrize(("seed", "minutes_at_once"), [(3, MINUTES), (1, 3)])
def test_thinning_changes_no_page(monkeypatch, seed, minutes_at_once):
    thinned = pages(Troubled(seed, minutes_at_once))

    def keep_all(*arguments):
        arguments[-1][:] = thinning.KEPT | thinning.URGENT | thinning.BEFORE_GAP

    def tick_steadily(self, times, roles):
        self._ticks = self._ticks or list(range(BEGIN, BEGIN + MINUTES * MINUTE, MINUTE // 2))

    monkeypatch.setattr(thinning, "_mark", keep_all)
    monkeypatch.setattr(Paging, "_plan_ticks", tick_steadily)
    assert thinned == pages(Troubled(seed, MINUTES)) and len(thinned) > 50
