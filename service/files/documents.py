"""Finds the rows in a JSON document, in the layouts that common tools write."""

import re
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from colonnade.service.files import metadata, names
from colonnade.service.files.header import kind_of
from colonnade.service.files.metadata import Members, flatten, is_moment, is_time, time_of
from colonnade.service.files.read_options import ReadError, quoted

Grid = list[list[Any]]  # Rows of bare cells.
_HEADINGS = re.compile(r"(?i)col|label|legend|field|name|header|meta|key")
_INDEX = re.compile(r"\d(?!\d*\. \D)")  # But not "1. open".
_BUCKET_KEYS = re.compile(r"(key|val|from|to)(_as_string)?|doc_count_error.*")


def rows_of(node: Any, depth: int = 0) -> list[Members]:
    metadata.check_depth(depth)
    if isinstance(node, list):
        return _of_grid(_upright(node), []) if _is_grid(node) else _of_list(node, depth + 1)
    if not isinstance(node, dict):
        return [{"value": node}]
    rows = _of_buckets(node, {}) or _of_object(node, depth + 1)
    if len(rows) > 1 and list not in map(type, rows[0].values()):
        times = [] if _is_timed(rows) else metadata.stepped_times(node, len(rows))
        return _timed("timestamp", times, rows) if times else rows
    count = max((len(cells) for _, cells in _lists_in(node, 0)), default=0)
    times = [] if len(rows) > 1 and _is_timed(rows) else metadata.stepped_times(node, count)
    return _of_lists(node | {"timestamps": times}) if times else rows


def is_record(item: Members) -> bool:
    """A quick test, for the usual row."""
    nested = [member for member in item.values() if isinstance(member, list | dict)]
    if not nested or any(each and _holds_rows(each) for each in nested if isinstance(each, list)):
        return not nested
    return any(names.is_time(n) and not isinstance(m, list | dict) for n, m in item.items())


def _of_object(node: Members, depth: int) -> list[Members]:
    if rows := _of_table(node) or _of_lists(node) or _of_keys(node):
        return rows
    if not isinstance(node.get("value", []), list):
        return [node]
    found = {n: rows_of(m, depth) for n, m in node.items() if _holds_rows(m)}
    found = {name: rows for name, rows in found.items() if rows != [node[name]]}
    return _of_members(found) or max(found.values(), key=len, default=[node])


def _of_members(found: dict[str, list[Members]]) -> list[Members]:
    """The timed ones, by name if there are several. Links and warnings are not data."""
    timed = {name: rows for name, rows in found.items() if _is_timed(rows)}
    return [row for n, rows in timed.items() for row in _named(n * (len(timed) > 1), rows)]


def _of_list(items: list[Any], depth: int) -> list[Members]:
    parts = [_of_item(item, depth) for item in items]
    series = [i for i, (_, is_series) in enumerate(parts) if is_series]
    titles = dict(zip(series, metadata.titles_of([items[i] for i in series]), strict=True))
    if len(items) == 1 and series and _repeats_times(parts[0][0]):
        return parts[0][0]  # A long table, whose own columns name the streams.
    found = [_named(titles.get(i, ""), rows) for i, (rows, _) in enumerate(parts)]
    # Series that share a name and their first time are not pages of one.
    firsts = [found[i][0] for i in series if len(found[i]) > 1]
    if len({str([r.get("stream"), time_of(r)]) for r in firsts}) < len(firsts):
        found = [_named(str(number), rows) for number, rows in enumerate(found, 1)]
    return [row for rows in found for row in rows]


