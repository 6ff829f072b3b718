"""Decides which columns hold the time, the values and the stream's name."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from colonnade.service.files import names
from colonnade.service.files.cells import BLANK, matches, tidy
from colonnade.service.files.periods import Spelling
from colonnade.service.files.read_options import ReadError, ReadOptions, quoted
from colonnade.service.files.samples import NESTED, Sample, listed, named, take_samples
from colonnade.service.files.sheet import Sheet
from colonnade.service.files.stream_columns import find_streams
from colonnade.service.files.time_columns import find_time, repeats_time


@dataclass(frozen=True)
class Roles:
    spelling: Spelling
    values: list[Sample]
    streams: list[Sample]
    categories: set[int]
    unused: list[Sample]
    label: Sample | None = None  # It marks the known anomalies.

    @property
    def time(self) -> list[Sample]:
        return list(self.spelling)

    def doubts(self) -> list[str]:
        """Tables side by side each have their own times."""
        first, last = self.values[0].index, self.values[-1].index
        return [
            f"columns after {quoted(s.name)} are not timed by it; if they are another table, "
            f"pass --time-column {s.index + 1} and --value-column for each"
            for s in self.unused
            if self.time and s.kind == "date" and self.time[0].index < first < s.index < last
        ][:1]

    def with_streams(self, keys: Sequence[Sample]) -> "Roles":
        values, unused = ([s for s in some if s not in keys] for some in (self.values, self.unused))
        streams = sorted([*self.streams, *keys], key=lambda s: s.index)
        return Roles(self.spelling, values, streams, self.categories, unused, self.label)


def find_roles(sheet: Sheet, options: ReadOptions) -> Roles:
    samples, first = take_samples(sheet)
    categories = [named(samples, name, "") for name in options.categories]
    values = [named(samples, name, "value_column") for name in options.value_columns or ()]
    streams = [
        named(samples, name, "stream_column")
        for name in options.stream_columns or ()
        if name != "none"
    ]
    label = named(samples, options.label_column, "label_column") if options.label_column else None
    for sample in values:
        if sample.is_label or sample is label:
            raise ReadError(f"column {quoted(sample.name)} is a label, which is never scored")

    def free(*taken: list[Sample]) -> list[Sample]:
        used = {sample.index for some in taken for sample in some}
        return [sample for sample in samples if sample.index not in used and sample is not label]

    spelling = find_time(samples, free(values, streams, categories), options, sheet.has_header)
    time = list(spelling)
    if options.stream_columns is None and first:
        streams = find_streams(free(time, values, categories), time, sheet, first)
    values = values or _find_values(free(time, streams, categories), time, sheet.has_header)
    values = list({sample.index: sample for sample in values + categories}.values())
    if not values and not first:
        raise ReadError("there is a header but no data")
    if not values:
        raise ReadError(f"no column holds numbers; {listed(samples)}", "value_column", "NAME")
    categories += [s for s in values if s.name.startswith(NESTED) and s.kind == "text"]
    unused = [s for s in free(time, values, streams) if s.name or s.kind != "blank"]
    return Roles(spelling, values, streams, {sample.index for sample in categories}, unused, label)


def _find_values(free: list[Sample], time: list[Sample], has_header: bool) -> list[Sample]:
    nested = [s for s in free if s.name.startswith(NESTED)]
    called_value = [s for s in free if names.is_value(s.name)]
    if nested or called_value:
        return nested + [s for s in called_value if s.kind != "blank" or not nested]
    # In the output of `colonnade score`, only results follow the score.
    free = list(takewhile(lambda s: s.name != "raw_score", free))
    measured = [s for s in free if not s.is_label and not (names.is_flag(s.name) and s.is_binary)]
    mixed = [s for s in measured if s.kind == "text" and s.share_of_numbers > 0.1]
    numeric = [
        s for s in measured if s.kind == "number" or (s in mixed and s.share_of_numbers > 0.85)
    ]
    if len(numeric) > 1 and not has_header and numeric[-1].is_binary:
        numeric.pop()
    values = [s for s in numeric if not (_numbers_rows(s, has_header) or _is_aside(s, has_header))]
    values = [s for s in values if not repeats_time(s, time)]
    return values or mixed[-1:] or [s for s in measured if s.is_boolean] or numeric[-1:]


def _is_aside(sample: Sample, has_header: bool) -> bool:
    """A few figures that someone worked out beside the table, under no heading."""
    return has_header and not sample.name and matches(tidy(sample.opening), BLANK).mean() > 0.9


def _numbers_rows(sample: Sample, has_header: bool) -> bool:
    if names.is_elapsed(sample.name):
        return sample.even_step > 0
    return names.is_row_number(sample.name) and (
        sample.even_step == 1
        or (has_header and sample.index == 0 and not sample.name)
        or names.plain(sample.name) == "id"
    )
