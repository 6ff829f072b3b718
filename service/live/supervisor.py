"""Starts the groups, takes in those that join, and retires one that fails while the rest serve."""

import asyncio
import logging
import time
from collections.abc import Coroutine
from dataclasses import dataclass
from typing import Any

import numpy as np
import zmq

from colonnade.kernels.presets import PRESETS
from colonnade.service.live.config import EVERY_MODEL, Config
from colonnade.service.live.launcher import Launcher, restarting
from colonnade.service.live.runner import Launched, Pace, Runner
from colonnade.service.types.problems import Problem
from colonnade.service.workers.group import Group, GroupFailure
from colonnade.service.workers.layouts import plan_groups
from colonnade.service.workers.listener import Listener, Worker
from colonnade.service.workers.spec import GroupSpec
from colonnade.service.workers.wire import tcp_endpoint

log = logging.getLogger("colonnade")

# For so long, streams that have no room elsewhere wait for a lost group to return.
AWAITED_SECONDS = 300.0
_LONGEST_PAUSE = 30.0  # Seconds between attempts to restart.


@dataclass(eq=False)
class Member:
    """A group, and later the one that replaces it."""

    group: Group
    pools: list[Runner]
    state: str = "restoring"  # Or "ready", or "restarting"; or "lost", if it had joined.
    restarts: int = 0
    error: str | None = None
    failed_at: float = 0.0

    @property
    def launcher(self) -> Launcher:
        return self.pools[0].launcher


