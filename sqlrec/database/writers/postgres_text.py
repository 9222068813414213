"""Maps DuckDB's types to PostgreSQL's, and writes values as the CSV text that COPY reads."""

import io

import pyarrow as pa
from duckdb.sqltypes import DuckDBPyType
from pyarrow import csv

from sqlrec.database.capacities.base import NESTED
from sqlrec.database.writers.outgoing import INTEGER_DIGITS

# PostgreSQL's type for some of DuckDB's types. `declared` handles the others.
_DECLARED = {
    "boolean": "boolean",
    "float": "real",
    "double": "double precision",
    "blob": "bytea",
    "date": "date",
    "time": "time",
    "timestamp with time zone": "timestamptz",
    "uuid": "uuid",
    "interval": "interval",
    "struct": "jsonb",
    "map": "jsonb",
}
_INTEGERS = {"smallint": 4, "integer": 9, "bigint": 18}  # The digits that each always holds


def declared(kind: DuckDBPyType) -> str:
    """Returns the PostgreSQL type of a new column for one of DuckDB's types."""
    if kind.id in ("list", "array"):
        item = kind.children[0][1]
        assert isinstance(item, DuckDBPyType)
        return "jsonb" if item.id in NESTED else f"{declared(item)}[]"
    if digits := INTEGER_DIGITS.get(kind.id):
        return next(
            (name for name, max_digits in _INTEGERS.items() if digits <= max_digits), "numeric"
        )
    if kind.id == "decimal":
        return str(kind).lower().replace("decimal", "numeric")
    return _DECLARED.get(kind.id, "timestamp" if kind.id.startswith("timestamp") else "text")


def spelling(column: str, kind: DuckDBPyType) -> str:
    """Returns DuckDB's SQL for a column as the text that COPY reads."""
    if declared(kind) == "jsonb":
        return f"to_json({column})::VARCHAR"
    if kind.id in ("list", "array"):
        item = kind.children[0][1]
        assert isinstance(item, DuckDBPyType)
        escaped = rf"""replace(replace({spelling("x", item)}, '\', '\\'), '"', '\"')"""
        items = f"""list_transform({column}, lambda x: coalesce('"' || {escaped} || '"', 'NULL'))"""
        return f"'{{' || array_to_string({items}, ',') || '}}'"
    return rf"'\x' || hex({column})" if kind.id == "blob" else f"{column}::VARCHAR"


def write_csv(batch: pa.RecordBatch) -> memoryview:
    """Returns a batch of text columns as CSV. Every value is in quotes, and NULL is an empty field."""
    sink = io.BytesIO()
    csv.write_csv(batch, sink, csv.WriteOptions(include_header=False))
    return sink.getbuffer()
