"""Prints the public surface of the Colonnade that this Python imports. With each release:

    python tests/release/record.py > tests/release/surfaces/RELEASE.json

It must run under old releases too, so it asks as a user would and shares no test support.
"""

import dataclasses
import enum
import inspect
import json
import re
import subprocess
import sys
import tempfile
import threading
import time
import typing
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx
import pyarrow as pa
import typer.main
from prometheus_client.parser import text_string_to_metric_families
from websockets.sync.client import connect

import colonnade

# Nothing public lists the commands, the shape's keys, the presets or the GPU's variables.
from colonnade.kernels.gpu.plan import LaunchOptions
from colonnade.kernels.presets import PRESETS
from colonnade.kernels.shape import ModelShape
from colonnade.service.cli.main import app

ARROW = "application/vnd.apache.arrow.stream"
PROTOCOLS = ("__enter__", "__exit__", "__len__", "__iter__")
# `python -m colonnade`, but a dry run keeps its priority, or other tests would starve it.
SERVER = """
import os, runpy
os.setpriority = os.sched_setscheduler = lambda *_: None
runpy.run_module("colonnade", run_name="__main__")
"""


class Surface:
    """`names` may only grow. `required` lists what each call must be given, and may only shrink."""

    def __init__(self):
        self.names, self.required, self.signatures = set(), {}, {}

    def add(self, prefix, names):
        self.names |= {f"{prefix}{name}" for name in names}

    def python(self):
        for name in colonnade.__all__:
            self.member(f"colonnade.{name}", getattr(colonnade, name))
        self.add("python colonnade.", dir(colonnade))
        for one in (colonnade.Detector(device="cpu"), colonnade.ServiceError("")):
            self.add(f"python colonnade.{type(one).__name__}.", public(vars(one)))
        self.add("shape ", ModelShape.model_fields)
        self.add("preset ", PRESETS)
        self.add("variable COLONNADE_", map(str.upper, LaunchOptions.model_fields))

    def member(self, name, value):
        self.names.add(f"python {name}")
        if callable(value):
            self.signatures[name] = [
                f"{each.name} {each.kind.name}"
                for each in inspect.signature(value).parameters.values()
            ]
            self.required[name] = [
                each.name
                for each in inspect.signature(value).parameters.values()
                if each.default is each.empty and not each.kind.name.startswith("VAR_")
            ]
        if inspect.isclass(value):
            self.add(f"python {name}.", fields_of(value))
            self.add(f"python {name} is a ", (b.__name__ for b in value.__mro__ if is_builtin(b)))
            own = {key for base in value.__mro__ if not is_builtin(base) for key in vars(base)}
            for key in {*public(own), *own.intersection(PROTOCOLS)} - set(fields_of(value)):
                self.member(f"{name}.{key}", getattr(value, key))
        elif inspect.isroutine(function := getattr(value, "fget", value)):
            returned = inspect.signature(function).return_annotation
            for kind in (returned, *typing.get_args(returned)):
                self.add(f"python {name} gives .", fields_of(kind))

    def command(self, name, command):
        self.names.add(f"command {name}")
        required = self.required[f"command {name}"] = []
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        for each in command.params:
            if each in arguments:
                spellings = [f"argument {arguments.index(each) + 1}"]
                spellings += [f"{spellings[0]} repeats"] * (each.nargs == -1)
            else:
                takes = "" if each.is_flag else " VALUE"
                spellings = [flag + takes for flag in (*each.opts, *each.secondary_opts)]
            required += spellings[:1] * each.required
            self.add(f"command {name} ", spellings)
            self.add(
                f"command {name} {spellings[0]} = ", choices_of(each.type_descriptor.annotation)
            )
            variables = [each.envvar] if isinstance(each.envvar, str) else each.envvar or ()
            self.add(f"command {name} variable ", variables)
        for word, child in getattr(command, "commands", {}).items():
            self.command(f"{name} {word}", child)

    def openapi(self, document):
        """Settings are the body of PUT /v1/streams/{id}, and rule keys that of the dry run."""
        for path, methods in document["paths"].items():
            for method, operation in methods.items():
                route = f"route {method.upper()} {re.sub(r'{.*?}', '{}', path)}"
                self.names.add(route)
                self.required[route] = []
                for each in operation.get("parameters", ()):
                    if each["in"] != "path":
                        self.schema(
                            f"{route} {each['in']} {each['name']}", each["schema"], [document]
                        )
                        self.required[route] += [each["name"]] * each.get("required", False)
                bodies = {"body": operation.get("requestBody", {})} | operation["responses"]
                for part, body in bodies.items():
                    if part == "body" or part.startswith("2"):
                        self.names.add(f"{route} {part}")
                        for kind, content in body.get("content", {}).items():
                            name = f"{route} {part} {kind} "
                            self.schema(name, content.get("schema", {}), [document])

    def schema(self, name, schema, roots):
        self.names.add(name.strip())
        roots = [*roots, schema] if "$defs" in schema else roots
        if "$ref" in schema:
            *section, key = schema["$ref"].split("/")[1:]
            known = (
                roots[-1]["$defs"] if section == ["$defs"] else roots[0]["components"]["schemas"]
            )
            self.schema(name, known[key], roots)
        self.add(f"{name} = ", schema.get("enum", [schema["const"]] if "const" in schema else ()))
        if " body " in name and "properties" in schema:
            self.required[name.strip()] = schema.get("required", [])
        for key, child in schema.get("properties", {}).items():
            self.schema(f"{name}.{key}", child, roots)
        for child in (*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())):
            self.schema(name, child, roots)
        if "items" in schema:
            self.schema(f"{name}[]", schema["items"], roots)

    def reply(self, name, document):
        self.names.add(name.strip())
        if isinstance(document, dict):
            for key, child in document.items():
                self.reply(f"{name}.{key}", child)
        for child in document if isinstance(document, list) else ():
            self.reply(f"{name}[]", child)

    def service(self, http, told):
        """Replies as they really come, since many are written without their schemas."""

        def ask(method, path, label="", **arguments):
            response = http.request(method, path, **arguments)
            kind = response.headers.get("content-type", "").split(";")[0]
            name = f"reply {method} {path}{label} {response.status_code} {kind} "
            self.names.add(name.strip())
            if kind == ARROW:
                self.add(name, pa.ipc.open_stream(response.content).schema.names)
            elif kind == "text/csv":
                self.add(name, response.text.splitlines()[0].split(","))
            elif "json" in kind and response.content:
                self.reply(name, json.loads(response.text.splitlines()[0]))
            return response

        self.openapi(http.get("/openapi.json").json())
        values = [50 + step % 7 / 10 for step in range(600)] + [5000] * 10
        start = int(time.time()) - len(values)
        for stream, rows in (("plain", values), ("fields", [{"a": v, "b": v} for v in values])):
            points = [{"timestamp": start + step, "value": row} for step, row in enumerate(rows)]
            path = f"/v1/streams/{stream}"
            ask("PUT", path, json={"known_range": [0, 100]})
            ask("POST", f"{path}/points", json={"points": points})
            for kind in ("application/json", ARROW, "text/csv", "application/x-ndjson"):
                accept = {"headers": {"Accept": kind}}
                ask("POST", f"{path}/points", json={"points": points[-1:]}, **accept)
                columns = {"stream": [stream], "timestamp": [start], "value": rows[:1]}
                ask("POST", "/v1/points", f" ({stream})", json=columns, **accept)
            for tail in ("", "/scores", "/snapshot"):
                ask("GET", path + tail)
            with connect(f"ws://{http.base_url.netloc.decode()}{path}/ws", proxy=None) as websocket:
                for label, message in (("results", {"points": points[-1:]}), ("error", {})):
                    websocket.send(json.dumps(message))
                    self.reply(f"websocket {path}/ws {label} ", json.loads(websocket.recv(60)))
        wait_for(lambda: told)
        self.reply("webhook ", told[0])
        for path in ("/v1/streams", "/v1/anomalies", "/v1/incidents", "/v1/status", "/", "/docs"):
            ask("GET", path)
        for path in ("/healthz", "/readyz"):
            ask("GET", path)
            ask("HEAD", path)
        ask("POST", "/v1/rules/reload")
        ask("POST", "/v1/rules/dry-run", json={"rules": [{"settings": {"sensitivity": "high"}}]})
        ask("POST", "/v1/streams/plain/points", json={"points": [{"value": []}]})
        ask("POST", "/v1/streams/third/points", json={"points": [{"value": 1}]})  # No slot is free.
        ask("GET", "/v1/streams/absent")
        for path in ("/metrics", "/metrics/scores"):
            for family in text_string_to_metric_families(ask("GET", path).text):
                if family.name.startswith("colonnade_"):
                    self.names.add(f"metric {family.name} {family.type}")
                    # The `_created` series are the client library's own.
                    for sample in (s for s in family.samples if not s.name.endswith("_created")):
                        self.names.add(f"metric {sample.name}")
                        self.add(f"metric {sample.name} label ", sample.labels)


