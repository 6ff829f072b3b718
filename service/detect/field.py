"""All that is kept of one field. A stream of plain numbers has one."""

from typing import Annotated

from colonnade.service.detect import signals
from colonnade.service.detect.decide.bars import Bar
from colonnade.service.detect.decide.episode import Episode
from colonnade.service.detect.expect.calendar import WEEK_BINS
from colonnade.service.detect.expect.jobs import Schedule
from colonnade.service.detect.expect.noise import Noise
from colonnade.service.detect.expect.predictor import Predictor
from colonnade.service.detect.expect.rhythm import Rhythm
from colonnade.service.detect.expect.trend import Trend
from colonnade.service.detect.htm.novelty import NOVELTY
from colonnade.service.detect.htm.order import ORDER
from colonnade.service.detect.measure.excursion import Excursion
from colonnade.service.detect.measure.levels import Averages, Levels
from colonnade.service.detect.measure.outage import Outage
from colonnade.service.detect.measure.stillness import Motion, Stillness
from colonnade.service.detect.measure.wild import Wild
from colonnade.service.detect.recall.score import SHAPE_SCORE
from colonnade.service.detect.records import Record, State, Vector


class Normal(State):
    """What healthy points have taught, but for the rhythms and jobs. It is copied whole."""

    idle: float  # The share of points that were far under what is usual.
    noise: Noise
    levels: Levels
    motion: Motion
    bars: Annotated[list[Bar], signals.BARRED]


class Former(State):
    """The normal that an accepted change replaced. It is still healthy."""

    until: float  # On the local clock; 0 if there is none.
    since: float
    swing: float  # How far its values lie from `week`, or from their mean without one.
    returning: float  # Points in a row on the way back to it.
    routine: float  # The size of a change that is of some hours only; 0 for any other.
    errors: Annotated[Vector, 4]  # Of its rhythms.
    predictor: Predictor
    normal: Normal
    trend: Trend
    week: Annotated[Vector, WEEK_BINS]


class Numbers(State):
    """A numeric field's state. It starts afresh when the field turns out to be a counter."""

    age: float  # Points learned.
    last: float
    checked_at: float  # The local time of `checkpoint`; 0 before the first.
    predictor: Predictor
    averages: Averages
    excursion: Excursion
    outage: Outage
    stillness: Stillness
    wild: Wild
    normal: Normal
    schedule: Schedule
    rhythm: Rhythm
    checkpoint: Normal  # As it was when the field was last on course.
    former: Former


class Field(State):
    points: float  # Taken while learning was on,
    seconds: float  # and the time that they cover.
    model_rest: float  # Points for which the model still sees something that is explained,
    recall_rest: float  # and for which recall does.
    episode: Episode
    novelty: Annotated[Record, NOVELTY]
    order: Annotated[Record, ORDER]
    shape: Annotated[Record, SHAPE_SCORE]
    numbers: Numbers
