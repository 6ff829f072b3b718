"""A power cut loses no acknowledged point, and leaves a folder that starts.

Every other cut drops all that was not synced. The rest keep some of it, sector by sector.
COLONNADE_POWER_CUTS=500 runs the long version.
"""

import asyncio
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.power_cuts import SIGNALS
from support.stores import opened, points_of, write
from support.streams import detected

CUTS = int(os.environ.get("COLONNADE_POWER_CUTS", 8))
CUTS_A_RUN = 20
TESTS = Path(__file__).parents[1]


async def check(image, older_streams):
    acknowledged = json.loads((image / "acknowledged.json").read_text())
    async with opened(image / "data") as core:
        assert core.registry.find(older_streams).all()
        for stream, (times, values) in SIGNALS.items():
            (handle,) = core.registry.find([stream])
            stored = points_of(await core.history(stream)) if handle else []
            assert len(stored) >= acknowledged[stream]
            rows = slice(len(stored), stop := len(stored) + 3)
            stored += await write(core, stream, times[rows], values[rows])
            assert [point[1] for point in stored] == values[:stop].tolist()
            expected = detected(times[:stop], values[:stop])
            assert [point[2:] for point in stored] == [scores[:2] for scores in expected]
        assert not len(core.damaged()) and not (image / "data/unclaimed").exists()


@pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and a C compiler"
)
@pytest.mark.timeout(240 + 10 * CUTS)
def test_a_power_cut_loses_no_acknowledged_point(tmp_path, caplog):
    """Runs start in turn from nothing, from the last cut, and from each older release's folder."""
    source, hook = TESTS / "support/sync_hook.c", tmp_path / "sync_hook.so"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", hook], check=True)
    environment = os.environ | {"LD_PRELOAD": str(hook), "PYTHONPATH": str(TESTS)}
    for run, first in enumerate(range(0, CUTS, CUTS_A_RUN)):
        folder, count = tmp_path / str(run), min(CUTS_A_RUN, CUTS - first)
        folder.mkdir(exist_ok=True)
        if is_upgrade := run % 4 >= 2:
            shutil.copytree(TESTS / f"formats/fixtures/{run % 4 - 1}/data", folder / "disk/data")
        command = [sys.executable, "-m", "support.power_cuts", folder, str(run), str(count)]
        subprocess.run(command, env=environment, check=True)
        if run % 4 == 0:
            shutil.copytree(folder / str(count - 1), tmp_path / str(run + 1) / "disk")
        for cut in range(count):
            asyncio.run(check(folder / str(cut), ["cpu"] * is_upgrade))
        shutil.rmtree(folder)
    assert "-check is damaged" not in caplog.text
