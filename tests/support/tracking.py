"""For tests that drive a tracker with no server."""

import numpy as np

from colonnade.service.live.log_events import Configured, Start
from colonnade.service.store.progress import UNSTARTED


def start_of(last_times, positions, settings):
    """Streams with handles and keys from 1 up, whose points all arrived on time."""
    progress = np.full(len(positions) + 1, UNSTARTED)
    progress["key"] = handles = np.arange(len(progress))
    progress["last_time"][1:], progress["position"][1:] = last_times, positions
    progress["last_arrival"] = progress["last_time"].clip(1)
    streams = Configured(handles, handles, [settings] * len(handles))
    return Start(streams, progress["position"].copy(), progress)
