"""Signals: a value, or its quick average, leaves the range that it has kept to."""

from colonnade.kernels.jit import inline
from colonnade.service.detect import signals
from colonnade.service.detect.arithmetic import square
from colonnade.service.detect.expect import noise
from colonnade.service.detect.field import Numbers
from colonnade.service.detect.intake.clock import DAY, Moment, speed
from colonnade.service.detect.measure import levels
from colonnade.service.detect.reading import Reading

# How far beyond its range a value, or the quick average, must go: the sum of these.
VALUE_MARGIN = 0.06  # In ranges,
QUICK_MARGIN = 0.081
VALUE_NOISE = 3.7  # in usual errors,
QUICK_NOISE = 0.58
TREND_DAYS = 6.2  # and in days of growth.
RANGE_SETTLING = 170.0  # A range of this age in points gets its own width again as a margin,
FIRST_DAY_MARGIN = 0.28  # one that has not seen a whole day gets this share,
FAST_MARGIN = 1.2  # and one at 20 s, which has more chances to be wrong than at 5 minutes, this.
RANGE_MOVES = 30.0  # A sparse field's range is as good as its moves: so many add its width again.
SPARSE = 0.05  # A field is sparse if it moves at under this share of its points.


@inline
def is_sparse(numbers: Numbers) -> bool:
    return numbers.normal.noise.moves < SPARSE * numbers.age


@inline
def measure(numbers: Numbers, now: Moment, value: float, reading: Reading) -> None:
    own, quick, error = numbers.normal.levels, numbers.averages.quick, reading.ahead.error
    if own.values.low <= value <= own.values.high and own.quicks.low <= quick <= own.quicks.high:
        return
    caution = square(square(RANGE_SETTLING / max(own.points, 1.0)))
    caution += FAST_MARGIN * max(speed(now.day), 0.0)
    caution += FIRST_DAY_MARGIN if own.points * now.cadence < DAY else 0.0
    caution += RANGE_MOVES / (1.0 + numbers.normal.noise.moves) if is_sparse(numbers) else 0.0
    trend = numbers.rhythm.calendar.trend
    least = TREND_DAYS * max(abs(trend.slope), abs(trend.growth))
    least += VALUE_NOISE * noise.resolution(numbers.normal.noise, value)
    margin = (VALUE_MARGIN + caution) * levels.width(own.values) + VALUE_NOISE * error + least
    reading.sizes[signals.RANGE] = levels.beyond(own.values, value, margin)
    margin = (QUICK_MARGIN + caution) * levels.width(own.quicks) + QUICK_NOISE * error + least
    reading.sizes[signals.QUICK_RANGE] = levels.beyond(own.quicks, quick, margin)
