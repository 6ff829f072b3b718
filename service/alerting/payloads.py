"""What a webhook and an Alertmanager are sent, of incidents or of their groups."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import urlencode

from pydantic import HttpUrl

from colonnade.service.alerting import chat
from colonnade.service.alerting.documents import GroupDocument, IncidentDocument
from colonnade.service.alerting.groups import Group, Report
from colonnade.service.alerting.incidents import Incident, format_time
from colonnade.service.alerting.sections import Receiver

WEBHOOK_VERSION = 1
SUSPECTS_IN_TEXT = 3
# Alertmanager keeps alerts in memory and ends them unless told again. The lease outlasts a
# restart of ours, so that a deployment does not resolve every page and send it anew.
LEASE_SECONDS = 900
RENEW_SECONDS = 60
WORSE_ALERTS = 5  # For one incident or group, at most.

News = Sequence[Incident | Report]


def for_webhook(news: News, receiver: Receiver, dashboard: HttpUrl | None) -> dict[str, Any]:
    entries = [_entry(one, dashboard) for one in news[: chat.MOST_ENTRIES]]
    if receiver.form != "json":
        return chat.message(receiver.form, entries, len(news))
    documents = [
        (
            GroupDocument.of(one) if isinstance(one, Report) else IncidentDocument.of(one)
        ).model_dump()
        for one in news
    ]
    text = chat.plain(entries, len(news))
    return {"version": WEBHOOK_VERSION, "text": text, f"{receiver.per}s": documents}


def for_alertmanager(
    news: News, receiver: Receiver, dashboard: HttpUrl | None, now: int
) -> list[dict[str, Any]]:
    pages = (
        receiver.per == "group" if receiver.page_when_worse is None else receiver.page_when_worse
    )
    alerts = []
    for one in news:
        subject = one.group if isinstance(one, Report) else one
        labels, annotations = _of_group(one) if isinstance(one, Report) else _of_incident(one)
        # Alertmanager would take an end that a fast clock put in the future for a renewal.
        ends = now + LEASE_SECONDS * 1_000_000 if subject.ended is None else min(subject.ended, now)
        alert = {
            "labels": labels,
            "annotations": {k: str(value) for k, value in annotations.items() if value is not None},
            "startsAt": format_time(min(subject.started, now)),
            "endsAt": format_time(ends),
        }
        if link := _link(one, dashboard):
            alert["generatorURL"] = link
        # Alertmanager notifies of new labels, and never of new annotations.
        turns = range(1, min(_worse_turns(subject), WORSE_ALERTS) + 1) if pages else ()
        alerts += [alert, *(alert | {"labels": labels | {"worsened": str(n)}} for n in turns)]
    return alerts


def _worse_turns(subject: Incident | Group) -> int:
    return subject.worsened - subject.turns_from


def _entry(one: Incident | Report, dashboard: HttpUrl | None) -> chat.Entry:
    subject = one.group if isinstance(one, Report) else one
    status = "WORSE" if _worse_turns(subject) else "OPEN"
    status = status if subject.ended is None else "RESOLVED"
    suspects = _listed(one) if isinstance(one, Report) and subject.ended is None else []
    headline = f"[{status}] {one.summary()}"
    return chat.Entry(headline, _link(one, dashboard), suspects[1:SUSPECTS_IN_TEXT])


def _listed(report: Report) -> list[str]:
    return [f"{rank}. {one.summary()}" for rank, (one, _) in enumerate(report.suspects, 1)]


def _link(one: Incident | Report, dashboard: HttpUrl | None) -> str | None:
    subject = {"group": one.group.id} if isinstance(one, Report) else {"stream": one.stream}
    return f"{str(dashboard).partition('#')[0]}#{urlencode(subject)}" if dashboard else None


def _of_incident(incident: Incident) -> tuple[dict[str, str], dict[str, object]]:
    return incident.alert_labels(), _annotations(incident)


def _of_group(report: Report) -> tuple[dict[str, str], dict[str, object]]:
    group = report.group
    annotations = _annotations(report.suspects[0][0]) if report.suspects else {}
    return group.alert_labels or {}, annotations | {
        "summary": report.summary(),
        "description": "\n".join(_listed(report)),
        "severity": group.severity,
        "group": group.id,
        "incidents": group.incidents,
    }


def _annotations(incident: Incident) -> dict[str, object]:
    mark = incident.acknowledged
    return {
        "summary": incident.summary(),
        "stream": incident.stream,
        "reason": incident.reason,
        "incident": incident.id,
        "value": incident.value,
        "expected": incident.expected,
        "field": incident.top_field,
        "lower": incident.lower,
        "upper": incident.upper,
        "latest": incident.latest and incident.latest.value,
        "peak": incident.peak and incident.peak.value,
        "severity": incident.severity(),
        "event": incident.event and incident.event["text"],
        "resolution": incident.resolution,
        "acknowledged": mark and " by ".join(filter(None, [format_time(mark["at"]), mark["by"]])),
    }
