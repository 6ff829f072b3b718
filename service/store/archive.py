"""A backup file: an uncompressed tar of a data folder that ends with a list of checksums.

It is written as a stream, so the list comes last and a file that was cut short has none.
"""

import hashlib
import json
import os
import re
import shutil
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

from colonnade.service.atomic import sync_directory
from colonnade.service.store.folder import FORMAT, MARKER, check_format

MANIFEST = "backup.json"

_CHUNK = 1 << 20
_NAME = re.compile(r"(?:\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
_STAGING = "restore.partial"


class BackupError(ValueError):
    pass


def pack(folder: Path) -> Iterator[bytes]:
    checksums = {}
    for path in sorted(path for path in folder.rglob("*") if path.is_file()):
        name, size = path.relative_to(folder).as_posix(), path.stat().st_size
        checksum = hashlib.sha256()
        yield _header(name, size)
        with path.open("rb") as file:
            while chunk := file.read(_CHUNK):
                checksum.update(chunk)
                yield chunk
        yield bytes(-size % tarfile.BLOCKSIZE)
        checksums[name] = checksum.hexdigest()
    manifest = json.dumps({"format": FORMAT, "sha256": checksums}, indent=1).encode()
    padding = bytes(-len(manifest) % tarfile.BLOCKSIZE + 2 * tarfile.BLOCKSIZE)
    yield _header(MANIFEST, len(manifest)) + manifest + padding


def _header(name: str, size: int) -> bytes:
    member = tarfile.TarInfo(name)
    member.size, member.mode = size, 0o600
    return member.tobuf()


def verify(backup: Path) -> None:
    _unpack(backup, None)


def restore(backup: Path, folder: Path) -> None:
    """Fill an empty folder. If anything is wrong with the backup, it stays empty."""
    # The root of a freshly formatted volume holds lost+found.
    if folder.exists() and set(os.listdir(folder)) - {"lost+found"}:
        raise BackupError(f"{folder} is not empty: restore into a new or empty folder")
    # Inside the folder, which may be a mount point that nothing can be renamed into.
    staging, is_new = folder / _STAGING, not folder.exists()
    staging.mkdir(parents=True)
    try:
        _unpack(backup, staging)
        check_format(staging)
        os.sync()
        # The marker goes last: a server refuses a folder that has data and no marker.
        for path in sorted(staging.iterdir(), key=lambda path: path.name == MARKER):
            path.rename(folder / path.name)
        sync_directory(folder)
    finally:
        shutil.rmtree(staging)
        if is_new:
            with suppress(OSError):
                folder.rmdir()


def _unpack(backup: Path, folder: Path | None) -> None:
    checksums: dict[str, str] = {}
    manifest = b""
    try:
        with backup.open("rb") as file, tarfile.open(fileobj=file, mode="r|*") as archive:
            for member in archive:
                content = archive.extractfile(member) if member.isreg() else None
                if content is None or not _NAME.fullmatch(member.name):
                    raise BackupError(
                        f"{backup} is not a Colonnade backup: it holds {member.name[:80]!r}"
                    )
                if member.name == MANIFEST:
                    manifest = content.read()
                else:
                    checksums[member.name] = _copy(content, folder and folder / member.name)
    except (tarfile.TarError, EOFError) as error:
        raise BackupError(f"{backup} is cut short, or is not a backup: {error}") from None
    _check(backup, manifest, checksums)


def _copy(content: IO[bytes], path: Path | None) -> str:
    checksum = hashlib.sha256()
    if path:
        path.parent.mkdir(exist_ok=True)
    with open(path or os.devnull, "wb") as file:
        while chunk := content.read(_CHUNK):
            checksum.update(chunk)
            file.write(chunk)
    return checksum.hexdigest()


def _check(backup: Path, manifest: bytes, checksums: dict[str, str]) -> None:
    try:
        listed = json.loads(manifest)
        version = int(listed["format"])
        wanted = dict(listed["sha256"]) if version <= FORMAT else {}
    except (ValueError, TypeError, KeyError):
        raise BackupError(f"{backup} is cut short, or is not a backup: no {MANIFEST}") from None
    if version > FORMAT:
        raise BackupError(
            f"{backup} has format {version}, and this release reads up to {FORMAT}: "
            "upgrade Colonnade"
        )
    if differences := wanted.items() ^ checksums.items():
        raise BackupError(f"{backup} is damaged: {min(differences)[0]} fails its checksum")
