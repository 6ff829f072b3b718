"""Carries commands to a group's ranks, wherever those are, and brings back their replies."""

import os
import socket
import tempfile
import threading
from contextlib import ExitStack, suppress
from dataclasses import replace
from queue import Empty, SimpleQueue
from typing import NamedTuple, Protocol

import zmq

from colonnade.service.workers import direct
from colonnade.service.workers.launch import (
    Process,
    describe_exit,
    plan_launches,
    start_worker,
    stop_workers,
)
from colonnade.service.workers.listener import Listener, Worker
from colonnade.service.workers.ranks import Ranks
from colonnade.service.workers.spec import Layout
from colonnade.service.workers.wire import Message

# Dead and frozen workers are found in seconds. This only ends a wait for one that is stuck.
REPLY_SECONDS = 600.0
_POLL_SECONDS = 0.1


class GroupFailure(RuntimeError):
    """The group has lost its streams. `rank` is the one at fault, where that is known."""

    def __init__(self, message: str, rank: int | None = None) -> None:
        super().__init__(message)
        self.rank = rank


class _Patience:
    """It is spent a poll at a time, and not by the clock, which runs on while we are paused."""

    def __init__(self, closing: threading.Event) -> None:
        self._closing, self._seconds = closing, REPLY_SECONDS

    def is_spent(self) -> bool:
        """Call it after each poll that found nothing. It raises if the group has been closed."""
        if self._closing.is_set():
            raise GroupFailure("the group is closed")
        self._seconds -= _POLL_SECONDS
        return self._seconds < 0


class Hub(Protocol):
    """One thread at a time. After a GroupFailure it can only be closed."""

    workers: list[Worker]

    def ask(self, command: Message) -> list[Message]:
        """A reply from each rank, in order. Its arrays may hold only until the next command."""

    def check(self) -> None:
        """Raise if a worker has failed, without waiting."""

    def close(self) -> None: ...


class InProcessHub:
    """One unsharded CPU rank inside the front end, where a worker would add only copies."""

    def __init__(self) -> None:
        facts = {"host": socket.gethostname(), "pid": os.getpid(), "device": "cpu"}
        self.workers = [Worker(b"", facts, range(1))]
        self._ranks = Ranks(b"", "cpu", gpu=0, most_ranks=1)

    def ask(self, command: Message) -> list[Message]:
        return self._ranks.carry_out(command)

    def check(self) -> None:
        """It cannot fail apart from the front end."""

    def close(self) -> None:
        self._ranks.close()


class NetworkHub:
    """Workers that have joined a listener."""

    def __init__(self, listener: Listener, workers: list[Worker], closing: threading.Event) -> None:
        self.workers = workers
        self._listener, self._closing = listener, closing
        self._replies: dict[Worker, Message] = {}

    def ask(self, command: Message) -> list[Message]:
        for worker in self.workers:
            self._listener.send(worker, command)
        return [part for worker in self.workers for part in self._await(worker).split()]

    def check(self) -> None:
        while not self.workers[0].inbox.empty():
            self._take(*self.workers[0].inbox.get())

    def close(self) -> None:
        for worker in self.workers:
            self._listener.dismiss(worker)

    def _await(self, worker: Worker) -> Message:
        patience = _Patience(self._closing)
        while worker not in self._replies:
            try:
                self._take(*worker.inbox.get(timeout=_POLL_SECONDS))
            except Empty:
                _check_late(worker, patience)
        return self._replies.pop(worker)

    def _take(self, worker: Worker, message: Message | None) -> None:
        if message is None:
            raise self._lost(worker)
        if message.kind == "failed":
            failure = _failure(worker, f"failed: {message.fields['message']}")
            failure.rank = next(iter(message.fields["silent"]), failure.rank)
            raise failure
        self._replies[worker] = message

    def _lost(self, worker: Worker) -> GroupFailure:
        return _failure(worker, "died or stopped answering")


