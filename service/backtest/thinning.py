"""Picks out the scored points that incident tracking needs, which in a healthy fleet are few.

They are those from an alert until its incident must be over, the one before that alert, and those
on either side of a gap. A stream with peers keeps them all.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.jit import jit
from colonnade.kernels.threads import across_streams
from colonnade.service.alerting.grouper import LONGEST_GATHERING
from colonnade.service.alerting.ledger import CALM_SECONDS
from colonnade.service.alerting.rules import Rules
from colonnade.service.backtest.periods import Integers, Period
from colonnade.service.live.ids import IdTable
from colonnade.service.store.rows import Rows, Table
from colonnade.service.types.clock import SECOND
from colonnade.service.types.points import ACCEPTED, HOLDING, NO_TIME, Scores, Status
from colonnade.service.types.settings import duration_seconds

# The bits of a point's role. One that is not URGENT causes no page, so it may be tracked late.
KEPT, URGENT, AFTER_GAP, BEFORE_GAP, HAS_PEERS = 1, 2, 4, 8, 16

_QUIET, _TROUBLE, _CALM = range(3)
_STREAM = np.dtype(
    [
        ("patience", np.int64),  # The calm that ends an incident. 0 until the stream is enrolled.
        ("gap", np.int64),  # The shortest silence that matters.
        ("holds", np.int64),  # Its incidents also wait for the end of the hold-off.
        ("has_peers", np.int64),
        ("phase", np.int64),
        ("calm_since", np.int64),
        ("last_time", np.int64),  # Of a value.
    ]
)
_THREAD_POINTS = 1 << 16


class Thinned(NamedTuple):
    """By stream and time. Each row's `key` is its stream's handle."""

    rows: Rows
    roles: NDArray[np.uint8]
    heard_until: Integers  # The time of the last value before the stream's next gap.


class Thinner:
    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._gathering = LONGEST_GATHERING * duration_seconds(rules.group_window) * SECOND
        self._streams = np.zeros(0, _STREAM)  # By handle.

    def enrol(self, handles: Integers, table: IdTable) -> None:
        """Those that are new."""
        if (short := int(handles.max(initial=0)) + 1 - len(self._streams)) > 0:
            self._streams = np.concatenate([self._streams, np.zeros(short, _STREAM)])
        new, rules = handles[self._streams["patience"][handles] == 0], self._rules
        policies = map(rules.policy_of, rules.index.masks(table.ids(new).tolist()))
        for handle, policy in zip(new.tolist(), policies, strict=True):
            patience = (policy.resolve_after or CALM_SECONDS) * SECOND
            gap = min(patience, (policy.silence_after or 0) * SECOND or patience)
            kind = policy.resolve_after is None, bool(policy.peers_across)
            self._streams[handle] = patience, gap, *kind, _QUIET, 0, NO_TIME

    def thin(self, period: Period, scores: Scores) -> Thinned:
        roles, offsets = np.zeros(len(period.times), np.uint8), period.offsets
        results = period.times, scores.status, scores.flags, scores.is_anomaly, scores.ongoing

        def mark(first: int, stop: int) -> None:
            handles, own = period.handles[first:stop], offsets[first : stop + 1]
            _mark(self._streams, handles, own, *results, self._gathering, roles)

        across_streams(mark, offsets, _THREAD_POINTS)
        kept = np.flatnonzero(roles != 0)
        fields, entries = period.fields.take(kept) if period.fields else (None, kept[:0])
        rows = Rows.unscored(times := period.times[kept], period.values[kept], fields)
        columns = {
            name: column[entries if name == "contributions" else kept]
            for name, column in vars(scores).items()
            if column is not None
        }
        rows.set_scores(np.arange(len(kept)), Scores(**columns))
        owners = offsets.searchsorted(kept, "right") - 1
        rows.records["key"], roles = period.handles[owners], roles[kept]
        # Every value is followed by a last one of its stream. A missing point's answer is unused.
        lasts = np.append(np.flatnonzero(roles & BEFORE_GAP), len(kept) - 1)
        return Thinned(rows, roles, times[lasts[lasts.searchsorted(np.arange(len(kept)))]])


@jit
def _mark(
    streams: Table,
    handles: Integers,
    offsets: Integers,
    times: Integers,
    status: NDArray[np.uint8],
    flags: NDArray[np.uint8],
    is_anomaly: NDArray[np.bool_],
    ongoing: NDArray[np.bool_],
    gathering: int,
    roles: NDArray[np.uint8],
) -> None:
    """A period's end counts as a gap, since what follows is not yet known."""
    for place, handle in enumerate(handles):
        own, previous = streams[handle], -1
        for row in range(offsets[place], offsets[place + 1]):
            time, phase = times[row], own["phase"]
            role = KEPT * (phase != _QUIET) | (KEPT | HAS_PEERS) * own["has_peers"]
            calm = time - own["calm_since"]
            has_waited = phase == _CALM and calm >= own["patience"]
            # An end matters at once only while it could keep a newcomer out of its group.
            ending = URGENT * (calm <= gathering)
            if status[row] == Status.MISSING.value:
                roles[row] = role | ending * has_waited
                continue
            if own["last_time"] != NO_TIME and time - own["last_time"] >= own["gap"]:
                role |= URGENT | AFTER_GAP
                if previous >= 0:
                    roles[previous] |= KEPT | BEFORE_GAP
            if is_anomaly[row] or ongoing[row]:
                own["phase"], role = _TROUBLE, role | URGENT
                if previous >= 0:
                    roles[previous] |= KEPT
            elif phase == _TROUBLE:
                own["phase"], own["calm_since"] = _CALM, time
                role |= URGENT * (flags[row] & ACCEPTED != 0)
            elif has_waited and not (own["holds"] and flags[row] & HOLDING):
                own["phase"], role = _QUIET, role | ending
            roles[row] = role | KEPT * (role != 0 or previous < 0)
            own["last_time"], previous = time, row
        if previous >= 0:
            roles[previous] |= KEPT | BEFORE_GAP
