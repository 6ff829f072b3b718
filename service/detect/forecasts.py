"""Forecasts on the host, from a copy of one field's record."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from colonnade.service.detect.expect.forecast import forecast
from colonnade.service.detect.expect.pace import pace_of
from colonnade.service.detect.keys import FieldKey
from colonnade.service.detect.options import is_warm, pack
from colonnade.service.detect.records import Record
from colonnade.service.types.forecast import MAX_FORECAST_SECONDS, Forecast
from colonnade.service.types.points import NO_TIME, Kind
from colonnade.service.types.settings import Settings
from colonnade.service.types.zones import zone_table


def place_to_forecast(
    head: Record, settings: Settings, keys: Sequence[FieldKey], field: str | None
) -> int:
    """That of a numeric field, once its stream has learned enough."""
    if not is_warm(pack(settings).view(np.recarray)[0], head["learned"][0], head["seconds"][0]):
        raise ValueError("a stream has no forecast until it has learned through its warm-up")
    names = [name for name, kind in keys if kind == Kind.NUMBER]
    if not names:
        raise ValueError("the stream has no numeric field to forecast")
    if field not in names and (field is not None or len(names) > 1):
        shown = ", ".join(sorted(names)[:10]) + (", …" if len(names) > 10 else "")
        raise ValueError(f"name the field to forecast, one of: {shown}")
    return keys.index((field or names[0], int(Kind.NUMBER)))


def forecast_field(state: Record, settings: Settings, ahead: NDArray[np.int64]) -> Forecast:
    """`state` is an array of one NamedField, and `ahead` counts cadences."""
    clock, counter = state["intake"]["clock"][0], state["intake"]["counter"][0]
    now = clock["now"]
    seconds = ahead * now["cadence"]
    if not 0 < seconds[-1] <= MAX_FORECAST_SECONDS:
        raise ValueError("a forecast may reach ten years ahead at most")
    times, local = np.full(len(ahead), NO_TIME), now["local"] + seconds
    if now["timed"]:
        times = round(clock["last"] * 1e6) + np.rint(seconds * 1e6).astype(np.int64)
        local = clock["last"] + seconds
        if settings.time_zone != "UTC":
            starts, offsets = zone_table(settings.time_zone).T
            local += offsets[np.maximum(np.searchsorted(starts, local, "right") - 1, 0)]
    out, parts = np.empty((3, len(ahead))), (state["field"].copy(), state["intake"].copy())
    line = pace_of(state["field"]["numbers"][0], now, bool(counter["unit"]))
    forecast(parts[0], parts[1], line, ahead, local, out)
    out = out.clip(*settings.known_range or (-np.inf, np.inf))
    return Forecast(times, out[0], out[1], out[2], float(counter["last"]))
