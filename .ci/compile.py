"""Fills Numba's cache with the detector's builds, for plain numbers and for named fields."""

import numpy as np

from colonnade import Detector

for shape in ((70,), (70, 2)):
    Detector(device="cpu").score(np.random.default_rng(0).random(shape))
