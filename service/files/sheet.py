"""What every format is read into: named columns of cells, a block of rows at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from colonnade.service.files.cells import Cells, Integers, Mask
from colonnade.service.files.read_options import ReadError, TooLarge, quoted

BLOCK_CHARACTERS = 1 << 20
BLOCK_CELLS = 1 << 20
MAX_COLUMNS = 4096
RARE = 0.1  # More stray lines or cells than this share suggest that a file is being misread.


@dataclass(frozen=True)
class Column:
    """One block of one column, able to say where a cell came from."""

    name: str
    cells: Cells
    lines: Integers
    noun: str

    def take(self, rows: Integers) -> "Column":
        return Column(self.name, self.cells.take(rows), self.lines[rows], self.noun)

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
    lines: Integers

    def filter(self, keep: Mask) -> "Block":
        if keep.all():
            return self
        return Block([cells.filter(keep) for cells in self.columns], self.lines[keep])


@dataclass(frozen=True)
class Sheet:
    names: list[str]
    blocks: Callable[[], Iterator[Block]]  # From the first row, at each call.
    noun: str = "row"  # What `Block.lines` counts.
    skipped: dict[int, str] = field(default_factory=dict)  # The lines so far that held no data.
    has_header: bool = True
    separator: str = ""  # Empty unless the format is delimited text.
    filled_down: tuple[int, ...] = ()  # The columns whose labels stand for the rows below.
    notes: list[str] = field(default_factory=list)  # What has been assumed about it.


def check_width(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise TooLarge(f"there are more than {MAX_COLUMNS:,} columns")
