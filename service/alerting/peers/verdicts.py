"""Decides from a stream's last few samples whether it is unlike its peers.

It must have stayed off for a while, and be going nowhere. So a pod that is warming up is let be,
as is one that others are joining or leaving in a rollout.
"""

import math

import numpy as np

from colonnade.kernels.jit import inline, jit
from colonnade.service.alerting.peers.band import follows, mean
from colonnade.service.store.columns import Index, Table
from colonnade.service.types.settings import Settings, duration_seconds

WINDOW_MINUTES, LEAST_SAMPLES = 8, 4  # It judges by the longer of these.
_OFF = 0.75  # Of the bar. Every sample must pass this, and the typical one the bar itself.
_CLOSING_FAST, _CLOSING_STEADILY = 0.15, 0.01  # Of the gap, between the window's two halves.
_SCORE_POWER = 1.5

LIMITS = np.dtype(
    [
        ("bar", np.float64),  # The deviation that reaches the stream's `sensitivity`.
        ("side", np.int64),  # 0 for both.
        ("distance", np.float64),  # This and the next: `min_change`.
        ("share", np.float64),
        ("minutes", np.int64),  # This and the next: `min_duration`.
        ("points", np.int64),
    ]
)


def score(level: float) -> float:
    """0.5 at the edge of the band. Among peers that are alike, 0.8 at twice their median."""
    return float(1 - 0.5 ** (level**_SCORE_POWER))


def limits_of(every: Table) -> Table:
    """A fleet's streams share a few objects of settings, so only those are read."""
    ids = np.fromiter(map(id, every), np.int64, len(every))
    _, firsts, kinds = np.unique(ids, return_index=True, return_inverse=True)
    return np.array([_limits(every[first]) for first in firsts.tolist()], LIMITS)[kinds]


def _limits(settings: Settings) -> tuple[float, int, float, float, int, int]:
    bar = (-math.log2(1 - settings.threshold)) ** (1 / _SCORE_POWER)
    change, span = settings.min_change or 0.0, settings.min_duration or 0
    least_change = (0.0, float(change[:-1]) / 100) if isinstance(change, str) else (change, 0.0)
    least_run = (math.ceil(duration_seconds(span) / 60), 0) if isinstance(span, str) else (0, span)
    return bar, {"up": 1, "down": -1, "both": 0}[settings.direction], *least_change, *least_run


@jit
def judge(samples: Table, offsets: Index, judged: Index, over: Index, limits: Table) -> Index:
    """Judge the samples of stream `i` in the minutes after `judged[i]` and up to `over[i]`.

    Returns for each sample that finds it unlike its peers the length of its window, and else 0.
    """
    windows, sizes = np.zeros(len(samples), np.int8), np.empty(WINDOW_MINUTES)
    for stream in range(len(limits)):
        own, start = limits[stream], offsets[stream]
        for at in range(start, offsets[stream + 1]):
            sample = samples[at]
            if sample["minute"] <= judged[stream] or sample["minute"] > over[stream]:
                continue
            sample["level"] = min(abs(sample["deviation"]), own["bar"] * _OFF)
            sample["run_minutes"] = sample["run_points"] = 0
            if not _is_off(sample, own):
                continue
            sample["run_minutes"], sample["run_points"] = 1, sample["points"]
            if at > start and _continues(sample, samples[at - 1]):
                before = samples[at - 1]
                sample["run_minutes"] = before["run_minutes"] + sample["minute"] - before["minute"]
                sample["run_points"] = min(before["run_points"] + sample["points"], 1 << 30)
            length = _window(samples, at, start)
            if length == 0:
                continue
            for place in range(length):
                sizes[place] = abs(samples[at - place]["deviation"])
            sizes[:length].sort()
            sample["level"] = sizes[(length - 1) // 2]
            has_lasted = sample["run_minutes"] >= own["minutes"]
            has_lasted &= sample["run_points"] >= own["points"]
            if has_lasted and sample["level"] >= own["bar"]:
                window = samples[at + 1 - length : at + 1]
                windows[at] = 0 if _is_closing(window) or _fleet_is_moving(window) else length
    return windows


@inline
def _is_off(sample: np.void, limits: np.void) -> bool:
    deviation, distance = sample["deviation"], abs(mean(sample) - sample["median"])
    if abs(deviation) < limits["bar"] * _OFF or deviation * limits["side"] < 0:
        return False
    return bool(distance >= max(limits["distance"], limits["share"] * abs(sample["median"])))


@inline
def _continues(sample: np.void, before: np.void) -> bool:
    is_same_side = (sample["deviation"] > 0) == (before["deviation"] > 0)
    return bool(before["run_minutes"] > 0 and is_same_side and follows(sample, before))


@inline
def _window(samples: Table, at: int, start: int) -> int:
    """How many samples make a window that ends here, or 0 if its run is too short."""
    for length in range(LEAST_SAMPLES, min(WINDOW_MINUTES, at + 1 - start) + 1):
        minutes = samples[at]["minute"] - samples[at + 1 - length]["minute"] + 1
        if minutes >= WINDOW_MINUTES:
            return length if minutes <= samples[at]["run_minutes"] else 0
    return 0


@inline
def _is_closing(window: Table) -> bool:
    """Whether the stream itself moves towards its peers: fast, or slowly and without a break."""
    half, side = len(window) // 2, 1.0 if window[0]["deviation"] > 0 else -1.0
    gap = moved = 0.0
    least_early, most_late = np.inf, 0.0
    for place in range(half):
        early, late = window[place], window[len(window) - 1 - place]
        gap += abs(mean(early) - early["median"])
        moved += side * (mean(early) - mean(late))
        least_early, most_late = min(least_early, _share(early)), max(most_late, _share(late))
    is_steady = most_late < least_early * (1 - _CLOSING_STEADILY / 10)
    return moved >= gap * (_CLOSING_STEADILY if is_steady else _CLOSING_FAST)


@inline
def _share(sample: np.void) -> float:
    """Its gap as a share of the median, which a swing of the whole fleet leaves as it is."""
    return float(abs(mean(sample) - sample["median"]) / (abs(sample["median"]) or 1.0))


@inline
def _fleet_is_moving(window: Table) -> bool:
    first, last = window[0], window[len(window) - 1]
    return bool(abs(last["company"] - first["company"]) > last["peers"] // 100)
