"""A worker process: serves one group, and ends with it."""

import os
import socket
import sys
import threading
import traceback
from typing import NoReturn
from uuid import uuid4

import orjson
import zmq
from zmq.utils.monitor import recv_monitor_message

from colonnade.comm.errors import ExchangeError, TransportError
from colonnade.kernels.engine import DeviceError
from colonnade.service.workers import direct, wire
from colonnade.service.workers.launch import REFUSED, Launch
from colonnade.service.workers.ranks import Ranks
from colonnade.service.workers.wire import Message

# A front end that is just restarting can drop a handshake or two; a wrong secret drops them all.
_MOST_REFUSALS = 20
_INTRODUCED = ("device", "gpu", "most_ranks", "team", "team_size", "place")


def main() -> None:
    launch, identity = Launch(**orjson.loads(sys.stdin.buffer.readline())), uuid4().hex.encode()
    ranks = Ranks(identity, launch.device, launch.gpu, launch.most_ranks)
    front_end = _open_socket(launch, identity)
    lifeline = _open_socket(launch, identity + wire.LIFELINE)
    events = front_end.get_monitor_socket(zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED)
    cuts = lifeline.get_monitor_socket(zmq.EVENT_DISCONNECTED)
    lifeline.connect(launch.endpoint)
    echo = _open_socket(launch, identity + wire.ECHO)
    echo.connect(launch.endpoint)
    # The proxy runs without the GIL, so a worker answers however busy it is.
    threading.Thread(target=zmq.proxy, args=(echo, echo), daemon=True).start()
    is_held = threading.Event()
    watched = events, lifeline, cuts, is_held, ranks
    threading.Thread(target=_watch, args=watched, daemon=True).start()
    front_end.connect(launch.endpoint)
    front_end.poll(flags=zmq.POLLOUT)
    is_held.wait()
    if launch.secret:
        print(f"Worker {launch.gpu} has joined {launch.endpoint}.", file=sys.stderr, flush=True)
    hello = {
        "version": wire.VERSION,
        "host": socket.gethostname(),
        "pid": os.getpid(),
        "port": launch.endpoint.rpartition(":")[2],
    }
    hello |= {name: getattr(launch, name) for name in _INTRODUCED}
    front_end.send_multipart(Message("hello", hello).frames())
    try:
        _serve(front_end, launch, ranks)
    except Exception as error:
        ranks.abort()
        front_end.send_multipart(_report(error).frames())
        threading.Event().wait()  # The front end hangs up once it has read why.


def _open_socket(launch: Launch, identity: bytes) -> wire.Socket:
    front_end = wire.open_socket(zmq.Context.instance(), zmq.DEALER)
    front_end.routing_id = identity
    front_end.immediate = True  # Writable only after a handshake, so the hello is never lost.
    if launch.secret:
        front_end.curve_publickey, front_end.curve_secretkey = wire.key_pair(
            launch.secret, "worker"
        )
        front_end.curve_serverkey = wire.key_pair(launch.secret, "front end")[0]
        front_end.ipv6 = "[" in launch.endpoint
    return front_end


def _serve(front_end: wire.Socket, launch: Launch, ranks: Ranks) -> NoReturn:
    """A reply goes the way that its command came, if it fits."""
    poller = zmq.Poller()
    poller.register(front_end, zmq.POLLIN)
    if launch.direct:
        link, shared = socket.socket(fileno=launch.direct[0]), launch.direct[1]
        commands, replies = direct.Area(shared), direct.Area(shared, launch.place)
        poller.register(link, zmq.POLLIN)
    while True:
        if poller.poll()[0][0] is front_end:
            frames = front_end.recv_multipart(copy=False)
            if len(frames[0]) != len(wire.PROBE):
                reply = Message.join(ranks.carry_out(Message.from_frames(frames)))
                front_end.send_multipart(reply.frames(), copy=False)
        else:
            reply = Message.join(ranks.carry_out(commands.get(link.recv(len(direct.TOO_LARGE)))))
            if (datagram := replies.put(reply)) == direct.TOO_LARGE:
                front_end.send_multipart(reply.frames(), copy=False)
            link.send(datagram)


def _report(error: Exception) -> Message:
    explained = isinstance(error, ExchangeError | TransportError | DeviceError)
    if not explained:
        traceback.print_exception(error)
    return Message(
        "failed",
        {
            "message": str(error) if explained else f"{type(error).__name__}: {error}",
            "silent": error.ranks if isinstance(error, ExchangeError) else (),
        },
    )


def _watch(
    events: wire.Socket,
    lifeline: wire.Socket,
    cuts: wire.Socket,
    is_held: threading.Event,
    ranks: Ranks,
) -> NoReturn:
    """End the process when it is dismissed, or its parent or its front end goes.

    `events` are those of its main connection, and `cuts` those of the lifeline, which shows a lost
    host even while a reply is being sent. `is_held` is set once a dismissal could reach it.
    """
    poller, parent = zmq.Poller(), sys.stdin.fileno()
    poller.register(events, zmq.POLLIN)
    poller.register(cuts, zmq.POLLIN)
    poller.register(parent, zmq.POLLIN)
    poller.register(lifeline, zmq.POLLOUT)
    joined, refusals = False, 0
    while refusals < _MOST_REFUSALS and parent not in (ready := dict(poller.poll())):
        if is_held.is_set() and (lifeline in ready or cuts in ready):
            break
        if cuts in ready:  # A handshake failed, and it will try again.
            recv_monitor_message(cuts)
        elif lifeline in ready:
            poller.modify(lifeline, zmq.POLLIN)
            is_held.set()
        elif recv_monitor_message(events)["event"] == zmq.EVENT_HANDSHAKE_SUCCEEDED:
            joined = True
        elif joined:
            break
        else:
            refusals += 1
    ranks.abort()
    os._exit(REFUSED if refusals == _MOST_REFUSALS else 0)


if __name__ == "__main__":
    main()
