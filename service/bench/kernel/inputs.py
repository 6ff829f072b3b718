"""The benchmarks' load: the first 4,032 points of each NAB file that is so long."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.engine import Batch
from colonnade.kernels.shape import ModelShape
from colonnade.service.bench.accuracy.corpora import read_nab
from colonnade.service.bench.accuracy.parts import encode_series
from colonnade.service.types.points import Points

STEPS = 4032


def nab_points(data_dir: Path) -> Points:
    """A stream for each file, in slots from 0."""
    corpus = [series for series in read_nab(data_dir / "nab") if len(series.values) >= STEPS]
    if not corpus:
        raise ValueError(f"{data_dir / 'nab'} holds no file of {STEPS} points or more")
    timestamps = np.stack([series.timestamps[:STEPS] for series in corpus])
    values = np.stack([series.values[:STEPS] for series in corpus])
    return Points(*even_streams(*values.shape), timestamps.ravel(), values.ravel())


def nab_inputs(data_dir: Path, shape: ModelShape) -> NDArray[np.uint32]:
    """Files × steps × input words, as `encode` gives them."""
    return encode(nab_points(data_dir), shape)


def encode(points: Points, shape: ModelShape) -> NDArray[np.uint32]:
    """What a detector at its defaults gives its model."""
    values = points.values.reshape(len(points.slots), -1)
    inputs = np.zeros((*values.shape, shape.input_words), np.uint32)
    for own, bits in zip(values, inputs, strict=True):
        encode_series(own, 0, bits)
    return inputs


def repeated_batch(inputs: NDArray[np.uint32], streams: int) -> Batch:
    """Stream `s` takes file `s` modulo the number of files, with learning on."""
    rows = inputs[np.arange(streams) % len(inputs)].reshape(-1, inputs.shape[2])
    return Batch(*even_streams(streams, inputs.shape[1]), rows, np.ones(len(rows), np.bool_))


def even_streams(streams: int, steps: int) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
    return np.arange(streams, dtype=np.int32), np.arange(streams + 1, dtype=np.int64) * steps
