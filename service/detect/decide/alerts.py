"""Turns scores into alerts: threshold, direction, least duration and hold-off.

It reads only a point's time, score and flags, so it can be run again over stored results.
"""

from colonnade.kernels.jit import inline
from colonnade.service.detect.decide.score import PAGING, TROUBLE_SCORE, odds_of
from colonnade.service.detect.intake.clock import HOUR, USUAL_CADENCE
from colonnade.service.detect.options import Options
from colonnade.service.detect.records import State
from colonnade.service.types.points import LASTING, NO_TIME, SUPPRESSED

HOLD_SECONDS = HOUR / 2.0  # The default hold-off is this long,
HOLD_POINTS = 12.0  # and this many points,
HOLD_MOST = 12.0 * HOUR  # unless they take longer than this.
WORSE = 2.0  # Through it, a point alerts if it is this many times as surprising as any before,
FRESH_POINTS = 3.0  # unless the last alert is no older than this.
FAR_WORSE = 4.0  # Even then, a point that pages and is this many times as surprising does.


class Calm(State):
    """How long it has been since something."""

    has_been: bool
    points: float
    time: float


class Alerts(State):
    ongoing: bool
    since_trouble: Calm
    since_news: Calm  # Of trouble that was more than the same again.
    peak: float  # The highest odds since the last alert,
    alerted: float  # those of its own first points,
    since_alert: float  # and the points since.
    lasted: float  # Points of the trouble that waits for `min_duration`,
    began: float  # its first time,
    held_score: float  # and its highest score.


@inline
def decide(alerts: Alerts, options: Options, timestamp: int, score: float, flags: int) -> bool:
    """Whether to raise an alert at this point."""
    is_wanted = flags & options.sides > 0 and not flags & SUPPRESSED
    is_trouble = is_wanted and score >= min(options.threshold, TROUBLE_SCORE)
    alerts.since_alert += 1.0
    if not alerts.ongoing and (options.min_points > 1.0 or options.min_seconds):
        alerts.held_score = score = max(score, alerts.held_score) if is_trouble else 0.0
        is_trouble = _has_lasted(alerts, options, timestamp, is_trouble)
    is_over, was_ongoing = is_trouble and score >= options.threshold, alerts.ongoing
    alerts.ongoing, raised = is_over or (was_ongoing and is_trouble), False
    if is_over:
        alerts.lasted = alerts.held_score = 0.0
        is_default = options.hold_points < 0
        calm = alerts.since_news if is_default and was_ongoing else alerts.since_trouble
        raised = _has_been_calm(calm, options, timestamp)
        if is_default:
            raised = (raised and not (was_ongoing and flags & LASTING)) or _is_worse(alerts, score)
        if raised:
            alerts.peak = alerts.since_alert = 0.0
        alerts.peak = max(alerts.peak, odds_of(score))
        if alerts.since_alert <= FRESH_POINTS:
            alerts.alerted = alerts.peak
    _note(alerts.since_trouble, timestamp, is_over or (alerts.ongoing and options.hold_points < 0))
    _note(alerts.since_news, timestamp, raised or (is_over and not flags & LASTING))
    return raised


@inline
def is_holding(alerts: Alerts, options: Options, timestamp: int) -> bool:
    """Whether trouble that came back now would raise no alert."""
    return not alerts.ongoing and not _has_been_calm(alerts.since_trouble, options, timestamp)


@inline
def _is_worse(alerts: Alerts, score: float) -> bool:
    odds = odds_of(score)
    if alerts.since_alert <= FRESH_POINTS:
        return alerts.peak < PAGING <= odds and odds > FAR_WORSE * alerts.peak
    is_page = odds >= max(PAGING, WORSE * alerts.alerted) and alerts.alerted < PAGING
    return odds > WORSE * alerts.peak or is_page


@inline
def _note(calm: Calm, timestamp: int, has_happened: bool) -> None:
    calm.points += 1.0
    if has_happened:
        calm.has_been, calm.points, calm.time = True, 0.0, timestamp / 1e6


@inline
def _has_lasted(alerts: Alerts, options: Options, timestamp: int, is_trouble: bool) -> bool:
    if not alerts.lasted:
        alerts.began = timestamp / 1e6
    alerts.lasted = alerts.lasted + 1.0 if is_trouble else 0.0
    seconds = abs(timestamp / 1e6 - alerts.began)
    if timestamp == NO_TIME:
        seconds = (alerts.lasted - 1.0) * USUAL_CADENCE
    return is_trouble and alerts.lasted >= options.min_points and seconds >= options.min_seconds


@inline
def _has_been_calm(calm: Calm, options: Options, timestamp: int) -> bool:
    points, seconds = calm.points, abs(timestamp / 1e6 - calm.time)
    if timestamp == NO_TIME:
        seconds = (points + 1.0) * USUAL_CADENCE
    if not calm.has_been:
        return True
    if options.hold_points >= 0:
        return points >= options.hold_points and seconds >= options.hold_seconds
    return seconds > HOLD_SECONDS and (
        points >= HOLD_POINTS or (points > 1.0 and seconds > HOLD_MOST)
    )
