"""A look at the opening cells of each column, from which its role is judged."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from colonnade.service.files import names
from colonnade.service.files.cells import (
    BLANK,
    TOTAL,
    Block,
    Cells,
    Column,
    Sheet,
    floats,
    matches,
    tidy,
    ungrouped,
)
from colonnade.service.files.header import Kind, kind_of
from colonnade.service.files.numbers import FALSE, TRUE
from colonnade.service.files.read_options import ReadError, quoted

NESTED = "value."  # How the members of a JSON `value` object are named once flattened.
_SAMPLE_ROWS = 200


@dataclass(frozen=True, eq=False)
class Sample:
    """The first filled cells of a column."""

    index: int
    name: str
    text: Cells
    opening: Cells  # All its cells in the first block.
    noun: str

    def column(self, block: Block) -> Column:
        name = self.name or str(self.index + 1)
        return Column(name, block.columns[self.index], block.lines, self.noun)

    @cached_property
    def filled(self) -> Cells:
        """As the cells of a date would be read: without totals, or marks in whole numbers."""
        return ungrouped(self.text.filter(~matches(self.text, TOTAL)))

    @cached_property
    def kind(self) -> Kind:
        kinds = Counter(map(kind_of, self.text[:25].to_pylist()))
        return max(kinds, key=lambda kind: (kinds[kind], kind != "text"), default="blank")

    @cached_property
    def numbers(self) -> np.typing.NDArray[np.float64]:
        """Roughly, since the decimal mark is not yet known."""
        plain = pc.replace_substring(
            pc.replace_substring_regex(self.text, r"[,. ](\d{3})[,. ](\d{3})", r"\1\2"), ",", "."
        )
        return floats(plain.filter(matches(plain, r"^-?\d+(\.\d*)?([eE][-+]?\d+)?$")))

    @property
    def is_steady(self) -> bool:
        """Whether the numbers run one way, as times do."""
        steps = np.sign(np.diff(self.numbers.clip(-1e300, 1e300)))
        return bool(abs(steps.sum()) >= 0.6 * abs(steps).sum())

    @property
    def is_epoch(self) -> bool:
        """Whether all are times from 1990 to 2100, in some unit."""
        return any(self.lies_within(6e8 * unit, 4.1e9 * unit) for unit in (1, 1e3, 1e6, 1e9))

    @property
    def even_step(self) -> float:
        """The size of the step from each number to the next; 0 if the steps differ."""
        steps = np.diff(self.numbers.clip(-1e300, 1e300))
        return abs(float(steps[0])) if len(steps) > 1 and np.allclose(steps, steps[0]) else 0.0

    def lies_within(self, low: float, high: float) -> bool:
        return len(self.numbers) > 0 and bool(
            ((self.numbers >= low) & (self.numbers <= high)).all()
        )

    @property
    def is_whole(self) -> bool:
        return bool((self.numbers == np.floor(self.numbers)).all())

    @property
    def is_label(self) -> bool:
        return names.is_label(self.name) or (names.is_verdict(self.name) and self.is_whole)

    @property
    def is_boolean(self) -> bool:
        return self.kind == "text" and bool(matches(self.text, f"{TRUE}|{FALSE}").all())

    @cached_property
    def share_of_numbers(self) -> float:
        """A column may open with an outage, or in a long table with a stream of words."""
        spread = self.opening[:: len(self.opening) // 100 + 1]
        kinds = Counter(map(kind_of, tidy(spread).to_pylist()))
        return kinds["number"] / max(1, kinds.total() - kinds["blank"])

    @property
    def is_binary(self) -> bool:
        return bool(np.isin(self.numbers, (0, 1)).all())


def take_samples(sheet: Sheet) -> tuple[list[Sample], Block | None]:
    """Reads on until every column has shown a value, so a field that starts late is found."""
    texts = [pa.array([], pa.string())] * len(sheet.names)
    first = None
    for block in sheet.blocks():
        first = first or (block if len(block.lines) else None)
        for index, cells in enumerate(block.columns):
            for part in (cells[:_SAMPLE_ROWS], cells):
                if len(texts[index]) < min(25, len(cells)):
                    text = tidy(part)
                    filled = text.filter(~matches(text, BLANK))[:_SAMPLE_ROWS]
                    texts[index] = max(texts[index], filled, key=len)
        if all(map(len, texts)):
            break
    openings = first.columns if first else texts
    columns = enumerate(zip(sheet.names, texts, openings, strict=True))
    return [Sample(index, *column, sheet.noun) for index, column in columns], first


def named(samples: list[Sample], name: str, option: str) -> Sample:
    for spelling in (str, names.plain):
        for sample in samples:
            if sample.name and spelling(name) in map(
                spelling, (sample.name, sample.name.removeprefix(NESTED))
            ):
                return sample
    if name.isascii() and name.isdigit() and 1 <= int(name[:9]) <= len(samples):
        return samples[int(name) - 1]
    raise ReadError(f"there is no column {quoted(name)}; {listed(samples)}", option, "NAME")


def listed(samples: list[Sample]) -> str:
    shown = ", ".join(quoted(s.name) if s.name else str(s.index + 1) for s in samples[:12])
    return f"the columns are {shown}{', …' if len(samples) > 12 else ''}"
