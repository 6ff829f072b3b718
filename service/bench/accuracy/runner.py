"""Scores whole series through the same pool that the service and the Detector use."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.devices import open_engine
from colonnade.kernels.engine import Engine
from colonnade.kernels.presets import PRESETS
from colonnade.kernels.shape import ModelShape
from colonnade.service.bench.accuracy.corpora import Series
from colonnade.service.detect.decide.replay import replay_alerts
from colonnade.service.detect.pool import StreamPool, fills_a_gpu
from colonnade.service.types.points import Fields, Points, Scores
from colonnade.service.types.settings import Sensitivity, Settings

SEGMENTS_AT_ONCE = 1 << 22  # At most 400 MB of models.


def field_names(series: Series) -> list[str]:
    return [f"m{column + 1:02}" for column in range(series.values.shape[1])]


@dataclass(frozen=True)
class Runner:
    make_engine: Callable[[ModelShape, int], Engine]
    settings: Settings
    shape: ModelShape
    removed: int = 0  # A bit for each signal that is left out.

    @classmethod
    def on(cls, device: str, settings: Settings | None = None) -> Self:
        settings = settings or Settings()
        return cls(partial(_open_engine, device), settings, PRESETS[settings.model])

    def changed(self, **settings: object) -> Self:
        return replace(self, settings=self.settings.changed(settings))

    def score(self, corpus: Sequence[Series]) -> list[Scores]:
        room = max(SEGMENTS_AT_ONCE // (self.shape.columns * self.shape.segments_per_column), 1)
        fields = corpus[0].values[0].size
        streams = min(len(corpus), max(room // fields, 1))
        engine = self.make_engine(self.shape, streams * fields)
        pool = StreamPool(engine, streams, removed=self.removed, resident=fills_a_gpu(streams))
        results = []
        try:
            for first in range(0, len(corpus), pool.capacity):
                results += self._score_together(pool, corpus[first : first + pool.capacity])
        finally:
            pool.close()
        return results

    def _score_together(self, pool: StreamPool, corpus: Sequence[Series]) -> list[Scores]:
        for slot in range(len(corpus)):
            pool.open(slot, self.settings)
        offsets = np.cumsum([0, *(len(series.values) for series in corpus)])
        timestamps = np.concatenate([series.timestamps for series in corpus])
        values, fields = np.concatenate([series.values for series in corpus]), None
        if values.ndim == 2:
            fields = Fields.from_matrix(field_names(corpus[0]), values)
            values = np.full(len(values), np.nan)
        slots = np.arange(len(corpus), dtype=np.int32)
        columns = vars(pool.score(Points(slots, offsets, timestamps, values, fields))).copy()
        shares = columns.pop("contributions")
        if shares is not None:
            columns["contributions"] = shares.reshape(len(values), -1)
        return [
            Scores(
                **{name: column[offsets[s] : offsets[s + 1]] for name, column in columns.items()}
            )
            for s in slots
        ]

    def alerts_at(
        self, sensitivity: Sensitivity, series: Series, scores: Scores
    ) -> NDArray[np.bool_]:
        settings = self.settings.changed({"sensitivity": sensitivity})
        return replay_alerts(settings, series.timestamps, scores.anomaly_score, scores.flags)


def _open_engine(device: str, shape: ModelShape, capacity: int) -> Engine:
    return open_engine(shape, device, capacity)
