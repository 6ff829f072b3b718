"""Which batches are worth a GPU's threads, and how they are cut into chunks for them."""

from collections.abc import Callable
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.engine import Engine
from colonnade.kernels.threads import core_count
from colonnade.service.detect.device.program import DeviceProgram
from colonnade.service.detect.device.scoring import Chunk, DeviceScoring
from colonnade.service.detect.field import Field
from colonnade.service.types.points import Points, Scores

if TYPE_CHECKING:
    from colonnade.service.detect.device.card import Card

# A GPU thread is far slower than a core, so it takes many streams side by side to gain anything,
STREAMS_A_CORE = 64
LEAST_POINTS = 64  # and each needs enough points to repay the trip that its state makes.
# A server has other work for its cores, and a state's trip to its worker is longer.
WORKER_STREAMS_A_CORE, WORKER_LEAST_POINTS = 32, 128
_WORKER_POINTS = 1 << 21  # What fits in the memory that it shares with a worker.
CHUNK_POINTS = 1 << 23
_CARD_BYTES_A_POINT = 8192  # Four chunks are under way, and then take a tenth of the card at most.
# For a judge's local memory. The driver reserves it for each thread that the card can hold.
_LOCAL_BYTES = Field.dtype.itemsize + 2048
MOST_POINTS = 1 << 24  # Streams of unlike lengths go up at once, at about 200 bytes a point.


def blank_scores(shape: tuple[int, ...]) -> Scores:
    """Untouched memory, so that the threads that fill it share the cost of the first touch."""
    none = Points(np.zeros(0, np.int32), np.zeros(1, np.int64), np.zeros(0, np.int64), np.zeros(0))
    return map_scores(Scores.missing(none), lambda column: np.empty(shape, column.dtype))


def map_scores(scores: Scores, change: Callable[[NDArray[Any]], NDArray[Any]]) -> Scores:
    return Scores(**{name: change(c) for name, c in vars(scores).items() if c is not None})


def suits_table(engine: Engine, rows: int, streams: int) -> bool:
    is_local_gpu = hasattr(engine, "run_on_device")
    is_large = rows >= LEAST_POINTS and streams >= STREAMS_A_CORE * core_count()
    return is_local_gpu and is_large and _has_room(engine)


def suits_points(engine: Engine, points: Points) -> bool:
    rows, streams = len(points.values), max(len(points.slots), 1)
    if points.fields or rows > MOST_POINTS or not suits_table(engine, rows // streams, streams):
        return False
    longest = int(np.diff(points.offsets).max())
    return suits_table(engine, longest, rows // longest)


def suits_worker(engine: Engine, points: Points) -> bool:
    if not getattr(engine, "can_score", False) or points.fields:
        return False
    rows, streams = len(points.values), max(len(points.slots), 1)
    if rows > _WORKER_POINTS or rows < WORKER_LEAST_POINTS * streams:
        return False
    return rows // int(np.diff(points.offsets).max()) >= WORKER_STREAMS_A_CORE * core_count()


def table_chunks(
    engine: Engine, timestamps: NDArray[np.int64], values: NDArray[Any], out: Scores
) -> list[Chunk]:
    """Runs of whole rows, of arrays that are points × streams."""
    streams, chunks = values.shape[1], []
    points = min(CHUNK_POINTS, _card(engine).total_bytes // _CARD_BYTES_A_POINT)
    step, starts = max(points // streams, 1), np.arange(streams)
    for rows in (slice(first, first + step) for first in range(0, len(values), step)):
        counts, own = np.full(streams, len(values[rows])), map_scores(out, itemgetter(rows))
        chunks.append(Chunk(timestamps[rows], values[rows], own, starts, counts, streams))
    return chunks


def points_chunk(points: Points, out: Scores) -> Chunk:
    starts, counts = points.offsets[:-1], np.diff(points.offsets)
    return Chunk(points.timestamps, points.values, out, starts, counts, 1)


def run(
    engine: Any,
    program: DeviceProgram,
    slots: NDArray[np.int32],
    models: NDArray[np.int32],
    chunks: list[Chunk],
) -> None:
    DeviceScoring(_card(engine), engine, program, slots, models).run(chunks)


def pin(engine: Engine, memory: NDArray[np.uint8]) -> None:
    _card(engine).pin(memory)


def _has_room(engine: Any) -> bool:
    card = _card(engine)
    return bool(engine.spare_bytes() >= card.threads * _LOCAL_BYTES + card.total_bytes // 10)


def _card(engine: Any) -> "Card":
    from colonnade.service.detect.device.card import open_card

    return open_card(engine.device_id)
