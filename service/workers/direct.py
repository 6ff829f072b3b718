"""The way to a worker that the front end started: messages in shared memory, rung by datagram.

ZeroMQ would copy each batch through a socket, and hand it through a thread at either end. A
datagram arrives whole or not at all, so a frozen worker cannot leave a reader stuck.
"""

import json
import mmap
import os
import socket
import struct
import tempfile
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.threads import copy_array
from colonnade.service.workers.wire import Arrays, Message

AREA_BYTES = 256 << 20  # Only the pages that are used take memory.
TOO_LARGE = struct.pack("QQ", 0, 0)  # The datagram for a message that does not fit in an area.

_ALIGNMENT = 64


def open_direct_socket(patience: float) -> tuple[socket.socket, socket.socket]:
    """The front end's side, which waits `patience` seconds for a datagram, and the worker's."""
    near, far = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
    near.settimeout(patience)
    return near, far


def open_shared_file(workers: int) -> IO[bytes]:
    """It has no name, so it goes with the last process that holds it."""
    if hasattr(os, "memfd_create"):
        file: IO[bytes] = os.fdopen(os.memfd_create("colonnade"), "r+b")
    else:
        file = tempfile.TemporaryFile()  # noqa: SIM115
    file.truncate((1 + workers) * AREA_BYTES)
    return file


class Area:
    """Holds one message: its arrays, and then its header.

    A group's file has one area for commands, which all its workers read, and one for the replies
    of each worker.
    """

    def __init__(self, descriptor: int, worker: int | None = None) -> None:
        start = 0 if worker is None else (1 + worker) * AREA_BYTES
        self._memory = mmap.mmap(descriptor, AREA_BYTES, offset=start)

    def put(self, message: Message) -> bytes:
        """Returns the datagram that says where the header is."""
        header, start = message.header(), sum(_room(a.nbytes) for a in message.arrays.values())
        if start + len(header) > AREA_BYTES:
            return TOO_LARGE
        for name, place in self.reserve(message.arrays).items():
            if not np.may_share_memory(array := message.arrays[name], place):
                copy_array(array, place)
        self._memory[start : start + len(header)] = header
        return struct.pack("QQ", start, len(header))

    def reserve(self, like: Arrays) -> dict[str, NDArray[Any]]:
        """Where `put` would copy these. If they are filled in place, it copies nothing."""
        return self._arrays([(name, array.dtype, array.shape) for name, array in like.items()])

    def get(self, datagram: bytes) -> Message:
        """Its arrays hold only until the next message is put."""
        start, length = struct.unpack("QQ", datagram)
        kind, fields, layout = json.loads(self._memory[start : start + length])
        return Message(kind, fields, self._arrays(layout))

    def _arrays(self, layout: list[Any]) -> dict[str, NDArray[Any]]:
        arrays, start = {}, 0
        for name, dtype, shape in layout:
            arrays[name] = np.ndarray(shape, dtype, self._memory, start)
            start += _room(arrays[name].nbytes)
        return arrays


def _room(size: int) -> int:
    return size + -size % _ALIGNMENT
