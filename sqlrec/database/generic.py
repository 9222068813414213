"""Any other database, with nothing but what SQLAlchemy offers for all."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa
from duckdb.sqltypes import DuckDBPyType

from sqlrec.database.connection import Link
from sqlrec.database.outgoing import INTEGER_DIGITS, OutgoingRows, plain_spelling
from sqlrec.database.server import Answer, Place, Server
from sqlrec.database.sources import DataSource
from sqlrec.database.staging import Column, python_batches
from sqlrec_runtime.errors import Error

_TYPES: dict[str, Any] = {
    "boolean": sa.Boolean(),
    "float": sa.Double(),
    "double": sa.Double(),
    "blob": sa.LargeBinary(),
    "date": sa.Date(),
    "time": sa.Time(),
    "timestamp": sa.DateTime(),
    "timestamp with time zone": sa.DateTime(timezone=True),
}
_KEYS_AT_A_TIME = 500


class Generic(Server):
    """A statement has a connection's transaction to itself, and commits at its end."""

    undoes_ddl = False

    def _open(self, source: DataSource, lock_timeout: float) -> Link:
        return Link(source.url, self._emit, autocommit=False)

    @contextmanager
    def rehearsal(self) -> Iterator[None]:
        self._rehearsing = True
        try:
            yield
        finally:
            self._rehearsing = False
            self._call(lambda: self._link.connection.rollback())

    @contextmanager
    def _answer(self, sql: str, max_rows: int | None) -> Iterator[Answer]:
        if self._first_word(sql) in ("BEGIN", "START", "ROLLBACK"):
            raise Error("With this database's driver every statement commits by itself.")
        options = {"stream_results": self._is_query(sql)}
        with (
            self._transaction(),
            self._link.connection.exec_driver_sql(sql, execution_options=options) as result,
        ):
            if not result.returns_rows:
                yield Answer([], changed=result.rowcount)
                return
            columns = [Column(name) for name in map(str, result.keys())]
            yield Answer(columns, python_batches(result, len(columns), max_rows))

    def _names(self, query: str) -> list[str]:
        with self._answer(f"SELECT * FROM ({query}\n) q WHERE 1 = 0", 0) as answer:
            return [column.name for column in answer.columns]

    def _in_transaction(self) -> bool:
        return self._rehearsing

    def _cancel(self) -> None:
        pass  # There is no common way. The work stops at its next batch.

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        try:
            yield
            if not self._rehearsing:
                self._link.connection.commit()
        except BaseException:
            self._link.connection.rollback()
            raise

    def _replace(self, place: Place, rows: OutgoingRows) -> None:
        with self._transaction():
            if self._columns(place) == rows.names:
                table = self._reflected(place)
                self._link.connection.execute(table.delete())
            else:
                columns = (sa.Column(each.name, _type_of(each.type)) for each in rows.columns)
                table = sa.Table(place.name, sa.MetaData(), *columns, schema=place.schema)
                table.drop(self._link.connection, checkfirst=True)
                table.create(self._link.connection)
            self._insert(table, rows.names, rows)

    def _merge(
        self, place: Place, rows: OutgoingRows, spellings: dict[str, str], partition: str | None
    ) -> None:
        table = self._reflected(place)
        with self._transaction():
            if partition is not None:
                index, key = rows.names.index(partition), table.c[spellings[partition]]
                found = {
                    value
                    for batch in rows.batches(_spelling)
                    for value in batch[index].unique().to_pylist()
                }
                if None in found:
                    self._link.connection.execute(table.delete().where(key.is_(None)))
                keys = list(found - {None})
                for start in range(0, len(keys), _KEYS_AT_A_TIME):
                    self._link.connection.execute(
                        table.delete().where(key.in_(keys[start : start + _KEYS_AT_A_TIME]))
                    )
            self._insert(table, list(spellings.values()), rows)

    def _reflected(self, place: Place) -> sa.Table:
        return sa.Table(
            place.name, sa.MetaData(), schema=place.schema, autoload_with=self._link.connection
        )

    def _insert(self, table: sa.Table, names: list[str], rows: OutgoingRows) -> None:
        for batch in self._until_stopped(rows.tuples(_spelling)):
            self._link.connection.execute(
                table.insert(), [dict(zip(names, row, strict=True)) for row in batch]
            )


def _type_of(kind: DuckDBPyType) -> Any:
    if kind.id == "decimal":
        return sa.Numeric(*(size for _, size in kind.children))  # type: ignore[call-overload]
    if digits := INTEGER_DIGITS.get(kind.id):
        return sa.BigInteger() if digits <= 18 else sa.Numeric(38, 0)
    return _TYPES.get(kind.id, sa.UnicodeText())


def _spelling(column: str, kind: DuckDBPyType) -> str:
    is_typed = kind.id in _TYPES or kind.id in INTEGER_DIGITS or kind.id == "decimal"
    return column if is_typed else plain_spelling(column, kind)
