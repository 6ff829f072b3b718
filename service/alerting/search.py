"""Finds stored incidents and groups by words and dates. SQLite does the work, without the GIL."""

import re
import sqlite3
from collections.abc import Sequence
from typing import NamedTuple

from colonnade.service.alerting.incidents import CAUSES, ENDED, GROUP, Condition
from colonnade.service.store.history import Window
from colonnade.service.types.problems import invalid

_LONGEST_WORD = 2000  # SQLite limits the length of a pattern.


def _part(path: str) -> str:
    return f"ifnull(json_extract(record, '$.{path}'), '')"


def _cause() -> str:
    is_drop = f"{_part('reason')} = 'spike' AND {_part('value')} < {_part('expected')}"
    wordings = " ".join(f"WHEN '{reason}' THEN '{text}'" for reason, text in CAUSES.items())
    return f"iif({is_drop}, 'a drop', CASE {_part('reason')} {wordings} ELSE 'no data' END)"


_PATHS = (
    *("reason", "top_field", "labels", "resolution", "event.text"),
    *("acknowledged.by", "acknowledged.note", "feedback.note"),
)
_TEXT = " || ' ' || ".join(["stream", _cause(), *map(_part, _PATHS)])
# Most of the work is parsing, which a quick look at the raw record mostly spares.
_HOLDS = f"record LIKE ? AND {_TEXT} GLOB ?"
# The plus takes away the id's affinity, which would rule out the index.
_IN_GROUP = (
    f"({_part('labels')} GLOB ? OR EXISTS (SELECT 1 FROM fleet_incidents "
    f"WHERE {GROUP} = +fleet_groups.id AND {_HOLDS}))"
)


class OpenGroup(NamedTuple):
    id: int
    open_incidents: int
    ongoing_incidents: int
    is_muted: bool
    is_acknowledged: bool
    is_critical: bool


def incidents_with(words: Sequence[str]) -> list[Condition]:
    """Those that hold every word, in any case."""
    return [(_HOLDS, [_raw_pattern(word), _pattern(word)]) for word in words]


def groups_with(words: Sequence[str]) -> list[Condition]:
    """Those that hold every word, each in their labels or in any member."""
    return [(_IN_GROUP, [_pattern(word), _raw_pattern(word), _pattern(word)]) for word in words]


def open_groups(db: sqlite3.Connection, words: Sequence[str], window: Window) -> list[OpenGroup]:
    """Those that are still wrong first, and of them the unanswered, critical, large and old."""
    where, values = _joined([("started < ?", [window.end]), *groups_with(words)])
    query = (
        f"SELECT id, {_part('open_incidents')}, {_part('ongoing_incidents')} AS ongoing, "
        f"{_part('muted')} AS muted, {_part('acknowledged')} AS acknowledged, "
        f"{_part('severity')} = 'critical' AS critical "
        f"FROM fleet_groups WHERE closed IS NULL AND {where} "
        "ORDER BY ongoing = 0, muted, acknowledged, critical DESC, ongoing DESC, started, id"
    )
    return [*map(OpenGroup._make, db.execute(query, values))]


def resolved(
    db: sqlite3.Connection, words: Sequence[str], window: Window, offset: int, limit: int
) -> list[tuple[bool, int]]:
    """What overlaps the window, the last to end first: whether each is a group, and its id.

    The others are incidents that resolved under a release without groups.
    """
    during = [(f"{ENDED} >= ?", [window.start]), ("started < ?", [window.end])]
    of_groups, group_values = _joined([*during, *groups_with(words)])
    of_others, other_values = _joined([*during, *incidents_with(words)])
    query = (
        f"SELECT 1, id, {ENDED} AS ended FROM fleet_groups "
        f"WHERE closed IS NOT NULL AND {of_groups} UNION ALL "
        f"SELECT 0, id, {ENDED} FROM fleet_incidents INDEXED BY fleet_incidents_without_group "
        f"WHERE {GROUP} IS NULL AND {of_others} ORDER BY ended DESC, id DESC LIMIT ? OFFSET ?"
    )
    found = db.execute(query, [*group_values, *other_values, limit, offset])
    return [(bool(is_group), number) for is_group, number, _ in found]


def _joined(conditions: list[Condition]) -> Condition:
    values = [value for _, own in conditions for value in own]
    return " AND ".join(text for text, _ in conditions), values


def _raw_pattern(word: str) -> str:
    """For LIKE: a part of the word that JSON does not escape. A cause's wording is not stored."""
    if any(word.lower() in text for text in ("a drop", "no data", *CAUSES.values())):
        return "%"
    return f"%{max(re.findall(r'[-.0-9A-Z_a-z]*', word), key=len)}%"


def _pattern(word: str) -> str:
    """For GLOB, since LIKE knows the cases of ASCII letters only."""
    if len(word) > _LONGEST_WORD:
        raise invalid("search", f"give words of {_LONGEST_WORD:,} characters at most")

    def either(letter: str) -> str:
        cases = {case for case in (letter, letter.lower(), letter.upper()) if len(case) == 1}
        return f"[{''.join(sorted(cases))}]" if len(cases) > 1 or letter in "*?[" else letter

    return f"*{''.join(map(either, word))}*"
