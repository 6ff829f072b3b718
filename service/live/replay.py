"""Takes loaded models through the rest of their logs, and checks the scores against the stored."""

import asyncio
import math
from collections import deque
from functools import partial

import numpy as np

from colonnade.service.live.logged import read_log, typical_width
from colonnade.service.live.placement import Placement
from colonnade.service.live.runner import Runner
from colonnade.service.store.catalog import Change, Origin
from colonnade.service.store.errors import StoreError
from colonnade.service.store.rows import Index, offsets_of
from colonnade.service.store.store import Store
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
    stretch = STRETCH
    if len(keys) > 1 and (firsts < ends).any():  # Points of many fields take far more memory.
        width = await asyncio.to_thread(typical_width, store.history(whole=True), keys, firsts)
        stretch = math.ceil(stretch / width)
    while len(keys):
        stops = np.minimum(firsts + stretch, ends)
        history = store.history(whole=True)
        logged = await asyncio.to_thread(read_log, history, keys, firsts, stops)
        place_of_zero = offsets_of(stops - firsts)[:-1] - firsts
        while True:  # In rounds: every stream runs up to its next change, which is then made.
            pauses, due = _next_changes(changes, slots, stops)
            starts, halts = (logged.places[place_of_zero + end] for end in (firsts, pauses))
            await placement.score(pool, slots, starts, halts - starts, logged, True)
            if not due:
                break
            try:
                await pool.call(partial(apply_changes, due))
            except ValueError as error:
                raise StoreError(f"a change in its log cannot be made: {error}") from None
            firsts = pauses
        keys, slots, firsts, ends = (each[stops < ends] for each in (keys, slots, stops, ends))


def apply_changes(changes: dict[int, Change], pool: PoolProxy) -> None:
    pool.change([(slot, change.kind, change.arguments) for slot, change in changes.items()])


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
