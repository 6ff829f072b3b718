"""Everything but points that enters a stream's log: settings, resets, imports, and its end."""

import asyncio
import secrets
import sqlite3
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import numpy as np

from colonnade.kernels.presets import PRESETS
from colonnade.service.detect.snapshot import Snapshot
from colonnade.service.live.config import Config
from colonnade.service.live.follower import Follower
from colonnade.service.live.ids import Ids
from colonnade.service.live.log_events import Removal
from colonnade.service.live.loop import Loop
from colonnade.service.live.observer import Observer
from colonnade.service.live.pauses import Pauses
from colonnade.service.live.placement import Placement, unserved
from colonnade.service.live.recovery import Recovery
from colonnade.service.live.registry import Registry
from colonnade.service.live.relearning import Successor
from colonnade.service.live.replay import apply_changes
from colonnade.service.live.scheduler import Handles
from colonnade.service.live.submission import id_problem
from colonnade.service.live.supervisor import Supervisor
from colonnade.service.live.turns import finish_all
from colonnade.service.live.upkeep import Upkeep
from colonnade.service.store import catalog, receipts
from colonnade.service.store.catalog import CONFIGURE, RESET, Change
from colonnade.service.store.errors import StoreError
from colonnade.service.store.receipts import Receipt
from colonnade.service.store.store import Statements, Store
from colonnade.service.types import clock
from colonnade.service.types.forecast import Forecast
from colonnade.service.types.points import NO_TIME, Status
from colonnade.service.types.problems import Problem, invalid
from colonnade.service.types.settings import Settings, SettingsError
from colonnade.service.workers.proxy import PoolProxy

T = TypeVar("T")

_CATCHING_UP_ROUNDS = 3  # Before a relearning holds its stream for the points that are left.
_LAST_TIME = "last_timestamp"  # The note in an exported snapshot, in microseconds.


async def _no_marks(stream_id: str, key: int) -> list[dict[str, Any]]:
    return []


