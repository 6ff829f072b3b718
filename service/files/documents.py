"""Finds the rows in a JSON document, with the names and times that stand beside them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from colonnade.service.files import names
from colonnade.service.files.header import kind_of
from colonnade.service.files.read_options import ReadError, quoted
from colonnade.service.types.labels import stream_id

Members = dict[str, Any]
_MAX_DEPTH = 16
_TITLES = re.compile(r"(?i)col|label|legend|field|name|header|meta|key")
_INCIDENTAL = re.compile(r"(?i)token|cursor|next|link|url|colou?r|status|message")
_BUCKET_KEYS = re.compile(r"(key|val|from|to)(_as_string)?|doc_count_error.*")
_SECONDS = {"ms": 1e-3, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def flatten(record: Members, prefix: str = "", depth: int = 1) -> Members:
    """Members of nested objects are named by their path. Lists stay whole."""
    if depth > _MAX_DEPTH:
        raise ReadError(f"the JSON is nested more than {_MAX_DEPTH} deep")
    flat = {}
    for name, member in record.items():
        if isinstance(member, dict):
            flat.update(flatten(member, f"{prefix}{name}.", depth + 1))
        else:
            flat[prefix + name] = member
    return flat


def rows_of(node: Any, depth: int = 0) -> list[Members]:
    if depth > _MAX_DEPTH:
        raise ReadError(f"the JSON is nested more than {_MAX_DEPTH} deep")
    if isinstance(node, list):
        return _of_list(node, depth + 1)
    if not isinstance(node, dict):
        return [{"value": node}]
    rows = _of_buckets(node, {}) or _of_object(node, depth + 1)
    if (len(rows) < 2 or not _is_timed(rows)) and (times := _steps(node)):
        return _of_object(node | {"timestamps": times}, depth + 1)
    return rows


def is_record(item: Members) -> bool:
    """A quick test, for the usual row."""
    lists = [member for member in item.values() if isinstance(member, list)]
    timed = any(names.is_time(n) and not isinstance(m, list | dict) for n, m in item.items())
    return not (
        any(map(_holds_rows, lists)) if timed else lists or dict in map(type, item.values())
    )


def _of_object(node: Members, depth: int) -> list[Members]:
    if rows := _of_table(node) or _of_lists(node) or _of_keys(node):
        return rows
    if not isinstance(node.get("value", []), list):
        return [node]
    found = {n: rows_of(m, depth) for n, m in node.items() if m == [] or _holds_rows(m)}
    found = {name: rows for name, rows in found.items() if rows != [node[name]]}
    return _of_members(found) or max(found.values(), key=len, default=[node])


def _of_members(found: dict[str, list[Members]]) -> list[Members]:
    """The timed ones, by name if there are several. Links and warnings are not data."""
    timed = {name: rows for name, rows in found.items() if _is_timed(rows)}
    return [row for n, rows in timed.items() for row in _named(n * (len(timed) > 1), rows)]


def _of_list(items: list[Any], depth: int) -> list[Members]:
    if _is_grid(items):
        return _of_grid(items, [])
    parts = [_of_item(item, depth) for item in items]
    series = [i for i, (_, is_series) in enumerate(parts) if is_series]
    titles = dict(zip(series, _titles([items[i] for i in series]), strict=True))
    found = [_named(titles.get(i, ""), rows) for i, (rows, _) in enumerate(parts)]
    # Series that share a name and their first time are not pages of one.
    firsts = [found[i][0] for i in series if len(found[i]) > 1]
    if len({str([r.get("stream"), *_time_of(r).values()]) for r in firsts}) < len(firsts):
        found = [_named(str(number), rows) for number, rows in enumerate(found, 1)]
    return [row for rows in found for row in rows]


def _of_item(item: Any, depth: int) -> tuple[list[Members], bool]:
    """The rows of a list's item, and whether it is a series, which has a name of its own."""
    if not isinstance(item, dict):
        return rows_of(item, depth), False
    if is_record(item):
        return [item], False
    if isinstance(item.get("datapoints"), list) and "target" in item:  # Graphite puts times last.
        item = item | {
            "datapoints": [p[::-1] if isinstance(p, list) else p for p in item["datapoints"]]
        }
    rows, time = rows_of(item, depth), _time_of(item)
    if not rows and any(
        names.is_known(n.removesuffix("s")) or n == "datapoints" for n in item if item[n] == []
    ):
        return [], False  # A series without points.
    if rows and rows != [item]:
        if _is_timed(rows) and (len(rows) >= 10 or not any(map(names.is_time, time))):
            return rows, True
        own = {name: cell for name, cell in item.items() if not isinstance(cell, list | dict)}
        if time and not _has_number(own, time) and _has_number(flatten(rows[0]), {}):
            return [own | row for row in rows], False  # A time, and what was measured at it.
    return [item], False


