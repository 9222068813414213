"""Writes into DuckDB, which reads the staged files itself."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from sqlrec.database.writers.base import SqlWriter
from sqlrec.database.writers.outgoing import INTEGER_DIGITS
from sqlrec.database.writers.safeguard import Copy
from sqlrec.database.writers.table_rules import TableRules
from sqlrec.language.dialect import tokens_of
from sqlrec_runtime.spec.sql import quote_name, quote_text

if TYPE_CHECKING:
    from sqlrec.database.duckdb import DuckDB  # noqa: F401


class DuckDBWriter(SqlWriter["DuckDB"]):
    def comment(self) -> str:
        return self._catalog_rows("duckdb_tables()", "comment")[0][0] or ""

    def _replace(self) -> None:
        run = self._db.run
        with self._db.transaction():
            old = self._db.columns_at(self._place)
            indexes = self._catalog_rows("duckdb_indexes()", "index_name, is_unique, sql")
            rules = TableRules() if old is None else self._rules()
            copy = None if old is None else self._guard.before_replacing(self)
            if copy:
                for name, _, _ in indexes:  # They would stop the rename.
                    run(f"DROP INDEX {self._beside(name)}")
                run(f"ALTER TABLE {self._table} RENAME TO {quote_name(copy.name)}")
                self.restoring = self._rename_back(copy) + [sql[:-1] for _, _, sql in indexes]
            fitting = [
                f"CREATE {'UNIQUE INDEX' if is_unique else 'INDEX'} {quote_name(name)} "
                f"ON {self._table} {self._index_keys(sql)}"
                for name, is_unique, sql in indexes
                if self._index_still_fits(sql, old or ())
            ]
            unique = [sql for sql in fitting if sql.startswith("CREATE UNIQUE")]
            self._create(rules, unique)
            for sql in fitting:
                if sql not in unique:  # These are quicker to make once the rows are there.
                    run(sql)
            self._set_comment(self._guard.comment_after(self))

    def _rules(self) -> TableRules:
        ((sql,),) = self._catalog_rows("duckdb_tables()", "sql")
        return TableRules.read(sql, "duckdb", self._rows.names)

    def _create(self, rules: TableRules, unique_indexes: list[str]) -> None:
        if not rules and not unique_indexes:
            self._db.run(f"CREATE OR REPLACE {self._kind} {self._table} AS {self._rows.query}")
            return
        shape = {column.name: str(column.type) for column in self._rows.columns}
        self._db.run(f"DROP TABLE IF EXISTS {self._table}")
        self._db.run(f"CREATE {self._kind} {self._table} {self._definition_with(shape, rules)}")
        # An index that is made after the rows would find their duplicates only at COMMIT.
        for sql in unique_indexes:
            self._db.run(sql)
        self._db.run(f"INSERT INTO {self._table} {self._rows.query}")

    @contextmanager
    def _rows_waiting(self) -> Iterator[str]:
        columns = ", ".join(
            f"cast_to_type({quote_name(new)}, (SELECT {old} FROM {self._table} LIMIT 0)) AS {old}"
            for new, old in zip(self._targets, map(quote_name, self._targets.values()), strict=True)
        )
        yield f"(SELECT {columns} FROM ({self._rows.query}))"

    def _copy_rows(self, copy: Copy, condition: str = "1 = 1") -> None:
        rows = f"FROM {self._table} WHERE {condition}"
        self._db.run(f"CREATE {self._kind} {self._beside(copy.name)} AS {rows}")

    def _summary(self, columns: list[str]) -> str:
        return f"sum(hash({', '.join(columns)}))"

    def _set_comment(self, text: str) -> None:
        self._db.run(f"COMMENT ON TABLE {self._table} IS {quote_text(text) if text else 'NULL'}")

    def _whole_number_columns(self) -> set[str]:
        found = self._catalog_rows(
            "duckdb_columns()", "column_name, lower(data_type), numeric_scale"
        )
        return {
            name
            for name, kind, scale in found
            if kind in (*INTEGER_DIGITS, "boolean") or (kind.startswith("decimal") and not scale)
        }

    def _index_keys(self, sql: str) -> str:
        """What follows the table's name, which the old SQL may not qualify."""
        tokens = tokens_of(sql, "duckdb")
        return sql[next(t.span.start for t in tokens if t.text.upper() in ("(", "USING")) :]

    @property
    def _kind(self) -> str:
        return "TEMP TABLE" if self._place.catalog == "temp" else "TABLE"

    def _catalog_rows(self, listing: str, columns: str) -> list[Any]:
        schema, name, catalog = (quote_text(str(part)) for part in self._place)
        return self._db.run(
            f"SELECT {columns} FROM {listing} WHERE database_name = {catalog} "
            f"AND schema_name = {schema} AND lower(table_name) = lower({name})"
        )
