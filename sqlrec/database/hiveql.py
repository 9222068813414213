"""The base class of the warehouses that speak HiveQL: Hive, Spark and MaxCompute.

It has the catalog statements and the column types that Spark and MaxCompute took over from Hive.

A `Place` is a table's catalog, schema and name. A column's *capacity* says which values it holds
unchanged.
"""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import pairwise
from typing import ClassVar, NamedTuple

from duckdb.sqltypes import DuckDBPyType

from sqlrec.database.base import DatabaseError, Description, Place, TableName, Write
from sqlrec.database.capacities.base import Capacity
from sqlrec.database.capacities.declared import SPARK
from sqlrec.database.capacities.texts import Texts
from sqlrec.database.warehouse import Warehouse
from sqlrec.database.writers.fit import TargetColumn
from sqlrec.database.writers.hiveql import HiveqlWriter
from sqlrec.database.writers.outgoing import OutgoingColumn, OutgoingRows
from sqlrec_runtime.spec.values.sql import quote_name


class TypeForms(NamedTuple):
    """The names of one type on its way from DuckDB into a table."""

    duckdb: str  # What DuckDB casts the values to, for sending
    declared: str  # The type of the table's column


AS_TEXT = TypeForms("VARCHAR", "STRING")  # For a type that HiveQL lacks
# For each of DuckDB's types, the fields of its TypeForms
TYPES = {
    "boolean": ("BOOLEAN", "BOOLEAN"),
    "tinyint": ("TINYINT", "TINYINT"),
    "utinyint": ("SMALLINT", "SMALLINT"),
    "smallint": ("SMALLINT", "SMALLINT"),
    "usmallint": ("INTEGER", "INT"),
    "integer": ("INTEGER", "INT"),
    "uinteger": ("BIGINT", "BIGINT"),
    "bigint": ("BIGINT", "BIGINT"),
    "ubigint": ("DECIMAL(20,0)", "DECIMAL(20,0)"),
    "hugeint": ("DECIMAL(38,0)", "DECIMAL(38,0)"),
    "uhugeint": ("DECIMAL(38,0)", "DECIMAL(38,0)"),
    "float": ("FLOAT", "FLOAT"),
    "double": ("DOUBLE", "DOUBLE"),
    "blob": ("BLOB", "BINARY"),
    "date": ("DATE", "DATE"),
    "timestamp": ("TIMESTAMP", "TIMESTAMP_NTZ"),
    "timestamp with time zone": ("TIMESTAMPTZ", "TIMESTAMP"),
}
# Found in Spark's or Hive's error for a missing table or schema
_MISSING = re.compile(r"(TABLE_OR_VIEW|SCHEMA)_NOT_FOUND|Table not found|Database does not exist")
# The name of a struct's field that SQL takes only in quotes. DESCRIBE leaves them out.
_ODD_FIELD = re.compile(r"(?<=[<,])((?![A-Za-z_]\w*:)[^<>,:`()]+)(?=:)", re.ASCII)
# The facts of DESCRIBE FORMATTED that say how a table is stored
_LAYOUT = ("Provider", "InputFormat", "Num Buckets", "Bucket Columns")
# Without the first setting, Spark's overwrite of some partitions would empty all the others.
_DYNAMIC_PARTITION_SETTINGS = {
    "spark.sql.sources.partitionOverwriteMode": "dynamic",
    "hive.exec.dynamic.partition.mode": "nonstrict",
}


