"""Snapshot files, one for each stream, so that deleting a stream frees its space."""

from collections.abc import Sequence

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
            snapshot = Snapshot.from_bytes((self.directory / name).read_bytes())
        except (FileNotFoundError, SnapshotError) as error:
            fault = "it is missing" if isinstance(error, FileNotFoundError) else error
            raise StoreError(f"snapshots/{name} cannot be read: {fault}") from None
        if snapshot.notes.get("file") != name:
            raise StoreError(f"snapshots/{name} has been replaced by another file")
        return snapshot
