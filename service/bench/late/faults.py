"""Sends the same streams in order and out of order, and compares their alerts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product, zip_longest

import numpy as np

from colonnade.service.bench.late.streams import DISORDERS, IN_ORDER, Index, Stream, generate
from colonnade.service.live.core import Core
from colonnade.service.live.ids import Ids
from colonnade.service.live.submission import Submission
from colonnade.service.types.clock import SECOND
from colonnade.service.types.points import REASONS, Status


@dataclass
class Tally:
    """Of one disorder. The counters go by the kind of stream, and the fault or the reason."""

    points: int = 0
    late: int = 0
    lost: int = 0  # Points that history lacks, or has with another value or without a score.
    faults: int = 0
    found: int = 0
    missed: Counter[str] = field(default_factory=Counter)  # Of those that were found in order.
    false: Counter[str] = field(default_factory=Counter)


async def compare(
    core: Core, seeds: Sequence[int], steps: Sequence[int], faults: int
) -> dict[str, Tally]:
    """`steps` are cadences in seconds. Each stream has so many faults."""
    sent: dict[str, tuple[str, Stream]] = {}
    requests: list[list[tuple[int, Index]]] = []  # For each stream: its number, and some rows.
    for seed, step in product(seeds, steps):
        for (kind, stream), (way, name) in product(
            enumerate(generate(seed, step, faults)), enumerate(DISORDERS)
        ):
            random = np.random.default_rng([seed, step, kind, way])
            parts = [stream.past, *DISORDERS[name](random, stream.present)]
            requests.append([(len(sent), rows) for rows in parts])
            sent[f"{seed}.{step}.{kind}.{way}"] = name, stream
    streams = [stream for _, stream in sent.values()]
    for turn in zip_longest(*requests):
        await send(core, list(sent), streams, [part for part in turn if part])

    tallies, in_order = {name: Tally() for name in DISORDERS}, set[int]()
    for stream_id, (name, stream) in sent.items():
        records, tally = (await core.history(stream_id)).records, tallies[name]
        is_kept = np.isin(stream.times * SECOND, records["timestamp"])
        is_sound = (records["value"] == stream.values[is_kept]) & (records["anomaly_score"] >= 0)
        tally.points += len(stream.present)
        tally.late += int((records["status"] == Status.OUT_OF_ORDER).sum())
        tally.lost += len(stream.values) - int(is_sound.sum())
        alerts = np.flatnonzero(records["is_anomaly"])
        alerts, found = alerts[alerts >= len(stream.past)], set[int]()
        for place, (fault, first, stop) in enumerate(stream.faults):
            if (is_own := (alerts >= first) & (alerts < stop)).any():
                found.add(place)
            elif name != IN_ORDER and place in in_order:
                tally.missed[f"{stream.kind}: {fault}"] += 1
            alerts = alerts[~is_own]
        in_order = found if name == IN_ORDER else in_order
        tally.faults, tally.found = tally.faults + len(stream.faults), tally.found + len(found)
        tally.false.update(f"{stream.kind}: {REASONS[each]}" for each in records["reason"][alerts])
    return tallies


async def send(
    core: Core, ids: Sequence[str], streams: Sequence[Stream], parts: Sequence[tuple[int, Index]]
) -> None:
    """Each part is a stream's number and some of its rows. They share as few writes as may be."""
    size = max(core.config.max_points // max(len(rows) for _, rows in parts), 1)
    for first in range(0, len(parts), size):
        some = parts[first : first + size]
        index = np.repeat(np.arange(len(some)), [len(rows) for _, rows in some])
        times = np.concatenate([streams[number].times[rows] for number, rows in some])
        values = np.concatenate([streams[number].values[rows] for number, rows in some])
        names = Ids.of([ids[number] for number, _ in some])
        await core.write(Submission(names, index, times * SECOND, values))
