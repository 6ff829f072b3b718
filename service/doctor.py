"""Looks at what Colonnade needs of this machine, and says what to do about what is missing."""

import math
import os
import platform
import re
import resource
import shutil
import subprocess
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Literal

import numba
import psutil

from colonnade import __version__
from colonnade.comm.errors import TransportError
from colonnade.comm.library import load_nccl
from colonnade.comm.probe import CURE, Pair, try_pairs
from colonnade.kernels.devices import free_bytes, model_bytes
from colonnade.kernels.presets import PRESETS
from colonnade.kernels.threads import core_count
from colonnade.service.workers.cards import Cards, find_cards
from colonnade.service.workers.layouts import Probe, choose_layouts, summarise

OLDEST_DRIVER = 580  # The first for CUDA 13.
SHARED_MEMORY_BYTES = 1 << 30  # What NCCL's guide asks of a container.
GIB = 1 << 30

_GPU_EXTRA = "in Colonnade's checkout, run: pip install '.[gpu]'"


@dataclass(frozen=True)
class Finding:
    """`absent` is a part that some set-ups do without; `problem` is an unusable GPU or link."""

    subject: str
    text: str
    verdict: Literal["ok", "absent", "problem"] = "ok"
    cure: str = ""


def examine() -> Iterator[Finding]:
    yield Finding(
        "Colonnade",
        f"{__version__} on Python {platform.python_version()}, Numba {numba.__version__}",
    )
    memory = _free_of(free_bytes("cpu"), psutil.virtual_memory().total)
    yield Finding("CPU", f"{core_count()} cores, {memory}")
    cards = list(_driver_and_cards())
    yield from cards
    has_gpu = any(finding.subject.startswith("GPU") for finding in cards)
    gpus = find_cards("auto")
    device = "cuda" if gpus.usable else "cpu"
    if gpus.usable:
        yield _nvrtc(gpus.usable[0])
    else:
        cure = f"{_GPU_EXTRA}, and check the driver and CUDA_VISIBLE_DEVICES" if has_gpu else ""
        yield Finding("CUDA", gpus.reason, "problem" if has_gpu else "absent", cure)
    yield _program("nvcc", r"release [\d.]+", "install the CUDA 13 toolkit and put nvcc on PATH")
    yield _program("g++", r"\d+\.\d+\.\d+", "install it, for example: apt-get install g++")
    yield _nccl()
    if gpus.usable:
        yield from examine_links(gpus)
        yield from _limits()
    room = free_bytes(device) // model_bytes(PRESETS["small"], device)
    yield Finding("Device", f"auto chooses {device}, with free memory for {room:,} small models")


def _free_of(free: float, total: float) -> str:
    return f"{free / GIB:.1f} of {total / GIB:.1f} GiB free"


def _output(*command: str) -> str:
    """What a program prints. Raises OSError, with its own words, if it cannot say."""
    if not shutil.which(command[0]):
        raise FileNotFoundError(f"{command[0]} is not on PATH")
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=30)
    except subprocess.TimeoutExpired:
        raise OSError(f"{command[0]} does not answer") from None
    if done.returncode:
        raise OSError(f"{command[0]} fails: {(done.stdout + done.stderr).strip()}")
    return done.stdout


def _driver_and_cards() -> Iterator[Finding]:
    """Asks nvidia-smi, which works before any CUDA library is installed."""
    cure = (
        f"to use a GPU, install NVIDIA's driver, {OLDEST_DRIVER} or later; "
        "a container also needs to be given the GPUs"
    )
    query = "--query-gpu=driver_version,memory.free,memory.total,compute_cap,name"
    try:
        report = _output("nvidia-smi", query, "--format=csv,noheader,nounits")
    except OSError as error:
        absent = isinstance(error, FileNotFoundError)
        yield Finding("Driver", str(error), "absent" if absent else "problem", cure)
        return
    cards = re.findall(r"^(\d+)([\d.]*), (.*?), (.*?), (.*?), (.*)$", report, re.MULTILINE)
    for index, (major, minor, free, total, capability, name) in enumerate(cards):
        if index == 0 and int(major) < OLDEST_DRIVER:
            yield Finding("Driver", f"{major}{minor} is too old for CUDA 13", "problem", cure)
        elif index == 0:
            yield Finding("Driver", major + minor)
        known = free.isdigit() and total.isdigit()  # Not where the GPU shares the host's memory.
        memory = _free_of(int(free) << 20, int(total) << 20) if known else "memory not reported"
        yield Finding(f"GPU {index}", f"{name}, compute capability {capability}, {memory}")


