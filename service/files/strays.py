"""Leaves out the lines and cells that are not data, and says which they were."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from colonnade.service.files.cells import BLANK, TOTAL, Cells, Mask, encoded, matches, tidy
from colonnade.service.files.columns import Roles
from colonnade.service.files.dates import DATE
from colonnade.service.files.names import is_time
from colonnade.service.files.numbers import FALSE, NUMBER, TRUE, ZERO, are_plain
from colonnade.service.files.read_options import ReadError, counted, quoted
from colonnade.service.files.sheet import RARE, Block, Column, Sheet

_WORDS = r"^\D*$|^\pL|\pL{3}"  # Unlike <0.5 or 1.2.3, which may be the very anomaly.


def without_totals(sheet: Sheet, roles: Roles) -> Sheet:
    """A total may stand above the data, under it, or after each group of rows."""

    def blocks() -> Iterator[Block]:
        for block in sheet.blocks():
            totals = _totals(block, roles) if sheet.separator else np.zeros(len(block.lines), bool)
            for row in np.flatnonzero(totals):
                sheet.skipped[int(block.lines[row])] = " ".join(str(c[row]) for c in block.columns)
            if not totals.all():
                yield block.filter(~totals)

    return replace(sheet, blocks=blocks)


def _totals(block: Block, roles: Roles) -> Mask:
    if not roles.time:
        labelled = 0 in roles.categories or any(s.index == 0 for s in roles.streams)
        return matches(block.columns[0], TOTAL) & (not labelled)
    times = [block.columns[sample.index] for sample in roles.time]
    undated = ~matches(times[0], r"\d")
    totals: Mask = np.logical_or.reduce([matches(cells, TOTAL) for cells in times])
    for cells in block.columns if undated.any() else ():
        totals |= undated & matches(cells, TOTAL)
    # Whatever else stands among the last totals belongs with them.
    at_end = np.logical_and.accumulate(undated[::-1])[::-1]
    return totals | (at_end & (totals & at_end).any())


class Strays:
    """Counts over one pass through a file."""

    def __init__(self, skipped: dict[int, str]) -> None:
        self._skipped = skipped
        self._rows = self._count = 0
        self._first: ReadError | None = None
        self._words: Counter[str] = Counter()
        self._numeric: set[str] = set()  # The streams that have shown a number.
        self._wordy: Counter[str] = Counter()  # The rows of the others.

    def sift(
        self, block: Block, time: Column | None, streams: Cells | None, amounts: dict[int, Column]
    ) -> Block:
        """Without the rows that are not data, and with the words among `amounts` made blank."""
        values, columns = list(amounts.values()), list(block.columns)
        keep = np.ones(len(values[0].lines), np.bool_)
        self._rows += len(keep)
        if all(are_plain(column.cells) for column in values):
            self._numeric.update(() if streams is None else streams.unique().to_pylist())
            return block
        texts = [tidy(column.cells) for column in values]
        number, blank, switch, words = (
            np.array([matches(text, pattern) for text in texts])
            for pattern in (f"{NUMBER.pattern}|{ZERO}", BLANK, f"{TRUE}|{FALSE}", _WORDS)
        )
        other = ~number & ~blank
        # A message in place of a row: it has no time and no number, or ends early in words.
        keep = ~((other & words & ~switch).any(0) & (2 * blank.sum(0) > len(values)))
        if time and len(rows := np.flatnonzero(~number.any(0))):
            text = tidy(time.cells.take(rows))
            timed = matches(text, DATE.pattern) | matches(text, f"{NUMBER.pattern}|{BLANK}")
            keep[rows] &= timed | ~matches(text, _WORDS)
        for row in np.flatnonzero(~keep).tolist():
            cells = (c.cells[row].as_py() or "" for c in ([time] if time else []) + values)
            if time and is_time(str(time.cells[row])) and keep[row:].any():
                raise ReadError(
                    f"{time.place(row)} starts another table; save each as its own file"
                )
            self._skipped[int(values[0].lines[row])] = " ".join(map(str, cells))
        self._tally(time or values[0], ~keep, "is on a line without data")
        titles, group = encoded(pa.repeat("", len(keep)) if streams is None else streams)
        # On and off are 1 and 0 in a stream that has no other numbers, and words elsewhere.
        for i, text in enumerate(texts):
            counts = number[i] & ~matches(text, "^[01]$")
            switch[i] &= np.bincount(group, counts | (other[i] & ~switch[i]) & keep)[group] == 0
        number, other = number | switch, other & ~switch
        if streams is not None:
            self._numeric.update(titles[i] for i in np.unique(group[number.any(0)]))
            wordy = np.bincount(group, other.any(0) & keep) > 0
            wordy &= [title not in self._numeric for title in titles]
            self._wordy.update(titles[i] for i in group[wordy[group] & keep])
            keep &= ~wordy[group]
        for index, text, stray, on in zip(
            amounts, texts, other & words & keep, switch, strict=True
        ):
            self._tally(amounts[index], stray, "is not a number")
            self._words.update(text.filter(stray).to_pylist())
            if stray.any() or on.any():
                text = pc.if_else(on, pc.if_else(matches(text, TRUE), "1", "0"), text)
                columns[index] = pc.if_else(stray, "", text)
        return Block(columns, block.lines).filter(keep)

    def _tally(self, column: Column, stray: Mask, problem: str) -> None:
        self._count += int(stray.sum())
        try:
            column.refuse_cell(stray, problem)
        except ReadError as error:
            self._first = self._first or error

    def check(self, columns: int) -> None:
        """At the end, when it is known whether they were rare."""
        if self._first and self._count > RARE * self._rows * columns:
            raise self._first
        if self._wordy and not self._numeric:
            raise ReadError("no stream holds numbers", "value_column", "NAME")

    def notes(self) -> list[str]:
        kinds = (
            (self._words, "cell", "read {} of words as missing: {}"),
            (self._wordy, "row", "left out {} of streams that hold no numbers: {}"),
        )
        return [
            note.format(counted(seen.total(), noun), ", ".join(map(quoted, list(seen)[:5])))
            + (", …" if len(seen) > 5 else "")
            for seen, noun, note in kinds
            if seen
        ]