def _of_buckets(node: Members, time: Members) -> list[Members]:
    """Aggregations nested in any order: each bucket's key is a time or a part of a name."""
    buckets = node.get("buckets")
    if isinstance(buckets, dict) and all(isinstance(each, dict) for each in buckets.values()):
        buckets = [{"key": key} | bucket for key, bucket in buckets.items()]
    if not (isinstance(buckets, list) and all(isinstance(each, dict) for each in buckets)):
        flat = (name for name in flatten(node) if "buckets" in name)
        inner = {n: m for n, m in node.items() if isinstance(m, dict)} if any(flat) else {}
        return _of_members({name: _of_buckets(member, time) for name, member in inner.items()})
    rows = []
    for bucket in buckets:
        key = bucket.get("key", bucket.get("val"))
        key = key if _is_moment(key) else bucket.get("key_as_string", key)
        keys = list(key.values()) if isinstance(key, dict) else [key]
        when = next(({"timestamp": key} for key in keys if _is_moment(key)), time)
        own = {name: cell for name, cell in bucket.items() if not _BUCKET_KEYS.fullmatch(name)}
        is_leaf = not any("buckets" in name for name in flatten(own))
        title = "/".join(str(key) for key in keys if not _is_moment(key))
        rows += _named(title, [when | own] if is_leaf else _of_buckets(own, when))
    return rows if all("key" in bucket or "val" in bucket for bucket in buckets) else []


def _of_table(node: Members) -> list[Members]:
    """Rows of bare cells, with the columns' names or the rows' times somewhere beside them."""
    lists = {name: member for name, member in flatten(node).items() if isinstance(member, list)}
    grids = [cells for name, cells in lists.items() if _is_grid(cells)]
    if len(grids) != 1:
        return []
    grid = _upright(grids[0])
    width, titles = len(grid[0]), list[Any]()
    for name, cells in lists.items():
        words = [
            c.get("name", c.get("text")) if isinstance(c, dict) else c for c in cells[: width + 1]
        ]
        fits = len(words) in (width, width - _is_moment(grid[0][0])) and cells is not grids[0]
        if fits and _TITLES.search(name) and None not in words and len(words) > len(titles):
            titles = words
    index = (
        c for n, c in lists.items() if len(c) == len(grid) and (n == "index" or _are_times(n, c))
    )
    rows = _of_grid(grid, ["timestamp"] * (len(titles) == width - 1 > 0) + titles)
    if (times := next(index, None)) and not _is_timed(rows):
        key = "timestamp" if _is_moment(times[0]) else "index"
        return [
            {key: time} | row
            for time, row in zip(times, _of_grid(grid, titles or [""] * width), strict=True)
        ]
    return rows if titles else []


def _of_grid(grid: list[list[Any]], titles: list[Any]) -> list[Members]:
    grid = _upright(grid)
    if not titles and len(grid[0]) == 2:
        # Times are large, or at least run one way.
        firsts = [row[0] for row in grid if row and isinstance(row[0], int | float)]
        if _is_moment(grid[0][0]) or firsts in (sorted(firsts), sorted(firsts, reverse=True)):
            titles = ["timestamp", "value"]
        elif _is_moment(grid[0][1]):
            titles = ["value", "timestamp"]
    keys: Members = {}
    for number in range(1, max(map(len, grid)) + 1):
        key = str(titles[number - 1]) if number <= len(titles) else ""
        keys[f"{key or 'column'}_{number}" if not key or key in keys else key] = None
    return [dict(zip(keys, row, strict=False)) for row in grid]


def _upright(grid: list[list[Any]]) -> list[list[Any]]:
    """Turned into rows, if it is a list of times and then a list for each field."""
    even = len(set(map(len, grid))) == 1 and len(grid[0]) > len(grid) > 1
    if even and all(map(_is_moment, grid[0])) and not _is_moment(grid[1][0]):
        return list(map(list, zip(*grid, strict=True)))
    return grid


def _of_lists(node: Members) -> list[Members]:
    """Parallel lists: one of times, and one for each field, beside it or further in."""
    lists = {n: m for n, m in node.items() if isinstance(m, list) and m and not _holds_rows(m)}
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
    members = node.items() if isinstance(node, dict) else (("", item) for item in node)
    for name, member in members:
        if _holds_rows(member) and depth < _MAX_DEPTH:
            yield from _lists_in(member, depth + 1)
        elif isinstance(member, list) and member and name:
            yield (depth and _title(node)) or name, member


def _of_keys(node: Members) -> list[Members]:
    """Keyed by row number or by time, as pandas writes the rows, a column, or each column."""
    members = list(node.values())
    if members and all(map(_is_indexed, members)):
        index = {key: None for member in members for key in member}
        return [{"index": i} | {n: c.get(i) for n, c in node.items()} for i in index]
    if _is_indexed(node) and all(isinstance(member, dict) for member in members):
        return [{"index": index, **row} for index, row in node.items()]
    if _is_indexed(node) and _is_moment(next(iter(node))):
        return [{"timestamp": time, "value": cell} for time, cell in node.items()]
    return []


