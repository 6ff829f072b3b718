"""From the state of algorithm 1, which knew one daily profile and had one model for all fields."""

import math

import numpy as np

from colonnade.service.detect import signals
from colonnade.service.detect.conversion.common import (
    UNKNOWN_WANDER,
    convert_alerts,
    convert_clock,
    convert_order,
    convert_trouble,
    copy_alike,
)
from colonnade.service.detect.decide.bars import USUAL_PEAK
from colonnade.service.detect.expect import calendar, jobs, rhythm
from colonnade.service.detect.expect.calendar import BIN_SECONDS, BINS, DAY_BINS
from colonnade.service.detect.intake.clock import DAY
from colonnade.service.detect.records import Record
from colonnade.service.detect.stream import StreamState
from colonnade.service.types.points import Kind

PROFILE_DAYS = 5  # The profile stands for so many days of the calendar.
GAUSSIAN_TAIL = 7.4  # The mean fourth power of such noise's misses, in usual errors.
UNKNOWN_PEAK = 0.7  # In floors: the routine peak of a signal that had no bar.
HABIT = 7.0  # In usual errors. A miss of this size at the same time each day was a job.
HABIT_KEPT = 0.65  # Each day, a habit's size kept this share of its distance from the miss.


def convert_first(state: StreamState, old: Record, old_fields: Record, is_coded: bool) -> None:
    stream, clock, scorer = state.stream[0], old["clock"], old["scorer"]
    stream["points"], stream["learned"] = clock["points"], scorer["learned"]
    stream["one_model"] = is_coded
    convert_alerts(stream, old["alerts"])
    stream["alerts"]["alerted"] = old["alerts"]["peak"]
    if not state.field_keys:
        _convert_number(stream, old["metric"], old)
    places = np.argsort(np.argsort(old_fields["number"], kind="stable"))
    for index, (_, kind) in enumerate(state.field_keys):
        named, was = state.fields[index], old_fields[index]
        named["place"] = places[index]
        if kind == Kind.NUMBER:
            _convert_number(named, was, old)
        else:
            convert_clock(named, clock, scorer["learned"])
            labels = named["labels"]
            labels["held"], labels["since_new"] = was["scale"]["labels"], was["age"]
            labels["known"] = was["labels"]
        # A model that saw several fields says nothing of one alone, and has to learn it.
        if is_coded or (kind != Kind.NUMBER and len(old_fields) == 1):
            named["first_encoding"], novelty = True, scorer["novelty"]
            convert_order(named["field"], scorer["age"], novelty["mean"], novelty["variance"])


def _convert_number(own: Record, metric: Record, old: Record) -> None:
    numbers, clock, was = own["field"]["numbers"], old["clock"], metric["forecast"]
    normal, age, error = numbers["normal"], metric["age"], was["error"]
    convert_clock(own, clock, age)
    numbers["age"], numbers["last"], own["intake"]["counter"]["last"] = age, *[metric["last"]] * 2
    copy_alike(numbers["predictor"], was)
    numbers["predictor"]["mean"] = was["level"]
    numbers["predictor"]["mean_error"] = 2.0 * was["level_error"]

    levels, noise, spread = normal["levels"], normal["noise"], metric["spread"]
    copy_alike(levels, metric["levels"])
    copy_alike(noise, was)
    noise["recent"] = noise["size"] = error
    noise["negative"], noise["fractional"] = levels["values"]["low"] < 0, metric["last"] % 1 != 0
    noise["level"] = levels["mean"] = spread["mean"]
    levels["points"], levels["wander"] = age, UNKNOWN_WANDER * error
    levels["variances"][[signals.OUTLIER, signals.PLATEAU, signals.SURGE]] = spread["variance"]
    numbers["averages"]["quick"] = metric["levels"]["quick"]
    copy_alike(normal["motion"], metric["motion"])
    normal["motion"]["points"], normal["motion"]["rate"] = age, min(was["moves"] / max(age, 1), 1)
    numbers["stillness"]["centre"] = metric["motion"]["centre"]
    numbers["stillness"]["motion"] = metric["motion"]["now"]

    tail = math.sqrt(min(max(metric["spikes"]["tail"] / GAUSSIAN_TAIL, 1.0), 100.0))
    for bar, strictness in zip(normal["bars"], signals.BARS, strict=True):
        bar["peaks"] = strictness["floor"] * UNKNOWN_PEAK * tail
        bar["learned"] = (
            strictness["over_routine"] * strictness["floor"] * (UNKNOWN_PEAK * tail - USUAL_PEAK)
        )
    own_rhythm = numbers["rhythm"]
    for name in ("plain_error", "calendar_error", "short_error", "long_error"):
        own_rhythm[name] = math.sqrt(abs(spread["variance"]))
    if clock["timed"] and abs(clock["local"]) < 1e15 and age > clock["day"] > 0:
        _convert_profile(numbers, metric, clock)
    else:
        numbers["averages"]["recent"] = was["level"]
    if was["alarming"] and old["alerts"]["ongoing"]:
        convert_trouble(own["field"], was["baseline"], 1.0, clock["cadence"])


def _convert_profile(numbers: Record, metric: Record, clock: Record) -> None:
    own, profile = numbers["rhythm"], metric["profile"]
    means = np.where(profile["mean"] == calendar.EMPTY, calendar.stored(0.0), profile["mean"])
    means = np.where(profile["weight"] > 0, means, calendar.EMPTY)
    _convert_habits(numbers, metric, clock, means)
    days, present = own["calendar"], int(calendar.bin_of(clock["local"]))
    past = present - np.arange(PROFILE_DAYS * DAY_BINS + 1)
    days["means"][past % BINS] = means[past % DAY_BINS]
    days["bin"], days["closed"], days["day_end"] = present, len(past), present + DAY_BINS
    days["before"], days["at"], days["after"] = means[(present + np.arange(-1, 2)) % DAY_BINS]
    days["low"] = days["high"] = days["at"]
    own["source"], own["calendar_error"] = rhythm.CALENDAR, metric["forecast"]["rhythm_error"]
    numbers["averages"]["recent"] = metric["forecast"]["offset"]


def _convert_habits(numbers: Record, metric: Record, clock: Record, means: Record) -> None:
    """The largest daily surprises become jobs, and leave the profile."""
    sizes, error = metric["spikes"]["habits"]["size"].copy(), metric["forecast"]["error"]
    seen = numbers["normal"]["levels"]["values"]
    learned = 1.0 - HABIT_KEPT ** min(metric["age"] / clock["day"], 100.0)
    for job in numbers["schedule"]["jobs"]:
        slot = int(sizes.argmax())
        if sizes[slot] < HABIT:
            return
        around = (slot + np.arange(-1, 4)) % DAY_BINS
        line = np.linspace(means[around[0]], means[around[-1]], len(around))
        bump = (means[around] - line).sum()
        size = min(sizes[slot] * error / learned, seen["high"] - seen["low"])
        job["period"], job["size"] = DAY, math.copysign(size, bump)
        job["duration"] = max(abs(bump) / max(size, 1e-300) * BIN_SECONDS, clock["cadence"])
        job["due"] = (clock["local"] // DAY) * DAY + (slot + 0.5) * BIN_SECONDS
        job["due"] += DAY if job["due"] + jobs.slack(DAY, 0.0) < clock["local"] else 0.0
        job["runs"], sizes[around] = jobs.EVEN_RUNS - 1, 0.0
        if (means[around] != calendar.EMPTY).all():
            means[around] = line
