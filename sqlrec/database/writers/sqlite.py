"""Writes into SQLite. Each write is one transaction.

A replacement empties the table, or creates it anew with its old *rules* (constraints and defaults)
if the columns differ. If the Safeguard wants old rows kept, they go into a *copy* beside the table,
and `restore_statements` gets the statements that bring them back. `base.py` has the steps of a merge.

The Safeguard (`safeguard.py`) decides whether rows that may be the user's own need such a copy.
"""

import marshal
import re
import uuid
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import cast

import sqlalchemy as sa

from sqlrec.database.capacities.base import Capacity
from sqlrec.database.capacities.declared import sqlite_capacity
from sqlrec.database.writers.base import BulkWriter
from sqlrec.database.writers.outgoing import OutgoingColumn, fits_bigint, plain_spelling
from sqlrec.database.writers.runners import SQLiteRunner
from sqlrec.database.writers.safeguard import Copy
from sqlrec.database.writers.table_rules import TableRules
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.values.sql import quote_text

Named = tuple[str, str]  # The name and the SQL of an index, a trigger or a table

# SQLite's type for some of DuckDB's types. `_declared` handles the others.
_DECLARED = {
    "boolean": "BOOLEAN",
    "float": "REAL",
    "double": "REAL",
    "blob": "BLOB",
    "date": "DATE",
}
_EXACT_DIGITS = 15  # The most digits that a float always keeps
_MAX_ARGUMENTS = 100  # SQLite limits the arguments of a function, so columns are hashed in groups.
# Found in SQLite's errors about missing or surplus columns
_COLUMN_COMPLAINT = re.compile(r"no such column|has no column|\d columns")
# SQLite has no comments on tables, and the Safeguard keeps its mark in one. So a trigger that never
# fires holds the comment, and follows the table. Its name starts with this prefix.
_MARK = "sqlrec_mark_"


