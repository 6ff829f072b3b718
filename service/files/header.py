"""Finds the separator, the header and the first row of data in the opening lines of a table."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from colonnade.service.files import names
from colonnade.service.files.cells import BLANK
from colonnade.service.files.dates import CLOCK, DATE, YEAR
from colonnade.service.files.numbers import NUMBER
from colonnade.service.files.read_options import ReadError, ReadOptions, quoted
from colonnade.service.files.sheet import check_width

Kind = Literal["blank", "number", "date", "clock", "text"]
Row = tuple[int, list[str]]  # The line on which it starts, and its cells.

FEWEST_DATED_COLUMNS = 8  # Of a table that has its dates across the top.
SPACES = " "
ONE_COLUMN = "\x1f"  # A separator that no text holds.
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": SPACES, "none": ONE_COLUMN}
# Single quotes, and what keeps a spreadsheet from reformatting a cell.
AS_TEXT, BARE = r"""^(?:="(.*)"|'(.*)'|'([-+]?\d.*))$""", r"\1\2\3"
_BLANK = re.compile(BLANK)
_SPACED_CELL = re.compile(r'"([^"]*)"|(\S+(?: \d\d?:\d\d\S*(?: [AP]M)?)?)')
_DOTTED = re.compile(r"(?!\d{1,3}(\.\d{3})+$)\d+(\.\d+){2,}")  # An address or a version.
_RUN_IN_DATE = re.compile(r"\d{5}-\d\d-\d\d|\d{3}[./]\d\d[./]\d{4}")
_UNITS = re.compile(r"(?i)[(\[].*[)\]]|units?|[^a-z]*|.{0,3}|.+/.+|utc|count|percent|seconds|bytes")


@dataclass(frozen=True)
class Header:
    separator: str
    names: list[str] | None
    width: int
    first_line: int  # Of the data.
    skipped: dict[int, str]


def kind_of(cell: str) -> Kind:
    text = unicodedata.normalize("NFKC", cell[:100]).replace("−", "-").strip()
    text = re.sub(AS_TEXT, BARE, text)
    if _BLANK.match(text):
        return "blank"
    if DATE.match(text) and not re.fullmatch(r"[\d]+(\.\d+)?", text):
        return "date"
    if CLOCK.match(text):
        return "clock"
    return "number" if NUMBER.match(text) and not _DOTTED.fullmatch(text) else "text"


def split_rows(
    lines: Iterable[str], separator: str, first: int = 1, strict: bool = True
) -> Iterator[Row]:
    if separator == SPACES:
        for number, line in enumerate(lines, first):
            yield number, [a or b for a, b in _SPACED_CELL.findall(line)]
        return
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    number = first
    try:
        for cells in reader:
            yield number, cells
            number = first + reader.line_num
    except csv.Error as error:
        raise ReadError(
            f"line {number}: a quote is unclosed or misplaced, or a cell is too long ({error})"
        ) from None


def find_header(lines: list[str], options: ReadOptions) -> Header:
    separator = _find_separator(lines, options)
    rows = _filled_rows(lines, separator)
    if not rows:
        raise ReadError("there is no data")
    if len(rows) == 1 and not lines[-1].endswith("\n") and _is_run_together(rows[0][1]):
        raise ReadError(
            "the rows are all on one line. With curl, use --data-binary @FILE: -d drops line ends"
        )
    check_width(max(len(cells) for _, cells in rows))
    kinds = [[kind_of(cell) for cell in cells] * (not _are_years(cells)) for _, cells in rows]
    end = _second_header(rows, kinds)
    rows, kinds = rows[:end], kinds[:end]
    start = _first_data_row(rows, kinds)
    at = _header_row([cells for _, cells in rows[:start]], _usual_width(rows[start:] or rows))
    if options.header_line is not None:
        at = _row_on_line(rows, options.header_line)
        start = 0 if at is None else max(start, at + 1)
    header = None
    if at is not None:
        header = [re.sub(AS_TEXT, BARE, cell.strip()) for cell in rows[at][1]]
        start = next((i for i in range(at + 1, start) if _is_data(rows[i][1], header)), start)
        if _has_row_names(header, rows[start:]):
            header.insert(0, "")
    elif start and all(row == ["blank"] for row in kinds[:start]):
        start = 0
    return Header(
        separator,
        header,
        len(header) if header else max(len(cells) for _, cells in rows[start:] or rows),
        rows[start][0] if start < len(rows) else len(lines) + 1,
        {line: " ".join(cells) for i, (line, cells) in enumerate(rows[:start]) if i != at},
    )


def _second_header(rows: list[Row], kinds: list[list[Kind]]) -> int:
    """Where names come again under dated rows: the next table may order its columns otherwise."""
    titles, dated = set[str](), 0
    for at, ((_, cells), kind) in enumerate(zip(rows, kinds, strict=True)):
        dated += "date" in kind and "number" in kind
        if set(kind) <= {"text", "blank"}:
            if dated > 2 and len(titles.intersection(cells)) > 1:
                return at
            titles.update(filter(None, cells))
    return len(rows)


def _is_run_together(cells: list[str]) -> bool:
    """Whether numbers follow a heading, or dates have run into the cells before them."""
    headed = names.is_known(cells[0]) and len(cells) > 2 and kind_of(cells[-1]) == "number"
    return headed or sum(bool(_RUN_IN_DATE.search(cell)) for cell in cells) > 1


def _row_on_line(rows: list[Row], wanted: int) -> int | None:
    at = next((i for i, (line, _) in enumerate(rows) if line == wanted), None)
    if wanted and at is None:
        raise ReadError(f"line {wanted} holds no header", "header_line", "NUMBER", "0")
    return at


def _is_data(cells: list[str], header: list[str]) -> bool:
    """Under the header, a row with a number is faulty data, to be reported and not skipped."""
    lone_gap = len(header) == 1 and kind_of(cells[0]) == "blank" and "-" not in cells[0]
    return lone_gap or bool(re.search(r"(?<![\w/^])\d", " ".join(cells)))


def _has_row_names(header: list[str], data: list[Row]) -> bool:
    """R numbers the rows in a column that it gives no heading."""
    return len(data) > 1 and all(
        len(cells) == len(header) + 1 and cells[0] == str(number)
        for number, (_, cells) in enumerate(data, 1)
    )


def _filled_rows(lines: list[str], separator: str) -> list[Row]:
    rows = split_rows(lines, separator, strict=False)
    return [(line, cells) for line, cells in rows if any(cell.strip() for cell in cells)]


def _usual_width(rows: list[Row]) -> int:
    widths = Counter(sum(bool(c.strip()) for c in cells) for _, cells in rows)
    return max(widths, key=lambda width: (widths[width], width))


def _find_separator(lines: list[str], options: ReadOptions) -> str:
    if options.separator is not None:
        separator = _SEPARATOR_NAMES.get(options.separator, options.separator)
        if len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0':
            raise ReadError(
                f"{quoted(separator)} is not a separator", "separator", ";", "tab", "space"
            )
        return separator
    if declared := re.fullmatch(r'(?i)"?sep=([,;|\t])"?\s*', lines[0] if lines else ""):
        return declared[1]
    # Commas come late, since they also turn up inside numbers and dates.
    for separator in ("\t", ";", "|", ","):
        if _splits(lines, separator) and not (
            separator == "," and _one_number_a_line(lines, options)
        ):
            return separator
    filled = [line.strip(' "\n') for line in lines if line.strip()]
    whole = any(kind_of(line) not in ("text", "blank") for line in filled[-3:])
    if whole and sum(map(_is_several_numbers, filled)) <= len(filled) / 10:
        return ONE_COLUMN
    everywhere = (s for s in "\t;|," if all(s in line for line in filled))
    return next(everywhere, SPACES if _splits(lines, SPACES) else ONE_COLUMN)


def _is_several_numbers(line: str) -> bool:
    """12 3.5 is, while 12 345.5 may have a space for its thousands."""
    return kind_of(line) == "number" and bool(re.search(r"\d{4} \d|\d +(\d\d?|\d{4,})\b", line))


def _splits(lines: list[str], separator: str) -> bool:
    """Whether most of the lines that hold data fall into cells, one of them a number or a time."""
    rows = [
        cells for _, cells in _filled_rows(lines, separator) if re.search(r"\d", "".join(cells))
    ]
    rows = rows[-20:]
    good = sum(
        len(cells) > 1 and any(kind_of(c) not in ("text", "blank") for c in cells) for cells in rows
    )
    return good > 0 and good >= len(rows) / 2


def _one_number_a_line(lines: list[str], options: ReadOptions) -> bool:
    """Whether 12,5 is one number with a decimal comma, or two columns."""
    texts = [line.strip() for line in lines if line.strip()]
    start = next((i for i, text in enumerate(texts) if kind_of(text) == "number"), len(texts))
    numbers = [text for text in texts[start:] if kind_of(text) != "blank"]
    form = r"[-+−]?(\d+|\d{1,3}(\.\d{3})+)(,\d+([eE][-+]?\d+)?)?"
    if not numbers or not all(re.fullmatch(form, text) for text in numbers):
        return False
    if start:
        # A remark may stand between the header and rows that open with a date or an epoch time.
        above = texts[:start] if re.match(r"\d{8}", numbers[0]) else texts[start - 1 : start]
        return "," not in "".join(above)
    if options.decimal or not all("," in text for text in numbers):
        return options.decimal != "point"
    firsts = [float(text.split(",")[0].replace("−", "-").replace(".", "")) for text in numbers]
    steps = [b - a for a, b in pairwise(firsts)]
    if min(map(abs, firsts)) >= 1e8 or (steps and (min(steps) > 0 or max(steps) < 0)):
        return False
    if any(re.search(r",0\d", text) for text in numbers):
        return True
    problem = f"line 1: {quoted(numbers[0])} could be one number or two columns"
    raise ReadError(problem, "decimal", "comma", "point")


def _first_data_row(rows: list[Row], kinds: list[list[Kind]]) -> int:
    """The first of a run of rows whose times and numbers stand where the last rows have them."""
    tail = [row for row in kinds[-20:] if set(row) - {"text", "blank"}]
    usual: dict[int, Kind] = {}
    for column in range(max(map(len, tail), default=0)):
        seen = Counter(row[column] for row in tail if column < len(row) and row[column] != "blank")
        if seen and seen.total() * 2 > len(tail) and (kind := seen.most_common(1)[0][0]) != "text":
            usual[column] = kind
    if not usual:
        return 1

    def agreeing(row: int) -> list[Kind]:
        cells = rows[row][1]
        if _is_numbering(cells, row) or (row == 0 and any(map(names.is_surely_time, cells))):
            return []
        return [kind for i, kind in usual.items() if kinds[row][i : i + 1] == [kind]]

    whole = [len(agreeing(row)) == len(usual) for row in range(len(rows))]
    runs = (row for row in range(len(rows)) if all(whole[row : row + 3]))
    start = next(runs, whole.index(True) if True in whole else len(rows))
    dated = "date" in usual.values()
    while start and ("date" in agreeing(start - 1) if dated else agreeing(start - 1)):
        start -= 1
    return start


def _is_numbering(cells: list[str], row: int) -> bool:
    """The header that pandas writes for unnamed columns: 0,1,2 or ,0."""
    numbers = cells[1:] if cells[0] == "" else cells
    enough = cells[0] == "" or len(cells) > 2
    return row == 0 and enough and numbers == [str(i) for i in range(len(numbers))]


def _are_years(cells: list[str]) -> bool:
    """A header of years, after the heading of the rows' names or periods."""
    years = [int(cell) for cell in cells if re.fullmatch(YEAR, cell)]
    enough = len(years) >= (2 if names.is_part(cells[0]) else FEWEST_DATED_COLUMNS)
    return enough and {b - a for a, b in pairwise(years)} in ({1}, {-1})


def _header_row(above: list[list[str]], width: int) -> int | None:
    """Which of the rows above the data names its columns, and is not a title or a row of units."""

    def merit(row: int) -> tuple[bool, bool, bool, int]:
        cells = [cell.strip() for cell in above[row]]
        described = all(kind_of(cell) in ("text", "blank") for cell in cells)
        described &= not any(re.search(r"\d[.,]\d", cell) for cell in cells)
        units = all(_UNITS.fullmatch(cell) for cell in cells)
        known = (described and any(map(names.is_known, cells))) or _are_years(cells)
        return known, described, not units, row

    wide = [row for row, cells in enumerate(above) if len(cells) >= width]
    filled = [row for row in wide if sum(bool(c.strip()) for c in above[row]) * 2 >= width]
    best = max(filled, key=merit, default=None)
    if best is None and above and any(map(names.is_known, above[-1])):
        return len(above) - 1  # Narrower than the data, which the first row will report.
    return best
