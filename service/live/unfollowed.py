"""At start-up, makes events of the part of the log that incident tracking has yet to see."""

from collections import defaultdict

import numpy as np

from colonnade.service.live.ids import UNKNOWN, Ids
from colonnade.service.live.log_events import (
    Configured,
    LogEvent,
    Removal,
    ScoredBatch,
    Start,
    Tick,
)
from colonnade.service.live.registry import Registry
from colonnade.service.store.batches import Logged
from colonnade.service.store.rows import Index, offsets_of, spans
from colonnade.service.store.store import Recovered
from colonnade.service.store.superseded import Superseded
from colonnade.service.types.clock import SECOND


def recall(registry: Registry, recovered: Recovered) -> tuple[Start, list[tuple[int, LogEvent]]]:
    """Goes back from the end of the log, undoing each change. A batch's event has its number.

    The ids of deleted streams get handles again.
    """
    batches, superseded = recovered.unfollowed, recovered.changes
    named = [one.id for one in superseded] + [name for one in batches for name in one.removed]
    names = list(dict.fromkeys(named))
    handle_of = dict(zip(names, registry.enter(Ids.of(names)).tolist(), strict=True))
    progress = registry.progress[: registry.table.capacity].copy()
    keys, positions = progress["key"].copy(), progress["position"].copy()
    settings = registry.settings[: len(keys)]

    changes: dict[int, list[Superseded]] = defaultdict(list)
    for one in superseded:
        changes[one.batch].append(one)
    every_key = np.append(keys, [one.key for one in superseded]).astype(np.int64)
    owners = np.append(np.arange(len(keys)), [handle_of[one.id] for one in superseded])
    order = every_key.argsort()
    by_key = every_key[order], owners[order].astype(np.int64)

    events: list[tuple[int, LogEvent]] = []
    next_tick = None
    for batch in reversed(batches):
        if next_tick is None or batch.arrived <= next_tick - SECOND:
            events.append((0, Tick(next_tick := batch.arrived)))
        earlier = {handle_of[one.id]: one for one in reversed(changes[batch.id])}
        removed = [handle_of[name] for name in batch.removed]
        if changed := sorted({*earlier, *removed}):
            events.append(
                (0, Configured(np.array(changed), keys[changed], [settings[h] for h in changed]))
            )
        for handle, one in earlier.items():
            keys[handle], settings[handle] = one.key, one.settings
        if removed:
            own = np.array(removed)
            events.append((batch.id, Removal(batch.removed, own, batch.arrived, batch.is_erasure)))
            positions[own] = 0
        else:
            events.append((batch.id, scored := _scored(batch, *by_key)))
            positions[scored.handles] = scored.rows.records["position"][scored.offsets[:-1]]
    return Start(Configured(np.arange(len(keys)), keys, settings), positions, progress), events[
        ::-1
    ]


def _scored(batch: Logged, keys: Index, owners: Index) -> ScoredBatch:
    """Stream `owners[i]` has the key `keys[i]`, and those rise."""
    rows, offsets = batch.rows, batch.rows.runs()
    wanted = rows.records["key"][offsets[:-1]]
    places = keys.searchsorted(wanted).clip(max=len(keys) - 1)
    handles = np.where(keys[places] == wanted, owners[places], UNKNOWN)
    if not (kept := handles != UNKNOWN).all():  # Format 2 kept nothing of a deleted stream.
        starts, counts = offsets[:-1][kept], np.diff(offsets)[kept]
        handles, offsets, rows = handles[kept], offsets_of(counts), rows.take(spans(starts, counts))
    return ScoredBatch(handles, offsets, rows, batch.arrived)