class Supervisor:
    """`pools` only grows, so a stream's place in it never comes to mean another group's pool."""

    def __init__(self, config: Config, launched: Launched) -> None:
        self.plan = plan_groups(_whole_server(config), config.groups)
        self.reason = self.plan.device_reason
        self.members: list[Member] = []
        self.pools: list[Runner] = []
        self.serving: list[Runner] = []  # Those whose group is running.
        self.is_serving = np.array([False])  # By pool, with a last entry for NO_POOL.
        self.changed = asyncio.Event()  # Set when a group comes or goes.
        self._launched = launched
        self._listener: Listener | None = None
        self._starting: set[Group] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._has_been_ready = self._is_closing = False
        self._first_failure: GroupFailure | None = None

    @property
    def device(self) -> str:
        return self.members[0].group.device

    async def start(self) -> None:
        spec = self.plan.specs[0]
        if spec.listen:
            return await self._await_first_groups(spec, spec.listen)
        groups = [self._new_group(spec) for spec in self.plan.specs]
        await asyncio.gather(*(asyncio.to_thread(group.start) for group in groups))
        for group in groups:
            self._install(group, None)

    def first_pools(self) -> list[Runner]:
        """Of each group that is running, the pool of the preset that new streams get."""
        return [member.pools[0] for member in self.members if not member.launcher.refusal]

    def count_down(self) -> int:
        return len(self.members) - len(self.first_pools())

    def restored(self, pools: list[Runner]) -> None:
        """These pools have the streams that belong in them."""
        self._has_been_ready = True
        for member in self.members:
            if member.state == "restoring" and member.pools[0] in pools:
                member.state = "ready"

    def problems(self) -> list[str]:
        """None while any group is ready, since that one takes the others' streams."""
        if self._has_been_ready and any(member.state == "ready" for member in self.members):
            return []
        return [
            f"group {index} is {member.state}" + (f" ({member.error})" if member.error else "")
            for index, member in enumerate(self.members)
        ]

    def can_take_over(self, error: Exception) -> bool:
        """Whether it says that a group was lost, while others serve and might have room."""
        return isinstance(error, Problem) and error.code == "restarting" and bool(self.serving)

    def check_none_awaited(self) -> None:
        """Raise a 503 if a group is down, and the room that it had may soon be back."""
        for member in self.members:
            if not self.serving or time.monotonic() < member.failed_at + AWAITED_SECONDS:
                member.launcher.check()

    async def close(self) -> None:
        self._is_closing = True
        groups = self._starting | {member.group for member in self.members}
        for task in self._tasks:
            task.cancel()
        stopping = Problem(503, "stopping", "the server is stopping; send the request again")
        for member in self.members:
            member.launcher.refuse(stopping)
        await asyncio.gather(*(asyncio.to_thread(group.close) for group in groups))
        await asyncio.gather(*(asyncio.to_thread(member.launcher.join) for member in self.members))
        if self._listener:
            await asyncio.to_thread(self._listener.close)

    async def _await_first_groups(self, spec: GroupSpec, address: str) -> None:
        """As many as were asked for, and any that are starting by then, so that all share out."""
        loop = asyncio.get_running_loop()

        def on_group(workers: list[Worker]) -> None:
            loop.call_soon_threadsafe(self._take_in, workers)

        endpoints = [tcp_endpoint(address, offset) for offset in range(spec.groups)]
        try:
            self._listener = Listener(endpoints, spec.secret, spec.shards or 1, on_group)
        except zmq.ZMQError as error:
            raise GroupFailure(f"cannot listen for workers on {address}: {error}") from error
        log.info("Waiting for %d group(s) of %d rank(s) at %s", spec.groups, spec.shards, address)
        while self._starting or len(self.first_pools()) < spec.groups:
            self.changed.clear()
            await self.changed.wait()
            if self._first_failure and not self.serving and not self._starting:
                raise self._first_failure

    def _take_in(self, workers: list[Worker]) -> None:
        if self._listener and not self._is_closing:
            group = self._new_group(self.plan.specs[0], (self._listener, workers))
            self._spawn(self._start_joined(group, workers[0].facts["host"]))

    async def _start_joined(self, group: Group, host: str) -> None:
        try:
            await asyncio.to_thread(group.start)
        except GroupFailure as failure:
            log.error("a group that joined from %s did not start: %s", host, failure)
            self._first_failure = self._first_failure or failure
            self._starting.discard(group)
            self.changed.set()
        else:
            vacant = next((member for member in self.members if member.state == "lost"), None)
            member = self._install(group, vacant)
            log.info("group %d has joined from %s", self.members.index(member), host)

    def _new_group(
        self, spec: GroupSpec, joined: tuple[Listener, list[Worker]] | None = None
    ) -> Group:
        loop = asyncio.get_running_loop()

        def on_failure(_: GroupFailure) -> None:
            loop.call_soon_threadsafe(self._retire, group)

        self._starting.add(group := Group(spec, on_failure, joined))
        return group

    def _install(self, group: Group, replaced: Member | None) -> Member:
        launcher, pace = Launcher(group.pools), Pace.of(group.device)
        member = Member(group, [])
        for index, model in enumerate(group.pools, len(self.pools)):
            member.pools.append(Runner(index, launcher, model, group.shards, pace, self._launched))
        if replaced:
            member.restarts = replaced.restarts + 1
            group.run_seconds += replaced.group.run_seconds
            self.members[self.members.index(replaced)] = member
        else:
            self.members.append(member)
        self.pools += member.pools
        self._starting.discard(group)
        self._note_change()
        if group.failure:
            self._retire(group)
        return member

    def _retire(self, group: Group) -> None:
        member = next((member for member in self.members if member.group is group), None)
        if member is None or member.launcher.refusal or not group.failure:
            return
        member.launcher.refuse(restarting(group.failure))
        member.state = "lost" if self._listener else "restarting"
        member.error, member.failed_at = str(group.failure), time.monotonic()
        log.error("group %d is %s: %s", self.members.index(member), member.state, member.error)
        for pool in member.pools:
            pool.is_free = pool.is_free[:0].copy()
        self._note_change()
        if not self._listener:
            self._spawn(self._restart(member))

    async def _restart(self, member: Member) -> None:
        await asyncio.to_thread(member.group.close)  # Its workers must first give up their memory.
        pause = 0.25
        while True:
            group = self._new_group(member.group.spec)
            try:
                await asyncio.to_thread(group.start, member.group.allowance)
                break
            except (GroupFailure, OSError) as error:
                self._starting.discard(group)
                member.error = str(error)
                log.error("group %d did not restart: %s", self.members.index(member), error)
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
        self._install(group, member)

    def _note_change(self) -> None:
        self.serving = [pool for pool in self.pools if not pool.launcher.refusal]
        self.is_serving = np.array([*(not pool.launcher.refusal for pool in self.pools), False])
        self.changed.set()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)


def _whole_server(config: Config) -> GroupSpec:
    if unknown := [model for model in config.models if model not in PRESETS]:
        raise ValueError(f"--models: {unknown[0]!r} is not one of {', '.join(PRESETS)}")
    presets = {model: PRESETS[model] for model in config.models}
    if config.models == EVERY_MODEL:  # The others are served only if they can be split so.
        first, shards = config.models[0], config.shards or 1
        presets = {m: s for m, s in presets.items() if m == first or s.groups >= shards}
    return GroupSpec(
        presets=presets,
        device=config.device,
        shards=config.shards,
        ranks_per_gpu=config.ranks_per_gpu,
        memory_bytes=config.memory_bytes,
        max_streams=config.max_streams,
        listen=config.worker_listen,
        secret=config.worker_secret,
    )
