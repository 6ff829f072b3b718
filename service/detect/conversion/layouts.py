"""The records that version 0.1.0 saved, for its algorithms 1 and 2. Every number is a float64."""

import numpy as np

Layout = np.dtype[np.void]


def _parts(scalars: str, **parts: int | Layout | tuple[Layout, int]) -> Layout:
    """A keyword is a vector of that length, a record, or so many records."""
    kinds = [
        (name, ("f8", part) if isinstance(part, int) else part) for name, part in parts.items()
    ]
    return np.dtype([*((name, "f8") for name in scalars.split()), *kinds])


_RANGE_1 = _parts("low high week_low week_high settled")
_HABITS = _parts("slot peak", size=48)
FIELD_1 = _parts(
    "number heard age last",
    unused=10,
    forecast=_parts(
        "level trended slope offset moves error level_error trend_error rhythm_error jumped "
        "baseline usual alarming away"
    ),
    levels=_parts(
        "quick slow unseasonal drifting week", values=_RANGE_1, quicks=_RANGE_1, unused=10
    ),
    spikes=_parts("tail peak earlier_peak count size calm", habits=_HABITS),
    spread=_parts("mean variance recent", habits=_HABITS),
    motion=_parts("centre now least mean run longest"),
    scale=_parts("origin span low high points far labels familiar"),
    labels=64,
    profile=_parts("", mean=48, weight=48),
)
_SMOOTHED = _parts("average mean variance")
STREAM_1 = _parts(
    "",
    clock=_parts("points fields timed stamps last local broken resumed cadence day rapidity"),
    scorer=_parts("learned age peak", novelty=_SMOOTHED, order=_SMOOTHED, unused=6),
    alerts=_parts("triggered calm_points trigger_time ongoing peak"),
    metric=FIELD_1,
)

_BAR = _parts("peak calm length learned", peaks=8)
_RANGE = _parts("low high week_low week_high")
_AVERAGE = _parts("age average variance muted", bar=_BAR)
_CYCLE = _parts("count unbroken period found found_difference summed", values=512, differences=256)
_JOB = _parts("period due size duration started disturbed runs missed longest_lapse days_off")
_SEQUENCE = _parts("age average mean variance support order quick usual", unused=24)
_METRIC = _parts(
    "age last negligible_moves discount explained",
    noise=_parts(
        "moves error recent level variance size covariance above below fractional negative"
    ),
    predictor=_parts(
        "mean level trended slope offset mean_error level_error trend_error rhythm_error"
    ),
    excursion=_parts("left lasted baseline origin mean usual alarming noted jumped"),
    spikes=_parts("lead", bar=_BAR),
    levels=_parts(
        "quick mean recent offset source slope hourly weekly week moves",
        values=_RANGE,
        quicks=_RANGE,
        outlier=_AVERAGE,
        plateau=_AVERAGE,
        surge=_AVERAGE,
        unseasonal=_AVERAGE,
        creep=_AVERAGE,
    ),
    outage=_parts("run level top idle", bar=_BAR),
    dropped_signals=52,
    repeat=_parts("rate run missing surprise", bar=_BAR),
    motion=_parts("centre now least mean"),
    encoder=76,
    schedule=_parts(
        "next running run_start run_peak latest",
        jobs=(_JOB, 4),
        jumps=(_parts("start size duration"), 24),
    ),
    rhythm=_parts(
        "source calendar_error plain_error short_error long_error block_total block_count",
        line=6,
        short=_CYCLE,
        long=_CYCLE,
        calendar=_parts(
            "bin total count lateness centre before at after closed day_end compared daily_error "
            "added_error scaled_error latest_error",
            trend=_parts("days total count slope growth", means=32, rise=3, ratio=3),
            means=1010,
        ),
    ),
    clock=_parts("timed stamps last local offset offset_change broken resumed steps cadence day"),
    counter=_parts("last way run run_points reversals active age daily_step weekly_step"),
)
STREAM_2 = _parts(
    "points learned one_model held_reason",
    alerts=_parts(
        "triggered calm_points trigger_time ongoing peak alerted since_alert lasted began "
        "held_score marked",
        marks=(_parts("sides reason odds has_value value"), 4),
    ),
    sequence=_SEQUENCE,
    metric=_METRIC,
    joint=_parts("age", models=_BAR, signals=_BAR, distance=_BAR, lone=_BAR),
)
FIELD_2 = _parts(
    "place judged recent in_alert",
    relation=_parts(
        "age quick mean variance deviations centre swing partner r_squared paired product "
        "partner_square unexplained tried turn own_squares distance",
        products=5,
        squares=5,
        bar=_BAR,
    ),
    sequence=_SEQUENCE,
    labels=_parts("held since_new", known=64),
    metric=_METRIC,
)
