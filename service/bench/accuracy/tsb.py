"""Reads TSB-AD's univariate files, and the figures that were published for them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

from colonnade.service.bench.accuracy.corpora import Series, runs
from colonnade.service.bench.accuracy.vus import window_of
from colonnade.service.detect.inputs import read_timestamps

OWN_FOLDER = "TSB-AD-U"
EVALUATION_LIST = "TSB-AD-U-Eva.csv"
PUBLISHED = "tsb-published.csv"
OWN_PUBLISHED = "benchmark_exp/benchmark_eval_results/uni_mergedTable_VUS-PR.csv"
_FIRST_FACT = "ts_len"  # In TSB-AD's table, this and later columns describe the files.


@dataclass(frozen=True, eq=False)
class TsbSeries(Series):
    window: int  # The widest margin that VUS-PR gives its events.


def find_folder(data: Path) -> Path | None:
    """`tsb/`, or TSB-AD's own folder: by itself, in `Datasets/`, or in its repository."""
    places = data / "tsb", data / OWN_FOLDER, data / "Datasets" / OWN_FOLDER
    folder = next((place for place in places if place.is_dir()), None)
    return folder or (data if any(data.glob("*_id_*_tr_*_1st_*")) else None)


def find_list(folder: Path) -> Path | None:
    """Of the 350 files that the published figures are of. TSB-AD's folder holds 870."""
    above = folder.resolve().parent
    return _first(*(place / EVALUATION_LIST for place in (folder, above, above / "File_List")))


def find_published(folder: Path) -> Path | None:
    above = folder.resolve().parent
    return _first(folder / PUBLISHED, above / PUBLISHED, above.parent / OWN_PUBLISHED)


def read_tsb(folder: Path) -> list[TsbSeries]:
    paths = [path for path in sorted(folder.iterdir()) if path.suffix in (".csv", ".parquet")]
    files = {
        _name(path.name): path for path in paths if path.name not in (EVALUATION_LIST, PUBLISHED)
    }
    if listed := find_list(folder):
        names = sorted(map(_name, _column(_table(listed), "file_name", listed).to_pylist()))
        if missing := [name for name in names if name not in files]:
            raise ValueError(
                f"{folder} lacks {len(missing)} of the {len(names)} files in {listed}, "
                f"such as {missing[0]}"
            )
        files = {name: files[name] for name in names}
    if not files:
        raise ValueError(f"{folder} holds no CSV or Parquet files; see docs/accuracy.md")
    return [_read_file(name, path) for name, path in files.items()]


def read_published(path: Path) -> dict[str, dict[str, float]]:
    """For each method, each file's VUS-PR."""
    table = _table(path)
    names, methods = list(map(_name, _column(table, "file", path).to_pylist())), {}
    for method in table.column_names:
        if method == _FIRST_FACT:
            break
        if method != "file":
            figures = zip(names, table[method].cast(pa.float64()).to_pylist(), strict=True)
            methods[method] = {name: figure for name, figure in figures if figure is not None}
    return methods


def _read_file(name: str, path: Path) -> TsbSeries:
    """Values and then labels. As in TSB-AD, a row that lacks either is left out."""
    table = _table(path).drop_null()
    if table.num_columns != 2 or table.column_names[1].lower() != "label":
        found = ", ".join(table.column_names[:5])
        raise ValueError(f"{path} must have a column of values and then Label, not {found}")
    try:
        values, labels = (column.cast(pa.float64()).to_numpy() for column in table.columns)
    except pa.ArrowException as error:
        raise ValueError(f"{path}: {error}") from None
    if not (events := runs(labels > 0)):
        raise ValueError(f"{path} has no labelled anomaly, so it has no VUS-PR")
    stated = path.stem.partition("_window_")[2]
    window = int(stated) if stated.isdecimal() else window_of(values)
    return TsbSeries(name, read_timestamps(None, len(values)), np.array(values), events, 0, window)


def _name(file: str) -> str:
    return file.removesuffix(".csv").removesuffix(".parquet").partition("_window_")[0]


def _first(*paths: Path) -> Path | None:
    return next((path for path in paths if path.is_file()), None)


def _table(path: Path) -> pa.Table:
    try:
        return parquet.read_table(path) if path.suffix == ".parquet" else csv.read_csv(path)
    except pa.ArrowException as error:
        raise ValueError(f"{path}: {error}") from None


def _column(table: pa.Table, name: str, path: Path) -> pa.ChunkedArray:
    if name not in table.column_names:
        raise ValueError(f"{path} has no column named {name}")
    return table[name].cast(pa.string())
