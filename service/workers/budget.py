"""The memory that a group's models may take. The pools of all its presets share it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from colonnade.service.types.settings import MAX_FIELDS
from colonnade.service.workers.spec import GroupSpec

# The rest is left for batches, exchange windows and everything else on the device.
_SHARE_OF_FREE = 0.9
# On a CPU the front end draws on the same memory: for requests, and for what it knows of a stream.
_HOST_RESERVE = 1 << 30
_HOST_BYTES_A_MODEL = 8 << 10


@dataclass(frozen=True)
class Allowance:
    """Of the tightest of the memories that the group's shards are in."""

    total: int
    model_bytes: Mapping[str, int]  # For each preset, the most for a model and its field's state.
    max_streams: int | None

    @classmethod
    def plan(
        cls, spec: GroupSpec, device: str, sharers: int, reports: Sequence[Mapping[str, Any]]
    ) -> Self:
        memories = defaultdict(list)
        for report in reports:
            memories[report["memory"]].append(report)
        with_front_end = device == "cpu" and not spec.memory_bytes
        budgets, costs = [], []
        for users in memories.values():
            free = min(user["free"] for user in users)
            spare = max(free - _HOST_RESERVE, free // 2) if with_front_end else free
            budget = spec.memory_bytes or min(int(_SHARE_OF_FREE * free), spare)
            budgets.append(max(budget // sharers, 1))
            costs.append({p: sum(user["model_bytes"][p] for user in users) for p in spec.presets})
        total = min(budgets)
        model_bytes = {
            name: max(-(-own[name] * total // b) for own, b in zip(costs, budgets, strict=True))
            + _HOST_BYTES_A_MODEL * with_front_end
            for name in spec.presets
        }
        if model_bytes[first := next(iter(spec.presets))] > total:
            raise ValueError(
                f"one model of the preset {first} needs {model_bytes[first]:,} bytes, and the "
                f"budget is {total:,}: allow more memory, or choose a smaller preset"
            )
        return cls(total, model_bytes, spec.max_streams)

    def streams(self, preset: str) -> int:
        """The most that the preset's pool can hold, if the others are empty."""
        models = self.models(preset)
        return min(models, self.max_streams or models)

    def models(self, preset: str) -> int:
        """The capacity of the preset's engine, which costs address space only."""
        fitting = max(self.total // self.model_bytes[preset], 1)
        return min(fitting, (self.max_streams or fitting) * MAX_FIELDS)
