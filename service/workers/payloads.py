"""Points, snapshots and settings as messages, and back."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from colonnade.kernels.shape import ModelShape
from colonnade.kernels.state import ModelState
from colonnade.service.detect.snapshot import Snapshot
from colonnade.service.detect.stream import NamedField, Stream, StreamState
from colonnade.service.types.points import Fields, Points
from colonnade.service.types.settings import Settings
from colonnade.service.workers.wire import Arrays, Message

# A fleet shares a few settings among thousands of streams.
dump_settings = lru_cache(256)(Settings.model_dump_json)
parse_settings = lru_cache(256)(Settings.model_validate_json)


def arrays_of(record: object) -> Arrays:
    return {name: part for name, part in vars(record).items() if isinstance(part, np.ndarray)}


def points_command(kind: str, points: Points, **arguments: Any) -> Message:
    arrays = dict(arrays_of(points))
    if points.fields:
        arguments["names"] = points.fields.names
        arrays |= {f"field_{name}": array for name, array in arrays_of(points.fields).items()}
    return Message(kind, arguments, arrays)


def read_points(given: Mapping[str, Any]) -> Points:
    fields = None
    if "names" in given:
        entries = (given[f"field_{name}"] for name in ("offsets", "keys", "kinds", "values"))
        fields = Fields(tuple(given["names"]), *entries)
    return Points(given["slots"], given["offsets"], given["timestamps"], given["values"], fields)


def snapshot_message(snapshot: Snapshot) -> Message:
    """Of a whole snapshot, or of one rank's part."""
    state = snapshot.state
    arrays = {"stream": state.stream.view(np.uint8), "fields": state.fields.view(np.uint8)}
    for number, model in enumerate(snapshot.models):
        arrays |= {f"{number}/{name}": array for name, array in model.tensors().items()}
    fields = {
        "settings": dump_settings(snapshot.settings),
        "field_keys": state.field_keys,
        "models": len(snapshot.models),
    }
    return Message("snapshot", fields, arrays)


def read_snapshot(message: Message, shape: ModelShape) -> Snapshot:
    """It shares no memory with the message."""
    arrays, fields = {name: array.copy() for name, array in message.arrays.items()}, message.fields
    state = StreamState(
        arrays["stream"].view(Stream.dtype),
        [(name, kind) for name, kind in fields["field_keys"]],
        arrays["fields"].view(NamedField.dtype),
    )
    models = [ModelState.from_tensors(arrays, f"{number}/") for number in range(fields["models"])]
    return Snapshot(parse_settings(fields["settings"]), shape, models, state)
