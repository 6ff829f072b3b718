"""The kernel benchmark reports each case that it is asked for."""

import json
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from typer.testing import CliRunner

from colonnade.kernels.devices import open_engine
from colonnade.kernels.shape import ModelShape
from colonnade.service.bench.kernel.figures import Figure, draw_scaling
from colonnade.service.bench.kernel.traffic import bytes_per_step
from colonnade.service.cli.main import app
from support.models import pack
from support.nab import write_generated_nab


@pytest.fixture
def bench(tmp_path):
    write_generated_nab(tmp_path)
    return lambda *flags: CliRunner().invoke(app, ["bench", "kernel", str(tmp_path), *flags])


def test_without_a_gpu_it_measures_the_cpu(bench, monkeypatch):
    monkeypatch.setitem(sys.modules, "stumpy", None)  # It compiles for half a minute in every run.
    rows = json.loads(bench("--device", "cpu", "--json").stdout)["rows"]
    assert {row["case"] for row in rows} == {"core", "cores", "recall-core"}
    assert all(row["steps_per_second"] > 0 for row in rows)
    assert "engine, on one core" in bench("--device", "cpu", "--only", "core").stdout


def test_what_cannot_be_measured_is_refused_at_once(bench):
    assert "the case live needs a GPU" in bench("--device", "cpu", "--only", "live").stderr
    assert "--chart needs a .svg or .png" in bench("--chart", "chart.txt").stderr


@pytest.mark.gpu
def test_the_gpu_cases(bench):
    cases = ["many", "lone", "live", "aged", "host", "resident", "loads", "scaling", "recall"]
    report = bench("--json", "--most-streams", "5", *(f"--only={case}" for case in cases))
    rows = json.loads(report.stdout)["rows"]
    assert list(dict.fromkeys(row["case"] for row in rows)) == cases
    assert {row["streams"] for row in rows} == {1, 4, 5}


def test_traffic_counts_the_segments_of_active_columns():
    """On a constant input, each of 40 columns has one segment from the second step on."""
    shape = ModelShape(cells_per_column=1)
    inputs = pack([np.arange(24)] * 1600, shape)[None]
    moved = bytes_per_step(open_engine(shape, "cpu", 1), inputs)
    assert moved == pytest.approx(40 * (65 + 64), rel=0.02)


def test_the_chart_names_the_card_and_each_rate(tmp_path):
    figures = [Figure("scaling", "new models", n, rate) for n, rate in ((1, 3e5), (4096, 4e7))]
    draw_scaling(figures, "A <card>", tmp_path / "chart.svg")
    text = "".join(ElementTree.parse(tmp_path / "chart.svg").getroot().itertext())
    assert all(label in text for label in ("A <card>", "0.3", "40.0", "4,096"))
