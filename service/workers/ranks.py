"""What a worker does for each command, on every rank that it holds."""

import socket
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import psutil

from colonnade.comm.cpu import CpuLink
from colonnade.comm.gpu import GpuLink, allow_shared_card, use_gpu
from colonnade.kernels.devices import free_bytes, model_bytes, open_engine
from colonnade.kernels.engine import Batch, Engine
from colonnade.kernels.shape import ModelShape, Shard
from colonnade.kernels.state import ModelState
from colonnade.service.workers import scoring
from colonnade.service.workers.direct import SharedMemory
from colonnade.service.workers.launch import Launch
from colonnade.service.workers.proxy import join_shards
from colonnade.service.workers.wire import RESET, Message

T = TypeVar("T")

_CPU_PATIENCE = 8.0  # Longer than a GPU's: a busy host can hold a process back.
_COMPILING_PATIENCE = 600.0
_DONE = Message("done")


@dataclass
class Rank:
    shard: Shard
    link: CpuLink | GpuLink | None = None
    engines: dict[int, Engine] = field(default_factory=dict)
    thread: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1))


class Ranks:
    """All ranks end a command before any starts the next, so none allocates as another waits."""

    def __init__(self, launch: Launch) -> None:
        self._device, self._gpu = launch.device, launch.gpu
        self.shared = SharedMemory(launch.direct[1]) if launch.direct else None
        self._ranks: list[Rank] = []
        self._shapes: dict[str, ModelShape] = {}
        if launch.device == "cuda" and launch.most_ranks > 1:
            allow_shared_card()

    def carry_out(self, command: Message) -> Message:
        handlers: dict[str, Callable[..., Message]] = {
            "identify": self._identify,
            "connect": self._connect,
            "open": self._open,
            "warm up": self._warm_up,
            "measure": self._measure,
            "edit": self._edit,
            "trim": self._trim,
            "run": self._run,
            "score": self._score,
            "export": self._export,
            "load": self._load,
        }
        return handlers[command.kind](**command.fields, **command.arrays)

    def abort(self) -> None:
        for rank in self._ranks:
            if rank.link:
                rank.link.abort()

    def _identify(self, size: int) -> Message:
        link = GpuLink if self._device == "cuda" and size > 1 else CpuLink
        return Message("done", {"unique_id": link.unique_id().hex()})

    def _connect(
        self, unique_id: str, size: int, ranks: list[int], shapes: list[tuple[str, Any]]
    ) -> Message:
        self._shapes = {name: ModelShape(**shape) for name, shape in shapes}
        self._ranks = [Rank(Shard(rank, size)) for rank in ranks]
        identity, neighbours = bytes.fromhex(unique_id), threading.Barrier(len(ranks))
        room = max(map(_message_bytes, self._shapes.values()))

        def connect(rank: Rank) -> None:
            if self._device == "cuda":
                use_gpu(self._gpu)
            if size > 1 and self._device == "cuda":
                rank.link = GpuLink(rank.shard.rank, size, identity, neighbours)
            elif size > 1:
                rank.link = CpuLink(rank.shard.rank, size, identity, room, _COMPILING_PATIENCE)

        self._each(connect)
        link = self._ranks[0].link
        costs = {
            name: sum(model_bytes(shape, self._device, rank.shard) for rank in self._ranks)
            for name, shape in self._shapes.items()
        }
        facts = {"model_bytes": costs, "transports": link.transports if link else ()}
        return Message("done", facts | self._each(lambda _: _identify_memory(self._device))[0])

    def _open(self, pool: int, capacity: int) -> Message:
        shape = list(self._shapes.values())[pool]

        def open_one(rank: Rank) -> None:
            rank.engines[pool] = open_engine(shape, self._device, capacity, rank.link)

        self._each(open_one)
        return _DONE

    def _warm_up(self, pool: int, scores: bool) -> Message:
        """Compile now, so that no peer takes it for silence."""
        words = self._ranks[0].engines[pool].shape.input_words
        inputs, offsets = np.full((2, words), 0x01010101, np.uint32), np.array([0, 2], np.int64)
        batch = Batch(np.zeros(1, np.int32), offsets, inputs, np.ones(2, np.bool_))
        self._set_patience(_COMPILING_PATIENCE)
        self._edit(np.array([[pool, 0, 0]]))
        self._run(pool, False, False, **vars(batch))
        if scores and self.shared and pool == 0:  # The other presets use the same code.
            scoring.pin(self._ranks[0].engines[pool], self.shared)
            scoring.warm_up(self._ranks[0].engines[pool])
        self._set_patience(_CPU_PATIENCE)
        return self._trim(pool, 0)

    def _set_patience(self, seconds: float) -> None:
        for rank in self._ranks:
            if isinstance(rank.link, CpuLink):
                rank.link.patience = seconds

    def _trim(self, pool: int, models: int) -> Message:
        self._each(lambda rank: rank.engines[pool].trim(models))
        return _DONE

    def _measure(self) -> Message:
        return Message("done", self._each(lambda _: measure_memory(self._device))[0])

    def _edit(self, edits: Any) -> Message:
        def edit(rank: Rank) -> None:
            for pool, slot, seed in edits.tolist():
                if seed == RESET:
                    rank.engines[pool].reset(slot)
                else:
                    rank.engines[pool].clear(slot, seed)

        self._each(edit)
        return _DONE

    def _run(self, pool: int, active_columns: bool, active_cells: bool, **arrays: Any) -> Message:
        batch = Batch(**arrays)
        activity, *_ = self._each(
            lambda rank: rank.engines[pool].run(
                batch, active_columns=active_columns, active_cells=active_cells
            )
        )
        if self._ranks[0].shard.rank > 0:  # Every rank has the whole result.
            return _DONE
        return Message("done", arrays={k: v for k, v in vars(activity).items() if v is not None})

    def _score(self, pool: int, **arguments: Any) -> Message:
        scoring.answer(self._ranks[0].engines[pool], **arguments)
        return _DONE

    def _export(self, pool: int, slot: int) -> Message:
        shards = self._each(lambda rank: rank.engines[pool].export(slot))
        return Message("done", arrays=join_shards(shards).tensors())

    def _load(self, pool: int, slot: int, **tensors: Any) -> Message:
        state = ModelState.from_tensors(tensors)
        self._each(lambda rank: rank.engines[pool].load(slot, state))
        return _DONE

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
