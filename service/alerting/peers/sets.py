"""Which streams are peers of one another."""

from collections.abc import Sequence

import numpy as np

from colonnade.service.alerting.rules import Rules
from colonnade.service.store.columns import Index
from colonnade.service.types.labels import labels_of

NO_SET = 0
Key = tuple[tuple[str, ...], tuple[tuple[str, str], ...]]  # What may differ, and what may not.


def keys_of(rules: Rules, streams: Sequence[str]) -> list[Key | None]:
    """Peers have the same key. A stream with none of the labels, such as a total, has no peers."""
    every = [*map(labels_of, streams)]
    policies = map(rules.policy_of, rules.index.masks(streams, every))
    return [
        (across, tuple(pair for pair in labels.items() if pair[0] not in across))
        if not labels.keys().isdisjoint(across := policy.peers_across)
        else None
        for labels, policy in zip(every, policies, strict=True)
    ]


class SetNumbers:
    """Small numbers for the sets that have members."""

    def __init__(self, rules: Rules) -> None:
        self.stop = NO_SET + 1  # Every number is below this.
        self._rules = rules
        self._numbers: dict[Key, int] = {}
        self._keys: dict[int, Key] = {}
        self._free: list[int] = []

    def of(self, streams: Sequence[str]) -> Index:
        keys = keys_of(self._rules, streams)
        return np.array([self._number(key) if key else NO_SET for key in keys], np.int64)

    def release(self, numbers: Index) -> None:
        for number in numbers.tolist():
            del self._numbers[self._keys.pop(number)]
            self._free.append(number)

    def _number(self, key: Key) -> int:
        if key not in self._numbers:
            number = self._free.pop() if self._free else self.stop
            self._numbers[key], self._keys[number] = number, key
            self.stop = max(self.stop, number + 1)
        return self._numbers[key]
