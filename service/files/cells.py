"""What every format is read into: named columns of cells, a block of rows at a time."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from colonnade.service.files.read_options import ReadError, TooLarge, quoted

Cells: TypeAlias = Any  # A PyArrow array: text, or whatever type the format itself declares.
Mask: TypeAlias = NDArray[np.bool_]
Integers: TypeAlias = NDArray[np.int64]

BLOCK_CHARACTERS = 1 << 20
BLOCK_CELLS = 1 << 20
MAX_COLUMNS = 4096
RARE = 0.1  # More stray lines or cells than this share suggest that a file is being misread.

# How people, databases and spreadsheets write "no value".
BLANK = (
    r"(?i)^(?:|-{1,3}|[–—?.]|[-+]?nan|nat|n/?a|n\.a\.|<na>|null|none|nil|undefined|missing|no data"
    r"|unavailable|unknown|\\N|#[a-z/0]+[!?]?|#+|Err:\d+)$"
)
# The label of a row that sums up others.
TOTAL = (
    r"(?i)^(?:grand |sub)?(?:total[es]?|totaal|sum|summe|(?:ins)?gesamt\w*|average|avg|mean|median"
    r"|min|max|count)\b|\b(?:total|ergebnis)$"
)


@dataclass(frozen=True)
class Column:
    """One block of one column, able to say where a cell came from."""

    name: str
    cells: Cells
    lines: NDArray[np.int64]
    noun: str = "line"

    def place(self, row: int) -> str:
        cell = self.cells[row].as_py()
        return f"{self.noun} {self.lines[row]}, column {quoted(self.name)}: {quoted(cell)}"

    def refuse(self, bad: Mask, problem: str, *cure: str) -> None:
        """Raise for the first bad cell, if there is one."""
        if bad.any():
            raise ReadError(f"{self.place(int(bad.argmax()))} {problem}", *cure)

    def refuse_cell(self, bad: Mask, problem: str) -> None:
        """For a stray cell, which the user can have left out."""
        if bad.any():
            cell = str(self.cells[int(bad.argmax())].as_py())
            spelt = cell if len(cell) <= 40 and cell.isprintable() else "TEXT"
            self.refuse(bad, f"{problem}. Correct it, or leave such cells out", "missing", spelt)


@dataclass(frozen=True)
class Block:
    columns: list[Cells]
    lines: NDArray[np.int64]

    def filter(self, keep: Mask) -> "Block":
        return Block([cells.filter(keep) for cells in self.columns], self.lines[keep])


class Sheet(ABC):
    names: list[str]
    has_header = True
    separator = ""  # Empty unless the format is delimited text.
    noun = "row"  # What `Block.lines` counts.
    skipped: dict[int, str]  # The lines that hold text but no data, as far as it has been read.

    @abstractmethod
    def blocks(self) -> Iterator[Block]:
        """From the first row, at each call."""


def is_text(cells: Cells) -> bool:
    return bool(pa.types.is_string(cells.type))


def as_text(cells: Cells) -> Cells:
    return cells.cast(pa.string()).fill_null("")


def tidy(cells: Cells) -> Cells:
    """Text with full-width digits, odd spaces and the like in their plain forms."""
    text = as_text(cells)
    if not pc.all(pc.string_is_ascii(text)).as_py():
        text = pc.replace_substring_regex(pc.utf8_normalize(text, "NFKC"), "[−–‐]", "-")
    return pc.utf8_trim_whitespace(text)


def ungrouped(text: Cells) -> Cells:
    """With bare digits where a spreadsheet has formatted a whole number: 2,026, 7.0 or 1.2E+01."""
    grouped = matches(text, r"^\d{1,3}([,.' ]\d{3})+(\.0+)?$")
    text = pc.replace_substring_regex(text, r"^([\d,.' ]+)[.,]00?$", r"\1")
    text = pc.if_else(grouped, pc.replace_substring_regex(text, r"\D", ""), text)
    scientific = pc.if_else(matches(text, r"^\d(\.\d+)?[eE]\+?0?\d$"), text, None)
    return pc.coalesce(scientific.cast(pa.float64()).cast(pa.string()), text)


def mask(flags: Cells) -> Mask:
    return np.asarray(flags.fill_null(False).to_numpy(zero_copy_only=False))


def matches(text: Cells, pattern: str) -> Mask:
    return mask(pc.match_substring_regex(text, pattern))


def group(found: Cells, name: str) -> Cells:
    """A named group of `extract_regex`; empty where the cell did not match."""
    return pc.struct_field(found, name).fill_null("")


def floats(cells: Cells) -> NDArray[np.float64]:
    """Nulls become NaN. Raises ArrowInvalid for text that is not a plain number."""
    return np.asarray(cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def integers(cells: Cells) -> Integers:
    return np.asarray(cells.cast(pa.int64()).to_numpy())


def encoded(cells: Cells) -> tuple[list[str], Integers]:
    """The distinct texts as they first appear, and which of them each cell holds."""
    found = as_text(cells).dictionary_encode()
    return found.dictionary.to_pylist(), integers(found.indices)


def check_width(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise TooLarge(f"there are more than {MAX_COLUMNS:,} columns")
