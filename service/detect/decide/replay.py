"""The alerts that stored scores would have raised under other settings."""

import math

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.jit import jit
from colonnade.service.detect.decide.alerts import Alerts, decide
from colonnade.service.detect.options import pack
from colonnade.service.detect.records import Record
from colonnade.service.types.settings import Settings


def replay_alerts(
    settings: Settings,
    timestamps: NDArray[np.int64],
    anomaly_score: NDArray[np.float64],
    flags: NDArray[np.uint8],
) -> NDArray[np.bool_]:
    """For one stream."""
    if not len(timestamps) == len(anomaly_score) == len(flags):
        raise ValueError("timestamps, scores and flags must have the same length")
    raised = np.zeros(len(flags), np.bool_)
    _replay(
        np.zeros(1, Alerts.dtype),
        pack(settings),
        np.array(timestamps, np.int64),
        np.array(anomaly_score, np.float64),
        np.array(flags, np.uint8),
        raised,
    )
    return raised


@jit
def _replay(
    alerts: Record,
    options: Record,
    timestamps: NDArray[np.int64],
    scores: NDArray[np.float64],
    flags: NDArray[np.uint8],
    raised: NDArray[np.bool_],
) -> None:
    for row in range(len(scores)):
        if not math.isnan(scores[row]):
            raised[row] = decide(alerts[0], options[0], timestamps[row], scores[row], flags[row])
