"""Takes a point in: it becomes a sample for the stages, and input bits for the model.

Nothing here depends on a score, so a whole batch can be taken in before its models run.
"""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.jit import inline
from colonnade.service.detect.arithmetic import LARGEST, clamp
from colonnade.service.detect.htm import encoder
from colonnade.service.detect.intake import counter
from colonnade.service.detect.intake.clock import Clock, Moment, tick
from colonnade.service.detect.options import Options
from colonnade.service.detect.records import Record, State, assign, clear


class Intake(State):
    clock: Clock
    counter: counter.Counter
    encoder: Annotated[Record, encoder.ENCODER]


class Sample(State):
    value: float  # What is judged: the value as it came, or a counter's rate.
    base: float  # The value as it came is `base + units × value`.
    units: float
    now: Moment
    is_joined: bool  # No point was missed since the last.
    switched: bool  # The field has just become a counter, or stopped being one.


@inline
def take_number(
    intake: Intake,
    options: Options,
    zones: NDArray[np.int64],
    timestamp: int,
    value: float,
    sample: Sample,
    bits: NDArray[np.uint32],
) -> None:
    now, total = intake.clock.now, intake.counter
    value, is_first = clamp(value, -LARGEST, LARGEST), not now.cadence
    take_symbol(intake, options, zones, timestamp, value, sample)
    if options.learning and not is_first:
        has_least_change = options.min_change > 0.0 or options.min_share > 0.0
        sample.switched = counter.classify(total, now, value, has_least_change)
    if sample.switched:
        clear(intake.encoder)
    if total.unit:
        sample.units = counter.units_since(total, now)
        sample.value = clamp(counter.rate_of(total, value, sample.units), -LARGEST, LARGEST)
        is_restart = (value - total.last) * sample.value < 0.0 or not sample.value
        sample.base = value - sample.units * sample.value if is_restart else total.last
    total.last = value
    encoder.encode_number(intake.encoder, options.seed, sample.value, options.learning, bits)


@inline
def take_symbol(
    intake: Intake,
    options: Options,
    zones: NDArray[np.int64],
    timestamp: int,
    value: float,
    sample: Sample,
) -> None:
    """A label or a pattern of bits, which the caller encodes."""
    tick(intake.clock, options, zones, timestamp)
    assign(sample.now, intake.clock.now)
    sample.value, sample.base, sample.units, sample.switched = value, 0.0, 1.0, False
    sample.is_joined = sample.now.steps == 1.0 and not sample.now.resumed
