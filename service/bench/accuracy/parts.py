"""The HTM's score and recall's, each with no other part of the detector. Every point is learned."""

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.engine import Batch, Engine
from colonnade.kernels.jit import jit, plain_array
from colonnade.service.bench.accuracy.measures import Floats
from colonnade.service.detect.htm import novelty
from colonnade.service.detect.htm.encoder import ENCODER, encode_number
from colonnade.service.detect.recall import score as shape
from colonnade.service.detect.recall.memory import FOUND, RECALL
from colonnade.service.detect.recall.search import search
from colonnade.service.detect.records import Record


def encode_series(values: Floats, seed: int, inputs: NDArray[np.uint32]) -> None:
    """A new stream's finite values, into rows of zeros."""
    _encode(np.zeros(1, ENCODER), seed, plain_array(values), inputs)


def htm_alone(values: Floats, engine: Engine, seed: int) -> Floats:
    """It uses the engine's first slot."""
    rows = len(values)
    inputs, scores = np.zeros((rows, engine.shape.input_words), np.uint32), np.empty(rows)
    encode_series(values, seed, inputs)
    engine.clear(0, seed)
    batch = Batch(np.zeros(1, np.int32), np.array([0, rows]), inputs, np.ones(rows, np.bool_))
    _novelty(np.zeros(1, novelty.NOVELTY), engine.run(batch).raw_score, scores)
    return scores


def recall_alone(values: Floats) -> Floats:
    memory, found, state = (np.zeros(1, kind) for kind in (RECALL, FOUND, shape.SHAPE_SCORE))
    scores = np.empty(len(values))
    _recall(memory, found, state, plain_array(values), scores)
    return scores


@jit
def _encode(encoder: Record, seed: int, values: Floats, inputs: NDArray[np.uint32]) -> None:
    for row in range(len(values)):
        encode_number(encoder[0], seed, values[row], True, inputs[row])


@jit
def _novelty(state: Record, raw_score: Floats, scores: Floats) -> None:
    for row in range(len(scores)):
        scores[row] = novelty.measure(state[0], raw_score[row])
        novelty.learn(state[0])


@jit
def _recall(memory: Record, found: Record, state: Record, values: Floats, scores: Floats) -> None:
    for row in range(len(values)):
        search(memory[0], values[row], row > 0, found[0])
        scores[row] = shape.measure(state[0], found[0])
        shape.learn(state[0])
