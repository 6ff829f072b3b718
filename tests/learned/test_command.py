import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from colonnade import Detector
from colonnade.service.cli.main import app
from colonnade.service.detect.learned.encoder import LearnedEncoder
from support.factors import factor_rows


def encoder_fit(*arguments, **options):
    return CliRunner().invoke(app, ["encoder", "fit", *map(str, arguments)], **options)


def table(rows, fields):
    values, names = factor_rows(rows, fields)
    times = pd.date_range("2026-01-01", periods=rows, freq="30min", name="timestamp")
    return pd.DataFrame(values, times, names)


def test_a_fitted_encoder_finds_fields_that_fall_out_of_step(tmp_path):
    stream, output = table(2400, 100), tmp_path / "encoder.safetensors"
    stream[:1000].to_csv(tmp_path / "history.csv")
    result = encoder_fit(tmp_path / "history.csv", "--output", output, "--device", "cpu")
    assert (result.exit_code, result.stdout) == (0, ""), result.stderr

    # Half the fields show values that are usual for them, but not beside the other half's.
    stream.iloc[2200:2212, :50] = stream.iloc[2180:2192, :50].to_numpy()
    surprise = Detector(encoder=output, device="cpu").score(stream).raw_score
    assert surprise[2200:2212].mean() > 0.12 > 10 * surprise[1800:2200].mean()


def test_files_are_matched_by_field_name_and_a_terminal_gets_a_bar(tmp_path):
    stream, output = table(400, 3) + np.array([0, 100, 200]), tmp_path / "encoder"
    stream[:200].to_csv(tmp_path / "a.csv")
    stream.iloc[200:, :0:-1].to_csv(tmp_path / "b.csv")
    files = (tmp_path / "a.csv", tmp_path / "b.csv")
    terminal = {"FORCE_COLOR": "1", "TERM": "xterm"}
    result = encoder_fit(*files, "-o", output, "--steps", 20, "--device", "cpu", env=terminal)
    assert "Training" in result.stderr
    encoder = LearnedEncoder.load(output)
    assert encoder.fields == tuple(stream.columns)
    assert encoder.centre == pytest.approx([0, 100, 200], abs=2)
    assert encoder.scale.max() < 10


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent.csv", "-o", "out"], "absent.csv"),
        (["history.csv", "-o", "history.csv"], "would overwrite"),
        (["history.csv", "-o", "absent/out"], "folder that exists"),
        (["history.csv", "-o", "out", "--value-column", "sensor_1"], "2 to 1024 fields"),
        (["history.csv", "-o", "out", "--units", "1"], "units must be"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    table(200, 3).to_csv("history.csv")
    result = encoder_fit(*arguments)
    assert result.exit_code == 1
    assert cause in result.stderr.splitlines()[-1]
    assert [path.name for path in tmp_path.iterdir()] == ["history.csv"]
