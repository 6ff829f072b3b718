"""Drills: random healthy streams with two plain faults, to see what the first leaves behind.

Each drill has a control without the first fault. What follows that fault is checked only where the
control passes, so a miss there is the fault's doing.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from colonnade.service.bench.accuracy.cases import DAY, HOUR, MONDAY, WEEK
from colonnade.service.bench.accuracy.corpora import Series, runs
from colonnade.service.bench.accuracy.measures import Floats
from colonnade.service.bench.accuracy.runner import Runner
from colonnade.service.bench.accuracy.scenarios import Outcome, at_least
from colonnade.service.types.points import ACCEPTED, HOLDING, Scores
from colonnade.service.types.settings import THRESHOLDS, WARM_UP_POINTS, WARM_UP_SECONDS

HISTORY_DAYS = {5: 1.3, 30: 5, 120: 10, 600: 25, HOUR: 45, DAY: 120}  # By cadence.
PROMPT = 5  # Rows within which an episode must begin, and end.
SECOND_ROWS = 12
TARGETS = {"every check of the faults": 0.95, "the second has an incident": 0.98, "healthy": 0.97}


def _working(at: Floats, edge: float) -> Floats:
    """1 from 09:00 to 17:00, with edges of about so many hours."""
    return np.asarray(0.5 - 0.5 * np.tanh((np.abs(at % DAY / HOUR - 13) - 4) / edge))


def _meander(rng: Generator, at: Floats) -> Floats:
    knots = np.linspace(0, at[-1], min(50, len(at) // 15))
    return np.asarray(np.interp(at, knots, rng.lognormal(0, 0.06, len(knots))))


SHAPES: dict[str, Callable[[Generator, Floats], Floats]] = {
    "level": lambda rng, at: np.ones(len(at)),
    "wave": lambda rng, at: 2 + rng.uniform(0.2, 1) * np.cos(2 * np.pi * (at / DAY + rng.random())),
    "week": lambda rng, at: 1 + _working(at, 1) * np.where(at % WEEK < 5 * DAY, 2, rng.random()),
    "shifts": lambda rng, at: 1 + rng.uniform(0.5, 2) * _working(at, 0.01),
    "growth": lambda rng, at: (1 + rng.uniform(0.1, 1)) ** (at / at[-1]),
    "sawtooth": lambda rng, at: 1 + np.arange(len(at)) / rng.uniform(20, 120) % 1,
    "meander": _meander,
}


def _correlated(rng: Generator, level: Floats) -> Floats:
    shocks = rng.normal(0, rng.uniform(0.004, 0.02), len(level) + 29)
    return np.asarray(level * (1 + np.convolve(shocks, 0.8 ** np.arange(30), "valid")))


NOISES: dict[str, Callable[[Generator, Floats], Floats]] = {
    "normal": lambda rng, level: level * rng.normal(1, rng.uniform(0.005, 0.06), len(level)),
    "skewed": lambda rng, level: level * rng.gamma(120, 1 / 120, len(level)),
    "correlated": _correlated,
    "events": lambda rng, level: rng.poisson(level * rng.uniform(200, 3000)).astype(np.float64),
    "rounded": lambda rng, level: np.round(level * rng.normal(25, 0.4, len(level))),
}
FORMS = "gauge", "gauge", "counter", "fields"
EDGES = "sharp", "partial", "ramp", "leak"


@dataclass(frozen=True)
class Drill:
    traits: str
    faulty: Series
    control: Series
    fault: range
    at_full_size: range
    second: int


def make_drill(seed: int, cadences: Iterable[int] = HISTORY_DAYS) -> Drill:
    rng = np.random.default_rng([seed, 25])
    cadence = int(rng.choice(list(cadences)))
    shape, noise, form, edge = (str(rng.choice(list(of))) for of in (SHAPES, NOISES, FORMS, EDGES))
    shape = "level" if shape == "sawtooth" and cadence == DAY else shape  # Too few teeth to learn.
    rows = max(
        int(np.exp(rng.uniform(np.log(60), np.log(22 * HOUR))) / cadence), int(rng.integers(8, 16))
    )
    first = int((HISTORY_DAYS[cadence] + rng.random()) * DAY / cadence)
    second = first + rows + max(int(rng.uniform(2, 8) * HOUR / cadence), 30)
    at = cadence * np.arange(second + SECOND_ROWS + 20.0)
    sizes = [rng.uniform(0, 0.1) if rng.random() < 0.5 else rng.uniform(6, 30) for _ in range(2)]
    soft = {"sharp": 0, "partial": 1, "ramp": 3, "leak": 0}[edge]
    share = np.minimum(np.minimum(np.arange(1, rows + 1), np.arange(rows, 0, -1)) / (soft + 1), 1)
    share = np.arange(1, rows + 1) / rows if edge == "leak" else share

    level = SHAPES[shape](rng, at)
    if has_glitch := rng.random() < 0.25:
        warm_up = min(WARM_UP_POINTS, WARM_UP_SECONDS // cadence)
        scattered, run = rng.choice(warm_up, warm_up // 10), rng.integers(warm_up * 4 // 5)
        level[scattered if rng.random() < 0.5 else slice(run, run + warm_up // 10)] *= 100
    level[second : second + SECOND_ROWS] *= sizes[rng.integers(2)]
    unit = 1.0 if noise in ("events", "rounded") else 10 ** rng.uniform(-3, 9)
    control = unit * NOISES[noise](np.random.default_rng(seed), level)
    level[first : first + rows] *= 1 + (sizes[0] - 1) * share
    faulty, fault = control.copy(), range(first, first + rows)
    faulty[fault] = unit * NOISES[noise](np.random.default_rng(seed), level)[fault]
    others = [NOISES[noise](rng, SHAPES[shape](rng, at)) for _ in range(3 * (form == "fields"))]

    def series(values: Floats) -> Series:
        values = np.cumsum(values) if form == "counter" else values
        times = ((MONDAY + at) * 1e6).astype(np.int64)
        return Series("drill", times, np.column_stack([*others, values]).squeeze(), [], 0)

    traits = (
        f"{cadence} s, {shape}, {noise}, {form}, {edge}, ×{sizes[0]:.2f}" + ", glitch" * has_glitch
    )
    full = range(fault.stop - 1 if edge == "leak" else first + soft, fault.stop - soft)
    return Drill(traits, series(faulty), series(control), fault, full, second)


class Incident(NamedTuple):
    start: int
    stop: int
    is_accepted: bool
    pages: bool


def incidents_of(scores: Scores) -> list[Incident]:
    """Runs of trouble, joined where one returns within the hold-off."""
    found: list[Incident] = []
    for run in runs(scores.ongoing):
        pages = bool(scores.anomaly_score[run].max() >= THRESHOLDS["paging"])
        is_accepted = bool((scores.flags[run.stop : run.stop + 1] & ACCEPTED).any())
        start, last = run.start, found[-1] if found else None
        if last and not last.is_accepted and (scores.flags[last.stop : start] & HOLDING).all():
            start, pages = found.pop().start, pages or last.pages
        found.append(Incident(start, run.stop, is_accepted, pages))
    return found


def check(drill: Drill, faulty: list[Incident], control: list[Incident]) -> dict[str, bool]:
    def begun(incidents: list[Incident], first: int, stop: int) -> list[Incident]:
        return [each for each in incidents if first <= each.start < stop]

    fault, second = drill.fault, (drill.second, drill.second + PROMPT + 1)
    own, later, usual = (
        begun(faulty, fault.start, fault.stop),
        *(begun(each, *second) for each in (faulty, control)),
    )
    checks = {"the first is found": bool(own) and own[0].start <= drill.at_full_size.start + PROMPT}
    if own:
        is_early = [
            each.stop < drill.at_full_size.stop - 1 and not each.is_accepted for each in own
        ]
        checks["it is not called recovered too soon"] = not any(is_early)
        checks["it ends with the fault"] = own[-1].stop <= fault.stop + PROMPT
    if not begun(control, fault.stop, drill.second):
        checks["the calm after it is quiet"] = not begun(faulty, fault.stop, drill.second)
    if usual:
        checks["the second has an incident"] = bool(later)
    if usual and usual[0].pages:
        checks["the second pages"] = bool(later) and later[0].pages
    checks["every check of the faults"] = all(checks.values())
    checks["the control's fault is found"] = bool(usual)
    return checks | {"healthy": not begun(control, 2 * fault.start // 3, drill.second)}


def run_drills(runner: Runner, drills: Iterable[Drill]) -> Iterator[Outcome]:
    results = defaultdict(list)
    for drill in drills:
        both = map(incidents_of, runner.score([drill.faulty, drill.control]))
        for name, holds in check(drill, *both).items():
            results[name].append(holds)
    for name, each in results.items():
        outcome = at_least(f"drills: {name}", "share", float(np.mean(each)), TARGETS.get(name, 0))
        yield outcome if name in TARGETS else replace(outcome, target="", met=None)
