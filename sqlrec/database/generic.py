"""Any other database, with nothing but what SQLAlchemy offers for all."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlrec.database.connection import Connection
from sqlrec.database.driver import Answer, DriverDatabase
from sqlrec.database.sources import DataSource
from sqlrec.database.sqlalchemy import SqlAlchemyDatabase
from sqlrec.database.staging import Column, python_batches
from sqlrec.database.writers.generic import GenericWriter
from sqlrec_runtime.errors import Error


class Generic(SqlAlchemyDatabase):
    """Each statement runs in a transaction of its own, which commits at its end."""

    writer = GenericWriter
    undoes_ddl = False

    def _open(self, source: DataSource, lock_timeout: float) -> Connection:
        return Connection(source.url, autocommit=False)

    @contextmanager
    def rehearsal(self) -> Iterator[None]:
        try:
            with DriverDatabase.rehearsal(self):  # The driver itself begins a transaction.
                yield
        finally:
            self._call(lambda: self.connection.opened.rollback())

    @contextmanager
    def _answer(self, sql: str, max_rows: int | None) -> Iterator[Answer]:
        if self._first_word(sql) in ("BEGIN", "START", "ROLLBACK"):
            raise Error("With this database's driver every statement commits by itself.")
        options = {"stream_results": self._is_query(sql)}
        with (
            self.transaction(),
            self.connection.opened.exec_driver_sql(sql, execution_options=options) as result,
        ):
            if not result.returns_rows:
                yield Answer([], changed=result.rowcount)
                return
            columns = [Column(name) for name in map(str, result.keys())]
            yield Answer(columns, python_batches(result, columns, max_rows))

    def _names(self, query: str) -> list[str]:
        with self._answer(f"SELECT * FROM ({query}\n) q WHERE 1 = 0", 0) as answer:
            return [column.name for column in answer.columns]

    def in_transaction(self) -> bool:
        return self._rehearsing

    def _cancel(self) -> None:
        pass  # There is no common way. The work stops at its next batch.

    @contextmanager
    def transaction(self) -> Iterator[None]:
        try:
            yield
            if not self._rehearsing:
                self.connection.opened.commit()
        except BaseException:
            self.connection.opened.rollback()
            raise