def _steps(node: Members) -> list[str]:
    """A time for each item of the longest list, where a start and a step stand beside it."""
    flat = flatten(node)
    start, step, end = (
        next((cell for name, cell in flat.items() if fits(name.rpartition(".")[2])), None)
        for fits in (names.is_start, names.is_step, names.is_end)
    )
    found = re.fullmatch(
        r"(?:pt?)?(\d+\.?\d*) ?(ms|[smhdw])?(?:ec|in|our|ay|eek)?[a-z]*", str(step).lower()
    )
    if not (_is_moment(start) and found):
        return []
    grids = [len(cells) for cells in flat.values() if _is_grid(cells)]
    count = max([*grids, *(len(cells) for _, cells in _lists_in(node, 0))], default=0)
    with suppress(ValueError, OverflowError, TypeError):
        first, seconds = _as_datetime(start), float(found[1]) * _SECONDS[found[2] or "s"]
        if not found[2] and _is_moment(end):  # The span shows the step's unit.
            span = (_as_datetime(end) - first).total_seconds()
            seconds *= min((1, 1e-3, 60), key=lambda unit: abs(seconds * unit * count - span))
        elif not found[2] and not isinstance(start, str) and start > 1e11:
            seconds /= 1000 if seconds >= 1000 else 1
        return [(first + timedelta(seconds=seconds * n)).isoformat() for n in range(count)]
    return []


def _as_datetime(cell: Any) -> datetime:
    if isinstance(cell, str) and not cell.isdigit():
        return datetime.fromisoformat(cell)
    return datetime.fromtimestamp(
        next(t for n in range(4) if (t := float(cell) / 1000**n) < 1e10), UTC
    )


def _titles(series: list[Members]) -> list[str]:
    """Their names; where those are alike, with the words that differ, or else their positions."""
    titles = list(map(_title, series))
    if len(set(titles)) == len(titles):
        return titles
    words = [dict(_words(each, "")) for each in series]
    differing = {path for each in words for path in each if each[path] != words[0].get(path)}
    differing |= {path for path in words[0] if any(path not in each for each in words)}
    for i, each in enumerate(words):
        own = (word for path, word in each.items() if path in differing)
        parts = dict.fromkeys([*titles[i].split("/"), *own])
        titles[i] = "/".join(filter(None, parts)) or str(i + 1)
    return titles


def _title(series: Members) -> str:
    if isinstance(labels := series.get("metric"), dict) and "values" in series:
        # An aggregate such as sum(up) has no labels at all, and Prometheus prints it as {}.
        return stream_id({name: str(value) for name, value in labels.items()}) or "{}"
    words = [c for n, c in series.items() if isinstance(c, str | int) and names.is_title(n)]
    tags = series["tags"].values() if isinstance(series.get("tags"), dict) else ()
    return "/".join(map(str, [*words, *tags]))


def _words(node: Any, path: str) -> Iterator[tuple[str, str]]:
    """The text that describes a series, at any depth, outside its points."""
    if isinstance(node, dict | list) and len(node) < 30 and len(path) < 200:
        for name, member in node.items() if isinstance(node, dict) else enumerate(node):
            is_point = isinstance(node, list) and isinstance(member, dict) and _time_of(member)
            if not (is_point or _is_grid(member) or _INCIDENTAL.search(str(name))):
                yield from _words(member, f"{path}.{name}")
    elif isinstance(node, str) and kind_of(node) in ("text", "number") and not _is_moment(node):
        yield path, node


def _named(name: str, rows: list[Members]) -> list[Members]:
    if not name:
        return rows
    return [r | {"stream": f"{name}/{r['stream']}" if "stream" in r else name} for r in rows]


def _time_of(row: Members) -> Members:
    """The members that say when."""
    return {
        name: cell
        for name, cell in flatten(row).items()
        if (names.is_time(name) and not isinstance(cell, list))
        or (
            _is_moment(cell)
            and (isinstance(cell, str) or names.may_be_time(name) or name in ("index", "column_1"))
        )
    }


def _is_timed(rows: list[Members]) -> bool:
    return bool(rows and _time_of(rows[0]))


def _is_moment(cell: Any) -> bool:
    if isinstance(cell, str):
        return kind_of(cell) == "date" or (cell.isdigit() and len(cell) in (10, 13, 16, 19))
    return isinstance(cell, int | float) and any(
        6e8 * 1000**n < cell < 4e9 * 1000**n for n in range(4)
    )


def _are_times(name: str, cells: list[Any]) -> bool:
    is_likely = _is_moment(cells[0]) and (names.may_be_time(name) or isinstance(cells[0], str))
    return is_likely or names.is_time(name.removesuffix("s"))


def _has_number(row: Members, time: Members) -> bool:
    return any(
        kind_of(str(c)) == "number"
        for n, c in row.items()
        if n not in time and not names.is_title(n)
    )


def _holds_rows(member: Any) -> bool:
    listed = isinstance(member, list) and all(isinstance(item, dict | list) for item in member)
    return bool(member) and (listed or isinstance(member, dict))


def _is_grid(node: Any) -> bool:
    """A list of lists of bare cells."""
    is_nested = _holds_rows(node) and all(isinstance(item, list) for item in node)
    return is_nested and bool(node[0]) and not isinstance(node[0][0], dict | list)


def _is_indexed(node: Any) -> bool:
    return isinstance(node, dict) and bool(node) and all(key[:1].isdigit() for key in node)
