"""SQLite, whose columns may hold values of any type."""

import re
import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

import sqlalchemy as sa

from sqlrec.database.base import Place, TableName
from sqlrec.database.connection import Connection
from sqlrec.database.driver import Answer
from sqlrec.database.sources import DataSource
from sqlrec.database.sqlalchemy import SqlAlchemyDatabase
from sqlrec.database.staging import Column, python_batches
from sqlrec.database.writers.sqlite import SQLiteWriter

_STANDS_FOR = {
    "BOOL": "BOOLEAN",
    "BOOLEAN": "BOOLEAN",
    "DATE": "DATE",
    "DATETIME": "TIMESTAMP",
    "TIMESTAMP": "TIMESTAMP",
}


class SQLite(SqlAlchemyDatabase):
    writer = SQLiteWriter
    begin = "BEGIN IMMEDIATE"

    def _open(self, source: DataSource, lock_timeout: float) -> Connection:
        url = source.url or sa.URL.create("sqlite", database=str(source.path or ":memory:"))
        return Connection(url, timeout=lock_timeout, check_same_thread=False)

    @contextmanager
    def _answer(self, sql: str, max_rows: int | None) -> Iterator[Answer]:
        declared: list[tuple[str, str]] = []
        if self._is_query(sql):
            with suppress(sqlite3.Error):  # Running it will say what is wrong.
                declared = self.declared_types(sql)
        with closing(self.connection.driver.execute(sql)) as cursor:
            names = [each[0] for each in cursor.description or ()]
            types = [kind for _, kind in declared] or [""] * len(names)
            columns = [
                Column(
                    name,
                    None,
                    kind if re.fullmatch(r"[\w (),]+", kind) else None,
                    _STANDS_FOR.get(kind.upper()),
                )
                for name, kind in zip(names, types, strict=True)
            ]
            yield Answer(columns, python_batches(cursor, columns, max_rows), cursor.rowcount)

    def _names(self, query: str) -> list[str]:
        names: list[str] = []
        for name, _ in self.declared_types(query):
            first = re.sub(r":\d+$", "", name)  # A view numbers a repeated name in its own way.
            names.append(first if first.lower() in map(str.lower, names) else name)
        return names

    def declared_types(self, query: str) -> list[tuple[str, str]]:
        """Each column's name and declared type. SQLite tells those only for a table or a view."""
        view = f"sqlrec_{uuid.uuid4().hex}"
        driver = self.connection.driver
        driver.execute(f"CREATE TEMPORARY VIEW {view} AS {query}")
        try:
            return [row[1:3] for row in driver.execute(f"PRAGMA temp.table_info({view})")]
        finally:
            driver.execute(f"DROP VIEW {view}")

    def in_transaction(self) -> bool:
        return self.connection.driver.in_transaction

    def _cancel(self) -> None:
        self.connection.driver.interrupt()

    def _locate(self, table: TableName) -> Place:
        temporary = self.inspector().get_temp_table_names() + self.inspector().get_temp_view_names()
        found = [name for name in temporary if (name.lower(),) == tuple(map(str.lower, table))]
        return Place("temp", found[0]) if found else super()._locate(table)

    def columns_at(self, place: Place) -> list[str] | None:
        if place.schema != "temp":
            return super().columns_at(place)
        # SQLAlchemy finds no table in that schema.
        return [
            row[1] for row in self.run(f"PRAGMA temp.table_info({self.quote(place.name)})")
        ] or None

    def _current_schema(self) -> str | None:
        return "main"

    def _schemas(self) -> list[str | None]:
        return [*self.inspector().get_schema_names()]
