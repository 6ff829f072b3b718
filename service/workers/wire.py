"""Messages between a front end and its workers: a JSON header, then each array's raw bytes."""

import hashlib
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import chain
from typing import Any, Self

import numpy as np
import zmq
from numpy.typing import NDArray
from zmq.utils import z85

from colonnade import __version__

Socket = zmq.Socket[bytes]
Arrays = Mapping[str, NDArray[Any]]

# The protocol may change in any release, so both ends must run the same one.
VERSION = __version__
PROBE = b""  # Sending it tells the front end whether a worker is still connected.
LIFELINE = b"!"  # Ends the identity of a worker's second socket, on which it is told to leave.
ECHO = b"?"  # Ends that of its third, which sends back each probe unless the process is frozen.

SHORTEST_SECRET = 16
_ONE_FRAME_BYTES = 1 << 16  # Up to here, copying arrays costs less than a frame for each.
# ZeroMQ's one thread encrypts a frame at a time, and echoes wait meanwhile.
_MOST_FRAME_BYTES = 1 << 20
_LOST_HOST_SECONDS = 15
_HOST = re.compile(r"[^\W_][\w.-]*|\[[\w:.%]+\]", re.ASCII)  # A name, IPv4, or IPv6 in brackets.


@dataclass(frozen=True)
class Message:
    kind: str
    fields: Mapping[str, Any] = field(default_factory=dict)
    arrays: Arrays = field(default_factory=dict)

    @property
    def array_bytes(self) -> int:
        return sum([array.nbytes for array in self.arrays.values()])

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Several as one."""
        headers = [(part.kind, part.fields, list(part.arrays)) for part in parts]
        arrays = chain.from_iterable(part.arrays.values() for part in parts)
        return cls("parts", {"parts": headers}, {str(n): array for n, array in enumerate(arrays)})

    def split(self) -> list[Self]:
        arrays = iter(self.arrays.values())
        return [
            type(self)(kind, fields, {name: next(arrays) for name in names})
            for kind, fields, names in self.fields["parts"]
        ]

    def to_bytes(self) -> bytes:
        arrays = [array.tobytes() for array in self.arrays.values()]
        return b"".join([self.header(), b"\n", *arrays])

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        start = data.index(b"\n") + 1
        kind, fields, layout = json.loads(data[:start])
        arrays = {}
        for name, dtype, shape in layout:
            arrays[name] = np.ndarray(shape, dtype, data, start).copy()
            start += arrays[name].nbytes
        return cls(kind, fields, arrays)

    def frames(self) -> list[Any]:
        if self.array_bytes <= _ONE_FRAME_BYTES:
            return [self.to_bytes()]
        return [self.header(), *chain.from_iterable(map(_split, self.arrays.values()))]

    @classmethod
    def from_frames(cls, frames: Sequence[zmq.Frame]) -> Self:
        if len(frames) == 1:
            return cls.from_bytes(frames[0].bytes)
        kind, fields, layout = json.loads(frames[0].bytes)
        rest = iter(frames[1:])
        arrays = {name: _join(rest, dtype, shape) for name, dtype, shape in layout}
        return cls(kind, fields, arrays)

    def header(self) -> bytes:
        """Not by orjson, which would turn a NaN into null."""
        layout = [(name, array.dtype.str, array.shape) for name, array in self.arrays.items()]
        return json.dumps((self.kind, self.fields, layout)).encode()


def _frame_starts(size: int) -> range:
    """An empty array has a frame too."""
    return range(0, max(size, 1), _MOST_FRAME_BYTES)


def _split(array: NDArray[Any]) -> list[NDArray[np.uint8]]:
    data = array.ravel().view(np.uint8)
    return [data[start : start + _MOST_FRAME_BYTES] for start in _frame_starts(len(data))]


def _join(frames: Iterator[zmq.Frame], dtype: str, shape: Sequence[int]) -> NDArray[Any]:
    """Takes one array's frames."""
    size = np.dtype(dtype).itemsize * math.prod(shape)
    parts = [np.frombuffer(next(frames).buffer, np.uint8) for _ in _frame_starts(size)]
    data = parts[0] if len(parts) == 1 else np.concatenate(parts)
    # Small frames share a receive buffer, and may lie at any address in it.
    return np.require(data.view(dtype), requirements=("ALIGNED", "WRITEABLE")).reshape(shape)


def open_socket(context: zmq.Context[Socket], kind: int) -> Socket:
    """The front end's is a ROUTER, and a worker's a DEALER."""
    socket = context.socket(kind)
    # A connection outlasts a paused process, whose kernel still answers, but not a lost host.
    socket.tcp_keepalive, socket.tcp_keepalive_cnt = 1, _LOST_HOST_SECONDS
    socket.tcp_keepalive_idle = socket.tcp_keepalive_intvl = 1
    # This limit on unsent data also runs while a paused peer's buffer is full, so workers go
    # without. Their lifeline is always idle, and keepalive ends that.
    if kind == zmq.ROUTER:
        socket.tcp_maxrt = 1000 * _LOST_HOST_SECONDS
    socket.sndhwm = socket.rcvhwm = 0  # The front end bounds what is in flight.
    socket.linger = 0
    return socket


def tcp_endpoint(address: str, port_offset: int = 0) -> str:
    host, _, port = address.rpartition(":")
    if not (_HOST.fullmatch(host) and port.isdecimal() and 0 < int(port) < 65536 - port_offset):
        raise ValueError(f"{address!r} is not an address of the form HOST:PORT")
    return f"tcp://{host}:{int(port) + port_offset}"


def check_secret(secret: str | None) -> None:
    if secret is None or len(secret) < SHORTEST_SECRET:
        raise ValueError(
            f"workers that join over a network need a shared secret of at least {SHORTEST_SECRET} "
            "characters: set COLONNADE_WORKER_SECRET to the output of `openssl rand -hex 32`"
        )


@cache
def key_pair(secret: str, role: str) -> tuple[bytes, bytes]:
    """The public and secret CURVE keys of the front end or of a worker."""
    salt = f"colonnade {role}".encode()
    key = z85.encode(hashlib.scrypt(secret.encode(), salt=salt, n=1 << 14, r=8, p=1, dklen=32))
    return zmq.curve_public(key), key
