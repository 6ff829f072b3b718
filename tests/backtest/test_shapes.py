"""A page about an odd shape says when the stream last looked most like it, as a server's does."""

import numpy as np
import pytest

from colonnade.service.alerting.rules import Rules
from colonnade.service.backtest import server
from colonnade.service.backtest.periods import Arrival, in_periods
from colonnade.service.backtest.run import Backtest
from colonnade.service.store.history import EARLIEST, Window
from colonnade.service.types import clock
from support.fleet import incidents, times_until
from support.recall_streams import beats
from support.server import serving


@pytest.mark.parametrize(("per", "is_cut"), [("incident", False), ("group", True)])
def test_the_time_is_the_servers(tmp_path, per, is_cut):
    values, times = beats(4500), times_until(4500, step=1).tolist()
    values[4050:4125] = np.roll(values[4050:4125], 12)
    sent = {"calm": beats(4500).tolist(), "pulse": values.tolist()}
    sent["named"] = [{"pulse": value} for value in sent["pulse"]]
    notify = [{"webhook": "http://a.invalid", "per": per}]
    rules = Rules.parse({"notify": notify, "rules": [{"group_by": ["__name__"]}]})
    with serving(tmp_path) as http:
        for stream, own in sent.items():
            body = {"stream": [stream] * len(own), "timestamp": times, "value": own}
            http.post("/v1/points", json=body).raise_for_status()
        wanted = {one["stream"]: one["last_alike"] for one in incidents(http)}
        core, alerter = http.app.state.core, http.app.state.alerter
        http.portal.call(core.store.compact, core.registry.checkpoint, clock.now())
        history = core.store.history()
        fleet = http.portal.call(server._fleet, core, alerter, history, rules, {}, Window())
        read = fleet.history._arrivals

        def in_short_periods(_, threads, places=slice(None)):
            parts = [p for one in read(fleet.history.keys[places], 1, threads) for p in one.parts]
            ends = [time * clock.SECOND for time in (*times[::700], times[-1] + 1)]
            return in_periods([Arrival(parts * (e == ends[0]), e, 1) for e in ends], 0, threads)

        if is_cut:
            fleet.history.periods = in_short_periods
        pages = Backtest(fleet, rules, EARLIEST, "cpu", lambda *_: None).run().pages
    assert {page.streams[0] for page in pages} == set(wanted) == {"pulse", "named"}
    for page in pages:
        assert f"last looked most like this at {wanted[page.streams[0]]}" in page.cause
