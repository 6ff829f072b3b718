"""The folder through which one run on a dataset goes on from the last.

`streams/RUN-BUCKET.zip` holds the snapshots of a bucket's streams, and is never changed.
`state.json` says which run's file stands for each bucket. Replacing it commits a run.
"""

import io
import os
import re
import secrets
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pyarrow import fs
from pydantic import BaseModel, ValidationError

from colonnade.kernels.shape import ModelShape
from colonnade.service.atomic import write_atomically
from colonnade.service.detect.bundle import read_bundle, write_bundle
from colonnade.service.detect.detector import read_settings
from colonnade.service.detect.snapshot import NewerSnapshotError, SnapshotError
from colonnade.service.tables.columns import Roles
from colonnade.service.types.settings import Settings, SettingsError

FORMAT_VERSION = 1
_MANIFEST, _KIND = "state.json", "streams"
_OWN_FILE = re.compile(r"[0-9a-f]{16}-\d+\.zip|\.[0-9a-f]{16}\.partial")


class SavedStream(NamedTuple):
    last_time: int
    snapshot: bytes


class _Version(BaseModel):
    format_version: int


class _Manifest(_Version):
    settings: str
    shape: ModelShape
    columns: list[list[str]]  # Those that name the streams, and those of the values.
    digest: int  # Of the rows that the last run scored.
    before: dict[int, str]  # Each bucket's run, before the last run and after it.
    after: dict[int, str]


def open_location(location: str) -> tuple[fs.FileSystem, str]:
    """Of a URI or a local path."""
    if "://" not in location:
        return fs.LocalFileSystem(), Path(location).absolute().as_posix()
    files, path = fs.FileSystem.from_uri(location)
    return files, path.rstrip("/")


class State:
    """One run's view of the folder, which may be on any file system that Arrow can open."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.location = os.fspath(location)
        self._files, self._root = open_location(self.location)
        self._run, self._last = secrets.token_hex(8), self._read_manifest()
        self._base: dict[int, str] = {}

    def settings(
        self, shape: Mapping[str, Any] | None, given: dict[str, Any]
    ) -> tuple[Settings, ModelShape]:
        """The last run's, with these changes."""
        if self._last is None:
            return read_settings(shape, given)
        stored = Settings.from_stored(self._last.settings)
        settings, model = read_settings(shape, dict(stored) | given)
        fixed = stored.fixed_differences(settings)
        if fixed or (shape is not None and model != self._last.shape):
            names = ", ".join(fixed or ["shape"])
            raise SettingsError(f"{names} cannot change from {self.location}; use a new folder")
        return settings, self._last.shape

    def begin(self, roles: Roles, digest: int) -> None:
        """A run on the very rows of the last one takes its place, so that a job can be retried."""
        if self._last is not None:
            if self._last.columns != _columns(roles):
                stream, value = self._last.columns
                raise ValueError(f"{self.location} was begun with stream={stream}, value={value}")
            self._base = self._last.before if digest == self._last.digest else self._last.after
        self._digest, self._roles = digest, roles

    def read(self, bucket: int) -> dict[str, SavedStream]:
        if bucket not in self._base:
            return {}
        path = self._path(self._base[bucket], bucket)
        with self._files.open_input_stream(path, compression=None) as source:
            data = _Named(source.read(), path)
        with read_bundle(data, _KIND) as (header, _, snapshots):
            saved = map(SavedStream, header["last_times"], snapshots)
            return dict(zip(header["streams"], saved, strict=True))

    def write(self, bucket: int, streams: Mapping[str, SavedStream]) -> None:
        header = {"streams": list(streams), "last_times": [s.last_time for s in streams.values()]}
        write_bundle(data := io.BytesIO(), _KIND, header, (s.snapshot for s in streams.values()))
        self._replace(self._path(self._run, bucket), data.getvalue())

    def commit(self, buckets: Iterable[int], settings: Settings, shape: ModelShape) -> None:
        if self._read_manifest() != self._last:
            raise ValueError(f"another run has changed {self.location}, so this one is not saved")
        after = self._base | dict.fromkeys(buckets, self._run)
        listing = fs.FileSelector(f"{self._root}/{_KIND}", allow_not_found=True)
        present = {each.path for each in self._files.get_file_info(listing)}
        if lacking := self._paths(after) - present:
            raise ValueError(f"{min(lacking)} is not there: `state` must be shared by all nodes")
        manifest = _Manifest(
            format_version=FORMAT_VERSION,
            settings=settings.model_dump_json(),
            shape=shape,
            columns=_columns(self._roles),
            digest=self._digest,
            before=self._base,
            after=after,
        )
        self._replace(f"{self._root}/{_MANIFEST}", manifest.model_dump_json().encode())
        for path in present - self._paths(after) - self._paths(self._base):
            if _OWN_FILE.fullmatch(path.rpartition("/")[2]):
                self._files.delete_file(path)

    def _path(self, run: str, bucket: int) -> str:
        return f"{self._root}/{_KIND}/{run}-{bucket}.zip"

    def _paths(self, runs: Mapping[int, str]) -> set[str]:
        return {self._path(run, bucket) for bucket, run in runs.items()}

    def _read_manifest(self) -> _Manifest | None:
        path = f"{self._root}/{_MANIFEST}"
        if self._files.get_file_info(path).type == fs.FileType.NotFound:
            return None
        with self._files.open_input_stream(path) as source:
            text = source.read()
        try:
            if _Version.model_validate_json(text).format_version > FORMAT_VERSION:
                raise NewerSnapshotError(f"{path} is from a newer release: upgrade Colonnade")
            return _Manifest.model_validate_json(text)
        except ValidationError:
            raise SnapshotError(f"{path} is not Colonnade's, or is damaged") from None

    def _replace(self, path: str, data: bytes) -> None:
        if isinstance(self._files, fs.LocalFileSystem):
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            write_atomically(Path(path), data)
            return
        with self._files.open_output_stream(path, compression=None) as sink:
            sink.write(data)  # An object appears whole, or not at all.


class _Named(io.BytesIO):
    """So that an error names the file."""

    def __init__(self, data: bytes, path: str) -> None:
        super().__init__(data)
        self._path = path

    def __str__(self) -> str:
        return self._path


def _columns(roles: Roles) -> list[list[str]]:
    return [list(roles.stream), sorted(roles.values)]
