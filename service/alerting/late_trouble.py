"""Takes the late points out of a batch, and sums up the trouble among them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from colonnade.service.alerting import readings
from colonnade.service.alerting.readings import Reading
from colonnade.service.live.log_events import ScoredBatch
from colonnade.service.store.history import LATEST
from colonnade.service.store.rows import Index, offsets_of
from colonnade.service.types.clock import SECOND
from colonnade.service.types.points import REASONS, SUPPRESSED, Status

_LONGEST_STEP = 60 * SECOND  # Within a run. Runs that belong together meet in their incident.


class LateTrouble(NamedTuple):
    """A run of late points in trouble."""

    handle: int
    key: int
    is_alert: bool
    reason: str
    step: int  # The least time between its stream's late points in this batch, or 0.
    points: list[Reading]  # The first, the highest score, the farthest value and the last.


def split(batch: ScoredBatch) -> tuple[ScoredBatch, ScoredBatch | None]:
    """The points that were on time, and the late ones if there are any."""
    if not (is_late := batch.rows.records["status"] == Status.OUT_OF_ORDER).any():
        return batch, None

    def part(chosen: Index) -> ScoredBatch:
        counts = np.diff(offsets_of(chosen)[batch.offsets])
        rows = batch.rows.take(np.flatnonzero(chosen))
        handles, offsets = batch.handles[counts > 0], offsets_of(counts[counts > 0])
        return ScoredBatch(handles, offsets, rows, batch.arrived)

    return part(~is_late), part(is_late)


def find(late: ScoredBatch) -> Iterator[LateTrouble]:
    rows, records = late.rows, late.rows.records
    is_trouble = (records["is_anomaly"] | records["ongoing"]) & (records["flags"] & SUPPRESSED == 0)
    if not len(troubled := np.flatnonzero(is_trouble)):
        return
    owners = late.offsets.searchsorted(troubled, "right") - 1
    begins = records["is_anomaly"][troubled] | (np.diff(owners, prepend=-1) != 0)
    begins |= np.diff(records["timestamp"][troubled], prepend=0) > _LONGEST_STEP
    firsts = np.flatnonzero(begins)
    lasts, runs = np.append(firsts, len(troubled))[1:] - 1, np.cumsum(begins)
    distances = abs(records["value"][troubled] - records["expected"][troubled])
    measures = records["anomaly_score"][troubled], np.nan_to_num(distances)
    worst = [np.lexsort((-measure, runs))[firsts] for measure in measures]
    chosen = troubled[np.sort(np.stack([firsts, *worst, lasts], axis=1))]
    points, width = readings.read(rows, chosen.ravel()), chosen.shape[1]
    for place in np.flatnonzero(records["entries"][chosen.ravel()]).tolist():
        points[place] = points[place].of_field(rows, int(chosen.flat[place]), None)
    columns = [records[name][chosen[:, 0]].tolist() for name in ("key", "is_anomaly", "reason")]
    gaps = np.diff(records["timestamp"], prepend=0)
    gaps[late.offsets[:-1]] = LATEST
    steps = np.minimum.reduceat(gaps, late.offsets[:-1])[owners[firsts]]
    steps = np.where(steps == LATEST, 0, steps).tolist()
    found = zip(late.handles[owners[firsts]].tolist(), steps, *columns, strict=True)
    for run, (handle, step, key, is_alert, reason) in enumerate(found):
        own = points[width * run : width * (run + 1)]
        yield LateTrouble(handle, key, is_alert, REASONS[reason], step, own)
