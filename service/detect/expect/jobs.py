"""Jobs: jumps that keep to a schedule. A run on time is normal, and a missing one is not.

The latest jumps are kept. A new one makes a job if others like it came a day, a week or a month
apart, or if the last few like it were evenly spaced.
"""

import math
from typing import Annotated

from colonnade.kernels.jit import inline
from colonnade.service.detect.arithmetic import clamp, ewma, whole
from colonnade.service.detect.intake.clock import (
    DAY,
    HOUR,
    WEEK,
    Moment,
    month_of,
    month_start,
    weekday,
)
from colonnade.service.detect.records import State

JOBS = 4
JUMPS = 24
MONTH = 30 * DAY  # As a period, it stands for the calendar's month.
LIKE = 1.7  # Sizes within this ratio are alike.
SLACK_SHARE = 0.055  # A run may be early or late by this share of its period,
MOST_SLACK = 3.0 * HOUR  # up to this,
LEAST_SLACK = 1.5  # and by at least this many cadences.
SHORTEST_PERIOD = 6.0  # In cadences.
EVEN_RUNS = 4  # So many at even spacing make a job.
MOST_OTHERS = 6.0  # With more like jumps between them, three a day apart may be chance.
BRIEF_SHARE = 0.125  # A run longer than this share of its period is a change of level.
OVERRUN = 2.0  # A run may last this multiple of the usual,
OVERRUN_POINTS = 2.0  # and these points more.
RUNNING_SHARE = 0.3  # A run goes on while the value is out by this share of its size.
RUN_MEMORY = 4.0  # In runs, as are the next two.
PERIOD_MEMORY = 8.0
SIZE_MEMORY = 32.0  # Longer, so that a job which keeps growing outgrows it and alerts.
TRUSTED_RUNS = 8.0  # After so many in a row a missing run alerts,
TRUSTED_RARE_RUNS = 3.0  # or so many of a weekly or monthly job.
FREQUENT = 1800.0  # A job with a shorter period, in seconds,
FREQUENT_MISSES = 1.0  # may miss so many runs.
PROMINENT = 2.5  # A job is missed only if a jump of its size would be this surprising.
ABSENCE = 2.0  # The surprise of a missing run.
WEEKEND = 2.0  # A new daily job may take so many days off in a row.
EVERY_DAY = 127.0  # As bits of `days_off`.
FORGOTTEN_RUNS = 200.0  # A job that misses so many is dropped.


class Job(State):
    period: float  # In seconds; 0 if this entry is free.
    due: float  # On the local clock.
    size: float  # Signed.
    duration: float  # In seconds.
    started: float  # The run that is due; 0 if it has not.
    disturbed: float  # While it was due, points were missing, or moved its way unlike a run.
    runs: float  # In a row.
    missed: float  # In a row.
    longest_lapse: float  # The most runs that it has missed and then come back.
    days_off: float  # A bit for each day of the week on which a daily job does not run.


class Jump(State):
    start: float
    size: float
    duration: float


class Schedule(State):
    next: float  # Until then, no job is due.
    running: float  # One more than the index of the job that is.
    run_start: float
    run_peak: float
    latest: float  # The index of the latest jump.
    jobs: Annotated[list[Job], JOBS]
    jumps: Annotated[list[Jump], JUMPS]


@inline
def slack(period: float, cadence: float) -> float:
    return max(min(SLACK_SHARE * period, MOST_SLACK), min(LEAST_SLACK * cadence, period / 4.0))


@inline
def _longest_brief(period: float, cadence: float) -> float:
    return max(BRIEF_SHARE * period, LEAST_SLACK * cadence)


@inline
def is_brief(job: Job, cadence: float) -> bool:
    return bool(job.duration <= _longest_brief(job.period, cadence))


@inline
def is_day_off(job: Job, due: float) -> bool:
    return bool(job.period == DAY and int(job.days_off) >> weekday(due) & 1)


@inline
def following(due: float, period: float, count: int) -> float:
    """The run `count` later. In a month's last three days, it keeps its distance from the end."""
    if period != MONTH:
        return due + count * period
    month = month_of(due)
    into, left = due - month_start(month), month_start(month + 1) - due
    if left <= DAY or into >= 28.0 * DAY:
        return month_start(month + count + 1) - left
    return month_start(month + count) + into


@inline
def _is_calendar(period: float) -> bool:
    return period in (DAY, WEEK, MONTH)


@inline
def _is_like(size: float, other: float) -> bool:
    return size * other > 0.0 and abs(size) < LIKE * abs(other) and abs(other) < LIKE * abs(size)


