"""`colonnade doctor --topology`: are shards right on this machine's links, and how fast?"""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from queue import Empty, SimpleQueue
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from colonnade.comm.checks import check_conformance
from colonnade.comm.gpu import use_gpu
from colonnade.comm.probe import try_pairs
from colonnade.kernels.devices import free_bytes, model_bytes, open_engine
from colonnade.kernels.engine import Batch, DeviceError
from colonnade.kernels.presets import PRESETS
from colonnade.kernels.shape import ModelShape
from colonnade.kernels.sharded import deal_ranks
from colonnade.kernels.state import ModelState
from colonnade.service.bench.exchange.ranks import Link, on_every_rank
from colonnade.service.bench.kernel.inputs import repeated_batch
from colonnade.service.doctor import Finding
from colonnade.service.workers.cards import Cards, find_cards

T = TypeVar("T")

_MODELS = ("small", "default")  # They take different kernels.
_MOST_SHARDS = 8
_COMPARED = 4  # Streams that the CPU runs too, and whose learned state is compared.
_GPU_STREAMS, _GPU_STEPS = 4096, 1000
_CPU_STREAMS, _CPU_STEPS = 16, 400
_CONFORMANCE_PATIENCE = 10.0  # Short, since no rank compiles while another waits.
_MOST_SECONDS = 300.0  # For one number of ranks, compiling included.
_CURE = "serve with --shards 1 and as many --groups as GPUs; NCCL_DEBUG=WARN may show the cause"


@dataclass(frozen=True)
class Run:
    seconds: float
    raw_score: NDArray[np.float64]
    states: list[ModelState]


@dataclass(frozen=True)
class Load:
    model: str
    batch: Batch
    whole: Run


def examine_topology() -> Iterator[Finding]:
    """Stops at the first problem, since its ranks may never finish."""
    gpus = _linked(find_cards("auto"))
    try:
        if len(gpus) == 1:
            ((_, fault),) = try_pairs([(gpus[0], gpus[0])])
            if fault:
                raise DeviceError(f"a put and signal between two processes failed ({fault})")
            yield Finding("Peers", f"a put and signal passed between two ranks on GPU {gpus[0]}")
        loads = [_within_deadline(partial(_run_whole, model, gpus)) for model in _MODELS]
        rates = ", ".join(
            f"{load.model} {len(load.batch.inputs) / load.whole.seconds:,.0f} steps/s "
            f"over {len(load.batch.slots):,} streams"
            for load in loads
        )
        yield Finding("Unsharded", f"equal to the CPU bit for bit; {rates}" if gpus else rates)
        for size in _sizes(len(gpus)):
            yield _within_deadline(partial(_examine_shards, gpus, size, loads))
    except Exception as error:  # CuPy's and NCCL's failures share no narrower class.
        yield Finding("Shards", str(error) or type(error).__name__, "problem", _CURE)


def _linked(cards: Cards) -> list[int]:
    """The most GPUs that all have peer access to one another."""
    best: list[int] = []
    for first in cards.usable:
        gpus = [first]
        for gpu in cards.usable:
            if all((other, gpu) in cards.peers for other in gpus):
                gpus.append(gpu)
        best = max(best, gpus, key=len)
    return best


def _sizes(gpus: int) -> list[int]:
    if gpus < 2:
        return [2, 4]
    return sorted({min(size, gpus) for size in (2, 4, _MOST_SHARDS)})


def _run_whole(model: str, gpus: Sequence[int]) -> Load:
    shape = PRESETS[model]
    if not gpus:
        batch = repeated_batch(_generate(shape, _CPU_STEPS), _CPU_STREAMS)
        return Load(model, batch, _run(shape, "cpu", batch))
    use_gpu(gpus[0])
    room = free_bytes("cuda") // 2 // model_bytes(shape, "cuda")
    inputs = _generate(shape, _GPU_STEPS)
    batch = repeated_batch(inputs, max(_COMPARED, min(_GPU_STREAMS, room)))
    whole, expected = (
        _run(shape, "cuda", batch),
        _run(shape, "cpu", repeated_batch(inputs, _COMPARED)),
    )
    _require_equal([whole], expected, f"{model} models on the GPU and the CPU")
    return Load(model, batch, whole)


