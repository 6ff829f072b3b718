"""The compiled loops on either side of the models: observe and encode, then judge.

`observe` and `judge_rows` are all that a plain stream needs, and compile for a GPU too.
"""

import math

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.jit import inline, jit
from colonnade.kernels.runs import Runs, take_run
from colonnade.service.detect.records import Record, prefetch, record, scalar_lines
from colonnade.service.detect.v2 import encoding
from colonnade.service.detect.v2.alerts import ALERTS, decide, is_suppressed
from colonnade.service.detect.v2.clock import tick
from colonnade.service.detect.v2.finding import (
    ABOVE,
    BELOW,
    NOTABLE,
    SUPPRESSED,
    consider,
    discount_for,
    score_of,
)
from colonnade.service.detect.v2.joint import JOINT, join
from colonnade.service.detect.v2.labels import LABELS, observe_label
from colonnade.service.detect.v2.metric import METRIC, observe
from colonnade.service.detect.v2.relations import RELATION as RELATION_STATE
from colonnade.service.detect.v2.relations import relate, standardise
from colonnade.service.detect.v2.sequence import SEQUENCE_STATE, sequence_surprise
from colonnade.service.types.points import NO_REASON, RELATION, SEQUENCE, Kind, Status
from colonnade.service.types.settings import THRESHOLDS, WARM_UP_POINTS

REMARKABLE = min(THRESHOLDS.values())  # A lower score has no reason, unless it alerts.
LABEL_FAMILIARITY = 0.5  # Labels share no bits, so one rare turn unsettles the whole model.

STREAM = record(
    "points",
    "learned",
    "one_model",  # A learned encoder puts all the fields before one model.
    "held_reason",  # Of the trouble that waits for `min_duration`.
    alerts=ALERTS,
    sequence=SEQUENCE_STATE,
    metric=METRIC,
    joint=JOINT,
)
FIELD = record(
    "place",  # In a snapshot: its place in the order in which the fields first came.
    "judged",  # It has been, at some point.
    "surprise",  # Averaged, for the joint signal.
    "in_alert",  # It is still away after an alert that it had a part in.
    relation=RELATION_STATE,
    sequence=SEQUENCE_STATE,
    labels=LABELS,
    metric=METRIC,
)
_METRIC_LINES = scalar_lines(METRIC)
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
def judge_rows(
    stream: Record,
    options: Record,
    first: int,
    stop: int,
    timestamps: NDArray[np.int64],
    findings: Record,
    raw_score: NDArray[np.float64],
    columns: Columns,
) -> None:
    for row in range(first, stop):
        _weigh_model(stream.sequence, findings[row], raw_score[row], options.learning)
        _conclude(stream, options, timestamps[row], findings[row], columns, row)


@inline
def _weigh_model(state: Record, finding: Record, raw: float, learning: bool) -> None:
    surprise = sequence_surprise(state, finding, raw, learning)
    if surprise > finding.surprise:
        finding.surprise, finding.reason = surprise, SEQUENCE


@inline
def _conclude(
    stream: Record, options: Record, timestamp: int, finding: Record, columns: Columns, row: int
) -> None:
    status, scores, is_anomaly, ongoing, reasons, expected, lower, upper, flags = columns
    is_warm, alerts = stream.learned >= WARM_UP_POINTS, stream.alerts
    stream.points += 1.0
    stream.learned += options.learning
    score, reason = score_of(finding.surprise) if is_warm else 0.0, int(finding.reason)
    if (score >= options.threshold or alerts.lasted) and is_suppressed(
        alerts, options, finding, score
    ):
        finding.flags |= SUPPRESSED
    held = alerts.held_score
    is_anomaly[row] = decide(alerts, options, timestamp, score, finding.flags)
    if score >= held:
        stream.held_reason = reason
    elif is_anomaly[row]:  # An alert that had to wait tells of the worst point so far.
        score, reason = held, int(stream.held_reason) % 256
    status[row] = Status.OK if is_warm else Status.WARMING_UP
    scores[row], ongoing[row], flags[row] = score, alerts.ongoing > 0.0, finding.flags
    reasons[row] = reason if score >= min(REMARKABLE, options.threshold) else NO_REASON
    expected[row], lower[row], upper[row] = finding.expected, finding.lower, finding.upper


@jit
def encode_plain(
    streams: Record,
    options: Record,
    zones: NDArray[np.int64],
    slots: NDArray[np.int32],
    offsets: NDArray[np.int64],
    timestamps: NDArray[np.int64],
    values: NDArray[np.float64],
    findings: Record,
    inputs: NDArray[np.uint32],
    learn: NDArray[np.bool_],
    runs: Runs,
) -> None:
    """Each row has a finite value."""
    begin, end = take_run(runs)
    while begin < end:
        for index in range(begin, end):
            following = streams[slots[min(index + 1, end - 1)]].metric
            for offset in _METRIC_LINES:
                prefetch(following, offset)
            metric, own = streams[slots[index]].metric, options[slots[index]]
            for row in range(offsets[index], offsets[index + 1]):
                learn[row], bits = own.learning, inputs[row]
                for word in range(len(bits)):
                    bits[word] = 0
                observe(metric, own, zones, timestamps[row], values[row], findings[row], bits)
        begin, end = take_run(runs)


@jit
def judge_plain(
    streams: Record,
    options: Record,
    slots: NDArray[np.int32],
    offsets: NDArray[np.int64],
    timestamps: NDArray[np.int64],
    findings: Record,
    raw_score: NDArray[np.float64],
    columns: Columns,
    runs: Runs,
) -> None:
    begin, end = take_run(runs)
    while begin < end:
        for index in range(begin, end):
            stream, own = streams[slots[index]], options[slots[index]]
            first, stop = offsets[index], offsets[index + 1]
            judge_rows(stream, own, first, stop, timestamps, findings, raw_score, columns)
        begin, end = take_run(runs)


