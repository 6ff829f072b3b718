"""What the stages hand to each other about one value of one field. None of it is kept."""

from typing import Annotated

from colonnade.service.detect import signals
from colonnade.service.detect.records import State, Vector


class Expectation(State):
    by_calendar: float  # These three, and `usual`, are NaN where there is no such rhythm.
    by_short: float
    by_long: float
    usual: float  # The best of them,
    source: int  # and which that is.
    is_continuous: bool  # The last point had a rhythm too, so `course` has not jumped.
    low: float  # The span of what would be usual; `course` where nothing is.
    high: float
    is_doubtful: bool  # That span takes in what was trouble on the first day.
    is_new_day: bool  # It is wide, since no weekend has been seen, or no working day.
    has_day: bool  # The calendar explains much, even if a period explains more.
    course: float  # Where the field would be, whatever its last hours were.
    predicted: float  # The next value, given the last ones.
    gain: float  # Of the noise at that level and hour.
    error: float  # The usual miss there.
    is_smooth: bool  # It has next to no noise, so any odd shape would be a miss too.


class Verdict(State):
    """A surprise is a statistic over its bar, so 1 is what alerts at the normal sensitivity."""

    surprise: float  # Of what is new at this point.
    lasting: float  # Of trouble that was already under way; 0 if it is over.
    outage: float  # Of that signal alone, which allows for the number of fields itself.
    rank: float  # How odd the point is by recall and the model, for scores below the threshold.
    signal: int  # The one that gave `surprise`.
    reason: int
    side: int
    value: float  # These four are in the units in which the value came.
    expected: float
    lower: float
    upper: float
    ago: float  # Points since the field last looked most like this.
    is_accepted: bool  # Trouble has just become the new normal.


class Reading(State):
    ahead: Expectation
    miss: float  # The value less `ahead.predicted`, in usual errors.
    reach: float  # Its distance from the course, in widths of the field's range.
    points_away: float  # Since it jumped off that course.
    job: float  # The size of the job that this value is a run of, or 0.
    missed_job: float  # The size of one that did not run, or 0.
    raw: float  # The model's raw score,
    novelty: float  # its own score,
    shape: float  # and recall's.
    is_number: bool
    is_seen: bool  # It is within the range of healthy values.
    is_excused: bool  # It is neither judged nor learned.
    is_wild: bool  # It is a glitch in the warm-up.
    is_back: bool  # It ends an excursion.
    is_former: bool  # The field has returned to its former normal.
    is_trouble: bool
    is_forgotten: bool  # It teaches nothing, and recall is not to remember it.
    leaves: bool  # Trouble at the level begins here,
    is_sudden: bool  # by a jump,
    is_creeping: bool  # or by a drift from the course that has been learned as healthy.
    baseline: float  # Where the field would have been without it.
    sizes: Annotated[Vector, signals.COUNT]  # Each signal's statistic, signed by its side.
    verdict: Verdict