class HiveqlWarehouse(Warehouse):
    writer = HiveqlWriter
    types: ClassVar[dict[str, tuple[str, str]]] = TYPES
    storage = ""  # The clause that gives a new table its format

    def as_text(self, column: str, kind: str) -> str:
        """Returns SQL for a text that changes when the column's value does. It is used for hashing."""
        return f"hex({column})" if kind == "binary" else f"CAST({column} AS STRING)"

    @contextmanager
    def dynamic_partitions(self) -> Iterator[None]:
        """In the block, the rows of an INSERT decide which partitions it writes."""
        with ExitStack() as undo:
            for name, value in _DYNAMIC_PARTITION_SETTINGS.items():
                # Spark answers with a name and a value, and Hive with "name=value".
                ((*_, answer),) = self.run(f"SET {name}")
                if not answer.endswith(" is undefined"):
                    old = answer.removeprefix(f"{name}=")
                    undoing = f"RESET {name}" if old == "<undefined>" else f"SET {name}={old}"
                    undo.callback(self._run_uninterrupted, undoing)
                    self.run(f"SET {name}={value}")
            yield

    def table_names(self, beside: Place, prefix: str = "") -> list[str]:
        rows = self.run(f"SHOW TABLES IN {self.qualified(beside._replace(name=''))} '{prefix}*'")
        # Spark's rows are (schema, name, is temporary), and Hive's are (name). So take the middle.
        return [row[len(row) // 2] for row in rows]

    def _run_uninterrupted(self, sql: str) -> None:
        with self.uninterrupted():
            self.run(sql)

    def _names(self, query: str) -> list[str]:
        with self._answer(self._limited(query, rows=0), max_rows=None) as answer:
            return [column.name for column in answer.columns]

    def _describe(self, place: Place) -> Description | None:
        try:
            return parse_description(self.run(f"DESCRIBE FORMATTED {self.qualified(place)}"))
        except DatabaseError as error:
            if _MISSING.search(str(error)):
                return None
            raise

    def _schema_names(self, catalog: str | None) -> list[str]:
        in_catalog = f" IN {self.quote(catalog)}" if catalog else ""
        return [name.lower() for (name,) in self.run(f"SHOW DATABASES{in_catalog}")]

    def _view_definition(self, place: Place) -> str:
        return "\n".join(line for (line,) in self.run(f"SHOW CREATE TABLE {self.qualified(place)}"))

    def _declared(self, column: OutgoingColumn) -> str:
        return self._forms(column.type).declared

    def _capacity_of(self, declared: str) -> Capacity:
        return SPARK(declared)

    def _target_columns(
        self, table: TableName, write: Write, names: list[str], old: Description
    ) -> dict[str, TargetColumn]:
        """Also refuses an empty text in a partition column.

        A partition is a folder with the value in its name, so an empty text would become NULL.
        """
        targets = super()._target_columns(table, write, names, old)
        for name, target in targets.items():
            if target.name in old.partitioned_by and isinstance(target.capacity, Texts):
                targets[name] = replace(
                    target,
                    declared=f"a partition of {target.declared}",
                    capacity=replace(target.capacity, has_empty=False),
                )
        return targets

    def _create(self, place: Place, rows: OutgoingRows) -> list[str]:
        """Creates an empty table for these rows, and returns its columns' types."""
        kinds = self._new_types(rows)
        columns = map(" ".join, zip(map(self.quote, rows.names), kinds, strict=True))
        self.run(f"CREATE TABLE {self.qualified(place)} ({', '.join(columns)}) {self.storage}")
        return kinds

    def _cast_for_sending(self, column: str, kind: DuckDBPyType) -> str:
        return f"CAST({column} AS {self._forms(kind).duckdb})"

    def _forms(self, kind: DuckDBPyType) -> TypeForms:
        """Returns how a DuckDB type is sent and declared. A type that HiveQL lacks becomes text."""
        if kind.id == "decimal":
            return TypeForms(str(kind), str(kind))
        if kind.id not in ("list", "array", "map", "struct"):
            name = re.sub("^timestamp_.*", "timestamp", kind.id)
            return TypeForms(*self.types.get(name, AS_TEXT))
        children = {
            name: self._forms(child)
            for name, child in kind.children
            if isinstance(child, DuckDBPyType)
        }
        if kind.id == "struct":
            fields = children.items()
            duckdb = ", ".join(f"{quote_name(name)} {child.duckdb}" for name, child in fields)
            declared = ", ".join(f"{self.quote(name)}: {child.declared}" for name, child in fields)
            return TypeForms(f"STRUCT({duckdb})", f"STRUCT<{declared}>")
        duckdb = ", ".join(child.duckdb for child in children.values())
        declared = ", ".join(child.declared for child in children.values())
        if kind.id == "map":
            return TypeForms(f"MAP({duckdb})", f"MAP<{declared}>")
        return TypeForms(f"{duckdb}[]", f"ARRAY<{declared}>")

    def _limited(self, query: str, rows: int) -> str:
        """Returns the query with LIMIT `rows`. A query that has a LIMIT keeps it, unless `rows` is 0.

        The query is not wrapped, since in a subquery Hive takes no WITH and drops ORDER BY.
        """
        for (word, start), (number, _) in pairwise(self._outer_words(query)):
            if word == "LIMIT" and number.isdigit():
                return query if rows else f"{query[:start]}LIMIT 0"
        return f"{query}\nLIMIT {rows}"


def parse_description(rows: list[tuple[str | None, ...]]) -> Description:
    """Parses the rows with which Spark or Hive answers DESCRIBE FORMATTED.

    The columns come first. Then come sections, each under a heading that starts with #.
    """
    columns: dict[str, str] = {}
    facts: dict[str, str] = {}
    partitioned_by = []
    section = ""
    for row in rows:
        name, value, note = ((cell or "").strip() for cell in row)
        if name.startswith("# "):
            if name != "# col_name":  # That line only heads a list of columns.
                section = name
        elif section not in ("", "# Partition Information"):
            # Hive lists a table's properties one cell to the right.
            facts.setdefault(name.rstrip(":") or value, value if name else note)
        elif name:
            columns[name] = _ODD_FIELD.sub(r"`\1`", value)
            if section == "# Partition Information":
                partitioned_by.append(name)
    kind = facts.get("Type") or facts.get("Table Type", "")
    is_external = kind.startswith("EXTERNAL") and "TRANSLATED_TO_EXTERNAL" not in facts
    return Description(
        columns,
        facts.get("Comment") or facts.get("comment", ""),
        kind.endswith("VIEW"),
        tuple(partitioned_by),
        layout=repr([partitioned_by, *map(facts.get, _LAYOUT)]),
        why_irreplaceable="is an external table" if is_external else "",
    )
