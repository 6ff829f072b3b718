"""Turns the state in a snapshot of format 1 or 2 into today's."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade.service.detect.conversion import layouts
from colonnade.service.detect.conversion.first import convert_first
from colonnade.service.detect.conversion.second import convert_second
from colonnade.service.detect.keys import FieldKey
from colonnade.service.detect.records import read_records
from colonnade.service.detect.stream import NamedField, Stream, StreamState


def convert(
    algorithm: int, is_coded: bool, keys: list[FieldKey], tensors: Mapping[str, NDArray[Any]]
) -> tuple[StreamState, list[int]]:
    """The state, and for each of its models the saved one that it starts as."""
    state = StreamState(np.zeros(1, Stream.dtype), keys, np.zeros(len(keys), NamedField.dtype))
    kinds = (
        (layouts.STREAM_1, layouts.FIELD_1)
        if algorithm == 1
        else (layouts.STREAM_2, layouts.FIELD_2)
    )
    stream = read_records(tensors.get("stream"), "stream", kinds[0], 1)[0]
    fields = read_records(tensors.get("fields"), "fields", kinds[1], len(keys))
    with np.errstate(all="ignore"):
        if algorithm == 1:
            convert_first(state, stream, fields, is_coded)
        else:
            convert_second(state, stream, fields)
    own = state.fields if keys else state.stream
    state.stream["seconds"] = state.stream["joint"]["seconds"] = own["field"]["seconds"].max()
    return state, [0] * state.model_count if algorithm == 1 else list(range(state.model_count))