def _examine_shards(gpus: Sequence[int], size: int, loads: Sequence[Load]) -> Finding:
    device, cards = "cuda" if gpus else "cpu", deal_ranks(size, len(gpus))

    def work(link: Link) -> tuple[int, tuple[str, ...], list[Run]]:
        patience, link.patience = link.patience, _CONFORMANCE_PATIENCE
        check_conformance(link)
        link.patience = patience
        runs = [_run(PRESETS[load.model], device, load.batch, link) for load in loads]
        return link.rank, link.transports, runs

    _, transports, runs = zip(*sorted(on_every_rank(device, cards, work, gpus)), strict=True)
    rates = []
    for load, ranks in zip(loads, zip(*runs, strict=True), strict=True):
        _require_equal(ranks, load.whole, f"{load.model} models in {size} shards and in one")
        rates.append(f"{load.model} {load.whole.seconds / max(run.seconds for run in ranks):.2f}")
    place = f"sharing {'one GPU' if gpus else 'the CPU'}"
    if len(cards) > 1:
        place = f"on GPUs {'+'.join(map(str, gpus[:size]))}"
    return Finding(
        f"{size} shards",
        f"conform over {' and '.join(transports[0])}; equal bit for bit; "
        f"{', '.join(rates)} times the unsharded rate, {place}",
    )


def _generate(shape: ModelShape, steps: int) -> NDArray[np.uint32]:
    """Noisy waves of several periods, each value a run of bits: waves × steps × input words."""
    waves, width = 32, 24
    level = np.sin(np.arange(steps) / np.linspace(2, 40, waves)[:, None])
    level += np.random.default_rng(0).normal(0, 0.03, level.shape)
    first = np.interp(level, (-1.1, 1.1), (0, shape.input_bits - width)).astype(int)
    place = np.arange(shape.input_bits) - first[..., None]
    return np.packbits((place >= 0) & (place < width), axis=2, bitorder="little").view(np.uint32)


def _run(shape: ModelShape, device: str, batch: Batch, link: Link | None = None) -> Run:
    """The second of two runs from untrained models, by the GPU's clock where there is one."""
    with closing(open_engine(shape, device, len(batch.slots), link)) as engine:
        for _ in range(2):
            for slot in range(engine.capacity):
                engine.clear(slot, slot)
            began = time.perf_counter()
            raw_score = engine.run(batch).raw_score
            seconds = getattr(engine, "kernel_seconds", time.perf_counter() - began)
        return Run(seconds, raw_score, [engine.export(slot) for slot in range(_COMPARED)])


def _require_equal(ranks: Sequence[Run], expected: Run, who: str) -> None:
    for rank in ranks:
        if not np.array_equal(rank.raw_score[: len(expected.raw_score)], expected.raw_score):
            raise DeviceError(f"{who} give different scores")
    for slot, state in enumerate(expected.states):
        joined = ModelState.join([rank.states[slot] for rank in ranks]).tensors()
        for name, array in state.tensors().items():
            if not np.array_equal(joined[name], array):
                raise DeviceError(f"{who} learn different {name}")


def _within_deadline(work: Callable[[], T]) -> T:
    """NCCL's own calls have no deadline."""
    outcomes: SimpleQueue[T | Exception] = SimpleQueue()

    def run() -> None:
        try:
            outcomes.put(work())
        except Exception as error:
            outcomes.put(error)

    threading.Thread(target=run, daemon=True).start()
    try:
        outcome = outcomes.get(timeout=_MOST_SECONDS)
    except Empty:
        raise DeviceError(f"the ranks did not finish within {_MOST_SECONDS:g} s") from None
    if isinstance(outcome, Exception):
        raise outcome
    return outcome
