"""`colonnade score`, from its arguments to its output."""

import csv
import io
import os
import pty
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import colonnade
from colonnade.service.cli.main import app
from colonnade.service.cli.startup import announce_compiling
from colonnade.service.files import ordering, scoring
from colonnade.service.files.read_options import ReadOptions
from colonnade.service.files.source import Source
from support.tables import spiky

TIMES, VALUES = spiky()
RESULTS = ["anomaly_score", "raw_score", "is_anomaly", "status", "lower", "upper", "ongoing"]


def write(path, values=VALUES, header="timestamp,value"):
    path.write_text(
        header + "\n" + "".join(f"{t},{v}\n" for t, v in zip(TIMES, values, strict=True))
    )
    return path


def score(*arguments, stdin=None):
    return CliRunner().invoke(app, ["score", "--device", "cpu", *map(str, arguments)], input=stdin)


def columns(result):
    assert result.exit_code == 0, result.stderr
    names, *rows = csv.reader(io.StringIO(result.stdout, newline=""))
    return dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))


def detected(values, **settings):
    return colonnade.Detector(device="cpu", **settings).score(values, TIMES).anomaly_score.tolist()


def numbers(cells):
    return [float(cell) for cell in cells]


@pytest.fixture
def file(tmp_path):
    return write(tmp_path / "metric.csv")


def test_the_scores_are_the_detectors(file):
    result = score(file)
    found = columns(result)
    assert list(found) == ["timestamp", "value", *RESULTS]
    assert found["timestamp"][1] == "2026-01-01T00:05:00Z"
    assert numbers(found["value"]) == VALUES.tolist()
    assert numbers(found["anomaly_score"]) == detected(VALUES)
    assert found["is_anomaly"][800] == "true"
    assert "time from 'timestamp'; values from 'value'" in result.stderr
    assert "in 900 rows of 1 stream" in result.stderr


def test_stdin_and_its_own_output_give_the_same(file):
    first = score(file).stdout
    assert score(stdin=file.read_bytes()).stdout == score("-", stdin=first).stdout == first


def test_settings_reach_the_detector(file):
    found = columns(score(file, "--seed", 3, "--set", "known_range=0,100"))
    assert numbers(found["anomaly_score"]) == detected(VALUES, seed=3, known_range=(0, 100))


def test_flags_set_the_least_that_alerts(file):
    assert columns(score(file, "--sensitivity", 0.7))["is_anomaly"][800] == "true"
    for flag in ("--min-change", 1000), ("--min-change", "5000%"), ("--min-duration", "1d"):
        assert "true" not in columns(score(file, *flag))["is_anomaly"]


def test_the_band_and_ongoing_are_written(file):
    found = columns(score(file))
    assert float(found["lower"][800]) < float(found["upper"][800]) < VALUES[800]
    assert found["ongoing"][799:801] == ["false", "true"]


def test_a_field_is_found_in_any_case(tmp_path):
    found = columns(score(write(tmp_path / "cpu.csv", header="time,CPU"), "--set", "fields=cpu"))
    assert numbers(found["anomaly_score"]) == detected(VALUES, fields=["cpu"])


def test_an_encoders_fields_are_found_in_any_case(tmp_path):
    pairs = [f"{value},{-value}" for value in VALUES]
    lower = write(tmp_path / "lower.csv", pairs, "time,a,b")
    upper = write(tmp_path / "upper.csv", pairs, "time,A,B")
    encoder = tmp_path / "encoder"
    fit = ["encoder", "fit", str(lower), "-o", str(encoder), "--steps", "5", "--device", "cpu"]
    assert CliRunner().invoke(app, fit).exit_code == 0
    first, second = (columns(score(path, "--encoder", encoder)) for path in (lower, upper))
    assert first["raw_score"] == second["raw_score"]


def test_many_files_score_as_each_would_alone(tmp_path, monkeypatch):
    # Fewer slots than streams, and batches that end in the middle of a stream.
    monkeypatch.setattr(scoring, "core_count", lambda: 1)
    monkeypatch.setattr(scoring, "_BATCH_CELLS", 3100)
    monkeypatch.setattr(ordering, "RUN_CELLS", 250)
    series = [np.roll(VALUES, 7 * shift) for shift in range(6)]
    paths = [write(tmp_path / f"{n}.csv", each, f"time,m{n}") for n, each in enumerate(series)]
    found = columns(score(*paths))
    assert found["stream"][::900] == list(map(str, paths))
    assert numbers(found["anomaly_score"]) == [s for each in series for s in detected(each)]


def test_explain_names_the_reason_and_the_field(tmp_path):
    pairs = [f"{calm},{value}" for calm, value in zip(spiky(at=900)[1], VALUES, strict=True)]
    found = columns(score(write(tmp_path / "two.csv", pairs, "time,calm,jumpy"), "--explain"))
    assert found["reason"][800]
    assert found["top_field"][800] == "jumpy"
    assert 30 < float(found["expected"][800]) < 70


