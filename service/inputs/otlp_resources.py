"""Keeps apart the OTLP resources that would otherwise feed the same series.

Labelling a series with every attribute would start a new stream at each restart, since a process's
id or version changes. So it gets only `job` and `instance`, until two resources collide: they
report the same series over the same time, or have different names. From then on, an attribute in
which they differ is a label of that metric. The resource that had the series first keeps it
unlabelled, unless peers are compared across that label.
"""

import asyncio
import logging
import sqlite3
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Sequence, Set
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from itertools import chain
from threading import Lock
from time import time

import orjson
from prometheus_client import Counter

from colonnade.service.inputs.prometheus.labelled import digest
from colonnade.service.live.core import Core
from colonnade.service.types.labels import NAME, label_name, stream_id
from colonnade.service.types.problems import quote

log = logging.getLogger(__name__)

SCHEMA = """CREATE TABLE IF NOT EXISTS otlp_splits (
    place INTEGER PRIMARY KEY,  -- A hash of a metric's name and its resource's labels.
    used INTEGER NOT NULL,      -- In days since 1970.
    splits TEXT NOT NULL        -- JSON: each attribute, and a hash of the value that gets no label.
)"""

# No restart changes these, so resources that differ in one are apart before they overlap in time.
NAMING = (
    *("k8s.deployment.name", "k8s.statefulset.name", "k8s.daemonset.name", "k8s.cronjob.name"),
    *("k8s.hpa.name", "k8s.container.name", "k8s.volume.name", "k8s.namespace.name"),
    *("k8s.cluster.name", "deployment.environment.name", "deployment.environment", "faas.name"),
    *("cloud.region", "cloud.account.id"),
)
ABSENT = "none"  # As a label's value.
TIDYING_SECONDS = 3600
SAME_MOMENT_MS = 500  # One collection stamps its resources this close together.
_MOST_RECENT = _MOST_SPLITS = 8  # For one place.
_LONGEST_VALUE = 200
_DAY = 86_400

Labels = dict[str, str]
_Split = tuple[str, int]


@dataclass(frozen=True)
class Source:
    """What one resource reports of one metric."""

    attributes: Labels
    series: frozenset[int]  # Hashes of its points' attributes.
    first: int  # This and the next are in milliseconds.
    last: int

    def value(self, attribute: str) -> str:
        value = self.attributes.get(attribute) or ABSENT
        return value if len(value) <= _LONGEST_VALUE else f"{value[:100]}…{digest(value):x}"


