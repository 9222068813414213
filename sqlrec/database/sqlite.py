"""SQLite, whose columns may hold values of any type."""

import re
import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import cast

import sqlalchemy as sa

from sqlrec.database.base import TableName
from sqlrec.database.connection import Link
from sqlrec.database.outgoing import INTEGER_DIGITS, Outgoing, OutgoingRows, plain_spelling
from sqlrec.database.server import Answer, Place
from sqlrec.database.sources import DataSource
from sqlrec.database.staging import Column, python_batches
from sqlrec.database.writing import BulkWriter

_STANDS_FOR = {
    "BOOL": "BOOLEAN",
    "BOOLEAN": "BOOLEAN",
    "DATE": "DATE",
    "DATETIME": "TIMESTAMP",
    "TIMESTAMP": "TIMESTAMP",
}
_DECLARED = {
    "boolean": "BOOLEAN",
    "float": "REAL",
    "double": "REAL",
    "blob": "BLOB",
    "date": "DATE",
}
_EXACT_DIGITS = 15


class SQLite(BulkWriter):
    begin = "BEGIN IMMEDIATE"

    def _open(self, source: DataSource, lock_timeout: float) -> Link:
        url = source.url or sa.URL.create("sqlite", database=str(source.path or ":memory:"))
        return Link(url, self._emit, timeout=lock_timeout, check_same_thread=False)

    @contextmanager
    def _answer(self, sql: str, max_rows: int | None) -> Iterator[Answer]:
        declared: list[tuple[str, str]] = []
        if self._is_query(sql):
            with suppress(sqlite3.Error):  # Running it will say what is wrong.
                declared = self._described(sql)
        with closing(self._link.driver.execute(sql)) as cursor:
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
            yield Answer(columns, python_batches(cursor, len(names), max_rows), cursor.rowcount)

    def _names(self, query: str) -> list[str]:
        names: list[str] = []
        for name, _ in self._described(query):
            first = re.sub(r":\d+$", "", name)  # A view numbers a repeated name in its own way.
            names.append(first if first.lower() in map(str.lower, names) else name)
        return names

    def _described(self, query: str) -> list[tuple[str, str]]:
        """Each column's name and declared type, which only a view tells."""
        view, driver = f"sqlrec_{uuid.uuid4().hex}", self._link.driver
        driver.execute(f"CREATE TEMPORARY VIEW {view} AS {query}")
        try:
            return [row[1:3] for row in driver.execute(f"PRAGMA temp.table_info({view})")]
        finally:
            driver.execute(f"DROP VIEW {view}")

    def _in_transaction(self) -> bool:
        return self._link.driver.in_transaction

    def _cancel(self) -> None:
        self._link.driver.interrupt()

    def _declared(self, column: Outgoing) -> str:
        kind = column.type
        if INTEGER_DIGITS.get(kind.id, 99) <= 18:
            return "INTEGER"
        # SQLite would round a longer decimal to a float.
        if kind.id == "decimal" and cast(int, dict(kind.children)["precision"]) <= _EXACT_DIGITS:
            return str(kind)
        return _DECLARED.get(kind.id, "TIMESTAMP" if kind.id.startswith("timestamp") else "TEXT")

    def _load(self, table: str, rows: OutgoingRows) -> None:
        insert = f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows.columns))})"
        with self._transaction():
            for batch in self._until_stopped(rows.tuples(plain_spelling)):
                self._link.driver.executemany(insert, batch)

    def _replace(self, place: Place, rows: OutgoingRows) -> None:
        table = self._qualified(place)
        shape = [
            (column.name, (column.native or self._declared(column))) for column in rows.columns
        ]
        with self._transaction():
            if (
                self._columns(place) is not None
                and self._described(f"SELECT * FROM {table}") == shape
            ):
                self._link.run(f"DELETE FROM {table}")  # So it keeps its indexes.
            else:
                self._link.run(f"DROP TABLE IF EXISTS {table}")
                self._link.run(f"CREATE TABLE {table} {self._definition(rows)}")
            self._load(table, rows)

    def _locate(self, table: TableName) -> Place:
        temporary = (
            self._inspector().get_temp_table_names() + self._inspector().get_temp_view_names()
        )
        found = [name for name in temporary if (name.lower(),) == tuple(map(str.lower, table))]
        return Place("temp", found[0]) if found else super()._locate(table)

    def _current_schema(self) -> str | None:
        return "main"

    def _schemas(self) -> list[str | None]:
        return [*self._inspector().get_schema_names()]
