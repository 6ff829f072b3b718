"""All that is kept of a stream apart from its models, and how a verdict becomes a result."""

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.jit import inline
from colonnade.service.detect.decide import alerts, marks
from colonnade.service.detect.decide.joint import Joint
from colonnade.service.detect.decide.score import TROUBLE_SCORE, score_of
from colonnade.service.detect.field import Field
from colonnade.service.detect.intake.clock import Moment, watched
from colonnade.service.detect.intake.sample import Intake
from colonnade.service.detect.keys import FieldKey
from colonnade.service.detect.measure.labels import Labels
from colonnade.service.detect.measure.relations import Relation
from colonnade.service.detect.measure.together import Unrest
from colonnade.service.detect.options import Options, is_warm, least_change
from colonnade.service.detect.reading import Verdict
from colonnade.service.detect.recall.memory import RECALL
from colonnade.service.detect.records import Record, State
from colonnade.service.types.points import (
    ACCEPTED,
    HOLDING,
    LASTING,
    NO_REASON,
    SUPPRESSED,
    Status,
)
from colonnade.service.types.settings import THRESHOLDS

STILL_LARGE = 0.75  # Trouble that has alerted lasts down to this share of `min_change`.
REMARKABLE = min(THRESHOLDS.values())  # A lower score has no reason, unless it alerts.


class Stream(State):
    points: float
    learned: float  # Those that came while learning was on,
    seconds: float  # and the time that they cover.
    one_model: bool  # A learned encoder puts all the fields before one model.
    held_reason: int  # Of the trouble that waits for `min_duration`.
    alerts: alerts.Alerts
    # These three are for plain numbers. Named fields have their own.
    intake: Intake
    field: Field
    recall: Annotated[Record, RECALL]
    joint: Joint
    marks: marks.Marks


class NamedField(State):
    place: float  # In the order in which the fields first came.
    first_encoding: bool  # Its model was trained under algorithm 1.
    unrest: Unrest
    relation: Relation
    labels: Labels
    intake: Intake
    field: Field
    recall: Annotated[Record, RECALL]


class StreamState(NamedTuple):
    stream: NDArray[np.void]  # One Stream.
    field_keys: list[FieldKey]  # Empty while the stream has had only plain numbers.
    fields: NDArray[np.void]  # A NamedField for each key.

    @property
    def points_seen(self) -> float:
        return float(self.stream["points"][0])

    @property
    def model_count(self) -> int:
        return 1 if self.stream["one_model"][0] else max(len(self.field_keys), 1)


# The columns of `Scores`: status, anomaly_score, is_anomaly, ongoing, reason, expected, lower,
# upper and flags.
Columns = tuple[
    NDArray[np.uint8],
    NDArray[np.float64],
    NDArray[np.bool_],
    NDArray[np.bool_],
    NDArray[np.uint8],
    NDArray[np.float64],
    NDArray[np.float64],
    NDArray[np.float64],
    NDArray[np.uint8],
]


@inline
def report(
    stream: Stream,
    options: Options,
    timestamp: int,
    now: Moment,
    verdict: Verdict,
    place: int,
    columns: Columns,
    row: int,
) -> None:
    """`verdict` is the stream's, and tells of the field at `place`."""
    status, scores, is_anomaly, ongoing, reasons, expected, lower, upper, all_flags = columns
    is_ready, own = is_warm(options, stream.learned, stream.seconds), stream.alerts
    stream.points += 1.0
    if options.learning:
        stream.learned, stream.seconds = stream.learned + 1.0, stream.seconds + watched(now)
    surprise, reason, flags = max(verdict.surprise, verdict.lasting), verdict.reason, verdict.side
    score = score_of(surprise, verdict.rank) if is_ready or surprise else 0.0
    if score >= min(options.threshold, TROUBLE_SCORE):
        # A label's change is NaN, which is never too small.
        least = least_change(options, verdict.expected) * (STILL_LARGE if own.ongoing else 1.0)
        is_small = abs(verdict.value - verdict.expected) < least
        if is_small or marks.is_marked(stream.marks, verdict, place, score):
            flags |= SUPPRESSED
        flags |= LASTING if verdict.lasting and verdict.surprise < 1.0 else 0
    elif verdict.is_accepted:
        flags |= ACCEPTED
    held = own.held_score
    is_anomaly[row] = alerts.decide(own, options, timestamp, score, flags)
    if score >= held:
        stream.held_reason = reason
    elif is_anomaly[row]:  # An alert that had to wait tells of the worst point so far.
        score, reason = held, stream.held_reason % 256
    status[row] = Status.OK if is_ready else Status.WARMING_UP
    scores[row], ongoing[row] = score, own.ongoing
    all_flags[row] = flags | (HOLDING if alerts.is_holding(own, options, timestamp) else 0)
    reasons[row] = reason if score >= min(REMARKABLE, options.threshold) else NO_REASON
    expected[row], lower[row], upper[row] = verdict.expected, verdict.lower, verdict.upper
