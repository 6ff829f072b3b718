"""A group: the workers that between them hold every shard of a set of models."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any

import numpy as np

from colonnade.kernels.engine import Engine
from colonnade.service.detect.pool import StreamPool
from colonnade.service.workers.budget import Allowance
from colonnade.service.workers.hub import GroupFailure, Hub, Worker
from colonnade.service.workers.proxy import RemoteEngine
from colonnade.service.workers.spec import GroupSpec, plan_layout
from colonnade.service.workers.wire import Message

__all__ = ["Group", "GroupFailure"]

_WATCH_SECONDS = 0.5
_WATCHES_A_MEASURE = 10  # A measure holds up the launch that follows it.
_DESCRIBED = ("host", "pid", "device", "device_name", "memory_used", "memory_total")


class Group:
    """Any failure ends all of the workers, and every call raises it until `restart`.

    `on_failure` is called once for each failure of a running group, from any thread.
    """

    def __init__(
        self, spec: GroupSpec, on_failure: Callable[[GroupFailure], None] | None = None
    ) -> None:
        self.spec, self._on_failure = spec, on_failure
        self._layout = plan_layout(spec)
        self.shards = self._layout.shards
        # A shard would need the other ranks' input, and another host the states over its network.
        is_whole_and_local = self.shards == 1 and bool(self._layout.gpus)
        self.can_score = is_whole_and_local and self._layout.device == "cuda"
        self.engines: dict[str, Engine] = {}
        self.failure: GroupFailure | None = None
        self._hub: Hub | None = None
        self._workers: list[Worker] = []
        self._edits: list[tuple[int, int, int]] = []
        self._opened: set[int] = set()  # The presets that the workers have an engine for.
        self._restarts = 0
        self.run_seconds = 0.0  # That batches have spent with the workers, and on their way.
        self._lock = threading.RLock()
        self._closing = threading.Event()

    def start(self) -> None:
        """Return once the first preset is compiled. Any other is when it is first used."""
        with self._lock:
            self._disconnect()
            try:
                self._hub = hub = Hub(self.spec, self._layout, self._closing)
                hub.gather()
                reports = self._connect_ranks(hub)
                if not self.engines:
                    self.allowance = self._plan(hub, reports)
                self._open_engine(hub, 0)
            except BaseException as error:
                self._disconnect()
                self.failure = _as_failure(error)
                raise
            self._workers, self.failure = hub.workers, None
            if not self.engines:
                for pool, (name, shape) in enumerate(self.spec.presets.items()):
                    self.engines[name] = RemoteEngine(
                        self, pool, shape, self.allowance.models(name)
                    )
                threading.Thread(target=self._watch, name="colonnade-group", daemon=True).start()

    def open_pools(self) -> dict[str, StreamPool]:
        """Call it after each start, and use the pools from one thread."""
        return self.allowance.open_pools(self.engines)

    def restart(self) -> None:
        """Replace every worker, under a new id. The engines and their capacities stay."""
        self._restarts += 1
        self.start()

    def sync(self) -> None:
        """Wait until every clear, reset and load so far has been carried out."""
        with self.connection() as hub:
            hub.collect()

    def describe(self) -> dict[str, Any]:
        workers = self._workers
        return {
            "device": workers[0].facts["device"] if workers else self._layout.device,
            "shards": self.shards,
            "transports": workers[0].facts["transports"] if workers else [],
            "healthy": bool(workers) and self.failure is None,
            "restarts": self._restarts,
            "capacity": {name: self.allowance.streams(name) for name in list(self.engines)},
            "workers": [
                {"ranks": list(worker.ranks)} | {name: worker.facts[name] for name in _DESCRIBED}
                for worker in workers
            ],
        }

    def close(self) -> None:
        """Any thread may call it; it ends whatever call is waiting."""
        self._closing.set()
        with self._lock:
            self._disconnect()
            self.failure = GroupFailure("the group is closed")

    def queue_edit(self, pool: int, slot: int, seed: int) -> None:
        """Clears and resets travel together, ahead of the next command."""
        with self._lock:
            self._running_hub()
            if pool not in self._opened:
                with self.connection() as hub:
                    self._open_engine(hub, pool)
            self._edits.append((pool, slot, seed))

    @contextmanager
    def connection(self, pool: int = 0) -> Iterator[Hub]:
        """Sole use of the workers. Whatever interrupts it leaves them out of step, and so fails."""
        with self._lock:
            hub = self._running_hub()
            try:
                if self._edits:
                    edits = Message("edit", arrays={"edits": np.array(self._edits, np.int64)})
                    self._edits.clear()
                    for worker in hub.workers:
                        hub.post(worker, edits)
                if pool not in self._opened:
                    self._open_engine(hub, pool)
                yield hub
            except BaseException as error:
                self.failure = _as_failure(error)
                self._disconnect()
                if self._on_failure and not self._closing.is_set():
                    self._on_failure(self.failure)
                raise

    def _running_hub(self) -> Hub:
        if self._hub is None:
            # A new one each time, since an exception's traceback grows whenever it is raised.
            failure = self.failure or GroupFailure("the group has not been started")
            raise GroupFailure(str(failure), failure.rank)
        return self._hub

    def _connect_ranks(self, hub: Hub) -> list[Message]:
        devices = {worker.facts["device"] for worker in hub.workers} | {self._layout.device}
        if len(devices - {"auto"}) > 1:
            raise GroupFailure("the front end and its workers must all have the same --device")
        hub.post(hub.workers[0], Message("identify", {"size": self.shards}))
        fields = {
            "unique_id": hub.collect()[0].fields["unique_id"],
            "size": self.shards,
            "shapes": [(name, shape.model_dump()) for name, shape in self.spec.presets.items()],
        }
        for worker in hub.workers:
            hub.post(worker, Message("connect", fields | {"ranks": list(worker.ranks)}))
        return hub.collect()

    def _plan(self, hub: Hub, reports: list[Message]) -> Allowance:
        device, facts = hub.workers[0].facts["device"], [report.fields for report in reports]
        try:
            return Allowance.plan(self.spec, device, self._layout.sharers, facts)
        except ValueError as error:
            raise GroupFailure(str(error)) from error

    def _open_engine(self, hub: Hub, pool: int) -> None:
        capacity = self.allowance.models(list(self.spec.presets)[pool])
        hub.ask(Message("open", {"pool": pool, "capacity": capacity}))
        # Apart, or a rank that builds slowly would seem silent.
        hub.ask(Message("warm up", {"pool": pool, "scores": self.can_score}))
        hub.ask(Message("measure"))
        self._opened.add(pool)

    def _watch(self) -> None:
        """Notice a death while the group is idle, and keep the memory figures fresh."""
        for watch in count(1):
            if self._closing.wait(_WATCH_SECONDS):
                return
            with suppress(GroupFailure), self.connection() as hub:
                hub.check()
                for worker in hub.workers if watch % _WATCHES_A_MEASURE == 0 else ():
                    if not worker.unanswered:
                        hub.post(worker, Message("measure"))

    def _disconnect(self) -> None:
        self._edits.clear()
        self._opened.clear()
        if self._hub:
            self._hub.close()
            self._hub = None


def _as_failure(error: BaseException) -> GroupFailure:
    if isinstance(error, GroupFailure):
        return error
    return GroupFailure(f"a call to the workers was cut short by {error!r}")
