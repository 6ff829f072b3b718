"""A real Prometheus, Alertmanager or VictoriaMetrics on loopback."""

import shutil
import subprocess
from contextlib import contextmanager, suppress

import httpx
import pytest
import yaml

from support.server import eventually, reserved_port

PROMETHEUS = shutil.which("prometheus")
ALERTMANAGER = shutil.which("prometheus-alertmanager") or shutil.which("alertmanager")
needs_prometheus = pytest.mark.skipif(
    not (PROMETHEUS and ALERTMANAGER), reason="needs prometheus and prometheus-alertmanager"
)


def running(folder, program, config, *flags):
    """Yields an HTTP client once the program is ready."""
    folder.mkdir()
    (folder / "config.yml").write_text(yaml.safe_dump(config))
    command = [program, "--config.file=config.yml", *flags]
    return _listening(folder, command, "--web.listen-address", "/-/ready")


def victoria_metrics(folder):
    folder.mkdir()
    command = ["victoria-metrics", "-storageDataPath=data", "-loggerLevel=ERROR"]
    return _listening(folder, command, "-httpListenAddr", "/health")


@contextmanager
def _listening(folder, command, address_flag, health):
    address = f"127.0.0.1:{reserved_port()}"
    command = [*command, f"{address_flag}={address}"]
    with (
        subprocess.Popen(command, cwd=folder) as process,
        httpx.Client(base_url=f"http://{address}", timeout=60, trust_env=False) as http,
    ):

        def ready():
            assert process.poll() is None
            with suppress(httpx.TransportError):
                return http.get(health).is_success

        try:
            eventually(ready)
            yield http
        finally:
            process.kill()
