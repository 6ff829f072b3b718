"""Messages arrive whole, whatever their size and however slow the link."""

import socket
import threading
import time
from contextlib import ExitStack, closing, suppress
from queue import SimpleQueue

import numpy as np
import zmq

from colonnade.service.workers.listener import Listener
from colonnade.service.workers.wire import Message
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


def slow_link(stack, address, bytes_a_second):
    """An address that leads to `address`."""
    host, port = address.split(":")

    def carry(source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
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
        stack.enter_context(joining(slow_link(stack, address, 5e6), SECRET, DEVICE="cpu"))
        [worker] = joined.get(timeout=120)
        listener.send(worker, Message("measure", arrays={"state": np.zeros(32_000_000, "u1")}))
        _, reply = worker.inbox.get(timeout=120)
        assert reply and reply.kind == "parts"
