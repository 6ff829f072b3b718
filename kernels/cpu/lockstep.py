"""One shard on the CPU: all streams take a step, then the shards swap what they did."""

from typing import TYPE_CHECKING

import numpy as np

from colonnade.kernels.cpu.layout import ACTIVE_COLUMNS, Array
from colonnade.kernels.cpu.models import HostModels
from colonnade.kernels.cpu.steps import ADVANCE, CHOOSE
from colonnade.kernels.engine import Batch
from colonnade.kernels.runs import runs_between

if TYPE_CHECKING:
    from colonnade.comm.cpu import CpuLink


class Lockstep:
    def __init__(
        self,
        pool: HostModels,
        link: "CpuLink",
        batch: Batch,
        raw_score: Array,
        active_columns: Array,
        active_cells: Array,
    ) -> None:
        self._pool, self._link, self._batch = pool, link, batch
        self._raw_score, self._active_columns = raw_score, active_columns
        self._active_cells = active_cells
        self._workspace = pool.new_scratch()
        self._tally, self._columns, self._keys, self._activity = (
            self._workspace.records[name][0] for name in ("tally", "columns", "keys", "activity")
        )

    def run(self) -> None:
        offsets, most_active = self._batch.offsets, self._pool.shape.most_active
        streams_per_message = max(self._link.message_bytes // (8 + 12 * most_active), 1)
        lengths = np.diff(offsets)
        for step in range(lengths.max(initial=0)):
            running = np.flatnonzero(lengths > step)
            for first in range(0, len(running), streams_per_message):
                streams = running[first : first + streams_per_message]
                points = list(
                    zip(streams.tolist(), (offsets[streams] + step).tolist(), strict=True)
                )
                inboxes = self._swap(np.concatenate([self._step(*point) for point in points]))
                for point in points:
                    self._finish(*point, inboxes)

    def _swap(self, message: Array) -> list[Array]:
        self._link.publish(message)
        return [np.frombuffer(reply, np.uint32) for reply in self._link.wait()]

    def _step(self, stream: int, row: int) -> Array:
        """A stream's message: its counts of active and unexpected columns, then the active ones."""
        batch = self._batch
        point = (batch.slots[stream : stream + 1], np.array([row, row + 1]))
        outputs = (self._raw_score, self._active_columns, self._active_cells)

        def run(stages: int) -> None:
            arrays = (*point, batch.inputs, batch.learn, *outputs)
            self._pool.run(self._workspace, stages, runs_between([0, 1]), *arrays)

        if self._pool.shape.inhibition == "global":
            run(CHOOSE)
            self._keep_global_winners()
            run(ADVANCE)
        else:
            run(CHOOSE | ADVANCE)
        return np.concatenate([self._tally, self._activity[: 3 * self._tally[0]]])

    def _keep_global_winners(self) -> None:
        """The best columns of the model are among the best of each shard."""
        columns, wanted = self._columns[: self._tally[0]], self._pool.shape.active_target
        offer = np.zeros(wanted, np.uint32)  # A small shard pads its offer.
        offer[: len(columns)] = self._keys[columns] + 1
        offers = np.concatenate(self._swap(offer))
        places = np.sort(np.argsort(~offers, kind="stable")[:wanted])
        mine = columns[places[places // wanted == self._link.rank] % wanted]
        self._tally[0], self._columns[: len(mine)] = len(mine), mine

    def _finish(self, stream: int, row: int, inboxes: list[Array]) -> None:
        """Take the first message from each inbox, and make them the stream's previous step."""
        parts, unexpected = [], 0
        for rank, inbox in enumerate(inboxes):
            end = 2 + 3 * int(inbox[0])
            parts.append(inbox[2:end])
            unexpected += int(inbox[1])
            inboxes[rank] = inbox[end:]
        activity, model = np.concatenate(parts), self._pool.models[self._batch.slots[stream]]
        columns = activity[::3]
        model["header"][ACTIVE_COLUMNS] = len(columns)
        model["activity"][: len(activity)] = activity
        self._raw_score[row] = unexpected / max(len(columns), 1)
        if self._active_columns.size:
            np.bitwise_or.at(self._active_columns[row], columns >> 5, 1 << (columns & 31))
        if self._active_cells.size:
            firsts = columns << self._pool.shape.cell_bits
            np.bitwise_or.at(self._active_cells[row], firsts >> 5, activity[1::3] << (firsts & 31))
