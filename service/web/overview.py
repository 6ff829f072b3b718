"""Streams as the dashboard shows them: with their open incidents, and what mutes them."""

import asyncio
from typing import Any

from colonnade.service.alerting.alerter import Alerter
from colonnade.service.alerting.documents import IncidentDocument
from colonnade.service.alerting.incidents import format_time
from colonnade.service.alerting.windows import MaintenanceWindow
from colonnade.service.api.descriptions import describe
from colonnade.service.live.core import Core
from colonnade.service.live.ids import Integers
from colonnade.service.query.attention import page_by_attention
from colonnade.service.query.streams import matching
from colonnade.service.types import clock


async def ranked_page(
    core: Core, alerter: Alerter, words: list[str], offset: int, limit: int
) -> dict[str, Any]:
    registry, tracker = core.registry, alerter.tracker
    mutes = tracker.schedule.at(clock.now()).mutes

    def choose() -> tuple[Integers, int]:
        urgency: dict[str, int] = {}
        for one in tracker.open_incidents():
            level = 1 + (one.severity() == "critical") + 2 * (one.acknowledged is None)
            level += 4 * (one.calm_since is None)  # What is still wrong comes first.
            urgency[one.stream] = max(level, urgency.get(one.stream, 0))
        handles = matching(registry.table, registry.stored(), words)
        page = page_by_attention(registry, handles, urgency, mutes, offset, offset + limit)
        return page, len(handles)

    page, total = await asyncio.to_thread(choose)
    return {"streams": await described(core, alerter, page), "total": total}


async def described(core: Core, alerter: Alerter, handles: Integers) -> list[dict[str, Any]]:
    streams, tracker, now = describe(core, alerter, handles), alerter.tracker, clock.now()

    def extend(stream: dict[str, Any], own: list[MaintenanceWindow]) -> dict[str, Any]:
        name = stream["id"]
        del stream["settings"]["encoder"]  # It may be megabytes.
        found = filter(
            None, (tracker.open[kind].get(name) for kind in ("silence", "anomaly", "peer"))
        )
        return stream | {
            "incidents": [IncidentDocument.of(tracker.current(one)).model_dump() for one in found],
            "windows": [window_summary(window, now) for window in own],
        }

    def extend_all() -> list[dict[str, Any]]:
        found = list(streams)
        windows = tracker.schedule.at(now).windows_of([each["id"] for each in found])
        return [*map(extend, found, windows)]

    return await asyncio.to_thread(extend_all)


def window_summary(window: MaintenanceWindow, now: int) -> dict[str, Any]:
    """Of one that holds now, and without its streams, which may be thousands."""
    _, end = window.occurrence(now) or (window.start, window.end)
    return {
        "id": window.id,
        "next_end": format_time(end),
        "every": window.every,
        "comment": window.comment,
        "pause_learning": window.pause_learning,
        "streamCount": window.streams and len(window.streams),
    }