@dataclass
class Streams:
    """An operation whose receipt is already stored does nothing."""

    config: Config
    registry: Registry
    placement: Placement
    recovery: Recovery
    groups: Supervisor
    loop: Loop
    store: Store
    follower: Follower
    upkeep: Upkeep
    pauses: Pauses
    initial_settings: Callable[[str], Settings]
    # By a stream's id and key, the arguments of each `expect` that has not been taken back.
    marks_of: Callable[[str, int], Awaitable[list[dict[str, Any]]]] = _no_marks
    observers: list[Observer] = field(default_factory=list)

    async def configure(
        self, stream_id: str, changes: Mapping[str, Any], receipt: Receipt | None = None
    ) -> bool:
        """Returns whether that created the stream."""

        async def work(handles: Handles) -> bool:
            if self.registry.state["stored"][handle := int(handles[0])]:
                await self._change(self._new_settings(handle, changes), receipt)
                return False
            settings = _changed(self.initial_settings(stream_id), changes)
            self._begin(stream_id, handles, settings)
            if settings.encoder:  # Only a pool can tell whether it fits the model.
                await self.recovery.require(handle)
            await self._commit(
                partial(catalog.insert, streams=self.registry.entries(handles)), receipt
            )
            self.registry.state["stored"][handles] = True
            return True

        return bool(await self._once(stream_id, receipt, work))

    async def configure_many(self, changes: Mapping[str, Mapping[str, Any]]) -> dict[str, Problem]:
        """In one transaction. Skips unknown streams, and returns those that it refused."""

        def sort_out(handles: Handles) -> tuple[dict[int, Change], dict[str, Problem]]:
            accepted, refused = dict[int, Change](), dict[str, Problem]()
            for handle, (stream_id, own) in zip(handles.tolist(), changes.items(), strict=True):
                try:
                    if self.registry.state["stored"][handle]:
                        accepted |= self._new_settings(handle, own)
                except Problem as problem:
                    refused[stream_id] = problem
            return accepted, refused

        async def work(handles: Handles) -> dict[str, Problem]:
            accepted, refused = await asyncio.to_thread(sort_out, handles)
            await self._change(accepted, None)
            return refused

        return await self.loop.run_patiently(Ids.of(changes), work) if changes else {}

    async def reset(self, stream_id: str, receipt: Receipt | None = None) -> None:
        await self.log_change(stream_id, RESET, {}, receipt)

    async def log_change(
        self,
        stream_id: str,
        kind: str,
        arguments: dict[str, Any],
        receipt: Receipt | None = None,
        check: Callable[[int], None] = lambda _: None,
    ) -> None:
        """Log one of `commands.CHANGES`, and make it. `check` gets the handle, and may refuse."""

        async def work(_: Handles) -> None:
            check(handle := self.registry.require(stream_id))
            change = Change(self.registry.position(handle), kind, arguments)
            await self._change({handle: change}, receipt)

        await self._once(stream_id, receipt, work)

    async def delete(self, stream_id: str, receipt: Receipt | None = None) -> None:
        async def work(handles: Handles) -> None:
            self.registry.require(stream_id)
            await self._remove(handles, receipt, is_erasure=True)

        await self._once(stream_id, receipt, work)
        await self.upkeep.refill_reserve()

    async def expire(self, handles: Handles, before: int) -> int:
        """Delete those that have had no point since `before`. Returns how many."""

        async def work(handles: Handles) -> int:
            await self._remove(handles, None, is_erasure=False)
            return len(handles)

        # No job holds these, so this one starts before any point can come.
        is_quiet = self.registry.progress["last_arrival"][handles] < before
        is_free = ~self.loop.scheduler.is_busy(handles)
        handles = handles[is_quiet & is_free & self.registry.state["stored"][handles]]
        return await self.loop.run(self.registry.table.ids(handles), work) if len(handles) else 0

    async def export(self, stream_id: str) -> bytes:
        async def work(_: Handles) -> tuple[Snapshot, int]:
            handle = self.registry.require(stream_id)
            pool, slot = await self.recovery.require(handle)
            (snapshot,) = await pool.call(
                partial(PoolProxy.export, slots=np.array([slot], np.int32))
            )
            return snapshot, int(self.registry.progress["last_time"][handle])

        snapshot, last_time = await self.loop.run(Ids.of([stream_id]), work)
        notes = {} if last_time == NO_TIME else {_LAST_TIME: str(last_time)}
        return await asyncio.to_thread(snapshot.to_bytes, notes)

    async def replace(self, stream_id: str, data: bytes, receipt: Receipt | None = None) -> bool:
        """Give a stream a snapshot's model and settings. Returns whether that created it."""
        snapshot, last_time = await asyncio.to_thread(_read_import, data)
        if last_time > clock.ago(-self.config.max_future):
            raise invalid("snapshot", "its last point lies in the future; check the clocks")

        async def work(handles: Handles) -> bool:
            self._require_served(snapshot.settings)
            if created := not self.registry.state["stored"][handles[0]]:
                self._begin(stream_id, handles, snapshot.settings)
            await self._import(handles, snapshot, last_time, receipt)
            return created

        return bool(await self._once(stream_id, receipt, work))

    async def forecast(
        self, stream_id: str, seconds: float, most_points: int, field: str | None = None
    ) -> Forecast:
        """Raises the pool's ValueError if the stream cannot give one."""

        async def work(_: Handles) -> Forecast:
            handle = self.registry.require(stream_id)
            pool, slot = await self.recovery.require(handle)
            return await pool.call(lambda own: own.forecast(slot, seconds, most_points, field))

        return await self.loop.run(Ids.of([stream_id]), work)

    async def relearn(
        self, stream_id: str, receipt: Receipt | None = None, allow_less: bool = False
    ) -> None:
        """Give a stream a new model, of the preset of new streams, and teach it stored history.

        Until the one commit that imports the new model, the stream is as it was.
        """
        if receipt and (stored := self.store.receipt(receipt.key)):
            return receipt.check(stored)
        registry, handle = self.registry, self.registry.require(stream_id)
        preset = {"model": self.config.models[0]}
        settings = _changed(registry.settings[handle], preset | {"learning": True})
        key, imported = registry.key(handle), registry.state["imported"][handle]

        async def catch_up(successor: Successor) -> None:
            own = registry.require(stream_id)
            if (registry.key(own), registry.state["imported"][own]) != (key, imported):
                raise Problem(409, "stream_replaced", "the stream got another model meanwhile")
            try:
                await successor.learn(self.store.history(whole=True), registry.position(own))
            except StoreError as error:
                raise Problem(409, "stream_damaged", f"cannot relearn: {error}", "stream") from None

        async def take_over(successor: Successor, handles: Handles) -> None:
            await catch_up(successor)
            marks = await self.marks_of(stream_id, key)
            snapshot = await successor.finish(_changed(registry.settings[handle], preset), marks)
            progress = registry.progress[handle]
            seen = int(progress["scored"] + registry.state["seen_offset"][handle])
            if seen and not snapshot.points_seen:
                raise Problem(409, "no_history", "the stream has no stored points to learn from")
            if not allow_less:
                was_warm = seen > 0 and progress["last_status"] == Status.OK
                successor.check_worth(snapshot, seen, was_warm)
            await self._import(handles, snapshot, NO_TIME, receipt)

        async def teach(spare: Handles) -> None:
            registry.begin(spare, [settings])
            registry.progress["position"][spare] = 1  # It has its stream's claim to a slot.
            place = await self.recovery.require(int(spare[0]))
            successor = Successor(self.placement, self.pauses, *place, handle, key)
            for _ in range(_CATCHING_UP_ROUNDS):
                await catch_up(successor)
            await self._once(stream_id, receipt, partial(take_over, successor))

        # Under an id that no request can name, so that no job waits for this one.
        await self.loop.run(Ids.of([secrets.token_hex(16)]), teach, is_long=True)

    async def _once(
        self, stream_id: str, receipt: Receipt | None, work: Callable[[Handles], Awaitable[T]]
    ) -> T | None:
        async def unless_done(handles: Handles) -> T | None:
            if receipt and (stored := self.store.receipt(receipt.key)):
                receipt.check(stored)
                return None
            return await work(handles)

        return await self.loop.run(
            Ids.of([stream_id]), unless_done, receipt.key if receipt else None
        )

    async def _commit(self, write: Statements[T], receipt: Receipt | None) -> T:
        def with_receipt(db: sqlite3.Connection) -> T:
            _insert(db, receipt)
            return write(db)

        self.store.check_space()
        return await self.store.journal.commit(with_receipt)

    def _begin(self, stream_id: str, handles: Handles, settings: Settings) -> None:
        if problem := id_problem(stream_id):
            raise problem
        self._require_served(settings)
        self.registry.begin(handles, [settings])

    def _require_served(self, settings: Settings) -> None:
        if all(pool.model != settings.model for pool in self.groups.pools):
            raise unserved(settings.model)

    def _new_settings(self, handle: int, changes: Mapping[str, Any]) -> dict[int, Change]:
        old = self.registry.settings[handle]
        new = _changed(old, changes)
        if fixed := old.fixed_differences(new):
            detail = f"{', '.join(fixed)} cannot change; DELETE the stream and create it again"
            raise Problem(409, "fixed_setting", detail, fixed[0])
        change = Change(self.registry.position(handle), CONFIGURE, {"settings": new})
        return {} if new == old else {handle: change}

    async def _change(self, changes: dict[int, Change], receipt: Receipt | None) -> None:
        """Log them, and then tell the models that are loaded."""
        registry, placement = self.registry, self.placement
        by_key = {registry.key(handle): change for handle, change in changes.items()}
        await self._commit(partial(catalog.log_changes, changes=by_key), receipt)
        new = {h: c.arguments["settings"] for h, c in changes.items() if c.kind == CONFIGURE}
        registry.configure(np.array(list(new), np.int64), list(new.values()))
        handles = np.array(list(changes), np.int64)
        registry.state["changes"][handles] += 1
        handles = handles[placement.loaded(handles)]
        slots, calls = registry.state["slot"], []
        try:
            for pool, members in placement.split(handles):
                by_slot = {int(slots[h]): changes[h] for h in handles[members].tolist()}
                calls.append(pool.call(partial(apply_changes, by_slot)))
            await finish_all(calls)
        except Problem:  # Their group is restarting. The change is logged, so replay makes it.
            placement.invalidate(handles)

    async def _import(
        self, handles: Handles, snapshot: Snapshot, last_time: int, receipt: Receipt | None
    ) -> None:
        registry, files, handle = self.registry, self.store.snapshots, int(handles[0])
        progress, is_stored = registry.progress[handle].copy(), registry.state["stored"][handle]
        entry = registry.entries(handles)[0]._replace(
            settings=snapshot.settings,
            covered=int(progress["position"]),
            seen_offset=snapshot.points_seen - int(progress["scored"]),
            imported_time=max(last_time, int(progress["last_time"])),
            imported=max(clock.now(), int(registry.state["imported"][handle]) + 1),
        )
        self.store.check_space()
        (name,) = await asyncio.to_thread(files.save, [(entry.key, entry.covered, snapshot)])

        def write(db: sqlite3.Connection) -> list[str]:
            catalog.insert(db, [] if is_stored else [entry])
            return catalog.set_import(db, entry, name)

        try:
            files.discard(await self._commit(write, receipt))
        except Problem:
            files.discard([name])
            raise
        self.placement.release(handles)
        registry.damaged.pop(handle, None)
        registry.adopt(handles, [entry])
        registry.progress["last_arrival"][handle] = entry.imported

    async def _remove(self, handles: Handles, receipt: Receipt | None, is_erasure: bool) -> None:
        """The loop forgets the streams when the job ends."""
        store, registry, now = self.store, self.registry, clock.now()
        ids, keys = registry.ids_of(handles), registry.progress["key"][handles].tolist()

        def also(db: sqlite3.Connection) -> None:
            _insert(db, receipt)
            for observer in self.observers:
                observer.removed(db, ids)

        def applied(number: int) -> None:
            registry.mark_deleted(handles)
            self.follower.offer(number, Removal(ids, handles, now, is_erasure))

        await store.remove(keys, ids, now, is_erasure, also, applied)
        for observer in self.observers:
            observer.forget(ids)


def _insert(db: sqlite3.Connection, receipt: Receipt | None) -> None:
    receipts.insert(db, [receipt.stored(clock.now())] if receipt else [])


def _changed(settings: Settings, changes: Mapping[str, Any]) -> Settings:
    try:
        return settings.changed(changes)
    except SettingsError as error:
        # The message begins with the setting at fault, and may go on to list all the others.
        places = {name: str(error).find(name[:60]) for name in changes}
        named = [name for name, place in places.items() if place >= 0]
        field = min(named, key=lambda name: (places[name], -len(name)), default="settings")
        raise Problem(422, "invalid", str(error), field) from None


def _read_import(data: bytes) -> tuple[Snapshot, int]:
    """The snapshot, checked, and the time of its last point."""
    try:
        snapshot = Snapshot.from_bytes(data)
        last_time = max(int(snapshot.notes.get(_LAST_TIME, NO_TIME)), NO_TIME)
    except ValueError as error:
        raise invalid("snapshot", str(error)) from None
    if snapshot.shape != PRESETS[snapshot.settings.model]:
        raise invalid("snapshot", "its model has a custom shape; the service runs only presets")
    return snapshot, last_time
