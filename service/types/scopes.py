"""Finds which of many rules or windows select a stream, without trying each of them.

A set of them is a mask, with a bit for each. A label's value is tried once, however many streams
have it, and only against the patterns that begin as it does.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import compress
from typing import NamedTuple

from colonnade.service.types.labels import Labels, Selector, fits, labels_of

# Whether a pattern matches each whole text.
Test = Callable[[str, list[str]], Iterable[object]]

_LITERAL = re.compile(r"(?:[^\\.^$*+?{}\[\]|()]|\\[^A-Za-z0-9])*", re.DOTALL)
_VALUES_KEPT = 200_000


class Scope(NamedTuple):
    """What both select."""

    selector: Selector
    stream: str | None  # A pattern for the id.


def by_python(pattern: str, texts: list[str]) -> Iterable[object]:
    return map(re.compile(pattern, re.DOTALL).fullmatch, texts)


def members(mask: int) -> Iterator[int]:
    """Its bits' places, in order."""
    while mask:
        yield (mask & -mask).bit_length() - 1
        mask &= mask - 1


class ScopeIndex:
    """Any thread may use it."""

    def __init__(self, scopes: Sequence[Scope | None], test: Test = by_python) -> None:
        """None selects nothing. `test` runs the selectors' regular expressions."""
        self._every, self._ids = 0, _Patterns(_by_stars)
        # A selector's second condition on a label goes into that label's second table.
        self._labels: dict[tuple[str, int], _Patterns] = defaultdict(partial(_Patterns, test))
        for place, scope in enumerate(scopes):
            if scope is None:
                continue
            self._every |= (bit := 1 << place)
            if scope.stream is not None and scope.stream != "*":
                start, star, _ = scope.stream.partition("*")
                self._ids.add(bit, scope.stream, [(start, not star)], True)
            seen = Counter[str]()
            for matcher in scope.selector.matchers:
                own, text = (
                    self._labels[matcher.label, seen[matcher.label]],
                    matcher.pattern.pattern,
                )
                own.add(bit, text, _starts(text), matcher.wanted)
                seen[matcher.label] += 1

    def masks(self, streams: Sequence[str], labels: Sequence[Labels] | None = None) -> list[int]:
        """For each stream, the scopes that select it. Give their `labels` if they are at hand."""
        masks = [self._every] * len(streams)
        if self._ids.wanted:
            passing = self._ids.passing(streams)
            masks = [self._every & passing[stream] for stream in streams]
        if self._labels and labels is None:
            labels = [*map(labels_of, streams)]
        for (label, _), patterns in self._labels.items():
            values = [each.get(label, "") for each in labels or ()]
            passing = patterns.remembered(values)
            masks = [mask & passing[value] for mask, value in zip(masks, values, strict=True)]
        return masks


class _Patterns:
    """The conditions on one label, of which a scope has one at most."""

    def __init__(self, test: Test) -> None:
        self.wanted = 0  # The scopes that need their pattern to match.
        self._test = test
        self._exact: dict[str, int] = defaultdict(int)
        self._owners: dict[str, int] = defaultdict(int)  # By pattern.
        self._by_start: dict[int, dict[str, set[str]]] = defaultdict(partial(defaultdict, set))
        self._known: dict[str, int] = {}

    def add(self, bit: int, pattern: str, starts: list[tuple[str, bool]], wanted: bool) -> None:
        self.wanted |= bit * wanted
        for start, is_whole in starts:
            if is_whole:
                self._exact[start] |= bit
            else:
                self._owners[pattern] |= bit
                self._by_start[len(start)][start].add(pattern)

    def passing(self, values: Iterable[str]) -> dict[str, int]:
        """For each value, the scopes that it does not rule out."""
        hits = {value: self._exact.get(value, 0) for value in values}
        for length, starts in self._by_start.items():
            candidates = defaultdict(list)
            for value in hits:
                if value[:length] in starts:
                    candidates[value[:length]].append(value)
            for start, own in candidates.items():
                for pattern in starts[start]:
                    for value in compress(own, self._test(pattern, own)):
                        hits[value] |= self._owners[pattern]
        return {value: hit ^ ~self.wanted for value, hit in hits.items()}

    def remembered(self, values: list[str]) -> dict[str, int]:
        known = self._known = self._known if len(self._known) < _VALUES_KEPT else {}
        if new := [value for value in values if value not in known]:
            known.update(self.passing(new))
        return known


def _by_stars(pattern: str, streams: list[str]) -> Iterable[object]:
    longest = max(pattern.split("*"), key=len)
    return [longest in stream and fits(stream, pattern) for stream in streams]


def _starts(pattern: str) -> list[tuple[str, bool]]:
    """Texts with one of which every match begins, and whether each is a whole match."""
    is_flat = not re.search(r"[(\[]|\\[|Q]", pattern)
    if "|" in pattern and not is_flat and not _LITERAL.fullmatch(pattern):
        return [("", False)]
    starts = []
    for branch in pattern.split("|") if is_flat else [pattern]:
        literal = found[0] if (found := _LITERAL.match(branch)) else ""
        text, rest = re.sub(r"(?s)\\(.)", r"\1", literal), branch[len(literal) :]
        # The last character may be optional, as in `ab*` or `ab(?#note)*`.
        starts.append((text[:-1] if rest.startswith(tuple("*?{(\\")) else text, not rest))
    return starts
