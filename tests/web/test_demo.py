"""The streams of `serve --demo`."""

import time
from urllib.parse import quote

import numpy as np
import pytest

from colonnade.service.web.demo import BAD_POD, DAY, DISK, FAULT, STREAMS, WEEKLY, demo_points
from support.server import eventually, serving

NOW = 1_767_225_600


@pytest.mark.parametrize("stream", STREAMS)
def test_a_restart_carries_on_with_the_same_values(stream):
    whole = demo_points(stream, NOW - 7200, NOW, NOW)
    parts = [demo_points(stream, NOW - a, NOW - b, NOW) for a, b in ((7200, 301), (301, 0))]
    for name in ("timestamps", "values"):
        joined = np.concatenate([getattr(part, name) for part in parts])
        np.testing.assert_array_equal(joined, getattr(whole, name))


def test_the_demo_has_a_grouped_incident_a_bad_pod_a_weekly_rhythm_and_fresh_points(tmp_path, skip):
    skip(NOW - time.time())  # The demo's values depend on the time.
    with serving(tmp_path, demo=True) as http:

        def streams():
            return http.get("/v1/streams").json()["streams"]

        def points():
            return sum(stream["points_seen"] for stream in streams())

        eventually(lambda: sum(s["points_seen"] > 0 for s in streams()) == len(STREAMS))
        assert any(stream["last_alert"] for stream in streams())
        assert any(stream["warm_up"] < 1 for stream in streams())
        groups = http.get("/v1/incident-groups?status=open").json()["groups"]
        (shop,) = (group for group in groups if group["labels"] == {"job": "shop"})
        suspects = [suspect["stream"] for suspect in shop["suspects"]]
        assert (suspects[0], set(suspects)) == (next(iter(FAULT)), set(FAULT))

        (pod,) = eventually(
            lambda: http.get("/v1/incidents", params={"stream": BAD_POD}).json()["incidents"]
        )
        assert (pod["kind"], pod["status"], pod["event"]["text"]) == ("peer", "open", "deploy 4.2")
        full = http.get("/dashboard/limit", params={"stream": DISK, "limit": 90}).json()
        assert (full["reachesAt"] - NOW) / DAY == pytest.approx(14, abs=2)

        ahead = http.get(f"/v1/streams/{quote(WEEKLY, safe='')}/forecast?horizon=7d").json()
        peaks = np.zeros(7)
        for point in ahead["points"]:
            when = np.datetime64(point["timestamp"].rstrip("Z"), "s").astype(int)
            np.maximum.at(peaks, (when // DAY + 3) % 7, point["expected"])
        assert peaks[5:].max() < peaks[:5].min() / 2

        before = points()
        eventually(lambda: points() > before)
