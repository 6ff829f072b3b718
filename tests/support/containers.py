"""Runs the commands in deploy/ as local processes, with their paths and addresses swapped."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx
import yaml

from support.server import eventually, reserved_port

ROOT = Path(__file__).parents[2]
KEY = "a-key-for-tests-only"
PROGRAMS = {
    "colonnade": [sys.executable, "-m", "colonnade"],
    "prom/prometheus": ["prometheus"],
    "prom/alertmanager": ["prometheus-alertmanager"],
}


def compose_services(file):
    """Follows `include` and `extends` itself, so that a test needs no Compose."""
    project = yaml.safe_load(file.read_text())
    services = {}
    for included in project.get("include", ()):
        services |= compose_services(file.parent / included)
    for name, own in project["services"].items():
        origin = own.get("extends")
        base = compose_services(file.parent / origin["file"])[origin["service"]] if origin else {}
        environment = base.get("environment", {}) | own.get("environment", {})
        services[name] = base | own | {"environment": environment, "folder": file.parent}
    return services


class Host(ExitStack):
    """Every container's address becomes a free loopback port, and every mount a new folder."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.processes = folder, {}
        self.ports = {port: reserved_port() for port in ("7000", "8000", "9090", "9093")}
        (folder / "api_key").write_text(KEY)
        self.paths = {"/run/secrets": folder, "/data": folder / "data"}
        self.http = self.enter_context(httpx.Client(timeout=240, trust_env=False))

    def url(self, port):
        return f"http://127.0.0.1:{self.ports[port]}"

    def localise(self, text):
        ports, paths = "|".join(self.ports), "|".join(self.paths)
        text = re.sub(r"\$\{COLONNADE_API_KEY:\?.*\}", KEY, text)
        text = re.sub(rf"[\w.-]+:({ports})\b", lambda m: f"127.0.0.1:{self.ports[m[1]]}", text)
        text = re.sub(rf"(?<![\w/])({paths})\b", lambda m: str(self.paths[m[1]]), text)
        return self.ports.get(text, text.replace("0.0.0.0", "127.0.0.1"))

    def up(self, name, service):
        for volume in service["volumes"]:
            source, target = volume.split(":")[:2]
            self.paths[target] = mount = self.folder / name / target.lstrip("/")
            mount.mkdir(parents=True, exist_ok=True)
            if source.startswith("."):
                for file in (service["folder"] / source).glob("*.yaml"):
                    (mount / file.name).write_text(self.localise(file.read_text()))
        self.run(name, service["image"], service["command"], service["environment"])

    def run(self, name, image, arguments, environment):
        command = PROGRAMS[image.split(":")[0]] + [self.localise(word) for word in arguments]
        variables = {key: str(self.localise(value)) for key, value in environment.items()}
        process = self.processes[name] = subprocess.Popen(command, env=os.environ | variables)
        self.callback(process.wait)
        self.callback(process.terminate)

    def until(self, condition):
        def holds():
            ended = [name for name, p in self.processes.items() if p.poll() is not None]
            assert not ended, f"{ended} ended"
            try:
                return condition()
            except httpx.TransportError:
                return False

        return eventually(holds, 240)

    def colonnade(self, method, path, **options):
        headers = {"Authorization": f"Bearer {KEY}"}
        return self.http.request(method, self.url("8000") + path, headers=headers, **options)

    def health_check(self):
        """The exit status of the images' HEALTHCHECK."""
        environment = os.environ | {"COLONNADE_PORT": str(self.ports["8000"])}
        command = [sys.executable, ROOT / "docker/healthcheck.py"]
        return subprocess.run(command, env=environment, capture_output=True).returncode

    def stop(self, name):
        process = self.processes.pop(name)
        process.terminate()
        return process.wait(120)


def has_monitoring():
    return bool(shutil.which("prometheus") and shutil.which("prometheus-alertmanager"))
