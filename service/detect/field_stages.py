"""The way of one point of several fields through the stages, once each has been appraised."""

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.jit import inline
from colonnade.service.detect import signals, stages
from colonnade.service.detect.decide import episode, joint
from colonnade.service.detect.decide.surprise import weigh
from colonnade.service.detect.intake.sample import Sample
from colonnade.service.detect.measure import excursion, relations, together
from colonnade.service.detect.options import Options, is_warm
from colonnade.service.detect.reading import Reading, Verdict
from colonnade.service.detect.records import Record, assign, clear
from colonnade.service.detect.stream import Stream

# A pool's NamedFields; which are the stream's, by place; and which are in the point, with their
# samples and readings.
Point = tuple[Record, Record, Record, list[Sample], list[Reading]]


@inline
def judge_point(
    stream: Stream, options: Options, point: Point, shares: NDArray[np.float64], joined: Verdict
) -> int:
    """Fills in the stream's verdict and the contributions. Gives the entry that leads them."""
    fields, members, present, samples, readings = point
    own, now, discount = stream.joint, samples[0].now, joint.discount_for(len(members))
    surprise, signal, shared = _weigh(stream, options, point, discount)
    is_joint = shared >= (joint.HOLD if own.episode.points else 1.0)
    top = 0.0
    for index in range(len(present)):
        named, shares[index] = fields[present[index]], readings[index].verdict.surprise
        if is_joint and (signal != joint.LONE or surprise < 1.0):
            shares[index] = joint.part_of(own, named.unrest) * (1.0 + shares[index])
        top = max(top, shares[index])

    is_accepted, lasting, rank = False, 0.0, 0.0
    for index in range(len(present)):
        reading = readings[index]
        is_new = surprise >= 1.0 and joint.is_involved(reading, shares[index], top, discount)
        _conclude(fields[present[index]], options, samples[index], reading, is_new)
        is_accepted = is_accepted or reading.verdict.is_accepted
        lasting = max(lasting, joint.lasting_surprise(reading, discount))
        rank += reading.verdict.rank / len(present)
    if joint.move(own, options, now, is_joint):
        is_accepted, is_joint, surprise = True, False, 0.0
        for member in members:
            clear(fields[member].relation)
            clear(fields[member].unrest)
    is_healthy = surprise < 1.0 and not is_joint
    if (
        len(members) > 1
        and options.learning
        and (is_healthy or episode.is_habit(own.episode, False))
    ):
        _learn(own, point)

    by_parts = surprise >= 1.0 or (is_joint and shared > lasting) or not lasting
    lead = joint.share_out(readings, shares, by_parts)
    assign(joined, readings[lead].verdict)
    joined.surprise = joined.surprise if len(members) == 1 else surprise
    joined.lasting = max(lasting, max(shared, 1.0) if is_joint else 0.0)
    joined.rank, joined.is_accepted = rank, is_accepted
    if by_parts and (is_joint or signal != joint.LONE) and not readings[lead].is_trouble:
        joined.reason = joint.reason_for(own, readings[lead])
    for reading in readings:
        joined.side |= reading.verdict.side if reading.is_trouble else 0
    return lead


@inline
def _weigh(
    stream: Stream, options: Options, point: Point, discount: float
) -> tuple[float, int, float]:
    """As `joint.weigh` gives."""
    fields, members, present, samples, readings = point
    if len(members) > 1:
        _relate(point)
    certain = lone = 0.0
    for index in range(len(present)):
        named, reading = fields[present[index]], readings[index]
        weigh(named.field, options, samples[index], reading, joint.patience(discount))
        together.measure(named.unrest, reading, named.field.model_rest > 0.0)
        lone = max(lone, joint.lone_surprise(reading, discount))
        certain = max(certain, joint.certain_surprise(reading))
    if len(members) == 1:
        return lone, joint.LONE, 0.0
    misses, models = together.gather(fields.unrest, present)
    surprise, signal, shared = joint.weigh(stream.joint, samples[0].now, lone, misses, models)
    if not is_warm(options, stream.learned, stream.seconds):
        surprise = shared = 0.0
    return max(surprise, certain), joint.LONE if certain > surprise else signal, shared


@inline
def _relate(point: Point) -> None:
    fields, members, present, samples, readings = point
    for index in range(len(present)):
        named, reading = fields[present[index]], readings[index]
        own, numbers = named.relation, named.field.numbers
        is_away = reading.is_excused or (numbers.excursion.is_trouble and not reading.is_back)
        # A field that jumps leaves its partner too, but that is not what to report.
        own.is_steady = reading.is_number and not is_away and abs(reading.miss) <= excursion.JUMP
        if reading.is_number:
            value = own.quick if is_away else samples[index].value
            relations.standardise(own, value, numbers.normal.noise.error)
    for index in range(len(present)):
        own, reading = fields[present[index]].relation, readings[index]
        partner = fields[members[relations.partner_of(own, len(members))]]
        is_apart = reading.is_excused or (own.partner and partner.field.episode.points)
        if reading.is_number and not is_apart:
            parted = relations.parting(own, partner.relation)
            is_steady = own.is_steady and partner.relation.is_steady
            reading.sizes[signals.PARTNER] = parted if is_steady else 0.0


@inline
def _conclude(
    named: Record, options: Options, sample: Sample, reading: Reading, is_new: bool
) -> None:
    stages.conclude(named.field, options, sample, reading, is_new)
    if reading.verdict.is_accepted or reading.is_former:
        clear(named.relation)
    if named.field.numbers.excursion.is_trouble:  # So that no trace of it outlasts it.
        named.relation.quick = named.relation.centre = reading.baseline


@inline
def _learn(own: joint.Joint, point: Point) -> None:
    fields, members, present, samples, readings = point
    joint.learn(own, samples[0].now)
    for index in range(len(present)):
        named, reading = fields[present[index]], readings[index]
        if not reading.is_forgotten:
            together.learn(named.unrest, reading)
        if reading.is_number and not reading.is_forgotten:
            error = named.field.numbers.normal.noise.error
            relations.learn(fields.relation, members, int(named.place), error)
