"""Streams with a daily rhythm, as a release stores them. To add that release's fixture:

    PYTHONPATH=tests python -P tests/support/rhythms.py tests/formats/rhythms/FORMAT

It has been run under each earlier release, with that release's own `tests` on the path.
"""

import json
import lzma
import shutil
import sys
import tarfile
import tempfile
from hashlib import sha256
from pathlib import Path

import numpy as np

import colonnade
from support.fleet import incidents, path_of
from support.formats import NOW, serving_then

DAY = 48  # Points.
FAULT, SAVED, STOPPED = 17 * DAY + 24, 20 * DAY, 22 * DAY
REPEAT, WRONG = STOPPED + DAY + 24, STOPPED + 3 * DAY + 12
TIMES = NOW - 27 * 86_400 + 1800 * np.arange(WRONG + 1)


def load(seed, *faults):
    """From 50 to 150 each day. The last point has the night's value at the busiest hour."""
    level = 100 + 50 * np.sin(2 * np.pi * (TIMES % 86_400) / 86_400)
    level[WRONG] = 55
    for first in faults:
        level[first : first + 3] += 200
    return (level * np.random.default_rng(seed).normal(1, 0.02, len(TIMES))).round(1).tolist()


STREAMS = {
    "plain": load(0, FAULT),
    "unsaved": load(1),  # It has only a log.
    "counter": np.cumsum(load(2)).round(1).tolist(),
    "fields": [{"in": a, "out": b, "mode": "on"} for a, b in zip(load(3), load(4), strict=True)],
    # Format 1 had none of what sets these apart.
    "marked": load(5, FAULT, REPEAT),
    "algorithm-1": load(6),
    "paused": load(7),
    "frozen": load(8),
}
TABLE = np.array([STREAMS["plain"], STREAMS["unsaved"]]).T


def send(http, stream, first, stop):
    rows = zip(TIMES[first:stop].tolist(), STREAMS[stream][first:stop], strict=True)
    points = [{"timestamp": time, "value": value} for time, value in rows]
    reply = http.post(f"{path_of(stream)}/points", json={"points": points})
    return reply.raise_for_status().json()["results"]


def digest(http, stream, keys=None):
    """Of those keys of its stored points; by default, all that this release gives."""
    query = {"limit": 10_000, "end": int(TIMES[STOPPED])}
    found = http.get(f"{path_of(stream)}/scores", params=query).raise_for_status().json()["results"]
    keys = keys or sorted(found[0])
    text = json.dumps([[one[key] for key in keys] for one in found], sort_keys=True)
    return {"keys": keys, "points": len(found), "sha256": sha256(text.encode()).hexdigest()}


def fill(http, is_first):
    streams = list(STREAMS)[: 4 if is_first else None]
    http.put(path_of("plain"), json={"time_zone": "Asia/Tokyo", "seed": 3}).raise_for_status()
    if not is_first and colonnade.__version__ == "0.1.0":
        http.put(path_of("algorithm-1"), json={"algorithm": 1}).raise_for_status()
    for stream in streams:
        send(http, stream, 0, SAVED)
    if not is_first:
        (own,) = (one for one in incidents(http, stream="marked") if one["peak"]["value"] > 250)
        http.post(f"/v1/incidents/{own['id']}/feedback", json={"expected": True}).raise_for_status()
        http.put(path_of("frozen"), json={"learning": False}).raise_for_status()
        window = {"streams": ["paused", "frozen"], "duration": "1h", "pause_learning": True}
        http.post("/v1/maintenance", json=window).raise_for_status()
    upkeep = http.app.state.core.upkeep
    http.portal.call(upkeep.save, [stream for stream in streams if stream != "unsaved"])
    http.portal.call(upkeep.compact)
    for stream in streams:
        send(http, stream, SAVED, STOPPED)
    return streams


def make(target, scratch):
    is_first = not hasattr(colonnade, "DetectorSet")
    (scratch / "rules.yaml").write_text("{}")
    with serving_then(scratch) as http:
        streams = fill(http, is_first)
        held = {
            "history": {stream: digest(http, stream) for stream in streams},
            "settings": {one: http.get(path_of(one)).json()["settings"] for one in streams},
            "incidents": incidents(http, limit=1000),
        }
        (scratch / "backup.tar").write_bytes(http.get("/v1/backup").content)
        for stream in ("plain", "fields"):
            snapshot = http.get(f"{path_of(stream)}/snapshot").raise_for_status().content
            (scratch / f"{stream}.safetensors").write_bytes(snapshot)
    shutil.rmtree(scratch / "data/scratch")
    (scratch / "held.json").write_text(json.dumps(held))
    if not is_first:
        detectors = colonnade.DetectorSet(device="cpu")
        detectors.score(TABLE[:STOPPED], TIMES[:STOPPED])
        detectors.save(scratch / "set.zip")
    # One archive, since its parts repeat each other.
    with tarfile.open(f"{target}.tar.xz", "x:xz", preset=9 | lzma.PRESET_EXTREME) as archive:
        archive.add(scratch, ".")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        make(sys.argv[1], Path(temporary))
