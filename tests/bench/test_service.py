"""The service benchmark drives a real server to the end of each case."""

import json
import shlex
import shutil

import pytest
from typer.testing import CliRunner

from colonnade.service.bench.service import cases, rates
from colonnade.service.bench.service.figures import Run
from colonnade.service.bench.service.server import PROGRAM
from colonnade.service.cli.main import app

NEEDS_VICTORIA = pytest.mark.skipif(not shutil.which("victoria-metrics"), reason="not installed")


@pytest.mark.parametrize(
    ("case", "unit"),
    [
        ("bulk", "points/s"),
        pytest.param("share", "%", marks=pytest.mark.long),
        pytest.param("fleet", "ms", marks=pytest.mark.long),
        pytest.param("live", "kB", marks=pytest.mark.long),
        pytest.param("written", "kB", marks=pytest.mark.long),
        pytest.param("steady", "µs/point", marks=pytest.mark.long),
        pytest.param("victoria-metrics", "samples/s", marks=[NEEDS_VICTORIA, pytest.mark.long]),
    ],
)
def test_a_small_run_reports_its_figures(tmp_path, case, unit):
    flags = ["--device", "cpu", "--streams", "8", "--age", "200", "--folder", str(tmp_path)]
    command = ["bench", "service", "--json", "--case", case, *flags]
    lines = CliRunner().invoke(app, command, catch_exceptions=False).stdout.splitlines()
    assert any(row["unit"] == unit and row["value"] > 0 for row in map(json.loads, lines))
    assert not list(tmp_path.iterdir())


@pytest.mark.long
def test_a_restore_from_snapshots_replays_nothing(tmp_path):
    run = Run(tmp_path, "cpu", 8, 200)
    figures = {name: value for name, value, _ in cases.CASES["snapshots"](run)}
    assert figures["  replayed"] == 0 and figures["  a snapshot"] > 0


@pytest.mark.long
def test_ratios_come_from_one_measurement_and_a_failed_case_stops_no_other(tmp_path, monkeypatch):
    def fail(_):
        raise ChildProcessError("the server did not start")

    monkeypatch.setitem(cases.CASES, "shards", fail)
    monkeypatch.setattr(rates, "_CONNECTIONS", (1, 2))
    command = ["bench", "service", "--json", "--device=cpu", "--streams=8", f"--folder={tmp_path}"]
    command += [
        "--case=rates",
        "--case=shards",
        "--case=baseline",
        "--baseline",
        shlex.join(PROGRAM),
    ]
    result = CliRunner().invoke(app, command)
    assert result.exit_code and "shards failed: the server did not start" in result.stderr
    found = [(row["name"], row["value"]) for row in map(json.loads, result.stdout.splitlines())]
    ours, theirs = (value for name, value in found if name.endswith(", bulk"))
    assert dict(found)["bulk, likewise"] == pytest.approx(ours / theirs)


def test_a_baseline_that_is_not_installed_is_refused_at_once():
    result = CliRunner().invoke(app, ["bench", "service", "--baseline", "/nowhere/colonnade"])
    assert result.exit_code and "no program '/nowhere/colonnade'" in result.stderr


def test_an_age_that_would_reach_into_the_future_is_refused():
    result = CliRunner().invoke(app, ["bench", "service", "--case", "steady", "--age", "3000000"])
    assert result.exit_code == 2
    assert "2500000" in result.output
