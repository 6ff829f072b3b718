"""One stream's fields, in the order in which they first came, which is that of their models."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from colonnade.service.detect.fields import Entries, FieldKey, check_room
from colonnade.service.detect.learned.encoder import LearnedEncoder
from colonnade.service.detect.records import Record
from colonnade.service.detect.stream import NamedField
from colonnade.service.types.settings import Settings

FIELD = NamedField.dtype
NUMBERS = FIELD.itemsize // 8


class FieldTable:
    def __init__(self, settings: Settings) -> None:
        self.encoder = LearnedEncoder.from_bytes(settings.encoder) if settings.encoder else None
        self.places: dict[FieldKey, int] = {}
        self._numbers = np.zeros((0, NUMBERS))  # NumPy copies these far faster than records.

    @property
    def states(self) -> Record:
        return self._numbers.reshape(-1).view(FIELD)

    def load(self, keys: Sequence[FieldKey], states: NDArray[np.void]) -> None:
        order = np.argsort(states["place"], kind="stable")
        self.places = {keys[index]: place for place, index in enumerate(order)}
        self._numbers = states.view(np.float64).reshape(-1, NUMBERS)[order]

    def export(self) -> tuple[list[FieldKey], NDArray[np.void]]:
        """In the order of their names."""
        keys = sorted(self.places)
        places = np.array([self.places[key] for key in keys], np.intp)
        states = self._numbers[places].reshape(-1).view(FIELD)
        states["place"] = places
        return keys, states

    def models_with(self, keys: Sequence[FieldKey]) -> int:
        """How many models the stream needs once it has these fields too."""
        total = check_room(self.places, keys)
        return 1 if self.encoder else max(total, 1)

    def admit(self, entries: Entries) -> NDArray[np.int64]:
        """Make room for any fields that are new, and give the place of each entry's."""
        if any(key not in self.places for key in entries.keys):
            for index in np.argsort(np.unique(entries.fields, return_index=True)[1]):
                self.places.setdefault(entries.keys[index], len(self.places))
            added = np.zeros((len(self.places) - len(self._numbers), NUMBERS))
            self._numbers = np.concatenate([self._numbers, added])
        return np.array([self.places[key] for key in entries.keys], np.int64)[entries.fields]
