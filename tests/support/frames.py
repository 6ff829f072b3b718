"""The kinds of data frame, each made from an Arrow table."""

import numpy as np
import pandas as pd
import polars as pl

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
