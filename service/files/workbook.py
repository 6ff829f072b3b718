"""Writes one sheet of a workbook as CSV, a line for each row, so that the CSV reader serves both.

It runs as a process with bounded memory: calamine allocates the whole rectangle between a
sheet's furthest cells, and aborts if it cannot.
"""

import csv
import io
import json
import re
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from datetime import timedelta
from itertools import zip_longest
from typing import IO, Any

from colonnade.service.files.read_options import ReadError, ReadOptions, TooLarge, quoted

MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
MAX_BYTES = 1 << 30  # Unpacked, unless the caller has a lower limit.
_FIGURE = re.compile(r"\W{0,2}\d+([., ]\d{3})*([.,]\d+)?(e.\d+)? ?\D{0,4}")
_DATE = re.compile(r"\d{1,4}[-/.]\d\d?[-/.]\d|\d{4}-[WQ]?\d|\d{10,13}(\.0)?$")
_SPARSE = "a sheet spans too many cells; delete any that lie far from its table"


def convert(book: IO[bytes], out: IO[bytes], options: ReadOptions, limit: int) -> list[str]:
    """Returns the names of the sheets that hold data, with the one that was written first."""
    request = json.dumps([options.sheet, options.decimal == "comma", limit]).encode()
    command = [sys.executable, "-P", "-m", __name__]
    data = b"\n".join([request, book.read(limit + 1)])
    done = subprocess.run(command, input=data, stdout=out, stderr=subprocess.PIPE, check=False)
    if done.returncode < 0:
        raise TooLarge(_SPARSE)
    sheets, large, error = json.loads(done.stderr.splitlines()[-1])
    if error:
        raise (TooLarge if large else ReadError)(*error)
    return list(sheets)


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise TooLarge(f"the workbook unpacks to more than {limit:,} bytes; save the sheet as CSV")


def _unpacked(data: bytes, limit: int) -> IO[bytes]:
    """Copied through zipfile, which holds each member to the size that the archive declares."""
    _check_size(len(data), limit)
    if not data.startswith(b"PK"):
        return io.BytesIO(data)
    copy = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as packed, zipfile.ZipFile(copy, "w") as plain:
        _check_size(sum(member.file_size for member in packed.infolist()), limit)
        for name in set(packed.namelist()):
            with packed.open(name) as member, plain.open(name, "w") as target:
                shutil.copyfileobj(member, target)
    copy.seek(0)
    return copy


def _choose(book: Any, wanted: str | None) -> list[str]:
    names = [each.name for each in book.sheets_metadata if "WorkSheet" in str(each.typ)]
    shown = [each.name for each in book.sheets_metadata if "Hidden" not in str(each.visible)]
    if wanted is not None:
        keys = {str(n): name for n, name in enumerate(shown, 1) if name in names}
        keys |= {name.casefold().strip(): name for name in names}
        if (chosen := keys.get(wanted.casefold().strip())) is None:
            raise ReadError(f"there is no sheet {quoted(wanted)}", "sheet", *names[:12])
        return [chosen, *(name for name in shown if name != chosen and name in names)]
    weights = {name: _weight(_rows(book, name)) for name in names if name in shown}
    if not (filled := [name for name in weights if weights[name]]):
        raise ReadError("there is no data")
    # The first, unless it is a cover, notes or a summary with much less data than another.
    return sorted(filled, key=lambda name: 2 * weights[name] < max(weights.values()))


def _weight(rows: Iterator[list[Any]]) -> int:
    """A row counts if it has a digit, more if it has a figure, and most with a time beside that."""
    total, above = 0, list[Any]()
    for row in rows:
        # A figure that is one more than the one above only numbers its row.
        pairs = zip_longest(row, above)
        cells = [str(cell) for cell, a in pairs if not (type(a) is float and cell == a + 1)]
        figures = sum(bool(_FIGURE.fullmatch(cell)) for cell in cells)
        is_timed = figures and any(map(_DATE.match, cells))
        total += 1000 if is_timed else 100 if figures else bool(re.search(r"\d", str(row)))
        above = row
    return total


def _rows(book: Any, name: str) -> Iterator[list[Any]]:
    """From the sheet's first row. A label that is merged over several rows stands in each."""
    from python_calamine import MergedCellsNotSupported

    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        merges = sorted(sheet.merged_cell_ranges, reverse=True)
    except MergedCellsNotSupported:  # In OpenDocument files.
        sheet, merges = book.get_sheet_by_name(name, load_merged_cells=False), []
    top, left = sheet.start or (0, 0)
    labels: dict[int, tuple[int, Any]] = {}
    for number, row in enumerate(sheet.iter_rows() if sheet.start else ()):
        while merges and merges[-1][0][0] <= number:
            (_, column), (last, _) = merges.pop()
            if 0 <= column - left < len(row):
                labels[column - left] = last, row[column - left]
        for column, (last, cell) in labels.items():
            row[column] = cell if number <= last else row[column]
        yield row if number >= top else []


def _text(cell: Any, comma: bool) -> str:
    if isinstance(cell, timedelta):
        cell = cell.total_seconds()
    if not isinstance(cell, float):
        return re.sub(r"[\r\n]+", " ", str(cell))
    # A fourth decimal keeps 1.234 from being taken for thousands.
    text = re.sub(r"\.\d{3}$", r"\g<0>0", repr(cell).removesuffix(".0"))
    return text.replace(".", ",") if comma else text


def _write(wanted: str | None, comma: bool, limit: int) -> list[str]:
    from python_calamine import CalamineWorkbook

    if sys.platform == "linux":
        import resource

        for kind, most in (resource.RLIMIT_AS, (512 << 20) + 6 * limit), (resource.RLIMIT_CORE, 0):
            resource.setrlimit(kind, (most, most))
    book = CalamineWorkbook.from_filelike(_unpacked(sys.stdin.buffer.read(), limit))
    sheets, size = _choose(book, wanted), 0
    with open(sys.stdout.fileno(), "w", encoding="utf-8", errors="replace", newline="") as out:
        writer = csv.writer(out, lineterminator="\n")
        for row in _rows(book, sheets[0]):
            size += writer.writerow(_text(cell, comma) for cell in row)
            _check_size(size, limit)
    return sheets


if __name__ == "__main__":
    reply: tuple[list[str], bool, tuple[str, ...]]
    try:
        reply = _write(*json.loads(sys.stdin.buffer.readline())), False, ()
    except ReadError as error:
        reply = [], isinstance(error, TooLarge), error.args
    except BaseException as error:  # A panic in calamine is no Exception.
        cure = "if it has a password, remove that; if it is a zip archive, unzip it"
        problem = f"this is not a readable workbook ({quoted(error)}): {cure}"
        large = isinstance(error, MemoryError) or "limit exceeded" in str(error)
        reply = [], large, (_SPARSE if large else problem,)
    print(f"\n{json.dumps(reply)}", file=sys.stderr)
