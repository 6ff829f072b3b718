"""The way of one point of several fields through the stages, once each has been appraised.

On a GPU a *team* of threads shares the fields out, and its first thread decides among them.
"""

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.jit import inline
from colonnade.service.detect import signals, stages
from colonnade.service.detect.decide import episode, joint
from colonnade.service.detect.decide.surprise import weigh
from colonnade.service.detect.device.threads import meet
from colonnade.service.detect.intake.sample import Sample
from colonnade.service.detect.measure import excursion, relations, together
from colonnade.service.detect.options import Options, is_warm
from colonnade.service.detect.reading import Reading, Verdict
from colonnade.service.detect.records import Record, State, assign, clear
from colonnade.service.detect.stream import Stream

# A pool's NamedFields; which are the stream's, by place; and which are in the point, with their
# samples, readings and contributions.
Point = tuple[Record, Record, Record, list[Sample], list[Reading], NDArray[np.float64]]


class Decision(State):
    """Among one point's fields."""

    surprise: float  # These three are as `joint.weigh` gives.
    signal: int
    shared: float
    top: float  # The largest part that a field has in it.
    is_joint: bool
    is_learned: bool
    lead: int  # The entry with the largest contribution,
    verdict: Verdict  # whose verdict becomes the stream's.


@inline
def judge_point(
    stream: Stream, options: Options, point: Point, decision: Decision, member: int, team: int
) -> None:
    """Every thread of the team calls it, with its own number as `member`."""
    fields, members, present, samples, readings, shares = point
    discount, is_several = joint.discount_for(len(members)), len(members) > 1
    for index in range(member, len(present) * is_several, team):
        _standardise(fields[present[index]], samples[index], readings[index])
    meet()
    for index in range(member, len(present), team):
        named, reading = fields[present[index]], readings[index]
        if is_several:
            partner = fields[members[relations.partner_of(named.relation, len(members))]]
            _relate(named, partner, reading)
        weigh(named.field, options, samples[index], reading, joint.patience(discount))
        together.measure(named.unrest, reading, named.field.model_rest > 0.0)
    meet()
    if not member:
        _weigh(stream, options, point, discount, decision)
    meet()
    for index in range(member, len(present), team):
        reading = readings[index]
        is_involved = joint.is_involved(reading, shares[index], decision.top, discount)
        is_new = decision.surprise >= 1.0 and is_involved
        _conclude(fields[present[index]], options, samples[index], reading, is_new)
    meet()
    if not member:
        _settle(stream, options, point, discount, decision)
    meet()
    for index in range(member, len(present) * decision.is_learned, team):
        _learn(fields, members, fields[present[index]], readings[index])
    meet()


@inline
def _standardise(named: Record, sample: Sample, reading: Reading) -> None:
    own, numbers = named.relation, named.field.numbers
    is_away = reading.is_excused or (numbers.excursion.is_trouble and not reading.is_back)
    # A field that jumps leaves its partner too, but that is not what to report.
    own.is_steady = reading.is_number and not is_away and abs(reading.miss) <= excursion.JUMP
    if reading.is_number:
        value = own.quick if is_away else sample.value
        relations.standardise(own, value, numbers.normal.noise.error)


@inline
def _relate(named: Record, partner: Record, reading: Reading) -> None:
    own = named.relation
    is_apart = reading.is_excused or (own.partner and partner.field.episode.points)
    if reading.is_number and not is_apart:
        parted = relations.parting(own, partner.relation)
        is_steady = own.is_steady and partner.relation.is_steady
        reading.sizes[signals.PARTNER] = parted if is_steady else 0.0


@inline
def _weigh(
    stream: Stream, options: Options, point: Point, discount: float, decision: Decision
) -> None:
    """It also gives each field its part, in place of its contribution."""
    fields, members, present, samples, readings, shares = point
    own, certain, lone = stream.joint, 0.0, 0.0
    for reading in readings:
        lone = max(lone, joint.lone_surprise(reading, discount))
        certain = max(certain, joint.certain_surprise(reading))
    surprise, signal, shared = lone, joint.LONE, 0.0
    if len(members) > 1:
        misses, models = together.gather(fields.unrest, present)
        surprise, signal, shared = joint.weigh(own, samples[0].now, lone, misses, models)
        if not is_warm(options, stream.learned, stream.seconds):
            surprise = shared = 0.0
        surprise, signal = max(surprise, certain), joint.LONE if certain > surprise else signal
    is_joint, top = shared >= (joint.HOLD if own.episode.points else 1.0), 0.0
    for index in range(len(present)):
        shares[index] = readings[index].verdict.surprise
        if is_joint and (signal != joint.LONE or surprise < 1.0):
            part = joint.part_of(own, fields[present[index]].unrest)
            shares[index] = part * (1.0 + shares[index])
        top = max(top, shares[index])
    decision.surprise, decision.signal, decision.shared = surprise, signal, shared
    decision.is_joint, decision.top = is_joint, top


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
def _settle(
    stream: Stream, options: Options, point: Point, discount: float, decision: Decision
) -> None:
    """Moves the joint episode, and gives the stream's verdict and the contributions."""
    fields, members, _, samples, readings, shares = point
    own, now, joined = stream.joint, samples[0].now, decision.verdict
    surprise, shared, is_joint = decision.surprise, decision.shared, decision.is_joint
    is_accepted, lasting, rank = False, 0.0, 0.0
    for reading in readings:
        is_accepted = is_accepted or reading.verdict.is_accepted
        lasting = max(lasting, joint.lasting_surprise(reading, discount))
        rank += reading.verdict.rank / len(readings)
    if joint.move(own, options, now, is_joint):
        is_accepted, is_joint, surprise = True, False, 0.0
        for field in members:
            clear(fields[field].relation)
            clear(fields[field].unrest)
    is_healthy = (surprise < 1.0 and not is_joint) or episode.is_habit(own.episode, False)
    decision.is_learned = len(members) > 1 and options.learning and is_healthy
    if decision.is_learned:
        joint.learn(own, now)

    by_parts = surprise >= 1.0 or (is_joint and shared > lasting) or not lasting
    decision.lead = joint.share_out(readings, shares, by_parts)
    lead = readings[decision.lead]
    assign(joined, lead.verdict)
    joined.surprise = joined.surprise if len(members) == 1 else surprise
    joined.lasting = max(lasting, max(shared, 1.0) if is_joint else 0.0)
    joined.rank, joined.is_accepted = rank, is_accepted
    if by_parts and (is_joint or decision.signal != joint.LONE) and not lead.is_trouble:
        joined.reason = joint.reason_for(own, lead)
    for reading in readings:
        joined.side |= reading.verdict.side if reading.is_trouble else 0


@inline
def _learn(fields: Record, members: Record, named: Record, reading: Reading) -> None:
    if not reading.is_forgotten:
        together.learn(named.unrest, reading)
    if reading.is_number and not reading.is_forgotten:
        error = named.field.numbers.normal.noise.error
        relations.learn(fields.relation, members, int(named.place), error)
