"""Recall on a CPU, a point at a time. `cuda/search.cu` gives the same bits on a GPU."""

from colonnade.kernels.cpu.lanes import least, most
from colonnade.kernels.cpu.pointers import into
from colonnade.kernels.jit import inline
from colonnade.service.detect.recall.codes import (
    FLAT,
    SPOILED,
    from_word,
    gain_of,
    to_code,
    to_word,
)
from colonnade.service.detect.recall.memory import (
    BLOCK,
    DELAYS,
    FIRST_SLOTS,
    FIRST_WORDS,
    LAG,
    LENGTH,
    LEVELS,
    POINTS_MASK,
    SCALES,
    SPAN,
    TAPS,
)
from colonnade.service.detect.recall.nearest import NONE, nearest
from colonnade.service.detect.recall.ring import store_block, unit_of
from colonnade.service.detect.recall.vectors import new_stretch
from colonnade.service.detect.records import Record

LARGEST = 1e300  # Sums of such values stay finite. A larger one counts as a gap.
ROUNDING = 2.0**-44  # A change of less than this share of a value is taken for rounding error.


@inline
def search(memory: Record, value: float, is_joined: bool, found: Record) -> None:
    """Take the next value and fill in `found`. `is_joined` is false after a gap or a reset."""
    is_sound, latest = abs(value) <= LARGEST, memory.found
    for level in range(LEVELS):
        _take(memory, level, value if is_sound else 0.0, is_joined and is_sound)
        found.ago[level], found.distance[level] = latest.ago[level], latest.distance[level]
        found.size[level], found.unit[level] = latest.size[level], latest.unit[level]


@inline
def forget(memory: Record, points_ago: int) -> None:
    """Never match a stretch that holds this point. The latest that `search` took is 0 ago."""
    for level in range(LEVELS):
        points, scale = memory.points[level] & POINTS_MASK, SCALES[level]
        if 0 <= points_ago < least(points, LAG):
            sample = (points - 1 - points_ago) // scale - _stored(level, points // scale)
            memory.stage[FIRST_WORDS[level] + sample] |= SPOILED


@inline
def _stored(level: int, samples: int) -> int:
    """How many of them have left the stage."""
    return int(most(samples - DELAYS[level], 0) & -BLOCK)


@inline
def _take(memory: Record, level: int, value: float, is_joined: bool) -> None:
    points, scale = memory.points[level] & POINTS_MASK, SCALES[level]
    samples, phase = divmod(points, scale)
    stage, staged = into(memory.stage, FIRST_WORDS[level]), samples - _stored(level, samples)
    memory.points[level] = points + 1
    memory.sums[level * TAPS] += value
    if is_joined and points:
        memory.joined[level] = least(int(memory.joined[level]) + 1, SPAN * scale)
    else:
        memory.joined[level] = 0
        stage[staged] |= SPOILED
    if phase < scale - 1:
        return
    stage[staged] = to_word(_finish_sample(memory, level)) | stage[staged] & SPOILED
    staged += 1
    if staged == DELAYS[level] + BLOCK:
        store_block(memory, level, points + 1)
        staged -= BLOCK
    _match(memory, level, points + 1, staged)


@inline
def _finish_sample(memory: Record, level: int) -> float:
    """The latest sum against the four before it, which leaves out the stream's level."""
    sums, at = memory.sums, level * TAPS
    own, first, second, third = sums[at], sums[at + 1], sums[at + 2], sums[at + 3]
    sample = ((own - first) + (own - second)) + ((own - third) + (own - sums[at + 4]))
    sums[at], sums[at + 1], sums[at + 2], sums[at + 3], sums[at + 4] = 0, own, first, second, third
    return sample if abs(sample) > abs(own) * ROUNDING else 0.0


@inline
def _match(memory: Record, level: int, points: int, staged: int) -> None:
    found, unit, scale = memory.found, unit_of(memory, level), SCALES[level]
    found.ago[level] = found.distance[level] = found.size[level] = found.unit[level] = 0
    if not unit or staged < LENGTH or memory.joined[level] < SPAN * scale:
        return
    words, stretch = into(memory.stage, FIRST_WORDS[level] + staged - LENGTH), new_stretch()
    gain, size = gain_of(unit), 0
    for index in range(LENGTH):
        stretch[index] = to_code(from_word(words[index]), gain)
        size += abs(stretch[index] - FLAT)
    distance, slot, end = nearest(memory, level, stretch)
    if distance < NONE:
        found.ago[level] = points - int(memory.stamp[FIRST_SLOTS[level] + slot]) - end * scale
        found.distance[level], found.size[level], found.unit[level] = distance, size, unit
