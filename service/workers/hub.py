"""The front end's connection to one generation of a group's workers."""

import logging
import shutil
import socket
import tempfile
import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any

import zmq
from zmq.auth.thread import ThreadAuthenticator

from colonnade.service.workers import direct, wire
from colonnade.service.workers.launch import (
    Launch,
    Process,
    describe_exit,
    start_worker,
    stop_workers,
)
from colonnade.service.workers.spec import GroupSpec, Layout
from colonnade.service.workers.wire import Message

# Dead and frozen workers are found in seconds. This only ends a wait for one that is stuck.
REPLY_SECONDS = 600.0
_POLL_MS = 100

_log = logging.getLogger(__name__)


class GroupFailure(RuntimeError):
    """The group has lost its models. `rank` is the one at fault, where that is known."""

    def __init__(self, message: str, rank: int | None = None) -> None:
        super().__init__(message)
        self.rank = rank


@dataclass
class Worker:
    identity: bytes
    facts: dict[str, Any]  # What it has said of itself.
    ranks: range = range(0)
    unanswered: int = 0
    reply: Message = field(default_factory=lambda: Message("none"))

    def failure(self, what: str) -> GroupFailure:
        first, last = self.ranks[0], self.ranks[-1]
        ranks = f"rank {first}" if first == last else f"ranks {first} to {last}"
        place = f"pid {self.facts['pid']} on {self.facts['host']}"
        return GroupFailure(f"the worker of {ranks} ({place}) {what}", first)


