"""How well the detector, its parts and its rivals rank the points of TSB-AD's files."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from colonnade.service.bench.accuracy import baselines, parts
from colonnade.service.bench.accuracy.labelled import (
    OURS,
    ablated,
    in_each_mode,
    without_each_signal,
)
from colonnade.service.bench.accuracy.measures import Floats, Tally, bootstrap
from colonnade.service.bench.accuracy.runner import Runner
from colonnade.service.bench.accuracy.tsb import TsbSeries
from colonnade.service.bench.accuracy.vus import vus_pr

_FILES_AT_ONCE = 32  # All 350 have some 18 million points.


@dataclass(frozen=True)
class Ranked:
    """Means over the files and the seeds. `low` and `high` are a 95% bootstrap interval."""

    detector: str
    vus_pr: float
    low: float
    high: float
    files: int
    tuned_on: float  # Two files of every three, as on the other sets,
    held_out: float | None  # and the third.
    seeds: list[float]


@dataclass(frozen=True)
class Ranking:
    corpus: Sequence[TsbSeries]
    runner: Runner
    seeds: Sequence[int]

    def ours(self) -> Iterator[Ranked]:
        yield self._detector(OURS, self.runner)

    def ablations(self) -> Iterator[Ranked]:
        for name, runner in ablated(self.runner).items():
            yield self._detector(name, runner)
        with closing(self.runner.make_engine(self.runner.shape, 1)) as engine:
            figures = [
                self._figures(parts.htm_alone(s.values, engine, seed) for s in self.corpus)
                for seed in self.seeds
            ]
        yield _row("the HTM alone", figures)
        yield self._rival("recall alone", (parts.recall_alone(s.values) for s in self.corpus))

    def signals(self) -> Iterator[Ranked]:
        for name, runner in without_each_signal(self.runner).items():
            yield self._detector(name, runner)

    def modes(self) -> Iterator[Ranked]:
        for name, runner in in_each_mode(self.runner).items():
            yield self._detector(name, runner)

    def z_score(self) -> Iterator[Ranked]:
        yield self._rival("z-score", (baselines.z_score(s.values) for s in self.corpus))

    def half_space_trees(self) -> Iterator[Ranked]:
        figures = [
            self._figures(baselines.half_space_trees(s.values, seed) for s in self.corpus)
            for seed in self.seeds
        ]
        yield _row("HalfSpaceTrees", figures)

    def stumpy(self) -> Iterator[Ranked]:
        yield self._rival("STUMPY", (baselines.matrix_profile(s.values) for s in self.corpus))

    def published(self, methods: dict[str, dict[str, float]]) -> list[Ranked]:
        """Those that have a figure for every file, best first."""
        rows = [
            _row(f"{method}, published", [[figures[series.name] for series in self.corpus]])
            for method, figures in methods.items()
            if all(series.name in figures for series in self.corpus)
        ]
        return sorted(rows, key=lambda row: -row.vus_pr)

    def _detector(self, name: str, runner: Runner) -> Ranked:
        return _row(name, [self._figures(self._scores(runner, seed)) for seed in self.seeds])

    def _scores(self, runner: Runner, seed: int) -> Iterator[Floats]:
        for first in range(0, len(self.corpus), _FILES_AT_ONCE):
            runs = runner.changed(seed=seed).score(self.corpus[first : first + _FILES_AT_ONCE])
            yield from (scores.anomaly_score for scores in runs)

    def _rival(self, name: str, scores: Iterable[Floats]) -> Ranked:
        return _row(name, [self._figures(scores)])

    def _figures(self, scores: Iterable[Floats]) -> list[float]:
        pairs = zip(self.corpus, scores, strict=True)
        return [vus_pr(np.nan_to_num(own), s.events, s.window) for s, own in pairs]


def _row(name: str, figures: list[list[float]]) -> Ranked:
    """`figures` is seeds × files."""
    table = np.array(figures)
    held_out = table[:, 2::3]
    return Ranked(
        name,
        float(table.mean()),
        *bootstrap([[Tally(figure, 1, 0, 0, 0) for figure in files] for files in figures]),
        files=table.shape[1],
        tuned_on=float(np.delete(table, np.s_[2::3], axis=1).mean()),
        held_out=float(held_out.mean()) if held_out.size else None,
        seeds=table.mean(axis=1).tolist(),
    )
