"""The socket that workers join. It sorts them into groups, and notices when one is lost."""

import logging
import socket
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any

import zmq
from zmq.auth.thread import ThreadAuthenticator

from colonnade.service.workers import wire
from colonnade.service.workers.wire import Message

_PROBE_SECONDS = 0.25
# Silence is counted in probes, since a clock would count the front end's own pauses too. That is
# what ZeroMQ's heartbeats do.
_MOST_UNANSWERED = 20

_log = logging.getLogger(__name__)

# What the workers of one group have sent. None says that the worker is lost.
Inbox = SimpleQueue[tuple["Worker", Message | None]]


@dataclass(eq=False)
class Worker:
    """One process."""

    identity: bytes
    facts: dict[str, Any]  # What it has said of itself.
    ranks: range = range(0)  # Empty until it has a group.
    inbox: Inbox = field(default_factory=SimpleQueue)
    unanswered: int = 0  # The probes since its last echo.


class Listener:
    """Any thread may use it. Its own thread calls `on_group` whenever enough ranks are waiting."""

    def __init__(
        self,
        endpoints: Sequence[str],
        secret: str | None,
        shards: int,
        on_group: Callable[[list[Worker]], None],
    ) -> None:
        self._shards, self._on_group = shards, on_group
        self._workers: dict[bytes, Worker] = {}
        self._outbox: SimpleQueue[list[Any] | None] = SimpleQueue()
        with ExitStack() as resources:
            self._socket = _bind(resources, endpoints, secret)
            self._bell, self._ringer = map(resources.enter_context, socket.socketpair())
            self._resources = resources.pop_all()
        self._thread = threading.Thread(target=self._serve, name="colonnade-listener", daemon=True)
        self._thread.start()

    def send(self, worker: Worker, message: Message) -> None:
        """The message's arrays are not copied, so they must not change until it is answered."""
        self._post([worker.identity, *message.frames()])

    def dismiss(self, worker: Worker) -> None:
        """It exits, whatever its ranks are doing."""
        self._post(_dismissal(worker))

    def close(self) -> None:
        """Every worker exits when the socket closes."""
        self._post(None)
        self._thread.join()
        self._resources.close()

    def _post(self, frames: list[Any] | None) -> None:
        self._outbox.put(frames)
        with suppress(OSError):  # It is closed.
            self._ringer.send(b"!")

    def _serve(self) -> None:
        poller, next_probe = zmq.Poller(), 0.0
        poller.register(self._socket, zmq.POLLIN)
        poller.register(self._bell.fileno(), zmq.POLLIN)
        while True:
            ready = dict(poller.poll(int(1000 * _PROBE_SECONDS)))
            while self._socket.poll(0):
                self._receive()
            if self._bell.fileno() in ready:
                self._bell.recv(1)
                if (frames := self._outbox.get()) is None:
                    return
                self._send(frames)
            if time.monotonic() >= next_probe:
                self._probe()
                self._count_silence()
                next_probe = time.monotonic() + _PROBE_SECONDS

    def _probe(self) -> None:
        for identity in list(self._workers):
            self._send([identity, wire.PROBE])

    def _count_silence(self) -> None:
        for worker in list(self._workers.values()):
            if worker.unanswered < _MOST_UNANSWERED:
                worker.unanswered += 1
                self._send([worker.identity + wire.ECHO, wire.PROBE])
            else:
                self._send(_dismissal(worker))  # In case it wakes.
                self._lose(worker.identity)

    def _send(self, frames: list[Any]) -> None:
        try:
            self._socket.send_multipart(frames, copy=False)
        except zmq.ZMQError:
            self._lose(frames[0])

    def _lose(self, identity: bytes) -> None:
        if worker := self._workers.pop(identity, None):
            worker.inbox.put((worker, None))

    def _receive(self) -> None:
        identity, *frames = self._socket.recv_multipart(copy=False)
        if identity.bytes.endswith(wire.ECHO):
            if worker := self._workers.get(identity.bytes.removesuffix(wire.ECHO)):
                worker.unanswered = 0
            return
        message = Message.from_frames(frames)
        if worker := self._workers.get(identity.bytes):
            worker.inbox.put((worker, message))
        elif message.kind == "hello" and _is_same_release(hello := dict(message.fields)):
            self._workers[identity.bytes] = Worker(identity.bytes, hello)
            self._probe()  # So that no group is formed with one that has just left.
            waiting = [worker for worker in self._workers.values() if not worker.ranks]
            if group := find_group(waiting, self._shards):
                for member in group:
                    member.inbox = group[0].inbox
                self._on_group(group)


def _dismissal(worker: Worker) -> list[bytes]:
    return [worker.identity + wire.LIFELINE, b"leave"]


def find_group(waiting: Iterable[Worker], shards: int) -> list[Worker]:
    """Gives ranks to enough of these workers, if there are so many, and returns those.

    A team, which is the processes of one `colonnade worker`, makes groups of its own if it is
    large enough. Smaller teams that joined at the same port combine, each as a whole.
    """
    blocks: dict[tuple[str, int], list[Worker]] = defaultdict(list)
    small_teams: dict[str, list[Worker]] = defaultdict(list)  # By port.
    for worker in waiting:
        facts = worker.facts
        needed = -(-shards // facts["most_ranks"])
        block = blocks[facts["team"], facts["place"] // needed]
        block.append(worker)
        if len(block) == needed:
            return _number_ranks(block, shards)
        if len(block) == facts["team_size"]:
            combined = small_teams[facts["port"]]
            combined += block
            if sum(each.facts["most_ranks"] for each in combined) >= shards:
                return _number_ranks(combined, shards)
    return []


def _number_ranks(workers: list[Worker], shards: int) -> list[Worker]:
    """By host, as NCCL's LSA teams need."""
    workers, first = sorted(workers, key=lambda one: (one.facts["host"], one.facts["gpu"])), 0
    for worker in workers:
        worker.ranks = range(first, shards)[: worker.facts["most_ranks"]]
        first += len(worker.ranks)
    return [worker for worker in workers if worker.ranks]


def _is_same_release(hello: dict[str, Any]) -> bool:
    """Another is only ignored, since it is about to be replaced in an upgrade."""
    if hello["version"] != wire.VERSION:
        _log.warning(
            "Ignoring a worker on %s: it runs Colonnade %s, and this is %s",
            *(hello["host"], hello["version"], wire.VERSION),
        )
    return bool(hello["version"] == wire.VERSION)


def _bind(resources: ExitStack, endpoints: Sequence[str], secret: str | None) -> wire.Socket:
    context = resources.enter_context(zmq.Context[wire.Socket]())
    if secret:
        guard = ThreadAuthenticator(context)
        guard.start()
        resources.callback(guard.stop)
        guard.configure_curve_callback(credentials_provider=_KeyCheck(secret))
    router = resources.enter_context(wire.open_socket(context, zmq.ROUTER))
    router.router_mandatory = True
    if secret:
        router.curve_secretkey = wire.key_pair(secret, "front end")[1]
        router.curve_server = True
        router.ipv6 = "[" in endpoints[0]
    for endpoint in endpoints:
        router.bind(endpoint)
    return router


class _KeyCheck:
    """Admits only the key that the shared secret gives."""

    def __init__(self, secret: str) -> None:
        self._key = wire.key_pair(secret, "worker")[0]

    def callback(self, domain: str, key: bytes) -> bool:
        return key == self._key
