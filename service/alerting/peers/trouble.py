"""Opens, follows and resolves the incidents of streams that are unlike their peers."""

import sqlite3

import numpy as np

from colonnade.service.alerting import incidents
from colonnade.service.alerting.incidents import Incident
from colonnade.service.alerting.ledger import Ledger
from colonnade.service.alerting.peers.samples import MINUTE
from colonnade.service.alerting.peers.verdicts import score
from colonnade.service.alerting.peers.watch import Verdicts
from colonnade.service.alerting.readings import Reading
from colonnade.service.types.clock import SECOND
from colonnade.service.types.points import NO_TIME

EXPECTED_UP_TO = 1.25  # Times the size of trouble that was marked as expected.


def follow(db: sqlite3.Connection, ledger: Ledger, stream: str, found: Verdicts, now: int) -> None:
    """Samples that an incident has covered already change nothing."""
    incident, times = ledger.open["peer"].get(stream), found.samples["time"]
    alerts = np.flatnonzero(found.began != NO_TIME)
    marked = incidents.expected(db, stream, "peer") if len(alerts) else []
    for start, end in incidents.spans(db, stream, "peer", int(times[0])) if len(alerts) else ():
        alerts = alerts[(times[alerts] < start) | (times[alerts] > end)]
    at = (
        int(times.searchsorted(incident.latest.time, "right"))
        if incident and incident.latest
        else 0
    )
    while at < len(times):
        if incident and _end_at_gap(ledger, incident, int(times[at]), now):
            incident = None
        if incident is None:
            if (place := alerts.searchsorted(at)) == len(alerts):
                return
            at = alerts[place]
        sample, began, at = found.samples[at], int(found.began[at]), at + 1
        point, lasts = _reading(sample), int(sample["lasts"])
        if incident is None:
            if any(_is_like(point, one.peak) for one in marked):
                continue
            incident = Incident.at(stream, point, "peer", max(lasts * 2 // 3, 1) * MINUTE, 0)
            incident.kind, incident.started, incident.alerts = "peer", began, 1
            ledger.begin(incident)
        if sample["run_minutes"]:
            incident.peers = int(sample["peers"])
            # A slow stream's minute is not over until its peers' next points, so it is still news.
            as_of = max(min(point.time + (lasts - 1) * MINUTE, now), point.time)
            ledger.note_trouble(incident, point, False, now, as_of)
        elif incident.calm_since is None:
            ledger.note_calm(incident, point, 0, now)
        elif point.time - incident.calm_since >= ledger.patience(incident) * SECOND:
            ledger.resolve(incident, "no_data" if point.expected is None else "recovered", now)
            incident = None


def _end_at_gap(ledger: Ledger, incident: Incident, time: int, now: int) -> bool:
    """Nothing shows that trouble lasted through a long gap before the sample at this time."""
    if incident.calm_since is not None or incident.latest is None:
        return False
    if time - incident.latest.time < ledger.patience(incident) * SECOND + 4 * incident.interval:
        return False
    incident.calm_since = incident.latest.time
    ledger.resolve(incident, "no_data", now)
    return True


def _reading(sample: np.void) -> Reading:
    band = (float(sample[name]) for name in ("median", "lower", "upper"))
    value = float(sample["total"] / sample["points"])
    return Reading.of(int(sample["time"]), value, *band, score(float(sample["level"])))


def _is_like(point: Reading, marked: Reading | None) -> bool:
    own, known = _gap(point), _gap(marked) if marked else 0.0
    return own * known > 0 and abs(own) <= EXPECTED_UP_TO * abs(known)


def _gap(point: Reading) -> float:
    """As a share of the median, so that a mark holds by day and by night."""
    value, median = point.value or 0.0, point.expected or 0.0
    return (value - median) / (abs(median) or 1.0)
