"""Puts a write's results back in the order of its batch."""

import numpy as np
from numpy.typing import NDArray

from colonnade.service.live.admission import Admission
from colonnade.service.live.batch import Batch
from colonnade.service.store.blobs import pack, unpack
from colonnade.service.store.history import History
from colonnade.service.store.rows import Index, Rows, places_in
from colonnade.service.types.points import Status

_BYTE, _INTEGER = np.dtype("u1"), np.dtype("<i8")


def assemble(
    batch: Batch,
    admission: Admission,
    keys: Index,
    scored: Rows,
    history: History | None,
) -> Rows:
    """`keys` has one for each of the batch's streams, and `scored` the admitted rows."""
    if admission.is_whole:
        return scored
    source = np.full(len(batch), -1)
    source[admission.order] = np.arange(len(scored))
    if len(scored) == len(batch):
        return scored.take(source)
    known, resent = scored, admission.duplicates()
    if len(resent) and history:
        wanted = keys[batch.index[resent]], admission.timestamps[resent]
        known = Rows.join([history.around(*wanted), scored])
        source[admission.order] += len(known) - len(scored)
        source[resent] = _match(known, *wanted)
    rows = _fill_gaps(known, source, admission.timestamps, admission.verdicts)
    rows.records["status"][resent] = Status.DUPLICATE
    return rows


def summarise(verdicts: NDArray[np.uint8], keys: Index, positions: Index) -> bytes:
    """All that `repeat` needs besides history. `positions` are the streams' before the write."""
    return pack([verdicts, keys, positions])


def repeat(batch: Batch, summary: bytes, history: History) -> Rows:
    """The results of an earlier write. Points that have left history come back as duplicates."""
    verdicts, keys, positions = unpack(summary, (_BYTE, _INTEGER, _INTEGER))
    keys = np.where(np.isin(keys, list(history.erased)), 0, keys)
    admission = Admission.of(batch, verdicts, batch.timestamps, is_sorted=False)
    own, firsts = keys[admission.streams], positions[admission.streams]
    counts = np.diff(admission.offsets)
    stored = history.between(own, firsts, firsts + counts)
    streams = places_in(own, stored.records["key"])
    source = np.full(len(admission.order), -1)
    places = admission.offsets[streams] + stored.records["position"] - firsts[streams]
    source[places] = np.arange(len(stored))
    duplicates = np.full(len(source), Status.DUPLICATE, np.uint8)
    scored = _fill_gaps(stored, source, batch.timestamps[admission.order], duplicates)
    return assemble(batch, admission, keys, scored, history)


def _fill_gaps(
    known: Rows, source: Index, timestamps: NDArray[np.int64], statuses: NDArray[np.uint8]
) -> Rows:
    """Row `source[i]` of `known`, or a row without scores where that is negative."""
    gaps = np.flatnonzero(source < 0)
    blank = Rows.unscored(timestamps[gaps], np.full(len(gaps), np.nan), None)
    blank.records["status"] = statuses[gaps]
    for name in ("anomaly_score", "raw_score", "expected", "lower", "upper"):
        blank.records[name] = np.nan
    index = source.copy()
    index[gaps] = len(known) + np.arange(len(gaps))
    return Rows.join([known, blank]).take(index)


def _match(known: Rows, keys: Index, times: NDArray[np.int64]) -> Index:
    """The first row of `known` for each key and time, or -1."""
    if not len(known):
        return np.full(len(keys), -1)
    all_keys = np.concatenate([known.records["key"].astype(np.int64), keys])
    _, ranks = np.unique(np.concatenate([known.records["timestamp"], times]), return_inverse=True)
    codes = all_keys << 31 | ranks
    stored, wanted = codes[: len(known)], codes[len(known) :]
    order = np.lexsort((known.records["position"], stored))
    found = order.take(stored[order].searchsorted(wanted), mode="clip")
    return np.where(stored[found] == wanted, found, -1)
