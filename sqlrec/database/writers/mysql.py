"""Writes into MySQL and MariaDB, where creating or altering a table commits the transaction.

So a replacement fills a *spare* table and swaps it in, with the old table's *rules* (constraints,
indexes and defaults). If the Safeguard wants old rows kept, they go into a *copy* beside the table,
and `restore_statements` gets the statements that bring them back. `base.py` has the steps of a merge.

The Safeguard (`safeguard.py`) decides whether rows that may be the user's own need such a copy.
"""

import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

import sqlalchemy as sa

from sqlrec.database.base import DatabaseError
from sqlrec.database.capacities.base import NESTED, Capacity
from sqlrec.database.capacities.declared import MYSQL
from sqlrec.database.writers.base import BulkWriter
from sqlrec.database.writers.fit import target_columns
from sqlrec.database.writers.outgoing import INTEGER_DIGITS, OutgoingColumn, plain_spelling
from sqlrec.database.writers.runners import MySQLRunner
from sqlrec.database.writers.safeguard import Copy, Fingerprint
from sqlrec.database.writers.table_rules import TableRules, columns_named
from sqlrec.language.dialect import tokens_of
from sqlrec_runtime.errors import Error

HIDDEN_KEY = "_sqlrec_row"  # An invisible column, for a server that requires a primary key
_SPARE = "_sqlrec_"  # Starts the name of a table that is on its way in or out
# A spare's name. Its token also names the lock that its write holds.
_SPARE_NAME = re.compile(rf"(?P<token>{_SPARE}[0-9a-f]{{32}})_(new|old)")
_ZERO_IS_A_VALUE = "NO_AUTO_VALUE_ON_ZERO"  # Without this mode, AUTO_INCREMENT would replace a 0.
# A text or binary type with a length
_SHORT_TEXT = re.compile(r"(var)?(char|binary)\(|enum\(", re.IGNORECASE)
# Matches CURRENT_TIMESTAMP, with any number of digits in brackets
_NOW = re.compile(r"\bcurrent_timestamp\b(\(\d?\))?", re.IGNORECASE)
_CHECK_NAME = re.compile(r"^CONSTRAINT `(?:[^`]|``)+` ")  # The name at the start of a constraint
# Old clauses that are dropped, since a new column's type settles them. MariaDB declares a JSON
# column as text with a json_valid check.
_PART_OF_TYPE = re.compile(r"COLLATE|DEFAULT NULL(?! ON UPDATE)|CHECK \(json_valid\(")
# The type of a new column for some of DuckDB's types. `_declared` handles the others.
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


