"""What stands beside the values in a JSON document: their times, and their series' names."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from colonnade.service.files import names
from colonnade.service.files.header import kind_of
from colonnade.service.files.read_options import ReadError
from colonnade.service.types.labels import stream_id

Members = dict[str, Any]
_MAX_DEPTH = 16
_INCIDENTAL = re.compile(r"(?i)token|cursor|next|link|url|colou?r|status|message")
# Not 1M or P1M, which are months and so of no one length.
_STEP = re.compile(r"(?:PT?)?(\d+\.?\d*) ?(ms|m(?:in\w*)?|(?i:[sdhw]\w*)|(?<=T\d)M|(?<=T\d\d)M|)")
_SECONDS = {"s": 1, "ms": 1e-3, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def check_depth(depth: int) -> None:
    if depth > _MAX_DEPTH:
        raise ReadError(f"the JSON is nested more than {_MAX_DEPTH} deep")


def flatten(record: Members, prefix: str = "", depth: int = 1) -> Members:
    """Members of nested objects are named by their path. Lists stay whole."""
    check_depth(depth)
    flat: Members = {}
    for name, member in record.items():
        if isinstance(member, dict):
            flat |= flatten(member, f"{prefix}{name}.", depth + 1)
        else:
            flat[prefix + name] = member
    return flat


def is_moment(cell: Any) -> bool:
    if isinstance(cell, str):
        return kind_of(cell) == "date" or (cell.isdecimal() and len(cell) in (10, 13, 16, 19))
    return type(cell) in (int, float) and any(6e8 * u < cell < 4e9 * u for u in (1, 1e3, 1e6, 1e9))


def is_time(name: str, cell: Any) -> bool:
    hinted = isinstance(cell, str) or names.may_be_time(name) or name in ("index", "column_1")
    return (names.is_time(name) and not isinstance(cell, list)) or (hinted and is_moment(cell))


def time_of(row: Members) -> Members:
    return {name: cell for name, cell in flatten(row).items() if is_time(name, cell)}


def stepped_times(node: Members, count: int) -> list[str]:
    """Empty unless the node holds a start and a step."""
    flat = {name.rpartition(".")[2]: cell for name, cell in flatten(node).items()}
    start, step, end = (
        next((cell for name, cell in flat.items() if fits(name)), None)
        for fits in (names.is_start, names.is_step, names.is_end)
    )
    if not (is_moment(start) and (found := _STEP.fullmatch(str(step)))):
        return []
    size, word = float(found[1]), found[2].lower()
    with suppress(ValueError, OverflowError, TypeError):
        first, unit = _as_datetime(start), _SECONDS.get(word) or _SECONDS[word[:1] or "s"]
        if not word and is_moment(end):  # The span shows the step's unit.
            span = (_as_datetime(end) - first).total_seconds()
            unit = min(_SECONDS.values(), key=lambda unit: abs(size * unit * count - span))
        elif not word and len(str(start)) == 13 and size >= 1000:  # Both in milliseconds.
            unit = 1e-3
        return [(first + timedelta(seconds=size * unit * n)).isoformat() for n in range(count)]
    return []


def _as_datetime(cell: Any) -> datetime:
    if isinstance(cell, str) and not cell.isdecimal():
        return datetime.fromisoformat(cell)
    seconds = next(t for unit in (1, 1e3, 1e6, 1e9) if (t := float(cell) / unit) < 1e10)
    return datetime.fromtimestamp(seconds, UTC)


def title_of(series: Members) -> str:
    if isinstance(labels := series.get("metric"), dict) and "values" in series:
        # An aggregate such as sum(up) has no labels at all, and Prometheus prints it as {}.
        return stream_id({name: str(value) for name, value in labels.items()}) or "{}"
    if "target" in series and "datapoints" in series:
        return str(series["target"])
    words = [c for n, c in series.items() if isinstance(c, str | int) and names.is_title(n)]
    tags = series["tags"].values() if isinstance(series.get("tags"), dict) else ()
    return "/".join(map(str, [*words, *tags]))


def titles_of(series: list[Members]) -> list[str]:
    """Where names are alike, with the words that differ; where there are none, the positions."""
    titles = list(map(title_of, series))
    if len(set(titles)) == len(titles):
        return titles
    words = [dict(_words(each, "")) for each in series]
    shared = set(words[0].items()).intersection(*(each.items() for each in words))
    for i, each in enumerate(words):
        own = (word for path, word in each.items() if (path, word) not in shared)
        parts = dict.fromkeys([*titles[i].split("/"), *own])
        titles[i] = "/".join(filter(None, parts)) or str(i + 1)
    return titles


def _words(node: Any, path: str) -> Iterator[tuple[str, str]]:
    """The text that describes a series, at any depth, outside its points."""
    if isinstance(node, dict | list) and len(node) < 30 and len(path) < 200:
        for name, member in node.items() if isinstance(node, dict) else enumerate(node):
            is_point = isinstance(member, list) or (isinstance(member, dict) and time_of(member))
            if not ((is_point and isinstance(node, list)) or _INCIDENTAL.search(str(name))):
                yield from _words(member, f"{path}.{name}")
    elif isinstance(node, str) and not is_moment(node):
        yield path, node
