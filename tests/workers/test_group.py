"""Groups of real worker processes give an unsharded pool's bits, and fail by naming a rank."""

import os
import secrets
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import count
from queue import SimpleQueue

import numpy as np
import psutil
import pytest

from colonnade.kernels.devices import open_engine
from colonnade.kernels.presets import PRESETS as ALL_PRESETS
from colonnade.service.detect.model_slots import NoRoom
from colonnade.service.detect.pool import StreamPool
from colonnade.service.types.points import Points
from colonnade.service.types.settings import Settings
from colonnade.service.workers import direct
from colonnade.service.workers.group import Group, GroupFailure
from colonnade.service.workers.listener import Listener, Worker, find_group
from colonnade.service.workers.spec import GroupSpec, count_gpus
from support.server import eventually
from support.streams import signal as readings
from support.workers import forbid_host_steps, free_address, joining, patch_workers

PRESETS = {name: ALL_PRESETS[name] for name in ("small", "compact")}
SPEC = GroupSpec(presets=PRESETS, device="cpu", shards=2, max_streams=4)
SLOTS = np.arange(4, dtype=np.int32)
SETTINGS = [Settings(seed=2**32 - 1 - slot, warm_up=10) for slot in range(4)]


@contextmanager
def running(on_failure=None, **changes):
    with closing(Group(replace(SPEC, **changes), on_failure)) as group:
        group.start()
        yield group


