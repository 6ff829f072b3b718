"""The expected value and the band that a result gives, in the units in which the value came."""

import math

from colonnade.kernels.jit import inline
from colonnade.service.detect import signals
from colonnade.service.detect.arithmetic import (
    clamp,
)
from colonnade.service.detect.expect import jobs, noise
from colonnade.service.detect.expect.expectation import error_at
from colonnade.service.detect.field import Numbers
from colonnade.service.detect.intake.sample import Sample
from colonnade.service.detect.options import Options
from colonnade.service.detect.reading import Reading


@inline
def fill_in(
    numbers: Numbers, options: Options, sample: Sample, reading: Reading, is_away: bool
) -> None:
    verdict, ahead, errors = reading.verdict, reading.ahead, numbers.normal.noise
    if not reading.is_number:
        verdict.value = verdict.expected = verdict.lower = verdict.upper = math.nan
        return
    expected, error = ahead.predicted, ahead.error
    if is_away:
        expected, error = reading.baseline, error_at(errors, sample.now, reading.baseline)[1]
    if verdict.signal == signals.MISSED_JOB:
        expected += reading.missed_job
    lower, upper = noise.band(errors, expected, error)
    lower += jobs.LIKE * min(reading.job, 0.0)
    upper += jobs.LIKE * max(reading.job, 0.0)
    low, high = _limits(numbers)
    expected = clamp(expected + reading.job, low, high)
    lower, upper = clamp(lower, low, expected), max(upper, expected)
    base, units = sample.base, sample.units
    verdict.value = base + units * sample.value
    verdict.expected = clamp(base + units * expected, options.low, options.high)
    verdict.lower = clamp(base + units * lower, options.low, verdict.expected)
    verdict.upper = clamp(base + units * upper, verdict.expected, options.high)


@inline
def _limits(numbers: Numbers) -> tuple[float, float]:
    """A field that has never crossed zero cannot, nor can a share that has stopped at 1 or 100."""
    top, is_signed = numbers.normal.levels.values.high, numbers.normal.noise.negative
    high = 0.0 if is_signed and top <= 0.0 else math.inf
    if not is_signed and top <= 100.0:
        high = 1.0 if top <= 1.0 and numbers.normal.noise.fractional else 100.0
    return -math.inf if is_signed else 0.0, high
