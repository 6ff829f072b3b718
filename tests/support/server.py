"""The service under test: in this process, which is quick, or as a process that can be killed."""

import socket
import time
from contextlib import contextmanager
from functools import cached_property

import httpx
from starlette.testclient import TestClient

from colonnade.service.app import Options, create_app
from colonnade.service.bench.service.server import ServerProcess


def eventually(condition, seconds=120):
    """Poll until `condition` gives something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


def reserved_port():
    """For a program to listen on within a minute.

    A closed connection lingers on it for that long, so the system gives it to nobody else.
    """
    with socket.create_server(("127.0.0.1", 0)) as listener:
        with socket.create_connection(address := listener.getsockname()):
            listener.accept()[0].close()
        return address[1]


@contextmanager
def serving(folder, **options):
    """Yields an HTTP client. `app.state.core` is the core; `portal.call` runs on its loop."""
    options = {"data_dir": folder / "data", "device": "cpu", "max_streams": 64} | options
    with TestClient(create_app(Options(**options)), base_url="http://localhost") as http:
        eventually(lambda: http.get("/readyz").is_success)
        yield http


class Server(ServerProcess):
    def __init__(self, folder, *flags):
        super().__init__(folder, "--device", "cpu", *flags)

    @cached_property
    def http(self):
        return httpx.Client(base_url=self.url, timeout=240, trust_env=False)
