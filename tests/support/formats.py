"""Runs a format fixture, for the script that makes one and the test that opens it."""

import json
from base64 import b64decode
from contextlib import contextmanager
from functools import partial
from unittest.mock import patch

import httpx
import numpy as np

from colonnade.service.types import clock
from support.server import serving

NOW = 1_767_225_600  # The clock stands here, so that nothing ages or expires.
RESULTS = ("anomaly_score", "raw_score", "is_anomaly", "status", "reason", "expected")
# Steps × streams × bits, for a region.
CYCLE = np.arange(512) // 24 == (np.arange(40)[:, None] % [3, 5])[..., None]


@contextmanager
def serving_then(folder, device="cpu", webhook_status=200):
    """Serves `folder`/data. A stand-in takes the webhook's requests, and `http.told` has them."""
    told = []

    def answer(request):
        if webhook_status == 200:
            told.extend(json.loads(request.content)["incidents"])
        return httpx.Response(webhook_status)

    client = partial(httpx.AsyncClient, transport=httpx.MockTransport(answer), trust_env=False)
    with (
        patch.object(clock, "now", lambda: NOW * clock.SECOND),
        patch.object(httpx, "AsyncClient", client),
        serving(folder, rules=folder / "rules.yaml", device=device, max_streams=8) as http,
    ):
        http.told = told
        yield http


def send(http, request):
    """`request` holds httpx's arguments, with any bytes as `base64`."""
    arguments = dict(request)
    if "base64" in arguments:
        arguments["content"] = b64decode(arguments.pop("base64"))
    reply = http.request(**arguments).raise_for_status()
    return reply.json() if reply.content else None


def score(detector, values, timestamps):
    result = detector.score(values, np.array(timestamps))
    columns = {name: getattr(result, name).tolist() for name in RESULTS}
    return {name: [x if x == x else None for x in column] for name, column in columns.items()}


def continue_archives(detectors, region, table, timestamps):
    result = detectors.score(np.array(table), np.array(timestamps))
    cells = region.run(CYCLE[:6]).active_cells
    return {
        **{name: getattr(result, name).tolist() for name in ("anomaly_score", "lower", "upper")},
        "active_cells": np.flatnonzero(cells).tolist(),
    }


def cut_to(found, recorded):
    """`found` without the keys that later releases have added."""
    if isinstance(found, dict) and isinstance(recorded, dict):
        return {key: cut_to(found[key], recorded[key]) for key in found if key in recorded}
    if isinstance(found, list) and isinstance(recorded, list) and len(found) == len(recorded):
        return list(map(cut_to, found, recorded))
    return found