class SQLiteWriter(BulkWriter[SQLiteRunner]):
    insert = "INSERT OR ABORT"  # A table's own ON CONFLICT would overwrite its rows, or drop ours.

    def comment(self) -> str:
        for _, sql in self._marks():
            if match := re.search(r"SELECT '(.*)'", sql):
                return match[1]
        return ""

    def _replace(self) -> None:
        with self._db.transaction():
            if self._db.columns_at(self._place) is None:
                self._db.run(f"CREATE TABLE {self._table} {self._definition()}")
                self._load(self._table)
            else:
                self._replace_without_triggers()
            self._set_comment(self._guard.comment_after(self))

    def _replace_without_triggers(self) -> None:
        """Drops the table's triggers, replaces its rows, and then creates the triggers that still fit.

        A trigger that fired for every row could change other tables, which have no copy.
        """
        self._refuse_cascade()
        triggers = self._user_triggers()
        for name, _ in triggers:
            self._db.run(f"DROP TRIGGER {name}")
        old = self._db.declared_types(f"SELECT * FROM {self._table}")
        if old == list(self._shape().items()):
            self._clear_all()
            self._load(self._table)
            fitting = triggers
            self.restore_statements[:0] = [f"DROP TRIGGER {name}" for name, _ in triggers]
        else:
            self._rebuild(dict(old))
            fitting = [trigger for trigger in triggers if self._trigger_still_fits(*trigger)]
        for _, sql in fitting:
            self._db.run(sql)
        self.restore_statements += [sql for _, sql in triggers]

    def _rebuild(self, old: dict[str, str]) -> None:
        """Creates the table anew with its old rules and indexes, since SQLite cannot change a type."""
        definition = self._definition_with_old_rules()
        indexes = self._attached("index")
        if copy := self._guard.before_replacing(self):
            self._set_aside(copy, indexes)
        self._db.run(f"DROP TABLE IF EXISTS {self._table}")
        self._db.run(f"CREATE TABLE {self._table} {definition}")
        self._load(self._table)
        for _, sql in indexes:
            if self._index_still_fits(sql, old):
                self._db.run(self._in_schema(sql))

    def _user_triggers(self) -> list[Named]:
        """Returns the user's triggers on the table, temporary ones too, qualified with their schema."""
        spelled = self._db.spelled
        triggers = []
        for schema in dict.fromkeys([str(self._place.schema), "temp"]):
            for name, sql in self._attached("trigger", schema):
                if not name.startswith(_MARK):
                    qualified = f"{spelled(schema)}.{spelled(name)}"
                    triggers.append((qualified, self._in_schema(sql, schema)))
        return triggers

    def _trigger_still_fits(self, name: str, sql: str) -> bool:
        """Whether the new table has the columns that a trigger uses.

        SQLite looks for them only when it compiles a statement that fires the trigger.
        """
        changes = ", ".join(f"{column} = NULL" for column in map(self._db.quote, self._rows.names))
        firing = [
            f"INSERT INTO {self._table} DEFAULT VALUES",
            f"UPDATE {self._table} SET {changes}",
            f"DELETE FROM {self._table}",
        ]
        self._db.run(sql)
        try:
            for statement in firing:
                # The comment keeps the driver from reusing what it compiled for another trigger.
                self._db.run(f"EXPLAIN {statement} -- {uuid.uuid4().hex}")
        except sa.exc.OperationalError as error:
            # Other errors, such as a function that only the user's program defines, do not count.
            return not _COLUMN_COMPLAINT.search(str(error.orig))
        finally:
            self._db.run(f"DROP TRIGGER {name}")
        return True

    def _definition_with_old_rules(self) -> str:
        ((_, sql),) = self._attached("table")
        if sql.startswith("CREATE VIRTUAL"):
            return self._definition()
        shape = self._shape()
        columns = self._db.run(self._pragma("table_info"))
        old_key_types = {name.lower(): kind for _, name, kind, _, _, is_key in columns if is_key}
        for name, kind in shape.items():
            old_type = old_key_types.get(name.lower())
            # As an INTEGER the key would become the rowid, which makes up a number for a NULL.
            if old_type is not None and kind.upper() == "INTEGER" and old_type.upper() != "INTEGER":
                shape[name] = "INT"
        return self._definition_with(shape, TableRules.read(sql, "sqlite", self._rows.names))

    def _set_aside(self, copy: Copy, indexes: list[Named]) -> None:
        """Renames the table to the copy's name."""
        for name, _ in indexes:  # The new table takes their names.
            self._db.run(f"DROP INDEX {self._sibling(name)}")
        with self._views_left_alone():
            self._db.run(f"ALTER TABLE {self._table} RENAME TO {self._db.quote(copy.name)}")
        self.restore_statements = self._rename_back_statements(copy)
        if self._db.views(self._place.schema) or self._has_triggers():
            legacy = "PRAGMA legacy_alter_table"
            self.restore_statements = [
                f"{legacy} = ON",
                *self.restore_statements,
                f"{legacy} = OFF",
            ]
        self.restore_statements += [self._in_schema(sql) for _, sql in indexes]

    def _has_triggers(self) -> bool:
        """Whether the schema has any trigger of the user's. Like a view, one may name this table."""
        query = f"SELECT name FROM {self._sibling('sqlite_master')} WHERE type = 'trigger'"
        return any(not name.startswith(_MARK) for (name,) in self._db.run(query))

    def _in_schema(self, sql: str, schema: str | None = None) -> str:
        """Adds the schema to a CREATE INDEX or CREATE TRIGGER, since SQLite stores those without it."""
        prefix = self._db.spelled(schema or str(self._place.schema))
        return re.sub("INDEX |TRIGGER ", lambda kind: f"{kind[0]}{prefix}.", sql, count=1)

    def _pragma(self, name: str) -> str:
        schema = self._db.quote(str(self._place.schema))
        return f"PRAGMA {schema}.{name}({self._db.quote(self._place.name)})"

    def _refuse_cascade(self) -> None:
        """Refuses a table that a foreign key refers to, since emptying it could delete other rows."""
        are_keys_enforced = self._db.run("PRAGMA foreign_keys")[0][0]
        if not are_keys_enforced:
            return
        referring = self._db.run(
            f"SELECT m.name FROM {self._sibling('sqlite_master')} m, pragma_foreign_key_list(m.name) k "
            f"WHERE m.type = 'table' AND lower(k.\"table\") = lower({quote_text(self._place.name)})"
        )
        if referring:
            raise Error(
                f"A foreign key of {referring[0][0]} refers to {self._place.name}. "
                "Write to another table."
            )

    @contextmanager
    def _views_left_alone(self) -> Iterator[None]:
        """Keeps views from following a table that the block renames."""
        old_setting = self._db.run("PRAGMA legacy_alter_table")[0][0]
        self._db.run("PRAGMA legacy_alter_table = ON")
        try:
            yield
        finally:
            self._db.run(f"PRAGMA legacy_alter_table = {old_setting:d}")

    def _checksum_sql(self, columns: list[str]) -> str:
        # -1 lets the function take any number of arguments.
        self._db.connection.driver.create_function("sqlrec_hash", -1, _hash, deterministic=True)
        starts = range(0, len(columns), _MAX_ARGUMENTS)
        return ", ".join(
            f"sum(sqlrec_hash({', '.join(columns[start : start + _MAX_ARGUMENTS])}))"
            for start in starts
        )

    def _set_comment(self, text: str) -> None:
        for name, _ in self._marks():
            self._db.run(f"DROP TRIGGER {self._sibling(name)}")
        if text:
            self._db.run(
                f"CREATE TRIGGER {self._sibling(_MARK + uuid.uuid4().hex)} AFTER UPDATE OF _sqlrec "
                f"ON {self._db.quote(self._place.name)} BEGIN SELECT {quote_text(text)}; END"
            )

    def _marks(self) -> list[Named]:
        return [(name, sql) for name, sql in self._attached("trigger") if name.startswith(_MARK)]

    def _attached(self, kind: str, schema: str | None = None) -> list[Named]:
        """Returns this table's entries of one kind in the catalog: "table", "index" or "trigger"."""
        catalog = f"{self._db.quote(schema or str(self._place.schema))}.sqlite_master"
        return self._db.run(
            f"SELECT name, sql FROM {catalog} WHERE type = '{kind}' "
            f"AND sql NOTNULL AND lower(tbl_name) = lower({quote_text(self._place.name)})"
        )

    def _column_types(self) -> dict[str, str]:
        return dict(self._db.declared_types(f"SELECT * FROM {self._table}"))

    def _capacities(self) -> Callable[[str], Capacity]:
        return sqlite_capacity

    def _declared(self, column: OutgoingColumn) -> str:
        kind = column.type
        if fits_bigint(kind):
            return "INTEGER"
        # SQLite would round a longer decimal to a float.
        if kind.id == "decimal" and cast(int, dict(kind.children)["precision"]) <= _EXACT_DIGITS:
            return str(kind)
        return _DECLARED.get(kind.id, "TIMESTAMP" if kind.id.startswith("timestamp") else "TEXT")

    def _load(self, table: str) -> None:
        insert = f"{self.insert} INTO {table} VALUES ({', '.join('?' * len(self._rows.columns))})"
        for batch in self._db.until_stopped(self._rows.tuples(plain_spelling)):
            self._db.connection.driver.executemany(insert, batch)


def _hash(*values: object) -> int:
    # Version 2 of marshal writes equal values alike, whether or not they are one object.
    return zlib.crc32(marshal.dumps(values, 2))  # type: ignore[arg-type]
