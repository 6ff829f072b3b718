"""The front end's side of a pool whose streams live in a group's ranks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.shape import ModelShape
from colonnade.service.detect.shards import join_scores, join_snapshots
from colonnade.service.detect.snapshot import Snapshot
from colonnade.service.types.forecast import Forecast
from colonnade.service.types.points import Points, Scores
from colonnade.service.types.settings import Settings
from colonnade.service.workers.payloads import dump_settings, points_command, read_snapshot
from colonnade.service.workers.wire import Message

Slots = NDArray[np.int32]


@dataclass(frozen=True)
class PoolProxy:
    """Each call is one round trip, and `commands.py` is its other end.

    As with a `StreamPool`, a call raises ValueError or NoRoom if it is refused.
    """

    ask: Callable[[Message], list[Message]]
    shape: ModelShape
    capacity: int
    model_bytes: int

    def open(self, slots: Slots, settings: Sequence[Settings]) -> dict[int, str]:
        """Start new streams. Returns, by slot, why any that did not suit the model was left out."""
        # By identity, since hashing settings for each of a fleet's streams is slow.
        distinct = {id(own): own for own in settings}
        numbers = {identity: number for number, identity in enumerate(distinct)}
        arrays = {"slots": slots, "choices": np.array([numbers[id(own)] for own in settings])}
        texts = [dump_settings(own) for own in distinct.values()]
        return dict(self.ask(Message("open", {"settings": texts}, arrays))[0].fields["faults"])

    def load(self, slots: Slots, files: Sequence[bytes]) -> list[dict[str, str]]:
        """From snapshots' bytes, which the ranks read and check. Returns each one's notes."""
        arrays = {str(n): np.frombuffer(data, np.uint8) for n, data in enumerate(files)}
        reply = self.ask(Message("load", {}, {"slots": slots, **arrays}))[0]
        return list(reply.fields["notes"])

    def release(self, slots: Slots) -> None:
        self.ask(Message("release", {}, {"slots": slots}))

    def change(self, changes: Sequence[tuple[int, str, Mapping[str, Any]]]) -> None:
        """Each is a slot, one of `commands.CHANGES`, and its arguments by name."""
        listed = [
            (slot, kind, {k: dump_settings(v) if k == "settings" else v for k, v in own.items()})
            for slot, kind, own in changes
        ]
        self.ask(Message("change", {"changes": listed}))

    def check(self, points: Points) -> None:
        """Raise the ValueError that `score` would."""
        self.ask(points_command("check", points))

    def score(self, points: Points, learn: bool = True) -> Scores:
        """The results hold only until the group's next call."""
        replies = self.ask(points_command("score", points, learn=learn))
        return join_scores(points, [Scores(**reply.arrays) for reply in replies])

    def export(self, slots: Slots) -> list[Snapshot]:
        by_rank = [reply.split() for reply in self.ask(Message("export", {}, {"slots": slots}))]
        return [
            join_snapshots([read_snapshot(part, self.shape) for part in parts])
            for parts in zip(*by_rank, strict=True)
        ]

    def forecast(self, slot: int, seconds: float, most_points: int, field: str | None) -> Forecast:
        asked = {"slot": slot, "seconds": seconds, "most_points": most_points, "field": field}
        (reply,) = self.ask(Message("forecast", asked))
        return Forecast(latest=reply.fields["latest"], **reply.arrays)
