"""What a user can settle about a file, and the errors that ask them to."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal
from urllib.parse import quote

DateOrder = Literal["day-first", "month-first", "year-first"]
DecimalMark = Literal["point", "comma"]
TimeUnit = Literal["s", "ms", "us", "ns", "days"]


@dataclass(frozen=True)
class ReadOptions:
    """Whatever is None is found from the content. Columns go by name, or by number from 1."""

    time_column: str | None = None  # "none": there is no such column.
    value_columns: tuple[str, ...] | None = None
    stream_columns: tuple[str, ...] | None = None  # Empty or ("none",): one stream.
    categories: tuple[str, ...] = ()  # Value columns that hold labels, not amounts.
    label_column: str | None = None  # It marks the known anomalies, and is not scored.
    date_order: DateOrder | None = None
    decimal: DecimalMark | None = None
    time_unit: TimeUnit | None = None
    separator: str | None = None
    header_line: int | None = None  # 0: there is no header.
    missing: tuple[str, ...] = ()  # Cells that mean "no value", besides the usual ones.
    time_zone: str = "UTC"  # Of the timestamps that name no zone.
    sheet: str | None = None  # Of a workbook, by name or by number from 1.
    encoding: str | None = None
    strict: bool = False  # Refuse stray lines and words, where no note could tell of them.


class ReadError(ValueError):
    """The input cannot be read with certainty. `option`, set to one of `choices`, settles it."""

    def __init__(self, problem: str, option: str = "", *choices: str) -> None:
        super().__init__(problem, option, *choices)
        self.problem, self.option, self.choices = problem, option, choices

    def __str__(self) -> str:
        return self._worded(f"--{self.option.replace('_', '-')} ", shlex.quote)

    def for_http(self) -> str:
        return self._worded(f"?{self.option}=", quote)

    def _worded(self, lead: str, escape: Callable[[str], str]) -> str:
        if not self.option:
            return self.problem
        return f"{self.problem}: pass {' or '.join(lead + escape(c) for c in self.choices)}"


class TooLarge(ReadError):
    """The input exceeds the caller's limit."""


def quoted(text: object) -> str:
    """A cell or name, short enough for a message."""
    shown = str(text)
    return repr(shown if len(shown) <= 40 else shown[:39] + "…")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