def _of_item(item: Any, depth: int) -> tuple[list[Members], bool]:
    """The rows of a list's item, and whether it is a series, which has a name of its own."""
    if not isinstance(item, dict):
        return rows_of(item, depth), False
    if is_record(item):
        return [item], False
    if "target" in item and _is_grid(item.get("datapoints")):  # Graphite puts the time last.
        item = item | {"datapoints": [pair[::-1] for pair in item["datapoints"]]}
    rows, time = rows_of(item, depth), time_of(item)
    if not rows and any(names.is_points(name) for name in item if item[name] == []):
        return [], False  # A series without points.
    if not rows or rows == [item]:
        return [item], False
    if _is_timed(rows) and (len(rows) >= 10 or not any(map(names.is_time, time))):
        return rows, True
    own = {name: cell for name, cell in item.items() if not isinstance(cell, list | dict)}
    # A time may stand over a list of what was measured at it.
    is_heading = time and not _has_number(own) and _has_number(rows[0])
    return [own | row for row in rows] if is_heading else [item], False


def _of_buckets(node: Members, time: Members) -> list[Members]:
    """Aggregations nested in any order: each bucket's key is a time or a part of a name."""
    buckets = node.get("buckets")
    if isinstance(buckets, dict):
        buckets = [{"key": key} | each for key, each in buckets.items() if isinstance(each, dict)]
    if not isinstance(buckets, list):
        inner = {n: m for n, m in node.items() if isinstance(m, dict) and _has_buckets(m)}
        return _of_members({name: _of_buckets(member, time) for name, member in inner.items()})
    rows = []
    for bucket in (b for b in buckets if isinstance(b, dict) and ("key" in b or "val" in b)):
        key = bucket.get("key", bucket.get("val"))
        key = key if is_moment(key) else bucket.get("key_as_string", key)
        keys = list(key.values()) if isinstance(key, dict) else [key]
        when = next(({"timestamp": key} for key in keys if is_moment(key)), time)
        own = {name: cell for name, cell in bucket.items() if not _BUCKET_KEYS.fullmatch(name)}
        title = "/".join(str(key) for key in keys if not is_moment(key))
        rows += _named(title, _of_buckets(own, when) if _has_buckets(own) else [when | own])
    return rows


def _of_table(node: Members) -> list[Members]:
    """A grid, with its columns' headings or its rows' times somewhere beside it."""
    lists = {name: each for name, each in flatten(node).items() if each and isinstance(each, list)}
    if len(grids := [name for name in lists if _is_grid(lists[name])]) != 1:
        return []
    grid, headings = _upright(lists.pop(grids[0])), list[Any]()
    width = len(grid[0])
    for name in filter(_HEADINGS.search, lists):
        words = [c.get("name", c.get("text")) if isinstance(c, dict) else c for c in lists[name]]
        if headings or None in words:
            continue
        if len(words) in (width, width - is_moment(grid[0][0])):
            headings = ["timestamp"] * (width - len(words)) + words
        elif len(words) == len(grid) < width / 4 and not is_moment(grid[0][0]):  # A list for each.
            grid, headings = list(map(list, zip_longest(*grid))), words
    rows = _of_grid(grid, headings or [""])
    for name, times in lists.items():
        if len(times) == len(rows) and (name == "index" or _are_times(name, times)):
            return _timed("index" if name == "index" else "timestamp", times, rows)
    return rows if headings else []


def _of_grid(grid: Grid, headings: list[Any]) -> list[Members]:
    if not headings and len(grid) > 1 and {kind_of(str(cell)) for cell in grid[0]} == {"text"}:
        headings, *grid = grid
    elif not headings and len(grid[0]) == 2:
        # Times are large, or at least run one way.
        firsts = [row[0] for row in grid if row and isinstance(row[0], int | float)]
        if is_moment(grid[0][1]) and not is_moment(grid[0][0]):
            headings = ["value", "timestamp"]
        elif is_moment(grid[0][0]) or firsts in (sorted(firsts), sorted(firsts, reverse=True)):
            headings = ["timestamp", "value"]
    keys: Members = {}
    for number in range(1, max(map(len, grid)) + 1):
        key = str(headings[number - 1]) if number <= len(headings) else ""
        keys[f"{key or 'column'}_{number}" if not key or key in keys else key] = None
    return [dict(zip(keys, row, strict=False)) for row in grid]


