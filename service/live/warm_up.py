"""One point that is never stored, so that code is compiled before the first real point comes."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from colonnade.service.live.admission import Admission
from colonnade.service.live.batch import Batch
from colonnade.service.live.ids import Ids
from colonnade.service.live.runner import Runner
from colonnade.service.store.blobs import pack, pack_runs, unpack, unpack_joined
from colonnade.service.store.history import History
from colonnade.service.store.progress import PROGRESS, UNSTARTED, advance
from colonnade.service.store.rows import Rows, tally
from colonnade.service.store.tail import Tail
from colonnade.service.types.points import Fields
from colonnade.service.types.settings import Settings
from colonnade.service.workers.proxy import PoolProxy


async def warm_up(pools: Sequence[Runner], history: History) -> None:
    """It uses each pool's first slot, so no stream may have been loaded yet."""
    zero, slot, no = np.zeros(1, np.int64), np.zeros(1, np.int32), np.zeros(1, np.bool_)
    batch, progress = Batch(zero, slot, zero + 1, np.zeros(1)), np.full(2, UNSTARTED)
    admission = Admission.decide(batch, zero, no, no, now=1, horizon=1)
    rows = admission.rows(batch, progress)
    for pool in pools:
        settings = Settings.parse({"model": pool.model})
        await pool.call(partial(PoolProxy.open, slots=slot, settings=[settings]))
        for launch, _ in pool.launches(slot, zero, zero + 1, rows, learn=True):
            await pool.call(launch)
        await pool.call(partial(PoolProxy.export, slots=slot))
        await pool.call(partial(PoolProxy.release, slots=slot))
    named = Rows.unscored(zero, np.zeros(1), Fields.from_matrix("a", np.zeros((1, 1))))
    unpack_joined(pack_runs(rows, admission.offsets))
    pack_runs(named, admission.offsets)
    unpack(pack([progress]), [PROGRESS])
    advance(progress, zero, admission.offsets, rows.records.words, 0)
    Ids.of(["a", "a"]).distinct(1)  # A small request is read on the event loop.
    for numbers in (slot, np.zeros(1, np.uint8)):
        tally(numbers, 1)
    Tail(1).append(rows, 0)
    history.between(zero, zero, zero + 1)  # No stream has the key 0.
