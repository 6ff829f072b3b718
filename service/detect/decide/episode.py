"""The episode: whether a field is in trouble, for how long, and whether that has become a habit.

calm ─► trouble ─► calm            it recovered
           └─────► a new normal    it lasted, and is accepted
"""

from colonnade.kernels.jit import inline
from colonnade.service.detect.arithmetic import ewma
from colonnade.service.detect.intake.clock import DAY, HOUR, Moment, watched
from colonnade.service.detect.records import State

ACCEPTED_DAYS = 1.0  # Trouble is the new normal after this long,
ACCEPTED_POINTS = 10.0  # and this many points.
UNTIMED_POINTS = 30.0  # Without times to say how long it has lasted, a mild change takes these.
GROWING = 3.0  # If it is still growing, it takes this many times as long,
UNTOLD = 30.0  # or this many if it is also under `min_change`, which it may yet pass.
STALLED = 0.25  # It has stopped growing after this share of its time without growth.
APART_HOURS = 2.0  # Episodes that begin nearer than this count as one,
APART_SHARE = 0.05  # or nearer than this share of a young field's life.
HABIT = 4.2  # Brief trouble is a habit when there have been about so many episodes
HABIT_DAYS = 6.0  # within this many days
HABIT_POINTS = 1000.0  # and points.
BLIP_HABIT = 2.0  # It takes only so many of blips,
BLIP_POINTS = 1.5  # which last this long.
OUTAGE_HABIT = 3.6  # Outages take more.
BRIEF = 2.0  # It is brief up to this multiple of the usual length.
LENGTH_MEMORY = 4.0  # In episodes.


class Episode(State):
    points: float  # In trouble; 0 while calm.
    seconds: float
    count: float  # Of recent episodes, fading.
    counted_at: float  # The field's age in seconds at the last of them.
    usual_points: float  # Their length.


@inline
def go_on(episode: Episode, now: Moment, age: float) -> None:
    """This point is trouble. `age` is the field's, in seconds."""
    since = abs(age - episode.counted_at)
    if not episode.points and since >= apart(age):
        memory = HABIT_DAYS * DAY + HABIT_POINTS * now.cadence
        episode.count, episode.counted_at = episode.count / (1.0 + since / memory) + 1.0, age
    episode.points, episode.seconds = episode.points + 1.0, episode.seconds + watched(now)


@inline
def apart(age: float) -> float:
    return min(APART_HOURS * HOUR, APART_SHARE * age)


@inline
def end(episode: Episode) -> None:
    memory = min(episode.count, LENGTH_MEMORY)
    episode.usual_points = ewma(episode.usual_points, episode.points, memory)
    episode.points = episode.seconds = 0.0


@inline
def is_habit(episode: Episode, is_outage: bool) -> bool:
    """Trouble that keeps coming and going is how this field behaves, so it teaches after all."""
    needed = BLIP_HABIT if episode.usual_points <= BLIP_POINTS else HABIT
    needed = OUTAGE_HABIT if is_outage else needed
    return episode.count > needed and episode.points <= BRIEF * episode.usual_points


@inline
def is_growing(seconds: float, stalled: float) -> bool:
    return stalled < STALLED * seconds


@inline
def has_lasted(episode: Episode, stalled: float, is_untold: bool) -> bool:
    """`stalled` is the seconds since the trouble last grew."""
    times = (UNTOLD if is_untold else GROWING) if is_growing(episode.seconds, stalled) else 1.0
    is_long = episode.seconds >= times * ACCEPTED_DAYS * DAY
    return is_long and episode.points >= min(times, GROWING) * ACCEPTED_POINTS
