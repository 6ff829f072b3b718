"""Marks trouble as expected, in a stream's own record."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from colonnade.service.detect.arithmetic import LARGEST
from colonnade.service.detect.decide import marks
from colonnade.service.detect.decide.score import odds_of
from colonnade.service.detect.keys import FieldKey
from colonnade.service.detect.records import Record
from colonnade.service.types.points import Kind


class Expected(NamedTuple):
    """Trouble that is to stay quiet."""

    side: int  # As flags.
    reason: int
    peak: float  # Its worst score,
    value: float  # its value then, or NaN,
    field: str | None  # and the field that had that value.


def add_mark(own: Record, keys: Sequence[FieldKey], mark: Expected) -> None:
    """`own` is the stream's Marks, and `keys` has its fields by place."""
    own["latest"][:] = [_packed(keys, mark), *own["latest"][:-1].tolist()]
    own["count"] = min(max(own["count"], 0) + 1, marks.MARKS)


def remove_mark(own: Record, keys: Sequence[FieldKey], mark: Expected) -> None:
    held, packed = own["latest"].tolist(), _packed(keys, mark)
    # By side and score if need be, since the stream may have gained fields or been converted.
    alike = [each for each in held if (each[0], each[3]) == (packed[0], packed[3])]
    if alike:
        held.remove(min(alike, key=lambda each: abs(each[4] - packed[4])))
        own["latest"][:] = [*held, (0, 0, 0, 0.0, 0.0, False)]


def _packed(keys: Sequence[FieldKey], mark: Expected) -> tuple[int, int, int, float, float, bool]:
    key = mark.field or "", int(Kind.NUMBER)
    place = 0 if len(keys) == 1 else keys.index(key) if key in keys else marks.ANY_FIELD
    # Among several fields, a value says nothing without its name.
    has_value = math.isfinite(mark.value) and place != marks.ANY_FIELD
    value = min(max(mark.value, -LARGEST), LARGEST) if has_value else 0.0
    return mark.side, mark.reason, place, odds_of(mark.peak), value, has_value
