"""What a release stored, every later one opens and continues with the same bits.

If this fails, the change breaks users' data. Mend the code, and leave the fixtures as they are.
"""

import json
import lzma
import shutil
from pathlib import Path

import pytest

from colonnade import Detector, DetectorSet, Region
from support.fleet import colonnade, stream_ids
from support.formats import continue_archives, score, send, serving_then
from support.server import eventually, serving

FIXTURES = sorted((Path(__file__).parent / "fixtures").iterdir())
pytestmark = pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.name)
on_each_device = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
)


def cut_to(found, recorded):
    """`found` without the keys that later releases have added."""
    if isinstance(found, dict) and isinstance(recorded, dict):
        return {key: cut_to(found[key], recorded[key]) for key in found if key in recorded}
    if isinstance(found, list) and isinstance(recorded, list) and len(found) == len(recorded):
        return list(map(cut_to, found, recorded))
    return found


def unworded(reply):
    """A summary is worded anew each time that it is read, and a cursor is opaque."""
    (reply or {}).pop("next_cursor", None)
    for incident in (reply or {}).get("incidents", ()):
        del incident["summary"]
    return reply


def assert_replies(http, exchanges):
    for exchange in exchanges:
        recorded = unworded(exchange["reply"])
        assert cut_to(send(http, exchange["request"]), recorded) == recorded


def assert_continues(http, fixture):
    recorded = json.loads((fixture / "service.json").read_text())
    assert_replies(http, recorded["exchanges"])
    eventually(lambda: len(http.told) >= len(recorded["told"]))
    assert cut_to(http.told, recorded["told"]) == recorded["told"]


@on_each_device
def test_a_data_folder_continues_identically(fixture, device, tmp_path):
    with serving_then(shutil.copytree(fixture, tmp_path / "copy"), device) as http:
        assert_continues(http, fixture)


@on_each_device
@pytest.mark.parametrize("name", ["metric", "encoded"])
def test_a_saved_detector_continues_identically(fixture, device, name):
    recorded = json.loads((fixture / f"{name}.json").read_text())
    detector = Detector.load(fixture / f"{name}.safetensors", device=device)
    assert score(detector, **recorded["given"]) == recorded["results"]


def test_a_saved_set_and_region_continue_identically(fixture):
    if fixture.name == "1":
        pytest.skip("format 1 had neither")
    recorded = json.loads((fixture / "archives.json").read_text())
    saved = (
        DetectorSet.load(fixture / "set.zip", device="cpu"),
        Region.load(fixture / "region.zip", "cpu"),
    )
    assert continue_archives(*saved, **recorded["given"]) == recorded["results"]


def test_a_backup_restores(fixture, tmp_path):
    backup = fixture / "empty-backup.tar.xz"
    assert colonnade("restore", backup, "--data-dir", tmp_path / "data").exit_code == 0
    with serving(tmp_path) as http:
        assert stream_ids(http) == []


def test_a_backup_of_streams_is_whole_and_continues_identically(fixture, tmp_path):
    backup = fixture / "backup.tar.xz"
    assert colonnade("restore", backup, "--data-dir", tmp_path / "data").exit_code == 0
    shutil.copy(fixture / "rules.yaml", tmp_path)
    with serving_then(tmp_path) as http:
        assert_replies(http, json.loads(lzma.decompress((fixture / "backup.json.xz").read_bytes())))
        assert_continues(http, fixture)
