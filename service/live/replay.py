"""Takes loaded models through the rest of their logs, and checks the scores against the stored."""

import asyncio
from collections import deque
from functools import partial

import numpy as np

from colonnade.service.live.placement import Placement
from colonnade.service.live.runner import Runner
from colonnade.service.store.catalog import Change, Origin
from colonnade.service.store.columns import SCORER
from colonnade.service.store.errors import StoreError
from colonnade.service.store.history import History
from colonnade.service.store.rows import Index, Rows, offsets_of
from colonnade.service.store.store import Store
from colonnade.service.types.points import Status
from colonnade.service.workers.proxy import PoolProxy

# Points of each stream at a time. A stream's steps cannot run side by side, so long logs go
# faster a stretch of many at once than one whole log after another.
STRETCH = 2048

EXPECT, UNEXPECT = "expect", "unexpect"  # Trouble was marked as expected; that was taken back.


async def replay(
    placement: Placement,
    pool: Runner,
    store: Store,
    keys: Index,
    slots: Index,
    origins: list[Origin],
    ends: Index,
) -> None:
    """Stream `keys[i]`, in `slots[i]`, goes from its origin to the position `ends[i]`."""
    firsts = np.array([origin.covered for origin in origins])
    placed = zip(slots.tolist(), origins, strict=True)
    changes = {slot: deque(origin.changes) for slot, origin in placed if origin.changes}
    while len(keys):
        stops = np.minimum(firsts + STRETCH, ends)
        history = store.history(whole=True)
        rows, logged, places = await asyncio.to_thread(_read, history, keys, firsts, stops)
        is_own = rows.records["scorer"] == SCORER  # An earlier release's scores differ.
        place_of_zero = offsets_of(stops - firsts)[:-1] - firsts
        while True:  # In rounds: every stream runs up to its next change, which is then made.
            pauses, due = _next_changes(changes, slots, stops)
            starts, halts = places[place_of_zero + firsts], places[place_of_zero + pauses]
            await placement.score(pool, slots, starts, halts - starts, rows, True)
            if not due:
                break
            try:
                await pool.call(partial(apply_changes, due))
            except ValueError as error:
                raise StoreError(f"a change in its log cannot be made: {error}") from None
            firsts = pauses
        if ((await asyncio.to_thread(_score_bits, rows) != logged) & is_own).any():
            raise StoreError("replaying its log does not give the scores that were stored")
        keys, slots, firsts, ends = (each[stops < ends] for each in (keys, slots, stops, ends))


def apply_changes(changes: dict[int, Change], pool: PoolProxy) -> None:
    pool.change([(slot, change.kind, change.arguments) for slot, change in changes.items()])


def _read(history: History, keys: Index, firsts: Index, stops: Index) -> tuple[Rows, Index, Index]:
    """The points that the detector scored, their scores, and how many precede each point read."""
    rows = history.between(keys, firsts, stops)
    if len(rows) != (stops - firsts).sum():
        raise StoreError("part of its log is missing")
    is_scored = rows.records["status"] != Status.OUT_OF_ORDER
    rows = rows.where(is_scored)
    return rows, _score_bits(rows), offsets_of(is_scored)


def _next_changes(
    changes: dict[int, deque[Change]], slots: Index, stops: Index
) -> tuple[Index, dict[int, Change]]:
    """Where each stream must pause, and by slot the changes that are then due."""
    pauses, due = stops.copy(), {}
    for index in np.flatnonzero(np.isin(slots, list(changes))).tolist():
        waiting = changes[slot := int(slots[index])]
        if waiting and waiting[0].position <= stops[index]:
            due[slot] = waiting.popleft()
            pauses[index] = due[slot].position
    return pauses, due


def _score_bits(rows: Rows) -> Index:
    """One word a row that changes if either of its scores does."""
    anomaly, raw = (rows.records[name].view(np.int64) for name in ("anomaly_score", "raw_score"))
    return np.asarray(anomaly + raw * 3)
