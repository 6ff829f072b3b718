"""Sorts a tail by stream into segments."""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np

from colonnade.kernels.threads import core_count
from colonnade.service.store import segments
from colonnade.service.store.columns import Columns
from colonnade.service.store.files import Files
from colonnade.service.store.rows import Index
from colonnade.service.store.segments import Segment
from colonnade.service.store.tail import TailView


def compact(files: Files, tail: TailView, keys: Index, first_id: int, now: int) -> list[Segment]:
    """Only the streams `keys` are kept. If one file cannot be written, none is left."""
    order = tail.order(np.sort(keys))
    entries = np.zeros(len(order), np.uint8)
    if len(tail.entries) or tail.large:
        entries = Columns(tail.words)["entries"][order]
    pieces = pairwise(segments.cuts(entries, segments.SEGMENT_CELLS).tolist())

    def write(number: int, first: int, stop: int) -> Segment:
        return segments.write(files, number, tail.take(order[first:stop]), now)

    with ThreadPoolExecutor(max(core_count() // 2, 1), "colonnade-compact") as threads:
        writes = [threads.submit(write, n, *piece) for n, piece in enumerate(pieces, first_id)]
    if any(each.exception() for each in writes):
        files.delete(each.result().path.name for each in writes if not each.exception())
    return [each.result() for each in writes]
