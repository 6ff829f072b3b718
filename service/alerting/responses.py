"""What a person does about an incident: acknowledge it, or say whether it was expected."""

import asyncio
import sqlite3
from contextlib import suppress
from typing import Any

from colonnade.service.alerting import groups, incidents
from colonnade.service.alerting.groups import Report
from colonnade.service.alerting.incidents import Acknowledgement, Feedback, Incident
from colonnade.service.alerting.tracker import Tracker
from colonnade.service.live.core import Core
from colonnade.service.live.replay import EXPECT, UNEXPECT
from colonnade.service.store.receipts import Receipt
from colonnade.service.types import clock
from colonnade.service.types.points import ABOVE, BELOW, REASONS
from colonnade.service.types.problems import Problem


class Responses:
    """Each may be sent again, and then changes nothing."""

    def __init__(self, core: Core, tracker: Tracker) -> None:
        self._core, self._tracker = core, tracker
        self._judging = asyncio.Lock()  # Feedback takes two commits.

    async def incident(self, number: int) -> Incident:
        for found in await self._core.follower.read(lambda db: incidents.read(db, [number])):
            return self._tracker.current(found)
        raise Problem(404, "no_such_incident", f"there is no incident {number}", "id")

    async def group(self, number: int) -> Report:
        def read(db: sqlite3.Connection) -> list[Report]:
            return groups.reports(db, groups.read(db, number), self._tracker.current)

        for report in await self._core.follower.read(read):
            return report
        raise Problem(404, "no_such_group", f"there is no group {number}", "id")

    async def acknowledge(self, number: int, mark: Acknowledgement | None) -> Incident:
        """None takes it back."""
        now, tracker = clock.now(), self._tracker
        await self._core.follower.commit(lambda db: tracker.acknowledge(db, number, mark, now))
        return await self.incident(number)

    async def acknowledge_group(self, number: int, mark: Acknowledgement | None) -> Report:
        now, change = clock.now(), self._tracker.acknowledge_group
        await self._core.follower.commit(lambda db: change(db, number, mark, now))
        return await self.group(number)

    async def give_feedback(self, number: int, expected: bool, note: str | None) -> Incident:
        async with self._judging:
            incident, mark = await self.incident(number), None
            if _is_expected(incident):
                if expected:
                    return incident
                await self._take_back(incident)
            elif expected:
                if incident.kind == "silence":
                    cure = "use a maintenance window, or `silence_after`"
                    raise Problem(409, "not_an_anomaly", f"a silence cannot be learned; {cure}")
                if incident.kind == "anomaly":  # Peers go by the incident's own record.
                    await self._tell_stream(incident, EXPECT, mark := _mark(incident))
            feedback = Feedback(at=clock.now(), expected=expected, note=note)
            await self._core.follower.commit(
                lambda db: self._tracker.give_feedback(db, number, feedback, mark)
            )
        return await self.incident(number)

    async def take_back_feedback(self, number: int) -> Incident:
        async with self._judging:
            await self._take_back(await self.incident(number))
        return await self.incident(number)

    async def apply_mutes(self) -> None:
        """So that incidents agree with a changed window at once, and not at the next tick."""
        follower, now = self._core.follower, clock.now()
        with suppress(Problem):  # The window is stored, and a later tick will apply it.
            await follower.commit(lambda db: self._tracker.tick(db, now))

    async def marks_of(self, stream: str, key: int) -> list[dict[str, Any]]:
        found = await self._core.follower.read(lambda db: incidents.expected(db, stream, "anomaly"))
        return [_mark(incident) for incident in found if incident.stream_key == key]

    async def _take_back(self, incident: Incident) -> None:
        if _is_expected(incident) and incident.kind == "anomaly":
            try:
                await self._tell_stream(incident, UNEXPECT, _mark(incident))
            except Problem as problem:
                if problem.code not in ("no_such_stream", "stream_replaced"):
                    raise  # Otherwise the mark went with its stream.
        now, change = clock.now(), self._tracker.take_back_feedback
        await self._core.follower.commit(lambda db: change(db, incident.id, now))

    async def _tell_stream(self, incident: Incident, kind: str, mark: dict[str, Any]) -> None:
        """The stream's log comes first. Its receipt keeps a second try from telling it twice."""

        def check(handle: int) -> None:
            if self._core.registry.key(handle) != incident.stream_key:
                detail = "this incident is of a stream that was deleted, not of its namesake"
                raise Problem(409, "stream_replaced", detail)

        # No header can hold a line break, so no caller's key is like this one.
        key = f"{kind}\n{incident.id}\n{incident.marks_taken_back}"
        receipt = Receipt.of(key, incident.stream.encode())
        await self._core.streams.log_change(incident.stream, kind, mark, receipt, check)


def _is_expected(incident: Incident) -> bool:
    return bool(incident.feedback and incident.feedback["expected"])


def _mark(incident: Incident) -> dict[str, Any]:
    """The arguments of `StreamPool.expect` that describe its trouble."""
    if incident.mark:
        return incident.mark
    value, side = incident.worst_value(), ABOVE | BELOW
    if value is not None and incident.baseline is not None and incident.deviation > 1:
        side = ABOVE if value > incident.baseline else BELOW
    mark = {"side": side, "reason": REASONS.index(incident.reason), "peak": incident.highest_score}
    field = incident.peak.field if incident.peak else incident.top_field
    return mark if value is None else mark | {"value": value, "field": field}
