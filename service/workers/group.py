"""A group: the ranks that between them hold every shard of a set of streams."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from time import perf_counter
from typing import Any

from colonnade.service.workers.budget import Allowance
from colonnade.service.workers.commands import refusal_in
from colonnade.service.workers.hub import (
    GroupFailure,
    Hub,
    InProcessHub,
    NetworkHub,
    SubprocessHub,
)
from colonnade.service.workers.listener import Listener, Worker
from colonnade.service.workers.proxy import PoolProxy
from colonnade.service.workers.spec import GroupSpec, plan_layout
from colonnade.service.workers.wire import Message

__all__ = ["Group", "GroupFailure"]

_WATCH_SECONDS = 0.5
_WATCHES_A_MEASURE = 10  # A measure holds up the launch that follows it.
_DESCRIBED = ("host", "pid", "device", "device_name", "memory_used", "memory_total")


class Group:
    """Any failure ends all of the workers, and every later call raises it.

    `on_failure` is called once, from any thread, if the group fails after it has started.
    """

    def __init__(
        self,
        spec: GroupSpec,
        on_failure: Callable[[GroupFailure], None] | None = None,
        joined: tuple[Listener, list[Worker]] | None = None,
    ) -> None:
        """Without workers that have `joined`, it starts its own."""
        self.spec, self._on_failure, self._joined = spec, on_failure, joined
        self._layout = plan_layout(spec)
        self.shards, self.device = self._layout.shards, self._layout.device
        self.pools: dict[str, PoolProxy] = {}  # By preset. Use them from one thread.
        self.failure: GroupFailure | None = None
        self.run_seconds = 0.0  # That batches have spent with the workers, and on their way.
        self._hub: Hub | None = None
        self._workers: list[Worker] = []
        self._opened: set[str] = set()  # The presets that the ranks have a pool for.
        self._lock = threading.Lock()
        self._closing = threading.Event()

    def start(self, allowance: Allowance | None = None) -> None:
        """Return once the first preset is compiled. Any other is when it is first used.

        A group that replaces another takes over its `allowance`, since the memory that is free
        by then may be promised to others.
        """
        with self._lock:
            if self._closing.is_set():
                raise GroupFailure("the group is closed")
            self._hub = hub = self._open_hub()
            try:
                self._workers = hub.workers
                reports = self._connect_ranks(hub)
                self.allowance = allowance or self._plan(reports)
                self._open_pool(hub, next(iter(self.spec.presets)))
            except BaseException:
                self._disconnect()
                raise
        for model, shape in self.spec.presets.items():
            room = self.allowance.streams(model), self.allowance.model_bytes[model]
            self.pools[model] = PoolProxy(partial(self._ask, model), shape, *room)
        threading.Thread(target=self._watch, name="colonnade-group", daemon=True).start()

    def describe(self) -> dict[str, Any]:
        return {
            "shards": self.shards,
            "transports": self._workers[0].facts["transports"],
            "workers": [
                {"ranks": list(worker.ranks)} | {name: worker.facts[name] for name in _DESCRIBED}
                for worker in self._workers
            ],
        }

    def close(self) -> None:
        """Any thread may call it; it ends whatever call is waiting."""
        self._closing.set()
        with self._lock:
            self._disconnect()

    def _open_hub(self) -> Hub:
        if self._joined:
            return NetworkHub(*self._joined, self._closing)
        if self.device == "cpu" and self.spec.groups == self.shards == 1:
            return InProcessHub()
        return SubprocessHub(self._layout, self.spec.ranks_per_gpu, self._closing)

    def _ask(self, model: str, command: Message) -> list[Message]:
        """The replies of the ranks that have one. A refusal is raised, and harms nothing."""
        with self._connection() as hub:
            if model not in self._opened:
                self._open_pool(hub, model)
            began = perf_counter()
            fields = {"model": model, **command.fields}
            replies = hub.ask(Message(command.kind, fields, command.arrays))
            if command.kind == "score" and not isinstance(hub, InProcessHub):
                self.run_seconds += perf_counter() - began
            replies = [reply for reply in replies if reply.kind != "not home"]
            if any(reply.kind != replies[0].kind for reply in replies):
                raise GroupFailure(f"only some of the ranks refused to {command.kind}")
        if refusal := refusal_in(replies[0]):
            raise refusal
        return replies

    @contextmanager
    def _connection(self) -> Iterator[Hub]:
        with self._lock:
            if self._hub is None:
                # A new one each time, since an exception's traceback grows whenever it is raised.
                failure = self.failure or GroupFailure("the group is closed")
                raise GroupFailure(str(failure), failure.rank)
            try:
                yield self._hub
            except GroupFailure as failure:
                self.failure = GroupFailure(str(failure), failure.rank)
                if self._on_failure and not self._closing.is_set():
                    self._on_failure(self.failure)
                self._disconnect()
                raise

    def _connect_ranks(self, hub: Hub) -> list[Message]:
        devices = ({worker.facts["device"] for worker in hub.workers} | {self.device}) - {"auto"}
        if len(devices) > 1:
            raise GroupFailure("the front end and its workers must all have the same --device")
        (self.device,) = devices
        placed = [(worker.identity.hex(), list(worker.ranks)) for worker in hub.workers]
        fields = {"size": self.shards, "ranks": dict(placed)}
        unique_id = hub.ask(Message("identify", fields))[0].fields["unique_id"]
        shapes = {name: shape.model_dump() for name, shape in self.spec.presets.items()}
        return self._note(hub.ask(Message("connect", {"unique_id": unique_id, "shapes": shapes})))

    def _plan(self, reports: list[Message]) -> Allowance:
        sharers, facts = self._layout.sharers, self._workers[0].facts
        if self._joined and self.device == "cpu":  # A team's groups share their host's memory.
            sharers = max(sharers, facts["team_size"] // len(self._workers))
        try:
            return Allowance.plan(self.spec, self.device, sharers, [r.fields for r in reports])
        except ValueError as error:
            raise GroupFailure(str(error)) from error

    def _open_pool(self, hub: Hub, model: str) -> None:
        allowance = self.allowance
        room = {
            "streams": allowance.streams(model),
            "models": allowance.models(model),
            "cost": allowance.model_bytes[model],
            "total": allowance.total,
        }
        hub.ask(Message("open pool", {"model": model} | room))
        # Apart, or a rank that builds slowly would seem silent.
        hub.ask(Message("warm up", {"model": model}))
        self._note(hub.ask(Message("measure")))
        self._opened.add(model)

    def _note(self, replies: list[Message]) -> list[Message]:
        for worker in self._workers:
            worker.facts |= replies[worker.ranks[0]].fields
        return replies

    def _watch(self) -> None:
        """Notice a death while the group is idle, and keep the memory figures fresh."""
        with suppress(GroupFailure):
            for watch in count(1):
                if self._closing.wait(_WATCH_SECONDS):
                    return
                with self._connection() as hub:
                    hub.check()
                    if watch % _WATCHES_A_MEASURE == 0:
                        self._note(hub.ask(Message("measure")))

    def _disconnect(self) -> None:
        if self._hub:
            self._hub.close()
            self._hub = None
