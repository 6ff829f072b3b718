"""What a recipe pages on, in three weeks of a made-up service.

Prometheus holds the scrapes and answers the recipe's queries. A backtest scores the answers and
tracks incidents on a simulated clock, and each notification goes through Alertmanager.
"""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from colonnade.service.alerting.groups import Report
from colonnade.service.alerting.incidents import Incident
from colonnade.service.alerting.payloads import for_alertmanager
from colonnade.service.alerting.rules import Rules
from colonnade.service.alerting.sections import Receiver
from colonnade.service.backtest.prometheus import PrometheusFleet
from colonnade.service.backtest.run import Backtest
from colonnade.service.bench.alerting import programs
from colonnade.service.bench.alerting.fleet import (
    DAY,
    MUST_PAGE,
    START,
    Fault,
    Fleet,
)
from colonnade.service.types import clock

AFTERMATH = 15  # Minutes after a fault's end in which a page is still its own.
# As in the shipped rules. The backtest sends nothing there.
_RECEIVER = Receiver.model_validate({"alertmanager": "http://localhost:9093", "per": "group"})


class Page(NamedTuple):
    minute: float
    severity: str
    pod: str | None
    summary: str


class Finding(NamedTuple):
    fault: Fault
    pages: list[Page]  # All that came during it.

    @property
    def first(self) -> Page | None:
        """That counts: one that names its pod, or is critical if it must be."""
        must_page = self.fault.name in MUST_PAGE
        own = (page for page in self.pages if page.severity == "critical" or not must_page)
        return next((page for page in own if page.pod == self.fault.pod), None)


class Outcome(NamedTuple):
    findings: list[Finding]
    routine: list[Page]
    weeks: float


def measure(recipe: Rules, fleet: Fleet, folder: Path, device: str) -> Outcome:
    with programs.prometheus(folder / "prometheus", fleet.series()) as url:
        news = _news(recipe, url, fleet, device)
    pages = [page for page in _paged(news, folder) if page.minute >= fleet.learned]
    findings = [
        Finding(fault, [p for p in pages if fault.start <= p.minute <= fault.end + AFTERMATH])
        for fault in fleet.faults
    ]
    routine = [page for page in pages if not any(page in one.pages for one in findings)]
    return Outcome(findings, routine, (fleet.end - fleet.learned) / (7 * DAY))


def _news(
    recipe: Rules, url: str, fleet: Fleet, device: str
) -> list[tuple[int, Incident | Report]]:
    given = {key: getattr(recipe, key) for key in Rules.model_fields}
    rules = Rules.model_validate(given | {"prometheus": {"url": url}, "notify": (_RECEIVER,)})
    start, end = START * clock.SECOND, (START + 60 * (fleet.end - 2)) * clock.SECOND
    news: list[tuple[int, Incident | Report]] = []
    with closing(PrometheusFleet(url, rules, [], start, end)) as source:
        Backtest(
            source, rules, start, device, lambda *_: None, lambda *told: news.append(told)
        ).run()
    return news


def _paged(news: list[tuple[int, Incident | Report]], folder: Path) -> Iterator[Page]:
    with programs.alertmanager(folder / "alertmanager") as post:
        for time, one in news:
            for alert in post(for_alertmanager([one], _RECEIVER, None, clock.now())):
                notes, minute = alert["annotations"], (time / clock.SECOND - START) / 60
                yield Page(minute, notes["severity"], alert["labels"].get("pod"), notes["summary"])
