"""The detector and its rivals on the labelled data sets."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from colonnade.service.bench.accuracy import baselines
from colonnade.service.bench.accuracy.corpora import ASD_HISTORY, Series
from colonnade.service.bench.accuracy.measures import (
    PROFILES,
    Floats,
    Tally,
    best_event_threshold,
    best_nab_threshold,
    bootstrap,
    event_tally,
    highest,
    located_tally,
    nab_tally,
    ratio,
)
from colonnade.service.bench.accuracy.runner import Runner, field_names
from colonnade.service.bench.modes import MODES
from colonnade.service.detect import signals
from colonnade.service.detect.learned.training import Recipe, fit
from colonnade.service.types.points import Scores
from colonnade.service.types.settings import THRESHOLDS

PUBLISHED = {"standard": 70.10, "low FP": 63.12, "low FN": 74.32}  # Numenta's HTM, in NAB 1.1.
# The published low-FP score is the one at this threshold; the best threshold would give 63.21.
PUBLISHED_LOW_FP_THRESHOLD = 0.5752
OURS = "Colonnade"


@dataclass(frozen=True)
class Row:
    """Means over the seeds. `low` and `high` are a 95% bootstrap interval over files."""

    data: str
    detector: str
    score: float
    low: float
    high: float
    found: float
    events: int
    false_alerts: float
    false_a_day_for_10000: float  # Streams like this data set's.
    even_files: float
    odd_files: float
    tuned_on: float  # Two files of every three had a part in choosing the defaults,
    held_out: float  # and the third did not.
    seeds: list[float]


def published_scores(corpus: Sequence[Series], archive: Path) -> dict[str, float]:
    """Our scorer's verdict on Numenta's published per-point scores; raises if it disagrees."""
    with np.load(archive) as stored:
        scores = [stored[series.name].astype(np.float64) for series in corpus]
    results = {}
    for profile in PROFILES:
        level = best_nab_threshold(corpus, scores, profile)
        if profile == "low FP":
            level = PUBLISHED_LOW_FP_THRESHOLD
        pairs = zip(corpus, scores, strict=True)
        results[profile] = ratio([nab_tally(s, own >= level, profile) for s, own in pairs])
        if abs(results[profile] - PUBLISHED[profile]) > 0.01:
            raise ValueError(
                f"{archive} scores {results[profile]:.2f} on the {profile} profile, but "
                f"{PUBLISHED[profile]:.2f} was published: the scorer or the data is wrong"
            )
    return results


def ablated(runner: Runner) -> dict[str, Runner]:
    htm, recall = 1 << signals.ORDER | signals.NOVELTY_BIT, 1 << signals.RECALL
    return {
        f"{OURS}, no HTM": replace(runner, make_engine=baselines.NoModel, removed=htm),
        f"{OURS}, no recall": replace(runner, removed=recall),
        f"{OURS}, neither": replace(runner, make_engine=baselines.NoModel, removed=htm | recall),
    }


def without_each_signal(runner: Runner) -> dict[str, Runner]:
    names = enumerate(signals.NAMES)
    return {f"{OURS}, no signal `{name}`": replace(runner, removed=1 << bit) for bit, name in names}


def in_each_mode(runner: Runner) -> dict[str, Runner]:
    others = {name: shape for name, shape in MODES.items() if shape != runner.shape}
    return {f"{OURS}, {name}": replace(runner, shape=shape) for name, shape in others.items()}


@dataclass(frozen=True)
class Contest:
    data: str
    corpus: Sequence[Series]
    runner: Runner
    seeds: Sequence[int]

    def ours(self) -> Iterator[Row]:
        """At the runner's settings, then the same scores at each other sensitivity."""
        runs = [self.runner.changed(seed=seed).score(self.corpus) for seed in self.seeds]
        yield self._from_runs(OURS, runs)
        for level in () if self.data == "ucr" else THRESHOLDS:
            if level != self.runner.settings.sensitivity:
                pairs = [zip(self.corpus, run, strict=True) for run in runs]
                alerts = [[self.runner.alerts_at(level, *pair) for pair in run] for run in pairs]
                yield self._row(f"{OURS}, sensitivity {level}", alerts)

    def ablations(self) -> Iterator[Row]:
        yield from self._variants(ablated(self.runner))
        if self.data == "asd":
            runs = [[self._learned(series, seed) for series in self.corpus] for seed in self.seeds]
            yield self._from_runs(f"{OURS}, learned encoder", runs)

    def signals(self) -> Iterator[Row]:
        return self._variants(without_each_signal(self.runner))

    def modes(self) -> Iterator[Row]:
        return self._variants(in_each_mode(self.runner))

    def z_score(self) -> Iterator[Row]:
        yield self._at_best_threshold("z-score", lambda values, _: baselines.z_score(values), [0])

    def half_space_trees(self) -> Iterator[Row]:
        yield self._at_best_threshold("HalfSpaceTrees", baselines.half_space_trees, self.seeds)

    def stumpy(self) -> Iterator[Row]:
        """It takes one metric."""
        if self.corpus[0].values.ndim == 1:
            yield self._at_best_threshold("STUMPY", lambda v, _: baselines.matrix_profile(v), [0])

    def _variants(self, runners: dict[str, Runner]) -> Iterator[Row]:
        for name, runner in runners.items():
            runs = [runner.changed(seed=seed).score(self.corpus) for seed in self.seeds]
            yield self._from_runs(name, runs)

    def _learned(self, series: Series, seed: int) -> Scores:
        encoder = fit(series.values[:ASD_HISTORY], field_names(series), Recipe(seed=seed)).encoder
        return self.runner.changed(seed=seed, encoder=encoder.to_bytes()).score([series])[0]

    def _at_best_threshold(
        self, name: str, rival: Callable[[Floats, int], Floats], seeds: Sequence[int]
    ) -> Row:
        """A rival has no default threshold, so it is given the best one in hindsight."""
        best = best_nab_threshold if self.data == "nab" else best_event_threshold
        alerts = []
        for seed in seeds:
            scores = [rival(series.values, seed) for series in self.corpus]
            if self.data == "ucr":
                alerts.append(list(map(highest, self.corpus, scores)))
                continue
            level = best(self.corpus, scores)
            alerts.append([own >= level for own in scores])
        return self._row(f"{name}, best threshold", alerts)

    def _from_runs(self, name: str, runs: list[list[Scores]]) -> Row:
        if self.data == "ucr":
            scored = ([own.anomaly_score for own in run] for run in runs)
            return self._row(name, [list(map(highest, self.corpus, run)) for run in scored])
        return self._row(name, [[scores.is_anomaly for scores in run] for run in runs])

    def _row(self, name: str, alerts: Sequence[Sequence[np.typing.NDArray[np.bool_]]]) -> Row:
        tally = {"nab": nab_tally, "ucr": located_tally}.get(self.data, event_tally)
        runs = [[tally(*pair) for pair in zip(self.corpus, run, strict=True)] for run in alerts]

        days = sum(np.ptp(s.timestamps[s.judged_from :]) for s in self.corpus) / 86_400e6

        def mean(measure: Callable[[list[Tally]], float]) -> float:
            return float(np.mean([measure(run) for run in runs]))

        return Row(
            self.data,
            name,
            mean(ratio),
            *bootstrap(runs),
            found=mean(lambda run: sum(t.found for t in run)),
            events=sum(t.events for t in runs[0]),
            false_alerts=mean(lambda run: sum(t.false_alerts for t in run)),
            false_a_day_for_10000=mean(lambda run: sum(t.false_alerts for t in run))
            * (10_000 / days if days else 0.0),
            even_files=mean(lambda run: ratio(run[::2])),
            odd_files=mean(lambda run: ratio(run[1::2])),
            tuned_on=mean(lambda run: ratio(run[::3] + run[1::3])),
            held_out=mean(lambda run: ratio(run[2::3])),
            seeds=[ratio(run) for run in runs],
        )
