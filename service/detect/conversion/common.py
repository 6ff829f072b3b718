"""What the conversions from both algorithms share. Each takes single records."""

import numpy as np

from colonnade.service.detect.arithmetic import LARGEST_SINGLE
from colonnade.service.detect.intake.clock import DAY
from colonnade.service.detect.records import Record

RAW_VARIANCE = 5.0  # Of the raw score's 3-point average, over that of its 16-point one.
UNKNOWN_WANDER = 0.5  # In usual errors.


def copy_alike(target: Record, source: Record) -> None:
    """The parts that have the same name, at any depth."""
    for name in set(target.dtype.names) & set(source.dtype.names):
        if target.dtype[name].base.names and source.dtype[name].base.names:
            copy_alike(target[name], source[name])
        elif target.dtype[name].kind == "i":
            target[name] = source[name].clip(-1e18, 1e18)
        elif target.dtype[name].base == np.float32:
            target[name] = source[name].clip(-LARGEST_SINGLE, LARGEST_SINGLE)
        elif target.dtype[name].shape == source.dtype[name].shape:
            target[name] = source[name]


def convert_clock(own: Record, clock: Record, points: float) -> None:
    """`own` is a Stream or a NamedField, which has learned so many points."""
    copy_alike(own["intake"]["clock"], clock)
    copy_alike(own["intake"]["clock"]["now"], clock)
    own["intake"]["clock"]["offset"] = clock["local"] - clock["last"] if clock["timed"] else 0.0
    own["field"]["points"], own["field"]["seconds"] = points, points * clock["cadence"]


def convert_order(field: Record, points: float, mean: float, variance: float) -> None:
    """For a model whose input is encoded as it was."""
    order = field["order"]
    order["points"], order["average"], order["mean"] = max(points, 0.0), mean, mean
    order["variance"] = RAW_VARIANCE * abs(variance)


def convert_trouble(field: Record, baseline: float, points: float, cadence: float) -> None:
    """Trouble that was under way goes on, so that its incident does."""
    numbers, points = field["numbers"], max(points, 1.0)
    trip, last = numbers["excursion"], numbers["last"]
    trip["points"], trip["is_trouble"], trip["is_sudden"] = points, True, True
    trip["baseline"] = trip["course"] = trip["origin"] = baseline
    trip["depth"] = trip["slow_depth"] = last - baseline
    trip["level"], trip["deepest"] = last, abs(last - baseline)
    trip["unrest"], trip["stalled"] = numbers["normal"]["noise"]["error"], points * cadence
    field["episode"]["points"], field["episode"]["seconds"] = points, min(points * cadence, DAY)
    numbers["rhythm"]["source"] = 0  # So that the baseline does not jump to meet the course.


def convert_alerts(stream: Record, alerts: Record) -> None:
    copy_alike(stream["alerts"], alerts)
    for calm in (stream["alerts"]["since_trouble"], stream["alerts"]["since_news"]):
        calm["has_been"], calm["time"] = alerts["triggered"], alerts["trigger_time"]
        calm["points"] = alerts["calm_points"]
    stream["alerts"]["lasted"] = max(stream["alerts"]["lasted"], 0.0)
