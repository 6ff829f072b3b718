"""The median of a set of peers in each minute, and the band in which a stream is like them.

The spread is taken between the quartiles, so a quarter of the peers may be off on each side.
"""

import math

import numpy as np

from colonnade.kernels.jit import inline, jit
from colonnade.service.alerting.peers.samples import Floats
from colonnade.service.store.columns import Index, Table

LEAST_PEERS = 4
LEAST_FACTOR = 1.5  # However alike the peers are, a stream may be this much bigger or smaller.
_LEAST_SIGMAS = 4.0
_QUARTILE_SIGMAS = 1.35  # The distance between the quartiles of a normal distribution.
_ZERO = 0.01  # In ratios, nothing counts as less than this share of the median.
_GREATEST_DEVIATION = 20.0
_NO_MINUTE = 1 << 62


@jit
def compare(samples: Table, offsets: Index, sets: Index, judged: Index, over: Index) -> None:
    """Fill in the samples of set `i`, which has the streams from `sets[i]` to `sets[i + 1]`, in
    the minutes after `judged[i]` and up to `over[i]`.
    """
    for number in range(len(sets) - 1):
        first, size = sets[number], sets[number + 1] - sets[number]
        starts, stops = offsets[first : first + size], offsets[first + 1 : first + size + 1]
        cursors, minute = starts.copy(), judged[number]
        values, steps, fresh = np.empty(size), np.empty(size), np.empty(size, np.int64)
        while minute <= over[number]:
            count, fresh_count, following = 0, 0, _NO_MINUTE
            for stream in range(size):
                at = cursors[stream]
                while at < stops[stream] and samples[at]["minute"] <= minute:
                    at += 1
                cursors[stream] = at
                if at < stops[stream]:
                    following = min(following, samples[at]["minute"])
                if at == starts[stream]:
                    continue
                sample = samples[at - 1]
                if sample["minute"] + sample["lasts"] >= minute:
                    values[count] = mean(sample)
                    steps[count] = _step(samples, at - 1, starts[stream])
                    count += 1
                    if sample["minute"] == minute and minute > judged[number]:
                        fresh[fresh_count] = stream
                        fresh_count += 1
            if fresh_count:
                _place(samples, starts, cursors, fresh[:fresh_count], values[:count], steps[:count])
            minute = following


@inline
def mean(sample: np.void) -> float:
    return float(sample["total"] / sample["points"])


@inline
def follows(sample: np.void, before: np.void) -> bool:
    """Whether there is no gap between two samples of a stream."""
    return bool(sample["minute"] <= before["minute"] + before["lasts"] + 1)


@inline
def _step(samples: Table, at: int, start: int) -> float:
    if at == start or not follows(samples[at], samples[at - 1]):
        return 0.0
    return abs(mean(samples[at]) - mean(samples[at - 1]))


@inline
def _place(
    samples: Table, starts: Index, cursors: Index, fresh: Index, values: Floats, steps: Floats
) -> None:
    count = len(values)
    if count < LEAST_PEERS:
        for stream in fresh:
            sample = samples[cursors[stream] - 1]
            sample["median"] = sample["lower"] = sample["upper"] = np.nan
            sample["deviation"], sample["peers"], sample["company"] = 0.0, count, 0
        return
    values.sort()
    median = (values[(count - 1) // 2] + values[count // 2]) / 2
    # On the far side one value less is left out, which among four peers keeps three.
    near, far = count // 4, (count - 1) // 4
    # The farthest of many healthy peers is farther off than the farthest of a few.
    sigmas = max(_LEAST_SIGMAS, math.sqrt(2 * math.log(count)) + 0.7)
    below, below_is_ratio = _width(values[near], values[count - 1 - far], median, sigmas)
    above, above_is_ratio = _width(values[far], values[count - 1 - near], median, sigmas)
    lower, upper = _edge(median, -below, below_is_ratio), _edge(median, above, above_is_ratio)
    # Where most peers are equal, as with rare errors, their blips show the noise instead.
    is_tied, blip = values[near] == values[count - 1 - near], count - 1 - count // 200
    if is_tied:
        steps.sort()
    for stream in fresh:
        sample = samples[cursors[stream] - 1]
        value, noise = mean(sample), 0.0
        if is_tied:
            is_own = _step(samples, cursors[stream] - 1, starts[stream]) >= steps[blip]
            noise = 2 * steps[blip - is_own]
        if value > median:
            size = _size(value, median, above, above_is_ratio, noise)
        else:
            size = _size(value, median, below, below_is_ratio, noise)
        sample["median"], sample["peers"], sample["company"] = median, count, 0
        sample["lower"], sample["upper"] = min(lower, median - noise), max(upper, median + noise)
        sample["deviation"] = size if value > median else -size
        if size > 0.25:
            place = np.searchsorted(values, (value + median) / 2)
            sample["company"] = count - place if value > median else place


@inline
def _width(low: float, high: float, median: float, sigmas: float) -> tuple[float, bool]:
    """A log of a ratio where the peers share a sign, as sizes are spread in proportion."""
    if low > 0 or high < 0:
        spread = abs(math.log(abs(high)) - math.log(abs(low)))
        return max(sigmas * spread / _QUARTILE_SIGMAS, math.log(LEAST_FACTOR)), True
    return max(sigmas * (high - low) / _QUARTILE_SIGMAS, (LEAST_FACTOR - 1) * abs(median)), False


@inline
def _edge(median: float, width: float, is_ratio: bool) -> float:
    if is_ratio:
        return median * math.exp(min(width if median > 0 else -width, 300.0))
    return median + width


@inline
def _size(value: float, median: float, width: float, is_ratio: bool, noise: float) -> float:
    if value == median:
        return 0.0
    size = abs(math.log(max(value / median, _ZERO))) if is_ratio else abs(value - median)
    return min(size / width, abs(value - median) / noise, _GREATEST_DEVIATION)
