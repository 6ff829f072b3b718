"""Both ends of the command with which a worker's GPU also encodes and judges a batch.

The streams' states go with the command and come back with the scores, all in shared memory. So the
front end still holds the only copy that counts.
"""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.engine import Engine
from colonnade.kernels.threads import across_streams, copy_array
from colonnade.service.detect.device import batches
from colonnade.service.detect.device.program import DeviceProgram
from colonnade.service.detect.streams import Streams
from colonnade.service.types.points import Points, Scores
from colonnade.service.types.settings import Settings
from colonnade.service.workers.direct import SharedMemory
from colonnade.service.workers.hub import Hub
from colonnade.service.workers.wire import Message

# In a command. It then fits in shared memory, and takes none of the room that models are promised.
MOST_STREAMS = 3072
_THREAD_STREAMS = 128  # About the fewest whose states are worth copying on a thread of their own.


def ask(
    hub: Hub,
    pool: int,
    program: DeviceProgram,
    models: NDArray[np.int32],
    points: Points,
    out: Scores,
) -> None:
    slots, columns = points.slots, {k: v for k, v in vars(out).items() if v is not None}
    home = program.states.view(np.float64).reshape(len(program.states), -1)
    blank = np.broadcast_to(home[:1], (len(slots), home.shape[1]))
    shared = hub.shared.blanks({"states": blank, **columns})
    states, streams = shared["states"], np.arange(len(slots) + 1)

    def send(first: int, stop: int) -> None:
        home.take(slots[first:stop], 0, states[first:stop], "clip")  # That mode needs no buffer.

    def receive(first: int, stop: int) -> None:
        home[slots[first:stop]] = states[first:stop]

    across_streams(send, streams, _THREAD_STREAMS)
    given: dict[str, NDArray[Any]] = {
        "models": models,
        "options": program.options[slots].view(np.uint8),
        "zones": program.zones,
        "offsets": points.offsets,
        "timestamps": points.timestamps,
        "values": points.values,
    }
    hub.ask_directly(Message("score", {"pool": pool}, shared | given))
    across_streams(receive, streams, _THREAD_STREAMS)
    for name, column in columns.items():
        copy_array(shared[name], column)


def answer(
    engine: Engine,
    states: NDArray[np.float64],
    options: NDArray[np.uint8],
    zones: NDArray[np.int64],
    models: NDArray[np.int32],
    offsets: NDArray[np.int64],
    timestamps: NDArray[np.int64],
    values: NDArray[np.float64],
    **columns: Any,
) -> None:
    """Changes `states` and `columns` in place."""
    slots = np.arange(len(models), dtype=np.int32)
    program = Streams(engine.shape, 1).device_program(slots[:0])
    assert program
    program = program._replace(
        states=states.reshape(-1).view(program.states.dtype),
        options=options.view(program.options.dtype),
        zones=zones,
    )
    chunk = batches.points_chunk(Points(slots, offsets, timestamps, values), Scores(**columns))
    batches.run(engine, program, slots, models, [chunk])


def pin(engine: Engine, shared: SharedMemory) -> None:
    """Copies through other memory would take longer than the scoring."""
    try:
        batches.pin(engine, shared.commands())
    except RuntimeError as error:
        print(f"Batches will be slower: cannot pin shared memory: {error}", file=sys.stderr)


def warm_up(engine: Engine) -> None:
    """One point for a new stream in the first model, so that no live point waits for a compiler."""
    settings, slots = Settings(), np.zeros(1, np.int32)
    streams = Streams(engine.shape, 1)
    streams.open(0, settings, None)
    if program := streams.device_program(slots):
        point = Points(slots, np.arange(2), np.zeros(1, np.int64), np.zeros(1))
        chunk = batches.points_chunk(point, batches.blank_scores((1,)))
        batches.run(engine, program, slots, slots, [chunk])