def public(names):
    return [name for name in names if not name.startswith("_")]


def is_builtin(kind):
    return kind.__module__ == "builtins"


def fields_of(kind):
    if dataclasses.is_dataclass(kind):
        return public(field.name for field in dataclasses.fields(kind))
    return list(getattr(kind, "model_fields", ()))


def choices_of(kind):
    if isinstance(kind, enum.EnumType):
        return [member.value for member in kind]
    if typing.get_origin(kind) is typing.Literal:
        return typing.get_args(kind)
    return [choice for part in typing.get_args(kind) for choice in choices_of(part)]


def wait_for(condition):
    deadline = time.monotonic() + 280  # A first start compiles.
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.1)


@contextmanager
def serving(folder):
    """Yields a client of `colonnade serve`, and what its webhook has been told."""
    told = []

    class Webhook(BaseHTTPRequestHandler):
        def do_POST(self):
            told.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(503)  # So that the metrics of failed deliveries show.
            self.end_headers()

        def log_message(self, *_):
            pass

    def address():
        assert server.poll() is None, log.read_text()
        return re.search(r"serving on (http://\S+)\n", log.read_text())

    def ready():
        try:
            return address() and http.get("/readyz").is_success
        except httpx.TransportError:
            return False

    log = folder / "server.log"
    with HTTPServer(("127.0.0.1", 0), Webhook) as webhook, log.open("w") as output:
        threading.Thread(target=webhook.serve_forever, daemon=True).start()
        rules = {"notify": [{"webhook": f"http://127.0.0.1:{webhook.server_port}"}]}
        (folder / "rules.yaml").write_text(json.dumps(rules))
        flags = "--port 0 --device cpu --max-streams 2 --data-dir data --rules rules.yaml"
        command = [sys.executable, "-c", SERVER, "serve", *flags.split()]
        with subprocess.Popen(command, cwd=folder, stdout=output, stderr=output) as server:
            try:
                wait_for(address)
                with httpx.Client(base_url=address()[1], timeout=240, trust_env=False) as http:
                    wait_for(ready)
                    yield http, told
            finally:
                server.kill()
                webhook.shutdown()


if __name__ == "__main__":
    surface = Surface()
    surface.python()
    surface.command("colonnade", typer.main.get_command(app))
    with tempfile.TemporaryDirectory() as temporary, serving(Path(temporary)) as served:
        surface.service(*served)
    print(json.dumps(vars(surface), default=sorted, indent=1, sort_keys=True))
