"""Writes into MySQL and MariaDB, where creating or altering a table commits."""

from __future__ import annotations

import re
import uuid
from contextlib import AbstractContextManager, suppress
from typing import TYPE_CHECKING

import sqlalchemy as sa

from sqlrec.database.base import DatabaseError
from sqlrec.database.writers.base import BulkWriter
from sqlrec.database.writers.outgoing import INTEGER_DIGITS, NESTED, OutgoingColumn, plain_spelling
from sqlrec.database.writers.safeguard import Copy, Fingerprint
from sqlrec_runtime.errors import Error

if TYPE_CHECKING:
    from sqlrec.database.mysql import MySQL  # noqa: F401

HIDDEN_KEY = "_sqlrec_row"  # For a server that requires a primary key
_SPARE = "_sqlrec_"  # Starts the name of a table that is on its way in or out
_SPARE_NAME = re.compile(rf"(?P<token>{_SPARE}[0-9a-f]{{32}})_(new|old)")
_INDEX = re.compile(r"^  ((?:PRIMARY |UNIQUE |FULLTEXT |SPATIAL )?KEY .*?),?$", re.MULTILINE)
_DECLARED = {
    "boolean": "BOOLEAN",
    "float": "FLOAT",
    "double": "DOUBLE",
    "blob": "LONGBLOB",
    "date": "DATE",
    "time": "TIME(6)",
    "ubigint": "BIGINT UNSIGNED",
    "uuid": "CHAR(36)",
}


