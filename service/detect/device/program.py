"""What an algorithm gives a GPU to run."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class DeviceProgram(NamedTuple):
    """Each function runs on a thread for each stream. Both begin with these arguments:

    the stream's number; its state and options, by that number; `runs`, the start and count of each
    stream's rows, which lie `stride` apart; `offsets`, where its steps begin, one for each finite
    value; and by row, the timestamps, values and findings.
    """

    encode: Callable[..., None]  # Then the zones, and by step the zeroed inputs and `learn`.
    encode_in_place: Callable[..., None]  # The same, with no copy in local memory.
    judge: Callable[..., None]  # Then the raw scores by step, and by row the columns of Scores.
    finding: np.dtype[np.void]  # What `encode` leaves for `judge` about a point.
    states: NDArray[np.void]  # By slot, as the options are.
    options: NDArray[np.void]
    zones: NDArray[np.int64]