def batch(turn, longest=60):
    lengths = {2: longest, 0: 1, 3: 0, 1: longest // 2}
    times, values = np.concatenate([readings(n, turn + s) for s, n in lengths.items()], axis=1)
    offsets, times = np.cumsum([0, *lengths.values()]), (times + 3600 * turn) * 10**6
    return Points(np.array([*lengths], np.int32), offsets, times.astype(np.int64), values)


def assert_equals_unsharded(group):
    for name, shape in group.spec.presets.items():
        sharded, whole = group.pools[name], StreamPool(open_engine(shape, "cpu", 4))
        assert sharded.open(SLOTS, SETTINGS) == {}
        for slot, settings in enumerate(SETTINGS):
            whole.open(slot, settings)
        for turn, longest in enumerate((60, 1, 0, 60)):
            ours, theirs = (vars(pool.score(batch(turn, longest))) for pool in (sharded, whole))
            np.testing.assert_equal(ours, theirs)
            files = [snapshot.to_bytes() for snapshot in sharded.export(SLOTS)]
            assert files == [whole.export(slot).to_bytes() for slot in range(4)]
            sharded.load(SLOTS[:2], [files[2]] * 2)
            sharded.change([(1, "reset", {})])
            for slot in (0, 1):
                whole.load(slot, whole.export(2))
            whole.reset(1)
        for slot in range(3):
            ours = sharded.forecast(slot, 5 * whole.cadence(slot), 100, None)
            np.testing.assert_equal(vars(ours), vars(whole.forecast(slot, 5)))


def pids(group):
    return [worker["pid"] for worker in group.describe()["workers"]]


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_three_cpu_shards_in_two_processes_equal_the_unsharded_pool():
    with running(shards=3, ranks_per_gpu=2) as group:
        assert_equals_unsharded(group)
        assert [worker["ranks"] for worker in group.describe()["workers"]] == [[0, 1], [2]]
        assert [pool.capacity for pool in group.pools.values()] == [4, 4]
    assert all(map(gone, pids(group)))


def test_two_shards_outlive_refused_calls_and_report_an_idle_death():
    failures = []
    with running(failures.append, memory_bytes=3 << 20, max_streams=None) as group:
        small, compact = group.pools.values()
        small.open(SLOTS[:2], SETTINGS[:2])
        file = small.export(SLOTS[:1])[0].to_bytes()
        for cause, bad_call in {
            "holds no stream": lambda: small.score(batch(0)),
            "outside a pool": lambda: small.release(SLOTS + small.capacity),
            "another shape": lambda: compact.load(SLOTS[:1], [file]),
            "cut short": lambda: small.load(SLOTS[:1], [file[:-9]]),
            "cannot change": lambda: small.change([(0, "configure", {"settings": Settings()})]),
            "not a kind of change": lambda: small.change([(0, "close", {})]),
            "no forecast": lambda: small.forecast(1, 60, 10, None),
        }.items():
            with pytest.raises(ValueError, match=cause):
                bad_call()

        # The presets share one budget: the second has room only when the first's models move down.
        every = np.arange(small.capacity, dtype=np.int32)
        small.open(every, SETTINGS[:1] * len(every))
        with pytest.raises(NoRoom):
            compact.open(SLOTS[:1], SETTINGS[:1])
        small.release(every[:-1])
        assert compact.open(SLOTS[:2], SETTINGS[:2]) == {}
        assert small.export(every[-1:])[0].to_bytes() == file
        small.release(every[-1:])
        assert_equals_unsharded(group)

        os.kill(pids(group)[1], signal.SIGKILL)
        eventually(lambda: failures and all(map(gone, pids(group))))
        with pytest.raises(GroupFailure, match="rank 1"):
            small.release(SLOTS)
        assert [failure.rank for failure in failures] == [1]


def test_what_is_too_large_for_shared_memory_goes_by_socket(monkeypatch):
    """Here commands of over 4 kB, and replies likewise."""
    patch_workers(
        monkeypatch, "from colonnade.service.workers import direct; direct.AREA_BYTES = 4096"
    )
    monkeypatch.setattr(direct, "AREA_BYTES", 4096)
    with running(shards=1, groups=2) as group:
        assert_equals_unsharded(group)


def test_a_cpu_worker_fails_under_the_guard_that_gpu_workers_must_pass(monkeypatch):
    forbid_host_steps(monkeypatch)
    with pytest.raises(GroupFailure, match="'Host' object has no"), running(shards=1, groups=2):
        pass


def seconds_to_name(group, rank, fate):
    """Until the error has named the rank, and every worker has gone with its kernels."""
    pool = group.pools["small"]
    pool.open(SLOTS, SETTINGS)
    (victim,) = (one["pid"] for one in group.describe()["workers"] if rank in one["ranks"])
    threading.Timer(0.2, os.kill, (victim, fate)).start()
    began = time.monotonic()
    with pytest.raises(GroupFailure, match=f"ranks? {rank}") as caught:
        for turn in count():
            pool.score(batch(turn))
    assert caught.value.rank == rank
    eventually(lambda: all(map(gone, pids(group))), 10)
    return time.monotonic() - began


@pytest.mark.parametrize(("rank", "fate"), [(0, signal.SIGKILL), (1, signal.SIGSTOP)])
def test_a_worker_lost_under_load_is_named_within_ten_seconds(rank, fate):
    with running() as group:
        assert seconds_to_name(group, rank, fate) < 10


def test_a_budget_too_small_for_one_model_is_explained():
    with (
        pytest.raises(GroupFailure, match="the budget is 1,000"),
        running(shards=1, memory_bytes=1000),
    ):
        pass


def test_workers_exit_when_their_front_end_is_killed():
    script = (
        "import os; from colonnade.kernels.shape import ModelShape\n"
        "from colonnade.service.workers.group import Group\n"
        "from colonnade.service.workers.spec import GroupSpec\n"
        "group = Group(GroupSpec(presets={'a': ModelShape()}, device='cpu', groups=2))\n"
        "group.start(); print(group.describe()['workers'][0]['pid'], flush=True)\n"
        "os.kill(os.getpid(), 9)"
    )
    pid = int(subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE).stdout)
    eventually(lambda: gone(pid))


