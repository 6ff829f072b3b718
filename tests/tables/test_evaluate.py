"""`evaluate` counts alerts against known events, in whatever form those come."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from colonnade import Detector, DetectorSet, evaluate, score_table
from colonnade.service.tables.evaluation import ScoredStream, Tally
from colonnade.service.types.settings import Settings
from support.frames import KINDS

TIMES = pd.date_range("2026-03-01", periods=700, freq="5min")
VALUES = np.random.default_rng(0).normal(100, 1, (700, 2))
VALUES[300, 0] += 30  # Found two points into its event.
VALUES[600, 0] += 30  # A false alert.
VALUES[450, 1] -= 30  # Found at once.
EVENTS = [("a", 20, 22), ("a", 298, 303), ("a", 500, 505), ("b", 450, 450)]
WIDE = pd.DataFrame(VALUES, TIMES, ["a", "b"])
LABELS = pd.DataFrame(False, TIMES, ["a", "b"])
for name, first, last in EVENTS:
    LABELS.loc[TIMES[first] : TIMES[last], name] = True
SPANS = [(name, TIMES[first], TIMES[last]) for name, first, last in EVENTS]
LONG = WIDE.rename_axis("timestamp").melt(var_name="sensor", ignore_index=False).reset_index()
LONG = LONG.assign(is_anomaly=LABELS.to_numpy().T.ravel() * 1).sample(frac=1, random_state=0)


def counts(outcome):
    return outcome.found, outcome.missed, outcome.false, sorted(outcome.delays)


def test_one_stream_with_events_in_every_form():
    result, pairs = Detector(device="cpu").score(WIDE["a"][::-1]), [s[1:] for s in SPANS[:3]]
    for events in (
        LABELS["a"],  # In another order than the result.
        LABELS["a"].to_numpy()[::-1] * 1.0,
        np.where(LABELS["a"][::-1], "Leak", "Normal"),
        pairs,
        [(start.isoformat(), end.timestamp()) for start, end in pairs],
        [{"start": start, "end": end} for start, end in pairs],
        pl.DataFrame(pairs, ["start", "end"], orient="row"),
    ):
        found = evaluate(result, events)
        assert counts(found) == (1, 2, 1, [600])
    assert found.false_alerts == [(None, TIMES[600])]
    assert [event.is_warming_up for event in found.events] == [True, False, False]
    assert str(found).startswith(
        "found 1 of 3 events, missed 2 (1 during warm-up), 1 false alert\n"
    )
    assert found.to_frame().loc[0.5].tolist() == [1, 2, 1, 600]
    assert counts(evaluate(result, [])) == (0, 0, 2, [])


def test_without_times_events_and_delays_are_in_points():
    result = Detector(device="cpu").score(VALUES[:, 0])
    for events in (LABELS["a"].tolist(), [event[1:] for event in EVENTS[:3]]):
        assert counts(evaluate(result, events)) == (1, 2, 1, [2])


def test_a_set_and_every_kind_of_table_agree():
    result = DetectorSet(device="cpu").score(WIDE)
    listed = pd.DataFrame(SPANS, columns=["sensor", "start", "end"])
    for events in (LABELS[["b", "a"]], LABELS.to_numpy(), SPANS, listed):
        assert counts(expected := evaluate(result, events)) == (2, 2, 1, [0, 600])
    for make in KINDS.values():
        scored = score_table(make(pa.table(LONG)), device="cpu")
        for events in ("is_anomaly", LONG["is_anomaly"].to_numpy(), SPANS, make(pa.table(listed))):
            found = evaluate(scored, events)
            assert str(found) == str(expected) and found.false_alerts == [("a", TIMES[600])]


def test_an_event_of_no_stream_is_found_by_any():
    result = DetectorSet(device="cpu").score(WIDE)
    for events in ([span[1:] for span in SPANS], LABELS.any(axis=1)):
        assert counts(evaluate(result, events)) == (2, 2, 1, [0, 600])


@pytest.mark.parametrize("settings", [{}, {"direction": "up", "hold_off": 3}])
def test_each_threshold_gives_what_scoring_at_it_gives(settings):
    rng = np.random.default_rng(1)
    values, faults = rng.normal(100, 1, 6000), np.arange(300, 5900, 400) + rng.integers(99, size=14)
    values[faults] += np.geomspace(3, 40, 14) * np.resize([1, 1, -1], 14)
    table = pd.DataFrame({"timestamp": 300 * np.arange(6000), "value": values})
    events = 300 * faults[::2]

    def at(**more):
        scored = score_table(table, stream=None, device="cpu", **settings, **more)
        return evaluate(scored, events, stream=None, **settings, **more)

    swept = at().thresholds
    assert swept[0.3].found + swept[0.3].false > swept[0.9].found + swept[0.9].false
    for threshold in (0.4, 0.6, 0.8):
        assert counts(swept[threshold]) == counts(at(sensitivity=threshold))


@pytest.mark.parametrize(
    ("spans", "tolerance", "expected"),
    [
        ([(10, 30), (20, 25)], 0, (2, 0, 1, [0, 10])),  # One alert serves both.
        ([(20, 50)], 0, (1, 0, 0, [0])),  # A second alert within an event is not false.
        ([(11, 12)], 0, (1, 0, 1, [9])),  # Between two points.
        ([(0, 0)], 1, (0, 1, 2, [])),
        ([(0, 0)], 2, (1, 0, 1, [20])),
        ([(0, 0)], "19s", (0, 1, 2, [])),
        ([(0, 0)], "20s", (1, 0, 1, [20])),
        ([(50, 50), (-9, -8), (99, 99)], 5, (1, 0, 1, [0])),  # Two are beyond the data.
    ],
)
def test_the_edges_of_an_event(spans, tolerance, expected):
    alerts, tally = np.isin(np.arange(8), (2, 5)), Tally(Settings(), tolerance, ())
    times, flags = np.arange(8) * 10**7, np.zeros(8, np.uint8)
    tally.add(
        ScoredStream("s", times, alerts * 1.0, alerts, flags, alerts), np.array(spans) * 10**6
    )
    assert counts(tally.evaluation()) == expected


@pytest.mark.parametrize(
    ("events", "options", "message"),
    [
        (np.zeros(699), {}, r"shape \(1400,\), but the labels have \(699,\)"),
        (np.resize([1, -1], 1400), {}, "-1 is no label"),
        (np.full(1400, "fine"), {}, "every point is labelled"),
        ("label", {}, "no column of labels called 'label'"),
        ([("c", TIMES[5], TIMES[6])], {}, "'c', which was not scored"),
        ([(TIMES[6], TIMES[5])], {}, "ends before it"),
        ([(298, 303)], {}, "no event lies within"),
        ({"probe": ["a"], "start": TIMES[:1]}, {}, "column of streams sensor"),
        ({"from": TIMES[:1]}, {}, "`start` and `end`"),
        ([], {"tolerance": -1}, "tolerance must be"),
        ([], {"thresholds": [2]}, "between 0 and 1"),
        ([], {"stream": "probe"}, "no column 'probe'"),
    ],
)
def test_what_cannot_be_counted_is_refused(events, options, message):
    with pytest.raises(ValueError, match=message):
        evaluate(score_table(LONG, device="cpu"), events, **options)
