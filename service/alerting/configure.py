"""Gives streams the settings that the rules name."""

import asyncio
import sqlite3
from collections.abc import Callable
from typing import Any

import orjson
from pydantic import BaseModel, Field

from colonnade.service.alerting.rules import Rules
from colonnade.service.alerting.trial import selections
from colonnade.service.live.core import Core
from colonnade.service.types.settings import FIXED_SETTINGS, Settings

# The rules whose settings the streams last took on.
SCHEMA = "CREATE TABLE IF NOT EXISTS fleet_rules (id INTEGER PRIMARY KEY, rules TEXT NOT NULL)"

Changes = dict[str, dict[str, Any]]


class Applied(BaseModel):
    changed_streams: int = Field(description="Existing streams that took on new settings.")
    fixed_settings: list[str] = Field(
        description="Changed settings that are fixed for life, and so reach only new streams."
    )


class Configurer:
    """Only what changed in the rules reaches existing streams.

    So a setting made through the API lasts until the rules say something new of it, and one that
    the rules no longer name goes back to its default.
    """

    def __init__(self, core: Core) -> None:
        self._core = core
        self._defaults = Settings.parse({"model": core.config.models[0]})
        self._applied = Rules()
        self.trying = asyncio.Lock()  # Held by a backtest of other rules.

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
            changes = await self.changes(rules)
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

    async def changes(self, rules: Rules) -> Changes:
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
