"""Supplies the zeros that senders of OTLP deltas leave out.

An SDK sends no point for an interval in which it counted nothing. So a series that is missing from
an export of its resource was at zero. That is only sure at the export after, since a Collector may
split one among several requests.
"""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from math import isnan
from operator import attrgetter
from threading import Lock
from typing import NamedTuple

from colonnade.service.inputs.histograms.buckets import Explicit, Snapshot, add_up
from colonnade.service.inputs.otlp_resources import SAME_MOMENT_MS
from colonnade.service.types import clock

IDLE_MS = 3_600_000  # A series gets zeros for this long after its last point.
MOST_BYTES = 128 << 20  # Beyond this, further series get none.
_SERIES_BYTES, _BUCKET_BYTES = 500, 80


class Sample(NamedTuple):
    key: bytes  # Of its series.
    milliseconds: int
    value: float | Snapshot
    start: int


@dataclass
class _Sender:
    arrived: int = 0  # By our clock.
    exported: int = 0  # By its own.
    series: dict[bytes, Sample] = field(default_factory=dict)  # The last of each.


class Deltas:
    """Nothing is saved, so a series that is idle across a restart gets no more zeros.

    Any thread may use it.
    """

    def __init__(self) -> None:
        self._senders: OrderedDict[int, _Sender] = OrderedDict()  # The longest unheard come first.
        self._bytes, self._lock = 0, Lock()

    def zeros(self, resource: int, times: Iterable[int], deltas: list[Sample]) -> list[Sample]:
        """A request has points of this resource at these times, and these among them are deltas."""
        now, zeros = clock.now() // 1000, list[Sample]()
        with self._lock:
            while self._senders and next(iter(self._senders.values())).arrived < now - IDLE_MS:
                self._bytes -= sum(map(_size, self._senders.popitem(last=False)[1].series.values()))
            sender = self._senders.pop(resource, None) or _Sender()
            moments = [Sample(b"", time, 0.0, 0) for time in times] if sender.series else []
            for one in sorted(deltas + moments, key=attrgetter("milliseconds")):
                if sender.exported + SAME_MOMENT_MS < one.milliseconds < now + IDLE_MS:
                    zeros += self._missed(sender, one.milliseconds)
                    sender.exported = one.milliseconds
                if one.key:
                    self._remember(sender, one)
            if sender.series:
                self._senders[resource], sender.arrived = sender, now
        return zeros

    def _missed(self, sender: _Sender, time: int) -> Iterator[Sample]:
        """Zeros for the series that were not in the sender's last export before this time."""
        for last in list(sender.series.values()):
            step = _step(last)
            # A whole number of steps, since a resource's other metrics may come more often.
            idle = round((sender.exported - last.milliseconds) / step) * step
            if not -step < idle <= IDLE_MS:
                self._bytes -= _size(sender.series.pop(last.key))
            elif idle and time - (end := last.milliseconds + idle) >= step / 2:
                yield Sample(last.key, end, _zero(last.value, end - step), end - step)

    def _remember(self, sender: _Sender, one: Sample) -> None:
        if before := sender.series.pop(one.key, None):
            self._bytes -= _size(before)
        # Points that run behind their resource's others may be still to come.
        is_current = sender.exported - one.milliseconds < _step(one) / 2
        has_ended = not one.value.buckets if isinstance(one.value, Snapshot) else isnan(one.value)
        if is_current and not has_ended and self._bytes < MOST_BYTES:
            sender.series[one.key] = one
            self._bytes += _size(one)


def _step(one: Sample) -> int:
    return max(one.milliseconds - one.start, 2 * SAME_MOMENT_MS)


def _zero(like: float | Snapshot, start: int) -> float | Snapshot:
    if isinstance(like, Snapshot) and like.buckets:
        return replace(like, buckets=add_up([(like.buckets, 0.0)]), start=start)
    return 0.0


def _size(one: Sample) -> int:
    """Roughly."""
    size = _SERIES_BYTES + len(one.key)
    if not (isinstance(one.value, Snapshot) and (buckets := one.value.buckets)):
        return size
    if isinstance(buckets, Explicit):
        return size + _BUCKET_BYTES * len(buckets.counts)
    return size + _BUCKET_BYTES * (len(buckets.positive) + len(buckets.negative))
