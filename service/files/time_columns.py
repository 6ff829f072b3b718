"""Finds the column that holds the time, or the several that hold its parts."""

from itertools import takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from colonnade.service.files import names
from colonnade.service.files.cells import BLANK, Cells, as_text, matches
from colonnade.service.files.dates import MONTH
from colonnade.service.files.read_options import ReadOptions
from colonnade.service.files.samples import NESTED, Sample, named
from colonnade.service.files.times import SERIAL_DATES

_RANGES = {
    "year": (1000, 2999),
    "month": (1, 12),
    "day": (1, 31),
    "hour": (0, 24),
    "minute": (0, 59),
    "second": (0, 60),
}
_ELAPSED_NAMES = ("time", "t", "time s", "time ms")


def find_time(
    samples: list[Sample], free: list[Sample], options: ReadOptions, has_header: bool
) -> list[Sample]:
    if options.time_column == "none":
        return []
    free = [s for s in free if not names.is_value(s.name) and not s.name.startswith(NESTED)]
    if options.time_column is not None:
        chosen = named(samples, options.time_column, "time_column")
    elif merits := [(m, -s.index) for s in free if (m := _merit(s, samples, has_header))]:
        chosen = samples[-max(merits)[1]]
    else:
        return _calendar_parts(free, names.CALENDAR)
    if _is_part(chosen, "year"):
        return [chosen, *_calendar_parts(free, names.CALENDAR[1:])]
    if chosen.kind != "date" or matches(chosen.text, ":").any():
        return [chosen]
    if clocks := [s for s in free if s.kind == "clock"]:
        return [chosen, min(clocks, key=lambda s: abs(s.index - chosen.index))]
    return [chosen, *_calendar_parts(free, names.CALENDAR[3:])]


def repeats_time(sample: Sample, time: list[Sample]) -> bool:
    """Whether it holds the same moments in epoch units, give or take a zone's offset."""
    if len(time) != 1 or not sample.is_epoch or len(sample.numbers) != len(time[0].text):
        return False
    try:
        moments = pc.utf8_slice_codeunits(time[0].text, 0, 19).cast(pa.timestamp("s"))
    except pa.ArrowInvalid:
        return False
    unit = 1000 ** round(np.log10(sample.numbers[0] / 2e9) / 3)
    offsets = sample.numbers // unit - moments.cast(pa.int64()).to_numpy()
    return bool((offsets % 900 == 0).all() and (abs(offsets) < 86_400).all())


def in_parts(time: list[Sample]) -> bool:
    """Whether the cells need `joined` before they can be read."""
    return len(time) > 1 or _is_part(time[0], "year")


def joined(time: list[Sample], cells: list[Cells]) -> Cells:
    """One text for each row; blank where the first part is."""
    parts = [as_text(each) for each in cells]
    first, split = parts[0], 3 if _is_part(time[0], "year") else 1
    date, clock = [*parts[:split], "1", "1"][:split], parts[split:]
    if clock and time[split].kind == "number":
        clock = [*(pc.utf8_lpad(part, 2, "0") for part in clock), "00"][:3]
    text = pc.binary_join_element_wise(*date, "-")
    if clock:
        text = pc.binary_join_element_wise(text, pc.binary_join_element_wise(*clock, ":"), " ")
    return pc.if_else(matches(first, BLANK), first, text)


def _calendar_parts(free: list[Sample], parts: tuple[str, ...]) -> list[Sample]:
    found = (next((s for s in free if _is_part(s, part)), None) for part in parts)
    return [sample for sample in takewhile(bool, found) if sample]


def _is_part(sample: Sample, part: str) -> bool:
    if names.plain(sample.name) != part:
        return False
    if part == "month" and sample.kind == "text":
        return bool(matches(sample.text, f"(?i)^{MONTH}$").all())
    return sample.kind == "number" and sample.is_whole and sample.lies_within(*_RANGES[part])


def _merit(sample: Sample, samples: list[Sample], has_header: bool) -> int:
    name, says_time = names.plain(sample.name), names.is_time(sample.name)
    if names.is_surely_time(name) and sample.kind != "clock":
        return 7 if "stamp" in name else 6
    if sample.kind == "date":
        varies = len(sample.text.unique()) > 1
        return 3 + varies + (says_time and varies)
    if sample.kind == "text":
        # Times in a form that is not understood must be reported, not passed over.
        return int(name == "time")
    if sample.kind == "number" and says_time and sample.is_epoch:
        return 5
    others = any(s.kind == "number" or names.is_value(s.name) for s in samples if s is not sample)
    if sample.kind != "number" or not others:
        return 0
    serial = (says_time or name in ("day", "week", "month")) and sample.lies_within(*SERIAL_DATES)
    if sample.is_steady and (serial or name in _ELAPSED_NAMES):
        return 5
    placed = sample.index == 0 or not has_header
    hinted = names.may_be_time(name) and len(sample.text.unique()) > len(sample.text) / 20 + 1
    return 2 * (sample.is_epoch and (placed or hinted) and sample.is_steady)
