"""When a stream will reach a limit, with as much forecast as leads up to it."""

from dataclasses import replace
from typing import Any

import numpy as np

from colonnade.service.live.core import Core
from colonnade.service.types.clock import SECOND
from colonnade.service.types.forecast import Forecast
from colonnade.service.types.problems import Problem

_DAY = 86_400
# The nearest is tried first, since a far horizon is thinned and could step over a short peak.
_HORIZONS = (_DAY, 7 * _DAY, 30 * _DAY, 365 * _DAY)
_SEARCHED_POINTS, _DRAWN_POINTS, _FEWEST_POINTS = 10_000, 2000, 30


async def time_to_limit(core: Core, stream: str, field: str | None, limit: float) -> dict[str, Any]:
    """Times are epoch seconds. `soonestAt` is when the band's nearer edge reaches the limit."""
    forecasts: list[Forecast] = []
    for horizon in _HORIZONS:
        try:
            forecasts.append(await core.streams.forecast(stream, horizon, _SEARCHED_POINTS, field))
        except ValueError as error:
            raise Problem(409, "no_forecast", str(error)) from None
        if (index := forecasts[-1].first_at(limit)) is not None:
            drawn, count = forecasts[-1], max(index + index // 8 + 1, _FEWEST_POINTS)
            break
    else:
        # A week shows a rhythm that a year would blur.
        enough = (one for one in forecasts[1:] if len(one.expected) >= _FEWEST_POINTS)
        drawn, count = next(enough, forecasts[-1]), _SEARCHED_POINTS
    edges = (replace(f, expected=f.upper if limit > f.latest else f.lower) for f in forecasts)
    soonest = next(filter(None, (edge.reaches(limit) for edge in edges)), None)
    reached = forecasts[-1].reaches(limit)
    columns = drawn.timestamp / SECOND, drawn.lower, drawn.upper, drawn.expected
    points = np.column_stack(columns)[:count]
    # Thinned, but never by the point that reaches the limit.
    step = -(-len(points) // _DRAWN_POINTS)
    points = points[(index or 0) % step :: step]
    return {
        "latest": drawn.latest,
        "reachesAt": reached and reached / SECOND,
        "soonestAt": soonest and soonest / SECOND,
        "points": points[np.isfinite(points).all(axis=1)].tolist(),
    }
