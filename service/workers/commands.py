"""What one rank does with its pool for each call of a `PoolProxy`. Every rank gets every call."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.shape import Shard
from colonnade.service.detect.model_slots import NoRoom
from colonnade.service.detect.pool import StreamPool
from colonnade.service.detect.shards import home
from colonnade.service.detect.snapshot import Snapshot
from colonnade.service.workers.payloads import (
    arrays_of,
    parse_settings,
    read_points,
    snapshot_message,
)
from colonnade.service.workers.wire import Message

DONE = Message("done")
# The methods of `StreamPool` that a stream's log may call, by the names that it stores.
CHANGES = ("reset", "configure", "expect", "unexpect")


def refusal_in(reply: Message) -> Exception | None:
    if reply.kind == "no room":
        return NoRoom(reply.fields["lacking"])
    return ValueError(reply.fields["message"]) if reply.kind == "refused" else None


@dataclass
class PoolCommands:
    pool: StreamPool
    shard: Shard

    def carry_out(self, kind: str, **arguments: Any) -> Message:
        handlers: dict[str, Callable[..., Message]] = {
            "open": self._open,
            "load": self._load,
            "release": self._release,
            "change": self._change,
            "check": self._check,
            "score": self._score,
            "export": self._export,
            "forecast": self._forecast,
        }
        try:
            return handlers[kind](**arguments)
        except NoRoom as error:
            return Message("no room", {"lacking": int(error.lacking)})
        except ValueError as error:
            return Message("refused", {"message": str(error)})

    def _open(
        self, slots: NDArray[np.int32], choices: NDArray[np.int64], settings: list[str]
    ) -> Message:
        faults = []
        for choice, text in enumerate(settings):
            own = slots[choices == choice]
            try:
                self.pool.open_many(own, parse_settings(text))
            except ValueError as error:
                faults += [(slot, str(error)) for slot in own.tolist()]
        return Message("done", {"faults": faults})

    def _load(self, slots: NDArray[np.int32], **files: NDArray[np.uint8]) -> Message:
        snapshots = [Snapshot.from_bytes(data.tobytes()) for data in files.values()]
        self.pool.load_many(slots, snapshots)
        return Message("done", {"notes": [snapshot.notes for snapshot in snapshots]})

    def _release(self, slots: NDArray[np.int32]) -> Message:
        for slot in slots.tolist():
            self.pool.release(slot)
        return DONE

    def _change(self, changes: list[tuple[int, str, dict[str, Any]]]) -> Message:
        for slot, kind, arguments in changes:
            if kind not in CHANGES:
                raise ValueError(f"{kind!r} is not a kind of change")
            if "settings" in arguments:
                arguments = {"settings": parse_settings(arguments["settings"])}
            getattr(self.pool, kind)(slot, **arguments)
        return DONE

    def _check(self, **points: Any) -> Message:
        self.pool.check(read_points(points))
        return DONE

    def _score(self, learn: bool, **points: Any) -> Message:
        return Message("done", {}, arrays_of(self.pool.score(read_points(points), learn)))

    def _export(self, slots: NDArray[np.int32]) -> Message:
        return Message.join([snapshot_message(each) for each in self.pool.export_many(slots)])

    def _forecast(self, slot: int, seconds: float, most_points: int, field: str | None) -> Message:
        if home(slot, self.shard.count) != self.shard.rank:
            return Message("not home")
        steps = max(math.ceil(seconds / self.pool.cadence(slot, field)), 1)
        forecast = self.pool.forecast(slot, steps, field, every=-(-steps // most_points))
        return Message("done", {"latest": forecast.latest}, arrays_of(forecast))
