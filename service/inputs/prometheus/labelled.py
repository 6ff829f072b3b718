"""Samples of labelled series, from remote write or any other source.

A series is known by its key: each label's name and value, each followed by END_OF_TEXT, and then
END_OF_KEY. A last byte may say whether it is a counter, and whether a histogram gave it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import blake2b
from itertools import accumulate
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from colonnade.service.inputs.histograms.buckets import HistogramSample
from colonnade.service.live.ids import Ids, Integers
from colonnade.service.types.labels import Labels

STALE_MARKER = 0x7FF0_0000_0000_0002  # The bits of the NaN that ends a series.
STALE = float(np.array(STALE_MARKER).view(np.float64))
MEMBER = "__member__"  # In a derived key, the series that is merged with others.
END_OF_TEXT, END_OF_KEY = 0xFF, 0xFE  # Neither is ever part of UTF-8.
MAX_KEY_BYTES = 1 << 20

_COUNTER, _DERIVED = 1, 2
_ENDINGS = {
    None: bytes([END_OF_KEY]),
    True: bytes([END_OF_KEY, _COUNTER]),
    False: bytes([END_OF_KEY, 0]),
}


@dataclass(frozen=True)
class LabelledSamples:
    keys: Ids  # A series may come more than once.
    series: Integers  # For each sample, an index into `keys`.
    milliseconds: Integers
    values: NDArray[np.float64]
    dropped: int = 0  # Samples that the source left unread.
    starts: Integers | None = None  # For each sample, when its counter was last at zero, or 0.
    histograms: Sequence[HistogramSample] = ()  # Those that come whole, unlike classic ones.

    @classmethod
    def of(
        cls,
        keys: Sequence[bytes],
        series: ArrayLike,
        milliseconds: ArrayLike,
        values: ArrayLike,
        dropped: int = 0,
        starts: ArrayLike | None = None,
        histograms: Sequence[HistogramSample] = (),
    ) -> Self:
        """`keys` are from `series_key`."""
        offsets = np.array([0, *accumulate(map(len, keys))], np.int64)
        owners, times = np.array(series, np.int64), np.array(milliseconds, np.int64)
        numbers = np.array(values, np.float64)
        if not owners.shape == times.shape == numbers.shape == (owners.size,):
            raise ValueError("the columns of samples must be equally long")
        if len(owners) and not 0 <= owners.min() <= owners.max() < len(keys):
            raise ValueError("each sample's series must be one of the keys")
        ids = Ids(np.frombuffer(b"".join(keys), np.uint8), offsets)
        began = None if starts is None else np.array(starts, np.int64)
        return cls(ids, owners, times, numbers, dropped, began, histograms)


def series_key(labels: Labels, counter: bool | None = None) -> bytes:
    """`counter` is the source's word on it. Without it, the metric's name decides."""
    texts = (text.encode(errors="surrogatepass") for pair in labels.items() for text in pair)
    return bytes([END_OF_TEXT]).join([*texts, _ENDINGS[counter]])


def derived_key(labels: Labels, counter: bool, member: str | None = None) -> bytes:
    """For a series that the rules have already made. Those with a `member` are added up."""
    key = series_key({**labels, MEMBER: member} if member else labels)
    return key + bytes([_DERIVED | _COUNTER * counter])


def counter_in(key: bytes) -> bool | None:
    return None if key[-1] == END_OF_KEY else bool(key[-1] & _COUNTER)


def is_derived(key: bytes) -> bool:
    return key[-1] != END_OF_KEY and bool(key[-1] & _DERIVED)


def digest(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest(), signed=True)


def labels_in(key: bytes) -> dict[str, str]:
    """As in Prometheus, a label with an empty value is no label."""
    if len(key) > MAX_KEY_BYTES:
        raise ValueError(f"a series' labels may take {MAX_KEY_BYTES:,} bytes")
    try:
        texts = [part.decode() for part in key.split(bytes([END_OF_TEXT]))[:-1]]
    except UnicodeDecodeError:
        raise ValueError("a label is not UTF-8") from None
    labels = dict(zip(texts[::2], texts[1::2], strict=True))
    if 2 * len(labels) < len(texts):
        raise ValueError("a label's name appears twice")
    if "" in labels:
        raise ValueError("a label has no name")
    if not any(labels.values()):
        raise ValueError("a series has no labels")
    return {name: value for name, value in labels.items() if value}
