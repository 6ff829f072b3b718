"""Workers for tests: as if on another host, or with their code changed."""

import os
import subprocess
import sys
from contextlib import contextmanager

from colonnade.service.workers import launch
from support.server import reserved_port


def patch_workers(monkeypatch, code):
    """Workers that this process starts run `code` first."""
    script = f"{code}\nfrom colonnade.service.workers import process\nprocess.main()"
    monkeypatch.setattr(launch, "PROGRAM", (sys.executable, "-P", "-c", script))


def forbid_host_steps(monkeypatch):
    """A worker fails if its processor, and not its GPU, encodes, steps or judges a point."""
    code = "from colonnade.service.detect.device.host import Host"
    patch_workers(monkeypatch, f"{code}\ndel Host.launch, Host.step, Host.judge")


def free_address():
    return f"127.0.0.1:{reserved_port()}"


@contextmanager
def joining(address, secret, **variables):
    variables |= {"JOIN": address, "WORKER_SECRET": secret}
    environment = os.environ | {f"COLONNADE_{name}": text for name, text in variables.items()}
    command = [sys.executable, "-m", "colonnade", "worker"]
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()
