"""Puts together what the ranks of a sharded pool give. Each rank judges every stream."""

from collections.abc import Sequence
from dataclasses import replace

from colonnade.kernels.state import ModelState
from colonnade.service.detect.snapshot import Snapshot
from colonnade.service.types.points import Points, Scores


def home(slot: int, ranks: int) -> int:
    return slot % ranks


def join_scores(points: Points, parts: Sequence[Scores]) -> Scores:
    return parts[0]


def join_snapshots(parts: Sequence[Snapshot]) -> Snapshot:
    shards = zip(*(part.models for part in parts), strict=True)
    return replace(parts[0], models=[ModelState.join(each) for each in shards])
