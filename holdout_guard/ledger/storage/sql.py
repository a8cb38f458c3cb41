"""Runs statements of plain SQL within a transaction, whichever library opened it.

Importing SQLAlchemy takes as long as reading 2,000 runs. So a file is read and written through
`sqlite3` alone, and the statements are text that both databases accept, with `:name` for a value.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, closing
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sqlalchemy import Connection, TextClause

Row = Sequence[Any]


class Sql:
    """The statements of one open transaction."""

    def __init__(self, execute: Callable[[str, dict[str, Any]], Any]) -> None:
        """`execute` takes a statement and its values, and returns a cursor."""
        self._execute = execute

    @classmethod
    def on(cls, connection: "Connection") -> "Sql":
        """Return the statements of a transaction that SQLAlchemy opened."""
        if connection.dialect.name == "sqlite":  # Its driver takes `:name` as it is.
            return cls(connection.exec_driver_sql)
        return cls(lambda statement, values: connection.execute(_text(statement), values))

    def run(self, statement: str, **values: object) -> None:
        """Execute a statement that gives no rows."""
        self._execute(statement, values)

    def stream(self, query: str, **values: object) -> AbstractContextManager[Iterable[Row]]:
        """Give a query's rows one by one. The block closes the cursor, which holds a lock."""
        return closing(self._execute(query, values))

    def rows(self, query: str, **values: object) -> list[Row]:
        """Return all rows of a query."""
        with self.stream(query, **values) as found:
            return list(found)

    def column(self, query: str, **values: object) -> list[Any]:
        """Return the first value of each row of a query."""
        return [row[0] for row in self.rows(query, **values)]

    def scalar(self, query: str, **values: object) -> Any:
        """Return the first value of a query's first row, or None if it has no row."""
        return next(iter(self.column(query, **values)), None)


@functools.lru_cache(maxsize=64)
def _text(statement: str) -> "TextClause":
    from sqlalchemy import text

    return text(statement)
