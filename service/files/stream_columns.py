"""Finds the columns that say which stream a row belongs to."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from colonnade.service.files import names
from colonnade.service.files.cells import Cells, Integers, as_text, encoded, mask
from colonnade.service.files.samples import NESTED, Sample
from colonnade.service.files.sheet import Block, Sheet
from colonnade.service.types.points import NO_TIME

_PROBED_TIMES = 200
_PROBED_ROWS = 200_000
_HOUR = 3_600_000_000


def find_streams(
    free: list[Sample], time: list[Sample], sheet: Sheet, first: Block
) -> list[Sample]:
    if declared := [s for s in free if names.is_declared(s.name)]:
        return declared[:1]
    candidates = [s for s in free if _can_name_streams(s, free)]
    if not candidates:
        return []
    cells = _probe(sheet, first, time, candidates)
    rows = len(cells[candidates[0].index])

    def distinct(*samples: Sample) -> int:
        return len(pc.binary_join_element_wise(*(cells[s.index] for s in samples), "\0").unique())

    def rank(sample: Sample) -> tuple[bool, bool, bool]:
        is_row_id = names.plain(sample.name) == "id" and distinct(sample) == rows
        return is_row_id, not names.is_stream(sample.name), sample.kind != "text"

    chosen: list[Sample] = []
    for sample in sorted(candidates, key=rank):
        named, repeats = names.is_stream(sample.name), distinct(sample) <= rows / 2
        # Rows that share a time but not this column belong to different streams.
        separates = time and distinct(*time, *chosen, sample) >= 1.4 * distinct(*time, *chosen)
        identifies = sample.kind == "text" or names.plain(sample.name).endswith("id")
        recurs = repeats and (sample.kind == "text" or distinct(sample) <= rows / 10)
        if (separates and (named or recurs)) or (named and repeats and identifies):
            chosen.append(sample)
    # Without a telling name, a column must also leave each stream one row for each time.
    if chosen and time and distinct(*time, *chosen) < 0.95 * rows:
        chosen = [s for s in chosen if names.is_stream(s.name)]
    return sorted(chosen, key=lambda s: s.index)


def could_interleave(free: list[Sample]) -> list[Sample]:
    """Those with few values that are no part of the calendar, the likeliest first."""
    few = [s for s in free if _holds_codes(s) and 1 < len(s.opening.unique()) <= len(s.opening) / 4]
    few = [s for s in few if not names.is_elapsed(s.name)]
    return sorted(few, key=lambda s: (not names.may_be_stream(s.name), s.index))


def interleaves(
    samples: Sequence[Sample],
    block: Block,
    times: Integers,
    values: NDArray[np.float64],
    known: Cells | None,
) -> bool:
    """Whether, within the streams that are known, their values take turns as streams would."""
    timed = times != NO_TIME
    streams = (np.zeros_like(times) if known is None else encoded(known)[1])[timed]
    keys = streams
    for sample in samples:
        keys = keys * len(times) + encoded(block.columns[sample.index])[1][timed]
    is_word = [sample.kind for sample in samples] == ["text"]
    is_named = is_word or (len(samples) == 1 and names.may_be_stream(samples[0].name))
    times, values = times[timed], values[timed]

    def steps(groups: Integers) -> tuple[Integers, Integers]:
        """Each row that has a next one in its group, and that next one."""
        order = np.lexsort((times, groups))
        same = np.diff(groups[order]) == 0
        return order[:-1][same], order[1:][same]

    (row, following), (own, own_following) = steps(streams), steps(keys)
    if len(own) < 4:
        return False
    gaps, all_gaps = times[own_following] - times[own], times[following] - times[row]
    steadiness, before = ((abs(np.diff(g)) < 0.25 * g[1:]).mean() for g in (gaps, all_gaps))
    if (keys[row] != keys[following]).mean() < 0.3:
        # A slow stream's rows disturb the pace of a fast one's; a rare state's rows belong to it.
        return bool(steadiness > 0.95 and steadiness > before + 0.02 and is_word)
    turns = len(np.unique(keys)) / len(np.unique(streams))
    steady, period = steadiness > 0.7, np.median(gaps)
    round_time = np.quantile(all_gaps, 0.4) * turns
    if period >= 23 * _HOUR:  # Weekdays and shifts take turns too, but not within minutes.
        return bool(steady and round_time < _HOUR)
    if not is_named:
        return bool(steady and round_time < period / 2)
    # Streams that report at no steady pace still show by their separate levels.
    values = np.nan_to_num(values).clip(-1e300, 1e300)
    mixed = np.quantile(abs(values[following] - values[row]), 0.75, axis=0)
    apart = np.quantile(abs(values[own_following] - values[own]), 0.75, axis=0)
    return bool(steady or (period > 0 and ((apart > 0) & (apart < mixed / 3)).any()))


def _holds_codes(sample: Sample) -> bool:
    if sample.is_label or sample.is_boolean or sample.name.startswith(NESTED):
        return False
    coded = sample.kind == "text" or (sample.kind == "number" and sample.is_whole)
    return coded and not names.is_value(sample.name)


def _can_name_streams(sample: Sample, free: list[Sample]) -> bool:
    if not _holds_codes(sample) or (names.is_row_number(sample.name) and sample.even_step == 1):
        return False
    if sample.kind == "text":
        return True
    numeric = [s for s in free if s.kind == "number" and not s.is_label]
    # A store's or a meter's number comes before what was measured.
    return names.is_stream(sample.name) or (sample is numeric[0] and len(numeric) > 1)


def _probe(
    sheet: Sheet, first: Block, time: list[Sample], candidates: list[Sample]
) -> dict[int, Cells]:
    """The first rows, and later ones with the same times: streams may come one after another."""
    blocks: Iterable[Block] = [first]
    if time and not all(names.is_stream(sample.name) for sample in candidates):
        key = time[0].index
        times = as_text(first.columns[key]).unique()[:_PROBED_TIMES]
        blocks = (b.filter(mask(pc.is_in(as_text(b.columns[key]), times))) for b in sheet.blocks())
    parts: dict[int, list[Cells]] = {sample.index: [] for sample in time + candidates}
    rows = 0
    for block in blocks:
        for index, column in parts.items():
            column.append(as_text(block.columns[index]))
        if (rows := rows + len(block.lines)) > _PROBED_ROWS:
            break
    return {index: pa.concat_arrays(column) for index, column in parts.items()}
