"""Streams that take recall down each of its paths."""

from typing import NamedTuple

import numpy as np


class Stream(NamedTuple):
    values: np.ndarray
    is_joined: np.ndarray
    is_trouble: np.ndarray


def beats(points, seed=0, period=75, noise=0.01):
    """A waveform with a tall, narrow beat and a low, wide one."""
    phase = np.arange(points) % period / period
    shape = np.exp(-(((phase - 0.2) / 0.03) ** 2)) + 0.3 * np.exp(-(((phase - 0.6) / 0.1) ** 2))
    return shape + noise * np.random.default_rng(seed).normal(size=points)


def varied_stream(seed, points):
    """Spells of unlike shapes and sizes, with wild points, gaps, and short and long trouble."""
    random = np.random.default_rng(seed)
    values, size = np.zeros(points), 10.0 ** random.choice([-305, -30, 0, 0, 100, 297])
    cuts = [0, *np.sort(random.integers(0, points + 1, 5)), points]
    for spell in map(slice, cuts[:-1], cuts[1:]):
        count = spell.stop - spell.start
        shapes = [
            random.normal(size=count),
            random.standard_t(1, size=count).clip(-9, 9),
            random.normal(size=count).cumsum() / 10,
            random.poisson(0.02, count),
            beats(count, seed),
            np.arange(count) % 7,
            np.full(count, 0.1),
        ]
        values[spell] = shapes[random.integers(len(shapes))] * size * random.choice([1, 1, 3, 50])
    is_wild = random.random(points) < 0.001
    values[is_wild] = random.choice([1e100, -1e300, 1.7e308, np.inf, np.nan], is_wild.sum())
    is_trouble = random.random(points) < 0.001
    for share in (1, 0.3):
        long = is_trouble[random.integers(points + 1) :][: points // 10]
        long |= random.random(len(long)) < share
    return Stream(values, random.random(points) > 0.001, is_trouble)