def test_every_row_comes_out():
    result = score(stdin="time,v\n2026-01-01,1\n2026-01-01,2\n,3\n2026-01-02,\n2026-01-03,inf\n")
    found = columns(result)
    assert found["status"] == ["warming_up"] * 2 + ["missing"] * 3
    assert found["anomaly_score"][2:] == [""] * 3
    assert "ended within the warm-up" in result.stderr


def test_text_cannot_act_as_a_formula():
    rows = 'stream,time,=A1,@b,state\n"=1+1",2026-01-01,-1,2,+x\n"-a,""b",2026-01-01,1,2,ok\n'
    found = columns(score("--set", "categories=state", stdin=rows))
    assert found["stream"] == ["'=1+1", "'-a,\"b"]
    assert (found["'=A1"], found["'@b"], found["state"]) == (["-1", "1"], ["2", "2"], ["'+x", "ok"])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["absent.csv"], "absent.csv: No such file"),
        (["--set", "sensitivty=low"], "did you mean 'sensitivity'"),
        (["--value-column", "\x1b[2J"], "no column '\\x1b[2J'"),
        (["--set", "fields=cpu", "--value-column", "value"], "leaves out the column 'value'"),
        (["--report", "no/folder/out.html"], "a folder that exists"),
    ],
)
def test_a_mistake_is_one_line_and_no_output(file, arguments, words):
    result = score(file, *arguments)
    assert (result.exit_code, result.stdout) == (1, "")
    assert words in result.stderr.splitlines()[-1]


def test_a_report_never_overwrites_data(file, tmp_path):
    before = file.read_bytes()
    assert score(file, "--report", file).exit_code == 1
    assert score("--report", file, write(tmp_path / "other.csv")).exit_code == 1
    assert file.read_bytes() == before


def test_on_a_terminal_a_report_shows_a_bar_and_no_rows(file, tmp_path):
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "colonnade", "score", file, "--device", "cpu"]
    with subprocess.Popen(
        [*command, "--report", tmp_path / "out.html"],
        stdout=terminal,
        stderr=terminal,
        env=os.environ | {"TERM": "xterm"},
    ) as process:
        os.close(terminal)
        shown = b""
        with open(screen, "rb", buffering=0) as reader, pytest.raises(OSError):
            while part := reader.read(4096):  # Linux ends a terminal with an error.
                shown += part
    assert process.returncode == 0
    assert b"Scoring" in shown
    assert b"wrote" in shown
    assert b"warming_up" not in shown


def test_a_compile_is_announced_once(capsys):
    import numba

    with announce_compiling():
        assert [numba.njit(lambda x: x + 1)(x) for x in (1, 1.5)] == [2, 2.5]
    assert capsys.readouterr().err.count("compiling") == 1


def test_help_loads_nothing_heavy():
    program = "import sys, colonnade.service.cli.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"numpy", "numba", "pyarrow", "pydantic", "fastapi"} & set(loaded)


def test_every_public_data_file_is_read_whole():
    if not (folder := os.environ.get("COLONNADE_DATA")) or not Path(folder).is_dir():
        pytest.skip("set COLONNADE_DATA to the labelled data")
    paths = sorted([*Path(folder).rglob("*.csv"), *Path(folder).rglob("*.csv.gz")])
    paths = [path for path in paths if path.parent != Path(folder)]  # Published figures lie there.
    assert paths
    for path in paths:
        with Source(path, ReadOptions()) as source, source.text() as text:
            found = ordering.InputFile(path.name, source, ReadOptions())
            assert found.rows == sum(bool(line.strip()) for line in text) - 1, path
        assert len(found.streams) == 1, path
        assert len(found.fields) == (19 if "asd" in path.parts else 1), path


def test_one_high_month_in_three_years_of_sales_alerts():
    months = np.arange(36)
    sales = 20_000 + 200 * months + np.random.default_rng(0).normal(0, 500, 36)
    sales[18] *= 4
    rows = "".join(f"{2023 + m // 12}-{m % 12 + 1:02},{sales[m]:.0f}\n" for m in months)
    found = columns(score(stdin=f"month,sales\n{rows}"))
    alerts = [
        t for t, a in zip(found["timestamp"], found["is_anomaly"], strict=True) if a == "true"
    ]
    assert alerts == ["2024-07-01T00:00:00Z"]


def test_one_high_day_is_a_spike():
    values = np.random.default_rng(0).normal(50, 1, 300)
    values[250] = 80
    rows = "".join(f"{np.datetime64('2026-03-02') + day},{v}\n" for day, v in enumerate(values))
    found = columns(score("--explain", stdin=f"timestamp,v\n{rows}"))
    alerts = [day for day, alert in enumerate(found["is_anomaly"]) if alert == "true"]
    assert (alerts, found["reason"][250]) == ([250], "spike")
