"""Gives streams the settings that the rules name, or counts what those settings would change."""

import asyncio
import sqlite3
from collections.abc import Callable
from typing import Any

import orjson
from pydantic import BaseModel, Field

from colonnade.service.alerting.rules import Rules
from colonnade.service.alerting.trial import selections
from colonnade.service.detect.decide.replay import replay_alerts
from colonnade.service.live.core import Core
from colonnade.service.store.columns import Columns
from colonnade.service.store.history import Window
from colonnade.service.types.problems import Problem
from colonnade.service.types.settings import FIXED_SETTINGS, Settings

# The rules whose settings the streams last took on.
SCHEMA = "CREATE TABLE IF NOT EXISTS fleet_rules (id INTEGER PRIMARY KEY, rules TEXT NOT NULL)"

# The others alter scores, or nothing at all, so stored scores cannot show their effect.
REPLAYABLE = ("sensitivity", "direction", "hold_off", "mute")
STREAMS_LISTED = 20

Changes = dict[str, dict[str, Any]]


class Applied(BaseModel):
    changed_streams: int = Field(description="Existing streams that took on new settings.")
    fixed_settings: list[str] = Field(
        description="Changed settings that are fixed for life, and so reach only new streams."
    )


class StreamCount(BaseModel):
    stream: str
    alerts_before: int
    alerts_after: int


class DryRun(BaseModel):
    """Muted streams count as raising no alerts."""

    streams: int
    changed_streams: int
    points: int
    alerts_before: int = Field(description="Under the streams' present settings.")
    alerts_after: int = Field(description="Had these rules been in force.")
    not_simulated: list[str] = Field(description="Changed settings that stored scores cannot show.")
    noisiest: list[StreamCount] = Field(description="The streams with most alerts, either way.")


class Configurer:
    """Only what changed in the rules reaches existing streams.

    So a setting made through the API lasts until the rules say something new of it, and one that
    the rules no longer name goes back to its default.
    """

    def __init__(self, core: Core) -> None:
        self._core = core
        self._defaults = Settings.parse({"model": core.config.models[0]})
        self._applied = Rules()

    def recover(self, db: sqlite3.Connection) -> None:
        db.execute(SCHEMA)
        for (stored,) in db.execute("SELECT rules FROM fleet_rules"):
            document = orjson.loads(stored)
            for rule in document.get("rules", ()):  # Version 0.1.0 may have stored `algorithm: 1`.
                rule.get("settings", {}).pop("algorithm", None)
            self._applied = Rules.model_validate(document)

    async def apply(self, rules: Rules) -> Applied:
        core, before = self._core, self._core.initial_settings
        core.initial_settings = self._for_new_streams(rules)
        try:
            changes = await self._changes(rules)
            live = _only(changes, lambda name: name not in FIXED_SETTINGS)
            await core.streams.configure_many(live)
            stored = (rules.model_dump_json(include={"rules"}, exclude_defaults=True),)
            statement = "INSERT OR REPLACE INTO fleet_rules VALUES (1, ?)"
            await core.journal.commit(lambda db: db.execute(statement, stored).rowcount)
        except BaseException:
            core.initial_settings = before
            raise
        self._applied = rules
        fixed = [name for name in _names(changes) if name in FIXED_SETTINGS]
        return Applied(changed_streams=len(live), fixed_settings=fixed)

    async def dry_run(self, rules: Rules, window: Window) -> DryRun:
        registry, changes = self._core.registry, await self._changes(rules)
        replayable = _only(changes, REPLAYABLE.__contains__)
        counts, points = [], 0
        for stream in registry.ids_of(registry.stored()):
            try:
                before = registry.settings[registry.require(stream)]
                records = (await self._core.history(stream, end=window.end)).records
            except Problem as problem:
                if problem.status == 404:  # It was deleted meanwhile.
                    continue
                raise
            after = before.changed(replayable[stream]) if stream in replayable else before
            points += int((records["timestamp"] >= window.start).sum())
            counts.append(await asyncio.to_thread(_count, stream, records, window, before, after))
        counts.sort(key=lambda one: (-one.alerts_after, -one.alerts_before, one.stream))
        return DryRun(
            streams=len(counts),
            changed_streams=len(changes),
            points=points,
            alerts_before=sum(one.alerts_before for one in counts),
            alerts_after=sum(one.alerts_after for one in counts),
            not_simulated=[name for name in _names(changes) if name not in REPLAYABLE],
            noisiest=[c for c in counts[:STREAMS_LISTED] if c.alerts_before or c.alerts_after],
        )

    def _for_new_streams(self, rules: Rules) -> Callable[[str], Settings]:
        if not any(rule.settings for rule in rules.rules):
            return lambda _: self._defaults
        complete = self._completer()
        return lambda stream: complete(rules.policy(stream).settings)

    def _completer(self) -> Callable[[dict[str, Any]], Settings]:
        """Adds the defaults. Streams that are given the same share one object."""
        shared: dict[str, Settings] = {}

        def complete(given: dict[str, Any]) -> Settings:
            if (key := repr(given)) not in shared:
                shared[key] = self._defaults.changed(given)
            return shared[key]

        return complete

    async def _changes(self, rules: Rules) -> Changes:
        """For each stream, the settings that these rules would alter."""
        if rules.rules == self._applied.rules:
            return {}
        registry = self._core.registry
        ids, applied = registry.table.ids(stored := registry.stored()), self._applied
        settings = [*map(registry.settings.__getitem__, stored.tolist())]
        complete = self._completer()

        def changes_of(mask: int, earlier_mask: int, present: Settings) -> dict[str, Any]:
            given, earlier = (
                rules.policy_of(mask).settings,
                applied.policy_of(earlier_mask).settings,
            )
            named, before = given.keys() - earlier.keys(), vars(complete(earlier))
            return {
                name: value
                for name, value in vars(complete(given)).items()
                if (name in named or value != before[name]) and value != getattr(present, name)
            }

        def compare() -> Changes:
            streams, found = ids.tolist(), Changes()
            known: dict[tuple[int, int, int], dict[str, Any]] = {}  # A fleet has few kinds.
            masks = selections(rules, streams), applied.index.masks(streams)
            for stream, mask, earlier, present in zip(streams, *masks, settings, strict=True):
                if (kind := (mask, earlier, id(present))) not in known:
                    known[kind] = changes_of(mask, earlier, present)
                if known[kind]:
                    found[stream] = known[kind]
            return found

        return await asyncio.to_thread(compare)


def _only(changes: Changes, wanted: Callable[[str], bool]) -> Changes:
    kept = {stream: {k: v for k, v in own.items() if wanted(k)} for stream, own in changes.items()}
    return {stream: own for stream, own in kept.items() if own}


def _names(changes: Changes) -> list[str]:
    return sorted({name for own in changes.values() for name in own})


def _count(
    stream: str, records: Columns, window: Window, before: Settings, after: Settings
) -> StreamCount:
    def alerts(settings: Settings) -> int:
        times = records["timestamp"]
        raised = replay_alerts(settings, times, records["anomaly_score"], records["flags"])
        return 0 if settings.mute else int(raised[times >= window.start].sum())

    return StreamCount(stream=stream, alerts_before=alerts(before), alerts_after=alerts(after))
