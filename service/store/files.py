"""A folder of files that never change. One counts only once a database names it."""

import ctypes
import os
import secrets
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from colonnade.service.store.errors import unwritable

_SYNCFS = getattr(ctypes.CDLL(None, use_errno=True), "syncfs", None)  # Only Linux has it.
_FEW_FILES = 4  # Beyond this, one sync of the file system is quicker than one for each file.


def unique_name(stem: str, suffix: str) -> str:
    return f"{stem}-{secrets.token_hex(4)}.{suffix}"


class Files:
    """Any thread may use it."""

    def __init__(self, directory: Path, wanted: Iterable[str]) -> None:
        directory.mkdir(exist_ok=True)
        self.directory = directory
        self.unwanted = list(set(os.listdir(directory)).difference(wanted))

    def write(self, names: Sequence[str], contents: Iterable[bytes]) -> None:
        """Returns once all are on disk. If one fails, none is left."""
        sync_all = _SYNCFS if len(names) > _FEW_FILES else None
        directory = os.open(self.directory, os.O_RDONLY)  # First, so that it hears of any error.
        try:
            for name, content in zip(names, contents, strict=True):
                with open(self.directory / name, "xb") as file:
                    file.write(content)
                    if not sync_all:
                        file.flush()
                        os.fsync(file.fileno())
            if not sync_all:
                os.fsync(directory)
            elif sync_all(directory):
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        except OSError as error:
            self.delete(names)
            raise unwritable(error) from error
        finally:
            os.close(directory)

    def delete(self, names: Iterable[str]) -> None:
        """At once, for files that no database has named."""
        for name in names:
            (self.directory / name).unlink(missing_ok=True)

    def discard(self, names: Iterable[str]) -> None:
        """They stay until the next sweep, which a backup holds off."""
        self.unwanted.extend(names)

    def sweep(self) -> None:
        while self.unwanted:
            self.delete([self.unwanted.pop()])

    def set_aside(self, folder: Path) -> int:
        """Move the files that no database names there, in place of a sweep. Returns how many."""
        for name in self.unwanted:
            folder.mkdir(exist_ok=True)
            (self.directory / name).replace(folder / name)
        count, self.unwanted = len(self.unwanted), []
        return count

    def copy(self, names: Iterable[str], folder: Path) -> None:
        target = folder / self.directory.name
        target.mkdir(exist_ok=True)
        for name in names:
            try:
                (target / name).hardlink_to(self.directory / name)
            except FileNotFoundError:
                continue  # That is reported as damage, here and in the copy.
            except OSError:
                shutil.copyfile(self.directory / name, target / name)
