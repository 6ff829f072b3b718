"""A stream's whole state as one versioned, checksummed safetensors file.

The tensors are the first model's, any further models' under `1/`, `2/` and so on, `stream` and
`fields` (the records of `stream.py`, as bytes), `header` (JSON as bytes) and `checksum`, the
CRC-32 of all the others with their names and shapes.
"""

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np
import orjson
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError, field_validator
from safetensors import SafetensorError

from colonnade.kernels.shape import ModelShape
from colonnade.kernels.state import ModelState
from colonnade.service.detect.conversion.convert import convert
from colonnade.service.detect.records import read_records
from colonnade.service.detect.stream import NamedField, Stream, StreamState
from colonnade.service.types.points import Kind
from colonnade.service.types.settings import ALGORITHM, MAX_FIELDS, Settings, describe

FORMAT = "colonnade-snapshot"
FORMAT_VERSION = 3
_NOTES = TypeAdapter(dict[str, str])


class SnapshotError(ValueError):
    """The bytes are not a sound snapshot, or not one for this pool."""


class NewerSnapshotError(SnapshotError):
    """A later release wrote it."""


class _Header(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: str = FORMAT
    format_version: int = FORMAT_VERSION
    algorithm_version: int
    settings: Settings
    shape: ModelShape
    field_keys: list[tuple[str, Kind]]
    notes: dict[str, str] = {}

    @field_validator("settings", mode="before")
    @classmethod
    def _as_stored(cls, given: object) -> object:
        return Settings.from_stored(json.dumps(given)) if isinstance(given, dict) else given


@dataclass(frozen=True, eq=False)
class Snapshot:
    settings: Settings
    shape: ModelShape
    models: list[ModelState]
    state: StreamState
    notes: dict[str, str] = field(default_factory=dict)  # The caller's own; never interpreted.

    @property
    def points_seen(self) -> int:
        return int(self.state.points_seen)

    @cached_property
    def fault(self) -> str | None:
        """Why an engine could not safely read its models. Reading and loading both ask."""
        try:
            for model in self.models:
                model.check(self.shape)
        except ValueError as error:
            return str(error)
        return None

    def to_bytes(self, notes: Mapping[str, str] | None = None) -> bytes:
        header = _Header(
            algorithm_version=ALGORITHM,
            settings=self.settings,
            shape=self.shape,
            field_keys=[(name, Kind(kind)) for name, kind in self.state.field_keys],
            notes=dict(self.notes if notes is None else notes),
        )
        tensors: dict[str, NDArray[Any]] = {
            **{
                _prefix(index) + name: array
                for index, model in enumerate(self.models)
                for name, array in model.tensors().items()
            },
            "stream": self.state.stream.view(np.uint8),
            "fields": self.state.fields.view(np.uint8),
            "header": np.frombuffer(header.model_dump_json().encode(), np.uint8),
        }
        tensors = {name: np.ascontiguousarray(array) for name, array in tensors.items()}
        return safetensors.numpy.save(tensors | {"checksum": _checksum(tensors)})

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        header, notes, tensors = _unpack(data)
        try:
            keys = [(name, int(kind)) for name, kind in header.field_keys]
            if keys != sorted(set(keys)) or len(keys) > MAX_FIELDS:
                raise ValueError("its fields are repeated, out of order or too many")
            if header.format_version < FORMAT_VERSION:
                state, origins = convert(
                    header.algorithm_version, header.settings.encoder is not None, keys, tensors
                )
            else:
                stream = read_records(tensors.get("stream"), "stream", Stream.dtype, 1)
                state = StreamState(
                    stream,
                    keys,
                    read_records(tensors.get("fields"), "fields", NamedField.dtype, len(keys)),
                )
                origins = list(range(state.model_count))
            models = [ModelState.from_tensors(tensors, _prefix(index)) for index in origins]
            if not 0 <= state.points_seen < 1 << 53:
                raise ValueError("its count of points is impossible")
            snapshot = cls(header.settings, header.shape, models, state, notes)
            if snapshot.fault:
                raise ValueError(snapshot.fault)
        except ValueError as error:
            raise SnapshotError(f"the snapshot is damaged: {error}") from None
        return snapshot


def _prefix(model: int) -> str:
    return f"{model}/" if model else ""


def _checksum(tensors: Mapping[str, NDArray[Any]]) -> NDArray[np.uint32]:
    crc = 0
    for name, array in sorted(tensors.items()):
        crc = zlib.crc32(array.data, zlib.crc32(_label(name, array.dtype, array.shape), crc))
    return np.array([crc], np.uint32)


@lru_cache(4096)
def _label(name: str, kind: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    return f"{name} {kind.str} {shape}".encode()


def _unpack(data: bytes) -> tuple[_Header, dict[str, str], dict[str, NDArray[Any]]]:
    try:
        tensors = safetensors.numpy.load(bytes(data))
        declared = orjson.loads(tensors["header"].tobytes())
        if declared["format"] != FORMAT:
            raise ValueError
        versions = int(declared["format_version"]), int(declared["algorithm_version"])
    except (SafetensorError, LookupError, TypeError, ValueError, OverflowError, RecursionError):
        raise SnapshotError(
            "this is not a Colonnade snapshot, or it is cut short or damaged"
        ) from None
    if versions[0] > FORMAT_VERSION or versions[1] > ALGORITHM:
        raise NewerSnapshotError(
            f"the snapshot is from a newer release (format {versions[0]}, algorithm {versions[1]}; "
            f"this one reads {FORMAT_VERSION} and {ALGORITHM}): upgrade Colonnade"
        )
    stored = tensors.pop("checksum", None)
    if min(versions) < 1 or stored is None or stored.tobytes() != _checksum(tensors).tobytes():
        raise SnapshotError("the snapshot is damaged: its checksum does not match")
    try:
        notes = _NOTES.validate_python(declared.pop("notes", None))
        return _read_header(orjson.dumps(declared)), notes, tensors
    except orjson.JSONEncodeError as error:  # It nests too deeply.
        raise SnapshotError(f"the snapshot is damaged: {error}") from None
    except ValidationError as error:
        raise SnapshotError(f"the snapshot is damaged: {describe(error, _Header)}") from None


@lru_cache(64)
def _read_header(text: bytes) -> _Header:
    """But for their notes, a fleet's snapshots have a few headers between them."""
    return _Header.model_validate_json(text)
