"""Joins what the ranks of a sharded group give. Each stream is judged on one of them, its home."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from colonnade.kernels.state import ModelState
from colonnade.service.detect.snapshot import Snapshot
from colonnade.service.types.points import Points, Scores


def home(slot: int, ranks: int) -> int:
    return slot % ranks


def join_scores(points: Points, parts: Sequence[Scores]) -> Scores:
    """From every rank's, in their order."""
    if len(parts) == 1:
        return parts[0]
    homes = np.repeat((points.slots % len(parts)).astype(np.uint16), np.diff(points.offsets))
    rows = [np.flatnonzero(homes == rank) for rank in range(len(parts))]
    joined = Scores.blank((len(homes),))
    for name, column in joined.columns().items():
        for own, part in zip(rows, parts, strict=True):
            column[own] = getattr(part, name)
    shares = [part.contributions for part in parts if part.contributions is not None]
    return replace(joined, contributions=np.sum(shares, axis=0)) if shares else joined


def join_snapshots(parts: Sequence[Snapshot]) -> Snapshot:
    if len(parts) == 1:
        return parts[0]
    (whole,) = (part for part in parts if len(part.state.stream))
    by_model = zip(*(part.models for part in parts), strict=True)
    return replace(whole, models=list(map(ModelState.join, by_model)))
