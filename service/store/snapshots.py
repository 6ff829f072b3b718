"""Snapshot files. One counts only once the catalog names it."""

import os
import secrets
import shutil
from pathlib import Path

from colonnade.service.atomic import write_atomically
from colonnade.service.detect.snapshot import Snapshot, SnapshotError
from colonnade.service.store.errors import StoreError, unwritable
from colonnade.service.store.folder import sync_directory


class SnapshotFiles:
    def __init__(self, directory: Path, wanted: set[str]) -> None:
        self._directory = directory
        self.unwanted = list(set(os.listdir(directory)) - wanted)

    def write(self, key: int, position: int, snapshot: Snapshot) -> str:
        """Returns the new file's name, once it is on disk."""
        name = f"{key}-{position}-{secrets.token_hex(4)}.safetensors"
        try:
            write_atomically(self._directory / name, snapshot.to_bytes(notes={"file": name}))
            sync_directory(self._directory)
        except OSError as error:
            self.discard([name])
            raise unwritable(error) from error
        return name

    def read(self, name: str) -> Snapshot:
        try:
            snapshot = Snapshot.from_bytes((self._directory / name).read_bytes())
        except (FileNotFoundError, SnapshotError) as error:
            fault = "it is missing" if isinstance(error, FileNotFoundError) else error
            raise StoreError(f"its snapshot {name} cannot be read: {fault}") from None
        if snapshot.notes.get("file") != name:
            raise StoreError(f"its snapshot {name} has been replaced by another file")
        return snapshot

    def discard(self, names: list[str]) -> None:
        """They stay until the next sweep, which a backup holds off."""
        self.unwanted.extend(names)

    def sweep(self) -> None:
        while self.unwanted:
            (self._directory / self.unwanted.pop()).unlink(missing_ok=True)

    def copy(self, names: set[str], target: Path) -> None:
        target.mkdir(exist_ok=True)
        for name in names:
            try:
                (target / name).hardlink_to(self._directory / name)
            except FileNotFoundError:
                continue  # Its stream is reported as damaged, here and in the copy.
            except OSError:
                shutil.copyfile(self._directory / name, target / name)
