"""Moves a block from a level's stage into its ring, and keeps the ring's codes at a good scale."""

from typing import Any

from colonnade.kernels.cpu.lanes import count_bits, least, load, most
from colonnade.kernels.cpu.pointers import advance, into
from colonnade.kernels.jit import inline
from colonnade.service.detect.recall.codes import (
    FLAT,
    LEAST_MAGNITUDE,
    MOST_MAGNITUDE,
    OCTAVE,
    SPOILED,
    from_code,
    from_word,
    gain_of,
    magnitude,
    to_code,
)
from colonnade.service.detect.recall.memory import (
    BLOCK,
    DELAYS,
    FIRST_CODES,
    FIRST_SLOTS,
    FIRST_WORDS,
    LENGTH,
    SCALES,
    SLOTS,
    SPAN,
    TAPS,
)
from colonnade.service.detect.records import Record

WILD = 10 * OCTAVE  # A peak this far above the median has no say in the unit.
TALL_SHARE = 8  # One peak in so many is above the unit.
SLACK = OCTAVE // 2  # Coding the ring again loses a little, so a unit this close is kept.


@inline
def unit_of(memory: Record, level: int) -> int:
    """0 until the level has stored something that is not flat."""
    unit = int(memory.unit[level])
    return unit if LEAST_MAGNITUDE <= unit <= MOST_MAGNITUDE else 0


@inline
def store_block(memory: Record, level: int, points: int) -> None:
    """The stage is full. Its oldest block leaves it."""
    stage, slots = into(memory.stage, FIRST_WORDS[level]), SLOTS[level]
    whole, codes = into(memory.whole, FIRST_SLOTS[level]), into(memory.codes, FIRST_CODES[level])
    healthy, usable, ends, peak = int(memory.healthy[level]), 0, 0, 0
    for sample in range(BLOCK):
        healthy = 0 if stage[sample] & SPOILED else least(healthy + 1, SPAN)
        usable |= (healthy >= TAPS) << sample
        ends |= (healthy >= SPAN) << sample
        peak = most(peak, magnitude(stage[sample]) if healthy >= TAPS else 0)
    memory.healthy[level] = healthy

    # A run of blocks with nothing to match shares one slot, so long trouble displaces nothing.
    slot = int(memory.newest[level]) & (slots - 1)
    if ends or whole[slot]:
        slot = (slot + 1) & (slots - 1)
    memory.newest[level], whole[slot] = slot, ends
    whole[(slot + 1) & (slots - 1)] &= -1 << (LENGTH - 1)  # These began in the slot.
    place = FIRST_SLOTS[level] + slot
    memory.peak[place] = least(peak, MOST_MAGNITUDE) if ends else 0
    memory.stamp[place] = points - (DELAYS[level] + BLOCK - 1) * SCALES[level]

    _adapt_unit(memory, level)
    if slot == 0:
        for index in range(LENGTH):
            codes[index] = codes[slots * BLOCK + index]
    unit, block = unit_of(memory, level), advance(codes, LENGTH + slot * BLOCK, 0)
    gain = gain_of(unit) if unit else 0.0
    for sample in range(BLOCK):
        is_kept = unit and usable >> sample & 1
        block[sample] = to_code(from_word(stage[sample]), gain) if is_kept else FLAT

    for sample in range(DELAYS[level]):
        stage[sample] = stage[sample + BLOCK]
    for sample in range(BLOCK):
        stage[DELAYS[level] + sample] = 0


@inline
def _adapt_unit(memory: Record, level: int) -> None:
    """The unit is a high quantile of the blocks' peaks, leaving out flat blocks and wild ones."""
    peaks, slots = into(memory.peak, FIRST_SLOTS[level]), SLOTS[level]
    lively = _count_from(peaks, slots, LEAST_MAGNITUDE)
    if not lively:
        return
    wild = _count_from(peaks, slots, _ranked(peaks, slots, lively // 2) + WILD)
    tame = lively - wild
    rank = wild + most(tame // TALL_SHARE, int(tame > 2))
    old, new = unit_of(memory, level), least(_ranked(peaks, slots, rank), MOST_MAGNITUDE)
    if abs(new - old) <= SLACK:
        return
    memory.unit[level] = new
    if old:
        codes, old_gain, gain = into(memory.codes, FIRST_CODES[level]), gain_of(old), gain_of(new)
        for index in range(LENGTH + slots * BLOCK):
            codes[index] = to_code(from_code(codes[index], old_gain), gain)


@inline
def _count_from(peaks: Any, slots: int, lowest: int) -> int:
    count = 0
    for first in range(0, slots, BLOCK):
        count += count_bits(load(peaks, first) >= lowest)
    return count


@inline
def _ranked(peaks: Any, slots: int, rank: int) -> int:
    """The magnitude that has `rank` others above it, found bit by bit."""
    found = 0
    for bit in range(14, -1, -1):
        if _count_from(peaks, slots, found | 1 << bit) > rank:
            found |= 1 << bit
    return found
