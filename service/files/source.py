"""Bytes that can be read more than once: a file, a body, or a pipe or a sheet copied to disk."""

import bz2
import codecs
import gzip
import io
import lzma
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import IO, Self, TextIO

import chardet

from colonnade.service.files import workbook
from colonnade.service.files.read_options import ReadError, ReadOptions, TooLarge, quoted

STDIN = Path("-")
_COMPRESSIONS = {b"\x1f\x8b": gzip, b"BZh": bz2, b"\xfd7zXZ": lzma}
_MARKUP = (b"<!doctype", b"<html", b"<?xml", b"<table")
# A table has too few words to tell one code page from another; `encoding` names the rest.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_HEAD_BYTES = 200_000  # As much as chardet looks at.
_UNDECODED = "\udc00"  # Half a surrogate pair, which no decoded text holds.
codecs.register_error("colonnade.mark", lambda error: (_UNDECODED, getattr(error, "end", 0)))


class Source:
    """Of the options it takes `sheet` and `encoding`. `limit` bounds the unpacked bytes."""

    def __init__(
        self, origin: bytes | Path, options: ReadOptions, limit: int | None = None
    ) -> None:
        self._origin, self._codec, self.encoding = origin, None, options.encoding or ""
        self.sheets: list[str] = []  # Of a workbook, with the one that is read first.
        self.notes: list[str] = []
        with ExitStack() as copies:
            if isinstance(origin, Path) and not (origin != STDIN and origin.is_file()):
                copy = copies.enter_context(tempfile.NamedTemporaryFile(prefix="colonnade-"))
                with (
                    nullcontext(sys.stdin.buffer) if origin == STDIN else origin.open("rb") as pipe
                ):
                    shutil.copyfileobj(pipe, copy)
                copy.flush()
                self._origin = Path(copy.name)
            with self.binary() as stored:
                magic = stored.read(8)
                self.size = stored.seek(0, io.SEEK_END)  # As stored, so perhaps compressed.
            self._codec = next((c for m, c in _COMPRESSIONS.items() if magic.startswith(m)), None)
            with self.binary() as stream:
                head = stream.read(_HEAD_BYTES)
                if limit and stream.seek(limit) == limit and stream.read(1):
                    raise TooLarge(f"the data is larger than {limit:,} bytes; send it in parts")
            self.is_parquet = head.startswith(b"PAR1")
            if head.startswith(workbook.MAGIC):
                copy = copies.enter_context(tempfile.NamedTemporaryFile(prefix="colonnade-"))
                with self.binary() as book:
                    self.sheets = workbook.convert(book, copy, options, limit or workbook.MAX_BYTES)
                self._origin, self._codec, self.encoding = Path(copy.name), None, "utf-8"
                first, *others = map(quoted, self.sheets[:9])
                if others and options.sheet is None:
                    note = f"read sheet {first}, not {', '.join(others)}; --sheet changes that"
                    self.notes.append(note)
            elif head.lstrip()[:14].lower().startswith(_MARKUP):
                raise ReadError("this is a web page or XML, not a table; save the data as CSV")
            elif not (self.encoding or self.is_parquet):
                found = chardet.detect(head, include_encodings=_ENCODINGS)["encoding"]
                self.encoding = found if found and found != "ascii" else "utf-8"
                if found == "Windows-1252":
                    self.notes = [f"the text is read as {found}; --encoding changes that"]
            self._copies = copies.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._copies.close()

    @contextmanager
    def binary(self) -> Iterator[IO[bytes]]:
        origin = self._origin
        with io.BytesIO(origin) if isinstance(origin, bytes) else origin.open("rb") as stored:
            if self._codec is None:
                yield stored
                return
            try:
                with self._codec.open(stored) as stream:
                    yield stream
            except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
                raise ReadError(f"the compressed data is damaged or cut short: {error}") from None

    @contextmanager
    def text(self, errors: str = "strict") -> Iterator[TextIO]:
        """With every kind of line end read as a newline, and without a byte-order mark."""
        problem = f"the text cannot be read as {quoted(self.encoding)}"
        try:
            with self.binary() as stream, io.TextIOWrapper(stream, self.encoding, errors) as text:
                if text.read(1) != "\ufeff":
                    text.seek(0)
                yield text
            return
        except (IndexError, KeyError):
            raise
        except (LookupError, UnicodeError) as error:
            if isinstance(error, UnicodeDecodeError) and errors == "strict":
                with self.text("colonnade.mark") as text:
                    line = next((n for n, each in enumerate(text, 1) if _UNDECODED in each), 1)
                problem = f"line {line} is not {self.encoding} text. Mend it, or say what it is"
        others = (name for name in ("utf-8", "cp1252", "cp1251") if name != self.encoding)
        raise ReadError(problem, "encoding", *others)
