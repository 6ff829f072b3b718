"""One engine from several shards, each on a thread of this process."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any, TypeVar

from numpy.typing import NDArray

from colonnade.comm.cpu import CpuLink
from colonnade.comm.gpu import GpuLink, allow_shared_card, use_gpu
from colonnade.kernels.devices import open_engine
from colonnade.kernels.engine import Activity, Batch, DeviceError, check_slot, check_slots
from colonnade.kernels.shape import ModelShape, Shard
from colonnade.kernels.state import ModelState
from colonnade.kernels.untrained import check_seed

T = TypeVar("T")

_PATIENCE = 120.0  # A peer may be compiling. One that fails ends the others' waits at once.


def deal_ranks(shards: int, gpus: int) -> list[range]:
    """The ranks on each GPU in use. They share one only where there are too few."""
    each = -(-shards // max(gpus, 1))
    return [range(first, min(first + each, shards)) for first in range(0, shards, each)]


class ShardedEngine:
    """Checks every argument first, since a failure on one rank leaves them all out of step."""

    shard = Shard()  # Together they hold whole models.

    def __init__(self, shape: ModelShape, device: str, capacity: int, shards: int) -> None:
        Shard(0, shards).groups(shape)
        self.shape, self.capacity = shape, capacity
        self.device_id = 0 if device == "cuda" else None
        self._threads = [ThreadPoolExecutor(1, "colonnade-rank") for _ in range(shards)]
        self._links: dict[int, CpuLink | GpuLink] = {}
        self._failure: BaseException | None = None
        self._each(self._gpu_joiner(shards) if device == "cuda" else self._cpu_joiner(shards))
        self._engines: list[Any] = self._each(
            lambda rank: open_engine(shape, device, capacity, self._links[rank])
        )

    def clear(self, slot: int, seed: int) -> None:
        check_slot(slot, self.capacity)
        check_seed(seed)
        for engine in self._engines:
            engine.clear(slot, seed)

    def reset(self, slot: int) -> None:
        check_slot(slot, self.capacity)
        for engine in self._engines:
            engine.reset(slot)

    def trim(self, models: int) -> None:
        self._each(lambda rank: self._engines[rank].trim(models))

    def run(self, batch: Batch, **wanted: bool) -> Activity:
        batch.check(self.shape, self.capacity)
        return self._on_all(lambda engine: engine.run(batch, **wanted))

    def run_on_device(
        self, slots: NDArray[Any], offsets: NDArray[Any], inputs: Any, learn: Any, **wanted: bool
    ) -> Activity:
        import cupy

        Batch(slots, offsets, inputs, learn).check(self.shape, self.capacity)
        cupy.cuda.get_current_stream().synchronize()

        def run(engine: Any) -> Activity:
            here = inputs.device.id == engine.device_id
            rows = (inputs, learn) if here else (inputs.copy(), learn.copy())
            activity: Activity = engine.run_on_device(slots, offsets, *rows, **wanted)
            return activity

        return self._on_all(run)

    def move(self, source: int, target: int) -> None:
        check_slots([source, target], self.capacity)
        self._each(lambda rank: self._engines[rank].move(source, target))

    def export(self, slot: int) -> ModelState:
        return self.export_many([slot])[0]

    def export_many(self, slots: Sequence[int]) -> list[ModelState]:
        check_slots(slots, self.capacity)
        by_rank = self._each(lambda rank: self._engines[rank].export_many(slots))
        return [ModelState.join(shards) for shards in zip(*by_rank, strict=True)]

    def load(self, slot: int, state: ModelState) -> None:
        state.check(self.shape)
        self.load_many([slot], [state])

    def load_many(self, slots: Sequence[int], states: Sequence[ModelState]) -> None:
        check_slots(slots, self.capacity)
        self._each(lambda rank: self._engines[rank].load_many(slots, states))

    def close(self) -> None:
        if self.capacity and not self._failure:  # After one, NCCL would wait for ever.
            self._each(lambda rank: self._engines[rank].close())
            self._each(lambda rank: self._links[rank].close())
        self.capacity = 0
        for thread in self._threads:
            thread.shutdown(wait=False)

    def _cpu_joiner(self, size: int) -> Callable[[int], None]:
        identity, room = CpuLink.unique_id(), max(1 << 20, 12 * (self.shape.most_active + 1))

        def join(rank: int) -> None:
            self._links[rank] = CpuLink(rank, size, identity, room, _PATIENCE)

        return join

    def _gpu_joiner(self, size: int) -> Callable[[int], None]:
        import cupy

        cards = deal_ranks(size, cupy.cuda.runtime.getDeviceCount())
        if len(cards) < size:
            allow_shared_card()
        identity, gates = GpuLink.unique_id(), [threading.Barrier(len(own)) for own in cards]

        def join(rank: int) -> None:
            use_gpu(gpu := rank // len(cards[0]))
            self._links[rank] = GpuLink(rank, size, identity, gates[gpu], _PATIENCE)

        return join

    def _on_all(self, run: Callable[[Any], Activity]) -> Activity:
        """Every rank has the whole result."""
        return self._each(lambda rank: run(self._engines[rank]))[0]

    def _each(self, work: Callable[[int], T]) -> list[T]:
        if self._failure:
            raise DeviceError(f"the shards cannot be used after {self._failure!r}")
        futures = [thread.submit(work, rank) for rank, thread in enumerate(self._threads)]
        try:
            for future in as_completed(futures):
                future.result()  # The first to fail is the cause; the others only wait on it.
        except BaseException as error:
            self._failure = error
            for link in list(self._links.values()):
                link.abort()
            raise
        return [future.result() for future in futures]