def _upright(grid: Grid) -> Grid:
    """Turned into rows, if it is a list of times and then a list for each field."""
    even = len(set(map(len, grid))) == 1 and len(grid[0]) > len(grid) > 1
    is_sideways = even and all(map(is_moment, grid[0])) and not is_moment(grid[1][0])
    return list(map(list, zip(*grid, strict=True))) if is_sideways else grid


def _of_lists(node: Members) -> list[Members]:
    """Parallel lists: one of times, and one for each field, beside it or further in."""
    lists = {n: m for n, m in node.items() if isinstance(m, list) and not _holds_rows(m)}
    if times := next((cells for n, cells in lists.items() if _are_times(n, cells)), None):
        lists = {}
        for name, cells in _lists_in(node, 0):
            if len(cells) == len(times):
                lists[f"{name}_{len(lists) + 1}" if name in lists else name] = cells
            elif (name in node or len(cells) > 10) and isinstance(cells[0], int | float):
                raise ReadError(f"{quoted(name)} has {len(cells):,} items for {len(times):,} times")
    elif len(lists) < len(node) or len(set(map(len, lists.values()))) > 1:
        return []
    keys = [n[:-1] if n.lower() in ("timestamps", "times", "values") else n for n in lists]
    return [dict(zip(keys, row, strict=True)) for row in zip(*lists.values(), strict=True)]


def _lists_in(node: Any, depth: int) -> Iterator[tuple[str, list[Any]]]:
    metadata.check_depth(depth)
    members = node.items() if isinstance(node, dict) else (("", item) for item in node)
    for name, member in members:
        if _holds_rows(member):
            yield from _lists_in(member, depth + 1)
        elif isinstance(member, list) and name:
            yield (depth and metadata.title_of(node)) or name, member


def _of_keys(node: Members) -> list[Members]:
    """Keyed by row number or by time, as pandas writes the rows, a column, or each column."""
    members = list(node.values())
    if members and all(map(_is_indexed, members)):
        index = {key: None for member in members for key in member}
        return [{"index": i} | {n: c.get(i) for n, c in node.items()} for i in index]
    if _is_indexed(node) and all(isinstance(member, dict) for member in members):
        return [{"index": index, **row} for index, row in node.items()]
    if _is_indexed(node) and is_moment(next(iter(node))):
        return [{"timestamp": time, "value": cell} for time, cell in node.items()]
    return []


def _named(name: str, rows: list[Members]) -> list[Members]:
    named = (r | {"stream": f"{name}/{r['stream']}" if "stream" in r else name} for r in rows)
    return list(named) if name else rows


def _timed(name: str, times: list[Any], rows: list[Members]) -> list[Members]:
    return [{name: time} | row for time, row in zip(times, rows, strict=True)]


def _is_timed(rows: list[Members]) -> bool:
    return bool(rows and time_of(rows[0]))


def _repeats_times(rows: list[Members]) -> bool:
    keys = ["stream", *time_of(rows[0])]
    return len({str([row.get(key) for key in keys]) for row in map(flatten, rows)}) < 0.6 * len(
        rows
    )


def _are_times(name: str, cells: list[Any]) -> bool:
    return is_time(name.removesuffix("s"), cells[0])


def _has_number(row: Members) -> bool:
    cells = (c for n, c in flatten(row).items() if not (is_time(n, c) or names.is_title(n)))
    return any(kind_of(str(cell)) == "number" for cell in cells)


def _has_buckets(node: Members) -> bool:
    return any("buckets" in path.split(".") for path in flatten(node))


def _holds_rows(member: Any) -> bool:
    listed = isinstance(member, list) and all(isinstance(item, dict | list) for item in member)
    return listed or isinstance(member, dict)


def _is_grid(node: Any) -> bool:
    is_nested = isinstance(node, list) and all(isinstance(item, list) for item in node)
    return bool(is_nested and node and node[0]) and not isinstance(node[0][0], dict | list)


def _is_indexed(node: Any) -> bool:
    return isinstance(node, dict) and bool(node) and all(map(_INDEX.match, node))
