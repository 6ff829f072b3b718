"""Snapshot files, one for each stream, so that deleting a stream frees its space."""

from collections.abc import Mapping, Sequence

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
            return (self.directory / name).read_bytes()
        except FileNotFoundError:
            raise unreadable(name, "it is missing") from None


def unreadable(name: str, fault: object) -> StoreError:
    return StoreError(f"snapshots/{name} cannot be read: {fault}")


def check_notes(name: str, notes: Mapping[str, str]) -> None:
    if notes.get("file") != name:
        raise StoreError(f"snapshots/{name} has been replaced by another file")
