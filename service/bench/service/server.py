"""`colonnade serve` as a child process, for benchmarks and tests."""

import re
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn, Self

import httpx
import psutil

PROGRAM = (sys.executable, "-m", "colonnade")

_PATIENCE = 240.0  # A first start compiles.


class ServerProcess:
    """Keeps its data and its log in `folder`, and its port from one start to the next."""

    def __init__(self, folder: Path, *flags: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.flags, self.data_dir, self.log = flags, folder / "data", folder / "server.log"
        self.program = list(PROGRAM)
        self.url, self._port = "", "0"

    def start(self, ready: bool = True) -> None:
        """Returns once it is ready, or with `ready` false as soon as it has its port."""
        command = [*self.program, "serve", "--port", self._port, "--data-dir", str(self.data_dir)]
        with self.log.open("ab") as log:
            earlier = log.tell()
            self.process = subprocess.Popen([*command, *self.flags], stdout=log, stderr=log)
        deadline = time.monotonic() + _PATIENCE
        while self.process.poll() is None and time.monotonic() < deadline:
            said = self.log.read_bytes()[earlier:].decode(errors="replace")
            if match := re.search(r"serving on http://\S+:(\d+)\n", said):
                self.url, self._port = f"http://127.0.0.1:{match[1]}", match[1]
                return self.wait_until_ready() if ready else None
            time.sleep(0.05)
        self._give_up()

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + _PATIENCE
        while not self.is_ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self._give_up()
            time.sleep(0.1)

    def _give_up(self) -> NoReturn:
        self.kill()
        raise ChildProcessError(f"the server did not start: {self.log.read_text()[-2000:]}")

    def is_ready(self) -> bool:
        try:
            return httpx.get(f"{self.url}/readyz", verify=False, trust_env=False).is_success
        except httpx.TransportError:
            return False

    def processor_seconds(self) -> float:
        return processor_seconds(self.process.pid)

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def stop(self) -> int:
        """Ask it to drain. Returns its exit status."""
        self.process.send_signal(signal.SIGTERM)
        try:
            return self.process.wait(60)
        finally:
            self.kill()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


def processor_seconds(pid: int) -> float:
    """User and system time, with that of any workers."""
    process = psutil.Process(pid)
    return sum(sum(each.cpu_times()[:2]) for each in (process, *process.children(recursive=True)))
