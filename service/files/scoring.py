"""Scores the streams of any number of files, as many at once as the device holds."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, groupby

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.devices import free_bytes, model_bytes, open_engine
from colonnade.kernels.presets import PRESETS
from colonnade.kernels.threads import core_count
from colonnade.service.detect.learned.encoder import LearnedEncoder
from colonnade.service.detect.pool import StreamPool, fills_a_gpu, state_bytes
from colonnade.service.files.names import respelt
from colonnade.service.files.ordering import RUN_CELLS, InputFile, Run
from colonnade.service.types.points import NO_TIME, Fields, Kind, Points, Scores
from colonnade.service.types.settings import Settings

_BATCH_CELLS = 1 << 21
_STREAMS_PER_CORE = 4
_GPU_STREAMS = 16_384
_GPU_CELLS = 1 << 23  # A batch takes about 300 bytes of the card for each.


@dataclass(frozen=True)
class ScoredRun(Run):
    status: NDArray[np.uint8]
    anomaly_score: NDArray[np.float64]
    raw_score: NDArray[np.float64]
    is_anomaly: NDArray[np.bool_]
    ongoing: NDArray[np.bool_]
    reason: NDArray[np.uint8]
    expected: NDArray[np.float64]
    lower: NDArray[np.float64]
    upper: NDArray[np.float64]
    contributions: NDArray[np.float64] | None  # Points × fields, where there are several.
    flags: NDArray[np.uint8] | None = field(default=None, kw_only=True)


def named_fields(settings: Settings) -> tuple[str, ...]:
    """The fields that the detector will look for by name."""
    learned = LearnedEncoder.from_bytes(settings.encoder).fields if settings.encoder else ()
    return (*settings.fields, *settings.categories, *learned) if settings.fields else learned


def score_files(files: Sequence[InputFile], settings: Settings, device: str) -> Iterator[ScoredRun]:
    """In the order of the files and their streams."""
    shape = PRESETS[settings.model]
    streams = sum(len(file.streams) for file in files)
    useful = _GPU_STREAMS if device == "cuda" else core_count() * _STREAMS_PER_CORE
    fitting = free_bytes(device) // 2 // (model_bytes(shape, device) + state_bytes())
    widest = max((len(stream.fields) for file in files for stream in file.streams), default=1)
    slots_at_once = max(1, min(streams, useful, fitting // widest))  # A field may have a model.
    resident = device == "cuda" and fills_a_gpu(slots_at_once)
    engine = open_engine(shape, device, slots_at_once * widest)
    pool = StreamPool(engine, slots_at_once, resident=resident)
    # A lone stream gains nothing from a large batch.
    cells = _GPU_CELLS if resident else _BATCH_CELLS if pool.capacity > 1 else RUN_CELLS
    try:
        wanted = named_fields(settings)
        runs = chain.from_iterable(file.runs() for file in files)
        unfinished, slot = None, -1
        for batch in _batches(runs, pool.capacity, cells):
            slots = []
            for run in batch:
                if run.stream is not unfinished:
                    unfinished, slot = run.stream, (slot + 1) % pool.capacity
                    pool.open(slot, settings)
                slots.append(slot)
            points = _points(batch, slots, wanted)
            yield from _scored(batch, points, pool.score(points))
    finally:
        pool.close()


def _batches(runs: Iterable[Run], most_streams: int, most_cells: int) -> Iterator[list[Run]]:
    """One run for each stream. Only the last stream of a batch can go on in the next."""
    batch: list[Run] = []
    streams = cells = 0
    for run in runs:
        new = not batch or run.stream is not batch[-1].stream
        if batch and (streams + new > most_streams or cells + run.values.size > most_cells):
            yield _joined(batch)
            batch, streams, cells, new = [], 0, 0, True
        batch.append(run)
        streams, cells = streams + new, cells + run.values.size
    if batch:
        yield _joined(batch)


def _joined(runs: list[Run]) -> list[Run]:
    grouped = [list(same) for _, same in groupby(runs, lambda run: run.stream)]
    return [
        Run(
            same[0].stream,
            np.concatenate([run.timestamps for run in same]),
            np.concatenate([run.values for run in same]),
            marks=None if same[0].marks is None else np.concatenate([run.marks for run in same]),
        )
        for same in grouped
    ]


def _points(batch: list[Run], slots: list[int], wanted: tuple[str, ...]) -> Points:
    keys: dict[str, int] = {}
    plain, widths, field_keys, kinds, entries = [], [], [], [], []
    for run in batch:
        stream, rows = run.stream, len(run.values)
        values = run.values
        if stream.has_time:
            values = np.where((run.timestamps == NO_TIME)[:, None], np.nan, values)
        is_plain = len(stream.fields) == 1 and not (wanted or stream.categories)
        names = () if is_plain else stream.fields
        kind = [Kind.CATEGORY if name in stream.categories else Kind.NUMBER for name in names]
        plain.append(values[:, 0])
        widths.append(np.full(rows, len(names)))
        own_keys = [keys.setdefault(name, len(keys)) for name in respelt(names, wanted)]
        field_keys.append(np.tile(np.array(own_keys, np.int32), rows))
        kinds.append(np.tile(np.array(kind, np.uint8), rows))
        entries.append(values[:, : len(names)].ravel())
    fields = Fields(
        tuple(keys),
        _offsets(np.concatenate(widths)),
        np.concatenate(field_keys),
        np.concatenate(kinds),
        np.concatenate(entries),
    )
    return Points(
        np.array(slots, np.int32),
        _offsets(np.array([len(run.values) for run in batch])),
        np.concatenate([run.timestamps for run in batch]),
        np.concatenate(plain),
        fields if len(fields.values) else None,
    )


def _offsets(lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.concatenate([[0], np.cumsum(lengths)])


def _scored(batch: list[Run], points: Points, scores: Scores) -> Iterator[ScoredRun]:
    for run, first, stop in zip(batch, points.offsets, points.offsets[1:], strict=False):
        shares = None
        if points.fields and scores.contributions is not None and len(run.stream.fields) > 1:
            entries = slice(*points.fields.offsets[[first, stop]])
            shares = scores.contributions[entries].reshape(run.values.shape)
        rows = slice(first, stop)
        yield ScoredRun(
            run.stream,
            run.timestamps,
            run.values,
            scores.status[rows],
            scores.anomaly_score[rows],
            scores.raw_score[rows],
            scores.is_anomaly[rows],
            scores.ongoing[rows],
            scores.reason[rows],
            scores.expected[rows],
            scores.lower[rows],
            scores.upper[rows],
            shares,
            marks=run.marks,
            flags=scores.flags[rows],
        )
