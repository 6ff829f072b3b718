"""What the API says of a stream."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from colonnade.service.alerting.alerter import Alerter
from colonnade.service.inputs.times import as_datetime
from colonnade.service.live.core import Core
from colonnade.service.live.ids import Integers
from colonnade.service.store.progress import FEWEST_NULLS, recent_score
from colonnade.service.types import clock
from colonnade.service.types.points import STATUSES


def describe(core: Core, alerter: Alerter, handles: Integers) -> Iterator[dict[str, Any]]:
    """Copies what it needs now, on the event loop. Any thread may then take the documents."""
    registry, now = core.registry, clock.now()
    handles = handles[registry.state["stored"][handles]]
    ids, loaded = registry.table.ids(handles), core.loaded(handles)
    progresses = registry.progress.take(handles)
    created, seen_offsets = (registry.state[name][handles] for name in ("created", "seen_offset"))
    others = [(registry.settings[h], registry.damaged.get(h)) for h in handles.tolist()]
    incidents = alerter.open_incidents(handles).tolist()
    intervals = alerter.tracker.intervals(handles)

    @cache
    def in_windows() -> list[bool]:
        return alerter.maintenance.schedule.at(now).mutes(ids.tolist())

    losses = core.store.losses()

    def document(place: int) -> dict[str, Any]:
        progress = dict(zip(progresses.dtype.names or (), progresses[place].item(), strict=True))
        settings, damage = others[place]
        seen = progress["scored"] + int(seen_offsets[place])
        status = STATUSES[progress["last_status"]] if progress["scored"] else None
        # Points scored without learning are seen, but do not warm a stream up.
        warm_up = seen / settings.warm_up_points(intervals[place])
        warm_up = 1.0 if status == "ok" else min(warm_up, 0.99 if status else 1.0)
        has_nulls = progress["nulls"] >= FEWEST_NULLS
        return {
            "id": ids[place],
            "settings": settings.model_dump(mode="json"),
            "points_seen": seen,
            "status": status,
            "warm_up": warm_up,
            "threshold": settings.threshold,
            "loaded": bool(loaded[place]),
            "error": damage.detail if damage else losses.describe(progress["key"]),
            "created": as_datetime(int(created[place])),
            "last_timestamp": as_datetime(progress["last_time"]),
            "last_value": progress["last_value"],
            "last_score": progress["last_score"],
            "last_alert": as_datetime(progress["last_alert"]),
            "nulls_since": as_datetime(progress["first_null"]) if has_nulls else None,
            "recent_score": recent_score(progress["heat"], now),
            "incident": incidents[place] or None,
            "muted": settings.mute or in_windows()[place],
        }

    return map(document, range(len(handles)))
