"""Gives the pages about an unfamiliar shape the time at which the stream last looked most alike.

A server looks that up in its history. A backtest keeps none, so it reads those few streams again.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from colonnade.service.alerting.groups import Report
from colonnade.service.alerting.incidents import Incident
from colonnade.service.backtest.periods import Integers, Period
from colonnade.service.backtest.results import Page
from colonnade.service.query.resemblance import REACH, last_alike_in, reach_of
from colonnade.service.store.rows import Rows


class ShapePage(NamedTuple):
    page: Page
    news: Incident | Report
    incident: Incident  # The one that its cause describes.
    handle: int


def add_last_alike(pages: Sequence[ShapePage], periods: Iterable[Period]) -> None:
    waiting: dict[int, deque[ShapePage]] = defaultdict(deque)  # By handle, in order of time.
    for one in sorted(pages, key=lambda one: one.incident.started):
        waiting[one.handle].append(one)
    recent: dict[int, Rows] = {}
    for period in periods:
        for handle, rows in _rows_of(period, np.array(list(waiting))):
            rows = Rows.join([recent.pop(handle), rows]) if handle in recent else rows
            times, own = rows.records["timestamp"], waiting[handle]
            while own and own[0].incident.started <= times[-1]:
                page, news, incident, _ = own.popleft()
                last = int(times.searchsorted(incident.started))
                first = max(last - reach_of(int(rows.records["entries"][last])), 0)
                incident.last_alike = last_alike_in(rows.run(first, last + 1), incident.top_field)
                page.cause = news.summary()
            if own:
                recent[handle] = rows.take(np.arange(len(rows))[-REACH:])
            else:
                del waiting[handle]
        if not waiting:
            return


def _rows_of(period: Period, handles: Integers) -> Iterator[tuple[int, Rows]]:
    for place in np.flatnonzero(np.isin(period.handles, handles)).tolist():
        own = period.of_streams(np.array([place]))
        yield int(own.handles[0]), Rows.unscored(own.times, own.values, own.fields)
