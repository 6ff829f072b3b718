"""A look at the opening cells of each column, from which its role is judged."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from colonnade.service.files import names
from colonnade.service.files.cells import BLANK, TOTAL, Cells, matches, tidy
from colonnade.service.files.header import Kind, kind_of
from colonnade.service.files.numbers import FALSE, TRUE
from colonnade.service.files.read_options import ReadError, quoted
from colonnade.service.files.sheet import Block, Column, Sheet

NESTED = "value."  # How the members of a JSON `value` object are named once flattened.
_SAMPLE_ROWS = 200
_PLAIN = re.compile(r"-?\d+(\.\d*)?([eE][-+]?\d+)?", re.ASCII)
_MILLIONS = re.compile(r"[,. ](\d{3})[,. ](\d{3})")
_FORMATTED = re.compile(r"(\d{1,3}(?:[,.' ]\d{3})+|\d+)(?:[.,]00?)?|\d(?:\.\d+)?[eE]\+?0?\d")


@dataclass(frozen=True, eq=False)
class Sample:
    """The first filled cells of a column."""

    index: int
    name: str
    text: list[str]
    opening: Cells  # All its cells in the first block.
    noun: str

    def column(self, block: Block) -> Column:
        name = self.name or str(self.index + 1)
        return Column(name, block.columns[self.index], block.lines, self.noun)

    @cached_property
    def cleaned(self) -> list[str]:
        """Without the labels of totals, and with whole numbers as bare digits."""
        return [ungrouped(cell) for cell in self.text if not re.search(TOTAL, cell)]

    def share(self, pattern: str) -> float:
        found = list(filter(re.compile(pattern).fullmatch, self.cleaned))
        return len(found) / max(1, len(self.cleaned))

    @cached_property
    def kind(self) -> Kind:
        kinds = Counter(map(kind_of, self.text[:25]))
        return max(kinds, key=lambda kind: (kinds[kind], kind != "text"), default="blank")

    @cached_property
    def numbers(self) -> np.typing.NDArray[np.float64]:
        """Roughly, since the decimal mark is not yet known."""
        plain = (_MILLIONS.sub(r"\1\2", cell).replace(",", ".") for cell in self.text)
        return np.clip([float(cell) for cell in plain if _PLAIN.fullmatch(cell)], -1e300, 1e300)

    @property
    def is_steady(self) -> bool:
        """Whether the numbers run one way, as times do."""
        steps = np.sign(np.diff(self.numbers))
        return bool(abs(steps.sum()) >= 0.6 * abs(steps).sum())

    @property
    def is_epoch(self) -> bool:
        """Whether all are times from 1990 to 2100, in some unit."""
        return any(self.lies_within(6e8 * unit, 4.1e9 * unit) for unit in (1, 1e3, 1e6, 1e9))

    @property
    def even_step(self) -> float:
        """The size of the step from each number to the next; 0 if the steps differ."""
        steps = np.diff(self.numbers)
        return abs(float(steps[0])) if len(steps) > 1 and np.allclose(steps, steps[0]) else 0.0

    def lies_within(self, low: float, high: float) -> bool:
        return bool(len(self.numbers) and low <= self.numbers.min() <= self.numbers.max() <= high)

    @property
    def is_whole(self) -> bool:
        return bool((self.numbers == np.floor(self.numbers)).all())

    @property
    def is_label(self) -> bool:
        return names.is_label(self.name) or (names.is_verdict(self.name) and self.is_whole)

    @property
    def is_boolean(self) -> bool:
        return self.kind == "text" and self.share(f"{TRUE}|{FALSE}") == 1

    @cached_property
    def share_of_numbers(self) -> float:
        """A column may open with an outage, or in a long table with a stream of words."""
        spread = self.opening[:: len(self.opening) // 100 + 1]
        kinds = Counter(map(kind_of, tidy(spread).to_pylist()))
        return kinds["number"] / max(1, kinds.total() - kinds["blank"])

    @property
    def is_binary(self) -> bool:
        return bool(np.isin(self.numbers, (0, 1)).all())


def ungrouped(cell: str) -> str:
    """Bare digits, where a spreadsheet has formatted a whole number: 2,026, 7.0 or 1.2E+01."""
    if not (found := _FORMATTED.fullmatch(cell)):
        return cell
    return re.sub(r"\D", "", found[1]) if found[1] else f"{float(cell):.10g}"


def take_samples(sheet: Sheet) -> tuple[list[Sample], Block | None]:
    """Reads on until every column has shown a value, so a field that starts late is found."""
    texts: list[list[str]] = [[] for _ in sheet.names]
    first = None
    for block in sheet.blocks():
        first = first or (block if len(block.lines) else None)
        for index, cells in enumerate(block.columns):
            for part in (cells[:_SAMPLE_ROWS], cells):
                if len(texts[index]) < min(25, len(cells)):
                    text = tidy(part)
                    filled = text.filter(~matches(text, BLANK))[:_SAMPLE_ROWS].to_pylist()
                    texts[index] = max(texts[index], filled, key=len)
        if all(map(len, texts)):
            break
    openings = first.columns if first else [pa.array([], pa.string())] * len(texts)
    columns = enumerate(zip(sheet.names, texts, openings, strict=True))
    return [Sample(index, *column, sheet.noun) for index, column in columns], first


def named(samples: list[Sample], name: str, option: str) -> Sample:
    for spelling in (str, names.plain):
        for sample in samples:
            own = sample.name, sample.name.removeprefix(NESTED)
            if sample.name and spelling(name) in map(spelling, own):
                return sample
    if name.isascii() and name.isdigit() and 1 <= int(name[:9]) <= len(samples):
        return samples[int(name) - 1]
    raise ReadError(f"there is no column {quoted(name)}; {listed(samples)}", option, "NAME")


def listed(samples: list[Sample]) -> str:
    shown = ", ".join(quoted(s.name) if s.name else str(s.index + 1) for s in samples[:12])
    return f"the columns are {shown}{', …' if len(samples) > 12 else ''}"
