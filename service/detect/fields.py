"""Streams of named fields: which entries of a batch count."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from colonnade.service.types.points import PLAIN_FIELD, Kind, Points
from colonnade.service.types.settings import MAX_FIELDS, Settings

FieldKey = tuple[str, int]  # A name and a kind: text and numbers under one name are two fields.
PLAIN_KEY: FieldKey = (PLAIN_FIELD, int(Kind.NUMBER))


@dataclass(frozen=True)
class Entries:
    """The entries that count among one stream's rows, by row and then by name."""

    keys: list[FieldKey]  # Sorted.
    rows: NDArray[np.int64]  # The batch's rows that have any.
    offsets: NDArray[np.int64]
    fields: NDArray[np.int64]  # Indexes `keys`.
    values: NDArray[np.float64]
    origins: NDArray[np.int64]  # The entry of `Points.fields`, or −1 for a plain number.

    def matrix(self, names: Sequence[str]) -> NDArray[np.float64]:
        """Rows × the named numbers, with NaN where one is missing."""
        position = {(name, int(Kind.NUMBER)): column for column, name in enumerate(names)}
        columns = np.array([position.get(key, -1) for key in self.keys], np.int64)[self.fields]
        rows = np.repeat(np.arange(len(self.rows)), np.diff(self.offsets))
        matrix = np.full((len(self.rows), len(names)), np.nan)
        matrix[rows[columns >= 0], columns[columns >= 0]] = self.values[columns >= 0]
        return matrix


def gather(points: Points, first: int, stop: int, settings: Settings) -> Entries:
    """Leaves out what is missing or unwatched. The order it gives is the same in any batch."""
    names, rows, codes, values, origins = _all_entries(points, first, stop)
    present = np.isfinite(values)
    watched = None if settings.fields is None else {*settings.fields, *settings.categories}
    found = {}
    for code in np.flatnonzero(np.bincount(codes[present])).tolist():
        name, kind = names[code // len(Kind)], code % len(Kind)
        if watched is None or name in watched:
            labelled = kind == Kind.NUMBER and name in settings.categories
            found[code] = (name, int(Kind.CATEGORY) if labelled else kind)
    keys = sorted(set(found.values()))
    position = {key: index for index, key in enumerate(keys)}
    field_of_code = np.full(len(names) * len(Kind), -1)
    field_of_code[list(found)] = [position[key] for key in found.values()]
    fields = field_of_code[codes]
    kept = np.flatnonzero(present & (fields >= 0))
    kept = kept[np.argsort(rows[kept] * len(keys) + fields[kept], kind="stable")]
    starts = np.flatnonzero(np.diff(rows[kept], prepend=-1))
    offsets = np.append(starts, len(kept))
    return Entries(keys, rows[kept[starts]], offsets, fields[kept], values[kept], origins[kept])


def _all_entries(
    points: Points, first: int, stop: int
) -> tuple[
    tuple[str, ...], NDArray[np.int64], NDArray[np.int64], NDArray[np.float64], NDArray[np.int64]
]:
    """Names, then each entry's row, name and kind as one code, value and origin."""
    rows, fields = np.arange(first, stop), points.fields
    if fields is None:
        return (PLAIN_FIELD,), rows, rows * 0, points.values[first:stop], rows * 0 - 1
    counts = np.diff(fields.offsets[first : stop + 1])
    named, plain = np.arange(fields.offsets[first], fields.offsets[stop]), rows[counts == 0]
    codes = (fields.keys[named].astype(np.int64) + 1) * len(Kind) + fields.kinds[named]
    return (
        (PLAIN_FIELD, *fields.names),
        np.concatenate([np.repeat(rows, counts), plain]),
        np.concatenate([codes, plain * 0]),
        np.concatenate([fields.values[named], points.values[plain]]),
        np.concatenate([named, plain * 0 - 1]),
    )


def check_room(known: Collection[FieldKey], keys: Sequence[FieldKey]) -> int:
    """How many fields a stream has once it has these too."""
    total = len(known) + sum(key not in known for key in keys)
    if total > MAX_FIELDS:
        raise ValueError(
            f"a stream may have {MAX_FIELDS:,} fields, and these points would make {total:,}; "
            "name the ones to watch in the `fields` setting"
        )
    return total
