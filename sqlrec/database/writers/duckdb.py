"""Writes a table into DuckDB, which reads the staged Parquet files itself.

Replacing a table creates it anew, and carries over its *rules* (constraints and defaults), indexes
and triggers. If the Safeguard wants the old rows kept, they go into a *copy* beside the table, and
`restore_statements` gets the statements that bring them back. `base.py` has the steps of a merge.

The Safeguard (`safeguard.py`) decides whether rows that may be the user's own need such a copy.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import duckdb

from sqlrec.database.base import Row
from sqlrec.database.capacities.base import Capacity
from sqlrec.database.capacities.declared import DUCKDB, in_time_zone
from sqlrec.database.writers.base import SqlWriter
from sqlrec.database.writers.outgoing import OutgoingColumn
from sqlrec.database.writers.runners import TransactionRunner
from sqlrec.database.writers.safeguard import Copy
from sqlrec.database.writers.table_rules import TableRules
from sqlrec.language.dialect import tokens_of
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.values.sql import quote_name, quote_text

# What DuckDB raises when an old rule does not suit a column's new type
_UNSUITABLE = (duckdb.BinderException, duckdb.ConversionException, duckdb.InvalidTypeException)


class DuckDBWriter(SqlWriter[TransactionRunner]):
    def comment(self) -> str:
        return self._catalog_rows("duckdb_tables()", "comment")[0][0] or ""

    def _replace(self) -> None:
        with self._db.transaction():
            old = self._db.columns_at(self._place)
            if old is None:
                self._create_from_rows()
            else:
                self._rebuild(old)
            self._set_comment(self._guard.comment_after(self))

    def _rebuild(self, old: list[str]) -> None:
        """Replaces a table that has the `old` columns, and keeps its rules, indexes and triggers."""
        self._refuse_references()
        indexes = self._catalog_rows("duckdb_indexes()", "index_name, is_unique, sql")
        triggers = self._triggers()
        shape = {column.name: str(column.type) for column in self._rows.columns}
        shape |= self._foreign_key_types()
        rules = TableRules.read(self._create_table_sql(), "duckdb", self._rows.names)
        rules = rules.without_collation(name for name in shape if shape[name] != "VARCHAR")
        if copy := self._guard.before_replacing(self):
            self._keep_old_rows(copy, indexes, triggers)
        index_statements = [
            f"CREATE {'UNIQUE INDEX' if is_unique else 'INDEX'} {quote_name(name)} "
            f"ON {self._table} {self._index_keys(sql)}"
            for name, is_unique, sql in indexes
            if self._index_still_fits(sql, old)
        ]
        unique = [sql for sql in index_statements if sql.startswith("CREATE UNIQUE")]
        if rules or unique:
            self._create_with_rules(self._definition_with(shape, rules), unique)
        else:
            self._create_from_rows()
        # Plain indexes are quicker to make once the rows are there, and triggers must not fire.
        self._apply([sql for sql in index_statements if sql not in unique])
        self._create_triggers(triggers)

    def _keep_old_rows(self, copy: Copy, indexes: list[Row], triggers: list[str]) -> None:
        """Renames the old table to the copy's name, or copies its rows if it cannot be renamed."""
        index_statements = [sql.removesuffix(";") for _, _, sql in indexes]
        parents = {parent.lower() for _, parent, _ in self._foreign_keys()}
        # DuckDB renames no table with a trigger, and a parent table would go on using the old name.
        if triggers or parents - {self._place.name.lower()}:
            self._copy_rows(copy)
            self.restore_statements = self._recreate_statements(copy) + index_statements + triggers
            return
        for name, _, _ in indexes:  # DuckDB renames no table that has an index.
            self._db.run(f"DROP INDEX {self._sibling(name)}")
        self._db.run(f"ALTER TABLE {self._table} RENAME TO {quote_name(copy.name)}")
        self.restore_statements = self._rename_back_statements(copy) + index_statements

    def _recreate_statements(self, copy: Copy) -> list[str]:
        """Returns the restoring statements that make the old table anew, and fill it from the copy."""
        table = self._typed_name()
        sql = self._create_table_sql().removesuffix(";")
        start = next(token.span.start for token in tokens_of(sql, "duckdb") if token.text == "(")
        columns = self._catalog_rows("duckdb_columns()", "column_name, is_generated")
        stored = ", ".join(
            self._db.spelled(name) for name, is_generated in columns if not is_generated
        )
        statements = [
            f"DROP TABLE {table}",
            f"CREATE {self._kind} {table}{sql[start:]}",
            f"INSERT INTO {table} SELECT {stored} FROM {self._typed_name(copy.name)}",
        ]
        if comment := self.comment():
            statements.append(f"COMMENT ON TABLE {table} IS {quote_text(comment)}")
        return statements

    def _create_from_rows(self) -> None:
        self._db.run(f"CREATE OR REPLACE {self._kind} {self._table} AS {self._rows.query}")

    def _create_with_rules(self, definition: str, unique_indexes: list[str]) -> None:
        self._db.run(f"DROP TABLE IF EXISTS {self._table}")
        # An index that is made after the rows would find their duplicates only at COMMIT.
        create = f"CREATE {self._kind} {self._table} {definition}"
        self._apply([create, *unique_indexes, f"INSERT INTO {self._table} {self._rows.query}"])

    def _apply(self, statements: list[str]) -> None:
        """Runs statements that use the old table's rules, which may not suit a column's new type."""
        try:
            for sql in statements:
                self._db.run(sql)
        except _UNSUITABLE as error:
            raise self._constraint_error(error) from None

    def _triggers(self) -> list[str]:
        """Returns the statements that create the table's triggers, with the table named as typed."""
        statements = []
        for (sql,) in self._catalog_rows("duckdb_triggers()", "sql"):
            tokens = tokens_of(sql, "duckdb")
            words = [token.text.upper() for token in tokens]
            # The table's name follows ON, and may have several parts with dots between them.
            first = words.index("ON") + 1
            last = first
            while words[last + 1] == ".":
                last += 2  # Past the dot, to the next part
            before = sql[: tokens[first].span.start]
            after = sql[tokens[last].span.end :].removesuffix(";")
            statements.append(before + self._typed_name() + after)
        return statements

    def _create_triggers(self, triggers: list[str]) -> None:
        try:
            for sql in triggers:
                self._db.run(sql)
        except (*_UNSUITABLE, duckdb.CatalogException) as error:
            raise Error(
                f"A trigger of {self._place.name} does not fit the result's columns. Select the "
                f"table's columns, drop the trigger, or write to another table. {error}"
            ) from None

    def _foreign_keys(self) -> list[Row]:
        """Returns each foreign key's columns, its parent table, and the parent's columns."""
        return self._catalog_rows(
            "(FROM duckdb_constraints() WHERE constraint_type = 'FOREIGN KEY')",
            "constraint_column_names, referenced_table, referenced_column_names",
        )

    def _foreign_key_types(self) -> dict[str, str]:
        """Returns the old types of the columns in foreign keys, since both ends must have one type."""
        new_names = {name.lower() for name in self._rows.names}
        in_keys: set[str] = set()
        for columns, parent, parent_columns in self._foreign_keys():
            refers_to_itself = parent.lower() == self._place.name.lower()
            needed = set(map(str.lower, columns))
            if refers_to_itself:
                needed |= set(map(str.lower, parent_columns))
            if needed <= new_names:
                in_keys |= needed
        old_types: dict[str, str] = dict(
            self._catalog_rows("duckdb_columns()", "lower(column_name), data_type")
        )
        types = {}
        for column in self._rows.columns:
            if column.name.lower() in in_keys:
                types[column.name] = old_types[column.name.lower()]
                self._refuse_changed_values(column, types[column.name])
        return types

    def _refuse_changed_values(self, column: OutgoingColumn, kept_type: str) -> None:
        """Raises if a value of the column would change when it is cast to `kept_type`."""
        if kept_type == str(column.type):
            return
        name = quote_name(column.name)
        round_trip = f"TRY_CAST(TRY_CAST({name} AS {kept_type}) AS {column.type})"
        if changed := self._db.run(
            f"SELECT {name}::VARCHAR FROM ({self._rows.query}) "
            f"WHERE {name} IS DISTINCT FROM {round_trip} LIMIT 1"
        ):
            raise Error(
                f"A foreign key of {self._place.name} needs {column.name} as {kept_type}, which "
                f"cannot hold {changed[0][0]} as it is. Cast the column in the query, or write "
                "to another table."
            )

    def _refuse_references(self) -> None:
        """Refuses to replace a table to which another table's foreign key refers."""
        schema, name, catalog = (quote_text(str(part)) for part in self._place)
        if referring := self._db.run(
            f"SELECT table_name FROM duckdb_constraints() WHERE database_name = {catalog} "
            f"AND schema_name = {schema} AND lower(referenced_table) = lower({name}) "
            f"AND lower(table_name) != lower({name})"
        ):
            raise Error(
                f"A foreign key of {referring[0][0]} refers to {self._place.name}. "
                "Write to another table."
            )

    def _create_table_sql(self) -> str:
        return str(self._catalog_rows("duckdb_tables()", "sql")[0][0])

    @contextmanager
    def _rows_waiting(self) -> Iterator[str]:
        """Yields a subquery of the new rows in the table's types. DuckDB needs no table for them."""
        types = self._column_types()
        columns = []
        for new, old in self._targets.items():
            value = quote_name(new)
            # Nothing can be cast to the type of a column that was made from a bare NULL.
            if types[old] != '"NULL"':
                value = (
                    f"cast_to_type({value}, (SELECT {quote_name(old)} FROM {self._table} LIMIT 0))"
                )
            columns.append(f"{value} AS {quote_name(old)}")
        yield f"(SELECT {', '.join(columns)} FROM ({self._rows.query}))"

    def _copy_rows(self, copy: Copy, condition: str = "1 = 1") -> None:
        rows = f"FROM {self._table} WHERE {condition}"
        self._db.run(f"CREATE {self._kind} {self._sibling(copy.name)} AS {rows}")

    def _checksum_sql(self, columns: list[str]) -> str:
        return f"sum(hash({', '.join(columns)}))"

    def _set_comment(self, text: str) -> None:
        self._db.run(f"COMMENT ON TABLE {self._table} IS {quote_text(text) if text else 'NULL'}")

    def _column_types(self) -> dict[str, str]:
        return dict(self._catalog_rows("duckdb_columns()", "column_name, data_type"))

    def _capacities(self) -> Callable[[str], Capacity]:
        ((zone,),) = self._db.run("SELECT current_setting('TimeZone')")
        return in_time_zone(DUCKDB, zone)

    def _index_keys(self, sql: str) -> str:
        """Returns what follows the table's name in CREATE INDEX, which may not qualify that name."""
        tokens = tokens_of(sql, "duckdb")
        start = next(token.span.start for token in tokens if token.text.upper() in ("(", "USING"))
        return sql[start:]

    @property
    def _kind(self) -> str:
        return "TEMP TABLE" if self._place.catalog == "temp" else "TABLE"

    def _catalog_rows(self, listing: str, columns: str) -> list[Row]:
        """Selects columns from a catalog function, such as duckdb_columns(), for this table."""
        schema, name, catalog = (quote_text(str(part)) for part in self._place)
        return self._db.run(
            f"SELECT {columns} FROM {listing} WHERE database_name = {catalog} "
            f"AND schema_name = {schema} AND lower(table_name) = lower({name})"
        )
