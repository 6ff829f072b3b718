"""`colonnade worker`, as if on another host."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        return f"127.0.0.1:{placeholder.getsockname()[1]}"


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
