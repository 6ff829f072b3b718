"""What incident tracking is told, in the log's order. Streams go by their handles."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from colonnade.service.store.rows import Index, Rows, Table, offsets_of
from colonnade.service.types.settings import Settings


@dataclass(frozen=True)
class ScoredBatch:
    """Committed points: stream `handles[i]` has the rows from `offsets[i]` to `offsets[i + 1]`."""

    handles: NDArray[np.int64]
    offsets: NDArray[np.int64]
    rows: Rows
    arrived: int

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        """They must share no stream."""
        return cls(
            np.concatenate([part.handles for part in parts]),
            offsets_of(np.concatenate([np.diff(part.offsets) for part in parts])),
            Rows.join([part.rows for part in parts]),
            max(part.arrived for part in parts),
        )


class Configured(NamedTuple):
    """These streams begin, or have new settings."""

    handles: Index
    keys: Index
    settings: Sequence[Settings]


class Ended(NamedTuple):
    """Their sources have said that no more points will come. A point takes that back."""

    handles: Index


class Removal(NamedTuple):
    ids: list[str]
    handles: Index
    arrived: int
    is_erasure: bool = False  # A user deleted them, so nothing of them may stay.


class Tick(NamedTuple):
    """Time has passed."""

    now: int
    since: int = 0  # Points have been able to get in since then.


LogEvent = ScoredBatch | Configured | Ended | Removal | Tick


class Start(NamedTuple):
    """Every stream, by handle, as it was before the first event."""

    streams: Configured
    positions: Index  # How many points each had logged.
    progress: Table  # At the end of the log, so its positions may be higher.
