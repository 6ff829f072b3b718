"""Messages arrive whole, whatever their size and however slow the link."""

import socket
import threading
import time
from contextlib import ExitStack, closing, suppress
from queue import SimpleQueue

import numpy as np
import zmq

from colonnade.service.workers import wire
from colonnade.service.workers.launch import plan_launches, start_worker, stop_workers
from colonnade.service.workers.listener import Listener
from colonnade.service.workers.wire import Message
from support.server import eventually
from support.workers import free_address, joining

SECRET = "a-secret-for-tests-only"


def assert_same_arrays(received, sent):
    assert list(received) == list(sent)
    for name, array in sent.items():
        assert received[name].dtype == array.dtype and np.array_equal(received[name], array)
        assert received[name].flags.writeable and received[name].flags.aligned


def test_arrays_on_both_sides_of_a_frames_size_keep_their_bounds():
    numbers = np.random.default_rng(0).integers(0, 1 << 32, 1 << 20, np.uint32)
    arrays = {
        "empty": np.zeros((0, 32), np.uint16),
        "odd": numbers[:3] > 1 << 31,
        "one frame": numbers[: 1 << 18],
        "just over": numbers[: (1 << 18) + 1],
        "strided": numbers.reshape(-1, 4)[:, 1:],
        "column": numbers[::2],
        "scalar": np.array(1.5),
    }
    frames = [zmq.Frame(bytes(frame)) for frame in Message("load", {"slot": 3}, arrays).frames()]
    received = Message.from_frames(frames)
    assert (received.kind, received.fields) == ("load", {"slot": 3})
    assert_same_arrays(received.arrays, arrays)


def slow_link(stack, address, bytes_a_second, senders):
    """An address that leads to `address`. `senders` takes the first bytes from each socket."""
    host, port = address.split(":")

    def carry(source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                senders[source] = (senders.get(source, b"") + data)[:1000]
                sink.sendall(data)
                time.sleep(len(data) / bytes_a_second)

    def connect():
        with suppress(OSError):
            while near := stack.enter_context(door.accept()[0]):
                far = stack.enter_context(socket.create_connection((host, int(port))))
                for ends in ((far, near), (near, far)):
                    threading.Thread(target=carry, args=ends, daemon=True).start()

    door = stack.enter_context(socket.create_server((host, 0)))
    threading.Thread(target=connect, daemon=True).start()
    return f"{host}:{door.getsockname()[1]}"


def test_a_worker_is_not_silent_while_a_snapshot_crosses_a_slow_link():
    """At 5 MB/s it takes over 6 s, and a worker that is silent for 5 s is dropped."""
    address, joined = free_address(), SimpleQueue()
    with ExitStack() as stack:
        listener = Listener([f"tcp://{address}"], SECRET, 1, joined.put)
        stack.enter_context(closing(listener))
        stack.enter_context(joining(slow_link(stack, address, 5e6, {}), SECRET, DEVICE="cpu"))
        [worker] = joined.get(timeout=120)
        listener.send(worker, Message("measure", arrays={"state": np.zeros(32_000_000, "u1")}))
        _, reply = worker.inbox.get(timeout=120)
        assert reply and reply.kind == "parts"


def test_a_large_reply_waits_for_a_front_end_that_is_paused(monkeypatch):
    """The kernel would give up on it after the time that a lost host is given, here a second."""
    monkeypatch.setattr(wire, "_LOST_HOST_SECONDS", 1)
    reply = bytes(32 << 20)
    with (
        socket.create_server(("127.0.0.1", 0)) as door,
        zmq.Context() as context,
        wire.open_socket(context, zmq.STREAM) as worker,  # It has a worker's TCP, and no handshake.
    ):
        worker.connect(f"tcp://127.0.0.1:{door.getsockname()[1]}")
        with door.accept()[0] as front_end, front_end.makefile("rb") as received:
            worker.send_multipart([worker.recv_multipart()[0], reply])
            assert not worker.poll(2500), "the connection was dropped"
            assert len(received.read(len(reply))) == len(reply)


def test_a_worker_ends_when_its_lifeline_alone_is_cut():
    """When a host is lost in the middle of a reply, only the idle connections time out."""
    address, joined, senders = free_address(), SimpleQueue(), {}
    with ExitStack() as stack:
        stack.enter_context(closing(Listener([f"tcp://{address}"], None, 1, joined.put)))
        link = slow_link(stack, address, 1e9, senders)
        process = start_worker(*plan_launches(f"tcp://{link}", None, "cpu", [0], 1))
        stack.callback(stop_workers, [process])
        [worker] = joined.get(timeout=120)
        name = worker.identity + wire.LIFELINE
        eventually(lambda: any(name in sent for sent in list(senders.values())))
        next(one for one, sent in list(senders.items()) if name in sent).shutdown(socket.SHUT_RDWR)
        assert process.wait(60) == 0
