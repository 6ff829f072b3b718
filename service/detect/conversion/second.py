"""From the state of algorithm 2 as version 0.1.0 saved it."""

import math

from colonnade.service.detect import signals
from colonnade.service.detect.conversion.common import (
    UNKNOWN_WANDER,
    convert_alerts,
    convert_clock,
    convert_order,
    convert_trouble,
    copy_alike,
)
from colonnade.service.detect.decide import joint, marks
from colonnade.service.detect.expect import rhythm
from colonnade.service.detect.records import Record
from colonnade.service.detect.stream import StreamState
from colonnade.service.types.points import SEQUENCE, SPIKE, Kind

_AVERAGED = {
    "outlier": signals.OUTLIER,
    "plateau": signals.PLATEAU,
    "surge": signals.SURGE,
    "unseasonal": signals.UNSEASONAL,
    "creep": signals.CREEP,
}


def convert_second(state: StreamState, old: Record, old_fields: Record) -> None:
    stream, alerts = state.stream[0], old["alerts"]
    for name in ("points", "learned", "one_model"):
        stream[name] = old[name]
    convert_alerts(stream, alerts)
    _convert_marks(stream["marks"], alerts)
    copy_alike(stream["joint"]["bars"][joint.LONE], old["joint"]["lone"])
    if not state.field_keys:
        _convert_number(stream, old["metric"], old["learned"], bool(alerts["ongoing"]))
    for (_, kind), named, was in zip(state.field_keys, state.fields, old_fields, strict=True):
        copy_alike(named, was)
        sequence = old["sequence"] if old["one_model"] else was["sequence"]
        if kind == Kind.NUMBER:
            _convert_number(named, was["metric"], old["learned"], bool(alerts["ongoing"]))
            bar = named["field"]["numbers"]["normal"]["bars"][signals.PARTNER]
            copy_alike(bar, was["relation"]["bar"])
        else:
            convert_clock(named, was["metric"]["clock"], old["learned"])
        if kind != Kind.NUMBER or old["one_model"]:
            convert_order(named["field"], sequence["age"], sequence["usual"], sequence["variance"])


def _convert_marks(own: Record, alerts: Record) -> None:
    made, kept = int(min(max(alerts["marked"], 0), 1e18)), alerts["marks"]
    own["count"] = min(made, len(kept))
    for back, mark in enumerate(own["latest"][: own["count"]]):
        copy_alike(mark, kept[(made - 1 - back) % len(kept)])
        mark["place"] = marks.ANY_FIELD
        if mark["reason"] == SEQUENCE and mark["has_value"]:  # Such a mark also covered a jump.
            mark["reason"] = SPIKE


def _convert_number(own: Record, metric: Record, learned: float, is_ongoing: bool) -> None:
    numbers, clock, counter = own["field"]["numbers"], metric["clock"], metric["counter"]
    normal, levels, was = numbers["normal"], numbers["normal"]["levels"], metric["levels"]
    convert_clock(own, clock, learned if counter["active"] else metric["age"])
    total = own["intake"]["counter"]
    copy_alike(total, counter)
    total["unit"] = clock["cadence"] if counter["active"] else 0.0
    total["rate"] = total["mean_rate"] = counter["daily_step"]
    for name in ("age", "last"):
        numbers[name] = metric[name]
    for name in ("predictor", "schedule", "rhythm"):
        copy_alike(numbers[name], metric[name])
    days = numbers["rhythm"]["calendar"]
    days["actual_total"] = days["total"]
    days["low"] = days["high"] = days["at"]
    copy_alike(normal["noise"], metric["noise"])
    copy_alike(levels, was)
    copy_alike(numbers["averages"], was)
    for name, signal in _AVERAGED.items():
        levels["variances"][signal] = was[name]["variance"]
        copy_alike(normal["bars"][signal], was[name]["bar"])
    levels["points"], levels["rhythm_points"] = metric["age"], was["unseasonal"]["age"]
    levels["offsets"][rhythm.CALENDAR] = was["offset"]
    least = UNKNOWN_WANDER * metric["noise"]["error"]
    levels["wander"] = max(math.sqrt(abs(was["unseasonal"]["variance"])), least)
    copy_alike(normal["bars"][signals.MISS], metric["spikes"]["bar"])
    copy_alike(normal["bars"][signals.OUTAGE], metric["outage"]["bar"])
    copy_alike(normal["bars"][signals.STUCK], metric["repeat"]["bar"])
    normal["idle"], normal["motion"]["points"] = metric["outage"]["idle"], metric["age"]
    for part in ("repeat", "motion"):
        copy_alike(normal["motion"], metric[part])
        copy_alike(numbers["stillness"], metric[part])
    numbers["stillness"]["motion"] = metric["motion"]["now"]
    jump = metric["excursion"]
    if jump["alarming"] and is_ongoing:
        convert_trouble(own["field"], jump["baseline"], jump["lasted"], clock["cadence"])
