"""A worker process: serves one generation of one group, and ends with it."""

import os
import socket
import sys
import threading
import traceback
from collections.abc import Sequence
from typing import NoReturn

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


def main() -> None:
    launch = Launch(**orjson.loads(sys.stdin.buffer.readline()))
    ranks = Ranks(launch)
    front_end = _open_socket(launch)
    events = front_end.get_monitor_socket(zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED)
    threading.Thread(target=_watch, args=(events, ranks), daemon=True).start()
    front_end.connect(launch.endpoint)
    front_end.poll(flags=zmq.POLLOUT)
    if launch.secret:
        print(f"Worker {launch.gpu} has joined {launch.endpoint}.", file=sys.stderr, flush=True)
    hello = {
        "version": wire.VERSION,
        "host": socket.gethostname(),
        "pid": os.getpid(),
        "device": launch.device,
        "gpu": launch.gpu,
        "most_ranks": launch.most_ranks,
    }
    front_end.send_multipart(Message("hello", hello).frames())
    try:
        _serve(front_end, launch.direct, ranks)
    except Exception as error:
        ranks.abort()
        front_end.send_multipart(_report(error).frames())
        threading.Event().wait()  # The front end hangs up once it has read why.


def _open_socket(launch: Launch) -> wire.Socket:
    front_end = wire.open_socket(zmq.Context[wire.Socket](), zmq.DEALER)
    front_end.immediate = True  # Writable only after a handshake, so the hello is never lost.
    if launch.secret:
        front_end.curve_publickey, front_end.curve_secretkey = wire.key_pair(
            launch.secret, "worker"
        )
        front_end.curve_serverkey = wire.key_pair(launch.secret, "front end")[0]
        front_end.ipv6 = "[" in launch.endpoint
    return front_end


def _serve(front_end: wire.Socket, descriptors: Sequence[int], ranks: Ranks) -> NoReturn:
    """The front end uses the direct socket only when nothing is unanswered, to keep order."""
    link = socket.socket(fileno=descriptors[0]) if descriptors else None
    shared, poller = ranks.shared, zmq.Poller()
    for source in filter(None, (front_end, link)):
        poller.register(source, zmq.POLLIN)
    while True:
        ready, _ = poller.poll()[0]
        if ready is front_end:
            frames = front_end.recv_multipart(copy=False)
            if len(frames[0]) != len(wire.PROBE):
                front_end.send_multipart(ranks.carry_out(Message.from_frames(frames)).frames())
        elif link and shared and (command := shared.receive(link)):
            link.send(shared.put(ranks.carry_out(command), direct.REPLIES))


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


def _watch(events: wire.Socket, ranks: Ranks) -> NoReturn:
    """End the process when its parent or its front end goes, whatever the ranks are doing."""
    poller, parent = zmq.Poller(), sys.stdin.fileno()
    poller.register(events, zmq.POLLIN)
    poller.register(parent, zmq.POLLIN)
    joined, refusals = False, 0
    while refusals < _MOST_REFUSALS and parent not in dict(poller.poll()):
        if recv_monitor_message(events)["event"] == zmq.EVENT_HANDSHAKE_SUCCEEDED:
            joined = True
        elif joined:
            break
        else:
            refusals += 1
    ranks.abort()
    os._exit(REFUSED if refusals == _MOST_REFUSALS else 0)


if __name__ == "__main__":
    main()
