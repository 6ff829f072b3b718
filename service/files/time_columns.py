"""Finds the column that holds the time, or the several that hold its parts."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from colonnade.service.files import names
from colonnade.service.files.cells import matches
from colonnade.service.files.dates import are_packed
from colonnade.service.files.periods import (
    Piece,
    clock_of,
    date_of,
    find_parts,
    is_calendar,
    pair_in,
)
from colonnade.service.files.read_options import ReadOptions
from colonnade.service.files.samples import NESTED, Sample, named

SERIAL_DATES = (20_000, 80_000)  # A spreadsheet's numbers for the years 1954 to 2119.
_ELAPSED_NAMES = ("time", "t", "time s", "time ms")
_VARYING_DATES = 4  # The least merit that outranks a year and its parts.


def find_time(
    samples: list[Sample], free: list[Sample], options: ReadOptions, has_header: bool
) -> list[Piece]:
    if options.time_column == "none":
        return []
    free = [s for s in free if not names.is_value(s.name) and not s.name.startswith(NESTED)]
    parts = find_parts(free)
    if options.time_column is not None:
        merit, chosen = _VARYING_DATES, named(samples, options.time_column, "time_column")
    else:
        merits = [(_merit(s, samples, has_header), s) for s in free]
        merit, chosen = max(merits, key=lambda pair: pair[0], default=(0, samples[0]))
    yields = merit < _VARYING_DATES or (chosen in parts.values() and not options.time_unit)
    if yields and len(parts) < len(samples) and (date := date_of(parts)):
        has_day = date[-1].sample is parts.get("day")
    elif not merit:
        return []
    elif not options.time_unit and (pair := pair_in(chosen)):
        has_day = pair.lead == "-" and "day" in parts
        date = [pair, Piece(parts["day"], "-")] if has_day else [pair]
    else:
        date, is_dated = (
            [Piece(chosen)],
            chosen.kind == "date" or matches(chosen.filled, r"^\d{8}$").all(),
        )
        has_day = is_dated and not matches(chosen.text, ":").any()
    if not has_day:
        return date
    if clocks := [s for s in free if s.kind == "clock"]:
        return [*date, Piece(min(clocks, key=lambda s: abs(s.index - date[-1].sample.index)), " ")]
    return [*date, *clock_of(parts)]


def repeats_time(sample: Sample, time: list[Sample]) -> bool:
    """Whether it is a part of the calendar, or the same moments in epoch units in some zone."""
    if is_calendar(sample):
        return True
    if len(time) != 1 or not sample.is_epoch or len(sample.numbers) != len(time[0].text):
        return False
    try:
        moments = pc.utf8_slice_codeunits(time[0].text, 0, 19).cast(pa.timestamp("s"))
    except pa.ArrowInvalid:
        return False
    unit = 1000 ** round(np.log10(sample.numbers[0] / 2e9) / 3)
    offsets = sample.numbers // unit - moments.cast(pa.int64()).to_numpy()
    return bool((offsets % 900 == 0).all() and (abs(offsets) < 86_400).all())


def _merit(sample: Sample, samples: list[Sample], has_header: bool) -> int:
    name, says_time = names.plain(sample.name), names.is_time(sample.name)
    if names.is_surely_time(name) and sample.kind != "clock":
        return 7 if "stamp" in name else 6
    if sample.kind == "date":
        varies = len(sample.text.unique()) > 1
        return 3 + varies + (says_time and varies)
    if sample.kind == "number" and says_time and sample.is_epoch:
        return 5
    others = any(s.kind == "number" or names.is_value(s.name) for s in samples if s is not sample)
    if others and (pair_in(sample) or (names.is_period(name) and are_packed(sample.filled))):
        return _VARYING_DATES
    if sample.kind != "number" or not others:
        # Times in a form that is not understood must be reported, not passed over.
        return int(name == "time" and sample.kind == "text")
    serial = (says_time or names.is_period(name)) and sample.lies_within(*SERIAL_DATES)
    if sample.is_steady and (serial or name in _ELAPSED_NAMES):
        return 5
    placed = sample.index == 0 or not has_header
    hinted = names.may_be_time(name) and len(sample.text.unique()) > len(sample.text) / 20 + 1
    return 2 * (sample.is_epoch and (placed or hinted) and sample.is_steady)
