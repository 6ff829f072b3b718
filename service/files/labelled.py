"""Counts the alerts of files against the anomalies that a column of labels marks."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from colonnade.service.files.ordering import InputFile, Stream
from colonnade.service.files.scoring import ScoredRun
from colonnade.service.tables.evaluation import Evaluation, ScoredStream, Tally
from colonnade.service.tables.labels import LABELS
from colonnade.service.types.points import NO_TIME, Status
from colonnade.service.types.settings import Settings

MAX_DRAWN_EVENTS = 2000  # Of one stream.


class LabelledStreams:
    """Holds one stream's scores at a time."""

    def __init__(
        self, files: Sequence[InputFile], settings: Settings, tolerance: int | str
    ) -> None:
        if all(file.marked == file.rows for file in files):
            raise ValueError(f"every row is labelled as an anomaly: {LABELS}")
        self._tally = Tally(settings, tolerance)
        for file in files:
            self._tally.check_times(file.streams[0].has_time)
        self._parts: list[tuple[Any, ...]] = []
        self._rows = 0
        self.events: dict[Stream, list[dict[str, Any]]] = {}  # Placed as a chart's points are.

    def add(self, run: ScoredRun) -> None:
        scores = run.anomaly_score, run.is_anomaly, run.flags, run.status == Status.OK
        self._parts.append((run.timestamps, *scores, run.marks))
        self._rows += len(run.values)
        if self._rows < run.stream.rows:
            return
        columns = [np.concatenate(column) for column in zip(*self._parts, strict=True)]
        self._parts, self._rows = [], 0
        kept = (columns[0] != NO_TIME) | (not run.stream.has_time)
        *arrays, marks = (column[kept] for column in columns)
        scored = ScoredStream(run.stream.name, *arrays)
        found = self._tally.add(scored, spans := scored.labelled(marks))
        if len(spans):
            places = (spans / 1e6 if run.stream.has_time else spans + 1)[:MAX_DRAWN_EVENTS].tolist()
            self.events[run.stream] = [
                {"start": start, "end": end, "isFound": bool(is_found)}
                for (start, end), is_found in zip(places, found, strict=False)
            ]

    @cached_property
    def evaluation(self) -> Evaluation:
        """Once every run has been added."""
        return self._tally.evaluation()
