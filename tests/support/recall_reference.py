"""Recall, written for reading. The CPU's and the GPU's code must give exactly its results."""

import math
from dataclasses import dataclass

import numpy as np

LENGTH, BLOCK = 16, 32
LEVELS = [(1, 128, 64), (3, 48, 64), (9, 16, 32)]  # Scale, delay and blocks kept.


def cut(number, bits):
    """With only its sign, its exponent and so many bits of its fraction."""
    return float((np.float64(number).view(np.int64) >> 52 - bits << 52 - bits).view(np.float64))


def magnitude(number):
    return int(np.float64(abs(number)).view(np.int64) >> 48)


def gain(unit):
    return 7168 / float(np.int64(unit << 48).view(np.float64))


def encode(sample, unit):
    steps = int(math.sqrt(min(abs(sample) * gain(unit), 127 * 175) + 576) - 23.5)
    return -steps if sample < 0 else steps


def decode(code, unit):
    return code * (abs(code) + 48) / gain(unit)


@dataclass
class Block:
    first: int  # The number of its first sample.
    codes: list
    ends: list  # Whether a stretch that may be matched ends at each sample.
    peak: int


class Level:
    def __init__(self, scale, delay, kept):
        self.scale, self.delay, self.kept = scale, delay, kept
        self.sums, self.samples, self.blocks = [0.0] * 4, [], []
        self.unit, self.found = 0, (0, 0, 0, 0)

    def take(self, values, gaps, trouble):
        if len(values) % self.scale:
            return
        own = 0.0
        for value in values[-self.scale :]:
            own += value
        fourth, third, second, first = self.sums[-4:]
        sample = ((own - first) + (own - second)) + ((own - third) + (own - fourth))
        self.sums.append(own)
        self.samples.append(cut(sample, 19) if abs(sample) > abs(own) / 2**44 else 0.0)
        ready = len(self.samples) - self.delay
        if ready > 0 and ready % BLOCK == 0:
            self.store(ready - BLOCK, gaps | trouble)
        is_whole = self.is_clear(len(self.samples) - 1, LENGTH, gaps)
        self.found = self.match() if self.unit and is_whole else (0, 0, 0, 0)

    def is_clear(self, last, samples, points):
        """Whether so many samples, up to `last`, depend on none of these points."""
        start = (last - samples - 3) * self.scale
        return start >= 0 and points.isdisjoint(range(start, (last + 1) * self.scale))

    def store(self, first, spoiled):
        numbers = range(first, first + BLOCK)
        samples = [self.samples[n] if self.is_clear(n, 1, spoiled) else 0.0 for n in numbers]
        ends = [self.is_clear(n, LENGTH, spoiled) for n in numbers]
        block = Block(first, [], ends, max(map(magnitude, samples)) if any(ends) else 0)
        if self.blocks and not any(ends) and not any(self.blocks[-1].ends):
            self.blocks.pop()
        self.blocks = [*self.blocks, block][-self.kept :]
        self.adapt_unit()
        block.codes = [encode(sample, self.unit) if self.unit else 0 for sample in samples]

    def adapt_unit(self):
        peaks = sorted((block.peak for block in self.blocks if block.peak >= 256), reverse=True)
        tame = [peak for peak in peaks if peak < peaks[len(peaks) // 2] + 160]
        if not tame:
            return
        unit = tame[max(len(tame) // 8, 1) if len(tame) > 2 else 0]
        if abs(unit - self.unit) > 8:
            for block in self.blocks if self.unit else []:
                block.codes = [encode(decode(code, self.unit), unit) for code in block.codes]
            self.unit = unit

    def match(self):
        latest = np.array([encode(sample, self.unit) for sample in self.samples[-LENGTH:]])
        codes = np.concatenate([block.codes for block in self.blocks])
        may_match = np.concatenate([block.ends for block in self.blocks])[LENGTH - 1 :]
        if not may_match.any():
            return 0, 0, 0, 0
        stretches = np.lib.stride_tricks.sliding_window_view(codes, LENGTH)
        distances = np.abs(stretches - latest).sum(axis=1)
        distance = distances[may_match].min()
        end = np.flatnonzero(may_match & (distances == distance))[-1] + LENGTH - 1
        ago = len(self.samples) - 1 - (self.blocks[end // BLOCK].first + end % BLOCK)
        return ago * self.scale, distance, np.abs(latest).sum(), self.unit


class ReferenceRecall:
    def __init__(self):
        self.levels = [Level(*level) for level in LEVELS]
        self.values, self.gaps, self.trouble = [], {0}, set()

    def search(self, value, is_joined):
        """Each level's points ago, distance, size and unit."""
        is_sound = abs(value) <= 1e300
        if not (is_joined and is_sound):
            self.gaps.add(len(self.values))
        self.values.append(float(value) if is_sound else 0.0)
        for level in self.levels:
            level.take(self.values, self.gaps, self.trouble)
        return [level.found for level in self.levels]

    def forget(self, points_ago):
        self.trouble.add(len(self.values) - 1 - points_ago)