class _Child(NamedTuple):
    process: Process
    link: socket.socket
    replies: direct.Area


class SubprocessHub(NetworkHub):
    """Starts its own workers. What fits in shared memory goes that way."""

    def __init__(self, layout: Layout, ranks_per_gpu: int, closing: threading.Event) -> None:
        joined: SimpleQueue[list[Worker]] = SimpleQueue()
        self._children: dict[int, _Child] = {}  # By process id.
        # Only this user can enter the folder. It goes early, since a kill would leave it behind.
        with ExitStack() as resources, tempfile.TemporaryDirectory(prefix="colonnade-") as folder:
            try:
                endpoint = f"ipc://{folder}/workers"
                listener = Listener([endpoint], None, layout.shards, joined.put)
                resources.callback(listener.close)
                self._start(resources, endpoint, layout, ranks_per_gpu)
            except (OSError, zmq.ZMQError) as error:
                raise GroupFailure(f"the workers cannot be started: {error}") from error
            super().__init__(listener, self._gather(joined, closing), closing)
            self._resources = resources.pop_all()

    def ask(self, command: Message) -> list[Message]:
        # The watch's commands have no arrays. Their replies must not overwrite one that is in use.
        if not command.arrays or (datagram := self._commands.put(command)) == direct.TOO_LARGE:
            return super().ask(command)
        for worker in self.workers:
            try:
                self._children[worker.facts["pid"]].link.send(datagram)
            except OSError as error:
                raise self._lost(worker) from error
        return [part for worker in self.workers for part in self._receive(worker).split()]

    def close(self) -> None:
        self._resources.close()

    def _start(self, resources: ExitStack, endpoint: str, layout: Layout, ranks: int) -> None:
        resources.callback(lambda: stop_workers(each.process for each in self._children.values()))
        shared = resources.enter_context(direct.open_shared_file(len(layout.gpus))).fileno()
        self._commands = direct.Area(shared)
        for launch in plan_launches(endpoint, None, layout.device, layout.gpus, ranks):
            near, far = direct.open_direct_socket(_POLL_SECONDS)
            resources.enter_context(near)
            replies = direct.Area(shared, launch.place)
            with far:
                process = start_worker(replace(launch, direct=(far.fileno(), shared)))
            self._children[process.pid] = _Child(process, near, replies)

    def _gather(self, joined: SimpleQueue[list[Worker]], closing: threading.Event) -> list[Worker]:
        patience = _Patience(closing)
        while not patience.is_spent():
            with suppress(Empty):
                return joined.get(timeout=_POLL_SECONDS)
            for child in self._children.values():
                if (code := child.process.poll()) is not None:
                    raise GroupFailure(f"a worker {describe_exit(code)} as it started")
        raise GroupFailure(f"a worker did not start within {REPLY_SECONDS:g} s")

    def _receive(self, worker: Worker) -> Message:
        child, patience = self._children[worker.facts["pid"]], _Patience(self._closing)
        while True:
            try:
                datagram = child.link.recv(len(direct.TOO_LARGE))
            except TimeoutError:
                self.check()
                _check_late(worker, patience)
            else:
                if datagram == direct.TOO_LARGE:
                    return self._await(worker)
                return child.replies.get(datagram)

    def _lost(self, worker: Worker) -> GroupFailure:
        code = self._children[worker.facts["pid"]].process.poll()
        return super()._lost(worker) if code is None else _failure(worker, describe_exit(code))


def _check_late(worker: Worker, patience: _Patience) -> None:
    if patience.is_spent():
        raise _failure(worker, f"did not answer within {REPLY_SECONDS:g} s")


def _failure(worker: Worker, what: str) -> GroupFailure:
    first, last = worker.ranks[0], worker.ranks[-1]
    ranks = f"rank {first}" if first == last else f"ranks {first} to {last}"
    place = f"pid {worker.facts['pid']} on {worker.facts['host']}"
    return GroupFailure(f"the worker of {ranks} ({place}) {what}", first)