class Hub:
    """One thread at a time. A new hub has a new socket, so no old worker's reply can reach it."""

    def __init__(self, spec: GroupSpec, layout: Layout, closing: threading.Event) -> None:
        self.workers: list[Worker] = []
        self._spec, self._layout, self._closing = spec, layout, closing
        self._processes: dict[int, Process] = {}
        self._direct_sockets: dict[int, socket.socket] = {}  # By process id, likewise.
        self._resources = ExitStack()
        self._doorway = self._resources.enter_context(ExitStack())
        self._resources.callback(stop_workers, self._processes.values())
        try:
            endpoint = self._listen()
            if layout.gpus:
                shared = self._resources.enter_context(direct.open_shared_file()).fileno()
                self.shared = direct.SharedMemory(shared)
            for gpu in layout.gpus:
                near, far = direct.open_direct_socket(_POLL_MS / 1000)
                self._resources.enter_context(near)
                with far:
                    place = layout.device, gpu, spec.ranks_per_gpu
                    process = start_worker(Launch(endpoint, None, *place, (far.fileno(), shared)))
                self._processes[process.pid], self._direct_sockets[process.pid] = process, near
        except (OSError, zmq.ZMQError) as error:
            self.close()
            raise GroupFailure(f"the workers cannot be reached or started: {error}") from error

    def gather(self) -> None:
        """Wait for enough workers, and number their ranks by host, as NCCL's LSA teams need."""
        joined: list[Worker] = []
        deadline = time.monotonic() + REPLY_SECONDS
        while sum(worker.facts["most_ranks"] for worker in joined) < self._layout.shards:
            if self._wait():
                identity, hello = self._receive()
                if hello.kind == "hello" and self._admits(hello.fields):
                    joined.append(Worker(identity, dict(hello.fields)))
            joined = [worker for worker in joined if self._is_connected(worker)]
            for process in self._processes.values():
                if (code := process.poll()) is not None:
                    raise GroupFailure(f"a worker {describe_exit(code)} as it started")
            if self._processes and time.monotonic() > deadline:
                raise GroupFailure(f"a worker did not start within {REPLY_SECONDS:g} s")
        self._doorway.close()  # The socket's file has served, and a kill would leave it behind.
        first = 0
        for worker in sorted(joined, key=lambda one: (one.facts["host"], one.facts["gpu"])):
            worker.ranks = range(first, self._layout.shards)[: worker.facts["most_ranks"]]
            first += len(worker.ranks)
            if worker.ranks:
                self.workers.append(worker)

    def post(self, worker: Worker, message: Message) -> None:
        """The message's arrays are not copied, so they must not change until it is answered."""
        try:
            self._socket.send_multipart([worker.identity, *message.frames()], copy=False)
        except zmq.ZMQError as error:
            raise self._lost(worker) from error
        worker.unanswered += 1

    def ask(self, message: Message) -> list[Message]:
        for worker in self.workers:
            self.post(worker, message)
        return self.collect()

    def ask_directly(self, message: Message) -> list[Message]:
        """Like `ask`, if one worker at most replies with arrays, and with up to twice the bytes."""
        if not self._direct_sockets or message.array_bytes > direct.MOST_BYTES:
            return self.ask(message)
        data = self.shared.put(message, direct.COMMANDS)
        self.collect()  # Or it could overtake an earlier command.
        for worker in self.workers:
            try:
                self._direct_sockets[worker.facts["pid"]].send(data)
            except OSError as error:
                raise self._lost(worker) from error
        deadline, replies = time.monotonic() + REPLY_SECONDS, []
        for worker in self.workers:
            while (reply := self.shared.receive(self._direct_sockets[worker.facts["pid"]])) is None:
                self._check_open()
                self._check_late(worker, deadline)
            replies.append(replace(reply, arrays={k: v.copy() for k, v in reply.arrays.items()}))
        return replies

    def collect(self, most_unanswered: int = 0) -> list[Message]:
        """Wait until no worker is further behind than this, and give each one's latest reply."""
        deadline = time.monotonic() + REPLY_SECONDS
        while late := [worker for worker in self.workers if worker.unanswered > most_unanswered]:
            if self._wait():
                self._take_reply()
            else:
                self._check_late(late[0], deadline)
        return [worker.reply for worker in self.workers]

    def check(self) -> None:
        """Raise if a worker has failed, without waiting."""
        while self._socket.poll(0):
            self._take_reply()
        self._check_alive()

    def close(self) -> None:
        """Workers started elsewhere end themselves when the socket closes."""
        self._resources.close()

    def _listen(self) -> str:
        context = self._resources.enter_context(zmq.Context[wire.Socket]())
        if self._spec.listen and self._spec.secret:
            guard = ThreadAuthenticator(context)
            guard.start()
            self._resources.callback(guard.stop)
            guard.configure_curve_callback(credentials_provider=_Doorkeeper(self._spec.secret))
            endpoint = wire.tcp_endpoint(self._spec.listen, self._spec.index)
            _log.info("Waiting for %d ranks to join at %s", self._layout.shards, endpoint)
        else:
            folder = tempfile.mkdtemp(prefix="colonnade-")  # Only this user can enter it.
            self._doorway.callback(shutil.rmtree, folder, ignore_errors=True)
            endpoint = f"ipc://{folder}/workers"
        self._socket = self._resources.enter_context(wire.open_socket(context, zmq.ROUTER))
        self._socket.router_mandatory = True
        if self._spec.listen and self._spec.secret:
            self._socket.curve_secretkey = wire.key_pair(self._spec.secret, "front end")[1]
            self._socket.curve_server = True
            self._socket.ipv6 = "[" in endpoint
        self._socket.bind(endpoint)
        return endpoint

    def _admits(self, hello: Mapping[str, Any]) -> bool:
        """Another release is only turned away, since it is about to be replaced in an upgrade."""
        if hello["version"] != wire.VERSION:
            _log.warning(
                "Ignoring a worker on %s: it runs Colonnade %s, and this is %s",
                *(hello["host"], hello["version"], wire.VERSION),
            )
        return bool(hello["version"] == wire.VERSION)

    def _wait(self) -> bool:
        self._check_open()
        return bool(self._socket.poll(_POLL_MS))

    def _check_open(self) -> None:
        if self._closing.is_set():
            raise GroupFailure("the group is closed")

    def _check_late(self, worker: Worker, deadline: float) -> None:
        if time.monotonic() > deadline:
            raise worker.failure(f"did not answer within {REPLY_SECONDS:g} s")
        self.check()

    def _receive(self) -> tuple[bytes, Message]:
        identity, *frames = self._socket.recv_multipart(copy=False)
        return identity.bytes, Message.from_frames(frames)

    def _take_reply(self) -> None:
        identity, reply = self._receive()
        worker = next((worker for worker in self.workers if worker.identity == identity), None)
        if worker is None:  # One more than the group needs.
            return
        if reply.kind == "failed":
            self._check_alive()  # A rank may have been silent only because it waited on the dead.
            failure = worker.failure(f"failed: {reply.fields['message']}")
            failure.rank = next(iter(reply.fields["silent"]), failure.rank)
            raise failure
        worker.unanswered -= 1
        worker.reply = reply
        worker.facts |= reply.fields

    def _check_alive(self) -> None:
        for worker in self.workers:
            if not self._is_connected(worker):
                raise self._lost(worker)

    def _is_connected(self, worker: Worker) -> bool:
        try:
            self._socket.send_multipart([worker.identity, wire.PROBE])
        except zmq.ZMQError:
            return False
        return True

    def _lost(self, worker: Worker) -> GroupFailure:
        process = self._processes.get(worker.facts["pid"])
        code = process.poll() if process else None
        return worker.failure("died or stopped answering" if code is None else describe_exit(code))


class _Doorkeeper:
    """Admits only the key that the shared secret gives."""

    def __init__(self, secret: str) -> None:
        self._key = wire.key_pair(secret, "worker")[0]

    def callback(self, domain: str, key: bytes) -> bool:
        return key == self._key