@jit
def encode_fields(
    fields: Record,
    options: Record,
    zones: NDArray[np.int64],
    timestamps: NDArray[np.int64],
    offsets: NDArray[np.int64],
    places: NDArray[np.int64],
    kinds: NDArray[np.uint8],
    values: NDArray[np.float64],
    steps: NDArray[np.int64],
    is_coded: bool,
    findings: Record,
    inputs: NDArray[np.uint32],
) -> None:
    """One stream's rows, each with an entry for every field that it has.

    `steps` gives each entry's row of `inputs`. The caller sets the bits of patterns, and those
    of numbers if they are coded by a learned encoder.
    """
    option, known, unused = options[0], 0, np.zeros(inputs.shape[1], np.uint32)
    while known < len(fields) and fields[known].metric.clock.cadence:
        known += 1
    for row in range(len(timestamps)):
        for entry in range(offsets[row], offsets[row + 1]):
            field, finding, bits = fields[places[entry]], findings[entry], inputs[steps[entry]]
            metric, known = field.metric, max(known, places[entry] + 1)
            if kinds[entry] == Kind.NUMBER:
                own_bits, metric.discount = unused if is_coded else bits, discount_for(known)
                observe(metric, option, zones, timestamps[row], values[entry], finding, own_bits)
            else:
                tick(metric.clock, option, zones, timestamps[row])
                _observe_symbol(field, option, kinds[entry], values[entry], finding, bits)
            if is_coded:
                encoding.encode_hour(metric.clock, bits)
        if known > 1:
            first, stop = offsets[row], offsets[row + 1]
            compare_fields(
                fields[:known], places[first:stop], findings[first:stop], option.learning
            )


@inline
def compare_fields(
    fields: Record, places: NDArray[np.int64], findings: Record, learning: bool
) -> None:
    """The relations among the numbers of one point."""
    for index in range(len(places)):
        field = fields[places[index]]
        if not math.isnan(findings[index].value):
            standardise(field.relation, field.metric.last, field.metric.noise.error, learning)
    for index in range(len(places)):
        finding, own = findings[index], fields[places[index]].relation
        finding.distance, finding.swing = 0.0, abs(own.swing)
        if not math.isnan(finding.value):
            parted = relate(fields, places[index], float(finding.day), learning)
            if not finding.explained and own.age > WARM_UP_POINTS:
                finding.distance = own.distance
                # A field that jumps leaves its partner too, but that is not what to report.
                consider(finding, parted if finding.surprise < NOTABLE else 0.0, RELATION)


@jit
def set_bits(rows: NDArray[np.int64], bits: NDArray[np.int64], inputs: NDArray[np.uint32]) -> None:
    for index in range(len(rows)):
        encoding.set_bit(inputs[rows[index]], bits[index] % (32 * inputs.shape[1]))


@inline
def _observe_symbol(
    field: Record,
    options: Record,
    kind: int,
    value: float,
    finding: Record,
    bits: NDArray[np.uint32],
) -> None:
    """A label or a pattern of bits."""
    clock = field.metric.clock
    finding.value = finding.expected = finding.lower = finding.upper = math.nan
    finding.surprise, finding.reason, finding.flags = 0.0, NO_REASON, ABOVE | BELOW
    finding.familiar, finding.noisy, finding.day = LABEL_FAMILIARITY, 0.0, clock.day
    finding.direct, finding.rescaled, finding.explained = 0.0, False, clock.resumed > 0.0
    finding.loops = True
    if kind == Kind.CATEGORY:
        observe_label(field.labels, value, options.learning, finding)
        encoding.encode_label(options.seed, value, bits)
    encoding.encode_hour(clock, bits)


@jit
def judge_fields(
    streams: Record,
    fields: Record,
    options: Record,
    timestamps: NDArray[np.int64],
    offsets: NDArray[np.int64],
    places: NDArray[np.int64],
    is_coded: bool,
    findings: Record,
    raw_scores: NDArray[np.float64],
    shares: NDArray[np.float64],
    joined: Record,
    mean_raw_score: NDArray[np.float64],
    columns: Columns,
) -> None:
    """The same rows, with a raw score for each entry."""
    stream, option, known = streams[0], options[0], 0
    while known < len(fields) and fields[known].judged:
        known += 1
    for row in range(len(timestamps)):
        first, stop, total = offsets[row], offsets[row + 1], 0.0
        for entry in range(first, stop):
            field, known = fields[places[entry]], max(known, places[entry] + 1)
            field.judged, total = 1.0, total + raw_scores[entry]
            if not is_coded:
                _weigh_model(field.sequence, findings[entry], raw_scores[entry], option.learning)
        join(
            stream.joint,
            fields[:known],
            places[first:stop],
            findings[first:stop],
            option.learning,
            shares[first:stop],
            joined[0],
        )
        mean_raw_score[row] = raw_scores[first] if is_coded else total / (stop - first)
        if is_coded:
            joined[0].day, joined[0].familiar = findings[first].day, LABEL_FAMILIARITY
            _weigh_model(stream.sequence, joined[0], raw_scores[first], option.learning)
        _conclude(stream, option, timestamps[row], joined[0], columns, row)


@jit
def replay(
    alerts: Record,
    options: Record,
    timestamps: NDArray[np.int64],
    scores: NDArray[np.float64],
    flags: NDArray[np.uint8],
    raised: NDArray[np.bool_],
) -> None:
    for row in range(len(scores)):
        if not math.isnan(scores[row]):
            raised[row] = decide(alerts[0], options[0], timestamps[row], scores[row], flags[row])
