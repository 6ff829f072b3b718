"""Decides which points their streams must not learn from.

The answer is stored with each point, as `paused`. So replay and relearning repeat it, and no
setting or snapshot holds any trace of a maintenance window.
"""

import threading
from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from colonnade.service.live.registry import Registry
from colonnade.service.store.rows import Index, Rows

_COVERAGE = np.dtype([("key", np.int64), ("mask", np.int64)])  # The second indexes `_masks`.


class Windows(Protocol):
    """Those that pause learning. A mask is a set of them."""

    def masks(self, streams: Sequence[str]) -> list[int]:
        """For each stream, those that select it."""

    def cover(self, masks: Sequence[int], index: Index, times: Index) -> NDArray[np.bool_]:
        """Whether any of `masks[index[i]]` holds at `times[i]`."""


class Pauses:
    """Any thread may use it, for streams that its job holds."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._selection: _Selection | None = None

    def follow(self, windows: Windows | None) -> None:
        self._selection = _Selection(self._registry, windows) if windows else None

    def mark(self, handles: Index, offsets: Index, rows: Rows) -> None:
        """New points. Stream `handles[i]` has the rows from `offsets[i]` to `offsets[i + 1]`."""
        learns = self._registry.state["learns"][handles]
        rows.records["paused"] = False if learns.all() else (~learns).repeat(np.diff(offsets))
        self.mark_windows(handles, offsets, rows)

    def mark_windows(self, handles: Index, offsets: Index, rows: Rows) -> None:
        """Also stored points, which a window may have come to cover since."""
        if (selection := self._selection) and len(rows):
            masks, index = selection.of(handles)
            index, times = index.repeat(np.diff(offsets)), rows.records["timestamp"]
            rows.records["paused"] |= selection.windows.cover(masks, index, times)

    @property
    def has_windows(self) -> bool:
        return self._selection is not None


class _Selection:
    """Remembers each stream's mask by its handle, so that a batch needs no Python for a stream."""

    def __init__(self, registry: Registry, windows: Windows) -> None:
        self.windows, self._registry = windows, registry
        self._table = np.zeros(0, _COVERAGE)
        self._places: dict[int, int] = {}
        self._masks: list[int] = []
        self._lock = threading.Lock()

    def _unknown(self, handles: Index) -> NDArray[np.bool_]:
        progress = self._registry.progress
        with self._lock:
            if (short := len(progress) - len(self._table)) > 0:
                self._table = np.concatenate([self._table, np.zeros(short, _COVERAGE)])
            return np.asarray(self._table["key"][handles] != progress["key"][handles])

    def of(self, handles: Index) -> tuple[list[int], Index]:
        """The distinct masks of these streams, and each stream's place among them."""
        registry, new = self._registry, handles[self._unknown(handles)]
        masks = self.windows.masks(registry.ids_of(new)) if len(new) else []
        with self._lock:
            for mask in set(masks) - self._places.keys():
                self._places[mask] = len(self._masks)
                self._masks.append(mask)
            self._table["mask"][new] = [self._places[mask] for mask in masks]
            # The key of a stream that is then refused goes to another.
            self._table["key"][new] = registry.progress["key"][new] * registry.state["stored"][new]
            used, index = np.unique(self._table["mask"][handles], return_inverse=True)
        return [self._masks[place] for place in used.tolist()], index