class Resources:
    """Get one from `open_resources`. Any thread may call `place`."""

    def __init__(self, core: Core) -> None:
        self._core, self._lock = core, Lock()
        self._splits: dict[int, list[_Split]] = {}
        self._used: dict[int, int] = {}
        self._unsaved: dict[int, tuple[int, int, bytes]] = {}
        # The latest sources at each place, oldest first. Tidying forgets the idle places.
        self._recent: dict[int, list[Source]] = {}
        self._idle: dict[int, list[Source]] = {}
        self._collisions = Counter(
            "colonnade_otlp_collisions",
            "Times that OTLP resources were found to share a series, and were told apart.",
            registry=core.metrics.registry,
        )

    def recover(self, db: sqlite3.Connection) -> None:
        db.execute(SCHEMA)
        for place, used, splits in db.execute("SELECT * FROM otlp_splits"):
            self._splits[place], self._used[place] = [*map(tuple, orjson.loads(splits))], used

    def place(
        self, labels: Labels, sources: Sequence[Source], across: Set[str], news: list[str]
    ) -> list[Labels]:
        """The labels of each of one request's sources. New collisions are added to `news`.

        `across` has the labels in which peers differ.
        """
        placed, waiting = [labels] * len(sources), [(labels, dict(enumerate(sources)))]
        with self._lock:
            while waiting:
                labels, own = waiting.pop()
                for (attribute, value), moved in self._settle(labels, own, across, news).items():
                    name = label_name(attribute)
                    while name in labels:
                        name = f"exported_{name}"
                    waiting.append((labels | {name: value}, moved))
                for number in own:
                    placed[number] = labels
        return placed

    async def save(self) -> None:
        """Before the points that depend on it, so that no restart gives a series another id."""
        with self._lock:
            rows = list(self._unsaved.values())
        if rows:
            statement = "REPLACE INTO otlp_splits VALUES (?, ?, CAST(? AS TEXT))"
            await self._core.journal.commit(lambda db: db.executemany(statement, rows).rowcount)
            with self._lock:
                for row in rows:
                    if self._unsaved.get(row[0]) == row:
                        del self._unsaved[row[0]]

    async def keep_tidy(self) -> None:
        while True:
            await asyncio.sleep(TIDYING_SECONDS)
            await self._core.journal.commit(self._tidy)

    def _tidy(self, db: sqlite3.Connection) -> None:
        oldest = (time() - self._core.config.expire_after) // _DAY  # Their streams are gone too.
        db.execute("DELETE FROM otlp_splits WHERE used < ?", (oldest,))
        with self._lock:
            self._recent, self._idle = {}, self._recent
            for place in [place for place, used in self._used.items() if used < oldest]:
                del self._splits[place], self._used[place]

    def _settle(
        self, labels: Labels, sources: dict[int, Source], across: Set[str], news: list[str]
    ) -> dict[tuple[str, str], dict[int, Source]]:
        """Takes out the sources that need another label, and returns them by that label."""
        place = digest(stream_id(labels))
        splits = known = self._splits.get(place, [])
        before = self._recent.get(place) or self._idle.get(place, [])
        while True:
            moved: dict[tuple[str, str], dict[int, Source]] = defaultdict(dict)
            recent = [one for one in before if not _label_of(one, splits, across)]
            has_room = len(splits) < _MOST_SPLITS
            for number, source in sources.items():
                if label := _label_of(source, splits, across):
                    moved[label][number] = source
                elif (split := _meet(source, recent, before, across)) and has_room:
                    splits = [*splits, split]
                    break
            else:
                break
        self._recent[place] = recent
        for attribute, _ in splits[len(known) :]:
            news.append(
                f"several resources report {quote(labels[NAME])}, so {quote(attribute)} is now a "
                "label of all but any that came first; `resource_labels` would label them all"
            )
            log.warning("%s", news[-1])
            self._collisions.inc()
        today = int(time() // _DAY)
        if splits and (splits is not known or self._used[place] < today):
            self._splits[place], self._used[place] = splits, today
            self._unsaved[place] = place, today, orjson.dumps(splits)
        for number in chain.from_iterable(moved.values()):
            del sources[number]
        return moved


def _label_of(source: Source, splits: list[_Split], across: Set[str]) -> tuple[str, str] | None:
    for attribute, unlabelled in splits:
        if (
            digest(value := source.value(attribute)) != unlabelled
            or label_name(attribute) in across
        ):
            return attribute, value
    return None


def _meet(
    source: Source, recent: list[Source], before: list[Source], across: Set[str]
) -> _Split | None:
    """Adds it to `recent`. Returns the split that it needs, if it collides with one of them."""
    for at, one in enumerate(recent):
        if one.attributes == source.attributes:
            first, last = min(one.first, source.first), max(one.last, source.last)
            source = recent[at] = replace(source, first=first, last=last)
            break
    else:
        recent[:] = [*recent[1 - _MOST_RECENT :], source]
    for other in recent:
        if other is not source and (telling := [*_telling(source, other)]):
            attribute = min(telling, key=lambda name: label_name(name) not in across)
            pair = source.attributes, other.attributes
            keeper = next((one for one in before if one.attributes in pair), None)
            return attribute, digest(keeper.value(attribute) if keeper else ABSENT)
    return None


def _telling(one: Source, other: Source) -> Iterator[str]:
    """If they collide, the attributes that tell them apart, best first."""
    if one.series.isdisjoint(other.series):
        return
    shared = one.attributes.keys() & other.attributes.keys()
    names = one.attributes.keys() | other.attributes.keys()
    differing = {name for name in names if name and one.value(name) != other.value(name)}
    yield from (name for name in NAMING if name in differing and name in shared)
    if max(one.first, other.first) <= min(one.last, other.last) + SAME_MOMENT_MS:
        yield from sorted(
            differing,
            key=lambda name: (name not in shared, "name" not in name, len(one.value(name)), name),
        )


@asynccontextmanager
async def open_resources(core: Core) -> AsyncIterator[Resources]:
    resources = Resources(core)
    await core.journal.commit(resources.recover)
    tidying = core.keep_running("forget_resources", resources.keep_tidy)
    try:
        yield resources
    finally:
        tidying.cancel()
