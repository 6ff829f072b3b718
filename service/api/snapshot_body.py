"""Reads an uploaded snapshot, which for a stream of many fields is larger than --max-body."""

import threading
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager

from starlette.requests import Request

from colonnade.kernels.devices import free_bytes, model_bytes
from colonnade.kernels.presets import PRESETS
from colonnade.service.api.body import Allowance, read_body
from colonnade.service.inputs.bodies import over_limit
from colonnade.service.live.config import Config
from colonnade.service.types.problems import Problem, too_large
from colonnade.service.types.settings import MAX_FIELDS

_FIELD_BYTES = 128 << 10  # A field's state besides its model, with room to spare.
_COPIES = 3  # Of a snapshot that are in memory while it is imported.
_one_at_a_time = threading.Lock()


@asynccontextmanager
async def snapshot_of(request: Request) -> AsyncIterator[bytes]:
    """It may be as large as any that this server could export."""
    config: Config = request.app.state.core.config
    model = max(model_bytes(PRESETS[name], "cpu") for name in config.models)
    most = config.max_body_bytes + MAX_FIELDS * (model + _FIELD_BYTES)
    declared = request.headers.get("content-length", "")

    def admit(start: bytes) -> int:
        if start[8:10] != b'{"':  # A safetensors file starts with a length and a JSON object.
            raise over_limit(config.max_body_bytes)
        room = free_bytes("cpu") // _COPIES
        if declared.isdecimal() and int(declared) > room:
            raise too_large(f"the server has the memory to import {room:,} bytes; give it more")
        if not _one_at_a_time.acquire(blocking=False):
            raise Problem(429, "busy", "another large snapshot is being imported; send it again")
        held.callback(_one_at_a_time.release)
        return min(most, room)

    with ExitStack() as held:
        yield await read_body(request, allowance=Allowance(most, admit))
