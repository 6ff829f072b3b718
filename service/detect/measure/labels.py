"""A signal: a new label is a surprise in proportion to how long there has been none."""

from typing import Annotated

from colonnade.kernels.jit import inline
from colonnade.service.detect.records import State, Vector

KNOWN = 64
SETTLED_POINTS = 100.0  # A new label is at its bar after so many without one.
MOST = 9.0


class Labels(State):
    held: float
    since_new: float
    known: Annotated[Vector, KNOWN]  # The latest first.


@inline
def take_label(labels: Labels, label: float, learning: bool) -> float:
    held, place = min(max(int(labels.held), 0), KNOWN), 0
    while place < held and labels.known[place] != label:
        place += 1
    is_new = place == held
    surprise = min(abs(labels.since_new) / SETTLED_POINTS, MOST) if is_new else 0.0
    if learning:
        labels.since_new = 0.0 if is_new else labels.since_new + 1.0
        labels.held = min(held + is_new, KNOWN)
        for index in range(min(place, KNOWN - 1), 0, -1):
            labels.known[index] = labels.known[index - 1]
        labels.known[0] = label
    return surprise
