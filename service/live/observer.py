"""A way to keep other tables of log.db in step with the deletion of streams."""

import sqlite3
from typing import Protocol


class Observer(Protocol):
    def removed(self, connection: sqlite3.Connection, ids: list[str]) -> None:
        """On the commit thread, inside the transaction that deletes these streams."""

    def forget(self, ids: list[str]) -> None:
        """On the event loop, once that is committed."""

    def purge(self, connection: sqlite3.Connection) -> None:
        """On the commit thread. Afterwards its rows hold nothing of streams removed so far."""