class MySQLWriter(BulkWriter[MySQLRunner]):
    max_name_bytes = 64
    max_comment_bytes = 2048
    drop_temporary = "DROP TEMPORARY TABLE"

    def comment(self) -> str:
        return self._table_fact("TABLE_COMMENT")

    def _replace(self) -> None:
        """Fills a new table, and swaps it in by one RENAME."""
        if self._db.in_transaction():
            raise Error("MySQL would commit the open transaction to replace a table. COMMIT first.")
        self._clear_leftovers()
        self._refuse_references()
        if attached := self._triggers_and_foreign_keys():
            self._replace_in_place(attached[0])
            return
        run = self._db.run
        token = _SPARE + uuid.uuid4().hex
        new = self._sibling(f"{token}_new")
        old = self._sibling(f"{token}_old")
        # The lock shows `_clear_leftovers` that these spares are in use. It ends with the session.
        run(f"DO GET_LOCK('{token}', 0)")
        try:
            exists = self._fill(new)
            copy = self._guard.before_replacing(self) if exists else None
            filled = self._writer_of(f"{token}_new")
            filled._set_comment(self._guard.comment_after(filled))
            renames = [f"{new} TO {self._table}"]
            if exists:
                aside = self._sibling(copy.name) if copy else old
                renames.insert(0, f"{self._table} TO {aside}")
            run(f"RENAME TABLE {', '.join(renames)}")
            if exists and not copy:
                # MariaDB cannot rename a locked table, so others could write until just now.
                copy = self._guard.before_dropping(self._writer_of(f"{token}_old"), self)
                if copy:
                    run(f"RENAME TABLE {old} TO {self._sibling(copy.name)}")
            if copy:
                table = self._typed_name()
                saved = self._typed_name(copy.name)
                # If the copy is gone, the RENAME fails whole, and the DROP then finds nothing.
                result = self._typed_name(f"sqlrec_{token[-8:]}")
                swap = f"RENAME TABLE {table} TO {result}, {saved} TO {table}"
                self.restore_statements = [swap, f"DROP TABLE {result}"]
        finally:
            with suppress(sa.exc.SQLAlchemyError):
                run(f"DROP TABLE IF EXISTS {new}, {old}")
                run(f"DO RELEASE_LOCK('{token}')")

    def _writer_of(self, spare: str) -> "MySQLWriter":
        place = self._place._replace(name=spare)
        return MySQLWriter(self._db, self._name, place, self._rows, self._guard)

    def _replace_in_place(self, attached: str) -> None:
        """Replaces only the rows, since the `attached` trigger or foreign key would leave with the table."""
        if on_delete := [name for name, event in self._triggers() if "DELETE" in event]:
            raise self._trigger_error(on_delete[0])
        old = self._db.columns_at(self._place) or []
        if sorted(map(str.lower, old)) != sorted(map(str.lower, self._rows.names)):
            raise Error(
                f"The result's columns differ from those of {self._place.name}, and a new table "
                f"would lack its {attached}. Select the table's columns, drop that, or write to "
                "another table."
            )
        self._write_into(old)

    def _triggers(self) -> list[tuple[str, str]]:
        """Returns each trigger's name, and the kind of statement that fires it."""
        schema, name = map(self._db.literal, (self._place.schema, self._place.name))
        return self._db.run(
            "SELECT TRIGGER_NAME, EVENT_MANIPULATION FROM information_schema.TRIGGERS "
            f"WHERE EVENT_OBJECT_SCHEMA = {schema} AND EVENT_OBJECT_TABLE = {name}"
        )

    def _triggers_and_foreign_keys(self) -> list[str]:
        schema, name = map(self._db.literal, (self._place.schema, self._place.name))
        triggers = self._triggers()
        keys = self._db.run(
            "SELECT CONSTRAINT_NAME FROM information_schema.REFERENTIAL_CONSTRAINTS "
            f"WHERE CONSTRAINT_SCHEMA = {schema} AND TABLE_NAME = {name}"
        )
        return [f"trigger {row[0]}" for row in triggers] + [f"foreign key {row[0]}" for row in keys]

    def _refuse_references(self) -> None:
        """Refuses a table to which a foreign key refers. That key would follow the old table, or cascade."""
        schema, name = map(self._db.literal, (self._place.schema, self._place.name))
        referring = self._db.run(
            "SELECT TABLE_NAME FROM information_schema.REFERENTIAL_CONSTRAINTS "
            f"WHERE UNIQUE_CONSTRAINT_SCHEMA = {schema} AND REFERENCED_TABLE_NAME = {name}"
        )
        if referring:
            raise Error(
                f"A foreign key of {referring[0][0]} refers to {self._place.name}. "
                "Write to another table."
            )

    def _fill(self, new: str) -> bool:
        """Creates the spare `new`, with the rules of any old table, and loads the new rows into it.

        Returns whether there is an old table.
        """
        run = self._db.run
        old = self._db.columns_at(self._place)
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
        if old is not None and self._types(self._table) == self._types(new):
            run(f"DROP TABLE {new}")
            run(f"CREATE TABLE {new} LIKE {self._table}")
        elif old is not None and (rules := self._rules(definition)):
            run(f"DROP TABLE {new}")
            columns = self._definition_with(self._shape_for(rules), rules)
            try:
                run(f"CREATE TABLE {new} {columns}{charset}")
            except sa.exc.DBAPIError as error:  # A column's type has changed.
                raise self._constraint_error(error) from None
        types = {name: kind for name, kind, _ in self._types(new)}
        self._rows.fit_into(target_columns(self._name, self._targets, types, MYSQL, are_new=True))
        self._load(new)
        return old is not None

    def _rules(self, create_table: str) -> TableRules:
        """Returns the old table's rules that fit the new columns, and any key that the server requires."""
        old = TableRules.read(create_table, "mysql", self._rows.names)
        of_column = {}
        for name, kind in self._shape().items():
            # CURRENT_TIMESTAMP, as a default, must have as many digits as its column. A clause with
            # a quoted text is left alone, since the word may be part of that text.
            now = "CURRENT_TIMESTAMP" + "".join(re.findall(r"\(\d\)", kind))
            of_column[name.lower()] = [
                clause if "'" in clause else _NOW.sub(now, clause)
                for clause in old.of_column.get(name.lower(), [])
                if not _PART_OF_TYPE.match(clause)
            ]
        # No two checks in a database may share a name, and the old table still has its own.
        of_table = [_CHECK_NAME.sub("", rule) for rule in old.of_table]
        if not any(rule.startswith("PRIMARY KEY") for rule in of_table):
            of_table += self._required_key()
        return TableRules(of_column, of_table)

    def _shape_for(self, rules: TableRules) -> dict[str, str]:
        """Returns the new columns' types. A text column that is a key or has a default keeps its old one.

        That is because LONGTEXT can neither be a key nor have a default.
        """
        shape = self._shape()
        in_rules: set[str] = set()
        for rule in rules.of_table:
            in_rules |= columns_named(tokens_of(rule, "mysql"))
        old = {name.lower(): (kind, collation) for name, kind, collation in self._stored()}
        for name, kind in shape.items():
            old_kind, collation = old.get(name.lower(), ("", ""))
            needs_length = name.lower() in in_rules or "DEFAULT" in rules.clauses(name)
            if needs_length and kind.startswith("LONG") and _SHORT_TEXT.match(old_kind):
                shape[name] = f"{old_kind} COLLATE {collation}" if collation else old_kind
        return shape

    def _merge(self) -> None:
        engine = self._table_fact("ENGINE")
        if engine.lower() in ("myisam", "aria", "memory", "csv", "archive"):
            raise DatabaseError(
                f"{self._place.name} is a {engine} table, in which a failed write cannot be "
                f"undone. Convert it: ALTER TABLE {self._place.name} ENGINE = InnoDB."
            )
        self._copy: str | None = None  # SQL for the copy, once it has been created
        self._is_nested = self._db.in_transaction()  # Whether the user has a transaction open
        try:
            with self._in_mode(_ZERO_IS_A_VALUE):
                super()._merge()
        except BaseException:
            if self._copy and not self._db.in_transaction():
                self._db.attempt(f"DROP TABLE {self._copy}")
            raise

    def _copy_rows(self, copy: Copy, condition: str = "1 = 1") -> None:
        declared = []
        for name, kind, collation in self._stored():
            collate = f" COLLATE {collation}" if collation else ""
            declared.append(f"{self._db.quote(name)} {kind}{collate}")
        definition = ", ".join([*declared, *self._required_key()])
        create = f"CREATE TABLE {self._sibling(copy.name)} ({definition})"
        if self._is_nested:  # On this connection it would commit the user's transaction.
            self._db.run_apart(create)
        else:  # This commits our transaction, which has changed nothing yet, so begin another.
            # In MariaDB a transaction cannot use a table that is newer than itself.
            self._db.run(create)
            self._db.run("BEGIN")
        self._copy = self._sibling(copy.name)
        columns = self._stored_columns()
        self._db.run(
            f"INSERT INTO {self._copy} ({columns}) SELECT {columns} FROM {self._table} "
            f"WHERE {condition}"
        )

    def _refill_statement(self, copy: Copy) -> str:
        columns = self._stored_columns()
        saved = self._typed_name(copy.name)
        return f"INSERT INTO {self._typed_name()} ({columns}) SELECT {columns} FROM {saved}"

    def _stored(self) -> list[tuple[str, str, str]]:
        """Returns the name, type and collation of each column that is neither generated nor hidden."""
        rows = self._db.run(f"SHOW FULL COLUMNS FROM {self._table}")
        return [
            (name, kind, collation)
            for name, kind, collation, _null, _key, _default, extra, *_ in rows
            if name != HIDDEN_KEY and not re.search("(VIRTUAL|STORED) GENERATED", extra)
        ]

    def _stored_columns(self) -> str:
        return ", ".join(self._db.spelled(name) for name, _, _ in self._stored())

    def _rows_waiting(self) -> AbstractContextManager[str]:
        columns = self._quoted_list(self._targets.values())
        key = "".join(self._required_key())
        rows = f"AS SELECT {columns} FROM {self._table} LIMIT 0"
        return self._temporary(f"({key}) {rows}" if key else rows)

    def _required_key(self) -> list[str]:
        """Returns the definition of the hidden key if the server requires a key, or else nothing."""
        is_required = self._db.run(
            "SHOW VARIABLES WHERE Value = 'ON' "
            "AND Variable_name IN ('sql_require_primary_key', 'innodb_force_primary_key')"
        )
        return [f"{HIDDEN_KEY} BIGINT AUTO_INCREMENT INVISIBLE PRIMARY KEY"] if is_required else []

    def _fingerprints(self, clauses: str) -> list[Fingerprint]:
        # In a merge, a plain read would see a snapshot, and the DELETE after it newer rows.
        if self._waiting:
            clauses += " FOR UPDATE"
        return super()._fingerprints(clauses)

    def _checksum_sql(self, columns: list[str]) -> str:
        cells = ", ".join(f"IFNULL(CRC32({column}), '')" for column in columns)
        return f"SUM(CRC32(CONCAT_WS(',', {cells})))"

    def _set_comment(self, text: str) -> None:
        self._db.after_transaction(f"ALTER TABLE {self._table} COMMENT {self._db.literal(text)}")

    def _column_types(self) -> dict[str, str]:
        return {name: kind for name, kind, _ in self._types(self._table)}

    def _capacities(self) -> Callable[[str], Capacity]:
        return MYSQL

    def _declared(self, column: OutgoingColumn) -> str:
        kind = column.type
        if kind.id in _DECLARED:
            return _DECLARED[kind.id]
        if digits := INTEGER_DIGITS.get(kind.id):
            if digits <= INTEGER_DIGITS["integer"]:
                return "INT"
            return "BIGINT" if digits <= INTEGER_DIGITS["bigint"] else f"DECIMAL({digits}, 0)"
        if kind.id in NESTED:
            return "JSON"
        if kind.id == "decimal":
            return str(kind)
        return "DATETIME(6)" if kind.id.startswith("timestamp") else "LONGTEXT"

    def _load(self, table: str) -> None:
        target = f"{table} ({self._quoted_list(self._targets.values())})".replace("%", "%%")
        insert = f"INSERT INTO {target} VALUES ({', '.join(['%s'] * len(self._targets))})"
        with (
            self._in_mode(f"STRICT_ALL_TABLES,{_ZERO_IS_A_VALUE}"),
            self._db.transaction(),
            self._db.connection.driver.cursor() as cursor,
        ):
            for batch in self._db.until_stopped(self._rows.tuples(plain_spelling)):
                cursor.executemany(insert, batch)

    @contextmanager
    def _in_mode(self, modes: str) -> Iterator[None]:
        """Adds to the session's sql_mode. A lax server turns NULL into 0, and a foreign letter into '?'."""
        ((old_modes,),) = self._db.run("SELECT @@sql_mode")
        self._db.run(f"SET sql_mode = {self._db.literal(f'{old_modes},{modes}'.lstrip(','))}")
        try:
            yield
        finally:
            with suppress(sa.exc.SQLAlchemyError):
                self._db.run(f"SET sql_mode = {self._db.literal(old_modes)}")

    def _types(self, table: str) -> list[tuple[str, str, str]]:
        """Returns each column's name, type and collation."""
        return [tuple(row[:3]) for row in self._db.run(f"SHOW FULL COLUMNS FROM {table}")]

    def _is_taken(self, name: str) -> bool:
        # Asking the table itself would lock its name, even a free one, until the transaction ends.
        return bool(self._table_fact("TABLE_NAME", name))

    def _table_fact(self, fact: str, table: str | None = None) -> str:
        """Returns one column of information_schema.TABLES, for the target or a table beside it."""
        schema, name = map(self._db.literal, (self._place.schema, table or self._place.name))
        rows = self._db.run(
            f"SELECT {fact} FROM information_schema.TABLES "
            f"WHERE TABLE_SCHEMA = {schema} AND TABLE_NAME = {name}"
        )
        return rows[0][0] if rows else ""  # A temporary table is not listed.

    def _clear_leftovers(self) -> None:
        """Drops the spares that killed writes have left. Their locks are free."""
        for name in self._db.inspector().get_table_names(self._place.schema):
            spare = _SPARE_NAME.fullmatch(name)
            if spare and self._db.run(f"SELECT IS_FREE_LOCK('{spare['token']}')")[0][0]:
                self._db.attempt(f"DROP TABLE IF EXISTS {self._sibling(name)}")
