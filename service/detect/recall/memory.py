"""What recall keeps for one field, and what it reports. docs/recall.md describes the method.

Each level cuts the points into samples. A sample waits in the level's *stage* while its points can
still be called trouble, and then moves, as one byte and in a block of 32, into the level's *ring*.
"""

from itertools import accumulate

import numpy as np

LAG = 128  # `forget` can reach this many of the latest points, so they are not searched yet.
LENGTH = 16  # Samples in a stretch.
TAPS = 5  # A sample compares one sum of points with the four before it.
SPAN = LENGTH + TAPS - 1  # So a stretch depends on this many sums.
BLOCK = 32

SCALES = (1, 3, 9)  # Points in a sample.
DELAYS = (128, 48, 16)  # Samples that stay staged: LAG points or more, and at least a stretch.
SLOTS = (64, 64, 32)  # Blocks in a ring.
LEVELS = len(SCALES)

# Where each level's part begins in the arrays that the levels share.
FIRST_SLOTS = (0, *accumulate(SLOTS))
FIRST_WORDS = (0, *accumulate(delay + BLOCK for delay in DELAYS))
# A ring begins with a copy of its last LENGTH codes, so that no stretch wraps round.
FIRST_CODES = (0, *accumulate(LENGTH + slots * BLOCK for slots in SLOTS))

POINTS_MASK = (1 << 48) - 1

FOUND = np.dtype(
    [
        ("ago", "u4", (LEVELS,)),  # Points from the nearest stretch's end to the latest one's.
        ("distance", "u2", (LEVELS,)),  # The sum of their codes' absolute differences.
        ("size", "u2", (LEVELS,)),  # The latest stretch's distance from a flat one.
        ("unit", "u2", (LEVELS,)),  # Of the codes. It is 0 if the level has no result.
        ("padding", "u2"),
    ]
)

RECALL = np.dtype(
    [
        # Levels share no field, not even the count of points, so a GPU runs them side by side.
        ("points", "i8", (LEVELS,)),
        ("sums", "f8", (LEVELS * TAPS,)),  # For each level, the unfinished sum and then older ones.
        ("found", FOUND),  # It stands until the level's next sample.
        ("joined", "u2", (LEVELS,)),  # Points since the last gap, up to a stretch's worth.
        ("healthy", "u2", (LEVELS,)),  # Samples since trouble, as of the last one stored.
        ("newest", "u2", (LEVELS,)),  # The slot last written.
        ("unit", "u2", (LEVELS,)),
        ("codes", "u1", (FIRST_CODES[-1],)),  # Not last, since vectors read a little past it.
        ("stage", "u4", (FIRST_WORDS[-1],)),
        # By slot. Bit i says that the stretch that ends at the block's sample i may be matched.
        ("whole", "u4", (FIRST_SLOTS[-1],)),
        ("stamp", "u4", (FIRST_SLOTS[-1],)),  # The count of points at the block's first sample.
        ("peak", "u2", (FIRST_SLOTS[-1],)),  # The magnitude of its largest healthy sample.
    ]
)