def test_a_front_ends_own_pause_is_not_its_workers_silence():
    """It is paused while an answer is due, for longer than a worker may be silent."""
    script = (
        "import time; from colonnade.kernels.presets import PRESETS\n"
        "from colonnade.service.workers.group import Group, GroupSpec\n"
        "group = Group(GroupSpec(presets={'a': PRESETS['small']}, device='cpu', groups=2))\n"
        "group.start(); print(group.describe()['workers'][0]['pid'], flush=True)\n"
        "input(); time.sleep(1); print(group.failure); group.close()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as front_end:
        worker = int(front_end.stdout.readline())
        os.kill(worker, signal.SIGSTOP)
        time.sleep(0.6)
        front_end.send_signal(signal.SIGSTOP)
        time.sleep(5.5)
        os.kill(worker, signal.SIGCONT)
        front_end.send_signal(signal.SIGCONT)
        assert front_end.communicate("\n")[0] == "None\n"


@contextmanager
def listening(shards):
    """Yields the address and secret to join with, and a way to await the next group."""
    address, secret, joined = free_address(), secrets.token_hex(16), SimpleQueue()
    spec = replace(SPEC, device="auto", shards=shards, listen=address, secret=secret)

    def next_group():
        group = Group(spec, joined=(listener, joined.get(timeout=120)))
        group.start()
        return closing(group)

    with closing(Listener([f"tcp://{address}"], secret, shards, joined.put)) as listener:
        yield (address, secret), next_group


def test_workers_started_elsewhere_join_and_are_replaced():
    with (
        listening(2) as (door, next_group),
        joining(*door, DEVICE="cpu") as one,
        joining(*door, DEVICE="cpu"),
    ):
        with next_group() as group:
            assert seconds_to_name(group, 0, signal.SIGKILL) < 10
        with next_group() as group:
            assert_equals_unsharded(group)
    assert one.returncode == 0 and all(map(gone, pids(group)))


def test_a_worker_with_the_wrong_secret_is_refused():
    with (
        listening(1) as ((address, _), _),
        joining(address, "not the same secret", DEVICE="cpu") as worker,
    ):
        assert "refuses this worker" in worker.communicate()[1]
    assert worker.returncode == 1


@pytest.mark.parametrize(
    ("shards", "size", "arrivals", "groups"),
    [
        (2, 4, "a0 b0 a2 b1 a3 a1", ["b0 b1", "a2 a3", "a0 a1"]),
        (2, 3, "a2 b2 a0 a1", ["a0 a1"]),
        (4, 2, "a0 b0 c0 c1 d0 a1 d1 b1", ["a0 a1 c0 c1", "b0 b1 d0 d1"]),
        (2, 1, "a0 B0 c0 D0", ["a0 c0", "B0 D0"]),  # Capitals joined at another port.
    ],
)
def test_a_group_takes_as_few_hosts_as_it_can(shards, size, arrivals, groups):
    workers, found = [], []
    for name in arrivals.split():
        facts = {"host": name[0], "team": name[0], "team_size": size, "port": name[0].isupper()}
        place = dict.fromkeys(["gpu", "place"], int(name[1]))
        workers.append(Worker(name, facts | place | {"most_ranks": 1}))
        if group := find_group([each for each in workers if not each.ranks], shards):
            assert [each.ranks[0] for each in group] == list(range(shards))
            found.append(" ".join(each.identity for each in group))
    assert found == groups


def gpu_shards():
    """Every real GPU that the shapes have room for, or three ranks on a lone card."""
    gpus = count_gpus("cuda")
    return {
        "device": "cuda",
        "shards": min(gpus, 3) if gpus > 1 else 3,
        "ranks_per_gpu": 1 if gpus > 1 else 3,
    }


@pytest.mark.gpu
def test_gpu_shards_equal_the_unsharded_pool():
    with running(**gpu_shards()) as group:
        assert group.describe()["transports"] == ["LSA"]
        assert_equals_unsharded(group)
        assert seconds_to_name(group, 0, signal.SIGSTOP) < 10


@pytest.mark.gpu
def test_gpu_workers_join_and_leave_nothing_running_when_one_is_killed():
    """Both processes use the first card: one with two ranks, the other with one."""
    variables = {"DEVICE": "cuda", "PROCESSES": "1", "RANKS_PER_GPU": "2"}
    with (
        listening(3) as (door, next_group),
        joining(*door, **variables),
        joining(*door, **variables),
        next_group() as group,
    ):
        assert [worker["ranks"] for worker in group.describe()["workers"]] == [[0, 1], [2]]
        assert_equals_unsharded(group)
        assert seconds_to_name(group, 2, signal.SIGKILL) < 10
