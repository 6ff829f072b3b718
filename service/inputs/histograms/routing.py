"""Applies the rules to a histogram's series."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

from colonnade.service.alerting.rules import HistogramRoute, Rules
from colonnade.service.inputs.histograms.buckets import Snapshot
from colonnade.service.inputs.prometheus.labelled import derived_key, digest
from colonnade.service.types.labels import NAME, Labels, labels_of, stream_id

_SUFFIX = "_bucket"


@dataclass(frozen=True)
class Target:
    """What becomes of one histogram. The keys are those of the series that it gives."""

    series: str
    member: int  # A hash of the series.
    merged: int  # A hash of what its streams' ids share.
    is_merged: bool
    quantiles: tuple[tuple[float, bytes], ...]
    count_key: bytes  # For its count so far, which is a counter,
    rate_key: bytes  # or for its rate, where it counts anew in each interval.

    @classmethod
    def of(cls, labels: Labels, route: HistogramRoute) -> Self:
        series, rate = stream_id(labels), route.rate_labels()
        member = series if route.is_merged else None
        return cls(
            series,
            digest(series),
            digest(stream_id(route.labels)),
            route.is_merged,
            tuple((q, derived_key(route.quantile_labels(q), False)) for q in route.quantiles),
            derived_key(rate, True, member),
            derived_key(rate, False, member),
        )


class Bucket(NamedTuple):
    """A series of a classic histogram."""

    target: Target
    bound: str


@dataclass(frozen=True)
class Arrivals:
    """A request's histograms. Times are in milliseconds, and None is a stale marker."""

    snapshots: list[tuple[Target, int, Snapshot]]
    buckets: list[tuple[Bucket, int, float | None]]

    def __len__(self) -> int:
        return len(self.snapshots) + len(self.buckets)


def route_whole(rules: Rules, labels: Labels) -> Target | None:
    if NAME not in labels:
        raise ValueError("a histogram needs a name")
    route = rules.route_histogram(labels, is_classic=False)
    return Target.of(labels, route) if route else None


def route_bucket(rules: Rules, labels: Labels) -> Bucket | None:
    """None unless the rules ask for its histogram's quantiles."""
    name = labels.get(NAME, "")
    if (
        not rules.has_quantiles
        or "le" not in labels
        or not name.endswith(_SUFFIX)
        or name == _SUFFIX
    ):
        return None
    own = {**labels, NAME: name.removesuffix(_SUFFIX)}
    text = own.pop("le")
    if (route := rules.route_histogram(own, is_classic=True)) is None:
        return None
    try:
        bound = float(text) + 0.0  # So that "-0" is "0".
    except ValueError:
        bound = math.nan
    if not bound > -math.inf:
        raise ValueError("a bucket's `le` must be a number")
    return Bucket(Target.of(own, route), repr(bound))


def merged_of(stream: str) -> int | None:
    """`Target.merged`, if this may be a quantile's stream."""
    if 'quantile="' not in stream or stream_id(labels := labels_of(stream)) != stream:
        return None
    return digest(stream_id({k: v for k, v in labels.items() if k != "quantile"}))
