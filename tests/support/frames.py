"""The kinds of data frame, each made from an Arrow table."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

from colonnade.service.detect.results import ScoredPoint

KINDS = {
    "arrow": lambda table: table,
    "batch": lambda table: table.combine_chunks().to_batches()[0],
    "pandas": lambda table: table.to_pandas(),
    "pandas on arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_arrow,
    "lazy polars": lambda table: pl.from_arrow(table).lazy(),
}


def assert_same_results(actual, expected, rows=slice(None)):
    for name in ScoredPoint._fields:
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name)[rows], name)


def as_pandas(frame):
    return frame if isinstance(frame, pd.DataFrame) else frame.to_pandas()


def long_table(lengths, seed=0):
    """Shuffled streams of these lengths, each on its own clock, with a fault at its point 130."""
    rng = np.random.default_rng(seed)
    sensor = np.repeat(np.arange(len(lengths)), lengths)
    point = np.concatenate([np.arange(length) for length in lengths])
    value = rng.normal(100 * sensor - 100, 1) + 40 * (point == 130)
    columns = {
        "sensor": np.char.add("s", sensor.astype(str)),
        "timestamp": (1_770_000_000 + 7 * sensor + 300 * point).astype("M8[s]").astype("M8[us]"),
        "value": pa.array(value, mask=point % 50 == 17),
        "load": rng.normal(5, 1, len(point)),
        "state": rng.choice(np.array(["idle", "busy", None]), len(point)),
    }
    return pa.table(columns).take(rng.permutation(len(point)))
