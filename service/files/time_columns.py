"""Finds the column that holds the time, or the several that hold its parts."""

import numpy as np

from colonnade.service.files import names, periods
from colonnade.service.files.dates import DATE
from colonnade.service.files.periods import Spelling
from colonnade.service.files.read_options import ReadOptions
from colonnade.service.files.samples import NESTED, Sample, named, ungrouped

SERIAL_DATES = (20_000, 80_000)  # A spreadsheet's numbers for the years 1954 to 2119.
_ELAPSED_NAMES = ("time", "t", "time s", "time ms")
_VARYING_DATES = 4  # The least merit that outranks a year and its parts.


def find_time(
    samples: list[Sample], free: list[Sample], options: ReadOptions, has_header: bool
) -> Spelling:
    """A lone column whose cells are read as they stand is spelt by `str`."""
    if options.time_column == "none":
        return {}
    free = [s for s in free if not names.is_value(s.name) and not s.name.startswith(NESTED)]
    parts = periods.find_parts(free)
    if options.time_column is not None:
        merit, chosen = _VARYING_DATES, named(samples, options.time_column, "time_column")
    else:
        merits = [(_merit(s, samples, has_header), s) for s in free]
        merit, chosen = max(merits, key=lambda pair: pair[0], default=(0, samples[0]))
    yields = merit < _VARYING_DATES or (chosen in parts.values() and not options.time_unit)
    if yields and "year" in parts and len(parts) < len(samples):
        time = periods.date_of(parts)
        has_day = parts.get("day") in time
    elif not merit or (options.time_unit and chosen.kind == "number"):
        return {chosen: str} if merit else {}
    elif time := periods.pair_in(chosen):
        if has_day := "day" in parts:
            time[parts["day"]] = periods.piece("-")
    else:
        time = {chosen: ungrouped if _is_packed(chosen) else str}
        has_day = chosen.kind == "date" or chosen.share(r"\d{8}") == 1
        has_day &= not chosen.share(".*:.*")
    if has_day and (clocks := [s for s in free if s.kind == "clock"]):
        return time | {min(clocks, key=lambda s: abs(s.index - [*time][-1].index)): " {}".format}
    return time | periods.clock_of(parts) if has_day else time


def repeats_time(sample: Sample, time: list[Sample]) -> bool:
    """Whether it is a part of the calendar, the end of an interval, or the time in epoch units."""
    # A short heading, or `min`, may as well name a measurement.
    parts = {*names.calendar_parts(sample.name)} - {"minute", "second"}
    is_part = len(sample.name) > 2 and any(periods.holds(sample, part) for part in parts)
    is_part |= parts == {"year"} and sample.is_steady
    is_end = bool(time) and names.is_end(sample.name) and sample.is_epoch
    if is_part or is_end or periods.pair_in(sample):
        return True
    if len(time) != 1 or not sample.is_epoch or len(sample.numbers) != len(time[0].text):
        return False
    try:
        moments = np.array([cell[:19] for cell in time[0].text], "datetime64[s]").view(np.int64)
    except ValueError:
        return False
    offsets = sample.numbers // 1000 ** round(np.log10(sample.numbers[0] / 2e9) / 3) - moments
    return bool((offsets % 900 == 0).all() and (abs(offsets) < 86_400).all())


def _is_packed(sample: Sample) -> bool:
    """Whether a column of digits holds 20240131 or 202401311200 rather than epoch times."""
    # A few epoch seconds can pass for yyyymmddhh by chance.
    few = len(sample.text) <= 20 and sample.share(r"\d{10}(\..*)?")
    return sample.kind == "number" and sample.share(DATE.pattern) == 1 and not few


def _merit(sample: Sample, samples: list[Sample], has_header: bool) -> int:
    name, says_time = names.plain(sample.name), names.is_time(sample.name)
    if names.is_surely_time(name) and sample.kind != "clock":
        return 7 if "stamp" in name else 6
    if sample.kind == "date":
        varies = len(set(sample.text)) > 1
        return 3 + varies + (says_time and varies)
    if sample.kind == "number" and says_time and sample.is_epoch:
        return 5
    others = any(s.kind == "number" or names.is_value(s.name) for s in samples if s is not sample)
    if others and (periods.pair_in(sample) or (names.is_period(name) and _is_packed(sample))):
        return _VARYING_DATES
    if sample.kind != "number" or not others:
        # Times in a form that is not understood must be reported, not passed over.
        return int(name == "time" and sample.kind == "text")
    serial = (says_time or names.is_period(name)) and sample.lies_within(*SERIAL_DATES)
    if sample.is_steady and (serial or name in _ELAPSED_NAMES):
        return 5
    placed = sample.index == 0 or not has_header
    hinted = names.may_be_time(name) and len(set(sample.text)) > len(sample.text) / 20 + 1
    return 2 * (sample.is_epoch and (placed or hinted) and sample.is_steady)
