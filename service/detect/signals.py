"""The signals, by their place in a reading, and how strict each one's bar is."""

import numpy as np

from colonnade.service.types.points import (
    FLAT,
    NEW_LABEL,
    OUT_OF_RANGE,
    RELATION,
    RHYTHM,
    SEQUENCE,
    SHAPE,
    SHIFT,
    SPIKE,
    TREND,
)

STRICTNESS = np.dtype(
    [
        ("floor", "f8"),  # The lowest bar.
        ("over_highest", "f8"),  # It rises by this multiple of the highest peak's excess,
        ("over_routine", "f8"),  # or by this one of a routine peak's.
        ("settling", "f8"),  # At this maturity the bar is doubled. The excess falls as its square.
        ("per_speed", "f8"),  # It rises by this share of `speed`: more points, more chances.
        ("memory_days", "f8"),  # Peaks fade over this many days, and some points.
    ]
)

# Those with a bar that is learned. The first seven say that the level is wrong.
MISS, OUTLIER, PLATEAU, SURGE, UNSEASONAL, CREEP, OUTAGE, STUCK, RECALL, PARTNER = range(10)
BARS = np.array(
    [
        (5.5, 0.086, 3.3, 250.0, 0.029, 1.0),  # MISS, in usual errors.
        (4.7, 0.14, 5.4, 220.0, 0.52, 3.0),  # OUTLIER and the next four, in deviations.
        (4.3, 0.041, 4.0, 34.0, 0.041, 14.0),
        (9.9, 0.22, 5.3, 38.0, 0.033, 3.0),
        (10.0, 0.4, 3.1, 140.0, 0.087, 14.0),
        (4.1, 0.4, 2.7, 96.0, 0.26, 14.0),
        (2.5, 0.1, 3.0, 200.0, 0.5, 14.0),  # OUTAGE, in points.
        (60.0, 2.0, 3.0, 150.0, 0.05, 14.0),  # STUCK, in moves or events that did not come.
        (8.0, 1.0, 2.5, 500.0, 0.05, 14.0),  # RECALL and PARTNER, in deviations.
        (7.0, 1.5, 2.0, 300.0, 0.05, 14.0),
    ],
    STRICTNESS,
)
BARRED = len(BARS)
# Those whose statistic is already 1 at their bar.
RANGE, QUICK_RANGE, QUIET, MISSED_JOB, ORDER, LABEL, KNOWN_RANGE = range(BARRED, BARRED + 7)
COUNT = KNOWN_RANGE + 1

NAMES = (
    *("miss", "outlier", "plateau", "surge", "unseasonal", "creep", "outage", "stuck", "recall"),
    *("partner", "range", "quick range", "quiet", "missed job", "order", "label", "known range"),
)
REASONS = (
    *(SPIKE, SPIKE, SHIFT, SHIFT, SHIFT, TREND, SHIFT, FLAT, SHAPE),
    *(RELATION, OUT_OF_RANGE, SHIFT, FLAT, RHYTHM, SEQUENCE, NEW_LABEL, OUT_OF_RANGE),
)
# As bits. These say that the value is away from where it should be,
OF_LEVEL = (1 << STUCK) - 1 | 1 << RANGE | 1 << QUICK_RANGE
# and these cannot tell how bad things are, so they never page.
NEVER_PAGE = 1 << RECALL | 1 << RANGE | 1 << QUICK_RANGE | 1 << QUIET | 1 << ORDER
NOVELTY_BIT = 1 << COUNT  # In `Options.removed`: the model's part in ranking.
