"""Writes in the SQL that PostgreSQL, MySQL and SQLite have in common."""

import uuid
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import sqlalchemy as sa

from sqlrec.database.outgoing import Outgoing, OutgoingRows
from sqlrec.database.server import Place, Server


class BulkWriter(Server):
    begin = "BEGIN"

    @abstractmethod
    def _declared(self, column: Outgoing) -> str:
        """The type for a column that came from elsewhere."""

    @abstractmethod
    def _load(self, table: str, rows: OutgoingRows) -> None: ...

    def _merge(
        self, place: Place, rows: OutgoingRows, spellings: dict[str, str], partition: str | None
    ) -> None:
        """The rows wait in a temporary table, so that the real one is locked only briefly."""
        table, waiting = self._qualified(place), self._quote(f"sqlrec_{uuid.uuid4().hex}")
        columns = ", ".join(map(self._quote, spellings.values()))
        with self._temporary(waiting, f"AS SELECT {columns} FROM {table} LIMIT 0"):
            self._load(waiting, rows)
            with self._transaction():
                self._lock(table)
                if partition is not None:
                    key = self._quote(spellings[partition])
                    self._link.run(
                        f"DELETE FROM {table} WHERE {key} IN (SELECT {key} FROM {waiting})"
                    )
                    if self._link.run(f"SELECT 1 FROM {waiting} WHERE {key} IS NULL LIMIT 1"):
                        self._link.run(f"DELETE FROM {table} WHERE {key} IS NULL")
                self._link.run(f"INSERT INTO {table} ({columns}) SELECT * FROM {waiting}")

    def _lock(self, table: str) -> None:
        """Keeps other writers out until the transaction ends, where a DELETE alone would not."""

    @contextmanager
    def _temporary(self, name: str, definition: str) -> Iterator[None]:
        self._link.run(f"CREATE TEMPORARY TABLE {name} {definition}")
        try:
            yield
        finally:
            with suppress(sa.exc.SQLAlchemyError):
                self._link.run(f"DROP {'' if self.undoes_ddl else 'TEMPORARY '}TABLE {name}")

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        """Inside a user's own transaction, it is a part of that."""
        nested, point = self._in_transaction(), f"SAVEPOINT sqlrec_{uuid.uuid4().hex}"
        self._link.run(point if nested else self.begin)
        try:
            yield
            self._link.run(f"RELEASE {point}" if nested else "COMMIT")
        except BaseException:
            with suppress(sa.exc.SQLAlchemyError):
                self._link.run(f"ROLLBACK TO {point}" if nested else "ROLLBACK")
            raise

    def _definition(self, rows: OutgoingRows) -> str:
        columns = (f"{self._quote(c.name)} {c.native or self._declared(c)}" for c in rows.columns)
        return f"({', '.join(columns)})"
