"""The streams that a GPU is to score."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class DeviceProgram(NamedTuple):
    states: NDArray[np.void]  # A Stream for each slot,
    options: NDArray[np.void]  # and its Options.
    zones: NDArray[np.int64]