class MySQLWriter(BulkWriter["MySQL"]):
    max_name_bytes = 64
    drop_temporary = "DROP TEMPORARY TABLE"

    def comment(self) -> str:
        return self._table_fact("TABLE_COMMENT")

    def _replace(self) -> None:
        """Fills a new table, and swaps it in by one RENAME."""
        if self._db.in_transaction():
            raise Error("MySQL would commit the open transaction to replace a table. COMMIT first.")
        self._clear_leftovers()
        run, token = self._db.run, _SPARE + uuid.uuid4().hex
        new, old = self._beside(f"{token}_new"), self._beside(f"{token}_old")
        run(f"DO GET_LOCK('{token}', 0)")  # The server frees it if we die.
        try:
            exists = self._fill(new)
            copy = self._guard.before_replacing(self) if exists else None
            place = self._place._replace(name=f"{token}_new")
            filled = MySQLWriter(self._db, self._name, place, self._rows, self._guard)
            filled._set_comment(self._guard.comment_after(filled))
            aside = f"{self._table} TO {self._beside(copy.name) if copy else old}, " * exists
            run(f"RENAME TABLE {aside}{new} TO {self._table}")
            if copy:
                table, saved = self._as_typed(), self._as_typed(copy.name)
                self.restoring = [f"DROP TABLE {table}", f"RENAME TABLE {saved} TO {table}"]
        finally:
            with suppress(sa.exc.SQLAlchemyError):
                run(f"DROP TABLE IF EXISTS {new}, {old}")
                run(f"DO RELEASE_LOCK('{token}')")

    def _fill(self, new: str) -> bool:
        """Returns whether there is an old table. The new one gets its indexes."""
        run, old = self._db.run, self._db.columns_at(self._place)
        definition = "" if old is None else run(f"SHOW CREATE TABLE {self._table}")[0][1]
        if definition.startswith("CREATE TEMPORARY"):
            raise Error(
                f"{self._place.name} is a temporary table, which MySQL cannot swap. Name another."
            )
        # Without a character set, text takes the database's collation, and so joins its tables.
        query = (
            "SELECT DEFAULT_CHARACTER_SET_NAME FROM information_schema.SCHEMATA WHERE SCHEMA_NAME ="
        )
        is_unicode = run(f"{query} {self._db.literal(self._place.schema)}")[0][0] == "utf8mb4"
        charset = "" if is_unicode else " CHARACTER SET utf8mb4"
        run(f"CREATE TABLE {new} {self._definition(*self._required_key())}{charset}")
        is_alike = old is not None and self._types(self._table) == self._types(new)
        if is_alike:
            run(f"DROP TABLE {new}")
            run(f"CREATE TABLE {new} LIKE {self._table}")
        self._load(new)
        if old is not None and not is_alike:
            for index in _INDEX.findall(definition):
                if self._index_still_fits(index, [*old, HIDDEN_KEY]):
                    self._db.attempt(f"ALTER TABLE {new} ADD {index}")
        return old is not None

    def _merge(self) -> None:
        engine = self._table_fact("ENGINE")
        if engine.lower() in ("myisam", "aria", "memory", "csv", "archive"):
            raise DatabaseError(
                f"{self._place.name} is a {engine} table, in which a failed write cannot be "
                f"undone. Convert it: ALTER TABLE {self._place.name} ENGINE = InnoDB."
            )
        self._copy: str | None = None
        self._is_nested = self._db.in_transaction()
        try:
            super()._merge()
        except BaseException:
            if self._copy and not self._db.in_transaction():
                self._db.attempt(f"DROP TABLE {self._copy}")
            raise

    def _copy_rows(self, copy: Copy, condition: str = "1 = 1") -> None:
        declared = [
            f"{self._db.quote(name)} {kind}" + f" COLLATE {collation}" * bool(collation)
            for name, kind, collation in self._stored()
        ]
        definition = ", ".join([*declared, *self._required_key()])
        create = f"CREATE TABLE {self._beside(copy.name)} ({definition})"
        if self._is_nested:  # On this connection it would commit the user's transaction.
            self._db.run_apart(create)
        else:  # This commits our transaction, which has changed nothing yet, so begin another.
            # In MariaDB a transaction cannot use a table that is newer than itself.
            self._db.run(create)
            self._db.run("BEGIN")
        self._copy = self._beside(copy.name)
        columns = self._stored_columns()
        self._db.run(
            f"INSERT INTO {self._copy} ({columns}) SELECT {columns} FROM {self._table} "
            f"WHERE {condition}"
        )

    def _refill(self, copy: Copy) -> str:
        columns = self._stored_columns()
        return f"INSERT INTO {self._as_typed()} ({columns}) SELECT {columns} FROM {self._as_typed(copy.name)}"

    def _stored(self) -> list[tuple[str, str, str]]:
        """The name, type and collation of each column that holds values of its own."""
        generated = re.compile("(VIRTUAL|STORED) GENERATED")
        found = self._db.run(f"SHOW FULL COLUMNS FROM {self._table}")
        return [row[:3] for row in found if row[0] != HIDDEN_KEY and not generated.search(row[6])]

    def _stored_columns(self) -> str:
        return ", ".join(self._db.spelled(name) for name, _, _ in self._stored())

    def _rows_waiting(self) -> AbstractContextManager[str]:
        columns, key = self._listed(self._targets.values()), "".join(self._required_key())
        rows = f"AS SELECT {columns} FROM {self._table} LIMIT 0"
        return self._temporary(f"({key}) {rows}" if key else rows)

    def _required_key(self) -> list[str]:
        found = self._db.run(
            "SHOW VARIABLES WHERE Value = 'ON' "
            "AND Variable_name IN ('sql_require_primary_key', 'innodb_force_primary_key')"
        )
        return [f"{HIDDEN_KEY} BIGINT AUTO_INCREMENT INVISIBLE PRIMARY KEY"] * bool(found)

    def _fingerprints(self, clauses: str) -> list[Fingerprint]:
        # A plain read would see a snapshot, and the DELETE after it newer rows.
        return super()._fingerprints(clauses + " FOR UPDATE" * bool(self._waiting))

    def _summary(self, columns: list[str]) -> str:
        cells = ", ".join(f"IFNULL(CRC32({column}), '')" for column in columns)
        return f"SUM(CRC32(CONCAT_WS(',', {cells})))"

    def _set_comment(self, text: str) -> None:
        self._db.after_transaction(f"ALTER TABLE {self._table} COMMENT {self._db.literal(text)}")

    def _whole_number_columns(self) -> set[str]:
        return self._db.whole_number_columns(self._place)

    def _declared(self, column: OutgoingColumn) -> str:
        kind = column.type
        if kind.id in _DECLARED:
            return _DECLARED[kind.id]
        if digits := INTEGER_DIGITS.get(kind.id):
            return "INT" if digits < 10 else "BIGINT" if digits < 19 else f"DECIMAL({digits}, 0)"
        if kind.id in NESTED:
            return "JSON"
        if kind.id == "decimal":
            return str(kind)
        return "DATETIME(6)" if kind.id.startswith("timestamp") else "LONGTEXT"

    def _load(self, table: str) -> None:
        target = f"{table} ({self._listed(self._targets.values())})".replace("%", "%%")
        insert = f"INSERT INTO {target} VALUES ({', '.join(['%s'] * len(self._targets))})"
        with self._db.transaction(), self._db.connection.driver.cursor() as cursor:
            for batch in self._db.until_stopped(self._rows.tuples(plain_spelling)):
                cursor.executemany(insert, batch)

    def _types(self, table: str) -> list[tuple[str, str, str]]:
        """Each column's name, type and collation."""
        return [tuple(row[:3]) for row in self._db.run(f"SHOW FULL COLUMNS FROM {table}")]

    def _is_taken(self, name: str) -> bool:
        # Asking the table itself would lock its name, even a free one, until the transaction ends.
        return bool(self._table_fact("TABLE_NAME", name))

    def _table_fact(self, fact: str, table: str | None = None) -> str:
        schema, name = map(self._db.literal, (self._place.schema, table or self._place.name))
        found = self._db.run(
            f"SELECT {fact} FROM information_schema.TABLES "
            f"WHERE TABLE_SCHEMA = {schema} AND TABLE_NAME = {name}"
        )
        return found[0][0] if found else ""  # A temporary table is not listed.

    def _clear_leftovers(self) -> None:
        for name in self._db.inspector().get_table_names(self._place.schema):
            spare = _SPARE_NAME.fullmatch(name)
            if spare and self._db.run(f"SELECT IS_FREE_LOCK('{spare['token']}')")[0][0]:
                self._db.attempt(f"DROP TABLE IF EXISTS {self._beside(name)}")
