"""The way to a worker that the front end started: arrays in shared memory, commands by datagram.

ZeroMQ would copy each batch through a socket, and hand it through a thread at either end. A
datagram arrives whole or not at all, so a frozen worker cannot leave a reader stuck.
"""

import mmap
import os
import socket
import tempfile
from typing import IO, Any

import numpy as np
import orjson
from numpy.typing import NDArray

from colonnade.kernels.threads import copy_array
from colonnade.service.workers.wire import Arrays, Message

MOST_BYTES = 256 << 20  # Of a command's arrays. Only the pages that are used take memory.
COMMANDS, REPLIES = 0, MOST_BYTES + 4096  # Where each begins. A reply may be twice as long.

_SIZE = 3 * REPLIES
_DATAGRAM_BYTES = 2048  # The largest that macOS takes.
_ALIGNMENT = 64

_Layout = list[tuple[str, tuple[int, ...], str, int]]  # Each array's name, shape, type and start.


def open_direct_socket(patience: float) -> tuple[socket.socket, socket.socket]:
    """The front end's side, which waits `patience` seconds for a message, and the worker's."""
    near, far = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
    near.settimeout(patience)
    return near, far


def open_shared_file() -> IO[bytes]:
    """It has no name, so it goes with the last process that holds it."""
    if hasattr(os, "memfd_create"):
        file: IO[bytes] = os.fdopen(os.memfd_create("colonnade"), "r+b")
    else:
        file = tempfile.TemporaryFile()  # noqa: SIM115
    file.truncate(_SIZE)
    return file


class SharedMemory:
    """Holds one command, which all of a group's workers read, and the reply of one of them."""

    def __init__(self, descriptor: int) -> None:
        self._memory = mmap.mmap(descriptor, _SIZE)

    def put(self, message: Message, start: int) -> bytes:
        """Returns the datagram that describes it."""
        layout = _lay_out(message.arrays, start)
        for name, place in self._arrays(layout).items():
            if not np.may_share_memory(array := message.arrays[name], place):  # As a blank does.
                copy_array(array, place)
        return orjson.dumps((message.kind, message.fields, layout))

    def blanks(self, like: Arrays) -> dict[str, NDArray[Any]]:
        """To fill in place. They must be the first arrays of the next command, in this order."""
        return self._arrays(_lay_out(like, COMMANDS))

    def commands(self) -> NDArray[np.uint8]:
        return np.ndarray(MOST_BYTES, np.uint8, self._memory, COMMANDS)

    def receive(self, link: socket.socket) -> Message | None:
        """Its arrays hold only until the next command."""
        try:
            kind, fields, layout = orjson.loads(link.recv(_DATAGRAM_BYTES))
        except TimeoutError:
            return None
        return Message(kind, fields, self._arrays(layout))

    def _arrays(self, layout: _Layout) -> dict[str, NDArray[Any]]:
        return {n: np.ndarray(shape, dtype, self._memory, at) for n, shape, dtype, at in layout}


def _lay_out(arrays: Arrays, start: int) -> _Layout:
    layout = []
    for name, array in arrays.items():
        layout.append((name, array.shape, array.dtype.str, start))
        start += array.nbytes + -array.nbytes % _ALIGNMENT
    return layout
