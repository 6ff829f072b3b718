"""What the detector must do on generated streams, each with its target."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from colonnade.service.bench.accuracy import generated
from colonnade.service.bench.accuracy.baselines import CountTable, NoModel
from colonnade.service.bench.accuracy.cases import CASES
from colonnade.service.bench.accuracy.corpora import ASD_HISTORY, Series
from colonnade.service.bench.accuracy.runner import Runner
from colonnade.service.detect import signals
from colonnade.service.types.settings import THRESHOLDS, WARM_UP_POINTS, Sensitivity

CADENCES = {"15 s": 15, "1 min": 60, "5 min": 300}
FLEET = 10_000
NOISE_DAYS = {"15 s": (15, 5), "1 min": (60, 11), "5 min": (300, 32), "1 h": (3600, 120)}
NOISE_LIMITS: dict[Sensitivity, float] = {"normal": 0.5, "paging": 0.002}  # Alerts a stream-day.
GAUSSIAN_LIMITS = NOISE_LIMITS | {"normal": 0.01}
UNITS = {"× 1e-9": (1e-9, 0.0), "× 1e9": (1e9, 0.0), "+ 1e9": (1.0, 1e9)}

Maker = Callable[[Generator], Series]
Alerts = NDArray[np.bool_]


@dataclass(frozen=True)
class Outcome:
    scenario: str
    measure: str
    result: float
    target: str = ""
    met: bool | None = None


def at_least(scenario: str, measure: str, result: float, target: float) -> Outcome:
    return Outcome(scenario, measure, result, f"≥ {target:g}", bool(result >= target))


def at_most(scenario: str, measure: str, result: float, target: float) -> Outcome:
    return Outcome(scenario, measure, result, f"≤ {target:g}", bool(result <= target))


@dataclass(frozen=True)
class Trials:
    """Each seed scores `streams` streams of a scenario, generated afresh for that seed."""

    runner: Runner
    seeds: Sequence[int]
    streams: int = 10

    def _corpora(self, make: Maker) -> Iterator[tuple[Runner, list[Series]]]:
        for seed in self.seeds:
            rng = np.random.default_rng([seed, 2026])
            yield self.runner.changed(seed=seed), [make(rng) for _ in range(self.streams)]

    def _alerts(self, make: Maker) -> Iterator[tuple[Series, Alerts]]:
        for runner, corpus in self._corpora(make):
            yield from zip(corpus, (run.is_anomaly for run in runner.score(corpus)), strict=True)

    def found(self, make: Maker) -> float:
        return float(np.mean([alerts[s.events[0]].any() for s, alerts in self._alerts(make)]))

    def alerts_each(self, make: Maker) -> list[int]:
        return [int(alerts[s.judged_from :].sum()) for s, alerts in self._alerts(make)]

    def _finds(self, scenario: str, make: Maker) -> Outcome:
        return at_least(scenario, "share found", self.found(make), 0.9)

    def planted(self, pace: str) -> Iterator[Outcome]:
        cadence = CADENCES[pace]
        halving = partial(generated.halving, cadence=cadence)
        yield self._finds(f"half-hour halving at peak, {pace}", halving)
        paging = replace(self, runner=self.runner.changed(sensitivity="paging"))
        yield paging._finds(f"half-hour halving at peak, {pace}, paging", halving)
        spike = partial(generated.spike, cadence=cadence)
        yield self._finds(f"10σ spike inside the daily range, {pace}", spike)

    def outages(self, pace: str, fields: int = 1) -> Iterator[Outcome]:
        paging = replace(self, runner=self.runner.changed(sensitivity="paging"))
        where = "a noisy stream" if fields == 1 else f"one of {fields} noisy fields"
        for name, factor in generated.OUTAGES.items():
            make = partial(generated.outage, cadence=CADENCES[pace], factor=factor, fields=fields)
            yield paging._finds(f"{name} in {where}, {pace}, paging", make)

    def upheavals(self, pace: str) -> Iterator[Outcome]:
        for name in generated.UPHEAVALS:
            make = partial(generated.after_upheaval, cadence=CADENCES[pace], upheaval=name)
            yield self._finds(f"10σ spike days after {name}, {pace}", make)

    def order(self, pace: str) -> Iterator[Outcome]:
        make = partial(generated.wrong_order, cadence=CADENCES[pace])
        yield self._finds(f"normal values in the wrong order, {pace}", make)
        alone = replace(self.runner, removed=~(1 << signals.ORDER))
        yield replace(self, runner=alone)._finds(f"the same by the HTM alone, {pace}", make)
        for name, engine in (("a count table", CountTable), ("no HTM", NoModel)):
            other = replace(self.runner, make_engine=engine, removed=1 << signals.RECALL)
            found = replace(self, runner=other).found(make)
            yield at_most(f"the same with {name} and no recall, {pace}", "share found", found, 0.5)

    def shapes(self, pace: str) -> Iterator[Outcome]:
        cadence = CADENCES[pace]
        make = partial(generated.constant_at_first, cadence=cadence)
        yield self._finds(f"spike in a stream that began constant, {pace}", make)
        for name, noise in (("dead flat", 0.0), ("flat but for its noise", generated.NOISE)):
            flat = partial(generated.goes_flat, cadence=cadence, noise=noise)
            yield self._finds(f"a cycle goes {name}, {pace}", flat)
        leaks = self.alerts_each(partial(generated.leak, cadence=cadence))
        yield at_least(f"a day's leak, {pace}", "share found", float(np.mean(np.sign(leaks))), 0.9)
        yield at_most(f"a day's leak, {pace}", "mean alerts", float(np.mean(leaks)), 2)
        for name, quiet in (
            ("noise that has turned constant", generated.turns_constant),
            ("a clean cycle, once learned", generated.clean_cycle),
        ):
            alerts = self.alerts_each(partial(quiet, cadence=cadence))
            yield at_most(f"{name}, {pace}", "mean alerts", float(np.mean(alerts)), 0.1)

    def newcomers(self, pace: str) -> Iterator[Outcome]:
        make = partial(generated.newcomer, cadence=CADENCES[pace], points=WARM_UP_POINTS + 200)
        share = np.mean(np.sign(replace(self, streams=20 * self.streams).alerts_each(make)))
        scenario = f"healthy streams' 200 points after warm-up, {pace}"
        yield at_most(scenario, "share that alert", float(share), 0.05)

    def units(self) -> Iterator[Outcome]:
        make = partial(generated.halving, cadence=300)
        plain = np.concatenate([alerts for _, alerts in self._alerts(make)])
        for name, change in UNITS.items():
            pairs = self._alerts(partial(generated.in_other_units, make, *change))
            other = np.concatenate([alerts for _, alerts in pairs])
            same = (plain & other).sum() / max((plain | other).sum(), 1)
            yield at_least(f"units {name}", "share of alerts unchanged", float(same), 0.95)

    def case(self, name: str) -> Outcome:
        """One stream for each seed."""
        case = CASES[name]
        passed = [case.passes(*pair) for pair in replace(self, streams=1)._alerts(case.make)]
        return at_least(name, "share that pass", float(np.mean(passed)), 0.8)

    def false_alerts(self, kind: str, cadence: float, days: float) -> dict[Sensitivity, float]:
        """For each stream-day, after learning."""
        counts, stream_days = dict.fromkeys(THRESHOLDS, 0), 0.0
        make = partial(generated.noise, cadence=cadence, kind=kind, days=days)
        for runner, corpus in self._corpora(make):
            for series, scores in zip(corpus, runner.score(corpus), strict=True):
                stream_days += days - series.judged_from * cadence / generated.DAY
                for level in counts:
                    alerts = runner.alerts_at(level, series, scores)
                    counts[level] += int(alerts[series.judged_from :].sum())
        return {level: count / stream_days for level, count in counts.items()}

    def noises(self) -> Iterator[Outcome]:
        measure = "alerts a day, 10,000 streams"
        for kind, (pace, span) in product(generated.NOISES, NOISE_DAYS.items()):
            limits = GAUSSIAN_LIMITS if kind == "Gaussian" else NOISE_LIMITS
            for level, rate in self.false_alerts(kind, *span).items():
                scenario = f"{kind} noise, {pace}, {level}"
                if level in limits:
                    yield at_most(scenario, measure, rate * FLEET, limits[level] * FLEET)
                else:
                    yield Outcome(scenario, measure, rate * FLEET)

    def everything(self) -> Iterator[Outcome]:
        groups = self.planted, self.outages, self.upheavals, self.order, self.shapes, self.newcomers
        for group in groups:
            for pace in CADENCES:
                yield from group(pace)
        yield from self.outages("5 min", fields=30)
        yield from self.units()
        yield from map(self.case, CASES)
        yield from self.noises()

    def contributions(self, servers: Sequence[Series]) -> Iterator[Outcome]:
        """A fault counts as named only if it alerts, and leads the shares at that alert."""
        named = []
        for seed in self.seeds:
            rng = np.random.default_rng([seed, 2026])
            hosts = [servers[index % len(servers)] for index in range(self.streams)]
            rows = rng.integers(2000, ASD_HISTORY - 20, len(hosts)).tolist()
            faults = [generated.with_fault(rng, *pair) for pair in zip(hosts, rows, strict=True)]
            runs = self.runner.changed(seed=seed).score([series for series, _ in faults])
            for (series, field), scores in zip(faults, runs, strict=True):
                assert scores.contributions is not None
                shares = scores.contributions[series.events[0]][scores.is_anomaly[series.events[0]]]
                named.append(len(shares) > 0 and shares[0].argmax() == field)
        scenario = "a fault planted in one of a server's fields"
        yield at_least(scenario, "share found and named", float(np.mean(named)), 0.9)
