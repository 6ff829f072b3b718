"""A histogram's counts: how they are added up, and their quantiles as Prometheus 3 finds them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple, Self

NOT_A_COUNT = "a histogram's counts must be finite, and not negative"
_SCALES = range(-10, 21)  # OpenTelemetry's, which take in Prometheus's.
_GREATEST_COUNT = 1e30
_GREATEST_EXPONENT = 1023


@dataclass(frozen=True)
class Explicit:
    """Buckets with bounds of the sender's choice. Stored as JSON, as are the next two."""

    bounds: tuple[float, ...]
    counts: tuple[float, ...]  # Of values up to each bound, and then of all.

    @classmethod
    def checked(cls, bounds: Iterable[float], counts: Iterable[float]) -> Self:
        new = cls(tuple(bounds), tuple(map(float, counts)))
        if len(new.counts) != len(new.bounds) + 1:
            raise ValueError("a histogram needs one more count than it has bounds")
        if not all(low < high for low, high in pairwise((-math.inf, *new.bounds, math.inf))):
            raise ValueError("a histogram's bounds must be finite, and rise")
        _check_counts(new.counts)
        return new

    @classmethod
    def sum(cls, parts: Sequence[tuple[Self, float]]) -> Self:
        """Each times its weight, at the bounds that all have."""
        bounds = parts[0][0].bounds
        if any(one.bounds != bounds for one, _ in parts):
            bounds = tuple(sorted(set(bounds).intersection(*(one.bounds for one, _ in parts))))
        rows = [[weight * count for count in one._at(bounds)] for one, weight in parts]
        return cls(bounds, tuple(map(sum, zip(*rows, strict=True))))

    def total(self) -> float:
        return self.counts[-1]

    def has_fallen(self) -> bool:
        return min(self.counts) < 0

    def quantile(self, share: float) -> float:
        rank = share * max(self.counts)
        if not rank or not self.bounds:
            return math.nan
        lower = below = 0.0
        for upper, count in zip(self.bounds, self.counts, strict=False):
            if count >= rank:
                if upper == self.bounds[0] and upper <= 0:
                    return upper
                return lower + (upper - lower) * (rank - below) / (count - below)
            lower, below = upper, max(count, below)
        return self.bounds[-1]

    def _at(self, bounds: tuple[float, ...]) -> tuple[float, ...]:
        if len(bounds) == len(self.bounds):
            return self.counts
        counts = dict(zip(self.bounds, self.counts, strict=False))
        return (*map(counts.__getitem__, bounds), self.total())


@dataclass(frozen=True)
class Exponential:
    """Bucket `i` ends at 2 ** (i / 2 ** scale), or at its negative."""

    scale: int
    zero_width: float
    zero: float  # The count of values within that distance of zero.
    positive: dict[int, float]
    negative: dict[int, float]

    def checked(self) -> Self:
        if self.scale not in _SCALES:
            raise ValueError(f"a histogram cannot have the schema or scale {self.scale}")
        if not 0 <= self.zero_width < math.inf:
            raise ValueError("a histogram's zero threshold must be finite, and not negative")
        _check_counts(self._counts())
        return self

    @classmethod
    def sum(cls, parts: Sequence[tuple[Self, float]]) -> Self:
        """Each times its weight, at the coarsest scale and the widest zero bucket among them."""
        scale = min(one.scale for one, _ in parts)
        width, zero = max(one.zero_width for one, _ in parts), 0.0
        sides = defaultdict[int, float](float), defaultdict[int, float](float)
        for one, weight in parts:
            zero, shift = zero + weight * one.zero, one.scale - scale
            for side, counts in zip(sides, (one.positive, one.negative), strict=True):
                for index, count in counts.items():
                    if one.zero_width < width and one._bound(index - 1) < width:
                        zero += weight * count
                    else:
                        side[(index - 1 >> shift) + 1] += weight * count
        return cls(scale, width, zero, *map(dict, sides))

    def total(self) -> float:
        return sum(self._counts())

    def has_fallen(self) -> bool:
        return min(self._counts()) < 0

    def quantile(self, share: float) -> float:
        """Within a bucket, values are taken to be spread evenly on a log scale."""
        buckets = [
            *((-1, index, self.negative[index]) for index in sorted(self.negative, reverse=True)),
            (0, 0, self.zero),
            *((1, index, self.positive[index]) for index in sorted(self.positive)),
        ]
        if not (buckets := [bucket for bucket in buckets if bucket[2] > 0]):
            return math.nan
        # A rank that falls between two buckets takes the one farther from the median.
        is_upper = share >= 0.5
        rank = (1 - share if is_upper else share) * self.total()
        for sign, index, count in reversed(buckets) if is_upper else buckets:  # noqa: B007
            if rank <= count:
                break
            rank -= count
        part = 1 - rank / count if is_upper else rank / count
        if sign:
            return sign * self._bound(index - 1 + part if sign > 0 else index - part)
        lower = 0 if self.positive and not self.negative else -self.zero_width
        upper = 0 if self.negative and not self.positive else self.zero_width
        return lower + (upper - lower) * part

    def _bound(self, index: float) -> float:
        return math.exp2(min(index / 2.0**self.scale, _GREATEST_EXPONENT))

    def _counts(self) -> Iterator[float]:
        yield self.zero
        yield from self.positive.values()
        yield from self.negative.values()


Buckets = Explicit | Exponential
# Whether it counts since its process began, since its last export, or what is there now.
Temporality = Literal["cumulative", "delta", "gauge"]


@dataclass(frozen=True)
class Snapshot:
    """A histogram at one time."""

    buckets: Buckets | None  # None for a stale marker.
    temporality: Temporality = "cumulative"
    start: int = 0  # When it began to count, in milliseconds, if that is known.


class HistogramSample(NamedTuple):
    key: bytes  # Of its series.
    milliseconds: int
    snapshot: Snapshot | str  # Or why it is invalid.


def add_up(parts: Sequence[tuple[Buckets, float]]) -> Buckets:
    """Each times its weight. The two kinds cannot be added, so the finer one wins."""
    if exponential := [(one, weight) for one, weight in parts if isinstance(one, Exponential)]:
        return Exponential.sum(exponential)
    return Explicit.sum([(one, weight) for one, weight in parts if isinstance(one, Explicit)])


def is_count(number: float) -> bool:
    return 0 <= number < _GREATEST_COUNT


def _check_counts(counts: Iterable[float]) -> None:
    if not all(map(is_count, counts)):
        raise ValueError(NOT_A_COUNT)