@inline
def overdue(schedule: Schedule, now: Moment) -> float:
    """Moves each job past the runs whose time is over. Gives the size of a missed one, or 0."""
    if now.local < schedule.next and not now.offset_change:
        return 0.0
    missing, schedule.next = 0.0, now.local + DAY
    for index in range(JOBS):
        job = schedule.jobs[index]
        if job.period <= 0.0:
            continue
        if not _is_calendar(job.period):
            job.due += now.offset_change
        leeway = slack(job.period, now.cadence)
        if _is_hidden(job, now):
            job.disturbed = 1.0
        if now.local > job.due + leeway:
            is_unseen = now.local > job.due + leeway + job.period
            if job.started:
                _count_run(job)
            elif not is_unseen and not job.disturbed and _count_miss(job):
                missing = job.size
            over = whole((now.local - job.due - leeway) / max(job.period, 1e-6)) + 1.0
            job.due, job.started = following(job.due, job.period, int(clamp(over, 1.0, 1e6))), 0.0
            job.disturbed = 1.0 if _is_hidden(job, now) else 0.0
            if job.missed > FORGOTTEN_RUNS:
                job.period = 0.0
        schedule.next = min(schedule.next, job.due - leeway)
    return missing


@inline
def _is_hidden(job: Job, now: Moment) -> bool:
    """Whether the run that is due may have come and gone in the gap before this point."""
    if now.steps <= 1.0 and not now.resumed:
        return False
    is_wide = now.gap > slack(job.period, now.cadence)
    margin = slack(job.period, now.cadence) if is_wide else LEAST_SLACK * now.cadence
    return bool(now.local - now.gap - margin < job.due < now.local + margin)


@inline
def _count_run(job: Job) -> None:
    late = job.started - job.due
    if _is_calendar(job.period):
        job.days_off = float(int(job.days_off) & ~(1 << weekday(job.due)))
        job.due += late / RUN_MEMORY
    else:
        job.due, job.period = job.started, job.period + late / PERIOD_MEMORY
    if job.period != DAY:
        job.longest_lapse = max(job.missed, ewma(job.longest_lapse, 0.0, FORGOTTEN_RUNS))
    job.runs, job.missed = (job.runs / 2.0 if job.missed else job.runs) + 1.0, 0.0


@inline
def _count_miss(job: Job) -> bool:
    """Whether it is the one to alert on."""
    if is_day_off(job, job.due):
        return False
    job.missed += 1.0
    if job.runs >= (TRUSTED_RARE_RUNS if job.period >= WEEK else TRUSTED_RUNS):
        allowed = FREQUENT_MISSES if job.period < FREQUENT else 0.0
        return bool(job.missed == 1.0 + max(allowed, whole(OVERRUN * job.longest_lapse + 0.5)))
    if job.period == DAY and job.missed <= WEEKEND and job.days_off < EVERY_DAY:
        job.days_off = float(int(job.days_off) | 1 << weekday(job.due))
        job.runs -= 1.0
    else:
        job.period = 0.0
    return False


@inline
def due_job(schedule: Schedule, now: Moment, rise: float, fall: float, least: float) -> int:
    """The job that is due and that a move of at least `least` can be the start of, or −1."""
    if now.local < schedule.next:
        return -1
    for index in range(JOBS):
        job = schedule.jobs[index]
        if job.period > 0.0 and abs(now.local - job.due) <= slack(job.period, now.cadence):
            size, move = abs(job.size), rise if job.size > 0.0 else fall
            # A run that is on time may have begun late in this point's interval.
            is_on_time = abs(now.local - job.due) <= LEAST_SLACK * now.cadence
            share = 0.0 if is_on_time else RUNNING_SHARE
            if min(max(least, share * size), size / LIKE) < move < LIKE * size:
                return index
            if move > RUNNING_SHARE * size:
                job.disturbed = 1.0
    return -1


@inline
def start_run(schedule: Schedule, now: Moment, index: int) -> None:
    job = schedule.jobs[index]
    job.started = job.started if job.started else now.local
    if is_brief(job, now.cadence):
        schedule.running, schedule.run_start, schedule.run_peak = index + 1.0, now.local, 0.0


@inline
def run_size(schedule: Schedule, now: Moment, departure: float, least: float) -> float:
    """The usual size of the run under way, if this value is still part of it; otherwise 0.

    A run may end early in a point's interval, and then gives only as much as that point has of it.
    """
    job = schedule.jobs[(int(schedule.running) - 1) % JOBS]
    share, lasted = departure / job.size if job.size else 0.0, now.local - schedule.run_start
    longest = OVERRUN * job.duration + OVERRUN_POINTS * now.cadence
    if (share > RUNNING_SHARE or not lasted) and share < LIKE and 0.0 <= lasted <= longest:
        schedule.run_peak = max(schedule.run_peak, share)
        return float(job.size)
    schedule.running = 0.0
    if not (share <= RUNNING_SHARE and 0.0 < lasted <= longest):
        return 0.0
    job.size *= ewma(1.0, max(schedule.run_peak, 1.0 / LIKE), SIZE_MEMORY)
    job.duration = ewma(job.duration, lasted, RUN_MEMORY)
    return departure if share > 0.0 and abs(departure) > least else 0.0


