"""Snapshot files, one for each stream, so that deleting a stream frees its space."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress

from colonnade.service.detect.snapshot import Snapshot, SnapshotError
from colonnade.service.store.errors import StoreError
from colonnade.service.store.files import Files, unique_name


class SnapshotFiles(Files):
    def save(self, snapshots: Sequence[tuple[int, int, Snapshot]]) -> list[str]:
        """Each comes after its stream's key and position. Returns the names, once on disk."""
        names = [unique_name(f"{key}-{position}", "safetensors") for key, position, _ in snapshots]
        named = zip(names, snapshots, strict=True)
        self.write(names, (snapshot.to_bytes({"file": name}) for name, (_, _, snapshot) in named))
        return names

    def read(self, name: str) -> Snapshot:
        try:
            snapshot = Snapshot.from_bytes(self.read_bytes(name))
        except SnapshotError as error:
            raise unreadable(name, error) from None
        check_notes(name, snapshot.notes)
        return snapshot

    def read_bytes(self, name: str) -> bytes:
        try:
            with open(os.path.join(self.directory, name), "rb", buffering=0) as file:
                return file.readall()
        except FileNotFoundError:
            raise unreadable(name, "it is missing") from None

    def read_many(self, names: Sequence[str]) -> list[bytes]:
        """The disk is asked for all at once, or a cold restore would wait for each in turn."""
        for name in names if hasattr(os, "posix_fadvise") else ():
            with suppress(OSError):  # Reading it reports the fault.
                file = os.open(os.path.join(self.directory, name), os.O_RDONLY)
                try:
                    os.posix_fadvise(file, 0, 0, os.POSIX_FADV_WILLNEED)
                finally:
                    os.close(file)
        return list(map(self.read_bytes, names))


def unreadable(name: str, fault: object) -> StoreError:
    return StoreError(f"snapshots/{name} cannot be read: {fault}")


def check_notes(name: str, notes: Mapping[str, str]) -> None:
    if notes.get("file") != name:
        raise StoreError(f"snapshots/{name} has been replaced by another file")