def _nvrtc(gpu: int) -> Finding:
    """Compiles and runs a small kernel, which needs NVRTC, the headers and the driver to agree."""
    import cupy

    try:
        cupy.cuda.Device(gpu).use()
        major, minor = cupy.cuda.nvrtc.getVersion()
        cupy.arange(8).sum().get()
    except Exception as error:  # CuPy's failures here share no narrower class.
        return Finding("CUDA", f"a test kernel does not run: {error}", "problem", _GPU_EXTRA)
    return Finding("CUDA", f"CuPy {cupy.__version__} ran a test kernel with NVRTC {major}.{minor}")


def _program(name: str, version: str, cure: str) -> Finding:
    try:
        found = re.search(version, _output(name, "--version"))
    except OSError as error:
        return Finding(name, str(error), "absent", f"for GPU shards on several hosts, {cure}")
    return Finding(name, f"{found[0] if found else 'unknown version'} at {shutil.which(name)}")


def _nccl() -> Finding:
    try:
        nccl = load_nccl()
    except TransportError as error:
        return Finding("NCCL", str(error), "absent")
    return Finding("NCCL", f"{nccl.version} at {nccl.path}")


def examine_links(cards: Cards, probe: Probe = try_pairs) -> Iterator[Finding]:
    """Tries every pair that reports peer access, and says what `serve` would choose."""
    for sentence in cards.too_old:
        yield Finding("GPU", f"{sentence}, and is left out", "absent")
    if apart := [pair for pair in combinations(cards.usable, 2) if pair not in cards.peers]:
        yield Finding("Peers", f"no peer access between GPUs {_list(apart)}", "absent")
    outcomes = dict(probe(cards.peers))
    if passed := [pair for pair, fault in outcomes.items() if not fault]:
        every = len(passed) == math.comb(len(cards.usable), 2)
        which = "every pair of GPUs" if every else f"GPUs {_list(passed)}"
        yield Finding("Peers", f"a put and signal passed both ways between {which}")
    if failed := [pair for pair, fault in outcomes.items() if fault]:
        text = f"a put and signal failed between GPUs {_list(failed)} ({outcomes[failed[0]]})"
        yield Finding("Peers", text, "problem", f"{CURE}. Until then, serve does not shard")
        return
    layouts, reason = choose_layouts(PRESETS, cards, lambda _: ())
    yield Finding("Layout", f"serve chooses {summarise(layouts)}, because {reason}")


def _list(pairs: Iterable[Pair]) -> str:
    return ", ".join(f"{one}+{other}" for one, other in pairs)


def _limits() -> Iterator[Finding]:
    """What NCCL needs of a container. One card can do without."""
    size = shutil.disk_usage("/dev/shm").total if os.path.isdir("/dev/shm") else 0
    if size < SHARED_MEMORY_BYTES:
        cure = "for GPU shards, start the container with --shm-size=1g or more"
        yield Finding("/dev/shm", f"only {size >> 20} MiB", "absent", cure)
    locked = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    if locked != resource.RLIM_INFINITY:
        cure = "for GPU shards, run `ulimit -l unlimited`, or give Docker --ulimit memlock=-1"
        yield Finding("Locked memory", f"limited to {locked >> 10:,} KiB", "absent", cure)
