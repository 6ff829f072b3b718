"""A stream among its peers."""

import asyncio
from typing import Annotated

import numpy as np
from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from colonnade.service.alerting.incidents import format_time
from colonnade.service.alerting.peers import chart, samples, sets, stored
from colonnade.service.api.deps import AlerterDep, CoreDep, StreamId, TimeRange, only_parameters
from colonnade.service.query.streams import matching
from colonnade.service.store.history import EARLIEST
from colonnade.service.types import clock
from colonnade.service.types.labels import NAME
from colonnade.service.types.problems import Problem, invalid, quote

router = APIRouter(tags=["fleet"])

DEFAULT_SECONDS = 6 * 3600
MOST_NAMED = 100
_BAND = ("median", "lower", "upper")


class PeerPoint(BaseModel):
    timestamp: str
    value: float = Field(description="The mean of the stream's points in that minute.")
    median: float | None = Field(description="This and the band: null with under four peers.")
    lower: float | None
    upper: float | None
    count: int = Field(description="The peers that had a value then, the stream included.")


class Peers(BaseModel):
    stream: str
    across: list[str] = Field(description="The labels in which its peers differ from it.")
    count: int = Field(description="The peers that had a value in the span, the stream included.")
    peers: list[str] = Field(description=f"The ids of up to {MOST_NAMED} of the others.")
    points: list[PeerPoint]


@router.get("/v1/streams/{id}/peers", dependencies=only_parameters("points", paged=False))
async def read_peers(
    core: CoreDep,
    alerter: AlerterDep,
    stream_id: StreamId,
    window: TimeRange,
    points: Annotated[int, Query(ge=1, le=10_000, description="At most so many.")] = 1000,
) -> Peers:
    """The stream by the minute, with its peers' median and band. By default, its last 6 hours."""
    registry, rules, history = core.registry, alerter.rules, core.store.history()
    handle, (key,) = registry.require(stream_id), sets.keys_of(rules, [stream_id])
    if key is None:
        detail = f"no rule with `peers_across` gives {quote(stream_id)} peers"
        raise Problem(404, "no_peers", detail, "stream")
    if window.end <= window.start:
        raise invalid("end", "it must come after `start`")
    last = max(int(registry.progress["last_time"][handle]), 0)
    end, start = min(window.end, last + samples.MINUTE), window.start
    if start == EARLIEST:
        start = max(end - DEFAULT_SECONDS * clock.SECOND, EARLIEST)

    def find() -> Peers:
        name = dict(key[1]).get(NAME, "")
        words = [name.lower()] if name in stream_id and name.isascii() else []
        handles = matching(registry.table, registry.stored(), words)
        ids = registry.ids_of(handles := handles[handles != handle])
        others = [place for place, own in enumerate(sets.keys_of(rules, ids)) if own == key]
        keys = registry.progress["key"][np.append(handle, handles[others])]
        try:
            own, present = chart.among(history, keys, start, max(start, end), points)
        except stored.TooManyError:
            cure = f"the peers have over {chart.MOST_POINTS:,} points in that span; shorten it"
            raise invalid("start", cure) from None
        band = ([None if np.isnan(x) else x for x in own[name]] for name in _BAND)
        rows = zip(own["time"].tolist(), samples.means(own), *band, own["peers"], strict=True)
        return Peers(
            stream=stream_id,
            across=list(key[0]),
            count=len(present),
            peers=sorted(ids[others[place - 1]] for place in present if place)[:MOST_NAMED],
            points=[
                PeerPoint(timestamp=format_time(t), value=v, median=m, lower=a, upper=b, count=n)
                for t, v, m, a, b, n in rows
            ],
        )

    return await asyncio.to_thread(find)
