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
        ("over_heavy", "f8"),  # What that has beyond Gaussian noise's counts this much more.
        ("settling", "f8"),  # At this maturity the bar is doubled. The excess falls as its square.
        ("per_speed", "f8"),  # It rises by this share of `speed`: more points, more chances.
        ("memory_days", "f8"),  # Peaks fade over this many days, and some points.
    ]
)

# Those with a bar that is learned. The first seven say that the level is wrong.
MISS, OUTLIER, PLATEAU, SURGE, UNSEASONAL, CREEP, OUTAGE, STUCK, PARTNER = range(9)
BARS = np.array(
    [
        (4.9, 0.12, 3.3, 8.0, 190.0, 0.031, 1.3),  # MISS, in usual errors.
        (4.7, 0.14, 4.0, 0.01, 310.0, 0.52, 8.0),  # OUTLIER and the next four, in deviations.
        (6.0, 0.057, 4.0, 0.01, 34.0, 0.041, 14.0),
        (7.1, 0.22, 7.4, 0.01, 38.0, 0.033, 3.0),
        (20.0, 0.4, 3.1, 0.01, 140.0, 0.087, 14.0),
        (4.5, 0.41, 2.7, 0.01, 115.0, 0.85, 14.0),
        (2.5, 0.1, 3.0, 0.0, 200.0, 0.5, 14.0),  # OUTAGE, in points.
        (60.0, 1.3, 3.0, 0.0, 150.0, 0.05, 14.0),  # STUCK, in moves or events that did not come.
        (4.5, 0.7, 2.0, 0.0, 300.0, 0.05, 14.0),  # PARTNER, in deviations.
    ],
    STRICTNESS,
)
BARRED = len(BARS)
# Those whose statistic is already 1 at their bar.
RECALL, RANGE, QUICK_RANGE, QUIET, MISSED_JOB, ORDER, LABEL, KNOWN_RANGE = range(BARRED, BARRED + 8)
COUNT = KNOWN_RANGE + 1

# Each signal's name, and the reason that it gives unless it is of the level.
_TOLD = {
    "miss": SPIKE,
    "outlier": SPIKE,
    "plateau": SHIFT,
    "surge": SHIFT,
    "unseasonal": SHIFT,
    "creep": TREND,
    "outage": SHIFT,
    "stuck": FLAT,
    "partner": RELATION,
    "recall": SHAPE,
    "range": OUT_OF_RANGE,
    "quick range": SHIFT,
    "quiet": FLAT,
    "missed job": RHYTHM,
    "order": SEQUENCE,
    "label": NEW_LABEL,
    "known range": OUT_OF_RANGE,
}
NAMES, REASONS = tuple(_TOLD), tuple(_TOLD.values())
# As bits. These say that the value is away from where it should be.
OF_LEVEL = (1 << STUCK) - 1 | 1 << RANGE | 1 << QUICK_RANGE
SIDED = OF_LEVEL | 1 << PARTNER | 1 << MISSED_JOB | 1 << KNOWN_RANGE
# These cannot tell how bad things are, so they never page.
NEVER_PAGE = 1 << RECALL | 1 << RANGE | 1 << QUICK_RANGE | 1 << QUIET | 1 << ORDER
NOVELTY_BIT = 1 << COUNT  # In `Options.removed`: the model's own score.
