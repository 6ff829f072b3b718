"""The spans of time in which the server was off."""

import sqlite3

SCHEMA = """
CREATE TABLE IF NOT EXISTS outages (
    began INTEGER PRIMARY KEY,
    ended INTEGER NOT NULL
);
"""


def record(db: sqlite3.Connection, began: int, ended: int) -> None:
    """It replaces those that it includes, so that no two overlap."""
    db.execute("DELETE FROM outages WHERE began >= ?", (began,))
    db.execute("INSERT INTO outages VALUES (?, ?)", (began, max(began, ended)))


def read(db: sqlite3.Connection) -> list[tuple[int, int]]:
    """In order. A start before any point has come ends no outage."""
    return db.execute("SELECT began, ended FROM outages WHERE began > 0 ORDER BY began").fetchall()


def forget(db: sqlite3.Connection, before: int) -> None:
    db.execute("DELETE FROM outages WHERE ended <= ?", (before,))


def push_back(db: sqlite3.Connection, time: int) -> int:
    """The time since which the server has been running for as long as has passed since `time`."""
    for began, ended in db.execute("SELECT began, ended FROM outages ORDER BY began DESC"):
        if ended > time:
            time -= ended - began
    return time
