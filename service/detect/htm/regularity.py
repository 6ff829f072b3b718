"""Whether a stream repeats itself: when it comes back to a place, does it go on as it did then?

Each window's first point is a landmark. The later point that is most like it, in value and in
step, should be followed by the same step. That takes no history, and no scale.
"""

from colonnade.kernels.jit import inline
from colonnade.service.detect.records import Record, record

WINDOW = 37.0  # A prime, so landmarks visit all of a loop. Longer loops go unnoticed.
MEMORY = 128.0  # In windows.
TOLERANCE = 0.5  # Two steps that differ by this share of their sizes do not agree at all.
ENTER, LEAVE = 0.65, 0.5  # The agreement at which a stream becomes a loop, and ceases to be one.
LARGEST = 1e300  # Sums of a few steps stay finite.

REGULARITY = record(
    "value",  # Of the latest point,
    "step",  # and its change from the one before.
    "place",  # In the window.
    "landmark_value",
    "landmark_step",
    "sequel",  # The step after the landmark.
    "nearest",  # The distance from the landmark of the likest point so far,
    "is_nearest",  # and whether that is the latest point.
    "agreement",  # Of the step after that point with the sequel; -1 if nothing moved.
    "windows",  # Those that gave evidence,
    "share",  # and their mean agreement: about 0.25 in noise, and 1 in an exact loop.
    "is_loop",
)


@inline
def follow(regularity: Record, value: float, learning: bool) -> float:
    """Take a point, and give its step from the last. The first point's is 0."""
    value = min(max(value, -LARGEST), LARGEST)
    step = value - regularity.value if regularity.place else 0.0
    if regularity.place == 1.0:
        regularity.sequel = step
    elif regularity.is_nearest:
        regularity.agreement = _agreement(regularity, step)
    regularity.value, regularity.step = value, step
    if regularity.place == WINDOW:
        _close_window(regularity, learning)
    regularity.place += 1.0
    if regularity.place == 1.0:
        regularity.landmark_value, regularity.landmark_step = value, step
        regularity.is_nearest = 0.0
    else:
        distance = abs(value - regularity.landmark_value) + abs(step - regularity.landmark_step)
        is_nearest = regularity.place == 2.0 or distance < regularity.nearest
        regularity.nearest = distance if is_nearest else regularity.nearest
        regularity.is_nearest = 1.0 if is_nearest else 0.0
    return float(step)


@inline
def _agreement(regularity: Record, step: float) -> float:
    """Measured against the change of step too, or any smooth stream would pass for a loop."""
    sequel = regularity.sequel
    turns = abs(step - regularity.step) + abs(sequel - regularity.landmark_step)
    size = TOLERANCE * min(abs(step) + abs(sequel), turns)
    return float(max(1.0 - abs(step - sequel) / size, 0.0)) if size else -1.0


@inline
def _close_window(regularity: Record, learning: bool) -> None:
    regularity.place = 0.0
    if learning and regularity.agreement >= 0.0:
        regularity.windows = min(regularity.windows + 1.0, MEMORY)
        regularity.share += (regularity.agreement - regularity.share) / (regularity.windows + 2.0)
        least = LEAVE if regularity.is_loop else ENTER
        regularity.is_loop = 1.0 if regularity.share > least else 0.0
