"""A real Prometheus and a real Alertmanager, on loopback."""

import shutil
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice
from pathlib import Path
from typing import Any

import cramjam
import httpx
import numpy as np
import orjson
import yaml

from colonnade.service.bench.alerting.fleet import START, Series
from colonnade.service.bench.service.remote_write import HEADERS
from colonnade.service.inputs.prometheus.labelled import STALE_MARKER
from colonnade.service.inputs.prometheus.protobuf import nested

_PATIENCE_SECONDS = 120
_SERIES_A_REQUEST = 100
# A Sample as a field of a TimeSeries. Milliseconds take six bytes of varint from 1971 to 2109.
_SAMPLE = np.dtype([("head", "S3"), ("value", "<u8"), ("tag", "S1"), ("time", "u1", 6)])

Alert = dict[str, Any]


@contextmanager
def prometheus(folder: Path, series: Iterable[Series]) -> Iterator[str]:
    """Yields the URL of one that holds these series."""
    # With blocks this long it takes weeks of samples in any order, and compacts nothing.
    flags = [f"--storage.tsdb.{name}=90d" for name in ("min-block-duration", "retention.time")]
    flags += ["--storage.tsdb.path=data", "--web.enable-remote-write-receiver"]
    with _running(folder, ["prometheus"], {}, flags) as http:
        messages = map(_encoded, series)
        while body := b"".join(islice(messages, _SERIES_A_REQUEST)):
            packed = bytes(cramjam.snappy.compress_raw(body))
            http.post("/api/v1/write", content=packed, headers=HEADERS).raise_for_status()
        yield str(http.base_url)


@contextmanager
def alertmanager(folder: Path) -> Iterator[Callable[[list[Alert]], list[Alert]]]:
    """Yields a function that posts alerts, and gives those that Alertmanager then paged on.

    It groups nothing itself, so each new alert is a page.
    """
    heard: list[Alert] = []
    firing: set[bytes] = set()

    class Pager(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            heard.extend(
                orjson.loads(self.rfile.read(int(self.headers["Content-Length"])))["alerts"]
            )
            self.send_response(204)
            self.end_headers()

        def log_message(self, *arguments: object) -> None:
            pass

    def post(alerts: list[Alert]) -> list[Alert]:
        heard.clear()
        http.post("/api/v2/alerts", json=alerts).raise_for_status()
        now, before = np.datetime64(time.time_ns() // 1000, "us"), set(firing)
        for alert in alerts:
            has_ended = np.datetime64(alert["endsAt"].removesuffix("Z")) <= now
            labels = orjson.dumps(alert["labels"], option=orjson.OPT_SORT_KEYS)
            (firing.discard if has_ended else firing.add)(labels)
        _wait(lambda: len(heard) >= len(firing ^ before), "Alertmanager did not notify")
        return [alert for alert in heard if alert["status"] == "firing"]

    with ThreadingHTTPServer(("127.0.0.1", 0), Pager) as pager:
        threading.Thread(target=pager.serve_forever, daemon=True).start()
        hook = {"url": f"http://127.0.0.1:{pager.server_port}"}
        route = {"group_by": ["..."], "group_wait": "0s", "group_interval": "100ms"}
        config = {
            "route": {"receiver": "pager", **route},
            "receivers": [{"name": "pager", "webhook_configs": [hook]}],
        }
        names = ["prometheus-alertmanager", "alertmanager"]
        try:
            with _running(
                folder, names, config, ["--storage.path=.", "--cluster.listen-address="]
            ) as http:
                yield post
        finally:
            pager.shutdown()


@contextmanager
def _running(
    folder: Path, names: list[str], config: object, flags: list[str]
) -> Iterator[httpx.Client]:
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        raise ValueError(f"this benchmark needs {names[-1]} on PATH")
    folder.mkdir(parents=True)
    (folder / "config.yml").write_text(yaml.safe_dump(config))
    with socket.create_server(("127.0.0.1", 0)) as spare:
        address = f"127.0.0.1:{spare.getsockname()[1]}"
    command = [program, "--config.file=config.yml", "--log.level=error", *flags]
    with (
        subprocess.Popen([*command, f"--web.listen-address={address}"], cwd=folder) as process,
        httpx.Client(base_url=f"http://{address}", timeout=600, trust_env=False) as http,
    ):

        def is_ready() -> bool:
            if process.poll() is not None:
                raise ChildProcessError(f"{names[-1]} stopped with status {process.returncode}")
            with suppress(httpx.TransportError):
                return http.get("/-/ready").is_success
            return False

        try:
            _wait(is_ready, f"{names[-1]} did not start")
            yield http
        finally:
            process.kill()


def _wait(condition: Callable[[], bool], failure: str) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise ChildProcessError(failure)
        time.sleep(0.02)


def _encoded(series: Series) -> bytes:
    samples = np.zeros(len(series.values), _SAMPLE)
    samples["head"], samples["tag"] = b"\x12\x10\x09", b"\x10"
    samples["value"] = np.where(np.isnan(series.values), STALE_MARKER, series.values.view("u8"))
    milliseconds = np.rint(1000 * (START + 60 * series.minutes)).astype(np.int64)
    samples["time"] = milliseconds[:, None] >> 7 * np.arange(6) & 0x7F | 0x80 * (np.arange(6) < 5)
    pairs = (nested(1, name) + nested(2, text) for name, text in sorted(series.labels.items()))
    return nested(1, b"".join(nested(1, pair) for pair in pairs) + samples.tobytes())
