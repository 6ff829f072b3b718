"""Which streams lack points because of damaged segments, and how to say so."""

import numpy as np
from numpy.typing import NDArray

from colonnade.service.store.rows import Index
from colonnade.service.store.segments import BOUNDS, EARLIEST, LATEST, Segments


class Losses:
    """Those that reads have met so far."""

    def __init__(self, segments: Segments) -> None:
        found = [loss for segment in segments.all if (loss := segment.loss)]
        self._causes = [loss.cause for loss in found]
        self._bounds = np.concatenate([np.empty(0, BOUNDS), *(loss.bounds for loss in found)])
        self._files = np.repeat(np.arange(len(found)), [len(loss.bounds) for loss in found])

    def __bool__(self) -> bool:
        return bool(self._causes)

    def affect(self, keys: Index) -> NDArray[np.bool_]:
        begun = np.sort(self._bounds["first_key"]).searchsorted(keys, "right")
        return np.asarray(begun > np.sort(self._bounds["last_key"]).searchsorted(keys))

    def last_position(self, key: int) -> int:
        """Of the stream's lost points, or -1."""
        return int(self._bounds["last_position"][self._of(key)].max(initial=-1))

    def causes(self, keys: Index) -> list[str]:
        """One for each file that has lost points of these streams."""
        keys, bounds = np.sort(keys), self._bounds
        is_met = keys.searchsorted(bounds["first_key"]) < keys.searchsorted(
            bounds["last_key"], "right"
        )
        return [self._causes[file] for file in np.unique(self._files[is_met]).tolist()]

    def describe(self, key: int, start: int = EARLIEST, end: int = LATEST) -> str | None:
        """What the stream has lost with `start <= timestamp < end`, if anything."""
        if not self:
            return None
        firsts, lasts = self._bounds["first_timestamp"], self._bounds["last_timestamp"]
        if not (own := self._of(key) & (firsts < end) & (lasts >= start)).any():
            return None
        files = np.unique(self._files[own])
        since, until = np.array([firsts[own].min(), lasts[own].max()], "datetime64[us]")
        others = f", and {len(files) - 1} more files are damaged" * (len(files) > 1)
        return (
            f"points between {since.astype('datetime64[s]')}Z and {until.astype('datetime64[s]')}Z "
            f"are missing from its history: {self._causes[files[0]]}{others}"
        )

    def _of(self, key: int) -> NDArray[np.bool_]:
        return np.asarray((self._bounds["first_key"] <= key) & (self._bounds["last_key"] >= key))
