"""What a worker does for each command, on every rank that it holds."""

import socket
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from typing import Any, TypeVar

import psutil

from colonnade.comm.cpu import CpuLink
from colonnade.comm.gpu import GpuLink, allow_shared_card, use_gpu
from colonnade.kernels.devices import free_bytes, model_bytes, open_engine
from colonnade.kernels.shape import ModelShape, Shard
from colonnade.service.detect.model_slots import Budget
from colonnade.service.detect.pool import StreamPool, state_bytes
from colonnade.service.workers.commands import DONE, PoolCommands
from colonnade.service.workers.wire import Message

T = TypeVar("T")

# A peer may be compiling. One that is dead or frozen is found in seconds, by the front end.
_CPU_PATIENCE = 600.0


@dataclass
class Rank:
    shard: Shard
    link: CpuLink | GpuLink | None = None
    budget: Budget | None = None
    pools: dict[str, PoolCommands] = field(default_factory=dict)  # By preset.
    thread: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1))


class Ranks:
    """All ranks end a command before any starts the next, so none allocates as another waits."""

    def __init__(self, identity: bytes, device: str, gpu: int, most_ranks: int) -> None:
        self._identity, self._device, self._gpu = identity, device, gpu
        self._ranks: list[Rank] = []
        self._shapes: dict[str, ModelShape] = {}
        if device == "cuda" and most_ranks > 1:
            allow_shared_card()

    def carry_out(self, command: Message) -> list[Message]:
        """Returns each rank's reply."""
        arguments: dict[str, Any] = {**command.fields, **command.arrays}
        match command.kind:
            case "identify":
                return self._identify(**arguments)
            case "connect":
                return self._connect(**arguments)
            case "open pool":
                return self._each(lambda rank: self._open_pool(rank, **arguments))
            case "warm up":
                return self._each(lambda rank: self._warm_up(rank, **arguments))
            case "measure":
                return self._each(lambda _: Message("done", measure_memory(self._device)))
        model = arguments.pop("model")
        return self._each(lambda rank: rank.pools[model].carry_out(command.kind, **arguments))

    def abort(self) -> None:
        for rank in self._ranks:
            if rank.link:
                rank.link.abort()

    def close(self) -> None:
        for rank in self._ranks:
            while rank.pools:
                rank.pools.popitem()[1].pool.close()

    def _identify(self, size: int, ranks: dict[str, list[int]]) -> list[Message]:
        """Rank 0 makes the id by which the others find it."""
        self._ranks = [Rank(Shard(rank, size)) for rank in ranks[self._identity.hex()]]
        link = GpuLink if self._device == "cuda" and size > 1 else CpuLink
        return [
            DONE if rank.shard.rank else Message("done", {"unique_id": link.unique_id().hex()})
            for rank in self._ranks
        ]

    def _connect(self, unique_id: str, shapes: dict[str, Any]) -> list[Message]:
        self._shapes = {name: ModelShape(**shape) for name, shape in shapes.items()}
        identity, neighbours = bytes.fromhex(unique_id), threading.Barrier(len(self._ranks))
        room = max(map(_message_bytes, self._shapes.values()))

        def connect(rank: Rank) -> None:
            place = rank.shard.rank, rank.shard.count, identity
            if self._device == "cuda":
                use_gpu(self._gpu)
            if rank.shard.count > 1 and self._device == "cuda":
                rank.link = GpuLink(*place, neighbours)
            elif rank.shard.count > 1:
                rank.link = CpuLink(*place, room, _CPU_PATIENCE)

        def report(rank: Rank) -> Message:
            costs = {
                name: model_bytes(shape, self._device, rank.shard) + state_bytes(rank.shard.count)
                for name, shape in self._shapes.items()
            }
            facts = {"model_bytes": costs, "transports": rank.link.transports if rank.link else ()}
            return Message("done", facts | _identify_memory(self._device))

        self._each(connect)
        return self._each(report)

    def _open_pool(
        self, rank: Rank, model: str, streams: int, models: int, cost: int, total: int
    ) -> Message:
        """Every rank is given the same numbers, so that all run out of room together."""
        rank.budget = rank.budget or Budget(total)
        engine = open_engine(self._shapes[model], self._device, models, rank.link)
        state = state_bytes(rank.shard.count)
        pool = StreamPool(engine, streams, rank.budget, cost, field_bytes=state)
        rank.pools[model] = PoolCommands(pool, rank.shard)
        return DONE

    def _warm_up(self, rank: Rank, model: str) -> Message:
        rank.pools[model].pool.warm_up()
        return DONE

    def _each(self, work: Callable[[Rank], T]) -> list[T]:
        if len(self._ranks) == 1:
            return [work(self._ranks[0])]
        futures = [rank.thread.submit(work, rank) for rank in self._ranks]
        for future in as_completed(futures):
            future.result()  # The first to fail is the cause; the others only wait on it.
        return [future.result() for future in futures]


def _message_bytes(shape: ModelShape) -> int:
    """Room for many ordinary streams' steps, and for one of the busiest: 3 words a column."""
    return max(1 << 20, 12 * (shape.most_active + 1))


def _identify_memory(device: str) -> dict[str, Any]:
    """Workers that name the same memory share a budget."""
    memory = socket.gethostname()
    if device == "cuda":
        import cupy

        memory += f" {cupy.cuda.Device().pci_bus_id}"
    return {"memory": memory, "device_name": device_name(device), "free": free_bytes(device)}


def device_name(device: str) -> str:
    if device == "cpu":
        return "CPU"
    import cupy

    return str(cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode())


def measure_memory(device: str) -> dict[str, int]:
    if device == "cuda":
        import cupy

        free, total = cupy.cuda.runtime.memGetInfo()
        return {"memory_used": total - free, "memory_total": total}
    used = psutil.Process().memory_info().rss
    return {"memory_used": used, "memory_total": psutil.virtual_memory().total}
