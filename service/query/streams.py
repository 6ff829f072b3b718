"""Searches and orders streams by their ids, with no Python for each. Any thread may."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from colonnade.service.live.ids import IdTable, Integers
from colonnade.service.live.submission import MAX_ID_BYTES
from colonnade.service.types.labels import Selector, labels_of
from colonnade.service.types.problems import invalid

MAX_WORDS = 32


def search_words(search: str) -> list[str]:
    words = list(dict.fromkeys(search.split()))
    if len(words) > MAX_WORDS:
        raise invalid("search", f"give {MAX_WORDS} words at most")
    return sorted(words, key=len, reverse=True)  # A long word leaves the others less to do.


def matching(table: IdTable, handles: Integers, words: Sequence[str]) -> Integers:
    """Those whose ids hold every word, in any order and any case."""
    if not words:
        return handles
    if len(words[0]) > MAX_ID_BYTES:
        return handles[:0]
    ids = table.ids(handles)
    is_ascii = ids.data.max(initial=0) < 0x80
    texts = pc.ascii_lower(ids.arrow()) if is_ascii else _folded(ids.arrow())
    for word in words:
        found = pc.match_substring(texts, _folded(word).as_py())
        handles, texts = handles[found.to_numpy(zero_copy_only=False)], texts.filter(found)
    return handles


def page_by_id(table: IdTable, handles: Integers, start: int, stop: int) -> Integers:
    """Places `start` to `stop` in the order of ids. Only those are sorted."""
    if start >= (stop := min(stop, len(handles))):
        return handles[:0]
    for pivot, side in ((stop, slice(stop)), (start, slice(start, None))):
        order = pc.partition_nth_indices(table.ids(handles).arrow(), pivot)
        handles = handles[order.to_numpy()[side]]
    return np.asarray(handles[pc.sort_indices(table.ids(handles).arrow()).to_numpy()])


def after(table: IdTable, handles: Integers, stream_id: str) -> Integers:
    later = pc.greater(table.ids(handles).arrow(), stream_id)
    return handles.compress(later.to_numpy(zero_copy_only=False))


def _folded(texts: Any) -> Any:
    """As `str.casefold` does, in which ß is ss and both sigmas are one."""
    return pc.replace_substring(pc.utf8_lower(pc.utf8_upper(texts)), "ß", "ss")


def selected(table: IdTable, handles: Integers, selector: Selector) -> Integers:
    if not selector.matchers:
        return handles
    return np.asarray(handles[matches(table.ids(handles).tolist(), selector)])


def matches(streams: Sequence[str], selector: Selector) -> NDArray[np.bool_]:
    """Whose labels match. By RE2, since Python's patterns can hold the GIL for ever."""
    labels, chosen = [labels_of(each) for each in streams], np.ones(len(streams), np.bool_)
    for matcher in selector.matchers:
        texts = [each.get(matcher.label, "") for each in labels]
        chosen &= by_re2(matcher.pattern.pattern, texts) == matcher.wanted
    return chosen


def by_re2(pattern: str, texts: list[str]) -> NDArray[np.bool_]:
    """Whether it matches each whole text."""
    try:
        found = pc.match_substring_regex(pa.array(texts, pa.string()), f"^(?s:{pattern})$")
    except pa.ArrowInvalid as error:
        raise invalid("match", str(error)) from None
    return np.asarray(found.to_numpy(zero_copy_only=False))
