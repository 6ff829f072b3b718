"""VUS-PR, and `bench accuracy` on TSB-AD's files."""

import json

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet
from typer.testing import CliRunner

from colonnade.service.bench.accuracy import tsb
from colonnade.service.bench.accuracy.corpora import runs
from colonnade.service.bench.accuracy.vus import vus_pr, window_of
from colonnade.service.cli.main import app

NAMES = [f"00{n}_UCR_id_{n}_Sensor_tr_500_1st_1500" for n in (1, 2, 3)]


def odd_beat():
    values, labels = np.sin(np.arange(2000) * np.pi / 20), np.zeros(2000, int)
    values[1500:1560], labels[1500:1560] = np.sin(np.arange(60) * np.pi / 4), 1
    return values + np.random.default_rng(0).normal(0, 0.05, 2000), labels


def bench(data, *flags):
    flags = ["--seeds=1", "--device=cpu", "--json", *flags]
    return CliRunner().invoke(app, ["bench", "accuracy", str(data), *flags])


@pytest.fixture
def repository(tmp_path):
    """As TSB-AD's is laid out. Its list has two of the three files."""
    rows = "Data,Label\n" + "".join(map("{},{}\n".format, *odd_beat()))
    published = "file,Weak,Strong,ts_len\n" + "".join(f"{n}.csv,0.1,0.3,2000\n" for n in NAMES[:2])
    for name, text in {
        **{f"Datasets/TSB-AD-U/{name}.csv": rows for name in NAMES},
        "Datasets/File_List/TSB-AD-U-Eva.csv": f"file_name\n{NAMES[0]}.csv\n{NAMES[1]}.csv\n",
        tsb.OWN_PUBLISHED: published,
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path


@pytest.mark.parametrize(("window", "figure"), [(0, 0.117189), (7, 0.281808), (40, 0.539236)])
def test_vus_pr_with_ties_and_with_events_close_together_or_at_the_ends(window, figure):
    """The figures are from another scorer, which gives TSB-AD's published ones."""
    labels = np.isin(np.arange(200), [0, 1, 50, 51, 52, 57, 60, 120, 199])
    scores = np.sin(np.arange(200) ** 2).round(1) + np.roll(labels, 2)
    assert vus_pr(scores, runs(labels), window) == pytest.approx(figure, abs=1e-6)


@pytest.mark.parametrize(("period", "window"), [(40, 40), (303, 303), (350, 125), (5, 125)])
def test_the_window_is_the_period_if_that_is_a_likely_one(period, window):
    assert window_of(np.sin(np.arange(20_000) * 2 * np.pi / period)) == window
    assert window_of(np.ones(period)) == 125


def test_the_listed_files_are_ranked_beside_the_published_figures(repository):
    result = bench(repository, "--compare=ablations", "--compare=z-score")
    assert result.exit_code == 0, result.output
    rows = {row["detector"]: row for row in json.loads(result.stdout)["tsb"]}
    assert {row["files"] for row in rows.values()} == {2}
    assert list(rows)[-2:] == ["Strong, published", "Weak, published"]
    assert rows["Strong, published"]["vus_pr"] == 0.3
    assert (
        len({rows[f"Colonnade{less}"]["vus_pr"] for less in ("", ", no HTM", ", no recall")}) == 3
    )
    for part in ("the HTM alone", "recall alone"):
        assert rows[part]["vus_pr"] > rows["z-score"]["vus_pr"] + 0.2


def test_each_of_its_folders_is_understood(repository):
    own = repository / "Datasets" / "TSB-AD-U"
    assert [tsb.find_folder(place) for place in (repository, own.parent, own)] == [own] * 3
    assert [(s.name, s.window, s.events) for s in tsb.read_tsb(own)] == [
        (name, 40, [range(1500, 1560)]) for name in NAMES[:2]
    ]


def test_figures_for_other_files_are_left_out(repository):
    (repository / "Datasets/File_List/TSB-AD-U-Eva.csv").unlink()
    result = bench(repository)
    assert [row["files"] for row in json.loads(result.stdout)["tsb"]] == [3]
    assert "lacks some of these files" in " ".join(result.stderr.split())


def test_a_parquet_file_may_state_its_window(tmp_path):
    table = pa.table(dict(zip(("value", "label"), odd_beat(), strict=True)))
    parquet.write_table(table, tmp_path / f"{NAMES[0]}_window_9.parquet")
    assert [(s.name, s.window) for s in tsb.read_tsb(tmp_path)] == [(NAMES[0], 9)]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (None, "lacks 1 of the 2 files"),
        ("", "Empty CSV"),
        ("a,b,Label\n1,2,1\n", "a column of values and then Label"),
        ("Data,Label\nhigh,1\n", "high"),
        ("Data,Label\n1,0\n", "no labelled anomaly"),
    ],
)
def test_a_bad_file_is_named(repository, text, problem):
    path = repository / f"Datasets/TSB-AD-U/{NAMES[1]}.csv"
    path.unlink() if text is None else path.write_text(text)
    with pytest.raises(ValueError, match=problem) as caught:
        tsb.read_tsb(path.parent)
    assert NAMES[1] in str(caught.value)
