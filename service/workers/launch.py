"""Starts and stops worker processes."""

import os
import secrets
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import orjson
import psutil

Process = subprocess.Popen[bytes]

PROGRAM = (sys.executable, "-P", "-m", "colonnade.service.workers.process")
REFUSED = 3  # A worker's exit code when the front end will not shake hands.
_REAP_SECONDS = 30.0
_WATCH_SECONDS = 0.5

# Otherwise glibc gives each batch new pages, and their faults take longer than the GPU's work.
_KEEP_FREED_MEMORY = {
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 29),
}


@dataclass(frozen=True)
class Launch:
    """What one worker process is told at its start."""

    endpoint: str
    secret: str | None = field(repr=False)
    device: str
    gpu: int
    most_ranks: int
    team: str  # Names the processes that one command started.
    team_size: int
    place: int  # In its team.
    direct: tuple[int, ...] = ()  # If it is local: descriptors of its socket and shared memory.


def plan_launches(
    endpoint: str, secret: str | None, device: str, gpus: Sequence[int], most_ranks: int
) -> list[Launch]:
    """A team, with a process for each GPU."""
    team = secrets.token_hex(8), len(gpus)
    return [
        Launch(endpoint, secret, device, gpu, most_ranks, *team, place)
        for place, gpu in enumerate(gpus)
    ]


def start_worker(launch: Launch) -> Process:
    """The worker reads its launch from a pipe, out of sight of `ps`, and exits when that closes."""
    process = subprocess.Popen(
        PROGRAM,
        stdin=subprocess.PIPE,
        stdout=2,  # NCCL writes its notes to stdout.
        bufsize=0,
        pass_fds=launch.direct,
        env=_KEEP_FREED_MEMORY | os.environ if launch.device == "cuda" else None,
        start_new_session=True,  # Ctrl-C is for the front end, which needs its workers to drain.
    )
    assert process.stdin
    with suppress(BrokenPipeError):  # Whoever watches the process reports its early end.
        process.stdin.write(orjson.dumps(launch) + b"\n")
    return process


def stop_workers(processes: Iterable[Process]) -> None:
    """Workers hold nothing worth saving, and only a kill also ends a frozen one."""
    processes = list(processes)
    for process in processes:
        process.kill()
    for process in processes:
        assert process.stdin
        process.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            process.wait(_REAP_SECONDS)


def describe_exit(code: int) -> str:
    return f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"


def _fate(process: Process) -> int | None:
    """Its exit code, once it has one. A frozen worker cannot leave by itself, so it is killed."""
    if process.poll() is None and psutil.Process(process.pid).status() == psutil.STATUS_STOPPED:
        process.kill()
    return process.returncode


def keep_workers(launches: Sequence[Launch], note: Callable[[str], None]) -> None:
    """Run this host's workers for a front end elsewhere, and replace each that ends."""
    processes = [start_worker(launch) for launch in launches]
    try:
        while True:
            time.sleep(_WATCH_SECONDS)
            for place, code in enumerate(map(_fate, processes)):
                if code == REFUSED:
                    raise ConnectionError(
                        f"{launches[0].endpoint} refuses this worker: check that it is a front "
                        "end's --worker-listen address, and that both have the same "
                        "COLONNADE_WORKER_SECRET"
                    )
                if code is not None:
                    cause = describe_exit(code) if code else "lost its front end or its group"
                    note(f"Worker {launches[place].gpu} {cause}; starting it afresh.")
                    stop_workers([processes[place]])
                    processes[place] = start_worker(launches[place])
    finally:
        stop_workers(processes)