@inline
def note_jump(schedule: Schedule, now: Moment, size: float) -> None:
    """It takes the place of the jump that is smallest for its age."""
    weakest, least = 0, math.inf
    for index in range(JUMPS):
        jump = schedule.jumps[index]
        worth = abs(jump.size) / (abs(now.local - jump.start) + now.cadence)
        if worth < least:
            weakest, least = index, worth
    jump, schedule.latest = schedule.jumps[weakest], float(weakest)
    jump.start, jump.size, jump.duration = now.local, size, now.cadence


@inline
def extend_jump(schedule: Schedule, now: Moment, size: float) -> None:
    jump = schedule.jumps[int(schedule.latest) % JUMPS]
    jump.duration = now.local - jump.start + now.cadence
    if size * jump.size > 0.0 and abs(size) > abs(jump.size):
        jump.size = size


@inline
def is_like_latest(schedule: Schedule, jump: Jump) -> bool:
    latest = schedule.jumps[int(schedule.latest) % JUMPS]
    return bool(
        _is_like(jump.size, latest.size) and jump.duration <= OVERRUN * latest.duration + HOUR
    )


@inline
def was_brief(schedule: Schedule, period: float, now: Moment) -> bool:
    """Whether a brief jump like the latest came one period before it."""
    latest, found = schedule.jumps[int(schedule.latest) % JUMPS], False
    for index in range(JUMPS):
        jump = schedule.jumps[index]
        is_on_time = abs(latest.start - jump.start - period) <= slack(period, now.cadence)
        is_short = jump.duration <= _longest_brief(period, now.cadence)
        found = found or (is_on_time and is_short and _is_like(jump.size, latest.size))
    return found


@inline
def find_job(schedule: Schedule, now: Moment, least_period: float) -> bool:
    """Once the latest jump is over, and so its size is known. Says if it made a brief job."""
    jump = schedule.jumps[int(schedule.latest) % JUMPS]
    period, runs = _even_spacing(schedule, jump, now.cadence), float(EVEN_RUNS)
    for kind in range(3 if now.timed else 0):
        candidate = DAY if kind == 0 else WEEK if kind == 1 else MONTH
        is_possible = not period or abs(period - candidate) < slack(candidate, now.cadence)
        if is_possible and _repeats(schedule, jump, candidate, now.cadence):
            period, runs = candidate, 2.0 if kind == 2 else 3.0
    if period < max(SHORTEST_PERIOD * now.cadence, least_period):
        return False
    place, lapse = _place_for(schedule, jump, period, now.cadence)
    job = schedule.jobs[place]
    job.period, job.due, job.started = period, following(jump.start, period, 1), 0.0
    job.size, job.duration, job.runs, job.missed = jump.size, jump.duration, runs, 0.0
    job.longest_lapse, job.days_off, job.disturbed, schedule.next = lapse, 0.0, 0.0, 0.0
    return is_brief(job, now.cadence)


@inline
def _like_before(schedule: Schedule, size: float, time: float) -> float:
    """The start of the last jump of about this size before a time; far in the past if none."""
    start = -1e18
    for index in range(JUMPS):
        jump = schedule.jumps[index]
        if start < jump.start < time and _is_like(jump.size, size):
            start = jump.start
    return start


@inline
def _even_spacing(schedule: Schedule, jump: Jump, cadence: float) -> float:
    """The period of this jump and those like it before; 0 if they have none."""
    time, shortest, longest = jump.start, math.inf, 0.0
    for _ in range(EVEN_RUNS - 1):
        earlier = _like_before(schedule, jump.size, time)
        shortest, longest = min(shortest, time - earlier), max(longest, time - earlier)
        time = earlier
        if longest > 1e17 or longest - shortest > slack(longest, cadence):
            return 0.0
    return float(jump.start - time) / (EVEN_RUNS - 1)


@inline
def _repeats(schedule: Schedule, jump: Jump, period: float, cadence: float) -> bool:
    """Whether like jumps came one period and two periods before; for a month, one is enough."""
    leeway, needed = slack(period, cadence), 1 if period == MONTH else 2
    last, first = following(jump.start, period, -1), following(jump.start, period, -needed)
    has_last = has_first = False
    others = 0.0
    for index in range(JUMPS):
        other = schedule.jumps[index]
        if other.start >= first - leeway and _is_like(other.size, jump.size):
            has_last = has_last or abs(other.start - last) <= leeway
            has_first = has_first or abs(other.start - first) <= leeway
            others += 1.0
    return has_last and has_first and others <= 1.0 + needed + MOST_OTHERS


@inline
def _place_for(schedule: Schedule, jump: Jump, period: float, cadence: float) -> tuple[int, float]:
    """The entry of the same job if it has lapsed, and for how many runs; or the least trusted."""
    place, least = 0, math.inf
    for index in range(JOBS):
        job = schedule.jobs[index]
        is_same = abs(job.period - period) < slack(period, cadence) and job.size * jump.size > 0.0
        if is_same and job.missed:
            return index, 0.0 if period == DAY else float(max(job.missed, job.longest_lapse))
        trust = job.runs / (1.0 + job.missed) if job.period else -1.0
        if trust < least:
            place, least = index, trust
    return place, 0.0
