"""Finds the nearest stretch in a level's ring."""

from typing import Any

from colonnade.kernels.cpu.lanes import prefetch, smaller, smallest, u16, u32, where
from colonnade.kernels.cpu.layout import CACHE_LINE
from colonnade.kernels.cpu.pointers import advance, into
from colonnade.kernels.jit import inline
from colonnade.service.detect.recall.memory import BLOCK, FIRST_CODES, FIRST_SLOTS, SLOTS
from colonnade.service.detect.recall.vectors import distances, places
from colonnade.service.detect.records import Record

NONE = 4095  # Above any distance, and with four bits to spare in 16.
_GROUP = 16
_ALL = (1 << BLOCK) - 1


@inline
def nearest(memory: Record, level: int, stretch: Any) -> tuple[int, int, int]:
    """The distance or NONE, the slot, and the sample at which it ends. The latest wins a tie."""
    slots, newest = SLOTS[level], int(memory.newest[level])
    whole, codes = into(memory.whole, FIRST_SLOTS[level]), into(memory.codes, FIRST_CODES[level])
    # A live stream's ring is out of the cache, and the search would wait for it line by line.
    for line in range(0, slots * BLOCK, CACHE_LINE):
        prefetch(codes, line)
    best, best_age = NONE, 0
    for first_age in range(0, slots, _GROUP):
        keys = u16(NONE * _GROUP)
        for age in range(_GROUP):
            slot = (newest - first_age - age) & (slots - 1)
            if whole[slot]:
                keys = smaller(keys, _block_distances(stretch, codes, whole, slot) << 4 | age)
        key = smallest(keys)
        if key >> 4 < best:
            best, best_age = key >> 4, first_age + (key & 15)
        if best == 0:
            break
    slot = (newest - best_age) & (slots - 1)
    keys = u32(_block_distances(stretch, codes, whole, slot)) << 5 | (places() ^ (BLOCK - 1))
    return best, slot, ~smallest(keys) & (BLOCK - 1)


@inline
def _block_distances(stretch: Any, codes: Any, whole: Any, slot: int) -> Any:
    found = distances(stretch, advance(codes, slot * BLOCK + 1, 0))
    if whole[slot] == _ALL:
        return found
    return where((u32(whole[slot]) >> places() & 1) == 1, found, NONE)
